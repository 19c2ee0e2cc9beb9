"""A hash table from an Example's keys to columns, so that entries decode equally fast in any order."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels.jit import Bytes, Int32s, IntTable, inline
from shardsmith.kernels.machine import load64, shift_right, widen, wrapping_mul
from shardsmith.records.wire import Key

KIND, MANY, _AT, _SIZE = range(4)
_ODD = 0x2545F4914F6CDD1D


def build(keys: Sequence[Key]) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.uint8]]:
    """Returns a row for each key, the slots that lead to those rows, and the names padded to whole words."""
    table = np.zeros((len(keys), 4), np.int64)
    slots = np.full(1 << (16 * len(keys)).bit_length(), -1, np.int32)
    text = bytearray()
    for column, key in enumerate(keys):
        name = key.name.encode()
        table[column] = key.kind, key.many, len(text), len(name)
        text += name + bytes(-len(name) % 8)
        code = 0
        for i in range(0, len(name), 8):
            code = (code ^ int.from_bytes(name[i : i + 8], "little")) * _ODD % (1 << 64)
            code ^= code >> 32
        slot = (code >> 40) % len(slots)
        while slots[slot] >= 0:
            slot = (slot + 1) % len(slots)
        slots[slot] = column
    return table, slots, np.frombuffer(bytes(text) + bytes(8), np.uint8)


@inline
def _word(data: Bytes, at: int, left: int) -> int:
    return load64(data, at) & shift_right(-1, 64 - 8 * min(left, 8))


@inline
def find(table: IntTable, slots: Int32s, text: Bytes, data: Bytes, at: int, size: int) -> int:
    """Returns the column of the key in `data`, or -1. It reads up to 7 bytes past the key."""
    code = done = 0
    while done < size:
        code = wrapping_mul(code ^ _word(data, at + done, size - done), _ODD)
        code ^= shift_right(code, 32)
        done += 8
    slot = shift_right(code, 40)
    while True:
        column = widen(slots[slot & (len(slots) - 1)])
        if column < 0:
            return -1
        if table[column, _SIZE] == size:
            done = 0
            name = table[column, _AT]
            while done < size and _word(data, at + done, size - done) == load64(text, name + done):
                done += 8
            if done >= size:
                return column
        slot += 1
