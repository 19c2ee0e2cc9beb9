"""The fast decoder, for records as our encoder writes them: single short values, with keys in a known order.

It takes a tile of records column by column, so that each loop has one type and no record waits for another.
A key that is not next counts as missing. A record that is not used up at the end was something else, and is
left to `decode_any`, whose tables these are.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels.jit import (
    Bytes,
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
    outline,
)
from shardsmith.kernels.machine import copy16, load32, load64, move, prefetch, shift_right, store32, wrapping_add
from shardsmith.records import fields, varint
from shardsmith.records.framing import HEADER
from shardsmith.records.wire import FIELD_1, FLOAT, INT, SHORT_KEY, SIZES, Key, short_form

_KIND, _FORM_AT, _FORM_SIZE, _COLUMN = range(4)
_AT, _END, _START, _SIZE = range(4)  # of each record: its cursor and end, and the value that was just passed
_TILE = 32
_REST = 15  # tiles to leave alone after one that mostly did not fit


def plan(wanted: Sequence[Key], written: Sequence[Key]) -> tuple[NDArray[np.int64], NDArray[np.uint8]] | None:
    """Returns a row for each written key and their short forms, or None where this decoder cannot help."""
    if not set(written) >= set(wanted) or any(key.many or len(key.name.encode()) > SHORT_KEY for key in written):
        return None
    columns = {key: column for column, key in enumerate(wanted)}
    table, forms = np.zeros((len(written), 4), np.int64), bytearray()
    for row, key in zip(table, written, strict=True):
        row[:] = key.kind, len(forms), len(short_form(key)), columns.get(key, -1)
        forms += short_form(key)
    return table, np.frombuffer(bytes(forms), np.uint8)


def cursors() -> NDArray[np.int64]:
    return np.empty((_SIZE + 1, _TILE), np.int64)


@kernel
def records(
    data: Bytes,
    starts: Ints,
    table: IntTable,
    forms: Bytes,
    total: int,
    tile: OutIntTable,
    present: OutByteTable,
    values: OutIntTable,
    sizes: OutInt32Table,
    heap: OutBytes,
    left: OutInts,
) -> tuple[int, int]:
    """Returns how many rows it has listed in `left`, with their cells at zero, and the heap used."""
    count = used = rest = 0
    mean_size = total // max(len(starts), 1) + HEADER
    for first in range(0, len(starts), _TILE):
        n = min(_TILE, len(starts) - first)
        before = count
        if rest == 0:
            _open(data, starts[first : first + n], tile)
            fetched = 0
            for key in range(len(table)):
                # Shuffled records are far apart, so the next tile's are fetched bit by bit meanwhile.
                while fetched * len(table) < (mean_size + 96) * (key + 1) and fetched < 8192:
                    for row in range(first + n, min(first + n + _TILE, len(starts))):
                        prefetch(data, starts[row] + fetched)
                    fetched += 64
                _pass(data, forms, table[key], tile, n)
                column = table[key, _COLUMN]
                if column >= 0:
                    used = _take(
                        data,
                        table[key, _KIND],
                        tile,
                        n,
                        first,
                        present[column],
                        values[column],
                        sizes[column],
                        heap,
                        used,
                    )
        for i in range(n):
            if rest or tile[_AT, i] != tile[_END, i]:
                left[count] = first + i
                count += 1
        for key in range(len(table) if count > before else 0):
            column = table[key, _COLUMN]
            if column >= 0:
                _clear(table[key, _KIND], left[before:count], present[column], values[column], sizes[column])
        rest = rest - 1 if rest else _REST * int(2 * (count - before) > n)
    return count, used


@inline
def _open(data: Bytes, starts: Ints, tile: OutIntTable) -> None:
    for i in range(len(starts)):
        at = starts[i] + HEADER
        end = at + load64(data, starts[i])
        tag, start, stop = fields.next_field(data, at, end)
        is_whole = tag == FIELD_1 and stop == end
        tile[_AT, i], tile[_END, i] = (start, end) if is_whole else (at, -1)


@outline
def _pass(data: Bytes, forms: Bytes, key: Ints, tile: OutIntTable, n: int) -> None:
    """Moves each cursor past this key's entry if that is next, and notes its value. A missing one has size -1."""
    form, length = key[_FORM_AT], key[_FORM_SIZE]
    head_mask = shift_right(-1, 64 - 8 * min(length - 6, 8)) & ~0xFF00
    head, tail = load64(forms, form) & head_mask, load64(forms, form + length - 8)
    cursors, ends, value_starts, value_sizes = tile[_AT], tile[_END], tile[_START], tile[_SIZE]
    for i in range(n):
        at = cursors[i]
        word = load64(data, at)
        size = ((word >> 8) & 0xFF) + 2 - length
        wrong = ((word & head_mask) ^ head) | (
            load64(data, at + length - 8) ^ wrapping_add(tail, (size & 0x7F) * SIZES)
        )
        done = 8
        while done < length - 8:  # the middle of a long key; its last word may overlap the one before
            middle = min(done, length - 14)
            wrong |= load64(data, at + middle) ^ load64(forms, form + middle)
            done += 8
        # Each of these is below zero if the entry is not short, or does not lie within the record.
        wrong |= (size | (129 - length - size) | (ends[i] - at - length - size)) >> 63
        keep = -int(wrong == 0)
        value_starts[i], value_sizes[i] = at + length, size | ~keep
        cursors[i] = at + ((length + size) & keep)


@outline
def _take(
    data: Bytes,
    kind: int,
    tile: OutIntTable,
    n: int,
    first: int,
    present: OutBytes,
    values: OutInts,
    sizes: OutInt32s,
    heap: OutBytes,
    used: int,
) -> int:
    """Stores the values that `_pass` found, and returns the heap used. What is not one value spoils its record."""
    ends, value_starts, value_sizes = tile[_END], tile[_START], tile[_SIZE]
    flags, integers = present[first:], values[first:]
    for i in range(n):
        flags[i] = value_sizes[i] >= 0
    if kind == INT:
        for i in range(n):
            at, size = value_starts[i], value_sizes[i]
            value, taken = varint.from_word(load64(data, at))
            keep = ~(size >> 63)
            if ((taken ^ size) | (taken + 7) >> 4) & keep:
                value, end = varint.get(data, at, at + size)
                ends[i] = ends[i] if end == at + size else -1
            integers[i] = value & keep
    elif kind == FLOAT:
        for i in range(n):
            keep = ~(value_sizes[i] >> 63)
            ends[i] |= -int((value_sizes[i] ^ 4) & keep != 0)
            store32(values, 4 * (first + i), load32(data, value_starts[i]) & keep)
    else:
        for i in range(n):
            size = max(value_sizes[i], 0)
            if size <= 16:
                copy16(heap, used, data, value_starts[i])
            else:
                move(heap, used, data, value_starts[i], size)
            store32(values, 4 * (first + i), used)
            store32(sizes, 4 * (first + i), size)
            used += size
    return used


@outline
def _clear(kind: int, rows: Ints, present: OutBytes, values: OutInts, sizes: OutInt32s) -> None:
    for row in rows:
        present[row] = sizes[row] = 0
        if kind == INT:
            values[row] = 0
        else:
            store32(values, 4 * row, 0)
