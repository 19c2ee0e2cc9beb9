"""Tells `gc` which versions of a local dataset are being read.

A reader holds a shared `flock` on its file in `versions/`. That writes nothing, so a read-only dataset opens. A forked
process shares the lock, and the kernel frees it when the last process that has it ends.
"""

import contextlib
import gc
import os
import weakref
from typing import Any


class VersionHold:
    """Keeps one version from `gc` for as long as this object lives. A pickled copy takes its own lock."""

    def __init__(self, path: str) -> None:
        import fcntl

        self._path, descriptor = path, os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_SH)

    def __reduce__(self) -> tuple[Any, ...]:
        return hold, (self._path,)


# By device and inode, so that any number of readers in a process need one descriptor.
_holds: weakref.WeakValueDictionary[tuple[int, int], VersionHold] = weakref.WeakValueDictionary()


def _identity(path: str) -> tuple[int, int]:
    found = os.stat(path)
    return found.st_dev, found.st_ino


def hold(path: str) -> VersionHold | None:
    """Returns None if the file is lost or its file system has no locks, since reading needs neither."""
    with contextlib.suppress(OSError):
        key = _identity(path)
        return _holds.get(key) or _holds.setdefault(key, VersionHold(path))
    return None


def delete_unless_held(path: str, *, dry_run: bool) -> bool:
    """Deletes a version's file, and returns False instead if a reader has the version open."""
    import fcntl

    if _identity(path) in _holds:
        gc.collect()  # a reader that this process has dropped may be part of a cycle
    # NFS gives an exclusive lock only on a file that is open for writing.
    with open(path, "r+b" if os.access(path, os.W_OK) else "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError:
            pass  # this file system has no locks
        if not dry_run:
            os.unlink(path)
    return True
