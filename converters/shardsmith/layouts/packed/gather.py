"""Rows in memory to the columns of a batch. `unpack` has checked all that the rows hold."""

from collections.abc import Sequence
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
    load32,
    load64,
    move,
    prefetch,
    shift_right,
    store8,
    store32,
    store64,
    widen,
    wrapping_add,
)
from shardsmith.kernels.spans import Spans
from shardsmith.layouts.packed.row_format import (
    BASE,
    BITS,
    HALVES,
    ITEM_BYTES,
    KIND,
    LOW,
    MAY_MISS,
    MISSING_PLACE,
    PLACE,
    PRESENT,
    SPAN,
    TARGET,
    TARGET_ROW,
    VALUE_PLACE,
    WORDS,
    RowFormat,
)
from shardsmith.records.decode import Column
from shardsmith.records.wire import BYTES, FLOAT

_TILE = 128


def gather(
    form: RowFormat, data: NDArray[np.uint8], addresses: NDArray[np.int64], widths: Sequence[int] = ()
) -> list[Column]:
    """Returns a column for each key, from the rows at `addresses`. None refers to `data`.

    The last keys are returned in runs of these `widths`, each as one matrix.
    """
    scale, first = 1 if form.variable else 8 * form.words, len(form.keys) - sum(widths)
    columns = _columns(form, first, data, addresses, scale)
    for width in widths:
        columns.append(_matrix(form.columns[first : first + width], data, addresses * scale, 8 * form.words))
        first += width
    return columns


def _columns(
    form: RowFormat, count: int, data: NDArray[np.uint8], addresses: NDArray[np.int64], scale: int
) -> list[Column]:
    """Returns the columns of the first `count` keys."""
    n, in_words, in_halves = len(addresses), form.rows_in[WORDS], form.rows_in[HALVES]
    fields, heights = form.fields_of_first(count)
    stride = (n + 127) // 128 * 128 + 16  # rows of a power of two in length would compete for the same cache lines
    present = pool.empty((count, stride), np.uint8)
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


def _matrix(keys: NDArray[np.int64], data: NDArray[np.uint8], starts: NDArray[np.int64], row_bytes: int) -> Column:
    """Returns the numbers of some keys as [row, key]. `keys` are their rows of `RowFormat.columns`."""
    shape, masks = (len(starts), len(keys)), keys[:, SPAN].copy()
    for shift in (1, 2, 4, 8, 16, 32):  # sets every bit below the highest
        masks |= masks >> shift
    items = pool.empty(shape, np.float32 if keys[0, KIND] == FLOAT else np.int64)
    _take_matrix(data, starts, row_bytes, keys[:, VALUE_PLACE].copy(), masks, keys[:, LOW].copy(), items.view(np.uint8))
    if not keys[:, MAY_MISS].any():
        return Column(np.ones(shape, np.bool_), items)
    is_missing = pool.empty(shape, np.bool_)
    places, masks = keys[:, MISSING_PLACE].copy(), keys[:, MAY_MISS].copy()
    _take_matrix(data, starts, row_bytes, places, masks, np.zeros_like(masks), is_missing.view(np.uint8))
    return Column(np.logical_not(is_missing, out=is_missing), items)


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
    data: Bytes, starts: Ints, row_bytes: int, places: Ints, masks: Ints, bases: Ints, out: OutByteTable
) -> None:
    """Writes some bit fields of each row side by side, as items of 1, 4 or 8 bytes."""
    count, ahead = len(places), 1 + 2048 // row_bytes
    size = out.shape[1] // count
    is_copy = size == 4  # float32 numbers usually lie side by side already
    for k in range(count):
        is_copy &= places[k] == places[0] + 32 * k and places[k] % 8 == 0
    for i in range(len(starts)):
        later, at, row = starts[min(i + ahead, len(starts) - 1)], starts[i], out[i]
        for line in range(0, row_bytes + 56, 64):
            prefetch(data, later + line)
        if is_copy:
            move(row, 0, data, at + (places[0] >> 3), 4 * count)
            continue
        for k in range(count):
            word = load64(data, at + 8 * (places[k] >> 6))
            value = wrapping_add(shift_right(word, places[k] & 63) & masks[k], bases[k])
            if size == 8:
                store64(row, 8 * k, value)
            elif size == 4:
                store32(row, 4 * k, value)
            else:
                store8(row, k, value)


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
    """Takes 8 items at a time, which is quicker for short lists. `heap` and `items` have room for 7 more."""
    for row in range(len(starts)):
        at = widen(starts[row])
        for first in range(widen(bounds[row]), widen(bounds[row + 1]), 8):
            if size == 2:
                low_half, high_half = load64(heap, at), load64(heap, at + 8)
                for k in range(4):
                    store64(items, 8 * (first + k), wrapping_add((low_half >> 16 * k) & 0xFFFF, low))
                    store64(items, 8 * (first + k + 4), wrapping_add((high_half >> 16 * k) & 0xFFFF, low))
            else:
                for k in range(8):
                    item = load32(heap, at + 4 * k) if size == 4 else load64(heap, at + 8 * k)
                    store64(items, 8 * (first + k), wrapping_add(item, low))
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
