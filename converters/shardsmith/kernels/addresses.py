"""Tells a kernel where the buffers of many Arrow arrays are, so that one call can handle them all."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels.jit import inline
from shardsmith.kernels.machine import load8, load64, shift_right

# The fields of an array's row. PRESENT is 0 without nulls, and VALUES are the bounds of strings and lists.
PRESENT, OFFSET, VALUES = range(3)


def table(columns: Sequence[pa.Array]) -> NDArray[np.int64]:
    """The addresses are valid as long as the arrays live."""
    found: list[int] = []
    for column in columns:
        buffers = column.buffers()
        values = 0 if buffers[1] is None else buffers[1].address
        found += buffers[0].address if column.null_count else 0, column.offset, values
    return np.array(found, np.int64).reshape(-1, 3)


@inline
def bit_run(bitmap: int, first: int, count: int) -> int:
    """Returns 1 to 64 bits from the bit `first` on, with junk above them. The address 0 stands for all ones."""
    if not bitmap:
        return -1
    at, skip = first >> 3, first & 7
    if count == 64:
        return shift_right(load64(bitmap, at), skip) | load8(bitmap, (first + 63) >> 3) << (63 - skip) << 1
    word = load8(bitmap, at) >> skip
    for place in range(8 - skip, count, 8):
        word |= load8(bitmap, (first + place) >> 3) << place
    return word
