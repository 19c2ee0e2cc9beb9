"""Turns rows that are given in Python, in any container, into the named columns that a model needs."""

import contextlib
import functools
import itertools
import numbers
import operator
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.discovery.chunks import PADDING
from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.columns import clean, lags_of
from shardsmith.options.errors import DataError, UsageError
from shardsmith.parsing import names
from shardsmith.prediction import records
from shardsmith.values import convert, frames, python_values, tensors
from shardsmith.values.python_values import UnstorableValue, ValueRules
from shardsmith.values.tensors import TensorRows

Cells: TypeAlias = list[Any] | pa.Array  # the values of one column

FLAT, TENSORS = ValueRules(), ValueRules(has_tensors=True)

_FEW_ROWS = 256  # up to which an array is handled faster as a list


class PartialColumn(list[Any]):
    """The cells of a column that some rows lack. They are None in those rows, the first of which is `first_lacking`."""

    def __init__(self, name: str, rows: Sequence[dict[str, Any]]) -> None:
        super().__init__(row.get(name) for row in rows)
        self.first_lacking = next(number for number, row in enumerate(rows) if name not in row)


def collected(given: Any) -> Any:
    """Returns the rows of a Polars LazyFrame, and anything else as it is."""
    polars = sys.modules.get("polars")
    return given.collect() if polars and isinstance(given, polars.LazyFrame) else given


@contextlib.contextmanager
def explained(name: str = "") -> Iterator[None]:
    """Names the row and the column of a value that cannot be converted."""
    try:
        yield
    except UnstorableValue as error:
        raise records.bad_cell(error.row, error.column or name, error.problem, None, f"{error.fix}.") from None


def columns(given: Any, features: Sequence[Feature], known: tuple[str, ...]) -> tuple[dict[str, Cells], int]:
    """Returns those of the `known` columns that the rows have, and the number of rows."""
    if frames.is_table(given):
        frame = given if frames.is_frame(given) else pa.table(given)
        frame = frames.with_index(frame) if frames.is_pandas(frame) else frame
        leaves = frames.columns(frame, _wanted(known))
        shaped = {feature.name for feature in features if feature.is_tensor}
        places = _places(tuple(name for name, _ in leaves), known)
        return {name: _as_cells(name, leaves[place][1], name in shaped) for name, place in places.items()}, len(frame)
    return of_rows(given, known)


def is_plain_row(given: object) -> bool:
    """Whether it is a dict of single Python values."""
    return type(given) is dict and python_values.SIMPLE_TYPES.issuperset(map(type, given.values()))


def of_rows(given: Sequence[Any], known: tuple[str, ...]) -> tuple[dict[str, Cells], int]:
    if set(map(type, given)) == {dict} and len(known) > 1:
        with contextlib.suppress(KeyError):  # usually each row has every column, under exactly its name
            if len(given) == 1:
                return {name: [given[0][name]] for name in known}, 1
            by_column = zip(*map(operator.itemgetter(*known), given), strict=True)
            return dict(zip(known, map(list, by_column), strict=True)), len(given)
    rows = [_cells(row, number, known) for number, row in enumerate(given, 1)]
    counts = Counter(itertools.chain.from_iterable(rows))
    found: dict[str, Cells] = {}
    for name in filter(counts.__contains__, known):
        found[name] = [row[name] for row in rows] if counts[name] == len(rows) else PartialColumn(name, rows)
    return found, len(rows)


@functools.lru_cache(64)
def _wanted(known: tuple[str, ...]) -> Callable[[str], bool]:
    """Returns a test of whether a column may be one of the `known` ones, or have one of them as a field."""
    keys = {names.loose(name) for name in known}
    keys |= {key[:place] for key in keys for place, mark in enumerate(key) if mark == "."}
    keys |= {names.loose(re.sub(r"_\d+$", "", name)) for name in known}  # a name that a frame has twice gets a number
    return functools.lru_cache(1 << 15)(lambda label: names.loose(clean(label) or "unnamed") in keys)


def of_columns(given: Any, features: Sequence[Feature], known: tuple[str, ...]) -> tuple[dict[str, Cells], int] | None:
    """Returns the columns of a dict of columns, such as `DataFrame.to_dict("list")`, or None for any other input.

    Such a dict differs from one row in that it has several values for a feature. If the only feature is a tensor, its
    arrays do not need to be in a dict.
    """
    if len(features) == 1 and features[0].is_tensor and _is_numeric_array(given):
        name, is_one = features[0].name, _is_one_value(given, features[0])
        return {name: [given] if is_one else _as_cells(name, given, True)}, 1 if is_one else len(given)
    if not isinstance(given, Mapping) or set(map(type, values := list(given.values()))) <= python_values.SIMPLE_TYPES:
        return None
    found = {name: values[place] for name, place in _places(tuple(given), known).items()}
    if not (any(map(_is_column, values)) and all(map(_is_column, found.values()))):
        return None
    has_join_key = found.keys() - {f.name for f in features} - {lags_of(f.name) for f in features}
    if not has_join_key and all(_is_one_value(found[f.name], f) for f in features if f.name in found):
        return None
    if len(counts := {len(column) for column in found.values()}) > 1:
        sizes = ", ".join(f"{wording.quote(name)} has {len(column):,}" for name, column in found.items())
        raise DataError(f"the columns must have the same number of rows, but {sizes}.")
    shaped = {feature.name for feature in features if feature.is_tensor}
    return {name: _as_cells(name, column, name in shaped) for name, column in found.items()}, counts.pop()


def _is_column(value: Any) -> bool:
    return isinstance(value, list | tuple | pa.Array | pa.ChunkedArray) or bool(getattr(value, "shape", ()))


def _is_numeric_array(given: Any) -> bool:
    """Whether it is a NumPy array of numbers, or a list of such arrays."""
    first = given[0] if isinstance(given, list | tuple) and given else given
    return isinstance(first, np.ndarray) and (first.dtype.kind in "biuf" or _depth(first) > 1)


def _is_one_value(column: Any, feature: Feature) -> bool:
    """Whether something that looks like a column is one row's tensor, list or token ids."""
    if feature.axes:
        return _depth(column) <= feature.axes
    return feature.is_sequence and all(isinstance(cell, numbers.Integral) for cell in _items(column))


def _depth(value: Any) -> int:
    """Returns the number of axes of an array, or of nested lists, judging by their first item that is not None."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.ndim
    return 1 + _depth(next((item for item in _items(value) if item is not None), None)) if _is_column(value) else 0


def _items(column: Any) -> Iterable[Any]:
    return (cell.as_py() for cell in column) if isinstance(column, pa.Array | pa.ChunkedArray) else iter(column)


def _as_cells(name: str, column: Any, is_tensor: bool) -> Cells:
    """Python objects stay as they are for now, because each of them is read without regard to the others."""
    if isinstance(column, list | tuple):
        return list(column)
    if isinstance(column, np.ndarray):
        if is_tensor and type(column) is np.ndarray and not column.dtype.hasobject:
            return column
        is_exact = column.dtype.kind in "biuU" or column.dtype == np.float64
        if column.dtype.hasobject or (is_exact and column.ndim == 1 and len(column) <= _FEW_ROWS):
            return list(column.tolist())
    elif convert.is_pandas_column(column) and convert.holds_objects(getattr(column.dtype, "categories", column)):
        return list(column)
    with explained(name):
        return convert.to_arrow(column, TENSORS if is_tensor else FLAT)


def as_tensors(feature: Feature, cells: Cells) -> pa.Array:
    """Returns a raw column of tensors. The numbers may have any type, as long as that of the feature holds them."""
    with explained(feature.name):
        if isinstance(cells, np.ndarray):
            return TensorRows.stacked(_cast(feature, cells, None)).to_raw()
        if isinstance(cells, pa.Array):
            if tensors.is_raw(raw := convert.to_arrow(cells, TENSORS)):
                rows = TensorRows.of(raw)
                cells = [*np.split(rows.steps, np.cumsum(rows.lengths)[:-1])]
                cells = [cell if is_there else None for cell, is_there in zip(cells, rows.present, strict=True)]
            else:
                cells = raw.to_pylist()
        found = [_as_tensor(feature, cell, row) for row, cell in enumerate(cells)]
    return TensorRows.joined(found).to_raw() if any(each is not None for each in found) else pa.nulls(len(found))


def _as_tensor(feature: Feature, cell: Any, row: int) -> NDArray[Any] | None:
    try:
        if type(cell) is not np.ndarray or cell.dtype.hasobject:
            if python_values.is_missing(cell := python_values.plain(cell, TENSORS)):
                return None
            cell = python_values.as_ndarray(cell)
    except UnstorableValue as error:
        raise error.at(row) from None
    return _cast(feature, cell, row)


def _cast(feature: Any, values: NDArray[Any], row: int | None) -> NDArray[Any]:
    """Takes the tensor of one row, or without a `row` an array whose first axis counts the rows."""
    axes = 2 if row is None else 1
    values = values.reshape(0, *feature.shape[1:]) if values.shape == (0,) else values
    if values.dtype.kind not in "biuf" or values.ndim < axes or values.shape[axes:] != feature.shape[1:]:
        got = f"{values.dtype.name} {list(values.shape[axes - 1 :])}"
        raise records.bad_cell(row or 0, feature.name, f"expects {feature.describe()}", got)
    if values.dtype == feature.dtype:
        return values
    found, is_changed = tensors.cast(values, feature.dtype)
    if is_changed.any():
        row = int(np.argwhere(is_changed)[0, 0]) if row is None else row
        reason = f"expects numbers that {feature.item} holds"
        raise records.bad_cell(row, feature.name, reason, values[is_changed][0].item())
    return found


def as_list(given: Any) -> list[Any]:
    """Returns the rows or paths in an iterable. A dict is one row, and so is a pandas Series indexed by names."""
    if not isinstance(given, Iterable):
        raise UsageError(f"a preprocessor takes rows, paths or SciPy matrices, got {type(given).__name__}.")
    is_column = hasattr(given, "isna") and cast(Any, given).index.dtype.kind in "iu"
    return [given] if hasattr(given, "keys") and not is_column else list(given)


def as_texts(name: str, values: Cells, *, takes_ids: bool) -> Spans:
    """Returns a column of texts. With `takes_ids`, a text may also be given as a list of its token ids."""
    texts = []
    with explained(name):
        cells, _ = python_values.plain_values(list(_items(values)), FLAT)
    for row, cell in enumerate(cells):
        if takes_ids and isinstance(cell, list | np.ndarray):
            cell = " ".join(map(str, cell))
        if not isinstance(cell, str):
            raise records.bad_cell(row, name, "expects a text", repr(cell))
        texts.append(cell)
    return Spans.of(arrays.from_strings(texts, "surrogatepass"))


def as_spans(texts: list[Any]) -> Spans | None:
    """Returns strings as the cells of a CSV file, or None if there is any other value."""
    try:
        whole = "".join(texts)
    except TypeError:
        return None
    encoded = texts if whole.isascii() else [text.encode("utf-8", "surrogatepass") for text in texts]
    bounds = arrays.bounds_of(sizes := np.fromiter(map(len, encoded), np.int32, len(texts)))
    data = np.frombuffer(whole.encode("utf-8", "surrogatepass") + bytes(PADDING), np.uint8)
    return Spans(data, bounds[:-1], sizes, bounds)


def require(found: Mapping[str, Cells], required: Sequence[str], count: int, partial: Sequence[str] = ()) -> None:
    """Raises an error if a row lacks a required column. A column in `partial` only has to be in one of the rows."""
    if lacking := [name for name in required if name not in found]:
        raise records.missing_columns(records.place(records.IN_MEMORY, 1) if count == 1 else "the input", lacking)
    for name, cells in found.items():
        if isinstance(cells, PartialColumn) and name in required and name not in partial:
            raise records.missing_columns(records.place(records.IN_MEMORY, cells.first_lacking + 1), [name])


def _cells(row: Any, number: int, known: tuple[str, ...]) -> dict[str, Any]:
    row = row._asdict() if hasattr(row, "_asdict") else row  # as DataFrame.itertuples gives it
    if not hasattr(row, "keys"):
        where = records.place(records.IN_MEMORY, number)
        raise UsageError(f"{where} must be a dict of values by column, or a path, got {type(row).__name__}.")
    row = row if type(row) is dict else dict(row)
    places = _places(tuple(row), known)
    if len(places) < len(known):
        places = _places(tuple(row := frames.flat(row)), known)
    values = list(row.values())
    found = {name: values[place] for name, place in places.items()}
    if len(found) < len(known):  # the fields of a dict that is missing are missing values
        parents = tuple(f"{name}." for name, value in row.items() if python_values.is_missing(value))
        found |= {name: None for name in known if name not in found and name.startswith(parents)}
    return found


@functools.lru_cache(64)
def _places(given: tuple[Any, ...], known: tuple[str, ...]) -> dict[str, int]:
    """Matches names as conversion does: exactly, or else apart from case and spacing."""
    exact = {name: place for place, name in enumerate(names.unique([*map(str, given)], "the input", []))}
    loose = {names.loose(clean(name)): place for name, place in reversed(exact.items()) if name not in known}
    places = {name: exact.get(name, loose.get(names.loose(name))) for name in known}
    return {name: place for name, place in places.items() if place is not None}
