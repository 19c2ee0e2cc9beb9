"""Cuts a region out of a JPEG's scan that has no restart markers, by stepping over its Huffman codes.

That takes a third of the time of decoding them. A unit has some blocks of each channel. A block is the code of a size,
so many bits for the difference of its DC value from the channel's previous one, and then codes for 63 AC values. Each
of those stands for a run of zeros and a size, which is the number of bits that follow it, or for the end of the block.
The bits of the region's units are copied as they are, apart from the DC differences at the start of each row.

A Huffman table has 16 counts of the codes of each length, and then their symbols. A shortcut table is indexed by the
next 12 bits. An entry has in its lowest byte the bits to step over, and above it the size of a DC difference, or the
number of AC values of as many codes as the index shows.
"""

from shardsmith.kernels.jit import Bytes, OutBytes, OutInt32s, OutInts, inline, outline
from shardsmith.kernels.machine import (
    bytes_equal,
    leading_zeros,
    load8,
    load64,
    move,
    shift_right,
    store64,
    swap_bytes,
    trailing_zeros,
    widen,
)

_WINDOW = 12  # the bits of an index
_TABLE = 2 << _WINDOW  # entries. Those for an index of n bits begin at 2 ** n.
_LONG_CODE, _END_OF_BLOCK = 64 << 8, 256 << 8  # in an entry
SHORTCUTS = 8 * _TABLE  # for 4 DC tables and 4 AC tables
SLACK = 512  # bytes, which is more than a block can take

# A state has the place of each Huffman table, and then these numbers for each of up to 4 channels.
BLOCKS, DC_TABLE, AC_TABLE, _VALUE, _WRITTEN, STATE = 8, 12, 16, 20, 24, 28


@inline
def _peek(bits: Bytes, at: int) -> int:
    """Returns at least 57 bits from the bit `at`, as the highest of a word."""
    return swap_bytes(load64(bits, at >> 3)) << (at & 7)


@inline
def _put(out: OutBytes, at: int, word: int, count: int) -> int:
    """Writes the highest `count` bits of a word, at most 56, from the bit `at`. Returns where they end."""
    kept = (load8(out, at >> 3) & (0xFF00 >> (at & 7))) << 56
    store64(out, at >> 3, swap_bytes(kept | shift_right(word, at & 7)))
    return at + count


@outline
def _copy(out: OutBytes, to: int, bits: Bytes, at: int, end: int) -> int:
    for start in range(at, end, 56):
        to = _put(out, to, _peek(bits, start), min(end - start, 56))
    return to


@outline
def _symbol(data: Bytes, table: int, word: int) -> tuple[int, int]:
    """Returns the length and the symbol of the code that begins a word. The length is 0 if there is none."""
    code, place = 0, table + 16
    for length in range(1, 17):
        count, number = load8(data, table + length - 1), shift_right(word, 64 - length) - code
        if 0 <= number < count:
            return length, load8(data, place + number)
        code, place = (code + count) << 1, place + count
    return 0, 0


@inline
def _put_difference(out: OutBytes, at: int, data: Bytes, table: int, value: int) -> int:
    """Returns where it ends, or -1 if the table has no code for its size."""
    code, place, size = 0, table + 16, 64 - leading_zeros(abs(value))
    for length in range(1, 17):
        for _ in range(load8(data, table + length - 1)):
            if data[place] == size and size < 16:
                bits = code << size | (value if value >= 0 else value + (1 << size) - 1)
                return _put(out, at, bits << (64 - length - size), length + size)
            code, place = code + 1, place + 1
        code <<= 1
    return -1


@inline
def _ac_entry(length: int, symbol: int) -> int:
    is_end = symbol & 15 == 0 and symbol != 0xF0
    return length + (_END_OF_BLOCK if is_end else (symbol & 15) + (((symbol >> 4) + 1) << 8))


@outline
def _fill_shortcuts(data: Bytes, table: int, is_ac: bool, entries: OutInt32s) -> None:
    """The entry for some bits is that of their first code plus the entry for the bits that follow its value."""
    for width in range(0 if is_ac else _WINDOW, _WINDOW + 1):
        at, place = 1 << width, table + 16
        for length in range(1, width + 1):
            for _ in range(load8(data, table + length - 1)):
                symbol, count = load8(data, place), min(1 << (width - length), (2 << width) - at)
                entry = _ac_entry(length, symbol) if is_ac else length + (symbol & 15) * 0x101
                rest = 1 << max(width - (entry & 0xFF), 0) if entry < _END_OF_BLOCK else 1
                for i in range(count):
                    entries[at + i] = entry + (widen(entries[rest + (i & (rest - 1))]) if is_ac else 0)
                at, place = at + count, place + 1
        for i in range(at, 2 << width):
            entries[i] = _LONG_CODE if width == _WINDOW else 0


@inline
def _read_dc(data: Bytes, table: int, shortcuts: OutInt32s, base: int, word: int) -> tuple[int, int]:
    """Returns the bits that a DC difference takes, or 0 if its code is not valid, and its value."""
    entry = widen(shortcuts[base + shift_right(word, 64 - _WINDOW)])
    if entry == _LONG_CODE:
        length, symbol = _symbol(data, table, word)
        entry = length + (symbol & 15) * 0x101
    taken, mask = entry & 0xFF, (1 << (entry >> 8)) - 1
    value = shift_right(word, (64 - taken) & 63) & mask
    return taken, value - (mask if 2 * value <= mask else 0)


@inline
def _skip_ac(data: Bytes, table: int, shortcuts: OutInt32s, base: int, bits: Bytes, at: int, word: int) -> int:
    """Returns the bit after the AC values that begin at `at`, or -1. `word` has at least their first 12 bits."""
    values = 1
    while True:
        entry = widen(shortcuts[base + shift_right(word, 64 - _WINDOW)])
        fresh = _peek(bits, at)  # which the CPU loads while it waits for the entry
        if values + (entry >> 8) >= 64:
            if values + (entry >> 8 & 0xFF) < 64:
                return at + (entry & 0xFF)
            length, symbol = _symbol(data, table, fresh)  # the code is long, or the block ends within the entry
            entry = _ac_entry(length, symbol)
            if values + (entry >> 8) >= 64:
                return at + (entry & 0xFF) if length else -1
        word, at, values = fresh << (entry & 63), at + (entry & 0xFF), values + (entry >> 8)


@inline
def _next_ff(data: Bytes, at: int, end: int) -> int:
    """Returns the place after the next FF, or `end`."""
    while at + 64 <= end:
        found = bytes_equal(data, at, 0xFF)
        if found:
            return at + trailing_zeros(found) + 1
        at += 64
    while at < end and data[at] != 0xFF:
        at += 1
    return min(at + 1, end)


@inline
def _copy_units(
    data: Bytes, state: OutInts, shortcuts: OutInt32s, bits: Bytes, across: int, box: tuple[int, ...], out: OutBytes
) -> int:
    """Returns the bits that it has written, or 0. Both `bits` and `out` end with `SLACK`."""
    top, left, bottom, right = box
    at = to = start = 0
    for row in range(bottom):
        for column in range(right if row == bottom - 1 else across):
            is_first = row >= top and column == left
            for channel in range(4):
                dc, ac = state[DC_TABLE + channel], state[AC_TABLE + channel]
                for _ in range(state[BLOCKS + channel]):
                    word = _peek(bits, at)
                    taken, difference = _read_dc(data, state[dc], shortcuts, dc * _TABLE + _TABLE // 2, word)
                    end = _skip_ac(
                        data, state[ac], shortcuts, ac * _TABLE + _TABLE // 2, bits, at + taken, word << taken
                    )
                    if taken == 0 or end < 0 or end >> 3 > len(bits) - SLACK:
                        return 0
                    value = state[_VALUE + channel] = state[_VALUE + channel] + difference
                    if is_first:
                        to = _put_difference(out, to, data, state[dc], value - state[_WRITTEN + channel])
                        if to < 0 or to >> 3 > len(out) - SLACK:
                            return 0
                        to, start, state[_WRITTEN + channel] = _copy(out, to, bits, at + taken, end), end, value
                    at = end
            if row >= top and column == right - 1:
                if (to + at - start) >> 3 > len(out) - SLACK:
                    return 0
                to = _copy(out, to, bits, start, at)
                move(state, 8 * _WRITTEN, state, 8 * _VALUE, 32)
    return _put(out, to, -1, -to & 7)


@inline
def cut(
    data: Bytes, start: int, across: int, box: tuple[int, ...], state: OutInts, shortcuts: OutInt32s, out: OutBytes
) -> int:
    """Writes the units in a box, which is a top, left, bottom and right, to `out[start:]`. Returns their end, or 0.

    `start` is that of the coded data. `state` has the tables and the channels, and is otherwise 0. `out` has three
    parts that are each `SLACK` longer than `data`: for the result, and for both without the 00 after each FF.
    """
    size = len(data) + SLACK
    bits, kept = out[size : 2 * size], out[2 * size : 3 * size]
    for table in range(8):
        if state[table]:
            _fill_shortcuts(data, state[table], table >= 4, shortcuts[table * _TABLE :])
    at, used = start, 0
    while at < len(data):
        end = _next_ff(data, at, len(data))
        move(bits, used, data, at, end - at)
        at, used = end + 1, used + end - at
        if end < len(data) and data[end] != 0:
            break
    count = _copy_units(data, state, shortcuts, bits[: used + SLACK], across, box, kept) >> 3
    at, used = 0, start
    while at < count:
        end = _next_ff(kept, at, count)
        if used + end - at + 3 > size:
            return 0
        move(out, used, kept, at, end - at)
        out[used + end - at] = 0
        at, used = end, used + end - at + (kept[end - 1] == 0xFF)
    out[used], out[used + 1] = 0xFF, 0xD9
    return used + 2 if count else 0
