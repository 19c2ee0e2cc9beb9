"""Kernels that read token ids from text. `data` must go on for 72 bytes after the last of it."""

from shardsmith.records.jit import Bytes, Int32s, Ints, OutInt32s, inline, kernel, outline
from shardsmith.records.machine import (
    bytes_above,
    bytes_equal,
    load8,
    load64,
    shift_right,
    store32,
    trailing_zeros,
    widen,
    wrapping_add,
)
from shardsmith.sources.table import numbers
from shardsmith.sources.table.codes import CODE, INT, WHOLE

MAX_ID = (1 << 31) - 1
SEPARATORS = b" \t\n\v\f\r,;\"'[]\x1a"  # also those of a quoted cell or a printed list, and DOS's end of file

_NO_ID = -(1 << 63)
_ZEROS = 0x3030303030303030
_HIGH_NIBBLES = 0xF0F0F0F0F0F0F0F0 - (1 << 64)


@inline
def _separators(data: Bytes, at: int) -> int:
    found = bytes_above(data, at, 8) & ~bytes_above(data, at, 13)
    found |= bytes_equal(data, at, 32) | bytes_equal(data, at, 44) | bytes_equal(data, at, 59)
    found |= bytes_equal(data, at, 34) | bytes_equal(data, at, 39) | bytes_equal(data, at, 26)
    return found | bytes_equal(data, at, 91) | bytes_equal(data, at, 93)


@outline
def _unusual(data: Bytes, at: int, end: int) -> int:
    """Reads an id such as 12.0, 1.2e+01 or -1, or one that crosses the end of a block."""
    stop = at
    while stop < end and not _separators(data, stop) & 1:
        stop += trailing_zeros(_separators(data, stop))
    code, value = numbers.number(data, at, min(stop, end), 46)
    return value if code & 0x0F == WHOLE or code & ~CODE == INT else _NO_ID


@kernel
def parse(
    data: Bytes,
    starts: Int32s,
    sizes: Int32s,
    limit: int,
    drop: Ints,
    out: OutInt32s,
    bounds: OutInt32s,
    faults: OutInt32s,
) -> None:
    """Reads each text's ids into `out`, which needs room for half its bytes and one more.

    A text with a token that is no id below `limit` gets none, and the place of that token in `faults`.
    """
    count = bounds[0] = 0
    dropped = drop[0] if len(drop) else _NO_ID + 1
    for row in range(len(starts)):
        block, end = widen(starts[row]), widen(starts[row]) + sizes[row]
        faults[row], carry = -1, 0
        while block < end:
            inside = ~_separators(data, block) & shift_right(-1, 64 - min(end - block, 64))
            firsts = inside & ~((inside << 1) | carry)
            carry = shift_right(inside, 63)
            while firsts:
                place = trailing_zeros(firsts)
                firsts &= firsts - 1
                size = trailing_zeros(~shift_right(inside, place))
                digits = (load64(data, block + place) ^ _ZEROS) << ((64 - 8 * size) & 63)
                is_odd = (digits | wrapping_add(digits, 0x0606060606060606)) & _HIGH_NIBBLES
                if is_odd | int(size > 8) | int(place + size == 64):
                    value = _unusual(data, block + place, end)
                else:
                    digits = (digits * 10 + (digits >> 8)) & 0x00FF00FF00FF00FF
                    digits = (digits * 100 + (digits >> 16)) & 0x0000FFFF0000FFFF
                    value = (digits * 10000 + (digits >> 32)) & 0xFFFFFFFF
                is_kept = value != dropped
                for other in range(1, len(drop)):
                    is_kept &= value != drop[other]
                if is_kept & ((value < 0) | (value >= limit)):
                    faults[row], count, firsts, end = block + place, widen(bounds[row]), 0, 0
                else:
                    store32(out, 4 * count, value)
                    count += int(is_kept)
            block += 64
        bounds[row + 1] = count


@kernel
def parse_hex(data: Bytes, end: int, out: OutInt32s) -> tuple[int, int]:
    """Reads each two hex digits as that opcode plus one. Returns their count, and the place of a fault or -1."""
    count = at = 0
    while at < end:
        high = _nibble(load8(data, at))
        if high < 0 and _separators(data, at) & 1:
            at += 1
            continue
        low = _nibble(load8(data, at + 1))
        if (high | low) < 0:
            return count, at
        out[count] = 16 * high + low + 1
        count, at = count + 1, at + 2
    return count, -1


@inline
def _nibble(byte: int) -> int:
    return byte - 48 if 48 <= byte <= 57 else (byte | 32) - 87 if 97 <= byte | 32 <= 102 else -1
