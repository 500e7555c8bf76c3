#!/usr/bin/env bash
# soak.sh BUILD_FOLDER [DURATION] [SEED]: runs the differential test, one process at a time and a
# seed for each, until the time is up. The folder must hold a built test_ops.
set -euo pipefail

refuse() {
  echo "soak: $1" >&2
  exit 2
}

(($# >= 1 && $# <= 3)) || refuse "usage: soak.sh BUILD_FOLDER [DURATION] [SEED]"
program=$1/tests/ops/test_ops
duration=${2:-10m}
seed=${3:-$(date +%s)}
[[ -x $program ]] || refuse "$program is not built; ./run soak builds it."
[[ $seed =~ ^(0|[1-9][0-9]{0,17})$ ]] || refuse "the seed is '$seed'; give a whole number."
[[ $duration =~ ^([0-9]{1,9})([smh]?)$ ]] || refuse "the duration is '$duration'; write 90s, 10m or 1h."
case ${BASH_REMATCH[2]} in
  h) unit=3600 ;;
  m) unit=60 ;;
  *) unit=1 ;;
esac
end=$((SECONDS + 10#${BASH_REMATCH[1]} * unit))

# The instruction sets of spool and of oneDNN, which the seed chooses.
instruction_sets=("avx512 ALL" "avx2 AVX2" "sse4 SSE41" "avx512 AVX512_CORE" "avx2 AVX2" "portable AVX")
if [[ $(uname -m) == aarch64 ]]; then instruction_sets=("neon ALL"); fi
skipped=77
export SPOOL_GUARD_MEMORY=1

calls=0 rounds=0 missed=()
summarise() {
  echo "$calls random calls in $rounds rounds and $SECONDS s; seeds that missed: ${missed[*]:-none}"
}
trap 'summarise; exit 130' INT TERM

for (( ; rounds == 0 || SECONDS < end; ++seed)); do
  read -r own onednn <<<"${instruction_sets[seed % ${#instruction_sets[@]}]}"
  status=0
  output=$(SPOOL_CPU_ISA=$own ONEDNN_MAX_CPU_ISA=$onednn \
    "$program" --differential="$seed" --soak --no-intro 2>&1) || status=$?
  ((status != skipped)) || continue
  made=$(sed -n 's/ random calls$//p' <<<"$output")
  calls=$((calls + ${made:-0}))
  rounds=$((rounds + 1))
  if ((status == 0)); then
    echo "seed $seed, $own, oneDNN $onednn: $made calls agree"
  else
    missed+=("$seed")
    printf '%s\n' "$output" "seed $seed, $own, oneDNN $onednn: MISSED, with exit status $status"
  fi
done
summarise
((${#missed[@]} == 0))
