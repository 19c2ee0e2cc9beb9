"""Decides where blocks end, and holds the rows that do not fill one yet."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import arrays
from shardsmith.layouts.base import PackedBlock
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

    def add(self, columns: pa.RecordBatch, batch: ColumnBatch, rows: NDArray[np.int64]) -> Iterator[PackedBlock]:
        """Yields the blocks that these rows complete. `batch` is made of `columns`."""
        bounds, done = np.concatenate([[0], np.cumsum(batch.variable_bytes[rows])]), 0
        while done < len(rows):
            fitting = int(bounds.searchsorted(bounds[done] + self._most_bytes - self._bytes, "right")) - 1
            stop = max(min(fitting, done + self._most_rows - self._rows), done + (not self._rows))
            if stop < len(rows) and not self._rows:
                yield self._encoder.encode(batch, rows[done:stop])
            else:
                self._waiting.append(_selected(columns, rows[done:stop]))
                self._rows, self._bytes = self._rows + stop - done, self._bytes + int(bounds[stop] - bounds[done])
                if stop < len(rows):
                    yield from self.flush()
                else:  # rows that wait are copied, or they would keep their whole batch in memory
                    kept = len(self._waiting) - 1 if len(self._waiting) <= _MAX_WAITING else 0
                    self._waiting[kept:] = [pa.concat_batches([*self._waiting[kept:], columns.slice(0, 0)])]
            done = stop

    def flush(self) -> Iterator[PackedBlock]:
        """Yields the rows that wait as a block, if there are any."""
        if self._rows:
            columns, count = pa.concat_batches(self._waiting), self._rows
            self._waiting, self._rows, self._bytes = [], 0, 0
            yield self._encoder.encode(ColumnBatch(self._encoder, columns.columns, count), np.arange(count))


def _selected(columns: pa.RecordBatch, rows: NDArray[np.int64]) -> pa.RecordBatch:
    """Arrow takes the items of lists one by one, so consecutive rows are a slice."""
    if len(rows) and (np.diff(rows) == 1).all():
        return columns.slice(rows[0], len(rows))
    return columns.take(arrays.from_ints(rows))
