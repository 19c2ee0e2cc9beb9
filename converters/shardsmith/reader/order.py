"""The order of an epoch, as a pure function of integers. Nothing here depends on the machine or reads a file.

The blocks of a split are shuffled so that any consecutive part of them is spread evenly over the whole split. Each rank
takes an equal, consecutive share of their samples, and divides it into windows of whole batches. The samples are then
shuffled within each window. A block that spans the boundary between two windows is fetched for both.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels import arrays
from shardsmith.kernels.hashing import GAMMA, mix
from shardsmith.kernels.jit import Ints, OutInts, inline, kernel
from shardsmith.kernels.machine import shift_right, wrapping_add
from shardsmith.options.errors import UsageError

# Saved states carry this. Raise it whenever the same data and options would give other batches or other random views.
ALGORITHM = 1


@dataclass(frozen=True)
class ShuffleWindow:
    """A run of whole batches whose blocks are in memory together, and whose samples are shuffled together."""

    blocks: NDArray[np.int64]
    skip: int  # samples of its first block that are another window's
    samples: int
    first_step: int
    bounds: NDArray[np.int64]  # of its batches, among its samples
    key: tuple[int, int, int] | None  # of its permutation

    @property
    def end_step(self) -> int:
        return self.first_step + len(self.bounds) - 1

    def arrange(self, per_sample: NDArray[np.int64]) -> NDArray[np.int64]:
        """Takes a value for each sample of the blocks, and returns the window's values, shuffled in place."""
        ours = per_sample[self.skip : self.skip + self.samples]
        if self.key:
            _shuffle(ours, *self.key)
        return ours

    def select(self, samples: NDArray[np.int64], steps: range) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Takes the arranged samples, and returns those of some steps, with the bounds of their batches."""
        first, stop = steps.start - self.first_step, steps[-1] + 1 - self.first_step
        if steps.step == 1:
            bounds = self.bounds[first : stop + 1]
            return samples[bounds[0] : bounds[-1]], bounds - bounds[0]
        starts, sizes = self.bounds[first : stop : steps.step], np.diff(self.bounds[first : stop + 1])[:: steps.step]
        return samples[arrays.joined_ranges(starts, sizes)], np.concatenate([[0], np.cumsum(sizes)])

    def group(self, samples: NDArray[np.int64], kinds: NDArray[np.int64], batch_size: int) -> NDArray[np.int64]:
        """Puts arranged samples with the same value in `kinds` into the same batches, and shuffles those batches.

        The samples of a short batch, and those that are dropped, keep their places.
        """
        assert self.key is not None
        batches = np.arange(np.count_nonzero(np.diff(self.bounds) == batch_size))
        _shuffle(batches, *self.key[:2], -2 - self.key[2])
        full = len(batches) * batch_size
        grouped = samples[np.argsort(kinds[:full], kind="stable")].reshape(len(batches), batch_size)
        return np.concatenate([grouped[batches].ravel(), samples[full:]])


@dataclass(frozen=True)
class EpochOrder:
    """Divides each epoch among the ranks, and cuts this rank's share into windows and batches."""

    records: NDArray[np.int64]  # by block
    sizes: NDArray[np.int64]
    batch_size: int
    window_bytes: int
    shuffle: bool
    seed: int
    drop_remainder: bool
    rank: int
    world_size: int

    def __post_init__(self) -> None:
        total, ranks = int(self.records.sum()), self.world_size
        where = f"{total:,} records" + (f" over {ranks:,} ranks" if ranks > 1 else "")
        if total < ranks:
            raise UsageError(f"{where} leave some ranks without any. Use a world_size of {total:,} or less.")
        if self.steps == 0:
            raise UsageError(
                f"{where} do not fill one batch of {self.batch_size:,}{' on each rank' if ranks > 1 else ''}. "
                f"Use a batch_size of {total // ranks:,} or less with drop_remainder=True."
            )
        if self.steps > total // ranks:
            raise UsageError(
                f"{where} cannot give each rank the same number of batches of {self.batch_size:,}. "
                f"Use a batch_size of 2 or more, or leave out the last {total % ranks:,} with drop_remainder=True."
            )

    @property
    def steps(self) -> int:
        total, per_step = int(self.records.sum()), self.batch_size * self.world_size
        return total // per_step if self.drop_remainder else -(-total // per_step)

    @property
    def run(self) -> range:
        """The positions of this rank's samples in the epoch."""
        total = int(self.records.sum())
        return range(total * self.rank // self.world_size, total * (self.rank + 1) // self.world_size)

    @property
    def is_regular(self) -> bool:
        """Whether only the last batch can be short. A rank whose last would be empty borrows from the one before."""
        return len(self.run) > (self.steps - 1) * self.batch_size

    @property
    def window_count(self) -> int:
        """About how many windows all ranks have together."""
        return self.world_size * -(-int(self.sizes.sum()) // (self.window_bytes * self.world_size))

    def windows(self, epoch: int) -> list[ShuffleWindow]:
        blocks = self._deal(epoch) if self.shuffle else np.arange(len(self.records))
        run, steps = self.run, self.steps
        sample_at = np.concatenate([[0], np.cumsum(self.records[blocks])])
        byte_at = np.concatenate([[0], np.cumsum(self.sizes[blocks])])

        def spanning(start: int, stop: int) -> slice:
            return slice(int(sample_at.searchsorted(start, "right")) - 1, int(sample_at.searchsorted(stop)))

        ours = spanning(run.start, run.stop)
        low, size = int(byte_at[ours.start]), int(byte_at[ours.stop] - byte_at[ours.start])
        count = min(-(-size // self.window_bytes), steps)  # windows of equal size, so that the last mixes well too
        cut_at = sample_at[byte_at.searchsorted([low + size * k // count for k in range(1, count)])]
        cuts = np.unique([0, steps, *np.clip((cut_at - run.start) // self.batch_size, 0, steps - 1)]).tolist()

        windows = []
        for first, last in itertools.pairwise(cuts):
            step = np.arange(first, last + 1)
            bounds = np.minimum(step * self.batch_size, len(run) - (steps - step))
            start = run.start + int(bounds[0])
            # The last window holds the remainder too, so that it is not always the same samples that are dropped.
            stop = run.stop if last == steps else run.start + int(bounds[-1])
            span = spanning(start, stop)
            key = (self.seed, epoch, start) if self.shuffle else None
            skip = start - int(sample_at[span.start])
            windows.append(ShuffleWindow(blocks[span], skip, stop - start, first, bounds - bounds[0], key))
        return windows

    def _deal(self, epoch: int) -> NDArray[np.int64]:
        return deal(len(self.records), self.window_count, self.seed, epoch)


def deal(count: int, windows: int, seed: int, epoch: int) -> NDArray[np.int64]:
    """Shuffles the blocks so that each window gets one random block from every group of neighbouring blocks.

    With a plain shuffle of sorted data, a window could by chance get mostly similar blocks, biasing all its batches.
    """
    drawn = np.arange(count)
    _shuffle(drawn, seed, epoch, -1)
    groups = (drawn + drawn[0]) % count // windows  # they begin elsewhere in each epoch
    by_group, turns = np.argsort(groups, kind="stable"), np.empty(count, np.int64)
    turns[by_group] = np.arange(count) % windows
    # The groups keep one order in every turn, so it does not matter where a window begins.
    return drawn[np.lexsort((by_group[::windows][groups], turns))]


@kernel
def _shuffle(items: OutInts, seed: int, epoch: int, place: int) -> None:
    _permute(items, seed, epoch, place)


@kernel
def shuffle_each(items: OutInts, bounds: Ints, blocks: Ints, seed: int, epoch: int) -> None:
    """Shuffles the items of each block among themselves. A block's order does not depend on the other blocks."""
    for i in range(len(blocks)):
        _permute(items[bounds[i] : bounds[i + 1]], seed, epoch, blocks[i] + (1 << 62))


@inline
def _permute(items: OutInts, seed: int, epoch: int, place: int) -> None:
    """Fisher-Yates on SplitMix64. NumPy's generators do not promise the same numbers in every release."""
    state = mix(mix(mix(seed) ^ epoch) ^ place)
    for i in range(len(items) - 1, 0, -1):
        j = shift_right(mix(state), 1) % (i + 1)
        state = wrapping_add(state, GAMMA)
        items[i], items[j] = items[j], items[i]
