"""Files by their location, which is a local path or an `s3://` or `gs://` URL.

`of` picks the `FileSystem` of a location, and no other code outside the options looks at a path's scheme. The other
functions here are shortcuts that work on any file system.
"""

from collections.abc import Callable
from typing import Any

import xxhash

from shardsmith.filesystems import base, local, object_store
from shardsmith.filesystems.os_errors import check_platform
from shardsmith.options.paths import is_url

_LOCAL, _OBJECT_STORE = local.LocalFileSystem(), object_store.ObjectStore()


def of(path: str) -> base.FileSystem:
    """Returns the file system that holds a path."""
    check_platform()
    return _OBJECT_STORE if is_url(path) else _LOCAL


def entry(path: str) -> base.PathInfo | None:
    return of(path).entry(path)


def exists(path: str) -> bool:
    """Unlike `os.path.exists`, it raises every error other than "not found"."""
    return entry(path) is not None


def is_folder(path: str) -> bool:
    return (found := entry(path)) is not None and found.kind == "folder"


def size(path: str) -> int:
    return next(of(path).states([path]))[0]


def listing(folder: str) -> base.FolderListing:
    return of(folder).listing(folder)


def open(path: str) -> Any:
    return of(path).open(path)


def read(path: str) -> bytes:
    with open(path) as file:
        return bytes(file.readall())


def hash_of(path: str, report: Callable[[int], None] = lambda _: None) -> str:
    """Returns the XXH3-128 of a file, and reports the bytes as it reads them."""
    hasher = xxhash.xxh3_128()
    with open(path) as file:
        while data := file.read(1 << 18):
            hasher.update(data)
            report(len(data))
    return hasher.hexdigest()
