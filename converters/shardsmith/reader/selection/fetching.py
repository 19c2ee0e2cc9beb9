"""Fetches any rows of one or several datasets. It keeps only those rows, so memory does not depend on their spread."""

import threading
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels import arrays, pool
from shardsmith.kernels.jit import Bytes, Ints, OutBytes, OutInts, kernel
from shardsmith.kernels.machine import move
from shardsmith.kernels.spans import Spans
from shardsmith.layouts.base import Layout
from shardsmith.layouts.index import Segments
from shardsmith.reader.selection.populations import BlockTable
from shardsmith.records.decode import PADDING, Column, MalformedRecord
from shardsmith.store.blocks import Blocks


class JoinedBlocks:
    """The blocks of several sources, numbered end to end. It is the `BlockStore` of a selection."""

    def __init__(self, sources: Sequence[Blocks], layouts: Sequence[Layout]) -> None:
        self.sources, self.layouts = sources, layouts
        self.block_at = np.cumsum([0, *map(len, sources)])
        self.first = np.cumsum(np.concatenate([[0], *(blocks.records for blocks in sources)]))
        self.row_at = self.first[self.block_at]
        self.tables = [
            BlockTable(blocks.first, layout.memory_sizes(blocks), int(offset))
            for blocks, layout, offset in zip(sources, layouts, self.row_at, strict=False)
        ]
        self.segments, self.lengths = sources[0].segments, sources[0].lengths
        if len(sources) > 1:
            self.segments = {name: Segments.joined([s.segments[name] for s in sources]) for name in self.segments}
            self.lengths = {name: np.concatenate([s.lengths[name] for s in sources]) for name in self.lengths}

    def mean_row_bytes(self) -> int:
        return max(layout.mean_row_bytes(blocks) for blocks, layout in zip(self.sources, self.layouts, strict=True))

    def damaged(self, block: int, record: int, problem: str) -> Exception:
        source = int(self.block_at.searchsorted(block, "right")) - 1
        return self.sources[source].damaged(block - self.block_at[source], record, problem)

    def read_segments(self, name: str, numbers: NDArray[np.int64]) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """Returns some segments of a feature end to end, and their bounds."""
        firsts = self.segments[name].bounds[self.block_at]
        owners = firsts.searchsorted(numbers, "right") - 1
        cuts = np.flatnonzero(np.diff(owners)) + 1
        runs = zip(owners[np.concatenate([[0], cuts])].tolist(), np.split(numbers, cuts), strict=True)
        parts = [self.sources[int(source)].read_segments(name, run - firsts[source]) for source, run in runs]
        if len(parts) == 1:
            return parts[0]
        sizes = np.concatenate([[0], *(np.diff(bounds) for _, bounds in parts)])
        return np.concatenate([data for data, _ in parts]), np.cumsum(sizes)


class CopiedRows:
    """What one window has copied out of its blocks. Each of its slots comes from one of `rows`."""

    def __init__(self, blocks: JoinedBlocks, rows: NDArray[np.int64], copies: NDArray[np.int64] | None) -> None:
        self.blocks, self._rows, self._copies = blocks, rows, copies

    def origins(self, slots: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Returns the block of each slot's row, and its number within that block."""
        blocks = self.blocks.first.searchsorted(rows := self._rows[slots], "right") - 1
        return blocks, rows - self.blocks.first[blocks]

    def numbers(self, slots: NDArray[np.int64]) -> NDArray[np.int64]:
        """Returns the number of each slot's row. Each repetition of a row has another, so its random views differ."""
        return self._rows[slots] + (0 if self._copies is None else self._copies[slots] * self.blocks.first[-1])


class FetchedRows(CopiedRows):
    """The rows of one window, copied out of their blocks once those are checked. It stands in for `FetchedBlocks`.

    Each row has a slot, which is its place in `rows`. A negative row is padding, and is not fetched.
    """

    def __init__(
        self,
        blocks: JoinedBlocks,
        rows: NDArray[np.int64],
        copies: NDArray[np.int64] | None,
        spare: NDArray[np.uint8] | None,
    ) -> None:
        super().__init__(blocks, rows, copies)
        self._slots = np.argsort(rows, kind="stable")
        self._cuts = rows.searchsorted(blocks.first, sorter=self._slots)  # of each block's rows, among the sorted
        counts = np.split(np.diff(self._cuts), blocks.block_at[1:-1])
        size = sum(table.bytes(own) for table, own in zip(blocks.tables, counts, strict=True)) + PADDING
        self.data = spare if spare is not None and len(spare) >= size else pool.empty((size + size // 16,), np.uint8)
        self._chosen = [np.flatnonzero(own) for own in counts]
        self._addresses = np.empty(len(rows), np.int64)
        self._lock, self._used = threading.Lock(), 0
        self._overflow: list[tuple[int, NDArray[np.uint8]]] = []  # where rows are larger than their blocks' mean

    def parts(self, size: int) -> list[tuple[int, NDArray[np.int64]]]:
        """Returns arguments for `read` of about `size` bytes each."""
        parts = []
        for source, (table, chosen) in enumerate(zip(self.blocks.tables, self._chosen, strict=True)):
            cuts = np.flatnonzero(np.diff(np.cumsum(table.sizes[chosen]) // size)) + 1
            parts += [(source, run) for run in np.split(chosen, cuts) if len(run)]
        return parts

    def read(self, part: tuple[int, NDArray[np.int64]]) -> None:
        source, chosen = part
        blocks, numbers = self.blocks.sources[source], chosen + self.blocks.block_at[source]
        fetched = blocks.fetch(chosen, self.blocks.layouts[source])
        slots = self._slots[self._cuts[numbers[0]] : self._cuts[numbers[-1] + 1]]
        shifts = np.cumsum(blocks.records[chosen]) - self.blocks.first[numbers + 1]
        places = self._rows[slots] + np.repeat(shifts, self._cuts[numbers + 1] - self._cuts[numbers])
        starts, sizes = fetched.extents(places)
        size, unit = int(sizes.sum()), self.blocks.layouts[source].address_bytes
        with self._lock:
            at = -(-self._used // unit) * unit
            self._used = at + size
        out = self.data[at : at + size]
        if at + size + PADDING > len(self.data):
            self._overflow.append((at, out := np.empty(size, np.uint8)))
        _copy_rows(fetched.data, starts, sizes, slots, at // unit, unit, out, self._addresses)

    def seal(self) -> None:
        """Makes the rows ready to decode, once all parts have been read."""
        if self._overflow:
            parts = [(0, self.data[: min(at for at, _ in self._overflow)]), *self._overflow]
            self.data, self._overflow = pool.empty((self._used + PADDING,), np.uint8), []
            for at, data in parts:
                self.data[at : at + len(data)] = data
        self._slots = self._slots[:0].copy()

    def decode(self, slots: NDArray[np.int64]) -> list[list[Column]]:
        if len(self.blocks.sources) == 1:
            return self._decode(0, slots)
        owners = self.blocks.row_at.searchsorted(self._rows[slots], "right") - 1
        parts = [self._decode(source, slots[owners == source]) for source in np.unique(owners).tolist()]
        places = np.empty(len(slots), np.int64)
        places[np.argsort(owners, kind="stable")] = np.arange(len(slots))
        by_feature = zip(*parts, strict=True)
        heaps: dict[tuple[int, ...], NDArray[np.uint8]] = {}
        return [[_joined(own, places, heaps) for own in zip(*each, strict=True)] for each in by_feature]

    def _decode(self, source: int, slots: NDArray[np.int64]) -> list[list[Column]]:
        try:
            return self.blocks.layouts[source].decode(self.data, self._addresses[slots])
        except MalformedRecord as error:
            [block], [row] = self.origins(slots[[error.row]])
            raise self.blocks.damaged(block, row, str(error)) from None


@kernel
def _copy_rows(
    data: Bytes, starts: Ints, sizes: Ints, slots: Ints, base: int, unit: int, out: OutBytes, addresses: OutInts
) -> None:
    at = 0
    for i in range(len(starts)):
        move(out, at, data, starts[i], sizes[i])
        addresses[slots[i]] = base + (i if unit > 1 else at)
        at += sizes[i]


def _joined(
    parts: Sequence[Column], places: NDArray[np.int64], heaps: dict[tuple[int, ...], NDArray[np.uint8]]
) -> Column:
    """Lays columns end to end, and takes the rows at `places`. `heaps` keeps the bytes that columns share."""
    present, bounds = np.concatenate([part.present for part in parts])[places], None
    if parts[0].bounds is not None:
        counts = np.concatenate([np.diff(np.asarray(part.bounds)) for part in parts]).astype(np.int64)
        bounds = arrays.bounds_of(counts[places])
        places = arrays.joined_ranges((np.cumsum(counts) - counts)[places], counts[places])
    if not (texts := [part.items for part in parts if isinstance(part.items, Spans)]):
        return Column(present, np.concatenate([np.asarray(part.items) for part in parts])[places], bounds)
    if (key := tuple(id(each.data) for each in texts)) not in heaps:
        heaps[key] = np.concatenate([each.data for each in texts])
    shifts = arrays.bounds_of(np.array([len(each.data) for each in texts]))
    starts = np.concatenate([each.starts + shift for each, shift in zip(texts, shifts, strict=False)])
    return Column(present, Spans(heaps[key], starts, np.concatenate([each.sizes for each in texts]))[places], bounds)
