# ./run races
# shellcheck shell=bash

run_races() {
  local folder=$build-races
  need "${library_packages[@]}" "${test_packages[@]}"
  # Races do not depend on the instruction set.
  configure "$folder" -DSPOOL_SANITIZE_THREADS=ON -DCMAKE_BUILD_TYPE=Sanitize -DSPOOL_CUDA=OFF \
    -DSPOOL_DISTRIBUTED=OFF -DSPOOL_BUILD_TUTORIALS=OFF -DSPOOL_BUILD_EXAMPLES=OFF \
    -DSPOOL_CPU_KERNELS=
  compile "$folder" test_runtime test_ops test_autograd
  TSAN_OPTIONS="halt_on_error=1 suppressions='$root/scripts/races.supp'" \
    ctest --test-dir "$folder" --parallel "$(nproc)" \
    --output-on-failure --no-tests=error --tests-regex '^(runtime|ops_async|autograd_async|autograd_fused)$' "$@"
}
