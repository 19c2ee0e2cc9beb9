"""Finds the named columns of a frame: a DataFrame of pandas or Polars, or an Arrow table or batch."""

import itertools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from shardsmith.parsing import names
from shardsmith.values import convert, python_values

Column = Any  # what `convert.to_arrow` takes


def is_arrow(value: object) -> bool:
    return hasattr(type(value), "__arrow_c_stream__")


def is_pandas(value: object) -> bool:
    """Whether this is a pandas DataFrame. It does not import pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame)


def is_frame(value: object) -> bool:
    polars = sys.modules.get("polars")
    is_polars = polars is not None and isinstance(value, polars.DataFrame)
    return is_polars or is_pandas(value) or isinstance(value, pa.Table | pa.RecordBatch)


def is_table(value: object) -> bool:
    """Whether it is a frame or an Arrow stream of named columns. A Series has one column and no names."""
    return is_frame(value) or (is_arrow(value) and not hasattr(type(value), "dtype"))


def labels(frame: Any) -> list[str]:
    """Returns the names of a frame's columns. The levels of a MultiIndex are joined by points."""
    given = frame.schema.names if isinstance(frame, pa.Table | pa.RecordBatch) else frame.columns
    return [".".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name) for name in given]


def columns(frame: Any, is_wanted: Callable[[str], bool]) -> list[tuple[str, Column | None]]:
    """Returns the columns, with each field of a struct or dict as `parent.field`. One that is not wanted is None."""
    if is_pandas(frame):
        keys = frame.columns if frame.columns.is_unique else None

        def column_at(place: int) -> Column:
            return frame.iloc[:, place] if keys is None else frame[keys[place]]
    else:
        column_at = frame.column if isinstance(frame, pa.Table | pa.RecordBatch) else frame.to_series
    found: list[tuple[str, Column | None]] = []
    for place, name in enumerate(labels(frame)):
        found += _leaves(name, column_at(place), is_wanted) if is_wanted(name) else [(name, None)]
    return found


def _leaves(name: str, column: Column, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, Column | None]]:
    if (fields := _fields(column)) is None:
        yield name, column
        return
    for field, child in fields:
        leaf = f"{name}.{field}"
        yield from _leaves(leaf, child, is_wanted) if is_wanted(leaf) else [(leaf, None)]


def _fields(column: Column) -> list[tuple[Any, Column]] | None:
    """Returns the name and the column of each field, or None if the column does not hold structs or dicts."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        if not pa.types.is_struct(column.type):
            return None
        return [(field.name, child) for field, child in zip(column.type, column.flatten(), strict=True)]
    if convert.is_polars_column(column):
        return [(each.name, each) for each in column.struct.unnest()] if hasattr(column.dtype, "fields") else None
    if isinstance(getattr(column.dtype, "pyarrow_dtype", None), pa.StructType):
        return _fields(pa.array(column))
    if not (convert.holds_objects(column) and (dicts := python_values.as_dicts(np.asarray(column)))):
        return None
    keys = dict.fromkeys(itertools.chain.from_iterable(dicts))
    names.check_count(len(keys), "DataFrame", may_be_more=True)
    return [(key, np.fromiter((each.get(key) for each in dicts), object, len(dicts))) for key in keys]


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


def flat(row: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Names the fields of a nested dict `parent.field`."""
    found: dict[str, Any] = {}
    for key, value in row.items():
        found |= flat(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return found


def parts(stream: Any) -> Iterator[Any]:
    """Yields the frames of anything with `__arrow_c_stream__`."""
    yield from [stream] if is_frame(stream) else pa.RecordBatchReader.from_stream(stream)
