"""Reads named columns for a dataset, which adds checks of the labels, the times, the totals and the schema."""

import collections
import itertools
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardsmith.features.base import Feature
from shardsmith.features.text import Text
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.parsing import names
from shardsmith.parsing.rejects import RowFault
from shardsmith.schema import class_order
from shardsmith.schema.batch import Batch
from shardsmith.schema.columns import joins
from shardsmith.schema.columns.cell_checks import as_argument
from shardsmith.schema.columns.cell_faults import CellFault
from shardsmith.schema.columns.column_reader import ColumnReader, TypedRows
from shardsmith.schema.columns.reading_rules import ColumnReadingRules
from shardsmith.schema.columns.totals import BlockRows, TotalsFinder
from shardsmith.schema.summary import InputSummary
from shardsmith.store.schema import Schema
from shardsmith.tables import small_files
from shardsmith.tables.block import ColumnBlock, ColumnPiece
from shardsmith.tables.small_files import JoinedFiles
from shardsmith.transforms.lags import has_value

MAX_CLASSES = 1_000_000


class InferringColumnReader(ColumnReader):
    """Counts the cells of every column, also of those that the schema lacks, since they may call for another schema."""

    def __init__(self, schema: Schema, rules: ColumnReadingRules, prior: InputSummary | None = None) -> None:
        super().__init__(schema, rules, prior)
        self._known_classes = frozenset(schema.classes)
        self._files: JoinedFiles | None = None  # that the current block is made of

    def batches(self, pieces: Sequence[ColumnPiece]) -> Generator[Batch, None, None]:
        self._totals = TotalsFinder()
        if self.rules.lags or self.rules.joins or self.rules.has_function or len(pieces) == 1:
            yield from super().batches(pieces)
            return
        for run in small_files.runs(pieces):
            own: Any = pieces[run.start : run.stop]
            files = small_files.join(own) if len(run) > 1 else None
            for batch in self._joined_batches(files) if files else super().batches(own):
                batch.piece += run.start
                batch.pieces = None if batch.pieces is None else batch.pieces + run.start
                yield batch

    def _joined_batches(self, files: JoinedFiles) -> Iterator[Batch]:
        """Yields the records of all files as one batch, and then the rejects of each file."""
        pieces = files.pieces
        self._piece, self._files = pieces[0], files
        batch = self.convert(pieces[0], files.block)
        self._files = None
        rejects, batch.rejects = batch.rejects, []
        batch.input_bytes = sum(piece.input_bytes for piece in pieces)
        if batch.length:
            batch.pieces = np.repeat(np.arange(len(pieces)), np.diff(files.bounds))[batch.kept]
        yield batch
        places = {piece.input.path: place for place, piece in enumerate(pieces)}
        for path, own in itertools.groupby(sorted(rejects, key=lambda each: places[each.file]), lambda each: each.file):
            yield Batch({}, 0, list(own), piece=places[path])

    def _check_totals(self, piece: ColumnPiece, rows: BlockRows) -> None:
        if not self._files:
            self._totals.add(piece, rows)
            return
        # Totals need the sums of one file, so a file that may have them is read again by itself.
        firsts, lasts = self._files.bounds[:-1].tolist(), (self._files.bounds[1:] - 1).tolist()
        for own, first, last in zip(self._files.pieces, rows.edge_rows(firsts), rows.edge_rows(lasts), strict=True):
            if first or last:
                alone = InferringColumnReader(self.schema, self.rules)
                collections.deque(alone.batches([own]), maxlen=0)
                self.summary.add_notes(alone.summary.notes)

    def end_piece(self, piece: ColumnPiece) -> None:
        super().end_piece(piece)
        self._totals.finish(piece, self.summary)
        self._totals = TotalsFinder()

    def convert(self, piece: ColumnPiece, block: ColumnBlock) -> Batch:
        if not (block.columns or block.length or self.rules.lags):
            return Batch.of({}, np.zeros(0, np.bool_), block.rejects, block.skipped)
        rows = self._typed(piece, block)
        self._check_columns(piece, block, rows)
        self._join(piece, block, rows)
        if label := self.rules.labels.name:
            if label in block.columns and label in self.summary.columns:
                self.summary.class_orders |= class_order.of_categories(block.columns[label], dict(self.rules.label_map))
            rows.faults += self._check_label(piece, label, rows.values.get(label, pa.nulls(block.length)), rows.faults)
        rows.faults += self._check_times(piece, rows.values)
        if self.refuted or (any(fault.rows.any() for fault in rows.faults) and not self.holds()):
            return Batch({}, 0)
        kept = self._sift(piece, block, rows)
        self._check_totals(piece, BlockRows.of(piece, block, rows.values, rows.spreads, kept))
        # Each of these is an error once the schema is final.
        if not self._features:
            return Batch.of({}, kept[:0], block.rejects, block.skipped)
        if self.rules.lags and self.rules.lags.problem(self.schema):
            return Batch({}, 0)
        return self._batch(block, rows, kept)

    def _feature_for(self, name: str) -> Feature:
        return self._features.get(name) or Text(name=name)

    def _check_columns(self, piece: ColumnPiece, block: ColumnBlock, rows: TypedRows) -> None:
        """Refuses a column that a side table also has, and rejects the rows with a value that the schema lacks."""
        for side in self.rules.joins:
            if both := [name for name in side.stored.columns if name in block.columns]:
                raise joins.clash(side, both[0], piece.input.path)
        names.check_count(len(self.summary.columns), piece.input.path, may_be_more=True)
        if self.refuted:  # no row will be kept or rejected
            return
        for name in [name for name in rows.values if name not in self._features]:
            filled = _filled(name, rows.values[name])
            for fault in rows.faults:
                if fault.feature == name:  # its cell is no text, but it is a value all the same
                    filled = filled | fault.rows
            rows.faults = [fault for fault in rows.faults if fault.feature != name]
            rows.faults.append(CellFault(filled, "is not in the dataset", "--add-columns or --rebuild to add it", name))

    def _check_times(self, piece: ColumnPiece, values: dict[str, pa.Array]) -> list[RowFault]:
        """Returns the rows that cannot be put in order. They would take later values into `train`."""
        flags: dict[str, str] = {}  # by column, the option that takes it as the time
        if self.rules.lags and (time := self.rules.lags.time_of(self.schema)):
            flags[time] = "--lags"
        if self.rules.split_time and not piece.input.split:
            flags[self.rules.split_time] = self.rules.split_flag
        return [
            CellFault(~has_value(values[name]), f"is the time for {flag} and needs a value", None, name)
            for name, flag in flags.items()
            if name in self._features
        ]

    def _check_label(self, piece: ColumnPiece, name: str, label: pa.Array, others: list[RowFault]) -> list[RowFault]:
        present = has_value(label)  # a NaN would make the loss NaN
        for problem in others:
            if problem.feature == name:
                present = present | problem.rows
        self.rules.labels.count(self.summary, piece.input.split, present)
        fault = CellFault(~present, "is the label and needs a value", None, name)
        if self.rules.labels.is_unlabelled(piece.input.split, self.schema):
            fault = CellFault(present, "is the label, and the rest of its split has none", None, name)
        if self.schema.label and self.schema.label.has_classes:
            coded = label.dictionary_encode()
            classes = coded.dictionary.to_pylist()
            self.summary.classes.update(classes)
            if len(self.summary.classes) > MAX_CLASSES:
                raise DataError(
                    f"{shown(piece.input.path)}: the label {wording.quote(name)} has more than {MAX_CLASSES:,} "
                    f"classes. If it is a number, use --type {as_argument(name)}=float32."
                )
            if not self._known_classes.issuperset(classes):
                is_new = np.array([text not in self._known_classes for text in classes])
                rows = is_new.take(arrays.values(coded.indices, np.int32), mode="clip") & arrays.present(label)
                return [fault, CellFault(rows, "expects one of the dataset's classes", "--grow-vocab to add it", name)]
        return [fault]


def _filled(name: str, texts: pa.Array) -> arrays.Mask:
    """Returns the rows with a value. The spaces after a delimiter at the end of a row are none."""
    if not names.UNNAMED.fullmatch(name) or texts.null_count == len(texts):
        return arrays.present(texts)
    import pyarrow.compute as pc

    return arrays.present(texts) & (np.diff(arrays.offsets(pc.ascii_trim(texts, " \t"))) > 0)
