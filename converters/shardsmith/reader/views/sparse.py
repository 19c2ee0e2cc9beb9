"""Views of sparse rows. Their memory use does not depend on the number of columns."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from shardsmith.features.sparse import SparseFeature
from shardsmith.kernels import lanes, pool
from shardsmith.kernels.jit import Bytes, Int32s, Ints, OutBytes, OutIntTable, inline, kernel
from shardsmith.kernels.machine import load8, prefetch, shift_right, store64, widen
from shardsmith.messages import wording
from shardsmith.options.errors import OptionError
from shardsmith.reader.arguments import integer
from shardsmith.reader.views.base import ArraySpec, BoundView, View, ViewContext
from shardsmith.reader.views.fill import spread
from shardsmith.reader.views.samples import ViewSamples
from shardsmith.records.decode import Column

_ALL_REAL = 0x0101010101010101  # 8 flags of a mask


class SparseBatch(NamedTuple):
    """A batch of sparse rows. `tf.SparseTensor(*batch)` turns it into a tensor."""

    indices: NDArray[np.int64]  # [entries, 2]: row and column, in order
    values: NDArray[np.float32]
    dense_shape: NDArray[np.int64]


@dataclass(frozen=True)
class SparseRows:
    """Several sparse batches that were decoded together. The rows of each batch are numbered from 0."""

    indices: NDArray[np.int64]
    values: NDArray[np.float32] | None  # None where all are 1
    bounds: NDArray[np.int32]  # of each row's entries
    width: int

    def __getitem__(self, batch: slice) -> SparseBatch:
        own = slice(self.bounds[batch.start], self.bounds[batch.stop])
        values = _ones(own.stop - own.start) if self.values is None else self.values[own]
        return SparseBatch(self.indices[own], values, np.array([batch.stop - batch.start, self.width]))

    def shared_values(self) -> NDArray[np.float32]:
        """Returns the values for a caller that never writes to them, which saves filling an array with ones."""
        count = len(self.indices)
        return _shared_ones(1 << count.bit_length())[:count] if self.values is None else self.values


def _ones(count: int) -> NDArray[np.float32]:
    (values := pool.empty((int(count),), np.float32)).fill(1)
    return values


_shared_ones = functools.lru_cache(4)(_ones)


def _require_sparse(context: ViewContext, view: str) -> SparseFeature:
    return cast(SparseFeature, context.require(view, "sparse rows"))


class AsSparseTensor(View):
    """The default view of sparse rows, which gives them as a `SparseBatch` or the framework's sparse tensor."""

    def _bind(self, context: ViewContext) -> BoundView:
        return _BoundSparseTensor(context, _require_sparse(context, "AsSparseTensor"))


class _BoundSparseTensor(BoundView):
    """Pairs each index with the number of its row in the batch."""

    def __init__(self, context: ViewContext, feature: SparseFeature) -> None:
        entries = (context.statistics.total_length or 0) // context.statistics.present + 1
        self.fields = [ArraySpec(context.name, feature.dtype, (feature.width,), entries=entries)]

    def apply(self, columns: Sequence[Column], samples: ViewSamples) -> list[Any]:
        bounds, items, values = _parts(columns)
        indices = pool.empty((len(items) + 8, 2), np.int64)
        _pair(samples.bounds, bounds, items.view(np.uint8), items.itemsize, indices)
        return [SparseRows(indices[:-8], values, bounds, self.fields[0].shape[0])]


def _parts(columns: Sequence[Column]) -> tuple[NDArray[np.int32], NDArray[np.integer], NDArray[np.float32] | None]:
    bounds = columns[0].bounds
    if bounds is None or any(not np.array_equal(bounds, np.asarray(other.bounds)) for other in columns[1:]):
        raise ValueError("a sparse row has different numbers of values and indices")
    return bounds, np.asarray(columns[0].items), np.asarray(columns[1].items) if len(columns) > 1 else None


@inline
def _indices(items: Bytes, size: int, first: int) -> lanes.Lanes:
    """Returns 8 indices of `size` bytes, with 0 for those past the last."""
    if size * (first + 8) <= len(items):
        return lanes.load(items, size * first, size)
    found = lanes.splat(0)
    for at in range(size * first, len(items)):
        byte = load8(items, at) << 8 * (at % size)
        found = found | lanes.keep(lanes.splat(byte), 1 << (at // size - first))
    return found


@kernel
def _pair(batches: Ints, bounds: Int32s, items: Bytes, size: int, out: OutIntTable) -> None:
    """Writes 8 entries at a time, and the next row overwrites those too many."""
    for batch in range(len(batches) - 1):
        for row in range(batches[batch], batches[batch + 1]):
            number = lanes.splat(row - batches[batch])
            for at in range(widen(bounds[row]), widen(bounds[row + 1]), 8):
                prefetch(out, 16 * at + 2048)
                prefetch(out, 16 * at + 2112)
                lanes.store_pairs(out, 16 * at, number, _indices(items, size, at))


@dataclass(frozen=True)
class Padded(View):
    """Delivers sparse rows as a dense `[B, length]` array of indices, padded with 0, which XLA can compile.

    If the feature is binary, the batch also has `NAME_mask`, which is true for real entries. Otherwise it has
    `NAME_values`, which is 0 for padding.

    Args:
        length: The number of entries in each row. The default fits the longest row in the dataset. It is an error if
            a row of the split has more entries.
    """

    length: int | None = None

    def _bind(self, context: ViewContext) -> BoundView:
        feature = _require_sparse(context, "Padded")
        longest = context.overall.max_length or 1
        length = longest if self.length is None else integer("length", self.length, 1)
        if length < (most := context.statistics.max_length or 0):
            raise OptionError(
                "views",
                f"a row of {wording.quote(context.name)} in {context.split} has {most:,} "
                f"entries, more than Padded({length}) holds. Use Padded({longest}), which fits every split.",
            )
        return _BoundPadded(feature, length, can_grow=self.length is None and context.overall.length_varies)


class _BoundPadded(BoundView):
    """Copies the entries of sparse rows into dense rows of equal length."""

    def __init__(self, feature: SparseFeature, length: int, *, can_grow: bool) -> None:
        dtype = np.dtype(np.int32 if feature.width <= 1 << 31 else np.int64)
        indices = ArraySpec(feature.name, dtype, (length,), can_grow=can_grow)
        values = replace(indices, name=f"{feature.name}_values", dtype=feature.dtype)
        self.fields = [indices, indices.mask() if feature.binary else values]

    def apply(self, columns: Sequence[Column], samples: ViewSamples) -> list[Any]:
        bounds, items, values = _parts(columns)
        shape = (len(bounds) - 1, *self.fields[0].shape)
        size = math.prod(shape)
        indices, real = pool.empty((size + 8,), self.fields[0].dtype), pool.empty((size + 8,), np.bool_)
        _pad(
            bounds,
            items.view(np.uint8),
            items.itemsize,
            shape[1],
            indices.itemsize,
            indices.view(np.uint8),
            real.view(np.uint8),
        )
        indices, real = indices[:size].reshape(shape), real[:size].reshape(shape)
        return [indices, real if values is None else spread(values, real)]


@kernel
def _pad(bounds: Int32s, items: Bytes, item_size: int, length: int, size: int, out: OutBytes, real: OutBytes) -> None:
    """Writes 8 entries of `size` bytes at a time, and the next row overwrites those too many."""
    for row in range(len(bounds) - 1):
        at, end = widen(bounds[row]), widen(bounds[row + 1])
        for place in range(row * length, (row + 1) * length, 8):
            count = min(end - at, 8)
            prefetch(out, size * place + 2048)
            prefetch(real, place + 512)
            store64(real, place, shift_right(shift_right(_ALL_REAL, 32 - 4 * count), 32 - 4 * count))
            lanes.store(out, size * place, size, lanes.keep(_indices(items, item_size, at), lanes.first(count)))
            at += count
