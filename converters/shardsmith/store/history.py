"""A dataset's versions: listing them, going back to one, and deleting the files that no kept version needs."""

import contextlib
import itertools
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass

from shardsmith import filesystems
from shardsmith.messages import wording
from shardsmith.messages.command_result import CommandResult
from shardsmith.options.errors import DatasetError
from shardsmith.store import arrivals, publish, readers
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import FILE_PATH, Arrivals, Manifest


def published_at(folder: DatasetFolder, current: Manifest) -> dict[int, float]:
    """Returns the time of each version that is still there, the oldest first."""
    return {number: time for number, time in folder.version_times().items() if number <= current.version}


def roll_back(folder: DatasetFolder, version: int | None) -> Manifest:
    """Publishes an earlier version again under the next number. By default it goes one version further back."""
    folder.manifest()
    with publish.writing(folder) as staging:
        current = folder.manifest()
        old = folder.manifest(_previous_version(folder, current) if version is None else version)
        if old.version == current.version:
            return current
        folder.check_sizes(folder.files(old))
        changes = {
            "origin": f"return to version {old.version}",
            "restored_version": old.version,
            "arrivals": arrivals.after_rollback(old, _undone(folder, old, current)),
        }
        return publish.commit(folder, staging, old.model_copy(update=changes))


def _undone(folder: DatasetFolder, restored: Manifest, current: Manifest) -> dict[int, Arrivals | None]:
    """Returns the arrivals of each version after the restored one, or None where they are lost."""
    found: dict[int, Arrivals | None] = dict.fromkeys(range(restored.version + 1, current.version + 1))
    for number in found:
        with contextlib.suppress(DatasetError):  # a rollback must work whatever the state of those versions
            arrived = folder.manifest(number).row_arrivals
            folder.check_sizes(filter(None, [arrived.file]))
            found[number] = arrived
    return found


def _previous_version(folder: DatasetFolder, current: Manifest) -> int:
    """After a rollback, the next lower number is the version that was just undone, so this looks further back."""
    kept, original, manifest = folder.version_times(), current.version, current
    while (number := manifest.restored_version) is not None and number < original:
        if (original := number) not in kept:
            break
        manifest = folder.manifest(number)
    if earlier := [number for number in kept if number < original]:
        return max(earlier)
    state = f"{folder.root} is at version {current.version}"
    if original != current.version:
        state += f", which a rollback made as a return to version {original}"
    reason = "Version 1 is the first version" if original == 1 else f"No version before {original} is kept any more"
    undone = [number for number in kept if original < number < current.version]
    advice = f" To undo the last rollback, run it with --to {max(undone)}." if undone else ""
    raise DatasetError(f"{state}. {reason}, so there is none to go back to.{advice}")


@dataclass(frozen=True)
class GcResult(CommandResult):
    """What `gc` deleted or, in a dry run, would delete.

    Attributes:
        versions: The numbers of the deleted versions.
        files: The number of deleted files.
        bytes: Their total size.
        left_alone: The paths that are named like Shardsmith's files but have other contents. They were kept.
        keep_days: The days for which a replaced version is kept.
        dry_run: Whether this was a dry run, in which nothing was deleted.
        open_versions: The numbers of the old versions that were kept because a reader has them open.
    """

    versions: tuple[int, ...]
    files: int
    bytes: int
    left_alone: tuple[str, ...]
    keep_days: float
    dry_run: bool
    open_versions: tuple[int, ...]

    def _lines(self) -> Iterator[str]:
        yield (
            f"{'Would delete' if self.dry_run else 'Deleted'} {wording.count(len(self.versions), 'version')}: "
            f"{wording.count(self.files, 'file')}, {wording.size(self.bytes)}. "
            f"A version is kept for {self.keep_days:g} {'day' if self.keep_days == 1 else 'days'} after it is replaced."
        )
        for number in self.open_versions:
            yield f"Kept version {number}, because a reader has it open."
        for path in self.left_alone:
            yield f"Did not delete {wording.printable(path)}, because it is damaged or Shardsmith did not write it."


def collect(folder: DatasetFolder, days: float, versions: int, *, dry_run: bool = False) -> GcResult:
    """Keeps the last `versions`, all that were the published one within `days`, and all that are open on a disk."""
    folder.manifest()
    with publish.writing(folder) as staging:
        current, horizon = folder.manifest(), time.time() - days * 86_400
        times = published_at(folder, current)
        times.setdefault(current.version, time.time())
        numbers = list(times)
        expired = [
            number
            for number, after in itertools.pairwise(numbers[: max(len(numbers) - versions + 1, 0)])
            if times[after] <= horizon
        ]
        # A kept version that cannot be read stops everything, since nothing says which files are its own.
        needed = {folder.locate(file) for n in numbers if n not in expired for file in folder.files(folder.manifest(n))}
        deleted, held, foreign_files, named, size = [], [], [], set[str](), 0
        staging.check_lease()
        for number in expired:  # the versions go first, so that none is left without its files
            try:
                own = {folder.locate(file) for file in folder.files(folder.manifest(number))}
            except DatasetError:
                foreign_files.append(folder.version_path(number))
                continue
            version_bytes = filesystems.size(folder.version_path(number))
            if _delete_version(folder, number, dry_run=dry_run):
                deleted.append(number)
                named |= own
                size += version_bytes
            else:
                held.append(number)
                needed |= own
        old = {
            path: entry
            for name in ("shards", "index", "vocab", "inputs", "rejects")
            for path, entry in sorted(filesystems.listing(f"{folder.root}/{name}").items())
            if re.fullmatch(FILE_PATH, path[len(folder.root) + 1 :])
            and path not in needed
            and entry.mtime_ns / 1e9 <= horizon
        }

        def is_ours(path: str) -> bool:
            """A file is certain to be ours only if its name is its hash, whatever a manifest says."""
            if path in named and os.path.islink(path):  # to an adopted file, which stays
                return True
            return old[path].kind == "file" and filesystems.hash_of(path) == os.path.basename(path)[:32]

        ours = {path: old[path] for path, yes in zip(old, folder.filesystem.map(is_ours, old), strict=True) if yes}
        foreign_files += [path for path in old if path not in ours]
        ours |= {path: entry for path, entry in staging.own_files().items() if entry.mtime_ns / 1e9 <= horizon}
        size += sum(entry.size for entry in ours.values())
        staging.check_lease()
        if not dry_run:
            list(folder.filesystem.map(folder.filesystem.delete, ours))
    return GcResult(tuple(deleted), len(deleted) + len(ours), size, tuple(foreign_files), days, dry_run, tuple(held))


def _delete_version(folder: DatasetFolder, number: int, *, dry_run: bool) -> bool:
    """Returns False, and deletes nothing, if a reader has the version open. An object store cannot tell."""
    if folder.filesystem.is_local:
        return readers.delete_unless_held(folder.version_path(number), dry_run=dry_run)
    if not dry_run:
        folder.filesystem.delete(folder.version_path(number))
    return True
