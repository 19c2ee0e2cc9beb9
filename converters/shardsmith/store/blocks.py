"""Reads blocks and segments from shards, and checks every byte of them."""

import functools
import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import pool
from shardsmith.kernels.spans import Spans
from shardsmith.layouts.base import COLUMN_ENTRY, Layout
from shardsmith.layouts.packed.layout import PackedLayout
from shardsmith.layouts.rows import RowsLayout
from shardsmith.options.errors import DatasetError
from shardsmith.records import checksum
from shardsmith.store import column_index
from shardsmith.store.fetched import FetchedBlocks, FetchedColumns, FetchedRecords
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.index import Index, Segments
from shardsmith.store.manifest import Shard
from shardsmith.store.members import DamagedMember

Ints = NDArray[np.int64]

_STREAM_BYTES = 4 << 20
_ROW_OVERHEAD = 16  # bytes in a window for each packed row: its address, and its place in the order
_SMALL_WINDOW_BYTES = 32 << 20


class Blocks:
    """The blocks of some shards, numbered in their order. Offsets and sizes are those of unpacked shards."""

    def __init__(self, folder: DatasetFolder, shards: Sequence[Shard], measured: Collection[str] = ()) -> None:
        """`measured` names the features whose `lengths` are wanted."""
        self.folder, self.shards = folder, shards
        folder.check_sizes(shards)  # a cut shard is better found now than hours into an epoch
        loaded = list(folder.filesystem.map(functools.partial(_load_index, folder, measured), shards))
        indexes, self._key_counts = [index for index, _ in loaded], [keys for _, keys in loaded]
        self.is_compressed = any(index.members for index in indexes)
        self.lacks_features = any(shard.absent for shard in shards)
        self._members = [index.members for index in indexes]
        self.shard = np.repeat(np.arange(len(shards)), [len(index.size) for index in indexes])
        self.offset = np.concatenate([index.offset for index in indexes])
        self.size = np.concatenate([index.size for index in indexes])
        self.records = np.concatenate([index.records for index in indexes])
        self.digest = np.concatenate([index.digest for index in indexes])
        self.first = np.concatenate([[0], np.cumsum(self.records)])  # the number of each block's first record
        self.lengths = {name: np.concatenate([index.lengths[name] for index in indexes]) for name in measured}
        self.segments = {name: Segments.joined([i.segments[name] for i in indexes]) for name in indexes[0].segments}
        nothing = np.zeros(len(self), np.int32)
        self.stubs = Spans(np.zeros(0, np.uint8), nothing, nothing)
        if self.segments:
            self.stubs = Spans.of(pa.concat_arrays([index.stubs for index in indexes]))
        self.is_long = self.stubs.sizes > 0
        self.held = np.where(self.is_long, self.stubs.sizes, self.size)  # in a window, where a stub stands in
        if shards[0].layout == "packed":
            self.variable = np.concatenate([index.variable for index in indexes if index.variable is not None])
            self.held = self.records * (8 * max(self._key_counts) + _ROW_OVERHEAD) + self.variable  # at the most
        self._column_places: dict[tuple[int, ...], NDArray[np.uint32]] = {}

    def __len__(self) -> int:
        return len(self.shard)

    def runs(self, chosen: Ints, size: int) -> list[Ints]:
        """Cuts some blocks into runs of about `size` bytes."""
        ends = np.cumsum(np.maximum(self.size[chosen], self.held[chosen])) // size
        return [run for run in np.split(chosen, np.flatnonzero(np.diff(ends)) + 1) if len(run)]

    def mean_row_bytes(self, layout: Layout) -> int:
        """Returns how many bytes decoding a row may copy, on average."""
        if isinstance(layout, PackedLayout):
            return int(self.variable.sum() // self.first[-1]) * bool(layout.row_format.variable)
        return int(self.held.sum() // self.first[-1])

    def memory_sizes(self, layout: Layout) -> Ints:
        """Returns about how much memory each block takes in a shuffle window, if all features are read."""
        if not isinstance(layout, PackedLayout):
            return self.held
        sizes: Ints = self.records * (layout.fixed_row_bytes() + _ROW_OVERHEAD) + self.variable
        return sizes

    def window_sizes(self, layout: Layout, window_bytes: int) -> Ints:
        """Returns how much of a shuffle window of this size each block fills, whichever features are read.

        A packed block counts with its unpacked size, which bounds the memory. In a small window, where memory is no
        concern, blocks count with less, down to their size in the shards, so that it still has enough of them to mix.
        """
        sizes = self.memory_sizes(layout)
        if not isinstance(layout, PackedLayout):
            return sizes
        share = max(min(window_bytes / _SMALL_WINDOW_BYTES, 1), int(self.size.sum()) / int(sizes.sum()))
        return np.asarray(np.ceil(sizes * share), np.int64)

    def reserve(self, chosen: Ints, layout: Layout, spare: Any = None, *, whole: bool = False) -> FetchedBlocks:
        """Makes room for some blocks without reading them. Unless `whole`, a long record is only its stub."""
        if isinstance(layout, PackedLayout):
            return FetchedColumns(self, chosen, layout, spare)
        assert isinstance(layout, RowsLayout)
        return FetchedRecords(self, chosen, layout, spare, whole)

    def fetch(self, chosen: Ints, layout: Layout, *, whole: bool = False) -> FetchedBlocks:
        """Reads and checks some blocks. Unless `whole`, a long record is only its stub."""
        fetched = self.reserve(chosen, layout, whole=whole)
        fetched.read(fetched.unread)
        return fetched

    def column_entries(self, layout: PackedLayout) -> Iterator[NDArray[Any]]:
        """Yields for each shard a COLUMN_ENTRY for each of its blocks and each of `layout.wanted_keys`.

        A key that the shard lacks has no bytes, and is missing in every row.
        """
        counts = np.bincount(self.shard).tolist()

        def read(number: int) -> NDArray[Any]:
            shard = self.shards[number]
            is_stored = np.array([f.name not in (shard.absent or ()) for f in layout.features for _ in f.keys])
            if (count := self._key_counts[number]) != is_stored.sum():
                raise self.folder.damaged(shard.index, "it does not have the manifest's columns")
            if not shard.absent:
                return column_index.read_columns(self.folder, shard, counts[number], count, layout.wanted_keys)
            entries, wanted = (
                np.zeros((counts[number], len(layout.wanted_keys)), COLUMN_ENTRY),
                list(layout.wanted_keys),
            )
            entries["missing"] = self.records[self.shard == number, None]
            if places := (np.cumsum(is_stored) - 1)[wanted][is_stored[wanted]].tolist():
                entries[:, is_stored[wanted]] = column_index.read_columns(
                    self.folder, shard, counts[number], count, places
                )
            return entries

        return self.folder.filesystem.map(read, range(len(self.shards)))

    def column_places(self, layout: PackedLayout) -> NDArray[np.uint32]:
        """Returns the start, the size and the CRC of each wanted column, as [block, key, 3]. It keeps them."""
        if (places := self._column_places.get(layout.wanted_keys)) is None:
            parts = [np.stack([each["start"], each["size"], each["crc"]], 2) for each in self.column_entries(layout)]
            places = np.concatenate(parts)
            starts, sizes = places[..., 0], places[..., 1]
            ends = np.add(starts, sizes, dtype=np.int64).max(axis=1)
            if (is_wrong := np.maximum(ends, sizes.sum(axis=1, dtype=np.int64)) > self.size).any():
                raise self.damaged(int(is_wrong.argmax()), 0, "is in a block that its index does not describe")
            self._column_places[layout.wanted_keys] = places
        return places

    def damaged(self, block: int, record: int, problem: str) -> DatasetError:
        """`record` counts from the start of the block."""
        shard = self.shard[block]
        number = int(self.first[block] - self.first[self.shard.searchsorted(shard)]) + record
        return self.folder.damaged(self.shards[shard], f"record {number:,} {problem}")

    def read_ranges(
        self, blocks: Ints, offsets: Ints, sizes: Ints, out: NDArray[np.uint8], at: Ints, gap: int | None = None
    ) -> None:
        """Reads ranges that lie in these blocks, each shard's at once. One request spans gaps of up to `gap` bytes."""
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
        for at in range(start, end, _STREAM_BYTES):
            data = np.empty(min(_STREAM_BYTES, end - at), np.uint8)
            self._read_shard(shard, np.array([at]), np.array([len(data)]), data, np.array([0]))
            yield data

    def read_segments(self, name: str, numbers: Ints) -> tuple[NDArray[np.uint8], Ints]:
        """Returns some segments of a feature end to end, and their bounds."""
        segments = self.segments[name]
        blocks, sizes = segments.bounds.searchsorted(numbers, "right") - 1, segments.sizes[numbers].astype(np.int64)
        bounds = np.concatenate([[0], np.cumsum(sizes)])
        data, crcs = pool.empty((int(bounds[-1]),), np.uint8), np.empty(len(numbers), np.int64)
        self.read_ranges(blocks, segments.offsets[numbers], sizes, data, bounds[:-1])
        checksum.of_runs(data, bounds, crcs)
        if (wrong := crcs != segments.crcs[numbers]).any():
            raise self.damaged(int(blocks[wrong.argmax()]), 0, "fails its checksum")
        return data, bounds


def _load_index(folder: DatasetFolder, measured: Collection[str], shard: Shard) -> tuple[Index, int]:
    """Returns the index of a shard's blocks, and for a packed shard the number of its keys."""
    index, keys = column_index.read_blocks(folder, shard) if shard.layout == "packed" else (folder.index(shard), 0)
    return _lean(index, measured), keys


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
