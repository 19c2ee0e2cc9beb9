"""TFRecord framing: size (8 bytes), masked CRC-32C of those, payload, masked CRC-32C of the payload."""

from shardsmith.records.jit import Bytes, Ints, OutBytes, OutInts, inline, kernel, outline
from shardsmith.records.machine import crc_byte, crc_word, load8, load32, load64, store32, store64

HEADER = 12
FOOTER = 4

_ONES = 0xFFFFFFFF


@inline
def _masked(running: int) -> int:
    crc = running ^ _ONES
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & _ONES


@outline
def _checksum(data: Bytes, at: int, end: int) -> int:
    crc = _ONES
    while at + 8 <= end:
        crc = crc_word(crc, load64(data, at))
        at += 8
    while at < end:
        crc = crc_byte(crc, load8(data, at))
        at += 1
    return _masked(crc)


@inline
def close_frame(out: OutBytes, start: int, end: int) -> int:
    """Frames the payload that runs from `start + HEADER` to `end`, and returns the end of the record."""
    size = end - start - HEADER
    store64(out, start, size)
    store32(out, start + 8, _masked(crc_word(_ONES, size)))
    store32(out, end, _checksum(out, start + HEADER, end))
    return end + FOOTER


@kernel
def chain(data: Bytes, ends: Ints, digest: int) -> int:
    """Folds the stored CRCs of the records that end at `ends` into the digest of their block."""
    for end in ends:
        digest = crc_word(digest, load32(data, end - FOOTER))
    return digest


@kernel
def verify(data: Bytes, at: int, end: int, starts: OutInts, digest: int) -> tuple[int, int, int]:
    """Checks up to `len(starts)` records from `at`, and notes where each starts.

    Returns how many were sound, where the last of those ended, and their `chain` from `digest`.
    """
    end = min(end, len(data))
    for i in range(len(starts)):
        if at < 0 or end - at < HEADER + FOOTER:
            return i, at, digest
        size = load64(data, at)
        if size < 0 or size > end - at - HEADER - FOOTER:
            return i, at, digest
        stop = at + HEADER + size
        stored = load32(data, stop)
        if load32(data, at + 8) != _masked(crc_word(_ONES, size)) or stored != _checksum(data, at + HEADER, stop):
            return i, at, digest
        digest = crc_word(digest, stored)
        starts[i] = at
        at = stop + FOOTER
    return len(starts), at, digest
