"""Reads pandas DataFrames. A piece holds a view of some rows, and converts them to Arrow one block at a time."""

import numbers
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import xxhash

from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Scan
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Note
from shardsmith.options.table_source import TableSource
from shardsmith.parsing import names, typed
from shardsmith.parsing.typed import UntypedText
from shardsmith.tables import block
from shardsmith.tables.block import ColumnBlock, ColumnPiece


@dataclass(frozen=True, kw_only=True)
class DataFramePiece(ColumnPiece):
    """Consecutive rows of a DataFrame. `start` and `end` count rows."""

    names: tuple[str, ...]
    frame: Any = field(repr=False, compare=False)

    def blocks(self, size: int) -> Iterator[ColumnBlock]:
        most = min(block.rows_per_block(len(self.names)), max(1, 3 * size * len(self.frame) // self.estimated_bytes))
        for at in range(0, len(self.frame), most):
            part = self.frame.iloc[at : at + most]
            input_bytes = self.input_bytes * len(part) // len(self.frame)
            yield block.of_arrays(
                _to_arrow(part, self.names, self.exclude), len(part), self.start + at + 1, input_bytes
            )


def _to_arrow(frame: Any, columns: tuple[str, ...], exclude: tuple[str, ...]) -> dict[str, pa.Array | UntypedText]:
    return {
        name: _from_series(frame.iloc[:, i], name)
        for i, name in enumerate(columns)
        if not names.is_excluded(name, exclude)
    }


def _from_series(series: Any, name: str) -> pa.Array | UntypedText:
    try:
        array = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError):
        array = None
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    # Among objects of several types, Arrow takes True for 1.0, a number for a time and a time for its date.
    if array is None or (series.dtype == object and _is_mixed(series)):
        values = [None if absent else value for value, absent in zip(series, series.isna(), strict=True)]
        if odd := next(
            (type(value) for value in values if hasattr(value, "__len__") and not isinstance(value, str)), None
        ):
            raise typed.unsupported("DataFrame", name, f"{odd.__name__} and values of other types")
        return UntypedText(
            arrays.from_strings([None if value is None else str(value) for value in values], "surrogatepass")
        )
    if typed.target(array.type) is None:
        raise typed.unsupported("DataFrame", name, series.dtype if series.dtype != object else array.type)
    return array


def _check_type(values: Any, name: str, code: str, *, is_index: bool) -> None:
    """Refuses intervals and periods, and shows the pandas calls that convert them. `code` is how they are reached."""
    is_categorical = hasattr(values.dtype, "categories")
    kind = str(values.dtype.categories.dtype if is_categorical else values.dtype)
    as_text = f"{code} = {code}.astype(str) to store their text"
    if kind.startswith("interval"):
        what, remedy = "intervals, such as pd.cut makes", as_text
        if is_categorical:
            remedy += f", or {code} = {code}{'' if is_index else '.cat'}.codes to store the number of each bin"
    elif kind.startswith("period"):
        starts = f"{code}{'' if is_index else '.dt'}.to_timestamp()"
        what, remedy = "periods", f"{code} = {starts} to store their start times, or {as_text}"
    else:
        return
    raise DataError(
        wording.printable(
            f"DataFrame: column {wording.quote(name)} holds {what}, and a record has no type for those. Use {remedy}. "
            f"To leave the column out, use exclude={name!r}."
        )
    )


def _is_mixed(series: Any) -> bool:
    kinds = set(map(type, series.dropna()))
    are_numbers = bool not in kinds and all(issubclass(kind, numbers.Real) for kind in kinds)
    are_lists = all(hasattr(kind, "__len__") and not issubclass(kind, str | bytes) for kind in kinds)
    return len(kinds) > 1 and not are_numbers and not are_lists and not all(issubclass(kind, str) for kind in kinds)


def _with_index(frame: Any, notes: list[Note]) -> Any:
    """Turns the index into columns, unless it holds only unnamed row numbers or repeats an existing column."""
    index = frame.index
    levels = [
        level
        for level, name in enumerate(index.names)
        if (name is not None or index.dtype.kind not in "iu")
        and not (name in frame.columns and index.get_level_values(level).tolist() == list(frame[name]))
    ]
    if not levels or not len(frame):
        return frame
    notes.append("Kept the DataFrame's index among the columns.")
    moved = frame.reset_index(level=levels, allow_duplicates=True)
    if any(index.names[level] in frame.columns for level in levels):  # the column keeps its name, so it goes first
        return moved.iloc[:, [*range(len(levels), moved.shape[1]), *range(len(levels))]]
    return moved


def _prepared(given: Any, patterns: tuple[str, ...], notes: list[Note]) -> tuple[Any, tuple[str, ...], tuple[str, ...]]:
    """Returns the frame with its index among the columns, the names of the columns, and the patterns to exclude."""
    frame = _with_index(given, notes)
    labels = [
        ".".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name) for name in frame.columns
    ]
    columns = names.unique(labels, "DataFrame", notes)
    exclude = names.patterns(patterns, columns)
    for place, (name, label) in enumerate(zip(columns, frame.columns, strict=True)):
        if not names.is_excluded(name, exclude):
            is_index = given.index.nlevels == 1 and label not in given.columns
            code = "frame.index" if is_index else f"frame[{label!r}]"
            _check_type(frame.iloc[:, place], name, code, is_index=is_index)
    return frame, columns, exclude


def stream_blocks(
    given: Any, patterns: tuple[str, ...], most_bytes: int, notes: list[Note]
) -> Iterator[tuple[dict[str, pa.Array | UntypedText], int]]:
    """Yields the columns and the length of each part of a frame that came in a stream, as `read_csv` chunks do."""
    frame, columns, exclude = _prepared(given, patterns, notes)
    step = max(1, min(block.rows_per_block(len(columns)), most_bytes // _row_bytes(frame)))
    for start in range(0, len(frame), step):
        part = frame.iloc[start : start + step]
        yield dict.fromkeys(columns, pa.nulls(len(part))) | _to_arrow(part, columns, exclude), len(part)


def _row_bytes(frame: Any) -> int:
    head = frame.iloc[:1000]
    return int(head.memory_usage(deep=True, index=False).sum()) // max(len(head), 1) + 1


def pieces(spec: TableSource, scan: Scan) -> list[ColumnPiece]:
    frame, columns, exclude = _prepared(spec.frame, spec.exclude, scan.notes)
    row_size = _row_bytes(frame)
    row_weight = row_size + block.overhead(columns)
    step = max(1, scan.estimated_bytes // row_weight)
    found: list[ColumnPiece] = []
    for start in range(0, len(frame), step):
        part = frame.iloc[start : start + step]
        found.append(
            DataFramePiece(
                input=Input("DataFrame", spec.split, 0),
                start=start,
                end=start + len(part),
                digest=_digest(_to_arrow(part, columns, exclude)),
                estimated_bytes=len(part) * row_weight,
                input_bytes=len(part) * row_size,
                names=columns,
                exclude=exclude,
                nulls=spec.null,
                frame=part,
            )
        )
    return block.marking_last(found)


def _digest(columns: dict[str, pa.Array | UntypedText]) -> str:
    hasher = xxhash.xxh3_128()
    for column in columns.values():
        array = column.array if isinstance(column, UntypedText) else column
        hasher.update(f"{type(column).__name__} {array.type}".encode())
        plain = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
        hasher.update(pa.RecordBatch.from_arrays([plain], names=[""]).serialize())
    return hasher.hexdigest()
