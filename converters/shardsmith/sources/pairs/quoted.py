"""Tab-separated texts whose cells are quoted as in CSV, which is how pandas and spreadsheets write them."""

import re
from collections.abc import Iterator
from typing import Literal

import numpy as np

from shardsmith.parsing.text import TextFile
from shardsmith.parsing.text_rows import Syntax, TextRows, of_file

MAX_CELLS = 16

_QUOTED_CELL = re.compile(rb'\t"((?:[^"]++|"")*+)"(?=\t|\r?$)')


def opens_a_cell(rows: TextRows) -> bool:
    whole = rows.whole
    data = whole.data[whole.starts[0] : whole.starts[-1] + whole.sizes[-1]].tobytes() if len(rows) else b""
    return b'"' in data and b'\t"' in data  # the first search is much faster, and usually settles it


def rows_of(file: TextFile, first_line: int = 1) -> Iterator[TextRows]:
    """Yields the rows that are not blank."""
    for rows in of_file(file, Syntax("\t", True), MAX_CELLS, 1 << 14, first_line - 1):
        is_blank = rows.empty
        for row in np.flatnonzero(rows.cells == 1).tolist():
            is_blank[row] = not rows.raw(row).strip()
        yield rows[~is_blank]


def use_in(file: TextFile) -> Literal["plain", "quoting", "unclear"]:
    """Returns what a whole file shows about its quotes.

    They are plain unless a CSV writer could have put them there. It did if a text has several lines, so that the file
    has no other reading, or if quotes occur only around cells and one of those cells needs them.
    """
    has_lines = has_escapes = has_stray = has_unquoted = False
    for rows in rows_of(file):
        if (rows.cells < 2).any():
            return "plain"
        for raw in map(rows.raw, range(len(rows))):
            cells = _QUOTED_CELL.findall(raw)
            has_lines = has_lines or any(b"\t" not in line and line.strip() for line in raw.splitlines())
            has_escapes = has_escapes or any(b'"' in cell or b"\t" in cell for cell in cells)
            has_stray = has_stray or b'"' in _QUOTED_CELL.sub(b"", raw)
            has_unquoted = has_unquoted or not cells
    if has_lines or (has_escapes and not has_stray):
        return "quoting"
    return "plain" if has_stray or has_unquoted else "unclear"
