"""Finds the named columns of pandas DataFrames, Polars frames and Arrow streams."""

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from shardsmith.options.columns import clean
from shardsmith.values import convert, python_values
from shardsmith.values.python_values import UnstorableValue, ValueRules

_POLARS_ROWS = 1 << 16


def is_arrow(value: object) -> bool:
    return hasattr(type(value), "__arrow_c_stream__")


def is_pandas(value: object) -> bool:
    """Whether this is a pandas DataFrame. It does not import pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame)


def labels(frame: Any) -> list[str]:
    """Returns the names of a DataFrame's columns. The levels of a MultiIndex are joined by points."""
    return [".".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name) for name in frame.columns]


def with_index(frame: Any) -> Any:
    """Turns a DataFrame's index into columns, unless it holds only unnamed row numbers or repeats a column."""
    index = frame.index
    levels = [
        level
        for level, name in enumerate(index.names)
        if (name is not None or index.dtype.kind not in "iu")
        and not (name in frame.columns and index.get_level_values(level).tolist() == list(frame[name]))
    ]
    if not levels or not len(frame):
        return frame
    moved = frame.reset_index(level=levels, allow_duplicates=True)
    if any(index.names[level] in frame.columns for level in levels):  # the column keeps its name, so it goes first
        return moved.iloc[:, [*range(len(levels), moved.shape[1]), *range(len(levels))]]
    return moved


def with_fields(frame: Any, is_wanted: Callable[[str], bool]) -> Any:
    """Replaces each wanted column of a DataFrame that holds dicts with a column `parent.field` for each field."""
    pandas, parts, start = sys.modules["pandas"], [], 0
    for place, (name, dtype) in enumerate(zip(labels(frame), frame.dtypes, strict=True)):
        if (dtype == np.dtype(object) or str(dtype).startswith("struct<")) and is_wanted(clean(name)):
            cells = frame.iloc[:, place]
            if isinstance(next((cell for cell in cells if not python_values.is_missing(cell)), None), Mapping):
                rows = [{} if python_values.is_missing(cell) else flat({name: cell}) for cell in cells]
                fields = pandas.DataFrame(rows, frame.index, dtype=object)
                parents = [each for each in fields if any(other.startswith(f"{each}.") for other in fields)]
                fields = fields.drop(columns=[each for each in parents if fields[each].isna().all()])
                parts, start = [*parts, frame.iloc[:, start:place], fields], place + 1
    return pandas.concat([*parts, frame.iloc[:, start:]], axis=1) if parts else frame


def flat(row: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Names the fields of a nested dict `parent.field`."""
    found: dict[str, Any] = {}
    for key, value in row.items():
        found |= flat(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return found


def batches(stream: Any, is_wanted: Callable[[str], bool], rules: ValueRules) -> Iterator[pa.RecordBatch]:
    """Yields the rows of anything with `__arrow_c_stream__`. A column that is not wanted may come as nulls."""
    polars = sys.modules.get("polars")
    if polars and isinstance(stream, polars.DataFrame) and any(map(convert.needs_python, stream.dtypes)):
        for part in stream.iter_slices(_POLARS_ROWS):
            columns = [leaf for series in part for leaf in _polars_columns(series.name, series, is_wanted, rules)]
            yield pa.RecordBatch.from_arrays([array for _, array in columns], [name for name, _ in columns])
    else:
        yield from pa.RecordBatchReader.from_stream(stream)


def _polars_columns(
    name: str, series: Any, is_wanted: Callable[[str], bool], rules: ValueRules
) -> Iterator[tuple[str, pa.Array]]:
    if not is_wanted(clean(name)):
        yield name, pa.nulls(len(series))
    elif hasattr(series.dtype, "fields"):
        for field in series.struct.unnest():
            yield from _polars_columns(f"{name}.{field.name}", field, is_wanted, rules)
    else:
        try:
            yield name, convert.to_arrow(series, rules)
        except UnstorableValue as error:
            raise error.within(name) from None
