"""Byte strings that lie anywhere in one buffer: cells in a block of CSV, or values in decoded records."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import arrays
from shardsmith.kernels.jit import Bytes, Int32s, Ints, OutBytes, OutInt32s, kernel
from shardsmith.kernels.machine import copy16, move


@dataclass(frozen=True, slots=True)
class Spans:
    """Byte strings, given as their starts and sizes in one shared buffer."""

    data: NDArray[np.uint8]
    starts: NDArray[np.int32]
    sizes: NDArray[np.int32]
    bounds: NDArray[np.int32] | None = None  # where they are known to lie end to end

    @classmethod
    def of(cls, array: pa.Array) -> Self:
        """Views a string or binary array. A null is an empty span."""
        bounds = arrays.offsets(array)
        sizes = bounds[1:] - bounds[:-1]
        return cls(arrays.heap(array), bounds[:-1], sizes * arrays.present(array) if array.null_count else sizes)

    @classmethod
    def of_bytes(cls, items: Sequence[bytes]) -> Self:
        return cls.of(arrays.from_bytes(items, pa.binary()))

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | NDArray[np.int64] | arrays.Mask) -> Self:
        return type(self)(self.data, self.starts[rows], self.sizes[rows])

    def flat(self) -> Self:
        return type(self)(self.data, self.starts.ravel(), self.sizes.ravel())

    def item(self, row: int) -> bytes:
        start = int(self.starts[row])
        return self.data[start : start + int(self.sizes[row])].tobytes()

    def packed(self) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
        """Returns the spans laid end to end, as their n + 1 bounds and their bytes with 16 to spare."""
        if self.bounds is not None:
            return self.bounds, self.data
        total = int(self.sizes.sum())
        if total >= 1 << 31:
            raise OverflowError("one column of a batch holds more than 2 GiB")
        bounds = np.empty(len(self) + 1, np.int32)
        data = np.empty(total + 16, np.uint8)
        _pack(self.data, self.starts, self.sizes, bounds, data)
        return bounds, data

    def to_arrow(self, kind: pa.DataType, present: arrays.Mask | None = None) -> pa.Array:
        return arrays.from_heap(kind, *self.packed(), present)


def scatter(spans: Spans, out: NDArray[np.uint8], at: NDArray[np.int64]) -> None:
    """Copies span i to `at[i]` in `out`."""
    if len(at) != len(spans) or (len(at) and (at.min() < 0 or (at + spans.sizes).max() > len(out))):
        raise ValueError("the spans must lie within the buffer")
    _scatter(spans.data, spans.starts, spans.sizes, out, at)


@kernel
def _scatter(data: Bytes, starts: Int32s, sizes: Int32s, out: OutBytes, at: Ints) -> None:
    for i in range(len(at)):
        move(out, at[i], data, starts[i], sizes[i])


@kernel
def _pack(data: Bytes, starts: Int32s, sizes: Int32s, bounds: OutInt32s, out: OutBytes) -> None:
    at = 0
    bounds[0] = 0
    for i in range(len(starts)):
        start, size = starts[i], sizes[i]
        if size <= 16 and start + 16 <= len(data):
            copy16(out, at, data, start)
        else:
            move(out, at, data, start, size)
        at += size
        bounds[i + 1] = at
