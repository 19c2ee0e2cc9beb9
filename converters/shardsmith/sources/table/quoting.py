"""Decides whether the quotes of a file enclose cells or are plain characters, from all rows that have a quote.

TSV files are written both ways. In any file, two stray quotes can also pair up and join the rows between them.
"""

import numpy as np

from shardsmith.options.errors import DataError
from shardsmith.options.notes import Note
from shardsmith.options.paths import shown
from shardsmith.parsing.rows import TextRows
from shardsmith.parsing.tokenizer import BAD_QUOTE, FILLED, LINE

_ENOUGH = 100
_BY_CHANCE = 3  # more pairs than this, with no unpaired quote, are unlikely to be stray quotes


class QuoteCounter:
    """Counts the rows that are evidence for and against quoting, while a file is being cut."""

    def __init__(self, delimiter: str, width: int) -> None:
        self._delimiter, self._width = delimiter.encode(), width
        self._is_tsv = delimiter == "\t"
        self._escapes = self._strays = 0
        self._backslash: int | None = None  # the first line that is malformed and has a backslash before a quote
        self._joins: list[int] = []  # the lines of cells that hold what would be whole rows

    def see(self, rows: TextRows) -> None:
        if not len(rows) or self._escapes + len(self._joins) > _ENOUGH + 10 * self._strays:
            return
        # Delimiters and quotes are all the bytes that a row has beyond its cells.
        quotes = rows.whole.sizes - rows.notes[FILLED] - (rows.cells - 1) * len(self._delimiter)
        if self._is_tsv:
            telling = (quotes > 0) | (rows.cells == BAD_QUOTE)
        else:
            telling = (quotes > 0) & np.append(np.diff(rows.notes[LINE]) > 1, True)
        for row in np.flatnonzero(telling).tolist():
            lines = rows.raw(row).splitlines()
            is_plain_too = all(line.count(self._delimiter) == self._width - 1 for line in lines if line)
            if rows.cells[row] != self._width:
                self._strays += is_plain_too and self._is_tsv
                if self._backslash is None and b'\\"' in lines[0]:
                    self._backslash = rows.line(row)
            elif len(lines) > 1 and is_plain_too:
                self._joins.append(rows.line(row))
            elif self._is_tsv or len(lines) > 1:
                self._escapes += not is_plain_too or b'""' in lines[0] or quotes[row] > 2

    def are_plain(self, path: str, notes: list[Note]) -> bool:
        if self._strays > self._escapes:
            if self._backslash:
                notes.append(
                    f"{shown(path)}:{self._backslash}: a backslash comes before a quote, and both are kept in the "
                    "cell. If it escapes the quote, as in files from Spark, use --backslash-escapes."
                )
            return True
        if self._joins and not self._escapes:
            problem = f"{shown(path)}:{self._joins[0]}: a quoted cell holds lines that could each be a row."
            if self._is_tsv and len(self._joins) <= _BY_CHANCE:
                raise DataError(f"{problem} Use --no-quotes if quotes are plain characters here, or else --quotes.")
            notes.append(f"{problem} If the quotes are plain characters, use --no-quotes.")
        return False
