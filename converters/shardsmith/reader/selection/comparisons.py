"""Exact comparisons. Arrow would cast both sides to one type, which rounds or fails for some values."""

import math
from fractions import Fraction
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from shardsmith.kernels import arrays

ArrowValues: TypeAlias = pa.Array | pa.Scalar

COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")  # in Arrow and in NumPy


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def compare(function: str, left: ArrowValues, right: ArrowValues) -> ArrowValues:
    """Applies one of `COMPARISONS`. The result is null where either side is."""
    kinds = left.type, right.type
    if left.type == right.type or not all(map(is_number, kinds)) or all(map(pa.types.is_decimal, kinds)):
        return pc.call_function(function, [left, right])
    if pa.types.is_integer(left.type) and _is_small_double(right):  # no integer that is rounded comes near it
        return pc.call_function(function, [left.cast(pa.float64(), safe=False), right])
    sides = [side if isinstance(side, pa.Array) else pa.repeat(side, 1) for side in (left, right)]
    (left_double, left_rest), (right_double, right_rest) = map(_as_doubles, sides)
    relation = getattr(np, function)
    found = relation(left_double, right_double)
    if left_rest.any() or right_rest.any():
        found = np.where(left_double == right_double, relation(left_rest, right_rest), found)
    result = arrays.from_values(pa.bool_(), found, arrays.present(sides[0]) & arrays.present(sides[1]))
    return result if isinstance(left, pa.Array) or isinstance(right, pa.Array) else result[0]


def is_in(values: ArrowValues, members: pa.Array) -> ArrowValues:
    """Unlike Arrow's, it gives null for a missing value, so that its negation does not match that value either."""
    if pa.types.is_floating(values.type) and values.type == members.type:
        zero = pa.scalar(0, values.type)  # -0 + 0 is 0, and Arrow looks up the bits
        values, members = pc.add(values, zero), pc.add(members, zero)
    return pc.if_else(pc.is_valid(values), pc.is_in(values, value_set=members), pa.scalar(None, pa.bool_()))


def rounded_for(kind: pa.DataType, numbers: pa.Array) -> pa.Array:
    """Rounds the constants for a float32 feature as its values were rounded, unless they would become 0 or infinite."""
    if kind != pa.float32():
        return numbers
    doubles = _as_doubles(numbers)[0]
    with np.errstate(over="ignore"):
        singles = doubles.astype(np.float32)
    return arrays.from_values(pa.float64(), np.where(np.isinf(singles) | (singles == 0), doubles, singles))


def held_by(kind: pa.DataType, numbers: pa.Array) -> pa.Array:
    """Returns, in this type, those of the numbers that it holds exactly."""
    if pa.types.is_floating(kind) and pa.types.is_decimal(numbers.type):  # Arrow's cast can miss the nearest double
        cast = arrays.from_values(pa.float64(), _as_doubles(numbers)[0]).cast(kind, safe=False)
    else:
        cast = numbers.cast(kind, safe=False)
    is_same = compare("equal", cast, numbers)
    return cast.filter(pc.or_(is_same, pc.is_nan(cast)))


def _is_small_double(value: ArrowValues) -> bool:
    return isinstance(value, pa.DoubleScalar) and value.is_valid and abs(value.as_py()) < 2**53


def _as_doubles(numbers: pa.Array) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Returns the double that is nearest to each number, and how far the number lies above that double."""
    if pa.types.is_decimal(numbers.type):
        exact = [Fraction(each or 0) for each in numbers.to_pylist()]
        rests = [each - Fraction(float(each)) for each in exact]
        # The rests of other types are whole, so any fraction compares with them as the nearest half does.
        return np.array(exact, np.float64), np.array([(math.floor(rest) + math.ceil(rest)) / 2 for rest in rests])
    values = arrays.values(numbers, numbers.type.to_pandas_dtype())
    doubles = values.astype(np.float64, copy=False)
    if values.dtype.kind == "f" or np.abs(doubles).max(initial=0) < 2**53:
        return doubles, np.zeros(1)
    low = values & 0x7FF  # the other 53 bits fit in a double
    return doubles, (values - low).astype(np.float64) - doubles + low
