"""What the formats of tables yield: blocks of named columns that do not have the schema's types yet."""

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow as pa

from shardsmith.parsing.typed import RawColumn, UntypedText, cell_text
from shardsmith.sources.base import Piece, RawBlock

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


@dataclass(frozen=True, kw_only=True)
class ColumnPiece(Piece):
    """A piece whose records are named columns."""

    names: tuple[str, ...] | None = None  # of its columns, unless each record names its own
    exclude: tuple[str, ...]
    nulls: tuple[str, ...] = ()
    partition: Partition = ()

    @property
    def delimiter(self) -> str:
        return ""

    @property
    def column_names(self) -> tuple[str, ...]:
        """Its `names`, and those of its partition."""
        return (*(self.names or ()), *dict(self.partition)) if self.partition else self.names or ()

    def identity(self) -> list[object]:
        return [*super().identity(), self.names, self.exclude, self.nulls, *[self.partition] * bool(self.partition)]

    @property
    def declares_features(self) -> bool:
        return bool(self.names)

    def variant(self) -> object:
        return super().variant(), self.names, self.delimiter, *dict(self.partition)


def rows_per_block(columns: int) -> int:
    return max(1, min(BLOCK_ROWS, BLOCK_CELLS // max(columns, 1)))


def overhead(names: tuple[str, ...]) -> int:
    """Returns about how many bytes a record takes beyond its values."""
    return 19 + sum(len(name) + 9 for name in names)


def of_arrays(columns: dict[str, pa.Array | UntypedText], length: int, first: int, input_bytes: int) -> ColumnBlock:
    """Makes a block of rows that have neither lines nor text of their own. They are counted from `first`."""

    def record(row: int) -> str:
        return ", ".join(f"{name}={cell_text(column, row)}" for name, column in columns.items())

    return ColumnBlock(dict(columns), length, line=first.__add__, record=record, input_bytes=input_bytes)
