"""Plain CRC-32C over ranges of bytes, also over those that arrive bit by bit."""

import numpy as np

from shardsmith.kernels import lanes
from shardsmith.kernels.jit import Bytes, Ints, OutInts, inline, kernel, outline
from shardsmith.kernels.machine import CASTAGNOLI, crc_word, load8, load64, prefetch

_ONES = 0xFFFFFFFF
_LEAST_FOLDED = 512  # bytes


def _power(exponent: int) -> int:
    """Returns x to this power, modulo the CRC's polynomial."""
    power = 1 << 31
    for _ in range(exponent):
        power = power >> 1 ^ (CASTAGNOLI if power & 1 else 0)
    return power


# The factors that move the two halves of 16 bytes forward by so many bytes, without changing the CRC.
_BY_64, _BY_256 = ((_power(8 * distance + 31), _power(8 * distance - 33)) for distance in (64, 256))


@inline
def is_folded(size: int) -> bool:
    """Whether this CPU takes so many bytes by carry-less multiplication, which beats its CRC instruction."""
    return lanes.can_fold(0) != 0 and size >= _LEAST_FOLDED


@inline
def _fold(before: lanes.Lanes, factors: tuple[int, int], after: lanes.Lanes) -> lanes.Lanes:
    return lanes.fold(before, factors[0], factors[1]) ^ after


@outline
def _folded(data: Bytes, at: int, end: int, crc: int) -> int:
    """Takes a running CRC over at least 4 whole runs of 64 bytes. They are folded into one run with the same CRC."""
    a, b = lanes.load64(data, at) ^ lanes.keep(lanes.splat(crc), 1), lanes.load64(data, at + 64)
    c, d = lanes.load64(data, at + 128), lanes.load64(data, at + 192)
    rest = end - (end - at) % 256
    for first in range(at + 256, rest, 256):
        for line in range(0, 256, 64):
            prefetch(data, first + line + 4096)
        a, b = _fold(a, _BY_256, lanes.load64(data, first)), _fold(b, _BY_256, lanes.load64(data, first + 64))
        c, d = _fold(c, _BY_256, lanes.load64(data, first + 128)), _fold(d, _BY_256, lanes.load64(data, first + 192))
    a = _fold(_fold(_fold(a, _BY_64, b), _BY_64, c), _BY_64, d)
    for first in range(rest, end, 64):
        a = _fold(a, _BY_64, lanes.load64(data, first))
    crc = 0
    for lane in range(8):
        crc = crc_word(crc, lanes.lane(a, lane))
    return crc


@inline
def of_words(data: Bytes, at: int, end: int, crc: int) -> tuple[int, int]:
    """Takes a running CRC over all but the last 0 to 7 bytes of a range. Returns where those start, and the CRC."""
    if is_folded(end - at):
        stop = end - ((end - at) & 63)
        at, crc = stop, _folded(data, at, stop, crc)
    while at + 8 <= end:
        crc = crc_word(crc, load64(data, at))
        at += 8
    return at, crc


@inline
def of_range(data: Bytes, at: int, end: int, crc: int) -> int:
    at, crc = of_words(data, at, end, crc ^ _ONES)
    last = 0
    for i in range(end - at):
        last |= load8(data, at + i) << (8 * i)
    bits = 8 * (end - at)  # zeros in front leave a CRC of zero as it is
    return crc_word(0, ((last ^ crc) << (63 - bits)) << 1) ^ (crc >> bits) ^ _ONES


@kernel
def extend(data: Bytes, crc: int) -> int:
    """Returns the CRC of `data` after bytes whose CRC is `crc`. That of no bytes is 0."""
    return of_range(data, 0, len(data), crc)


@kernel
def of_runs(data: Bytes, bounds: Ints, crcs: OutInts) -> None:
    """Gives the CRC of each run between two `bounds`, which must lie within `data`."""
    for i in range(len(crcs)):
        crcs[i] = of_range(data, bounds[i], bounds[i + 1], 0)


def header(size: int) -> bytes:
    """Returns what comes before a payload of this size."""
    length = size.to_bytes(8, "little")
    return length + masked(extend(np.frombuffer(length, np.uint8), 0))


def masked(crc: int) -> bytes:
    return ((((crc >> 15) | (crc << 17)) + 0xA282EAD8) & _ONES).to_bytes(4, "little")
