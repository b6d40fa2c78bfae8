"""Small charts as SVG: axes, lines, dots and bars. They take numbers and our own labels, never text from mail."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from html import escape
from typing import NamedTuple

Numbers = Iterable[float]

INK = "#2b3440"
_WIDTH = 1000
_LEFT, _RIGHT, _TOP, _BOTTOM = 72, 16, 30, 50
_MOST_TICKS = 6


class Axis(NamedTuple):
    label: str
    low: float
    high: float
    ticks: Mapping[float, str]
    spacing: Callable[[float], float] = float

    def pixel(self, value: float, first: int, last: int) -> int:
        low, high, at = map(self.spacing, (self.low, self.high, min(max(value, self.low), self.high)))
        return round(first + (last - first) * (at - low) / (high - low))


def linear_axis(label: str, low: float, high: float) -> Axis:
    high = max(high, low + 1)
    power = 10 ** math.floor(math.log10((high - low) / _MOST_TICKS))
    step = next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= _MOST_TICKS)
    ticks = [number * step for number in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return Axis(label, low, high, {tick: f"{tick:,g}" for tick in ticks})


def count_axis(label: str, most: int) -> Axis:
    return Axis(label, 0.6, 1.5 * most, {10**power: f"{10**power:,}" for power in range(len(str(most)))}, math.log)


def share_axis(label: str, total: int) -> Axis:
    """A log axis of shares of `total`. A log axis has no 0, so that gets a place below the smallest share."""
    zero = 0.4 / total
    ticks = {10.0**power: f"{100 * 10.0**power:g}%" for power in range(-6, 1) if 10.0**power > 1.8 * zero}
    return Axis(label, zero, 1.0, {zero: "0", **ticks}, math.log)


def _text(x: float, y: float, words: str, attributes: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


class Panel:
    """One pair of axes, in a row of `columns` panels."""

    def __init__(self, title: str, across: Axis, up: Axis, columns: int, height: int) -> None:
        self.width, self.height = _WIDTH // columns, height
        right, bottom = self.width - _RIGHT, height - _BOTTOM
        self._x, self._y = partial(across.pixel, first=_LEFT, last=right), partial(up.pixel, first=bottom, last=_TOP)
        self.shapes = [_text(_LEFT, _TOP - 12, title, 'font-weight="bold" font-size="14"')]
        for tick, label in across.ticks.items():
            self.line([tick, tick], [up.low, up.high], "#e4e8ee", 1)
            self.shapes.append(_text(self._x(tick), bottom + 19, label, 'text-anchor="middle"'))
        for tick, label in up.ticks.items():
            self.line([across.low, across.high], [tick, tick], "#e4e8ee", 1)
            self.shapes.append(_text(_LEFT - 8, self._y(tick) + 4, label, 'text-anchor="end"'))
        self._stroke(f"M{_LEFT},{_TOP}V{bottom}H{right}", "#9aa4b2", 1)
        self.shapes.append(_text((_LEFT + right) / 2, height - 10, across.label, 'text-anchor="middle"'))
        self.shapes.append(_text(-(_TOP + bottom) / 2, 14, up.label, 'text-anchor="middle" transform="rotate(-90)"'))

    def line(self, across: Numbers, up: Numbers, colour: str, width: float = 2.5, dashed: bool = False) -> None:
        self._stroke("M" + "L".join(self._pixels(across, up)), colour, width, 'stroke-dasharray="6 5"' * dashed)

    def dots(self, across: Numbers, up: Numbers, colour: str, size: float, opacity: float = 1) -> None:
        self._stroke("".join(f"M{pixel}h0" for pixel in self._pixels(across, up)), colour, size, f'opacity="{opacity}"')

    def bars(self, edges: Numbers, heights: Numbers, colour: str) -> None:
        (left, *rights), bottom = map(self._x, edges), self.height - _BOTTOM
        steps = "".join(f"V{self._y(height)}H{right}" for height, right in zip(heights, rights, strict=True))
        self.shapes.append(f'<path d="M{left},{bottom}{steps}V{bottom}z" fill="{colour}" opacity="0.65"/>')

    def _pixels(self, across: Numbers, up: Numbers) -> Iterable[str]:
        """Each pixel is named once, so that the page stays small however many messages there are."""
        return dict.fromkeys(f"{self._x(x)},{self._y(y)}" for x, y in zip(across, up, strict=True))

    def _stroke(self, path: str, colour: str, width: float, attributes: str = "") -> None:
        self.shapes.append(f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="{width}" {attributes}/>')


def figure(panels: Sequence[Panel], legend: Mapping[str, str]) -> str:
    """Lay out panels of one size in a row, under a legend that gives each name's colour."""
    parts, legend_height = [], 24
    for at, (name, colour) in enumerate(legend.items()):
        x = _WIDTH - 110 * (len(legend) - at)
        parts += [f'<circle cx="{x}" cy="12" r="5" fill="{colour}"/>', _text(x + 10, 16, name, "")]
    for at, panel in enumerate(panels):
        parts += [f'<g transform="translate({at * panel.width} {legend_height})">', *panel.shapes, "</g>"]
    style = f'font-size="12.5" fill="{INK}" stroke-linecap="round" stroke-linejoin="round"'
    return f'<svg viewBox="0 0 {_WIDTH} {legend_height + panels[0].height}" {style}>{"".join(parts)}</svg>'
