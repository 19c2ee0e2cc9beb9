"""Turns string views, as Polars has them, and dictionaries of strings into plain strings, faster than Arrow does.

A view has 16 bytes: the size, and then either up to 12 bytes of text, or 4 of them, a buffer's number and an offset.
"""

import numpy as np
import pyarrow as pa

from shardsmith.kernels import addresses, arrays
from shardsmith.kernels.addresses import OFFSET, PRESENT, VALUES
from shardsmith.kernels.jit import Ints, OutBytes, OutInt32s, kernel
from shardsmith.kernels.machine import load8, load32, load64, move, store32, store64

INLINE_BYTES = 12

_LEAST_ROWS = 1024  # that pay for the call
_MAX_BYTES = (1 << 31) - 1


def expanded(array: pa.Array) -> pa.Array | None:
    """Returns None for any other array, and for one that is better left to Arrow."""
    views, rows, is_coded = array, array, pa.types.is_dictionary(array.type)
    if len(array) < _LEAST_ROWS or not (is_coded or pa.types.is_string_view(array.type)):
        return None
    if is_coded:
        entries = array.dictionary
        is_text = entries.type in (pa.string(), pa.large_string(), pa.string_view())
        if not is_text or entries.null_count or len(entries) > len(array):
            return None
        views, rows = entries.cast(pa.string_view()), array.indices.cast(pa.int32())
    own, entry = addresses.table([rows, views])
    buffers = np.array([buffer.address if buffer else 0 for buffer in views.buffers()[2:]], np.int64)
    bounds, size = arrays.pooled((len(array) + 1,), np.int32), 16 * len(array)
    while 0 <= size <= _MAX_BYTES:
        heap = arrays.pooled((size + 16,), np.uint8)
        needed = _copy(own, is_coded, entry[VALUES] + 16 * entry[OFFSET], len(views), buffers, bounds, heap)
        if 0 <= needed <= size:
            present = arrays.present(array) if array.null_count else None
            return arrays.from_heap(pa.string(), bounds, heap[:needed], present)
        size = needed
    return None


@kernel
def _copy(rows: Ints, is_coded: bool, views: int, count: int, buffers: Ints, bounds: OutInt32s, heap: OutBytes) -> int:
    """Returns the bytes of all strings, of which it copies those that fit, or -1 if an index is not below `count`.

    `rows` has the addresses of the array, or if that `is_coded`, of its indices.
    """
    present, offset, indices = rows[PRESENT], rows[OFFSET], rows[VALUES]
    at = bounds[0] = 0
    for row in range(len(bounds) - 1):
        if not present or (load8(present, (offset + row) >> 3) >> ((offset + row) & 7)) & 1:
            index = load32(indices, 4 * (offset + row)) if is_coded else row
            if index >= count:
                return -1
            view = views + 16 * index
            size = load32(view, 0)
            if at + size + 16 <= len(heap) and size <= INLINE_BYTES:
                store64(heap, at, load64(view, 4))
                store32(heap, at + 8, load32(view, 12))
            elif at + size + 16 <= len(heap):
                move(heap, at, buffers[load32(view, 8)], load32(view, 12), size)
            at += size
        store32(bounds, 4 * row + 4, at)
    return at
