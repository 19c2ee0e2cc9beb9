"""Copies a stream of rows to temporary Arrow files, which can be read as often as a conversion needs, by any worker."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from shardsmith.discovery import files
from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Scan
from shardsmith.messages import wording
from shardsmith.options.errors import DataError, Error
from shardsmith.options.notes import Note
from shardsmith.options.table_source import TableSource
from shardsmith.parsing import names, typed
from shardsmith.store.scratch import Scratch
from shardsmith.tables import block, dataframe, spool
from shardsmith.tables.block import ColumnBlock, ColumnPiece
from shardsmith.tables.dataframe import STREAM
from shardsmith.tables.spool import BatchSpool
from shardsmith.values import convert, frames
from shardsmith.values.dict_rows import BadRow, RowCollector
from shardsmith.values.python_values import ValueRules
from shardsmith.values.streams import DictRun

_BLOCK_BYTES = 16 << 20
_FEW_ROWS = 16


@dataclass(frozen=True, kw_only=True)
class SpooledPiece(ColumnPiece):
    """Some batches in the file of a spool. `start` and `end` count rows."""

    scratch: Scratch = field(compare=False)
    file: str = field(compare=False)

    def blocks(self, size: int) -> Iterator[ColumnBlock]:
        first = self.start + 1
        with self.scratch.find(self.file).open("rb") as file:
            for batch in spool.read(file):
                step = max(1, 3 * size * len(batch) // _size(batch))
                for at in range(0, len(batch), step):
                    part = batch.slice(at, step)
                    columns = dict(zip(self.names or batch.schema.names, part.columns, strict=True))
                    yield block.of_arrays(columns, len(part), first + at, _size(batch) * len(part) // len(batch))
                first += len(batch)


def pieces(spec: TableSource, scan: Scan, scratch: Scratch) -> list[ColumnPiece]:
    """Reads the whole stream. If it fails halfway, so does the conversion."""
    reader, found = _StreamReader(spec, scan), list[ColumnPiece]()
    batches, start = reader.batches(), 0
    waiting = next(batches, None)
    if waiting is None:
        raise DataError("the stream has no rows, so nothing was published. If it has been read before, make a new one.")
    while waiting is not None:
        size = estimated_bytes = 0
        with BatchSpool(path := scratch()) as held:
            while waiting is not None:
                columns = tuple(waiting.schema.names)
                more = _size(waiting) + len(waiting) * block.overhead(columns)
                if size and estimated_bytes + more > scan.estimated_bytes:
                    break
                held.add(waiting)
                size, estimated_bytes, waiting = size + _size(waiting), estimated_bytes + more, next(batches, None)
        scratch.share(path)
        found.append(
            SpooledPiece(
                input=Input(STREAM, spec.split, 0),
                start=start,
                end=start + held.rows,
                digest=files.digest([str(path)]),
                estimated_bytes=estimated_bytes,
                input_bytes=size,
                names=columns if spec.frame.is_single else None,
                exclude=reader.exclude,
                nulls=spec.null,
                scratch=scratch,
                file=path.name,
            )
        )
        start += held.rows
    return block.marking_last(found)


def _size(batch: pa.RecordBatch) -> int:
    return int(pa.ipc.get_record_batch_size(batch))


class _StreamReader:
    """Cuts a stream into batches of bounded size. Where rows are small, the cuts do not depend on how they arrive."""

    def __init__(self, spec: TableSource, scan: Scan) -> None:
        self.exclude, self._stream, self._scan = spec.exclude, spec.frame, scan
        self._rules = ValueRules(has_old_rules=scan.has_old_rules)
        self._most_bytes = min(_BLOCK_BYTES, scan.estimated_bytes)
        self._dicts = RowCollector(spec.exclude, self._rules, self._most_bytes, self._see_columns)
        self._count = self._frame_rows = 0  # the rows that have been converted, and those of them that were in frames
        self._columns: set[str] = set()  # of all rows so far
        self._parts: list[pa.RecordBatch] = []  # with the same columns and types
        self._rows = self._bytes = 0  # in those

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Joins the small batches."""
        try:
            for batch in self._converted():
                self._count += len(batch)
                yield from self._add(batch)
        except BadRow as bad:
            raise DataError(f"{STREAM}:{self._frame_rows + bad.row + 1}: {bad.reason}.") from None
        if self._parts:
            yield self._take_parts()

    def _converted(self) -> Iterator[pa.RecordBatch]:
        dicts = self._dicts
        for item in self._guarded(self._stream.items()):
            if type(item) is dict or isinstance(item, Mapping):
                if dicts.add(item):
                    yield from dicts.take()
                continue
            yield from dicts.take()
            if type(item) is DictRun:
                yield from dicts.add_all(item)
            elif frames.is_pandas(item) or frames.is_arrow(item):
                for frame in self._guarded(frames.parts(item)):
                    yield from self._of_frame(frame)
            else:
                raise DataError(
                    f"{STREAM}:{self._count + 1}: a row must be a dict from column names to values, got "
                    f"{type(item).__name__}. Yield dicts, DataFrames or Arrow batches."
                )
        yield from dicts.take()

    def _of_frame(self, frame: Any) -> Iterator[pa.RecordBatch]:
        notes: list[Note] = []
        rows, columns, exclude = dataframe.examine(frame, self.exclude, self._count + 1, STREAM, self._rules, notes)
        self.exclude = exclude if not self._count else (*self.exclude, *(set(exclude) & set(columns) - {*self.exclude}))
        self._scan.notes.extend(note for note in notes if note not in self._scan.notes)
        self._see_columns(rows.columns)
        self._frame_rows += rows.length
        if not rows.length:
            return
        most = self._most_rows(len(columns))
        step = max(1, min(most, _BLOCK_BYTES // rows.row_bytes())) if rows.length > _FEW_ROWS else _FEW_ROWS
        for part in rows.cut(step):
            yield convert.to_batch(dict.fromkeys(columns, pa.nulls(part.length)) | part.compact(), part.length)

    def _guarded(self, items: Iterable[Any]) -> Iterator[Any]:
        try:
            yield from items
        except Error:
            raise
        except Exception as error:
            rows = wording.count(self._count + len(self._dicts), "row")
            raise DataError(
                f"reading the stream failed after {rows} ({type(error).__name__}: "
                f"{wording.printable(str(error))}), so nothing was published. Fix it, and convert a new stream."
            ) from error

    def _see_columns(self, columns: Iterable[str]) -> None:
        self._columns.update(columns)
        names.check_count(len(self._columns), STREAM, may_be_more=True)

    def _most_rows(self, width: int) -> int:
        return max(1, min(block.rows_per_block(width), self._scan.estimated_bytes // (20 + 30 * width)))

    def _add(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        most = self._most_rows(batch.num_columns)
        if self._parts and _form(batch) != _form(self._parts[0]):
            yield self._take_parts()
        at = 0
        while at < len(batch):
            self._parts.append(part := batch.slice(at, most - self._rows))
            at, self._rows = at + len(part), self._rows + len(part)
            self._bytes += 200 * part.num_columns + part.nbytes
            if self._rows >= most or self._bytes >= _BLOCK_BYTES:
                yield self._take_parts()

    def _take_parts(self) -> pa.RecordBatch:
        parts, self._parts, self._rows, self._bytes = self._parts, [], 0, 0
        return pa.concat_batches(parts)  # also of one, since the bytes of a slice depend on the rows around it


def _form(batch: pa.RecordBatch) -> list[object]:
    """Returns what must be equal for two slices to be joined."""
    return [batch.schema, *(column.dictionary for column in batch.columns if typed.is_ordered(column))]
