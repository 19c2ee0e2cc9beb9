"""Reads the tables that are held in memory and joined to the input: side tables and label lists."""

from collections.abc import Iterator, Sequence

from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Scan
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Note
from shardsmith.options.paths import shown
from shardsmith.options.table_source import TableSource
from shardsmith.tables import block
from shardsmith.tables.block import ColumnBlock, ColumnPiece

MAX_BYTES = 500_000_000  # both of the files after decompression, and of the columns in memory
MAX_ROWS = 10_000_000

_PIECE_BYTES = 1 << 30


def check_size(path: str, *, rows: int = 0, size: int = 0) -> None:
    if rows > MAX_ROWS or size > MAX_BYTES:
        raise DataError(
            f"{shown(path)} is past the limit of {MAX_ROWS:,} rows or {wording.size(MAX_BYTES)} for a side table or a "
            "label list, which is held in memory. Make it smaller, or join the tables before you convert them."
        )


def cut(inputs: Sequence[Input], spec: TableSource, notes: list[Note]) -> list[ColumnPiece]:
    """Returns the pieces of the files of one table. The options in `spec` are the caller's, and not the user's."""
    from shardsmith.tables import table_files  # with a reader for each format, which samples without a list do not need

    passed = 0

    def report(size: int) -> None:
        nonlocal passed
        check_size(spec.paths[0], size=(passed := passed + size))

    check_size(spec.paths[0], size=sum(input.size for input in inputs))
    scan = Scan(_PIECE_BYTES, report, notes)
    return [piece for input in inputs for piece in table_files.cut(input, spec, scan, implied=spec.model_fields_set)]


def blocks(pieces: Sequence[ColumnPiece]) -> Iterator[ColumnBlock]:
    rows = 0
    for piece in pieces:
        for found in piece.blocks(block.BLOCK_BYTES):
            check_size(piece.input.path, rows=(rows := rows + found.length))
            yield found
