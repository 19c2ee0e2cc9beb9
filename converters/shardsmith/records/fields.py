"""Walks protobuf fields of any size and order, checking each length against the message around it."""

from shardsmith.kernels.jit import Bytes, OutInt32s, OutInts, inline, outline
from shardsmith.kernels.machine import load32, load64
from shardsmith.records import varint
from shardsmith.records.wire import BYTES, FIELD_1, FIELD_2, FLOAT, INT

BROKEN = -1
_UNPACKED_INT = 0x08
_UNPACKED_FLOAT = 0x0D


@outline
def next_field(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """Returns the tag of the field at `at`, and the start and end of its contents. The tag may be BROKEN."""
    tag, at = varint.get(data, at, end)
    if at < 0 or tag < 8 or tag > 0xFFFFFFFF:
        return BROKEN, 0, 0
    form = tag & 7
    if form == 0:
        size = varint.get(data, at, end)[1] - at
    elif form == 2:
        size, at = varint.get(data, at, end)
    else:
        size = 8 if form == 1 else 4 if form == 5 else -1
    if at < 0 or size < 0 or size > end - at:
        return BROKEN, 0, 0
    return tag, at, at + size


@outline
def split_entry(data: Bytes, at: int, end: int) -> tuple[int, int, int, int, int]:
    """Returns an entry's kind, the start and end of its key, and those of its list.

    The kind is 0 for a Feature without a list. Two lists in one entry, which protobuf would merge, are BROKEN.
    """
    kind = key = key_end = items = items_end = 0
    while at < end:
        tag, start, at = next_field(data, at, end)
        if tag == BROKEN:
            return BROKEN, 0, 0, 0, 0
        if tag == FIELD_1:
            key, key_end = start, at
        while tag == FIELD_2 and start < at:
            inner, first, start = next_field(data, start, at)
            is_list = inner == BYTES or inner == FLOAT or inner == INT
            if inner == BROKEN or (is_list and kind):
                return BROKEN, 0, 0, 0, 0
            if is_list:
                kind, items, items_end = inner, first, start
    return kind, key, key_end, items, items_end


@outline
def read_items(data: Bytes, at: int, end: int, kind: int, items: OutInts, sizes: OutInt32s, count: int) -> int:
    """Appends a list to `items` after `count` others, and returns the new count, or BROKEN.

    An item is an integer, a float's bits, or the start of some bytes whose size goes to `sizes`. Those that
    find no room are only counted. It reads up to 7 bytes past the list.
    """
    while at < end:
        tag, start, at = next_field(data, at, end)
        if tag == BROKEN:
            return BROKEN
        if kind == BYTES and tag == FIELD_1:
            count = _append(items, sizes, count, start, at - start)
        elif kind == FLOAT and (tag == FIELD_1 or tag == _UNPACKED_FLOAT):
            if (at - start) & 3:
                return BROKEN
            for position in range(start, at, 4):
                count = _append(items, sizes, count, load32(data, position), 0)
        elif kind == INT and (tag == FIELD_1 or tag == _UNPACKED_INT):
            while start < at:
                value, size = varint.from_word(load64(data, start))
                if size <= min(8, at - start):
                    count, start = _append(items, sizes, count, value, 0), start + size
                    continue
                value, start = varint.get(data, start, at)
                if start < 0:
                    return BROKEN
                count = _append(items, sizes, count, value, 0)
    return count


@inline
def _append(items: OutInts, sizes: OutInt32s, count: int, item: int, size: int) -> int:
    if count < len(items):
        items[count] = item
    if count < len(sizes):
        sizes[count] = size
    return count + 1
