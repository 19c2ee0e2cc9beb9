"""Decides whether the quotes of a TSV file enclose cells or are plain characters, from all rows that have a quote.

TSV files are written both ways. Where quotes are plain, two of them can pair up and join the rows between them.
"""

import numpy as np

from shardsmith.options.notes import Doubt
from shardsmith.options.paths import shown
from shardsmith.parsing.text_rows import TextRows
from shardsmith.parsing.tokenizer import BAD_QUOTE, FILLED

_ENOUGH = 100


class QuoteCounter:
    """Counts the rows that are evidence for and against quoting, while a file is being cut."""

    def __init__(self, width: int) -> None:
        self.has_backslash = False  # whether a malformed row has a backslash before a quote
        self._width = width
        self._escapes = self._strays = 0
        self._joins: list[int] = []  # the lines of cells that hold what would be whole rows

    def see(self, rows: TextRows) -> None:
        if not len(rows) or self._escapes + len(self._joins) > _ENOUGH + 10 * self._strays:
            return
        # Tabs and quotes are all the bytes that a row has beyond its cells.
        quotes = rows.whole.sizes - rows.notes[FILLED] - (rows.cells - 1)
        for row in np.flatnonzero((quotes > 0) | (rows.cells == BAD_QUOTE)).tolist():
            lines = rows.raw(row).splitlines()
            is_plain_too = all(line.count(b"\t") == self._width - 1 for line in lines if line)
            if rows.cells[row] != self._width:
                self._strays += is_plain_too
                self.has_backslash |= b'\\"' in lines[0]
            elif len(lines) > 1 and is_plain_too:
                self._joins.append(rows.line(row))
            else:
                self._escapes += not is_plain_too or b'""' in lines[0] or quotes[row] > 2

    @property
    def are_plain(self) -> bool:
        return self._strays > self._escapes

    def doubts(self, path: str) -> list[Doubt]:
        """Takes a file whose quotes are not plain. Returns a doubt if all that shows this could be stray quotes."""
        if self._escapes or not self._joins:
            return []
        cause = f"{shown(path)}:{self._joins[0]}: a quoted cell holds lines that could each be a row."
        return [Doubt("stray-quotes", cause, "Use --no-quotes if quotes are plain characters here, or else --quotes.")]
