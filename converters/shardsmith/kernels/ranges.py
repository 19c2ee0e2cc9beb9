"""Reads many small ranges of files in a single call, without the GIL."""

import os

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels.jit import Bytes, Ints, OutBytes, kernel
from shardsmith.kernels.machine import close_file, open_file, pread


def read(
    descriptor: int, offsets: NDArray[np.int64], sizes: NDArray[np.int64], out: NDArray[np.uint8], at: NDArray[np.int64]
) -> None:
    """Puts range i at `at[i]` in `out`. It raises `EOFError` where the file ends too early."""
    if len(at) and (min(sizes.min(), at.min()) < 0 or (at + sizes).max() > len(out)):
        raise ValueError("the ranges must lie within the buffer")
    done = 0
    while (done := _read(descriptor, offsets, sizes, out, at, done)) < len(offsets):
        # Python's own call tells the cause, and goes on after a short or interrupted read.
        rest, offset = out[at[done] : at[done] + sizes[done]].data, int(offsets[done])
        while rest:
            if not (size := os.preadv(descriptor, [rest], offset)):
                raise EOFError(f"it ends at byte {offset:,}")
            rest, offset = rest[size:], offset + size
        done += 1


@kernel
def _read(descriptor: int, offsets: Ints, sizes: Ints, out: OutBytes, at: Ints, first: int) -> int:
    """Returns the first range that was not read whole. Neighbours on both sides are read together."""
    while first < len(offsets):
        last, size = first + 1, sizes[first]
        while last < len(offsets) and offsets[last] == offsets[first] + size and at[last] == at[first] + size:
            last, size = last + 1, size + sizes[last]
        if pread(descriptor, out, at[first], size, offsets[first]) != size:
            break
        first = last
    return first


@kernel
def read_files(paths: Bytes, path_at: Ints, offsets: Ints, sizes: Ints, out: OutBytes) -> bool:
    """Puts ranges of many files end to end in `out`. Returns whether all were read whole.

    Range i is in the file whose path begins at `path_at[i]` in `paths`, and ends with a zero byte.
    """
    first = at = 0
    while first < len(offsets):
        last, size = first + 1, sizes[first]
        while last < len(offsets) and offsets[last] == offsets[first] + size and path_at[last] == path_at[first]:
            last, size = last + 1, size + sizes[last]
        descriptor = open_file(paths, path_at[first]) if 0 <= size <= len(out) - at else -1
        if descriptor < 0:
            return False
        found = pread(descriptor, out, at, size, offsets[first])
        close_file(descriptor)
        if found != size:
            return False
        first, at = last, at + size
    return True
