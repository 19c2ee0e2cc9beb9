"""Arrow columns to packed blocks. A block is one framed Example, with one `bytes_list` value for each key:

missing   a bit array with 1 for each row that has no value
lengths   for a list only: a bit array with the number of items in each row that has a value
coded     a bit array with 1 for each item that has a code; the other items take the entries in order
codes     a bit array with the place among the entries of each item that has a code
entries   a bit array of integers, of the bits of floats, or of the sizes of byte strings
heap      for byte strings only: their bytes end to end, padded with zeros to whole words
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from shardsmith.kernels import addresses
from shardsmith.kernels.hashing import GAMMA, first_bytes
from shardsmith.kernels.jit import Bytes, Ints, IntTable, OutBytes, OutInts, OutIntTable, inline, kernel, outline
from shardsmith.kernels.machine import (
    copy16,
    crc_word,
    load8,
    load16,
    load32,
    load64,
    move,
    opaque,
    prefetch,
    shift_right,
    store16,
    store64,
    swap_bytes,
    widen,
    wrapping_mul,
)
from shardsmith.layouts.base import COLUMN_ENTRY, PackedBlocks
from shardsmith.layouts.packed import bits
from shardsmith.records import checksum, varint
from shardsmith.records.framing import FOOTER, HEADER, put_footers, put_header
from shardsmith.records.wire import BYTES, FIELD_1, FIELD_2, FLOAT, INT, Key

# How the values of a key compare, for the minimum and maximum in the index.
UNORDERED, SIGNED, UNSIGNED, FLOAT32, FLOAT64, PREFIX = range(6)

# The fields of a column's row in the kernel's table. _PRESENT, _VALUES, _BOUNDS and _LISTS are addresses.
_KIND, _ORDER, _KEY_AT, _KEY_SIZE, _PRESENT, _FIRST_BIT, _VALUES, _BOUNDS, _HEAP_SIZE, _LISTS = range(10)
# The rows of the scratch table, each with room for all items of a column.
_ITEMS, _WORDS, _SIZES, _CODES, _FIRSTS, _ENTRIES, _FLAGS = range(7)

_ITEM_TYPES = {INT: pa.int64(), FLOAT: pa.float32(), BYTES: pa.binary()}
_ANY_LIST = pa.list_(pa.null())
_SLOT_BITS = 14
_MAX_CODED = 1 << 16  # items, because a slot has the place of one in 2 bytes
_PLAIN_BITS = 8  # numbers this narrow get no dictionary, which would save little and double the time to read them
_TRIAL = 512  # the first items, which show whether a dictionary can pay
_STEP = 128
_RUN_BYTES = 1 << 20  # of blocks, after which a call returns, so that they are written while they are in the cache
_SCATTERED = -1  # in place of the first item, where the items are not consecutive
_RECORD_HEAD = HEADER + 6  # the most that comes before the first column
_COLUMN_HEAD = 30  # five tags with their sizes
_SIGN = -(1 << 63)


class ColumnBatch:
    """A batch with one column for each key, in the form that the kernel reads."""

    def __init__(self, encoder: "BlockEncoder", columns: Sequence[pa.Array], length: int) -> None:
        """A column is of int64, float32 or binary, or of lists of those that hold no nulls."""
        self.length, self._columns = length, columns  # which keeps the addresses valid
        if [column.type.id for column in columns] != encoder.type_ids or set(map(len, columns)) - {length}:
            raise TypeError(f"cannot encode {length} rows of {[(column.type, len(column)) for column in columns]}")
        self.table, own = encoder.constants.copy(), addresses.table(columns)
        self.table[:, _PRESENT], self.table[:, _FIRST_BIT] = own[:, addresses.PRESENT], own[:, addresses.OFFSET]
        firsts = own[:, addresses.VALUES] + own[:, addresses.OFFSET] * encoder.item_bytes
        self.table[:, _VALUES] = firsts
        for number in encoder.nested:
            key, items, row = encoder.keys[number], columns[number], self.table[number]
            if key.many and (items := items.values).type != _ITEM_TYPES[key.kind]:
                raise TypeError(f"{key.name}: cannot encode lists of {items.type}")
            inner = items.buffers()
            first = _address(inner[1], items.offset * (8 if key.kind == INT else 4))
            values = (_address(inner[2]), first, len(inner[2] or b"")) if key.kind == BYTES else (first, 0, 0)
            row[_VALUES:] = *values, firsts[number] if key.many else 0
        self.variable_bytes = np.zeros(length, np.int64)  # of each row: its strings, and 8 for each item of a list
        _measure(self.table, self.variable_bytes)


def _address(buffer: pa.Buffer | None, offset: int = 0) -> int:
    return 0 if buffer is None else int(buffer.address) + offset


class BlockEncoder:
    """Encodes rows of a `ColumnBatch` as blocks. The bytes of a block depend on the values of its rows alone."""

    def __init__(self, keys: Sequence[Key], orders: Sequence[int]) -> None:
        self.keys = keys
        names = [key.name.encode() for key in keys]
        sizes = np.array([len(name) for name in names], np.int64)
        self.constants = np.zeros((len(keys), _LISTS + 1), np.int64)
        self.constants[:, :_PRESENT] = np.column_stack(
            [[k.kind for k in keys], orders, np.cumsum(sizes) - sizes, sizes]
        )
        self.type_ids = [(_ANY_LIST if key.many else _ITEM_TYPES[key.kind]).id for key in keys]
        self.item_bytes = np.array([8 if key.kind == INT and not key.many else 4 for key in keys])  # or of a bound
        self.nested = [number for number, key in enumerate(keys) if key.many or key.kind == BYTES]
        self._names = np.frombuffer(b"".join(names), np.uint8)
        self._slots = np.zeros(2 << _SLOT_BITS, np.uint8)
        self._scratch, self._out = np.empty((0, 0), np.int64), np.empty(0, np.uint8)

    def encode(self, batch: ColumnBatch, rows: Ints, bounds: Ints, variable_bytes: Ints) -> Iterator[PackedBlocks]:
        """Makes a block of the rows from each of `bounds` to the next. Data is valid only until the next is taken."""
        counts, variable_bytes, key_count = np.diff(bounds), variable_bytes.copy(), len(self.keys)
        most, variable = int(counts.max()), int(variable_bytes.max())
        if self._scratch.shape[1] < (items := max(most, variable // 8) + 8):
            self._scratch = np.empty((_FLAGS + 1, items + items // 4), np.int64)
        if len(self._out) < _RUN_BYTES + (size := len(self._names) + key_count * (176 + 9 * most) + variable + 64):
            self._out = np.empty(_RUN_BYTES + size + size // 4, np.uint8)
        entries = np.empty((len(counts), key_count, COLUMN_ENTRY.itemsize // 8), np.int64)
        done, buffers = 0, (self._scratch, self._slots, self._out)
        while done < len(counts):
            edges, digests = np.zeros((2, len(counts) + 1), np.int64)
            left = entries[done:].reshape(-1, entries.shape[2])
            count = _encode(batch.table, self._names, rows, bounds[done:], *buffers, edges, digests, left)
            own, done = slice(done, done + count), done + count
            data, ends = self._out[: edges[count]], edges[1 : count + 1]
            yield PackedBlocks(data, ends, counts[own], variable_bytes[own], digests[:count], entries[own])


@inline
def _bit(bitmap: int, place: int) -> int:
    return (load8(bitmap, place >> 3) >> (place & 7)) & 1


@kernel
def _measure(table: IntTable, out: OutInts) -> None:
    for column in range(len(table)):
        lists, bounds, present = table[column, _LISTS], table[column, _BOUNDS], table[column, _PRESENT]
        first_bit = table[column, _FIRST_BIT]
        if lists:
            for row in range(len(out)):
                first, last = load32(lists, 4 * row), load32(lists, 4 * row + 4)
                if not present or _bit(present, first_bit + row):  # Arrow lets a null have items
                    out[row] += 8 * (last - first)
                    if bounds:
                        out[row] += load32(bounds, 4 * last) - load32(bounds, 4 * first)
        elif bounds:
            for first in range(0, len(out), 56):
                own, flags = out[first : first + 56], -1
                if present:
                    place = first_bit + first
                    flags = _head(present, (first_bit + len(out) + 7) >> 3, place >> 3, widen(8)) >> (place & 7)
                for k in range(len(own)):
                    size = load32(bounds, 4 * (first + k) + 4) - load32(bounds, 4 * (first + k))
                    own[k] += size & -((flags >> k) & 1)


@kernel
def _encode(
    table: IntTable,
    names: Bytes,
    rows: Ints,
    bounds: Ints,
    scratch: OutIntTable,
    slots: OutBytes,
    out: OutBytes,
    edges: OutInts,
    digests: OutInts,
    entries: OutIntTable,
) -> int:
    """Encodes blocks up to _RUN_BYTES, and returns their number. Each record lies from one of `edges` to the next."""
    count = 0
    while count + 1 < len(bounds) and edges[count] < _RUN_BYTES:
        own, own_entries = rows[bounds[count] : bounds[count + 1]], entries[count * len(table) :]
        edges[count + 1] = edges[count] + _put_block(
            table, names, own, scratch, slots, out[edges[count] :], own_entries
        )
        count += 1
    put_footers(out, edges[:count])
    for block in range(count):
        digests[block] = crc_word(0, load32(out, edges[block + 1] - FOOTER))  # the `framing.chain` of one record
    return count


@outline
def _put_block(
    table: IntTable,
    names: Bytes,
    rows: Ints,
    scratch: OutIntTable,
    slots: OutBytes,
    out: OutBytes,
    entries: OutIntTable,
) -> int:
    """Writes a record but for its footer, and returns its size. A row of `entries` gets the words of a COLUMN_ENTRY."""
    at, first_row = _RECORD_HEAD, rows[0] if rows[len(rows) - 1] - rows[0] == len(rows) - 1 else _SCATTERED
    for number in range(len(table)):
        column, first = table[number], at
        name_size, following = column[_KEY_SIZE], table[min(number + 1, len(table) - 1)]
        if following[_KIND] != BYTES and not following[_LISTS]:  # the processor foresees only long runs
            ahead = following[_VALUES] + rows[0] * (8 if following[_KIND] == INT else 4)
            for line in range(0, 8 * min(len(rows), 256), 64):
                prefetch(ahead, line)
        # The value is written past the most that can come before it, which tells its size, and then moved up.
        ahead = at + _COLUMN_HEAD + name_size
        end, first_item, count, missing = _put_rows(column, rows, first_row, scratch, out, ahead)
        if column[_KIND] == BYTES:
            end, count = _put_strings(column, first_item, count, scratch, slots, out, end)
        else:
            end, count = _put_numbers(column, first_item, count, scratch, slots, out, end)
        size = end - ahead
        at = varint.put_field(
            out,
            at,
            FIELD_1,
            varint.field_size(name_size) + varint.field_size(varint.field_size(varint.field_size(size))),
        )
        at = varint.put_field(out, at, FIELD_1, name_size)
        move(out, at, names, column[_KEY_AT], name_size)
        at = varint.put_field(out, at + name_size, FIELD_2, varint.field_size(varint.field_size(size)))
        at = varint.put_field(out, varint.put_field(out, at, BYTES, varint.field_size(size)), FIELD_1, size)
        move(out, at, out, ahead, size)
        at += size

        low, high = _ordered_extremes(scratch[_WORDS], count, column[_ORDER])
        entries[number, 0] = first | (at - first) << 32
        entries[number, 1] = checksum.of_range(out, first, at, 0) | missing << 32
        entries[number, 2], entries[number, 3] = low, high
    size = at - _RECORD_HEAD
    start = varint.put_field(out, HEADER, FIELD_1, size)
    move(out, start, out, _RECORD_HEAD, size)
    for number in range(len(table)):
        entries[number, 0] -= _RECORD_HEAD - start
    return put_header(out, 0, start + size - HEADER)


@outline
def _put_rows(
    column: Ints, rows: Ints, first_row: int, scratch: OutIntTable, out: OutBytes, at: int
) -> tuple[int, int, int, int]:
    """Writes `missing` and `lengths`. Returns their end, the first item, and the numbers of items and of nulls.

    Items that are _SCATTERED are listed in _ITEMS, but for the integers of lists, which go straight to _WORDS.
    """
    present, lists, flags = column[_PRESENT], column[_LISTS], scratch[_WORDS]
    kept, count = scratch[_CODES] if lists else scratch[_ITEMS], 0
    if present:
        first_bit = column[_FIRST_BIT]
        for i in range(len(rows)):
            is_there = _bit(present, first_bit + rows[i])
            store64(kept, 8 * count, rows[i])
            flags[i] = 1 - is_there
            count += is_there
    else:
        count = len(rows)
        move(kept, 0, rows, 0, 8 * count if lists or first_row == _SCATTERED else 0)
    missing = len(rows) - count
    at = bits.put(out, at, flags, len(rows), int(count == 0), int(missing > 0))
    first_row = _SCATTERED if missing else first_row
    if not lists:
        return at, first_row, count, missing
    lengths, items, words, listed = scratch[_SIZES], scratch[_ITEMS], scratch[_WORDS], 0
    for i in range(count):
        first = load32(lists, 4 * kept[i])
        lengths[i] = length = load32(lists, 4 * kept[i] + 4) - first
        if first_row == _SCATTERED and column[_KIND] == INT:
            move(words, 8 * listed, column[_VALUES], 8 * first, 8 * length)
        elif first_row == _SCATTERED:
            for k in range(length):
                store64(items, 8 * (listed + k), first + k)
        listed += length
    low, high = bits.extremes(lengths, count)
    first_item = _SCATTERED if first_row == _SCATTERED else load32(lists, 4 * first_row)
    return bits.put(out, at, lengths, count, low, high), first_item, listed, missing


@outline
def _put_numbers(
    column: Ints, first: int, count: int, scratch: OutIntTable, slots: OutBytes, out: OutBytes, at: int
) -> tuple[int, int]:
    """Writes the rest of a column. Returns its end, and the number of entries, which it leaves in _WORDS."""
    items, words, values = scratch[_ITEMS], scratch[_WORDS], column[_VALUES]
    if column[_KIND] == FLOAT and first != _SCATTERED:
        for i in range(count):
            words[i] = load32(values, 4 * (first + i))
    elif column[_KIND] == FLOAT:
        for i in range(count):
            words[i] = load32(values, 4 * items[i])
    elif first != _SCATTERED:
        move(words, 0, values, 8 * first, 8 * count)
    elif not column[_LISTS]:
        for i in range(count):
            words[i] = load64(values, 8 * items[i])
    low, high = bits.extremes(words, count)
    width = bits.bits_for(bits.minus(high, low))
    entries = _find_entries(count, scratch, slots) if width > _PLAIN_BITS else 0
    is_coded = entries > 0 and _is_worth(entries * width, count, entries, count * width)
    at = _put_codes(count, entries if is_coded else 0, scratch, out, at)
    if is_coded:
        count = entries
        move(words, 0, scratch[_ENTRIES], 0, 8 * count)
    return bits.put(out, at, words, count, low, high), count


@outline
def _put_strings(
    column: Ints, first_item: int, count: int, scratch: OutIntTable, slots: OutBytes, out: OutBytes, at: int
) -> tuple[int, int]:
    """Writes the rest of a column. Returns its end, and the number of entries, whose heads are in _WORDS."""
    starts, words, sizes, firsts = scratch[_ITEMS], scratch[_WORDS], scratch[_SIZES], scratch[_FIRSTS]
    heap, bounds, heap_size = column[_VALUES], column[_BOUNDS], column[_HEAP_SIZE]
    if first_item != _SCATTERED:
        for i in range(count):
            start = load32(bounds, 4 * (first_item + i))
            starts[i], sizes[i] = start, load32(bounds, 4 * (first_item + i) + 4) - start
    else:
        for i in range(count):
            start = load32(bounds, 4 * starts[i])
            starts[i], sizes[i] = start, load32(bounds, 4 * starts[i] + 4) - start
    low, high = bits.extremes(sizes, count)
    _hash_strings(column, count, high, scratch)
    width, entries, kept = bits.bits_for(high - low), _find_entries(count, scratch, slots), 0
    for i in range(entries if width else 0):
        kept += load64(sizes, 8 * firsts[i])
    kept, total = (kept, bits.total(sizes, count)) if width else (entries * low, count * low)
    is_coded = entries > 0 and _is_worth(entries * width + 8 * kept, count, entries, count * width + 8 * total)
    is_coded = is_coded and (low == high <= 8 or _are_equal(column, count, high, scratch))
    heads = scratch[_FLAGS]
    if is_coded:
        for i in range(entries):
            starts[i], sizes[i] = load64(starts, 8 * firsts[i]), load64(sizes, 8 * firsts[i])
            words[i] = load64(heads, 8 * firsts[i])
    else:
        move(words, 0, heads, 0, 8 * count)
    at = _put_codes(count, entries if is_coded else 0, scratch, out, at)
    count = entries if is_coded else count
    first = at = bits.put(out, at, sizes, count, low, high)
    for i in range(count):
        if sizes[i] <= 16 and starts[i] + 16 <= heap_size:
            copy16(out, at, heap, starts[i])
        else:
            move(out, at, heap, starts[i], sizes[i])
        at += sizes[i]
    store64(out, at, 0)
    return at + ((first - at) & 7), count


@outline
def _hash_strings(column: Ints, count: int, longest: int, scratch: OutIntTable) -> None:
    """Puts the first 8 bytes of each string into _FLAGS, and into _WORDS either those or, if it has more, a hash.

    The first 16 bytes are gathered by themselves, so that vectors can do the rest.
    """
    starts, words, sizes, heads = scratch[_ITEMS], scratch[_WORDS], scratch[_SIZES], scratch[_FLAGS]
    heap, heap_size = column[_VALUES], column[_HEAP_SIZE]
    for i in range(count):
        start = starts[i]
        if start + 16 <= heap_size:
            heads[i], words[i] = load64(heap, start), load64(heap, start + 8)
        else:
            heads[i], words[i] = _head(heap, heap_size, start, 8), _head(heap, heap_size, start + 8, 8)
    for i in range(count):
        size = sizes[i]
        head, tail = first_bytes(heads[i], size), first_bytes(words[i], size - 8)
        heads[i], words[i] = head, head ^ ((head ^ _folded(head, tail)) & (8 - size) >> 63)
    for i in range(count if longest > 16 else 0):
        start, size, word = starts[i], sizes[i], words[i]
        for k in range(2, size >> 3):  # no step waits for the one before
            word ^= _folded(load64(heap, start + 8 * k) ^ wrapping_mul(k, GAMMA), 0)
        words[i] = _folded(word, load64(heap, start + size - 8)) if size > 16 else word


@inline
def _folded(state: int, word: int) -> int:
    state = wrapping_mul(state, GAMMA)
    return state ^ shift_right(state, 29) ^ word


@inline
def _head(heap: int, heap_size: int, start: int, size: int) -> int:
    """Returns the first 8 bytes of a string, padded with zeros."""
    if start + 8 <= heap_size:
        return first_bytes(load64(heap, start), size)
    word = 0
    for i in range(min(size, heap_size - start)):
        word |= load8(heap, start + i) << (8 * i)
    return word


@outline
def _find_entries(count: int, scratch: OutIntTable, slots: OutBytes) -> int:
    """Makes a dictionary of _WORDS. Returns the number of its entries, or 0 if nearly all words differ.

    _CODES gets the entry of each word, _ENTRIES the word of each entry, and _FIRSTS the place of its first use.
    The hash table does not probe: a word that has lost its slot to another counts as new again. A slot from an earlier
    call cannot match, so the table is never cleared.
    """
    words, codes, entries, firsts, found = scratch[_WORDS], scratch[_CODES], scratch[_ENTRIES], scratch[_FIRSTS], 0
    if count > _MAX_CODED:
        return 0
    is_erratic = 1  # whether new words come too often for a branch, so that every word takes the steps of one
    for start in range(0, count, _STEP):
        own, places, before = words[start : min(start + _STEP, count)], codes[start:], found
        for k in range(len(own)):
            places[k] = 2 * shift_right(wrapping_mul(own[k] ^ shift_right(own[k], 31), GAMMA), 64 - _SLOT_BITS)
        for k in range(len(own)):
            slot, word = places[k], own[k]
            code = load16(slots, slot)
            is_new = opaque(int(code >= found) | int(load64(entries, 8 * min(code, count)) != word))
            if opaque(is_new | is_erratic):
                code ^= (code ^ found) & -is_new
                store16(slots, slot, code)
                store64(entries, 8 * found, word)
                store64(firsts, 8 * found, start + k)
                found += is_new
            places[k] = code
        is_erratic = int(found - before > _STEP // 12)
        if start + _STEP == _TRIAL and _TRIAL - found < _TRIAL // 32 and count > 2 * _TRIAL:
            return 0
    return found


@inline
def _is_worth(dictionary_bits: int, count: int, entries: int, plain_bits: int) -> bool:
    """A dictionary takes longer to read, so it must save a sixteenth."""
    width = bits.bits_for(entries - 1)
    return 16 * (dictionary_bits + min(count * width, count + (count - entries) * width)) < 15 * plain_bits


@outline
def _put_codes(count: int, entries: int, scratch: OutIntTable, out: OutBytes, at: int) -> int:
    """Writes `coded` and `codes`, for a dictionary of `entries` or with 0 for none, and returns their end.

    The first use of each entry needs no code. That saves more than its flag costs if there are many entries.
    """
    codes, flags, highest = scratch[_CODES], scratch[_FLAGS], max(entries - 1, 0)
    has_flags, coded = entries * bits.bits_for(highest) > count + count // 4, count if entries else 0
    if has_flags:
        coded = seen = 0
        for i in range(count):
            code = codes[i]
            store64(codes, 8 * coded, code)
            flags[i] = is_repeat = int(code < seen)
            coded, seen = coded + is_repeat, seen + 1 - is_repeat
    at = bits.put(out, at, flags, count, int(entries > 0 and not has_flags), int(entries > 0))
    return bits.put(out, at, codes, coded, widen(0), highest)


@outline
def _are_equal(column: Ints, count: int, longest: int, scratch: OutIntTable) -> bool:
    """Whether each string equals the first one with its code, and not only in its hash."""
    starts, sizes, codes, firsts = scratch[_ITEMS], scratch[_SIZES], scratch[_CODES], scratch[_FIRSTS]
    heap, heads, wrong = column[_VALUES], scratch[_FLAGS], 0
    for i in range(count):  # with the hash, that settles a string of two words
        first = load64(firsts, 8 * codes[i])
        wrong = opaque(wrong | (sizes[i] ^ load64(sizes, 8 * first)) | (heads[i] ^ load64(heads, 8 * first)))
    for i in range(count if longest > 16 and not wrong else 0):
        size, other = sizes[i], load64(starts, 8 * load64(firsts, 8 * codes[i]))
        for done in range(8, size if size > 16 else 0, 8):
            at = min(done, size - 8)
            wrong |= load64(heap, starts[i] + at) ^ load64(heap, other + at)
    return wrong == 0


@outline
def _ordered_extremes(words: OutInts, count: int, order: int) -> tuple[int, int]:
    """Returns the first and the last of the words in their own order. It overwrites them."""
    if order == UNORDERED or count == 0:
        return 0, 0
    for i in range(count if order != SIGNED else 0):
        words[i] = _reordered(swap_bytes(words[i]) if order == PREFIX else words[i], order)
    low, high = bits.extremes(words, count)
    if order == SIGNED:
        return low, high
    low, high = _reordered(low, order), _reordered(high, order)
    return (swap_bytes(low), swap_bytes(high)) if order == PREFIX else (low, high)


@inline
def _reordered(word: int, order: int) -> int:
    """Turns a word into one that compares as a signed integer, and such a one back."""
    if order == FLOAT32:
        return word ^ (~0x80000000 & -((word >> 31) & 1))
    return word ^ shift_right(word >> 63, 1) if order == FLOAT64 else word ^ _SIGN
