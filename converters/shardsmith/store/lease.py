"""One writer at a time in an object store, which has no locks.

A writer puts an object of its own into staging, and then lists the others'. Of two that start together, at least
one sees the other. It renews its object while it runs, so that one which died on another host soon stops counting.
"""

import contextlib
import os
import re
import shutil
import threading
from collections.abc import Iterator

import filelock

from shardsmith.spec.errors import DatasetError, Error
from shardsmith.store import locations, scratch
from shardsmith.store.staging import Staging

SECONDS = 120  # that a lease lasts, by the store's clock

_NAME = re.compile(r"([0-9a-f]{32})\.lease")


def _path(staging: Staging) -> str:
    return f"{staging.path}/{staging.scratch.run}.lease"


@contextlib.contextmanager
def holding(staging: Staging) -> Iterator[None]:
    path, stop = _path(staging), threading.Event()

    def renew() -> None:
        while not stop.wait(SECONDS / 6):
            with contextlib.suppress(Error, OSError):  # `check` tells, if that has cost the lease
                if locations.exists(path):
                    locations.write(path, b"")

    renewing = threading.Thread(target=renew, daemon=True)
    with contextlib.ExitStack() as stack:
        stack.callback(staging.scratch.clear_host)
        stack.enter_context(filelock.FileLock(staging.scratch.folder / "lock"))
        locations.write(path, b"")
        renewing.start()
        try:
            _outlast_others(staging)
            yield
        finally:
            stop.set()
            renewing.join()
            with contextlib.suppress(Error):  # it runs out by itself
                locations.delete(path)


def _outlast_others(staging: Staging) -> None:
    listing = locations.listing(staging.path)
    now = locations.required(_path(staging), listing.pop(_path(staging), None)).mtime_ns
    for path, entry in listing.items():
        if match := _NAME.fullmatch(os.path.basename(path)):
            if not _died_here(match[1]) and now - entry.mtime_ns < SECONDS * 10**9:
                raise DatasetError(
                    f"another run is writing to {staging.root}. Wait for it to end, or for {SECONDS} s after it died."
                )
            locations.delete(path)


def _died_here(run: str) -> bool:
    """The kernel frees a dead run's lock on its own host. Its temporary files go with its lease."""
    if not (lock := scratch.local_folder(run) / "lock").exists():
        return False
    try:
        with filelock.FileLock(lock, timeout=0):
            shutil.rmtree(lock.parent, ignore_errors=True)
    except (filelock.Timeout, OSError):
        return False
    return True


def check(staging: Staging) -> None:
    """Renews the lease, unless another run has taken this one for dead."""
    if not locations.exists(_path(staging)):
        raise DatasetError(
            f"another run took {staging.root} over, after this one gave no sign for {SECONDS} s. "
            "Nothing was published. Run again once that one has ended."
        )
    locations.write(_path(staging), b"")
