"""Packed blocks to rows in memory. Every count, size and code is checked before it is used."""

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels import pool, utf8
from shardsmith.kernels.jit import Bytes, Int32s, Ints, IntTable, OutBytes, OutInts, OutIntTable, kernel, outline
from shardsmith.kernels.machine import copy16, load64, move, store16, store32, store64, widen
from shardsmith.layouts.packed import bits
from shardsmith.layouts.packed.bits import BROKEN
from shardsmith.layouts.packed.row_format import (
    IS_PAIRED,
    IS_TEXT,
    ITEM_BYTES,
    KIND,
    LONGEST,
    LOW,
    MANY,
    MAX_SIZE,
    MAY_MISS,
    MISSING_PLACE,
    SPAN,
    UNIT,
    VALUE_PLACE,
    RowFormat,
)
from shardsmith.records import fields, keys
from shardsmith.records.decode import MalformedRecord
from shardsmith.records.wire import BYTES, FIELD_1

# The fields of a block's row in the table that `unpack` takes.
START, END, ROWS, VARIABLE_BYTES, OUT_AT, FIRST_ROW = range(6)
SLACK = 64  # the bytes that the kernel may read past its input

_FLAGS, _LENGTHS, _CODES, _ENTRIES, _STARTS, _VALUES = range(6)  # the rows of the scratch table
_SOUND, _NOT_EXAMPLE, _NO_COLUMN, _BAD_LENGTH, _BAD_CODE, _BAD_VALUE = range(6)
_PROBLEMS = {
    _NOT_EXAMPLE: "is in a block that is not a valid tf.train.Example",
    _NO_COLUMN: "is in a block that does not have exactly one value under {key!r}",
    _BAD_LENGTH: "is in a block that has a wrong length under {key!r}",
    _BAD_CODE: "is in a block that has a wrong dictionary index under {key!r}",
    _BAD_VALUE: "is in a block that has a value under {key!r} that the manifest rules out",
}


def unpack(
    form: RowFormat,
    data: NDArray[np.uint8],
    used: int,
    blocks: NDArray[np.int64],
    out: NDArray[np.uint8],
    addresses: NDArray[np.int64],
) -> None:
    """Writes the rows of some blocks to `out`, and the offset of each to `addresses` unless all have one size.

    A block is a run of the entries of an Example, within the first `used` bytes of `data`. The rest of `data` is
    scratch space, with room for the variable bytes of any block. The row of a `MalformedRecord` is a block's place.
    """
    rows, variable = (int(blocks[:, field].max()) for field in (ROWS, VARIABLE_BYTES))
    ends = blocks[:, OUT_AT] + form.room(blocks[:, ROWS], blocks[:, VARIABLE_BYTES])
    is_inside = blocks.min() >= 0 and blocks[:, END].max() <= used <= min(len(data), MAX_SIZE) - variable - SLACK
    if not is_inside or ends.max() > len(out) or (blocks[:, FIRST_ROW] + blocks[:, ROWS]).max() > len(addresses):
        raise ValueError("the blocks must lie within the buffers")
    # Rows of a power of two in length would all compete for the same lines of the cache.
    scratch = pool.empty((_VALUES + 1, max(rows, variable // 8) + 24), np.int64)
    words = pool.empty((form.words + len(form.variable), rows + 8), np.int64)
    spans = np.empty((len(form.keys), 2), np.int64)
    problem, block, column = _unpack(
        data,
        used,
        blocks,
        form.columns,
        *form.lookup,
        form.words,
        form.total_place,
        spans,
        scratch,
        words,
        out,
        addresses,
    )
    if problem:
        raise MalformedRecord(block, _PROBLEMS[problem].format(key=form.keys[column].name))


@kernel
def _unpack(
    data: OutBytes,
    used: int,
    blocks: IntTable,
    columns: IntTable,
    table: IntTable,
    slots: Int32s,
    names: Bytes,
    width: int,
    total_place: int,
    spans: OutIntTable,
    scratch: OutIntTable,
    words: OutIntTable,
    out: OutBytes,
    addresses: OutInts,
) -> tuple[int, int, int]:
    """Returns a problem with its block and column.

    The first `width` rows of `words` collect the bit fields. Each further one is for a variable key, and has
    `start << 32 | size` for the bytes of each row in `data`.
    """
    for number in range(len(blocks)):
        block = blocks[number]
        rows, room, staged, variable = block[ROWS], block[VARIABLE_BYTES], used, width
        problem, column = _find_columns(data, block[START], block[END], table, slots, names, spans)
        if problem:
            return problem, number, column
        for word in range(width):
            own = words[word]
            for row in range(rows):
                own[row] = 0
        for column in range(len(columns)):
            key = columns[column]
            problem, present, items, coded = _read_column(data, spans[column, 0], spans[column, 1], key, rows, scratch)
            if problem:
                return problem, number, column
            if present < rows:
                _add_field(words, key[MISSING_PLACE], scratch[_FLAGS], rows, 0, -1)
            if key[MANY] or key[KIND] == BYTES:
                staged, room = _place_bytes(data, staged, room, key, present, items, coded, scratch)
                if room < 0:
                    return _BAD_LENGTH, number, column
                _spread(scratch, _STARTS, coded and not key[MANY], present, rows, words[variable])
                if key[IS_PAIRED] and not _are_paired(columns[column - 1], key, words, variable, rows):
                    return _BAD_LENGTH, number, column
                _add_field(words, key[VALUE_PLACE], words[variable], rows, 0, MAX_SIZE)
                variable += 1
            elif coded or present < rows:
                _spread(scratch, _ENTRIES, coded, present, rows, scratch[_VALUES])
                _add_field(words, key[VALUE_PLACE], scratch[_VALUES], rows, key[LOW], -1)
            else:
                _add_field(words, key[VALUE_PLACE], scratch[_ENTRIES], rows, key[LOW], -1)
        _write_rows(data, words, width, total_place, rows, out, block[OUT_AT], addresses[block[FIRST_ROW] :])
    return _SOUND, 0, 0


@outline
def _find_columns(
    data: Bytes, at: int, end: int, table: IntTable, slots: Int32s, names: Bytes, spans: OutIntTable
) -> tuple[int, int]:
    """Notes where the value of each wanted key starts and ends. Returns a problem and its column."""
    for column in range(len(spans)):
        spans[column, 0] = BROKEN
    while at < end:
        tag, start, at = fields.next_field(data, at, end)
        kind, name, name_end, first, last = fields.split_entry(data, start, at)
        if tag != FIELD_1 or kind == BROKEN:
            return _NOT_EXAMPLE, 0
        column = keys.find(table, slots, names, data, name, name_end - name)
        if column >= 0:
            tag, first, stop = fields.next_field(data, first, last)
            if kind != BYTES or tag != FIELD_1 or stop != last or spans[column, 0] != BROKEN:
                return _NO_COLUMN, column
            spans[column, 0], spans[column, 1] = first, last
    for column in range(len(spans)):
        if spans[column, 0] == BROKEN:
            return _NO_COLUMN, column
    return _SOUND, 0


@outline
def _read_column(
    data: Bytes, at: int, end: int, key: Ints, rows: int, scratch: OutIntTable
) -> tuple[int, int, int, bool]:
    """Reads the bit arrays into `scratch`. For strings, _STARTS gets `start << 32 | size` for each entry.

    Returns a problem, the rows that have a value, the number of items, and whether those are codes.
    """
    flags, lengths, codes, entries = scratch[_FLAGS], scratch[_LENGTHS], scratch[_CODES], scratch[_ENTRIES]
    zero = widen(0)  # a literal would make Numba compile the callees once more
    at, missing = _read_flags(data, at, end, flags, rows)
    if at == BROKEN:
        return _BAD_LENGTH, 0, 0, False
    present = rows - missing
    if present < rows and not key[MAY_MISS]:
        return _BAD_VALUE, 0, 0, False
    items = present
    if key[MANY]:
        at = bits.get(data, at, end, lengths, present)
        if at == BROKEN or not bits.is_within(lengths, present, zero, key[LONGEST]):
            return _BAD_LENGTH, 0, 0, False
        items = bits.total(lengths, present)
    at, repeats = _read_flags(data, at, end, scratch[_VALUES], items)
    coded, listed = repeats > 0, codes if repeats == items else scratch[_STARTS]
    at = bits.get(data, at, end, listed, repeats)
    count = bits.count_at(data, at, end)
    at = bits.get(data, at, end, entries, count)
    if at == BROKEN or not items - repeats <= count <= items:
        return _BAD_LENGTH, 0, 0, False
    if coded and (count == 0 or not bits.is_within(listed, repeats, zero, count - 1)):
        return _BAD_CODE, 0, 0, False
    if 0 < repeats < items:
        _merge_codes(scratch[_VALUES], listed, items, codes)
    if key[KIND] == BYTES:
        return _find_strings(data, at, end, key, count, scratch), present, items, coded
    if at != end:
        return _BAD_LENGTH, 0, 0, False
    return (_SOUND if bits.is_within(entries, count, key[LOW], key[SPAN]) else _BAD_VALUE), present, items, coded


@outline
def _read_flags(data: Bytes, at: int, end: int, flags: OutInts, count: int) -> tuple[int, int]:
    """Reads an array of zeros and ones, and returns its end and its sum. If that is 0, `flags` may be left as it is."""
    if 0 <= at <= end - 8 and load64(data, at) == count and count + 8 <= len(flags):  # no bits and no base
        return at + 8, 0
    stop = bits.get(data, at, end, flags, count)
    is_bitmap = stop != BROKEN and load64(data, at) >> 32 == 1
    if stop == BROKEN or not (is_bitmap or bits.is_within(flags, count, widen(0), widen(1))):
        return BROKEN, 0
    return stop, bits.total(flags, count)


@outline
def _merge_codes(flags: OutInts, listed: OutInts, items: int, codes: OutInts) -> None:
    """Gives every item a code: the next listed one if it is flagged, and else that of the next entry."""
    taken = 0
    for i in range(items):
        fresh = i - taken
        codes[i] = fresh ^ ((fresh ^ load64(listed, 8 * taken)) & -flags[i])
        taken += flags[i]


@outline
def _find_strings(data: Bytes, heap: int, end: int, key: Ints, count: int, scratch: OutIntTable) -> int:
    sizes, starts, unit, at, wrong = scratch[_ENTRIES], scratch[_STARTS], key[UNIT], heap, 0
    if not bits.is_within(sizes, count, widen(0), end - at if key[MANY] else key[LONGEST]):
        return _BAD_LENGTH
    for i in range(count):
        wrong |= sizes[i] + unit if unit < 0 else sizes[i] % unit if unit & (unit - 1) else sizes[i] & (unit - 1)
        starts[i] = at << 32 | sizes[i]
        at += sizes[i]
    if wrong or at + ((heap - at) & 7) != end:
        return _BAD_LENGTH
    for i in range(count if key[IS_TEXT] and not utf8.is_ascii(data, heap, at) else 0):
        if not utf8.is_valid(data, starts[i] >> 32, (starts[i] >> 32) + sizes[i]):
            return _BAD_VALUE
    return _SOUND


@outline
def _place_bytes(
    data: OutBytes, staged: int, room: int, key: Ints, present: int, items: int, coded: bool, scratch: OutIntTable
) -> tuple[int, int]:
    """Takes a variable column's bytes from `room`, and returns `staged` and `room`, which can become negative.

    Lists are written at `staged`, and _STARTS then has each one's `start << 32 | size`. A number is an offset from
    the lowest one in the key's ITEM_BYTES, and a string is its size in 4 bytes and then itself.
    """
    lengths, codes, starts = scratch[_LENGTHS], scratch[_CODES], scratch[_STARTS]
    values = starts if key[KIND] == BYTES else scratch[_ENTRIES]
    if key[KIND] == BYTES:
        for i in range(items):
            room -= load64(starts, 8 * (codes[i] if coded else i)) & MAX_SIZE
    room -= 8 * items * key[MANY]
    if room < 0 or not key[MANY]:
        return staged, room
    if coded or key[KIND] == BYTES:
        for i in range(items):
            codes[i] = load64(values, 8 * (codes[i] if coded else i))
        values = codes
    size, low = key[ITEM_BYTES], key[LOW]
    if key[KIND] == BYTES:
        done = 0
        for row in range(present):
            first = staged
            for i in range(done, done + lengths[row]):
                size = values[i] & MAX_SIZE
                store32(data, staged, size)
                move(data, staged + 4, data, values[i] >> 32, size)
                staged += 4 + size
            starts[row], done = first << 32 | (staged - first), done + lengths[row]
        return staged, room
    if size == 2:
        for i in range(items):
            store16(data, staged + 2 * i, bits.minus(values[i], low))
    elif size == 4:
        for i in range(items):
            store32(data, staged + 4 * i, bits.minus(values[i], low))
    else:
        for i in range(items):
            store64(data, staged + 8 * i, bits.minus(values[i], low))
    for row in range(present):
        starts[row] = staged << 32 | (size * lengths[row])
        staged += size * lengths[row]
    return staged, room


@outline
def _spread(scratch: OutIntTable, source: int, coded: bool, present: int, rows: int, out: OutInts) -> None:
    """Gives each row its value from a row of `scratch`, or 0 if it has none."""
    flags, codes, values, taken = scratch[_FLAGS], scratch[_CODES], scratch[source], 0
    if present == rows:
        for row in range(rows):
            out[row] = load64(values, 8 * codes[row]) if coded else values[row]
    elif coded:
        codes[present] = 0  # the missing rows at the end look at it
        for row in range(rows):
            keep = flags[row] - 1
            out[row] = load64(values, 8 * load64(codes, 8 * taken)) & keep
            taken -= keep
    else:
        for row in range(rows):
            keep = flags[row] - 1
            out[row] = load64(values, 8 * taken) & keep
            taken -= keep


@outline
def _add_field(words: OutIntTable, place: int, values: OutInts, rows: int, low: int, mask: int) -> None:
    own, shift = words[place >> 6], place & 63
    for row in range(rows):
        own[row] |= (bits.minus(values[row], low) & mask) << shift


@outline
def _are_paired(before: Ints, key: Ints, words: OutIntTable, variable: int, rows: int) -> bool:
    first, second, wrong = words[variable - 1], words[variable], 0
    for row in range(rows):
        wrong |= ((first[row] & MAX_SIZE) * key[ITEM_BYTES]) ^ ((second[row] & MAX_SIZE) * before[ITEM_BYTES])
    return wrong == 0


@outline
def _write_rows(
    data: Bytes, words: OutIntTable, width: int, total_place: int, rows: int, out: OutBytes, at: int, addresses: OutInts
) -> None:
    stride, count = 8 * words.shape[1], len(words)
    if count == 1:
        move(out, at, words, 0, 8 * rows)
        return
    for row in range(rows):
        first = at
        for word in range(width):
            store64(out, at + 8 * word, load64(words, word * stride + 8 * row))
        at += 8 * width
        if count == width:
            continue
        addresses[row] = first
        for word in range(width, count):
            span = load64(words, word * stride + 8 * row)
            size = span & MAX_SIZE
            if size <= 16:
                copy16(out, at, data, span >> 32)
            else:
                move(out, at, data, span >> 32, size)
            at += size
        word = first + 8 * (total_place >> 6)
        store64(out, word, load64(out, word) | ((at - first - 8 * width) << (total_place & 63)))
