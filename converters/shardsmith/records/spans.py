"""Byte strings that lie anywhere in one buffer: cells in a block of CSV, or values in decoded records."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.records import arrays
from shardsmith.records.jit import Bytes, Int32s, OutBytes, OutInt32s, kernel
from shardsmith.records.machine import copy16, move


@dataclass(frozen=True, slots=True)
class Spans:
    data: NDArray[np.uint8]
    starts: NDArray[np.int32]
    sizes: NDArray[np.int32]

    @classmethod
    def of(cls, array: pa.Array) -> Self:
        """Views a string or binary array. A null is an empty span."""
        bounds = arrays.offsets(array)
        return cls(arrays.heap(array), bounds[:-1], np.diff(bounds) * arrays.present(array))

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
        """Returns a copy laid end to end, as its n + 1 bounds and its bytes."""
        total = int(self.sizes.sum())
        if total >= 1 << 31:
            raise OverflowError("one column of a batch holds more than 2 GiB")
        bounds = np.empty(len(self) + 1, np.int32)
        data = np.empty(total + 16, np.uint8)
        _pack(self.data, self.starts, self.sizes, bounds, data)
        return bounds, data

    def to_arrow(self, kind: pa.DataType, present: arrays.Mask | None = None) -> pa.Array:
        return arrays.from_heap(kind, *self.packed(), present)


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
