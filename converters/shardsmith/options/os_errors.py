"""Turns the errors of the operating system, such as a full disk, into errors with a place and a remedy."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from shardsmith.options.errors import Error
from shardsmith.options.paths import shown


@contextlib.contextmanager
def explained(place: str, reassurance: str = "") -> Iterator[None]:
    """Wraps work that writes to `place`, which is named if the error has no file name of its own."""
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space" if is_full else "Fix that"
        message = f"{shown(str(error.filename or place))}: {error.strerror or error}. {remedy} and run again."
        raise Error(f"{message} {reassurance}".rstrip()) from error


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
