"""Parquet files and pandas DataFrames: tables that bring their own types."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import xxhash

from shardsmith.records import arrays
from shardsmith.sources.base import Scan
from shardsmith.sources.files import Input, shown
from shardsmith.sources.table import block, names, typed
from shardsmith.sources.table.block import Block, Loose, TablePiece
from shardsmith.spec import wording
from shardsmith.spec.errors import DataError
from shardsmith.spec.table import Table

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def _block(columns: dict[str, pa.Array | Loose], length: int, first: int, work: int) -> Block:
    return Block(dict(columns), length, lambda row: first + row, lambda row: typed.record_text(columns, row), work=work)


def _unsupported(path: str, name: str, kind: object) -> DataError:
    return DataError(
        f"{shown(path)}: column {wording.quote(name)} holds {wording.quote(kind)}, and a record has only scalars "
        f"and flat lists. Flatten it, or leave it out with --exclude {wording.quote(name)}."
    )


@dataclass(frozen=True, kw_only=True)
class ParquetPiece(TablePiece):
    """`start` and `end` count row groups."""

    names: tuple[str, ...]
    first_row: int
    rows: int

    def blocks(self, size: int) -> Iterator[Block]:
        most = min(block.rows_per_block(len(self.names)), max(1, 3 * size * self.rows // self.weight))
        done = 0
        with _parquet(self.input.path) as file:
            for batch in file.iter_batches(most, range(self.start, self.end), use_threads=False):
                columns = [leaf for column in batch.columns for leaf in typed.flatten(column)]
                work = self.work * len(batch) // self.rows
                yield _block(dict(zip(self.names, columns, strict=True)), len(batch), self.first_row + done, work)
                done += len(batch)
        self.input.check_unchanged()
        if done != self.rows:
            raise DataError(
                f"{shown(self.input.path)} is damaged: {self.rows - done:,} rows are missing. Write it again."
            )


@contextlib.contextmanager
def _parquet(path: str) -> Iterator[Any]:
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path, buffer_size=1 << 18, pre_buffer=False, page_checksum_verification=True) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{shown(path)} is not a sound Parquet file ({str(error).strip()}). Write it again.") from None


def scan_parquet(input: Input, spec: Table, scan: Scan) -> list[TablePiece]:
    with _parquet(input.path) as file:
        leaves = [leaf for column in file.schema_arrow for leaf in typed.leaves(column.name, column.type)]
        groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
    columns = names.unique([name for name, _ in leaves], input.path, scan.notes)
    indexes = [name for name, kind in leaves if _PANDAS_INDEX.fullmatch(name) and pa.types.is_integer(kind)]
    if indexes:
        scan.notes.append(f"Left out {wording.listing(indexes)}, the row numbers that pandas wrote.")
    exclude = (*spec.exclude, *indexes)
    for name, (_, kind) in zip(columns, leaves, strict=True):
        if typed.target(kind) is None and not names.is_excluded(name, exclude):
            raise _unsupported(input.path, name, kind)
    hasher = xxhash.xxh3_128()
    with open(input.path, "rb") as raw:
        while data := raw.read(1 << 19):
            hasher.update(data)
            scan.report(len(data))

    pieces: list[TablePiece] = []
    start = first_row = rows = size = 0
    all_rows = sum(group.num_rows for group in groups)
    for end, group in enumerate(groups, 1):
        rows += group.num_rows
        size += group.total_byte_size + group.num_rows * block.overhead(columns)
        if rows and (end == len(groups) or size * (end - start + 1) > scan.weight * (end - start)):
            pieces.append(
                ParquetPiece(
                    input=input,
                    start=start,
                    end=end,
                    digest=hasher.hexdigest(),
                    weight=size,
                    work=input.size * rows // all_rows,
                    names=columns,
                    exclude=exclude,
                    nulls=spec.null,
                    first_row=first_row + 1,
                    rows=rows,
                )
            )
            start, first_row, rows, size = end, first_row + rows, 0, 0
    return pieces


@dataclass(frozen=True, kw_only=True)
class FramePiece(TablePiece):
    """`start` and `end` count rows."""

    names: tuple[str, ...]
    frame: Any = field(repr=False, compare=False)

    def blocks(self, size: int) -> Iterator[Block]:
        most = min(block.rows_per_block(len(self.names)), max(1, 3 * size * len(self.frame) // self.weight))
        for at in range(0, len(self.frame), most):
            part = self.frame.iloc[at : at + most]
            work = self.work * len(part) // len(self.frame)
            yield _block(_to_arrow(part, self.names, self.exclude), len(part), self.start + at + 1, work)


def _to_arrow(frame: Any, columns: tuple[str, ...], exclude: tuple[str, ...]) -> dict[str, pa.Array | Loose]:
    return {
        name: _from_series(frame.iloc[:, i], name)
        for i, name in enumerate(columns)
        if not names.is_excluded(name, exclude)
    }


def _from_series(series: Any, name: str) -> pa.Array | Loose:
    try:
        array = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError):
        array = None
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    # Arrow takes bytes for text and True for 1.0 where a column of objects mixes them.
    if array is None or (series.dtype == object and _is_mixed(series)):
        values = [None if absent else value for value, absent in zip(series, series.isna(), strict=True)]
        if odd := next(
            (type(value) for value in values if hasattr(value, "__len__") and not isinstance(value, str)), None
        ):
            raise _unsupported("DataFrame", name, f"{odd.__name__} and values of other types")
        return Loose(arrays.from_strings([None if value is None else str(value) for value in values]))
    if typed.target(array.type) is None or str(series.dtype).startswith("period"):
        raise _unsupported("DataFrame", name, series.dtype if series.dtype != object else array.type)
    return array


def _is_mixed(series: Any) -> bool:
    kinds = set(map(type, series.dropna()))
    return len(kinds) > 1 and bool(kinds & {bool, str})


def scan_frame(spec: Table, scan: Scan) -> list[TablePiece]:
    frame = spec.frame
    if any(name is not None for name in frame.index.names) or frame.index.dtype.kind not in "iu":
        kept = [name for name in frame.index.names if name is None or name not in frame.columns]
        if kept and len(frame):
            frame = frame.reset_index(level=None if None in kept else kept, allow_duplicates=True)
            scan.notes.append("Kept the DataFrame's index among the columns.")
    labels = [
        ".".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name) for name in frame.columns
    ]
    columns = names.unique(labels, "DataFrame", scan.notes)
    head = frame.iloc[:1000]
    row_size = int(head.memory_usage(deep=True, index=False).sum()) // max(len(head), 1) + 1
    row_weight = row_size + block.overhead(columns)
    step = max(1, scan.weight // row_weight)
    pieces: list[TablePiece] = []
    for start in range(0, len(frame), step):
        part = frame.iloc[start : start + step]
        pieces.append(
            FramePiece(
                input=Input("DataFrame", spec.split, 0, 0),
                start=start,
                end=start + len(part),
                digest=_digest(_to_arrow(part, columns, spec.exclude)),
                weight=len(part) * row_weight,
                work=len(part) * row_size,
                names=columns,
                exclude=spec.exclude,
                nulls=spec.null,
                frame=part,
            )
        )
    return pieces


def _digest(columns: dict[str, pa.Array | Loose]) -> str:
    hasher = xxhash.xxh3_128()
    for column in columns.values():
        array = column.array if isinstance(column, Loose) else column
        hasher.update(f"{type(column).__name__} {array.type}".encode())
        plain = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
        hasher.update(pa.RecordBatch.from_arrays([plain], names=[""]).serialize())
    return hasher.hexdigest()
