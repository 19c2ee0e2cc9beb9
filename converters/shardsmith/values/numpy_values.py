"""NumPy arrays and single Python values as Arrow columns, in which arrays of numbers are tensors.

`pyarrow.array` would import pandas, and knows no tensors. What cannot be stored raises `UnstorableValue`.
"""

import datetime
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.tensor import TENSOR_ITEMS
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.values.tensors import MAX_BYTES, TensorRows

Form = tuple[Any, ...]  # values of the same form fit into one column

_ARROW_UNITS = ("s", "ms", "us", "ns")
_SCALAR_DTYPES: tuple[tuple[Any, str], ...] = (
    (bool | np.bool_, "bool"),
    (np.timedelta64 | datetime.timedelta, "m8[us]"),
    (int | np.integer, "int64"),
    (np.float16 | np.float32, "float32"),
    (float, "float64"),
    (np.datetime64 | datetime.date, "M8[us]"),
)


class UnstorableValue(Exception):
    """Says what a value is that no feature can hold. The text continues a sentence that starts with its name."""


def check(dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
    """Refuses an array of this dtype, if each of its rows has this shape, unless a feature can hold it."""
    if dtype.kind == "c":
        raise UnstorableValue("holds complex numbers. Store their real and imaginary parts along a last axis")
    is_time = dtype.kind in "mM" and np.datetime_data(dtype)[0] in (*_ARROW_UNITS, *"mhDW", *"MY" * (dtype.kind == "M"))
    if not (dtype.name in TENSOR_ITEMS or dtype.kind in "USTO" or is_time):
        raise UnstorableValue(f"has the dtype {dtype}, which no feature can hold")
    if dtype.name not in TENSOR_ITEMS and len(shape) > 1:
        raise UnstorableValue(f"has the dtype {dtype}, of which a record can hold only a value or a flat list")
    if 0 in shape[1:]:
        raise UnstorableValue(f"has the shape {list(shape)} in a record, and only its first axis may be empty")
    if (size := dtype.itemsize * math.prod(shape)) > MAX_BYTES:
        raise UnstorableValue(
            f"takes {wording.size(size)} in one record, and the limit is {wording.size(MAX_BYTES)}. Cut it into several"
        )


def fields(name: str, values: NDArray[Any]) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yields the array, or each field of a structured one as `name.field`."""
    if not values.dtype.names:
        yield name, values
    for field in values.dtype.names or ():
        yield from fields(f"{name}.{field}", values[field])


def of_array(values: NDArray[Any]) -> pa.Array:
    """Takes an array whose first axis counts the rows."""
    dtype = values.dtype
    check(dtype, values.shape[1:])
    if values.ndim > 1 and dtype.name in TENSOR_ITEMS:
        return TensorRows.stacked(values).to_raw()
    if values.ndim > 1:
        return arrays.from_items(arrays.bounds_of(np.full(len(values), values.shape[1])), of_array(values.ravel()))
    if dtype.kind in "OT":
        return of_values(values)
    if dtype.kind == "U":
        return arrays.from_strings(values.tolist(), "surrogatepass")
    if dtype.kind == "S":
        return arrays.from_bytes(values.tolist(), pa.binary())
    if dtype.kind in "mM":
        unit = unit if (unit := np.datetime_data(dtype)[0]) in _ARROW_UNITS else "s"
        times, kind = values.astype(f"{dtype.kind}8[{unit}]"), pa.timestamp if dtype.kind == "M" else pa.duration
        return arrays.from_values(kind(unit), times.view(np.int64), ~np.isnat(times))
    return arrays.from_values(pa.from_numpy_dtype(np.dtype(dtype.name)), values.astype(dtype.name, copy=False))


def classify(value: Any) -> tuple[Form | None, Any]:
    """Returns the form of a value, which is None if it is missing, and a copy that `column` takes."""
    if value is None:
        return None, None
    if isinstance(value, str | os.PathLike):
        return ("text",), os.fsdecode(value).encode("utf-8", "surrogatepass")
    if isinstance(value, bytes | bytearray):
        return ("bytes",), bytes(value)
    if dtype := next((dtype for kind, dtype in _SCALAR_DTYPES if isinstance(value, kind)), None):
        if dtype == "int64" and not -(1 << 63) <= int(value) < 1 << 64:
            raise UnstorableValue("is an integer of more than 64 bits. Give it as a string")
        if dtype[0] in "mM":
            return _time(value, dtype)
        return ("uint64" if dtype == "int64" and int(value) >= 1 << 63 else dtype,), value
    if isinstance(value, list | tuple) and not any(
        isinstance(item, list | tuple) or np.ndim(item) for item in value[:1]
    ):
        return _flat_list(value)
    if not (isinstance(value, list | tuple) or hasattr(value, "__array__") or hasattr(value, "__array_interface__")):
        raise UnstorableValue(f"is of type {type(value).__name__}, and must be a scalar, a string or an array")
    return _array(value)


def _time(value: Any, dtype: str) -> tuple[Form | None, Any]:
    """Nanoseconds stay for now, so that the conversion can report that it cuts them."""
    if value != value:  # NaT
        return None, None
    if hasattr(value, "to_numpy"):  # from pandas
        value = value.to_numpy()
    elif isinstance(value, datetime.datetime) and value.tzinfo:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    found = np.asarray(value, None if isinstance(value, np.generic) else dtype)
    check(found.dtype, ())
    if np.datetime_data(found.dtype)[0] == "ns":
        return (dtype.replace("us", "ns"),), found[()]
    if found.astype(dtype).astype(found.dtype) != found:  # NumPy wraps around without an error
        raise UnstorableValue(f"is {found}, which does not fit into 64 bits as microseconds")
    return (dtype,), found[()]


def _flat_list(values: Sequence[Any]) -> tuple[Form, pa.Array]:
    items = of_values(values)
    if pa.types.is_nested(items.type):
        raise UnstorableValue("is a list of values of different types")
    return ("list", items.type), items


def _array(value: Any) -> tuple[Form | None, Any]:
    if np.ma.is_masked(value):
        raise UnstorableValue("is a masked array, whose mask would be lost. Fill it first")
    try:
        values = np.asarray(value)
    except ValueError:
        raise UnstorableValue("is a list of lists of different lengths, which is no array") from None
    check(values.dtype, values.shape)
    if rounds_integers(value, values):
        raise UnstorableValue("has integers that would lose digits as float64. Give a NumPy array with a dtype")
    if not values.ndim and not values.dtype.hasobject:
        return classify(values[()])
    if values.dtype.name in TENSOR_ITEMS:
        return ("tensor", values.dtype.name, values.shape[1:]), values.astype(values.dtype.name)
    if not values.ndim:
        raise UnstorableValue(f"is of type {type(values.item()).__name__}, and must be a scalar, a string or an array")
    return _flat_list(list(values))


def rounds_integers(given: Any, values: NDArray[Any]) -> bool:
    """Whether NumPy changed an integer when it made `values` from nested lists, as it does for a mix of types."""
    if not isinstance(given, list | tuple) or values.dtype != np.float64:
        return False
    if not (is_large := np.abs(values) >= 1 << 53).any():
        return False
    pairs = zip(np.array(given, object)[is_large], values[is_large].tolist(), strict=True)
    return any(isinstance(old, int | np.integer) and int(old) != new for old, new in pairs)


def column(form: Form | None, values: Sequence[Any]) -> pa.Array:
    """Joins what `classify` gave for values of one form, among which None is missing."""
    present = np.array([value is not None for value in values], np.bool_)
    if form is None:
        return pa.nulls(len(values))
    if form[0] == "tensor":
        return TensorRows.joined(values).to_raw()
    if form[0] == "list":
        bounds = arrays.bounds_of(np.array([0 if value is None else len(value) for value in values]))
        return arrays.from_items(bounds, pa.concat_arrays([value for value in values if value is not None]), present)
    if form[0] in ("text", "bytes"):
        kind = pa.string() if form[0] == "text" else pa.binary()
        return arrays.from_bytes([value or b"" for value in values], kind, present)
    numbers = np.zeros(len(values), form[0])
    numbers[present] = np.array([value for value in values if value is not None], form[0])
    if numbers.dtype.kind in "mM":
        numbers[~present] = "NaT"
        return of_array(numbers)
    return arrays.from_values(pa.from_numpy_dtype(numbers.dtype), numbers, present)


def of_values(values: Sequence[Any] | NDArray[Any]) -> pa.Array:
    """Takes values of one form. Integers among floats become floats if that keeps them exact."""
    pairs = [classify(value) for value in values]
    forms, found = {form for form, _ in pairs if form}, [value for _, value in pairs]
    if len(forms) > 1 and forms <= {("int64",), ("float32",), ("float64",)}:
        forms = {("float64",)} if all(abs(int(v)) <= 1 << 53 for form, v in pairs if form == ("int64",)) else forms
    elif forms == {("int64",), ("uint64",)} and all(value is None or value >= 0 for value in found):
        forms = {("uint64",)}
    elif len(forms) == 2 and ("list", pa.null()) in forms and all(form[0] == "list" for form in forms):
        [form] = forms = forms - {("list", pa.null())}
        found = [value.cast(form[1]) if value is not None else None for value in found]
    if len(forms) > 1:
        kinds = sorted(" ".join(map(str, form)) for form in forms)
        raise UnstorableValue(f"has values of different types: {wording.listing(kinds, 3)}")
    return column(next(iter(forms), None), found)
