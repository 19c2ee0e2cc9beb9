"""Checks that bytes are UTF-8."""

from shardsmith.kernels.jit import Bytes, outline
from shardsmith.kernels.machine import load8


@outline
def is_ascii(data: Bytes, at: int, end: int) -> bool:
    found = 0
    for i in range(at, end):
        found |= load8(data, i)
    return found < 0x80


@outline
def is_valid(data: Bytes, at: int, end: int) -> bool:
    """Refuses what Python does: cut and overlong forms, surrogates, and code points past U+10FFFF."""
    while at < end:
        lead = load8(data, at)
        at += 1
        if lead < 0x80:
            continue
        more = 1 + int(lead >= 0xE0) + int(lead >= 0xF0)
        if not 0xC2 <= lead <= 0xF4 or at + more > end:
            return False
        point = lead & (0x3F >> more)
        for i in range(at, at + more):
            if load8(data, i) & 0xC0 != 0x80:
                return False
            point = point << 6 | load8(data, i) & 0x3F
        if (more > 1 and point >> (5 * more + 1) == 0) or 0xD800 <= point <= 0xDFFF or point > 0x10FFFF:
            return False
        at += more
    return True
