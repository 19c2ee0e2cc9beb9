"""Reads ranges of a dataset's files: from a disk, from an object store, or through a cache."""

import contextlib
import functools
import os
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsmith import filesystems
from shardsmith.kernels import ranges
from shardsmith.store.cache import PAGE, PageCache
from shardsmith.store.manifest import File

Ints = NDArray[np.int64]

_MAX_GAP_BYTES = 64 << 10  # that is cheaper to fetch than a second request is
_MAX_JOINED_BYTES = 8 << 20  # that ranges are joined to


class WrongSize(Exception):
    """A file does not have the size that the manifest gives. The argument is its size, or None if it is missing."""


def read(
    root: str,
    file: File,
    offsets: Ints,
    sizes: Ints,
    out: NDArray[np.uint8],
    at: Ints,
    cache: PageCache | None,
    gap: int | None = None,
) -> None:
    """Puts range i of the file at `at[i]` in `out`. One request spans gaps of up to `gap` bytes."""
    if cache is None and filesystems.of(root).is_local:
        with _opened(root, file) as opened:
            try:
                ranges.read(opened.fileno(), offsets, sizes, out, at)
            except EOFError:
                raise WrongSize(opened.size) from None
        return

    def fetch(run: Ints) -> None:
        start, end = int(offsets[run[0]]), int((offsets[run] + sizes[run]).max())
        source = functools.partial(_fetch, root, file)
        data = np.frombuffer(cache.read(file, start, end, source) if cache else source(start, end), np.uint8)
        for offset, size, place in np.column_stack([offsets[run] - start, sizes[run], at[run]]).tolist():
            out[place : place + size] = data[offset : offset + size]

    runs = _joined(offsets, sizes, PAGE if cache else gap or _MAX_GAP_BYTES)
    list(filesystems.of(root).map(fetch, runs) if len(runs) > 1 else map(fetch, runs))


def read_whole(root: str, file: File, cache: PageCache | None) -> bytes:
    source = functools.partial(_fetch, root, file)
    return bytes(cache.read(file, 0, file.bytes, source)) if cache else source(0, file.bytes)


@functools.lru_cache(4096)
def preload(path: str) -> None:
    """Has Linux read a local file into its page cache from start to end, once in a process. It copies nothing.

    That is quicker than shuffled reads from the disk. It also fills the cache with large pages, which halves the cost
    of every later read.
    """
    with contextlib.suppress(OSError), open(path, "rb") as file, open(os.devnull, "wb") as nowhere:
        while sys.platform == "linux" and os.sendfile(nowhere.fileno(), file.fileno(), None, _MAX_JOINED_BYTES):
            pass


def _joined(offsets: Ints, sizes: Ints, gap: int) -> list[Ints]:
    """Returns the ranges' numbers, in runs that lie close together."""
    order = np.argsort(offsets, kind="stable")
    starts, ends = offsets[order], np.maximum.accumulate((offsets + sizes)[order])
    is_far = (starts[1:] > ends[:-1] + gap) | (np.diff(starts // _MAX_JOINED_BYTES) > 0)
    return np.split(order, np.flatnonzero(is_far) + 1) if len(order) else []


def _opened(root: str, file: File) -> Any:
    try:
        opened = filesystems.open(f"{root}/{file.path}")
    except FileNotFoundError:
        raise WrongSize(None) from None
    if (size := opened.size) != file.bytes:
        opened.close()
        raise WrongSize(size)
    return opened


@functools.lru_cache(4096)
def _open_object(root: str, file: File, process: int) -> Any:
    """Opening an object costs a request, and keeping it open costs nothing."""
    return _opened(root, file)


def _fetch(root: str, file: File, start: int, end: int) -> bytes:
    if not filesystems.of(root).is_local:
        try:
            return bytes(_open_object(root, file, os.getpid()).fetch(start, end - start))
        except FileNotFoundError:  # Google's store ties an open object to its generation, and a repair makes another
            _open_object.cache_clear()
            return bytes(_open_object(root, file, os.getpid()).fetch(start, end - start))
        except Exception:
            _opened(root, file).close()  # which names the cause if the object has changed since it was opened
            raise
    with _opened(root, file) as opened:
        opened.seek(start)
        return bytes(opened.read(end - start))
