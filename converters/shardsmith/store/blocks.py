"""Reads blocks and segments from shards, and checks every byte of them."""

import functools
import itertools
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import pool, ranges
from shardsmith.layouts.base import Buffer, FetchedBlocks, Layout
from shardsmith.layouts.blocks import IndexedBlocks
from shardsmith.layouts.blocks import Ints as Ints
from shardsmith.layouts.catalog import LAYOUTS
from shardsmith.layouts.index import Index, IndexFile, Segments
from shardsmith.layouts.members import DamagedMember
from shardsmith.options.errors import DatasetError
from shardsmith.records import checksum
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import File, Shard
from shardsmith.system import resources

T = TypeVar("T")

_RUN_BYTES = 4 << 20  # of blocks or of a long record that are read at once, where the whole need not be in memory
_MAX_THREADS = 8


@dataclass(frozen=True)
class _StoredIndex:
    """The `IndexFile` of a shard."""

    folder: DatasetFolder
    file: File

    @property
    def size(self) -> int:
        return self.file.bytes

    def read(self) -> bytes:
        return self.folder.read(self.file)

    def read_parts(self, offsets: Ints, size: int) -> NDArray[np.uint8]:
        data = np.empty(len(offsets) * size, np.uint8)
        self.folder.read_ranges(self.file, offsets, np.full(len(offsets), size), data, np.arange(len(offsets)) * size)
        return data

    def damaged(self, problem: str) -> DatasetError:
        return self.folder.damaged(self.file, problem)


class Blocks(IndexedBlocks):
    """The blocks of some shards of a dataset. It reads their bytes, and a layout makes rows of those."""

    def __init__(self, folder: DatasetFolder, shards: Sequence[Shard], measured: Collection[str] = ()) -> None:
        """`measured` names the features whose `lengths` are wanted."""
        self.folder, self.shards = folder, shards
        folder.check_sizes(shards)  # a cut shard is better found now than hours into an epoch
        indexes = list(self.map_indexes(lambda number, file: _lean(self._read_index(number, file), measured)))
        absent = [shard.absent or () for shard in shards]
        super().__init__(indexes, absent, measured, is_local=folder.filesystem.is_local)
        self._members = [index.members for index in indexes]
        paths = [os.fsencode(folder.locate(shard)) + b"\0" for shard in shards]
        self._paths, self._path_at = np.frombuffer(b"".join(paths), np.uint8), np.cumsum([0, *map(len, paths)])
        self.held = LAYOUTS[shards[0].layout].held_bytes(self)

    def map_indexes(self, read: Callable[[int, IndexFile], T]) -> Iterator[T]:
        return self.folder.filesystem.map(
            lambda number: read(number, _StoredIndex(self.folder, self.shards[number].index)), range(len(self.shards))
        )

    def _read_index(self, number: int, file: IndexFile) -> Index:
        shard = self.shards[number]
        index = LAYOUTS[shard.layout].read_index(file)
        if index.records.sum() != shard.records or index.file_bytes != shard.bytes:
            raise self.folder.damaged(shard, "the manifest and the index disagree about it")
        return index

    def runs(self, chosen: Ints, size: int) -> list[Ints]:
        """Cuts some blocks into runs of about `size` bytes."""
        ends = np.cumsum(np.maximum(self.size[chosen], self.held[chosen])) // size
        return [run for run in np.split(chosen, np.flatnonzero(np.diff(ends)) + 1) if len(run)]

    def reserve(self, chosen: Ints, layout: Layout, spare: Buffer | None = None) -> FetchedBlocks:
        """Makes room for some blocks without reading them. A long record is only its stub."""
        return layout.reserve(self, chosen, spare, whole=False)

    def fetch(self, chosen: Ints, layout: Layout, *, whole: bool = False) -> FetchedBlocks:
        """Reads and checks some blocks. Unless `whole`, a long record is only its stub."""
        fetched = layout.reserve(self, chosen, None, whole=whole)
        fetched.read(fetched.unread)
        return fetched

    def scan(
        self, layout: Layout, chosen: Ints | None = None, *, whole: bool = False, run_bytes: int = _RUN_BYTES
    ) -> Iterator[FetchedBlocks]:
        """Fetches all blocks, or the chosen ones, in order and in runs of about `run_bytes`."""
        for run in self.runs(np.arange(len(self)) if chosen is None else chosen, run_bytes):
            yield self.fetch(run, layout, whole=whole)

    def map_runs(self, read: Callable[[Ints], T], chosen: Ints, run_bytes: int) -> Iterator[T]:
        """Calls `read` for runs of the chosen blocks in several threads, and yields the results in order."""
        return resources.map_in_threads(read, self.runs(chosen, run_bytes), min(resources.cpu_count(), _MAX_THREADS))

    def damaged(self, block: int, record: int, problem: str) -> DatasetError:
        shard = self.shard[block]
        number = int(self.first[block] - self.first[self.shard.searchsorted(shard)]) + record
        return self.folder.damaged(self.shards[shard], f"record {number:,} {problem}")

    def read_ranges(
        self, blocks: Ints, offsets: Ints, sizes: Ints, out: NDArray[np.uint8], at: Ints, gap: int | None = None
    ) -> None:
        order = np.argsort(blocks, kind="stable")
        shards = self.shard[blocks[order]]

        def read(own: Ints) -> None:
            self._read_shard(int(self.shard[blocks[own[0]]]), offsets[own], sizes[own], out, at[own], gap)

        cuts = [0, *(np.flatnonzero(np.diff(shards)) + 1).tolist(), len(order)]
        list(self.folder.filesystem.map(read, [order[a:b] for a, b in itertools.pairwise(cuts) if a < b]))

    def _read_shard(
        self, number: int, offsets: Ints, sizes: Ints, out: NDArray[np.uint8], at: Ints, gap: int | None = None
    ) -> None:
        """Puts range i of a shard at `at[i]` in `out`. The caller checks what they hold."""
        shard, members = self.shards[number], self._members[number]
        if members is None:
            self.folder.read_ranges(shard, offsets, sizes, out, at, gap)
            return
        try:
            members.read_ranges(functools.partial(self.folder.read_ranges, shard), offsets, sizes, out, at)
        except DamagedMember as error:
            raise self.folder.damaged(shard, str(error)) from None

    def stream(self, shard: int, start: int, end: int) -> Iterator[NDArray[np.uint8]]:
        """Yields a range of a shard in parts, since it may not fit in memory. The caller checks what they hold."""
        for at in range(start, end, _RUN_BYTES):
            data = np.empty(min(_RUN_BYTES, end - at), np.uint8)
            self._read_shard(shard, np.array([at]), np.array([len(data)]), data, np.array([0]))
            yield data

    def read_segments(self, name: str, numbers: Ints) -> tuple[NDArray[np.uint8], Ints]:
        """Returns some segments of a feature end to end, and their bounds."""
        segments = self.segments[name]
        blocks, sizes = segments.bounds.searchsorted(numbers, "right") - 1, segments.sizes[numbers].astype(np.int64)
        bounds = np.concatenate([[0], np.cumsum(sizes)])
        data, crcs = pool.empty((int(bounds[-1]),), np.uint8), np.empty(len(numbers), np.int64)
        offsets, is_plain = segments.offsets[numbers], self.folder.is_read_directly and not self.is_compressed
        # The samples of a batch lie in many shards, which one call reads. The general way also names any problem.
        if not (is_plain and ranges.read_files(self._paths, self._path_at[self.shard[blocks]], offsets, sizes, data)):
            self.read_ranges(blocks, offsets, sizes, data, bounds[:-1])
        checksum.of_runs(data, bounds, crcs)
        if (wrong := crcs != segments.crcs[numbers]).any():
            raise self.damaged(int(blocks[wrong.argmax()]), 0, "fails its checksum")
        return data, bounds


def _lean(index: Index, measured: Collection[str]) -> Index:
    """Lets go of the lengths that nobody wants, which are most of an index of short sequences."""
    if not index.lengths or not (index.records > 1).any():
        return index
    copies = {name: getattr(index, name).copy() for name in ("offset", "size", "records", "digest")}
    if index.variable is not None:
        copies["variable"] = index.variable.copy()
    lengths = {name: index.lengths[name].copy() for name in measured}
    segments = {name: Segments.joined([each]) for name, each in index.segments.items()}
    return replace(index, **copies, stubs=pa.concat_arrays([index.stubs]), lengths=lengths, segments=segments)
