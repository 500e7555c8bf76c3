"""Times the benchmark's cases on a GPU, in spool and in PyTorch called from Python.

The method is compare.py's. A repetition queues many steps and then waits, so a time is that of the
host or of the GPU, whichever is slower. Neither side uses TF32.
"""

import argparse
import os
import re
import statistics
import sys
import time
from pathlib import Path

import torch
from gpu_cases import CASES, Maker, Step, scramble
from report import case_table, print_table, summary_table
from results import Run
from timing import Program, difference_from_figures


def seconds_for(step: Step, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        step()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def measure_pytorch(name: str, options: argparse.Namespace) -> tuple[float, float, float]:
    """The seconds of a step, and its result's norm and projection."""
    # A default device slows each of PyTorch's calls, so it is set only while nothing is timed.
    with torch.device(options.pytorch_device):
        step = CASES[name](Maker())
        step()
        step()
        values = step().double().flatten()
        signs = 1 - 2 * (torch.arange(len(values)) % 2)
        projection = (values * (scramble(0, len(values)) + 0.5) * signs).sum().item()
        norm = values.norm().item()

    count = 1
    while (elapsed := seconds_for(step, count)) < options.seconds:
        count = int(count * min(10, 1.4 * options.seconds / elapsed)) + 1
    median = statistics.median(seconds_for(step, count) for _ in range(5))
    return median / count, norm, 0 if name == "large/randn" else projection


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="bench_spool")
    parser.add_argument("--filter", default=".", help="a regular expression for the cases to run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.02, help="of each repetition")
    parser.add_argument("--library-path", help="LD_LIBRARY_PATH for the program alone")
    parser.add_argument("--pytorch-device", default="cuda")
    options = parser.parse_args()
    if options.library_path:
        os.environ["LD_LIBRARY_PATH"] = options.library_path
    torch.backends.cudnn.allow_tf32 = False
    print(f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")

    names = [name for name in CASES if re.search(options.filter, name)]
    if not names:
        sys.exit(f"no case matches --filter {options.filter}")
    program = Program(options.program, ["--device", "cuda"])
    run = Run({}, "PyTorch")
    wrong = []
    for name in names:
        outcome = program.prepare(name)
        assert outcome
        ours, theirs = [], []
        for _ in range(options.rounds):
            ours.append(program.seconds(5 * options.seconds, 5))
            seconds, norm, projection = measure_pytorch(name, options)
            theirs.append(seconds)
        run.seconds[name] = {"spool": min(ours), "PyTorch": min(theirs)}
        if problem := difference_from_figures(outcome, norm, projection):
            wrong.append(f"{name}: {problem}")
    program.close()
    print_table(case_table(run))
    print_table(summary_table("group", run.by_group()))
    if wrong:
        sys.exit("results that differ from PyTorch's:\n" + "\n".join(wrong))


if __name__ == "__main__":
    main()
