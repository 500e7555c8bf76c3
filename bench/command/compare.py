"""Scores `spool train` with no options beside scikit-learn's tuned linear models.

spool gets each table as a raw file. scikit-learn gets the same rows as clean columns: amounts
parsed, identifiers dropped, dates as a trend, a weekday and a month, and categories one-hot. Both
are scored on rows that neither was given.
"""

import argparse
import json
import os
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import LassoCV, LogisticRegressionCV, RidgeCV

TEST_ROWS = 4000


class Case(NamedTuple):
    raw: Any
    clean: Any
    y: Any
    training_rows: int
    # How the file spells the target, and errors in its training rows.
    typed_y: Any = None


def numbers(x: Any) -> Any:
    return pd.DataFrame(x.round(4)).add_prefix("x")


def plain(table: Any, y: Any, rows: int) -> Case:
    return Case(table, table, np.asarray(y), rows)


def named(prefix: str, codes: Any) -> Any:
    return np.array([f"{prefix} {code:04}x" for code in codes])


def sales(rng: Any, rows: int, products: int = 40, future: bool = False) -> Case:
    n = rows + TEST_ROWS
    day = np.concatenate([np.sort(rng.integers(0, 730, rows)), rng.integers(0, 730, TEST_ROWS)])
    if future:
        day[rows:] = rng.integers(730, 910, TEST_ROWS)
    date = pd.Timestamp("2023-01-01") + pd.to_timedelta(day, "D")
    price = rng.uniform(5, 1500, n).round(2)
    discount = rng.integers(0, 60, n) / 200
    product = rng.integers(0, products, n)
    weekly = np.array([0, -2, 1, -1, 3, 9, 6])[date.weekday]
    y = 60 + 0.03 * day + weekly - 0.01 * price + 40 * discount + rng.normal(0, 2, n)
    y += rng.normal(0, 5, products)[product]
    raw = {
        "order": [f"SO-{i:06}" for i in range(n)],
        "date": date.strftime("%m/%d/%Y"),
        "price": [f"${p:,.2f}" for p in price],
        "discount": [f"{100 * d:.1f}%" for d in discount],
        "product": named("Item", product),
    }
    clean = {"day": day, "weekday": date.day_name(), "month": date.month_name()}
    clean |= {"price": price, "discount": discount, "product": raw["product"]}
    return Case(pd.DataFrame(raw), pd.DataFrame(clean), y.round(), rows)


def sparse(rng: Any, rows: int) -> Case:
    x = rng.normal(size=(rows + TEST_ROWS, 300))
    return plain(numbers(x), 1e9 + x[:, :6] @ [3, -2, 2, 1, 1, -1] + rng.normal(size=len(x)), rows)


def wide(rng: Any, rows: int) -> Case:
    codes = rng.integers(0, 40, (rows + TEST_ROWS, 12))
    table = pd.DataFrame({f"c{i}": named("level", codes[:, i]) for i in range(12)})
    y = sum(rng.normal(0, spread, 40)[codes[:, i]] for i, spread in enumerate([2, 1, 1, 0.5]))
    return plain(table, y + rng.normal(size=len(codes)), rows)


def collinear(rng: Any, rows: int) -> Case:
    n = rows + TEST_ROWS
    x = 100 * rng.normal(size=(n, 1)) + rng.normal(size=(n, 20))
    weights = rng.normal(size=20)
    return plain(numbers(x), x @ (weights - weights.mean()) + rng.normal(0, 0.1, n), rows)


def typos(rng: Any, rows: int) -> Case:
    x = rng.standard_t(3, (rows + TEST_ROWS, 8))
    y = 50 + x @ rng.normal(size=8) + rng.standard_t(4, len(x))
    return Case(numbers(x), numbers(x), y, rows, np.where(rng.random(len(y)) < 0.01, 100 * y, y))


def skewed(rng: Any, rows: int) -> Case:
    x = rng.normal(size=(rows + TEST_ROWS, 6))
    y = np.exp(11 + x @ [0.5, -0.3, 0.3, 0.2, 0, 0] + rng.normal(0, 0.25, len(x))).round(2)
    x[:, 0] = np.exp(4 + x[:, 0])
    return Case(numbers(x), numbers(x), y, rows, np.array([f"${v:,.2f}" for v in y]))


def shops(rng: Any, rows: int) -> Case:
    x = rng.normal(size=(rows + TEST_ROWS, 4))
    shop = rng.integers(1, 46, len(x))
    y = x.sum(1) + rng.normal(0, 3, 46)[shop] + rng.normal(size=len(x))
    return Case(numbers(x).assign(shop=shop), numbers(x).assign(shop=named("s", shop)), y, rows)


def friedman(rng: Any, rows: int) -> Case:
    x = rng.random((rows + TEST_ROWS, 10))
    y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2
    return plain(numbers(x), y + 10 * x[:, 3] + 5 * x[:, 4] + rng.normal(size=len(x)), rows)


def waves(rng: Any, rows: int) -> Case:
    x = rng.uniform(-3, 3, (rows + TEST_ROWS, 5))
    y = 2 * np.sin(3 * x[:, 0]) + 2 * (x[:, 1] > 1) + rng.normal(0, 0.3, len(x))
    return plain(numbers(x), y, rows)


def classes(rng: Any, rows: int, count: int, as_integers: bool = False) -> Case:
    x = rng.normal(size=(rows + TEST_ROWS, 20))
    region = rng.integers(0, 30, len(x))
    logits = x[:, :8] @ rng.normal(size=(8, count)) + rng.normal(size=(30, count))[region]
    y = (logits + np.linspace(0, -6, count) + rng.gumbel(size=logits.shape)).argmax(1)
    table = numbers(x).assign(region=named("region", region))
    return plain(table, y if as_integers else named("class", y), rows)


def rings(rng: Any, rows: int) -> Case:
    x = rng.normal(size=(rows + TEST_ROWS, 8))
    y = (x[:, :3] ** 2).sum(1) + rng.normal(0, 0.3, len(x)) > 2.4
    return plain(numbers(x), y, rows)


SYNTHETIC: dict[str, Callable[[Any], Case]] = {
    "sales 500": lambda rng: sales(rng, 500),
    "sales 3000, future": lambda rng: sales(rng, 3000, future=True),
    "sales 100000": lambda rng: sales(rng, 100_000, products=1000),
    "sparse 500": lambda rng: sparse(rng, 500),
    "wide 500": lambda rng: wide(rng, 500),
    "collinear 1000": lambda rng: collinear(rng, 1000),
    "typos 1000": lambda rng: typos(rng, 1000),
    "skewed 2000": lambda rng: skewed(rng, 2000),
    "shops 2000": lambda rng: shops(rng, 2000),
    "friedman 500": lambda rng: friedman(rng, 500),
    "friedman 100000": lambda rng: friedman(rng, 100_000),
    "waves 500": lambda rng: waves(rng, 500),
    "waves 30000": lambda rng: waves(rng, 30_000),
    "classes 500": lambda rng: classes(rng, 500, 4, as_integers=True),
    "classes 100000": lambda rng: classes(rng, 100_000, 8),
    "rings 1000": lambda rng: rings(rng, 1000),
}


def real(path: str, target: str, *dropped: str) -> Case:
    """A file of which 70% is trained on. Only scikit-learn's copy lacks the dropped columns."""
    raw = pd.read_csv(path, sep=None, engine="python").dropna(subset=[target])
    raw = raw.sample(frac=1, random_state=0)
    y = raw.pop(target).to_numpy()
    return Case(raw, raw.drop(columns=list(dropped)), y, len(raw) * 7 // 10)


def is_classes(name: str, case: Case) -> bool:
    return name.startswith("classes") or case.y.dtype.kind not in "if"


def error(guess: Any, truth: Any, classifies: bool) -> float:
    return float(np.mean(guess != truth) if classifies else np.sqrt(np.mean((guess - truth) ** 2)))


def with_sklearn(case: Case, classifies: bool) -> float:
    """The lower error of the models, each tuned by cross-validation."""
    rows = case.training_rows
    amounts = case.clean.select_dtypes("number")
    amounts = ((amounts - amounts[:rows].mean()) / amounts[:rows].std()).fillna(0)
    table = pd.get_dummies(case.clean.assign(**amounts), dummy_na=True)
    x = table.to_numpy(dtype="float64")
    models = [RidgeCV(np.logspace(-4, 4, 17))]
    if classifies:
        models = [LogisticRegressionCV(cv=3, scoring="neg_log_loss", max_iter=300)]
    elif rows <= 20_000:
        models.append(LassoCV(alphas=30, eps=1e-4))
    return min(
        error(model.fit(x[:rows], case.y[:rows]).predict(x[rows:]), case.y[rows:], classifies)
        for model in models
    )


def cpu_seconds() -> float:
    return os.times().children_user + os.times().children_system


def with_spool(program: str, case: Case, classifies: bool, folder: Path) -> tuple[float, float]:
    """The error, and the CPU seconds that training took."""
    rows = case.training_rows
    typed_y = case.y if case.typed_y is None else case.typed_y
    known, new, model, out = (folder / n for n in ("a.csv", "b.csv", "m.safetensors", "c.csv"))
    case.raw[:rows].assign(y=typed_y[:rows]).to_csv(known, index=False)
    case.raw[rows:].to_csv(new, index=False)
    start = cpu_seconds()
    with open(folder / "report.txt", "w") as report:
        train: list[str | Path] = [program, "train", known, "--target", "y", "--save", model]
        subprocess.run(train, check=True, stdout=report)
    seconds = cpu_seconds() - start
    subprocess.run([program, "predict", model, new, "--output", out], check=True)
    return error(pd.read_csv(out)["y"].to_numpy(), case.y[rows:], classifies), seconds


def cases(arguments: argparse.Namespace) -> Iterator[tuple[str, Case]]:
    for path, target, *dropped in arguments.file:
        yield f"{Path(path).stem}: {target}", real(path, target, *dropped)
    for name, make in SYNTHETIC.items():
        if any(word in name for word in arguments.only):
            yield name, make(np.random.default_rng(arguments.seed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the spool command")
    parser.add_argument("--only", nargs="*", default=[""], help="words in synthetic tables' names")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--file", nargs="+", action="append", default=[], help="PATH TARGET [COLUMN TO DROP...]"
    )
    parser.add_argument(
        "--keep", type=Path, help="a folder for the files and scikit-learn's scores"
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")

    print("| table | scikit-learn | spool | ratio | CPU seconds |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        for name, case in cases(arguments):
            folder = (arguments.keep or Path(temporary)) / f"{name} {arguments.seed}"
            folder.mkdir(parents=True, exist_ok=True)
            classifies = is_classes(name, case)
            kept = folder / "sklearn.json"
            if not kept.exists():
                kept.write_text(json.dumps(with_sklearn(case, classifies)))
            theirs = json.loads(kept.read_text())
            ours, seconds = with_spool(arguments.program, case, classifies, folder)
            ratio = f"{ours / theirs:.2f}" if theirs > 0 else ""
            print(f"| {name} | {theirs:.4g} | {ours:.4g} | {ratio} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
