"""Rows in memory to the columns of a batch. `unpack` has checked all that the rows hold."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels import arrays, pool
from shardsmith.kernels.jit import (
    Bytes,
    Int32s,
    Int32Table,
    Ints,
    IntTable,
    OutBytes,
    OutByteTable,
    OutInt32s,
    OutInt32Table,
    OutInts,
    OutIntTable,
    kernel,
)
from shardsmith.kernels.machine import (
    cut8_bytes,
    cut8_words,
    load32,
    load64,
    move,
    prefetch,
    shift_right,
    unpack8_large,
    unpack8_medium,
    widen,
    wrapping_add,
)
from shardsmith.kernels.spans import Spans
from shardsmith.layouts.packed.row_format import (
    BASE,
    BITS,
    GROUP_BYTES,
    GROUP_OFFSET,
    HALVES,
    ITEM_BYTES,
    LOW,
    PLACE,
    PRESENT,
    TARGET,
    TARGET_ROW,
    WORDS,
    MatrixFormat,
    RowFormat,
)
from shardsmith.records.decode import Column
from shardsmith.records.wire import BYTES, FLOAT

_TILE = 128


def gather(form: RowFormat, data: NDArray[np.uint8], addresses: NDArray[np.int64]) -> list[Column]:
    """Returns a column for each single key and each matrix, from the rows at `addresses`. None refers to `data`."""
    scale = 1 if form.variable else 8 * form.words
    matrices = [_matrix(matrix, data, addresses, scale) for matrix in form.matrices]
    return [*_columns(form, data, addresses, scale), *matrices]


def _columns(form: RowFormat, data: NDArray[np.uint8], addresses: NDArray[np.int64], scale: int) -> list[Column]:
    n, in_words, in_halves = len(addresses), form.rows_in[WORDS], form.rows_in[HALVES]
    fields, heights = form.fields, form.heights
    stride = (n + 127) // 128 * 128 + 16  # rows of a power of two in length would compete for the same cache lines
    present = pool.empty((heights[PRESENT], stride), np.uint8)
    words, halves = pool.empty((heights[WORDS], stride), np.int64), pool.empty((heights[HALVES], stride), np.int32)
    _take_fields(data, addresses, scale, fields, form.words, np.empty(_TILE, np.int64), present, words, halves)
    if form.variable:
        if (total := int(halves[len(form.variable), :n].sum(dtype=np.int64))) >= 1 << 31:
            raise OverflowError("a batch holds more than 2 GiB of records")
        heap, starts = pool.empty((total + 64,), np.uint8), pool.empty((len(form.variable), stride), np.int32)
        _take_bytes(data, addresses, 8 * form.words, halves, starts, heap)

    columns = []
    for i, (key, mask) in enumerate(zip(form.keys, present.view(np.bool_)[:, :n], strict=False)):
        if i in in_words:
            columns.append(Column(mask, words[in_words[i], :n]))
        elif key.kind == FLOAT and not key.many:
            columns.append(Column(mask, halves[in_halves[i], :n].view(np.float32)))
        else:
            spans = Spans(heap, starts[in_halves[i], :n], halves[in_halves[i], :n])
            if len(form.variable) == 1:  # its values lie end to end, so a batch can be the heap itself
                spans = Spans(heap[: total + 16], spans.starts, spans.sizes, np.append(spans.starts, np.int32(total)))
            columns.append(Column(mask, *_lists(spans, key.kind, form.columns[i])) if key.many else Column(mask, spans))
    return columns


def _matrix(form: MatrixFormat, data: NDArray[np.uint8], addresses: NDArray[np.int64], scale: int) -> Column:
    """Returns the numbers of some keys as [row, key]."""
    size, groups = len(addresses) * form.width, (form.value_groups, form.present_groups)
    items = pool.empty((size + 8,), np.int64 if len(form.value_groups) else np.float32)
    flags = pool.empty((size + 8 if len(form.present_groups) else 0,), np.uint8)
    _take_matrix(data, addresses, scale, form.width, *form.span, *groups, items.view(np.uint8), flags)
    present = flags.view(np.bool_) if len(flags) else _all_present(1 << size.bit_length())
    return Column(present[:size].reshape(-1, form.width), items[:size].reshape(-1, form.width))


@functools.lru_cache(2)
def _all_present(size: int) -> NDArray[np.bool_]:
    (present := np.ones(size, np.bool_)).flags.writeable = False
    return present


def _lists(rows: Spans, kind: int, key: NDArray[np.int64]) -> tuple[NDArray[Any] | Spans, NDArray[np.int32]]:
    if kind == FLOAT:
        bounds, data = rows.packed()
        return data[: bounds[-1]].view(np.float32), bounds >> 2
    if kind == BYTES:
        starts, sizes = np.empty((2, int(rows.sizes.sum()) // 4), np.int32)
        _split_strings(rows.data, rows.starts, rows.sizes, bounds := np.zeros(len(rows) + 1, np.int32), starts, sizes)
        return Spans(rows.data, starts[: bounds[-1]], sizes[: bounds[-1]]), bounds
    bounds = arrays.bounds_of(rows.sizes // np.int32(key[ITEM_BYTES]))
    items = pool.empty((int(bounds[-1]) + 8,), np.int64)
    _widen_items(rows.data, rows.starts, bounds, key[ITEM_BYTES], key[LOW], items)
    return items[:-8], bounds


@kernel
def _take_fields(
    data: Bytes,
    addresses: Ints,
    scale: int,
    fields: IntTable,
    width: int,
    tile: OutInts,
    present: OutByteTable,
    words: OutIntTable,
    halves: OutInt32Table,
) -> None:
    """Takes one word from each row of a tile, and then cuts its fields out with vector instructions."""
    for first in range(0, len(addresses), _TILE):
        own, later = addresses[first : first + _TILE], addresses[first + _TILE : first + 2 * _TILE]
        count, word, fetched = len(own), -1, 0
        for field in range(len(fields)):
            if fields[field, PLACE] >> 6 != word:
                word = fields[field, PLACE] >> 6
                for i in range(count):
                    tile[i] = load64(data, own[i] * scale + 8 * word)
                # Shuffled rows are far apart, so those of the next tile are fetched bit by bit meanwhile.
                while fetched * width < len(later) * (word + 1) and 1 < width <= 128:
                    for line in range(0, 8 * width, 64):
                        prefetch(data, later[fetched] * scale + line)
                    prefetch(data, later[fetched] * scale + 8 * width - 1)
                    fetched += 1
            shift, bits, row = fields[field, PLACE] & 63, fields[field, BITS], fields[field, TARGET_ROW]
            mask, base = -1 if bits == 64 else (1 << bits) - 1, fields[field, BASE]
            if fields[field, TARGET] == PRESENT and not bits:
                flags = present[row, first:]
                for i in range(count):
                    flags[i] = 1
            elif fields[field, TARGET] == PRESENT:
                flags, mask = present[row, first:], mask << shift
                for i in range(count):
                    flags[i] = (tile[i] & mask) == 0
            elif fields[field, TARGET] == WORDS:
                numbers = words[row, first:]
                for i in range(count):
                    numbers[i] = wrapping_add(shift_right(tile[i], shift) & mask, base)
            else:
                narrow = halves[row, first:]
                for i in range(count):
                    narrow[i] = shift_right(tile[i], shift) & mask


@kernel
def _take_matrix(
    data: Bytes,
    addresses: Ints,
    scale: int,
    width: int,
    first: int,
    end: int,
    values: IntTable,
    flags: IntTable,
    items: OutBytes,
    present: OutBytes,
) -> None:
    """Takes the fields of a `MatrixFormat`. Each group writes 8 items, and the next row overwrites those too many."""
    ahead = 1 + 4096 // (end - first + 64)
    for i in range(len(addresses)):
        at, later = addresses[i] * scale, addresses[min(i + ahead, len(addresses) - 1)] * scale
        for line in range(first, min(end, first + 1024) + 127, 64):  # a group reads up to 56 bytes too many
            prefetch(data, later + line)
        if not len(values):
            move(items, 4 * i * width, data, at + first, 4 * width)
        for group in range(len(values)):
            to, offset = 8 * (i * width + 8 * group), values[group, GROUP_OFFSET]
            cut8_words(items, to, data, at + offset, values, GROUP_BYTES * group)
        for group in range(len(flags)):
            to, offset = i * width + 8 * group, flags[group, GROUP_OFFSET]
            cut8_bytes(present, to, data, at + offset, flags, GROUP_BYTES * group)


@kernel
def _take_bytes(
    data: Bytes, addresses: Ints, skip: int, sizes: Int32Table, starts: OutInt32Table, heap: OutBytes
) -> None:
    """Copies the variable bytes of each row in one piece, and notes where those of each key start."""
    totals, firsts, at, count = sizes[len(starts)], starts[0], 0, len(addresses)
    for i in range(count):
        ahead = min(i + 8, count - 1)
        for line in range(0, min(widen(totals[ahead]), 512) + 63, 64):
            prefetch(data, addresses[ahead] + skip + line)
        move(heap, at, data, addresses[i] + skip, totals[i])
        firsts[i] = at
        at += totals[i]
    for key in range(1, len(starts)):
        own, before, passed = starts[key], starts[key - 1], sizes[key - 1]
        for i in range(count):
            own[i] = before[i] + passed[i]


@kernel
def _widen_items(heap: Bytes, starts: Int32s, bounds: Int32s, size: int, low: int, items: OutInts) -> None:
    """Takes 8 items at a time, which is quicker for short lists. `heap` and `items` have room for 8 more."""
    for row in range(len(starts)):
        at = widen(starts[row])
        for first in range(widen(bounds[row]), widen(bounds[row + 1]), 8):
            if size == 2:
                unpack8_medium(items, 8 * first, heap, at, 16, low)
            else:
                unpack8_large(items, 8 * first, heap, at, 8 * size, low)
            at += 8 * size


@kernel
def _split_strings(
    heap: Bytes, rows: Int32s, row_sizes: Int32s, bounds: OutInt32s, starts: OutInt32s, sizes: OutInt32s
) -> None:
    count = 0
    for row in range(len(rows)):
        at = widen(rows[row])
        while at < rows[row] + row_sizes[row]:
            starts[count], sizes[count] = at + 4, load32(heap, at)
            at, count = at + 4 + load32(heap, at), count + 1
        bounds[row + 1] = count
