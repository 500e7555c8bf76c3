# ./run octave
# shellcheck shell=bash

run_octave() {
  local source=$root/bindings/octave
  need "${library_packages[@]}" "${octave_packages[@]}"
  # A folder that exists keeps its settings, so that nothing in it is built again.
  if [[ -f $build/build.ninja || -f $build/Makefile ]]; then
    cmake -S "$root" -B "$build" --log-level=WARNING -DSPOOL_OCTAVE=ON
  else
    configure "$build" -DSPOOL_OCTAVE=ON -DSPOOL_CUDA=OFF -DSPOOL_BUILD_TESTS=OFF
  fi
  compile "$build" spool_octave

  local octave=(octave-cli --norc --quiet --no-history --path "$build/bindings/octave"
    --path "$source/examples" --path "$source/tests" --eval)
  case ${1:-test} in
    test) "${octave[@]}" runTests ;;
    timing) "${octave[@]}" timeKernels ;;
    cnn) "${octave[@]}" trainCnn ;;
    *)
      echo "./run octave takes test (the default), timing or cnn, not '$1'." >&2
      exit 2
      ;;
  esac
}
