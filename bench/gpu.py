"""Times the benchmark's cases on a GPU, in spool and in libtorch, and compares their results.

The method is compare.py's. A sample queues its steps and then waits for the device, so a time is
that of the host or of the GPU, whichever is slower. Each side has its own default for TF32.
"""

import argparse
import re
import signal
import sys
import time
from pathlib import Path

from compare import Comparison
from report import case_table, print_table, summary_table, verdict
from results import GROUPS, TABLE_GROUPS, Run, group_of, save
from timing import Crashed, Outcome, Program, Refused

# The least geometric mean, in float32 and in bfloat16.
TARGETS = {"small": 3, "ops": 1, "formulas": 3, "gemm": 0.98, "train": 2, "deep": 1}
# The order of the cases, so that a run that is cut short loses the least.
FIRST = re.compile(r"^(small|large|gemm|formulas|train|deep)/|^layers/long ")
SLOW_GROUPS = ("decompositions", "matrices")
MAIN_DTYPES = ("float32", "bfloat16")
# In bfloat16, rounding flips enough ReLUs to move a network's gradient by a tenth of its norm.
# So for these cases only the norms are compared.
ROUGH = re.compile(r"^(small/SGD|train/MLP|deep/LeNet|deep/ResNet).*/bfloat16$")
ROUGH_TOLERANCE = 0.1
# The exit status of a run with no wrong result that did not reach its last case.
OUT_OF_TIME = 3


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("spool", type=Path, help="bench_spool")
    add("libtorch", type=Path, nargs="?", help="bench_libtorch, linked with its CUDA libraries")
    add("--filter", default="", metavar="REGEX", help="the cases to run")
    add("--all-forms", action="store_true", help="every dtype and layout of the op table")
    add("--skip", type=int, default=0, metavar="N", help="leave out the first N cases")
    add("--rounds", type=int, default=2, help="turns of each side at a case")
    add("--seconds", type=float, default=0.002, help="of each turn")
    add("--limit", type=float, default=60, metavar="SECONDS", help="for one case")
    add("--within", type=float, default=3600, metavar="SECONDS", help="for all of them")
    add("--top", type=int, default=25, metavar="N", help="rows of each long list; 0 for all")
    add("--save", type=Path, metavar="FILE", help="write the run, for ./run bench --load")
    add("--libtorch-device", choices=("cuda", "cpu"), default="cuda")
    parser.set_defaults(quick=False, record=False, odd=False, avx2=False, threads=None)
    return parser.parse_args()


def chosen_names(names: list[str], options: argparse.Namespace) -> list[str]:
    def place(name: str) -> tuple[bool, bool, bool]:
        group = group_of(name)
        return not FIRST.search(name), group not in TABLE_GROUPS, group in SLOW_GROUPS

    names = [n for n in names if group_of(n) in GROUPS and re.search(options.filter, n)]
    if not options.all_forms:
        names = [n for n in names if group_of(n) not in TABLE_GROUPS or "/dense/" in n]
    return sorted(names, key=place)


class GpuComparison(Comparison):
    """Goes on after a case that hangs, or that leaves its process unable to use the GPU."""

    def __init__(self, options: argparse.Namespace) -> None:
        programs = {"spool": Program(options.spool, ["--gpu-cases", "--device", "cuda"])}
        if options.libtorch:
            flags = ["--gpu-cases", "--device", options.libtorch_device]
            programs["libtorch"] = Program(options.libtorch, flags)
        super().__init__(programs, options)
        # On the GPU, a kernel that fails would pass for a dtype that the op does not take.
        self.judge_of_dtypes = Program(options.spool, [])
        self.timed_rows: set[str] = set()

    def close(self) -> None:
        for program in (*self.programs.values(), self.judge_of_dtypes):
            program.close()

    def check(self, name: str, outcomes: dict[str, Outcome]) -> None:
        if ROUGH.search(name):
            for outcome in outcomes.values():
                outcome.tolerance, outcome.results[0].projection = ROUGH_TOLERANCE, 0
        super().check(name, outcomes)

    def errors_of_basics(self) -> dict[str, str]:
        """Ends each side that cannot add two tensors. Its next command starts it again."""
        errors = {}
        for side, program in self.programs.items():
            try:
                program.prepare("small/add")
            except (Refused, Crashed) as error:
                errors[side] = str(error)
                program.close()
        return errors

    def add_within(self, name: str, seconds: float) -> None:
        """Raises TimeoutError if the case takes longer."""
        if group_of(name) in TABLE_GROUPS and not self.options.all_forms:
            _, row, dtype, *_ = name.split("/")
            # An op that takes neither main dtype is timed in the first that it does take.
            if dtype not in MAIN_DTYPES and row in self.timed_rows:
                return
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            self.add(name)
            if name in self.run.wrong or name in self.run.no_peer:
                self.errors_of_basics()
        except TimeoutError:
            self.close()
            raise
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        if group_of(name) in TABLE_GROUPS and name in self.run.seconds:
            self.timed_rows.add(name.split("/")[1])


def raise_timeout(*_: object) -> None:
    raise TimeoutError


def measure(comparison: GpuComparison, names: list[str], end: float) -> int:
    """Returns the number of the first case for which there was no time."""
    options = comparison.options
    signal.signal(signal.SIGALRM, raise_timeout)
    for i in range(options.skip, len(names)):
        if (left := end - time.monotonic()) <= 0:
            return i
        try:
            comparison.add_within(names[i], min(left, options.limit))
        except TimeoutError:
            if left < options.limit:
                return i
            comparison.run.wrong[names[i]] = f"did not end within {options.limit:g} s"
    return len(names)


def print_targets(run: Run, dtype: str) -> None:
    summaries = run.by_group()
    table = summary_table(f"group, {dtype}", summaries)
    table[0].append("target")
    for row, (group, each) in zip(table[1:], summaries.items(), strict=True):
        target = TARGETS.get(group)
        row.append(f"{target:g}: {verdict(each.mean >= target)}" if target else "")
    print_table(table)


def print_run(run: Run, most: int) -> None:
    end = most + 1 if most else None
    for table in (
        case_table(run.only(FIRST)),
        case_table(run.only(re.compile(f"^(?!{FIRST.pattern})")), most),
        summary_table("op", run.by_part("ops", "op"))[:end],
        [["no peer", "reason"], *([name, why[:80]] for name, why in run.no_peer.items())][:end],
        [["libtorch differs from float64", "how"], *map(list, run.peer_errors.items())][:end],
        [["wrong", "how"], *([name, how[:200]] for name, how in run.wrong.items())][:end],
    ):
        print_table(table)
    print_targets(run.only(re.compile("^(?!.*/bfloat16)")), "all but bfloat16")
    print_targets(run.only(re.compile("/bfloat16")), "bfloat16")
    print("\nA ratio is libtorch's time over spool's, each with its own default for TF32:")
    for side, setting in run.settings.items():
        shown = {key: value for key, value in setting.items() if re.match("TF32|version", key)}
        print(f"{side}:", ", ".join(f"{key} {value}" for key, value in shown.items()))


def main() -> None:
    options = parse_options()
    end = time.monotonic() + options.within
    try:
        comparison = GpuComparison(options)
    except Crashed as error:
        sys.exit(str(error))
    if errors := comparison.errors_of_basics():
        sys.exit("\n".join(f"{side} cannot use the GPU: {why}" for side, why in errors.items()))
    names = chosen_names(comparison.programs["spool"].names(), options)
    if not names[options.skip :]:
        sys.exit(f"no case matches --filter {options.filter} after --skip {options.skip}")
    reached = measure(comparison, names, end)
    comparison.close()
    run = comparison.run
    if options.save:
        save(run, options.save)
    print_run(run, options.top)
    rest = f"; out of time, so go on with --skip {reached}" if reached < len(names) else ""
    print(f"{len(run.seconds)} cases timed, {len(run.no_peer)} with no peer, ", end="")
    print(f"{len(run.wrong)} wrong{rest}")
    sys.exit(1 if run.wrong else OUT_OF_TIME if rest else 0)


if __name__ == "__main__":
    main()
