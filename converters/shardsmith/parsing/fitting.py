"""Turns classified cells into values of the type that the schema has, and says which of them do not fit."""

import functools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.kernels.jit import Bytes, Ints, OutBytes, OutDoubles, inline, kernel
from shardsmith.kernels.machine import bits_of, double_of
from shardsmith.options.columns import Spelling
from shardsmith.parsing import codes
from shardsmith.parsing.cells import Cells
from shardsmith.parsing.codes import DECIMAL, INT, KIND, UINT, WHOLE
from shardsmith.parsing.spread import NO_NUMBERS, Spread

_MISSING, _FITS, _MISFIT = range(3)
_NUMBERS = (INT, UINT, WHOLE, DECIMAL)
_FITTING = {
    "int64": (INT, WHOLE),
    "uint64": (INT, UINT, WHOLE),
    "float32": _NUMBERS,
    "float64": _NUMBERS,
    "bool": (codes.BOOL,),
    "timestamp": (codes.DATE,),
}
_TENS = np.array([10.0**power for power in range(-80, 81)])


@dataclass(slots=True)
class FittedColumn:
    array: pa.Array  # null where a cell is missing or does not fit
    misfits: arrays.Mask | None = None
    rounded: bool = False
    spread: Spread = NO_NUMBERS  # of a column of single numbers


def fit(cells: Cells, feature: Feature, spelling: Spelling, *, declared: bool) -> FittedColumn:
    """`declared` says that the user chose the type, and with it to lose leading zeros or digits."""
    states = np.empty(len(cells.codes), np.uint8)
    _look_up(cells.codes, _states(feature.type, spelling, declared), states)
    values: NDArray[np.generic] = cells.values
    rounded = False
    if feature.dtype.kind == "f":
        values = decimals = np.empty(len(states), np.float64)
        rounded = _to_decimals(cells.codes, cells.values, feature.dtype == np.float32, declared, states, decimals)
        values = decimals.astype(feature.dtype, copy=False)
    elif feature.dtype == np.uint64:
        states[(states == _FITS) & (cells.values < 0) & (cells.codes & KIND != UINT)] = _MISFIT
    elif feature.dtype == np.bool_:
        states[(states == _FITS) & (cells.values >> 1 != 0)] = _MISFIT
        values = cells.values != 0
    array = arrays.from_values(feature.arrow_type, values, states == _FITS)
    return FittedColumn(array, states == _MISFIT if states.max(initial=0) == _MISFIT else None, rounded)


@functools.cache
def _states(type_name: str, spelling: Spelling, declared: bool) -> NDArray[np.uint8]:
    """Returns what becomes of each of the 256 codes."""
    kinds = list(_FITTING[type_name])
    if type_name == "bool" and declared:
        kinds += [codes.YES_NO, INT, WHOLE]
    if type_name == "timestamp" and spelling.date_order:
        kinds += [codes.EITHER_FIRST, codes.DAY_FIRST if spelling.date_order == "dmy" else codes.MONTH_FIRST]
    every = np.arange(256)
    fits = np.isin(every & KIND, kinds)
    if not declared:
        fits &= every & codes.CODE == 0
    if spelling.decimal is None:
        fits &= ~every & (codes.EITHER_MARK | codes.GROUPED) != 0
    states = np.where(fits, _FITS, _MISFIT).astype(np.uint8)
    states[[codes.EMPTY, codes.MARKER]] = _MISSING
    return states


@kernel
def _look_up(cell_codes: Bytes, table: Bytes, states: OutBytes) -> None:
    for row in range(len(states)):
        states[row] = table[cell_codes[row]]


@kernel
def _to_decimals(
    cell_codes: Bytes, values: Ints, narrow: bool, declared: bool, states: OutBytes, out: OutDoubles
) -> bool:
    """Returns whether any value loses digits: as a float64, or as a float32 where that is `narrow` and `declared`."""
    rounded = False
    for row in range(len(out)):
        out[row] = 0
        if states[row] != _FITS:
            continue
        kind, value = cell_codes[row] & KIND, values[row]
        if kind == DECIMAL:
            decimal = double_of(value)
            rounded |= cell_codes[row] & codes.CODE != 0
        elif kind == UINT:
            decimal = float(np.uint64(value))
            rounded |= value & 0x7FF != 0
        else:
            decimal = float(value)
            rounded |= decimal >= 2.0**63 or int(decimal) != value
        single = np.float64(np.float32(decimal))
        if narrow and single != decimal and decimal == decimal:
            if abs(single) == np.inf or not (declared or 2.0**-126 <= abs(decimal) <= 2.0**24):
                states[row] = _MISFIT
                continue
            rounded = rounded or (declared and not _prints_as(single, decimal))
        out[row] = decimal
    return rounded


@inline
def _prints_as(single: np.float64, decimal: float) -> bool:
    """Whether a float32, printed with some number of digits, gives back the decimal that it came from."""
    power = ((((bits_of(single) >> 52) & 0x7FF) - 1023) * 1233) >> 12  # its power of ten, or one less
    if power < -50:
        return False
    for digits in range(5, 17):
        scale = _TENS[80 + digits - 1 - power]
        if abs(np.rint(single * scale) - decimal * scale) <= 5e-16 * abs(decimal * scale):
            return True
    return False


def any_item(is_wrong: arrays.Mask, bounds: NDArray[np.int32]) -> arrays.Mask:
    """Returns the rows in which any item is wrong, given the bounds of each row's items."""
    return np.diff(arrays.bounds_of(is_wrong)[bounds]) > 0
