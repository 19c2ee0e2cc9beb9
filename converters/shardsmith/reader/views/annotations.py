"""Boxes and masks in a batch. They have no view of their own, and follow that of their image."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsmith.features import mask
from shardsmith.features.boxes import NO_OBJECT
from shardsmith.kernels import pool
from shardsmith.kernels.spans import Spans
from shardsmith.reader.views.base import ArraySpec, BoundView, View, ViewContext
from shardsmith.reader.views.geometry import Framing, Placements
from shardsmith.reader.views.images import Image
from shardsmith.reader.views.samples import ViewSamples
from shardsmith.records.decode import Column

_LEAST_SHARE = 0.1  # of a clipped box, or else of the picture, that what remains of the box must cover
_MASKS_PER_JOB = 4


def bind(context: ViewContext, view: View) -> BoundView:
    """Takes the view of the image. Where that delivers encoded images, boxes and masks come as they are stored."""
    framing = view._framing(context) if isinstance(view, Image) else None
    if context.feature.parts:
        return _BoundBoxes(context, framing)
    return _BoundMask(context, framing) if framing else view._bind(context)


class _BoundBoxes(BoundView):
    """Moves the boxes with their image, and pads those that remain to the most that any image has."""

    def __init__(self, context: ViewContext, framing: Framing | None) -> None:
        self._framing, self._length = framing, context.overall.max_length or 1
        boxes, labels = context.feature.array_names.values()
        self.fields = [
            ArraySpec(boxes, np.dtype(np.float32), (self._length, 4), can_grow=True, step_axes=1),
            ArraySpec(labels, np.dtype(np.int64), (self._length,), can_grow=True),
        ]

    def apply(self, columns: Sequence[Column], samples: ViewSamples) -> list[Any]:
        classes, *sides, stored_sizes = (np.asarray(column.items) for column in columns)
        assert columns[0].bounds is not None
        rows, corners = np.arange(len(samples)).repeat(np.diff(columns[0].bounds)), np.stack(sides, axis=1)
        if self._framing:
            sizes = np.ones((len(samples), 2), np.int64)
            sizes[columns[-1].present] = stored_sizes.reshape(-1, 2)
            corners, is_kept = _visible(self._framing.place(sizes, samples), corners, rows)
            classes, corners, rows = classes[is_kept], corners[is_kept], rows[is_kept]
        is_real = np.arange(self._length) < np.bincount(rows, minlength=len(samples))[:, None]
        boxes, labels = (np.full((len(samples), *field.shape), NO_OBJECT, field.dtype) for field in self.fields)
        boxes[is_real], labels[is_real] = corners, classes
        return [boxes, labels]


def _visible(
    placements: Placements, corners: NDArray[np.float32], rows: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Returns the boxes in the output, and which to keep. One that is not clipped is kept however small it is."""
    whole, clipped = placements.move(corners, rows)
    whole_sides, sides = (each[:, 2:] - each[:, :2] for each in (whole, clipped))
    compared = np.minimum(whole_sides.prod(axis=1), placements.targets[rows, 2:].prod(axis=1))
    is_sliver = (sides < np.minimum(whole_sides / 2, 1)).any(axis=1)
    return clipped, (sides.prod(axis=1) >= _LEAST_SHARE * compared) & ~is_sliver


class _BoundMask(BoundView):
    """Crops, scales, mirrors and pads each mask as its image is."""

    def __init__(self, context: ViewContext, framing: Framing) -> None:
        import cv2  # noqa: F401  # here and not in a thread, where a fork could interrupt the import

        self._framing = framing
        self._padding = 0 if mask.is_black_and_white(context.overall) else mask.IGNORE
        self.fields = [ArraySpec(context.name, np.dtype(np.int32), framing.size)]

    def apply(self, columns: Sequence[Column], samples: ViewSamples) -> list[Any]:
        spans, rows = columns[0].items, np.flatnonzero(columns[0].present)
        assert isinstance(spans, Spans)
        sizes = np.ones((len(samples), 2), np.int64)
        sizes[rows] = mask.sizes_of(spans[rows])
        placements, out = self._framing.place(sizes, samples), pool.empty((len(samples), *self._framing.size), np.int32)
        out[~columns[0].present] = self._padding

        def fill(own: NDArray[np.int64]) -> None:
            for row in own.tolist():
                try:
                    values = mask.decode(spans.data[spans.starts[row] :][: spans.sizes[row]])
                except ValueError as error:
                    problem = f"is in a block with a mask that does not decode ({error})"
                    raise samples.store.damaged(samples.blocks[row], 0, problem) from None
                top, left, height, width = placements.sources[row]
                values = mask.resized(values[top : top + height, left : left + width], *placements.targets[row, 2:])
                if values.shape != self._framing.size:
                    out[row] = self._padding
                top, left, height, width = placements.targets[row]
                out[row, top : top + height, left : left + width] = values[:, ::-1] if placements.flips[row] else values

        list(samples.map(fill, [rows[first : first + _MASKS_PER_JOB] for first in range(0, len(rows), _MASKS_PER_JOB)]))
        return [out]
