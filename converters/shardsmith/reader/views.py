"""Views: how a feature's stored values become the arrays of a batch."""

import math
import numbers
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from shardsmith.features.base import Feature, Items
from shardsmith.records.decode import Column
from shardsmith.records.spans import Spans
from shardsmith.spec import wording
from shardsmith.spec.errors import UsageError


@dataclass(frozen=True)
class Field:
    """One array of a batch. In transit, text is `Spans` whose starts and sizes have this shape."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # of one sample

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * (24 if self.dtype.hasobject else self.dtype.itemsize)


class Bound(Protocol):
    """A view of one particular feature."""

    @property
    def fields(self) -> list[Field]: ...

    def apply(self, column: Column) -> list[Items]: ...


@dataclass(frozen=True)
class Fill:
    """Stands `value` in for what is missing, and for the padding of a list.

    With `mask`, the batch also has `NAME_mask`, which is True where a value is real.
    """

    value: float | str | bytes | None = None  # None means 0 or ""
    mask: bool = False

    def _bind(self, feature: Feature, longest: int) -> Bound:
        element = feature.element
        return _Filling(element, (longest,) if feature.key.many else (), self._filler(element), self.mask)

    def _filler(self, element: Feature) -> NDArray[Any] | None:
        value = self.value
        if value is None:
            return None
        if element.dtype.hasobject:
            if isinstance(value, str) or (isinstance(value, bytes) and element.type == "bytes"):
                return np.frombuffer(value.encode() if isinstance(value, str) else value, np.uint8)
        elif isinstance(value, numbers.Real | np.bool_):
            try:
                with np.errstate(all="raise"):
                    filler = np.array(value, element.dtype)
                if element.dtype.kind == "f" or filler == value:
                    return filler
            except (ArithmeticError, ValueError):
                pass
        raise UsageError(f"Fill({value!r}) does not fit {wording.quote(element.name)}, which is {element.type}.")


@dataclass(frozen=True)
class _Filling:
    element: Feature
    shape: tuple[int, ...]
    filler: NDArray[Any] | None
    mask: bool

    @property
    def fields(self) -> list[Field]:
        values = Field(self.element.name, self.element.dtype, self.shape)
        return [values, Field(f"{values.name}_mask", np.dtype(np.bool_), self.shape)] if self.mask else [values]

    def apply(self, column: Column) -> list[Items]:
        items, real = self.element.to_batch(column.items), column.present
        if column.bounds is not None:
            real = np.arange(self.shape[0]) < np.diff(column.bounds)[:, None]
            items = _spread(items, real)
        if self.filler is not None:
            items = _filled(items, real, self.filler)
        return [items, real] if self.mask else [items]


def _spread(items: Items, real: NDArray[np.bool_]) -> Items:
    if isinstance(items, Spans):
        return Spans(items.data, np.asarray(_spread(items.starts, real)), np.asarray(_spread(items.sizes, real)))
    spread = np.zeros(real.shape, items.dtype)
    spread[real] = items
    return spread


def _filled(items: Items, real: NDArray[np.bool_], filler: NDArray[Any]) -> Items:
    if not isinstance(items, Spans):
        return np.where(real, items, filler)
    bounds, data = items.flat().packed()
    starts = np.where(real, bounds[:-1].reshape(real.shape), bounds[-1])
    sizes = np.where(real, items.sizes, np.int32(len(filler)))
    return Spans(np.concatenate([data[: bounds[-1]], filler]), starts, sizes)
