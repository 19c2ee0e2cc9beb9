"""The hashes behind splits, shuffles and tasks' keys. They are part of the format: they must never change."""

import xxhash

from shardsmith.kernels.jit import Bytes, inline
from shardsmith.kernels.machine import load8, load64, shift_right, wrapping_add, wrapping_mul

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


@inline
def hash_bytes(data: Bytes, at: int, end: int) -> int:
    """Folds little-endian words, padded with zeros to at least one, from the size."""
    state = end - at
    while end - at > 8:
        state = mix(state ^ load64(data, at))
        at += 8
    return mix(state ^ last_word(data, at, end))


@inline
def last_word(data: Bytes, at: int, end: int) -> int:
    """Returns up to 8 bytes as a word, without reading past the end of `data`."""
    if at + 8 <= len(data):
        return load64(data, at) & shift_right(-1, (64 - 8 * (end - at)) & 63) & -int(end > at)
    word = 0
    for i in range(end - at):
        word |= load8(data, at + i) << (8 * i)
    return word


@inline
def first_bytes(word: int, count: int) -> int:
    """Clears all but the first bytes of a word. Unlike `last_word`, it lets a loop use vectors."""
    half = 4 * min(max(count, 0), 8)
    return word & ~(-1 << half << half)


def digest(value: object) -> str:
    """Returns the XXH3-128 of plain Python values, as they print."""
    return xxhash.xxh3_128_hexdigest(ascii(value).encode())
