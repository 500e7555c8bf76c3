# ./run bench
# shellcheck shell=bash

run_bench() {
  local libtorch="" previous="" argument
  for argument in "$@"; do
    if [[ $previous == --libtorch ]]; then libtorch=$(realpath "$argument"); fi
    if [[ $argument == --libtorch=* ]]; then libtorch=$(realpath "${argument#*=}"); fi
    previous=$argument
  done
  need "${library_packages[@]}" "${bench_packages[@]}"
  configure "$build" -DSPOOL_BUILD_BENCH=ON -DSPOOL_BUILD_TESTS=OFF -DSPOOL_LIBTORCH="$libtorch"
  if [[ ${1:-} == csv ]]; then
    compile "$build" csv_bench
    python_tools "$build/peers" numpy pandas polars
    "$build/peers/bin/python" "$root/bench/csv/compare.py" "$build/bench/csv/csv_bench" "${@:2}"
  else
    compile "$build" bench_spool ${libtorch:+bench_libtorch}
    python3 "$root/bench/compare.py" --build "$build" "$@"
  fi
}
