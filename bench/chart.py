"""Draws each case's ratio to libtorch as an SVG chart of bars on a log scale."""

import math
from html import escape

from results import GROUPS, Run, title_of

COLUMNS = (("small", "gemm", "train", "deep"), ("large",))
MARGIN, COLUMN_WIDTH, LABEL_WIDTH, BARS_WIDTH = 18, 430, 196, 192
TOP, ROW, HEADING = 82, 17, 30

# The chart has its own background, so that it is legible even where the page's theme is not the
# reader's.
STYLE = """
text { font: 12px system-ui, 'Segoe UI', Helvetica, Arial, sans-serif; fill: #1f2328 }
.title { font-size: 16px } .title, .group { font-weight: 600 } .note { fill: #59636e }
.page { fill: #ffffff; stroke: #d1d9e0 } .grid { stroke: #e3e7eb } .level { stroke: #59636e }
.win { fill: #2a78c8 } .loss { fill: #c9480c } text.loss { font-weight: 600 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .note { fill: #9198a1 }
  .page { fill: #0d1117; stroke: #3d444d } .grid { stroke: #262c36 } .level { stroke: #9198a1 }
  .win { fill: #4c9aef } .loss { fill: #ff8b4d }
}
"""


def text(x: float, y: float, words: str, kind: str = "plain", anchor: str = "start") -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text class="{kind}" {place}>{escape(words)}</text>'


def figure(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 2 else 1 if ratio < 10 else 0}f}×"


class Column:
    """Some groups, one under another, on one axis from `low` to `high`."""

    def __init__(self, left: float, low: float, high: float) -> None:
        self.left, self.low, self.high = left, low, high
        self.y: float = TOP
        self.back: list[str] = []
        self.front: list[str] = []
        self.ticks = [tick for tick in (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50) if low <= tick <= high]
        for tick in self.ticks:
            self.front.append(text(self.x_of(tick), TOP - 4, f"{tick:g}", "note", "middle"))

    def x_of(self, ratio: float) -> float:
        along = math.log(ratio / self.low) / math.log(self.high / self.low)
        return self.left + LABEL_WIDTH + BARS_WIDTH * along

    def add_group(self, heading: str, ratios: dict[str, float]) -> None:
        self.front.append(text(self.left, self.y + HEADING - 10, heading, "group"))
        top = self.y = self.y + HEADING - 4
        for name, ratio in sorted(ratios.items(), key=lambda item: -item[1]):
            self.add_bar(title_of(name), ratio)
        for tick in self.ticks:
            kind = "level" if tick == 1 else "grid"
            self.back.append(f'<path class="{kind}" d="M{self.x_of(tick):.1f} {top}V{self.y}"/>')
        self.y += 4

    def add_bar(self, label: str, ratio: float) -> None:
        start, end = sorted((self.x_of(1), self.x_of(ratio)))
        is_loss = ratio < 1
        # However slight a loss is, it shows.
        start = min(start, end - 2) if is_loss else start
        self.front += [
            text(self.left + LABEL_WIDTH - 6, self.y + 13, label, anchor="end"),
            f'<rect class="{"loss" if is_loss else "win"}" x="{start:.1f}" y="{self.y + 3}" '
            f'width="{end - start:.1f}" height="{ROW - 6}"/>',
            text(end + 4, self.y + 13, figure(ratio), "loss" if is_loss else "plain"),
        ]
        self.y += ROW


def draw(run: Run) -> str:
    ratios = [ratio for group in GROUPS for ratio in run.ratios(group).values()]
    low, high = min(0.5, *ratios), max(10, *ratios)
    columns = [Column(MARGIN + i * COLUMN_WIDTH, low, high) for i in range(len(COLUMNS))]
    for column, groups in zip(columns, COLUMNS, strict=True):
        for group in groups:
            mean, _ = run.mean_and_worst(group)
            column.add_group(f"{group}: geometric mean {figure(mean)}", run.ratios(group))
    width = 2 * MARGIN + len(columns) * COLUMN_WIDTH
    height = max(column.y for column in columns) + MARGIN
    title = f"libtorch {run.settings['libtorch']['version']}'s time over spool's"
    note = (
        "Log scale; left of 1, in orange, spool is slower. "
        f"Threads: {run.settings['spool']['threads']}. {run.machine}."
    )
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img">',
        f"<title>{escape(title)}</title>",
        f"<style>{STYLE}</style>",
        f'<rect class="page" x="0.5" y="0.5" width="{width - 1}" height="{height - 1}" rx="6"/>',
        text(MARGIN, 30, title, "title"),
        text(MARGIN, 50, note, "note"),
        *(part for column in columns for part in column.back + column.front),
        "</svg>",
    ]
    return "\n".join(lines) + "\n"
