"""What a run of the benchmark found, the targets that it is held to, and its JSON file."""

import json
import platform
import re
import statistics
import sys
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Group:
    description: str
    # The least geometric mean and the least worst case.
    targets: tuple[float, float] | None = None


GROUPS = {
    "ops": Group("every op on about a million elements", (2, 0.9)),
    "views": Group("views, and other ops that visit few elements"),
    "layers": Group("layers of real models, at batch 1 and in training", (2.2, 0.95)),
    "optim": Group("one step of an optimiser"),
    "decode": Group("one token through 134 million weights"),
    "formulas": Group("models and formulas written out in elementwise ops", (4, 1.8)),
    "small": Group("ops on 16 elements, and tiny training steps", (12, 6)),
    "large": Group("one op or expression, mostly on 2048 x 2048", (3.5, 0.9)),
    "gemm": Group("matrix products", (1.1, 0.85)),
    "train": Group("a training step at batch 256", (3, 1.2)),
    "decompositions": Group("decompositions of 500 to 2,000 rows", (0.8, 0)),
    "matrices": Group("decompositions of 10,000 matrices of 3 to 8 rows", (3, 0)),
    "fft": Group("Fourier transforms", (1, 0)),
    "deep": Group("a step of a convolutional network or a transformer", (2.4, 1.5)),
}
# The same two figures for the formulas against jax.jit.
JAX_TARGETS = (1, 0.6)
# The groups that come from the op table, and the parts of their cases' names.
TABLE_GROUPS = ("ops", "views")
NAME_PARTS = ("group", "op", "dtype", "layout", "pass")


def group_of(name: str) -> str:
    return name.partition("/")[0]


def title_of(name: str) -> str:
    return name.partition("/")[2]


def this_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    return f"{model[1] if model else platform.machine()}, {system}"


class Summary:
    """The figures of some cases, from their ratios."""

    def __init__(self, ratios: dict[str, float]) -> None:
        self.ratios = ratios
        self.count = len(ratios)
        self.mean = statistics.geometric_mean(ratios.values())
        self.slower = sum(ratio < 1 for ratio in ratios.values())
        self.worst_case = min(ratios, key=ratios.__getitem__)
        self.worst = ratios[self.worst_case]


@dataclass
class Run:
    """Each dictionary of cases is keyed by "group/what", and then by side."""

    seconds: dict[str, dict[str, float]]
    peer: str = "libtorch"
    # The flags that set this run apart from a plain one, and those that set its length.
    variant: str = ""
    length: str = ""
    filter: str = ""
    machine: str = ""
    settings: dict[str, dict[str, str]] = field(default_factory=dict)
    # Flops a second by dtype, and bytes a second by kind of traffic.
    peak_flops: dict[str, float] = field(default_factory=dict)
    bandwidths: dict[str, float] = field(default_factory=dict)
    # The least seconds that a case could take, by what bounds it.
    bounds: dict[str, dict[str, float]] = field(default_factory=dict)
    peak_bytes: dict[str, dict[str, int]] = field(default_factory=dict)
    # What went wrong in a case, and why the peer refused one.
    wrong: dict[str, str] = field(default_factory=dict)
    no_peer: dict[str, str] = field(default_factory=dict)
    # The cases in which spool agrees with float64 and the peer does not.
    peer_errors: dict[str, str] = field(default_factory=dict)
    # The output of the asynchronous engine's benchmark.
    engine: str = ""

    def only(self, pattern: re.Pattern[str]) -> "Run":
        """The same run, with the cases that match."""
        kept: dict[str, Any] = {
            key: {name: value for name, value in getattr(self, key).items() if pattern.search(name)}
            for key in ("seconds", "peak_bytes", "wrong", "no_peer", "peer_errors")
        }
        return replace(self, **kept)

    def ratios(self, group: str | None = None, side: str | None = None) -> dict[str, float]:
        """A peer's time over spool's, for the cases that it has."""
        side = side or self.peer
        return {
            name: times[side] / times["spool"]
            for name, times in self.seconds.items()
            if side in times and group in (None, group_of(name))
        }

    def slowest_first(self) -> list[str]:
        """The cases that have no peer come last."""
        ratios = self.ratios()
        return sorted(self.seconds, key=lambda name: ratios.get(name, float("inf")))

    def by_group(self) -> dict[str, Summary]:
        return {group: Summary(ratios) for group in GROUPS if (ratios := self.ratios(group))}

    def by_part(self, group: str, part: str) -> dict[str, Summary]:
        """A group's cases, gathered by one of `NAME_PARTS`, with the lowest mean first."""
        gathered: dict[str, dict[str, float]] = {}
        for name, ratio in self.ratios(group).items():
            gathered.setdefault(name.split("/")[NAME_PARTS.index(part)], {})[name] = ratio
        summaries = {key: Summary(ratios) for key, ratios in gathered.items()}
        return dict(sorted(summaries.items(), key=lambda item: item[1].mean))


@dataclass
class Weight:
    """Each figure is keyed by side."""

    compile_seconds: dict[str, float]
    start_seconds: dict[str, float]
    start_bytes: dict[str, float]
    stripped_bytes: dict[str, float]


def save(result: Run | Weight, path: Path) -> None:
    fields = {"version": FORMAT_VERSION, "kind": type(result).__name__, **asdict(result)}
    path.write_text(json.dumps(fields, indent=1) + "\n")


def load(path: Path) -> Run | Weight:
    try:
        fields = json.loads(path.read_text())
        if fields.pop("version") != FORMAT_VERSION:
            sys.exit(f"{path} was saved by another version of the benchmark; run it again")
        return {"Run": Run, "Weight": Weight}[fields.pop("kind")](**fields)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        sys.exit(f"{path} is not a file that ./run bench --save wrote: {error}")
