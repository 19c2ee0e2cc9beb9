"""Reduces any one Python, NumPy or pandas value to one of a few plain types. docs/tables.md has the rules.

A plain value is None, a `bool`, `int`, `float`, `np.float32`, `Decimal`, `str` or `bytes`, a `datetime` in UTC, a
`timedelta`, a flat list of these, or a NumPy array of numbers. A time or duration that Python's types cannot hold
exactly is an `np.datetime64` or `np.timedelta64`.
"""

import datetime
import decimal
import enum
import math
import os
import uuid
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.tensor import TENSOR_ITEMS
from shardsmith.messages import wording
from shardsmith.values.tensors import MAX_BYTES

SIMPLE_TYPES = frozenset({type(None), bool, int, float, str, bytes})  # their values are plain already
ARROW_UNITS = ("s", "ms", "us", "ns")

_NONE = {type(None)}
_MISSING_TYPES = ("NAType", "NaTType", "MaskedConstant")  # by name, so that pandas need not be imported
_NUMPY_NUMBERS: dict[type, Callable[[Any], Any]] = {
    **dict.fromkeys((np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64), int),
    np.bool_: bool,
    np.float16: np.float32,
    np.float32: np.float32,
    np.float64: float,
    np.longdouble: float,
}
_NUMBER_DTYPES = frozenset(np.dtype(name).newbyteorder(order) for name in TENSOR_ITEMS for order in ("little", "big"))


@dataclass(frozen=True)
class ValueRules:
    """The two things that decide what a value becomes, apart from the value itself.

    Under the old rules, NaN stays a value unless it comes from a DataFrame or is among values that are not numbers.
    In an Arrow, Parquet or DataFrame column, a UUID is 16 bytes and a time of day has all the digits of its unit.
    An `Enum` in a DataFrame is its `str`, such as `Colour.RED`.
    """

    has_tensors: bool = False  # whether an array of numbers is a tensor. In a table it is a list.
    has_old_rules: bool = False  # whether the dataset was begun in format 1 or 2, and must keep its ids and splits


class UnstorableValue(Exception):
    """A value that no feature can hold. The caller adds the column and the place."""

    def __init__(self, problem: str, fix: str) -> None:
        """`problem` continues a sentence that starts with the column's name. `fix` is a sentence without its period."""
        super().__init__(problem, fix)
        self.problem, self.fix = problem, fix
        self.column = ""
        self.row = 0  # counted from 0, among the values that were converted together

    def at(self, row: int) -> "UnstorableValue":
        self.row = row
        return self

    def within(self, column: str) -> "UnstorableValue":
        self.column = column
        return self

    def explain(self) -> str:
        """Returns the message of a conversion from the column's name on, without its last period."""
        name = wording.quote(self.column)
        return wording.printable(f"{name} {self.problem}. {self.fix}, or leave it out with --exclude {name}")


def plain(value: Any, rules: ValueRules) -> Any:
    """Returns the plain value, which is a copy if the value could change later. A NaN is still a number here."""
    kind = type(value)
    if kind in SIMPLE_TYPES:
        return value
    if kind in _NUMPY_NUMBERS:
        return _NUMPY_NUMBERS[kind](value)
    if isinstance(value, enum.Enum):
        return plain(value.value, rules)
    if isinstance(value, list | tuple):
        return _sequence(value, rules)
    if isinstance(value, datetime.date):
        return _time(value)
    if kind.__name__ in _MISSING_TYPES:
        return None
    if isinstance(value, np.ndarray):
        return _array(value, rules)
    if isinstance(value, np.datetime64 | np.timedelta64):
        return _numpy_time(value)
    if isinstance(value, np.generic):
        check_array(value.dtype, ())
        return value.item()
    if isinstance(value, decimal.Decimal):
        return None if value.is_nan() else decimal.Decimal(value)
    if isinstance(value, datetime.timedelta):  # that of pandas has nanoseconds
        return _numpy_time(value.to_timedelta64()) if hasattr(value, "to_timedelta64") else datetime.timedelta() + value
    if isinstance(value, uuid.UUID | datetime.time):
        return str(value)
    if isinstance(value, str | os.PathLike):
        return str.__str__(os.fsdecode(value))  # which drops a subclass
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, pa.Scalar):
        return plain(value.as_py(), rules)
    if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
        return _array(as_ndarray(value), rules)
    if isinstance(value, Set):
        raise UnstorableValue(f"is of type {kind.__name__}, which has no order", "Pass it through sorted()")
    raise UnstorableValue(f"is of type {kind.__name__}", "Make it a number, a string, a time or a list of them")


def types_of(values: Sequence[Any]) -> set[type]:
    """Returns the types of the values that are not None."""
    return set(map(type, values)) - _NONE


def plain_values(values: Sequence[Any], rules: ValueRules) -> tuple[Sequence[Any], set[type]]:
    """Returns the plain values and their types, apart from that of None."""
    if not (kinds := types_of(values)) <= SIMPLE_TYPES:
        found: list[Any] = []
        try:
            found.extend(plain(value, rules) for value in values)
        except UnstorableValue as error:
            raise error.at(len(found)) from None
        values, kinds = found, types_of(found)
    return values, kinds


def is_missing(value: object) -> bool:
    if value is None or type(value).__name__ in _MISSING_TYPES:
        return True
    return isinstance(value, float | np.floating | np.datetime64 | np.timedelta64) and bool(value != value)


def as_dicts(values: Sequence[Any] | NDArray[Any]) -> list[dict[Any, Any]] | None:
    """Returns the values if they are dicts, with an empty one for each that is missing. Otherwise it returns None."""
    if not isinstance(next((value for value in values if not is_missing(value)), None), Mapping):
        return None
    if not all(type(value) is dict or is_missing(value) or isinstance(value, Mapping) for value in values):
        return None
    return [value if type(value) is dict else dict(value) if isinstance(value, Mapping) else {} for value in values]


def _numpy_time(value: Any) -> Any:
    if np.isnat(value):
        return None
    check_array(value.dtype, ())
    micros = value.astype(f"{value.dtype.kind}8[us]")
    if micros.astype(value.dtype) != value:
        if np.datetime_data(value.dtype)[0] == "ns":
            return value
        raise UnstorableValue(f"is {value}, which does not fit into 64 bits as microseconds", "Correct it")
    return micros if isinstance(found := micros.item(), int) else found  # an int is outside Python's years


def _time(value: Any) -> Any:
    if type(value) is datetime.datetime and value.tzinfo is None:
        return value
    if not isinstance(value, datetime.datetime):
        return datetime.datetime(value.year, value.month, value.day)
    if hasattr(value, "to_datetime64"):  # a Timestamp or NaT of pandas
        return _numpy_time(value.to_datetime64())
    local, offset = datetime.datetime.combine(value.date(), value.time()), value.utcoffset()
    try:
        return local - offset if offset else local
    except OverflowError:  # in UTC it is outside Python's years
        return np.datetime64(local, "us") - np.timedelta64(offset)


def _sequence(items: Sequence[Any], rules: ValueRules) -> Any:
    """Returns a flat list, or an array for nested lists of numbers."""
    if SIMPLE_TYPES.issuperset(map(type, items)):
        return list(items)
    if rules.has_tensors and (isinstance(items[0], list | tuple) or len(getattr(items[0], "shape", ())) > 0):
        return _array(as_ndarray(items), rules)
    found = [plain(item, rules) for item in items]
    if any(isinstance(item, list | np.ndarray) for item in found):
        raise nested_list()
    return found


def nested_list() -> UnstorableValue:
    return UnstorableValue("is a nested list", "Flatten it, or use Arrays or Files for tensors")


def _array(values: NDArray[Any], rules: ValueRules) -> Any:
    check_array(values.dtype, values.shape)
    if type(values) is not np.ndarray:
        if np.ma.is_masked(values) and np.ma.getmaskarray(values).all():
            return None
        values = as_ndarray(values)
    if not values.ndim:
        return plain(values[()], rules)
    if values.ndim > 1 and not rules.has_tensors:
        raise nested_list()
    if holds_numbers(values.dtype):
        return values.astype(values.dtype.newbyteorder("="))
    return _sequence(list(values) if values.dtype.kind in "mM" else values.tolist(), rules)


def as_ndarray(value: Any) -> NDArray[Any]:
    """Does what `np.asarray` does, but refuses to drop a mask or to round an integer."""
    try:
        values = np.asarray(given := _unwrapped(value))
    except (UnstorableValue, MemoryError):
        raise
    except Exception as error:  # the value's own code runs, as when a PyTorch tensor becomes an array
        if isinstance(error, ValueError) and isinstance(value, list | tuple | np.ndarray):
            raise UnstorableValue("is a list of lists of different lengths", "Pad them to one length") from None
        raise UnstorableValue(f"cannot be made an array ({type(error).__name__}: {error})", "Convert it") from None
    if values.dtype == np.float64 and not isinstance(given, np.ndarray) and (large := np.abs(values) >= 1 << 53).any():
        exact = given.rows() if hasattr(given, "rows") else given.astype(object) if hasattr(given, "isna") else given
        pairs = zip(np.asarray(exact, object)[large], values[large].tolist(), strict=True)
        if any(isinstance(old, int | np.integer) and int(old) != new for old, new in pairs):
            raise UnstorableValue("has integers that would lose digits as float64", "Give a NumPy array with a dtype")
    return values


def _unwrapped(value: Any) -> Any:
    """pandas holds a tensor as an object array of arrays, which NumPy reads as one array only if it is a list."""
    if isinstance(value, list | tuple):
        return [*map(_unwrapped, value)] if value and hasattr(value[0], "shape") else value
    if isinstance(value, np.ndarray):
        if type(value) is not np.ndarray and np.ma.is_masked(value):
            raise masked_number()
        return [*map(_unwrapped, value)] if value.dtype.hasobject and value.ndim else value
    return value


def masked_number() -> UnstorableValue:
    return UnstorableValue("is a partly masked array, whose mask would be lost", "Fill it first")


def holds_numbers(dtype: np.dtype[Any]) -> bool:
    """Whether a tensor can have this dtype."""
    return dtype in _NUMBER_DTYPES


def check_array(dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
    """Refuses one record's array of this dtype and shape, unless a feature can hold it."""
    if not holds_numbers(dtype):
        _check_dtype(dtype)
        if len(shape) > 1:
            problem = f"has the dtype {dtype}, of which a record can hold only a value or a flat list"
            raise UnstorableValue(problem, "Flatten it")
    if 0 in shape[1:]:
        problem = f"has the shape {list(shape)} in a record, and only its first axis may be empty"
        raise UnstorableValue(problem, "Reshape it")
    if (size := dtype.itemsize * math.prod(shape)) > MAX_BYTES:
        problem = f"takes {wording.size(size)} in one record, and the limit is {wording.size(MAX_BYTES)}"
        raise UnstorableValue(problem, "Cut it into several")


def _check_dtype(dtype: np.dtype[Any]) -> None:
    if dtype.kind == "c":
        raise UnstorableValue("holds complex numbers", "Store their real and imaginary parts along a last axis")
    unit = np.datetime_data(dtype)[0] if dtype.kind in "mM" else None
    if dtype.kind == "m" and unit in ("M", "Y"):
        raise UnstorableValue("counts months or years, which are not a fixed duration", "Store a number")
    if dtype.kind not in "USTO" and unit not in (*ARROW_UNITS, *"mhDWMY"):
        raise UnstorableValue(f"has the dtype {dtype}, which no feature can hold", "Convert it")
