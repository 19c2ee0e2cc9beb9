"""Rounds `digits * 10 ** exponent` to the nearest double, by the method of Eisel and Lemire.

The digits are multiplied by the leading 128 bits of the power of ten. The error of that product is so small that it
settles the rounding, unless the number lies almost exactly between two doubles.
"""

import numpy as np

from shardsmith.kernels.jit import inline
from shardsmith.kernels.machine import leading_zeros, shift_right, wrapping_add, wrapping_mul

UNDECIDED = 0

_LEAST, _MOST = -327, 308
_HALF_WORD = 0xFFFFFFFF
_SIGN = -(1 << 63)


def _power_of_ten(exponent: int) -> tuple[int, int, int]:
    """Returns its two leading words, rounded down, and the exponent of its leading bit as an unsigned word."""
    scaled = (10**exponent << 1280) if exponent >= 0 else (1 << 1280) // 10**-exponent
    high, low = divmod(scaled >> (scaled.bit_length() - 128), 1 << 64)
    return high, low, (scaled.bit_length() - 1281) % (1 << 64)


_POWERS = np.array([_power_of_ten(exponent) for exponent in range(_LEAST, _MOST + 1)], np.uint64).view(np.int64)


@inline
def _high_product(first: int, second: int) -> int:
    """Returns the upper word of the product of two unsigned words."""
    a, b, c, d = shift_right(first, 32), first & _HALF_WORD, shift_right(second, 32), second & _HALF_WORD
    middle = wrapping_add(wrapping_mul(a, d), shift_right(wrapping_mul(b, d), 32))
    carry = shift_right(wrapping_add(wrapping_mul(b, c), middle & _HALF_WORD), 32)
    return wrapping_add(wrapping_mul(a, c), shift_right(middle, 32) + carry)


@inline
def nearest(digits: int, exponent: int) -> int:
    """Takes unsigned digits. Returns the bits of the double, or UNDECIDED for a tie, for 0 and at the range's ends."""
    if digits == 0 or not _LEAST <= exponent <= _MOST:
        return UNDECIDED
    shift, place = leading_zeros(digits), exponent - _LEAST
    digits <<= shift
    high, low = _high_product(digits, _POWERS[place, 0]), 1
    if wrapping_add(high, 1) & 0x1FF <= 1:  # only here can the second word of the power matter
        carry = _high_product(digits, _POWERS[place, 1])
        low = wrapping_add(wrapping_mul(digits, _POWERS[place, 0]), carry)
        high = wrapping_add(high, int(low ^ _SIGN < carry ^ _SIGN))
    top = shift_right(high, 63)
    half = 1 << (9 + top)
    rest = high & (2 * half - 1)
    biased: int = 1086 + top + _POWERS[place, 2] - shift
    if (low == 0 and rest == half) or (low == -1 and rest == half - 1) or not 1 <= biased <= 2045:
        return UNDECIDED
    return ((biased - 1) << 52) + ((shift_right(high, 9 + top) + 1) >> 1)
