"""The view of scalars, flat lists and tensors."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsmith.features.base import Feature, Items
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.errors import UsageError
from shardsmith.reader.samples import ViewSamples
from shardsmith.reader.views.base import ArraySpec, BoundView, View, ViewContext, integer
from shardsmith.reader.views.tensors import BoundTensorFill
from shardsmith.records.decode import Column

_HARMLESS_LENGTH = 64  # padding lists to this length is not worth a warning


@dataclass(frozen=True)
class Fill(View):
    """Delivers the stored values, with `value` in place of missing values and as the padding of lists.

    With `mask`, the batch also has `NAME_mask`, which is True where a value is real.

    A list is padded to the longest one in the dataset. With `length`, it is padded or cropped to that many items
    instead, and a longer list keeps its first items. The same goes for the variable first axis of a tensor.
    """

    value: float | str | bytes | None = None  # None means 0 or ""
    mask: bool = False
    length: int | None = None

    def _bind(self, context: ViewContext) -> BoundView:
        feature = context.require("Fill", "scalars, flat lists and tensors")
        if feature.is_tensor:
            return BoundTensorFill(context, self.length, self._as_item(self.value, feature), self.mask)
        value = (feature.padding or None) if self.value is None else self.value
        if self.length is not None and not feature.is_list:
            name = wording.quote(context.name)
            raise UsageError(f"views: length= is for lists, but {name} is {feature.describe()}.")
        field = ArraySpec(context.name, feature.element.dtype, ())
        if feature.is_list:
            can_grow = self.length is None and context.overall.length_varies
            field = replace(field, shape=(self._list_length(context),), can_grow=can_grow)
        return _BoundFill(feature.element, field, self._as_item(value, feature.element), self.mask)

    @property
    def _filler(self) -> Any:
        return self.value

    def _with_fill(self, value: float) -> View:
        return replace(self, value=value)

    def _list_length(self, context: ViewContext) -> int:
        if self.length is not None:
            return integer("length", self.length, 1)
        found = context.overall
        longest, mean = found.max_length or 1, (found.total_length or 0) / max(found.present, 1)
        if longest > max(_HARMLESS_LENGTH, 10 * mean):
            context.warnings.append(
                f"Every list of {wording.quote(context.name)} is padded to the longest one, which has {longest:,} "
                f"items, although the mean length is {mean:,.1f}. Cap it with length=, as in "
                f"views={{{context.name!r}: reader.Fill(length=N)}}."
            )
        return longest

    @staticmethod
    def _as_item(value: Any, element: Feature) -> NDArray[Any] | None:
        """Returns None for a value that decoding has already left in the gaps."""
        if value is None:
            return None
        if element.dtype.hasobject:
            if isinstance(value, str) or (isinstance(value, bytes) and not element.is_text):
                return np.frombuffer(value.encode() if isinstance(value, str) else value, np.uint8)
        elif isinstance(value, numbers.Real | np.bool_) and element.holds(value):
            filler = np.array(value, element.dtype)
            return filler if any(filler.tobytes()) else None
        kind = element.describe() if element.is_tensor else element.type
        raise UsageError(f"Fill({value!r}) does not fit {wording.quote(element.name)}, which is {kind}.")


class _BoundFill(BoundView):
    """Spreads lists over rows of one length, and writes the filler where there is no value."""

    def __init__(self, element: Feature, field: ArraySpec, filler: NDArray[Any] | None, mask: bool) -> None:
        self.element, self.shape, self.filler, self.mask = element, field.shape, filler, mask
        self.fields = [field, field.mask()] if mask else [field]

    def apply(self, columns: Sequence[Column], samples: ViewSamples) -> list[Any]:
        [column] = columns
        items, real = self.element.to_batch(column.items), column.present
        if column.bounds is not None:
            lengths, places = np.diff(column.bounds), np.arange(self.shape[0])
            real = places < lengths[:, None]
            if lengths.max() > len(places):
                items = items[(column.bounds[:-1, None] + places)[real]]
            items = spread(items, real)
        if self.filler is not None and not real.all():
            items = _filled(items, real, self.filler)
        return [items, real] if self.mask else [items]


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


def _filled(items: Items, real: NDArray[np.bool_], filler: NDArray[Any]) -> Items:
    if not isinstance(items, Spans):
        return np.where(real, items, filler)
    bounds, data = items.flat().packed()
    starts = np.where(real, bounds[:-1].reshape(real.shape), bounds[-1])
    sizes = np.where(real, items.sizes, np.int32(len(filler)))
    return Spans(np.concatenate([data[: bounds[-1]], filler]), starts, sizes)
