"""Histograms and bars, in SVG and CSS. Each split has one colour throughout, by its place."""

import itertools
from collections.abc import Sequence
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from shardsmith.messages import wording
from shardsmith.tools import formatting
from shardsmith.tools.report.markup import note, tag

COLOURS = 4

_BINS = 32
_HEIGHT = 100
_EXACT = 2**52  # below it, float64 holds every whole number and its half


def key(place: int, name: str) -> Element:
    return tag("span.key", tag(f"i.s{place}") if place < COLOURS else None, name)


def bar(part: float, place: int = 0) -> Element:
    return tag("div.bar", tag(f"i.s{place}", style=f"width:{100 * part:.2f}%") if part else None)


def bars(rows: Sequence[tuple[str, Sequence[float]]]) -> Element:
    """Draws each value's share of each split, and labels it with its share of the first split that has it."""
    most = max(max(shares) for _, shares in rows)
    cells = (
        (
            tag("span.value", name, title=name),
            tag("div", *(bar(part / most, place) for place, part in enumerate(shares))),
            tag(f"span.number.own.s{first}" if first else "span.number", formatting.share(shares[first])),
        )
        for name, shares in rows
        for first in [int(np.flatnonzero(shares)[0])]
    )
    return tag("div.bars", *itertools.chain.from_iterable(cells))


def histogram(splits: Sequence[NDArray[Any]], *, is_length: bool = False, is_time: bool = False) -> Element | None:
    """Draws the first split as bars and the others as lines, each by its own shares."""
    is_whole = splits[0].dtype.kind != "f"
    splits = [values[np.isfinite(values)].astype(np.float64) for values in splits]
    if not len(every := np.concatenate(splits)):
        return None
    edges, is_log = _edges(every, is_whole, is_length)
    # Bins of whole numbers leave their upper bound out, and the last one can reach past the values.
    last = min(edges[-1] - (is_whole and edges[-1] < _EXACT and edges[0] > -_EXACT), every.max())
    shares = [np.histogram(values[values <= last], edges)[0] / max(len(values), 1) for values in splits]
    heights = [_HEIGHT * (1 - each / max(map(max, shares))) for each in shares]

    def mark(value: float) -> str:
        if is_time:
            return formatting.number(value, is_time)[:16]
        return f"{np.ceil(value):,.0f}" if is_whole and abs(value) < 1e12 else f"{value:.4g}"

    shapes = []
    for i, (low, high) in enumerate(itertools.pairwise(edges)):
        span = " to ".join(dict.fromkeys([mark(low), mark(min(high - is_whole, last))]))
        top = min(heights[0][i], _HEIGHT - 1) if shares[0][i] else _HEIGHT
        tip = tag("title", f"{span}: {' / '.join(formatting.share(each[i]) for each in shares)}")
        shapes.append(tag("rect.s0", tip, x=i + 0.06, width=0.88, y=f"{top:.1f}", height=f"{_HEIGHT - top:.1f}"))
    for place in (place for place in range(1, len(splits)) if len(splits[place])):
        steps = " ".join(f"{i},{y:.1f} {i + 1},{y:.1f}" for i, y in enumerate(heights[place]))
        shapes.append(tag(f"polyline.s{place}", points=steps))
    count = len(edges) - 1
    middle = edges[count // 2] if count % 2 == 0 or is_log else edges[0] / 2 + edges[-1] / 2 - is_whole / 2
    marks = dict.fromkeys(mark(value) for value in (edges[0], middle, last))
    outside = float(np.mean((every < edges[0]) | (every > last)))
    remarks = [f"The tallest bin holds {formatting.share(max(map(max, shares)))}."]
    if is_log:
        remarks.append("The scale is logarithmic.")
    if outside:
        remarks.append(f"{formatting.share(outside)} lie outside the chart.")
    return tag(
        "figure",
        tag("svg", *shapes, viewBox=f"0 -2 {count} {_HEIGHT + 2}", preserveAspectRatio="none", role="img"),
        tag("div.axis", *(tag("span", wording.shorten(text, 24)) for text in marks)),
        note(" ".join(remarks)),
    )


def _edges(values: NDArray[np.float64], is_whole: bool, is_length: bool) -> tuple[NDArray[np.float64], bool]:
    """Returns the bounds of the bins, and whether they grow by a factor."""
    low, high = float(values.min()), float(values.max())
    if is_length and high > 200 and high > 20 * np.median(values):
        edges = np.geomspace(max(low, 1), high + 1, _BINS + 1)
        return np.concatenate([[low], edges[1:]]), True
    near, far = np.percentile(values, [0.5, 99.5], method="nearest").tolist()
    if far > near:  # a few outliers must not squeeze all other values into one bin
        low, high = near if near - low > far - near else low, far if high - far > far - near else high
    if is_whole and max(-low, high) < _EXACT:
        step = -(-(high - low + 1) // (_BINS * 3 // 2))
        return low + step * np.arange((high - low) // step + 2), False
    edges = np.unique(np.linspace(low / 2, high / 2, _BINS + 1) * 2)  # in halves, which cannot overflow
    return np.array([low, *edges[1:-1], high]), False
