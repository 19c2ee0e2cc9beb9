"""The errors that come from the operating system, such as a full disk, each with a place and a remedy."""

import contextlib
import errno
import sys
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


def check_platform() -> None:
    """Refuses Windows, which lacks the paths, positioned reads and folder syncs that datasets rely on."""
    if sys.platform == "win32":
        raise Error(
            "Shardsmith cannot convert or read data on Windows itself, so install and run it in WSL2: "
            "https://learn.microsoft.com/windows/wsl/install"
        )
