"""Turns results into tables of text, for the terminal or for Markdown."""

from results import GROUPS, JAX_TARGETS, Run, Summary, Weight, title_of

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


def case_table(run: Run, most: int = 0) -> Table:
    """The slowest cases first, and all of them if `most` is 0."""
    table = [["case", "spool", run.peer, "ratio", "Eigen", "ratio", "ceiling"]]
    for name in run.slowest_first()[: most or None]:
        times = run.seconds[name]
        row = [name, duration(times["spool"])]
        for side in (run.peer, "Eigen"):
            if side in times:
                row += [duration(times[side]), f"{times[side] / times['spool']:.2f}"]
            else:
                row += ["no peer" if side == run.peer and name in run.no_peer else "", ""]
        table.append([*row, share_of_ceiling(run, name)])
    return without_empty_columns(table) if run.seconds else table


def summary_table(heading: str, summaries: dict[str, Summary]) -> Table:
    table = [[heading, "cases", "geometric mean", "slower", "worst", "worst case"]]
    for key, each in summaries.items():
        figures = [str(each.count), f"{each.mean:.2f}", str(each.slower), f"{each.worst:.2f}"]
        table.append([key, *figures, title_of(each.worst_case)])
    return table


def target_table(run: Run) -> Table:
    summaries = run.by_group()
    table = summary_table("group", summaries)
    table[0] += ["target: mean", "worst"]
    for row, (group, each) in zip(table[1:], summaries.items(), strict=True):
        pairs = zip((each.mean, each.worst), GROUPS[group].targets or (), strict=False)
        row += [f"{target:g}: {verdict(figure >= target)}" for figure, target in pairs] or ["", ""]
    return table


def formula_table(run: Run, with_targets: bool = True) -> Table:
    sides = (run.peer, "JAX")
    table = [["formula", "spool", *(cell for side in sides for cell in (side, "ratio"))]]
    for name, times in run.seconds.items():
        if name.startswith("formulas/"):
            table.append([title_of(name), duration(times["spool"])])
            for side in sides:
                seconds = times.get(side)
                ratio = f"{seconds / times['spool']:.2f}" if seconds else ""
                table[-1] += [duration(seconds) if seconds else "", ratio]
    if len(table) == 1:
        return table
    ratios = [run.ratios("formulas", side) for side in sides]
    for label, figure, target in zip(
        ("geometric mean", "worst"), ("mean", "worst"), JAX_TARGETS, strict=True
    ):
        row = [label, ""]
        for each in ratios:
            row += ["", f"{getattr(Summary(each), figure):.2f}" if each else ""]
        if with_targets and ratios[1]:
            row[-2] = f"{target:g}: {verdict(float(row[-1]) >= target)}"
        table.append(row)
    return without_empty_columns(table)


def decode_table(run: Run) -> Table:
    sides = ("spool", run.peer)
    table = [["weights", *(cell for side in sides for cell in (side, "against its float32"))]]
    if not (full := run.seconds.get("decode/one token/float32")):
        return table
    for name, times in run.seconds.items():
        if name.startswith("decode/"):
            table.append([name.rpartition("/")[2]])
            for side in sides:
                is_timed = side in times and side in full
                table[-1] += (
                    [duration(times[side]), f"{full[side] / times[side]:.2f}"]
                    if is_timed
                    else ["", ""]
                )
    return without_empty_columns(table)


def ceiling_table(run: Run) -> Table:
    return [
        ["ceiling", "measured"],
        *([f"FMA, {dtype}", f"{f / 1e9:.0f} GFLOP/s"] for dtype, f in run.peak_flops.items()),
        *([label, f"{rate / 1e9:.1f} GB/s"] for label, rate in run.bandwidths.items()),
    ]


def memory_table(run: Run) -> Table:
    table = [["peak memory above idle", "spool", run.peer]]
    for name, peaks in run.peak_bytes.items():
        theirs = megabytes(peaks[run.peer]) if run.peer in peaks else ""
        table.append([title_of(name), megabytes(peaks["spool"]), theirs])
    return without_empty_columns(table)


def weight_table(weight: Weight, with_targets: bool = True) -> Table:
    # A target is a least ratio, or else spool's most bytes.
    lines = (
        ("compiling a five-line autograd program", weight.compile_seconds, 20, None),
        ("starting and finishing that program", weight.start_seconds, 20, None),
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
        table.append([label, show(ours), *compared, target if with_targets else ""])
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


def print_run(run: Run, most: int) -> None:
    """The long lists get `most` rows each, or all of them if that is 0."""
    for side, setting in run.settings.items():
        print(f"{side}:", ", ".join(f"{key} {value}" for key, value in setting.items()))
    end = most + 1 if most else None
    for table in (
        case_table(run, most),
        summary_table("op", run.by_part("ops", "op"))[:end],
        *(summary_table(part, run.by_part("ops", part)) for part in ("dtype", "layout", "pass")),
        formula_table(run),
        decode_table(run),
        ceiling_table(run),
        memory_table(run),
        [["no peer", "reason"], *([name, why[:80]] for name, why in run.no_peer.items())][:end],
        [[f"{run.peer} differs from float64", "how"], *map(list, run.peer_errors.items())][:end],
        target_table(run),
        [["wrong", "how"], *([name, how] for name, how in run.wrong.items())],
    ):
        print_table(table)
    if 0 < most < len(run.seconds):
        print(f"\n{len(run.seconds)} cases in all; --top 0 prints them.")
    if run.peer not in run.settings:
        print("\nWithout --libtorch, only the results in results_of_libtorch.json are checked.")
    if run.engine:
        print("\n" + run.engine, end="")
