"""Gathers the statistics of one feature in one split, batch by batch."""

import math

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.features.classes import ClassId
from shardsmith.records import arrays
from shardsmith.records.jit import Bytes, Doubles, Int32s, Ints, OutDoubles, OutInts, kernel
from shardsmith.store.statistics import Statistics, finite_or_none

_COUNT, _LOW, _HIGH, _TOTAL = range(4)
_SHIFT, _SUM, _SQUARES, _LEAST, _MOST = range(5)
_MAX = (1 << 63) - 1


class Gatherer:
    """Sums are taken around a value of the data, which keeps the variance of large, close numbers accurate."""

    def __init__(self, feature: Feature, classes: int) -> None:
        self._feature = feature
        self._element = feature.element
        self._rows = self._present = self._items = 0
        self._lengths, self._integers = np.array([[0, _MAX, -_MAX - 1, 0]] * 2, np.int64)
        self._moments = np.array([0, 0, 0, np.inf, -np.inf])
        self._classes = np.zeros(classes, np.int64) if isinstance(feature, ClassId) else None

    def add(self, column: pa.Array, present: arrays.Mask, rows: NDArray[np.int64]) -> None:
        flags = present.view(np.uint8)
        self._rows += len(rows)
        is_list, is_text = self._feature.key.many, self._element.dtype.hasobject
        if is_list or is_text:
            _add_lengths(arrays.offsets(column), flags, rows, self._lengths)
            self._present = int(self._lengths[_COUNT])
        if is_text:
            return
        if is_list:
            column = column.take(arrays.from_ints(rows)).flatten()
            flags, rows = np.ones(len(column), np.uint8), np.arange(len(column))
        if self._element.dtype.kind == "f":
            decimals = arrays.values(column.cast(pa.float64()), np.float64)
            self._items += _add_decimals(decimals, flags, rows, self._integers, self._moments)
        else:
            integers = arrays.values(column, np.int64).astype(np.int64, copy=False)
            self._items += _add_integers(integers, flags, rows, self._is_unsigned, self._integers, self._moments)
            if self._classes is not None:
                self._classes += np.bincount(integers[rows[present[rows]]], minlength=len(self._classes))
        if not is_list:
            self._present = self._items

    @property
    def _is_unsigned(self) -> bool:
        return self._element.dtype.kind == "u"

    def result(self) -> Statistics:
        found: dict[str, object] = {"present": self._present, "missing": self._rows - self._present}
        if self._lengths[_COUNT]:
            found.update(zip(("min_length", "max_length", "total_length"), self._lengths[1:].tolist(), strict=True))
        if self._classes is not None:
            found["classes"] = self._classes.tolist()
        if not self._element.dtype.hasobject:
            count = int(self._integers[_COUNT])
            found.update(finite=count, not_finite=self._items - count)
            if count:
                shift, total, squares, low, high = self._moments.tolist()
                if self._element.dtype.kind != "f":
                    low, high = (end + (self._is_unsigned << 63) for end in self._integers[_LOW:_TOTAL].tolist())
                mean = total / count
                variance = finite_or_none(squares / count - mean * mean)
                std = None if variance is None else math.sqrt(max(variance, 0))
                found.update(min=low, max=high, mean=finite_or_none(shift + mean), std=std)
        return Statistics.model_validate(found)


@kernel
def _add_lengths(bounds: Int32s, present: Bytes, rows: Ints, out: OutInts) -> None:
    count, low, high, total = out[_COUNT], out[_LOW], out[_HIGH], out[_TOTAL]
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        flag = np.int64(present[row])
        size = np.int64(bounds[row + np.uint64(1)] - bounds[row]) * flag
        count += flag
        low, high = min(low, size | ((flag - 1) & _MAX)), max(high, size)
        total += size
    out[_COUNT], out[_LOW], out[_HIGH], out[_TOTAL] = count, low, high, total


@kernel
def _add_integers(values: Ints, present: Bytes, rows: Ints, unsigned: bool, out: OutInts, moments: OutDoubles) -> int:
    """Unsigned values are kept 2^63 lower, so that they compare as signed ones. Returns how many were present."""
    flip, lift = (-_MAX - 1, 2.0**63) if unsigned else (0, 0.0)
    if out[_COUNT] == 0:
        for row in rows:
            if present[row]:
                out[_LOW] = out[_HIGH] = out[_TOTAL] = values[row] ^ flip
                moments[_SHIFT] = np.uint64(values[row]) if lift else float(values[row])
                break
    count, low, high, first = 0, out[_LOW], out[_HIGH], out[_TOTAL]
    total = squares = 0.0
    for i in range(len(rows)):
        row = np.uint64(rows[i])
        flag = np.int64(present[row])
        value = first ^ ((first ^ values[row] ^ flip) & -flag)  # a missing one counts as the first
        count += flag
        low, high = min(low, value), max(high, value)
        gap = 2.0 * ((value >> 1) - (first >> 1)) + ((value & 1) - (first & 1))  # in halves, which cannot overflow
        total += gap
        squares += gap * gap
    out[_COUNT], out[_LOW], out[_HIGH] = out[_COUNT] + count, low, high
    moments[_SUM] += total
    moments[_SQUARES] += squares
    return count


@kernel
def _add_decimals(values: Doubles, present: Bytes, rows: Ints, out: OutInts, moments: OutDoubles) -> int:
    """Counts the finite values in `out`, and returns how many were present."""
    count, finite = 0, out[_COUNT]
    shift, total, squares, low, high = moments[_SHIFT], 0.0, 0.0, moments[_LEAST], moments[_MOST]
    for row in rows:
        value = values[row]
        count += present[row]
        if present[row] and abs(value) < np.inf:
            shift = shift if finite else value
            finite += 1
            low, high = min(low, value), max(high, value)
            total += value - shift
            squares += (value - shift) * (value - shift)
    out[_COUNT], moments[_SHIFT], moments[_LEAST], moments[_MOST] = finite, shift, low, high
    moments[_SUM] += total
    moments[_SQUARES] += squares
    return count
