"""Kernels that parse lines of JSON into entries, one for each value, and put the entries into columns.

A key is a path from the top of a line's object. The items of a list have a key of their own, below that of the list.
Each key has a row in a table with the fields below, and key 0 is the object itself.

An entry is two integers: `key << 40 | place << 4 | kind`, and a value. The place is the number of the line, or for an
item its number among all items of its key. What the value is depends on the kind.

Each line must be followed by a line end, and `data` must have 8 readable bytes after that.
"""

import numpy as np

from shardsmith.kernels.hashing import hash_bytes
from shardsmith.kernels.jit import (
    Bytes,
    Int32s,
    Ints,
    OutBytes,
    OutInt32s,
    OutInts,
    OutIntTable,
    inline,
    kernel,
    outline,
)
from shardsmith.kernels.machine import (
    bits_of,
    load8,
    load32,
    load64,
    move,
    shift_right,
    store8,
    store64,
    trailing_zeros,
    widen,
    wrapping_add,
)

# The kinds of values. A span is `start << 32 | size` in the heap.
NULL = 0
BOOLEAN, INTEGER, DECIMAL = 1, 2, 3  # the value itself, which for a decimal is the bits of a double
LONG_INTEGER, LONG_DECIMAL = 4, 5  # the span of its text, because it cannot be converted exactly here
STRING = 6  # the span of its bytes, without escapes
LIST = 7  # the number of its items
OBJECT = 8
REPEATED = 9  # only in KINDS: the key occurs twice in one line

# The fields of a key. START and SIZE give its name in `data`, with the quotes. KINDS has a bit for each kind.
PARENT, START, SIZE, KINDS, COUNT, ITEMS, _FOLLOWER, _LAST_LINE = range(8)
FIELDS = 8

FAILED = -1
MAX_DEPTH = 64

_QUOTE, _BACKSLASH, _COMMA, _COLON, _POINT, _MINUS, _PLUS, _ZERO = b'"\\,:.-+0'
_OPEN_OBJECT, _OPEN_LIST = b"{["  # each is closed by the byte that is 2 higher
_TRUE, _FALS, _NULL, _NAN = (int.from_bytes(word, "little") for word in (b"true", b"fals", b"null", b"NaN"))
_ONES, _HIGH_BITS = 0x0101010101010101, 0x8080808080808080 - (1 << 64)
_POWERS = 10.0 ** np.arange(23)  # those that a double holds exactly
_UNESCAPED = np.zeros(256, np.uint8)
_UNESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')


@kernel
def scan(
    data: Bytes,
    starts: Int32s,
    sizes: Int32s,
    keys: OutIntTable,
    slots: OutInt32s,
    stack: OutInts,
    entries: OutInts,
    heap: OutBytes,
) -> tuple[int, int]:
    """Returns the number of keys or FAILED, and the number of entries.

    It fails for a line that is not one valid object, for infinity, and where `keys` or `stack` is full.

    `slots` is a table of zeros for finding keys, whose length is a power of two and at least twice that of `keys`.
    `stack` has room for 3 * MAX_DEPTH integers. For lines of n bytes with their line ends, `entries` needs room for
    n + 2 * MAX_DEPTH + 2 integers, since all but an unclosed bracket take two bytes, and `heap` for n + 8 bytes.
    """
    _add_key(keys, 0, -1, 0, 0)
    key_count, used, filled = 1, 0, 0
    for line in range(len(starts)):
        at = widen(starts[line])
        if load8(data, at) != _OPEN_OBJECT:
            return FAILED, 0
        at, depth, previous = _skip_blanks(data, at + 1), 0, 0
        parent, closer, opening = 0, _OPEN_OBJECT + 2, 0  # of the innermost object or list; `opening` is its entry
        is_closing = load8(data, at) == closer
        while True:
            if is_closing:
                at = _skip_blanks(data, at + 1)
                if not depth:
                    break
                depth -= 1
                parent, closer, opening = stack[3 * depth], stack[3 * depth + 1], stack[3 * depth + 2]
            else:
                if key_count == len(keys):
                    return FAILED, 0
                if closer == _OPEN_LIST + 2:
                    if not keys[parent, ITEMS]:
                        keys[parent, ITEMS], key_count = key_count, _add_key(keys, key_count, parent, 0, 0)
                    key = keys[parent, ITEMS]
                    place = keys[key, COUNT]
                    keys[key, COUNT] += 1
                    entries[opening + 1] += 1
                else:
                    key, place = keys[previous, _FOLLOWER], line  # most lines have their keys in the same order
                    if not _is_key(data, at, keys, key, parent):
                        key = _find_key(data, at, keys, key_count, slots, parent, heap, filled)
                        if key == FAILED:
                            return FAILED, 0
                        keys[previous, _FOLLOWER], key_count = key, max(key_count, key + 1)
                    at, previous = _skip_blanks(data, at + keys[key, SIZE]), key
                    if load8(data, at) != _COLON:
                        return FAILED, 0
                    at = _skip_blanks(data, at + 1)
                    if keys[key, _LAST_LINE] == line:
                        keys[key, KINDS] |= 1 << REPEATED
                    keys[key, _LAST_LINE] = line

                first = load8(data, at)
                if first == _OPEN_OBJECT or first == _OPEN_LIST:
                    kind, entries[used + 1] = OBJECT if first == _OPEN_OBJECT else LIST, 0
                else:
                    kind, at, filled = _scalar(data, at, entries, used + 1, heap, filled)
                    if at == FAILED:
                        return FAILED, 0
                entries[used] = key << 40 | place << 4 | kind
                keys[key, KINDS] |= 1 << kind
                used += 2
                if kind >= LIST:
                    if depth == MAX_DEPTH:
                        return FAILED, 0
                    stack[3 * depth], stack[3 * depth + 1], stack[3 * depth + 2] = parent, closer, opening
                    parent, closer, opening, depth = key, first + 2, used - 2, depth + 1
                    at = _skip_blanks(data, at + 1)
                    is_closing = load8(data, at) == closer
                    continue
                at = _skip_blanks(data, at)
            is_closing = load8(data, at) == closer
            if not is_closing:
                if load8(data, at) != _COMMA:
                    return FAILED, 0
                at = _skip_blanks(data, at + 1)
        if at < widen(starts[line]) + sizes[line]:
            return FAILED, 0
    return key_count, used // 2


@kernel
def distribute(entries: Ints, firsts: Ints, kinds: OutBytes, values: OutInts) -> None:
    """Puts each entry at its place after `firsts[key]`. A key for which that is negative is left out."""
    for at in range(0, len(entries), 2):
        first = firsts[entries[at] >> 40]
        if first >= 0:
            to = first + ((entries[at] >> 4) & ((1 << 36) - 1))
            store8(kinds, to, entries[at] & 15)
            store64(values, 8 * to, entries[at + 1])


@inline
def _skip_blanks(data: Bytes, at: int) -> int:
    while load8(data, at) <= 32 and (load8(data, at) == 32 or load8(data, at) == 9):
        at += 1
    return at


@inline
def _add_key(keys: OutIntTable, key: int, parent: int, start: int, size: int) -> int:
    """Returns the new number of keys."""
    for field in range(FIELDS):
        keys[key, field] = 0
    keys[key, PARENT], keys[key, START], keys[key, SIZE], keys[key, _LAST_LINE] = parent, start, size, -1
    return key + 1


@inline
def _is_key(data: Bytes, at: int, keys: OutIntTable, key: int, parent: int) -> bool:
    """Whether a key's name is written at `at`. No name holds a line end, so this does not read far beyond one."""
    if keys[key, PARENT] != parent:
        return False
    start, left = keys[key, START], keys[key, SIZE]
    while left > 8:
        if load64(data, at) != load64(data, start):
            return False
        at, start, left = at + 8, start + 8, left - 8
    return bool((load64(data, at) ^ load64(data, start)) << (64 - 8 * left) == 0)


@outline
def _find_key(
    data: Bytes, at: int, keys: OutIntTable, count: int, slots: OutInt32s, parent: int, heap: OutBytes, filled: int
) -> int:
    """Returns the key whose name is at `at`. A new one gets the number `count`."""
    end = _string(data, at + 1, heap, filled)[0] if load8(data, at) == _QUOTE else FAILED
    if end == FAILED:
        return FAILED
    slot = wrapping_add(hash_bytes(data, at, end), parent) & (len(slots) - 1)
    while slots[slot]:
        if _is_key(data, at, keys, widen(slots[slot]), parent):
            return widen(slots[slot])
        slot = (slot + 1) & (len(slots) - 1)
    slots[slot] = count
    _add_key(keys, count, parent, at, end - at)
    return count


@inline
def _scalar(data: Bytes, at: int, values: OutInts, to: int, heap: OutBytes, filled: int) -> tuple[int, int, int]:
    """Stores a value at `to`. Returns its kind, its end or FAILED, and the bytes in the heap."""
    if load8(data, at) == _QUOTE:
        end, now_filled = _string(data, at + 1, heap, filled)
        values[to] = filled << 32 | (now_filled - filled)
        return STRING, end, now_filled
    word = load32(data, at)
    if word & 0xFF < 64:
        kind, end = _number(data, at, values, to)
    elif word & 0xFFFFFF == _NAN:
        kind, end = LONG_DECIMAL, at + 3
    else:
        values[to] = word == _TRUE
        if word == _FALS and load8(data, at + 4) == ord("e"):
            return BOOLEAN, at + 5, filled
        return (NULL if word == _NULL else BOOLEAN), (at + 4 if word == _NULL or word == _TRUE else FAILED), filled
    if kind < LONG_INTEGER:
        return kind, end, filled
    move(heap, filled, data, at, end - at)
    values[to] = filled << 32 | (end - at)
    return kind, end, filled + end - at


@inline
def _digits(data: Bytes, at: int, value: int) -> tuple[int, int]:
    """Appends digits to a value, which is junk beyond 18 of them. Returns it and their end."""
    while (load8(data, at) - _ZERO) & 0xFF <= 9:
        value, at = (value & ((1 << 59) - 1)) * 10 + load8(data, at) - _ZERO, at + 1
    return value, at


@inline
def _number(data: Bytes, at: int, values: OutInts, to: int) -> tuple[int, int]:
    """Returns the kind and the end of a number, which it stores unless it is long."""
    is_negative = load8(data, at) == _MINUS
    first = at + is_negative
    value, at = _digits(data, first, 0)
    count, exponent = at - first, 0
    if not count or (count > 1 and load8(data, first) == _ZERO):
        return NULL, FAILED
    if load8(data, at) != _POINT and load8(data, at) | 32 != ord("e"):
        values[to] = -value if is_negative else value
        return (LONG_INTEGER if count > 18 or (is_negative and not value) else INTEGER), at
    if load8(data, at) == _POINT:
        value, end = _digits(data, at + 1, value)
        if end == at + 1:
            return NULL, FAILED
        count, exponent, at = count + end - at - 1, at + 1 - end, end
    if load8(data, at) | 32 == ord("e"):
        sign = load8(data, at + 1)
        first = at + 1 + (sign == _MINUS or sign == _PLUS)
        written, at = _digits(data, first, 0)
        if at == first:
            return NULL, FAILED
        if at - first > 3:
            return LONG_DECIMAL, at
        exponent += -written if sign == _MINUS else written
    if count > 18 or value >> 53 or abs(exponent) >= len(_POWERS):
        return LONG_DECIMAL, at
    # Both operands are exact, so the result is correctly rounded.
    magnitude = value / _POWERS[-exponent] if exponent < 0 else value * _POWERS[exponent]
    values[to] = bits_of(-magnitude if is_negative else magnitude)
    return DECIMAL, at


@inline
def _below(word: int, limit: int) -> int:
    """Sets the high bit of the first byte of a word that is below a limit, and perhaps of later bytes."""
    return wrapping_add(word, -limit * _ONES) & ~word & _HIGH_BITS


@inline
def _string(data: Bytes, at: int, heap: OutBytes, to: int) -> tuple[int, int]:
    """Copies a string that begins after its quote. Returns its end or FAILED, and the end of the copy."""
    while True:
        word = load64(data, at)
        store64(heap, to, word)
        marks = _below(word ^ (_QUOTE * _ONES), 1) | _below(word ^ (_BACKSLASH * _ONES), 1) | _below(word, 32)
        if not marks:
            at, to = at + 8, to + 8
            continue
        plain = trailing_zeros(marks) >> 3
        at, to = at + plain, to + plain
        if load8(data, at) != _BACKSLASH:
            return (at + 1 if load8(data, at) == _QUOTE else FAILED), to
        at, to = _escape(data, at + 1, heap, to)
        if at == FAILED:
            return FAILED, to


@outline
def _escape(data: Bytes, at: int, heap: OutBytes, to: int) -> tuple[int, int]:
    """Writes what follows a backslash as UTF-8. Half of a surrogate pair fails."""
    if load8(data, at) != ord("u"):
        store8(heap, to, widen(_UNESCAPED[load8(data, at)]))
        return (at + 1 if load8(heap, to) else FAILED), to + 1
    point, at = _hex(data, at + 1), at + 5
    if point >> 10 == 0xD800 >> 10 and load8(data, at) == _BACKSLASH and load8(data, at + 1) == ord("u"):
        low = _hex(data, at + 2) - 0xDC00
        point, at = (0x10000 + ((point - 0xD800) << 10) + low if low >> 10 == 0 else FAILED), at + 6
    if point == FAILED or point >> 11 == 0xD800 >> 11:
        return FAILED, to
    more = int(point >= 0x80) + int(point >= 0x800) + int(point >= 0x10000)
    store8(heap, to, shift_right(0xF0E0C000, 8 * more) | point >> (6 * more))
    for i in range(1, more + 1):
        store8(heap, to + i, 0x80 | (point >> (6 * (more - i))) & 0x3F)
    return at, to + more + 1


@inline
def _hex(data: Bytes, at: int) -> int:
    value = 0
    for i in range(at, at + 4):
        digit, letter = load8(data, i) - _ZERO, (load8(data, i) | 32) - ord("a")
        if digit & 0xFF > 9 and letter & 0xFF > 5:
            return FAILED
        value = value << 4 | (digit if digit <= 9 else letter + 10)
    return value
