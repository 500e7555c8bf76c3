#!/usr/bin/env bash
# lint.sh BUILD_FOLDER: every static check. ./run lint installs the tools and calls this.
set -euo pipefail
build=$1
cd "$(dirname "${BASH_SOURCE[0]}")/.."

sources() { git ls-files --cached --others --exclude-standard -- "$@"; }

echo "clang-format"
sources '*.h' '*.cpp' '*.cu' '*.cuh' | xargs clang-format --dry-run --Werror

echo "layering"
later=(tensor backends autograd ops io nn)
while ((${#later[@]} > 1)); do
  folder=${later[0]}
  later=("${later[@]:1}")
  if grep -rnE "#include <spool/($(IFS='|' && echo "${later[*]}")|spool\.h)[/>]" "$folder"; then
    echo "$folder/ may include only from itself and the folders before it" >&2
    exit 1
  fi
done

echo "ruff and mypy"
ruff check --quiet .
ruff format --quiet --diff .
sources '*.py' | xargs mypy --no-error-summary

echo "clang-tidy"
tidied=('*.cpp')
if ! grep -q backends/cuda/native "$build/compile_commands.json"; then
  echo "skipped: backends/cuda/native, which needs the CUDA toolkit"
  tidied+=(':!backends/cuda/native')
fi
# The largest go first, so that no core is left with one at the end.
sources "${tidied[@]}" | xargs ls -S | xargs -P "$(nproc)" -n 1 clang-tidy --quiet -p "$build" \
  --extra-arg=-I"$PWD" --extra-arg=-Qunused-arguments --extra-arg=-fno-caret-diagnostics
echo "lint passed"
