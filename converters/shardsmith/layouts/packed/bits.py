"""Bit arrays: integers as offsets from a base, each in the same number of bits.

    header   one word: the count (4 bytes), the bits of a value (1 byte), and 1 if a base follows (3 bytes)
    base     one word, or none for a base of 0
    values   `count * bits` bits, lowest first, padded with zeros to whole words

A word is 8 little-endian bytes. A value has 0 to 56 bits, so that one unaligned word holds it, or else 64.
"""

from shardsmith.kernels import lanes
from shardsmith.kernels.jit import Bytes, Ints, OutBytes, OutInts, inline, outline
from shardsmith.kernels.machine import (
    count_ones,
    leading_zeros,
    load64,
    move,
    shift_right,
    store8,
    store64,
    wrapping_add,
)

BROKEN = -1


@inline
def minus(value: int, base: int) -> int:
    return wrapping_add(wrapping_add(value, ~base), 1)


@inline
def bits_for(span: int) -> int:
    bits = 64 - leading_zeros(span)
    return 64 if bits > 56 else bits


@outline
def extremes(values: Ints, count: int) -> tuple[int, int]:
    """Returns the lowest and the highest of the first values, or zeros if there are none."""
    low = high = values[0] if count else 0
    for i in range(count):
        low, high = min(low, values[i]), max(high, values[i])
    return low, high


@outline
def total(values: Ints, count: int) -> int:
    found = 0
    for i in range(count):
        found += values[i]
    return found


@outline
def put(out: OutBytes, at: int, values: Ints, count: int, low: int, high: int) -> int:
    """Writes the first values, which lie from `low` to `high`, and returns their end. It may clear 8 more bytes."""
    bits = bits_for(minus(high, low))
    base = 0 if bits == 64 or (low >= 0 and bits_for(high) == bits) else low
    store64(out, at, count | (bits << 32) | (int(base != 0) << 40))
    store64(out, at + 8, base)
    at += 16 if base else 8
    end = at + 8 * ((count * bits + 63) >> 6)
    if bits == 64:
        move(out, at, values, 0, 8 * count)
    elif bits == 1:
        for first in range(0, count, 64):
            word = 0
            for k in range(min(64, count - first)):
                word |= minus(load64(values, 8 * (first + k)), base) << k
            store64(out, at + (first >> 3), word)
    elif bits:
        store64(out, max(end - 8, at), 0)
        word = used = done = 0
        while bits <= 28 and done + 4 <= count:
            first = minus(load64(values, 8 * done), base) | (minus(load64(values, 8 * done + 8), base) << bits)
            second = minus(load64(values, 8 * done + 16), base) | (minus(load64(values, 8 * done + 24), base) << bits)
            if bits <= 14:
                at, word, used = _append(out, at, word, used, first | (second << 2 * bits), 4 * bits)
            else:
                at, word, used = _append(out, at, word, used, first, 2 * bits)
                at, word, used = _append(out, at, word, used, second, 2 * bits)
            done += 4
        for i in range(done, count):
            at, word, used = _append(out, at, word, used, minus(load64(values, 8 * i), base), bits)
    return end


@inline
def _append(out: OutBytes, at: int, word: int, used: int, value: int, bits: int) -> tuple[int, int, int]:
    """`word` has the `used` bits that do not fill a byte yet. Storing it every time costs less than a branch."""
    word |= value << used
    store64(out, at, word)
    used += bits
    return at + (used >> 3), shift_right(word, used & 56), used & 7


@inline
def count_at(data: Bytes, at: int, end: int) -> int:
    return load64(data, at) & 0xFFFFFFFF if 0 <= at <= end - 8 else BROKEN


@inline
def _header(data: Bytes, at: int, end: int, count: int) -> tuple[int, int, int, int]:
    """Returns the bits, the base, and the start and end of the values. The end is BROKEN if the array is not sound."""
    if count < 0 or count_at(data, at, end) != count:
        return 0, 0, 0, BROKEN
    bits, has_base = (load64(data, at) >> 32) & 0xFF, shift_right(load64(data, at), 40)
    start = at + 8 + 8 * has_base
    stop = start + 8 * ((count * bits + 63) >> 6)
    if has_base > 1 or (bits > 56 and bits != 64) or stop > end:
        return 0, 0, 0, BROKEN
    return bits, load64(data, at + 8) if has_base else 0, start, stop


@inline
def end_of(data: Bytes, at: int, end: int, count: int) -> int:
    """Returns the end of an array that must have `count` values and lie before `end`, or BROKEN."""
    return _header(data, at, end, count)[3]


@inline
def get(data: Bytes, at: int, end: int, values: OutInts, count: int, low: int, span: int) -> tuple[int, bool]:
    """Reads an array that must have `count` values and lie before `end`, as offsets from `low`.

    Returns its end or BROKEN, and whether no offset is above `span`, as unsigned numbers. It reads up to 64 bytes past
    the array, and writes up to 7 values too many.
    """
    bits, base, start, stop = _header(data, at, end, count)
    if stop == BROKEN or count + 8 > len(values):
        return BROKEN, False
    shift, limit, outside = minus(base, low), lanes.splat(span), 0
    for group in range((count + 7) >> 3):
        offsets = lanes.unpack(data, start + group * bits, bits) + shift
        lanes.store64(values, 64 * group, offsets)
        found = lanes.above(offsets, limit)
        if found:
            outside |= found & lanes.first(count - 8 * group)
    return stop, outside == 0


@inline
def get_flags(data: Bytes, at: int, end: int, bitmap: OutInts, count: int) -> tuple[int, int]:
    """Reads an array of zeros and ones as a bitmap. Returns its end or BROKEN, and the number of ones.

    If there are none, `bitmap` may be left as it is.
    """
    bits, base, start, stop = _header(data, at, end, count)
    if stop == BROKEN or count + 8 > len(bitmap):
        return BROKEN, 0
    if bits == 0 and base == 0:
        return stop, 0
    ones = _to_bitmap(data, start, bits, base, bitmap, count)
    return BROKEN if ones == BROKEN else stop, ones


@outline
def _to_bitmap(data: Bytes, start: int, bits: int, base: int, bitmap: OutInts, count: int) -> int:
    ones = 0
    if bits + base == 1 and 0 <= base <= 1:  # a bitmap already, or all ones
        for word in range((count + 63) >> 6):
            bitmap[word] = -1 if base else load64(data, start + 8 * word)
            ones += count_ones(bitmap[word] << max(64 * (word + 1) - count, 0))
        return ones
    for group in range((count + 7) >> 3):
        flags = lanes.keep(lanes.unpack(data, start + group * bits, bits) + base, lanes.first(count - 8 * group))
        if lanes.above(flags, lanes.splat(1)):
            return BROKEN
        mask = lanes.above(flags, lanes.splat(0))
        store8(bitmap, group, mask)
        ones += count_ones(mask)
    return ones
