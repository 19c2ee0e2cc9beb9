"""Reads new files, and SciPy matrices, with the dataset's own kind of input and under its schema."""

import functools
import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.conversion.groups import fill
from shardsmith.discovery.files import InputFinder
from shardsmith.discovery.pieces import Piece, Scan
from shardsmith.kernels import arrays
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Note, worded
from shardsmith.options.paths import shown
from shardsmith.options.recipe import DataOptions
from shardsmith.options.source import Source
from shardsmith.parsing import typed
from shardsmith.parsing.rejects import RawBlock
from shardsmith.prediction import id_texts, records, streaming
from shardsmith.prediction.kept_columns import KeptColumns
from shardsmith.prediction.needed_columns import NeededColumns
from shardsmith.prediction.records import IN_MEMORY, NewRecords
from shardsmith.records.streaming import Items
from shardsmith.schema.batch import Batch, lines_of
from shardsmith.schema.columns import lagging
from shardsmith.schema.columns.reading_rules import ColumnReadingRules
from shardsmith.schema.inference import FixedSchema
from shardsmith.schema.summary import InputSummary
from shardsmith.sources import kinds
from shardsmith.store.scratch import Scratch
from shardsmith.tables.block import ColumnBlock

_JOB_BYTES = 24 << 20  # as `Piece.estimated_cost` counts them


@dataclass(frozen=True)
class _OpenSource:
    """A source that is being read, and what the readers that have finished saw in it."""

    pieces: Sequence[Piece]
    fixed: FixedSchema
    in_memory: bool
    notes: list[Note]  # to which reading may add
    summaries: list[InputSummary] = field(default_factory=list)


@dataclass(frozen=True)
class SourceReading:
    """One pass over some new sources: it gives the jobs that read them, and then checks what those have seen."""

    needed: NeededColumns
    allowed: Sequence[str]  # the checks that the input need not pass
    scratch: Scratch
    finish: Callable[[NewRecords], NewRecords]  # the steps that follow, which a job also runs
    keep: KeptColumns = field(default_factory=KeptColumns)
    may_drop: bool = False  # whether a file may give no record
    _opened: list[_OpenSource] = field(default_factory=list)

    def kind_of(self, source: Source) -> kinds.Kind:
        return kinds.of(DataOptions(sources=[source]), self.scratch, [])

    def jobs(self, kind: kinds.Kind, source: Source) -> list[streaming.Job]:
        """Returns jobs that together read a source in order."""
        if not (pieces := self._pieces(kind, source)):
            return []
        pieces, fixed = kind.apply_schema(pieces, self.needed.schema)
        if fixed.schema.names.keys() != self.needed.schema.names.keys():
            raise DataError(
                f"{shown(pieces[0].input.path)} does not seem to have the format of the dataset's files. Give it the "
                "same file extension, or pass a source that sets format=."
            )
        if not isinstance(fixed.rules, ColumnReadingRules):
            self.needed.require([feature.name for feature in fixed.schema.features], pieces[0].input.path)
        for piece in pieces:
            self.needed.check_header(piece)
        if self.needed.joins or self.needed.lags:
            rules = cast(ColumnReadingRules, fixed.rules)
            fixed = replace(fixed, rules=replace(rules, joins=self.needed.joins, lags=self.needed.lags))
        # An older dataset does not record whether its ids were made of floats, so it must go on taking its own files.
        if self.needed.ids and not self.needed.schema.has_old_rules:
            read = functools.partial(self._with_checked_ids, fixed.rules.read, source.in_memory)
            fixed = replace(fixed, rules=replace(fixed.rules, read=read))
        kind.prepare()
        records.enforce(kind.notes, self.allowed)
        self._opened.append(opened := _OpenSource(pieces, fixed, source.in_memory, kind.notes))
        groups = [pieces] if self.needed.lags else fill(pieces, lambda piece: (piece.estimated_cost, 1), _JOB_BYTES)
        return [self._read(opened, group) for group in groups]

    def conclude(self) -> None:
        """Runs the checks that need all of a source."""
        for each in self._opened:
            summary = InputSummary.total(each.summaries)
            records.enforce(each.fixed.rules.notes(summary, each.fixed.schema, each.pieces), self.allowed)

    def _pieces(self, kind: kinds.Kind, source: Source) -> list[Piece]:
        scan = Scan(_JOB_BYTES, lambda _: None, has_old_rules=self.needed.schema.has_old_rules)
        if source.in_memory:
            pieces = list(kind.in_memory(source, scan))
        else:
            inputs = kind.list_inputs(InputFinder(kind.notes))
            records.enforce(kind.notes, self.allowed)
            for note in worded(kind.notes):  # these name the files that are no samples, such as a README
                logging.getLogger("shardsmith").warning("%s", note)
            with ThreadPoolExecutor(streaming.thread_count()) as pool:
                cut_each = pool.map if len(inputs) > 1 and kind.remembered else map
                pieces = [
                    piece for own in cut_each(lambda pair: kind.cut(pair[0], pair[1], scan), inputs) for piece in own
                ]
        records.enforce(scan.notes, self.allowed)
        return pieces

    def _with_checked_ids(self, read: Any, in_memory: bool, piece: Piece, reader: object) -> Iterator[ColumnBlock]:
        path = IN_MEMORY if in_memory else piece.input.path
        for block in read(piece, reader):
            for name, column in block.columns.items():
                if name in self.needed.ids and isinstance(column, pa.Array):
                    place = functools.partial(_place, path, block)
                    id_texts.check(name, typed.without_nan(column), self.needed.schema, place)
            yield block

    def _read(self, opened: _OpenSource, pieces: Sequence[Piece]) -> Iterator[NewRecords]:
        block: Any = None  # that the reader has taken last, and so has made its batch of

        def read(piece: Piece, reader: object) -> Iterator[Any]:
            nonlocal block
            for block in opened.fixed.rules.read(piece, reader):  # noqa: UP028
                yield block

        reader, has_rows = replace(opened.fixed, rules=replace(opened.fixed.rules, read=read)).reading(), False
        paths = np.array([IN_MEMORY if opened.in_memory else piece.input.path for piece in pieces], object)
        parsed = deque[tuple[Batch, NewRecords | None]]()  # a block is gone by the time that its rows have their lags

        def checked(batches: Iterator[Batch]) -> Iterator[Batch]:
            for batch in batches:
                if batch.rejects:
                    first = batch.rejects[0]
                    raise records.rejected(replace(first, file=IN_MEMORY) if opened.in_memory else first)
                if batch.skipped and batch.kept is None and not self.may_drop:
                    raise DataError(
                        f"{shown(pieces[batch.piece].input.path)} gives no record, so the predictions would not line "
                        "up with the files. Leave it out, or use batches, which says where each sample came from."
                    )
                parsed.append((batch, self._records(batch, block, pieces, paths) if batch.length else None))
                yield batch

        lags = self.needed.lags
        history = lagging.LagHistory(lags, reader.schema, lagging.on_disk(self.scratch)) if lags else None
        with closing(reader.batches(pieces)) as batches:
            for batch in history.add_lists(checked(batches), pieces) if history else checked(batches):
                before, found = parsed.popleft()
                if found is not None and batch.length:
                    has_rows = True
                    if history and batch.kept is not None:
                        found = replace(found.origins(np.flatnonzero(batch.kept[before.kept])), columns=batch.columns)
                    if len(found := self.finish(found)):
                        yield NewRecords.joined([found])
        records.enforce(opened.notes, self.allowed)
        opened.summaries.append(reader.summary)
        # In JSON Lines, a record leaves out what is missing, so only a key that no record has is a missing column.
        if has_rows and not (pieces[0].start or any(piece.declares_features for piece in pieces)):
            self.needed.require(reader.summary.columns.keys() | reader.summary.excluded, pieces[0].input.path)

    def _records(
        self, batch: Batch, block: RawBlock, pieces: Sequence[Piece], paths: NDArray[np.object_]
    ) -> NewRecords:
        columns = {name: _in_memory(column) for name, column in batch.columns.items()}
        kept = self.keep.values(getattr(block, "columns", {}), batch, paths[batch.piece])
        if batch.pieces is not None:
            return NewRecords(columns, paths[batch.pieces], np.zeros(batch.length, np.int64), kept)
        assert batch.line
        assert batch.kept is not None
        rows = np.flatnonzero(batch.kept)
        if block.path:
            own = np.array([block.path(row) for row in rows.tolist()], object)
            return NewRecords(columns, own, lines_of(rows, batch.line, are_distinct=False), kept)
        lines = lines_of(rows, batch.line, are_distinct=pieces[batch.piece].declares_features)
        return replace(NewRecords.of(columns, paths[batch.piece], lines), kept=kept)


def _place(path: str, block: ColumnBlock, row: int) -> str:
    return records.place(path, block.line(row))


def _in_memory(column: pa.Array | Items) -> pa.Array:
    """Reads a video's stream of frames into a large binary array, because a batch of them can exceed 2 GiB."""
    if not isinstance(column, Items):
        return column
    frames = arrays.from_bytes([part.tobytes() for part in column.data], pa.binary()).cast(pa.large_binary())
    return arrays.from_items(np.array([0, len(frames)], np.int32), frames)
