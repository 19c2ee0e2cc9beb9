"""Turns a column of values, in any container, into an Arrow array. Every way in from Python comes through here.

`pyarrow.array` is not enough: it imports pandas, knows no tensors, and changes values that differ in type.
"""

import contextlib
import datetime
import decimal
import functools
import itertools
import operator
import struct
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.parsing import typed
from shardsmith.values import python_values, tensors
from shardsmith.values.python_values import (
    ARROW_UNITS,
    UnstorableValue,
    ValueRules,
    holds_numbers,
    is_missing,
    types_of,
)
from shardsmith.values.tensors import TensorRows

_EPOCH = datetime.datetime(1970, 1, 1)
_FLOATS = frozenset({float, np.float32})
_NUMBERS = _FLOATS | {int}
_MICROSECOND = datetime.timedelta(microseconds=1)
_DAY_MICROS = 86_400_000_000
# pyarrow converts a column of objects that all have one of these types as `of_plain` does, and faster.
_FAST_OBJECTS = ({str}, {bytes}, {datetime.date})
# With `has_old_rules`, all other objects in a DataFrame are left to pyarrow, and become their `str` where it fails.
_UNCHANGED_OBJECTS = (str, bytes, int, float, datetime.date, datetime.timedelta, list, tuple, np.ndarray, np.generic)


def to_arrow(column: Any, rules: ValueRules) -> pa.Array:
    """Takes a list, a NumPy array whose first axis counts the rows, a pandas or Polars Series, or an Arrow array.

    The result has one of the types that `typed.narrow` takes, or is a raw column of tensors. Values of several types
    become `typed.UNTYPED` text. It raises `UnstorableValue` for a value that no feature can hold.
    """
    if isinstance(column, list | tuple):
        return _of_objects(column, types_of(column), rules)
    if isinstance(column, np.ndarray):
        return _of_ndarray(column, rules)
    if is_pandas_column(column):
        return _of_pandas(column, rules)
    if is_polars_column(column):
        return _of_polars(column, rules)
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return _of_arrow(column, rules)
    return _of_ndarray(python_values.as_ndarray(column), rules)


def to_batch(columns: Mapping[str, pa.Array], length: int) -> pa.RecordBatch:
    """Keeps the number of rows even if there is no column."""
    if not columns:
        return pa.RecordBatch.from_arrays([pa.nulls(length)], [""]).select([])
    return pa.RecordBatch.from_arrays(list(columns.values()), list(columns))


def is_pandas_column(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray)


def holds_objects(column: Any) -> bool:
    """Whether a NumPy array or a pandas column holds Python objects, and has no dtype of pandas' own."""
    return isinstance(column.dtype, np.dtype) and column.dtype.hasobject


def is_polars_column(value: object) -> bool:
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(value, polars.Series)


def fields(name: str, values: Any) -> Iterator[tuple[str, Any]]:
    """Yields the array, or each field of a structured one as `name.field`."""
    if isinstance(values, np.ndarray) and values.dtype.names:
        for field in values.dtype.names:
            yield from fields(f"{name}.{field}", values[field])
    else:
        yield name, values


def scattered(column: pa.Array, rows: Sequence[int] | NDArray[Any], length: int) -> pa.Array:
    """Returns a longer column that has these values in these rows, and is missing elsewhere."""
    places = np.full(length, -1)
    places[rows] = np.arange(len(rows))
    return column.take(arrays.from_values(pa.int64(), np.maximum(places, 0), places >= 0))


def _of_arrow(column: pa.Array | pa.ChunkedArray, rules: ValueRules) -> pa.Array:
    array = column
    if isinstance(column, pa.ChunkedArray):
        array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if rules.has_tensors:
        try:
            array = tensors.from_arrow(array)
        except ValueError as error:
            raise UnstorableValue(str(error), "Correct it") from None
        array = array if tensors.is_raw(array) else _lists_as_tensors(array)
    if typed.target(array.type) is None and not (rules.has_tensors and tensors.is_raw(array)):
        row = int(arrays.present(array).argmax()) if len(array) else 0
        raise UnstorableValue(f"holds {wording.quote(array.type)}", "Flatten it to scalars or flat lists").at(row)
    return array


def _lists_as_tensors(array: pa.Array) -> pa.Array:
    """Lists of numbers, also nested ones, are arrays with the dtype of their items. Other columns do not change."""
    items, levels = array, []
    while typed.is_list(items.type):
        levels.append(typed.list_lengths(items))
        items = items.flatten()
    if not levels or (dtype := tensors.DTYPES.get(items.type)) is None:
        return array
    if items.null_count:
        raise UnstorableValue("has a tensor with a missing number", "Fill it first")
    if any((lengths != lengths[:1]).any() for lengths in levels[1:]):
        raise UnstorableValue("is a list of lists of different lengths", "Pad them to one length")
    shape = [int(lengths[0]) if len(lengths) else 1 for lengths in levels[1:]]
    python_values.check_array(dtype, (int(levels[0].max(initial=0)), *shape))
    return TensorRows(arrays.values(items, dtype).reshape(-1, *shape), levels[0], arrays.present(array)).to_raw()


def _of_polars(series: Any, rules: ValueRules) -> pa.Array:
    if not needs_python(series.dtype):
        return _of_arrow(pa.chunked_array(series), rules)
    return to_arrow(series.to_list(), rules)


def needs_python(polars_dtype: object) -> bool:
    """Arrow has no 128-bit integers, and Polars would export a Python object as its address in memory."""
    if (inner := getattr(polars_dtype, "inner", None)) is not None:
        return needs_python(inner)
    if hasattr(polars_dtype, "fields"):
        return any(needs_python(field.dtype) for field in polars_dtype.fields)
    return type(polars_dtype).__name__ in ("Int128", "UInt128", "Object")


def _of_pandas(column: Any, rules: ValueRules) -> pa.Array:
    dtype = column.dtype
    if holds_objects(column):
        return _of_pandas_objects(column, rules)
    if isinstance(dtype, np.dtype):
        return typed.without_nan(_of_ndarray(np.asarray(column), rules))
    if hasattr(dtype, "categories"):
        codes = getattr(column, "array", column).codes
        indices = arrays.from_values(pa.from_numpy_dtype(codes.dtype), codes, codes >= 0)
        try:
            return pa.DictionaryArray.from_arrays(indices, _of_pandas(dtype.categories, rules), ordered=dtype.ordered)
        except UnstorableValue as error:
            raise error.at(int((codes == error.row).argmax())) from None
    if dtype.kind == "O" and str(dtype).startswith(("period", "interval")):
        raise UnstorableValue(f"has the dtype {dtype}, which no feature can hold", "Convert it with .astype(str)")
    try:
        return _of_arrow(pa.array(column, from_pandas=True), rules)
    except (pa.ArrowException, UnicodeError):  # such as a sparse column
        return _of_ndarray(np.asarray(column), rules)


def _of_pandas_objects(column: Any, rules: ValueRules) -> pa.Array:
    kinds = types_of(values := np.asarray(column).tolist())
    if len(kinds) > 1 or kinds & _FLOATS:  # pandas marks a gap with NaN, NA or NaT
        kinds = types_of(values := column.to_numpy(na_value=None).tolist())
    is_old = rules.has_old_rules and not rules.has_tensors and not all(issubclass(k, _UNCHANGED_OBJECTS) for k in kinds)
    if kinds in _FAST_OBJECTS or is_old:
        try:
            return _of_arrow(pa.array(values), rules)
        except (pa.ArrowException, UnicodeError, OverflowError):
            if is_old:
                return _untyped(values)
    return _of_objects(values, kinds, rules)


def _of_ndarray(values: NDArray[Any], rules: ValueRules) -> pa.Array:
    dtype = values.dtype
    python_values.check_array(dtype, values.shape[1:])
    if type(values) is not np.ndarray and np.ma.is_masked(values):
        mask = np.ma.getmaskarray(values).reshape(len(values), -1)
        if (is_partial := mask.any(axis=1) & ~mask.all(axis=1)).any():
            raise python_values.masked_number().at(int(is_partial.argmax()))
        rows = np.flatnonzero(~mask[:, 0])
        return scattered(_of_ndarray(np.asarray(values)[rows], rules), rows, len(values))
    values = np.asarray(values)
    if values.ndim > 1 and rules.has_tensors and holds_numbers(dtype):
        return TensorRows.stacked(values).to_raw()
    if values.ndim > 2:
        raise python_values.nested_list()
    if dtype.kind in "OT":
        return to_arrow(values.tolist(), rules)
    if values.ndim == 2:
        bounds = arrays.bounds_of(np.full(len(values), values.shape[1]))
        return arrays.from_items(bounds, _of_ndarray(values.ravel(), rules))
    if dtype.kind == "U":
        return arrays.from_strings(values.tolist(), "surrogatepass")
    if dtype.kind == "S":
        return arrays.from_bytes(values.tolist(), pa.binary())
    if dtype.kind in "mM":
        unit = unit if (unit := np.datetime_data(dtype)[0]) in ARROW_UNITS else "s"
        times, kind = values.astype(f"{dtype.kind}8[{unit}]"), pa.timestamp if dtype.kind == "M" else pa.duration
        return arrays.from_values(kind(unit), times.view(np.int64), ~np.isnat(times))
    dtype = dtype.newbyteorder("=")
    return arrays.from_values(pa.from_numpy_dtype(dtype), values.astype(dtype, copy=False))


def _of_objects(values: Sequence[Any], kinds: set[type], rules: ValueRules) -> pa.Array:
    """`kinds` are the types of the values. The common ones are converted without a step for each value."""
    if kinds == {list}:
        items = _items(filter(None, values))
        if (item_kinds := types_of(items)) <= python_values.SIMPLE_TYPES:
            return _with_lengths(values, _scalars(items, item_kinds, keeps_nan=True))
    elif kinds == {np.ndarray}:
        if (found := _of_alike_arrays(values, rules)) is not None:
            return found
    elif kinds == {datetime.date}:
        present, days = _filled(values, _EPOCH)
        micros = (_packed([*map(datetime.date.toordinal, days)]) - _EPOCH.toordinal()) * _DAY_MICROS
        return arrays.from_values(pa.timestamp("us"), micros, present)
    elif kinds == {datetime.datetime}:
        with contextlib.suppress(TypeError):  # one of them has a time zone
            return _times(values, kinds, pa.timestamp, _EPOCH)
    if not kinds <= python_values.SIMPLE_TYPES:
        values, kinds = python_values.plain_values(values, rules)
    return of_plain(values, rules, kinds)


def of_plain(values: Sequence[Any], rules: ValueRules, kinds: set[type]) -> pa.Array:
    """Takes the result of `python_values.plain_values`."""
    if list not in kinds and np.ndarray not in kinds:
        return _scalars(values, kinds, keeps_nan=rules.has_old_rules)
    if kinds & _FLOATS:
        values, kinds = _without_nan(values)
    if kinds == {np.ndarray} and (found := _of_alike_arrays(values, rules)) is not None:
        return found
    if (rules.has_tensors and np.ndarray in kinds) or not kinds <= {list, np.ndarray}:
        raise _mixed_forms(values, rules)
    items = _items(value if type(value) is list else value.tolist() for value in values if value is not None)
    return _with_lengths(values, _scalars(items, types_of(items), keeps_nan=True))


def _of_alike_arrays(values: Sequence[Any], rules: ValueRules) -> pa.Array | None:
    """Returns None unless they are arrays of numbers that can be stored, and differ only in their length."""
    found = [value for value in values if value is not None]
    dtypes, shapes = {value.dtype for value in found}, {value.shape for value in found}
    if len(dtypes) > 1 or not holds_numbers(found[0].dtype) or () in shapes or len({s[1:] for s in shapes}) > 1:
        return None
    try:
        python_values.check_array(found[0].dtype, max(shapes))
    except UnstorableValue:
        return None
    if rules.has_tensors:
        return TensorRows.joined(values).to_raw()
    return _with_lengths(values, _of_ndarray(np.concatenate(found), rules)) if found[0].ndim == 1 else None


def _mixed_forms(values: Sequence[Any], rules: ValueRules) -> UnstorableValue:
    """Single values, lists, and tensors of different dtypes or shapes cannot be in one Arrow array."""
    rows: dict[str, int] = {}  # the first of each form
    for row, value in enumerate(values):
        if type(value) is np.ndarray and rules.has_tensors:
            rows.setdefault(f"{value.dtype} [{', '.join(['?', *map(str, value.shape[1:])])}]", row)
        elif value is not None:
            rows.setdefault("list" if type(value) in (list, np.ndarray) else "single value", row)
    error = UnstorableValue(f"has values of different types: {wording.listing(rows, 3)}", "Give them one type")
    return error.at([*rows.values()][1])


def _items(lists: Iterable[list[Any]]) -> list[Any]:
    return functools.reduce(operator.iadd, lists, [])


def _with_lengths(lists: Sequence[Any], items: pa.Array) -> pa.Array:
    try:
        present, lengths = None, [*map(len, lists)]
    except TypeError:
        present, lengths = arrays.is_not_none(lists), [0 if each is None else len(each) for each in lists]
    return arrays.from_items(arrays.bounds_of(_packed(lengths)), items, present)


def _without_nan(values: Sequence[Any]) -> tuple[Sequence[Any], set[type]]:
    values = [None if type(value) in _FLOATS and is_missing(value) else value for value in values]
    return values, types_of(values)


def _filled(values: Sequence[Any], filler: Any) -> tuple[arrays.Mask | None, Sequence[Any]]:
    """Returns which values are there, and the values with `filler` in place of None."""
    if None not in values:
        return None, values
    return arrays.is_not_none(values), [filler if value is None else value for value in values]


def _packed(numbers: Sequence[Any], code: str = "q") -> NDArray[Any]:
    """Takes a third of the time of `np.array`. It raises `struct.error` for None and for an integer out of range."""
    return np.frombuffer(struct.pack(f"{len(numbers)}{code}", *numbers), code)


def _scalars(values: Sequence[Any], kinds: set[type], *, keeps_nan: bool) -> pa.Array:
    """Values of one type keep it. With `keeps_nan`, a NaN among numbers is a number, as it is in a list."""
    if kinds == {str}:
        return arrays.from_strings(values, "surrogatepass")
    if kinds == {int}:
        return _integers(values, pa.int64()) or _untyped(values)
    if not kinds:
        return pa.nulls(len(values))
    if kinds <= _FLOATS:
        return _floats(values, np.float64 if float in kinds else np.float32, keeps_nan)
    if kinds == {bool}:
        present, flags = _filled(values, False)
        return arrays.from_values(pa.bool_(), np.frombuffer(bytes(flags), np.bool_), present)
    if kinds & _FLOATS and not (keeps_nan and kinds <= _NUMBERS) and any(value != value for value in values):
        return _scalars(*_without_nan(values), keeps_nan=True)
    if kinds <= _NUMBERS and all(abs(value) <= 1 << 53 for value in values if type(value) is int):
        return _floats(values, np.float64, keeps_nan)
    if kinds <= {datetime.datetime, np.datetime64}:
        return _times(values, kinds, pa.timestamp, _EPOCH)
    if kinds <= {datetime.timedelta, np.timedelta64}:
        return _times(values, kinds, pa.duration, datetime.timedelta())
    if bytes in kinds:
        texts = [v if type(v) is bytes else (_text(v) or "").encode("utf-8", "surrogatepass") for v in values]
        return arrays.from_bytes(texts, pa.binary(), arrays.is_not_none(values))
    return _untyped(values)


def _floats(values: Sequence[Any], dtype: type[np.floating[Any]], keeps_nan: bool) -> pa.Array:
    numbers = np.fromiter(values, dtype, len(values))  # in which None is NaN
    kind, gaps = pa.float64() if dtype is np.float64 else pa.float32(), np.isnan(numbers)
    if not (count := np.count_nonzero(gaps)):
        return arrays.from_values(kind, numbers)
    if keeps_nan:
        return arrays.from_values(kind, numbers, arrays.is_not_none(values))
    return pa.nulls(count) if count == len(values) else arrays.from_values(kind, numbers, ~gaps)


def _integers(values: Sequence[int | None], kind: pa.DataType) -> pa.Array | None:
    """Returns None if one of them does not fit into 64 bits."""
    with contextlib.suppress(struct.error):
        return arrays.from_values(kind, _packed(values))
    with contextlib.suppress(struct.error):
        return arrays.from_values(kind, _packed([value or 0 for value in values]), arrays.is_not_none(values))
    return None


def _times(values: Sequence[Any], kinds: set[type], kind: Any, zero: Any) -> pa.Array:
    """Nanoseconds stay for now where they fit, so that the conversion can report that it truncates them."""
    if kinds == {datetime.datetime}:
        present, filled = _filled(values, zero)
        spans = [*map(operator.sub, filled, itertools.repeat(zero))]
        seconds = _packed([span.days for span in spans]) * 86_400 + _packed([span.seconds for span in spans])
        return arrays.from_values(kind("us"), seconds * 10**6 + _packed([span.microseconds for span in spans]), present)
    nanos = [None if value is None else _nanoseconds(value, zero) for value in values]
    if any(count % 1000 for count in nanos if count) and (exact := _integers(nanos, kind("ns"))):
        return exact
    return _integers([count and count // 1000 for count in nanos], kind("us")) or _untyped(values)


def _nanoseconds(value: Any, zero: Any) -> int:
    if isinstance(value, np.datetime64 | np.timedelta64):
        return int(value.astype(np.int64)) * (1 if np.datetime_data(value.dtype)[0] == "ns" else 1000)
    return int((value - zero) // _MICROSECOND) * 1000


def _untyped(values: Sequence[Any]) -> pa.Array:
    return typed.untyped(arrays.from_strings([*map(_text, values)], "surrogatepass"))


def _text(value: Any) -> str | None:
    if isinstance(value, datetime.timedelta | np.timedelta64):
        value = _nanoseconds(value, datetime.timedelta()) // 1000
    if type(value) is int and value.bit_length() > 1000:
        return str(decimal.Decimal(value))  # str refuses an int of more than 4,300 digits
    return None if value is None else str(value)
