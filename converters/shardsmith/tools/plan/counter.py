"""How often values occur, in bounded memory."""

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels import lexicon
from shardsmith.kernels.spans import Spans


class ValueCounter:
    """Counts exactly while there are up to `room` distinct values.

    Past that it keeps those with the lowest hashes. They are a fair sample of the distinct values, each with its true
    count, and each stands for `scale` values.
    """

    def __init__(self, room: int) -> None:
        self.total = 0
        self._room, self._highest = room, (1 << 64) - 1
        self._keys: list[NDArray[np.uint64]] = [np.zeros(0, np.uint64)]
        self._counts: list[NDArray[np.int64]] = [np.zeros(0, np.int64)]

    def add(self, values: NDArray[np.integer]) -> None:
        self.total += len(values)
        distinct, counts = np.unique(values, return_counts=True)
        starts = np.arange(0, 8 * len(distinct), 8, dtype=np.int32)
        keys = lexicon.hashes(Spans(distinct.astype(np.int64).view(np.uint8), starts, np.full_like(starts, 8)))
        is_kept = keys.view(np.uint64) <= self._highest
        self._keys.append(keys.view(np.uint64)[is_kept])
        self._counts.append(counts[is_kept])
        if sum(map(len, self._keys)) > 2 * self._room:
            self._merge()

    def _merge(self) -> None:
        keys, places = np.unique(np.concatenate(self._keys), return_inverse=True)
        counts = np.bincount(places, np.concatenate(self._counts), len(keys)).astype(np.int64)
        if len(keys) > self._room:
            self._highest = int(keys[self._room - 1])
        self._keys, self._counts = [keys[: self._room].copy()], [counts[: self._room].copy()]

    def result(self) -> tuple[NDArray[np.int64], float]:
        """Returns the counts, the highest first, and `scale`."""
        self._merge()
        return np.sort(self._counts[0])[::-1], (1 << 64) / (self._highest + 1)
