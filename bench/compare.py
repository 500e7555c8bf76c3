"""Times the benchmark's cases on spool, and on libtorch if it was built, and prints the ratios.

The two programs take turns. Each round gives a case the median of its repetitions, and a side's
time is its best round. Every result is checked against libtorch's, live or as recorded.
"""

import argparse
import json
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

RECORDED = Path(__file__).with_name("results_of_libtorch.json")
TOLERANCE = 2e-3


@dataclass
class Measure:
    nanoseconds: float
    norm: float
    projection: float


def run_round(program: Path, options: argparse.Namespace, *flags: str) -> dict[str, Measure]:
    command = [
        str(program),
        *flags,
        "--benchmark_format=json",
        f"--benchmark_filter={options.filter}",
        f"--benchmark_min_time={options.seconds}",
        "--benchmark_repetitions=5",
        *(["--threads", str(options.threads)] if options.threads else []),
        *(["--odd"] if options.odd else []),
    ]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    if not output:
        sys.exit(f"no case matches --filter {options.filter}")
    return {
        row["run_name"].removesuffix("/real_time"): Measure(
            row["real_time"], row["norm"], row["projection"]
        )
        for row in json.loads(output)["benchmarks"]
        if row.get("aggregate_name") == "median"
    }


def agrees(measure: Measure, norm: float, projection: float) -> bool:
    slack = TOLERANCE * norm
    return abs(measure.norm - norm) <= slack and abs(measure.projection - projection) <= slack


def duration(nanoseconds: float) -> str:
    for unit, size in (("ms", 1e6), ("µs", 1e3)):
        if nanoseconds >= size:
            return f"{nanoseconds / size:.3g} {unit}"
    return f"{nanoseconds:.3g} ns"


def print_table(
    ours: dict[str, Measure], theirs: dict[str, Measure], peer: str = "libtorch"
) -> None:
    ratios: dict[str, list[float]] = {}
    print(f"{'case':40}{'spool':>10}" + (f"{peer:>10}{'ratio':>8}" if theirs else ""))
    for name in sorted(ours, key=lambda name: name.split("/")[0], reverse=True):
        line = f"{name:40}{duration(ours[name].nanoseconds):>10}"
        if name in theirs:
            ratio = theirs[name].nanoseconds / ours[name].nanoseconds
            ratios.setdefault(name.split("/")[0], []).append(ratio)
            line += f"{duration(theirs[name].nanoseconds):>10}{ratio:>7.2f}x"
        print(line)
    for group, values in ratios.items():
        mean = statistics.geometric_mean(values)
        print(f"{group}: geometric mean {mean:.2f}x, worst case {min(values):.2f}x")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="the build folder")
    parser.add_argument("--libtorch", help="a folder with libtorch's include/ and lib/")
    parser.add_argument("--filter", default=".", help="a regular expression for the cases to run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.03, help="of each repetition")
    parser.add_argument("--threads", type=int, help="for both sides; all cores by default")
    parser.add_argument("--odd", action="store_true", help="use odd sizes near the stated ones")
    parser.add_argument("--record", action="store_true", help="store libtorch's results")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    best: dict[str, dict[str, Measure]] = {"spool": {}, "libtorch": {}}
    for _ in range(options.rounds):
        for side in best if options.libtorch else ["spool"]:
            for name, measure in run_round(options.build / f"bench/bench_{side}", options).items():
                if name not in best[side] or measure.nanoseconds < best[side][name].nanoseconds:
                    best[side][name] = measure
    print_table(best["spool"], best["libtorch"])

    recorded = json.loads(RECORDED.read_text())
    expected = recorded["odd" if options.odd else "stated"]
    expected.update({name: [m.norm, m.projection] for name, m in best["libtorch"].items()})
    if options.record:
        RECORDED.write_text(json.dumps(recorded, indent=1) + "\n")
    wrong = [
        name
        for name, measure in best["spool"].items()
        if name not in expected or not agrees(measure, *expected[name])
    ]
    if wrong:
        sys.exit("results that differ from libtorch's, or have none recorded: " + ", ".join(wrong))


if __name__ == "__main__":
    main()
