"""Measures the machine's limits, and from them the least time that each case could take."""

import os
import subprocess
from pathlib import Path

from results import Run, group_of
from timing import Outcome

MB = 1 << 20
# Bytes read and written. These are only for show: a case's bound is measured at its own sizes.
SHOWN = {
    "reading 512 KB": (MB // 2, 0),
    "reading 16 MB": (16 * MB, 0),
    "reading 128 MB and writing 64 MB": (128 * MB, 64 * MB),
}
BOUND_BY_MEMORY = ("large", "gemm")
BOUND_BY_ARITHMETIC = ("gemm", "train", "deep")


def traffic_of(outcome: Outcome) -> tuple[int, int]:
    """In whole 64ths of the larger, so that cases which differ by a row share one measurement."""
    unit = 1 << max(0, max(outcome.bytes_read, outcome.bytes_written).bit_length() - 7)
    return outcome.bytes_read // unit * unit, outcome.bytes_written // unit * unit


class Ceilings:
    """The best of all its measurements, since whatever disturbs one can only slow it."""

    def __init__(self, program: Path, threads: str, cases: dict[str, Outcome]) -> None:
        self.cases = cases
        self.traffic = {
            name: traffic_of(case)
            for name, case in cases.items()
            if group_of(name) in BOUND_BY_MEMORY
        }
        pairs = sorted({*self.traffic.values(), *SHOWN.values()})
        self.command = [str(program), threads, *(str(size) for pair in pairs for size in pair)]
        self.seconds = dict.fromkeys(pairs, float("inf"))
        self.flops = {"float32": 0.0, "float64": 0.0}

    def measure(self) -> None:
        # Each thread stays on a core of its own, and awake.
        steady = os.environ | {"OMP_PROC_BIND": "spread", "OMP_WAIT_POLICY": "active"}
        figures = map(float, subprocess.check_output(self.command, env=steady).split())
        for pair, seconds in self.seconds.items():
            self.seconds[pair] = min(seconds, next(figures))
        for dtype, flops in self.flops.items():
            self.flops[dtype] = max(flops, next(figures))

    def add_to(self, run: Run) -> None:
        run.peak_flops = self.flops
        run.bandwidths = {label: sum(pair) / self.seconds[pair] for label, pair in SHOWN.items()}
        for name, pair in self.traffic.items():
            run.bounds[name] = {"memory": self.seconds[pair]}
        for name, case in self.cases.items():
            if group_of(name) in BOUND_BY_ARITHMETIC:
                peak = self.flops["float64" if case.element_size == 8 else "float32"]
                run.bounds.setdefault(name, {})["FMA"] = case.flops / peak
