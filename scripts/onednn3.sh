# ./run onednn3 [CTEST OPTIONS | soak [DURATION] [SEED]]. ONEDNN_PREFIX may name an installation.
# shellcheck shell=bash

refuse_onednn() {
  printf '%s\n' "./run onednn3: $1" "${@:2}" >&2
  exit 1
}

fetch_onednn() {
  command -v micromamba >/dev/null ||
    refuse_onednn "oneDNN 3 comes from conda-forge through micromamba, which is not on the PATH." \
      "Install micromamba, or set ONEDNN_PREFIX to a folder with oneDNN 3's include/ and lib/."
  micromamba create --yes --quiet --prefix "$1" --channel conda-forge 'onednn=3.*=omp*'
}

# isolate_onednn PREFIX FOLDER: links oneDNN into FOLDER, with the C++ runtime that it came with.
# The prefix's other libraries, such as its OpenMP runtime or another Highway, are not linked.
isolate_onednn() {
  local file
  rm -rf "$2"
  mkdir -p "$2"/{include,lib}
  ln -s "$1/include/oneapi" "$2/include/"
  for file in "$1"/lib{,64}/lib{dnnl.so*,stdc++.so.6,gcc_s.so.1}; do
    if [[ -e $file ]]; then ln -sf "$file" "$2/lib/"; fi
  done
}

require_onednn3() {
  local header=$1/include/oneapi/dnnl/dnnl
  grep -qsE 'define DNNL_VERSION_MAJOR +3' "${header}_version.h" ||
    refuse_onednn "$1 does not hold oneDNN 3: see ${header}_version.h."
  grep -qsE 'define DNNL_CPU_THREADING_RUNTIME +DNNL_RUNTIME_OMP' "${header}_config.h" ||
    refuse_onednn "the oneDNN in $1 was not built for OpenMP, which spool shares with it."
}

# spool sets oneDNN's thread count through OpenMP, so both must use the same runtime.
require_one_openmp() {
  local runtimes
  runtimes=$(ldd "$1" | awk '$1 ~ /^lib(gomp|omp|iomp5)\.so/ { print $1 }')
  [[ $(wc -w <<<"$runtimes") -eq 1 ]] ||
    refuse_onednn "$1 must load one OpenMP runtime, but loads these:" "$runtimes" \
      "Use a oneDNN that was built for the same one as your compiler's."
}

run_onednn3() {
  local folder=$build-onednn3 prefix
  prefix=$(realpath --canonicalize-missing "${ONEDNN_PREFIX:-$folder/conda}")
  if [[ -z ${ONEDNN_PREFIX:-} && ! -e $prefix/lib/libdnnl.so ]]; then fetch_onednn "$prefix"; fi
  require_onednn3 "$prefix"
  need "${library_packages[@]}" "${test_packages[@]}"
  isolate_onednn "$prefix" "$folder/onednn"
  # The linker sees the compiler's C++ runtime, and the loader finds oneDNN's newer one.
  configure "$folder" -DSPOOL_dnnl_INCLUDE_DIR="$folder/onednn/include" \
    -DSPOOL_dnnl_LIBRARY="$folder/onednn/lib/libdnnl.so" -DCMAKE_BUILD_RPATH="$folder/onednn/lib" \
    -DCMAKE_EXE_LINKER_FLAGS=-Wl,--allow-shlib-undefined -DSPOOL_CUDA=OFF -DSPOOL_DISTRIBUTED=OFF \
    -DSPOOL_BUILD_TUTORIALS=OFF -DSPOOL_BUILD_EXAMPLES=OFF
  compile "$folder" spool
  require_one_openmp "$folder/libspool.so"
  if [[ ${1:-} == soak ]]; then
    soak "$folder" "${@:2}"
    return
  fi
  # The package test links a program of its own, and installing drops paths into the build tree.
  LDFLAGS=-Wl,--allow-shlib-undefined LD_LIBRARY_PATH=$folder/onednn/lib run_tests "$folder" "$@"
}
