"""Packed blocks to rows in memory. Every count, size and code is checked before it is used."""

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels import lanes, pool, utf8
from shardsmith.kernels.jit import (
    Bytes,
    Int32s,
    Ints,
    IntTable,
    OutBytes,
    OutInts,
    OutIntTable,
    inline,
    kernel,
    outline,
)
from shardsmith.kernels.machine import copy16, count_ones, load8, load64, move, opaque, prefetch, store32, store64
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

_MISSING, _CODED, _LENGTHS, _CODES, _ENTRIES, _VALUES = range(6)  # the rows of the scratch table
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
    ends = blocks[:, OUT_AT] + (sizes := form.room(blocks[:, ROWS], blocks[:, VARIABLE_BYTES]))
    is_inside = blocks.min() >= 0 and blocks[:, END].max() <= used <= min(len(data), MAX_SIZE) - variable - SLACK
    if not is_inside or ends.max() > len(out) or (blocks[:, FIRST_ROW] + blocks[:, ROWS]).max() > len(addresses):
        raise ValueError("the blocks must lie within the buffers")
    # Rows of a power of two in length would all compete for the same lines of the cache.
    scratch = pool.empty((_VALUES + 1, max(rows, variable // 8) // 8 * 8 + 24), np.int64)
    words = pool.empty((form.words + len(form.variable), rows // 8 * 8 + 24), np.int64)
    spans, draft = np.empty((len(form.keys), 2), np.int64), pool.empty((int(sizes.max()),), np.uint8)
    problem, block, column = _unpack(
        data, used, blocks, form.columns, *form.lookup, form.words, spans, scratch, words, draft, out, addresses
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
    spans: OutIntTable,
    scratch: OutIntTable,
    words: OutIntTable,
    draft: OutBytes,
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
        for word in range(len(words)):
            for row in range(0, rows, 8):
                lanes.store64(words[word], 8 * row, lanes.splat(0))
        for column in range(len(columns)):
            key = columns[column]
            problem, present, items, source = _read_column(data, spans[column, 0], spans[column, 1], key, rows, scratch)
            if problem:
                return problem, number, column
            if not key[MANY] and key[KIND] != BYTES:
                _add_values(words, key[VALUE_PLACE], key, scratch, source, present, rows, bits.minus(0, key[LOW]))
                continue
            room -= 8 * items * key[MANY]
            for i in range(items if key[KIND] == BYTES else 0):
                room -= scratch[source, i] & MAX_SIZE
            if room < 0:
                return _BAD_LENGTH, number, column
            if key[MANY]:
                staged, source = _stage_lists(data, staged, key, scratch[source], scratch[_LENGTHS], present), _LENGTHS
            _add_values(words, 64 * variable, key, scratch, source, present, rows, 0)
            if key[IS_PAIRED] and not _are_paired(columns[column - 1], key, words, variable, rows):
                return _BAD_LENGTH, number, column
            for row in range(0, rows, 8):
                _add_field(words, key[VALUE_PLACE], row, lanes.load64(words[variable], 8 * row) & MAX_SIZE)
            variable += 1
        # `out` is not in the cache. One large copy can overwrite it without reading it first, unlike many small ones.
        size = _write_rows(data, words, width, rows, draft, block[OUT_AT], addresses[block[FIRST_ROW] :])
        move(out, block[OUT_AT], draft, 0, size)
    return _SOUND, 0, 0


@outline
def _find_columns(
    data: Bytes, at: int, end: int, table: IntTable, slots: Int32s, names: Bytes, spans: OutIntTable
) -> tuple[int, int]:
    """Notes where the value of each wanted key starts and ends. Returns a problem and its column."""
    for column in range(len(spans)):
        spans[column, 0] = BROKEN
    while at < end:
        for line in range(1024, 1280, 64):  # where columns are short, the next ones would each wait for the cache
            prefetch(data, at + line)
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


@inline
def _read_column(
    data: Bytes, at: int, end: int, key: Ints, rows: int, scratch: OutIntTable
) -> tuple[int, int, int, int]:
    """Reads the bit arrays into `scratch`. An item is a number's offset from LOW, or a string's `start << 32 | size`.

    Returns a problem, the rows that have a value, the number of items, and the row of `scratch` that has those.
    """
    at, missing = bits.get_flags(data, at, end, scratch[_MISSING], rows)
    if at == BROKEN:
        return _BAD_LENGTH, 0, 0, 0
    if missing and not key[MAY_MISS]:
        return _BAD_VALUE, 0, 0, 0
    items = present = rows - missing
    if key[MANY]:
        at, is_within = bits.get(data, at, end, scratch[_LENGTHS], present, 0, key[LONGEST])
        if not is_within:
            return _BAD_LENGTH, 0, 0, 0
        items = bits.total(scratch[_LENGTHS], present)
    at, repeats = bits.get_flags(data, at, end, scratch[_CODED], items)
    entries_at = bits.end_of(data, at, end, repeats)
    count = bits.count_at(data, entries_at, end)
    low, span = (0, end - at if key[MANY] else key[LONGEST]) if key[KIND] == BYTES else (key[LOW], key[SPAN])
    stop, is_within = bits.get(data, entries_at, end, scratch[_ENTRIES], count, low, span)
    if stop == BROKEN or not items - repeats <= count <= items:
        return _BAD_LENGTH, 0, 0, 0
    if repeats and not (count and bits.get(data, at, end, scratch[_CODES], repeats, 0, count - 1)[1]):
        return _BAD_CODE, 0, 0, 0
    if key[KIND] == BYTES:
        problem = _find_strings(data, stop, end, key, count, scratch[_ENTRIES]) if is_within else _BAD_LENGTH
    else:
        problem = _BAD_LENGTH if stop != end else _SOUND if is_within else _BAD_VALUE
    return problem, present, items, _look_up(scratch, items, repeats) if repeats else _ENTRIES


@outline
def _look_up(scratch: OutIntTable, items: int, repeats: int) -> int:
    """Gives each item the entry of its code, or else the next entry. Returns the row of `scratch` that has them."""
    codes, entries, taken = scratch[_CODES], scratch[_ENTRIES], 0
    for i in range(repeats):
        codes[i] = load64(entries, 8 * codes[i])
    if repeats == items:
        return _CODES
    for first in range(0, items, 8):
        coded = load8(scratch[_CODED], first >> 3)
        values = lanes.expand(codes, 8 * taken, coded) | lanes.expand(entries, 8 * (first - taken), ~coded)
        lanes.store64(scratch[_VALUES], 8 * first, values)
        taken += count_ones(coded)
    return _VALUES


@outline
def _find_strings(data: Bytes, heap: int, end: int, key: Ints, count: int, entries: OutInts) -> int:
    """Turns the size of each entry into `start << 32 | size`. Returns a problem."""
    unit, at, wrong = key[UNIT], heap, 0
    for i in range(count):
        size = entries[i]
        wrong |= size + unit if unit < 0 else size % unit if unit & (unit - 1) else size & (unit - 1)
        entries[i] = at << 32 | size
        at += size
    if wrong or at + ((heap - at) & 7) != end:
        return _BAD_LENGTH
    for i in range(count if key[IS_TEXT] and not utf8.is_ascii(data, heap, at) else 0):
        if not utf8.is_valid(data, entries[i] >> 32, (entries[i] >> 32) + (entries[i] & MAX_SIZE)):
            return _BAD_VALUE
    return _SOUND


@outline
def _stage_lists(data: OutBytes, staged: int, key: Ints, items: OutInts, lengths: OutInts, present: int) -> int:
    """Writes lists at `staged`, and turns the length of each into its `start << 32 | size`. Returns their end.

    A number takes the key's ITEM_BYTES, and a string is its size in 4 bytes and then itself.
    """
    size, done, start = key[ITEM_BYTES], 0, staged
    for row in range(present):
        first, length = staged, lengths[row]
        if key[KIND] == BYTES:
            for string in items[done : done + length]:
                store32(data, staged, string & MAX_SIZE)
                move(data, staged + 4, data, string >> 32, string & MAX_SIZE)
                staged += 4 + (string & MAX_SIZE)
        else:
            staged += size * length
        lengths[row], done = first << 32 | (staged - first), done + length
    if key[KIND] != BYTES:
        for i in range(0, done, 8):
            lanes.store(data, start + size * i, size, lanes.load64(items, 8 * i))
    return staged


@inline
def _add_values(
    words: OutIntTable, place: int, key: Ints, scratch: OutIntTable, source: int, present: int, rows: int, absent: int
) -> None:
    """Gives each row its value from a row of `scratch`, or else `absent` and the key's missing bit."""
    values, missing_place, taken = scratch[source], key[MISSING_PLACE], 0
    if present == rows:
        for row in range(0, rows, 8):
            _add_field(words, place, row, lanes.load64(values, 8 * row))
        return
    for row in range(0, rows, 8):
        missing = load8(scratch[_MISSING], row >> 3)
        own = lanes.expand(values, 8 * taken, ~missing) | lanes.keep(lanes.splat(absent), missing)
        _add_field(words, place, row, own)
        _add_field(words, missing_place, row, lanes.keep(lanes.splat(1), missing))
        taken += 8 - count_ones(missing)


@inline
def _add_field(words: OutIntTable, place: int, row: int, values: lanes.Lanes) -> None:
    """Sets a bit field in 8 rows."""
    at = 8 * ((place >> 6) * words.shape[1] + row)
    lanes.store64(words, at, lanes.load64(words, at) | values << (place & 63))


@outline
def _are_paired(before: Ints, key: Ints, words: OutIntTable, variable: int, rows: int) -> bool:
    first, second, wrong = words[variable - 1], words[variable], 0
    for row in range(rows):
        wrong |= ((first[row] & MAX_SIZE) * key[ITEM_BYTES]) ^ ((second[row] & MAX_SIZE) * before[ITEM_BYTES])
    return wrong == 0


@outline
def _write_rows(
    data: Bytes, words: OutIntTable, width: int, rows: int, out: OutBytes, address: int, addresses: OutInts
) -> int:
    """Writes the rows to `out`, which will be copied to `address`. Returns their size."""
    stride, count, at = 8 * words.shape[1], len(words), 0
    if count == 1:
        move(out, at, words, 0, 8 * rows)
        return 8 * rows
    for row in range(rows):
        if count > width:
            addresses[row] = address + at
        for word in range(width):  # `opaque` keeps the compiler from using gather instructions, which are slower
            store64(out, at + 8 * word, opaque(load64(words, word * stride + 8 * row)))
        at += 8 * width
        for word in range(width, count):
            span = load64(words, word * stride + 8 * row)
            size = span & MAX_SIZE
            if size <= 16:
                copy16(out, at, data, span >> 32)
            else:
                lanes.copy(out, at, data, span >> 32, size, data, (span >> 32) + 2048)
            at += size
    return at
