"""The general decoder: one record at a time, with keys in any order and entries of any size.

It fills three tables, [column, row]: `present`, `values` and `sizes`. A float's bits and the heap offset of
some bytes take only 4 bytes each of their row of `values`. A list is copied to the heap as it is, for `lists`.
"""

from shardsmith.kernels import lanes
from shardsmith.kernels.jit import (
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
from shardsmith.kernels.machine import (
    bytes_above,
    copy16,
    load8,
    load16,
    load32,
    load64,
    move,
    opaque,
    prefetch,
    shift_right,
    store8,
    store32,
    store64,
    trailing_zeros,
    widen,
)
from shardsmith.records import fields, keys, varint
from shardsmith.records.fields import BROKEN
from shardsmith.records.framing import HEADER
from shardsmith.records.wire import BYTES, FIELD_1, FLOAT, INT

SOUND, MALFORMED, WRONG_KIND, NOT_ONE = range(4)


@kernel
def records(
    data: Bytes,
    starts: Ints,
    rows: Ints,
    table: IntTable,
    slots: Int32s,
    names: Bytes,
    present: OutByteTable,
    values: OutIntTable,
    sizes: OutInt32Table,
    heap: OutBytes,
    used: int,
) -> tuple[int, int, int, int]:
    """Decodes `rows`, whose cells must be zero. Returns a problem with its row and column, and the heap used."""
    stride = present.shape[1]
    for i in range(len(rows)):
        row = rows[i]
        # Shuffled records are far apart, so a later one is fetched bit by bit while this one is decoded.
        ahead = starts[rows[min(i + 3, len(rows) - 1)]] - starts[row]
        for line in range(0, 192, 64):
            prefetch(data, starts[row] + ahead + line)
        outer = starts[row] + HEADER
        outer_end = outer + load64(data, starts[row])
        while outer < outer_end:
            tag, at, outer = fields.next_field(data, outer, outer_end)
            if tag == BROKEN:
                return MALFORMED, row, -1, used
            while tag == FIELD_1 and at < outer:
                prefetch(data, at + ahead + 32)
                kind, key, key_size, start, end, at = _next_entry(data, at, outer)
                if kind == BROKEN:
                    return MALFORMED, row, -1, used
                column = keys.find(table, slots, names, data, key, key_size) if kind else -1
                if column < 0:
                    continue
                if kind != table[column, keys.KIND]:
                    return WRONG_KIND, row, column, used
                cell = column * stride + row
                half = 8 * column * stride + 4 * row
                store8(present, cell, 1)
                if table[column, keys.MANY]:
                    store64(values, 8 * cell, used)
                    store32(sizes, 4 * cell, end - start)
                    lanes.copy(heap, used, data, start, end - start, data, start + ahead + 64)
                    used += end - start
                    continue
                count, value, size = _short_value(data, start, end, kind)
                if count == 0:
                    item, item_size = values[column, row : row + 1], sizes[column, row : row + 1]
                    before = item[0]  # half of it may belong to other rows
                    count = fields.read_items(data, start, end, kind, item, item_size, 0)
                    value, size, item[0] = item[0], widen(item_size[0]), before
                    if count != 1:
                        return (MALFORMED if count == BROKEN else NOT_ONE), row, column, used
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
                        lanes.copy(heap, used, data, value, size, data, value + ahead + 64)
                    used += size
    return SOUND, 0, -1, used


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
    if kind == BYTES and 128 < size <= 1 << 14:
        is_one = load32(data, start) & 0xFFFFFF == FIELD_1 | ((size - 1) & 0x7F | 0x80) << 8 | (size - 1) >> 7 << 16
        return int(is_one), start + 3, size - 1
    if 0 <= size < 128 and load16(data, start) == FIELD_1 + (size << 8):
        if kind == BYTES:
            return 1, start + 2, size
        if kind == FLOAT:
            return int(size == 4), load32(data, start + 2), 0
        value, taken = varint.from_word(load64(data, start + 2))
        return int((taken == size) & (size <= 8)), value, 0
    return 0, 0, 0


@inline
def _packed_run(heap: Bytes, at: int, end: int) -> int:
    """Returns where the values of the list `0A size values` start, or BROKEN for any other list."""
    size, taken = varint.from_word(load64(heap, at + 1))
    if end - at < 3 or load8(heap, at) != FIELD_1 or taken > 5 or at + 1 + taken + size != end:
        return BROKEN
    return at + 1 + taken


@kernel
def packed_floats(heap: Bytes, starts: Ints, sizes: Int32s, items: OutBytes, bounds: OutInt32s) -> bool:
    """Copies one list a row, where each is empty or one packed run. `items` has room for the sum of `sizes`."""
    used = 0
    for row in range(len(starts)):
        if sizes[row]:
            end = starts[row] + sizes[row]
            at = _packed_run(heap, starts[row], end)
            if at == BROKEN or (end - at) & 3:
                return False
            move(items, used, heap, at, end - at)
            used += end - at
        bounds[row + 1] = used >> 2
    return True


@inline
def _small_ints(heap: Bytes, at: int, end: int, items: OutInts, count: int) -> int:
    """Reads one packed run of varints of up to 4 bytes, and returns the new count, or BROKEN for anything else.

    Their ends are found 64 bytes at a time, so that none has to wait for the one before.
    """
    at = _packed_run(heap, at, end)
    if at == BROKEN or count + end - at > len(items) or end + 64 > len(heap):
        return BROKEN
    while at < end:
        goes_on = opaque(bytes_above(heap, at, 0x7F))
        within = shift_right(-1, 64 - min(end - at, 64))
        ends, block, two = ~goes_on & within, at, goes_on & (goes_on << 1)
        if ends == 0 or two & (two << 2) & within:
            return BROKEN
        while ends:
            stop = block + trailing_zeros(ends) + 1
            ends &= ends - 1
            word = load32(heap, at) & (0x7F7F7F7F >> (32 - 8 * (stop - at)))
            word = (word & 0x007F007F) | ((word & 0x7F007F00) >> 1)
            store64(items, 8 * count, (word & 0x3FFF) | ((word & 0x3FFF0000) >> 2))
            at, count = stop, count + 1
    return count


@kernel
def lists(
    heap: Bytes, starts: Ints, sizes: Int32s, kind: int, items: OutInts, item_sizes: OutInt32s, bounds: OutInt32s
) -> int:
    """Reads one list a row. Returns the first row that is malformed, or -1."""
    count = 0
    for row in range(len(starts)):
        at, end = starts[row], starts[row] + sizes[row]
        more = _small_ints(heap, at, end, items, count) if kind == INT else BROKEN
        count = fields.read_items(heap, at, end, kind, items, item_sizes, count) if more == BROKEN else more
        if count == BROKEN:
            return row
        bounds[row + 1] = count
    return -1
