#!/usr/bin/env bash
# Packs BUILD/gpu-bundle.tar.xz: the GPU tests and the benchmark, with every library that they need
# but glibc and NVIDIA's. Usage: pack.sh BUILD, where the backend, tests and benchmark are built.
set -euo pipefail

source_dir=$(cd "$(dirname "$0")/../../../.." && pwd)
build=$(cd "${1:?usage: pack.sh BUILD}" && pwd)
stage=$build/gpu-bundle
archive=$build/gpu-bundle.tar.xz
most_bytes=50000000

rm -rf "$stage"
mkdir -p "$stage"/{bin,lib,fixtures}
programs=("$build"/tests/{backends/cuda/test_cuda,ops/test_ops,autograd/test_autograd,nn/test_nn}
  "$build/bench/bench_spool")
cp "${programs[@]}" "$stage/bin"
cp "$build/libspool_cuda.so" "$stage/lib"
ldd "${programs[@]}" "$build/libspool_cuda.so" | awk '$2 == "=>" { print $3 }' | sort -u |
  grep -Ev '/lib(c|m|mvec|dl|rt|pthread)\.so' | xargs cp --dereference --target-directory "$stage/lib"
strip "$stage"/{bin,lib}/*
cp "$source_dir"/{tests/backends/cuda/bundle/run.sh,bench/*.py} "$stage"
cp "$source_dir"/tests/{fixtures/*.txt.gz,nn/pytorch.safetensors} "$stage/fixtures"

tar --create --directory "$build" gpu-bundle | xz -2 --threads=0 >"$archive"
bytes=$(stat --format %s "$archive")
echo "$archive: $bytes bytes"
if ((bytes > most_bytes)); then
  echo "the bundle should be at most $most_bytes bytes" >&2
  exit 1
fi
