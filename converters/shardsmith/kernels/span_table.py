"""The cells of a block of text, which stay where the tokenizer found them until a column is needed on its own."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels.jit import Bytes, Int32s, Int32Table, Ints, OutBytes, OutInt32s, OutInt32Table, inline, kernel
from shardsmith.kernels.machine import copy16, load32, move, prefetch, store32
from shardsmith.kernels.spans import Spans

# Kernels take this many rows of one column after the other. A whole column at a time would fetch each row from memory
# once for every column.
TILE = 64


@dataclass(frozen=True, eq=False)
class SpanTable:
    """Spans in one buffer, as [row, column]. The buffer has 16 bytes to spare after each."""

    data: NDArray[np.uint8]
    starts: NDArray[np.int32]
    sizes: NDArray[np.int32]
    packed: dict[int, Spans] = field(default_factory=dict)  # the columns that were copied out so far

    def columns(self) -> list[Spans]:
        return [TableColumn(self, number) for number in range(self.starts.shape[1])]

    def pack(self, numbers: Iterable[int]) -> None:
        """Copies these columns out in one pass, each with its cells end to end."""
        if not (wanted := [number for number in numbers if number not in self.packed]):
            return
        totals = np.zeros(self.starts.shape[1], np.int32)
        _add_rows(self.sizes, totals)
        edges = np.zeros(len(wanted) + 1, np.int32)
        edges[1:] = np.cumsum(totals[wanted] + 16)
        heap = np.empty(edges[-1], np.uint8)
        bounds, sizes = np.empty((2, len(wanted), len(self.starts) + 1), np.int32)
        _transpose(self.data, self.starts, self.sizes, np.array(wanted), edges, bounds, sizes, heap)
        ends = edges.tolist()
        for i, number in enumerate(wanted):
            self.packed[number] = Spans(heap[ends[i] : ends[i + 1]], bounds[i, :-1], sizes[i, :-1], bounds[i])


class TableColumn(Spans):
    """A column of a `SpanTable`. Asking for its arrays copies it out, which a column of numbers never needs."""

    table: SpanTable
    number: int

    def __init__(self, table: SpanTable, number: int) -> None:
        self.__dict__.update(table=table, number=number)

    def _own(self) -> Spans:
        self.table.pack([self.number])
        return self.table.packed[self.number]

    data = property(lambda self: self._own().data)
    starts = property(lambda self: self._own().starts)
    sizes = property(lambda self: self._own().sizes)
    bounds = property(lambda self: self._own().bounds)

    def __len__(self) -> int:
        return len(self.table.starts)

    def __getitem__(self, rows: slice | NDArray[np.int64] | NDArray[np.bool_]) -> Spans:  # type: ignore[override]
        starts, sizes = self.table.starts[rows, self.number], self.table.sizes[rows, self.number]
        return Spans(self.table.data, np.ascontiguousarray(starts), np.ascontiguousarray(sizes))

    def item(self, row: int) -> bytes:
        start = int(self.table.starts[row, self.number])
        return self.table.data[start : start + int(self.table.sizes[row, self.number])].tobytes()


def pack(columns: Iterable[object]) -> None:
    """Copies out those of the columns that lie in tables, which is faster than letting each do so later."""
    wanted: dict[SpanTable, list[int]] = {}
    for column in columns:
        if isinstance(column, TableColumn):
            wanted.setdefault(column.table, []).append(column.number)
    for table, numbers in wanted.items():
        table.pack(numbers)


@inline
def fetch_next_tile(data: Bytes, starts: Int32Table, sizes: Int32Table, first: int, share: int, shares: int) -> None:
    """Prefetches one share of the tile after that of the row `first`. The processor cannot foresee so many streams."""
    rows, width = starts.shape
    ahead, beyond = min(first + TILE, rows - 1) * width, min(first + 2 * TILE, rows - 1) * width
    step = np.uint32(4 * (beyond - ahead)) // np.uint32(shares)
    for line in range(4 * ahead + share * step, 4 * ahead + (share + 1) * step, 64):
        prefetch(starts, line)
        prefetch(sizes, line)
    text = load32(starts, 4 * ahead)
    step = np.uint32(min(max(load32(starts, 4 * beyond) - text, 0), 32 * TILE * width)) // np.uint32(shares)
    for line in range(text + share * step, text + (share + 1) * step, 64):
        prefetch(data, line)


@kernel
def _add_rows(sizes: Int32Table, totals: OutInt32s) -> None:
    for row in range(len(sizes)):
        for column in range(len(totals)):
            totals[column] += sizes[row, column]


@kernel
def _transpose(
    data: Bytes,
    starts: Int32Table,
    sizes: Int32Table,
    columns: Ints,
    edges: Int32s,
    bounds: OutInt32Table,
    lengths: OutInt32Table,
    heap: OutBytes,
) -> None:
    rows, width = starts.shape
    for number in range(len(columns)):
        bounds[number, 0] = 0
    for first in range(0, rows, TILE):
        for number in range(len(columns)):
            ends, counts, at = bounds[number], lengths[number], np.int64(bounds[number, first])
            out, column = heap[edges[number] :], columns[number]
            fetch_next_tile(data, starts, sizes, first, number, len(columns))
            for line in range(0, 4 * TILE, 64):
                prefetch(ends, 4 * (first + TILE) + line)
                prefetch(counts, 4 * (first + TILE) + line)
            for line in range(0, 8 * TILE, 64):
                prefetch(out, at + 8 * TILE + line)
            for row in range(first, min(first + TILE, rows)):
                cell = 4 * (row * width + column)
                start, size = load32(starts, cell), load32(sizes, cell)
                if size <= 16:
                    copy16(out, at, data, start)
                else:
                    move(out, at, data, start, size)
                at += size
                store32(ends, 4 * row + 4, at)
                store32(counts, 4 * row, size)
