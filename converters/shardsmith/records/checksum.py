"""Plain CRC-32C over bytes that arrive bit by bit, for records that are too long to hold."""

import numpy as np

from shardsmith.kernels.jit import Bytes, Ints, OutInts, inline, kernel
from shardsmith.kernels.machine import crc_word, load8, load64

_ONES = 0xFFFFFFFF


@inline
def of_range(data: Bytes, at: int, end: int, crc: int) -> int:
    crc ^= _ONES
    while at + 8 <= end:
        crc = crc_word(crc, load64(data, at))
        at += 8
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
