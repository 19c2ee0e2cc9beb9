"""Estimates how large rows would be in the packed layout. It uses no kernel, so it never causes a compilation."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.layouts.packed.cutting import most_rows

_SAMPLE_ROWS, _SAMPLE_BYTES = 32, 128 << 10  # the least that an estimate needs
_SHORT_BYTES = 2048  # of tokens in a row, from which packing no longer pays
_MOST_FEATURES = 64  # to look at
_COLUMN_BYTES = 48  # the tags and headers of a column in each block, without its name


def row_bytes(features: Sequence[Feature], columns: Sequence[pa.Array], count: int) -> float | None:
    """Takes `count` stored values of each feature, and judges by the first rows of some of them.

    Returns None if the rows are too few to judge by, or too long for packing to pay.
    """
    if count < _SAMPLE_ROWS or sum(column.nbytes for column in columns) < _SAMPLE_BYTES:
        return None
    if sum(column.nbytes for f, column in zip(features, columns, strict=True) if f.can_be_long) >= _SHORT_BYTES * count:
        return None
    rows, total = most_rows(len(features)), 0.0
    chosen = range(0, len(features), -(-len(features) // _MOST_FEATURES))
    for i in chosen:
        for column in features[i].to_columns(columns[i].slice(0, rows)):
            total += _bits(column) / 8 / len(column) + (_COLUMN_BYTES + len(features[i].name)) / rows
    return total * len(features) / len(chosen)


def _bits(column: pa.Array) -> int:
    fixed, items = len(column) * bool(column.null_count), column.drop_null()
    if pa.types.is_list(column.type):
        fixed, items = fixed + _array_bits(np.diff(arrays.offsets(items))), items.flatten()
    entries = items.unique()
    width = max(len(entries) - 1, 0).bit_length()
    codes = min(len(items) * width, len(items) + (len(items) - len(entries)) * width)
    return fixed + min(_entry_bits(items), _entry_bits(entries) + codes)


def _entry_bits(items: pa.Array) -> int:
    if pa.types.is_binary(items.type):
        sizes = np.diff(arrays.offsets(items))
        return 8 * int(sizes.sum()) + _array_bits(sizes)
    return _array_bits(arrays.values(items, np.uint32 if pa.types.is_float32(items.type) else np.int64))


def _array_bits(values: NDArray[np.integer]) -> int:
    return len(values) and len(values) * (int(values.max()) - int(values.min())).bit_length()
