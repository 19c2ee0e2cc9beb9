"""What the formats of tables yield: blocks of named columns that do not have the schema's types yet."""

import bisect
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np
import pyarrow as pa

from shardsmith.discovery.pieces import Piece
from shardsmith.kernels import arrays
from shardsmith.kernels.spans import Spans
from shardsmith.options.paths import shown
from shardsmith.parsing.rejects import RawBlock
from shardsmith.parsing.typed import RawColumn, UntypedText
from shardsmith.values import tensors

BLOCK_BYTES = 8 << 20
BLOCK_CELLS = 2 << 20
BLOCK_ROWS = 1 << 16
SAMPLE_BYTES = 256 << 10

Partition = tuple[tuple[str, str | None], ...]  # the names and values of the columns that a file's folders give


@dataclass
class ColumnBlock(RawBlock):
    """Named columns that do not have the schema's types yet."""

    columns: dict[str, RawColumn]
    length: int
    gaps: Iterable[int] = ()  # the lines of skipped rows whose cells are all empty

    def keep_private(self, shown: Iterable[str]) -> None:
        """Lets rejects show only these columns. Of a line that could not be read as columns, they show nothing."""
        self.record = functools.partial(describe_row, {name: self.columns[name] for name in shown})
        self.rejects = [replace(reject, value=None, record=None) for reject in self.rejects]

    def parts(self, bounds: Sequence[int]) -> Iterator["ColumnBlock"]:
        """Yields the rows from each bound to the next, with the lines that were left out among them."""
        starts, gaps = [self.line(row) for row in bounds[1:-1]], list(self.gaps)
        for number, (start, end) in enumerate(itertools.pairwise(bounds)):
            yield ColumnBlock(
                {name: _slice(column, start, end) for name, column in self.columns.items()},
                end - start,
                line=lambda row, start=start: self.line(start + row),  # type: ignore[misc]
                record=lambda row, start=start: self.record(start + row),  # type: ignore[misc]
                rejects=[each for each in self.rejects if bisect.bisect(starts, each.line) == number],
                gaps=[line for line in gaps if bisect.bisect(starts, line) == number],
                skipped=0 if start else self.skipped,
                input_bytes=self.input_bytes * end // self.length - self.input_bytes * start // self.length,
            )


def _slice(column: RawColumn, start: int, end: int) -> RawColumn:
    if isinstance(column, Spans):
        return column[start:end]
    if isinstance(column, UntypedText):
        return UntypedText(_slice(column.array, start, end))
    return pa.concat_arrays([column[start:end]])  # a copy, so that a list has only its own items


@dataclass(frozen=True, kw_only=True)
class ColumnPiece(Piece):
    """A piece whose records are named columns."""

    names: tuple[str, ...] | None = None  # of its columns, unless each record names its own
    exclude: tuple[str, ...]
    nulls: tuple[str, ...] = ()
    partition: Partition = ()
    is_last: bool = True  # of its input

    def blocks(self, size: int) -> Iterator[ColumnBlock]:
        """Yields its rows, about `size` bytes at a time. A block is valid only until the next one is requested."""
        raise NotImplementedError

    def divide(self, bounds: Sequence[int]) -> list[Self]:
        return marking_last(super().divide(bounds))

    @property
    def place(self) -> str:
        """How messages name its input."""
        return shown(self.input.path)

    @property
    def known_columns(self) -> int:
        return len(self.names or ())

    @property
    def delimiter(self) -> str:
        return ""

    @property
    def column_names(self) -> tuple[str, ...]:
        """Its `names`, and those of its partition."""
        return (*(self.names or ()), *dict(self.partition)) if self.partition else self.names or ()

    def identity(self) -> list[object]:
        parts = [*super().identity(), self.names, self.exclude, self.nulls]
        return [*parts, self.partition] if self.partition else parts

    @property
    def declares_features(self) -> bool:
        return bool(self.names)

    def variant(self) -> object:
        return super().variant(), self.names, self.delimiter, *dict(self.partition)


P = TypeVar("P", bound=ColumnPiece)


def marking_last(pieces: Sequence[P]) -> list[P]:
    """Returns all pieces of one input, of which only the last has `is_last`."""
    return [*(piece.replace(is_last=False) for piece in pieces[:-1]), *pieces[-1:]]


def rows_per_block(columns: int) -> int:
    return max(1, min(BLOCK_ROWS, BLOCK_CELLS // max(columns, 1)))


@functools.lru_cache(16)
def overhead(names: tuple[str, ...]) -> int:
    """Returns about how many bytes a record takes beyond its values."""
    return 19 + sum(len(name) + 9 for name in names)


def of_arrays(columns: dict[str, pa.Array | UntypedText], length: int, first: int, input_bytes: int) -> ColumnBlock:
    """Makes a block of rows that have neither lines nor text of their own. They are counted from `first`."""
    record = functools.partial(describe_row, columns)
    return ColumnBlock(dict(columns), length, line=first.__add__, record=record, input_bytes=input_bytes)


def repeated(text: str | None, length: int) -> RawColumn:
    """Returns the column that a partition folder stands for."""
    return UntypedText(arrays.from_strings([text], "surrogateescape").take(arrays.from_ints(np.zeros(length))))


def describe_row(columns: Mapping[str, RawColumn], row: int) -> str:
    return ", ".join(f"{name}={tensors.cell_text(column, row)}" for name, column in columns.items())
