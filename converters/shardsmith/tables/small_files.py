"""Reads many small delimited files as one block, since most of the cost of a block does not depend on its size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardsmith.parsing.text_rows import of_head
from shardsmith.parsing.tokenizer import START
from shardsmith.tables import block
from shardsmith.tables.block import ColumnBlock, ColumnPiece
from shardsmith.tables.delimited import DelimitedPiece

_FILE_BYTES = 256 << 10
_RUN_BYTES = 2 << 20


@dataclass(frozen=True)
class JoinedFiles:
    """One block with all rows of some files."""

    pieces: Sequence[ColumnPiece]
    block: ColumnBlock
    bounds: NDArray[np.int64]  # of the rows of each file


def runs(pieces: Sequence[ColumnPiece]) -> Iterator[range]:
    """Divides pieces into runs. Those of a longer run are small whole files that are written in the same way."""
    start, size, forms = 0, 0, list(map(_form, pieces))
    for at, piece in enumerate(pieces):
        size += piece.input_bytes
        if at + 1 == len(pieces) or not forms[at] or forms[at + 1] != forms[at] or size > _RUN_BYTES:
            yield range(start, at + 1)
            start, size = at + 1, 0


def _form(piece: ColumnPiece) -> object:
    if not isinstance(piece, DelimitedPiece) or piece.start or not piece.is_last or piece.input_bytes > _FILE_BYTES:
        return None
    if len(piece.names) == 1 or piece.lead_lines or piece.lead_rows != bool(piece.header):
        return None
    return piece.input.split, piece.syntax, piece.names, piece.header, piece.nulls, piece.exclude, piece.partition


def join(pieces: Sequence[DelimitedPiece]) -> JoinedFiles | None:
    """Takes a run. Returns None unless each file has records and nothing else below its header."""
    first, texts = pieces[0], [piece.contents() for piece in pieces]
    texts = [text if text.endswith((b"\n", b"\r")) else text + b"\n" for text in texts]
    whole, offsets = b"".join(texts), np.cumsum([0, *map(len, texts[:-1])])
    most = max(whole.count(b"\n"), whole.count(b"\r")) + 1
    if most * len(first.names) > 4 * block.BLOCK_CELLS:  # most lines are not rows
        return None
    rows = of_head(whole, first.input.path, first.syntax, len(first.names), most)
    tops = rows.notes[START].searchsorted(offsets)
    if len(rows) == most or tops[-1] == len(rows) or (rows.notes[START, tops] != offsets).any():
        return None  # line ends are mixed, or a quote is open at the end of a file
    is_record = np.ones(len(rows), np.bool_)
    is_record[tops] = not first.header
    bounds = np.append(tops, len(rows)) - first.lead_rows * np.arange(len(pieces) + 1)
    records = rows[is_record]
    found = first.block_of(records)
    if found.length < len(records) or not np.diff(bounds).all():
        return None

    def file_of(row: int) -> int:
        return int(bounds.searchsorted(row, "right")) - 1

    found.line = lambda row: records.line(row) - rows.line(int(tops[file_of(row)])) + 1
    found.path = lambda row: pieces[file_of(row)].input.path
    return JoinedFiles(pieces, found, bounds)
