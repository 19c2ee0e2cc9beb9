"""Blocks in memory, checked and ready to decode. Each layout has a subclass that loads them."""

import abc
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import pool
from shardsmith.layouts.blocks import IndexedBlocks, Ints
from shardsmith.records.decode import PADDING, Column, MalformedRecord

RowIndex = NDArray[Any] | list[int] | slice  # any NumPy index into the fetched rows
Buffer = NDArray[np.uint8]

_ALL = slice(None)


class RowDecoder(Protocol):
    """The part of a layout that decodes rows in memory."""

    @property
    def address_bytes(self) -> int: ...

    def decode(self, data: Buffer, addresses: Ints) -> list[list[Column]]: ...

    def to_arrow(self, decoded: list[list[Column]]) -> list[pa.Array]: ...


class FetchedBlocks(abc.ABC):
    """Some blocks, end to end in one buffer. Threads may `read` different ones at once."""

    def __init__(
        self, blocks: IndexedBlocks, chosen: Ints, decoder: RowDecoder, sizes: Ints, spare: Buffer | None
    ) -> None:
        """Each block takes its `sizes` in the buffer. The buffer `spare` is reused if it is large enough."""
        self.blocks, self.chosen, self._decoder = blocks, chosen, decoder
        self._byte_at = np.concatenate([[0], np.cumsum(sizes)])
        self._record_at = np.concatenate([[0], np.cumsum(blocks.records[chosen])])
        size = int(self._byte_at[-1]) + PADDING
        self.data = spare if spare is not None and len(spare) >= size else self._allocate(size + size // 16)
        self.starts = pool.empty((int(self._record_at[-1]),), np.int64)  # the address of each row, for the layout
        self.unread = np.arange(len(chosen))  # the places of the blocks that `read` must load
        self._work_bytes = size

    @staticmethod
    def _allocate(size: int) -> NDArray[np.uint8]:
        return np.empty(size, np.uint8)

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
            return self._decoder.decode(self.data, self._addresses(rows))
        except MalformedRecord as error:
            [block], [row] = self.origins(np.arange(len(self.starts))[rows][[error.row]])
            raise self.blocks.damaged(block, row, str(error)) from None

    def _addresses(self, rows: RowIndex) -> Ints:
        addresses: Ints = self.starts[rows]
        return addresses

    def extents(self, rows: Ints) -> tuple[Ints, Ints]:
        """Returns where these rows start in `data`, and their sizes. A copy of those bytes decodes as they do."""
        if (size := self._decoder.address_bytes) > 1:
            return rows * size, np.full(len(rows), size)
        return self.starts[rows], np.diff(self.starts, append=self._byte_at[-1])[rows]

    def stored(self, rows: RowIndex = _ALL) -> list[pa.Array]:
        """Returns the stored values of the layout's wanted features."""
        return self._decoder.to_arrow(self.decode(rows))
