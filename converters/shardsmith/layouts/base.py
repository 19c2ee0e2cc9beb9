"""What every layout provides. Shards are written and read only through this interface."""

import abc
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.features.statistics import Statistics
from shardsmith.kernels import pool
from shardsmith.layouts.blocks import IndexedBlocks, Ints
from shardsmith.layouts.index import Index, IndexFile
from shardsmith.options.errors import DataError
from shardsmith.records import wire
from shardsmith.records.decode import PADDING, Column, MalformedRecord
from shardsmith.records.streaming import Items, LongRecord

Buffer = NDArray[np.uint8]
RowIndex = NDArray[Any] | list[int] | slice  # any NumPy index into some fetched rows

_ALL = slice(None)
ROW_OVERHEAD = 16  # bytes in a shuffle window for each row: its address, and its place in the order

# What the index says of one column in one packed block. `min` and `max` hold the bits of the column's own type.
COLUMN_ENTRY = np.dtype(
    [("start", "<u4"), ("size", "<u4"), ("crc", "<u4"), ("missing", "<u4"), ("min", "<i8"), ("max", "<i8")]
)


@dataclass(frozen=True)
class PackedBlocks:
    """Framed records, end to end, that each hold many rows, with what the index says of them."""

    data: NDArray[np.uint8]
    ends: NDArray[np.int64]
    rows: NDArray[np.int64]
    variable_bytes: NDArray[np.int64]  # the bytes of all strings, and 8 for each item of a list
    digests: NDArray[np.int64]
    columns: NDArray[np.int64]  # for each block and key, the four words of a COLUMN_ENTRY


FramedRecords = tuple[NDArray[np.uint8], NDArray[np.int64]]  # one buffer, and the end of each record in it
Encoded = FramedRecords | LongRecord | PackedBlocks


class RecordTooLong(DataError):
    """A row is larger than the layout can hold."""


class Layout(abc.ABC):
    """Encodes rows as the records of a block, and fetches and decodes them again. Threads may share one for reading.

    A block is a run of rows that is fetched and checked as a unit. Loading it gives each of its rows an address, which
    means something only to the layout, and `decode` takes addresses from any number of blocks in any order.

    Args:
        features: All features of a row, in the order in which they are written.
        wanted: The features to decode. The default is all of them.
        statistics: Those of each split, by feature.
    """

    index_extension: ClassVar[str]  # of its index files, which tells a shard's layout
    encoder_module: ClassVar[str]  # that has the kernels which write it
    has_row_records: ClassVar[bool]  # whether each record is one row, as other programs expect of a TFRecord file
    table_bytes: ClassVar[int]  # that decoding takes for each value, besides the batch itself
    task_growth: ClassVar[int] = 1  # a task may need this many times the input to fill a shard as with `rows`
    counted_row_overhead: ClassVar[int] = 0  # the part of ROW_OVERHEAD that `memory_sizes` includes

    def __init__(
        self,
        features: Sequence[Feature],
        wanted: Sequence[Feature] | None = None,
        statistics: Sequence[Mapping[str, Statistics]] = (),
    ) -> None:
        self.check_features(features)
        self.features, self.statistics = features, statistics
        self.wanted = features if wanted is None else wanted
        self.matrix_widths: Sequence[int] = ()

    def with_matrices(self, widths: Sequence[int]) -> Self:
        """Returns a layout that decodes its last wanted features in runs of these lengths, each as one `Column`.

        The features of a run must be single integers, or single float32 numbers. Its arrays are [row, feature].
        """
        layout = type(self)(self.features, self.wanted, self.statistics)
        layout.matrix_widths = widths
        return layout

    @staticmethod  # noqa: B027
    def check_features(features: Sequence[Feature]) -> None:
        """Refuses features that the layout cannot store."""

    @abc.abstractmethod
    def bind(self, columns: Sequence[pa.Array | Items], count: int) -> None:
        """Takes a column of `count` stored values for each feature, from which `encode` then draws rows.

        A row that is too long to hold in memory comes alone, with `Items` in place of a column.
        """

    @abc.abstractmethod
    def encode(self, rows: NDArray[np.int64], split: str = "") -> Iterator[Encoded]:
        """Yields the records of these rows, which ascend. Each part is valid only until the next one is taken.

        A layout may hold the last rows back, to put them in one block with the next rows of the same split.
        """

    def flush(self, split: str = "") -> Iterator[Encoded]:
        """Yields the rows of a split that were held back."""
        return iter(())

    @staticmethod
    @abc.abstractmethod
    def encode_index(index: Index, columns: Sequence[Ints]) -> bytes:
        """Returns the file of a shard's index. `columns` are those of each packed block in the shard."""

    @staticmethod
    @abc.abstractmethod
    def read_index(file: IndexFile) -> Index: ...

    @staticmethod
    @abc.abstractmethod
    def held_bytes(blocks: IndexedBlocks) -> Ints:
        """Returns the most memory that each block takes once it is fetched. A long record counts as its stub."""

    @abc.abstractmethod
    def memory_sizes(self, blocks: IndexedBlocks) -> Ints:
        """Returns about how much memory each block takes in a shuffle window, if all features are read."""

    def window_sizes(self, blocks: IndexedBlocks, window_bytes: int) -> Ints:
        """Returns how much of a shuffle window of this size each block fills, whichever features are read."""
        return self.memory_sizes(blocks)

    @abc.abstractmethod
    def mean_row_bytes(self, blocks: IndexedBlocks) -> int:
        """Returns how many bytes decoding a row may copy, on average."""

    def column_entries(self, blocks: IndexedBlocks) -> Iterator[NDArray[Any]] | None:
        """Yields for each shard a COLUMN_ENTRY for each block and wanted key. It is None if the index has none.

        A key that the shard lacks has no bytes, and is missing in every row.
        """
        return None

    @abc.abstractmethod
    def reserve(self, blocks: IndexedBlocks, chosen: Ints, spare: Buffer | None, *, whole: bool) -> "FetchedBlocks":
        """Makes room for some blocks, in `spare` if they fit. Unless `whole`, a long record is only its stub."""

    @abc.abstractmethod
    def tf_parse(self, tf: Any, records: Any, specs: Mapping[str, Any], absent: Collection[str]) -> Any:
        """Does what `tf.io.parse_example` does, for the rows in some records. Shards may lack the `absent` features."""

    @abc.abstractmethod
    def decode(self, data: NDArray[np.uint8], addresses: NDArray[np.int64]) -> list[list[Column]]:
        """Returns the columns of each wanted feature, one for each of its keys, or raises `MalformedRecord`."""

    def _by_feature(self, columns: Iterable[Column]) -> list[list[Column]]:
        """Divides the decoded columns among the features, and then gives each matrix a list of its own."""
        rest, singles = iter(columns), self.wanted[: len(self.wanted) - sum(self.matrix_widths)]
        by_feature = [[next(rest) for _ in feature.keys] for feature in singles]
        return by_feature + [[matrix] for matrix in rest]

    @property
    def address_bytes(self) -> int:
        """The bytes of the buffer that an address counts in. If they are more than 1, every row takes that many."""
        return 1

    def to_arrow(self, decoded: list[list[Column]]) -> list[pa.Array]:
        """Turns the result of `decode` into the stored values of each wanted feature."""
        return [f.from_columns([c.to_arrow() for c in own]) for f, own in zip(self.wanted, decoded, strict=True)]


class FetchedBlocks(abc.ABC):
    """Some blocks, end to end in one buffer. Threads may `read` different ones at once."""

    def __init__(self, blocks: IndexedBlocks, chosen: Ints, layout: Layout, sizes: Ints, spare: Buffer | None) -> None:
        """Each block takes its `sizes` in the buffer. The buffer `spare` is reused if it is large enough."""
        self.blocks, self.chosen, self._layout = blocks, chosen, layout
        self._byte_at = np.concatenate([[0], np.cumsum(sizes)])
        self._record_at = np.concatenate([[0], np.cumsum(blocks.records[chosen])])
        size = int(self._byte_at[-1]) + PADDING
        self.data = spare if spare is not None and len(spare) >= size else pool.empty((size + size // 16,), np.uint8)
        self.starts = pool.empty((int(self._record_at[-1]),), np.int64)  # the address of each row, for the layout
        self.unread = np.arange(len(chosen))  # the places of the blocks that `read` must load
        self._work_bytes = size

    @abc.abstractmethod
    def read(self, places: Ints) -> None:
        """Loads and checks the blocks at these places."""

    def parts(self, size: int) -> list[Ints]:
        """Returns arguments for `read` of about `size` bytes each, that go through each shard in order."""
        places = self.unread[np.argsort(self.chosen[self.unread])]
        count = min(-(-self._work_bytes // size), len(places))
        return list(np.array_split(places, count)) if count else []

    def origins(self, rows: Ints) -> tuple[Ints, Ints]:
        """Returns the block of each of these fetched rows, and its number within that block."""
        places = self._record_at.searchsorted(rows, "right") - 1
        return self.chosen[places], rows - self._record_at[places]

    def numbers(self, rows: Ints) -> Ints:
        """Returns the numbers that these fetched rows have among the rows of all blocks."""
        blocks, within = self.origins(rows)
        numbers: Ints = self.blocks.first[blocks] + within
        return numbers

    def decode(self, rows: RowIndex = _ALL) -> list[list[Column]]:
        """Returns the columns of the layout's wanted features."""
        try:
            return self._layout.decode(self.data, self._addresses(rows))
        except MalformedRecord as error:
            [block], [row] = self.origins(np.arange(len(self.starts))[rows][[error.row]])
            raise self.blocks.damaged(block, row, str(error)) from None

    def _addresses(self, rows: RowIndex) -> Ints:
        addresses: Ints = self.starts[rows]
        return addresses

    def extents(self, rows: Ints) -> tuple[Ints, Ints]:
        """Returns where these rows start in `data`, and their sizes. A copy of those bytes decodes as they do."""
        if (size := self._layout.address_bytes) > 1:
            return rows * size, np.full(len(rows), size)
        return self.starts[rows], np.diff(self.starts, append=self._byte_at[-1])[rows]

    def stored(self, rows: RowIndex = _ALL) -> list[pa.Array]:
        """Returns the stored values of the layout's wanted features."""
        return self._layout.to_arrow(self.decode(rows))


def encoded_bytes(part: Encoded) -> int:
    """Returns the bytes that it takes in a shard."""
    if isinstance(part, tuple):
        return int(part[1][-1])
    return len(part.data) if isinstance(part, PackedBlocks) else part.size


def keys_of(features: Iterable[Feature]) -> list[wire.Key]:
    return [key for feature in features for key in feature.keys]
