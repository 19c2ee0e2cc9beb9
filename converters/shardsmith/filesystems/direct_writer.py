"""Writes large files past the page cache, where the system can.

A shard must reach the disk before it is published, so the cache saves no writing. It does cost a copy into
fresh pages, which on a virtual machine takes as long as encoding, and it evicts the input that is yet to be read.
"""

import contextlib
import errno
import mmap
import os
import weakref
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from io import FileIO
from pathlib import Path

import numpy as np

_BUFFER = 4 << 20
_MAX_BUFFERS = 18  # buffers in a process: enough to go on working while the disk flushes another shard
_O_DIRECT: int = getattr(os, "O_DIRECT", 0)
_spare: list[memoryview] = []
_live: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def _buffer() -> memoryview:
    with contextlib.suppress(IndexError):
        return _spare.pop()
    memory = mmap.mmap(-1, _BUFFER, access=mmap.ACCESS_COPY)  # aligned to a page, as direct writes need
    _live.add(memory)
    return memoryview(memory)


class DirectWriter:
    """Fills one buffer while a thread writes those before it. A file that fills none is written the usual way."""

    def __init__(self, path: Path) -> None:
        self._file = FileIO(path, "w")
        self._direct: FileIO | None = None  # the same file, opened for direct writes
        self._written = 0
        self._buffer = _buffer()
        self._used = 0
        self._thread = ThreadPoolExecutor(1)
        self._writing: deque[Future[memoryview]] = deque()

    def write(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            size = min(len(rest), _BUFFER - self._used)
            np.asarray(self._buffer)[self._used : self._used + size] = rest[:size]  # NumPy copies without the GIL
            self._used, rest = self._used + size, rest[size:]
            if self._used == _BUFFER:
                if _O_DIRECT and not self._writing:
                    with contextlib.suppress(OSError):  # this file system has no direct writes
                        self._direct = FileIO(os.open(self._file.name, os.O_WRONLY | _O_DIRECT), "w")
                is_free = self._writing and (self._writing[0].done() or (len(_live) >= _MAX_BUFFERS and not _spare))
                free = self._writing.popleft().result() if is_free else _buffer()
                self._writing.append(self._thread.submit(self._write_all, self._buffer))
                self._buffer, self._used = free, 0

    def close(self) -> None:
        try:
            _spare.extend([writing.result() for writing in self._writing])
            whole = self._used - self._used % mmap.PAGESIZE
            self._write_all(self._buffer[:whole])
            self._stop_direct()  # the tail is not a whole number of sectors
            self._write_all(self._buffer[whole : self._used])
            _spare.append(self._buffer)
        finally:
            self.abandon()

    def abandon(self) -> None:
        """Closes the file without writing the rest. It may be called again, also after a `close` that failed."""
        self._thread.shutdown(cancel_futures=True)
        with contextlib.closing(self._file):
            self._stop_direct()

    def _stop_direct(self) -> None:
        direct, self._direct = self._direct, None
        if direct:
            direct.close()

    def _write_all(self, buffer: memoryview) -> memoryview:
        data = buffer
        while data:
            file = self._direct or self._file
            try:
                file.seek(self._written)
                size = file.write(data)
            except OSError as error:
                if error.errno != errno.EINVAL or file is self._file:
                    raise
                self._stop_direct()  # some file systems refuse only at this point
            else:
                data, self._written = data[size:], self._written + size
        return buffer
