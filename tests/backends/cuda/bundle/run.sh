#!/usr/bin/env bash
# Tests spool on this machine's GPU, runs compute-sanitizer, and times it beside PyTorch.
# Usage: run.sh [tests] [sanitizer] [benchmark]; all three by default. Logs go to $LOGS.
set -uo pipefail

here=$(cd "$(dirname "$0")" && pwd)
logs=${LOGS:-$here/logs}
python=${PYTHON:-python3}
# Seconds for each step. Steps run in three rounds, so a run ends within eight minutes.
limit=${LIMIT:-150}
stages=" ${*:-tests sanitizer benchmark} "
for stage in $stages; do
  if [[ ! $stage =~ ^(tests|sanitizer|benchmark)$ ]]; then
    echo "run.sh: '$stage' is no stage; name any of tests, sanitizer and benchmark" >&2
    exit 2
  fi
done
mkdir -p "$logs" || exit
: >"$logs/summary.txt"

# PyTorch's own cuBLAS and cuDNN come first, so that both sides of the benchmark use the same ones.
nvidia=$("$python" -c 'import glob, nvidia
print(":".join(lib for root in nvidia.__path__ for lib in glob.glob(root + "/*/lib")))' 2>/dev/null)
toolkit=${CUDA_HOME:-/usr/local/cuda}
PATH=$PATH:$toolkit/bin
export SPOOL_TEST_DEVICE=cuda SPOOL_FIXTURES=$here/fixtures
# Python keeps its own libraries, so these are given to spool's programs alone.
libraries=$here/lib${nvidia:+:$nvidia}:$toolkit/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
with_spool=(env "LD_LIBRARY_PATH=$libraries")

# This stops at once, with the reason, if the programs do not start or find no GPU.
if ! "${with_spool[@]}" "$here/bin/test_cuda" --count >"$logs/start.log" 2>&1; then
  echo "run.sh: nothing was run. The test program said:" >&2
  cat "$logs/start.log" >&2
  exit 1
fi

note() { printf '%-12s %s\n' "$1" "$2" >>"$logs/summary.txt"; }

step() {
  local name=$1 start=$SECONDS result
  shift
  timeout --kill-after=2 "$limit" "$@" >"$logs/$name.log" 2>&1
  case $? in
    0) result=passed ;;
    124 | 137) result="FAILED: out of time" ;;
    *) result=FAILED ;;
  esac
  local counts
  counts=$(grep -Eh 'test cases:|SUMMARY' "$logs/$name.log" | tr -s ' =' ' ' | paste -s -d ';')
  note "$name" "$result in $((SECONDS - start)) s $counts"
}

sanitize() {
  step "$1" "${with_spool[@]}" SPOOL_CUDA_NO_CACHE=1 compute-sanitizer --tool "$1" \
    --error-exitcode 1 --print-limit 20 "$here/bin/test_cuda" "--test-case=$2"
}

if [[ $stages == *" tests "* ]]; then
  step cuda "${with_spool[@]}" "$here/bin/test_cuda" --duration &
  step ops "${with_spool[@]}" "$here/bin/test_ops" --duration &
  step autograd "${with_spool[@]}" "$here/bin/test_autograd" "--test-case=random programs*,fault:*" \
    "--test-case-exclude=*2^31*,*deep*" &
  step nn "${with_spool[@]}" "$here/bin/test_nn" --duration &
  wait
fi
if [[ $stages == *" sanitizer "* ]]; then
  if command -v compute-sanitizer >/dev/null; then
    sanitize memcheck "kernels:*,errors: bad values*,training: every*" &
    sanitize racecheck "kernels: barriers*" &
    sanitize synccheck "kernels: barriers*" &
    wait
  else
    note sanitizer "skipped: compute-sanitizer was not found"
  fi
fi

if [[ $stages == *" benchmark "* ]]; then
  if "$python" -c 'import importlib.util as u; exit(not u.find_spec("torch"))' 2>/dev/null; then
    step benchmark "$python" -u "$here/gpu.py" "$here/bin/bench_spool" --library-path "$libraries" \
      --rounds "${ROUNDS:-3}"
    cat "$logs/benchmark.log"
  else
    note benchmark "skipped: $python has no PyTorch"
  fi
fi

nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null
cat "$logs/summary.txt"
! grep -q FAILED "$logs/summary.txt"
