"""Turns classified cells into values of the type that the schema has, and says which of them do not fit."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.kernels.jit import Bytes, Ints, IntTable, OutBytes, OutByteTable, OutIntTable, inline, kernel, outline
from shardsmith.kernels.machine import bits_of, bytes_equal, count_ones, double_of, load8, load64, store32, store64
from shardsmith.options.columns import Spelling
from shardsmith.parsing import codes
from shardsmith.parsing.cells import RUN, Cells, CellTable, next_code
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
_AS_IT_IS, _UNSIGNED, _BOOLEAN, _SINGLE, _DOUBLE = range(5)
_FORMS = {"uint64": _UNSIGNED, "bool": _BOOLEAN, "float32": _SINGLE, "float64": _DOUBLE}
_BITS = (0, 0, 1, 32, 64)  # of a value in each form that is not the cell's own
_FORM, _DECLARED, _RULE_SIZE = 256, 257, 258  # a rule's bytes start with what becomes of each code
_TENS = np.array([10.0**power for power in range(-80, 81)])


@dataclass(slots=True)
class FittedColumn:
    array: pa.Array  # null where a cell is missing or does not fit
    misfits: arrays.Mask | None = None
    rounded: bool = False
    spread: Spread = NO_NUMBERS  # of a column of single numbers


class FitRule(NamedTuple):
    """How the cells of a column get one type."""

    arrow_type: pa.DataType
    settings: bytes  # as the kernel reads them


def rule_for(feature: Feature, spelling: Spelling, *, declared: bool) -> FitRule:
    """`declared` says that the user chose the type, and with it to lose leading zeros or digits."""
    return FitRule(feature.arrow_type, _settings(feature.type, spelling.decimal, spelling.date_order, declared))


def fit(cells: Cells, feature: Feature, spelling: Spelling, *, declared: bool) -> FittedColumn:
    return fit_all(CellTable.of(cells), {0: rule_for(feature, spelling, declared=declared)})[0]


def fit_all(table: CellTable, rules: Mapping[int, FitRule]) -> list[FittedColumn]:
    """Fits some columns, each by its rule. Integers and times share the table's memory."""
    length, runs, stride = table.length, -(-table.length // RUN), 8 * table.values.shape[1]
    sizes = [8 * runs * _BITS[rule.settings[_FORM]] for rule in rules.values()]
    bounds, settings = np.cumsum([0, *sizes]), np.frombuffer(b"".join(r.settings for r in rules.values()), np.uint8)
    out, flags = arrays.pooled((sum(sizes),), np.uint8), np.empty((2 * len(rules), runs), np.int64)
    results = np.empty((len(rules), 3), np.int64)
    _fit(table.codes, table.values, length, np.array(list(rules), np.int64), settings, bounds, out, flags, results)
    shared, own, bitmaps = pa.py_buffer(table.values), pa.py_buffer(out), pa.py_buffer(flags)
    fitted, at = [], 0
    for i, ((column, rule), (fits, has_misfits, rounded)) in enumerate(
        zip(rules.items(), results.tolist(), strict=True)
    ):
        values = own.slice(at, sizes[i]) if sizes[i] else shared.slice(column * stride, 8 * length)
        present = None if fits == length else bitmaps.slice(16 * i * runs, 8 * runs)
        misfits = None
        if has_misfits:
            misfits = np.unpackbits(flags[2 * i + 1].view(np.uint8), count=length, bitorder="little").view(np.bool_)
        array = pa.Array.from_buffers(rule.arrow_type, length, [present, values], length - fits)
        fitted.append(FittedColumn(array, misfits, bool(rounded)))
        at += sizes[i]
    return fitted


@functools.cache
def _settings(type_name: str, decimal: str | None, date_order: str | None, declared: bool) -> bytes:
    kinds = list(_FITTING[type_name])
    if type_name == "bool" and declared:
        kinds += [codes.YES_NO, INT, WHOLE]
    if type_name == "timestamp" and date_order:
        kinds += [codes.EITHER_FIRST, codes.DAY_FIRST if date_order == "dmy" else codes.MONTH_FIRST]
    every = np.arange(256)
    fits = np.isin(every & KIND, kinds)
    if not declared:
        fits &= every & codes.CODE == 0
    if decimal is None:
        fits &= ~every & (codes.EITHER_MARK | codes.GROUPED) != 0
    states = np.where(fits, _FITS, _MISFIT).astype(np.uint8)
    states[[codes.EMPTY, codes.MARKER]] = _MISSING
    return states.tobytes() + bytes([_FORMS.get(type_name, _AS_IT_IS), declared])


@kernel
def _fit(
    table: OutByteTable,
    numbers: IntTable,
    length: int,
    columns: Ints,
    settings: Bytes,
    bounds: Ints,
    out: OutBytes,
    flags: OutIntTable,
    results: OutIntTable,
) -> None:
    """Each column gets two rows of `flags`, with a bit for each cell that fits and for each misfit.

    Its `results` are how many fit, whether any does not, and whether any value lost digits.
    """
    for i in range(len(columns)):
        cell_codes, values, own, rule = (
            table[columns[i]],
            numbers[columns[i]],
            out[bounds[i] :],
            settings[i * _RULE_SIZE :],
        )
        form, declared = rule[_FORM], rule[_DECLARED] != 0
        total = any_misfit = rounded = 0
        for first in range(0, length, RUN):
            count, left = min(RUN, length - first), ~bytes_equal(cell_codes, first, codes.EMPTY)
            fits = misfits = unsigned = padded = wrong = 0
            while left:
                code, same = next_code(cell_codes, first, left)
                fits |= same if rule[code] == _FITS else 0
                misfits |= same if rule[code] == _MISFIT else 0
                unsigned |= same if code & KIND == UINT else 0
                padded |= code & codes.CODE
                left &= ~same
            if form == _UNSIGNED:
                for k in range(count):
                    wrong |= int(load64(values, 8 * (first + k)) < 0) << k
                wrong &= ~unsigned
            elif form == _BOOLEAN:
                truths = 0
                for k in range(count):
                    truths |= (load64(values, 8 * (first + k)) & 1) << k
                    wrong |= int(load64(values, 8 * (first + k)) >> 1 != 0) << k
                store64(own, first >> 3, truths)
            elif form != _AS_IT_IS:
                narrow = form == _SINGLE
                if narrow:  # one loop for both would make slow stores under an empty mask
                    is_plain = _put_decimals(cell_codes, values, first, count, fits, True, own)
                else:
                    is_plain = _put_decimals(cell_codes, values, first, count, fits, False, own)
                if unsigned or padded or not is_plain or (narrow and declared and not rounded):
                    wrong, lost = _check_decimals(cell_codes, values, first, count, fits, narrow, declared, own)
                    rounded |= lost
            fits, misfits = fits & ~wrong, misfits | (fits & wrong)
            flags[2 * i, first >> 6], flags[2 * i + 1, first >> 6] = fits, misfits
            total, any_misfit = total + count_ones(fits), any_misfit | misfits
        results[i, 0], results[i, 1], results[i, 2] = total, any_misfit, rounded


@inline
def _put_decimal(out: OutBytes, row: int, decimal: float, narrow: bool) -> None:
    if narrow:
        store32(out, 4 * row, np.float32(decimal).view(np.uint32))
    else:
        store64(out, 8 * row, bits_of(decimal))


@inline
def _put_decimals(
    cell_codes: Bytes, values: Ints, first: int, count: int, fits: int, narrow: bool, out: OutBytes
) -> bool:
    """Converts a run of cells. Returns whether all lie within the range in which the type holds every integer."""
    largest, smallest, extreme = (2.0**24, 2.0**-126, 0) if narrow else (2.0**53, 0.0, 0)
    for k in range(count):
        value = load64(values, 8 * (first + k))
        decimal = double_of(value) if load8(cell_codes, first + k) & KIND == DECIMAL else float(value)
        decimal = decimal if (fits >> k) & 1 else 0.0
        extreme += int((abs(decimal) >= largest) | ((abs(decimal) < smallest) & (decimal != 0)))
        _put_decimal(out, first + k, decimal, narrow)
    return extreme == 0


@outline
def _check_decimals(
    cell_codes: Bytes, values: Ints, first: int, count: int, fits: int, narrow: bool, declared: bool, out: OutBytes
) -> tuple[int, int]:
    """Goes over a run again, cell by cell. Returns a bit for each misfit, and 1 if any value loses digits.

    That is judged as a float64, or as a float32 where the type is `narrow` and `declared`.
    """
    rounded, wrong = False, 0
    for k in range(count):
        if not (fits >> k) & 1:
            continue
        code, value = load8(cell_codes, first + k), load64(values, 8 * (first + k))
        if code & KIND == DECIMAL:
            decimal = double_of(value)
            rounded |= code & codes.CODE != 0
        elif code & KIND == UINT:
            decimal = float(np.uint64(value))
            rounded |= value & 0x7FF != 0
        else:
            decimal = float(value)
            rounded |= decimal >= 2.0**63 or int(decimal) != value
        single = np.float64(np.float32(decimal))
        if narrow and single != decimal and decimal == decimal:
            if abs(single) == np.inf or not (declared or 2.0**-126 <= abs(decimal) <= 2.0**24):
                wrong, decimal = wrong | 1 << k, 0.0
            else:
                rounded = rounded or (declared and not _prints_as(single, decimal))
        _put_decimal(out, first + k, decimal, narrow)
    return wrong, int(rounded)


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
