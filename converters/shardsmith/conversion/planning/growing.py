"""Leaves out the last row of a text file while a program is still writing it."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from shardsmith.conversion.planning import missing_inputs
from shardsmith.conversion.provenance import InputRow
from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Piece, Scan
from shardsmith.options.paths import shown
from shardsmith.options.source import Source
from shardsmith.parsing import text
from shardsmith.parsing.text_rows import RowScanner
from shardsmith.parsing.tokenizer import BAD_QUOTE, START
from shardsmith.sources.kinds import Kind
from shardsmith.tables.cutting import TextPiece

# Is recorded as the change time of an input whose last row waits. No file has it, so the next run cuts the input again.
WAITING = -1

_STEP_BYTES = 1 << 20
_PADDING = b" \t\x1a"  # DOS ends a file with 1A


def cut(kind: Kind, input: Input, spec: Source, scan: Scan, rows: Sequence[InputRow]) -> Sequence[Piece]:
    """Cuts an input, whose published pieces are `rows`.

    If it ended in a line end then, and has grown and now does not, its last row waits. It is cut again without that
    row, which must have no say in the quotes or the checks either.
    """
    pieces = kind.cut(input, spec, scan)
    if not (rows and input.size > rows[0].size and pieces and isinstance(last := pieces[-1].innermost, TextPiece)):
        return pieces
    published_end = rows[-1].end
    if (
        _ends_line(last.file, last.end)
        or not _ends_line(last.file, published_end)
        or not missing_inputs.holds(pieces, rows)
    ):
        return pieces
    scan.notes.clear()
    pieces = kind.cut(input, spec, replace(scan, text_limit=_last_row_start(last, max(last.start, published_end))))
    scan.notes.append(
        f"Skipped the last row of {shown(input.path)}, which has no line end yet and may be incomplete. The next run "
        "stores it if the file is unchanged."
    )
    return [piece.replace(input=input._replace(ctime_ns=WAITING)) for piece in pieces]


@contextlib.contextmanager
def _opened_at(file: text.TextFile, offset: int) -> Iterator[text.ByteStream]:
    with file.undecoded(offset if file.can_seek else 0) as stream:
        if not file.can_seek:
            for _ in text.chunks(stream, offset):
                pass
        yield stream


def _read(file: text.TextFile, start: int, end: int) -> bytes:
    buffer = memoryview(bytearray(end - start))
    with _opened_at(file, start) as stream:
        return bytes(buffer[: text.fill(stream, buffer)])


def _ends_line(file: text.TextFile, end: int) -> bool:
    return _read(file, max(end - 256, 0), end).rstrip(_PADDING).endswith((b"\n", b"\r"))


def _last_row_start(piece: TextPiece, start: int) -> int:
    """Takes the start of any row in a file's last piece."""
    last, bad_quote, passed = start, None, start
    with _opened_at(piece.file, start) as stream:
        scanner = RowScanner(stream, piece.file.path, piece.syntax, size=_STEP_BYTES)
        for rows in scanner.rows(1, 1 << 14):
            starts = passed + (rows.notes[START] - rows.notes[START, 0]).astype(np.int64)
            last, passed = int(starts[-1]), start + scanner.offset
            if len(bad := starts[rows.cells == BAD_QUOTE]):
                bad_quote = int(bad[-1])
    # A row that stops inside a quoted cell with line ends is scanned as several, of which the first has a bad quote.
    if bad_quote is None or piece.end - bad_quote > _STEP_BYTES:
        return last
    return bad_quote if _read(piece.file, bad_quote, piece.end).count(b'"') % 2 else last
