"""Divides the rest of an interrupted epoch among a different number of ranks."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shardsmith.messages import wording
from shardsmith.reader.sampler import Sampler
from shardsmith.reader.selection import rowset
from shardsmith.reader.selection.populations import (
    BlockTable,
    EpochKey,
    Picker,
    Population,
    RepeatedPopulation,
    RowPopulation,
)
from shardsmith.reader.selection.rowset import RowSet
from shardsmith.reader.selection.sampling import PositionOrder, SelectionSampler, position_ranges


class UnseenPopulation(Population):
    """The samples at some positions of one epoch of another population, repeated if need be to reach `min_size`."""

    def __init__(self, inner: Population, key: EpochKey, positions: RowSet, min_size: int) -> None:
        self._inner, self._key, self._positions = inner, key, positions
        self.size = max(len(positions), min_size)
        self.bytes = inner.bytes * self.size // inner.size

    def epoch(self, key: EpochKey) -> Picker:
        pick = self._inner.epoch(self._key)
        return lambda positions: pick(self._positions.members(positions % len(self._positions)))


def rest_of_epoch(
    sampler: Sampler | SelectionSampler, table: BlockTable, epoch: int, history: Sequence[tuple[int, int]]
) -> SelectionSampler:
    """Returns the sampler of the steps that are left for this rank.

    `history` has each world size that the epoch had before this one, with the step at which it stopped.
    """
    own, sizes = sampler.order, [world_size for world_size, _ in history]
    global_batch = own.batch_size * own.world_size
    sampler = replace(sampler, order=replace(own, rank=0, world_size=sizes[0], batch_size=global_batch // sizes[0]))
    for (_, step), ranks in zip(history, [*sizes[1:], own.world_size], strict=True):
        if isinstance(sampler, SelectionSampler):
            population, key = sampler.population, sampler.key(epoch)
        else:
            population = RepeatedPopulation(
                RowPopulation(table, rowset.all_rows(int(table.first[-1]))), sampler.repeats
            )
            key = EpochKey(own.seed, epoch, epoch if own.shuffle else None, sampler.order.window_count)
        unseen = _unseen(sampler, epoch, step, population.size)
        if len(unseen) < ranks:
            logging.getLogger("shardsmith").warning(
                "The last step of epoch %d has %s for %d ranks, so some ranks get the same sample in that step.",
                *(epoch, wording.count(len(unseen), "sample"), ranks),
            )
        left = UnseenPopulation(population, key, unseen, ranks)
        shared = replace(own, rank=0, world_size=ranks, batch_size=global_batch // ranks)
        order = PositionOrder(**vars(shared) | position_ranges(left, own.window_bytes))
        sampler = SelectionSampler(order, sampler.repeats, sampler.buckets, sampler.lengths, left, True, step)
    assert isinstance(sampler, SelectionSampler)
    return replace(sampler, order=replace(sampler.order, rank=own.rank))


def _unseen(sampler: Sampler | SelectionSampler, epoch: int, step: int, size: int) -> RowSet:
    """Returns the positions of the samples that no rank has delivered before this step."""
    words = rowset.no_rows(size)
    for rank in range(sampler.order.world_size):
        own = replace(sampler, order=replace(sampler.order, rank=rank))
        windows = [window for window, _ in own.schedule(epoch, step)]
        current, end = windows[0], own.order.run.stop
        later = end - sum(window.samples for window in windows[1:])
        waiting = own.places(current)[current.bounds[step - current.first_step] :] - current.skip
        rowset.add_rows(words, np.ascontiguousarray(waiting + later - current.samples))
        rowset.add_range(words, later, end)
    return RowSet(words)
