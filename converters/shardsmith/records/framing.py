"""TFRecord framing: size (8 bytes), masked CRC-32C of those, payload, masked CRC-32C of the payload."""

from shardsmith.kernels.jit import Bytes, Ints, OutBytes, OutInts, inline, kernel, outline
from shardsmith.kernels.machine import crc_word, load32, load64, prefetch, shift_right, store32, store64
from shardsmith.records import checksum

HEADER = 12
FOOTER = 4

_ONES = 0xFFFFFFFF


@inline
def _masked(running: int) -> int:
    crc = running ^ _ONES
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & _ONES


@inline
def _finish(data: Bytes, at: int, end: int, crc: int) -> int:
    """Takes a running CRC on to the end of a payload, and masks it."""
    at, crc = checksum.of_words(data, at, end, crc)
    # Zeros in front leave a CRC of zero as it is, so the last 0 to 7 bytes go in as the top of one word.
    bits = 8 * (end - at)
    last = (shift_right(load64(data, end - 8), 63 - bits) >> 1) ^ crc
    return _masked(crc_word(0, (last << (63 - bits)) << 1) ^ (crc >> bits))


@outline
def _checksums(data: Bytes, starts: Ints, first: int) -> tuple[int, int, int]:
    """Returns the payload CRCs of three records from `first`, or of the last one again where there are fewer.

    The instruction takes three cycles, and the processor can start one in each.
    """
    a, b, c = starts[first], starts[min(first + 1, len(starts) - 1)], starts[min(first + 2, len(starts) - 1)]
    a_size, b_size, c_size = load64(data, a), load64(data, b), load64(data, c)
    a, b, c = a + HEADER, b + HEADER, c + HEADER
    x = y = z = _ONES
    shortest = min(a_size, b_size, c_size)
    shared = 0 if checksum.is_folded(shortest) else shortest & ~7
    for at in range(0, shared, 8):
        x = crc_word(x, load64(data, a + at))
        y = crc_word(y, load64(data, b + at))
        z = crc_word(z, load64(data, c + at))
    x = _finish(data, a + shared, a + a_size, x)
    y = x if b == a else _finish(data, b + shared, b + b_size, y)
    return x, y, y if c == b else _finish(data, c + shared, c + c_size, z)


@inline
def put_header(out: OutBytes, start: int, size: int) -> int:
    """Returns the end of the record, whose footer is left to `put_footers`."""
    store64(out, start, size)
    store32(out, start + 8, _masked(crc_word(_ONES, size)))
    return start + HEADER + size + FOOTER


@inline
def put_footers(out: OutBytes, starts: Ints) -> None:
    for first in range(0, len(starts), 3):
        crcs = _checksums(out, starts, first)
        for i in range(min(3, len(starts) - first)):
            store32(out, starts[first + i] + HEADER + load64(out, starts[first + i]), crcs[i])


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
    return check(data, at, end, starts, digest)


@inline
def check(data: Bytes, at: int, end: int, starts: OutInts, digest: int) -> tuple[int, int, int]:
    """Does what `verify` does, inside another kernel."""
    end, count = min(end, len(data)), 0
    while True:
        # Only three records are located at a time. A walk over all headers would wait for memory at each one.
        first = count
        while count < min(first + 3, len(starts)) and at >= 0 and end - at >= HEADER + FOOTER:
            size = load64(data, at)
            if not 0 <= size <= end - at - HEADER - FOOTER or load32(data, at + 8) != _masked(crc_word(_ONES, size)):
                break
            starts[count] = at
            count, at = count + 1, at + HEADER + size + FOOTER
            for line in range(0, min(size + HEADER + FOOTER, 512), 64):
                prefetch(data, at + line + 4096)
        if count == first:
            return count, at, digest
        crcs = _checksums(data, starts[:count], first)
        for i in range(count - first):
            start = starts[first + i]
            if load32(data, start + HEADER + load64(data, start)) != crcs[i]:
                return first + i, start, digest
            digest = crc_word(digest, crcs[i])
