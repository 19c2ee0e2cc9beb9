"""Chooses and fetches the tokens of the samples that the view `Pack` makes.

An epoch is one stream of tokens: the blocks in their order for that epoch, and the rows of each block in theirs.
Sample n is the part of that stream from place `n * length` on. The index has the length of every row, so the runs
of any sample are known without reading a record.
"""

import functools

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels import arrays, pool
from shardsmith.kernels.jit import Bytes, Ints, OutBytes, kernel
from shardsmith.kernels.machine import move
from shardsmith.kernels.spans import Spans
from shardsmith.layouts.rows import SEGMENT_BYTES
from shardsmith.messages import wording
from shardsmith.options.errors import OptionError
from shardsmith.reader.order import shuffle_each
from shardsmith.reader.selection.fetching import CopiedRows, JoinedBlocks
from shardsmith.reader.selection.populations import (
    STEP_ROWS,
    BlockTable,
    EpochKey,
    ExpandedPopulation,
    PickedRows,
    Picker,
    TokenRuns,
    merged,
)
from shardsmith.reader.selection.rowset import RowSet
from shardsmith.reader.views.pack import BoundPack
from shardsmith.records.decode import Column
from shardsmith.store.blocks import Blocks

_RUN_BYTES = 96  # of bookkeeping for each run of a window


class PackedPopulation(ExpandedPopulation):
    """Has the samples that a set of rows fills. Its base class counts their places, block by block."""

    def __init__(self, view: BoundPack, lengths: NDArray[np.int32], table: BlockTable, rows: RowSet) -> None:
        """`lengths` are those of the rows of all sources."""
        super().__init__(table, rows, functools.partial(_places, view, lengths[table.offset :]), "parts")
        self._length, self._lengths, self._places = view.length, lengths, self.size
        if not self._places:
            name = wording.quote(view.feature.name)
            raise OptionError("views", f"Pack has nothing to fill a sample with: {name} is empty in all selected rows.")
        self.size = -(-self._places // view.length)
        self.bytes = self._places * view.feature.width + _RUN_BYTES * (len(rows) + self.size)

    def epoch(self, key: EpochKey) -> Picker:
        filled = np.flatnonzero(places := np.diff(self._bounds))
        blocks = filled[key.blocks(len(filled))]
        ends = np.cumsum(places[blocks])

        def pick(positions: Ints) -> PickedRows:
            starts = positions * self._length
            stops = np.minimum(starts + self._length, self._places)
            first, last = ends.searchsorted(starts, "right"), ends.searchsorted(stops)
            turns = np.unique(arrays.joined_ranges(first, last - first + 1))  # the places of their blocks in the order
            if len(positions) > 1 and np.diff(self._ranks)[blocks[turns]].sum() > STEP_ROWS:
                halves = np.array_split(np.argsort(positions), 2)  # which keeps the temporary arrays small
                return merged([(own, pick(positions[own])) for own in halves], len(positions))
            runs = self._cut(*self._laid_out(blocks[turns], ends[turns], key), starts, stops)
            return PickedRows(np.zeros(len(positions), np.int64), runs=runs)

        return pick

    def _laid_out(self, blocks: Ints, block_ends: Ints, key: EpochKey) -> tuple[Ints, Ints, Ints]:
        """Returns the rows of some blocks in the order of the stream, with the place where each starts and ends."""
        rows, places, firsts = self._rows_of(blocks)
        bounds, order = np.append(firsts, len(rows)), np.arange(len(rows))
        if key.turn is not None:  # so that a sequence has other neighbours, and is cut elsewhere, in each epoch
            shuffle_each(order, bounds, blocks, key.seed, key.turn)
        rows, places = rows[order], places[order]
        ends = np.cumsum(places)
        ends += np.repeat(block_ends - ends[bounds[1:] - 1], np.diff(bounds))
        own = slice(None) if places.all() else np.flatnonzero(places)
        return rows[own] + self._table.offset, (ends - places)[own], ends[own]

    def _cut(self, rows: Ints, row_starts: Ints, row_ends: Ints, starts: Ints, stops: Ints) -> TokenRuns:
        """Returns the runs of the samples that lie between `starts` and `stops` in the stream."""
        first = row_ends.searchsorted(starts, "right")
        counts = row_ends.searchsorted(stops) - first + 1
        own, samples = arrays.joined_ranges(first, counts), np.arange(len(starts)).repeat(counts)
        rows, row_starts = rows[own], row_starts[own]
        skipped = np.maximum(starts[samples] - row_starts, 0)
        return TokenRuns(samples, rows, skipped, np.minimum(stops[samples] - row_starts, self._lengths[rows]) - skipped)


def _places(view: BoundPack, lengths: NDArray[np.int32], rows: Ints) -> Ints:
    return view.places(lengths[rows])


class FetchedRuns(CopiedRows):
    """The tokens of one window's samples. Each sample has a slot, whose row is the one that the sample begins in."""

    def __init__(self, blocks: JoinedBlocks, view: BoundPack, runs: TokenRuns, spare: NDArray[np.uint8] | None) -> None:
        self._name, self._width = view.feature.name, view.feature.width
        self._runs, self._sizes = runs, (runs.counts * self._width).astype(np.int32)
        self._bounds = runs.samples.searchsorted(np.arange(runs.samples[-1] + 2))  # of each sample's runs
        super().__init__(blocks, runs.rows[self._bounds[:-1]], None)
        self._addresses = np.cumsum(self._sizes, dtype=np.int64) - self._sizes
        size = int(self._addresses[-1] + self._sizes[-1])
        self.data = spare if spare is not None and len(spare) >= size else pool.empty((size + size // 16,), np.uint8)
        owners = blocks.first.searchsorted(runs.rows, "right") - 1
        self._by_block = np.argsort(owners, kind="stable")
        self._cuts = owners.searchsorted(np.arange(len(blocks.first)), sorter=self._by_block)

    def parts(self, size: int) -> list[tuple[int, Ints]]:
        """Returns arguments for `read` of about `size` bytes each."""
        by_source = np.split(np.diff(self._cuts), self.blocks.block_at[1:-1])
        chosen = zip(self.blocks.sources, map(np.flatnonzero, by_source), strict=True)
        return [(source, run) for source, (blocks, own) in enumerate(chosen) for run in blocks.runs(own, size)]

    def read(self, part: tuple[int, Ints]) -> None:
        source, chosen = part
        blocks, numbers = self.blocks.sources[source], chosen + self.blocks.block_at[source]
        runs = self._by_block[self._cuts[numbers[0]] : self._cuts[numbers[-1] + 1]]
        owners = np.arange(len(chosen)).repeat(self._cuts[numbers + 1] - self._cuts[numbers])
        rows, skipped = self._runs.rows[runs], self._runs.skipped[runs] * self._width

        fetched = blocks.fetch(chosen, self.blocks.layouts[source])
        [[column]] = fetched.decode()
        assert isinstance(column.items, Spans)
        places = rows + (np.cumsum(blocks.records[chosen]) - self.blocks.first[numbers + 1])[owners]
        starts, room = column.items.starts[places] + skipped, column.items.sizes[places] - skipped
        short: Ints | slice = slice(None)
        if (is_long := blocks.is_long[chosen][owners]).any():
            self._read_long(blocks, chosen[owners[is_long]], runs[is_long], skipped[is_long])
            short = np.flatnonzero(~is_long)
        self._copy(column.items.data, starts[short], room[short], runs[short])

    def _read_long(self, blocks: Blocks, owners: Ints, runs: Ints, skipped: Ints) -> None:
        """Reads only those segments of long records that the runs overlap, and each of them once."""
        has_tokens = self._sizes[runs] > 0
        if not has_tokens.any():
            return
        owners, runs, skipped = owners[has_tokens], runs[has_tokens], skipped[has_tokens]
        bounds, within = blocks.segments[self._name].bounds, skipped % SEGMENT_BYTES
        first = bounds[owners] + skipped // SEGMENT_BYTES
        counts = np.minimum(-(-(within + self._sizes[runs]) // SEGMENT_BYTES), bounds[owners + 1] - first)
        numbers = np.unique(arrays.joined_ranges(first, np.maximum(counts, 0)))
        data, places = blocks.read_segments(self._name, numbers)
        starts = places[numbers.searchsorted(first)] + within
        self._copy(data, starts, places[numbers.searchsorted(first + counts)] - starts, runs)

    def _copy(self, data: NDArray[np.uint8], starts: Ints, room: Ints, runs: Ints) -> None:
        """`room` is how many bytes each run's record has from its start on."""
        sizes = self._sizes[runs].astype(np.int64)
        if (is_cut := sizes > room).any():
            row = int(self._runs.rows[runs[is_cut.argmax()]])
            block = int(self.blocks.first.searchsorted(row, "right")) - 1
            raise self.blocks.damaged(block, row - self.blocks.first[block], "is shorter than the index says")
        _copy_runs(data, starts, sizes, self._addresses[runs], self.data)

    def seal(self) -> None:
        """Frees what only reading needs."""
        del self._runs, self._by_block

    def decode(self, samples: Ints) -> list[list[Column]]:
        """Returns one column, which has a list of runs for each sample."""
        counts = self._bounds[samples + 1] - self._bounds[samples]
        runs = arrays.joined_ranges(self._bounds[samples], counts)
        items = Spans(self.data, self._addresses[runs], self._sizes[runs])
        return [[Column(np.ones(len(samples), np.bool_), items, arrays.bounds_of(counts))]]


@kernel
def _copy_runs(data: Bytes, starts: Ints, sizes: Ints, addresses: Ints, out: OutBytes) -> None:
    for i in range(len(starts)):
        move(out, addresses[i], data, starts[i], sizes[i])
