"""Counts of what the cells of each column turned out to be. The counts of any parts add up to the whole's."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import pydantic

from shardsmith.kernels.jit import IntTable, OutByteTable, OutInts, OutIntTable, kernel
from shardsmith.kernels.machine import bytes_equal, count_ones, double_of, trailing_zeros
from shardsmith.messages import wording
from shardsmith.parsing import codes
from shardsmith.parsing.cells import RUN, Cells, CellTable, next_code
from shardsmith.parsing.codes import DECIMAL, INT, KIND, UINT, WHOLE
from shardsmith.parsing.spread import NO_NUMBERS, Spread, spreads

_KINDS = {
    codes.MARKER: "marker",
    INT: "int",
    UINT: "uint",
    WHOLE: "whole",
    DECIMAL: "decimal",
    codes.BOOL: "bool",
    codes.YES_NO: "word",
    codes.DATE: "date",
    codes.DAY_FIRST: "day_first",
    codes.MONTH_FIRST: "month_first",
    codes.EITHER_FIRST: "either_first",
    codes.OTHER_MARK: "other_mark",
    codes.WORD: "word",
    codes.SHEET_ERROR: "word",
}
_FLAGS = {codes.CODE: "code", codes.OWN_MARK: "own_mark", codes.EITHER_MARK: "either_mark", codes.GROUPED: "grouped"}
_WITH_EXAMPLE = {"word", "bool", "code", "other_mark", "either_mark", "either_first", "day_first", "month_first"}
_THOUSANDS = codes.EITHER_MARK | codes.GROUPED
_NEGATIVE, _WIDE, _HUGE = range(3)
_NAMES = (
    *("negative", "wide", "huge", "error"),
    *(*dict.fromkeys(_KINDS.values()), *_FLAGS.values(), "shows mark ", "needs mark "),
)
_NUMBER_NAMES, _DATE_NAMES = ("int", "uint", "whole", "decimal"), ("date", "day_first", "month_first", "either_first")
_FINITE = [_NAMES.index(name) for name in ("int", "whole", "decimal")]


def _names_of(code: int) -> int:
    """Returns a bit for each of `_NAMES` under which a cell counts."""
    names = [_KINDS.get(code & KIND), *(name for flag, name in _FLAGS.items() if code & flag)]
    if code == codes.SHEET_ERROR:
        names.append("error")
    if code & codes.OWN_MARK or code & _THOUSANDS == _THOUSANDS:
        names.append("shows mark " if code & codes.OWN_MARK else "needs mark ")
    return sum(1 << _NAMES.index(name) for name in names if name)


_NAME_BITS = np.array([_names_of(code) for code in range(256)])
_MARK_BITS = 3 << _NAMES.index("shows mark ")
_NUMBER_KINDS = 1 << INT | 1 << UINT | 1 << WHOLE | 1 << DECIMAL

# Returns the place and the text of a cell, by its column and its row.
Locate = Callable[[int, int], tuple[str, str]]


class CellTally(pydantic.BaseModel):
    """One column. Beside the kinds and flags of `codes`, `counts` has these:

    negative, wide, huge    numbers below zero, outside float32's exact range, and outside float64's
    error                   the words that are errors of a spreadsheet
    list, single            rows that hold a list, whose items are what is counted, and rows that do not
    text, bytes             values of those types in a typed source
    typed NAME              batches that came with this type
    shows mark DELIMITER    batches with this delimiter that show which the decimal mark is
    needs mark DELIMITER    and those in which that alone makes a mark one of thousands
    literal, separated      cells that --multi read as a list literal, and cells that it cut at the separator
    bracketed               those of the latter in which one pair of brackets encloses several items
    mapped VALUE            batches in which --label-map changed this
    rounded                 batches that lost digits, other than to a float32 that inference chose
    """

    counts: Counter[str] = pydantic.Field(default_factory=Counter)
    examples: dict[str, tuple[str, str]] = pydantic.Field(default_factory=dict)
    spread: Spread = NO_NUMBERS

    def add(self, cells: Cells, *, is_float32: bool = False) -> None:
        """Counts cells that have no place to show."""
        add_all([self], CellTable.of(cells), lambda *_: ("", ""), "", [0] if is_float32 else [])

    def update(self, other: "CellTally") -> None:
        """Adds the tally of later cells."""
        self.counts.update(other.counts)
        self.examples = other.examples | self.examples
        self.spread = self.spread.merge(other.spread)

    def total(self, *names: str) -> int:
        return sum(map(self.counts.get, names, itertools.repeat(0)))  # which avoids the slow __missing__

    @property
    def numbers(self) -> int:
        return self.total(*_NUMBER_NAMES)

    @property
    def dates(self) -> int:
        return self.total(*_DATE_NAMES)

    @property
    def values(self) -> int:
        return self.total(*_NUMBER_NAMES, *_DATE_NAMES, "bool", "other_mark", "word", "text", "bytes")

    @property
    def needs_float64(self) -> bool:
        """Whether float32 lacks the range for its numbers, or is too coarse for the differences between them."""
        return bool(self.counts["wide"]) or not self.spread.fits_float32

    def is_mostly(self, count: int) -> bool:
        """An error such as #DIV/0! says nothing about the type of its column."""
        return count > 0 and 100 * count >= 99 * (self.values - self.counts["error"])


def add_all(
    tallies: Sequence[CellTally], table: CellTable, locate: Locate, delimiter: str, float32s: list[int]
) -> list[Spread]:
    """Counts each column in its tally, and returns their spreads. The columns `float32s` never count as wide."""
    counts = np.zeros((len(tallies), len(_NAMES)), np.int64)
    _count(table.codes, table.values, table.length, np.zeros(256, np.int64), counts)
    if float32s:
        counts[float32s, _WIDE] = 0
    names = (*_NAMES[:-2], *(name + delimiter for name in _NAMES[-2:]))
    columns, places = counts.nonzero()
    for column, place, count in zip(columns.tolist(), places.tolist(), counts[columns, places].tolist(), strict=True):
        tally, name = tallies[column], names[place]
        tally.counts[name] += count
        if name in _WITH_EXAMPLE and name not in tally.examples:
            own = table.codes[column]
            lowest = own[(_NAME_BITS >> place & 1).astype(np.bool_)[own]].min()
            where, text = locate(column, int(np.argmax(own == lowest)))
            tally.examples[name] = where, wording.shorten(text, 80)
    found, numeric = [NO_NUMBERS] * len(tallies), np.flatnonzero(counts[:, _FINITE].any(axis=1))
    for column, spread in zip(numeric.tolist(), spreads(table, numeric), strict=True):
        found[column], tallies[column].spread = spread, tallies[column].spread.merge(spread)
    return found


@kernel
def _count(table: OutByteTable, numbers: IntTable, length: int, histogram: OutInts, counts: OutIntTable) -> None:
    """Fills in the count of each of `_NAMES` for each column. A mark counts once for each code that has it."""
    for column in range(len(table)):
        cell_codes, values, kinds = table[column], numbers[column], 0
        for first in range(0, length, RUN):
            left = ~bytes_equal(cell_codes, first, codes.EMPTY)
            while left:
                code, same = next_code(cell_codes, first, left)
                histogram[code] += count_ones(same)
                left, kinds = left & ~same, kinds | 1 << (code & KIND)
        for code in range(256):
            names = _NAME_BITS[code] if histogram[code] else 0
            while names:
                place = trailing_zeros(names)
                counts[column, place] += 1 if _MARK_BITS >> place & 1 else histogram[code]
                names ^= 1 << place
            histogram[code] = 0
        negative = wide = huge = 0
        for row in range(length if kinds & _NUMBER_KINDS else 0):
            kind, size = cell_codes[row] & KIND, abs(double_of(values[row]))
            integer = values[row] if (kind == INT) | (kind == WHOLE) else 0
            is_extreme = ((size > 2.0**24) & (size < np.inf)) | ((size > 0) & (size < 2.0**-126))
            negative += int(integer < 0)
            wide += int(
                (integer > 1 << 24) | (integer < -(1 << 24)) | (kind == UINT) | ((kind == DECIMAL) & is_extreme)
            )
            huge += int((integer > 1 << 53) | (integer < -(1 << 53)) | (kind == UINT))
        counts[column, _NEGATIVE], counts[column, _WIDE], counts[column, _HUGE] = negative, wide, huge


def number_type(has_fractions: object, needs_float64: object) -> str:
    return "int64" if not has_fractions else "float64" if needs_float64 else "float32"
