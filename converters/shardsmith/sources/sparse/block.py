"""The piece and block types that all sparse formats share."""

import abc
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.discovery.pieces import Piece
from shardsmith.parsing.rejects import RawBlock, RowFault
from shardsmith.schema.inference import InputReader
from shardsmith.schema.labels import RawLabels
from shardsmith.sources.sparse.sparse_rows import CsrRows

FEATURES, FIELDS, QID, WEIGHT = "features", "fields", "qid", "weight"

_BLOCK_ENTRIES = 1 << 21
_BLOCK_ROWS = 1 << 16


@dataclass
class SparseBlock(RawBlock):
    """Sparse rows as they were read from a file: unsorted, unchecked, and with their raw labels."""

    features: dict[str, CsrRows]
    labels: RawLabels
    qid: pa.Array | None = None
    problems: list[RowFault] = field(default_factory=list)
    weights: NDArray[np.float32] | None = None  # of the rows; None where all are 1
    leading: NDArray[np.int64] | None = None  # each row's first index if that can be a label with a weight, or else -1


@dataclass(frozen=True, kw_only=True)
class SparsePiece(Piece, abc.ABC):
    """A piece of sparse input. Each format has a subclass that reads it."""

    names: tuple[str, ...] = (FEATURES,)
    width: int = 0  # that the input declares

    def variant(self) -> object:
        return super().variant(), self.names, self.width

    @abc.abstractmethod
    def blocks(self, reader: InputReader) -> Iterator[SparseBlock]:
        """Yields all rows in blocks. If the piece has no digest yet, it then records one in the reader."""

    def numbered(
        self, parts: Iterable[dict[str, CsrRows]], targets: Any, total: int, reader: InputReader, **places: str
    ) -> Iterator[SparseBlock]:
        """Makes blocks for a format that has row numbers instead of lines. `targets(count)` returns the next labels."""
        row = self.start + 1
        for features in parts:
            count = len(next(iter(features.values())))
            values = targets(count).reshape(count, -1) if targets else None
            found = RawLabels.none(count) if values is None else RawLabels.of_numbers(values, reader.summary)
            input_bytes = self.input_bytes * count // total
            yield SparseBlock(features, found, places=places, line=row.__add__, input_bytes=input_bytes)
            row += count


def cuts(ends: np.ndarray[tuple[int, ...], np.dtype[np.integer]]) -> Iterator[slice]:
    """Divides rows, given by the bounds of their entries, into slices that are large enough to process efficiently."""
    start = 0
    while start < len(ends) - 1:
        stop = int(ends.searchsorted(int(ends[start]) + _BLOCK_ENTRIES, "right")) - 1
        yield slice(start, stop := min(max(stop, start + 1), start + _BLOCK_ROWS, len(ends) - 1))
        start = stop
