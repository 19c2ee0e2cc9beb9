"""Counts of what the cells of each column turned out to be. The counts of any parts add up to the whole's."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import pydantic

from shardsmith.kernels.jit import Bytes, Ints, OutInts, kernel
from shardsmith.kernels.machine import double_of
from shardsmith.messages import wording
from shardsmith.parsing import codes
from shardsmith.parsing.cells import Cells
from shardsmith.parsing.codes import DECIMAL, INT, KIND, UINT, WHOLE
from shardsmith.parsing.spread import NO_NUMBERS, Spread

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
}
_FLAGS = {codes.CODE: "code", codes.OWN_MARK: "own_mark", codes.EITHER_MARK: "either_mark", codes.GROUPED: "grouped"}
_WITH_EXAMPLE = {"word", "bool", "code", "other_mark", "either_mark", "either_first", "day_first", "month_first"}
_THOUSANDS = codes.EITHER_MARK | codes.GROUPED
_RANGES = ("negative", "wide", "huge")

# Returns the place and the text of a cell, by its number.
Locate = Callable[[int], tuple[str, str]]


class CellTally(pydantic.BaseModel):
    """One column. Beside the kinds and flags of `codes`, `counts` has these:

    negative, wide, huge    numbers below zero, outside float32's exact range, and outside float64's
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

    def add(self, cells: Cells, locate: Locate, delimiter: str = "", *, is_float32: bool = False) -> Spread:
        """Returns the spread of these cells. A value that is a float32 already does not count as wide."""
        histogram = np.zeros(256, np.int64)
        for name, found in zip(_RANGES, _count(cells.codes, cells.values, histogram), strict=True):
            if found and not (is_float32 and name == "wide"):
                self.counts[name] += found
        has_numbers = False
        for code in histogram[1:].nonzero()[0].tolist():
            code += 1
            has_numbers |= code & KIND in (INT, WHOLE, DECIMAL)
            if code & codes.OWN_MARK or code & _THOUSANDS == _THOUSANDS:
                self.counts[f"{'shows' if code & codes.OWN_MARK else 'needs'} mark {delimiter}"] += 1
            for name in (_KINDS[code & KIND], *(name for flag, name in _FLAGS.items() if code & flag)):
                self.counts[name] += int(histogram[code])
                if name in _WITH_EXAMPLE and name not in self.examples:
                    place, value = locate(int(np.argmax(cells.codes == code)))
                    self.examples[name] = place, wording.shorten(value, 80)
        if not has_numbers:
            return NO_NUMBERS
        self.spread = self.spread.merge(spread := Spread.of(cells))
        return spread

    def update(self, other: "CellTally") -> None:
        """Adds the tally of later cells."""
        self.counts.update(other.counts)
        self.examples = other.examples | self.examples
        self.spread = self.spread.merge(other.spread)

    def total(self, *names: str) -> int:
        return sum(self.counts[name] for name in names)

    @property
    def numbers(self) -> int:
        return self.total("int", "uint", "whole", "decimal")

    @property
    def dates(self) -> int:
        return self.total("date", "day_first", "month_first", "either_first")

    @property
    def values(self) -> int:
        return self.numbers + self.dates + self.total("bool", "other_mark", "word", "text", "bytes")

    @property
    def needs_float64(self) -> bool:
        """Whether float32 lacks the range for its numbers, or is too coarse for the differences between them."""
        return bool(self.counts["wide"]) or not self.spread.fits_float32

    def is_mostly(self, count: int) -> bool:
        return count > 0 and 100 * count >= 99 * self.values


@kernel
def _count(cell_codes: Bytes, values: Ints, histogram: OutInts) -> tuple[int, int, int]:
    """Counts every code but EMPTY, and returns the counts of `_RANGES`."""
    negative = wide = huge = plain = others = 0
    for row in range(len(values)):
        kind = cell_codes[row] & KIND
        plain += int(cell_codes[row] == INT)
        others += int((cell_codes[row] != INT) & (cell_codes[row] != codes.EMPTY))
        integer = values[row] if (kind == INT) | (kind == WHOLE) else 0
        negative += int(integer < 0)
        wide += int((integer > 1 << 24) | (integer < -(1 << 24)))
        huge += int((integer > 1 << 53) | (integer < -(1 << 53)))
    if not others:  # the usual case is spared a loop that cannot use vectors
        histogram[INT] = plain
        return negative, wide, huge
    for row in range(len(values)):
        histogram[cell_codes[row]] += 1
        kind, size = cell_codes[row] & KIND, abs(double_of(values[row]))
        is_extreme = ((size > 2.0**24) & (size < np.inf)) | ((size > 0) & (size < 2.0**-126))
        wide += int((kind == UINT) | ((kind == DECIMAL) & is_extreme))
        huge += int(kind == UINT)
    return negative, wide, huge


def number_type(has_fractions: object, needs_float64: object) -> str:
    return "int64" if not has_fractions else "float64" if needs_float64 else "float32"
