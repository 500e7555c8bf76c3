"""Tests spool on this machine's GPU and times it beside PyTorch, one process at a time.

  smoke      a kernel, a copy, and a call of cuBLAS, cuDNN, cuSOLVER and cuFFT; it always runs
  tests      the test programs; a case that fails is run again alone, with CUDA_LAUNCH_BLOCKING=1
  sanitizer  the kernels' tests under compute-sanitizer, or those that --filter picks
  dlpack     tensors to and from this machine's PyTorch, with work queued on both sides
  benchmark  against this machine's libtorch; the program is compiled while the other stages run

The stages share --within, and each passes on the time that it does not use.
"""

import argparse
import os
import re
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

import machine
from cases import CannotStart, CaseRunner, Suite
from child import Child, ending, run

HERE = Path(__file__).absolute().parent
# The stages after the smoke test, with their shares of the time.
SHARES = {"tests": 7, "sanitizer": 2, "dlpack": 2, "benchmark": 7}
SECONDS_FOR_SMOKE = 120
SECONDS_FOR_A_REPORT = 5
# Much else can be tested if only these fail.
NOT_BASIC = re.compile("cuDNN|cuSOLVER|cuFFT")
# As in bench/gpu.py.
OUT_OF_TIME = 3

# The program and the arguments of each suite, as CTest runs them.
TESTS = {
    "cuda": ["test_cuda"],
    "nn": ["test_nn"],
    "autograd": [
        "test_autograd",
        "--test-case=random programs*,fault:*",
        "--test-case-exclude=*2^31*,*deep*",
    ],
    "ops": ["test_ops"],
    "differential": ["test_ops", "--differential=1"],
}
SANITIZED = {
    "racecheck": "kernels: barriers*",
    "synccheck": "kernels: barriers*",
    "memcheck": "kernels:*,errors: bad values*,training: every*",
}


@dataclass
class Result:
    """`verdict` is passed, skipped, UNFINISHED or FAILED."""

    verdict: str
    remark: str
    details: list[str] = field(default_factory=list)
    is_fatal: bool = False


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="run.sh", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("stages", nargs="*", metavar="STAGE", help="all of them by default")
    add("--filter", default="", metavar="REGEX", help="of SUITE/CASE, or of the benchmark's cases")
    add("--skip", type=int, default=0, metavar="N", help="go on from where one stage ran out")
    add("--within", type=float, default=540, metavar="SECONDS", help="for the whole run: 540")
    limit, logs = os.environ.get("LIMIT", "60"), os.environ.get("LOGS", HERE / "logs")
    add("--limit", type=float, default=limit, metavar="SECONDS", help="for one case: 60")
    add("--logs", type=Path, default=logs, metavar="DIR", help="gets at most eight files")
    add("--keep-going", action="store_true", help="even if the smoke test fails")
    add("--all-forms", action="store_true", help="time each op in every dtype and layout")
    add("--pytorch-device", choices=("cuda", "cpu"), default="cuda", help="cpu with the emulation")
    options = parser.parse_intermixed_args()
    if unknown := set(options.stages) - {"smoke", *SHARES}:
        parser.error(f"'{min(unknown)}' is no stage; name any of smoke, {', '.join(SHARES)}")
    options.stages = [name for name in SHARES if name in (options.stages or SHARES)]
    if options.skip < 0 or options.skip and len(options.stages) != 1:
        parser.error("--skip needs a count of cases, and one stage")
    if min(options.within, options.limit) <= 0:
        parser.error("--within and --limit must be positive")
    try:
        options.pattern = re.compile(options.filter)
        options.logs.mkdir(parents=True, exist_ok=True)
    except (re.error, OSError) as error:
        parser.error(f"{'--filter' if isinstance(error, re.error) else '--logs'}: {error}")
    return options


def excerpt(lines: list[str], most: int = 12) -> list[str]:
    telling = [line for line in lines if line.strip(" =") and not line.startswith("[doctest]")]
    return ["    " + line.strip()[:160] for line in telling[:most]]


def result_of(runner: CaseRunner, unfinished: str = "") -> Result:
    """The details are short, since some callers keep only the end of the output."""
    runner.rerun_failures()
    details = []
    for i, failure in enumerate(runner.failures[:20]):
        details += ["  " + failure.title(), *(excerpt(failure.output) if i < 2 else [])]
    verdict = "FAILED" if runner.failures else "UNFINISHED" if unfinished else "passed"
    return Result(
        verdict, f"{runner.passed} passed, {len(runner.failures)} failed{unfinished}", details
    )


class Stages:
    """A method for each stage, which takes its log and the time.monotonic() by which it ends."""

    def __init__(self, options: argparse.Namespace, children: ExitStack) -> None:
        self.options, self.children = options, children
        self.folders = machine.library_folders()
        self.environment = {
            "LD_LIBRARY_PATH": ":".join(map(str, [HERE / "lib", *self.folders])),
            "SPOOL_TEST_DEVICE": "cuda",
            "SPOOL_FIXTURES": str(HERE / "fixtures"),
        }
        self.torch = next(iter(machine.package_folders("torch")), None)
        self.peer = HERE / "bin/bench_libtorch"
        self.peer_build: Child | None = None

    def describe_machine(self) -> Iterator[str]:
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        yield "GPU: " + "; ".join(run(query, {}, time.monotonic() + 10)[1])
        for name, library in machine.LIBRARIES.items():
            yield f"{name}: {machine.where_is(library, self.folders)}"
        yield f"PyTorch: {self.torch or 'not found by ' + sys.executable}"

    def suite(self, name: str, program: str, *arguments: str) -> Suite:
        return Suite(name, [str(HERE / "bin" / program), *arguments], self.environment)

    def run_suites(self, suites: list[Suite], log: IO[str], end: float) -> Result:
        runner = CaseRunner(log, self.options.limit, end)
        suites = [suite.matching(self.options.pattern, end) for suite in suites]
        if sum(len(suite.cases) for suite in suites) <= self.options.skip:
            return Result("FAILED", "no case is left by --filter and --skip")
        before = 0
        for suite in suites:
            reached = runner.run_suite(suite, max(self.options.skip - before, 0))
            if reached < len(suite.cases):
                return result_of(runner, f"; out of time, so go on with --skip {before + reached}")
            before += len(suite.cases)
        return result_of(runner)

    def run_script(self, arguments: list[object], log: IO[str], end: float) -> Result:
        """The last line of the script's output sums it up."""
        command = [sys.executable, "-B", "-u", *map(str, arguments)]
        status, output = run(command, self.environment, end)
        for file in (log, sys.stdout):
            print(*output, sep="\n", file=file)
        verdict = "passed" if status == 0 else "UNFINISHED" if status == OUT_OF_TIME else "FAILED"
        has_report = output and status in (0, 1, OUT_OF_TIME)
        return Result(verdict, output[-1] if has_report else f"it {ending(status)}")

    def smoke(self, log: IO[str], end: float) -> Result:
        suite = self.suite("cuda", "test_cuda", "--test-case=smoke:*").listed(end)
        runner = CaseRunner(log, self.options.limit, end)
        index, is_fatal = 0, not suite.cases
        while index < len(suite.cases) and not is_fatal and runner.has_time():
            index = runner.run_until_failure(suite, index)
            is_fatal = any(not NOT_BASIC.search(failure.title()) for failure in runner.failures)
        result = result_of(runner, "; the rest did not run" if index < len(suite.cases) else "")
        return replace(result, is_fatal=is_fatal)

    def tests(self, log: IO[str], end: float) -> Result:
        return self.run_suites([self.suite(name, *line) for name, line in TESTS.items()], log, end)

    def sanitizer(self, log: IO[str], end: float) -> Result:
        if not (sanitizer := machine.sanitizer()):
            return Result("skipped", "compute-sanitizer was not found")

        def under(tool: str, suite: Suite) -> Suite:
            command = [sanitizer, "--tool", tool, "--error-exitcode", "1", "--print-limit", "20"]
            exact_blocks = suite.environment | {"SPOOL_CUDA_NO_CACHE": "1"}
            return replace(suite, tool=command, environment=exact_blocks)

        if self.options.filter:
            suites = [under("memcheck", self.suite(name, *line)) for name, line in TESTS.items()]
        else:
            suites = [
                under(tool, self.suite(tool, "test_cuda", f"--test-case={cases}"))
                for tool, cases in SANITIZED.items()
            ]
        return self.run_suites(suites, log, end)

    def dlpack(self, log: IO[str], end: float) -> Result:
        if not self.torch:
            return Result("skipped", f"{sys.executable} has no PyTorch")
        script, library = HERE / "dlpack_check.py", HERE / "lib/libdlpack_side.so"
        return self.run_script([script, library, self.options.pytorch_device], log, end)

    def start_peer_build(self) -> None:
        if self.torch:
            arguments = [HERE / "build_peer.py", self.torch, HERE / "source", self.peer]
            log = self.children.enter_context((self.options.logs / "build.log").open("w"))
            build = Child([sys.executable, "-B", *map(str, arguments)], {}, 0, log)
            self.peer_build = self.children.enter_context(build)

    def finish_peer_build(self, end: float) -> str:
        """Why there is no peer; empty if there is one."""
        if not self.peer_build:
            return f"{sys.executable} has no PyTorch"
        self.peer_build.end = end
        # A compiler must not run beside the benchmark.
        with self.peer_build as build:
            try:
                return "its build failed" if build.status() else ""
            except TimeoutError:
                return "its build ran out of time"

    def benchmark(self, log: IO[str], end: float) -> Result:
        options = self.options
        no_peer = self.finish_peer_build(end - (end - time.monotonic()) / 3)
        arguments: list[object] = [HERE / "source/bench/gpu.py", HERE / "bin/bench_spool"]
        arguments += [] if no_peer else [self.peer]
        arguments += ["--all-forms"] if options.all_forms else []
        arguments += [
            f"--filter={options.filter}",
            f"--skip={options.skip}",
            f"--limit={options.limit}",
            f"--within={end - time.monotonic() - SECONDS_FOR_A_REPORT}",
            f"--libtorch-device={options.pytorch_device}",
            f"--save={options.logs / 'benchmark.json'}",
        ]
        result = self.run_script(arguments, log, end)
        if no_peer:
            result.details.append(f"  libtorch was not timed: {no_peer}")
        if no_peer and self.peer_build:
            result.verdict = "FAILED"
            lines = (options.logs / "build.log").read_text(errors="replace").splitlines()
            result.details += excerpt([line for line in lines if "error" in line] or lines, 6)
        return result


def run_stage(stages: Stages, name: str, end: float, summary: IO[str]) -> Result:
    start = time.monotonic()
    with (stages.options.logs / f"{name}.log").open("w") as log:
        try:
            result: Result = getattr(stages, name)(log, end)
        except CannotStart as error:
            result = Result("FAILED", str(error), is_fatal=name == "smoke")
        except TimeoutError:
            result = Result("UNFINISHED", "out of time before the first case")
    line = f"{name}: {result.verdict} in {time.monotonic() - start:.0f} s: {result.remark}"
    print(line.partition("\n")[0])
    print(line, *result.details, sep="\n", file=summary, flush=True)
    return result


def main() -> None:
    options = parse_options()
    end = time.monotonic() + options.within
    # The children are ended on the way out.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("run.sh was terminated"))
    with ExitStack() as children, (options.logs / "summary.txt").open("w+") as summary:
        stages = Stages(options, children)
        print(*stages.describe_machine(), sep="\n", file=summary, flush=True)
        end_of_smoke = min(end, time.monotonic() + SECONDS_FOR_SMOKE)
        results = [run_stage(stages, "smoke", end_of_smoke, summary)]
        names = options.stages
        if results[0].is_fatal and not options.keep_going:
            print("Nothing else was run, since the basics failed.", file=summary)
            names = []
        if "benchmark" in names:
            stages.start_peer_build()
        for i, name in enumerate(names):
            now = time.monotonic()
            share = SHARES[name] / sum(SHARES[later] for later in names[i:])
            results.append(run_stage(stages, name, now + share * (end - now), summary))
        summary.seek(0)
        print(f"\n{summary.read()}The logs are in {options.logs}")
    sys.exit(any(result.verdict not in ("passed", "skipped") for result in results))


if __name__ == "__main__":
    main()
