"""Reads new files, and SciPy matrices, with the dataset's own kind of input and under its schema."""

import functools
import itertools
import logging
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.discovery.files import InputFinder
from shardsmith.discovery.pieces import Piece, Scan
from shardsmith.kernels import arrays
from shardsmith.options.columns import matches
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Note, worded
from shardsmith.options.paths import shown
from shardsmith.options.recipe import DataOptions
from shardsmith.options.source import Source
from shardsmith.prediction import records
from shardsmith.prediction.checks import InputChecks, enforce
from shardsmith.prediction.records import NewRecords
from shardsmith.prediction.streaming import Job
from shardsmith.records.streaming import Items
from shardsmith.schema.batch import Batch
from shardsmith.schema.columns.joins import SideTable
from shardsmith.schema.columns.reading_rules import ColumnReadingRules
from shardsmith.schema.inference import FixedSchema
from shardsmith.schema.summary import InputSummary
from shardsmith.sources import kinds
from shardsmith.store.schema import Schema
from shardsmith.store.scratch import Scratch
from shardsmith.tables.block import ColumnPiece

_JOB_BYTES = 24 << 20  # as `Piece.estimated_cost` counts them


def jobs(
    source: Source,
    schema: Schema,
    required: Sequence[str],
    scratch: Scratch,
    finish: Callable[[NewRecords], NewRecords],
    threads: int,
    checks: InputChecks,
    joins: tuple[SideTable, ...] = (),
    *,
    may_drop: bool = False,
    whole: Schema | None = None,
) -> Iterator[Job]:
    """Yields jobs that together read a source in order.

    `required` are the columns that a table's files must have. Without `may_drop`, a skipped file is an error.
    `whole` is the schema of all the dataset's columns, of which `schema` may have only some.
    """
    kind = kinds.of(DataOptions(sources=[source]), scratch, notes := list[Note]())
    scan = Scan(_JOB_BYTES, lambda _: None, has_old_rules=schema.has_old_rules)
    if source.in_memory:
        pieces = list(kind.in_memory(source, scan))
    else:
        inputs = kind.list_inputs(InputFinder(notes))
        enforce(notes, checks.allowed)
        for note in worded(notes):  # these name the files that are no samples, such as a README
            logging.getLogger("shardsmith").warning("%s", note)
        with ThreadPoolExecutor(threads) as pool:
            cuts = (pool.map if len(inputs) > 1 and kind.remembered else map)(
                lambda pair: kind.cut(pair[0], pair[1], scan), inputs
            )
            pieces = list(itertools.chain.from_iterable(cuts))
    enforce(scan.notes, checks.allowed)
    if not pieces:
        return
    pieces, fixed = kind.apply_schema(pieces, schema)
    if fixed.schema.names.keys() != schema.names.keys():
        raise DataError(
            f"{shown(pieces[0].input.path)} does not seem to have the format of the dataset's files. Give it the same "
            "file extension, or pass a source that sets format=."
        )
    for piece in pieces:
        names = piece.column_names if isinstance(piece, ColumnPiece) and piece.names else required
        if whole and isinstance(piece, ColumnPiece):
            _check_numbered_columns(piece, whole)
        if lacking := [name for name in required if name not in names]:
            raise records.missing_columns(shown(piece.input.path), lacking)
    if joins:
        fixed = replace(fixed, rules=replace(cast(ColumnReadingRules, fixed.rules), joins=joins))
    kind.prepare()
    enforce(notes, checks.allowed)
    summaries = checks.summaries_of(fixed, pieces)
    for group in [pieces] if kind.is_one_task else _groups(pieces):
        yield functools.partial(_read, fixed, group, required, source.in_memory, may_drop, finish, summaries)


def _check_numbered_columns(piece: ColumnPiece, schema: Schema) -> None:
    """Refuses a file without a header that has too few cells. If it lacks the label, its columns would be shifted."""
    numbered, label = tuple(f"c{i}" for i in range(len(piece.names or ()))), schema.label
    if piece.names != numbered or not label or label.name not in numbered:
        return
    # The dataset's files had a further column if that is a feature, or if an exclusion can only have meant that one.
    following = f"c{len(numbered)}"
    unused = [pattern for pattern in piece.exclude if not any(matches(name, pattern) for name in numbered)]
    later = [f.name for f in schema.features if re.fullmatch("c[0-9]+", f.name) and int(f.name[1:]) >= len(numbered)]
    if later or any(matches(following, pattern) for pattern in unused):
        raise DataError(
            f"{shown(piece.input.path)}: its rows have fewer cells than those of the dataset's files. If it lacks the "
            f"label {label.name}, name its columns, as in shardsmith.Table(PATH, header=False, columns=[...])."
        )


def _groups(pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
    group: list[Piece] = []
    cost = 0
    for piece in pieces:
        if group and cost + piece.estimated_cost > _JOB_BYTES:
            yield group
            group, cost = [], 0
        group.append(piece)
        cost += piece.estimated_cost
    yield group


def _read(
    fixed: FixedSchema,
    pieces: Sequence[Piece],
    required: Sequence[str],
    in_memory: bool,
    may_drop: bool,
    finish: Callable[[NewRecords], NewRecords],
    summaries: list[InputSummary],
) -> Generator[NewRecords, None, None]:
    reader, has_rows = fixed.reading(), False
    paths = np.array([records.IN_MEMORY if in_memory else piece.input.path for piece in pieces], object)
    with closing(reader.batches(pieces)) as batches:
        for batch in batches:
            if batch.rejects:
                raise records.rejected(replace(batch.rejects[0], file="") if in_memory else batch.rejects[0])
            if batch.skipped and batch.kept is None and not may_drop:
                raise DataError(
                    f"{shown(pieces[batch.piece].input.path)} gives no record, so the predictions would not line up "
                    "with the files. Leave it out, or use batches, which says where each sample came from."
                )
            if not batch.length:
                continue
            columns: dict[str, Any] = {name: _in_memory(column) for name, column in batch.columns.items()}
            if batch.pieces is None:
                found = NewRecords.of(columns, paths[batch.piece], _lines(batch, pieces[batch.piece].declares_features))
            else:
                found = NewRecords(columns, paths[batch.pieces], np.zeros(batch.length, np.int64))
            has_rows = True
            if len(found := finish(found)):
                yield NewRecords.joined([found])
    summaries.append(reader.summary)
    # In JSON Lines, a record leaves out what is missing, so only a key that no record has is a missing column.
    lacking = [name for name in required if name not in reader.summary.columns.keys() | reader.summary.excluded]
    if has_rows and lacking and not (pieces[0].start or any(piece.declares_features for piece in pieces)):
        raise records.missing_columns(shown(pieces[0].input.path), lacking)


def _lines(batch: Batch, are_distinct: bool) -> NDArray[np.int64]:
    """Returns the line of each record. If the rows are on consecutive lines, only a few need to be looked up."""
    assert batch.line
    assert batch.kept is not None
    rows, line = np.flatnonzero(batch.kept), batch.line
    first, last = int(rows[0]), int(rows[-1])
    if are_distinct and line(last) - line(first) == last - first and line(min(first + 1, last)) > line(first):
        return rows + (line(first) - first)
    return np.fromiter(map(line, rows.tolist()), np.int64, len(rows))


def _in_memory(column: pa.Array | Items) -> pa.Array:
    """Reads a video's stream of frames into a large binary array, because a batch of them can exceed 2 GiB."""
    if not isinstance(column, Items):
        return column
    frames = arrays.from_bytes([part.tobytes() for part in column.data], pa.binary()).cast(pa.large_binary())
    return arrays.from_items(np.array([0, len(frames)], np.int32), frames)
