"""Assigns rows to splits by a hash of the seed and their values. docs/format.md defines the hash.

It does not depend on the order of rows or columns, on columns that a row lacks, or on whether a whole
number is stored as an integer or as a decimal.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.records import arrays
from shardsmith.records.hashing import mix
from shardsmith.records.jit import Bytes, Doubles, Int32s, Ints, OutInts, inline, kernel
from shardsmith.records.machine import bits_of, load8, load64, shift_right, widen, wrapping_add


def assign(key: Mapping[str, pa.Array], length: int, shares: Mapping[str, float], seed: int) -> NDArray[np.intp]:
    """Returns for each row the place of its split among the sorted names of `shares`."""
    total = np.zeros(length, np.int64)
    for name, column in key.items():
        salt = int(_words(arrays.from_strings([name]))[0])
        _accumulate(_words(column), arrays.present(column).view(np.uint8), salt, total)
    _finish(total, seed)
    bounds = np.cumsum([shares[name] for name in sorted(shares)])[:-1]
    return np.searchsorted((bounds * 2.0**53).astype(np.int64), total, side="right")


def _words(column: pa.Array) -> NDArray[np.int64]:
    """Returns 64 bits for each value."""
    kind = column.type
    words = np.empty(len(column), np.int64)
    if pa.types.is_list(kind):
        _fold_lists(_words(column.values), arrays.offsets(column), words)
    elif pa.types.is_string(kind) or pa.types.is_binary(kind):
        _fold_bytes(arrays.heap(column), arrays.offsets(column), words)
    elif pa.types.is_floating(kind):
        _fold_decimals(arrays.values(column.cast(pa.float64()), np.float64), words)
    else:
        return arrays.values(column, np.int64).astype(np.int64, copy=False)
    return words


@kernel
def _fold_bytes(data: Bytes, bounds: Int32s, words: OutInts) -> None:
    for row in range(len(words)):
        at, end = widen(bounds[row]), widen(bounds[row + 1])
        word = end - at
        while end - at > 8:
            word = mix(word ^ load64(data, at))
            at += 8
        words[row] = mix(word ^ _last_word(data, at, end))


@inline
def _last_word(data: Bytes, at: int, end: int) -> int:
    if at + 8 <= len(data):
        return load64(data, at) & shift_right(-1, (64 - 8 * (end - at)) & 63) & -int(end > at)
    word = 0
    for i in range(end - at):
        word |= load8(data, at + i) << (8 * i)
    return word


@kernel
def _fold_decimals(values: Doubles, words: OutInts) -> None:
    for row in range(len(words)):
        value = values[row]
        if abs(value) < 2.0**63 and value == np.floor(value):
            words[row] = int(value)
        else:
            words[row] = bits_of(value) if value == value else 0x7FF8 << 48


@kernel
def _fold_lists(items: Ints, bounds: Int32s, words: OutInts) -> None:
    for row in range(len(words)):
        word = 0
        for i in range(bounds[row], bounds[row + 1]):
            word = mix(word ^ items[i])
        words[row] = word


@kernel
def _accumulate(words: Ints, present: Bytes, salt: int, total: OutInts) -> None:
    for row in range(len(total)):
        total[row] = wrapping_add(total[row], mix(words[row] ^ salt) if present[row] else 0)


@kernel
def _finish(total: OutInts, seed: int) -> None:
    for row in range(len(total)):
        total[row] = shift_right(mix(total[row] ^ mix(seed)), 11)
