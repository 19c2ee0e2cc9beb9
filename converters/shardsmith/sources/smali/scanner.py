"""The kernel that finds the instructions in smali.

An instruction is the first word of a line inside a method that is no directive, label or comment, and that lies
outside annotations and the tables of switches and arrays.
"""

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels.jit import Bytes, IntTable, OutInt32s, OutInts, inline, kernel, outline
from shardsmith.kernels.machine import (
    bytes_above,
    bytes_equal,
    load8,
    load32,
    load64,
    opaque,
    shift_right,
    store32,
    trailing_zeros,
    wrapping_mul,
)
from shardsmith.parsing.opcodes import MNEMONICS

# Why a scan stopped.
DONE, UNKNOWN, CLASS, UNCLOSED = range(4)
# Its state: where it is, the ids so far, what it is inside of, and whether the class is left out.
AT, COUNT, INSIDE, EXCLUDED = range(4)
OUTSIDE, METHOD, BLOCK = range(3)

_ODD = 0x2545F4914F6CDD1D
_BITS = 12


def _word(text: bytes) -> int:
    return int.from_bytes(text[:8], "little")


_METHOD, _CLASS, _END, _END_METHOD = _word(b".method"), _word(b".class"), _word(b".end"), _word(b"method")
_ANNOTATION, _PACKED, _SPARSE, _ARRAY = (_word(name) for name in (b"annotati", b"packed-s", b"sparse-s", b"array-da"))


def mnemonics() -> NDArray[np.int64]:
    """Returns a hash table whose rows are a mnemonic as three words, and its id."""
    table = np.zeros((1 << _BITS, 4), np.int64)
    for name, opcode in MNEMONICS.items():
        a, b, c = (_word(name.encode()[i:]) for i in (0, 8, 16))
        slot = ((a + 3 * b + 5 * c) * _ODD % (1 << 64)) >> (64 - _BITS)
        while table[slot, 3]:
            slot = (slot + 1) % len(table)
        table[slot] = a, b, c, opcode + 1
    return table


@inline
def _masked(data: Bytes, at: int, size: int) -> int:
    return load64(data, at) & shift_right(-1, (64 - 8 * min(size, 8)) & 63) & -int(size > 0)


@inline
def _look_up(table: IntTable, data: Bytes, at: int, size: int) -> int:
    a, b, c = _masked(data, at, size), _masked(data, at + 8, size - 8), _masked(data, at + 16, size - 16)
    slot = shift_right(wrapping_mul(a + wrapping_mul(b, 3) + wrapping_mul(c, 5), _ODD), 64 - _BITS)
    while table[slot, 3] and (table[slot, 0] ^ a) | (table[slot, 1] ^ b) | (table[slot, 2] ^ c):
        slot = (slot + 1) & ((1 << _BITS) - 1)
    return table[slot, 3] if size <= 24 and load8(data, at + size) != 0 and not 32 < load8(data, at + size) < 35 else 0


@inline
def _opens_block(word: int) -> bool:
    return (word == _ANNOTATION) | (word == _PACKED) | (word == _SPARSE) | (word == _ARRAY)


@outline
def _after_end(data: Bytes, at: int, inside: int) -> int:
    """Returns what the scan is inside of after `.end`, or -1 where a method ends inside a block."""
    while load8(data, at) == 32 or load8(data, at) == 9:
        at += 1
    if _masked(data, at, 6) == _END_METHOD:
        return -1 if inside == BLOCK else OUTSIDE
    return METHOD if inside == BLOCK and _opens_block(load64(data, at)) else inside


@kernel
def scan(data: Bytes, end: int, table: IntTable, stop_at_class: bool, state: OutInts, out: OutInt32s) -> int:
    """Goes on from `state` to `end`, and adds ids to `out`. Line feeds must pad `data` by 128 bytes.

    It returns early, with `state[AT]` on the word in question, for all that is not DONE.
    """
    block, count, inside, keep = state[AT], state[COUNT], state[INSIDE], 1 - state[EXCLUDED]
    carry = 1
    while block < end:
        # Lines are found apart from their words, so that the processor can work on several at once.
        ends = opaque(bytes_equal(data, block, 10) | bytes_equal(data, block, 13))
        lines = ((ends << 1) | carry) & ~ends
        carry = shift_right(ends, 63)
        while lines:
            at = block + trailing_zeros(lines)
            lines &= lines - 1
            at += 4 * int(load32(data, at) == 0x20202020)
            while load8(data, at) == 32 or load8(data, at) == 9:
                at += 1
            first, why = load8(data, at), DONE
            if first == 46:
                word = load64(data, at)
                if word & 0xFFFFFFFF == _END and load8(data, at + 4) <= 32:
                    inside = _after_end(data, at + 4, inside)
                elif word & 0xFFFFFFFFFFFFFF == _METHOD and load8(data, at + 7) <= 32:
                    inside = METHOD if inside == OUTSIDE else -1
                elif word & 0xFFFFFFFFFFFF == _CLASS and load8(data, at + 6) <= 32:
                    inside, why = OUTSIDE if inside == OUTSIDE else -1, CLASS if stop_at_class else DONE
                elif inside == METHOD and _opens_block(load64(data, at + 1)):
                    inside = BLOCK
                why = UNCLOSED if inside < 0 else why
            elif (inside == METHOD) & (first != 58) & (first != 35) & ((first > 32) | (first == 0)):
                found = _look_up(table, data, at, trailing_zeros(~bytes_above(data, at, 35)))
                store32(out, 4 * count, found)
                count += keep
                why = UNKNOWN if keep and not found else DONE
            if why:
                state[AT], state[COUNT], state[INSIDE] = at, count, inside
                return why
        block += 64
    state[COUNT], state[INSIDE] = count, inside
    return DONE
