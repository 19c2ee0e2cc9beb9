"""Writes framed records into shards of bounded size, each with its index."""

import numpy as np
from numpy.typing import NDArray

from shardsmith.records import framing
from shardsmith.store.index import BLOCK_BYTES, Index
from shardsmith.store.manifest import Shard
from shardsmith.store.staging import StagedFile, Staging

_OFFSET, _SIZE, _RECORDS, _DIGEST = range(4)


class ShardWriter:
    """Where shards and blocks end depends on the records alone, not on how they arrive."""

    def __init__(self, staging: Staging, shard_size: int) -> None:
        self._staging, self._shard_size = staging, shard_size
        self._file: StagedFile | None = None
        self._blocks: list[list[int]] = []
        self._shards: list[Shard] = []

    def write(self, data: NDArray[np.uint8], ends: NDArray[np.int64]) -> None:
        at = 0
        while len(ends):
            self._file = self._file or StagedFile(self._staging, "shards")
            count = _fitting(ends, at, self._file.size, self._shard_size)
            if count:
                self._index(data, at, ends[:count], self._file.size)
                self._file.write(data[at : ends[count - 1]].data)
                at, ends = int(ends[count - 1]), ends[count:]
            if len(ends):
                self._close()

    def finish(self) -> list[Shard]:
        self._close()
        return self._shards

    def discard(self) -> None:
        if self._file:
            self._file.discard()

    def _index(self, data: NDArray[np.uint8], at: int, ends: NDArray[np.int64], offset: int) -> None:
        offset -= at
        while len(ends):
            if not self._blocks or not (count := _fitting(ends, at, self._blocks[-1][_SIZE], BLOCK_BYTES)):
                self._blocks.append([offset + at, 0, 0, 0])
                continue
            block, end = self._blocks[-1], int(ends[count - 1])
            block[_SIZE] += end - at
            block[_RECORDS] += count
            block[_DIGEST] = framing.chain(data, ends[:count], block[_DIGEST])
            at, ends = end, ends[count:]

    def _close(self) -> None:
        if self._file:
            file, self._file = self._file.finish(), None
            index = Index(*np.array(self._blocks, np.int64).T)
            self._blocks = []
            staged = self._staging.add("index", index.to_bytes())
            self._shards.append(Shard(**file.model_dump(), records=int(index.records.sum()), index=staged))


def _fitting(ends: NDArray[np.int64], at: int, used: int, limit: int) -> int:
    """Returns how many records from `at` fit. What is empty takes one of any size."""
    return max(int(ends.searchsorted(at + limit - used, "right")), int(used == 0))
