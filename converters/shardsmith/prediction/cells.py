"""Turns rows that are given in Python, in any container, into named columns of unparsed cells."""

import functools
import numbers
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, cast

import numpy as np
import pyarrow as pa

from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.columns import clean, lags_of
from shardsmith.options.errors import DataError, UsageError
from shardsmith.parsing import names, typed
from shardsmith.prediction import records

Cells: TypeAlias = list[Any] | pa.Array  # the values of one column

_ABSENT = object()  # in place of the cell of a row that lacks a column which other rows have


def is_table(given: object) -> bool:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(given, pandas.DataFrame | pandas.Series):
        return bool(given.ndim == 2)
    return hasattr(given, "__arrow_c_stream__")


def collected(given: Any) -> Any:
    """Returns the rows of a Polars LazyFrame, and anything else as it is."""
    polars = sys.modules.get("polars")
    return given.collect() if polars and isinstance(given, polars.LazyFrame) else given


def columns(given: Any, known: tuple[str, ...]) -> tuple[dict[str, Cells], int]:
    """Returns those of the `known` columns that the rows have, and the number of rows."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(given, pandas.DataFrame):
        frame = _with_index(given)
        labels = (".".join(filter(None, map(str, name))) if isinstance(name, tuple) else name for name in frame.columns)
        places = _places(tuple(labels), known)
        return {name: _from_series(frame.iloc[:, place]) for name, place in places.items()}, len(frame)
    if is_table(given):
        table = given if isinstance(given, pa.Table | pa.RecordBatch) else pa.table(given)
        leaves = typed.flatten(table, ())
        places = _places(tuple(name for name, _ in leaves), known)
        return {name: leaves[place][1] for name, place in places.items()}, len(table)
    rows = [_cells(row, number, known) for number, row in enumerate(given, 1)]
    found = set[str]().union(*rows)
    return {name: [row.get(name, _ABSENT) for row in rows] for name in known if name in found}, len(rows)


def of_columns(given: Any, features: Sequence[Feature], known: tuple[str, ...]) -> tuple[dict[str, Cells], int] | None:
    """Returns the columns of a dict of columns, such as `DataFrame.to_dict("list")`, or None for any other input.

    Such a dict differs from one row in that it has several values for a feature. If the only feature is a tensor, its
    arrays do not need to be in a dict.
    """
    if len(features) == 1 and features[0].is_tensor and _is_numeric_array(given):
        given = {features[0].name: np.asarray(given)[None] if _is_one_value(given, features[0]) else given}
    if not isinstance(given, Mapping) or not any(map(_is_column, values := list(given.values()))):
        return None
    found = {name: values[place] for name, place in _places(tuple(given), known).items()}
    if not all(map(_is_column, found.values())):
        return None
    has_join_key = found.keys() - {f.name for f in features} - {lags_of(f.name) for f in features}
    if not has_join_key and all(_is_one_value(found[f.name], f) for f in features if f.name in found):
        return None
    if len(counts := {len(column) for column in found.values()}) > 1:
        sizes = ", ".join(f"{wording.quote(name)} has {len(column):,}" for name, column in found.items())
        raise DataError(f"the columns must have the same number of rows, but {sizes}.")
    stacked = {f.name for f in features if f.is_tensor and isinstance(found.get(f.name), np.ndarray)}
    return {name: column if name in stacked else _as_cells(column) for name, column in found.items()}, counts.pop()


def _is_column(value: Any) -> bool:
    return isinstance(value, list | tuple | pa.Array | pa.ChunkedArray) or bool(getattr(value, "shape", ()))


def _is_numeric_array(given: Any) -> bool:
    """Whether it is a NumPy array of numbers, or a list of such arrays."""
    first = given[0] if isinstance(given, list | tuple) and given else given
    return isinstance(first, np.ndarray) and (first.dtype.kind in "biuf" or _depth(first) > 1)


def _is_one_value(column: Any, feature: Feature) -> bool:
    """Whether something that looks like a column is one row's tensor, list or token ids."""
    if feature.is_tensor:
        return _depth(column) <= len(feature.fixed_shape) + feature.is_sequence
    if feature.is_list:
        return _depth(column) <= 1
    return feature.is_sequence and all(isinstance(cell, numbers.Integral) for cell in _items(column))


def _depth(value: Any) -> int:
    """Returns the number of axes of an array, or of nested lists, judging by their first item that is not None."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.ndim
    return 1 + _depth(next((item for item in _items(value) if item is not None), None)) if _is_column(value) else 0


def _items(column: Any) -> Iterable[Any]:
    return (cell.as_py() for cell in column) if isinstance(column, pa.Array | pa.ChunkedArray) else iter(column)


def _as_cells(column: Any) -> Cells:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column if isinstance(column, pa.Array) else column.combine_chunks()
    return _from_series(column) if hasattr(column, "isna") else list(column)


def as_list(given: Any) -> list[Any]:
    """Returns the rows or paths in an iterable. A dict is one row, and so is a pandas Series indexed by names."""
    if not isinstance(given, Iterable):
        raise UsageError(f"a preprocessor takes rows, paths or SciPy matrices, got {type(given).__name__}.")
    is_column = hasattr(given, "isna") and cast(Any, given).index.dtype.kind in "iu"
    return [given] if hasattr(given, "keys") and not is_column else list(given)


def as_texts(name: str, values: Cells, *, takes_ids: bool) -> Spans:
    """Returns a column of texts. With `takes_ids`, a text may also be given as a list of its token ids."""
    texts = []
    for row, cell in enumerate(_items(values)):
        if takes_ids and isinstance(cell, list | tuple | np.ndarray):
            cell = " ".join(map(str, cell))
        if not isinstance(cell, str):
            raise records.bad_cell(row, name, "expects a text", repr(cell))
        texts.append(cell)
    return Spans.of(arrays.from_strings(texts, "surrogatepass"))


def require(found: Mapping[str, Cells], required: Sequence[str], count: int, partial: Sequence[str] = ()) -> None:
    """Raises an error if a row lacks a required column, and turns all other absent cells into missing values.

    A column in `partial` only has to be in one of the rows.
    """
    if lacking := [name for name in required if name not in found]:
        raise records.missing_columns(records.place(records.IN_MEMORY, 1) if count == 1 else "the input", lacking)
    for name, cells in found.items():
        for row, cell in enumerate(cells) if isinstance(cells, list) else ():
            if cell is _ABSENT:
                if name in required and name not in partial:
                    raise records.missing_columns(records.place(records.IN_MEMORY, row + 1), [name])
                cells[row] = None


def _cells(row: Any, number: int, known: tuple[str, ...]) -> dict[str, Any]:
    row = row._asdict() if hasattr(row, "_asdict") else row  # as DataFrame.itertuples gives it
    if not hasattr(row, "keys"):
        where = records.place(records.IN_MEMORY, number)
        raise UsageError(f"{where} must be a dict of values by column, or a path, got {type(row).__name__}.")
    row = dict(row)
    row = _flat(row) if dict in map(type, row.values()) else row
    values = list(row.values())
    found = {name: values[place] for name, place in _places(tuple(row), known).items()}
    if len(found) < len(known):  # the fields of an object that is None are missing values
        parents = tuple(f"{name}." for name, value in row.items() if value is None)
        found |= {name: None for name in known if name not in found and name.startswith(parents)}
    return found


def _flat(row: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Names the fields of a nested object `parent.field`, as conversion does."""
    flat: dict[str, Any] = {}
    for key, value in row.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


@functools.lru_cache(64)
def _places(given: tuple[Any, ...], known: tuple[str, ...]) -> dict[str, int]:
    """Matches names as conversion does: exactly, or else apart from case and spacing."""
    exact = {name: place for place, name in enumerate(names.unique([*map(str, given)], "the input", []))}
    loose = {names.loose(clean(name)): place for name, place in reversed(exact.items()) if name not in known}
    places = {name: exact.get(name, loose.get(names.loose(name))) for name in known}
    return {name: place for name, place in places.items() if place is not None}


def _with_index(frame: Any) -> Any:
    """Makes the index a column where conversion does: if it has a name or is not made of integers."""
    is_numbering = frame.index.names == [None] and frame.index.dtype.kind in "iu"
    levels = [level for level, name in enumerate(frame.index.names) if name not in frame.columns]
    return frame.reset_index(level=levels, allow_duplicates=True) if levels and not is_numbering else frame


def _from_series(series: Any) -> Cells:
    if series.dtype == object:
        return [None if is_missing else cell for cell, is_missing in zip(series, series.isna(), strict=True)]
    array = pa.array(series, from_pandas=True)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def is_missing(cell: Any) -> bool:
    """None, NaN, and pandas's NA and NaT are missing values, as they are in a DataFrame that is converted."""
    if cell is None or type(cell).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(cell, float | np.floating | np.datetime64) and bool(cell != cell)
