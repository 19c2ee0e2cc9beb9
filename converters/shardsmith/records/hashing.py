"""The integer hash behind splits and shuffles. It is part of the format: it must never change."""

from shardsmith.records.jit import inline
from shardsmith.records.machine import shift_right, wrapping_add, wrapping_mul

GAMMA = 0x9E3779B97F4A7C15 - (1 << 64)
_FIRST = 0xBF58476D1CE4E5B9 - (1 << 64)
_SECOND = 0x94D049BB133111EB - (1 << 64)


@inline
def mix(state: int) -> int:
    """Returns the output of SplitMix64 for this state."""
    x = wrapping_add(state, GAMMA)
    x = wrapping_mul(x ^ shift_right(x, 30), _FIRST)
    x = wrapping_mul(x ^ shift_right(x, 27), _SECOND)
    return x ^ shift_right(x, 31)
