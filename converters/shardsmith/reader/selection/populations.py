"""Populations, through which a sampler sees a selection: a fixed number of samples, in an order for each epoch.

An epoch is a function from positions to samples, so nothing here holds all samples in memory at once. Neighbouring
positions lie in the same blocks, so a run of them is cheap to fetch.
"""

import abc
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels import arrays
from shardsmith.reader.order import deal
from shardsmith.reader.selection import keys
from shardsmith.reader.selection.classes import RowClasses
from shardsmith.reader.selection.rowset import RowSet, has_rows

Ints = NDArray[np.int64]

_SAMPLE_BYTES = 48  # of bookkeeping for each sample of a window
STEP_ROWS, _STEP_SAMPLES = 1 << 20, 1 << 17  # that are processed at a time


class TokenRuns(NamedTuple):
    """The parts of sequences that fill some packed samples, in the order of the samples."""

    samples: Ints  # that each run belongs to
    rows: Ints
    skipped: Ints  # the tokens of its row that come before it
    counts: Ints  # of its tokens, without a separator


@dataclass(frozen=True)
class PickedRows:
    """The rows behind some samples. A field that is None stands for 0 in every sample."""

    rows: Ints  # [sample], or for groups [sample, member] with -1 for padding
    parts: Ints | None = None  # which of the samples that a view makes of the row it is
    copies: Ints | None = None  # tells apart the times that a row is repeated
    origins: Ints | None = None  # which selection of a mix it comes from
    runs: TokenRuns | None = None  # of packed samples, whose `rows` then mean nothing

    def field(self, name: str) -> Ints:
        values: Ints | None = getattr(self, name)
        return np.zeros(len(self.rows), np.int64) if values is None else values


@dataclass(frozen=True)
class EpochKey:
    """All that the samples of an epoch and their positions depend on."""

    seed: int = 0
    epoch: int = 0  # for what is drawn anew in each epoch of training
    turn: int | None = None  # for the order of the blocks; None is the source order
    windows: int = 1  # over which the blocks are dealt
    training: bool = False

    def blocks(self, count: int) -> Ints:
        return np.arange(count) if self.turn is None else deal(count, self.windows, self.seed, self.turn)


Picker = Callable[[Ints], PickedRows]


@dataclass(frozen=True)
class BlockTable:
    """The blocks of one source, whose rows are numbered from `offset` among those of all sources."""

    first: Ints  # each block's first row, and then the number of rows
    sizes: Ints  # in memory
    offset: int

    def bytes(self, counts: Ints) -> int:
        """Estimates the memory that `counts[i]` samples of each block i take in a window."""
        return int((self.sizes * counts // np.diff(self.first)).sum() + _SAMPLE_BYTES * counts.sum())


class Population(abc.ABC):
    """The `size` samples of each epoch, which would take about `bytes` if they were all in memory."""

    size: int
    bytes: int

    @abc.abstractmethod
    def epoch(self, key: EpochKey) -> Picker:
        """Returns the function that gives the samples at any positions."""


def shuffled_numbers(bounds: Ints, key: EpochKey) -> Callable[[Ints], Ints]:
    """Takes the bounds of each block's samples, and returns a function from positions to those samples' numbers."""
    filled = np.flatnonzero(counts := np.diff(bounds))
    blocks = filled[key.blocks(len(filled))]
    ends = np.cumsum(counts[blocks])
    shifts: Ints = bounds[blocks + 1] - ends

    def numbers(positions: Ints) -> Ints:
        own: Ints
        if (positions[1:] >= positions[:-1]).all():  # which is usual, and takes one search for each block
            own = np.repeat(shifts, np.diff(positions.searchsorted(ends), prepend=0))
        else:
            own = shifts[ends.searchsorted(positions, "right")]
        return positions + own

    return numbers


class RowPopulation(Population):
    """Has one sample for each row of a set."""

    def __init__(self, table: BlockTable, rows: RowSet) -> None:
        self._table, self._rows, self._bounds = table, rows, rows.ranks(table.first)
        self.size, self.bytes = len(rows), table.bytes(np.diff(self._bounds))

    def epoch(self, key: EpochKey) -> Picker:
        ranks = shuffled_numbers(self._bounds, key)
        return lambda positions: PickedRows(self._rows.members(ranks(positions)) + self._table.offset)


class ExpandedPopulation(Population):
    """Has `times(row)` samples for each row of a set, and numbers them in this `field` of `PickedRows`."""

    def __init__(self, table: BlockTable, rows: RowSet, times: Callable[[Ints], Ints], field: str) -> None:
        self._table, self._rows, self._times, self._field = table, rows, times, field
        self._ranks = rows.ranks(table.first)
        counts = np.zeros(len(table.sizes), np.int64)
        for blocks in self._runs(np.flatnonzero(np.diff(self._ranks))):
            _, own, firsts = self._rows_of(blocks)
            counts[blocks] = np.add.reduceat(own, firsts)
        self._bounds = np.concatenate([[0], np.cumsum(counts)])
        self.size, self.bytes = int(counts.sum()), table.bytes(counts)

    def _runs(self, blocks: Ints) -> list[Ints]:
        steps = np.cumsum(self._ranks[blocks + 1] - self._ranks[blocks]) // STEP_ROWS
        return np.split(blocks, np.flatnonzero(np.diff(steps)) + 1) if len(blocks) else []

    def _rows_of(self, blocks: Ints) -> tuple[Ints, Ints, Ints]:
        """Returns the rows of some blocks, the times of each, and where each block begins among them."""
        counts = self._ranks[blocks + 1] - self._ranks[blocks]
        rows = self._rows.members(arrays.joined_ranges(self._ranks[blocks], counts))
        return rows, self._times(rows), np.cumsum(counts) - counts

    def epoch(self, key: EpochKey) -> Picker:
        shuffled = shuffled_numbers(self._bounds, key)

        def pick(positions: Ints) -> PickedRows:
            numbers = shuffled(positions)
            owners = self._bounds.searchsorted(numbers, "right") - 1
            found, turns = np.empty((2, len(numbers)), np.int64)
            for blocks in self._runs(np.flatnonzero(np.bincount(owners))):
                own = np.flatnonzero((owners >= blocks[0]) & (owners <= blocks[-1]))
                rows, times, firsts = self._rows_of(blocks)
                starts = np.cumsum(times) - times
                places = numbers[own] + (starts[firsts] - self._bounds[blocks])[blocks.searchsorted(owners[own])]
                at = starts.searchsorted(places, "right") - 1
                found[own], turns[own] = rows[at] + self._table.offset, places - starts[at]
            return PickedRows(found, runs=None, **{self._field: turns})

        return pick


class BalancedPopulation(Population):
    """Has exactly `targets[c]` samples of each class c. Rows of a class occur equally often, to within one."""

    def __init__(self, table: BlockTable, classes: RowClasses, targets: Ints) -> None:
        self._table, self._classes, self._targets = table, classes, targets
        self.size = int(targets.sum())
        self.bytes = RowPopulation(table, classes.rows).bytes * self.size // len(classes.rows)

    def epoch(self, key: EpochKey) -> Picker:
        classes = self._classes
        rows = classes.thinned(np.minimum(self._targets, classes.counts), key.seed, key.epoch)
        if (self._targets <= classes.counts).all():
            return RowPopulation(self._table, rows).epoch(key)
        whole, rest = np.divmod(self._targets, classes.counts)
        extra = classes.thinned(rest, key.seed, key.epoch)

        def times(some: Ints) -> Ints:
            return whole[classes.of(some)] + has_rows(extra.words, some)

        return ExpandedPopulation(self._table, rows, times, "copies").epoch(key)


class RepeatedPopulation(Population):
    """The samples that a view makes of each sample of another population, if their number is always the same."""

    def __init__(self, inner: Population, repeats: int) -> None:
        self._inner, self._repeats = inner, repeats
        self.size, self.bytes = inner.size * repeats, inner.bytes * repeats

    def epoch(self, key: EpochKey) -> Picker:
        pick = self._inner.epoch(key)
        return lambda positions: replace(pick(positions // self._repeats), parts=positions % self._repeats)


class MixedPopulation(Population):
    """Exactly `counts[i]` samples of each of some populations, evenly interleaved."""

    def __init__(self, parts: Sequence[Population], counts: Sequence[int]) -> None:
        self._parts = [(part, count) for part, count in zip(parts, counts, strict=True) if count]
        self.size, self.bytes = sum(counts), sum(part.bytes * count // part.size for part, count in self._parts)

    def epoch(self, key: EpochKey) -> Picker:
        seeds = keys.draws(np.arange(len(self._parts)), "mix", key.seed).tolist()
        pickers = [_resized(*part, replace(key, seed=seed)) for part, seed in zip(self._parts, seeds, strict=True)]

        def pick(positions: Ints) -> PickedRows:
            pieces = []
            for origin, (own, inner) in enumerate(_interleaved(positions, [count for _, count in self._parts])):
                if len(own):
                    picked = pickers[origin](inner)
                    copies = picked.field("copies") * len(pickers) + origin
                    pieces.append((own, replace(picked, copies=copies, origins=np.full(len(own), origin))))
            return merged(pieces, len(positions))

        return pick


def _interleaved(positions: Ints, counts: Sequence[int]) -> list[tuple[Ints, Ints]]:
    """Returns for each part which of the positions are its, and what positions they have in it."""
    if len(counts) == 1:
        return [(np.arange(len(positions)), positions)]
    half = len(counts) // 2
    share, total = sum(counts[:half]), sum(counts)
    before, rest = _scaled(positions, share, total, total // 2)
    is_first = rest + share >= total
    sides = (
        (np.flatnonzero(is_first), before, counts[:half]),
        (np.flatnonzero(~is_first), positions - before, counts[half:]),
    )
    return [(own[some], at) for own, inner, parts in sides for some, at in _interleaved(inner[own], parts)]


def _scaled(values: Ints, factor: int, divisor: int, addend: int = 0) -> tuple[Ints, Ints]:
    """Returns `divmod(values * factor + addend, divisor)`, also where the product does not fit in 64 bits."""
    rough = (values * (factor / divisor)).astype(np.int64)
    correction, rest = np.divmod(values * factor + addend - rough * divisor, divisor)  # the overflows cancel out
    return rough + correction, rest


def _resized(part: Population, count: int, key: EpochKey) -> Picker:
    """Picks `count` samples of a population: whole passes over it, and then one sample from each of some equal ranges.

    Each epoch takes the next sample of each range. Once all samples have been used, the ranges are drawn again.
    """
    passes, strata = divmod(count, part.size)
    cycle = key.epoch // -(-part.size // strata) if strata else 0
    whole = part.epoch(key) if passes else None
    partial = part.epoch(replace(key, turn=None if key.turn is None else cycle)) if strata else None

    def pick(positions: Ints) -> PickedRows:
        copies, at = np.divmod(positions, part.size)
        pieces = []
        if whole and len(own := np.flatnonzero(copies < passes)):
            pieces.append((own, whole(at[own])))
        if partial and len(own := np.flatnonzero(copies == passes)):
            low, high = (_scaled(at[own] + end, part.size, strata)[0] for end in (0, 1))
            drawn = low + (keys.draws(at[own], "strata", key.seed) + key.epoch) % (high - low)
            pieces.append((own, partial((drawn + cycle) % part.size)))
        picked = merged(pieces, len(positions))
        return replace(picked, copies=picked.field("copies") * (passes + 1) + copies)

    return pick


def pick_run(picker: Picker, start: int, count: int) -> PickedRows:
    """Returns the samples at consecutive positions. It picks them in steps, which keeps temporary arrays small."""
    steps = [slice(at, min(at + _STEP_SAMPLES, count)) for at in range(0, count, _STEP_SAMPLES)]
    return merged([(own, picker(np.arange(start + own.start, start + own.stop))) for own in steps], count)


def merged(pieces: Sequence[tuple[Ints | slice, PickedRows]], count: int) -> PickedRows:
    """Puts the samples of each piece at its places."""
    names = {name for _, picked in pieces for name, values in vars(picked).items() if isinstance(values, np.ndarray)}
    fields = {name: np.empty((count, *pieces[0][1].field(name).shape[1:]), np.int64) for name in names}
    for name, (own, picked) in itertools.product(names, pieces):
        fields[name][own] = picked.field(name)
    parts = [each.runs._replace(samples=np.arange(count)[own][each.runs.samples]) for own, each in pieces if each.runs]
    if len(parts) < 2:
        return PickedRows(**fields, runs=parts[0] if parts else None)
    order = np.argsort(np.concatenate([part.samples for part in parts]), kind="stable")
    return PickedRows(**fields, runs=TokenRuns(*(np.concatenate(each)[order] for each in zip(*parts, strict=True))))


def apportion(weights: Sequence[float], total: int) -> list[int]:
    """Divides a number in proportion to the weights, by the largest remainders."""
    exact = np.array(weights) / sum(weights) * total
    counts = np.floor(exact).astype(np.int64)
    counts[np.argsort(counts - exact, kind="stable")[: total - counts.sum()]] += 1
    return list(map(int, counts))
