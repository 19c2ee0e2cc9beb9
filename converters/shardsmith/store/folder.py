"""Reads the files of a dataset. Whatever it returns has been checked against the manifest."""

import os
from collections.abc import Iterable
from io import FileIO
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from shardsmith.records import ranges
from shardsmith.spec import paths
from shardsmith.spec.errors import DatasetError
from shardsmith.store import manifest, parquet
from shardsmith.store.index import Index
from shardsmith.store.manifest import File, Manifest, Shard

MANIFEST = "manifest.json"


def hash_of(path: str | Path) -> str:
    hasher = xxhash.xxh3_128()
    with FileIO(path) as file:
        while data := file.read(1 << 18):
            hasher.update(data)
    return hasher.hexdigest()


class Folder:
    blocks_at_once = 4  # to read before they are checked, while they are in the CPU's cache

    def __init__(
        self, root: str | os.PathLike[str], *, cache_dir: str | os.PathLike[str] | None = None, cache_bytes: int = 0
    ) -> None:
        self._cache = cache_dir, cache_bytes
        self.root = Path(os.path.abspath(os.path.expanduser(paths.check_local(os.fspath(root)))))

    def version_path(self, version: int) -> Path:
        return self.root / "versions" / f"{version}.json"

    def manifest(self, version: int | None = None) -> Manifest:
        """Returns the published version, or an earlier one."""
        current = self._manifest_at(self.root / MANIFEST)
        if version is None or version == current.version:
            return current
        # A later number can exist, left by a run that died before it published.
        if not (0 < version < current.version and self.version_path(version).exists()):
            raise DatasetError(
                f"{self.root} has no version {version}. The current one is {current.version}, "
                "and `shardsmith inspect` lists the others."
            )
        return self._manifest_at(self.version_path(version))

    def _manifest_at(self, path: Path) -> Manifest:
        try:
            return manifest.parse(path.read_bytes(), str(path))
        except (FileNotFoundError, NotADirectoryError):
            why = f"it has no {MANIFEST}" if self.root.is_dir() else "there is no such folder"
            raise DatasetError(
                f"{self.root} is not a published dataset: {why}. Give the folder that `shardsmith convert` wrote."
            ) from None
        except OSError as error:
            raise DatasetError(f"{path} cannot be read: {error.strerror}.") from None

    def locate(self, file: File) -> Path:
        return self.root / file.path

    def damaged(self, file: File, problem: str) -> DatasetError:
        return DatasetError(
            f"{self.locate(file)} is damaged: {problem}. Restore it, or run `shardsmith verify --repair`."
        )

    def open(self, file: File) -> FileIO:
        """Opens a file once its size is right. TensorFlow would read a cut shard without complaint."""
        try:
            opened = FileIO(self.locate(file))
        except FileNotFoundError:
            raise self.damaged(file, "the file is missing") from None
        except OSError as error:
            raise DatasetError(f"{self.locate(file)} cannot be read: {error.strerror}.") from None
        if (size := os.fstat(opened.fileno()).st_size) != file.bytes:
            opened.close()
            raise self.damaged(file, f"it has {size:,} bytes and should have {file.bytes:,}")
        return opened

    def read_ranges(
        self,
        file: File,
        offsets: NDArray[np.int64],
        sizes: NDArray[np.int64],
        out: NDArray[np.uint8],
        at: NDArray[np.int64],
    ) -> None:
        """Puts range i of the file at `at[i]` in `out`. The caller checks what they hold."""
        with self.open(file) as opened:
            try:
                ranges.read(opened.fileno(), offsets, sizes, out, at)
            except EOFError as error:
                raise self.damaged(file, str(error)) from None
            except OSError as error:
                raise DatasetError(f"{self.locate(file)} cannot be read: {error.strerror}.") from None

    def read(self, file: File) -> bytes:
        with self.open(file) as opened:
            data = opened.readall()
        if xxhash.xxh3_128_hexdigest(data) != file.hash:
            raise self.damaged(file, "its hash differs from the manifest's")
        return data

    def shard_paths(self, manifest: Manifest, split: str | None) -> list[str]:
        """Returns paths for other programs to read, once each file has the right size."""
        splits = manifest.splits.values() if split is None else [manifest.split(split)]
        shards = [shard for each in splits for shard in each.shards]
        self.check_sizes(shards)
        return [str(self.locate(shard)) for shard in shards]

    def check_sizes(self, files: Iterable[File]) -> None:
        for file in files:
            self.open(file).close()

    def index(self, shard: Shard) -> Index:
        index = Index.from_bytes(self.read(shard.index))
        if index.records.sum() != shard.records or index.file_bytes != shard.bytes:
            raise self.damaged(shard, "the manifest and the index disagree about it")
        return index

    def words(self, file: File) -> pa.Array:
        return parquet.words(self.read(file))

    def vocabulary(self, file: File) -> list[str]:
        names: list[str] = self.words(file).to_pylist()
        return names
