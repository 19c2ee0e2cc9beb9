"""Records that have the schema's types."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import arrays
from shardsmith.parsing.rejects import Reject

if TYPE_CHECKING:
    from shardsmith.transforms.series import SeriesRows


@dataclass
class Batch:
    """Records with the schema's types, but for a class label and for words, which are still text."""

    columns: dict[str, pa.Array]
    length: int
    rejects: list[Reject] = field(default_factory=list)
    skipped: int = 0
    input_bytes: int = 0
    piece: int = 0  # the place of its piece among those that are being read
    pieces: NDArray[np.int64] | None = None  # or that of each record; they all have the split of `piece`
    kept: arrays.Mask | None = None  # the rows of its block that it holds, if it was made of a block
    line: Callable[[int], int] | None = None  # of a row of that block, until the next batch is taken
    series: "SeriesRows | None" = None  # with --lags, from which `LagHistory` makes the lists

    @classmethod
    def of(cls, columns: dict[str, pa.Array], kept: arrays.Mask, rejects: list[Reject], skipped: int) -> Self:
        """Keeps only some rows of the columns, and puts the rejects in the order of their lines."""
        if not kept.all():
            mask = arrays.from_values(pa.bool_(), kept)
            columns = {name: column.filter(mask) for name, column in columns.items()}
        rejects = sorted(rejects, key=lambda reject: reject.line)
        return cls(columns, int(np.count_nonzero(kept)), rejects, skipped, kept=kept)


def lines_of(rows: NDArray[np.int64], line: Callable[[int], int], *, are_distinct: bool = True) -> NDArray[np.int64]:
    """Returns the line of each row. If the rows are on consecutive lines, only a few need to be looked up."""
    if len(rows) and are_distinct:
        first, last = int(rows[0]), int(rows[-1])
        if line(last) - line(first) == last - first and line(min(first + 1, last)) > line(first):
            return rows + (line(first) - first)
    return np.fromiter(map(line, rows.tolist()), np.int64, len(rows))
