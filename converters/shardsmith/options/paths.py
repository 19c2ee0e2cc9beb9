"""How a source's path is written: `PATH` or `SPLIT=PATH`, relative to some folder."""

import glob
import os
import re
from collections.abc import Iterator

from shardsmith.messages import wording
from shardsmith.options.errors import UsageError
from shardsmith.options.model import check_split_name


def is_url(path: str) -> bool:
    return path.startswith(("s3://", "gs://"))


def expanded(path: str) -> str:
    """Returns a path without `~`, or a URL without a slash at its end."""
    if is_url(path):
        if not re.match(r"[\w.-]+(/|$)", path[5:]):
            raise UsageError(f"{wording.quote(path, 200)} does not name a bucket. Write it as {path[:5]}bucket/folder.")
        return path.rstrip("/")
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", path):
        raise UsageError(f"{wording.quote(path, 200)} is a URL. Only s3://, gs:// and local paths are supported.")
    if re.match(r"(s3|gs):/[^/]", path):
        raise UsageError(f"{wording.quote(path, 200)} lacks a slash, which pathlib removes. Pass a URL as a string.")
    return os.path.expanduser(path)


def absolute(path: str) -> str:
    path = expanded(path)
    return normal(path) if is_url(path) else os.path.abspath(path)


def local(path: str, remedy: str) -> str:
    """Returns the absolute path of an option that cannot be a URL."""
    if is_url(path):
        raise UsageError(f"{wording.quote(path, 200)} is a URL. {remedy}")
    return absolute(path)


def join(folder: str, path: str) -> str:
    """Returns the normal form of a path that is absolute, a URL, or relative to `folder`."""
    return normal(path if is_url(path) else os.path.join(folder, path))


def normal(path: str) -> str:
    return path[:5] + os.path.normpath(path[5:]) if is_url(path) else os.path.normpath(path)


def ancestors(folder: str) -> Iterator[str]:
    """Yields an absolute folder and each one above it, up to the root or the bucket."""
    yield folder
    while (parent := os.path.dirname(folder)) != folder and "/" in parent:
        yield (folder := parent)


def split_prefix(entry: str, base: str = ".") -> tuple[str | None, str]:
    """Returns the split that an entry names, and its path. An existing name such as `day=3/` is a path."""
    name, equals, path = entry.partition("=")
    first = entry.partition("/")[0]
    if not equals or not path or os.path.lexists(os.path.join(base, first)) or glob.glob(first, root_dir=base):
        return None, entry
    try:
        return check_split_name(name), path
    except ValueError:
        return None, entry


def rebase(entry: str, old: str, new: str) -> str:
    """Returns the entry that means from the folder `new` what `entry` means from `old`."""
    split, path = split_prefix(entry, old)
    moved = move(path, old, new)
    return moved if split is None else f"{split}={moved}"


def move(path: str, old: str, new: str) -> str:
    if is_url(path) or os.path.isabs(expanded(path)):
        return path
    return os.path.relpath(os.path.join(os.path.realpath(old), path), os.path.realpath(new))


def shown(path: str) -> str:
    """Returns a path as its user would have typed it."""
    return wording.printable(path.removeprefix(os.path.join(os.getcwd(), "")))
