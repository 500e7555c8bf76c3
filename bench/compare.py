"""Times the benchmark's cases on spool, on Eigen, on JAX, and on libtorch if given one.

The programs take turns at each case. A turn gives the median of its samples, and a side's time is
its best turn. Every result is checked against libtorch's. bench/README.md has the method.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import report
from ceilings import Ceilings
from memory import peaks_above_idle
from results import GROUPS, TABLE_GROUPS, Run, group_of, load, save, this_machine
from timing import Crashed, Outcome, Program, Refused, difference, difference_from_figures

RECORDED = Path(__file__).with_name("results_of_libtorch.json")
RECORDED_GROUPS = ("small", "large", "gemm", "train", "deep")
SIDES = ("spool", "libtorch", "Eigen", "JAX")
SLOW_PARTS = ["eigen", "ceilings", "memory", "engine"]
PARTS = [*SLOW_PARTS, "jax"]
# The forms of a row of the op table that --quick keeps.
QUICK_FORMS = re.compile(
    r"^ops/.*(/float32/\w+/\w+|/dense/forward|/bfloat16/dense/backward)$|^views/.*/float32/"
)
AVX2_LIMITS = {
    "SPOOL_CPU_ISA": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./run bench",
        description=__doc__,
        epilog="./run bench weight, publish and csv each have a --help of their own.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--libtorch", metavar="DIR", help="a folder with libtorch's include/ and lib/")
    add("--filter", metavar="REGEX", help="such as 'ops/pow 3/float32/transposed/backward'")
    add("--list", action="store_true", help="name the cases, and time none")
    add("--quick", action="store_true", help="fewer forms of each op, shorter turns, only jax")
    add("--rounds", type=int, help="turns of each side at a case: 3, or 2 with --quick")
    add("--seconds", type=float, help="of each turn: 0.01, or 0.002 with --quick")
    add("--threads", type=int, help="for all sides; all cores by default")
    add("--odd", action="store_true", help="use odd sizes near the stated ones")
    add("--avx2", action="store_true", help="hold all sides to AVX2")
    add("--skip", nargs="+", action="extend", default=[], choices=PARTS, help="parts to leave out")
    add("--programs", type=Path, metavar="DIR", help="take the bench_* programs from here")
    add("--library", type=Path, metavar="DIR", help="time the libspool.so here, of the same ABI")
    add("--python", type=Path, metavar="FILE", help="an interpreter that has JAX")
    add("--save", type=Path, metavar="FILE", help="write the run as JSON, for ./run bench publish")
    add("--load", type=Path, metavar="FILE", help="report a saved run's cases, and time none")
    add("--top", type=int, default=60, metavar="N", help="rows of each list to print; 0 for all")
    add("--record", action="store_true", help="store libtorch's results")
    add("--build", type=Path, default=Path("build"), help=argparse.SUPPRESS)
    add("--list-targets", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if any(
        each is not None and each <= 0
        for each in (options.rounds, options.seconds, options.threads)
    ):
        parser.error("--rounds, --seconds and --threads must be positive")
    options.rounds = options.rounds or (2 if options.quick else 3)
    options.seconds = options.seconds or (0.002 if options.quick else 0.01)
    if options.save and not options.save.parent.is_dir():
        parser.error(f"--save: there is no folder {options.save.parent}")
    if options.library and not (options.library / "libspool.so").is_file():
        parser.error(f"--library: there is no libspool.so in {options.library}")
    try:
        options.pattern = re.compile(options.filter or "")
    except re.error as error:
        parser.error(f"--filter: {error}")
    if options.quick:
        options.skip += SLOW_PARTS
    # XLA cannot be held to an instruction set in the same way.
    if options.avx2:
        options.skip.append("jax")
    return options


def paths_for(options: argparse.Namespace) -> dict[str, Path]:
    """The program of each side, and of the ceilings and the engine."""
    folder = options.programs or options.build / "bench"
    paths = {"spool": folder / "bench_spool", "ceilings": folder / "bench_ceilings"}
    if options.libtorch or options.programs:
        paths["libtorch"] = folder / "bench_libtorch"
    paths["Eigen"] = folder / ("bench_eigen_avx2" if options.avx2 else "bench_eigen")
    if options.python:
        paths["JAX"] = options.python
    if not options.filter:
        paths["engine"] = folder / "engine/bench_engine"
    return {part: path for part, path in paths.items() if part.lower() not in options.skip}


def case_flags(options: argparse.Namespace) -> list[str]:
    threads = ["--threads", str(options.threads)] if options.threads else []
    return threads + (["--odd"] if options.odd else [])


def require_avx2(side: str, setting: dict[str, str]) -> None:
    for key, value in setting.items():
        if key.endswith("isa") and not value.lower().endswith(("avx2", "haswell")):
            sys.exit(f"--avx2 did not take effect: {side}'s {key} is {value}")


class Comparison:
    """Fills a `Run`, case by case."""

    def __init__(self, programs: dict[str, Program], options: argparse.Namespace) -> None:
        self.programs, self.options = programs, options
        self.cases = {side: set(program.names()) for side, program in programs.items()}
        # A dtype that this program refuses is no fault.
        self.judge_of_dtypes = programs["spool"]
        self.outcomes: dict[str, Outcome] = {}
        self.recorded = json.loads(RECORDED.read_text())
        quick = "--quick " if options.quick else ""
        self.run = Run(
            {},
            variant=" ".join(case_flags(options) + (["--avx2"] if options.avx2 else [])),
            length=f"{quick}--rounds {options.rounds} --seconds {options.seconds}",
            filter=options.filter or "",
            machine=this_machine(),
            settings={side: program.setting() for side, program in programs.items()},
        )

    def refuses_dtype(self, name: str) -> bool:
        """Whether spool also refuses the dense forward pass of this row in this dtype."""
        if group_of(name) not in TABLE_GROUPS:
            return False
        try:
            self.judge_of_dtypes.prepare(name.rsplit("/", 2)[0] + "/dense/forward")
        except Refused:
            return True
        return False

    def prepare(self, name: str) -> dict[str, Outcome]:
        """The outcome of each side that runs the case; none if spool does not."""
        try:
            ours = self.programs["spool"].prepare(name)
        except Refused as error:
            if not self.refuses_dtype(name):
                self.run.wrong[name] = f"spool threw: {error}"
            return {}
        if not ours:
            return {}
        outcomes = {"spool": ours}
        for side in SIDES[1:]:
            if name not in self.cases.get(side, ()):
                continue
            try:
                if not (theirs := self.programs[side].prepare(name)):
                    raise Refused("it has no gradient")
                outcomes[side] = theirs
            except (Refused, Crashed) as error:
                self.run.no_peer[name] = str(error)
        return outcomes

    def check(self, name: str, outcomes: dict[str, Outcome]) -> None:
        recorded = self.recorded["odd" if self.options.odd else "stated"]
        standard = outcomes.get("libtorch")
        if standard and self.options.record and group_of(name) in RECORDED_GROUPS:
            recorded[name] = [standard.results[0].norm, standard.results[0].projection]
        for side, outcome in outcomes.items():
            if standard:
                problem = difference(outcome, standard.results)
            else:
                problem = (
                    name in recorded and difference_from_figures(outcome, *recorded[name]) or ""
                )
            if problem and standard and group_of(name) in TABLE_GROUPS:
                problem = self.check_against_float64(name, outcome, standard)
            if problem:
                self.run.wrong[name] = f"in {side}, {problem}"

    def check_against_float64(self, name: str, ours: Outcome, theirs: Outcome) -> str:
        """libtorch sums some halves in half precision, so its own result may be the wrong one."""
        reference = self.programs["libtorch"].prepare(f"reference/{name}")
        self.programs["libtorch"].prepare(name)
        assert reference
        if not (problem := difference(ours, reference.results, theirs)):
            self.run.peer_errors[name] = difference(theirs, reference.results) or "rounding"
        return problem

    def add(self, name: str) -> None:
        try:
            if not (outcomes := self.prepare(name)):
                return
            self.check(name, outcomes)
            # The other groups have few cases, so each can take longer.
            budget = self.options.seconds * (1 if group_of(name) in TABLE_GROUPS else 10)
            least_samples = 1 if self.options.quick else 3
            turns: list[dict[str, float]] = []
            for _ in range(self.options.rounds):
                turns.append({s: self.programs[s].seconds(budget, least_samples) for s in outcomes})
                if self.options.quick and sum(turns[0].values()) > 15 * budget:
                    break
        except (Refused, Crashed) as error:
            self.run.wrong[name] = str(error)
            return
        self.outcomes[name] = outcomes["spool"]
        self.run.seconds[name] = {side: min(turn[side] for turn in turns) for side in outcomes}


def chosen_names(program: Program, options: argparse.Namespace) -> list[str]:
    names = [name for name in program.names() if group_of(name) in GROUPS]
    names = list(filter(options.pattern.search, names))
    if options.quick:
        names = [n for n in names if group_of(n) not in TABLE_GROUPS or QUICK_FORMS.search(n)]
    if not names:
        sys.exit(f"no case matches --filter {options.filter}; --list names them")
    return sorted(names, key=lambda name: group_of(name) in TABLE_GROUPS)


def add_memory(run: Run, paths: dict[str, Path], options: argparse.Namespace) -> None:
    names = [name for name in run.seconds if group_of(name) in ("train", "deep")]
    for side in ("spool", "libtorch"):
        if names and side in paths:
            for name, peak in peaks_above_idle(paths[side], names, case_flags(options)).items():
                run.peak_bytes.setdefault(name, {})[side] = peak


def measure(paths: dict[str, Path], options: argparse.Namespace) -> Run:
    scripts = {"JAX": [str(Path(__file__).with_name("jax_peer.py"))]}
    programs = {
        side: Program(paths[side], scripts.get(side, []) + case_flags(options))
        for side in SIDES
        if side in paths
    }
    comparison = Comparison(programs, options)
    run = comparison.run
    for side, setting in run.settings.items():
        if options.avx2:
            require_avx2(side, setting)
    loaded = Path(run.settings["spool"]["library"])
    if options.library and loaded != (options.library / "libspool.so").resolve():
        sys.exit(f"--library did not take effect: the program loaded {loaded}")

    names = chosen_names(programs["spool"], options)
    try:
        for i, name in enumerate(names):
            if sys.stderr.isatty():
                print(f"\r{i} of {len(names)}: {name}\x1b[K", end="", file=sys.stderr)
            comparison.add(name)
    except KeyboardInterrupt:
        run.wrong[name] = f"interrupted here, with {len(names) - i} cases left"
    for program in programs.values():
        program.close()
    if options.record:
        RECORDED.write_text(json.dumps(comparison.recorded, indent=1) + "\n")

    bounded = {n: o for n, o in comparison.outcomes.items() if group_of(n) in RECORDED_GROUPS}
    if "ceilings" in paths and bounded:
        ceilings = Ceilings(paths["ceilings"], run.settings["spool"]["threads"], bounded)
        for _ in range(options.rounds):
            ceilings.measure()
        ceilings.add_to(run)
    if "memory" not in options.skip:
        add_memory(run, paths, options)
    if "engine" in paths:
        run.engine = subprocess.check_output([paths["engine"]], text=True)
    return run


def main() -> None:
    options = parse_options()
    paths = paths_for(options)
    if options.list_targets:
        print(*(path.name for part, path in paths.items() if part != "JAX"))
        return
    if options.load:
        if not isinstance(saved := load(options.load), Run):
            sys.exit(f"{options.load} holds no run of the cases")
        report.print_run(saved.only(options.pattern), options.top)
        return
    if missing := [str(path) for path in paths.values() if not path.is_file()]:
        sys.exit("these programs are not built, so --skip them: " + ", ".join(missing))
    if options.avx2:
        os.environ.update(AVX2_LIMITS)
    if options.library:
        folders = [str(options.library.resolve()), os.environ.get("LD_LIBRARY_PATH", "")]
        os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    try:
        if options.list:
            print(*chosen_names(Program(paths["spool"], []), options), sep="\n")
            return
        run = measure(paths, options)
    except Crashed as error:
        sys.exit(str(error))
    if options.save:
        save(run, options.save)
    report.print_run(run, options.top)
    if run.wrong:
        sys.exit(f"{len(run.wrong)} cases failed or differ from libtorch")
    if not run.seconds:
        sys.exit("spool takes none of the cases that match")


if __name__ == "__main__":
    main()
