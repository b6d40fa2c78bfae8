"""The geometry of a stacked bar chart, in percent of its plot, so that it fits any width and its text never scales."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_LABELS = 5
_BAR_SHARE = 0.74


class Block(NamedTuple):
    series: str
    top: float
    height: float


class Bar(NamedTuple):
    left: float
    width: float
    label: str
    has_room: bool
    """Whether the axis has room for the label."""
    description: str
    blocks: list[Block]


class Chart(NamedTuple):
    bars: list[Bar]
    grid: list[tuple[float, str]]
    """Each line's distance from the top, and its value."""
    totals: dict[str, int]


def _short(value: int) -> str:
    return f"{value / 1e6:g}M" if value >= 1e6 else f"{value / 1e3:g}k" if value >= 1000 else str(value)


def _grid_values(highest: int, logarithmic: bool) -> list[int]:
    if logarithmic:
        return [0, *(10**power for power in range(1, max(math.ceil(math.log10(highest)), 1) + 1))]
    step = next(base * 10**power for power in range(20) for base in (1, 2, 5) if 4 * base * 10**power >= highest)
    return list(range(0, highest + step, step))


def bar_chart(
    columns: Sequence[tuple[str, Mapping[str, int]]], series: Sequence[str], logarithmic: bool = False
) -> Chart:
    """Each column has a label, and a count for any of the series, which are stacked from the bottom."""
    lines = _grid_values(max(1, *(sum(counts.values()) for _, counts in columns)), logarithmic)

    def depth(value: int) -> float:
        return round(100 - 100 * (math.log1p(value) / math.log1p(lines[-1]) if logarithmic else value / lines[-1]), 2)

    bars, slot, every = [], 100 / len(columns), math.ceil(len(columns) / _LABELS)
    for position, (label, counts) in enumerate(columns):
        blocks, below = [], 0
        present = [name for name in series if counts.get(name)]
        for name in present:
            top = depth(below + counts[name])
            blocks.append(Block(name, top, round(depth(below) - top, 2)))
            below += counts[name]
        description = ", ".join(f"{counts[name]:,} {name}" for name in present) or "none"
        left = round(slot * (position + (1 - _BAR_SHARE) / 2), 2)
        bars.append(Bar(left, round(slot * _BAR_SHARE, 2), label, position % every == 0, description, blocks))
    totals = {name: sum(counts.get(name, 0) for _, counts in columns) for name in series}
    return Chart(bars, [(depth(value), _short(value)) for value in lines], totals)
