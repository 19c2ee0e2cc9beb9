"""Copies a stream of rows to temporary Arrow files, which can be read as often as a conversion needs, by any worker."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import xxhash

from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Scan
from shardsmith.messages import wording
from shardsmith.options.columns import clean
from shardsmith.options.errors import DataError, Error
from shardsmith.options.notes import Note
from shardsmith.options.table_source import TableSource
from shardsmith.parsing import names, typed
from shardsmith.parsing.typed import UntypedText
from shardsmith.store.scratch import Scratch
from shardsmith.tables import block, dataframe
from shardsmith.tables.block import ColumnBlock, ColumnPiece
from shardsmith.values import pandas_metadata, streams
from shardsmith.values.dict_rows import BadRow, BadValue, RowCollector

Columns = dict[str, pa.Array | UntypedText]

_NAME = "stream"  # in place of a path
_BLOCK_BYTES = 16 << 20
_UNTYPED = {b"untyped": b""}  # the metadata of a field that holds an `UntypedText`


@dataclass(frozen=True, kw_only=True)
class SpooledPiece(ColumnPiece):
    """Some blocks in a temporary file, each as an Arrow stream of its own. `start` and `end` count rows."""

    scratch: Scratch = field(compare=False)
    file: str = field(compare=False)
    sizes: tuple[tuple[int, int], ...]  # the bytes and the rows of each block

    def blocks(self, size: int) -> Iterator[ColumnBlock]:
        first = self.start + 1
        with self.scratch.find(self.file).open("rb") as file:
            for stored, rows in self.sizes:
                batch = pa.ipc.open_stream(file.read(stored)).read_next_batch()
                step = max(1, 3 * size * rows // stored)
                for at in range(0, rows, step):
                    length = min(step, rows - at)
                    parts = (
                        pa.concat_arrays([each.slice(at, step)]) if step < rows else each for each in batch.columns
                    )
                    triples = zip(self.names or batch.schema.names, batch.schema, parts, strict=True)
                    columns = {name: UntypedText(part) if kind.metadata else part for name, kind, part in triples}
                    yield block.of_arrays(columns, length, first + at, stored * length // rows)
                first += rows


def pieces(spec: TableSource, scan: Scan, scratch: Scratch) -> list[ColumnPiece]:
    """Reads the whole stream. If it fails halfway, so does the conversion."""
    reader, found = _StreamReader(spec, scan), list[ColumnPiece]()
    blocks, start = reader.blocks(), 0
    waiting = next(blocks, None)
    if waiting is None:
        raise DataError("the stream has no rows, so nothing was published. If it has been read before, make a new one.")
    while waiting:
        hasher, sizes, weight = xxhash.xxh3_128(), list[tuple[int, int]](), 0
        with (path := scratch()).open("wb") as file:
            while waiting:
                columns, rows = waiting
                data = _serialized(columns)
                weight_after = weight + len(data) + rows * block.overhead(tuple(columns))
                if sizes and weight_after > scan.estimated_bytes:
                    break
                file.write(data)
                hasher.update(data)
                sizes.append((len(data), rows))
                weight, waiting = weight_after, next(blocks, None)
        scratch.share(path)
        end = start + sum(rows for _, rows in sizes)
        found.append(
            SpooledPiece(
                input=Input(_NAME, spec.split, 0),
                start=start,
                end=end,
                digest=hasher.hexdigest(),
                estimated_bytes=weight,
                input_bytes=sum(size for size, _ in sizes),
                names=tuple(columns) if spec.frame.is_single else None,
                exclude=reader.exclude,
                nulls=spec.null,
                scratch=scratch,
                file=path.name,
                sizes=tuple(sizes),
            )
        )
        start = end
    return block.marking_last(found)


def _serialized(columns: Columns) -> pa.Buffer:
    plain = [*map(_plain, columns.values())]
    schema = pa.schema(
        pa.field(name, array.type, metadata=None if array is column else _UNTYPED)
        for (name, column), array in zip(columns.items(), plain, strict=True)
    )
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), schema) as writer:
        writer.write_batch(pa.RecordBatch.from_arrays(plain, schema=schema))
    return sink.getvalue()


class _StreamReader:
    """Cuts a stream into blocks of bounded size. Where rows are small, the cuts do not depend on how they arrive."""

    def __init__(self, spec: TableSource, scan: Scan) -> None:
        self.exclude, self._stream, self._scan = spec.exclude, spec.frame, scan
        self._most_bytes = min(_BLOCK_BYTES, scan.estimated_bytes)
        self._count = 0  # of the rows that have been taken
        self._columns: set[str] = set()  # of all rows so far
        self._dicts = RowCollector(spec.exclude, self._see_columns)
        self._parts: list[Columns] = []  # slices of Arrow batches with the same columns and types
        self._rows = self._bytes = 0  # in those

    def blocks(self) -> Iterator[tuple[Columns, int]]:
        for item in self._guarded(self._stream.items()):
            if type(item) is dict or isinstance(item, Mapping):
                if self._parts:
                    yield self._take_parts()
                yield from self._add_row(item)
            elif streams.is_pandas(item):
                yield from self._take_rest()
                yield from self._add_frame(item)
            elif streams.is_arrow(item):
                if self._dicts.length:
                    yield self._take_dicts()
                for batch in self._guarded(_batches(item, self.exclude)):
                    names.check_count(batch.num_columns, _NAME)
                    yield from self._add_batch(batch)
            else:
                raise DataError(
                    f"{_NAME}:{self._count + 1}: a row must be a dict from column names to values, got "
                    f"{type(item).__name__}. Yield dicts, DataFrames or Arrow batches."
                )
        yield from self._take_rest()

    def _take_rest(self) -> Iterator[tuple[Columns, int]]:
        if self._parts or self._dicts.length:
            yield self._take_parts() if self._parts else self._take_dicts()

    def _guarded(self, items: Iterable[Any]) -> Iterator[Any]:
        try:
            yield from items
        except Error:
            raise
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

    def _add_row(self, item: Mapping[Any, Any]) -> Iterator[tuple[Columns, int]]:
        dicts, self._count = self._dicts, self._count + 1
        try:
            row = dicts.flat(item)
        except BadValue as bad:
            raise typed.unsupported(f"{_NAME}:{self._count}", *bad.args) from None
        except BadRow as bad:
            raise DataError(f"{_NAME}:{self._count}: {bad}") from None
        except RecursionError:
            raise DataError(f"{_NAME}:{self._count}: the row is nested too deeply. Flatten it.") from None
        if not dicts.add(row):
            yield self._take_dicts()
            dicts.add(row)
        if dicts.bytes >= self._most_bytes or dicts.length * max(dicts.width, 32) >= block.BLOCK_CELLS:
            yield self._take_dicts()

    def _take_dicts(self) -> tuple[Columns, int]:
        names.check_count(self._dicts.width, _NAME)
        self._note_rounding(self._dicts.is_rounded)
        length = self._dicts.length
        return self._dicts.take(), length

    def _add_frame(self, frame: Any) -> Iterator[tuple[Columns, int]]:
        """Reads a pandas DataFrame by the same rules as one that is passed on its own. Its Arrow export differs."""
        notes: list[Note] = []
        yield from dataframe.stream_blocks(frame, self.exclude, self._most_bytes, notes)
        self._count += len(frame)
        self._note(notes)

    def _add_batch(self, batch: pa.RecordBatch) -> Iterator[tuple[Columns, int]]:
        at, step = 0, max(1, len(batch) * _BLOCK_BYTES // max(batch.nbytes, 1))
        most = self._most_rows(batch.num_columns)
        while at < len(batch):
            part = batch.slice(at, min(step, max(most - self._rows, 1)))
            columns = self._narrowed(part)
            if self._parts and _form(columns) != _form(self._parts[0]):
                yield self._take_parts()
            self._parts.append(columns)
            at, self._count, self._rows = at + len(part), self._count + len(part), self._rows + len(part)
            self._bytes += 200 * len(columns) + sum(_plain(each).nbytes for each in columns.values())
            if self._rows >= most or self._bytes >= 2 * _BLOCK_BYTES:
                yield self._take_parts()

    def _narrowed(self, batch: pa.RecordBatch) -> Columns:
        """Returns copies of the columns, in the few types that are stored."""
        notes: list[Note] = []
        leaves = typed.flatten(batch, names.patterns(self.exclude, batch.schema.names))
        unique = names.unique([name for name, _ in leaves], _NAME, notes)
        if not self._count:
            self.exclude = names.patterns(self.exclude, unique)
        row_numbers = pandas_metadata.row_numbers([(name, array.type) for name, array in leaves], notes)
        self.exclude += tuple(name for name in row_numbers if name not in self.exclude)
        pandas_metadata.report_periods(batch.schema, self.exclude, notes)
        given = dict(zip(unique, (array for _, array in leaves), strict=True))
        typed.check_types({name: array.type for name, array in given.items()}, self.exclude, _NAME)
        self._note(notes)
        self._see_columns(name for name in given if not names.is_excluded(name, self.exclude))
        columns: Columns = {}
        for name, array in given.items():
            is_excluded = names.is_excluded(name, self.exclude)
            if is_excluded:
                columns[name] = pa.nulls(len(batch))
            elif array.type == pa.duration("ns"):  # the tasks judge whether microseconds are fine enough
                columns[name] = array
            elif typed.is_ordered(array):
                categories = array.dictionary.cast(pa.string())
                columns[name] = pa.DictionaryArray.from_arrays(array.indices, categories, ordered=True)
            else:
                columns[name], is_rounded = typed.narrow(array)
                self._note_rounding(is_rounded)
        return {name: _joined([column]) for name, column in columns.items()}

    def _note_rounding(self, is_rounded: bool) -> None:
        if is_rounded:
            self._note(["Times and durations are truncated to microseconds."])

    def _note(self, notes: list[Note]) -> None:
        self._scan.notes.extend(note for note in notes if note not in self._scan.notes)

    def _take_parts(self) -> tuple[Columns, int]:
        parts, rows = self._parts, self._rows
        self._parts, self._rows, self._bytes = [], 0, 0
        return (parts[0] if len(parts) == 1 else {n: _joined([part[n] for part in parts]) for n in parts[0]}), rows


def _batches(stream: Any, exclude: Sequence[str]) -> Iterator[pa.RecordBatch]:
    if type(stream).__module__.startswith("polars."):  # it exports a Python object as its address in memory
        for name, kind in getattr(stream, "schema", {}).items():
            if str(kind) == "Object" and not names.is_excluded(clean(name), exclude):
                raise typed.unsupported(_NAME, name, "Python objects")
    yield from pa.RecordBatchReader.from_stream(stream)


def _plain(column: pa.Array | UntypedText) -> pa.Array:
    return column.array if isinstance(column, UntypedText) else column


def _form(columns: Columns) -> list[object]:
    """Returns what must be equal for two slices to be joined."""
    categories = [_plain(each).dictionary for each in columns.values() if typed.is_ordered(each)]
    return [*((name, type(each), _plain(each).type) for name, each in columns.items()), *categories]


def _joined(parts: list[Any]) -> pa.Array | UntypedText:
    if isinstance(parts[0], UntypedText):
        return UntypedText(pa.concat_arrays([part.array for part in parts]))
    return pa.concat_arrays(parts)
