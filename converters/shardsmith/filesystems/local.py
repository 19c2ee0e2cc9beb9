"""The local disk, and whatever is mounted on it."""

import contextlib
import errno
import io
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from shardsmith.filesystems.base import FolderListing, FolderNames, PathInfo
from shardsmith.filesystems.os_errors import explained
from shardsmith.messages.wording import printable
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown


class LocalFile(io.FileIO):
    """A local file that can tell its size, as an open object can."""

    @property
    def size(self) -> int:
        return os.fstat(self.fileno()).st_size


class LocalFileSystem:
    """The `FileSystem` of local paths."""

    is_local = True
    open: Any = staticmethod(LocalFile)
    map: Any = staticmethod(map)

    def entry(self, path: str) -> PathInfo | None:
        try:
            return _path_info(os.stat(path))
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None

    def entries(self, paths: Sequence[str]) -> list[PathInfo | None]:
        return [*map(self.entry, paths)]

    def states(self, paths: Sequence[str]) -> Iterator[tuple[int, int, int]]:
        for path in paths:
            try:
                status = os.stat(path)
            except FileNotFoundError:
                if not os.path.islink(path):
                    raise
                raise broken_link(path) from None
            if not stat.S_ISREG(status.st_mode):
                raise DataError(
                    f"{shown(path)} is not a regular file. An input is read more than once, so a pipe or a device "
                    "cannot be used here. Save its contents to a file first."
                )
            yield status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def listing(self, folder: str) -> FolderListing:
        found = {}
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as inside:
            for each in inside:
                with contextlib.suppress(FileNotFoundError):
                    found[each.path] = _path_info(each.stat(follow_symlinks=False))
        return found

    def names(self, folder: str) -> FolderNames:
        files, folders, links = list[str](), list[str](), list[str]()
        with os.scandir(folder) as inside:
            for each in inside:
                try:
                    (folders if each.is_dir() else files).append(each.name)
                except OSError as error:
                    if error.errno != errno.ELOOP:  # a link that leads back to itself names nothing
                        raise
                if each.is_symlink():
                    links.append(each.name)
        return files, folders, links

    def prefetch_names(self, top: str) -> dict[str, FolderNames]:
        return {}

    def write(self, path: str, data: bytes | os.PathLike[str]) -> None:
        Path(path).write_bytes(data if isinstance(data, bytes) else Path(data).read_bytes())

    def take(self, local_file: os.PathLike[str], target: str) -> None:
        os.replace(local_file, target)

    def move(self, path: str, target: str) -> None:
        if not os.path.isdir(folder := os.path.dirname(target)):
            os.makedirs(folder, exist_ok=True)
            self.sync(os.path.dirname(folder))
        self.sync(path)
        os.replace(path, target)

    def sync(self, path: str) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def delete(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


def write_whole(path: Path, data: bytes) -> None:
    """Writes a local file and its folders. If that fails, an earlier file stays as it was, and no part is left."""
    with explained(str(path)):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not path.is_file():  # a device or a pipe
            path.write_bytes(data)
            return
        target = path.resolve()
        draft = target.with_name(f".{os.urandom(8).hex()}.partial")
        try:
            draft.write_bytes(data)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        except OSError as error:
            raise OSError(error.errno, error.strerror) from error  # without the name of the draft
        finally:
            draft.unlink(missing_ok=True)


def is_broken_link(path: str) -> bool:
    return os.path.islink(path) and not os.path.exists(path)


def broken_link(path: str) -> DataError:
    """Returns the error for a symbolic link whose target does not exist."""
    return DataError(
        f"{shown(path)} is a link to {printable(os.readlink(path))}, which does not exist. "
        "Restore that file or folder, or remove the link."
    )


def _path_info(status: os.stat_result) -> PathInfo:
    kind = "file" if stat.S_ISREG(status.st_mode) else "folder" if stat.S_ISDIR(status.st_mode) else "other"
    return PathInfo(status.st_size, status.st_mtime_ns, kind)
