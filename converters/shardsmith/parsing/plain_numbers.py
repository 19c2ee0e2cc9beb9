"""Reads the usual forms of numbers, `[-] digits [. digits]`, eight characters at a time.

These steps have no branches, so a loop over them handles several cells with each instruction. They give what
`numbers.cell` would, or UNUSUAL. A word holds 8 bytes of the text, and the last word ends where the cell does.
"""

import numpy as np

from shardsmith.kernels.jit import inline
from shardsmith.kernels.machine import bits_of, count_ones, shift_right, wrapping_add, wrapping_mul
from shardsmith.parsing import decimals
from shardsmith.parsing.codes import BOOL, DECIMAL, EITHER_MARK, EMPTY, INT, OWN_MARK, WHOLE

UNUSUAL = 0xFF  # in place of a code

ONES = 0x0101010101010101
_LOW_BITS = 0x7F * ONES
_MINUS, _ZERO = b"-0"
_TRUE, _FALSE = (int.from_bytes(word.rjust(8, b"\0"), "little") for word in (b"true", b"false"))


@inline
def non_digits(digits: int) -> int:
    """Takes bytes without the bits of the character 0. Returns 0 if none is above 9."""
    return (digits | wrapping_add(digits, 6 * ONES)) & ~(0x0F * ONES)


@inline
def in_pairs(digits: int) -> int:
    """Gives each byte the value of its digit and the next one."""
    return wrapping_add(wrapping_mul(digits, 10), shift_right(digits, 8))


@inline
def value_of(digits: int) -> int:
    digits = in_pairs(digits) & 0x00FF00FF00FF00FF
    digits = wrapping_add(wrapping_mul(digits, 100), digits >> 16) & 0x0000FFFF0000FFFF
    return (digits & 0xFFFF) * 10000 + (digits >> 32)


@inline
def last_bytes(word: int, count: int) -> int:
    """Clears all but the last bytes of a word."""
    return word & (-1 << ((64 - 8 * min(count, 8)) & 63)) if count > 0 else 0


@inline
def _around_mark(word: int, count: int, mark: int) -> tuple[int, int, int]:
    """Returns the last `count` bytes of a word as digits, and masks for those before and after a decimal mark."""
    digits = last_bytes(word ^ (_ZERO * ONES), count)
    others = digits ^ ((mark ^ _ZERO) * ONES)
    marks = ~(wrapping_add(others & _LOW_BITS, _LOW_BITS) | others | _LOW_BITS)
    first = marks & ~wrapping_add(marks, -1)
    return digits, shift_right(first, 7) - 1 if marks else 0, ~wrapping_add(first << 1, -1) if marks else -1


@inline
def short_integer(word: int, size: int) -> tuple[int, int]:
    """Reads up to 8 digits, or none."""
    digits = last_bytes(word ^ (_ZERO * ONES), size)
    is_padded = (shift_right(digits, (64 - 8 * size) & 63) & 0xFF == 0) & (size > 1)
    return UNUSUAL if (non_digits(digits) != 0) | is_padded | (size > 8) else INT if size else EMPTY, value_of(digits)


@inline
def short(word: int, size: int, mark: int) -> tuple[int, int]:
    """Reads a cell of up to 8 bytes, which may also be empty, true or false."""
    text = shift_right(word, (64 - 8 * size) & 63)
    negative = int(text & 0xFF == _MINUS)
    digits, before, after = _around_mark(word, size - negative, mark)
    digits, has_mark = (digits & after) | (digits & before) << 8, after != -1
    places = count_ones(after) >> 3 if has_mark else 0
    run, starts_with_zero = size - negative - places - int(has_mark), shift_right(text, 8 * negative) & 0xFF == _ZERO
    is_number = (non_digits(digits) == 0) & (run > 0) & ((not starts_with_zero) | (run == 1))
    power = (10.0 if places & 1 else 1.0) * (100.0 if places & 2 else 1.0) * (10000.0 if places & 4 else 1.0)
    decimal = float(np.int32(value_of(digits))) / power  # both are exact, so the division rounds correctly
    whole = int(np.int64(np.int32(decimal)))
    is_decimal = (float(np.int32(whole)) != decimal) | ((digits == 0) & (negative != 0) & has_mark)
    flag = EITHER_MARK if (places == 3) & (run <= 3) & (not starts_with_zero) else OWN_MARK
    code = ((DECIMAL if is_decimal else WHOLE) | flag) if has_mark else INT
    value = bits_of(decimal) | negative << 63 if is_decimal else -whole if negative else whole
    letters = last_bytes(word | 0x20 * ONES, size)
    other = EMPTY if size == 0 else BOOL if (letters == _TRUE) | (letters == _FALSE) else UNUSUAL
    return code if is_number else other, value if is_number else int(letters == _TRUE)


@inline
def long(start: int, first: int, second: int, third: int, size: int, mark: int) -> tuple[int, int]:
    """Reads a cell of 9 to 24 bytes from its last three words. `start` has its first bytes."""
    negative = int(start & 0xFF == _MINUS)
    count, start = size - negative, shift_right(start, 8 * negative)
    first, before_1, after_1 = _around_mark(first, count - 16, mark)
    second, before_2, after_2 = _around_mark(second, count - 8, mark)
    third, before_3, after_3 = _around_mark(third, count, mark)
    marks = int(after_1 != -1) + int(after_2 != -1) + int(after_3 != -1)
    before_2, after_2 = (-1, 0) if after_3 != -1 else (before_2, after_2)
    before_1, after_1 = (-1, 0) if after_2 != -1 else (before_1, after_1)
    places = (count_ones(after_1) + count_ones(after_2) + count_ones(after_3)) >> 3
    fraction = (first & after_1) | (second & after_2) | (third & after_3)
    # The digits before the mark move up into its place.
    third = (third & after_3) | (third & before_3) << 8 | shift_right(second & before_2, 56)
    second = (second & after_2) | (second & before_2) << 8 | shift_right(first & before_1, 56)
    first = (first & after_1) | (first & before_1) << 8
    head = value_of(first)
    digits = wrapping_add(wrapping_mul(head * 10**8 + value_of(second), 10**8), value_of(third))
    bits = decimals.nearest(digits, -places)
    is_padded = (start & 0xFF == _ZERO) & ((start >> 8) & 0xFF != mark)
    is_sound = ((non_digits(first) | non_digits(second) | non_digits(third)) == 0) & (head < 900) & (size <= 24)
    is_sound &= (not is_padded) & ((marks == 0) | ((marks == 1) & (fraction != 0) & (bits != decimals.UNDECIDED)))
    code = (DECIMAL | OWN_MARK if marks else INT) if is_sound else UNUSUAL
    return code, bits | negative << 63 if marks else (wrapping_add(~digits, 1) if negative else digits)
