#!/usr/bin/env bash
# matrix.sh [CMAKE OPTIONS]: builds and trains a program outside the checkout against the last
# commit, through FetchContent and through both CPack packages, with g++ and clang, shared and static.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck source=scripts/packages.sh
source "$root/scripts/packages.sh"
need "${library_packages[@]}" git ccache clang libomp-dev dpkg-dev file

work=${XDG_CACHE_HOME:-$HOME/.cache}/spool-matrix
rm -rf "$work" && mkdir -p "$work"
trap 'rm -rf "$work"' EXIT
cp -r "$root/tests/package/consumer" "$work/consumer"
commit=$(git -C "$root" rev-parse HEAD)

# Each build compiles the same paths, so that ccache compiles the library once for each compiler.
fetched=$work/fetched
source=$fetched/_deps/spool-src
binary=$fetched/_deps/spool-build
options=(-G Ninja --log-level=ERROR -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_COMPILER_LAUNCHER=ccache
  -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON -DSPOOL_CUDA=OFF --no-warn-unused-cli "$@")

quietly() {
  "$@" >"$work/log" 2>&1 || { cat "$work/log" >&2 && return 1; }
}

# build SOURCE FOLDER [CMAKE OPTIONS]
build() {
  rm -rf "$2"
  quietly cmake -S "$1" -B "$2" "${options[@]}" -DCMAKE_CXX_COMPILER="$compiler" \
    -DBUILD_SHARED_LIBS="$shared" "${@:3}"
  quietly cmake --build "$2"
}

# train LABEL FOLDER [CMAKE OPTIONS]. spool can set the thread count of only one OpenMP runtime.
train() {
  local result runtimes
  build "$work/consumer" "${@:2}"
  result=$(LD_BIND_NOW=1 LD_DEBUG=bindings LD_DEBUG_OUTPUT=$2/bindings "$2/train")
  runtimes=$(sed -nE '/file [^ ]*libg?omp/d; s/.* to [^ ]*\/([^ ]*) .*symbol .(GOMP_|omp_|__kmpc_).*/\1/p' \
    "$2"/bindings.* | sort -u)
  echo "$compiler, shared $shared, $1: $result, OpenMP from $runtimes"
  [[ $(wc -w <<<"$runtimes") -eq 1 ]]
}

for compiler in g++ clang++; do
  for shared in ON OFF; do
    train FetchContent "$fetched" -DGIT_URL="file://$root" -DGIT_TAG="$commit"

    build "$source" "$binary" -DSPOOL_BUILD_{TESTS,TUTORIALS,EXAMPLES}=OFF
    rm -rf "$work"/{packages,tgz,deb} && mkdir "$work/tgz"
    quietly cpack --config "$binary/CPackConfig.cmake" -G "TGZ;DEB" -B "$work/packages"
    rm -rf "$fetched"

    tar -xf "$work"/packages/*.tar.gz -C "$work/tgz" --strip-components 1
    train TGZ "$work/user" -DCMAKE_PREFIX_PATH="$work/tgz"
    dpkg-deb --extract "$work"/packages/*.deb "$work/deb"
    train DEB "$work/user" -DCMAKE_PREFIX_PATH="$work/deb/usr"
    dpkg-deb --field "$work"/packages/*.deb Depends
  done
done
