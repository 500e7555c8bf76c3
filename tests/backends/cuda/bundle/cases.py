"""Runs the cases of doctest programs, one process at a time.

After an illegal access every CUDA call of a process fails. So a process is ended at its first
failed case, and a new one goes on from the next. At the end each failed case is run alone.
"""

import html
import re
import time
from dataclasses import dataclass, field, replace
from typing import IO

from child import Child, ending, run

# Unlike the default reporter, this one flushes a line at the end of each case.
AS_XML = ["--reporters=xml", "--no-skipped-summary"]
LISTED = re.compile(r'^\s*<TestCase name="([^"]*)"')
ENDED = re.compile(r'<OverallResultsAsserts .*test_case_success="(true|false)"')
SANITIZER_REPORT = "========= "
MOST_LINES_OF_A_CASE = 200
SECONDS_FOR_A_RERUN = 5


class CannotStart(Exception):
    """The program did not list its cases. The message is what it said instead."""


@dataclass
class Suite:
    """A test program with its arguments. `tool` is a command that it runs under."""

    name: str
    command: list[str]
    environment: dict[str, str]
    tool: list[str] = field(default_factory=list)
    cases: list[str] = field(default_factory=list)

    def listed(self, end: float) -> "Suite":
        status, output = run([*self.command, *AS_XML, "--list-test-cases"], self.environment, end)
        if status is None:
            raise TimeoutError
        if "</doctest>" not in output:
            raise CannotStart("\n".join([f"{self.command[0]} {ending(status)}:", *output]))
        names = [html.unescape(found[1]) for line in output if (found := LISTED.match(line))]
        return replace(self, cases=names)

    def matching(self, pattern: re.Pattern[str], end: float) -> "Suite":
        whole = self.listed(end)
        names = [name for name in whole.cases if pattern.search(f"{self.name}/{name}")]
        if not names or names == whole.cases:
            return replace(self, cases=names)
        # doctest takes the last --test-case, and gives these three characters a meaning.
        choice = "--test-case=" + ",".join(re.sub(r"[,*\\]", "?", name) for name in names)
        return replace(self, command=[*self.command, choice]).listed(end)


@dataclass
class Failure:
    suite: Suite
    # None if the process failed after its last case, as it does with a sanitizer's report.
    index: int | None
    how: str
    output: list[str]
    alone: str = ""

    def title(self) -> str:
        case = "at its exit" if self.index is None else self.suite.cases[self.index]
        return f"{self.suite.name}/{case}: {self.how}{self.alone and '; alone it ' + self.alone}"


class CaseRunner:
    """`limit` is the seconds for one case, and `end` the time.monotonic() for all of them."""

    def __init__(self, log: IO[str], limit: float, end: float) -> None:
        self.log, self.limit, self.end = log, limit, end
        self.most_for_reruns = (end - time.monotonic()) / 3
        self.passed = 0
        self.failures: list[Failure] = []

    def write(self, *lines: str) -> None:
        print(*lines[:MOST_LINES_OF_A_CASE], sep="\n", file=self.log, flush=True)

    def fail(self, suite: Suite, index: int | None, how: str, output: list[str]) -> None:
        self.failures.append(Failure(suite, index, how, output))
        self.write(f"FAILED {self.failures[-1].title()}", *output)

    def end_before_reruns(self) -> float:
        return self.end - min(SECONDS_FOR_A_RERUN * len(self.failures), self.most_for_reruns)

    def has_time(self) -> bool:
        return time.monotonic() < self.end_before_reruns()

    def run_until_failure(self, suite: Suite, index: int) -> int:
        """Runs one process from the case `index` on, and returns the index of the next."""
        start, end = time.monotonic(), self.end_before_reruns()
        command = [*suite.tool, *suite.command, *AS_XML, f"--first={index + 1}"]
        output: list[str] = []
        reports: list[str] = []
        status = None
        with Child(command, suite.environment, min(end, start + self.limit)) as child:
            try:
                for line in child.lines():
                    if line.startswith(SANITIZER_REPORT):
                        reports.append(line)
                    elif not (ended := ENDED.search(line)) or index == len(suite.cases):
                        output.append(line)
                    elif ended[1] == "false":
                        self.fail(suite, index, "failed", reports + output)
                        return index + 1
                    else:
                        now = time.monotonic()
                        self.write(
                            f"passed in {now - start:.2f} s {suite.name}/{suite.cases[index]}"
                        )
                        self.passed += 1
                        index, start, output = index + 1, now, []
                        child.end = min(end, start + self.limit)
                status = child.status()
            except TimeoutError:
                if child.end == end and index < len(suite.cases):
                    self.write(*reports, f"out of time in {suite.name}/{suite.cases[index]}")
                    return index
        how = ending(status) if status is not None else f"did not end within {self.limit:g} s"
        if index < len(suite.cases):
            self.fail(suite, index, how, reports + output)
            return index + 1
        if status != 0:
            self.fail(suite, None, how, reports + output)
        return index

    def run_suite(self, suite: Suite, index: int = 0) -> int:
        """Returns the index of the first case for which there was no time."""
        while index < len(suite.cases) and self.has_time():
            index = self.run_until_failure(suite, index)
        return index

    def rerun_failures(self) -> None:
        """With blocking launches, an error is thrown by the op that caused it."""
        for failure in self.failures:
            if failure.index is None:
                continue
            if time.monotonic() >= self.end:
                failure.alone = "was not run, for lack of time"
                continue
            suite, number = failure.suite, failure.index + 1
            only = [f"--first={number}", f"--last={number}", "--abort-after=10", "--no-intro"]
            status, output = run(
                [*suite.tool, *suite.command, *only],
                suite.environment | {"CUDA_LAUNCH_BLOCKING": "1"},
                min(self.end, time.monotonic() + self.limit),
            )
            failure.alone = "passed" if status == 0 else "failed" if status == 1 else ending(status)
            if status:
                failure.output = output
            self.write(f"with CUDA_LAUNCH_BLOCKING=1, {failure.title()}", *output)
