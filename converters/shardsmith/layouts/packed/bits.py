"""Bit arrays: integers as offsets from a base, each in the same number of bits.

    header   one word: the count (4 bytes), the bits of a value (1 byte), and 1 if a base follows (3 bytes)
    base     one word, or none for a base of 0
    values   `count * bits` bits, lowest first, padded with zeros to whole words

A word is 8 little-endian bytes. A value has 0 to 56 bits, so that one unaligned word holds it, or else 64.
"""

from shardsmith.kernels.jit import Bytes, Ints, OutBytes, OutInts, inline, outline
from shardsmith.kernels.machine import (
    leading_zeros,
    load64,
    move,
    shift_right,
    store64,
    unpack8_large,
    unpack8_medium,
    unpack8_small,
    wrapping_add,
)

BROKEN = -1
_LOWEST = -(1 << 63)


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
def is_within(values: Ints, count: int, low: int, span: int) -> bool:
    """Whether the first values lie from `low` to `low + span`, which may wrap around as unsigned numbers do."""
    outside, limit, shift = 0, span ^ _LOWEST, minus(_LOWEST, low)
    for i in range(count):
        outside |= -int(wrapping_add(values[i], shift) > limit)
    return outside == 0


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


@outline
def get(data: Bytes, at: int, end: int, values: OutInts, count: int) -> int:
    """Reads an array that must have `count` values and lie before `end`. Returns its end, or BROKEN.

    It reads up to 64 bytes past the array, and writes up to 7 values too many.
    """
    if count < 0 or count_at(data, at, end) != count or count + 8 > len(values):
        return BROKEN
    bits, has_base = (load64(data, at) >> 32) & 0xFF, shift_right(load64(data, at), 40)
    start = at + 8 + 8 * has_base
    stop = start + 8 * ((count * bits + 63) >> 6)
    if has_base > 1 or (bits > 56 and bits != 64) or stop > end:
        return BROKEN
    base = load64(data, at + 8) if has_base else 0
    if bits <= 8:
        for group in range((count + 7) >> 3):
            unpack8_small(values, 64 * group, data, start + group * bits, bits, base)
    elif bits <= 28 or bits == 32:
        for group in range((count + 7) >> 3):
            unpack8_medium(values, 64 * group, data, start + group * bits, bits, base)
    else:
        for group in range((count + 7) >> 3):
            unpack8_large(values, 64 * group, data, start + group * bits, bits, base)
    return stop
