"""The hashes of Keras's `Hashing` and `HashedCrossing`: FarmHash's Fingerprint64, and TensorFlow's way to join two.

They are kernels, since a library's function would make a Python object of every cell.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy import uint64 as u64
from numpy.typing import NDArray

from shardsmith.kernels import arrays
from shardsmith.kernels.jit import Bytes, Int32s, Ints, OutInts, inline, kernel, outline
from shardsmith.kernels.machine import load8, load32, load64, widen

_K0, _K1, _K2 = u64(0xC3A5C85C97CB3127), u64(0xB492B66FBE98F273), u64(0x9AE16A3B2F90404F)
_JOIN, _CROSS_KEY = u64(0xC6A4A7935BD1E995), 0xDECAFCAFFE


def buckets(texts: pa.Array, count: int) -> NDArray[np.int64]:
    """A missing value counts as the empty text."""
    out = np.empty(len(texts), np.int64)
    _fingerprints(arrays.heap(texts), arrays.offsets(texts), arrays.present(texts).view(np.uint8), count, out)
    return out


def crossed(columns: Sequence[pa.Array], count: int) -> NDArray[np.int64]:
    """Integers go in as they are, as they do in Keras."""
    out = np.full(len(columns[0]), _CROSS_KEY, np.int64)
    for column in columns:
        if pa.types.is_string(column.type) or pa.types.is_binary(column.type):
            _join(buckets(column, 0), out)
        else:
            _join(np.where(arrays.present(column), arrays.values(column, np.int64), _K2.view(np.int64)), out)
    return (out.view(np.uint64) % u64(count)).view(np.int64)


@inline
def _word(data: Bytes, at: int) -> Any:
    return u64(load64(data, at))


@inline
def _turn(value: Any, bits: int) -> Any:
    return (value >> u64(bits)) | (value << u64(64 - bits))


@inline
def _fold(value: Any) -> Any:
    return value ^ (value >> u64(47))


@inline
def _pair(first: Any, second: Any, factor: Any) -> Any:
    return _fold((second ^ _fold((first ^ second) * factor)) * factor) * factor


@inline
def _up_to_16(data: Bytes, at: int, size: int) -> Any:
    factor = _K2 + u64(2 * size)
    if size >= 8:
        a, b = _word(data, at) + _K2, _word(data, at + size - 8)
        return _pair(_turn(b, 37) * factor + a, (_turn(a, 25) + b) * factor, factor)
    if size >= 4:
        return _pair(u64(size + (load32(data, at) << 3)), u64(load32(data, at + size - 4)), factor)
    if size == 0:
        return _K2
    low, high = load8(data, at) + (load8(data, at + size // 2) << 8), size + (load8(data, at + size - 1) << 2)
    return _fold((u64(low) * _K2) ^ (u64(high) * _K0)) * _K2


@outline
def _up_to_64(data: Bytes, at: int, size: int) -> Any:
    factor, end = _K2 + u64(2 * size), at + size
    a, b = _word(data, at) * (_K1 if size <= 32 else _K2), _word(data, at + 8)
    c = _word(data, end - 8) * factor
    y = _turn(a + b, 43) + _turn(c, 30) + _word(data, end - 16) * _K2
    z = _pair(y, a + _turn(b + _K2, 18) + c, factor)
    if size <= 32:
        return z
    e, f = _word(data, at + 16) * factor, _word(data, at + 24)
    g, h = (y + _word(data, end - 32)) * factor, (z + _word(data, end - 24)) * factor
    return _pair(_turn(e + f, 43) + _turn(g, 30) + h, e + _turn(f + a, 18) + g, factor)


@inline
def _absorb(data: Bytes, at: int, a: Any, b: Any) -> tuple[Any, Any]:
    """Takes 32 bytes into two words of state."""
    first, last = a + _word(data, at), _word(data, at + 24)
    total = first + _word(data, at + 8) + _word(data, at + 16)
    return total + last, _turn(b + first + last, 21) + _turn(total, 44) + first


@outline
def _longer(data: Bytes, at: int, size: int) -> Any:
    """Goes by rounds of 64 bytes. The last overlaps the one before, and has its own factors."""
    x, y = u64(81) * _K2 + _word(data, at), u64(81) * _K1 + u64(113)
    z = _fold(y * _K2 + u64(113)) * _K2
    v0 = v1 = w0 = w1 = u64(0)
    factor, weight = _K1, u64(1)
    for start in range(at, at + size, 64):
        if start + 64 >= at + size:
            start, factor, weight = at + size - 64, _K1 + ((z & u64(0xFF)) << u64(1)), u64(9)
            w0 += u64((size - 1) & 63)
            v0 += w0
            w0 += v0
        x = (_turn(x + y + v0 + _word(data, start + 8), 37) * factor) ^ (w1 * weight)
        y = _turn(y + v1 + _word(data, start + 48), 42) * factor + v0 * weight + _word(data, start + 40)
        z = _turn(z + w0, 33) * factor
        v0, v1 = _absorb(data, start, v1 * factor, x + w0)
        w0, w1 = _absorb(data, start + 32, z + w1, y + _word(data, start + 16))
        x, z = z, x
    return _pair(_pair(v0, w0, factor) + _fold(y) * _K0 + z, _pair(v1, w1, factor) + x, factor)


@kernel
def _fingerprints(data: Bytes, bounds: Int32s, present: Bytes, count: int, out: OutInts) -> None:
    """With a `count` of 0, they keep all their bits."""
    for row in range(len(out)):
        at = widen(bounds[row])
        size = (bounds[row + 1] - at) * widen(present[row])
        code = (
            _up_to_16(data, at, size)
            if size <= 16
            else _up_to_64(data, at, size)
            if size <= 64
            else _longer(data, at, size)
        )
        out[row] = code % u64(count) if count & (count - 1) else code & u64(count - 1)


@kernel
def _join(codes: Ints, out: OutInts) -> None:
    for row in range(len(out)):
        mixed = (u64(out[row]) ^ _JOIN ^ (_fold(u64(codes[row]) * _JOIN) * _JOIN)) * _JOIN
        out[row] = _fold(_fold(mixed) * _JOIN)
