"""The samples of a dataset as the views see them: where each comes from, and its random numbers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels import hashing
from shardsmith.kernels.hashing import GAMMA, mix
from shardsmith.kernels.jit import Ints, OutIntTable, kernel
from shardsmith.kernels.machine import shift_right, wrapping_add
from shardsmith.layouts.base import FetchedBlocks
from shardsmith.reader.sampler import Sampler
from shardsmith.reader.selection.fetching import FetchedRows
from shardsmith.reader.selection.packing import FetchedRuns
from shardsmith.reader.selection.sampling import SelectionSampler
from shardsmith.reader.views.samples import BlockStore, JobMap, ViewSamples

Fetched = FetchedBlocks | FetchedRows | FetchedRuns


@dataclass(frozen=True)
class ChunkSamples(ViewSamples):
    """The samples of one chunk of a dataset, which is a run of batches that are decoded together."""

    fetched: Fetched
    places: NDArray[np.int64]  # among the samples of the fetched blocks
    bounds: NDArray[np.int64]
    sampler: Sampler | SelectionSampler
    epoch: int
    map: JobMap
    members: NDArray[np.bool_] | None = None  # of groups, [group, member]. `places` are those of the real members.

    @property
    def store(self) -> BlockStore:
        return self.fetched.blocks

    # Not `cached_property`: in Python 3.11 it takes a lock, which a forked child can inherit in the locked state.
    @property
    def records(self) -> NDArray[np.int64]:
        return self.places if self.sampler.repeats == 1 else self.places // self.sampler.repeats

    @property
    def blocks(self) -> NDArray[np.int64]:
        return self.fetched.origins(self.records)[0]

    @property
    def record_numbers(self) -> NDArray[np.int64]:
        blocks, within = self.fetched.origins(self.records)
        numbers: NDArray[np.int64] = self.fetched.blocks.first[blocks] + within
        return numbers

    def draws(self, feature: str, count: int) -> NDArray[np.int64]:
        numbers = self.fetched.numbers(self.records) * self.sampler.repeats + self.places % self.sampler.repeats
        found = np.empty((count, len(self)), np.int64)
        _draw(numbers, self.sampler.order.seed, self.epoch, int(hashing.digest(feature)[:15], 16), found)
        return found


@kernel
def _draw(numbers: Ints, seed: int, epoch: int, salt: int, out: OutIntTable) -> None:
    base = mix(mix(mix(seed) ^ epoch) ^ salt)
    for i in range(len(numbers)):
        state = mix(base ^ numbers[i])
        for k in range(len(out)):
            out[k, i] = shift_right(mix(state), 1)
            state = wrapping_add(state, GAMMA)
