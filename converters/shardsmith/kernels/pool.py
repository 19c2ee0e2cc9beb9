"""Large arrays whose memory is used again once nothing refers to it.

The C library hands such memory back to the system, and fresh pages can cost as much as decoding into them.
"""

import contextlib
import ctypes
import math
import mmap
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_LEAST, _MOST = 128 << 10, 160 << 20  # sizes that are worth keeping
_KEPT = 384 << 20  # room for the two shuffle windows of a reader, which its next epoch needs again

_free: deque[mmap.mmap] = deque()  # the oldest first. A finalizer can run at any point, so there is no lock.
_lent: dict[int, tuple[weakref.ref[Any], mmap.mmap]] = {}  # by the id of the reference to its array


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """The array is aligned so that TensorFlow can take it without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not _LEAST <= size <= _MOST:
        raw = np.empty(size + 64, np.uint8)
        return np.ndarray(shape, dtype, raw, -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % 64)
    step = 1 << (size.bit_length() - 3)
    memory = _take(-(-size // step) * step)
    owner: NDArray[Any] = np.ndarray(shape, dtype, memory)  # the base of every view that is made of it
    reference = weakref.ref(owner, _give)
    _lent[id(reference)] = reference, memory
    return owner


def _take(size: int) -> mmap.mmap:
    for memory in reversed(_free.copy()):
        if len(memory) == size:
            with contextlib.suppress(ValueError, IndexError, RuntimeError):  # another thread was quicker
                _free.remove(memory)
                return memory
    memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)  # so that a forked child has its own
    with contextlib.suppress(AttributeError, OSError):  # not every system has huge pages
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def _give(reference: weakref.ref[Any]) -> None:
    _free.append(_lent.pop(id(reference))[1])
    with contextlib.suppress(IndexError):
        while sum(map(len, _free.copy())) > _KEPT:
            _free.popleft()
