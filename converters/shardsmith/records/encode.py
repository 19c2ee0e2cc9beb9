"""Arrow columns to framed Examples, in one pass that writes framing, Example and CRC together.

The bytes are canonical protobuf: numbers are packed and every size is as short as it can be. `wire` has
the layout.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.records import arrays, varint
from shardsmith.records.framing import FOOTER, HEADER, close_frame
from shardsmith.records.jit import Bytes, Ints, IntTable, OutBytes, OutInts, inline, kernel, outline
from shardsmith.records.machine import copy16, load8, load32, load64, move, store8, store32, store64
from shardsmith.records.wire import BYTES, FIELD_1, FIELD_2, FLOAT, INT, Key

# The kernel sees each column as one row of a table, with these fields. Five of them are addresses.
_KIND, _KEY_AT, _KEY_SIZE, _SHORT, _PRESENT, _VALUES, _BOUNDS, _HEAP_SIZE, _ROWS = range(9)
_FIELDS = 9

_ITEM_TYPES = {INT: pa.int64(), FLOAT: pa.float32(), BYTES: pa.binary()}
_ITEM_BOUND = {INT: 10, FLOAT: 4, BYTES: 6}  # what one item adds at most, beyond its own bytes
_ENTRY_BOUND = 24  # four tags, each with a size
_RECORD_BOUND = HEADER + 6 + FOOTER
_OVERRUN = 256  # the short forms write whole words, and write a missing value before they take it back


class Encoder:
    """Encodes batches that have one column for each key: int64, float32 or binary, or lists of those."""

    def __init__(self, keys: Sequence[Key]) -> None:
        self._keys = keys
        self._table = np.zeros((len(keys), _FIELDS), np.int64)
        text = bytearray()
        for row, key in zip(self._table, keys, strict=True):
            name = key.name.encode()
            # The longest value with which every size in the entry still takes one byte.
            short = -1 if key.many else 127 - 8 - len(name)
            row[:_PRESENT] = key.kind, len(text) + 4, len(name), short
            text += bytes([FIELD_1, 0, FIELD_1, len(name) & 0x7F]) + name
        self._text = np.frombuffer(bytes(text) + bytes(16), np.uint8)
        self._out = np.empty(0, np.uint8)
        self._held: list[NDArray[Any]] = []
        self._length = self._bound = 0

    def bind(self, columns: Sequence[pa.Array], length: int) -> None:
        """Takes the batch that the next calls of `encode` draw rows from. A list holds no nulls."""
        self._held.clear()
        self._length = length
        self._bound = length * _RECORD_BOUND + _OVERRUN
        for row, key, column in zip(self._table, self._keys, columns, strict=True):
            items = column.values if key.many else column
            if items.type != _ITEM_TYPES[key.kind] or len(column) != length:
                raise TypeError(f"{key.name}: cannot encode {len(column)} values of {column.type}")
            row[_PRESENT] = self._address(arrays.present(column))
            row[_ROWS] = self._address(arrays.offsets(column)) if key.many else 0
            if key.kind == BYTES:
                heap, bounds = arrays.heap(items), arrays.offsets(items)
                row[_VALUES : _HEAP_SIZE + 1] = self._address(heap), self._address(bounds), len(heap)
                self._bound += int(bounds[-1] - bounds[0])
            else:
                row[_VALUES] = self._address(arrays.values(items, np.int64 if key.kind == INT else np.float32))
            self._bound += length * (_ENTRY_BOUND + 6 + int(row[_KEY_SIZE])) + len(items) * _ITEM_BOUND[key.kind]

    def encode(self, rows: NDArray[np.int64]) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """Returns the records of `rows`, which ascend, and the end of each. The next call reuses the bytes."""
        if len(rows) and (rows[0] < 0 or rows[-1] >= self._length or (np.diff(rows) <= 0).any()):
            raise IndexError("rows must ascend within the batch")
        if len(self._out) < self._bound:
            self._out = np.empty(self._bound + self._bound // 8, np.uint8)
        ends = np.empty(len(rows), np.int64)
        return self._out[: _encode(self._table, self._text, rows, self._out, ends)], ends

    def _address(self, array: NDArray[Any]) -> int:
        self._held.append(array)
        address: int = array.__array_interface__["data"][0]
        return address


@kernel
def _encode(table: IntTable, text: Bytes, rows: Ints, out: OutBytes, ends: OutInts) -> int:
    at = 0
    width = 1  # of the size of Features; each record guesses that it is like the one before
    for i in range(len(rows)):
        start = at
        body = at = start + HEADER + 1 + width
        for column in range(len(table)):
            at = _put_entry(table[column], text, rows[i], out, at)
        size = at - body
        if varint.size_of(size) != width:
            width = varint.size_of(size)
            move(out, start + HEADER + 1 + width, out, body, size)
        store8(out, start + HEADER, FIELD_1)
        at = close_frame(out, start, varint.put_exactly(out, start + HEADER + 1, size) + size)
        ends[i] = at
    return at


@inline
def _put_entry(column: Ints, text: Bytes, row: int, out: OutBytes, at: int) -> int:
    """Writes `0A n 0A k key 12 n kind n 0A n value`, where each size is one byte, or else the long form.

    A missing value is written too, and then taken back: that costs less than a mispredicted branch.
    """
    present = load8(column[_PRESENT], row)
    kind, key_size = column[_KIND], column[_KEY_SIZE]
    start = size = 0
    if kind == BYTES and column[_SHORT] >= 0:
        start = load32(column[_BOUNDS], 4 * row)
        size = load32(column[_BOUNDS], 4 * row + 4) - start
    if max(size, 10) > column[_SHORT]:
        return _put_long_entry(column, text, row, out, at) if present else at

    copied = 0
    while copied < key_size + 4:
        copy16(out, at + copied, text, column[_KEY_AT] - 4 + copied)
        copied += 16
    value = at + key_size + 10
    if kind == BYTES:
        if size <= 16 and start + 16 <= column[_HEAP_SIZE]:
            copy16(out, value, column[_VALUES], start)
        else:
            move(out, value, column[_VALUES], start, size)
    elif kind == INT:
        size = varint.put(out, value, load64(column[_VALUES], 8 * row)) - value
    else:
        size = 4
        store32(out, value, load32(column[_VALUES], 4 * row))
    # The word ends where the value starts, so its first two bytes are the last before the sizes.
    kept = load64(text, column[_KEY_AT] + key_size - 2) & 0xFFFF
    sizes = (0x000A02000412 + (kind << 16) + size * 0x010001000100) << 16
    store64(out, value - 8, kept | sizes)
    store8(out, at + 1, key_size + size + 8)
    return at + ((key_size + size + 10) & -present)


@outline
def _put_long_entry(column: Ints, text: Bytes, row: int, out: OutBytes, at: int) -> int:
    """Writes an entry of any size, with one value or a list."""
    first, last = row, row + 1
    if column[_ROWS]:
        first, last = load32(column[_ROWS], 4 * row), load32(column[_ROWS], 4 * row + 4)
    kind, key_size = column[_KIND], column[_KEY_SIZE]
    items = _items_size(column, first, last)
    packed = kind != BYTES and last > first
    list_size = _field_size(items) if packed else items

    at = _put_field(out, at, FIELD_1, _field_size(key_size) + _field_size(_field_size(list_size)))
    at = _put_field(out, at, FIELD_1, key_size)
    move(out, at, text, column[_KEY_AT], key_size)
    at = _put_field(out, at + key_size, FIELD_2, _field_size(list_size))
    at = _put_field(out, at, kind, list_size)
    if packed:
        at = _put_field(out, at, FIELD_1, items)
    if kind == FLOAT:
        move(out, at, column[_VALUES], 4 * first, items)
        return at + items
    for i in range(first, last):
        if kind == INT:
            at = varint.put(out, at, load64(column[_VALUES], 8 * i))
        else:
            start = load32(column[_BOUNDS], 4 * i)
            size = load32(column[_BOUNDS], 4 * i + 4) - start
            at = _put_field(out, at, FIELD_1, size)
            move(out, at, column[_VALUES], start, size)
            at += size
    return at


@inline
def _items_size(column: Ints, first: int, last: int) -> int:
    if column[_KIND] == FLOAT:
        return 4 * (last - first)
    total = 0
    for i in range(first, last):
        if column[_KIND] == INT:
            total += varint.size_of(load64(column[_VALUES], 8 * i))
        else:
            total += _field_size(load32(column[_BOUNDS], 4 * i + 4) - load32(column[_BOUNDS], 4 * i))
    return total


@inline
def _field_size(size: int) -> int:
    return 1 + varint.size_of(size) + size


@inline
def _put_field(out: OutBytes, at: int, tag: int, size: int) -> int:
    store8(out, at, tag)
    return varint.put_exactly(out, at + 1, size)
