"""Charts that fit any width: the shapes are SVG that stretches, and the words are HTML laid over it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from osdsc.report.markup import Content, Html, tag
from osdsc.runtime import wording

# Ordered so that neighbours in the list differ in lightness as well as in hue.
_PALETTE = (
    *("#3b6fd4", "#f08c1e", "#1a9e77", "#dc4453", "#8f63d2", "#36b7dc"),
    *("#c9a800", "#ec7fbd", "#96623f", "#7fbf3f", "#55708a", "#a82e86"),
)
ACCENT, MUTED = _PALETTE[0], "#98a1ae"
CALLOUTS_A_SIDE = 11
_SIDE = 1000  # of the SVG's own coordinates


def color(index: int) -> str:
    if index < 0:
        return MUTED
    if index < len(_PALETTE):
        return _PALETTE[index]
    return f"hsl({index * 137.508 % 360:.0f} 58% {(42, 54, 66)[index % 3]}%)"


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]] = ()
    log: bool = False

    def share(self, values: ArrayLike) -> np.ndarray:
        """Where values lie, from 0 at one end to 1 at the other."""
        scale = np.log if self.log else np.asarray
        return (scale(np.asarray(values, float)) - scale(self.low)) / (scale(self.high) - scale(self.low))


def axis(values: ArrayLike, *, zero: bool = False, log: bool = False, whole: bool = False, most_ticks: int = 6) -> Axis:
    """An axis with round ticks. With `log`, it is logarithmic if the values span a wide range."""
    low, high = float(np.min(np.asarray(values))), float(np.max(np.asarray(values)))
    if log and 0 < 20 * low < high:
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        for steps in (1, 3), (1,):
            marks = [step * 10.0**power for power in powers for step in steps]
            marks = [mark for mark in marks if low / 1.25 <= mark <= high * 1.25]
            if len(marks) <= most_ticks:
                break
        marks = marks[:: len(marks) // (most_ticks + 1) + 1]
        return Axis(low / 1.3, high * 1.3, [(mark, wording.compact(mark)) for mark in marks], log=True)
    if zero:
        low, high = min(low, 0), max(high, 0)
    if high - low <= 1e-9 * abs(high):
        low, high = (low - abs(low) / 10, high + abs(high) / 10) if high else (0, 1)
    rough = max((high - low) / (most_ticks - 0.5), whole)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    margin = (high - low) * 0.04
    low, high = low - margin, high + margin
    marks = [step * index for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return Axis(low, high, [(mark, wording.compact(mark)) for mark in marks])


class Callout(NamedTuple):
    x: float
    y: float
    content: Content
    tip: str
    paint: str


def _spaced(heights: np.ndarray, gap: float) -> np.ndarray:
    """Ascending heights between 0 and 1, moved until they are `gap` apart: the mean of pushing up and pushing down."""
    steps = gap * np.arange(len(heights))
    slack = heights - steps
    level = (np.maximum.accumulate(slack) + np.minimum.accumulate(slack[::-1])[::-1]) / 2
    return np.clip(level, gap / 2, 1 + gap / 2 - gap * len(heights)) + steps


class Plot:
    """Marks on two axes."""

    def __init__(self, x: Axis, y: Axis) -> None:
        self._x, self._y = x, y
        self._shapes: list[Html] = []
        self._words: list[Html] = []

    def dots(self, x: ArrayLike, y: ArrayLike, paint: str, *, size: float = 7, tip: str | None = None) -> None:
        # A stroke of no length with a round cap stays a circle, however the SVG is stretched.
        path = "".join(f"M{place}h.01" for place in self._places(x, y))
        self._shapes.append(tag("path.dots", tip and tag("title", tip), d=path, stroke=paint, stroke_width=size))

    def line(self, x: ArrayLike, y: ArrayLike, paint: str, *, width: float = 2) -> None:
        self._shapes.append(tag("polyline", points=" ".join(self._places(x, y)), stroke=paint, stroke_width=width))

    def area(self, x: ArrayLike, y: ArrayLike, paint: str) -> None:
        self._shapes.append(tag("polygon", points=" ".join(self._places(x, y)), fill=paint, stroke=paint))

    def callouts(self, callouts: Sequence[Callout]) -> None:
        """Name places from the margins, where a label can hide no dot. Beside an axis, only the right one is free."""
        across = sorted(callouts, key=lambda callout: callout.x)
        half = 0 if self._y.ticks else len(across) // 2
        for edge, side, some in (0, "left", across[:half]), (_SIDE, "right", across[half:]):
            some = sorted(some, key=lambda callout: callout.y)
            heights = _spaced(self._y.share([callout.y for callout in some]), 1 / CALLOUTS_A_SIDE)
            for callout, height in zip(some, heights, strict=True):
                ends = " ".join([f"{edge},{_SIDE * (1 - height):.0f}", *self._places(callout.x, callout.y)])
                self._shapes.append(tag("polyline.leader", points=ends, stroke=callout.paint))
                style = f"bottom:{height:.1%};--c:{callout.paint}"
                self._words.append(tag(f"span.callout.{side}", callout.content, style=style, title=callout.tip))

    def html(self, description: str, *, x_title: str | None = None, kind: str = "chart") -> Html:
        x_ticks = [(self._x.share(value), text) for value, text in self._x.ticks]
        y_ticks = [(self._y.share(value), text) for value, text in self._y.ticks]
        grid = tag("path.grid", d="".join(f"M0 {_SIDE * (1 - share):.0f}H{_SIDE}" for share, _ in y_ticks))
        frame = {"viewBox": f"0 0 {_SIDE} {_SIDE}", "preserveAspectRatio": "none"}
        canvas = tag(
            "div.canvas",
            tag("svg", grid, self._shapes, role="img", aria_label=description, **frame),
            (tag("span.x", text, style=f"left:{share:.1%}") for share, text in x_ticks),
            (tag("span.y", text, style=f"bottom:{share:.1%}") for share, text in y_ticks),
            self._words,
        )
        gutter = max((len(text) + 2 for _, text in y_ticks), default=0)
        return tag(f"div.plot.{kind}", canvas, x_title and tag("p.x-title", x_title), style=f"--gutter:{gutter}ch")

    def _places(self, x: ArrayLike, y: ArrayLike) -> list[str]:
        shares = np.stack([self._x.share(x), 1 - self._y.share(y)], axis=-1).reshape(-1, 2)
        inside = (np.abs(shares - 0.5) <= 0.501).all(axis=1)
        return [f"{across:.0f},{down:.0f}" for across, down in (shares[inside] * _SIDE).tolist()]


class Bar(NamedTuple):
    label: Content
    value: float
    text: Content
    paint: str = ACCENT


def bar_track(value: float, values: Sequence[float], paint: str) -> Html:
    """One bar from zero, on the scale that holds all of `values`."""
    low, high = min(0, *values), max(0, *values)
    span = high - low or 1
    shape = f"margin-left:{(min(value, 0) - low) / span:.1%};width:{abs(value) / span:.1%};--c:{paint}"
    return tag("span.track", tag("i", style=shape))


def bars(rows: Sequence[Bar]) -> Html:
    values = [row.value for row in rows]
    return _rows((row.label, bar_track(row.value, values, row.paint), row.text) for row in rows)


def shares(rows: Iterable[tuple[Content, Sequence[Bar]]], show: Callable[[float], str]) -> Html:
    """A full-width bar for each row, divided among its parts."""

    def stack(label: Content, parts: Sequence[Bar]) -> tuple[Content, Content, Content]:
        total = sum(part.value for part in parts)
        pieces = []
        for part in parts:
            share = part.value / (total or 1)
            style, tip = f"width:{share:.2%};--c:{part.paint}", f"{part.label}: {part.text}"
            pieces.append(tag("i", f"{share:.0%}" if share >= 0.12 else None, style=style, title=tip))
        return label, tag("span.stack", pieces), show(total)

    return _rows((stack(*row) for row in rows), "div.bars.stacks")


def _rows(rows: Iterable[tuple[Content, Content, Content]], element: str = "div.bars") -> Html:
    return tag(element, ([tag("span.name", name), shape, tag("span.value", text)] for name, shape, text in rows))


def swatch(paint: str, *content: Content) -> Html:
    return tag("span.swatch", content, style=f"--c:{paint}")


def legend(entries: Iterable[tuple[str, str]]) -> Html:
    return tag("p.legend", (swatch(paint, text) for text, paint in entries))
