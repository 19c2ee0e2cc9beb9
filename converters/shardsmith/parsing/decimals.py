"""Rounds `digits * 10 ** exponent` to the nearest double, by the method of Eisel and Lemire.

The digits are multiplied by the leading 64 bits of the power of ten. The error of that product is so small that it
settles the rounding for all but about one number in 700, which lies almost exactly between two doubles.
"""

import numpy as np

from shardsmith.kernels.jit import inline
from shardsmith.kernels.machine import leading_zeros, shift_right, wrapping_add, wrapping_mul

UNDECIDED = 0

_LEAST, _MOST = -327, 309  # with these, any digits lie outside the range of normal doubles
_HALF_WORD = 0xFFFFFFFF
_SCALED = [(10**power << 1280) if power >= 0 else (1 << 1280) // 10**-power for power in range(_LEAST, _MOST + 1)]
_POWERS = np.array([power >> (power.bit_length() - 64) for power in _SCALED], np.uint64).view(np.int64)


@inline
def _high_product(first: int, second: int) -> int:
    """Returns the upper word of the product of two unsigned words."""
    a, b, c, d = shift_right(first, 32), first & _HALF_WORD, shift_right(second, 32), second & _HALF_WORD
    middle = wrapping_add(wrapping_mul(a, d), shift_right(wrapping_mul(b, d), 32))
    carry = shift_right(wrapping_add(wrapping_mul(b, c), middle & _HALF_WORD), 32)
    return wrapping_add(wrapping_mul(a, c), shift_right(middle, 32) + carry)


@inline
def nearest(digits: int, exponent: int) -> int:
    """Takes unsigned digits. Returns the bits of the double, or UNDECIDED near a tie, for 0 and at the range's ends."""
    exponent, shift = min(max(exponent, _LEAST), _MOST), leading_zeros(digits | 1)
    high = _high_product(digits << shift, _POWERS[exponent - _LEAST])  # which is less than 2 too low
    top = shift_right(high, 63)
    biased = 1086 + top + ((exponent * 217706) >> 16) - shift  # the product is the floor of exponent * log2(10)
    half = 1 << (9 + top)
    is_near_tie = wrapping_add(high, 1) & (2 * half - 2) == half
    is_decided = (digits != 0) & (not is_near_tie) & (biased >= 1) & (biased <= 2045)
    bits = wrapping_add((biased - 1) << 52, (shift_right(high, 9 + top) + 1) >> 1)
    return bits if is_decided else UNDECIDED
