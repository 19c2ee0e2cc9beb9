"""Gathers the statistics of one feature in one split, batch by batch.

`Feature.gatherer` makes the right gatherer. Its `add` takes `rows` rows, of which `chosen` marks those with a value.
"""

import math
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.statistics import Statistics, finite_or_none
from shardsmith.kernels import arrays
from shardsmith.kernels.jit import Bytes, Doubles, Int32s, Ints, OutDoubles, OutInts, kernel, summing_kernel
from shardsmith.kernels.machine import widen
from shardsmith.records.streaming import Items

_COUNT, _LOW, _HIGH, _TOTAL = range(4)
_SHIFT, _SUM, _SQUARES, _LEAST, _MOST = range(5)
_MAX = (1 << 63) - 1


def lengths(column: pa.Array | Items) -> NDArray[np.int32]:
    return np.array([len(column.sizes)], np.int32) if isinstance(column, Items) else np.diff(arrays.offsets(column))


class SequenceGatherer:
    """Collects the lengths of tokens, sparse rows and frames, and the range of their ids."""

    def __init__(self, unknown_id: int | None, *, is_sorted: bool = False) -> None:
        self._is_sorted = is_sorted  # whether the ids ascend in each row
        self._found, self._unknown_id = Statistics(unknown=None if unknown_id is None else 0), unknown_id

    def add(self, column: pa.Array, chosen: arrays.Mask, rows: int) -> None:
        if isinstance(column, pa.StructArray):
            column = column.field(0)
        every = lengths(column)
        sizes = every[chosen]
        found = {"min_length": sizes.min(), "max_length": sizes.max(), "total_length": sizes.sum()}
        if self._is_sorted and found["total_length"]:
            indices = arrays.values(column.values, np.int64)
            found["min"], found["max"] = sorted_extremes(arrays.offsets(column), indices, chosen.view(np.uint8))
        elif not isinstance(column, Items) and found["total_length"]:
            bounds = arrays.offsets(column)
            ids = arrays.values(column.values, f"u{column.type.value_type.byte_width}")[bounds[0] : bounds[-1]]
            if len(sizes) < len(every):
                ids = ids[np.repeat(chosen, every)]
            found.update(min=ids.min(), max=ids.max())
            if self._unknown_id is not None:
                found["unknown"] = np.count_nonzero(ids == self._unknown_id)
        whole = {name: int(value) for name, value in found.items()}
        self._found = self._found.merge(Statistics.model_validate(whole | {"present": rows}))

    def result(self) -> Statistics:
        return self._found


class ValueGatherer:
    """Collects the counts, lengths, range and moments of scalars and lists.

    Sums are taken around a value of the data, which keeps the variance of large, close numbers accurate.
    """

    def __init__(self, dtype: np.dtype[Any], is_list: bool, has_classes: bool, unknown_id: int | None) -> None:
        self._dtype, self._is_list, self._unknown_id, self._is_unsigned = dtype, is_list, unknown_id, dtype.kind == "u"
        self._rows = self._present = 0
        self._lengths, self._integers = np.array([[0, _MAX, -_MAX - 1, 0]] * 2, np.int64)
        self._moments = np.array([0, 0, 0, np.inf, -np.inf])
        self._classes = np.zeros(0, np.int64) if has_classes else None
        self._unknown = None if unknown_id is None else 0
        self._zeros = 0 if is_list and not dtype.hasobject else None

    def add(self, column: pa.Array, chosen: arrays.Mask, rows: int) -> None:
        self._rows += rows
        self._present += int(np.count_nonzero(chosen))
        is_list, is_text = self._is_list, self._dtype.hasobject
        if is_list or is_text:
            _add_lengths(arrays.offsets(column), chosen.view(np.uint8), self._lengths)
        if is_text:
            return
        if is_list:
            column = column.filter(arrays.from_values(pa.bool_(), chosen)).flatten()
            chosen = np.ones(len(column), np.bool_)
        flags = chosen.view(np.uint8)
        if self._dtype.kind == "f":
            numbers = arrays.values(column.cast(pa.float64()), np.float64)
            _add_decimals(numbers, flags, self._integers, self._moments)
        else:
            numbers = integers = arrays.values(column, np.int64).astype(np.int64, copy=False)
            _add_integers(integers, flags, self._is_unsigned, self._integers, self._moments)
            if self._classes is not None:
                counts = np.bincount(integers[chosen], minlength=len(self._classes))
                counts[: len(self._classes)] += self._classes
                self._classes = counts
            if self._unknown is not None:
                self._unknown += int(np.count_nonzero((integers == self._unknown_id) & chosen))
        if self._zeros is not None:
            self._zeros += int(np.count_nonzero(numbers == 0))

    def result(self) -> Statistics:
        found: dict[str, object] = {"present": self._present, "missing": self._rows - self._present}
        found.update(unknown=self._unknown, zeros=self._zeros)
        if self._lengths[_HIGH] >= 0 and self._present:
            found.update(zip(("min_length", "max_length", "total_length"), self._lengths[1:].tolist(), strict=True))
        if self._classes is not None:
            found["classes"] = self._classes.tolist()
        if not self._dtype.hasobject:
            count = int(self._integers[_COUNT])
            items = int(self._lengths[_TOTAL]) if self._is_list else self._present
            found.update(finite=count, not_finite=items - count)
            if count:
                shift, total, squares, low, high = self._moments.tolist()
                if self._dtype.kind != "f":
                    low, high = (end + (self._is_unsigned << 63) for end in self._integers[_LOW:_TOTAL].tolist())
                mean = total / count
                variance = finite_or_none(squares / count - mean * mean)
                std = None if variance is None else math.sqrt(max(variance, 0))
                found.update(min=low, max=high, mean=finite_or_none(shift + mean), std=std)
        return Statistics.model_validate(found)


Gatherer = SequenceGatherer | ValueGatherer


@kernel
def sorted_extremes(bounds: Int32s, items: Ints, chosen: Bytes) -> tuple[int, int]:
    """Returns the lowest and the highest item in the chosen rows, each of which is sorted."""
    low, high = _MAX, -_MAX - 1
    for row in range(len(chosen)):
        if chosen[row] and bounds[row] < bounds[row + 1]:
            low, high = min(low, items[bounds[row]]), max(high, items[bounds[row + 1] - 1])
    return low, high


@kernel
def _add_lengths(bounds: Int32s, chosen: Bytes, out: OutInts) -> None:
    low, high, total = np.int32(0x7FFFFFFF), np.int32(0), np.int32(0)
    ends = bounds[1:]
    for row in range(len(chosen)):
        mask = np.int32(-np.int32(chosen[row]))
        size = np.int32((ends[row] - bounds[row]) & mask)
        low, high, total = min(low, np.int32(size | (~mask & 0x7FFFFFFF))), max(high, size), np.int32(total + size)
    out[_LOW], out[_HIGH], out[_TOTAL] = min(out[_LOW], low), max(out[_HIGH], high), out[_TOTAL] + total


@summing_kernel
def _add_integers(values: Ints, chosen: Bytes, unsigned: bool, out: OutInts, moments: OutDoubles) -> None:
    """Unsigned values are kept 2^63 lower, so that they compare as signed ones. `out[_TOTAL]` is the first."""
    flip = -_MAX - 1 if unsigned else 0
    for row in range(len(values) if out[_COUNT] == 0 else 0):
        if chosen[row]:
            out[_LOW] = out[_HIGH] = out[_TOTAL] = values[row] ^ flip
            moments[_SHIFT] = float(np.uint64(values[row])) if unsigned else float(values[row])
            break
    count, low, high, first = 0, out[_LOW], out[_HIGH], out[_TOTAL]
    total = squares = 0.0
    for row in range(len(values)):
        flag = widen(chosen[row])
        value = first ^ ((first ^ values[row] ^ flip) & -flag)  # one that is not chosen counts as the first
        count += flag
        low, high = min(low, value), max(high, value)
        gap = 2.0 * ((value >> 1) - (first >> 1)) + ((value & 1) - (first & 1))  # in halves, which cannot overflow
        total += gap
        squares += gap * gap
    out[_COUNT], out[_LOW], out[_HIGH] = out[_COUNT] + count, low, high
    moments[_SUM] += total
    moments[_SQUARES] += squares


@kernel
def _add_decimals(values: Doubles, chosen: Bytes, out: OutInts, moments: OutDoubles) -> None:
    count = out[_COUNT]
    shift, total, squares, low, high = moments[_SHIFT], 0.0, 0.0, moments[_LEAST], moments[_MOST]
    for row in range(len(values)):
        value = values[row]
        if chosen[row] and abs(value) < np.inf:
            shift = shift if count else value
            count += 1
            low, high = min(low, value), max(high, value)
            total += value - shift
            squares += (value - shift) * (value - shift)
    out[_COUNT], moments[_SHIFT], moments[_LEAST], moments[_MOST] = count, shift, low, high
    moments[_SUM] += total
    moments[_SQUARES] += squares
