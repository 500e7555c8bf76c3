"""Turns results into tables of text, for the terminal or for Markdown."""

from results import GROUPS, Run, Weight, title_of

# The first row is the heading.
Table = list[list[str]]


def duration(seconds: float) -> str:
    rounded = float(f"{seconds:.3g}")
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if rounded >= size:
            return f"{rounded / size:.3g} {unit}"
    return f"{rounded / 1e-9:.3g} ns"


def megabytes(count: float) -> str:
    return f"{count / 1e6:.1f} MB"


def verdict(is_met: bool) -> str:
    return "met" if is_met else "missed"


def without_empty_columns(table: Table) -> Table:
    kept = [i for i in range(len(table[0])) if any(row[i] for row in table[1:])]
    return [[row[i] for i in kept] for row in table]


def share_of_ceiling(run: Run, name: str) -> str:
    if name not in run.bounds:
        return ""
    bound, seconds = max(run.bounds[name].items(), key=lambda item: item[1])
    return f"{seconds / run.seconds[name]['spool']:.0%} of {bound}"


def case_table(run: Run) -> Table:
    table = [["group", "case", "spool", run.peer, "ratio", "Eigen", "ratio", "ceiling"]]
    for group in GROUPS:
        for name in run.names(group):
            times = run.seconds[name]
            row = [group, title_of(name), duration(times["spool"])]
            for side in (run.peer, "Eigen"):
                ratio = run.ratios(group, side).get(name)
                row += [duration(times[side]), f"{ratio:.2f}"] if ratio else ["", ""]
            table.append([*row, share_of_ceiling(run, name)])
    return without_empty_columns(table)


def target_table(run: Run) -> Table:
    table = [["group", "geometric mean", "target", "worst", "target", "worst case"]]
    for name, group in GROUPS.items():
        if ratios := run.ratios(name):
            row = [name]
            targets = (group.mean_target, group.worst_target)
            for figure, target in zip(run.mean_and_worst(name), targets, strict=True):
                row += [f"{figure:.2f}", f"{target:g}: {verdict(figure >= target)}"]
            table.append([*row, title_of(min(ratios, key=ratios.__getitem__))])
    return table


def ceiling_table(run: Run) -> Table:
    return [
        ["ceiling", "measured"],
        *([f"FMA, {dtype}", f"{f / 1e9:.0f} GFLOP/s"] for dtype, f in run.peak_flops.items()),
        *([label, f"{rate / 1e9:.1f} GB/s"] for label, rate in run.bandwidths.items()),
    ]


def memory_table(run: Run) -> Table:
    table = [["peak memory above idle", "spool", run.peer, f"at most {run.peer}'s"]]
    for name, peaks in run.peak_bytes.items():
        ours, theirs = peaks["spool"], peaks.get(run.peer)
        compared = ["", ""] if theirs is None else [megabytes(theirs), verdict(ours <= theirs)]
        table.append([title_of(name), megabytes(ours), *compared])
    return without_empty_columns(table)


def weight_table(weight: Weight) -> Table:
    # A target is a least ratio, or else spool's most bytes.
    lines = (
        ("compiling a five-line autograd program", weight.compile_seconds, 15, None),
        ("starting and finishing that program", weight.start_seconds, 15, None),
        ("that program's peak memory", weight.start_bytes, None, 25e6),
        ("the library, stripped, without its dependencies", weight.stripped_bytes, None, 15e6),
    )
    table = [["what", "spool", "libtorch", "ratio", "target"]]
    for label, figures, least_ratio, most_bytes in lines:
        show = megabytes if most_bytes else duration
        ours, theirs = figures["spool"], figures.get("libtorch")
        compared = [show(theirs), f"{theirs / ours:.1f}"] if theirs else ["", ""]
        target = ""
        if most_bytes:
            target = f"under {most_bytes / 1e6:g} MB: {verdict(ours < most_bytes)}"
        elif theirs and least_ratio:
            target = f"{least_ratio}: {verdict(theirs / ours >= least_ratio)}"
        table.append([label, show(ours), *compared, target])
    return without_empty_columns(table)


def print_table(table: Table) -> None:
    """Prints nothing for a table with no rows. A column of figures is aligned to the right."""
    if len(table) < 2:
        return
    columns = []
    for cells in zip(*table, strict=True):
        is_figures = all(cell[0].isdigit() for cell in cells[1:] if cell)
        width = max(map(len, cells))
        columns.append([cell.rjust(width) if is_figures else cell.ljust(width) for cell in cells])
    print("\n" + "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True)))
