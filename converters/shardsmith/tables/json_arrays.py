"""A JSON array of objects, which is read as JSON Lines by changing its white space and its commas on the way."""

import codecs
import contextlib
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shardsmith.discovery import files
from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Scan
from shardsmith.kernels.jit import OutBytes, OutInts, kernel
from shardsmith.options.errors import DataError, Error
from shardsmith.options.paths import shown
from shardsmith.options.table_source import TableSource
from shardsmith.parsing import text
from shardsmith.parsing.rows import RowScanner, TextRows
from shardsmith.parsing.text import TextFile
from shardsmith.tables import json_lines
from shardsmith.tables.block import ColumnPiece

START = re.compile(rb'\s*\[\s*(\{\s*["}]|\]\s*$)')  # of an array of objects, or of an empty one

_PLACE, _DEPTH, _LINE = range(3)  # the state of `_to_lines`
_BEFORE, _INSIDE, _IN_STRING, _ESCAPED, _AFTER = range(5)  # the values of `_PLACE`
_LF, _CR, _SPACE, _QUOTE, _COMMA, _BACKSLASH, _OPEN_LIST, _CLOSE_LIST, _OPEN_OBJECT, _CLOSE_OBJECT = b'\n\r ",\\[]{}'


@dataclass(frozen=True, kw_only=True)
class JsonArrayPiece(json_lines.JsonObjectsPiece):
    """A whole file. Its records are numbered from 1, because it may have them all on one line."""

    is_text = True

    file: TextFile

    def identity(self) -> list[object]:
        return [*super().identity(), self.file.encoding or "utf-8"]

    def rows(self, width: int, most: int, size: int) -> Iterator[tuple[TextRows, int]]:
        path = self.input.path
        with self.file.open() as stream:
            scanner = RowScanner(_LineStream(stream, path), path, json_lines.LINES, size=size)
            for rows in scanner.rows(width, most):
                yield rows, scanner.progress()
        self.input.check_unchanged()


class _LineStream:
    """Passes on a JSON array with each item on a line of its own, and without the brackets."""

    def __init__(self, stream: text.ByteStream, path: str) -> None:
        self._stream, self._path = stream, path
        self._state = np.array([_BEFORE, 0, 1])

    def readinto(self, buffer: memoryview, /) -> int:
        size = self._stream.readinto(buffer) or 0
        is_sound = _to_lines(np.frombuffer(buffer[:size], np.uint8), self._state)
        is_closed = self._state[_PLACE] == _AFTER
        if not is_sound or not (size or is_closed):
            problem = (
                "has other text after its end" if is_closed else "is cut short, or has a string that is not closed"
            )
            raise DataError(f"{shown(self._path)}:{self._state[_LINE]}: the JSON array {problem}. Write it again.")
        return size


@kernel
def _to_lines(data: OutBytes, state: OutInts) -> bool:
    """Replaces the commas between items with line feeds, and line ends and the outer brackets with spaces.

    Returns False at a line feed inside a string, or at text after the array. The items are checked when parsed.
    """
    place, depth = state[_PLACE], state[_DEPTH]
    is_sound = True
    for at in range(len(data)):
        byte = data[at]
        if place == _ESCAPED:
            place = _IN_STRING
        elif place == _IN_STRING:
            is_sound = byte != _LF
            place = _INSIDE if byte == _QUOTE else _ESCAPED if byte == _BACKSLASH else _IN_STRING
        elif byte == _LF or byte == _CR:
            state[_LINE] += int(byte == _LF)
            data[at] = _SPACE
        elif place == _AFTER:
            is_sound = byte <= _SPACE
        elif byte == _QUOTE:
            place = _IN_STRING
        elif byte == _OPEN_LIST or byte == _OPEN_OBJECT:
            depth += 1
            if place == _BEFORE:
                place, data[at] = _INSIDE, _SPACE
        elif byte == _CLOSE_LIST or byte == _CLOSE_OBJECT:
            depth -= 1
            if depth == 0:
                place, data[at] = _AFTER, _SPACE
        elif byte == _COMMA and depth == 1:
            data[at] = _LF
        if not is_sound:
            break
    state[_PLACE], state[_DEPTH] = place, depth
    return is_sound


def has_objects(path: str) -> bool:
    """Whether a file in UTF-8 begins as an array of objects does."""
    with contextlib.suppress(Error, OSError):  # a file that is skipped may be unreadable
        head = text.raw_head(path, 4096).removeprefix(codecs.BOM_UTF8)
        return b"{" in head and bool(START.match(head))
    return False


def pieces(input: Input, file: TextFile, spec: TableSource, scan: Scan) -> list[ColumnPiece]:
    if b"{" not in (head := file.head(1 << 16)):
        return []
    _LineStream(io.BytesIO(head), input.path).readinto(lines := memoryview(bytearray(len(head))))
    json_lines.check_head(bytes(lines), input.path, spec, scan.notes)
    piece = JsonArrayPiece(
        input=input,
        file=file,
        digest=files.scanned_digest(input.path, scan.report),
        estimated_bytes=input.size * (8 if file.compression else 1),
        input_bytes=input.size,
        nulls=spec.null,
        exclude=spec.exclude,
    )
    return [piece]
