"""The view of scalars, flat lists and tensors."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.messages import wording
from shardsmith.options.errors import OptionError, UsageError
from shardsmith.reader.arguments import integer, one_of
from shardsmith.reader.views.base import ArraySpec, BoundView, View, ViewContext
from shardsmith.reader.views.lists import BoundList, filled
from shardsmith.reader.views.lists import spread as spread
from shardsmith.reader.views.samples import ViewSamples
from shardsmith.reader.views.sequences import Window
from shardsmith.records.decode import Column

ListEnd = Literal["head", "tail"]

_HARMLESS_LENGTH = 64  # padding lists to this length is not worth a warning


@dataclass(frozen=True)
class Fill(View):
    """Delivers the stored values, with `value` in place of missing values and as the padding of lists.

    With `mask`, the batch also has `NAME_mask`, which is True where a value is real.

    A list is padded to the longest one in the dataset. With `length`, it is padded or cropped to that many items
    instead. A longer list keeps its first items, or with `keep="tail"` its last. The same goes for the variable first
    axis of a tensor.
    """

    value: float | str | bytes | None = None  # None means 0 or ""
    mask: bool = False
    length: int | None = None
    keep: ListEnd = "head"

    def __post_init__(self) -> None:
        one_of("keep", self.keep, "head", "tail")

    def _bind(self, context: ViewContext) -> BoundView:
        feature = context.require("Fill", "scalars, flat lists and tensors")
        filler = self._as_item((feature.padding or None) if self.value is None else self.value, feature.element)
        can_grow = self.length is None and context.overall.length_varies
        if feature.is_sequence:
            length = max(context.overall.max_length or 0, 1) if self.length is None else self.length
            window = Window(length, self.keep, pad_value=0 if filler is None else filler.item(), mask=self.mask)
            return _BoundSequenceFill(window._bind(context), can_grow=can_grow)
        field = ArraySpec(context.name, feature.element.dtype, feature.fixed_shape)
        if feature.is_list:
            field = replace(field, shape=(self._list_length(context),), can_grow=can_grow)
            return BoundList(feature, field, filler, field.mask() if self.mask else None, self.keep, "right")
        if self.length is not None:
            name = wording.quote(context.name)
            raise OptionError(
                "views", f"length= is for lists and variable tensors, but {name} is {feature.describe()}."
            )
        return _BoundFill(feature.element, field, filler, self.mask)

    @property
    def _filler(self) -> float | str | bytes | None:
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
    def _as_item(value: object, element: Feature) -> NDArray[Any] | None:
        """Returns None for a value that decoding has already left in the gaps."""
        if value is None:
            return None
        if element.dtype.hasobject:
            if isinstance(value, str) or (isinstance(value, bytes) and not element.is_text):
                return np.frombuffer(value.encode() if isinstance(value, str) else value, np.uint8)
        elif isinstance(value, numbers.Real | np.bool_) and element.holds(value):
            filler = np.array(value, element.dtype)
            return filler if any(filler.tobytes()) else None
        raise UsageError(f"Fill({value!r}) does not fit {wording.quote(element.name)}, which is {element.describe()}.")


class _BoundFill(BoundView):
    """Writes the filler where a scalar or a tensor is missing."""

    def __init__(self, element: Feature, field: ArraySpec, filler: NDArray[Any] | None, mask: bool) -> None:
        self.element, self.shape, self.filler, self.mask = element, field.shape, filler, mask
        self.fields = [field, field.mask()] if mask else [field]
        self.keeps_values = filler is None and not mask
        self.matrix_key = element.dtype, None if filler is None else filler.tobytes(), mask

    def apply(self, columns: Sequence[Column], samples: ViewSamples) -> list[Any]:
        [column] = columns
        items, real = self.element.to_batch(column.items), column.present
        if self.filler is not None and not real.all():
            items = filled(items, real, self.filler)
        return [items, _for_each_item(real, self.shape)] if self.mask else [items]


class _BoundSequenceFill(BoundView):
    """Takes a window from one end of each sequence. Unlike a window's own mask, its mask has the values' shape."""

    def __init__(self, window: BoundView, *, can_grow: bool) -> None:
        self._window, field = window, replace(window.fields[0], can_grow=can_grow)
        self.fields = [field, field.mask()] if window.has_mask else [field]

    def apply(self, columns: Sequence[Column], samples: ViewSamples) -> list[Any]:
        values, *masks = self._window.apply(columns, samples)
        return [values, *(_for_each_item(real, self.fields[0].shape) for real in masks)]


def _for_each_item(real: NDArray[np.bool_], shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """Repeats a mask along the last axes of a sample's `shape`, which it lacks if it is that of whole tensors."""
    if real.ndim > len(shape):
        return real
    return real.repeat(math.prod(shape[real.ndim - 1 :])).reshape(len(real), *shape)
