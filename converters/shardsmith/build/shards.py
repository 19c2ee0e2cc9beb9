"""Writes framed records into shards of bounded size, each with its index."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.records import arrays, framing
from shardsmith.records.streaming import LongRecord
from shardsmith.store.index import BLOCK_BYTES, Index, Segments
from shardsmith.store.manifest import Shard
from shardsmith.store.staging import StagedFile, Staging

_OFFSET, _SIZE, _RECORDS, _DIGEST = range(4)
_NO_SEGMENTS = np.zeros((3, 0), np.int64)


class ShardWriter:
    """Where shards and blocks end depends on the records alone, not on how they arrive."""

    def __init__(self, staging: Staging, shard_size: int, sequences: Sequence[str]) -> None:
        """`sequences` names the features that can be long."""
        self._staging, self._shard_size = staging, shard_size
        self._file: StagedFile | None = None
        self._blocks: list[list[int]] = []
        self._long: dict[int, tuple[bytes, dict[str, NDArray[np.int64]]]] = {}  # by block, its stub and segments
        self._lengths = {name: [np.zeros(0, np.int32)] for name in sequences}
        self._shards: list[Shard] = []

    def expect(self, lengths: Mapping[str, NDArray[np.int32]]) -> None:
        """Takes the lengths of the sequences in the next records."""
        for name, found in lengths.items():
            self._lengths[name].append(found)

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

    def write_long(self, record: LongRecord, stub: bytes) -> None:
        if self._file and self._file.size + record.size > self._shard_size:
            self._close()
        self._file = self._file or StagedFile(self._staging, "shards")
        offset = self._file.size
        footer, segments = record.write(self._file.write)
        for found in segments.values():
            found[0] += offset
        self._long[len(self._blocks)] = stub, segments
        digest = framing.chain(np.frombuffer(footer, np.uint8), np.array([len(footer)]), 0)
        self._blocks.append([offset, record.size, 1, digest])

    def finish(self) -> list[Shard]:
        self._close()
        return self._shards

    def discard(self) -> None:
        if self._file:
            self._file.discard()

    def _index(self, data: NDArray[np.uint8], at: int, ends: NDArray[np.int64], offset: int) -> None:
        offset -= at
        while len(ends):
            is_open = self._blocks and len(self._blocks) - 1 not in self._long
            if not is_open or not (count := _fitting(ends, at, self._blocks[-1][_SIZE], BLOCK_BYTES)):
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
            index = self._take_index()
            staged = self._staging.add("index", index.to_bytes())
            self._shards.append(Shard(**file.model_dump(), records=int(index.records.sum()), index=staged))

    def _take_index(self) -> Index:
        offset, size, records, digest = np.array(self._blocks, np.int64).T
        long = [self._long.get(block, (b"", {})) for block in range(len(self._blocks))]
        self._blocks, self._long = [], {}
        if not self._lengths:
            return Index(offset, size, records, digest)
        lengths = {}
        for name, parts in self._lengths.items():
            lengths[name], rest = np.split(np.concatenate(parts), [records.sum()])
            self._lengths[name] = [rest]
        stubs = arrays.from_bytes([stub for stub, _ in long], pa.binary())
        segments = {name: Segments.of([found.get(name, _NO_SEGMENTS) for _, found in long]) for name in lengths}
        return Index(offset, size, records, digest, stubs, lengths, segments)


def _fitting(ends: NDArray[np.int64], at: int, used: int, limit: int) -> int:
    """Returns how many records from `at` fit. What is empty takes one of any size."""
    return max(int(ends.searchsorted(at + limit - used, "right")), int(used == 0))
