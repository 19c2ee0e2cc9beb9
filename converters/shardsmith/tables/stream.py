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
from shardsmith.parsing.typed import UntypedText
from shardsmith.store.scratch import Scratch
from shardsmith.tables import block, dataframe, spool
from shardsmith.tables.block import ColumnBlock, ColumnPiece
from shardsmith.tables.spool import BatchSpool
from shardsmith.values import convert, frames, pandas_metadata
from shardsmith.values.python_values import UnstorableValue, ValueRules
from shardsmith.values.rows import BadRow, RowCollector

_NAME = "stream"  # in place of a path
_BLOCK_BYTES = 16 << 20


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
                input=Input(_NAME, spec.split, 0),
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
    """Cuts a stream into blocks of bounded size. Where rows are small, the cuts do not depend on how they arrive."""

    def __init__(self, spec: TableSource, scan: Scan) -> None:
        self.exclude, self._stream, self._scan = spec.exclude, spec.frame, scan
        self._most_bytes = min(_BLOCK_BYTES, scan.estimated_bytes)
        self._count = 0  # of the rows that have been taken
        self._columns: set[str] = set()  # of all rows so far
        self._rules = ValueRules(has_old_rules=scan.has_old_rules)
        self._dicts = RowCollector(spec.exclude, self._rules, self._see_columns)
        self._parts: list[pa.RecordBatch] = []  # slices of Arrow batches with the same columns and types
        self._rows = self._bytes = 0  # in those

    def batches(self) -> Iterator[pa.RecordBatch]:
        for item in self._guarded(self._stream.items()):
            if type(item) is dict or isinstance(item, Mapping):
                if self._parts:
                    yield self._take_parts()
                yield from self._add_row(item)
            elif frames.is_pandas(item):
                yield from self._take_rest()
                yield from self._add_frame(item)
            elif frames.is_arrow(item):
                if self._dicts.length:
                    yield self._dicts.take()
                for batch in self._guarded(frames.batches(item, self._is_wanted, self._rules)):
                    names.check_count(batch.num_columns, _NAME)
                    yield from self._add_batch(batch)
            else:
                raise DataError(
                    f"{_NAME}:{self._count + 1}: a row must be a dict from column names to values, got "
                    f"{type(item).__name__}. Yield dicts, DataFrames or Arrow batches."
                )
        yield from self._take_rest()

    def _take_rest(self) -> Iterator[pa.RecordBatch]:
        if self._parts or self._dicts.length:
            yield self._take_parts() if self._parts else self._dicts.take()

    def _is_wanted(self, name: str) -> bool:
        return not names.is_excluded(name, self.exclude)

    def _guarded(self, items: Iterable[Any]) -> Iterator[Any]:
        try:
            yield from items
        except Error:
            raise
        except UnstorableValue as error:
            raise DataError(f"{_NAME}:{self._count + error.row + 1}: column {error.explain()}.") from None
        except Exception as error:
            raise DataError(
                f"reading the stream failed after {wording.count(self._count, 'row')} ({type(error).__name__}: "
                f"{wording.printable(str(error))}), so nothing was published. Fix it, and convert a new stream."
            ) from error

    def _see_columns(self, columns: Iterable[str]) -> None:
        self._columns.update(columns)
        names.check_count(len(self._columns), _NAME, may_be_more=True)

    def _most_rows(self, width: int) -> int:
        return max(1, min(block.rows_per_block(width), self._scan.estimated_bytes // (20 + 30 * width)))

    def _add_row(self, item: Mapping[Any, Any]) -> Iterator[pa.RecordBatch]:
        dicts, self._count = self._dicts, self._count + 1
        try:
            earlier = dicts.add(item)
        except BadRow as bad:
            raise DataError(f"{_NAME}:{self._count}: {bad}.") from None
        if earlier is not None:
            yield earlier
        if dicts.bytes >= self._most_bytes or dicts.length * max(dicts.width, 32) >= block.BLOCK_CELLS:
            yield dicts.take()

    def _add_frame(self, frame: Any) -> Iterator[pa.RecordBatch]:
        """Reads a pandas DataFrame by the same rules as one that is passed on its own. Its Arrow export differs."""
        notes: list[Note] = []
        for batch in dataframe.batches(frame, self.exclude, self._rules, self._most_bytes, self._count, notes):
            self._see_columns(filter(self._is_wanted, batch.schema.names))
            yield batch
        self._count += len(frame)
        self._note(notes)

    def _add_batch(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        at, step = 0, max(1, len(batch) * _BLOCK_BYTES // max(batch.nbytes, 1))
        most = self._most_rows(batch.num_columns)
        while at < len(batch):
            part = self._narrowed(batch.slice(at, min(step, max(most - self._rows, 1))))
            if self._parts and _form(part) != _form(self._parts[0]):
                yield self._take_parts()
            self._parts.append(part)
            at, self._count, self._rows = at + len(part), self._count + len(part), self._rows + len(part)
            self._bytes += 200 * part.num_columns + part.nbytes
            if self._rows >= most or self._bytes >= 2 * _BLOCK_BYTES:
                yield self._take_parts()

    def _narrowed(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Returns a copy in the few types that are stored."""
        notes: list[Note] = []
        leaves = typed.flatten(batch, names.patterns(self.exclude, batch.schema.names))
        unique = names.unique([name for name, _ in leaves], _NAME, notes)
        if not self._count:
            self.exclude = names.patterns(self.exclude, unique)
        row_numbers = pandas_metadata.row_numbers([(name, array.type) for name, array in leaves], notes)
        self.exclude += tuple(name for name in row_numbers if name not in self.exclude)
        pandas_metadata.report_periods(batch.schema, self.exclude, notes)
        wanted = {name: array for name, (_, array) in zip(unique, leaves, strict=True) if self._is_wanted(name)}
        typed.check_types({name: array.type for name, array in wanted.items()}, (), _NAME)
        self._note(notes)
        self._see_columns(wanted)
        columns = {name: pa.concat_arrays([self._narrow(array)]) for name, array in wanted.items()}
        return convert.to_batch(dict.fromkeys(unique, pa.nulls(len(batch))) | columns, len(batch))

    def _narrow(self, array: pa.Array) -> pa.Array:
        if typed.is_ordered(array):
            return pa.DictionaryArray.from_arrays(array.indices, array.dictionary.cast(pa.string()), ordered=True)
        narrowed, is_rounded = typed.narrow(array, has_old_rules=self._rules.has_old_rules)
        if is_rounded:  # the tasks report that, and judge whether microseconds are fine enough
            return array
        return typed.untyped(narrowed.array) if isinstance(narrowed, UntypedText) else narrowed

    def _note(self, notes: list[Note]) -> None:
        self._scan.notes.extend(note for note in notes if note not in self._scan.notes)

    def _take_parts(self) -> pa.RecordBatch:
        parts, self._parts, self._rows, self._bytes = self._parts, [], 0, 0
        return parts[0] if len(parts) == 1 else pa.concat_batches(parts)


def _form(batch: pa.RecordBatch) -> list[object]:
    """Returns what must be equal for two slices to be joined."""
    return [batch.schema, *(column.dictionary for column in batch.columns if typed.is_ordered(column))]
