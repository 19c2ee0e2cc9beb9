"""Reads a column of Unix times, as `--type ts=timestamp[s]` asks. A cell that is a date is read as that date."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.lists import List
from shardsmith.features.scalars import SCALARS
from shardsmith.kernels import arrays
from shardsmith.options.columns import ScalarType
from shardsmith.parsing import columns, fitting
from shardsmith.parsing.columns import ColumnTarget
from shardsmith.parsing.fitting import FittedColumn
from shardsmith.parsing.tally import CellTally
from shardsmith.parsing.typed import RawColumn

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_FIRST_SECOND, _END_SECOND = -62_135_596_800, 253_402_300_800  # of the years 1 to 9999
_READINGS: tuple[ScalarType, ...] = ("int64", "float64", "timestamp")  # the exact and usual one first


def convert(
    raw: RawColumn, target: ColumnTarget, unit: str, tally: CellTally, place: Callable[[int], str]
) -> FittedColumn:
    """Does what `columns.convert` does. A time outside the years 1 to 9999 has another unit, and does not fit."""
    name, is_list = target.feature.name, target.feature.is_list
    for kind in _READINGS:
        feature = List(name=name, item=kind) if is_list else SCALARS[kind](name=name)
        fitted = columns.convert(raw, replace(target, feature=feature), tally, place)
        items = fitted.array.values if is_list else fitted.array
        found, is_time = _microseconds(items, unit)
        if kind == _READINGS[0]:
            first, times, is_read, tally = fitted, found, is_time, CellTally()  # the cells are tallied once
        else:
            times, is_read = np.where(is_read, times, found), is_read | is_time
        if first.misfits is None or is_read.all():
            break
    array, is_wrong = arrays.from_values(pa.timestamp("us"), times, is_read), ~is_read
    is_filled = arrays.present(first.array) | (False if first.misfits is None else first.misfits)
    if is_list:
        bounds, present = arrays.offsets(first.array), arrays.present(first.array)
        array, is_wrong = arrays.from_items(bounds, array, present), fitting.any_item(is_wrong, bounds) | ~present
    misfits = is_filled & is_wrong
    return FittedColumn(array, misfits if misfits.any() else None)


def _microseconds(values: pa.Array, unit: str) -> tuple[NDArray[np.int64], arrays.Mask]:
    """Also returns which of the values are times."""
    if pa.types.is_timestamp(values.type):
        return arrays.values(values, np.int64), arrays.present(values)
    is_decimal, per_second = pa.types.is_floating(values.type), 10**9 // _NANOSECONDS[unit]
    numbers = arrays.values(values, np.float64 if is_decimal else np.int64)
    end = min(_END_SECOND * per_second, 2**63 - 1)
    is_time = arrays.present(values) & (numbers >= max(_FIRST_SECOND * per_second, -end)) & (numbers < end)
    numbers = np.where(is_time, numbers, 0)
    if is_decimal:
        return np.rint(numbers * (10**6 / per_second)).astype(np.int64), is_time
    return numbers // 1000 if unit == "ns" else numbers * (10**6 // per_second), is_time
