"""A JSON array of objects, which is read as the JSON Lines that have the same objects."""

import codecs
import contextlib
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from shardsmith.discovery import files
from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Scan
from shardsmith.options.errors import DataError, Error
from shardsmith.options.paths import shown
from shardsmith.options.table_source import TableSource
from shardsmith.parsing import text
from shardsmith.parsing.rows import RowScanner, TextRows
from shardsmith.parsing.text import TextFile
from shardsmith.tables import json_lines
from shardsmith.tables.block import ColumnPiece

MAX_BYTES = 256 << 20

START = re.compile(rb'\s*\[\s*(\{\s*["}]|\]\s*$)')  # of an array of objects, or of an empty one

_OPENING = re.compile(r"\s*\[\s*", re.ASCII)
_AFTER_ITEM = re.compile(r"[ \t\r\n]*(?:,[ \t\r\n]*|(\]))")
_END = re.compile(r"[ \t\r\n]*\Z")
_HEAD_BYTES = 1 << 16


@dataclass(frozen=True, kw_only=True)
class JsonArrayPiece(json_lines.JsonObjectsPiece):
    """A whole file. Its records are numbered from 1, because it may have them all on one line."""

    is_text = True

    file: TextFile

    def identity(self) -> list[object]:
        return [*super().identity(), self.file.encoding]

    def rows(self, width: int, most: int, size: int) -> Iterator[tuple[TextRows, int]]:
        if len(document := self.file.whole(MAX_BYTES).decode("latin-1")) > MAX_BYTES:
            raise _too_large(self.input.path)
        self.input.check_unchanged()
        line = 1
        for lines, passed in _as_lines(document, size, self.input.path):
            scanner = RowScanner(io.BytesIO(lines), self.input.path, json_lines.LINES, size=size, line=line)
            for rows in scanner.rows(width, most):
                yield rows, self.input_bytes * passed // len(document)
                line, passed = line + len(rows), 0


def _as_lines(document: str, size: int, path: str) -> Iterator[tuple[bytes, int]]:
    """Yields about `size` bytes of lines at a time, each time with the length that they have in the document."""
    items: list[str] = []
    done = 0
    try:
        for start, end in _items(document):
            items.append(document[start:end].replace("\n", " ").replace("\r", " "))  # which no JSON string can hold
            if end - done >= size:
                yield "\n".join(items).encode("latin-1"), end - done
                items, done = [], end
    except json.JSONDecodeError as error:
        raise DataError(
            f"{shown(path)}:{error.lineno}: the JSON array is not valid at byte {error.colno:,} of the line "
            f"({error.msg.removesuffix(' at')}). Fix it, or write it again if it is cut short."
        ) from None
    except RecursionError:
        raise DataError(f"{shown(path)} is nested too deeply. Flatten its objects.") from None
    yield "\n".join(items).encode("latin-1"), len(document) - done


def _items(document: str) -> Iterator[tuple[int, int]]:
    """Yields the start and the end of each item of an array. Its UTF-8 is given as one character for each byte."""
    parse = json.JSONDecoder(parse_float=len, parse_int=len).raw_decode  # the values are not needed
    opening = _OPENING.match(document)
    start, is_closed = opening.end() if opening else 0, False
    while not is_closed:
        _, end = parse(document, start)
        if not (after := _AFTER_ITEM.match(document, end)):
            raise json.JSONDecodeError("Expecting ',' or ']'", document, end)
        yield start, end
        start, is_closed = after.end(), bool(after[1])
    if not _END.match(document, start):
        raise json.JSONDecodeError("Extra data after the array", document, start)


def _too_large(path: str) -> DataError:
    return DataError(
        f"{shown(path)} is a JSON array of more than {MAX_BYTES >> 20} MiB, the limit for that format, which is read "
        "into memory. Write one object a line (JSON Lines), for example with jq -c '.[]'. That has no limit."
    )


def has_objects(path: str) -> bool:
    """Whether a file in UTF-8 begins as an array of objects does."""
    with contextlib.suppress(Error, OSError):  # a file that is skipped may be unreadable
        head = text.raw_head(path, 4096).removeprefix(codecs.BOM_UTF8)
        return b"{" in head and bool(START.match(head))
    return False


def pieces(input: Input, file: TextFile, spec: TableSource, scan: Scan) -> list[ColumnPiece]:
    if input.size > MAX_BYTES:
        raise _too_large(input.path)
    head = file.head(_HEAD_BYTES)
    if b"{" not in head:
        return []
    first_lines = b""
    with contextlib.suppress(DataError):  # the head may end inside an object, and damage shows when the piece is read
        for lines, _ in _as_lines(head.decode("latin-1"), 1, input.path):
            first_lines += lines + b"\n"
    json_lines.check_head(first_lines, input.path, spec, scan.notes)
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
