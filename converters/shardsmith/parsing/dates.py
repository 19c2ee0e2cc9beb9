"""The kernel that reads dates and times from cells, as microseconds since 1970.

A date is 2024-03-31, 2024/3/31, 31.03.2024, 31/03/2024, 03-31-2024, 31 Mar 2024, 31-Mar-2024 or March 31,
2024. A time may follow: 14:05, 14:05:09.25 or 2:05 PM, and then Z, UTC or an offset. What it would have to
guess or round, such as a year of two digits or a fraction of a microsecond, stays a word.
"""

import numpy as np

from shardsmith.kernels.jit import Bytes, Int32s, Ints, OutBytes, OutInts, inline, kernel, outline
from shardsmith.kernels.machine import load8, load64, shift_right, widen, wrapping_mul
from shardsmith.parsing.codes import DATE, DAY_FIRST, EITHER_FIRST, MONTH_FIRST, WORD
from shardsmith.parsing.numbers import is_digit, trimmed
from shardsmith.parsing.plain_numbers import ONES, UNUSUAL, in_pairs, last_bytes, non_digits, value_of


def _spelt(word: str) -> int:
    """Returns what `_letters` gives for a word."""
    return sum((ord(letter) & 31) << (5 * i) for i, letter in enumerate(reversed(word)))


_NAMES = "january february march april may june july august september october november december"
_MONTHS = np.array([(_spelt(name), _spelt(name[:3])) for name in _NAMES.split()])
_EXTRA_DAYS = sum(
    (days - 28) << 2 * month for month, days in enumerate([31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31], 1)
)
_AM, _PM, _Z, _UTC, _GMT = map(_spelt, ("am", "pm", "z", "utc", "gmt"))
_SPACE, _PLUS, _COMMA, _MINUS, _POINT, _SLASH, _COLON, _T, _LETTER_Z = b" +,-./:TZ"
_COUNTED = np.array([(byte in b"0123456789") + ((byte in b" -./") << 8) for byte in range(256)])
_NONE = -(1 << 62)
_DAY = 86_400_000_000
_ISO_DATE, _ISO_TIME, _ISO_SECONDS = (int.from_bytes(form, "little") for form in (b"0000-00-", b"00T00:00", b":00"))
_DASHES, _COLON_IN_TIME, _T_IN_TIME = 0xFF << 32 | -1 << 56, 0xFF << 40, 0xFF << 16


@kernel
def may_occur(data: Bytes, starts: Int32s, sizes: Int32s) -> bool:
    """Whether any cell has the four digits and two separators of a date. If not, `parse` need not be compiled."""
    for row in range(len(starts)):
        if 8 <= sizes[row] <= 64:
            found, at, end = 0, widen(starts[row]), widen(starts[row] + sizes[row])
            while at < end:
                found += _COUNTED[load8(data, at)]
                at += 1
            if found & 0xFF >= 4 and found >> 8 >= 2:
                return True
    return False


@kernel
def parse(
    data: Bytes, starts: Int32s, sizes: Int32s, rows: Ints, month_first: bool, codes: OutBytes, values: OutInts
) -> None:
    """Puts the code and value of each date in its row. `month_first` settles those that could be either."""
    for row in range(len(starts)):
        if 8 <= sizes[row] <= 64:
            at, end = trimmed(data, widen(starts[row]), widen(starts[row] + sizes[row]))
            code, days, at = _date(data, at, end, month_first)
            time = _NONE if days == _NONE else 0 if at == end else _time(data, at, end)
            if time != _NONE:
                codes[rows[row]], values[rows[row]] = code, days * _DAY + time


@inline
def starts_as_iso(data: Bytes, at: int, size: int) -> bool:
    """Whether a cell starts as 2024-03-31 does, so that it is no number, and its first three words can be read."""
    if size < 10 or at + 24 > len(data):
        return False
    head = load64(data, at) ^ _ISO_DATE
    return (head & _DASHES) | non_digits(head) == 0


@inline
def iso(head: int, time: int, seconds: int, last: int, size: int) -> tuple[int, int]:
    """Reads 2024-03-31, perhaps with a time such as T14:05:09.25Z, from the first three words of a cell and its last.

    Like the steps in `plain_numbers` it has no branches. It gives what `parse` would, or UNUSUAL.
    """
    has_z, is_day = (shift_right(last, 56) == _LETTER_Z) & (size > 10), size == 10
    places, has_point = size - int(has_z) - 20, (seconds >> 24) & 0xFF == _POINT
    fraction = shift_right(last_bytes((last << 8 * int(has_z)) ^ 48 * ONES, places), (8 * (6 - places)) & 63)
    kept = 0xFFFF if is_day else ~_T_IN_TIME if (time >> 16) & 0xFF == _SPACE else -1
    head, time, seconds = (
        head ^ _ISO_DATE,
        (time ^ _ISO_TIME) & kept,
        0 if is_day else (seconds ^ _ISO_SECONDS) & 0xFFFFFF,
    )
    wrong = non_digits(head) | non_digits(time) | non_digits(seconds) | non_digits(fraction)
    wrong |= (head & _DASHES) | (time & (_T_IN_TIME | _COLON_IN_TIME)) | (seconds & 0xFF)
    head, time, seconds = in_pairs(head), in_pairs(time), in_pairs(seconds)
    hour, minute, second = (time >> 24) & 0xFF, (time >> 48) & 0xFF, (seconds >> 8) & 0xFF
    days = _days((head & 0xFF) * 100 + ((head >> 16) & 0xFF), (head >> 40) & 0xFF, time & 0xFF)
    is_whole = is_day | (places == -1) | (has_point & (places >= 1) & (places <= 6))
    is_date = is_whole & (wrong == 0) & (days != _NONE) & (hour < 24) & (minute < 60) & (second < 60)
    micros = wrapping_mul(days, _DAY) + ((hour * 60 + minute) * 60 + second) * 1_000_000 + value_of(fraction)
    return DATE if is_date else UNUSUAL, micros


@inline
def _peek(data: Bytes, at: int, end: int) -> int:
    return load8(data, at) if at < end else 0


@outline
def _digits(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """Returns a number of up to nine digits, how many those are, and their end."""
    value = size = 0
    while size < 9 and is_digit(data, at + size, end):
        value = value * 10 + load8(data, at + size) - 48
        size += 1
    return value, size, at + size


@outline
def _letters(data: Bytes, at: int, end: int) -> tuple[int, int]:
    word = 0
    while word < 1 << 50 and 97 <= _peek(data, at, end) | 32 <= 122:
        word = (word << 5) | (load8(data, at) & 31)
        at += 1
    return word, at


@outline
def _part(data: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """Reads digits as `_digits` does, or a month's name, whose size is given as -1."""
    word, after = _letters(data, at, end)
    for month in range(12):
        if word == _MONTHS[month, 0] or word == _MONTHS[month, 1]:
            return month + 1, -1, after
    return _digits(data, at, end)


@inline
def _date(data: Bytes, at: int, end: int, month_first: bool) -> tuple[int, int, int]:
    a, a_size, at = _part(data, at, end)
    between = _peek(data, at, end)
    b, b_size, at = _part(data, at + 1, end)
    at += int(a_size < 0 and _peek(data, at, end) == _COMMA)
    matches = _peek(data, at, end) == between
    c, c_size, at = _digits(data, at + 1, end)
    named = a_size < 0 or b_size < 0
    is_separator = (between == _MINUS) | (between == _SLASH) | (between == _POINT) | (named & (between == _SPACE))
    if not (matches and is_separator) or b_size > 2:
        return WORD, _NONE, at
    if a_size == 4 and c_size <= 2:
        return DATE, _days(a, b, c), at
    if a_size > 2 or c_size != 4 or a_size == b_size == -1:
        return WORD, _NONE, at
    by_day, by_month = _days(c, b, a), _days(c, a, b)
    if named or a == b:
        return DATE, by_month if a_size < 0 else by_day, at
    if between == _POINT and not month_first:  # nobody who writes points puts the month first
        return DATE, by_day, at
    if by_day == _NONE or by_month == _NONE:
        return (MONTH_FIRST if by_day == _NONE else DAY_FIRST), max(by_day, by_month), at
    return EITHER_FIRST, by_month if month_first else by_day, at


@inline
def _days(year: int, month: int, day: int) -> int:
    """Takes a year of four digits. Products and shifts stand for divisions, and a word for the table of months."""
    centuries = (year * 5243) >> 19
    is_leap = (centuries if year == 100 * centuries else year) & 3 == 0
    length = 28 + ((_EXTRA_DAYS >> (2 * month & 31)) & 3) + int(is_leap & (month == 2))
    is_date = (year >= 1) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= length)
    year, month = (year - 1, month + 9) if month < 3 else (year, month - 3)  # from March, the leap day comes last
    centuries = (year * 5243) >> 19
    days = year * 365 + (year >> 2) - centuries + (centuries >> 2) + ((979 * month + 16) >> 5) + day - 719469
    return days if is_date else _NONE


@inline
def _time(data: Bytes, at: int, end: int) -> int:
    if load8(data, at) != _T and load8(data, at) != _SPACE:
        return _NONE
    hour, hour_size, at = _digits(data, at + 1, end)
    if _peek(data, at, end) != _COLON or not 1 <= hour_size <= 2:
        return _NONE
    minute, size, at = _digits(data, at + 1, end)
    second = nanos = 0
    if size == 2 and _peek(data, at, end) == _COLON:
        second, size, at = _digits(data, at + 1, end)
        if _peek(data, at, end) == _POINT and is_digit(data, at + 1, end):
            nanos, places, at = _digits(data, at + 1, end)
            for _ in range(9 - places):
                nanos *= 10
    at += int(_peek(data, at, end) == _SPACE)
    word, at = _letters(data, at, end)
    if (word == _AM or word == _PM) and 1 <= hour <= 12:
        hour = hour % 12 + (12 if word == _PM else 0)
    elif not ((word == 0) | (word == _Z) | (word == _UTC) | (word == _GMT)):
        return _NONE
    offset = _offset(data, at, end) if at < end else 0
    if size != 2 or hour > 23 or minute > 59 or second > 59 or nanos % 1000 or offset == _NONE:
        return _NONE
    return ((hour * 60 + minute - offset) * 60 + second) * 1_000_000 + nanos // 1000


@inline
def _offset(data: Bytes, at: int, end: int) -> int:
    """Reads +02, +0200 or +02:00 as minutes."""
    sign = load8(data, at)
    hours, size, at = _digits(data, at + 1, end)
    minutes = 0
    if size == 4:
        hours, minutes, size = hours // 100, hours % 100, 2
    elif size == 2 and _peek(data, at, end) == _COLON:
        minutes, size, at = _digits(data, at + 1, end)
    if (sign != _PLUS and sign != _MINUS) or size != 2 or at != end or hours > 23 or minutes > 59:
        return _NONE
    return (hours * 60 + minutes) * (1 if sign == _PLUS else -1)
