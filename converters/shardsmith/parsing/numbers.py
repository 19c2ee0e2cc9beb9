"""Reads numbers and short words from cells, in every form. Decimals are rounded correctly."""

import numpy as np

from shardsmith.kernels.jit import Bytes, inline, outline
from shardsmith.kernels.machine import (
    bits_of,
    load8,
    load16,
    shift_right,
    wrapping_add,
    wrapping_mul,
)
from shardsmith.parsing import decimals
from shardsmith.parsing.codes import (
    BOOL,
    CODE,
    DECIMAL,
    EITHER_MARK,
    EMPTY,
    GROUPED,
    INT,
    LONG_DECIMAL,
    MARKER,
    OTHER_MARK,
    OWN_MARK,
    SHEET_ERROR,
    UINT,
    WHOLE,
    WORD,
    YES_NO,
)

MARKERS = ("na", "n/a", "nan", "-nan", "nat", "null", "(null)", "none", "?", "-", "--", ".", "#n/a", "<na>", "\\n")

_INFINITY = 0x7FF << 52
_SIGN = -(1 << 63)
_WORDS = np.array(
    [
        (int.from_bytes(word.encode(), "little"), len(word), code, value)
        for words, code, value in (
            (MARKERS, MARKER, 0),
            (("true",), BOOL, 1),
            (("false",), BOOL, 0),
            (("yes", "y", "t", "on"), YES_NO, 1),
            (("no", "n", "f", "off"), YES_NO, 0),
            (("inf", "infinity"), DECIMAL, _INFINITY),
        )
        for word in words
    ]
)
_POWERS = np.array([float(10**power) for power in range(23)])  # all exact
_TENTH_OF_ALL = (1 << 64) // 10
_PLUS, _COMMA, _MINUS, _POINT, _ZERO, _E, _APOSTROPHE = b"+,-.0e'"
_HASH, _EXCLAMATION, _QUESTION = b"#!?"
_NO_BREAK_SPACE, _NARROW_SPACE, _TRUE_MINUS = 0xA0C2, 0xAF80, 0x9288  # the last two bytes of their UTF-8
_NOT_FOR_FLOAT = bytes(byte for byte in range(256) if byte not in b"0123456789eE-.,\x92")


def long_decimal(text: bytes, mark: str) -> float:
    """Reads a cell that was left as a LONG_DECIMAL."""
    kept = text.translate(bytes.maketrans(b"\x92,", b"-."), _NOT_FOR_FLOAT + (b"," if mark == "." else b"."))
    return float(kept)


@inline
def trimmed(data: Bytes, at: int, end: int) -> tuple[int, int]:
    while at < end and is_blank_byte(load8(data, at)):
        at += 1
    while at < end and is_blank_byte(load8(data, end - 1)):
        end -= 1
    return at, end


@inline
def is_blank_byte(byte: int) -> bool:
    return (byte == 32) | (byte == 9)


@inline
def is_digit(data: Bytes, at: int, end: int) -> bool:
    return at < end and 0 <= load8(data, at) - _ZERO <= 9


@outline
def cell(data: Bytes, at: int, end: int, mark: int) -> tuple[int, int]:
    """Returns the code and the value of any cell, with `mark` as the decimal mark. A date is a WORD here."""
    at, end = trimmed(data, at, end)
    if at == end:
        return EMPTY, 0
    if not 97 <= load8(data, at) | 32 <= 122:
        code, value = number(data, at, end, mark)
        if code != WORD:
            return code, value
        other = number(data, at, end, _COMMA + _POINT - mark)[0]
        if other & OWN_MARK and other & 0x0F != INT:
            return OTHER_MARK, 0
    return _word(data, at, end)


@outline
def _word(data: Bytes, at: int, end: int) -> tuple[int, int]:
    first, last = load8(data, at), load8(data, end - 1)
    if first == _HASH and (last == _EXCLAMATION or last == _QUESTION) and 5 <= end - at <= 10:
        return (SHEET_ERROR if load8(data, end - 2) < 97 else WORD), 0  # in capitals, in any language
    signed = (first == _PLUS or first == _MINUS) and end - at > 3 and load8(data, at + 1) | 32 == 105
    at += int(signed)  # of an infinity
    if end - at <= 8:
        word = 0
        for i in range(end - at):
            byte = load8(data, at + i)
            word |= (byte | 32 if 65 <= byte <= 90 else byte) << (8 * i)
        for known in range(len(_WORDS)):
            if _WORDS[known, 0] == word and _WORDS[known, 1] == end - at:
                return _WORDS[known, 2], _WORDS[known, 3] | (_SIGN if signed and first == _MINUS else 0)
    return WORD, 0


@inline
def _append(digits: int, dropped: int, digit: int) -> tuple[int, int]:
    """Returns unsigned `digits * 10 + digit`. Digits that would pass 64 bits are only counted, in `dropped`."""
    if dropped or digits < 0 or digits > _TENTH_OF_ALL or (digits == _TENTH_OF_ALL and digit > 5):
        return digits, dropped + 1
    return wrapping_add(wrapping_mul(digits, 10), digit), dropped


@outline
def number(data: Bytes, at: int, end: int, mark: int) -> tuple[int, int]:
    """Reads `[+-] digits [, ddd]* [. digits] [e [+-] digits]`, where `mark` plays the point."""
    sign = load8(data, at)
    at += int((sign == _PLUS) | (sign == _MINUS))
    if sign == 0xE2 and end - at > 3 and load16(data, at + 1) == _TRUE_MINUS:
        sign, at = _MINUS, at + 3
    first = at
    digits = dropped = groups = run = separator = 0
    while at < end:
        if is_digit(data, at, end):
            digits, dropped = _append(digits, dropped, load8(data, at) - _ZERO)
            run, at = run + 1, at + 1
            continue
        size = _separator(data, at, end, mark)
        if size == 0 or not (run == 3 or (groups == 0 and 0 < run < 3)):
            break
        separator, groups, run, at = load8(data, at), groups + 1, 0, at + size
    starts_with_zero = at > first and load8(data, first) == _ZERO
    if groups and (run != 3 or starts_with_zero):
        return WORD, 0
    flags = GROUPED if groups else 0
    if starts_with_zero and run > 1:
        flags |= CODE
    if at == end and run:
        if separator == _COMMA + _POINT - mark:
            flags |= EITHER_MARK if groups == 1 else OWN_MARK
        elif sign == _PLUS and run >= 8:
            flags |= CODE
        if dropped or (sign == _MINUS and digits < 0 and digits != _SIGN):
            return _long(sign == _MINUS, digits, dropped, 0, CODE | flags)
        if sign == _MINUS:
            return INT | flags, wrapping_mul(digits, -1)
        return (UINT if digits < 0 else INT) | flags, digits

    places = exponent = 0
    if at < end and load8(data, at) == mark:
        at += 1
        while is_digit(data, at + places, end):
            places += 1
        exponent = -places
        while exponent and load8(data, at - exponent - 1) == _ZERO:
            exponent += 1
        for i in range(-exponent):
            digits, dropped = _append(digits, dropped, load8(data, at + i) - _ZERO)
        at += places
        could_group = at == end and places == 3 and 0 < run <= 3 and not groups and not starts_with_zero
        flags |= EITHER_MARK if could_group else OWN_MARK
    if run + places == 0:
        return WORD, 0
    if at < end:
        power, at = _exponent(data, at, end)
        if at != end:
            return WORD, 0
        exponent += power
    return _decimal(sign == _MINUS, digits, dropped, exponent, flags)


@inline
def _separator(data: Bytes, at: int, end: int, mark: int) -> int:
    """Returns the size of what may group thousands: the other mark, an apostrophe, or a space that does not break."""
    byte = load8(data, at)
    if byte == _COMMA + _POINT - mark or byte == _APOSTROPHE:
        return 1
    if end - at > 3 and load16(data, at) == _NO_BREAK_SPACE:
        return 2
    return 3 if end - at > 3 and byte == 0xE2 and load16(data, at + 1) == _NARROW_SPACE else 0


@inline
def _exponent(data: Bytes, at: int, end: int) -> tuple[int, int]:
    if load8(data, at) | 32 != _E or at + 1 == end:
        return 0, -1
    sign = load8(data, at + 1)
    at += 1 + int((sign == _PLUS) | (sign == _MINUS))
    if not is_digit(data, at, end):
        return 0, -1
    power = 0
    while is_digit(data, at, end):
        power = min(power * 10 + load8(data, at) - _ZERO, 1 << 40)
        at += 1
    return (-power if sign == _MINUS else power), at


@inline
def _decimal(negative: bool, digits: int, dropped: int, exponent: int, flags: int) -> tuple[int, int]:
    if dropped or digits < 0:
        return _long(negative, digits, dropped, exponent, flags)
    if digits == 0:
        return (DECIMAL | flags, _SIGN) if negative else (WHOLE | flags, 0)
    if exponent == 0:
        return WHOLE | flags, -digits if negative else digits
    if shift_right(digits, 53) or abs(exponent) > 22:
        return _long(negative, digits, dropped, exponent, flags)
    # Both operands are exact, so the one operation rounds correctly.
    value = digits / _POWERS[-exponent] if exponent < 0 else digits * _POWERS[exponent]
    value = -value if negative else value
    if exponent > 0 and abs(value) < 2.0**53:
        return WHOLE | flags, int(value)
    return DECIMAL | flags, bits_of(value)


@outline
def _long(negative: bool, digits: int, dropped: int, exponent: int, flags: int) -> tuple[int, int]:
    """With dropped digits, the number lies between `digits` and the next one, which must both round alike."""
    bits = decimals.nearest(digits, exponent + dropped)
    if bits == decimals.UNDECIDED or (
        dropped and bits != decimals.nearest(wrapping_add(digits, 1), exponent + dropped)
    ):
        return LONG_DECIMAL | flags, 0
    return DECIMAL | flags, bits | (_SIGN if negative else 0)
