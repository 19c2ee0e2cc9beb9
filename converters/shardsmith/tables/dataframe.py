"""Reads a frame in memory: a DataFrame of pandas or Polars, or an Arrow table. Its pieces are views of its rows."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Scan
from shardsmith.kernels import arrays
from shardsmith.kernels.string_views import INLINE_BYTES
from shardsmith.messages import wording
from shardsmith.options.columns import clean
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Note
from shardsmith.options.table_source import TableSource
from shardsmith.parsing import names, typed
from shardsmith.parsing.typed import UntypedText
from shardsmith.system import resources
from shardsmith.tables import block
from shardsmith.tables.block import ColumnBlock, ColumnPiece
from shardsmith.values import convert, frames, pandas_metadata
from shardsmith.values.python_values import UnstorableValue, ValueRules

STREAM, _PANDAS = "stream", "DataFrame"  # in place of a path
_SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class FrameRows:
    """Consecutive rows of the columns that are not excluded. Some become Arrow only when they are read."""

    columns: Mapping[str, Any]
    length: int
    first: int  # the number of the first row in messages
    place: str
    rules: ValueRules

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickling a slice of an Arrow array would take all of the array along."""
        return FrameRows, (self.compact(), self.length, self.first, self.place, self.rules)

    def cut(self, most_rows: int) -> Iterator[Self]:
        for start in range(0, self.length, most_rows):
            own = {name: column[start : start + most_rows] for name, column in self.columns.items()}
            yield type(self)(own, min(most_rows, self.length - start), self.first + start, self.place, self.rules)

    def to_arrow(self) -> dict[str, pa.Array]:
        return {
            name: _to_arrow(name, column, self.first, self.place, self.rules) for name, column in self.columns.items()
        }

    def compact(self) -> dict[str, pa.Array]:
        """Returns copies of the columns in the few types that are stored, which share no memory with other rows."""
        return {name: pa.concat_arrays([_narrowed(array, self.rules)]) for name, array in self.to_arrow().items()}

    def row_bytes(self) -> int:
        """Judges by the first rows, so that rows which are appended later do not move the cuts between pieces."""
        head = next(self.cut(_SAMPLE_ROWS))
        return sum(array.nbytes for array in head.compact().values()) // head.length + 1


@dataclass(frozen=True, kw_only=True)
class DataFramePiece(ColumnPiece):
    """Consecutive rows of a frame. `start` and `end` count rows."""

    names: tuple[str, ...]
    rows: FrameRows = field(repr=False, compare=False)

    def blocks(self, size: int) -> Iterator[ColumnBlock]:
        most = min(block.rows_per_block(len(self.names)), max(1, 3 * size * self.rows.length // self.estimated_bytes))
        for part in self.rows.cut(most):
            input_bytes = self.input_bytes * part.length // self.rows.length
            yield block.of_arrays(part.to_arrow(), part.length, part.first, input_bytes)


def pieces(frame: Any, spec: TableSource, scan: Scan) -> list[ColumnPiece]:
    place, rules = _PANDAS if frames.is_pandas(frame) else STREAM, ValueRules(has_old_rules=scan.has_old_rules)
    rows, columns, exclude = examine(frame, spec.exclude, 1, place, rules, scan.notes)
    if not rows.length:
        raise DataError("the frame has no rows, so nothing was published.")
    row_bytes = rows.row_bytes()
    stored_bytes = row_bytes + block.overhead(columns)
    parts = list(rows.cut(max(1, scan.estimated_bytes // stored_bytes)))
    with ThreadPoolExecutor(resources.cpu_count()) as pool:
        digests = list(pool.map(_digest, parts))
    found: list[ColumnPiece] = [
        DataFramePiece(
            input=Input(place, spec.split, 0),
            start=part.first - 1,
            end=part.first - 1 + part.length,
            digest=digest,
            estimated_bytes=part.length * stored_bytes,
            input_bytes=part.length * row_bytes,
            names=columns,
            exclude=exclude,
            nulls=spec.null,
            rows=part,
        )
        for part, digest in zip(parts, digests, strict=True)
    ]
    return block.marking_last(found)


def examine(
    given: Any, patterns: tuple[str, ...], first: int, place: str, rules: ValueRules, notes: list[Note]
) -> tuple[FrameRows, tuple[str, ...], tuple[str, ...]]:
    """Returns the rows of a frame, the names of all its columns, and the patterns of those to exclude."""
    frame = frames.with_index(given) if frames.is_pandas(given) else given
    if frame is not given:
        notes.append("Kept the DataFrame's index among the columns.")
    names.check_count(len(labels := frames.labels(frame)), place)
    whole = names.patterns(patterns, {*map(clean, labels)})
    leaves = frames.columns(frame, lambda name: not (whole and names.is_excluded(clean(name), whole)))
    columns = names.unique([name for name, _ in leaves], place, notes)
    exclude = names.patterns(patterns, columns)
    if isinstance(frame, pa.Table | pa.RecordBatch):
        types = [(name, column.type) for name, column in leaves if column is not None]
        exclude += tuple(name for name in pandas_metadata.row_numbers(types, notes) if name not in exclude)
        pandas_metadata.report_periods(frame.schema, exclude, notes)
    kept = {}
    for name, (_, column) in zip(columns, leaves, strict=True):
        if column is not None and not names.is_excluded(name, exclude):
            if convert.is_pandas_column(column):
                _check_type(column, name, given)
            kept[name] = _shared(name, column, first, place, rules)
    return FrameRows(kept, len(frame), first, place, rules), columns, exclude


def _shared(name: str, column: Any, first: int, place: str, rules: ValueRules) -> Any:
    """Returns a column as Arrow, which is quick to slice, unless that would copy all its values."""
    if convert.is_polars_column(column):
        return column if convert.needs_python(column.dtype) else pa.chunked_array(column)
    if not convert.is_pandas_column(column):
        return column
    if getattr(column.dtype, "storage", None) == "pyarrow":
        return pa.array(column)
    is_numpy = isinstance(column.dtype, np.dtype) and not column.dtype.hasobject
    if hasattr(column.dtype, "categories") or (is_numpy and np.asarray(column).flags.contiguous):
        return _to_arrow(name, column, first, place, rules)
    return column.reset_index(drop=True)  # so that a slice counts rows


def _to_arrow(name: str, column: Any, first: int, place: str, rules: ValueRules) -> pa.Array:
    try:
        return convert.to_arrow(column, rules)
    except UnstorableValue as error:
        raise DataError(f"{place}:{first + error.row}: column {error.within(name).explain()}.") from None


def _narrowed(array: pa.Array, rules: ValueRules) -> pa.Array:
    if typed.is_ordered(array):
        return pa.DictionaryArray.from_arrays(array.indices, array.dictionary.cast(pa.string()), ordered=True)
    narrowed, is_rounded = typed.narrow(array, has_old_rules=rules.has_old_rules)
    if is_rounded:  # the tasks report that, and judge whether microseconds are fine enough
        return array
    return typed.untyped(narrowed.array) if isinstance(narrowed, UntypedText) else narrowed


def _check_type(series: Any, name: str, given: Any) -> None:
    """Refuses intervals and periods, and shows the pandas calls that convert them in the frame that was `given`."""
    is_categorical = hasattr(series.dtype, "categories")
    kind = type(series.dtype.categories.dtype if is_categorical else series.dtype).__name__
    if kind not in ("IntervalDtype", "PeriodDtype"):
        return
    label = next((label for label in given.columns if label == series.name), None)
    is_index = given.index.nlevels == 1 and label is None
    code = "frame.index" if is_index else f"frame[{label!r}]"
    as_text = f"{code} = {code}.astype(str) to store their text"
    if kind == "IntervalDtype":
        what, remedy = "intervals, such as pd.cut makes", as_text
        if is_categorical:
            remedy += f", or {code} = {code}{'' if is_index else '.cat'}.codes to store the number of each bin"
    else:
        starts = f"{code}{'' if is_index else '.dt'}.to_timestamp()"
        what, remedy = "periods", f"{code} = {starts} to store their start times, or {as_text}"
    raise DataError(
        wording.printable(
            f"{_PANDAS}: column {wording.quote(name)} holds {what}, and a record has no type for those. Use {remedy}. "
            f"To leave the column out, use exclude={name!r}."
        )
    )


def _digest(rows: FrameRows) -> str:
    hasher = xxhash.xxh3_128()
    for part in rows.cut(block.rows_per_block(len(rows.columns))):
        for name, column in part.columns.items():
            if not isinstance(column, pa.Array | pa.ChunkedArray) or not (values := _values_in_place(column)):
                column, values = _to_arrow(name, column, part.first, part.place, part.rules), []
            hasher.update(kind := str(column.type).encode())
            for each in values:
                hasher.update(each.data)
            if values and not column.null_count:
                continue
            array = convert.to_arrow(column.is_valid(), rows.rules) if values else column
            if b"view" in kind or b"dictionary" in kind:  # Arrow would write the values of all rows, or of none
                array = _narrowed(array, rows.rules)
            for each in (array, array.dictionary) if typed.is_ordered(array) else (array,):
                hasher.update(pa.RecordBatch.from_arrays([each], [""]).serialize())
    return hasher.hexdigest()


def _values_in_place(column: pa.Array | pa.ChunkedArray) -> list[NDArray[np.uint8]]:
    """Returns the bytes of each chunk's values if those have one width, and so need no copy to be hashed."""
    kind, chunks = column.type, getattr(column, "chunks", [column])
    if pa.types.is_string_view(kind):
        views = [arrays.values(chunk, "V16").view(np.uint8) for chunk in chunks]
        return views if all(each.view(np.int32)[::4].max(initial=0) <= INLINE_BYTES for each in views) else []
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_temporal(kind):
        return [arrays.values(chunk, f"V{kind.byte_width}").view(np.uint8) for chunk in chunks]
    return []
