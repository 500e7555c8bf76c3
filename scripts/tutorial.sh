# ./run tutorial
# shellcheck shell=bash

# A chapter's first line is its title.
list_chapters() {
  local file
  for file in "$root"/tutorials/[0-9][0-9]_*.cpp; do
    printf '  %-22s %s\n' "$(basename "$file" .cpp)" "$(sed -n '1s|^// Chapter [0-9]*\. ||p' "$file")"
  done
  echo
  echo "Run one by its number, its name or both: ./run tutorial 1, ./run tutorial tensors."
  echo "After the chapter, add --help for its arguments, --quick for its short form,"
  echo "or --keep-going to go on after a failed check."
}

# find_chapter NAME: prints 01_tensors for 1, 01, tensors, 1_tensors or tutorials/01_tensors.cpp.
find_chapter() {
  local wanted=${1##*/} file chapter
  wanted=${wanted%.cpp}
  wanted=${wanted//[- ]/_}
  for file in "$root"/tutorials/[0-9][0-9]_*.cpp; do
    chapter=$(basename "$file" .cpp)
    case ${wanted,,} in
      "$chapter" | "${chapter#0}" | "${chapter:3}" | "${chapter:0:2}" | "$((10#${chapter:0:2}))")
        echo "$chapter"
        return
        ;;
    esac
  done
  return 1
}

run_tutorial() {
  local chapter packages=("${library_packages[@]}") launcher=()
  if [[ $# -eq 0 || $1 == --help || $1 == -h ]]; then
    list_chapters
    return
  fi
  if ! chapter=$(find_chapter "$1"); then
    echo "./run tutorial: there is no chapter '$1'. These are the chapters:" >&2
    list_chapters >&2
    return 2
  fi

  if grep -q support/fashion_mnist.h "$root/tutorials/$chapter.cpp"; then
    packages+=(dataset-fashion-mnist)
  fi
  if grep -q spool/image.h "$root/tutorials/$chapter.cpp"; then
    packages+=("${image_packages[@]}")
  fi
  if [[ $chapter == 13_* ]]; then
    packages+=(libopenmpi-dev openmpi-bin)
    # Two processes of one thread each, also as root in a container and on a single core.
    launcher=(env OMP_NUM_THREADS=1 mpirun --allow-run-as-root --oversubscribe -n 2)
  fi
  need "${packages[@]}"
  build_tutorials "$chapter" >&2
  "${launcher[@]}" "$build/tutorials/$chapter" "${@:2}"
}
