"""Turns the errors of the operating system, such as a full disk, into errors with a place and a remedy."""

import contextlib
import errno
from collections.abc import Iterator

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
