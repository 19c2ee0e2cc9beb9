"""The populations whose samples are groups of rows."""

import numpy as np
from numpy.typing import NDArray

from shardsmith.reader.selection import keys
from shardsmith.reader.selection.populations import (
    BlockTable,
    EpochKey,
    Ints,
    PickedRows,
    Picker,
    Population,
    shuffled_numbers,
)

_NO_ROW = np.iinfo(np.int64).max  # which sorts after every row


class GroupPopulation(Population):
    """Has one sample for each group.

    A group with more than `width` rows gives random rows in training, and otherwise its first rows.
    `rows` are in the order of the groups, and `bounds` are those of each group among them.
    """

    def __init__(self, table: BlockTable, rows: Ints, bounds: Ints, width: int) -> None:
        self._table, self._rows, self._bounds, self._width = table, rows, bounds, width
        self._block_bounds = rows[bounds[:-1]].searchsorted(table.first)  # a group counts with its first row's block
        self.size, self.bytes = len(bounds) - 1, table.bytes(np.diff(self._block_bounds) * width)

    def epoch(self, key: EpochKey) -> Picker:
        shuffled = shuffled_numbers(self._block_bounds, key)

        def pick(positions: Ints) -> PickedRows:
            rows = self._members(shuffled(positions), key)
            return PickedRows(np.where(rows == _NO_ROW, -1, rows + self._table.offset))

        return pick

    def _members(self, groups: Ints, key: EpochKey) -> Ints:
        """Returns `width` rows of each group, in order."""
        starts, counts = self._bounds[groups], self._bounds[groups + 1] - self._bounds[groups]
        places = _places(starts, counts, self._width, key)
        return self._rows_at(starts, places, places < counts[:, None])

    def _rows_at(self, starts: Ints, places: Ints, is_taken: NDArray[np.bool_]) -> Ints:
        return np.where(is_taken, self._rows[(starts[:, None] + places) * is_taken], _NO_ROW)


class PositiveGroupPopulation(GroupPopulation):
    """Takes `positives` of the positive rows of each group, and fills the sample with its other rows."""

    def __init__(
        self, table: BlockTable, rows: Ints, bounds: Ints, width: int, is_positive: NDArray[np.bool_], positives: int
    ) -> None:
        super().__init__(table, rows, bounds, width)
        sizes, starts = np.diff(bounds), bounds[:-1]
        groups = np.arange(self.size).repeat(sizes)
        is_even = (np.arange(len(rows)) - starts[groups]) % 2 == 0
        self._are_triples = np.logical_and.reduceat(is_positive == is_even, starts) & (sizes % 2 == 0)
        self._rows = rows[np.argsort(2 * groups + ~is_positive, kind="stable")]  # the positives of a group first
        self._positive_counts, self._positives = np.add.reduceat(is_positive, starts, dtype=np.int64), positives

    def _members(self, groups: Ints, key: EpochKey) -> Ints:
        starts, counts, columns = self._bounds[groups], self._positive_counts[groups], np.arange(self._width)
        other_starts, taken = starts + counts, np.minimum(counts, self._positives)[:, None]
        other_counts = self._bounds[groups + 1] - other_starts
        # Triples draw their negatives in the same order as their positives, so each positive gets its own negative.
        salts = np.where(self._are_triples[groups], starts, other_starts)
        places = _shuffled_places(starts, counts, self._width, key)
        other_places = _shuffled_places(salts, other_counts, self._width, key)
        rows = [
            self._rows_at(starts, places, columns < taken),
            self._rows_at(other_starts, other_places, columns < np.minimum(other_counts[:, None], self._width - taken)),
        ]
        return np.sort(np.hstack(rows))[:, : self._width]


def _places(salts: Ints, counts: Ints, width: int, key: EpochKey) -> Ints:
    """Returns `width` ascending places in each group. In training, Floyd's algorithm draws those of a larger one."""
    places = np.tile(np.arange(width), (len(counts), 1))
    if key.training and (is_large := counts > width).any():
        salts, counts, chosen = salts[is_large], counts[is_large], places[is_large]
        for i in range(width):
            last = counts - width + i
            drawn = keys.draws(salts + i, f"groups {key.epoch}", key.seed) % (last + 1)
            chosen[:, i] = np.where((chosen[:, :i] == drawn[:, None]).any(axis=1), last, drawn)
        places[is_large] = np.sort(chosen)
    return places


def _shuffled_places(salts: Ints, counts: Ints, width: int, key: EpochKey) -> Ints:
    """In training, the places that a group has come in a random order, so any number of the first is a fair draw."""
    places = _places(salts, counts, width, key)
    if not key.training:
        return places
    draws = keys.draws((salts[:, None] + places).ravel(), f"members {key.epoch}", key.seed).reshape(places.shape)
    return np.take_along_axis(places, np.where(places < counts[:, None], draws, _NO_ROW).argsort(), 1)
