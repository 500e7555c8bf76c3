"""Runs the examples and their twins in in_pytorch.py, and prints a table of speed and peak memory.

PROGRAMS is the folder of the built examples. MODELS holds the folders smollm, minilm, resnet and
gpt2, and photo.jpg. It fails if the results of the two sides disagree.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

MESSAGES = "What is the capital of France?\nTell me about it in three sentences.\n"
PROMPT = "In 1905, Einstein's café notes (all 12 of them) showed that"
ENGLISH = (Path(sysconfig.get_path("stdlib")) / "LICENSE.txt").read_text()
HEADER = "| example | a second | spool | PyTorch | spool's peak | PyTorch's | against PyTorch |"


@dataclass
class Run:
    output: str
    unit: str
    rate: float
    peak_mib: float


def run(command: list[str | Path], text: str) -> Run:
    """A child's peak memory starts from ours, so torch is not imported here."""
    with tempfile.TemporaryDirectory() as scratch:
        given, output, log = (Path(scratch) / name for name in ("given", "output", "log"))
        given.write_text(text)
        with given.open() as stdin, output.open("w") as stdout, log.open("w") as stderr:
            child = subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=stderr)
            _, status, usage = os.wait4(child.pid, 0)
        if status != 0:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{log.read_text()}")
        rates = re.findall(r"^(\S+) ([a-z ]+) a second$", log.read_text(), re.MULTILINE)
        rate = statistics.median(float(number) for number, _ in rates)
        return Run(output.read_text(), rates[0][1], rate, usage.ru_maxrss / 1024)


@dataclass
class Row:
    label: str
    ours: Run
    theirs: Run | None
    finding: str
    agrees: bool

    def __str__(self) -> str:
        runs = (self.ours, self.theirs)
        rates = [f"{each.rate:,.1f}" if each else "" for each in runs]
        peaks = [f"{each.peak_mib:,.0f} MiB" if each else "" for each in runs]
        finding = self.finding if self.agrees else f"FAILS: {self.finding}"
        return f"| {' | '.join([self.label, self.ours.unit, *rates, *peaks, finding])} |"


class Sides:
    def __init__(self, program: Path, model: Path, scratch: Path) -> None:
        self.program, self.model, self.scratch = program, model, scratch
        self.our_array, self.their_array = scratch / "ours.npy", scratch / "theirs.npy"

    def spool(self, *arguments: str | Path, text: str = "") -> Run:
        return run([self.program, self.model, *arguments], text)

    def pytorch(self, *arguments: str | Path, text: str = "") -> Run:
        twin = Path(__file__).with_name("in_pytorch.py")
        return run([sys.executable, twin, self.program.name, self.model, *arguments], text)

    def difference(self) -> float:
        return float(np.abs(np.load(self.our_array) - np.load(self.their_array)).max())

    def arrays(self, what: str, tolerance: float, *arguments: str | Path, text: str = "") -> Row:
        """Compares the arrays that the two save to their last argument."""
        ours = self.spool(*arguments, self.our_array, text=text)
        theirs = self.pytorch(*arguments, self.their_array, text=text)
        error = self.difference()
        finding = f"{what} within {error:.1e}"
        return Row(f"`{self.program.name}`", ours, theirs, finding, error <= tolerance)


def llama(sides: Sides) -> Iterator[Row]:
    english = sides.scratch / "english"
    english.write_text(ENGLISH[:4000])
    reading = sides.pytorch("float32", english)
    exact = float(reading.output)
    for precision, tolerance in {"float32": 1e-4, "bfloat16": 2e-2, "int8": 1e-2}.items():
        label = f"`llama`, {precision}"
        ours = sides.spool(precision, english)
        perplexity = float(ours.output)
        finding = f"perplexity {perplexity:.4f} against {exact:.4f}"
        agrees = abs(perplexity / exact - 1) <= tolerance

        chat = sides.spool(precision, text=MESSAGES)
        twin = None if precision == "int8" else sides.pytorch(precision, text=MESSAGES)
        # With fewer bits, a near tie between two tokens may go either way.
        if twin is None or precision == "bfloat16":
            yield Row(label, chat, twin, finding, agrees)
            continue
        yield Row(label, ours, reading, finding, agrees)
        is_same = chat.output == twin.output
        yield Row(label, chat, twin, "the same replies" if is_same else "other replies", is_same)


def sentences(sides: Sides) -> Iterator[Row]:
    lines = "".join(f"{line}\n" for line in ENGLISH[:8000].splitlines() if line.strip())
    yield sides.arrays("embeddings", 1e-5, text=lines)


def resnet18(sides: Sides) -> Iterator[Row]:
    yield sides.arrays("logits", 1e-3, sides.model.parent / "photo.jpg")


def gpt2(sides: Sides) -> Iterator[Row]:
    """The reference is in float64, since PyTorch's float32 logits can be 1e-3 from those."""
    ours = sides.spool(PROMPT, "64", sides.our_array)
    theirs = sides.pytorch(PROMPT, "64", sides.their_array)
    sides.pytorch(PROMPT, "64", sides.their_array, "float64")
    error = sides.difference()
    yield Row("`gpt2`", ours, theirs, f"logits within {error:.1e} of float64's", error <= 1e-3)


EXAMPLES = {
    "llama": (llama, "smollm"),
    "sentences": (sentences, "minilm"),
    "resnet18": (resnet18, "resnet"),
    "gpt2": (gpt2, "gpt2"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, metavar="PROGRAMS")
    parser.add_argument("models", type=Path, metavar="MODELS")
    parser.add_argument("--only", choices=EXAMPLES, nargs="+", default=list(EXAMPLES))
    parser.add_argument("--threads", type=int, default=2, help="for each side; 2 by default")
    arguments = parser.parse_args()
    for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS"):
        os.environ[variable] = str(arguments.threads)

    print(HEADER, "|---" * 7 + "|", sep="\n")
    all_agree = True
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.only:
            compare, model = EXAMPLES[name]
            program = arguments.programs.resolve() / name
            for row in compare(Sides(program, arguments.models / model, Path(scratch))):
                print(row, flush=True)
                all_agree &= row.agrees
    sys.exit(0 if all_agree else 1)


if __name__ == "__main__":
    main()
