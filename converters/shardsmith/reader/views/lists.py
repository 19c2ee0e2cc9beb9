"""Crops and pads flat lists, and the first axis of tensors that all have the same shape."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsmith.features.base import Feature, Items
from shardsmith.kernels.spans import Spans
from shardsmith.reader.views.base import ArraySpec, BoundView
from shardsmith.reader.views.samples import ViewSamples
from shardsmith.records.decode import Column


class BoundList(BoundView):
    """Spreads lists over rows of one length, and writes the filler where there is no value.

    `keep` is the part of a longer list that stays, and `pad` the side on which a shorter one is padded.
    """

    def __init__(
        self,
        feature: Feature,
        field: ArraySpec,
        filler: NDArray[Any] | None,
        mask: ArraySpec | None,
        keep: str,
        pad: str,
    ) -> None:
        self._feature, self._element, self._filler = feature, feature.element, filler
        self._keep, self._pad = keep, pad
        self.fields = [field, mask] if mask else [field]

    def apply(self, columns: Sequence[Column], samples: ViewSamples) -> list[Any]:
        items, starts, lengths = self._lists(columns[0])
        places = np.arange(self.fields[0].shape[0])
        is_random = "random" in (self._keep, self._pad)
        draws = samples.draws(self._feature.name, 2) if is_random else np.zeros((2, 1), np.int64)
        counts = np.minimum(lengths, len(places))
        real = places < counts[:, None]
        if lengths.max() > len(places):
            firsts = starts + place(self._keep, lengths - counts, draws[0])
            items = items[(firsts[:, None] + places)[real]]
        if self._pad != "right":
            offsets = place(self._pad, len(places) - counts, draws[1])[:, None]
            real = (places >= offsets) & (places < offsets + counts[:, None])
        items = spread(items, real)
        if (gaps := self._feature.item_gaps(items)) is not None:
            real = real & ~gaps
            items = items if self._filler is not None else np.where(gaps, 0, np.asarray(items))
        if self._filler is not None and not real.all():
            items = filled(items, real, self._filler)
        return [items, real] if self.has_mask else [items]

    def _lists(self, column: Column) -> tuple[Items, NDArray[Any], NDArray[Any]]:
        """Returns all items end to end, with the start and the length of each list."""
        items = self._element.to_batch(column.items)
        if column.bounds is not None:
            return items, column.bounds[:-1], np.diff(column.bounds)
        steps, *step_shape = self._feature.fixed_shape
        lengths = np.where(column.present, steps, 0)
        return np.asarray(items)[column.present].reshape(-1, *step_shape), np.cumsum(lengths) - lengths, lengths


def place(where: str, room: NDArray[np.int64], draws: NDArray[np.int64]) -> NDArray[np.int64]:
    """Returns how much of the spare `room` comes first, given a value of a view's `keep` or `pad`."""
    if where == "random":
        return draws % (room + 1)
    return room * {"head": 0, "right": 0, "tail": 2, "left": 2}.get(where, 1) // 2


def spread(items: Items, real: NDArray[np.bool_]) -> Items:
    """Puts the items at the places where `real` is true, and zeros at the others. An item may be an array."""
    if isinstance(items, Spans):
        return Spans(items.data, np.asarray(spread(items.starts, real)), np.asarray(spread(items.sizes, real)))
    shape = real.shape + items.shape[1:]
    if len(items) == real.size:  # lists of one length, such as embeddings
        return items.reshape(shape)
    padded = np.zeros(shape, items.dtype)
    padded[real] = items
    return padded


def filled(items: Items, real: NDArray[np.bool_], filler: NDArray[Any]) -> Items:
    """Puts the filler at the places where `real` is false."""
    if not isinstance(items, Spans):
        return np.where(real.reshape(real.shape + (1,) * (items.ndim - real.ndim)), items, filler)
    bounds, data = items.flat().packed()
    starts = np.where(real, bounds[:-1].reshape(real.shape), bounds[-1])
    sizes = np.where(real, items.sizes, np.int32(len(filler)))
    return Spans(np.concatenate([data[: bounds[-1]], filler]), starts, sizes)
