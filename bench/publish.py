"""Writes the tables of docs/performance.md, and docs/performance.svg, from saved runs.

The plain run gives every case and the chart, and each run two columns of the summary. A table that
the files say nothing of is left as it is.
"""

import argparse
import json
import re
import sys
from pathlib import Path

import chart
import report
from compare import RECORDED
from results import GROUPS, Run, Weight, load

DOCS = Path(__file__).resolve().parent.parent / "docs"


def markdown(table: report.Table) -> str:
    rows = [[f"`{cell}`" if "*" in cell else cell for cell in row] for row in table]
    lines = ["| " + " | ".join(row) + " |" for row in rows]
    return "\n".join([lines[0], "|---" * len(table[0]) + "|", *lines[1:]])


def summary_table(runs: list[Run]) -> report.Table:
    table = [["group", "cases", "target: mean", "worst"]]
    for run in runs:
        table[0] += [f"`{run.variant}`: mean" if run.variant else "measured: mean", "worst"]
    for name, group in GROUPS.items():
        targets = (group.mean_target, group.worst_target)
        row = [name, group.description, *(f"{target:g}" for target in targets)]
        for run in runs:
            for figure, target in zip(run.mean_and_worst(name), targets, strict=True):
                row.append(f"{figure:.2f}" if figure >= target else f"{figure:.2f} †")
        table.append(row)
    return table


def setting_text(runs: list[Run]) -> str:
    ours = runs[0].settings["spool"]
    versions = [ours["compiler"].replace("GNU", "g++"), f"oneDNN {ours['oneDNN']}"]
    versions += [
        f"{side} {s['version']}" for side, s in runs[0].settings.items() if side != "spool"
    ]
    commands = [f"./run bench --libtorch DIR {run.length} {run.variant}".strip() for run in runs]
    return (
        f"Machine: {runs[0].machine}; {ours['isa']}, {ours['threads']} threads.\n"
        f"Versions: {', '.join(versions)}.\n\n```sh\n" + "\n".join(commands) + "\n```"
    )


def require_whole(run: Run, path: Path) -> None:
    if run.wrong:
        sys.exit(f"{path} has wrong results: {', '.join(run.wrong)}")
    for name in json.loads(RECORDED.read_text())["stated"]:
        if "libtorch" not in run.seconds.get(name, {}):
            sys.exit(f"{path} lacks {name}; run with --libtorch and without --filter")


def sections_of(runs: list[Run]) -> dict[str, str]:
    plain = runs[0]
    tables = {
        "summary": summary_table(runs),
        "cases": report.case_table(plain),
        "ceilings": report.ceiling_table(plain),
        "memory": report.memory_table(plain),
    }
    sections = {name: markdown(table) for name, table in tables.items() if len(table) > 1}
    return sections | {"setting": setting_text(runs)}


def with_sections(page: Path, sections: dict[str, str]) -> str:
    text = page.read_text()
    for name, body in sections.items():
        found = re.search(f"<!-- {name} -->(.*)<!-- /{name} -->", text, re.DOTALL)
        if not found:
            sys.exit(f"{page} lacks the markers <!-- {name} --> and <!-- /{name} -->")
        text = f"{text[: found.start(1)]}\n\n{body}\n\n{text[found.end(1) :]}"
    return text


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench publish", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="written by --save")
    parser.add_argument("--docs", type=Path, default=DOCS, help="the folder of performance.md")
    options = parser.parse_args()

    runs: list[Run] = []
    sections = {}
    for path in options.files:
        result = load(path)
        if isinstance(result, Weight):
            sections["weight"] = markdown(report.weight_table(result))
        else:
            require_whole(result, path)
            runs.append(result)
    if runs:
        runs.sort(key=lambda run: run.variant != "")
        if runs[0].variant or len({run.variant for run in runs}) < len(runs):
            sys.exit("give a plain run, and at most one with each set of --odd, --threads, --avx2")
        sections |= sections_of(runs)
    page = options.docs / "performance.md"
    page.write_text(with_sections(page, sections))
    if runs:
        page.with_suffix(".svg").write_text(chart.draw(runs[0]))


if __name__ == "__main__":
    main()
