"""Reads the arrays in a large JSON object one item at a time, so that the document is never in memory whole."""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.parsing import text
from shardsmith.parsing.text import ByteStream, TextFile

_SPACE = re.compile(r"[ \t\r\n]*")
_MAX_VALUE = 32 << 20  # characters


def arrays(file: TextFile) -> Iterator[tuple[str, Iterator[Any]]]:
    """Yields the key and the items of each member that is an array. A document that is no object has none."""
    with file.open() as stream:
        cursor = _JsonCursor(file.path, stream)
        if cursor.peek() != "{":
            return
        for _ in cursor.elements("}"):
            key = cursor.value()
            cursor.expect(":")
            if cursor.peek() == "[":
                items = (cursor.value() for _ in cursor.elements("]"))
                yield key, items
                for _ in items:  # those that the caller has left
                    pass
            else:
                cursor.value()
        if cursor.peek():
            raise cursor.error("there is more after the end of the document")


class _JsonCursor:
    """A place in a JSON text, of which only the part around that place is held."""

    def __init__(self, path: str, stream: ByteStream) -> None:
        self._path, self._decode = path, json.JSONDecoder().raw_decode
        self._chunks = codecs.iterdecode(map(bytes, text.chunks(stream)), "utf-8", "replace")
        self._text, self._at, self._lines_before = "", 0, 0

    def _read_more(self) -> bool:
        if not (more := next(self._chunks, "")):
            return False
        self._lines_before += self._text.count("\n", 0, self._at)
        self._text, self._at = self._text[self._at :] + more, 0
        return True

    def peek(self) -> str:
        """Skips white space, and returns the next character, or "" at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def expect(self, allowed: str) -> str:
        if not (found := self.peek()) or found not in allowed:
            raise self.error(f"expecting {' or '.join(map(repr, allowed))}")
        self._at += 1
        return found

    def elements(self, closing: str) -> Iterator[None]:
        """Enters the array or the object that is next, and stops before each element for the caller to read it."""
        self._at += 1
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._at += 1
                yield
        self.expect(closing)

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decode(self._text, self._at)
            except (ValueError, RecursionError) as error:
                if len(self._text) - self._at < _MAX_VALUE and self._read_more():
                    continue
                self._at = getattr(error, "pos", self._at)
                raise self.error(getattr(error, "msg", str(error)).lower()) from None
            if end + 2 < len(self._text) or not self._read_more():  # a number may go on, as after "1e+"
                self._at = end
                return value

    def error(self, problem: str) -> DataError:
        line = self._lines_before + self._text.count("\n", 0, self._at) + 1
        return DataError(
            f"{shown(self._path)}:{line}: it is not valid JSON, or is cut short ({problem}). Fix the file."
        )
