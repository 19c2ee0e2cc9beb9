"""Arrow columns to framed Examples.

A tile of rows is written column by column, each row into a slot of its own, which keeps every loop to one
type and a few instructions. Each slot is then framed, checksummed and moved out while it is still in the cache.

The bytes are canonical protobuf: numbers are packed and every size is as short as it can be. `wire` has
the layout.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import arrays
from shardsmith.kernels.jit import Bytes, Ints, IntTable, OutBytes, OutInts, OutIntTable, inline, kernel, outline
from shardsmith.kernels.machine import (
    copy16,
    load8,
    load32,
    load64,
    move,
    prefetch,
    shift_right,
    store8,
    store32,
    store64,
)
from shardsmith.records import varint
from shardsmith.records.framing import HEADER, put_footers, put_header
from shardsmith.records.wire import BYTES, FIELD_1, FIELD_2, FLOAT, INT, SHORT_KEY, SIZES, Key, short_form

# The kernel sees each column as one row of a table, with these fields. From _PRESENT on, all but one are addresses.
_KIND, _KEY_AT, _KEY_SIZE, _IS_SHORT, _PRESENT, _VALUES, _BOUNDS, _HEAP_SIZE, _ROWS = range(9)
_FIELDS = 9

_ITEM_TYPES = {INT: pa.int64(), FLOAT: pa.float32(), BYTES: pa.binary()}
_ENTRY_BOUND = 30  # four tags with their sizes, and a fifth for the packed numbers
_ITEM_BOUND = 10  # a varint, or the tag and size of some bytes
_OVERRUN = 160  # the short form writes whole words, and writes a missing value before it takes it back
_SHORT_VALUE = 127 - 8 - SHORT_KEY
_TILE_ROWS = 32
_TILE_BYTES = 1 << 18


class Encoder:
    """Encodes batches that have one column for each key: int64, float32 or binary, or lists of those."""

    def __init__(self, keys: Sequence[Key]) -> None:
        self._keys = keys
        self._table = np.zeros((len(keys), _FIELDS), np.int64)
        text = bytearray()
        for row, key in zip(self._table, keys, strict=True):
            name = key.name.encode()
            row[:_PRESENT] = key.kind, len(text) + 4, len(name), not key.many and len(name) <= SHORT_KEY
            text += short_form(key)
        self._text = np.frombuffer(bytes(text) + bytes(64), np.uint8)
        self._out = self._slots = np.empty(0, np.uint8)
        self._cursors = np.empty((2, _TILE_ROWS), np.int64)
        self._held: list[NDArray[Any]] = []
        self._room = np.empty(0, np.int64)

    def bind(self, columns: Sequence[pa.Array], length: int) -> None:
        """Takes the batch that the next calls of `encode` draw rows from. A list holds no nulls."""
        self._held.clear()
        for row, key, column in zip(self._table, self._keys, columns, strict=True):
            items = column.values if key.many else column
            if items.type != _ITEM_TYPES[key.kind] or len(column) != length:
                raise TypeError(f"{key.name}: cannot encode {len(column)} values of {column.type}")
            row[_PRESENT] = self._address(arrays.present(column))
            if key.many:
                row[_ROWS] = self._address(arrays.offsets(column))
            if key.kind == BYTES:
                heap, bounds = arrays.heap(items), arrays.offsets(items)
                row[_VALUES : _HEAP_SIZE + 1] = self._address(heap), self._address(bounds), len(heap)
            else:
                row[_VALUES] = self._address(arrays.values(items, np.int64 if key.kind == INT else np.float32))
        self._room = np.empty(length, np.int64)
        _measure(self._table, self._room)
        if len(self._slots) < (slots := _TILE_BYTES + int(self._room.max(initial=0))):
            self._slots = np.empty(slots, np.uint8)

    def encode(self, rows: NDArray[np.int64]) -> Iterator[tuple[NDArray[np.uint8], NDArray[np.int64]]]:
        """Yields the records of `rows` with the end of each, in parts that fit the cache and share one buffer."""
        if len(rows) and (rows.min() < 0 or rows.max() >= len(self._room)):
            raise IndexError("rows must lie within the batch")
        if len(self._out) < (size := len(self._slots) + 3 * _TILE_BYTES):
            self._out = np.empty(size, np.uint8)
        ends = np.empty(len(rows), np.int64)
        while len(rows):
            count = _encode(self._table, self._text, self._room, rows, self._slots, self._cursors, self._out, ends)
            yield self._out[: ends[count - 1]], ends[:count]
            rows, ends = rows[count:], ends[count:]

    def _address(self, array: NDArray[Any]) -> int:
        self._held.append(array)
        return int(array.ctypes.data)


@kernel
def _measure(table: IntTable, room: OutInts) -> None:
    """Gives each row a size that neither its slot nor its framed record can pass."""
    fixed = _OVERRUN
    for column in range(len(table)):
        fixed += _ENTRY_BOUND + _ITEM_BOUND + table[column, _KEY_SIZE]
    for row in range(len(room)):
        room[row] = fixed
    for column in range(len(table)):
        lists, bounds = table[column, _ROWS], table[column, _BOUNDS]
        if lists:
            for row in range(len(room)):
                first, last = load32(lists, 4 * row), load32(lists, 4 * row + 4)
                room[row] += (last - first) * _ITEM_BOUND
                if bounds:
                    room[row] += load32(bounds, 4 * last) - load32(bounds, 4 * first)
        elif bounds:
            for row in range(len(room)):
                room[row] += load32(bounds, 4 * row + 4) - load32(bounds, 4 * row)


@kernel
def _encode(
    table: IntTable,
    text: Bytes,
    room: Ints,
    rows: Ints,
    slots: OutBytes,
    cursors: OutIntTable,
    out: OutBytes,
    ends: OutInts,
) -> int:
    """Encodes tiles for as long as `out` has room for another, and returns how many rows that was."""
    done = at = 0
    firsts, lasts = cursors[0], cursors[1]
    while done < len(rows) and at + len(slots) <= len(out):
        count = used = 0
        while count < min(_TILE_ROWS, len(rows) - done) and used < _TILE_BYTES:
            firsts[count] = lasts[count] = used
            used += room[rows[done + count]]
            count += 1
        tile = rows[done : done + count]
        for column in range(len(table)):
            if not table[column, _IS_SHORT]:
                _put_long_entries(table[column], text, tile, slots, lasts)
            elif table[column, _KIND] == BYTES:
                _put_strings(table[column], text, tile, slots, lasts)
            else:
                _put_numbers(table[column], text, tile, slots, lasts)
        for i in range(count):
            size = lasts[i] - firsts[i]
            body = varint.put_field(out, at + HEADER, FIELD_1, size)
            move(out, body, slots, firsts[i], size)
            firsts[i] = at
            at = ends[done + i] = put_header(out, at, body + size - at - HEADER)
        put_footers(out, firsts[:count])
        done += count
    return done


@inline
def _short_form(column: Ints, text: Bytes) -> tuple[int, int, int]:
    """Returns where `0A n 0A k key` lies in `text`, where the value starts, and the word before that."""
    head, value = column[_KEY_AT] - 4, column[_KEY_SIZE] + 10
    return head, value, load64(text, head + value - 8)


@inline
def _put_head(slots: OutBytes, at: int, text: Bytes, head: int, value: int, word: int, size: int) -> None:
    """Writes `0A n 0A k key 12 n kind n 0A n`, for a value of `size` bytes that starts `value` bytes on."""
    copy16(slots, at, text, head)
    if value > 24:
        copy16(slots, at + 16, text, head + 16)
        copy16(slots, at + 32, text, head + 32)
        copy16(slots, at + 48, text, head + 48)
    store64(slots, at + value - 8, word + size * SIZES)
    store8(slots, at + 1, value + size - 2)


@inline
def _fetch_ahead(base: int, first: int, last: int) -> None:
    """Asks for the part of a column that the next tile will want. The processor cannot foresee so many streams."""
    for at in range(last + 64, last + 64 + min(last - first, 2048), 64):
        prefetch(base, at)


@outline
def _put_strings(column: Ints, text: Bytes, tile: Ints, slots: OutBytes, cursors: OutInts) -> None:
    """A missing value is written too, and then taken back: that costs less than a mispredicted branch."""
    head, value, word = _short_form(column, text)
    present, heap, bounds, last_start = column[_PRESENT], column[_VALUES], column[_BOUNDS], column[_HEAP_SIZE] - 16
    _fetch_ahead(bounds, 4 * tile[0], 4 * tile[-1])
    _fetch_ahead(heap, load32(bounds, 4 * tile[0]), load32(bounds, 4 * tile[-1]))
    for i in range(len(tile)):
        row, at = tile[i], cursors[i]
        start = load32(bounds, 4 * row)
        size = load32(bounds, 4 * row + 4) - start
        _put_head(slots, at, text, head, value, word, size & 0x3F)
        if size <= 16 and start <= last_start:
            copy16(slots, at + value, heap, start)
        elif size <= _SHORT_VALUE:
            move(slots, at + value, heap, start, size)
        else:
            _put_long_entries(column, text, tile[i : i + 1], slots, cursors[i : i + 1])
            continue
        cursors[i] = at + (value + size) * load8(present, row)


@outline
def _put_numbers(column: Ints, text: Bytes, tile: Ints, slots: OutBytes, cursors: OutInts) -> None:
    head, value, word = _short_form(column, text)
    present, values, is_float = column[_PRESENT], column[_VALUES], column[_KIND] == FLOAT
    _fetch_ahead(values, tile[0] * (4 if is_float else 8), tile[-1] * (4 if is_float else 8))
    for i in range(len(tile)):
        row, at = tile[i], cursors[i]
        if is_float:
            bits, size = load32(values, 4 * row), 4
        else:
            bits, size = varint.to_word(load64(values, 8 * row))
        _put_head(slots, at, text, head, value, word, size)
        store64(slots, at + value, bits)
        if size > 8:
            varint.put(slots, at + value, load64(values, 8 * row))
        cursors[i] = at + (value + size) * load8(present, row)


@outline
def _put_long_entries(column: Ints, text: Bytes, tile: Ints, slots: OutBytes, cursors: OutInts) -> None:
    for i in range(len(tile)):
        if load8(column[_PRESENT], tile[i]):
            cursors[i] = _put_long_entry(column, text, tile[i], slots, cursors[i])


@inline
def _put_long_entry(column: Ints, text: Bytes, row: int, out: OutBytes, at: int) -> int:
    """Writes an entry of any size, with one value or a list."""
    first, last = row, row + 1
    if column[_ROWS]:
        first, last = load32(column[_ROWS], 4 * row), load32(column[_ROWS], 4 * row + 4)
    kind, key_size = column[_KIND], column[_KEY_SIZE]
    # Varints are written past the most that can come before them, which tells their size, and then moved up.
    ahead = at + _ENTRY_BOUND + key_size
    items = _put_varints(column[_VALUES], first, last, out, ahead) if kind == INT else _items_size(column, first, last)
    packed = kind != BYTES and last > first
    list_size = varint.field_size(items) if packed else items

    at = varint.put_field(
        out, at, FIELD_1, varint.field_size(key_size) + varint.field_size(varint.field_size(list_size))
    )
    at = varint.put_field(out, at, FIELD_1, key_size)
    move(out, at, text, column[_KEY_AT], key_size)
    at = varint.put_field(out, at + key_size, FIELD_2, varint.field_size(list_size))
    at = varint.put_field(out, at, kind, list_size)
    if packed:
        at = varint.put_field(out, at, FIELD_1, items)
    if kind == INT:
        move(out, at, out, ahead, items)
    elif kind == FLOAT:
        move(out, at, column[_VALUES], 4 * first, items)
    else:
        _put_items(column, first, last, out, at)
    return at + items


@inline
def _put_varints(values: int, first: int, last: int, out: OutBytes, start: int) -> int:
    at = start
    for i in range(first, last):
        value = load64(values, 8 * i)
        if shift_right(value, 21) == 0:
            two, three = int(value > 0x7F), int(value > 0x3FFF)
            value += value & 0x1FFF80
            store32(out, at, (value + (value & 0x3F8000)) | (two << 7) | (three << 15))
            at += 1 + two + three
        else:
            at = varint.put(out, at, value)
    return at - start


@inline
def _put_items(column: Ints, first: int, last: int, out: OutBytes, at: int) -> None:
    for i in range(first, last):
        start = load32(column[_BOUNDS], 4 * i)
        size = load32(column[_BOUNDS], 4 * i + 4) - start
        at = varint.put_field(out, at, FIELD_1, size)
        move(out, at, column[_VALUES], start, size)
        at += size


@inline
def _items_size(column: Ints, first: int, last: int) -> int:
    if column[_KIND] == FLOAT:
        return 4 * (last - first)
    total = 0
    for i in range(first, last):
        total += varint.field_size(load32(column[_BOUNDS], 4 * i + 4) - load32(column[_BOUNDS], 4 * i))
    return total
