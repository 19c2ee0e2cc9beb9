"""Records that have the schema's types."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import arrays
from shardsmith.parsing.rejects import Reject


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

    @classmethod
    def of(cls, columns: dict[str, pa.Array], kept: arrays.Mask, rejects: list[Reject], skipped: int) -> Self:
        """Keeps only some rows of the columns, and puts the rejects in the order of their lines."""
        if not kept.all():
            mask = arrays.from_values(pa.bool_(), kept)
            columns = {name: column.filter(mask) for name, column in columns.items()}
        rejects = sorted(rejects, key=lambda reject: reject.line)
        return cls(columns, int(np.count_nonzero(kept)), rejects, skipped, kept=kept)
