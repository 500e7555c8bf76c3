"""What a run of the benchmark found, the targets that it is held to, and its JSON file."""

import json
import platform
import re
import statistics
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Group:
    description: str
    mean_target: float
    worst_target: float


GROUPS = {
    "small": Group("ops on 16 elements, and tiny training steps", 10, 5),
    "large": Group("one op or expression, mostly on 2048 x 2048", 2.5, 0.95),
    "gemm": Group("matrix products", 1, 0.85),
    "train": Group("a training step at batch 256", 2.5, 1.3),
    "deep": Group("a step of a convolutional network or a transformer", 1.7, 1.3),
}


def group_of(name: str) -> str:
    return name.partition("/")[0]


def title_of(name: str) -> str:
    return name.partition("/")[2]


def this_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    return f"{model[1] if model else platform.machine()}, {system}"


@dataclass
class Run:
    """Each dictionary of cases is keyed by "group/what", and then by side."""

    seconds: dict[str, dict[str, float]]
    peer: str = "libtorch"
    # The flags that set this run apart from a plain one, and those that set its length.
    variant: str = ""
    length: str = ""
    machine: str = ""
    settings: dict[str, dict[str, str]] = field(default_factory=dict)
    # Flops a second by dtype, and bytes a second by kind of traffic.
    peak_flops: dict[str, float] = field(default_factory=dict)
    bandwidths: dict[str, float] = field(default_factory=dict)
    # The least seconds that a case could take, by what bounds it.
    bounds: dict[str, dict[str, float]] = field(default_factory=dict)
    peak_bytes: dict[str, dict[str, int]] = field(default_factory=dict)
    wrong: list[str] = field(default_factory=list)

    def names(self, group: str) -> list[str]:
        return [name for name in self.seconds if group_of(name) == group]

    def ratios(self, group: str, side: str | None = None) -> dict[str, float]:
        """A peer's time over spool's, for the cases that it has."""
        side = side or self.peer
        return {
            name: self.seconds[name][side] / self.seconds[name]["spool"]
            for name in self.names(group)
            if side in self.seconds[name]
        }

    def mean_and_worst(self, group: str) -> tuple[float, float]:
        ratios = self.ratios(group).values()
        return statistics.geometric_mean(ratios), min(ratios)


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
