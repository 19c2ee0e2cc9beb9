"""Turns a column of values, in any container, into an Arrow array. Every way in from Python comes through here.

`pyarrow.array` is not enough: it imports pandas, knows no tensors, and changes values that differ in type.
"""

import datetime
import decimal
import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.tensor import TENSOR_ITEMS
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.parsing import typed
from shardsmith.values import python_values, tensors
from shardsmith.values.python_values import ARROW_UNITS, UnstorableValue, ValueRules, holds_numbers, is_nan
from shardsmith.values.tensors import TensorRows

_EPOCH = datetime.datetime(1970, 1, 1)
_MICROSECOND = datetime.timedelta(microseconds=1)
_NONE = {type(None)}
_FLOATS = frozenset({float, np.float32})
_NUMBERS = _FLOATS | {int}
_TENSOR_TYPES = frozenset(pa.from_numpy_dtype(np.dtype(name)) for name in TENSOR_ITEMS)
# pyarrow converts a column of objects that all have one of these types as `of_plain` does, and faster.
_FAST_OBJECTS = ({str}, {bytes}, {bool}, {datetime.date})
# Older releases left all other objects in a DataFrame to pyarrow, and took their `str` where it failed.
_UNCHANGED_OBJECTS = (str, bytes, int, float, datetime.date, datetime.timedelta, list, tuple, np.ndarray, np.generic)


def to_arrow(column: Any, rules: ValueRules) -> pa.Array:
    """Takes a list, a NumPy array whose first axis counts the rows, a pandas or Polars Series, or an Arrow array.

    The result has one of the types that `typed.narrow` takes, or is a raw column of tensors. Values of several types
    become `typed.UNTYPED` text. It raises `UnstorableValue` for a value that no feature can hold.
    """
    if isinstance(column, list | tuple):
        return _of_objects(column, rules)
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
    """Whether a pandas column holds Python objects, and has no dtype of pandas' own."""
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


def scattered(column: pa.Array, present: arrays.Mask) -> pa.Array:
    """Returns a longer column that has these values in the rows that are `present`, and is missing elsewhere."""
    places = np.zeros(len(present), np.int64)
    places[present] = np.arange(len(column))
    return column.take(arrays.from_values(pa.int64(), places, present))


def _of_arrow(column: pa.Array | pa.ChunkedArray, rules: ValueRules) -> pa.Array:
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if rules.has_tensors:
        try:
            array = tensors.from_arrow(array)
        except ValueError as error:
            raise UnstorableValue(str(error), "Correct it") from None
        array = array if tensors.is_raw(array) else _lists_as_tensors(array)
    if typed.target(array.type) is None and not (rules.has_tensors and tensors.is_raw(array)):
        error = UnstorableValue(f"holds {wording.quote(array.type)}", "Flatten it to scalars or flat lists")
        raise error.at(int(arrays.present(array).argmax()) if len(array) else 0)
    return array


def _lists_as_tensors(array: pa.Array) -> pa.Array:
    """Lists of numbers, also nested ones, are arrays with the dtype of their items. Other columns do not change."""
    items, levels = array, []
    while typed.is_list(items.type):
        levels.append(typed.list_lengths(items))
        items = items.flatten()
    if not levels or items.type not in _TENSOR_TYPES:
        return array
    if items.null_count:
        raise UnstorableValue("has a tensor with a missing number", "Fill it first")
    if any((lengths != lengths[:1]).any() for lengths in levels[1:]):
        raise UnstorableValue("is a list of lists of different lengths", "Pad them to one length")
    shape = [int(lengths[0]) if len(lengths) else 1 for lengths in levels[1:]]
    dtype = np.dtype(items.type.to_pandas_dtype())
    python_values.check_array(dtype, (int(levels[0].max(initial=0)), *shape))
    return TensorRows(arrays.values(items, dtype).reshape(-1, *shape), levels[0], arrays.present(array)).to_raw()


def _of_polars(series: Any, rules: ValueRules) -> pa.Array:
    if not needs_python(series.dtype):
        return _of_arrow(pa.chunked_array(series), rules)
    return _of_objects(series.to_list(), rules)


def needs_python(polars_dtype: object) -> bool:
    """Arrow has no 128-bit integers, and Polars would export a Python object as its address in memory."""
    inner = [field.dtype for field in getattr(polars_dtype, "fields", ())] or [getattr(polars_dtype, "inner", None)]
    return str(polars_dtype) in ("Int128", "UInt128", "Object") or any(each and needs_python(each) for each in inner)


def _of_pandas(column: Any, rules: ValueRules) -> pa.Array:
    dtype = column.dtype
    if holds_objects(column):
        return _of_pandas_objects(column, rules)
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
    except (pa.ArrowException, UnicodeError):  # such as a sparse or big-endian column
        return _of_ndarray(np.asarray(column), rules)


def _of_pandas_objects(column: Any, rules: ValueRules) -> pa.Array:
    objects, is_missing = np.asarray(column), np.asarray(column.isna())
    values = (np.where(is_missing, None, objects) if is_missing.any() else objects).tolist()
    kinds = set(map(type, values)) - _NONE
    is_old = rules.has_old_rules and not rules.has_tensors and not all(issubclass(k, _UNCHANGED_OBJECTS) for k in kinds)
    if kinds in _FAST_OBJECTS or is_old:
        try:
            return _of_arrow(pa.array(values), rules)
        except (pa.ArrowException, UnicodeError, OverflowError):
            if is_old:
                return _untyped(values)
    return _of_objects(values, rules, kinds)


def _of_ndarray(values: NDArray[Any], rules: ValueRules) -> pa.Array:
    dtype = values.dtype
    python_values.check_array(dtype, values.shape[1:])
    if type(values) is not np.ndarray and np.ma.is_masked(values):
        mask = np.ma.getmaskarray(values).reshape(len(values), -1)
        if (is_partial := mask.any(axis=1) & ~mask.all(axis=1)).any():
            raise python_values.masked_number().at(int(is_partial.argmax()))
        return scattered(_of_ndarray(np.asarray(values)[~mask[:, 0]], rules), ~mask[:, 0])
    values = np.asarray(values)
    if values.ndim > 1 and rules.has_tensors and holds_numbers(dtype):
        return TensorRows.stacked(values).to_raw()
    if values.ndim > 2:
        raise python_values.nested_list()
    if dtype.kind in "OT":
        return _of_objects(values.tolist(), rules)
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


def _of_objects(values: Sequence[Any], rules: ValueRules, kinds: set[type] | None = None) -> pa.Array:
    """`kinds` are the types of the values, if they are known. Flat lists and vectors then need no copy each."""
    if kinds == {list}:
        items = [*itertools.chain.from_iterable(filter(None, values))]
        if (item_kinds := set(map(type, items))) <= python_values.SIMPLE_TYPES:
            return _with_lengths(values, _scalars(items, item_kinds - _NONE, keeps_nan=True))
    if kinds == {np.ndarray} and all(v is None or (v.ndim == 1 and holds_numbers(v.dtype)) for v in values):
        return of_plain(values, rules, kinds)
    found, kinds = python_values.plain_values(values, rules)
    return of_plain(found, rules, kinds)


def of_plain(values: Sequence[Any], rules: ValueRules, kinds: set[type] | None = None) -> pa.Array:
    """Takes results of `python_values.plain`, and their types if they are known."""
    kinds = set(map(type, values)) - _NONE if kinds is None else kinds
    if list not in kinds and np.ndarray not in kinds:
        return _scalars(values, kinds, keeps_nan=rules.has_old_rules)
    if kinds & _FLOATS:
        values, kinds = _without_nan(values)
    if np.ndarray in kinds and rules.has_tensors:
        _check_one_form(values, rules)
        return TensorRows.joined(values).to_raw()
    if not kinds <= {list, np.ndarray}:
        _check_one_form(values, rules)
    lists = [value for value in values if value is not None]
    if kinds == {np.ndarray} and len({value.dtype for value in lists}) == 1:
        return _with_lengths(values, _of_ndarray(np.concatenate(lists), rules))
    if np.ndarray in kinds:
        lists = [value if type(value) is list else value.tolist() for value in lists]
    items = [*itertools.chain.from_iterable(lists)]
    return _with_lengths(values, _scalars(items, set(map(type, items)) - _NONE, keeps_nan=True))


def form_of(value: Any, rules: ValueRules) -> object:
    """Returns something that is equal for plain values that fit into one column. For a single value it is False."""
    if type(value) is np.ndarray:
        return (value.dtype, value.shape[1:]) if rules.has_tensors else True
    return type(value) is list


def _check_one_form(values: Sequence[Any], rules: ValueRules) -> None:
    rows: dict[object, int] = {}  # the first of each form
    for row, value in enumerate(values):
        if value is not None:
            rows.setdefault(form_of(value, rules), row)
    if len(rows) > 1:
        forms = wording.listing([_describe(values[row]) for row in rows.values()], 3)
        error = UnstorableValue(f"has values of different types: {forms}", "Give them one type")
        raise error.at([*rows.values()][1])


def _describe(value: Any) -> str:
    if type(value) is np.ndarray:
        return f"{value.dtype} {list(value.shape)}"
    return type(value).__name__


def _with_lengths(lists: Sequence[Any], items: pa.Array) -> pa.Array:
    lengths = np.array([-1 if each is None else len(each) for each in lists])
    return arrays.from_items(arrays.bounds_of(np.maximum(lengths, 0)), items, lengths >= 0)


def _without_nan(values: Sequence[Any]) -> tuple[Sequence[Any], set[type]]:
    values = [None if type(value) in _FLOATS and is_nan(value) else value for value in values]
    return values, set(map(type, values)) - _NONE


def _present(values: Sequence[Any]) -> arrays.Mask | None:
    return np.array([value is not None for value in values], np.bool_) if None in values else None


def _scalars(values: Sequence[Any], kinds: set[type], *, keeps_nan: bool) -> pa.Array:
    """Values of one type keep it. With `keeps_nan`, a NaN among numbers is a number, as it is in a list."""
    if kinds == {str}:
        return arrays.from_strings(values, "surrogatepass")
    if kinds and kinds <= _FLOATS:
        return _floats(values, np.float64 if float in kinds else np.float32, keeps_nan)
    if kinds & _FLOATS and not (keeps_nan and kinds <= _NUMBERS) and any(value != value for value in values):
        return _scalars(*_without_nan(values), keeps_nan=True)
    if not kinds:
        return pa.nulls(len(values))
    if kinds == {bool}:
        return arrays.from_values(pa.bool_(), np.array(values, np.bool_), _present(values))
    if kinds == {int}:
        return _integers(values, pa.int64()) or _untyped(values)
    if kinds <= _NUMBERS and all(abs(value) <= 1 << 53 for value in values if type(value) is int):
        return _floats(values, np.float64, keeps_nan)
    if kinds <= {datetime.datetime, np.datetime64}:
        return _times(values, kinds, pa.timestamp, _EPOCH)
    if kinds <= {datetime.timedelta, np.timedelta64}:
        return _times(values, kinds, pa.duration, datetime.timedelta())
    if bytes in kinds:
        texts = [v if type(v) is bytes else (_text(v) or "").encode("utf-8", "surrogatepass") for v in values]
        return arrays.from_bytes(texts, pa.binary(), _present(values))
    return _untyped(values)


def _floats(values: Sequence[Any], dtype: type[np.floating[Any]], keeps_nan: bool) -> pa.Array:
    numbers = np.array(values, dtype)  # in which None is NaN
    kind, gaps = pa.float64() if dtype is np.float64 else pa.float32(), np.isnan(numbers)
    if not gaps.any():
        return arrays.from_values(kind, numbers)
    if keeps_nan:
        return arrays.from_values(kind, numbers, _present(values))
    return pa.nulls(len(values)) if gaps.all() else arrays.from_values(kind, numbers, ~gaps)


def _integers(values: Sequence[int | None], kind: pa.DataType) -> pa.Array | None:
    """Returns None if one of them does not fit into 64 bits."""
    present = _present(values)
    try:
        numbers = np.array(values if present is None else [value or 0 for value in values], np.int64)
    except OverflowError:
        return None
    return arrays.from_values(kind, numbers, present)


def _times(values: Sequence[Any], kinds: set[type], kind: Any, zero: Any) -> pa.Array:
    """Nanoseconds stay for now where they fit, so that the conversion can report that it truncates them."""
    if kinds == {type(zero)}:
        micros = [None if value is None else (value - zero) // _MICROSECOND for value in values]
        return _integers(micros, kind("us")) or _untyped(values)
    nanos = [None if value is None else _nanoseconds(value, zero) for value in values]
    micros = [None if count is None else count // 1000 for count in nanos]
    return _integers(nanos, kind("ns")) or _integers(micros, kind("us")) or _untyped(values)


def _nanoseconds(value: Any, zero: Any) -> int:
    if isinstance(value, np.generic):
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
