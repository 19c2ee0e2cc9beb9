"""Reads pandas DataFrames. A piece holds a view of some rows, and converts them to Arrow one block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import xxhash

from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Scan
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Note
from shardsmith.options.table_source import TableSource
from shardsmith.parsing import names
from shardsmith.tables import block
from shardsmith.tables.block import ColumnBlock, ColumnPiece
from shardsmith.values import convert, frames
from shardsmith.values.python_values import UnstorableValue, ValueRules

_NAME = "DataFrame"  # in place of a path


@dataclass(frozen=True, kw_only=True)
class DataFramePiece(ColumnPiece):
    """Consecutive rows of a DataFrame. `start` and `end` count rows."""

    names: tuple[str, ...]
    frame: Any = field(repr=False, compare=False)
    rules: ValueRules

    def blocks(self, size: int) -> Iterator[ColumnBlock]:
        most = min(block.rows_per_block(len(self.names)), max(1, 3 * size * len(self.frame) // self.estimated_bytes))
        for at in range(0, len(self.frame), most):
            part = self.frame.iloc[at : at + most]
            columns = _to_arrow(part, self.names, self.exclude, self.rules, self.start + at)
            yield block.of_arrays(
                columns, len(part), self.start + at + 1, self.input_bytes * len(part) // len(self.frame)
            )


def _to_arrow(
    frame: Any, columns: tuple[str, ...], exclude: tuple[str, ...], rules: ValueRules, earlier_rows: int
) -> dict[str, pa.Array]:
    found = {}
    for place, name in enumerate(columns):
        if not names.is_excluded(name, exclude):
            try:
                found[name] = convert.to_arrow(frame.iloc[:, place], rules)
            except UnstorableValue as error:
                row = earlier_rows + error.row + 1
                raise DataError(f"{_NAME}:{row}: column {error.within(name).explain()}.") from None
    return found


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
            f"{_NAME}: column {wording.quote(name)} holds {what}, and a record has no type for those. Use {remedy}. "
            f"To leave the column out, use exclude={name!r}."
        )
    )


def _prepared(given: Any, patterns: tuple[str, ...], notes: list[Note]) -> tuple[Any, tuple[str, ...], tuple[str, ...]]:
    """Returns the frame with its index among the columns, the names of the columns, and the patterns to exclude."""
    if (frame := frames.with_index(given)) is not given:
        notes.append("Kept the DataFrame's index among the columns.")
    names.check_count(frame.shape[1], _NAME)
    whole = names.patterns(patterns, frames.labels(frame))
    frame = frames.with_fields(frame, lambda name: not names.is_excluded(name, whole))
    columns = names.unique(frames.labels(frame), _NAME, notes)
    exclude = names.patterns(patterns, columns)
    for place, (name, label) in enumerate(zip(columns, frame.columns, strict=True)):
        if not names.is_excluded(name, exclude):
            is_index = given.index.nlevels == 1 and label not in given.columns
            code = "frame.index" if is_index else f"frame[{label!r}]"
            _check_type(frame.iloc[:, place], name, code, is_index=is_index)
    return frame, columns, exclude


def batches(
    given: Any, patterns: tuple[str, ...], rules: ValueRules, most_bytes: int, earlier_rows: int, notes: list[Note]
) -> Iterator[pa.RecordBatch]:
    """Yields the parts of a frame that came in a stream, as the chunks of `read_csv` do."""
    frame, columns, exclude = _prepared(given, patterns, notes)
    step = max(1, min(block.rows_per_block(len(columns)), most_bytes // _row_bytes(frame)))
    for start in range(0, len(frame), step):
        part = frame.iloc[start : start + step]
        found = _to_arrow(part, columns, exclude, rules, earlier_rows + start)
        yield convert.to_batch(dict.fromkeys(columns, pa.nulls(len(part))) | found, len(part))


def _row_bytes(frame: Any) -> int:
    head = frame.iloc[:1000]
    return int(head.memory_usage(deep=True, index=False).sum()) // max(len(head), 1) + 1


def pieces(spec: TableSource, scan: Scan) -> list[ColumnPiece]:
    frame, columns, exclude = _prepared(spec.frame, spec.exclude, scan.notes)
    rules, row_size = ValueRules(has_old_rules=scan.has_old_rules), _row_bytes(frame)
    stored_size = row_size + block.overhead(columns)
    step = max(1, scan.estimated_bytes // stored_size)
    found: list[ColumnPiece] = []
    for start in range(0, len(frame), step):
        part = frame.iloc[start : start + step]
        found.append(
            DataFramePiece(
                input=Input(_NAME, spec.split, 0),
                start=start,
                end=start + len(part),
                digest=_digest(_to_arrow(part, columns, exclude, rules, start)),
                estimated_bytes=len(part) * stored_size,
                input_bytes=len(part) * row_size,
                names=columns,
                exclude=exclude,
                nulls=spec.null,
                frame=part,
                rules=rules,
            )
        )
    return block.marking_last(found)


def _digest(columns: dict[str, pa.Array]) -> str:
    hasher = xxhash.xxh3_128()
    for array in columns.values():
        hasher.update(str(array.type).encode())
        plain = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
        hasher.update(pa.RecordBatch.from_arrays([plain], names=[""]).serialize())
    return hasher.hexdigest()
