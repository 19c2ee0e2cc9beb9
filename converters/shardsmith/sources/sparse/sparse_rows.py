"""Sparse rows in memory, and the kernels that group, sort and sum their entries."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels.jit import Doubles, Int32s, Ints, OutDoubles, OutInt32s, OutInts, inline, kernel, outline
from shardsmith.kernels.machine import prefetch, widen

_NO_VALUES = np.zeros(0)
_SHORT = 48


@dataclass(frozen=True)
class CsrRows:
    """Rows in compressed sparse row form."""

    bounds: NDArray[np.int32]  # which begin with 0
    indices: NDArray[np.int64]
    values: NDArray[np.float64] | None  # None where all are 1
    is_canonical: bool = False  # whether each row is known to be sorted and to repeat no index

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, rows: slice) -> "CsrRows":
        bounds = self.bounds[rows.start : rows.stop + 1]
        own = slice(bounds[0], bounds[-1])
        return CsrRows(bounds - bounds[0], self.indices[own], None if self.values is None else self.values[own])

    def widened(self) -> "CsrRows":
        """Returns a copy of a part of a SciPy matrix in the types that the kernels take."""
        return CsrRows(self.bounds.astype(np.int32), self.indices.astype(np.int64), np.array(self.values, np.float64))

    def canonical(self, *, keep_least: bool = False) -> "CsrRows":
        """Sorts each row in place, and adds up the values of an index that repeats."""
        values = _NO_VALUES if self.values is None else self.values
        if self.is_canonical or not _sort(self.bounds, self.indices, values):
            return self
        values, bounds = np.ones(len(self.indices)) if self.values is None else self.values, self.bounds.copy()
        _merge(bounds, self.indices, values, keep_least)
        return CsrRows(bounds, self.indices[: bounds[-1]], values[: bounds[-1]])


def grouped(
    rows: NDArray[np.int32], indices: NDArray[np.int64], values: NDArray[np.float64] | None, count: int
) -> CsrRows:
    """Takes entries in any order. Each of `rows` must be below `count`."""
    bounds = np.zeros(count + 2, np.int32)
    is_in_order = _count(rows, bounds[2:])
    np.cumsum(bounds, out=bounds)
    if is_in_order:
        return CsrRows(bounds[1:], indices, values)
    placed = np.empty_like(indices), np.empty_like(_NO_VALUES if values is None else values)
    _scatter(rows, indices, _NO_VALUES if values is None else values, bounds[1:], *placed)
    return CsrRows(bounds[:-1], placed[0], None if values is None else placed[1])


@kernel
def _count(rows: Int32s, counts: OutInt32s) -> bool:
    """Returns whether the rows are in order."""
    last = descents = 0
    for row in rows:
        counts[row] += 1
        descents, last = descents | int(row < last), widen(row)
    return descents == 0


@kernel
def _scatter(
    rows: Int32s, indices: Ints, values: Doubles, cursors: OutInt32s, out: OutInts, weights: OutDoubles
) -> None:
    for i in range(len(rows)):
        prefetch(out, 8 * widen(cursors[rows[min(i + 24, len(rows) - 1)]]))
        at = cursors[rows[i]]
        cursors[rows[i]], out[at] = at + 1, indices[i]
        if len(values):
            weights[at] = values[i]


@kernel
def _sort(bounds: Int32s, indices: OutInts, values: OutDoubles) -> bool:
    """Returns whether any row repeats an index."""
    repeats = 0
    for row in range(len(bounds) - 1):
        own, weights = indices[bounds[row] : bounds[row + 1]], values[bounds[row] : bounds[row + 1]]
        later, disorder = own[1:], 0
        for i in range(len(later)):
            disorder |= int(later[i] <= own[i])
        if disorder:
            if len(own) <= _SHORT:
                _insertion_sort(own, weights)
            else:
                _heap_sort(own, weights)
            for i in range(len(later)):
                repeats |= int(later[i] == own[i])
    return repeats != 0


@inline
def _insertion_sort(own: OutInts, weights: OutDoubles) -> None:
    for at in range(1, len(own)):
        while at and own[at - 1] > own[at]:
            _swap(own, weights, at - 1, at)
            at -= 1


@outline
def _heap_sort(own: OutInts, weights: OutDoubles) -> None:
    start, end = len(own) // 2, len(own)
    while end > 1:
        if start:
            start -= 1
        else:
            end -= 1
            _swap(own, weights, 0, end)
        at = start
        while 2 * at + 1 < end:
            child = 2 * at + 1
            child += int(child + 1 < end and own[child] < own[child + 1])
            if own[at] >= own[child]:
                break
            _swap(own, weights, at, child)
            at = child


@inline
def _swap(own: OutInts, weights: OutDoubles, a: int, b: int) -> None:
    own[a], own[b] = own[b], own[a]
    if len(weights):
        weights[a], weights[b] = weights[b], weights[a]


@kernel
def _merge(bounds: OutInt32s, indices: OutInts, values: OutDoubles, keep_least: bool) -> None:
    used = start = 0
    for row in range(len(bounds) - 1):
        end = widen(bounds[row + 1])
        for i in range(start, end):
            if i > start and indices[i] == indices[used - 1]:
                values[used - 1] = min(values[used - 1], values[i]) if keep_least else values[used - 1] + values[i]
            else:
                indices[used], values[used] = indices[i], values[i]
                used += 1
        bounds[row + 1], start = used, end
