"""Reads the files of a dataset. Whatever it returns has been checked against the manifest."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from shardsmith import filesystems
from shardsmith.messages import wording
from shardsmith.options import paths
from shardsmith.options.errors import DamagedFile, DatasetError
from shardsmith.store import manifest, parquet, range_reading, readers
from shardsmith.store.cache import PageCache
from shardsmith.store.manifest import PARTS, File, Manifest, ProvenanceFiles
from shardsmith.store.range_reading import Ints, WrongSize

MANIFEST = "manifest.json"


class DatasetFolder:
    """Reads the manifests and files of one dataset, from a disk or an object store and through an optional cache."""

    def __init__(
        self, root: str | os.PathLike[str], *, cache_dir: str | os.PathLike[str] | None = None, cache_bytes: int = 0
    ) -> None:
        self.root = paths.absolute(os.fspath(root))
        self.filesystem = filesystems.of(self.root)
        self._cache = None
        if cache_dir is not None:
            self._cache = PageCache(paths.local(os.fspath(cache_dir), "cache_dir must be a local folder."), cache_bytes)
        self._hold: readers.VersionHold | None = None

    def with_cache(self, cache_dir: str | os.PathLike[str] | None, cache_bytes: int) -> "DatasetFolder":
        """Returns a folder that reads through this cache, and keeps the same version open."""
        cached = DatasetFolder(self.root, cache_dir=cache_dir, cache_bytes=cache_bytes)
        cached._hold = self._hold
        return cached

    def open_version(self, version: int | None = None) -> Manifest:
        """Does what `manifest` does. On a disk, `gc` then spares that version for as long as this object lives."""
        opened = self.manifest(version)
        if self.filesystem.is_local:
            self._hold = readers.hold(self.version_path(opened.version))
        return opened

    def version_path(self, version: int) -> str:
        return f"{self.root}/versions/{version}.json"

    def version_times(self) -> dict[int, float]:
        """Returns when each file in `versions/` was written, by number and the lowest first."""
        times = {
            int(match[1]): entry.mtime_ns / 1e9
            for path, entry in filesystems.listing(f"{self.root}/versions").items()
            if (match := re.fullmatch(r"([1-9][0-9]*)\.json", os.path.basename(path)))
        }
        return dict(sorted(times.items()))

    def has_manifest(self) -> bool:
        path = f"{self.root}/{MANIFEST}"
        return os.path.islink(path) or filesystems.exists(path)

    def is_published(self) -> bool:
        """Returns whether a version has ever been published, even if manifest.json is lost."""
        return self.has_manifest() or bool(self.version_times())

    def manifest(self, version: int | None = None) -> Manifest:
        """Returns the published version, or an earlier one."""
        current = self.manifest_at(f"{self.root}/{MANIFEST}")
        self._check_against_copy(current)
        if version is None or version == current.version:
            return current
        # A later number can exist, left by a run that died before it published.
        if not (0 < version < current.version and filesystems.exists(self.version_path(version))):
            raise DatasetError(
                f"{self.root} has no version {version}. The current one is {current.version}, "
                "and `shardsmith inspect` lists the others."
            )
        return self.manifest_at(self.version_path(version))

    def latest(self) -> Manifest:
        """Returns the published version or, where manifest.json is lost, the version that would replace it."""
        if self.has_manifest() or not (times := self.version_times()):
            return self.manifest()
        return self.manifest_at(self.version_path(max(times)))

    def _check_against_copy(self, current: Manifest) -> None:
        """Compares the manifest with its copy in `versions/`, because it has no checksum of its own."""
        try:
            copy = self.manifest_at(path := self.version_path(current.version))
        except DatasetError:  # `verify` reports a lost copy, and reading does not need one
            return
        if differing := [name for name, value in current if value != getattr(copy, name)]:
            raise DatasetError(
                f"{self.root}/{MANIFEST} and its copy {path} disagree on {wording.listing(differing)}, so one of them "
                "is damaged or was edited. Delete the one that is wrong, and run `shardsmith verify --repair`."
            )

    def manifest_at(self, path: str) -> Manifest:
        try:
            return manifest.parse(filesystems.read(path), path)
        except (FileNotFoundError, NotADirectoryError):
            if times := self.version_times():
                raise DatasetError(
                    f"{path} is missing. Run `shardsmith verify --repair` to restore it. "
                    f"The latest version in the versions folder is {max(times)}."
                ) from None
            why = "it is a file" if filesystems.exists(self.root) else "there is no such folder"
            why = f"it has no {MANIFEST}" if filesystems.is_folder(self.root) else why
            raise DatasetError(
                f"{self.root} is not a published dataset: {why}. Give the folder that `shardsmith convert` wrote."
            ) from None
        except OSError as error:
            raise DatasetError(f"{path} cannot be read: {error.strerror}.") from None

    def provenance(self, manifest: Manifest) -> list[ProvenanceFiles]:
        """Returns the files that record a version's inputs and tasks, part by part."""
        if manifest.inputs != manifest.tasks:
            return [ProvenanceFiles(inputs=manifest.inputs, tasks=manifest.tasks)]
        return PARTS.validate_json(self.read(manifest.inputs))

    def files(self, manifest: Manifest) -> list[File]:
        """Returns every file of a version, including those that the manifest names only through another."""
        parts = [file for part in self.provenance(manifest) for file in (part.inputs, part.tasks)]
        return list(dict.fromkeys([*manifest.files(), *parts]))

    @property
    def is_read_directly(self) -> bool:
        """Whether its files are on a disk, and are not read through a cache."""
        return self._cache is None and self.filesystem.is_local

    def locate(self, file: File) -> str:
        return f"{self.root}/{file.path}"

    def damaged(self, file: File, problem: str) -> DatasetError:
        if self._cache:
            self._cache.forget(file)
        place, command = self.locate(file), "verify --repair"
        if os.path.islink(place):
            place, command = f"{place}, a link to {wording.printable(os.readlink(place))},", "adopt"
        return DamagedFile(place, problem, f"Restore it, or run `shardsmith {command}`.")

    def _wrong_size(self, file: File, size: int | None) -> DatasetError:
        problem = "the file is missing" if size is None else f"it has {size:,} bytes and should have {file.bytes:,}"
        return self.damaged(file, problem)

    @contextlib.contextmanager
    def _reading(self, file: File) -> Iterator[None]:
        try:
            yield
        except WrongSize as error:
            raise self._wrong_size(file, *error.args) from None
        except OSError as error:
            raise DatasetError(f"{self.locate(file)} cannot be read: {error.strerror}.") from None

    def read_ranges(
        self, file: File, offsets: Ints, sizes: Ints, out: NDArray[np.uint8], at: Ints, gap: int | None = None
    ) -> None:
        """Puts range i of the file at `at[i]` in `out`. The caller checks what they hold."""
        with self._reading(file):
            range_reading.read(self.root, file, offsets, sizes, out, at, self._cache, gap)

    def preload(self, files: Iterable[File]) -> None:
        """Brings files that are about to be read whole into the system's cache, if they are read from a disk."""
        if self.filesystem.is_local and not self._cache:
            for file in files:
                range_reading.preload(self.locate(file))

    def read(self, file: File) -> bytes:
        with self._reading(file):
            data = range_reading.read_whole(self.root, file, self._cache)
        if xxhash.xxh3_128_hexdigest(data) != file.hash:
            raise self.damaged(file, "its hash differs from the manifest's")
        return data

    def shard_paths(self, manifest: Manifest, split: str | None) -> list[str]:
        """Returns paths for other programs to read, once each file has the right size."""
        splits = manifest.splits.values() if split is None else [manifest.split(split)]
        shards = [shard for each in splits for shard in each.shards]
        self.check_sizes(shards)
        return [self.locate(shard) for shard in shards]

    def check_sizes(self, files: Iterable[File]) -> None:
        """Raises an error if a file is missing or has the wrong size. TensorFlow would not notice a truncated shard."""
        by_path = {self.locate(file): file for file in files}
        try:
            found = self.filesystem.entries(list(by_path))
        except OSError as error:
            raise DatasetError(f"{error.filename} cannot be read: {error.strerror}.") from None
        for file, entry in zip(by_path.values(), found, strict=True):
            if entry is None or entry.size != file.bytes:
                raise self._wrong_size(file, entry.size if entry else None)

    def words(self, file: File) -> pa.Array:
        return parquet.words(self.read(file))

    def vocabulary(self, file: File) -> list[str]:
        names: list[str] = self.words(file).to_pylist()
        return names
