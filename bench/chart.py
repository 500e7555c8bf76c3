"""Draws the spread of the ratios to libtorch as SVG histograms on a log scale."""

import math
from collections import Counter
from html import escape

from results import Run, Summary

MARGIN, LABEL_WIDTH, BARS_WIDTH, FIGURES_WIDTH = 18, 110, 520, 220
TOP, ROW = 82, 34
# Ratios beyond 2 to these powers are drawn at the ends.
LOW, HIGH, BINS_PER_DOUBLING = -4, 6, 6

# The chart has its own background, so that it is legible even where the page's theme is not the
# reader's.
STYLE = """
text { font: 12px system-ui, 'Segoe UI', Helvetica, Arial, sans-serif; fill: #1f2328 }
.title { font-size: 16px } .title { font-weight: 600 } .note { fill: #59636e }
.page { fill: #ffffff; stroke: #d1d9e0 } .grid { stroke: #e3e7eb } .level { stroke: #59636e }
.win { fill: #2a78c8 } .loss { fill: #c9480c }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .note { fill: #9198a1 }
  .page { fill: #0d1117; stroke: #3d444d } .grid { stroke: #262c36 } .level { stroke: #9198a1 }
  .win { fill: #4c9aef } .loss { fill: #ff8b4d }
}
"""


def text(x: float, y: float, words: str, kind: str = "plain", anchor: str = "start") -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text class="{kind}" {place}>{escape(words)}</text>'


def x_of(power: float) -> float:
    return MARGIN + LABEL_WIDTH + BARS_WIDTH * (power - LOW) / (HIGH - LOW)


def histogram(label: str, summary: Summary, bottom: float) -> list[str]:
    """One row, scaled to its own fullest bin."""
    first, last = LOW * BINS_PER_DOUBLING, HIGH * BINS_PER_DOUBLING - 1
    bins = Counter(
        min(max(math.floor(math.log2(ratio) * BINS_PER_DOUBLING), first), last)
        for ratio in summary.ratios.values()
    )
    width = x_of(1 / BINS_PER_DOUBLING) - x_of(0) - 1
    figures = f"mean {summary.mean:.2f}×, {summary.slower} of {summary.count} slower"
    parts = [
        text(x_of(LOW) - 10, bottom, label, anchor="end"),
        text(x_of(HIGH) + 10, bottom, figures),
    ]
    for position, count in sorted(bins.items()):
        height = max(2, (ROW - 8) * count / max(bins.values()))
        parts.append(
            f'<rect class="{"loss" if position < 0 else "win"}" '
            f'x="{x_of(position / BINS_PER_DOUBLING):.1f}" y="{bottom - height:.1f}" '
            f'width="{width:.1f}" height="{height:.1f}"/>'
        )
    return parts


def draw(run: Run) -> str:
    rows = {f"ops, {dtype}": each for dtype, each in run.by_part("ops", "dtype").items()}
    rows |= {group: each for group, each in run.by_group().items() if group != "ops"}
    width = 2 * MARGIN + LABEL_WIDTH + BARS_WIDTH + FIGURES_WIDTH
    height = TOP + ROW * len(rows) + MARGIN
    parts = []
    for power in range(LOW, HIGH + 1):
        kind, x = "grid" if power else "level", x_of(power)
        parts.append(
            text(x, TOP - 6, f"{2**power}" if power >= 0 else f"1/{2**-power}", "note", "middle")
        )
        parts.append(f'<path class="{kind}" d="M{x:.1f} {TOP}V{height - MARGIN}"/>')
    for i, (label, summary) in enumerate(rows.items(), 1):
        parts += histogram(label, summary, TOP + i * ROW)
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
        *parts,
        "</svg>",
    ]
    return "\n".join(lines) + "\n"
