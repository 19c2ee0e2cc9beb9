"""The right to write a dataset, and the commit that makes a new version of it visible."""

import contextlib
import logging
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock

from shardsmith.spec import wording
from shardsmith.spec.errors import DatasetError, UsageError
from shardsmith.store.folder import MANIFEST, Folder
from shardsmith.store.manifest import File, Manifest
from shardsmith.store.staging import Staging, sync

MARKER = ".shardsmith"
_OURS = (MARKER, f"{MARKER}.lock", "current", "index", "inputs", "rejects", "shards", "staging", "versions", "vocab")
_HARMLESS = {".DS_Store", "Thumbs.db", "lost+found", ".gitkeep", ".gitignore"}
_LINK_TARGET = re.compile(r"\.\./shards/[0-9a-f]{32}\.tfrecord(\.gz)?")


def check_ownership(folder: Folder) -> None:
    """Refuses a folder unless it is new, empty or ours."""
    root = folder.root
    if not os.path.lexists(root) or (root / MARKER).is_file():
        return
    if not root.is_dir():
        raise UsageError(f"{root} is a file. The output must be a new or empty folder.")
    strangers = sorted(set(os.listdir(root)) - _HARMLESS)
    if MANIFEST in strangers:
        with contextlib.suppress(DatasetError):  # a copy of a dataset may have left the marker behind
            folder.manifest()
            return
    if strangers:
        raise UsageError(
            f"{root} holds files that Shardsmith did not write ({wording.listing(strangers, 3)}). "
            "Nothing was changed. Choose a new or empty folder."
        )


@contextlib.contextmanager
def writing(folder: Folder) -> Iterator[Staging]:
    """Makes this process the dataset's only writer. The lock is the kernel's, so it dies with the process."""
    check_ownership(folder)
    staging = Staging(folder.root)
    folder.root.mkdir(parents=True, exist_ok=True)
    if link := next((path for name in _OURS if (path := folder.root / name).is_symlink()), None):
        raise DatasetError(f"{link} is a link, and nothing outside the dataset is ever written. Move it back.")
    if not (marker := folder.root / MARKER).exists() or not marker.stat().st_size:
        marker.write_text("This folder is a Shardsmith dataset. Its manifest.json says what it holds.\n")
    staging.path.mkdir(exist_ok=True)
    lock = filelock.FileLock(folder.root / f"{MARKER}.lock")
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise DatasetError(f"another run is writing to {folder.root}. Wait for it to end.") from None
    try:
        yield staging
    finally:
        for path in staging.ours():
            if path.suffix == ".partial":
                path.unlink(missing_ok=True)
        lock.release()


def publish(folder: Folder, staging: Staging, manifest: Manifest, *, is_new: bool) -> None:
    """Puts the files in place, then the version, then the manifest, each durable before the next.

    For the version that is published already, this only restores files and links.
    """
    place(folder, staging, manifest.files())
    if is_new:
        version = folder.version_path(manifest.version)
        version.parent.mkdir(exist_ok=True)
        sync(folder.root)
        text = manifest.to_json()
        staging.replace(version, text)
        staging.replace(folder.root / MANIFEST, text)
    _link_current(folder.root / "current", manifest)
    for path in staging.ours():
        path.unlink()


def place(folder: Folder, staging: Staging, files: Iterable[File]) -> None:
    """Moves those of the files that wait in staging to their places, durably."""
    filled = set()
    for file in files:
        if (staged := staging.staged(file)).exists():
            target = folder.locate(file)
            target.parent.mkdir(exist_ok=True)
            sync(staged)
            staged.replace(target)
            filled.add(target.parent)
    for path in filled:
        sync(path)


def _link_current(current: Path, manifest: Manifest) -> None:
    wanted = {
        f"{name}-{number:05d}-of-{len(split.shards):05d}.{shard.path.partition('.')[2]}": f"../{shard.path}"
        for name, split in manifest.splits.items()
        for number, shard in enumerate(split.shards)
    }
    try:
        current.mkdir(exist_ok=True)
        for link in list(current.iterdir()):
            if link.is_symlink() and _LINK_TARGET.fullmatch(target := os.readlink(link)):
                if wanted.get(link.name) == target:
                    del wanted[link.name]
                else:
                    link.unlink()
        for name, target in wanted.items():
            (current / name).symlink_to(target)
    except OSError as error:
        logging.getLogger("shardsmith").warning(
            "%s is not up to date (%s). `shardsmith files` lists the shards without it.", current, error.strerror
        )
