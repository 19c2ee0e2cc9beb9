"""Estimates how many different keys some JSON has. Arrow's parser takes memory for every key in every line."""

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels.hashing import mix
from shardsmith.kernels.jit import Bytes, OutInts, inline, kernel
from shardsmith.kernels.machine import bytes_equal, leading_zeros, load64, shift_right, trailing_zeros, wrapping_add

_QUOTE, _COLON = b'":'
_SLOT_BITS = 17
_STRETCH = 4096


def distinct(data: NDArray[np.uint8], start: int, end: int, every: int = 1) -> int:
    """Looks at one in `every` stretches of the text. `data` must have 128 bytes after `end`.

    The estimate is close up to some ten thousands, and low beyond.
    """
    return _count_keys(data, start, end, every, np.zeros(1 << (_SLOT_BITS - 6), np.int64))


@kernel
def _count_keys(data: Bytes, start: int, end: int, every: int, seen: OutInts) -> int:
    """Takes the text between the last two quotes before a colon as a key, and sets a bit for a hash of its ends."""
    count = 0
    opening = closing = start  # the last two quotes
    base = start
    while base < end:
        quotes, colons = bytes_equal(data, base, _QUOTE), bytes_equal(data, base, _COLON)
        colons &= shift_right(-1, max(base + 64 - end, 0))
        if every > 1 and (base - start) % _STRETCH == 0:  # these keys may have begun in text that was passed over
            colons = 0
        while colons:
            earlier = quotes & wrapping_add(1 << trailing_zeros(colons), -1)
            colons &= wrapping_add(colons, -1)
            first, last = _last_two(earlier, base, opening, closing)
            head = load64(data, first) << (8 * max(8 - (last - first), 0) & 63)  # without what follows a short key
            tail = load64(data, last - 8) if last - first > 8 else 0
            slot = shift_right(mix(head ^ (tail >> 1)), 64 - _SLOT_BITS)
            count += 1 - ((seen[slot >> 6] >> (slot & 63)) & 1)
            seen[slot >> 6] |= 1 << (slot & 63)
        opening, closing = _last_two(quotes, base, opening, closing)
        base += 64
        if (base - start) % _STRETCH == 0:
            base += (every - 1) * _STRETCH
    return count


@inline
def _last_two(quotes: int, base: int, opening: int, closing: int) -> tuple[int, int]:
    """Returns the places of the last two quotes, given a bit for each one from `base` on and the two before those."""
    if not quotes:
        return opening, closing
    last = 63 - leading_zeros(quotes)
    rest = quotes ^ (1 << last)
    return (base + 63 - leading_zeros(rest) if rest else closing), base + last
