"""Answers as bench_spool does, for test_run.py. The name of a case says what goes wrong in it."""

import signal
import sys

NAMES = [
    "layers/last",
    "ops/float op/float32/dense/forward",
    "ops/float op/float32/transposed/forward",
    "ops/float op/int64/dense/forward",
    "ops/integer op/float32/dense/forward",
    "ops/integer op/int64/dense/forward",
    "ops/sticky/float32/dense/forward",
    "small/add",
    "gemm/differs",
    "gemm/hangs",
]


def main() -> None:
    is_spool, on_gpu = sys.argv[0].endswith("spool"), "cuda" in sys.argv
    has_sticky_error = False
    for line in sys.stdin:
        if on_gpu and is_spool and "hangs" in line:
            signal.pause()
        has_sticky_error |= on_gpu and is_spool and "sticky" in line
        if line.startswith("setting"):
            answer = f"TF32 in convolutions={'off' if is_spool else 'on'}"
        elif line.startswith("list"):
            answer = "\t".join(NAMES)
        elif has_sticky_error or "integer op/float32" in line:
            answer = "error illegal access" if has_sticky_error else "error no floats"
        elif line.startswith("prepare"):
            answer = f"ok 4 0.001 0 0 10 1 {int(is_spool and 'differs' in line)}"
        else:
            answer = "1" if is_spool else "2"
        print(answer, flush=True)


if __name__ == "__main__":
    main()
