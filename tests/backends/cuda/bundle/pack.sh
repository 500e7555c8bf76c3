#!/usr/bin/env bash
# Packs BUILD/gpu-bundle.tar.xz: the GPU tests and the benchmark, with every library that they need
# but the C and C++ runtimes and NVIDIA's. Usage: pack.sh BUILD, where those are built.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
build=$(cd "${1:?usage: pack.sh BUILD}" && pwd)
stage=$build/gpu-bundle
archive=$build/gpu-bundle.tar.xz
# With a checkout beside it, this fits a transfer of 64 MB.
most_bytes=50000000

rm -rf "$stage"
mkdir -p "$stage"/{bin,lib,fixtures,source}
programs=("$build"/tests/{backends/cuda/test_cuda,ops/test_ops,autograd/test_autograd,nn/test_nn}
  "$build/bench/bench_spool")
modules=("$build"/{libspool_cuda.so,tests/backends/cuda/bundle/libdlpack_side.so})
cp "${programs[@]}" "$stage/bin"
cp "${modules[@]}" "$stage/lib"
# PyTorch shares a process with these libraries, and may need a newer C++ runtime than ours.
ldd "${programs[@]}" "${modules[@]}" | awk '$2 == "=>" { print $3 }' | sort -u |
  grep -Ev '/lib(c|m|mvec|dl|rt|pthread|stdc\+\+|gcc_s)\.so' |
  xargs cp --dereference --target-directory "$stage/lib"
strip "$stage"/{bin,lib}/*
cp "$here"/{run.sh,{run,cases,child,machine,build_peer,dlpack_check}.py} "$stage"

cd "$here/../../../.."
cp tests/{fixtures/*.txt.gz,nn/pytorch.safetensors} "$stage/fixtures"
cp --parents bench/{*.{h,py,json},{harness,runner}.cpp,cases/*} \
  tests/ops/table/{*.{h,inc},{table,operands}.cpp} "$stage/source"

# The two builds of libspool are nearly the same, which a large dictionary finds.
tar --create --sort=name --directory "$build" gpu-bundle |
  xz --lzma2=preset=2,dict=64MiB --threads=0 >"$archive"
bytes=$(stat --format %s "$archive")
echo "$archive: $bytes bytes"
if ((bytes > most_bytes)); then
  echo "the bundle should be at most $most_bytes bytes" >&2
  exit 1
fi
