"""Measures what spool, and libtorch if given one, add to a five-line autograd program."""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from memory import peak_bytes
from report import print_table, weight_table
from results import Weight, save

ROOT = Path(__file__).resolve().parent.parent
STARTS = 11
PROGRAM = """#include <%s>
#include <iostream>
namespace lib = %s;
int main() {
  const auto x = lib::ones({2, 3}).requires_grad_(true);
  const auto w = lib::ones({3, 4});
  const auto loss = lib::matmul(x * x, w).sum();
  loss.backward();
  std::cout << x.grad().sum().item<float>() << '\\n';
}
"""
EXPECTED_OUTPUT = b"48\n"


@dataclass
class Side:
    source: str
    includes: list[Path]
    library: Path
    link_flags: list[str]


def compile_seconds(side: Side, program: Path) -> float:
    """The CPU time of compiling and linking, which a cold disk or a busy machine hardly moves."""
    source = program.with_suffix(".cpp")
    source.write_text(side.source)
    folder = side.library.parent
    command = [os.environ.get("CXX", "g++"), "-std=c++20", "-O2", str(source), "-o", str(program)]
    command += [f"-I{include}" for include in side.includes]
    command += [f"-L{folder}", f"-Wl,-rpath,{folder}", *side.link_flags]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def start_seconds(program: Path) -> float:
    start = time.perf_counter()
    output = subprocess.check_output([program])
    seconds = time.perf_counter() - start
    if output != EXPECTED_OUTPUT:
        sys.exit(f"the program of {program.name} printed {output!r}, not {EXPECTED_OUTPUT!r}")
    return seconds


def stripped_bytes(library: Path, copy: Path) -> int:
    subprocess.run(["strip", "-o", copy, library], check=True)
    return copy.stat().st_size


def weigh(sides: dict[str, Side], rounds: int, folder: Path) -> Weight:
    compiles = [
        {name: compile_seconds(side, folder / name) for name, side in sides.items()}
        for _ in range(rounds)
    ]
    starts = [{name: start_seconds(folder / name) for name in sides} for _ in range(STARTS)]
    return Weight(
        {name: min(each[name] for each in compiles) for name in sides},
        {name: statistics.median(each[name] for each in starts) for name in sides},
        {name: peak_bytes(str(folder / name)) for name in sides},
        {name: stripped_bytes(side.library, folder / "stripped") for name, side in sides.items()},
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="./run bench weight", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("--libtorch", type=Path, metavar="DIR", help="a folder with libtorch's include/ and lib/")
    add("--rounds", type=int, default=1, help="of compiling; the best counts")
    add("--save", type=Path, metavar="FILE", help="write the run as JSON, for ./run bench publish")
    add("--build", type=Path, default=Path("build"), help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be positive")

    build = options.build.resolve()
    sides = {
        "spool": Side(
            PROGRAM % ("spool/spool.h", "spool"),
            [ROOT / "include", build / "include"],
            build / "libspool.so",
            ["-lspool"],
        )
    }
    if options.libtorch:
        torch = options.libtorch.resolve()
        sides["libtorch"] = Side(
            PROGRAM % ("torch/torch.h", "torch"),
            [torch / "include", torch / "include/torch/csrc/api/include"],
            torch / "lib/libtorch_cpu.so",
            ["-ltorch_cpu", "-lc10", "-Wl,--allow-shlib-undefined"],
        )
    for side in sides.values():
        if not side.library.is_file():
            sys.exit(f"there is no {side.library}")
    with tempfile.TemporaryDirectory() as folder:
        weight = weigh(sides, options.rounds, Path(folder))
    print_table(weight_table(weight))
    if options.save:
        save(weight, options.save)


if __name__ == "__main__":
    main()
