"""Framed Examples to columns. It takes keys in any order, and checks every length before it uses it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.records import arrays, fields, keys, varint
from shardsmith.records.fields import BROKEN
from shardsmith.records.framing import HEADER
from shardsmith.records.jit import (
    Bytes,
    Int32s,
    Ints,
    IntTable,
    OutBytes,
    OutByteTable,
    OutInt32s,
    OutInt32Table,
    OutInts,
    OutIntTable,
    inline,
    kernel,
)
from shardsmith.records.machine import copy16, load16, load32, load64, move, prefetch, store8, store32, store64, widen
from shardsmith.records.spans import Spans
from shardsmith.records.wire import BYTES, FIELD_1, FLOAT, INT, Key

# The buffer must go on for this many bytes after its last record, because the decoder loads whole words.
PADDING = 32

_SOUND, _MALFORMED, _WRONG_KIND, _NOT_ONE = range(4)
_PROBLEMS = {
    _MALFORMED: "is not a valid tf.train.Example",
    _WRONG_KIND: "has the wrong kind of list under {key!r}",
    _NOT_ONE: "does not have exactly one value under {key!r}",
}


class MalformedRecord(Exception):
    """A record that cannot be decoded. `row` is its place among those asked for."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


@dataclass(frozen=True, slots=True)
class Column:
    """The values of one key. A missing single value is 0 or empty, and a missing list has no items."""

    present: arrays.Mask
    items: NDArray[Any] | Spans  # int64, float32 or bytes
    bounds: NDArray[np.int32] | None = None  # of each row's items, where rows are lists

    def to_arrow(self) -> pa.Array:
        mask = self.present if self.bounds is None else None
        if isinstance(self.items, Spans):
            items = self.items.to_arrow(pa.binary(), mask)
        else:
            items = arrays.from_values(pa.from_numpy_dtype(self.items.dtype), self.items, mask)
        return items if self.bounds is None else arrays.from_items(self.bounds, items, self.present)


class Decoder:
    """Decodes the given keys and passes over all others. Threads may share one."""

    def __init__(self, wanted: Sequence[Key]) -> None:
        self._keys = wanted
        self._lookup = keys.build(wanted)

    def decode(self, data: NDArray[np.uint8], starts: NDArray[np.int64]) -> list[Column]:
        """Returns a column for each key, from the records that begin at `starts`. None refers to `data`."""
        n = len(starts)
        if (total := _payload_size(data, starts)) < 0:
            raise MalformedRecord(-1 - total, "does not lie within its buffer")
        if total >= 1 << 31:
            raise OverflowError("a batch holds more than 2 GiB of records")
        # Rows of a power of two in length would all compete for the same lines of the cache.
        shape = (len(self._keys), (n + 127) // 128 * 128 + 16)
        present, values, sizes = np.zeros(shape, np.uint8), np.zeros(shape, np.int64), np.zeros(shape, np.int32)
        heap = np.empty(total + 16, np.uint8)
        problem, row, column, used = _decode(data, starts, *self._lookup, present, values, sizes, heap)
        if problem:
            name = self._keys[column].name if column >= 0 else None
            raise MalformedRecord(row, _PROBLEMS[problem].format(key=name))
        heap = heap[:used]

        columns = []
        for key, mask, value, size in zip(self._keys, present.view(np.bool_), values, sizes, strict=True):
            if key.many:
                columns.append(Column(mask[:n], *_lists(heap, value[:n], size[:n], key.kind)))
            elif key.kind == BYTES:
                columns.append(Column(mask[:n], Spans(heap, value.view(np.int32)[:n], size[:n])))
            else:
                columns.append(Column(mask[:n], value[:n] if key.kind == INT else value.view(np.float32)[:n]))
        return columns


def _lists(
    heap: NDArray[np.uint8], starts: NDArray[np.int64], sizes: NDArray[np.int32], kind: int
) -> tuple[NDArray[Any] | Spans, NDArray[np.int32]]:
    room = int(sizes.sum()) // {INT: 1, BYTES: 2, FLOAT: 4}[kind]
    items, item_sizes = np.empty(room, np.int64), np.empty(room if kind == BYTES else 0, np.int32)
    bounds = np.zeros(len(starts) + 1, np.int32)
    if (row := _decode_lists(heap, starts, sizes, kind, items, item_sizes, bounds)) >= 0:
        raise MalformedRecord(row, _PROBLEMS[_MALFORMED])
    items = items[: bounds[-1]]
    if kind == BYTES:
        return Spans(heap, items.astype(np.int32), item_sizes[: bounds[-1]]), bounds
    return (items if kind == INT else items.astype(np.uint32).view(np.float32)), bounds


@kernel
def _payload_size(data: Bytes, starts: Ints) -> int:
    """Returns the size of all payloads, or -1 - i if record i and its padding do not lie within `data`."""
    total = 0
    for i in range(len(starts)):
        room = len(data) - PADDING - HEADER - starts[i]
        if starts[i] < 0 or room < 0 or not 0 <= load64(data, starts[i]) <= room:
            return -1 - i
        total += load64(data, starts[i])
    return total


@kernel
def _decode(
    data: Bytes,
    starts: Ints,
    table: IntTable,
    slots: Int32s,
    names: Bytes,
    present: OutByteTable,
    values: OutIntTable,
    sizes: OutInt32Table,
    heap: OutBytes,
) -> tuple[int, int, int, int]:
    """Fills the three tables, [column, row]. Returns a problem with its row and column, and the heap used.

    A float's bits and the heap offset of some bytes take 4 bytes each of their row of `values`. A list is
    copied to the heap as it is, for `_decode_lists`.
    """
    used = 0
    stride = present.shape[1]
    for row in range(len(starts)):
        # Shuffled records are far apart, so the next is fetched bit by bit while this one is decoded.
        ahead = starts[min(row + 2, len(starts) - 1)] - starts[row]
        prefetch(data, starts[row] + ahead)
        outer = starts[row] + HEADER
        outer_end = outer + load64(data, starts[row])
        while outer < outer_end:
            tag, at, outer = fields.next_field(data, outer, outer_end)
            if tag == BROKEN:
                return _MALFORMED, row, -1, used
            while tag == FIELD_1 and at < outer:
                prefetch(data, at + ahead + 32)
                kind, key, key_size, start, end, at = _next_entry(data, at, outer)
                if kind == BROKEN:
                    return _MALFORMED, row, -1, used
                column = keys.find(table, slots, names, data, key, key_size) if kind else -1
                if column < 0:
                    continue
                if kind != table[column, keys.KIND]:
                    return _WRONG_KIND, row, column, used
                cell = column * stride + row
                half = 8 * column * stride + 4 * row
                store8(present, cell, 1)
                if table[column, keys.MANY]:
                    store64(values, 8 * cell, used)
                    store32(sizes, 4 * cell, end - start)
                    move(heap, used, data, start, end - start)
                    used += end - start
                    continue
                count, value, size = _short_value(data, start, end, kind)
                if count == 0:
                    item, item_size = values[column, row : row + 1], sizes[column, row : row + 1]
                    before = item[0]  # half of it may belong to other rows
                    count = fields.read_items(data, start, end, kind, item, item_size, 0)
                    value, size, item[0] = item[0], widen(item_size[0]), before
                    if count != 1:
                        return (_MALFORMED if count == BROKEN else _NOT_ONE), row, column, used
                if kind == INT:
                    store64(values, 8 * cell, value)
                elif kind == FLOAT:
                    store32(values, half, value)
                else:
                    store32(values, half, used)
                    store32(sizes, 4 * cell, size)
                    if size <= 16:
                        copy16(heap, used, data, value)
                    else:
                        move(heap, used, data, value, size)
                    used += size
    return _SOUND, 0, -1, used


@inline
def _next_entry(data: Bytes, at: int, end: int) -> tuple[int, int, int, int, int, int]:
    """Returns an entry's kind, its key's start and size, its list's start and end, and its own end.

    The short form is `0A n 0A k key 12 n kind n list`, where each size is one byte.
    """
    head = load32(data, at)
    size, key_size = (head >> 8) & 0xFF, head >> 24
    list_size = size - key_size - 6
    if (head & 0x80FF80FF) == 0x000A000A and list_size >= 0 and at + 2 + size <= end:
        tail = load32(data, at + 4 + key_size)
        kind = (tail >> 16) & 0xFF
        is_list = (kind == BYTES) | (kind == FLOAT) | (kind == INT)
        if is_list and (tail & 0xFF00FFFF) == 0x0212 + list_size * 0x01000100:
            return kind, at + 4, key_size, at + 8 + key_size, at + 2 + size, at + 2 + size
    tag, start, at = fields.next_field(data, at, end)
    if tag != FIELD_1:
        return (BROKEN if tag == BROKEN else 0), 0, 0, 0, 0, at
    kind, key, key_end, items, items_end = fields.split_entry(data, start, at)
    return kind, key, key_end - key, items, items_end, at


@inline
def _short_value(data: Bytes, start: int, end: int, kind: int) -> tuple[int, int, int]:
    """Reads the list `0A n value` as `fields.read_items` would. Returns 1, item and size, or else zeros."""
    size = end - start - 2
    if 0 <= size < 128 and load16(data, start) == FIELD_1 + (size << 8):
        if kind == BYTES:
            return 1, start + 2, size
        if kind == FLOAT:
            return int(size == 4), load32(data, start + 2), 0
        value, taken = varint.from_word(load64(data, start + 2))
        return int((taken == size) & (size <= 8)), value, 0
    return 0, 0, 0


@kernel
def _decode_lists(
    heap: Bytes, starts: Ints, sizes: Int32s, kind: int, items: OutInts, item_sizes: OutInt32s, bounds: OutInt32s
) -> int:
    """Reads one list a row. Returns the first row that is malformed, or -1."""
    count = 0
    for row in range(len(starts)):
        count = fields.read_items(heap, starts[row], starts[row] + sizes[row], kind, items, item_sizes, count)
        if count == BROKEN:
            return row
        bounds[row + 1] = count
    return -1
