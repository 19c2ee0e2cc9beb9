"""Fills in the keys that a packed shard lacks, because their columns were added to the dataset after it was written."""

import functools
import struct

import numpy as np
from numpy.typing import NDArray

from shardsmith.layouts.packed import unpack
from shardsmith.records import wire


def missing_cell(key: wire.Key, rows: int) -> bytes:
    """Returns the value of a key in a block in which no row has it.

    Its bitmap of missing rows has no bits and a base of 1. Every other bit array is empty.
    """
    return struct.pack("<QQ", rows | 1 << 40, 1) + bytes(8 * (3 + key.many))


def _field(tag: int, content: bytes) -> bytes:
    size = len(content)  # which two bytes hold, because the length of a name is limited
    return bytes([tag, size] if size < 128 else [tag, size & 127 | 128, size >> 7]) + content


@functools.lru_cache(64)
def _entries(keys: tuple[wire.Key, ...], rows: int) -> NDArray[np.uint8]:
    """Returns the entries of an Example for keys that no row has."""

    def entry(key: wire.Key) -> bytes:
        feature = _field(wire.BYTES, _field(wire.FIELD_1, missing_cell(key, rows)))
        return _field(wire.FIELD_1, _field(wire.FIELD_1, key.name.encode()) + _field(wire.FIELD_2, feature))

    return np.frombuffer(b"".join(map(entry, keys)), np.uint8)


def filled(
    data: NDArray[np.uint8], table: NDArray[np.int64], keys: list[tuple[wire.Key, ...]], spare: int
) -> NDArray[np.uint8]:
    """Returns a copy of some checked blocks, each followed by entries for its `keys`, and then `spare` bytes.

    `table` describes the blocks as `unpack` takes them, and is changed to describe the copy.
    """
    parts, at = [], 0
    for block, own in zip(table, keys, strict=True):
        parts += [data[block[unpack.START] : block[unpack.END]], _entries(own, int(block[unpack.ROWS]))]
        block[unpack.START], at = at, at + len(parts[-2]) + len(parts[-1])
        block[unpack.END] = at
    return np.concatenate([*parts, np.empty(spare, np.uint8)])
