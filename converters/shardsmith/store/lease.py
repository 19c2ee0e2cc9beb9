"""One writer at a time in an object store, which has no locks.

A writer puts an object of its own into staging, and then lists the others'. Of two that start together, at least
one sees the other. It renews its object while it runs, so that one which died on another host soon stops counting.

Arrow has no conditional writes, so a late renewal could bring back a lease that another run has taken over. Two rules
keep such a writer from publishing. It gives up if the store's clock shows a long gap between two of its renewals. And
a run that takes over deletes all drafts, so a writer that stalls after its last check has nothing to copy into place.
"""

import contextlib
import os
import re
import shutil
import threading
from collections.abc import Iterator

import filelock

from shardsmith import filesystems
from shardsmith.options.errors import DatasetError, Error
from shardsmith.store.scratch import Scratch, local_folder

SECONDS = 120  # that a lease lasts, by the store's clock

_NAME = re.compile(r"([0-9a-f]{32})\.lease")


class _Lease:
    """One run's lease object. Once it is lost, it stays lost."""

    def __init__(self, path: str) -> None:
        self.path, self._lock, self._is_lost = path, threading.Lock(), False
        self.renewed_ns = self._write()

    def _write(self) -> int:
        filesystems.of(self.path).write(self.path, b"")
        return found.mtime_ns if (found := filesystems.entry(self.path)) else 0

    def renew(self) -> bool:
        """Returns whether the lease is still held. It gives up a little before others would count it as expired."""
        with self._lock:
            self._is_lost = self._is_lost or not filesystems.exists(self.path)
            if not self._is_lost:
                before, self.renewed_ns = self.renewed_ns, self._write()
                self._is_lost = not self.renewed_ns or self.renewed_ns - before >= SECONDS * 10**9 * 5 / 6
            return not self._is_lost


_held: dict[str, _Lease] = {}  # by run


@contextlib.contextmanager
def holding(root: str, scratch: Scratch) -> Iterator[None]:
    """Makes this run the only writer of a dataset, or raises if another one is alive."""
    run, stop = scratch.run, threading.Event()

    def keep_renewing() -> None:
        while not stop.wait(SECONDS / 6):
            with contextlib.suppress(Error, OSError):  # `check` tells, if that has cost the lease
                lease.renew()

    renewing = threading.Thread(target=keep_renewing, daemon=True)
    with contextlib.ExitStack() as stack:
        stack.callback(scratch.clear_host)
        stack.enter_context(filelock.FileLock(scratch.folder / "lock"))
        lease = _held[run] = _Lease(f"{scratch.staging}/{run}.lease")
        renewing.start()
        try:
            _take_over(root, scratch.staging, lease)
            yield
        finally:
            stop.set()
            renewing.join()
            del _held[run]
            with contextlib.suppress(Error):  # it runs out by itself
                filesystems.of(root).delete(lease.path)


def _take_over(root: str, staging: str, lease: _Lease) -> None:
    """Raises if another run's lease is alive. Otherwise it deletes the drafts and the leases of other runs."""
    listing = {path: info for path, info in filesystems.listing(staging).items() if path != lease.path}
    now = lease.renewed_ns
    others = {path: match[1] for path in listing if (match := _NAME.fullmatch(os.path.basename(path)))}
    if any(not _died_here(run) and now - listing[path].mtime_ns < SECONDS * 10**9 for path, run in others.items()):
        raise DatasetError(f"another run is writing to {root}. Wait for it to end, or for {SECONDS} s after it died.")
    drafts = [path for path in listing if others and re.fullmatch(r"[0-9a-f]{32}\.partial", os.path.basename(path))]
    for path in (*drafts, *others):
        filesystems.of(root).delete(path)


def _died_here(run: str) -> bool:
    """The kernel frees a dead run's lock on its own host. Its temporary files go with its lease."""
    if not (lock := local_folder(run) / "lock").exists():
        return False
    try:
        with filelock.FileLock(lock, timeout=0):
            shutil.rmtree(lock.parent, ignore_errors=True)
    except (filelock.Timeout, OSError):
        return False
    return True


def check(root: str, scratch: Scratch) -> None:
    """Renews the run's lease, if it took one, and raises if the lease is lost."""
    if (lease := _held.get(scratch.run)) and not lease.renew():
        raise DatasetError(
            f"this run could not renew its lease in time, so it cannot be sure that no other run took {root} "
            "over. Nothing was published. Run again. Finished work is kept."
        )
