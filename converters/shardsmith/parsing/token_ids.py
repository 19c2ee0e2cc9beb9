"""Kernels that read token ids from text. `data` must go on for 72 bytes after the last of it."""

import re

import numpy as np

from shardsmith.kernels.jit import Bytes, Int32s, Ints, OutInt32s, inline, kernel
from shardsmith.kernels.machine import (
    bytes_above,
    bytes_equal,
    count_ones,
    leading_zeros,
    load8,
    load32,
    load64,
    opaque,
    shift_right,
    store32,
    trailing_zeros,
    widen,
    wrapping_add,
)
from shardsmith.parsing import numbers
from shardsmith.parsing.codes import CODE, INT, WHOLE

MAX_ID = (1 << 31) - 1
SEPARATORS = b" \t\n\v\f\r,;\"'[]\x1a"  # also those of a quoted cell or a printed list, and DOS's end of file
TOKEN = re.compile(b"[^" + re.escape(SEPARATORS) + b"]+")
NUMBER = re.compile(rb"[-+]?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?")
PREAMBLE = re.compile(rb'(?:\s+|"?sep=."?[,;]*(?=[\r\n])|#(?=[#\s])[^\r\n]*)*+')
FIRST_LINE = re.compile(rb"[^\r\n]*")

_NO_ID = -(1 << 63)
_ZEROS = 0x3030303030303030
_HIGH_NIBBLES = 0xF0F0F0F0F0F0F0F0 - (1 << 64)


@inline
def _separators(data: Bytes, at: int) -> int:
    found = bytes_above(data, at, 8) & ~bytes_above(data, at, 13)
    found |= bytes_equal(data, at, 32) | bytes_equal(data, at, 44) | bytes_equal(data, at, 59)
    found |= bytes_equal(data, at, 34) | bytes_equal(data, at, 39) | bytes_equal(data, at, 26)
    return opaque(found | bytes_equal(data, at, 91) | bytes_equal(data, at, 93))


@inline
def _plain_run(data: Bytes, at: int, end: int, out: OutInt32s, count: int) -> tuple[int, int]:
    """Passes blocks of 64 bytes that hold only ids of up to four digits between the usual separators.

    For each id it stores the four bytes that end with it. `at` must not lie inside a token, and neither does the
    place that it returns with the count.
    """
    while at >= 4 and at + 80 <= end:
        digits = opaque(bytes_above(data, at - 1, 47) & ~bytes_above(data, at - 1, 57))
        gaps = bytes_equal(data, at - 1, 10) | bytes_equal(data, at - 1, 13)
        gaps = opaque(gaps | bytes_equal(data, at - 1, 44) | bytes_equal(data, at - 1, 32))
        two = digits & (digits << 1)
        if ~(digits | gaps) | (two & (two << 2) & (digits << 4)) | (digits & 1):
            break
        ends = gaps & (digits << 1)
        more = count + count_ones(ends)
        while count < more:  # twelve at a time, with junk after the last, so that the branch is easy to foresee
            for i in range(12):
                store32(out, 4 * (count + i), load32(data, at - 5 + trailing_zeros(ends)))
                ends &= ends - 1
            count += 12
        count = more
        at += 63 - leading_zeros(gaps)
    return at, count


@inline
def _convert(words: OutInt32s, drop: Ints) -> tuple[int, int]:
    """Turns the words of `_plain_run` into ids, with vectors. Returns how many are not dropped, and the highest."""
    top = np.int32(0)
    for i in range(len(words)):
        others = np.int32(~words[i] & 0x10101010)  # of these bytes, only digits have that bit
        others = np.int32(others | (others >> 8))
        others = np.int32((others | (others >> 16)) >> 4)
        word = np.int32(words[i] & 0x0F0F0F0F & ~np.int32(others * 15))
        word = np.int32(np.int32(word * 10 + (word >> 8)) & 0x00FF00FF)
        words[i] = np.int32(word * 100 + (word >> 16)) & 0xFFFF
        top = max(top, words[i])
    count = len(words)
    for each in drop:
        kept = 0
        for i in range(count):
            store32(words, 4 * kept, words[i])
            kept += int(words[i] != each)
        count = kept
    return count, widen(top)


@inline
def _one(data: Bytes, at: int, stop: int) -> int:
    """Reads any id, also one such as 12.0, 1.2e+01 or -1."""
    digits = (load64(data, at) ^ _ZEROS) << ((64 - 8 * (stop - at)) & 63)
    if stop - at > 8 or (digits | wrapping_add(digits, 0x0606060606060606)) & _HIGH_NIBBLES:
        code, value = numbers.number(data, at, stop, 46)
        return value if code & 0x0F == WHOLE or code & ~CODE == INT else _NO_ID
    digits = (digits * 10 + (digits >> 8)) & 0x00FF00FF00FF00FF
    digits = (digits * 100 + (digits >> 16)) & 0x0000FFFF0000FFFF
    return (digits * 10000 + (digits >> 32)) & 0xFFFFFFFF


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
    for row in range(len(starts)):
        at, end = widen(starts[row]), widen(starts[row]) + sizes[row]
        faults[row] = -1
        while at < end:
            after, more = _plain_run(data, at, min(end, at + 4096), out, count)
            kept, top = _convert(out[count:more], drop)
            if top < limit:
                at, count = after, count + kept
            block, gaps = at, _separators(data, at)
            firsts = ~gaps & ((gaps << 1) | 1) & shift_right(-1, (64 - min(end - at, 64)) & 63) & -int(at < end)
            at += 64
            while firsts:
                start = block + trailing_zeros(firsts)
                firsts &= firsts - 1
                stop = min(start + trailing_zeros(shift_right(gaps, start - block)), block + 64, end)
                while block + 64 <= stop < end and not _separators(data, stop) & 1:
                    stop = min(stop + trailing_zeros(_separators(data, stop)), end)
                value, is_kept, at = _one(data, start, stop), True, max(at, stop)
                for each in drop:
                    is_kept &= value != each
                if is_kept and not 0 <= value < limit:
                    faults[row], count, firsts, at = start, widen(bounds[row]), 0, end
                elif is_kept:
                    out[count] = value
                    count += 1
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


def holds_ids(head: bytes) -> bool | None:
    """Whether the top of a file is mostly numbers, or None where it has no token but perhaps a header."""
    body = head[PREAMBLE.match(head).end() :]  # type: ignore[union-attr]
    tokens = TOKEN.findall(body[FIRST_LINE.match(body).end() :]) or TOKEN.findall(body)  # type: ignore[union-attr]
    return (
        2 * sum(bool(NUMBER.fullmatch(token)) for token in tokens) >= len(tokens)
        if tokens and TOKEN.findall(body)[1:]
        else None
    )


def explain(text: bytes, at: int, limit: int | None, past_limit: str, for_words: str) -> tuple[str, str, str | None]:
    """Returns the reason, value and remedy for the token at which `parse` gave up."""
    token = TOKEN.match(text, at, at + 200)[0]  # type: ignore[index]
    value = token.decode("utf-8", "backslashreplace")
    if not NUMBER.fullmatch(token) or float(token) % 1:
        return "a token must be a whole number", value, for_words if token.isalnum() else None
    is_beyond = limit is not None and limit <= float(token) <= MAX_ID
    return f"an id must be from 0 to {(limit or MAX_ID + 1) - 1}", value, past_limit if is_beyond else None
