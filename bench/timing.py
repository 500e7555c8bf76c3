"""The client of a benchmark program, which prepares and times one case at a time."""

import os
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

# glibc otherwise adjusts these as a process runs. libtorch then pays page faults for each result or
# for none, depending on which cases came before.
STEADY_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
# As in harness.cpp.
FLOAT16_TOLERANCE = 1e-2


@dataclass
class Fingerprint:
    """One result's elements, its norm, and its projection on a fixed random direction."""

    elements: int
    norm: float
    projection: float


@dataclass
class Outcome:
    """What a case computed, and the least work that this takes."""

    element_size: int
    tolerance: float
    flops: float
    bytes_read: int
    results: list[Fingerprint]

    @property
    def bytes_written(self) -> int:
        return self.results[0].elements * self.element_size


class Refused(Exception):
    """The library threw an error, as it does for a dtype that an op does not take."""


class Crashed(Exception):
    """The program ended. The next command starts it again."""


class Program:
    """A process that is stopped between commands, so that its idle threads cannot spin."""

    def __init__(self, path: Path, arguments: list[str]) -> None:
        self.command = [str(path), *arguments]
        self.process: subprocess.Popen[str] | None = None

    def ask(self, command: str) -> str:
        pipe = subprocess.PIPE
        process = self.process = self.process or subprocess.Popen(
            self.command, stdin=pipe, stdout=pipe, text=True, env=os.environ | STEADY_HEAP
        )
        assert process.stdin and process.stdout
        print(command, file=process.stdin, flush=True)
        process.send_signal(signal.SIGCONT)
        answer = process.stdout.readline()
        if not answer.endswith("\n"):
            self.process = None
            raise Crashed(f"{self.command[0]} ended with status {process.wait()}")
        process.send_signal(signal.SIGSTOP)
        if answer.startswith("error "):
            raise Refused(answer.removeprefix("error ").strip())
        return answer.strip()

    def close(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def setting(self) -> dict[str, str]:
        """The program's versions, instruction sets and threads."""
        return dict(pair.split("=", 1) for pair in self.ask("setting").split("\t"))

    def names(self) -> list[str]:
        return self.ask("list").split("\t")

    def prepare(self, name: str) -> Outcome | None:
        """None if there is nothing to time, as for the backward pass of a comparison."""
        status, *words = self.ask(f"prepare {name}").split()
        if status == "skip":
            return None
        size, tolerance, flops, bytes_read, *rest = map(float, words)
        results = [Fingerprint(int(rest[i]), *rest[i + 1 : i + 3]) for i in range(0, len(rest), 3)]
        return Outcome(int(size), tolerance, flops, round(bytes_read), results)

    def seconds(self, budget: float, least_samples: int) -> float:
        """The median time of a step of the prepared case."""
        return float(self.ask(f"time {budget} {least_samples}"))


def distance(a: Fingerprint, b: Fingerprint) -> float:
    """An estimate of the norm of two results' difference."""
    return max(abs(a.norm - b.norm), abs(a.projection - b.projection))


def difference(outcome: Outcome, expected: list[Fingerprint], peer: Outcome | None = None) -> str:
    """Empty if the results agree. One that cancels to zero may be about as far off as `peer`'s."""
    if [each.elements for each in outcome.results] != [each.elements for each in expected]:
        return "the results have other sizes"
    for i, (got, wanted) in enumerate(zip(outcome.results, expected, strict=True)):
        allowed = outcome.tolerance * wanted.norm + 1e-9
        if outcome.tolerance == FLOAT16_TOLERANCE:
            # Its subnormals are 2**-24 apart, so the exact result rounded may be this far off.
            allowed += 2**-25 * got.elements**0.5
        if peer and wanted.norm < 1e-3 * peer.results[i].norm:
            allowed = 4 * peer.results[i].norm
        if not (error := distance(got, wanted)) <= allowed:
            return f"result {i} has norm {got.norm:.6g} for {wanted.norm:.6g}, off by {error:.3g}"
    return ""


def difference_from_figures(outcome: Outcome, norm: float, projection: float) -> str:
    """The same for a single result of which only these two figures are known."""
    return difference(outcome, [Fingerprint(outcome.results[0].elements, norm, projection)])
