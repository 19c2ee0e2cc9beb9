"""Where workers put their files until a version is published. No reader looks here."""

import os
import re
import uuid
from collections.abc import Sequence

import xxhash

from shardsmith import filesystems
from shardsmith.filesystems.base import FolderListing
from shardsmith.filesystems.direct_writer import DirectWriter
from shardsmith.kernels import hashing
from shardsmith.store import lease
from shardsmith.store.manifest import File
from shardsmith.store.scratch import Scratch

_SUFFIXES = {"shards": "tfrecord", "index": "arrow", "vocab": "parquet", "rejects": "parquet", "inputs": "parquet"}
_OUR_NAME = re.compile(rf"[0-9a-f]{{32}}\.(partial|task|{'|'.join(_SUFFIXES)})")


class Staging:
    """The `staging/` folder of a dataset, as one run sees it."""

    def __init__(self, root: str, *, is_spread: bool = False, function_digests: Sequence[str] = ()) -> None:
        """`is_spread` says that the run's workers may be on other hosts."""
        self._function_digests = function_digests
        self.root, self.path, self.filesystem = root, f"{root}/staging", filesystems.of(root)
        self.scratch = Scratch(self.path, uuid.uuid4().hex, is_spread)

    def staged(self, file: File) -> str:
        return f"{self.path}/{file.hash}.{file.path.partition('/')[0]}"

    def result_path(self, task_key: str) -> str:
        """Returns where a task's result is saved. A run with other functions, even of the same version, has others."""
        name = hashing.digest([task_key, *self._function_digests]) if self._function_digests else task_key
        return f"{self.path}/{name}.task"

    def find(self, file: File) -> str | None:
        """Returns where a file of the right size waits, or else where it is already published."""
        for path in (self.staged(file), f"{self.root}/{file.path}"):
            if (found := filesystems.entry(path)) and found.kind == "file" and found.size == file.bytes:
                return path
        return None

    def add(self, folder: str, data: bytes | memoryview, suffix: str | None = None) -> File:
        file = StagedFile(self, folder, suffix)
        file.write(data)
        return file.finish()

    def replace(self, path: str, data: bytes) -> None:
        """Gives `path` these contents, durably, and either wholly or not at all."""
        self.filesystem.write(draft := f"{self.path}/{self.scratch.name()}", data)
        self.check_lease()  # after the draft, which a run that takes over deletes
        self.filesystem.move(draft, path)
        self.filesystem.sync(os.path.dirname(path))

    def check_lease(self) -> None:
        """Raises if another run may have taken the dataset over, which can happen only in an object store."""
        lease.check(self.root, self.scratch)

    def own_files(self) -> FolderListing:
        return {
            path: entry
            for path, entry in filesystems.listing(self.path).items()
            if entry.kind == "file" and _OUR_NAME.fullmatch(os.path.basename(path))
        }

    def clear(self, ending: str = "") -> None:
        list(self.filesystem.map(self.filesystem.delete, [path for path in self.own_files() if path.endswith(ending)]))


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
        self._staging.filesystem.take(self._scratch, self._staging.staged(file))
        return file

    def discard(self) -> None:
        self._scratch.unlink(missing_ok=True)
        self._file.abandon()
