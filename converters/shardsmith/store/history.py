"""A dataset's versions: listing them, going back to one, and deleting what none that is kept needs."""

import contextlib
import itertools
import re
import time
from dataclasses import dataclass
from pathlib import Path

from shardsmith.spec.errors import DatasetError
from shardsmith.store import publish
from shardsmith.store.folder import Folder, hash_of
from shardsmith.store.manifest import FILE_PATH, Manifest


def published_at(folder: Folder, current: Manifest) -> dict[int, float]:
    """Returns the time of each version that is still there, the oldest first."""
    paths = (path for path in (folder.root / "versions").glob("*.json") if re.fullmatch(r"[1-9][0-9]*", path.stem))
    times = {}
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            times[int(path.stem)] = path.stat().st_mtime
    return {number: times[number] for number in sorted(times) if number <= current.version}


def roll_back(folder: Folder, version: int | None) -> Manifest:
    """Publishes an earlier version again under the next number. By default it is the one before the current."""
    folder.manifest()
    with publish.writing(folder) as staging:
        current = folder.manifest()
        old = folder.manifest(current.version - 1 if version is None else version)
        if old.version == current.version:
            return current
        folder.check_sizes(old.files())
        new = old.model_copy(update={"version": current.version + 1, "origin": f"return to version {old.version}"})
        publish.publish(folder, staging, new, is_new=True)
    return new


@dataclass(frozen=True)
class Collected:
    versions: list[int]
    files: int
    bytes: int
    strangers: list[Path]  # named like ours, but with other contents


def collect(folder: Folder, days: float, versions: int, *, dry_run: bool = False) -> Collected:
    """Keeps the last `versions`, and all that were the published one within `days`, since a reader may have them."""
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
        needed = {folder.locate(file) for n in numbers if n not in expired for file in folder.manifest(n).files()}
        doomed, strangers = [], []
        for number in list(expired):
            try:
                folder.manifest(number)
                doomed.append(folder.version_path(number))
            except DatasetError:
                expired.remove(number)
                strangers.append(folder.version_path(number))
        for path in sorted(folder.root.glob("*/*")):
            is_named_so = re.fullmatch(FILE_PATH, f"{path.parent.name}/{path.name}")
            if is_named_so and path not in needed and path.lstat().st_mtime <= horizon:
                # Only a file whose contents give its name is certain to be ours, whatever a manifest says.
                is_ours = path.is_file() and not path.is_symlink() and hash_of(path) == path.name[:32]
                (doomed if is_ours else strangers).append(path)
        doomed += [path for path in staging.ours() if path.lstat().st_mtime <= horizon]
        size = sum(path.lstat().st_size for path in doomed)
        for path in () if dry_run else doomed:  # the versions go first, so that none is left without its files
            path.unlink()
    return Collected(expired, len(doomed), size, strangers)
