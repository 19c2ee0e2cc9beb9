"""Base-128 integers: seven bits a byte, lowest first, with the top bit set on all bytes but the last."""

from shardsmith.kernels.jit import Bytes, OutBytes, inline, outline
from shardsmith.kernels.machine import leading_zeros, load8, shift_right, store8, store64, trailing_zeros

_TOP_BITS = 0x8080808080808080 - (1 << 64)


@inline
def size_of(value: int) -> int:
    return ((70 - leading_zeros(value | 1)) * 37) >> 8  # bits / 7, rounded up


@inline
def to_word(value: int) -> tuple[int, int]:
    """Returns the first 8 bytes of a varint, with junk after a shorter one, and its size."""
    if shift_right(value, 28) == 0:
        size = size_of(value)
        value += value & 0xFFFFF80
        value += value & 0x1FFF8000
        return (value + (value & 0x3F800000)) | (0x808080 >> (32 - 8 * size)), size
    size = size_of(value)
    word = (value & 0xFFFFFFF) | ((value & 0xFFFFFFF0000000) << 4)
    word = (word & 0x00003FFF00003FFF) | ((word & 0x0FFFC0000FFFC000) << 2)
    word = (word & 0x007F007F007F007F) | ((word & 0x3F803F803F803F80) << 1)
    return word | shift_right(_TOP_BITS, max(72 - 8 * size, 0)), size


@inline
def put(out: OutBytes, at: int, value: int) -> int:
    """Writes a varint and returns its end. It may leave junk up to 10 bytes from `at`."""
    word, size = to_word(value)
    store64(out, at, word)
    if size > 8:
        store8(out, at + 8, shift_right(value, 56))  # whose top bit is set just where a tenth byte follows
        store8(out, at + 9, 1)
    return at + size


@outline
def put_exactly(out: OutBytes, at: int, value: int) -> int:
    """Writes a size, touches nothing after it, and returns its end."""
    while value > 0x7F:
        store8(out, at, value | 0x80)
        value >>= 7
        at += 1
    store8(out, at, value)
    return at + 1


@inline
def from_word(word: int) -> tuple[int, int]:
    """Returns the value and the size of the varint that starts a word. The size is 9 if it is longer."""
    size = (trailing_zeros(~word & _TOP_BITS) >> 3) + 1
    word &= shift_right(0x7F7F7F7F7F7F7F7F, (64 - 8 * size) & 63)
    word = (word & 0x007F007F007F007F) | ((word & 0x7F007F007F007F00) >> 1)
    word = (word & 0x00003FFF00003FFF) | ((word & 0x3FFF00003FFF0000) >> 2)
    return (word & 0xFFFFFFF) | ((word & 0x0FFFFFFF00000000) >> 4), size


@outline
def get(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Returns a varint and its end, which is -1 if it does not close within 10 bytes and before `end`."""
    value = 0
    for i in range(min(10, end - at)):
        byte = load8(data, at + i)
        value |= (byte & 0x7F) << (7 * i)
        if byte < 0x80:
            return value, at + i + 1
    return 0, -1


@inline
def field_size(size: int) -> int:
    """Returns the bytes that a protobuf field takes with its tag, its length and `size` bytes of content."""
    return 1 + size_of(size) + size


@inline
def put_field(out: OutBytes, at: int, tag: int, size: int) -> int:
    """Writes a field's tag and length, and returns where its content starts."""
    store8(out, at, tag)
    return put_exactly(out, at + 1, size)
