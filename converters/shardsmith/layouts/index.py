"""A shard's index: an Arrow IPC file with one row for each block of whole records. docs/format.md has its columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import arrays
from shardsmith.layouts.members import Members
from shardsmith.options.errors import DatasetError

BLOCK_BYTES = 256 * 1024
LONG_MEMBER_BYTES = 32 * 1024  # a long record is compressed in such parts, so that a window unpacks little else

_NUMBERS = ("offset", "size", "records", "digest")
_MEMBERS = ("plain", "packed")
_SEGMENTS = {"offsets": np.int64, "sizes": np.int32, "crcs": np.uint32}


@dataclass(frozen=True)
class Segments:
    """The parts of one feature in long records, each of which can be read and checked alone."""

    bounds: NDArray[Any]  # of each block's segments
    offsets: NDArray[np.int64]  # in the shard
    sizes: NDArray[np.int32]
    crcs: NDArray[np.uint32]

    @classmethod
    def of(cls, by_block: Sequence[NDArray[np.int64]]) -> "Segments":
        """Builds the segments from one array for each block, whose three rows are offsets, sizes and CRCs."""
        offsets, sizes, crcs = np.concatenate(by_block, axis=1)
        bounds = arrays.bounds_of(np.array([part.shape[1] for part in by_block]))
        return cls(bounds, offsets, sizes.astype(np.int32), crcs.astype(np.uint32))

    def of_block(self, block: int) -> NDArray[np.int64]:
        """Returns the numbers of a block's segments."""
        return np.arange(self.bounds[block], self.bounds[block + 1])

    @classmethod
    def joined(cls, parts: Sequence["Segments"]) -> "Segments":
        bounds = np.cumsum(np.concatenate([[0], *(np.diff(part.bounds) for part in parts)]))
        return cls(bounds, *(np.concatenate([getattr(part, name) for part in parts]) for name in _SEGMENTS))


@dataclass(frozen=True)
class Index:
    """The blocks of one shard. Offsets and sizes refer to the decompressed shard, except those in `members`."""

    offset: NDArray[np.int64]
    size: NDArray[np.int64]
    records: NDArray[np.int64]
    # Sound records in the wrong place pass their own CRCs. This CRC of their CRCs ties them to the block.
    digest: NDArray[np.int64]
    stubs: pa.Array | None = None  # a long record without its sequences; empty for any other block
    lengths: dict[str, NDArray[np.int32]] = field(default_factory=dict)  # by feature and record
    segments: dict[str, Segments] = field(default_factory=dict)
    members: Members | None = None  # of a compressed shard
    variable: NDArray[np.int64] | None = None  # of packed blocks: the bytes of their strings, and 8 for each list item
    key_count: int = 0  # of a packed shard that was read: the number of columns in each block

    @property
    def file_bytes(self) -> int:
        return int((self.members.packed if self.members else self.size).sum())

    def to_bytes(self) -> bytes:
        columns = {name: arrays.from_ints(getattr(self, name)) for name in _NUMBERS}
        if self.variable is not None:
            columns["variable"] = arrays.from_ints(self.variable)
        if self.members:
            columns |= {name: _lists(self.members.bounds, getattr(self.members, name)) for name in _MEMBERS}
        if self.stubs is not None:
            columns["stub"] = self.stubs
        for name, lengths in self.lengths.items():
            columns[f"{name}/lengths"] = _lists(arrays.bounds_of(self.records), lengths)
            for part in _SEGMENTS:
                columns[f"{name}/{part}"] = _lists(self.segments[name].bounds, getattr(self.segments[name], part))
        batch = pa.RecordBatch.from_arrays(list(columns.values()), names=list(columns))
        sink = pa.BufferOutputStream()
        with pa.ipc.new_file(sink, batch.schema) as writer:
            writer.write_batch(batch)
        return bytes(sink.getvalue())

    @classmethod
    def from_bytes(cls, data: bytes) -> "Index":
        batch = pa.ipc.open_file(data).get_batch(0)
        batch.validate(full=True)
        names = [name.removesuffix("/lengths") for name in batch.schema.names if name.endswith("/lengths")]
        offset, size, records, digest = (arrays.values(batch.column(name), np.int64) for name in _NUMBERS)
        stubs = batch.column("stub") if names else None
        lengths = {name: arrays.values(batch.column(f"{name}/lengths").values, np.int32) for name in names}
        segments = {
            name: Segments(
                arrays.offsets(batch.column(f"{name}/offsets")),
                *(arrays.values(batch.column(f"{name}/{part}").values, kind) for part, kind in _SEGMENTS.items()),
            )
            for name in names
        }
        members = None
        if "packed" in batch.schema.names:
            sizes = (arrays.values(batch.column(name).values, np.int32).copy() for name in _MEMBERS)
            members = Members(arrays.offsets(batch.column("packed")).copy(), *sizes)
        variable = arrays.values(batch.column("variable"), np.int64) if "variable" in batch.schema.names else None
        return cls(offset, size, records, digest, stubs, lengths, segments, members, variable)


class IndexFile(Protocol):
    """The file of a shard's index, of which a layout reads what it needs."""

    @property
    def size(self) -> int: ...

    def read(self) -> bytes:
        """Returns the whole file, checked against its hash."""

    def read_parts(self, offsets: NDArray[np.int64], size: int) -> NDArray[np.uint8]:
        """Returns parts of equal size end to end. The caller checks what they hold."""

    def damaged(self, problem: str) -> DatasetError: ...


def _lists(bounds: NDArray[np.int32], items: NDArray[Any]) -> pa.Array:
    return arrays.from_items(bounds, arrays.from_values(pa.from_numpy_dtype(items.dtype), items))
