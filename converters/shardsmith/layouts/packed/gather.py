"""Rows in memory to the columns of a batch. `unpack` has checked all that the rows hold."""

import functools
import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels import lanes, pool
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
    inline,
    kernel,
)
from shardsmith.kernels.machine import (
    copy16,
    load32,
    load64,
    opaque,
    prefetch,
    shift_right,
    widen,
    wrapping_add,
)
from shardsmith.kernels.spans import Spans
from shardsmith.layouts.packed.row_format import (
    BASE,
    BASES,
    BITS,
    FIRST_WORD,
    HALVES,
    MASKS,
    PLACE,
    PRESENT,
    SHIFTS,
    TARGET,
    TARGET_ROW,
    WORD_NUMBERS,
    WORDS,
    KeyLimits,
    MatrixFormat,
    RowFormat,
    signed,
)
from shardsmith.records.decode import Column
from shardsmith.records.wire import BYTES, FLOAT

_TILE = 128
_AHEAD_BYTES = 4096  # at which memory is prefetched


def gather(form: RowFormat, data: NDArray[np.uint8], addresses: NDArray[np.int64]) -> list[Column]:
    """Returns a column for each single key and each matrix, from the rows at `addresses`. None refers to `data`."""
    # Shuffled rows are far apart, and each visit waits for memory. So their bit fields are copied together first.
    n, size = len(addresses), 8 * form.words
    rows = pool.empty((n * size + 64,), np.uint8)
    _take_rows(data, addresses, 1 if form.variable else size, size, rows)
    return [*_columns(form, rows, data, addresses), *(_matrix(matrix, rows, n, size) for matrix in form.matrices)]


def _columns(
    form: RowFormat, rows: NDArray[np.uint8], data: NDArray[np.uint8], addresses: NDArray[np.int64]
) -> list[Column]:
    n, in_words, in_halves = len(addresses), form.rows_in[WORDS], form.rows_in[HALVES]
    fields, heights = form.fields, form.heights
    stride = (n + 127) // 128 * 128 + 16  # rows of a power of two in length would compete for the same cache lines
    present = pool.empty((heights[PRESENT], stride), np.uint8)
    words, halves = pool.empty((heights[WORDS], stride), np.int64), pool.empty((heights[HALVES], stride), np.int32)
    _take_fields(rows, n, 8 * form.words, fields, np.empty(_TILE, np.int64), present, words, halves)
    variable = _variable_bytes(form, data, addresses, halves) if form.variable else []

    columns = []
    for i, (key, mask) in enumerate(zip(form.keys, present.view(np.bool_)[:, :n], strict=False)):
        if i in in_words:
            columns.append(Column(mask, words[in_words[i], :n]))
        elif key.kind == FLOAT and not key.many:
            columns.append(Column(mask, halves[in_halves[i], :n].view(np.float32)))
        else:
            spans = variable[in_halves[i]]
            columns.append(Column(mask, *_lists(spans, form.limits[i])) if key.many else Column(mask, spans))
    return columns


def _variable_bytes(
    form: RowFormat, data: NDArray[np.uint8], addresses: NDArray[np.int64], sizes: NDArray[np.int32]
) -> list[Spans]:
    """Returns the bytes of each variable key. They lie end to end, so that a batch needs no further copy of them."""
    n, count = len(addresses), len(form.variable)
    totals = sizes[:count, :n].sum(axis=1, dtype=np.int64).tolist()
    *firsts, size = itertools.accumulate((total // 64 * 64 + 128 for total in totals), initial=0)
    if size >= 1 << 31:
        raise OverflowError("a batch holds more than 2 GiB of records")
    heap, bounds = pool.empty((size,), np.uint8), pool.empty((count, sizes.shape[1]), np.int32)
    _take_bytes(data, addresses, 8 * form.words, sizes, np.array(firsts), bounds, heap)
    return [
        Spans(heap[first : first + total + 16], bounds[key, :n], sizes[key, :n], bounds[key, : n + 1])
        for key, (first, total) in enumerate(zip(firsts, totals, strict=True))
    ]


def _matrix(form: MatrixFormat, rows: NDArray[np.uint8], n: int, row_bytes: int) -> Column:
    """Returns the numbers of some keys as [row, key]."""
    size, groups = n * form.width, (form.value_groups, form.present_groups)
    items = pool.empty((size + 16,), np.int64 if len(form.value_groups) else np.float32)
    flags = pool.empty((size + 8 if len(form.present_groups) else 0,), np.uint8)
    _take_matrix(rows, n, row_bytes, form.width, form.start, *groups, items.view(np.uint8), flags)
    present = flags.view(np.bool_) if len(flags) else _all_present(1 << size.bit_length())
    return Column(present[:size].reshape(-1, form.width), items[:size].reshape(-1, form.width))


@functools.lru_cache(2)
def _all_present(size: int) -> NDArray[np.bool_]:
    (present := np.ones(size, np.bool_)).flags.writeable = False
    return present


def _lists(rows: Spans, limits: KeyLimits) -> tuple[NDArray[Any] | Spans, NDArray[np.int32]]:
    if limits.key.kind == BYTES:
        starts, sizes = np.empty((2, len(rows.data) // 4), np.int32)
        _split_strings(rows.data, rows.starts, rows.sizes, bounds := np.zeros(len(rows) + 1, np.int32), starts, sizes)
        return Spans(rows.data, starts[: bounds[-1]], sizes[: bounds[-1]]), bounds
    (ends, data), size = rows.packed(), limits.item_bytes
    bounds, offsets = ends >> size.bit_length() - 1, data[: ends[-1]].view(f"u{size}")
    if limits.key.kind == FLOAT:
        return offsets.view(np.float32), bounds
    if limits.stays_narrow:
        return np.add(offsets, limits.low, out=offsets) if limits.low else offsets, bounds
    items = pool.empty((len(offsets) + 8,), np.int64)
    _widen_items(data, len(offsets), size, signed(limits.low), items)
    return items[:-8], bounds


@kernel
def _take_rows(data: Bytes, addresses: Ints, scale: int, size: int, rows: OutBytes) -> None:
    ahead = 2 + _AHEAD_BYTES // (size + 64)
    for i in range(len(addresses)):
        later = addresses[min(i + ahead, len(addresses) - 1)] * scale
        prefetch(data, later + (size + 63 & ~63) - 1)
        lanes.copy(rows, i * size, data, addresses[i] * scale, size, data, later)


@kernel
def _take_fields(
    rows: Bytes,
    n: int,
    row_bytes: int,
    fields: IntTable,
    tile: OutInts,
    present: OutByteTable,
    words: OutIntTable,
    halves: OutInt32Table,
) -> None:
    """Takes one word from each row of a tile, and then cuts its fields out with vector instructions."""
    for first in range(0, n, _TILE):
        count, word = min(_TILE, n - first), -1
        for field in range(len(fields)):
            if fields[field, PLACE] >> 6 != word:
                word = fields[field, PLACE] >> 6
                for i in range(count):
                    tile[i] = opaque(load64(rows, (first + i) * row_bytes + 8 * word))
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
    rows: Bytes,
    n: int,
    row_bytes: int,
    width: int,
    first: int,
    values: IntTable,
    flags: IntTable,
    items: OutBytes,
    present: OutBytes,
) -> None:
    """Takes the fields of a `MatrixFormat`, for one group of a tile of rows at a time.

    Each group writes 8 items. The last group goes first, so that the next row overwrites its items too many.
    """
    tile = 1 + _AHEAD_BYTES // (4 * width)
    for start in range(0, n, tile):
        stop = min(start + tile, n)
        for i in range(start, start if len(values) else stop):
            to = 4 * i * width
            lanes.copy(items, to, rows, i * row_bytes + first, 4 * width, items, to + _AHEAD_BYTES)
        for group in range(len(values) - 1, -1, -1):
            offset, numbers, shifts, masks, bases = _group(values[group])
            for i in range(start, stop):
                to = 8 * (i * width + 8 * group)
                prefetch(items, to + 8 * tile * width)
                lanes.store64(items, to, (lanes.pick(rows, i * row_bytes + offset, numbers) >> shifts & masks) + bases)
        for group in range(len(flags) - 1, -1, -1):
            offset, numbers, shifts, masks, _ = _group(flags[group])
            for i in range(start, stop):
                is_missing = lanes.pick(rows, i * row_bytes + offset, numbers) >> shifts & masks
                lanes.store8(present, i * width + 8 * group, is_missing ^ 1)


@inline
def _group(row: Ints) -> tuple[int, lanes.Lanes, lanes.Lanes, lanes.Lanes, lanes.Lanes]:
    numbers, shifts = lanes.load64(row, WORD_NUMBERS), lanes.load64(row, SHIFTS)
    return load64(row, FIRST_WORD), numbers, shifts, lanes.load64(row, MASKS), lanes.load64(row, BASES)


@kernel
def _take_bytes(
    data: Bytes, addresses: Ints, skip: int, sizes: Int32Table, firsts: Ints, bounds: OutInt32Table, heap: OutBytes
) -> None:
    """Copies the bytes of each key to the heap from its place in `firsts`, and notes their bounds from there."""
    count = len(addresses)
    ahead = 2 + _AHEAD_BYTES // (len(heap) // max(count, 1) + 64)
    for key in range(len(firsts)):
        bounds[key, 0] = 0
    for i in range(count):
        at = addresses[i] + skip
        distance = addresses[min(i + ahead, count - 1)] - addresses[i]
        for key in range(len(firsts)):
            size, to = widen(sizes[key, i]), firsts[key] + bounds[key, i]
            bounds[key, i + 1] = bounds[key, i] + size
            if size <= 16:
                prefetch(data, at + distance)
                copy16(heap, to, data, at)
            else:
                lanes.copy(heap, to, data, at, size, data, at + distance)
            at += size
        prefetch(data, at + distance)


@kernel
def _widen_items(data: Bytes, count: int, size: int, low: int, items: OutInts) -> None:
    """`data` and `items` have room for 8 more."""
    for i in range(0, count, 8):
        lanes.store64(items, 8 * i, lanes.load(data, size * i, size) + low)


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
