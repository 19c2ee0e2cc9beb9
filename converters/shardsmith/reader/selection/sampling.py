"""Chooses the samples of each step from a population. Like `Sampler`, it reads no records."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsmith.reader.order import EpochOrder, ShuffleWindow
from shardsmith.reader.sampler import by_bucket, steps_by_window
from shardsmith.reader.selection.populations import EpochKey, PickedRows, Picker, Population, pick_run

_MIN_RANGES, _RANGES_PER_WINDOW = 4096, 16


class PositionOrder(EpochOrder):
    """An order whose blocks are equal ranges of a population's positions. The population shuffles the real blocks."""

    def _deal(self, epoch: int) -> NDArray[np.int64]:
        return np.arange(len(self.records))


def position_ranges(population: Population, window_bytes: int) -> dict[str, Any]:
    """Returns the `records` and `sizes` of a `PositionOrder`."""
    count = min(population.size, max(_MIN_RANGES, _RANGES_PER_WINDOW * population.bytes // window_bytes))
    records = np.diff(np.arange(count + 1) * population.size // count)
    return {"records": records, "sizes": records * -(-population.bytes // population.size)}


@dataclass(frozen=True)
class DrawnWindow(ShuffleWindow):
    """A window whose samples are those from position `start` of a population."""

    start: int
    picker: Callable[[], Picker]
    sampler: "SelectionSampler"

    def pick(self) -> PickedRows:
        return pick_run(self.picker(), self.start, self.samples)

    def places(self, picked: PickedRows) -> NDArray[np.int64]:
        """Returns the places of the picked samples in the order of delivery."""
        places, sampler = self.arrange(np.arange(self.samples)), self.sampler
        if self.key and picked.origins is not None:  # each selection of a mix is shuffled within its own turns
            origins = picked.origins.astype(np.min_scalar_type(picked.origins.max()))
            places[np.argsort(origins, kind="stable")] = places[np.argsort(origins[places], kind="stable")]
        if self.key and sampler.buckets and picked.rows.ndim == 1:
            kinds = by_bucket(sampler.buckets, sampler.lengths, picked.rows[places])
            places = self.group(places, kinds, sampler.order.batch_size)
        return places


@dataclass(frozen=True)
class SelectionSampler:
    """Chooses the samples of every batch of one rank from a population. Its first batch is step `first_step`."""

    order: EpochOrder
    repeats: int  # the most samples that a row gives
    buckets: Mapping[str, tuple[int, ...]]
    lengths: Mapping[str, NDArray[np.int32]]
    population: Population
    training: bool
    first_step: int = 0

    def key(self, epoch: int) -> EpochKey:
        order = self.order
        turn = epoch if order.shuffle else None
        return EpochKey(order.seed, epoch if self.training else 0, turn, order.window_count, self.training)

    def windows(self, epoch: int) -> list[ShuffleWindow]:
        picker = functools.cache(lambda: self.population.epoch(self.key(epoch)))
        start, windows = self.order.run.start, list[ShuffleWindow]()
        for window in self.order.windows(epoch):
            own = replace(window, skip=0, first_step=window.first_step + self.first_step)
            windows.append(DrawnWindow(**vars(own), start=start, picker=picker, sampler=self))
            start += window.samples
        return windows

    def schedule(self, epoch: int, start_step: int, stride: int = 1) -> list[tuple[ShuffleWindow, range]]:
        """Returns the windows that hold every `stride`-th step from `start_step` on, each with those steps."""
        return steps_by_window(self.windows(epoch), range(start_step, self.first_step + self.order.steps, stride))

    def places(self, window: ShuffleWindow) -> NDArray[np.int64]:
        assert isinstance(window, DrawnWindow)
        return window.places(window.pick())
