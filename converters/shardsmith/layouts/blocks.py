"""What a layout knows of the blocks that it fetches, and how it asks for their bytes."""

import abc
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels.spans import Spans
from shardsmith.layouts.index import Index, IndexFile, Segments
from shardsmith.options.errors import DatasetError

T = TypeVar("T")
Ints = NDArray[np.int64]


class IndexedBlocks(abc.ABC):
    """The blocks of some shards, numbered in their order. Offsets and sizes are those of decompressed shards.

    Args:
        indexes: The index of each shard.
        absent: For each shard, the features that were added after it was written.
        measured: The features whose `lengths` are wanted.
        is_local: Whether the shards are on a disk, where small reads are cheap.
    """

    held: Ints  # for each block, the result of its layout's `held_bytes`

    def __init__(
        self, indexes: Sequence[Index], absent: Sequence[Collection[str]], measured: Collection[str], *, is_local: bool
    ) -> None:
        self.absent, self.is_local = absent, is_local
        self.lacks_features = any(absent)
        self.is_compressed = any(index.members for index in indexes)
        self.key_counts = [index.key_count for index in indexes]
        self.shard = np.repeat(np.arange(len(indexes)), [len(index.size) for index in indexes])
        self.offset = np.concatenate([index.offset for index in indexes])
        self.size = np.concatenate([index.size for index in indexes])
        self.records = np.concatenate([index.records for index in indexes])
        self.digest = np.concatenate([index.digest for index in indexes])
        variable = [index.variable for index in indexes if index.variable is not None]
        self.variable = np.concatenate(variable) if variable else np.zeros(len(self), np.int64)
        self.first = np.concatenate([[0], np.cumsum(self.records)])  # the number of each block's first record
        self.lengths = {name: np.concatenate([index.lengths[name] for index in indexes]) for name in measured}
        self.segments = {name: Segments.joined([i.segments[name] for i in indexes]) for name in indexes[0].segments}
        nothing = np.zeros(len(self), np.int32)
        self.stubs = Spans(np.zeros(0, np.uint8), nothing, nothing)
        if self.segments:
            self.stubs = Spans.of(pa.concat_arrays([index.stubs for index in indexes]))
        self.is_long = self.stubs.sizes > 0
        self.column_places: dict[tuple[int, ...], NDArray[np.uint32]] = {}  # kept for a layout that fetches columns

    def __len__(self) -> int:
        return len(self.shard)

    def block_of(self, record: int) -> int:
        return int(self.first.searchsorted(record, "right")) - 1

    @abc.abstractmethod
    def read_ranges(
        self, blocks: Ints, offsets: Ints, sizes: Ints, out: NDArray[np.uint8], at: Ints, gap: int | None = None
    ) -> None:
        """Puts range i, which lies in `blocks[i]`, at `at[i]` in `out`. One request spans gaps of up to `gap` bytes."""

    @abc.abstractmethod
    def map_indexes(self, read: Callable[[int, IndexFile], T]) -> Iterator[T]:
        """Calls `read` with the number and the index file of each shard, for several at once in an object store."""

    @abc.abstractmethod
    def read_segments(self, name: str, numbers: Ints) -> tuple[NDArray[np.uint8], Ints]:
        """Returns some segments of a feature end to end, and their bounds."""

    @abc.abstractmethod
    def damaged(self, block: int, record: int, problem: str) -> DatasetError:
        """Returns the error for a record, which is counted from the start of its block."""
