"""Writes docs/performance.md, its chart, its list of cases and the README's headline.

The page is page.md with one saved run filled in, and with the weight if that is given too.
"""

import argparse
import csv
import re
import sys
from pathlib import Path
from string import Template

import chart
import report
from results import GROUPS, Run, Summary, Weight, load

BENCH = Path(__file__).resolve().parent
SLOWEST = 25


def markdown(table: report.Table) -> str:
    rows = [[f"`{cell}`" if "*" in cell else cell for cell in row] for row in table]
    lines = ["| " + " | ".join(row) + " |" for row in rows]
    return "\n".join([lines[0], "|---" * len(table[0]) + "|", *lines[1:]])


def section(heading: str, table: report.Table) -> str:
    return f"## {heading}\n\n{markdown(table)}" if len(table) > 1 else ""


def setting_text(run: Run) -> str:
    ours = run.settings["spool"]
    versions = [ours["compiler"].replace("GNU", "g++"), f"oneDNN {ours['oneDNN']}"]
    versions += [f"{side} {s['version']}" for side, s in run.settings.items() if side != "spool"]
    command = f"./run bench --libtorch DIR {run.length} {run.variant}".strip()
    return (
        f"Machine: {run.machine}; {ours['isa']}, {ours['threads']} threads.\n"
        f"Versions: {', '.join(versions)}.\nCommand: `{command}`."
    )


def headline(run: Run) -> str:
    ops = Summary(run.ratios("ops"))
    version = ".".join(run.settings["libtorch"]["version"].split(".")[:2])
    _, op, dtype, layout, direction = ops.worst_case.split("/")
    return (
        f"Over every op on a million elements, spool is **{ops.mean:.2f} times** as fast as "
        f"libtorch {version}\n(the geometric mean of {ops.count:,} cases, on "
        f"{run.settings['spool']['threads']} threads). It is slower in {ops.slower:,} of them, and "
        f"the worst is\n`{op}` ({dtype}, {layout}, {direction}), at {ops.worst:.2f} times."
    )


def group_table(run: Run) -> report.Table:
    table = report.summary_table("group", run.by_group())
    table[0].insert(1, "what")
    for row in table[1:]:
        row.insert(1, GROUPS[row[0]].description)
    return table


def cause_table(run: Run) -> report.Table:
    """A line of causes.txt counts only if it matches a case that is slower in this run."""
    slower = {name: ratio for name, ratio in run.ratios().items() if ratio < 1}
    table = [["slower cases", "worst", "worst case", "cause"]]
    for line in (BENCH / "causes.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            pattern, cause = line.split("  ", 1)
            if matched := {n: ratio for n, ratio in slower.items() if re.search(pattern, n)}:
                found = Summary(matched)
                table.append(
                    [str(found.count), f"{found.worst:.2f}", found.worst_case, cause.strip()]
                )
    return table


def page_text(run: Run, weight: Weight | None) -> str:
    figures = re.sub(r"(?m)^ *target.*\n", "", run.engine).strip()
    engine = f"## The asynchronous engine\n\n```text\n{figures}\n```" if run.engine else ""
    text = Template((BENCH / "page.md").read_text()).substitute(
        headline=headline(run),
        setting=setting_text(run),
        groups=markdown(group_table(run)),
        dtypes=markdown(report.summary_table("ops in", run.by_part("ops", "dtype"))),
        forms=markdown(
            report.summary_table(
                "ops that are", run.by_part("ops", "layout") | run.by_part("ops", "pass")
            )
        ),
        no_peer=len(run.no_peer),
        slowest=markdown(report.case_table(run, SLOWEST)),
        causes=section("Known causes", cause_table(run)),
        formulas=section("Formulas", report.formula_table(run, with_targets=False)),
        decode=section("Decoding", report.decode_table(run)),
        ceilings=section("Ceilings", report.ceiling_table(run)),
        memory=section("Memory", report.memory_table(run)),
        weight=section("Weight", report.weight_table(weight, with_targets=False)) if weight else "",
        engine=engine,
    )
    return re.sub(r"\n{3,}", "\n\n", text).rstrip() + "\n"


def write_cases(run: Run, path: Path) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["case", "ratio", "spool µs", "libtorch µs", "Eigen µs", "ceiling"])
        ratios = run.ratios()
        for name in run.slowest_first():
            times = run.seconds[name]
            writer.writerow(
                [
                    name,
                    f"{ratios[name]:.3f}" if name in ratios else "no peer",
                    *(
                        f"{times[side] * 1e6:.4g}" if side in times else ""
                        for side in ("spool", "libtorch", "Eigen")
                    ),
                    report.share_of_ceiling(run, name),
                ]
            )


def weight_text(weight: Weight) -> str:
    size, seconds = weight.stripped_bytes, weight.compile_seconds
    text = (
        f"The library is {report.megabytes(size['spool'])} without its dependencies, and a small "
        f"program that uses it compiles in {report.duration(seconds['spool'])}."
    )
    if "libtorch" in size:
        text += (
            f"\nFor libtorch these are {report.megabytes(size['libtorch'])} and "
            f"{report.duration(seconds['libtorch'])}."
        )
    return text


def readme_text(run: Run, weight: Weight | None, readme: Path) -> str:
    text = readme.read_text()
    found = re.search("<!-- speed -->(.*)<!-- /speed -->", text, re.DOTALL)
    if not found:
        sys.exit(f"{readme} lacks the markers <!-- speed --> and <!-- /speed -->")
    table = [row[:-1] for row in group_table(run)]
    parts = [headline(run), markdown(table), *([weight_text(weight)] if weight else [])]
    return "\n\n".join([text[: found.start(1)], *parts, text[found.end(1) :]])


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench publish", description=__doc__)
    parser.add_argument("run", type=Path, help="written by ./run bench --save")
    parser.add_argument("weight", type=Path, nargs="?", help="written by ./run bench weight --save")
    parser.add_argument("--root", type=Path, default=BENCH.parent, help="holds README.md and docs/")
    options = parser.parse_args()

    run = load(options.run)
    weight = load(options.weight) if options.weight else None
    if not isinstance(run, Run) or isinstance(weight, Run):
        sys.exit("give a run of the cases, and then optionally one of the weight")
    if run.wrong:
        sys.exit(f"{options.run} has wrong results: {', '.join(run.wrong)}")
    if run.filter or "libtorch" not in run.settings:
        sys.exit(f"{options.run} is not a whole run; run with --libtorch and without --filter")

    readme, page = options.root / "README.md", options.root / "docs/performance.md"
    texts = {
        readme: readme_text(run, weight, readme),
        page: page_text(run, weight),
        page.with_suffix(".svg"): chart.draw(run),
    }
    for path, text in texts.items():
        path.write_text(text)
    write_cases(run, page.with_suffix(".csv"))


if __name__ == "__main__":
    main()
