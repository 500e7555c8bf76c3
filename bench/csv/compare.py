"""Times a CSV file to an imputed one-hot matrix in spool, and in pandas and polars if installed.

The case "houses" has plain numbers and categories, and "sales" also dates, dollars and per cent.
The peers are told the formats that spool has to find. Each run is a new process and the sides take
turns. Imports are not timed. Every side must give the same matrix.
"""

import argparse
import functools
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


DATE_FORMATS = {"sold": "%Y-%m-%d %H:%M:%S", "paid": "%d/%m/%Y"}


def date_features(times: Any, name: str, sin: Any, cos: Any, weekday: Any, day: Any) -> list[Any]:
    """What spool makes of a date, but for its trend. `times` gives a part, such as "hour"."""
    year_angle = (day - 1) * (2 * math.pi / 365.25)
    month = times("month")
    features = [sin(year_angle), cos(year_angle), *(month == i for i in range(1, 13))]
    features += [weekday == i for i in range(7)]
    if "%H" in DATE_FORMATS[name]:
        hour = times("hour")
        day_angle = (hour + times("minute") / 60) * (2 * math.pi / 24)
        features += [sin(day_angle), cos(day_angle), *(hour == i for i in range(24))]
    return features


def with_pandas(pd: Any, path: str) -> Any:
    np = importlib.import_module("numpy")
    table = pd.read_csv(path).drop(columns="price")
    dates = []
    if "cost" in table:
        for name, spelling in DATE_FORMATS.items():
            times = pd.to_datetime(table.pop(name), format=spelling)
            trend = times.astype("int64").astype("float64")
            dates.append((trend - trend.mean()) / trend.std(ddof=0))
            part = functools.partial(getattr, times.dt)
            weekday, day = times.dt.day_of_week, times.dt.day_of_year
            dates += date_features(part, name, np.sin, np.cos, weekday, day)
        table["cost"] = table["cost"].str.lstrip("$").str.replace(",", "").astype("float64")
        table["share"] = table["share"].str.rstrip("%").astype("float64") / 100
    table = pd.get_dummies(table, dummy_na=True)
    return pd.concat([*dates, table.fillna(table.mean())], axis=1).to_numpy(dtype="float32")


def with_polars(pl: Any, path: str) -> Any:
    table = pl.read_csv(path, null_values=["NA"]).drop("price")
    features = []
    if "cost" in table.columns:
        table = table.with_columns(
            pl.col("cost").str.strip_prefix("$").str.replace(",", "", literal=True).cast(float),
            pl.col("share").str.strip_suffix("%").cast(float) / 100,
            *(pl.col(name).str.to_datetime(spelling) for name, spelling in DATE_FORMATS.items()),
        )
        for name in DATE_FORMATS:
            trend = pl.col(name).dt.epoch().cast(float)
            features.append((trend - trend.mean()) / trend.std(ddof=0))
            # As series, so that each part is computed once.
            times = table[name].dt
            part = functools.partial(lambda times, each: getattr(times, each)(), times)
            weekday, day = times.weekday() - 1, times.ordinal_day()
            cycles = date_features(part, name, pl.Series.sin, pl.Series.cos, weekday, day)
            features += map(pl.lit, cycles)
    features += [
        pl.col(name).cast(pl.Float64).fill_null(strategy="mean")
        for name, dtype in table.schema.items()
        if dtype.is_numeric()
    ]
    for name in (name for name, dtype in table.schema.items() if dtype == pl.String):
        levels = table[name].unique().drop_nulls().sort()
        features += [pl.col(name).eq_missing(level) for level in levels]
        features.append(pl.col(name).is_null())
    named = (each.cast(pl.Float32).alias(str(i)) for i, each in enumerate(features))
    return table.select(named).to_numpy()


CASES = ["houses", "sales"]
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


def compare(program: str, case: str, rows: int, repeats: int, peers: list[str]) -> None:
    commands = {"spool": [program, "load"]}
    commands |= {name: [sys.executable, __file__, name] for name in peers}
    runs: dict[str, list[Run]] = {name: [] for name in commands}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        subprocess.run([program, case, path, str(rows)], check=True)
        size = path.stat().st_size
        for _ in range(repeats):
            for name, command in commands.items():
                output = subprocess.check_output([*command, path], text=True)
                runs[name].append(Run(*map(float, output.split())))

    ours = runs["spool"][0]
    result = 4 * ours.rows * ours.columns
    print(
        f"\n{case}: {rows:,} rows, {size / 1e6:.0f} MB, to {ours.columns:.0f} features; "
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
    parser.add_argument("--case", choices=CASES, help="only this one")
    arguments = parser.parse_args()
    peers = [name for name in PEERS if importlib.util.find_spec(name)]
    for name in sorted(PEERS.keys() - peers):
        print(f"{name} is skipped: {sys.executable} does not have it")
    for case in [arguments.case] if arguments.case else CASES:
        compare(arguments.program, case, arguments.rows, arguments.repeats, peers)
        if arguments.scaling:
            compare(arguments.program, case, 10 * arguments.rows, min(arguments.repeats, 3), [])


if __name__ == "__main__":
    main()
