"""Cuts a text file into runs of whole rows, in one quick pass that also hashes them and checks the encoding.

A cut chosen by offset alone could fall inside quotes, where both sides would parse cleanly and be wrong.
Each cut depends only on the bytes before it, so appending to a file leaves its earlier pieces as they were.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xxhash
from numpy.typing import NDArray

from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Piece, Scan
from shardsmith.kernels.spans import Spans
from shardsmith.parsing import text
from shardsmith.parsing.text_rows import RowScanner, Syntax, TextRows


@dataclass(frozen=True, kw_only=True)
class TextPiece(Piece):
    """Rows of a text file. `start` and `end` count bytes."""

    is_text = True

    file: text.TextFile
    line: int
    syntax: Syntax
    lead_lines: int = 0  # the lines to skip at its start

    def identity(self) -> list[object]:
        file, syntax = self.file, self.syntax
        return [
            *super().identity(),
            *(file.path, file.compression, file.encoding, file.mark),
            self.line,
            *(syntax.delimiter, syntax.quotes, syntax.trim, syntax.escapes, syntax.tabs_as_spaces),
            self.lead_lines,
        ]

    def input_holds(self, ranges: Sequence[tuple[int, int, str]]) -> bool:
        return self.file.holds(ranges)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[text.ByteStream]:
        """Yields its text, which must be read to the end. Raises afterwards if that has changed since the cut."""
        hasher = xxhash.xxh3_128()
        with self.file.undecoded(self.start) as stream:
            yield self.file.decode(text.HashingStream(stream, hasher, self.end - self.start))
        if hasher.hexdigest() != self.digest:
            raise self.input.changed()

    def contents(self) -> bytes:
        with self._opened() as stream:
            return b"".join(map(bytes, text.chunks(stream, 3 * self.input_bytes)))  # a byte decodes to at most three

    def rows(self, width: int, most: int, size: int) -> Iterator[tuple[TextRows, int]]:
        """Yields the rows, up to `most` and about `size` bytes at a time, each time with the input bytes passed."""
        with self._opened() as stream, contextlib.ExitStack() as stack:
            if self.file.compression and self.input_bytes > size:
                stream = stack.enter_context(contextlib.closing(text.PrefetchingStream(stream, size)))
            size = min(size, self.input_bytes + 1)
            scanner = RowScanner(stream, self.file.path, self.syntax, size=size, line=self.line)
            scanner.skip_lines(self.lead_lines)
            for rows in scanner.rows(width, most):
                yield rows, scanner.progress()


def cut(
    input: Input,
    file: text.TextFile,
    syntax: Syntax,
    scan: Scan,
    growth: float = 1,
    lead: tuple[int, int] = (0, 0),
    see_rows: Callable[[TextRows], None] | None = None,
) -> list[TextPiece]:
    """Returns at least one piece. `growth` is the shard bytes per byte of text.

    `lead` is a number of lines and then a number of rows, all of which go into the first piece.
    """
    lead_lines, lead_rows = lead
    size = max(int(scan.estimated_bytes / growth), 1) if file.can_seek else sys.maxsize // 2
    checked = replace(file, encoding=file.encoding or "utf-8")  # this pass checks it, so the workers need not
    piece = TextPiece(input=input, file=checked, syntax=syntax, line=1, lead_lines=lead_lines)
    hasher = xxhash.xxh3_128()

    def ending_at(end: int) -> TextPiece:
        sizes = {"input_bytes": end - piece.start, "estimated_bytes": int((end - piece.start) * growth)}
        return piece.replace(end=end, digest=hasher.hexdigest(), **sizes)

    if not see_rows and checked.encoding == "utf-8" and len(file.top) < min(size, text.TOP_BYTES):
        hasher.update(file.top)
        return [ending_at(len(file.top))]

    def see(data: NDArray[np.uint8]) -> None:
        scan.report(len(data))
        hasher.update(data.data)

    cuts: list[TextPiece] = []
    with file.undecoded() as stream:
        scanner = RowScanner(stream, file.path, syntax, size=1 << 19)
        scanner.skip_lines(lead_lines, see)
        for _ in range(lead_rows):
            scanner.skip(1, see, see_rows)
        has_more = True
        while has_more:
            has_more = scanner.skip(size, see, see_rows)
            cuts.append(ending_at(scanner.offset))
            piece = piece.replace(start=scanner.offset, line=scanner.line, lead_lines=0)
            hasher.reset()
    return cuts


def header_repeats(header: Sequence[str], rows: NDArray[np.int64], column: Callable[[int], Spans]) -> list[int]:
    """Returns those of the rows that repeat the header, as they do in files that were joined end to end."""
    for place in range(1, len(header)):
        cells, name = column(place), header[place].encode()
        rows = rows[cells.sizes[rows] == len(name)]
        for i, byte in enumerate(name):
            if not len(rows):
                return []
            rows = rows[cells.data[cells.starts[rows] + i] == byte]
    # The first cell may follow a byte-order mark, and is then not unquoted.
    first = header[0].strip('"')
    texts = {row: column(0).item(row).decode("utf-8", "backslashreplace") for row in rows.tolist()}
    return [row for row, cell in texts.items() if cell.removeprefix("\ufeff").strip('"') == first]
