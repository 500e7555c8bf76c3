#!/bin/sh
# Runs the bundle with the Python that has PyTorch. `run.sh --help` lists the stages.
exec "${PYTHON:-python3}" -B -u "$(dirname "$0")/run.py" "$@"
