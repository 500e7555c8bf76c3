# ./run arm [CTEST OPTIONS]
# shellcheck shell=bash

# arm_apt_get FOLDER ARGUMENT...: apt-get for an arm64 system with nothing installed. It reads this
# system's sources and keeps its state in FOLDER, so it needs no root and changes no package here.
arm_apt_get() {
  apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State="$1" \
    -o Dir::State::status=/dev/null -o Dir::Cache="$1" -o APT::Sandbox::User="$(id -un)" "${@:2}"
}

# unpack_arm_packages SYSROOT PACKAGE...: with all that they depend on.
unpack_arm_packages() {
  local sysroot=$1 state=$1-apt file
  shift
  [[ $(cat "$sysroot/packages" 2>/dev/null) != "$*" ]] || return 0
  echo "These arm64 packages will now be unpacked in $sysroot: $*" >&2
  rm -rf "$sysroot" "$state"
  mkdir -p "$sysroot" "$state"/{lists,archives}/partial
  arm_apt_get "$state" update
  arm_apt_get "$state" install --download-only --no-install-recommends "$@"
  # The cross-compiler has these headers already, of another revision, and the two do not mix.
  rm -f "$state"/archives/{libc6-dev,linux-libc-dev}_*.deb
  for file in "$state"/archives/*.deb; do dpkg-deb --extract "$file" "$sysroot"; done
  # An absolute link would lead to this system's own files.
  find "$sysroot" -type l -lname '/*' | while read -r file; do
    ln -sfnr "$sysroot$(readlink "$file")" "$file"
  done
  rm -rf "$state"
  echo "$*" >"$sysroot/packages"
}

run_arm() {
  local folder=$build-arm
  if [[ $(uname -m) == aarch64 ]]; then
    echo "./run arm: this is an Arm machine already, so use ./run test." >&2
    exit 2
  fi
  if ! command -v apt-get >/dev/null; then
    echo "./run arm: the arm64 libraries come from Debian through apt-get, which is missing." >&2
    exit 1
  fi
  need "${arm_host_packages[@]}"
  unpack_arm_packages "$folder/sysroot" "${arm_packages[@]}"
  configure "$folder" --toolchain "$root/cmake/arm_toolchain.cmake" \
    -DCMAKE_SYSROOT="$folder/sysroot" -DSPOOL_CUDA=OFF -DSPOOL_DISTRIBUTED=OFF \
    -DSPOOL_BUILD_TUTORIALS=OFF -DSPOOL_BUILD_EXAMPLES=OFF
  # The core of a Raspberry Pi 4, which has nothing later than Armv8.0.
  QEMU_CPU=${QEMU_CPU:-cortex-a72} run_tests "$folder" "$@"
}
