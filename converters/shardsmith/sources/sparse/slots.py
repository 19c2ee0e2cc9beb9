"""Groups and sorts short binary rows whose entries come in any order, in under half the time of a sort.

Entry k of each row goes to line k of a table. Lines fill one after another, so few are in use at a time, and a sorting
network over the lines orders many rows at once with vectors.
"""

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels import arrays, pool
from shardsmith.kernels.jit import Bytes, OutBytes, OutInt32s, OutInt32Table, OutInts, StridedInts, inline, kernel
from shardsmith.kernels.machine import load8, load32, prefetch, store8, store32, store64
from shardsmith.sources.sparse.sparse_rows import CsrRows

_MOST_LINES = 255  # a row's count is one byte
_MOST_CELLS = 1 << 24
_LANES = 256  # rows that are sorted together
_AHEAD = 48  # entries, by which a cell is fetched before it is written
_PADDING = (1 << 31) - 1


class SlotTable:
    """The indices of some rows, with entry k of each row in line k."""

    def __init__(self, lines: int, rows: int) -> None:
        # Lines of a power of two in length would all compete for the same lines of the cache.
        self._table = pool.empty((lines, (rows + 1023) // 1024 * 1024 + 48), np.int32)
        self._counts = np.zeros(rows, np.uint8)

    @classmethod
    def for_entries(cls, entries: int, rows: int) -> Self | None:
        """Returns None where the rows are too long or too many."""
        mean = -(-entries // max(rows, 1))
        lines = min(3 * mean + 16, _MOST_LINES, _MOST_CELLS // max(rows, 1))
        return cls(lines, rows) if mean <= lines else None

    def add(self, rows: NDArray[Any], indices: NDArray[Any]) -> int:
        """Returns how many entries it took. It stops at a row that is full or does not exist, or at a wide index."""
        return _add(np.asarray(rows, np.int64), np.asarray(indices, np.int64), self._counts, self._table)

    @cached_property
    def bounds(self) -> NDArray[np.int32]:
        """Once all entries are added."""
        return arrays.bounds_of(self._counts)

    def __getitem__(self, rows: slice) -> CsrRows:
        bounds = self.bounds[rows.start : rows.stop + 1] - self.bounds[rows.start]
        indices = pool.empty((int(bounds[-1]),), np.int64)
        has_repeats = _take(self._table, self._counts[rows], rows.start, indices)
        return CsrRows(bounds, indices, None, is_canonical=not has_repeats)

    def entries(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Returns the rows and the indices that it took."""
        return np.arange(len(self._counts)).repeat(self._counts), self[0 : len(self._counts)].indices


@kernel
def _add(rows: StridedInts, indices: StridedInts, counts: OutBytes, table: OutInt32Table) -> int:
    lines, length = table.shape
    for i in range(len(rows)):
        row, index, later = rows[i], indices[i], rows[min(i + _AHEAD, len(rows) - 1)]
        if np.uint64(later) < np.uint64(len(counts)):
            prefetch(table, 4 * (load8(counts, later) * length + later))
        if np.uint64(row) >= np.uint64(len(counts)) or index >> 31:
            return i
        line = load8(counts, row)
        if line == lines:
            return i
        store8(counts, row, line + 1)
        store32(table, 4 * (line * length + row), index)
    return len(rows)


@kernel
def _take(table: OutInt32Table, counts: Bytes, first: int, out: OutInts) -> bool:
    """Sorts the rows from `first` on, and puts them end to end. Returns whether any row repeats an index."""
    used, repeats, step = 0, 0, 4 * table.shape[1]
    for start in range(0, len(counts), _LANES):
        own, lines = counts[start : start + _LANES], 0
        low, high = first + start, first + start + len(own)
        for count in own:
            lines = max(lines, count)
        for line in range(lines):
            cells = table[line, low:high]
            for i in range(len(cells)):
                cells[i] = cells[i] if line < own[i] else _PADDING
        _sort_lines(table, lines, low, high)
        for line in range(1, lines):
            repeats |= _has_equal(table[line - 1, low:high], table[line, low:high], own, line)
        for i in range(len(own)):
            for line in range(own[i]):
                store64(out, 8 * (used + line), load32(table, 4 * (low + i) + line * step))
            used += own[i]
    return repeats != 0


@inline
def _has_equal(lower: OutInt32s, upper: OutInt32s, counts: Bytes, line: int) -> int:
    found = False
    for i in range(len(lower)):
        found |= (lower[i] == upper[i]) & (np.uint8(line) < counts[i])
    return int(found)


@inline
def _sort_lines(table: OutInt32Table, lines: int, low: int, high: int) -> None:
    """Batcher's odd-even merge sort, which merges runs of `size` by comparing lines that are `gap` apart."""
    size = 1
    while size < lines:
        gap = size
        while gap:
            for line in range(lines - gap):
                if (line & gap) == (gap & ~size) and (line ^ (line + gap)) < 2 * size:
                    _order(table[line, low:high], table[line + gap, low:high])
            gap >>= 1
        size <<= 1


@inline
def _order(lower: OutInt32s, upper: OutInt32s) -> None:
    for i in range(len(lower)):
        lower[i], upper[i] = min(lower[i], upper[i]), max(lower[i], upper[i])
