"""Times the benchmark's cases on spool, on Eigen, and on libtorch if given one.

The programs take turns at each group. A round gives a case the median of its repetitions, and a
side's time is its best round. Every result is checked against libtorch's, live or as recorded.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import report
from ceilings import Ceilings
from memory import peaks_above_idle
from results import GROUPS, Run, group_of, save, this_machine
from timing import Measure, agrees, case_flags, keep_fastest, run_round

RECORDED = Path(__file__).with_name("results_of_libtorch.json")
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
    add("--peers", type=Path, metavar="DIR", help="take bench_libtorch and bench_eigen* from here")
    add("--filter", default=".", metavar="REGEX", help="the cases to run")
    add("--rounds", type=int, default=3)
    add("--seconds", type=float, default=0.02, help="of each repetition")
    add("--threads", type=int, help="for all sides; all cores by default")
    add("--odd", action="store_true", help="use odd sizes near the stated ones")
    add("--avx2", action="store_true", help="hold all sides to AVX2")
    parts = ["eigen", "ceilings", "memory", "engine"]
    add("--skip", nargs="+", action="extend", default=[], choices=parts, help="parts to leave out")
    add("--save", type=Path, metavar="FILE", help="write the run as JSON, for ./run bench publish")
    add("--record", action="store_true", help="store libtorch's results")
    add("--build", type=Path, default=Path("build"), help=argparse.SUPPRESS)
    add("--list-targets", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if (
        options.rounds < 1
        or options.seconds <= 0
        or (options.threads is not None and options.threads < 1)
    ):
        parser.error("--rounds, --seconds and --threads must be positive")
    if options.save and not options.save.parent.is_dir():
        parser.error(f"--save: there is no folder {options.save.parent}")
    return options


def programs_for(options: argparse.Namespace) -> dict[str, Path]:
    """The program of each side, and of the ceilings and the engine."""
    built = options.build / "bench"
    peers = options.peers or built
    programs = {"spool": built / "bench_spool", "ceilings": built / "bench_ceilings"}
    if options.libtorch or options.peers:
        programs["libtorch"] = peers / "bench_libtorch"
    programs["Eigen"] = peers / ("bench_eigen_avx2" if options.avx2 else "bench_eigen")
    if options.filter == ".":
        programs["engine"] = built / "engine/bench_engine"
    return {part: path for part, path in programs.items() if part.lower() not in options.skip}


def require_avx2(side: str, setting: dict[str, str]) -> None:
    for key, value in setting.items():
        if key.endswith("isa") and not value.lower().endswith(("avx2", "haswell")):
            sys.exit(f"--avx2 did not take effect: {side}'s {key} is {value}")


def wrong_results(best: dict[str, dict[str, Measure]], options: argparse.Namespace) -> list[str]:
    recorded = json.loads(RECORDED.read_text())
    expected = recorded["odd" if options.odd else "stated"]
    expected.update({name: [m.norm, m.projection] for name, m in best.get("libtorch", {}).items()})
    if options.record:
        RECORDED.write_text(json.dumps(recorded, indent=1) + "\n")
    return [
        f"{name} in {side}"
        for side, measures in best.items()
        for name, measure in measures.items()
        if name not in expected or not agrees(measure, *expected[name])
    ]


def race(programs: dict[str, Path], options: argparse.Namespace) -> Run:
    sides = [side for side in ("spool", "libtorch", "Eigen") if side in programs]
    best: dict[str, dict[str, Measure]] = {side: {} for side in sides}
    settings: dict[str, dict[str, str]] = {}
    ceilings = None
    # The machine's speed drifts over seconds, so the sides take turns at each group.
    patterns = [f"^{group}/" for group in GROUPS] if options.filter == "." else [options.filter]
    for _ in range(options.rounds):
        for pattern, side in itertools.product(patterns, sides):
            found = run_round(programs[side], options, pattern)
            if options.avx2:
                require_avx2(side, found.setting)
            keep_fastest(best[side], found.measures)
            settings[side] = found.setting or settings.get(side, {})
            if not best["spool"]:
                sys.exit(f"no case matches --filter {options.filter}")
        if "ceilings" in programs:
            threads = settings["spool"]["threads"]
            ceilings = ceilings or Ceilings(programs["ceilings"], threads, best["spool"])
            ceilings.measure()
    run = Run(
        {
            name: {side: best[side][name].seconds for side in sides if name in best[side]}
            for name in best["spool"]
        },
        variant=" ".join(case_flags(options) + (["--avx2"] if options.avx2 else [])),
        length=f"--rounds {options.rounds} --seconds {options.seconds}",
        machine=this_machine(),
        settings=settings,
        wrong=wrong_results(best, options),
    )
    if ceilings:
        ceilings.add_to(run)
    return run


def add_memory(run: Run, programs: dict[str, Path], options: argparse.Namespace) -> None:
    names = [name for name in run.seconds if group_of(name) in ("train", "deep")]
    for side in ("spool", "libtorch"):
        if names and side in programs:
            for name, peak in peaks_above_idle(programs[side], names, case_flags(options)).items():
                run.peak_bytes.setdefault(name, {})[side] = peak


def main() -> None:
    options = parse_options()
    programs = programs_for(options)
    if options.list_targets:
        print(*(path.name for path in programs.values() if options.build in path.parents))
        return
    if missing := [str(path) for path in programs.values() if not path.is_file()]:
        sys.exit("these programs are not built: " + ", ".join(missing))
    if options.avx2:
        os.environ.update(AVX2_LIMITS)

    run = race(programs, options)
    if "memory" not in options.skip:
        add_memory(run, programs, options)
    if options.save:
        save(run, options.save)
    for side, setting in run.settings.items():
        if setting:
            print(f"{side}:", ", ".join(f"{key} {value}" for key, value in setting.items()))
    for table in (
        report.ceiling_table,
        report.case_table,
        report.memory_table,
        report.target_table,
    ):
        report.print_table(table(run))
    if run.wrong:
        sys.exit(
            "results that differ from libtorch's, or have none recorded: " + ", ".join(run.wrong)
        )
    if "engine" in programs:
        print(flush=True)
        sys.exit(subprocess.run([programs["engine"]]).returncode)


if __name__ == "__main__":
    main()
