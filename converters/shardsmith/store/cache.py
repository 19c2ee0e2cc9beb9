"""A folder of bounded size that keeps what was read of datasets. Any number of processes can share it.

Each file of a dataset has a sparse file here, with its pages at their own offsets and then a hash for each page.
A page counts only if its hash fits, so a torn write or a power cut costs a second fetch and nothing else.
"""

import contextlib
import io
import itertools
import logging
import os
import re
from collections.abc import Callable
from dataclasses import dataclass

import filelock
import xxhash

from shardsmith.messages import wording
from shardsmith.options.errors import OptionError
from shardsmith.store.manifest import File

PAGE = 32 << 10

_NAME = re.compile(r"[0-9a-f]{32}\.shardsmith-cache")
_USAGE = "usage.shardsmith-cache"  # the bytes in use
_LOCK = "lock.shardsmith-cache"  # which whoever writes or evicts holds
_SLACK = 16 << 10  # for the hashes, and for the file system's own blocks


@dataclass
class PageCache:
    """Keeps the pages of datasets' files in a local folder, which stays within `limit` bytes."""

    folder: str
    limit: int
    _has_warned: bool = False

    def __post_init__(self) -> None:
        try:
            os.makedirs(self.folder, exist_ok=True)
        except OSError as error:
            folder = wording.quote(self.folder, 200)
            raise OptionError("cache_dir", f"{folder}: {error.strerror}. Choose another.") from None

    def read(self, file: File, start: int, end: int, fetch: Callable[[int, int], bytes]) -> memoryview:
        """Returns a range of the file. `fetch` is asked for the whole pages that are not here."""
        low, high = start // PAGE * PAGE, min(-(-end // PAGE) * PAGE, file.bytes)
        data, hashes = memoryview(bytearray(high - low)), b""
        with contextlib.suppress(OSError), open(self._path(file), "rb", buffering=0) as kept:
            kept.seek(low)
            kept.readinto(data)
            kept.seek(_hashes_at(file, low))
            hashes = kept.read(8 * -(-len(data) // PAGE))
            os.utime(kept.fileno())

        def is_here(at: int) -> bool:
            return hashes[at // PAGE * 8 :][:8] == xxhash.xxh3_64_digest(data[at : at + PAGE], low + at)

        for was_here, run in itertools.groupby(range(0, len(data), PAGE), is_here):
            if not was_here:
                pages = list(run)
                first, last = pages[0], min(pages[-1] + PAGE, len(data))
                data[first:last] = fetch(low + first, low + last)
                self._keep(file, low + first, data[first:last])
        return data[start - low : end - low]

    def forget(self, file: File) -> None:
        """What was fetched from a damaged file must not outlast its repair."""
        with contextlib.suppress(OSError):
            os.unlink(self._path(file))

    def _path(self, file: File) -> str:
        return os.path.join(self.folder, f"{file.hash}.shardsmith-cache")

    def _keep(self, file: File, offset: int, data: memoryview) -> None:
        if (size := len(data) + _SLACK) > self.limit:
            return
        hashes = b"".join(xxhash.xxh3_64_digest(data[i : i + PAGE], offset + i) for i in range(0, len(data), PAGE))
        try:
            lock = filelock.FileLock(os.path.join(self.folder, _LOCK))
            with lock.acquire(poll_interval=0.001), _writable(os.path.join(self.folder, _USAGE)) as usage:
                counted = usage.read(8)
                used = int.from_bytes(counted, "little") if counted else self.limit
                if used + size > self.limit:
                    used = self._evict(min(self.limit * 9 // 10, self.limit - size))
                # This is too much, in case the process dies before it has written the exact figure.
                _write_at(usage, 0, (used + size).to_bytes(8, "little"))
                with _writable(self._path(file)) as kept:
                    before = os.fstat(kept.fileno()).st_blocks
                    _write_at(kept, offset, data)
                    _write_at(kept, _hashes_at(file, offset), hashes)
                    grown = 512 * max(os.fstat(kept.fileno()).st_blocks - before, 0)
                _write_at(usage, 0, (used + max(grown, len(data))).to_bytes(8, "little"))
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                logging.getLogger("shardsmith").warning(
                    "The cache in %s cannot be written (%s). Reading goes on without it.", self.folder, error.strerror
                )

    def _evict(self, target: int) -> int:
        """Deletes the files that were used longest ago, and returns the bytes that are left."""
        with os.scandir(self.folder) as entries:
            ours = [(each.stat(follow_symlinks=False), each.path) for each in entries if _NAME.fullmatch(each.name)]
        used = sum(512 * status.st_blocks for status, _ in ours)
        for status, path in sorted(ours, key=lambda pair: pair[0].st_mtime_ns):
            if used > target:
                os.unlink(path)
                used -= 512 * status.st_blocks
        return used


def _hashes_at(file: File, offset: int) -> int:
    return file.bytes + offset // PAGE * 8


def _write_at(file: io.FileIO, offset: int, data: bytes | memoryview) -> None:
    file.seek(offset)
    file.write(data)


def _writable(path: str) -> io.FileIO:
    """Opens a file for reading and writing, creates it if need be, and follows no link."""
    return io.FileIO(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "r+")
