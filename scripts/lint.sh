#!/usr/bin/env bash
# lint.sh BUILD_FOLDER: every static check. ./run lint installs the tools and calls this.
set -euo pipefail
build=$1
cd "$(dirname "${BASH_SOURCE[0]}")/.."

sources() { git ls-files --cached --others --exclude-standard -- "$@"; }

# The plugin must be built against the headers of this version of clang-tidy.
plugin=$build/tidy_own_code.so
plugin_flags=(-std=c++17 -isystem "$(dirname "$(realpath "$(command -v clang-tidy)")")/../include")
if [[ ! $plugin -nt scripts/tidy_own_code.cpp || ! $plugin -nt $(command -v clang-tidy) ]]; then
  "${CXX:-c++}" "${plugin_flags[@]}" -shared -fPIC -fno-rtti scripts/tidy_own_code.cpp -o "$plugin"
fi &
plugin_build=$!

echo "clang-format"
sources '*.h' '*.cpp' '*.cu' '*.cuh' | xargs clang-format --dry-run --Werror

echo "layering"
later=(tensor backends runtime autograd ops io nn distributed)
while ((${#later[@]} > 1)); do
  folder=${later[0]}
  later=("${later[@]:1}")
  if grep -rnE "#include <spool/($(IFS='|' && echo "${later[*]}")|spool\.h)[/>]" "$folder"; then
    echo "$folder/ may include only from itself and the folders before it" >&2
    exit 1
  fi
done

if grep -rnE 'detail::|#include <spool/.*/' cli; then
  echo "cli/ may use only the public API" >&2
  exit 1
fi

linux_only='"/(proc|sys)/|<(linux/.*|link|malloc|sched|sys/(auxv|prctl|syscall|sysinfo))\.h>|__linux'
linux_only+='|\b(madvise|mremap|prctl|syscall|gettid|getauxval|renameat2|fallocate|dladdr1'
linux_only+='|dl_iterate_phdr|sched_[gs]et\w+|pthread_\w+_np)\(|\b(cpu_set_t|SCHED_(BATCH|IDLE)'
linux_only+='|O_(TMPFILE|PATH|DIRECT)|MAP_(POPULATE|HUGETLB|NORESERVE)|_SC_PHYS_PAGES)\b'
if grep -rnE "$linux_only" --exclude=linux.cpp tensor backends runtime autograd ops io nn \
  distributed cli include; then
  echo "calls that only Linux has belong in tensor/linux.cpp, behind tensor/platform.h" >&2
  exit 1
fi

python3 -B -m tests.docs.check_reference "$build"
python3 bench/check_coverage.py "$build"

echo "ruff and mypy"
ruff check --quiet .
ruff format --quiet --diff .
sources '*.py' | xargs mypy --no-error-summary

echo "clang-tidy"
tidied=('*.cpp' ':!scripts/tidy_own_code.cpp')
# optional DEPENDENCY PATH...: leaves the paths out if CMake has left out the first.
optional() {
  local dependency=$1
  shift
  grep -q "\"file\": .*/$1" "$build/compile_commands.json" && return
  echo "skipped, since $dependency was not found: $*"
  tidied+=("${@/#/:!}")
}
optional "the CUDA toolkit" backends/cuda/vendor/
optional cuDNN tests/backends/cuda/vendor/
optional MPI distributed/ tests/distributed/ 'tutorials/13_*'
optional libspng io/image/ tests/image/ 'tutorials/16_*' examples/resnet18.cpp \
  tests/package/consumer/image.cpp
optional PCRE2 io/tokenizer/ tests/tokenizer/ examples/{gpt2,llama,sentences}.cpp
optional Octave bindings/octave/
optional Eigen bench/eigen.cpp

wait $plugin_build
tidy=(clang-tidy --quiet --load "$plugin" --extra-arg=-fno-caret-diagnostics)
"${tidy[@]}" scripts/tidy_own_code.cpp -- "${plugin_flags[@]}" &
plugin_check=$!
# The largest go first, so that no core is left with one at the end.
sources "${tidied[@]}" | xargs ls -S | xargs -P "$(nproc)" -n 1 "${tidy[@]}" -p "$build" \
  --extra-arg=-I"$PWD" --extra-arg=-Qunused-arguments
wait $plugin_check
echo "lint passed"
