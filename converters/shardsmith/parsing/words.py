"""Cuts texts into words."""

import string

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import arrays
from shardsmith.kernels.jit import Bytes, Int32s, OutBytes, OutInt32s, kernel
from shardsmith.kernels.machine import load8, store8, store32, widen
from shardsmith.kernels.spans import Spans

_BREAK, _DROP = 256, 512
_SPACE = b" \t\n\v\f\r"


def _table(breaks: bytes, drops: bytes = b"", *, lower: bool = False) -> NDArray[np.int32]:
    table = np.frombuffer(bytes(range(256)).lower() if lower else bytes(range(256)), np.uint8).astype(np.int32)
    table[list(drops)], table[list(breaks)] = _DROP, _BREAK
    return table


SPACED = _table(_SPACE + b"\x1a")
LISTED = _table(_SPACE + b',;"\x1a')
STANDARD = _table(_SPACE, string.punctuation.encode(), lower=True)  # what Keras's TextVectorization does by default


def split(texts: Spans, table: NDArray[np.int32]) -> pa.Array:
    """Returns a list of words for each text."""
    size = int(texts.sizes.sum())
    heap, ends = np.empty(size + 1, np.uint8), np.empty((size + len(texts)) // 2 + 2, np.int32)
    bounds = np.empty(len(texts) + 1, np.int32)
    _split(texts.data, texts.starts, texts.sizes, table, heap, ends, bounds)
    return arrays.from_items(bounds, arrays.from_heap(pa.string(), ends[: bounds[-1] + 1], heap))


@kernel
def _split(
    data: Bytes, starts: Int32s, sizes: Int32s, table: Int32s, heap: OutBytes, ends: OutInt32s, bounds: OutInt32s
) -> None:
    count = used = is_open = ends[0] = bounds[0] = 0
    for row in range(len(starts)):
        for at in range(widen(starts[row]), widen(starts[row]) + sizes[row]):
            code = widen(table[load8(data, at)])
            is_letter, is_break = int(code < _BREAK), (code >> 8) & 1
            store8(heap, used, code)
            used += is_letter
            store32(ends, 4 * count + 4, used)
            count += is_open & is_break
            is_open = (is_open | is_letter) & ~is_break
        count, is_open = count + is_open, 0
        bounds[row + 1] = count
