"""Runs a benchmark program for one round, and reads its times and its results' fingerprints."""

import argparse
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

TOLERANCE = 2e-3


@dataclass
class Measure:
    seconds: float
    norm: float
    projection: float
    flops: float = 0
    bytes_read: int = 0
    bytes_written: int = 0
    element_size: int = 0


@dataclass
class Round:
    measures: dict[str, Measure]
    # The program's versions, instruction sets and threads.
    setting: dict[str, str]


def case_flags(options: argparse.Namespace) -> list[str]:
    threads = ["--threads", str(options.threads)] if options.threads else []
    return threads + (["--odd"] if options.odd else [])


def run_round(program: Path, options: argparse.Namespace, cases: str, *flags: str) -> Round:
    """Gives each case that matches the pattern `cases` the median of its repetitions."""
    command = [
        str(program),
        *flags,
        *case_flags(options),
        "--benchmark_format=json",
        f"--benchmark_filter={cases}",
        f"--benchmark_min_time={options.seconds}",
        "--benchmark_repetitions=5",
    ]
    finished = subprocess.run(command, capture_output=True, text=True)
    if finished.returncode != 0:
        sys.exit(f"{program} failed with status {finished.returncode}\n{finished.stderr}")
    if not finished.stdout:
        return Round({}, {})
    output = json.loads(finished.stdout)
    measures = {
        row["run_name"].removesuffix("/real_time"): Measure(
            row["real_time"] * 1e-9,
            row["norm"],
            row["projection"],
            row["flops"],
            *(round(row[key]) for key in ("bytes_read", "bytes_written", "element_size")),
        )
        for row in output["benchmarks"]
        if row.get("aggregate_name") == "median"
    }
    setting = {
        key.removeprefix("setting/"): value
        for key, value in output["context"].items()
        if key.startswith("setting/")
    }
    return Round(measures, setting)


def keep_fastest(best: dict[str, Measure], measures: dict[str, Measure]) -> None:
    for name, measure in measures.items():
        if name not in best or measure.seconds < best[name].seconds:
            best[name] = measure


def agrees(measure: Measure, norm: float, projection: float) -> bool:
    slack = TOLERANCE * norm
    return abs(measure.norm - norm) <= slack and abs(measure.projection - projection) <= slack
