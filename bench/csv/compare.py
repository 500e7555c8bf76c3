"""Times a CSV file to an imputed one-hot matrix in spool, and in pandas and polars if installed.

Each run is a new process and the sides take turns. Imports are not timed. Every side must give
the same matrix.
"""

import argparse
import importlib
import importlib.util
import math
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple


class Run(NamedTuple):
    seconds: float
    peak_bytes: float
    rows: float
    columns: float
    checksum: float


def with_pandas(pd: Any, path: str) -> Any:
    table = pd.get_dummies(pd.read_csv(path).drop(columns="price"), dummy_na=True)
    return table.fillna(table.mean()).to_numpy(dtype="float32")


def with_polars(pl: Any, path: str) -> Any:
    table = pl.read_csv(path, null_values=["NA"]).drop("price")
    features = [
        pl.col(name).cast(pl.Float64).fill_null(strategy="mean")
        for name, dtype in table.schema.items()
        if dtype != pl.String
    ]
    for name in (name for name, dtype in table.schema.items() if dtype == pl.String):
        for level in table[name].unique().drop_nulls().sort():
            features.append(pl.col(name).eq_missing(level).alias(f"{name}_{level}"))
        features.append(pl.col(name).is_null().alias(f"{name}_nan"))
    return table.select(each.cast(pl.Float32) for each in features).to_numpy()


PEERS = {"pandas": with_pandas, "polars": with_polars}


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def run_peer(name: str, path: str) -> None:
    """Prints what `csv_bench load` prints."""
    np = importlib.import_module("numpy")
    library = importlib.import_module(name)
    idle = peak_bytes()
    start = time.perf_counter()
    matrix = PEERS[name](library, path)
    seconds = time.perf_counter() - start
    peak = peak_bytes() - idle
    checksum = matrix.sum(axis=0, dtype="float64") @ np.arange(1, matrix.shape[1] + 1)
    print(seconds, peak, *matrix.shape, checksum)


def compare(program: str, rows: int, repeats: int, peers: list[str]) -> None:
    commands = {"spool": [program, "load"]}
    commands |= {name: [sys.executable, __file__, name] for name in peers}
    runs: dict[str, list[Run]] = {name: [] for name in commands}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        subprocess.run([program, "write", path, str(rows)], check=True)
        size = path.stat().st_size
        for _ in range(repeats):
            for name, command in commands.items():
                output = subprocess.check_output([*command, path], text=True)
                runs[name].append(Run(*map(float, output.split())))

    ours = runs["spool"][0]
    result = 4 * ours.rows * ours.columns
    print(
        f"\n{rows:,} rows, {size / 1e6:.0f} MB, to {ours.columns:.0f} features; "
        f"file + 2 x result is {(size + 2 * result) / 1e6:.0f} MB"
    )
    print(f"{'':8}{'median s':>10}{'/ spool':>9}{'peak MB':>9}")
    medians = {name: statistics.median(run.seconds for run in runs[name]) for name in runs}
    for name, seconds in medians.items():
        for run in runs[name]:
            same_shape = (run.rows, run.columns) == (rows, ours.columns)
            if not same_shape or not math.isclose(run.checksum, ours.checksum, rel_tol=1e-8):
                sys.exit(f"{name} gives {run}, but spool gives {ours}")
        peak = max(run.peak_bytes for run in runs[name])
        print(f"{name:8}{seconds:10.3f}{seconds / medians['spool']:9.2f}{peak / 1e6:9.0f}")


def main() -> None:
    if len(sys.argv) == 3 and sys.argv[1] in PEERS:
        run_peer(sys.argv[1], sys.argv[2])
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of csv_bench")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--scaling", action="store_true", help="also spool at ten times the rows")
    arguments = parser.parse_args()
    peers = [name for name in PEERS if importlib.util.find_spec(name)]
    for name in sorted(PEERS.keys() - peers):
        print(f"{name} is skipped: {sys.executable} does not have it")
    compare(arguments.program, arguments.rows, arguments.repeats, peers)
    if arguments.scaling:
        compare(arguments.program, 10 * arguments.rows, min(arguments.repeats, 3), [])


if __name__ == "__main__":
    main()
