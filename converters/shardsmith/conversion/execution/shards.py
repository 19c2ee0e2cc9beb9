"""Writes framed records into shards of bounded size, each with its index."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from shardsmith.kernels import arrays
from shardsmith.layouts.base import Encoded, PackedBlocks
from shardsmith.layouts.catalog import DEFAULT_LAYOUT, LAYOUTS
from shardsmith.layouts.index import BLOCK_BYTES, LONG_MEMBER_BYTES, Index, Segments
from shardsmith.layouts.members import MemberCompressor, Members
from shardsmith.options.model import LayoutName
from shardsmith.records import framing
from shardsmith.records.streaming import LongRecord
from shardsmith.store.manifest import File, LargeFile, Shard
from shardsmith.store.staging import StagedFile, Staging

_SIZE, _RECORDS, _DIGEST = 1, 2, 3  # the places in a block's entry, which begins with its offset
_NO_SEGMENTS = np.zeros((3, 0), np.int64)


@dataclass(frozen=True)
class ShardOptions:
    """How large shards are, and how they are compressed and laid out."""

    shard_size: int  # before compression
    compression: str | None = None
    layout: LayoutName = DEFAULT_LAYOUT


class _HashOnlyFile:
    """Stands in for a staged file when the shard's bytes are already in a file, and only computes its name."""

    def __init__(self) -> None:
        self._hash, self._size = xxhash.xxh3_128(), 0

    def write(self, data: bytes | memoryview) -> None:
        self._hash.update(data)
        self._size += len(data)

    def finish(self) -> File:
        digest = self._hash.hexdigest()
        return File(path=f"shards/{digest}.tfrecord", bytes=self._size, hash=digest)

    def discard(self) -> None:
        pass


class _OpenShard:
    """One shard on its way to staging."""

    def __init__(self, staging: Staging, compression: str | None, keep: bool) -> None:
        self.staged = StagedFile(staging, "shards", "tfrecord.gz" if compression else None) if keep else _HashOnlyFile()
        self.compressor = MemberCompressor(self.staged.write) if compression else None
        self.size = 0

    def begin_block(self, member_bytes: int) -> None:
        if self.compressor:
            self.compressor.begin(member_bytes)

    def write(self, data: bytes | memoryview) -> None:
        (self.compressor or self.staged).write(data)
        self.size += len(data)


class ShardWriter:
    """Writes the records of one split into shards and their indexes.

    Where shards and blocks end depends on the records alone, not on how they arrive or are compressed.
    """

    def __init__(self, staging: Staging, options: ShardOptions, sequences: Sequence[str], *, keep: bool = True) -> None:
        """`sequences` names the features that can be long. Unless it is to `keep` them, it writes only indexes."""
        self._start = functools.partial(_OpenShard, staging, options.compression, keep)
        self._staging, self._shard_size, self._layout = staging, options.shard_size, LAYOUTS[options.layout]
        self._file: _OpenShard | None = None
        self._blocks: list[list[int]] = []
        self._long: dict[int, tuple[bytes, dict[str, NDArray[np.int64]]]] = {}  # by block, its stub and segments
        self._packed: list[tuple[int, NDArray[np.int64]]] = []  # by packed block, its variable bytes and its columns
        self._lengths = {name: [np.zeros(0, np.int32)] for name in sequences}
        self._key_hashes: list[NDArray[np.int64]] | None = []  # None once a record has come without one
        self._shards: list[Shard] = []

    def expect(self, lengths: Mapping[str, NDArray[np.int32]]) -> None:
        """Takes the lengths of the sequences in the next records."""
        for name, found in lengths.items():
            self._lengths[name].append(found)

    def expect_keys(self, hashes: NDArray[np.int64] | None) -> None:
        """Takes the hashes of the next records' split keys, if they have any."""
        if hashes is None:
            self._key_hashes = None
        elif self._key_hashes is not None:
            self._key_hashes.append(hashes)

    def put(self, part: Encoded) -> None:
        """Writes whatever a layout has encoded."""
        if isinstance(part, PackedBlocks):
            self._write_packed(part)
        elif isinstance(part, LongRecord):
            self.write_long(part)
        else:
            self.write(*part)

    def write(self, data: NDArray[np.uint8], ends: NDArray[np.int64]) -> None:
        at = 0
        while len(ends):
            self._file = self._file or self._start()
            count = _fitting(ends, at, self._file.size, self._shard_size)
            if count:
                self._fill_blocks(self._file, data, at, ends[:count])
                at, ends = int(ends[count - 1]), ends[count:]
            if len(ends):
                self._close()

    def write_long(self, record: LongRecord) -> None:
        file = self._with_room(record.size)
        offset = file.size
        file.begin_block(LONG_MEMBER_BYTES)
        footer, segments = record.write(file.write)
        for found in segments.values():
            found[0] += offset
        self._long[len(self._blocks)] = record.stub, segments
        digest = framing.chain(np.frombuffer(footer, np.uint8), np.array([len(footer)]), 0)
        self._blocks.append([offset, record.size, 1, digest])

    def finish(self) -> list[Shard]:
        self._close()
        return self._shards

    def discard(self) -> None:
        if self._file:
            self._file.staged.discard()

    def _with_room(self, size: int) -> _OpenShard:
        if self._file and self._file.size + size > self._shard_size:
            self._close()
        self._file = self._file or self._start()
        return self._file

    def _write_packed(self, blocks: PackedBlocks) -> None:
        bounds, done = [0, *blocks.ends.tolist()], 0
        while done < len(blocks.ends):
            at = bounds[done]
            file = self._with_room(bounds[done + 1] - at)
            # Each compressed block begins a member. Others are written together, which spares threads the GIL.
            stop = done + (1 if file.compressor else _fitting(blocks.ends[done:], at, file.size, self._shard_size))
            for i in range(done, stop):
                offset, size = file.size + bounds[i] - at, bounds[i + 1] - bounds[i]
                self._blocks.append([offset, size, int(blocks.rows[i]), int(blocks.digests[i])])
                self._packed.append((int(blocks.variable_bytes[i]), blocks.columns[i]))
            file.begin_block(BLOCK_BYTES)
            file.write(blocks.data[at : bounds[stop]].data)
            done = stop

    def _fill_blocks(self, file: _OpenShard, data: NDArray[np.uint8], at: int, ends: NDArray[np.int64]) -> None:
        while len(ends):
            is_open = self._blocks and len(self._blocks) - 1 not in self._long
            if not is_open or not (count := _fitting(ends, at, self._blocks[-1][_SIZE], BLOCK_BYTES)):
                self._blocks.append([file.size, 0, 0, 0])
                file.begin_block(BLOCK_BYTES)
                continue
            block, end = self._blocks[-1], int(ends[count - 1])
            block[_SIZE] += end - at
            block[_RECORDS] += count
            block[_DIGEST] = framing.chain(data, ends[:count], block[_DIGEST])
            file.write(data[at:end].data)
            at, ends = end, ends[count:]

    def _close(self) -> None:
        if self._file:
            index = self._take_index(self._file.compressor.finish() if self._file.compressor else None)
            counts = {"records": int(index.records.sum()), "unpacked_bytes": self._file.size if index.members else None}
            file, self._file = self._file.staged.finish(), None
            files = {"index": self._stage(index), "key_hashes": self._stage_key_hashes(int(index.records.sum()))}
            self._shards.append(Shard(**file.model_dump(), **counts, **files))

    def _stage_key_hashes(self, count: int) -> LargeFile | None:
        if not self._key_hashes:
            return None
        own, rest = np.split(np.concatenate(self._key_hashes), [count])
        self._key_hashes = [rest]
        file = self._staging.add("index", own.astype("<i8", copy=False).tobytes(), "keys")
        return LargeFile(**file.model_dump())

    def _stage(self, index: Index) -> File:
        packed, self._packed = self._packed, []
        if packed:
            index = replace(index, variable=np.array([variable for variable, _ in packed]))
        data = self._layout.encode_index(index, [columns for _, columns in packed])
        return self._staging.add("index", data, self._layout.index_extension)

    def _take_index(self, members: Members | None) -> Index:
        offset, size, records, digest = np.array(self._blocks, np.int64).T
        long = [self._long.get(block, (b"", {})) for block in range(len(self._blocks))]
        self._blocks, self._long = [], {}
        if not self._lengths:
            return Index(offset, size, records, digest, members=members)
        lengths = {}
        for name, parts in self._lengths.items():
            lengths[name], rest = np.split(np.concatenate(parts), [records.sum()])
            self._lengths[name] = [rest]
        stubs = arrays.from_bytes([stub for stub, _ in long], pa.binary())
        segments = {name: Segments.of([found.get(name, _NO_SEGMENTS) for _, found in long]) for name in lengths}
        return Index(offset, size, records, digest, stubs, lengths, segments, members)


def _fitting(ends: NDArray[np.int64], at: int, used: int, limit: int) -> int:
    """Returns how many records from `at` fit. What is empty takes one of any size."""
    return max(int(ends.searchsorted(at + limit - used, "right")), int(used == 0))
