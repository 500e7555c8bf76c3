"""Runs an example and its twin in in_pytorch.py, and prints their speed and peak memory.

    python examples/compare.py EXAMPLE PROGRAM FOLDER [FILE]

It fails if their results disagree. FILE is the picture for resnet18, or a text in place of the
start of Python's licence for llama and sentences.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

MESSAGES = "What is the capital of France?\nTell me about it in three sentences.\n"
PROMPT = "In 1905, Einstein's café notes (all 12 of them) showed that"


def run(label: str, command: list[str | Path], text: str) -> str:
    """Returns the output. A child's peak memory starts from ours, so torch is not imported here."""
    with tempfile.TemporaryDirectory() as scratch:
        given, output, log = (Path(scratch) / name for name in ("given", "output", "log"))
        given.write_text(text)
        with given.open() as stdin, output.open("w") as stdout, log.open("w") as stderr:
            child = subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=stderr)
            _, status, usage = os.wait4(child.pid, 0)
        if status != 0:
            sys.exit(f"{label} failed:\n{log.read_text()}")
        rates = re.findall(r"^(\S+) ([a-z ]+ a second)$", log.read_text(), re.MULTILINE)
        rate = statistics.median(float(number) for number, _ in rates)
        print(f"{label:18}{rate:8.1f} {rates[0][1]}, {usage.ru_maxrss / 1024:.0f} MiB", flush=True)
        return output.read_text()


def within(what: str, difference: float, tolerance: float) -> bool:
    print(f"  {what}: {difference:.1e} (at most {tolerance:g})")
    return abs(difference) <= tolerance


@dataclass
class Comparison:
    example: str
    program: Path
    folder: Path
    file: Path | None
    scratch: Path

    def spool(self, *arguments: str | Path, text: str = "", label: str = "") -> str:
        return run(f"spool {label}", [self.program, self.folder, *arguments], text)

    def pytorch(self, *arguments: str | Path, text: str = "", label: str = "") -> str:
        twin = Path(__file__).with_name("in_pytorch.py")
        command: list[str | Path] = [sys.executable, twin, self.example, self.folder, *arguments]
        return run(f"PyTorch {label}", command, text)

    def english(self) -> str:
        if self.file is not None:
            return self.file.read_text()
        return (Path(sysconfig.get_path("stdlib")) / "LICENSE.txt").read_text()[:8000]

    def difference(self, *arguments: str | Path, text: str = "") -> float:
        """The largest between the arrays that the two save to their last argument."""
        ours, theirs = self.scratch / "ours.npy", self.scratch / "theirs.npy"
        self.spool(*arguments, ours, text=text)
        self.pytorch(*arguments, theirs, text=text)
        return float(np.abs(np.load(ours) - np.load(theirs)).max())


def llama(sides: Comparison) -> bool:
    precisions = ("float32", "bfloat16", "int8")
    replies = [sides.spool(each, text=MESSAGES, label=each) for each in precisions]
    expected = [sides.pytorch(each, text=MESSAGES, label=each) for each in precisions[:2]]
    # With fewer bits, a near tie between two tokens may go either way.
    checks = [replies[0] == expected[0]]
    print(f"  the float32 replies are {'equal' if checks[0] else 'different'}:\n{replies[0]}")

    text = sides.scratch / "text"
    text.write_text(sides.english())
    exact = float(sides.pytorch("float32", text, label="float32"))
    for precision, tolerance in zip(precisions, (1e-4, 2e-2, 1e-2), strict=True):
        ours = float(sides.spool(precision, text, label=precision))
        checks.append(within(f"perplexity {ours} against {exact:.5f}", ours / exact - 1, tolerance))
    return all(checks)


def sentences(sides: Comparison) -> bool:
    lines = "".join(f"{line}\n" for line in sides.english().splitlines() if line.strip())
    return within("largest difference", sides.difference(text=lines), 1e-5)


def resnet18(sides: Comparison) -> bool:
    if sides.file is None:
        sys.exit("resnet18 needs a picture as FILE")
    return within("largest difference of a logit", sides.difference(sides.file), 1e-3)


def gpt2(sides: Comparison) -> bool:
    """The reference is in float64, since PyTorch's float32 logits can be 1e-3 from those."""
    print(f"  largest difference of a logit: {sides.difference(PROMPT, '64'):.1e}")
    exact = sides.scratch / "exact.npy"
    sides.pytorch(PROMPT, "64", exact, "float64", label="float64")
    error = np.abs(np.load(sides.scratch / "ours.npy") - np.load(exact)).max()
    return within("and from float64", float(error), 1e-3)


def main() -> None:
    examples = {"gpt2": gpt2, "llama": llama, "resnet18": resnet18, "sentences": sentences}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", choices=examples)
    parser.add_argument("program", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("file", type=Path, nargs="?")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        agree = examples[arguments.example](Comparison(**vars(arguments), scratch=Path(scratch)))
    sys.exit(0 if agree else 1)


if __name__ == "__main__":
    main()
