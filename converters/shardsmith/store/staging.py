"""Where workers put their files until a version is published. No reader looks here."""

import os
import re
import uuid
from collections.abc import Iterator
from pathlib import Path

import xxhash

from shardsmith.store.direct import DirectWriter
from shardsmith.store.manifest import File

_SUFFIXES = {"shards": "tfrecord", "index": "arrow", "vocab": "parquet", "rejects": "parquet", "inputs": "parquet"}
_OUR_NAME = re.compile(rf"[0-9a-f]{{32}}\.(partial|task|{'|'.join(_SUFFIXES)})")


class Staging:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.path = root / "staging"

    def scratch(self) -> Path:
        """Returns a new name for a file that is not finished."""
        return self.path / f"{uuid.uuid4().hex}.partial"

    def staged(self, file: File) -> Path:
        return self.path / f"{file.hash}.{file.path.partition('/')[0]}"

    def receipt(self, task_key: str) -> Path:
        return self.path / f"{task_key}.task"

    def find(self, file: File) -> Path | None:
        """Returns where a file of the right size waits, or else where it is already published."""
        for path in (self.staged(file), self.root / file.path):
            if path.is_file() and path.stat().st_size == file.bytes:
                return path
        return None

    def add(self, folder: str, data: bytes, suffix: str | None = None) -> File:
        file = StagedFile(self, folder, suffix)
        file.write(data)
        return file.finish()

    def replace(self, path: Path, data: bytes) -> None:
        """Gives `path` these contents, durably, and either wholly or not at all."""
        scratch = self.scratch()
        scratch.write_bytes(data)
        sync(scratch)
        scratch.replace(path)
        sync(path.parent)

    def ours(self) -> Iterator[Path]:
        return (path for path in self.path.iterdir() if _OUR_NAME.fullmatch(path.name) and path.is_file())


class StagedFile:
    """A file that is hashed as it is written, and then named by that hash."""

    def __init__(self, staging: Staging, folder: str, suffix: str | None = None) -> None:
        self._staging = staging
        self._name = f"{folder}/{{}}.{suffix or _SUFFIXES[folder]}"
        self._scratch = staging.scratch()
        self._file = DirectWriter(self._scratch)
        self._hash = xxhash.xxh3_128()
        self.size = 0

    def write(self, data: bytes | memoryview) -> None:
        self._hash.update(data)
        self._file.write(data)
        self.size += len(data)

    def finish(self) -> File:
        self._file.close()
        digest = self._hash.hexdigest()
        file = File(path=self._name.format(digest), bytes=self.size, hash=digest)
        self._scratch.replace(self._staging.staged(file))
        return file

    def discard(self) -> None:
        self._scratch.unlink(missing_ok=True)
        self._file.abandon()


def sync(path: Path) -> None:
    """Returns once a file's contents, or a folder's entries, would survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
