# The system packages that each command of ./run needs, and how they are installed.
# shellcheck shell=bash disable=SC2034

dependency_packages=(libdnnl-dev libopenblas-openmp-dev libhwy-dev libfmt-dev libfast-float-dev
  libhowardhinnant-date-dev nlohmann-json3-dev zlib1g-dev libzip-dev libcurl4-openssl-dev
  libpugixml-dev libcli11-dev)
library_packages=(g++ cmake ninja-build "${dependency_packages[@]}")
image_packages=(libjpeg-dev libspng-dev)
tokenizer_packages=(libpcre2-dev libutf8proc-dev)
test_packages=(doctest-dev libdlpack-dev libopenmpi-dev openmpi-bin git gdb clang python3
  dataset-fashion-mnist "${image_packages[@]}" "${tokenizer_packages[@]}")
bench_packages=(libbenchmark-dev libeigen3-dev python3 python3-venv time)
remote_packages=(python3-boto3 openssl iproute2 time default-jre-headless libjersey1-core-java
  libjersey1-server-java libjersey1-servlet-java libjsr311-api-java libasm-java)
octave_packages=(octave-dev)
lint_packages=(clang clang-format clang-tidy libclang-dev llvm-dev libomp-dev "${octave_packages[@]}")
fuzz_packages=(clang libclang-rt-dev libomp-dev "${image_packages[@]}")
arm_host_packages=(g++-aarch64-linux-gnu qemu-user cmake ninja-build python3)
arm_packages=(libstdc++6 "${dependency_packages[@]}" doctest-dev libdlpack-dev
  "${image_packages[@]}" "${tokenizer_packages[@]}")

# need PACKAGE...: installs those that are missing.
need() {
  # With a conda environment's compiler, the libraries are those of environment.yml.
  if [[ -n ${CONDA_PREFIX:-} && $(command -v "${CXX:-c++}") == "$CONDA_PREFIX"/* ]]; then return; fi
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu, so ./run installs nothing. It needs your system's" >&2
    echo "equivalents of these packages: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  echo "Missing packages, which will now be installed: ${missing[*]}" >&2
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "That takes root. As root, run: apt-get install ${missing[*]}" >&2
      exit 1
    fi
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq \
    -o DPkg::Lock::Timeout=300 --no-install-recommends "${missing[@]}" >&2
}

# python_tools FOLDER REQUIREMENT...: installs them in a virtual environment of their own.
python_tools() {
  [[ -x $1/bin/pip ]] || python3 -m venv "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check "${@:2}"
}
