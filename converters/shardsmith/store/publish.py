"""Locks a dataset for writing, and publishes a new version of it."""

import contextlib
import logging
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock

from shardsmith import filesystems
from shardsmith.filesystems import os_errors
from shardsmith.messages import wording
from shardsmith.options.errors import DatasetError, Error, UsageError
from shardsmith.store import lease
from shardsmith.store.folder import MANIFEST, DatasetFolder
from shardsmith.store.manifest import FORMAT_VERSION, File, Manifest
from shardsmith.store.staging import Staging

MARKER = ".shardsmith"
_OURS = (MARKER, f"{MARKER}.lock", "current", "index", "inputs", "rejects", "shards", "staging", "versions", "vocab")
_HARMLESS = {".DS_Store", "Thumbs.db", "lost+found", ".gitkeep", ".gitignore"}
_LINK_TARGET = re.compile(r"\.\./shards/[0-9a-f]{32}\.tfrecord(\.gz)?")


def check_ownership(folder: DatasetFolder) -> None:
    """Raises an error unless the folder is new, empty or a Shardsmith dataset."""
    root = folder.root
    if not (found := filesystems.entry(root)) or filesystems.exists(f"{root}/{MARKER}"):
        return
    if found.kind != "folder":
        raise UsageError(f"{root} is a file. The output must be a new or empty folder.")
    foreign = sorted(set(map(os.path.basename, filesystems.listing(root))) - _HARMLESS)
    if MANIFEST in foreign:
        with contextlib.suppress(DatasetError):  # a copy of a dataset may have left the marker behind
            folder.manifest()
            return
    if foreign:
        raise UsageError(
            f"{root} holds files that Shardsmith did not write ({wording.listing(foreign, 3)}). "
            "Nothing was changed. Choose a new or empty folder."
        )


@contextlib.contextmanager
def writing(folder: DatasetFolder, staging: Staging | None = None) -> Iterator[Staging]:
    """Makes this process the dataset's only writer, and restores its manifest.json if that is lost."""
    check_ownership(folder)
    staging = staging or Staging(folder.root)
    with os_errors.explained(folder.root, "Finished work is kept."):
        _mark(folder)
        with _locked(staging) if folder.filesystem.is_local else lease.holding(staging.root, staging.scratch):
            try:
                _restore_manifest(folder, staging)
                yield staging
            finally:
                with contextlib.suppress(Error):  # what has stopped the run matters more
                    staging.check_lease()
                    staging.clear(".partial")


def _mark(folder: DatasetFolder) -> None:
    """Makes the folder, and marks it as a dataset."""
    if folder.filesystem.is_local:
        os.makedirs(folder.root, exist_ok=True)
        if link := next((path for name in _OURS if os.path.islink(path := f"{folder.root}/{name}")), None):
            raise DatasetError(
                f"{link} is a link, and Shardsmith never writes outside the dataset's folder. "
                "Replace the link with what it points to."
            )
    if not (found := filesystems.entry(marker := f"{folder.root}/{MARKER}")) or not found.size:
        folder.filesystem.write(marker, b"This folder is a Shardsmith dataset. Its manifest.json says what it holds.\n")


@contextlib.contextmanager
def _locked(staging: Staging) -> Iterator[None]:
    """Holds the writer's lock. The operating system releases it if the process dies."""
    os.makedirs(staging.path, exist_ok=True)
    lock = filelock.FileLock(f"{staging.root}/{MARKER}.lock")
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise DatasetError(f"another run is writing to {staging.root}. Wait for it to finish.") from None
    try:
        yield
    finally:
        lock.release()


def commit(folder: DatasetFolder, staging: Staging, manifest: Manifest) -> Manifest:
    """Publishes a manifest under the next free version number, and returns it with that number.

    The files go into place first, then the copy in `versions/`, then manifest.json, each durable before the next.
    """
    _place(folder, staging, manifest.files())
    _place(folder, staging, files := folder.files(manifest))
    folder.check_sizes(files)
    staging.check_lease()
    manifest = _numbered(folder, manifest.model_copy(update={"format_version": FORMAT_VERSION}))
    staging.replace(folder.version_path(manifest.version), text := manifest.to_json())
    staging.replace(f"{folder.root}/{MANIFEST}", text)
    _tidy(folder, staging, manifest)
    return manifest


def _numbered(folder: DatasetFolder, manifest: Manifest) -> Manifest:
    """Numbers a manifest without replacing a version file. An identical one from an interrupted run is reused."""
    current = folder.manifest().version if folder.has_manifest() else 0
    highest = max([current, *folder.version_times()])
    again = manifest.model_copy(update={"version": highest})
    if highest > current and filesystems.read(folder.version_path(highest)) == again.to_json():
        return again
    return manifest.model_copy(update={"version": highest + 1})


def refresh(folder: DatasetFolder, staging: Staging, manifest: Manifest, *, keep_staging: bool = False) -> None:
    """Puts back the files and links of the version that is already published, and then clears the staging area."""
    _place(folder, staging, manifest.files())
    if not keep_staging:
        _tidy(folder, staging, manifest)


def _tidy(folder: DatasetFolder, staging: Staging, manifest: Manifest) -> None:
    if folder.filesystem.is_local:
        _link_current(Path(folder.root, "current"), manifest)
    staging.clear()


def _restore_manifest(folder: DatasetFolder, staging: Staging) -> None:
    """Restores a lost manifest.json. Otherwise a run would start at version 1, with new ids for words and classes."""
    if not folder.is_published() and filesystems.listing(f"{folder.root}/current"):
        raise DatasetError(
            f"{folder.root} has been published before, but its {MANIFEST} and its versions folder are gone, so its "
            "ids cannot be kept. Restore one of them from a copy, or convert into a new folder."
        )
    if not folder.has_manifest() and folder.is_published():
        manifest = folder.latest()
        staging.replace(f"{folder.root}/{MANIFEST}", filesystems.read(folder.version_path(manifest.version)))
        logging.getLogger("shardsmith").warning(
            "Restored the missing %s from %s.", MANIFEST, wording.printable(folder.version_path(manifest.version))
        )


def _place(folder: DatasetFolder, staging: Staging, files: Iterable[File]) -> None:
    """Moves each of these files that is still in staging to its final path, and flushes the folders to disk."""
    waiting = staging.own_files()
    moves = {
        path: folder.locate(file)
        for file in files
        if (path := staging.staged(file)) in waiting and waiting[path].size == file.bytes
    }
    list(folder.filesystem.map(lambda path: folder.filesystem.move(path, moves[path]), moves))
    for path in set(map(os.path.dirname, moves.values())):
        folder.filesystem.sync(path)


def _link_current(current: Path, manifest: Manifest) -> None:
    wanted = {
        f"{name}-{number:05d}-of-{len(split.shards):05d}.{shard.path.partition('.')[2]}": f"../{shard.path}"
        for name, split in manifest.splits.items()
        for number, shard in enumerate(split.shards)
    }
    try:
        current.mkdir(exist_ok=True)
        for link, target in _own_links(current).items():
            if wanted.get(link.name) == target:
                del wanted[link.name]
            else:
                link.unlink()
        for name, target in wanted.items():
            (current / name).symlink_to(target)
    except OSError as error:
        with contextlib.suppress(OSError):  # a glob would take some of the links for all of them
            for link in _own_links(current):
                link.unlink()
        logging.getLogger("shardsmith").warning(
            "%s is not up to date (%s). Use `shardsmith files` to list the shards.", current, error.strerror
        )


def _own_links(current: Path) -> dict[Path, str]:
    targets = {link: os.readlink(link) for link in current.iterdir() if link.is_symlink()}
    return {link: target for link, target in targets.items() if _LINK_TARGET.fullmatch(target)}
