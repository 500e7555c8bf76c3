# ./run bench
# shellcheck shell=bash

run_bench() {
  local libtorch="" previous="" argument targets script=compare.py
  case ${1:-} in
    weight | publish) script=$1.py && shift ;;
    csv) script=csv/compare.py && shift ;;
  esac
  for argument in "$@"; do
    if [[ $previous == --libtorch ]]; then libtorch=$(realpath "$argument"); fi
    if [[ $argument == --libtorch=* ]]; then libtorch=$(realpath "${argument#*=}"); fi
    previous=$argument
  done
  need "${library_packages[@]}" "${bench_packages[@]}"
  # These need nothing built.
  if [[ $script == publish.py || " $* " =~ \ (--help|-h|--load|--programs)[\ =] ]]; then
    python3 "$root/bench/$script" "$@"
    return
  fi
  if [[ -n $libtorch && ! -f $libtorch/lib/libtorch_cpu.so ]]; then
    echo "./run bench: --libtorch needs a folder with lib/libtorch_cpu.so; $libtorch has none." >&2
    exit 2
  fi

  case $script in
    csv/compare.py) targets=csv_bench ;;
    weight.py) targets=spool ;;
    compare.py) targets=$(python3 "$root/bench/$script" --build "$build" --list-targets "$@") ;;
  esac
  configure "$build" -DSPOOL_BUILD_BENCH=ON -DSPOOL_BUILD_TESTS=OFF -DSPOOL_LIBTORCH="$libtorch" \
    -DSPOOL_CPU_KERNELS=all
  # shellcheck disable=SC2086
  compile "$build" $targets
  if [[ $script == csv/compare.py ]]; then
    python_tools "$build/peers" numpy pandas polars
    "$build/peers/bin/python" "$root/bench/$script" "$build/bench/csv/csv_bench" "$@"
  elif [[ $script == compare.py && ! " $* " =~ \ (jax|--avx2|--list|--python)[\ =] ]]; then
    python_tools "$build/peers" jax
    python3 "$root/bench/$script" --build "$build" --python "$build/peers/bin/python" "$@"
  else
    python3 "$root/bench/$script" --build "$build" "$@"
  fi
}
