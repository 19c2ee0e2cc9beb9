"""Decides where blocks end, and holds the rows that do not fill one yet."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import arrays
from shardsmith.kernels.jit import Ints, OutInts, kernel
from shardsmith.layouts.base import PackedBlocks
from shardsmith.layouts.packed.encode import BlockEncoder, ColumnBatch
from shardsmith.layouts.packed.row_format import MAX_VARIABLE_BYTES

# Small blocks let sorted data mix well. A wide table needs some rows in each to outweigh the names of its columns.
_MOST_ROWS, _LEAST_ROWS, _CELLS = 2048, 128, 1 << 17
_VARIABLE_BYTES, _VARIABLE_BYTES_PER_KEY = 256 << 10, 1 << 10
_MAX_WAITING = 16  # batches, each of which costs memory for every column


def most_rows(keys: int) -> int:
    """Returns how many rows a block can have."""
    return min(max(_CELLS // keys, _LEAST_ROWS), _MOST_ROWS)


class BlockCutter:
    """Cuts the rows of one split into blocks. Where those end depends on the rows alone, not on how they arrive."""

    def __init__(self, encoder: BlockEncoder) -> None:
        self._encoder = encoder
        self._most_rows = most_rows(len(encoder.keys))
        self._most_bytes = min(max(_VARIABLE_BYTES, _VARIABLE_BYTES_PER_KEY * len(encoder.keys)), MAX_VARIABLE_BYTES)
        self._waiting: list[pa.RecordBatch] = []
        self._rows = self._bytes = 0  # of those that wait

    def add(self, columns: pa.RecordBatch, batch: ColumnBatch, rows: NDArray[np.int64]) -> Iterator[PackedBlocks]:
        """Yields the blocks that these rows complete. `batch` is made of `columns`."""
        if len(rows) and (rows.min() < 0 or rows.max() >= batch.length):
            raise IndexError("rows must lie within the batch")
        bounds, sizes = arrays.pooled((2, len(rows) + 2), np.int64)
        limits = self._most_rows, self._most_bytes
        count = _cut(batch.variable_bytes, rows, *limits, self._rows, self._bytes, bounds, sizes)
        first = int(count > 0 and self._rows > 0)  # the first block that has no rows from earlier batches
        if first:
            self._waiting.append(_selected(columns, rows[: bounds[1]]))
            self._rows, self._bytes = self._rows + int(bounds[1]), int(sizes[0])
            yield from self.flush()
        if first < count:
            yield from self._encoder.encode(batch, rows, bounds[first : count + 1], sizes[first:count])
        if len(rest := rows[bounds[count] :]):
            self._rows, self._bytes = self._rows + len(rest), int(sizes[count])
            # Rows that wait are copied, or they would keep their whole batch in memory.
            kept = len(self._waiting) if len(self._waiting) < _MAX_WAITING else 0
            copied = [*self._waiting[kept:], _selected(columns, rest), columns.slice(0, 0)]
            self._waiting[kept:] = [pa.concat_batches(copied)]

    def flush(self) -> Iterator[PackedBlocks]:
        """Yields the rows that wait as a block, if there are any."""
        if self._rows:
            batch = ColumnBatch(self._encoder, pa.concat_batches(self._waiting).columns, self._rows)
            bounds, sizes = np.array([0, self._rows]), np.array([self._bytes])
            self._waiting, self._rows, self._bytes = [], 0, 0
            yield from self._encoder.encode(batch, np.arange(batch.length), bounds, sizes)


@kernel
def _cut(
    row_bytes: Ints, rows: Ints, most_rows: int, most_bytes: int, held: int, size: int, bounds: OutInts, sizes: OutInts
) -> int:
    """Returns how many blocks are complete. `held` rows of `size` variable bytes come before the given ones.

    It writes where each block starts among `rows`, and its variable bytes. That includes the incomplete one.
    """
    count = bounds[0] = 0
    for i in range(len(rows) + 1):
        own = row_bytes[rows[i]] if i < len(rows) else -size
        if held == most_rows or (held and size + own > most_bytes):
            sizes[count], bounds[count + 1] = size, i
            count, held, size = count + 1, 0, 0
        sizes[count] = size
        held, size = held + 1, size + own
    return count


def _selected(columns: pa.RecordBatch, rows: NDArray[np.int64]) -> pa.RecordBatch:
    """Arrow takes the items of lists one by one, so consecutive rows are a slice."""
    if len(rows) and rows[-1] - rows[0] == len(rows) - 1:
        return columns.slice(rows[0], len(rows))
    return columns.take(arrays.from_ints(rows))
