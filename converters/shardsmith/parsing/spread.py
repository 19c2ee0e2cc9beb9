"""How far the numbers of a column lie apart, which decides whether float32 is fine enough for them."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels.jit import Ints, IntTable, OutByteTable, OutDoubles, inline, summing_kernel
from shardsmith.kernels.machine import bits_of, double_of
from shardsmith.parsing.cells import Cells, CellTable
from shardsmith.parsing.codes import DECIMAL, INT, KIND, WHOLE

_TOLERANCE = 1e-3  # of the standard deviation
_FLOAT32_DIGITS = 6  # that float32 gives back of any decimal
_LARGEST = 3.4e38  # float32 has no larger numbers, and the squares of smaller ones cannot overflow


class Spread(NamedTuple):
    """The finite numbers among some cells. The spreads of any parts merge into the whole's."""

    size: int = 0
    nonzero: int = 0
    mean: float = 0.0
    squares: float = 0.0  # of the distances from the mean
    float32_error: float = 0.0  # the most by which float32 changes one of them

    @staticmethod
    def of(cells: Cells) -> "Spread":
        return spreads(CellTable.of(cells), np.zeros(1, np.int64))[0]

    def merge(self, other: "Spread") -> "Spread":
        if not self.size or not other.size:
            return self if self.size else other
        size, gap = self.size + other.size, other.mean - self.mean
        share = other.size / size
        squares = self.squares + other.squares + gap * gap * self.size * share
        error = max(self.float32_error, other.float32_error)
        return Spread(size, self.nonzero + other.nonzero, self.mean + gap * share, squares, error)

    @property
    def total(self) -> float:
        return self.mean * self.size

    @property
    def std(self) -> float:
        return math.sqrt(self.squares / max(self.size, 1))

    def hides(self, error: float) -> bool:
        """Whether a rounding error of this size is too small to matter among these numbers."""
        return error < _TOLERANCE * self.std

    @property
    def fits_float32(self) -> bool:
        """Numbers that are all the same have no spread to compare with, so there float32 must keep their digits."""
        if not self.float32_error:
            return True
        if not self.squares:
            return float(f"{self.mean:.{_FLOAT32_DIGITS}g}") == self.mean
        return self.hides(self.float32_error)


NO_NUMBERS = Spread()


def spreads(table: CellTable, columns: NDArray[np.int64]) -> list[Spread]:
    """Returns the spread of each of these columns."""
    found = np.empty((len(columns), len(Spread._fields)))
    _measure(table.codes, table.values, table.length, columns, found.ravel())
    return [Spread(int(size), int(nonzero), *rest) for size, nonzero, *rest in found.tolist()]


@inline
def _number(code: int, value: int) -> float:
    """Returns infinity for a cell that is no number."""
    kind = code & KIND
    whole = float(value) if (kind == INT) | (kind == WHOLE) else np.inf
    return double_of(value) if kind == DECIMAL else whole


@summing_kernel
def _measure(codes: OutByteTable, table: IntTable, length: int, columns: Ints, out: OutDoubles) -> None:
    """Writes the fields of each `Spread`. It adds up distances from the first number, so that no digits cancel."""
    for number in range(len(columns)):
        cell_codes, values, first = codes[columns[number]], table[columns[number]], 0.0
        for row in range(length):
            value = _number(cell_codes[row], values[row])
            if abs(value) < _LARGEST:
                first = value
                break
        size = nonzero = error_bits = 0
        total = squares = 0.0
        for row in range(length):
            value = _number(cell_codes[row], values[row])
            is_finite = abs(value) < _LARGEST
            size += int(is_finite)
            nonzero += int(is_finite & (value != 0))
            value = value if is_finite else first
            gap = value - first
            total += gap
            squares += gap * gap
            # The bits of positive doubles have the same order, and only a maximum of integers can use vectors.
            error_bits = max(error_bits, bits_of(abs(value - np.float64(np.float32(value)))))
        offset, own = total / size if squares else 0.0, out[5 * number :]
        own[0], own[1], own[2] = size, nonzero, first + offset
        own[3], own[4] = max(squares - total * offset, 0.0), double_of(error_bits)
