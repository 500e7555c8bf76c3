# ./run remote [UNITTEST OPTIONS]: checks spool against SeaweedFS and Hadoop, both on 127.0.0.1.
# shellcheck shell=bash

# Of pyspark only the Hadoop jars are used, so no package needs its dependencies.
fetch_servers() {
  rm -rf "$1"
  micromamba create --yes --quiet --prefix "$1" --channel conda-forge --no-deps \
    seaweedfs=4.18 pyspark=2.4.5
  touch "$1/complete"
}

run_remote() {
  local servers=$build/servers fetching=
  if [[ ! -e $servers/complete ]]; then
    if ! command -v micromamba >/dev/null; then
      echo "./run remote: the servers come from conda-forge through micromamba, which is not on" >&2
      echo "the PATH. Install micromamba, and run this again." >&2
      exit 1
    fi
    fetch_servers "$servers" &
    fetching=$!
    trap wait EXIT
  fi
  need "${remote_packages[@]}"
  configure_everything -DSPOOL_BUILD_BENCH=OFF
  compile "$build" remote_copy
  [[ -z $fetching ]] || wait "$fetching"
  cd "$root" || exit
  # The empty environment keeps the user's AWS, Hadoop and proxy settings out. boto3 is installed
  # for the system's Python.
  exec env -i PATH="$PATH" LC_ALL=C.UTF-8 SERVERS="$servers" \
    REMOTE_COPY="$build/tests/io/servers/remote_copy" \
    /usr/bin/python3 -B -m tests.io.servers.check --verbose "$@"
}
