"""Lays text out for a terminal: aligned tables, wrapped sentences, and lines in which no value can move the cursor."""

import json
import shutil
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence

from shardsmith.messages import wording


def joined(lines: Iterable[str]) -> str:
    """Joins lines, and escapes every control character in them apart from line ends."""
    return "\n".join(map(wording.printable, "\n".join(lines).split("\n")))


def literal(text: str) -> str:
    """Returns a path as a string literal, for Python code that the user is to paste."""
    return json.dumps(text, ensure_ascii=not text.isprintable())


def width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def table(rows: Sequence[Sequence[str]], *, right: Sequence[int] = ()) -> list[str]:
    """Returns lines of aligned columns. Those numbered in `right` hold numbers."""
    cells = [[wording.printable(cell) for cell in row] for row in rows]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]

    def pad(column: int, cell: str) -> str:
        padding = " " * (widths[column] - width(cell))
        return padding + cell if column in right else cell + padding

    return ["  ".join(pad(column, cell) for column, cell in enumerate(row)).rstrip() for row in cells]


def columns() -> int:
    return shutil.get_terminal_size((200, 0)).columns


def fits(lines: Sequence[str]) -> bool:
    return max(map(width, lines)) <= columns()


def wrap(sentences: Sequence[str]) -> list[str]:
    return [line for text in sentences for line in textwrap.wrap(text, min(columns(), 120), break_on_hyphens=False)]
