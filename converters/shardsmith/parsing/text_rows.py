"""Runs the tokenizer over a stream, in a buffer that grows only for a row that does not fit."""

import functools
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels.span_table import SpanTable
from shardsmith.kernels.spans import Spans
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.parsing import text, tokenizer
from shardsmith.parsing.tokenizer import CELLS, END, FILLED, LINE, MAX_ROW, NO_BYTE, START

_SLACK = 256
_LF, _CR = b"\n\r"

LONE_RETURN = "a carriage return (\\r) inside the line was read as a line end"


@dataclass(frozen=True)
class Syntax:
    delimiter: str = "\n"  # which makes each line one cell
    quotes: bool = False
    trim: bool = False  # whether spaces around a cell are padding
    escapes: bool = False  # whether a backslash escapes a quote or a backslash in a quoted cell
    tabs_as_spaces: bool = False


@dataclass(frozen=True)
class TextRows:
    """Rows as they lie in the scanner's buffer, valid until it goes on."""

    data: NDArray[np.uint8]
    notes: NDArray[np.int32]  # [START..FILLED, row]
    starts: NDArray[np.int32]  # [row, cell]; junk where a row has too few cells
    sizes: NDArray[np.int32]
    first_line: int

    def __len__(self) -> int:
        return int(self.notes.shape[1])

    def __getitem__(self, rows: slice | NDArray[np.bool_]) -> "TextRows":
        return TextRows(self.data, self.notes[:, rows], self.starts[rows], self.sizes[rows], self.first_line)

    @property
    def cells(self) -> NDArray[np.int32]:
        return self.notes[CELLS]  # type: ignore[no-any-return]

    @property
    def empty(self) -> NDArray[np.bool_]:
        return (self.notes[FILLED] == 0) & (self.cells > 0)  # type: ignore[no-any-return]

    @property
    def whole(self) -> Spans:
        return Spans(self.data, self.notes[START], self.notes[END] - self.notes[START])

    def columns(self) -> list[Spans]:
        """Every row must have all its cells."""
        return SpanTable(self.data, self.starts, self.sizes).columns()

    def column(self, cell: int) -> Spans:
        """Views one column, in which a row with too few cells has junk."""
        return Spans(self.data, self.starts[:, cell], self.sizes[:, cell])

    def line(self, row: int) -> int:
        return self.first_line + int(self.notes[LINE, row])

    def raw(self, row: int) -> bytes:
        return self.data[self.notes[START, row] : self.notes[END, row]].tobytes()

    def text(self, row: int) -> str:
        return self.raw(row).decode("utf-8", "backslashreplace")

    @functools.cached_property
    def lone_returns(self) -> NDArray[np.bool_]:
        """The rows that end in a carriage return alone, unless that is the line end of all of them."""
        ends = self.notes[END]
        after, beyond = self.data[ends + 1], self.data[ends + 2]
        found: NDArray[np.bool_] = (self.data[ends] == _CR) & (after != _LF) & ((after != _CR) | (beyond != _LF))
        if not found.any():
            return found
        # The line feeds that pad the buffer make the end of a file look like CR LF, so the last rows do not count.
        start = self.notes[START, 0]
        has_feeds = (start > 0 and self.data[start - 1] == _LF) or not found[ends < ends[-1] - 1].all()
        return found if has_feeds else np.zeros_like(found)

    def cut_at(self, row: int) -> int | None:
        """If a lone carriage return has cut a row from its line, returns the row that ends in it."""
        if self.lone_returns[row]:
            return row
        if row and self.lone_returns[row - 1] and self.notes[END, row - 1] + 1 == self.notes[START, row]:
            return row - 1
        return None

    def cut_line(self, row: int) -> str | None:
        """Returns the text on both sides of such a carriage return."""
        if (first := self.cut_at(row)) is None:
            return None
        before, after = self.text(first), self.text(first + 1) if first + 1 < len(self) else ""
        return f"...{before[-30:]}\r{after}" if len(before) > 30 else f"{before}\r{after}"

    def values(self, row: int) -> list[bytes]:
        data, count = self.data.data, max(self.cells[row], 0)
        spans = zip(self.starts[row, :count].tolist(), self.sizes[row, :count].tolist(), strict=True)
        return [data[start : start + size].tobytes() for start, size in spans]


class RowScanner:
    """Finds the rows of a stream of UTF-8, and keeps count of its bytes and lines."""

    def __init__(self, stream: text.ByteStream, path: str, syntax: Syntax, *, size: int, line: int = 1) -> None:
        self.offset = 0  # in the stream, of the next row
        self.line = line
        self._stream, self._path, self._tabs_as_spaces = stream, path, syntax.tabs_as_spaces
        delimiter = syntax.delimiter.encode()
        quote = ord('"') if syntax.quotes else NO_BYTE
        packed = int.from_bytes(delimiter, "little")
        self._settings = np.array([packed, len(delimiter), quote, syntax.trim, syntax.escapes, 0])
        self._size = max(size, _SLACK)
        self._data = np.empty(0, np.uint8)
        self._at = self._end = self._reported = 0

    def rows(self, width: int, most: int) -> Iterator[TextRows]:
        """Yields all rows, up to `most` at a time, with the places of their first `width` cells."""
        notes = np.empty((FILLED + 1, most), np.int32)
        starts, sizes = np.empty((2, most, width), np.int32)
        while self._has_more():
            line = self.line
            if count := self._tokenize(self._end, notes, starts, sizes):
                yield TextRows(self._data, notes[:, :count], starts[:count], sizes[:count], line)
            if count < most:
                self._read(stuck=count == 0)

    def progress(self) -> int:
        """Returns the bytes that were passed since the last call."""
        passed, self._reported = self.offset - self._reported, self.offset
        return passed

    def skip(
        self, size: int, see: Callable[[NDArray[np.uint8]], None], see_rows: Callable[[TextRows], None] | None = None
    ) -> bool:
        """Goes on to the first row that starts `size` bytes on or later, and returns whether there is one.

        `see` gets all bytes on the way, and `see_rows` at least the last row and those that hold a quote.
        """
        goal = self.offset + size
        delimiter, delimiter_size, quote, trim, escapes, _ = self._settings.tolist()
        if see_rows or delimiter_size > 1 or trim or escapes:
            delimiter = NO_BYTE
        notes, no_cells = np.empty((FILLED + 1, 4096), np.int32), np.empty((4096, 0), np.int32)
        while self._has_more() and self.offset < goal:
            begin = self._at
            until = min(self._end, begin + goal - self.offset)
            self._advance(*tokenizer.skim(self._data, begin, until, quote, delimiter))
            line = self.line
            count = self._tokenize(until, notes, no_cells, no_cells)
            if see_rows:
                see_rows(TextRows(self._data, notes[:, :count], no_cells, no_cells, line))
            see(self._data[begin : self._at])
            if count < notes.shape[1] and self.offset < goal:
                self._read(stuck=self._at == begin)
        return self._has_more()

    def skip_lines(self, count: int, see: Callable[[NDArray[np.uint8]], None] = lambda _: None) -> None:
        """Passes over lines as they are, whatever quotes they hold."""
        quote, self._settings[tokenizer.QUOTE] = self._settings[tokenizer.QUOTE], NO_BYTE
        while count and self.skip(1, see):
            count -= 1
        self._settings[tokenizer.QUOTE] = quote

    def _has_more(self) -> bool:
        if self._at == self._end:
            self._read(stuck=False)
        return self._at < self._end

    def _tokenize(self, until: int, *tables: NDArray[np.int32]) -> int:
        count, at, lines = tokenizer.tokenize(self._data, self._at, until, self._end, self._settings, *tables)
        self._advance(at, lines)
        return count

    def _advance(self, at: int, lines: int) -> None:
        self.offset += at - self._at
        self.line += lines
        self._at = at

    def _read(self, *, stuck: bool) -> None:
        if self._settings[tokenizer.FINAL]:
            return
        rest = self._data[self._at : self._end]
        if stuck and len(rest) == self._size:
            if self._size > MAX_ROW:
                raise DataError(
                    f"{shown(self._path)}:{self.line}: the row is longer than the limit of {MAX_ROW >> 20} MiB. "
                    "Check that the file has line ends, and that it is a table."
                )
            self._size = min(4 * self._size, MAX_ROW + _SLACK)
        if len(self._data) < 2 * self._size:
            self._data = np.empty(2 * self._size + _SLACK, np.uint8)  # the second half takes undoubled cells
        self._data[: len(rest)] = rest
        self._at, self._end = 0, len(rest) + text.fill(self._stream, self._data[len(rest) : self._size].data)
        self._settings[tokenizer.FINAL] = self._end < self._size
        if self._tabs_as_spaces:
            np.putmask(self._data[: self._end], self._data[: self._end] == ord("\t"), ord(" "))
        self._data[self._end : self._end + 128] = ord("\n")


def of_file(file: text.TextFile, syntax: Syntax, width: int, most: int, skip: int = 0) -> Iterator[TextRows]:
    """Yields all rows of a file after its first `skip` lines, as `RowScanner.rows` does."""
    with file.open() as stream:
        scanner = RowScanner(stream, file.path, syntax, size=min(most << 7, 2 << 20))
        scanner.skip_lines(skip)
        yield from scanner.rows(width, most)


def of_head(head: bytes, path: str, syntax: Syntax, width: int, most: int) -> TextRows:
    """Returns the first rows of the start of a file."""
    return next(RowScanner(io.BytesIO(head), path, syntax, size=min(len(head) + 1, MAX_ROW + 1)).rows(width, most))
