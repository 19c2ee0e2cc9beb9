"""Reads named columns under a schema: it gives them their types, and joins the side tables.

Every row ends up in a batch, in its rejects, or counted as skipped.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options.recipe import DataOptions
from shardsmith.parsing import columns, names, rewriting, unix_times
from shardsmith.parsing.columns import ColumnTarget
from shardsmith.parsing.fitting import FittedColumn
from shardsmith.parsing.rejects import RowFault
from shardsmith.parsing.spread import Spread
from shardsmith.parsing.tally import CellTally
from shardsmith.parsing.typed import RawColumn
from shardsmith.schema.batch import Batch, lines_of
from shardsmith.schema.columns import joins, tensor_columns
from shardsmith.schema.columns.cell_faults import CellFault, TypeMisfit
from shardsmith.schema.columns.reading_rules import ColumnReadingRules, column_names
from shardsmith.schema.inference import FixedSchema, InputReader
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.schema.summary import InputSummary
from shardsmith.store.schema import Schema
from shardsmith.tables.block import ColumnBlock, ColumnPiece, repeated
from shardsmith.transforms.series import SeriesRows


@dataclass
class TypedRows:
    """The columns of a block with their types, before any row is rejected."""

    values: dict[str, pa.Array] = field(default_factory=dict)
    faults: list[RowFault] = field(default_factory=list)
    spreads: dict[str, Spread] = field(default_factory=dict)  # of the columns that hold single numbers
    broken_lines: list[int] = field(default_factory=list)  # that could not be read as rows at all


class ColumnReader(InputReader):
    """Gives the schema's columns their types, and counts what their cells hold on the way. It ignores other columns."""

    rules: ColumnReadingRules

    def __init__(self, schema: Schema, rules: ColumnReadingRules, prior: InputSummary | None = None) -> None:
        super().__init__(schema, rules, prior)
        self.summary.plain_text = set(rules.plain_text)
        self._features = {feature.name: feature.as_read for feature in schema.features}
        self._separators: dict[str, str | None] = {}
        self._time_units = {f.name: rules.time_unit(f.name) for f in schema.features if f.element.is_time}
        self._targets: dict[object, dict[str, ColumnTarget | None]] = {}  # by how a piece is written

    def convert(self, piece: ColumnPiece, block: ColumnBlock) -> Batch:
        if not (block.columns or block.length or self.rules.lags):
            return Batch.of({}, np.zeros(0, np.bool_), block.rejects, block.skipped)
        rows = self._typed(piece, block)
        self._join(piece, block, rows)
        return self._batch(block, rows, self._sift(piece, block, rows))

    def _feature_for(self, name: str) -> Feature | None:
        """Returns the feature as which a column is read, or None to ignore the column."""
        return self._features.get(name)

    def target(self, piece: ColumnPiece, name: str) -> ColumnTarget | None:
        """Returns how the cells of a column are parsed, or None if the column is not read."""
        if self._is_excluded(piece, name) or (feature := self._feature_for(name)) is None:
            return None
        self._separators[name] = self.rules.separator(name)
        declared, is_plain = self.rules.declared(name) is not None, name in self.rules.plain_text
        return ColumnTarget(
            feature,
            self.schema.spelling,
            declared,
            piece.nulls,
            piece.delimiter,
            is_plain,
            self.schema.id_spellings.get(name),
            self.rules.policy.has_old_rules,
            is_only_tallied=self.refuted and name not in self._features and name != self.rules.labels.name,
        )

    def _is_excluded(self, piece: ColumnPiece, name: str) -> bool:
        return name in self.rules.hidden or names.is_excluded(name, piece.exclude)

    def _typed(self, piece: ColumnPiece, block: ColumnBlock) -> TypedRows:
        """Gives types to the block's own columns and to those of its partition folders."""
        if piece.exclude or self.rules.hidden:
            block.keep_private(name for name in block.columns if not self._is_excluded(piece, name))
        folders = {name: repeated(value, block.length) for name, value in piece.partition} if block.length else {}
        in_both = folders.keys() & block.columns.keys()
        block.columns |= {name: column for name, column in folders.items() if name not in in_both}
        targets = self._targets.setdefault((piece.nulls, piece.exclude, piece.delimiter), {})
        targets |= {name: self.target(piece, name) for name in block.columns if name not in targets}
        found: dict[str, FittedColumn] = {}  # of tensors, and then of the other columns
        plain: dict[str, tuple[RawColumn, ColumnTarget, CellTally]] = {}

        def place(row: int) -> str:
            return f"{block.path_of(row, piece.input.path)}:{block.line(row)}"

        for name, raw in block.columns.items():
            if (target := targets[name]) is None:
                self.summary.excluded.add(name)
                continue
            tally = self.summary.column(name)
            if separator := self._separators[name]:
                raw = rewriting.split(raw, separator, piece.nulls, tally, has_literals=self.rules.list_literals)
            elif self.rules.label_map and name == self.rules.labels.name:
                raw = rewriting.mapped(raw, dict(self.rules.label_map), tally)
            if tensor_columns.is_involved(raw, target.feature):
                found[name] = tensor_columns.convert(raw, target, tally, self.rules.declared(name))
            elif unit := self._time_units.get(name):
                found[name] = unix_times.convert(raw, target, unit, tally, place)
            else:
                plain[name] = raw, target, tally
        rows, typed = TypedRows(), columns.convert_all(list(plain.values()), place)
        found.update(zip(plain, typed, strict=True))
        for name in block.columns:
            if (target := targets[name]) is None:
                continue
            fitted = found[name]
            rows.values[name] = fitted.array
            if target.feature.is_number:
                rows.spreads[name] = fitted.spread
            if name in in_both and not self._separators[name]:
                rows.values[name], differing = self._with_folder(fitted.array, folders[name], target)
                reason = f"must agree with its partition folder ({wording.quote(dict(piece.partition)[name] or '')})"
                rows.faults.append(CellFault(differing, reason, "--no-partitions", name))
            if fitted.misfits is not None:
                misfit = fitted.misfits, target.feature, self.rules.policy.frozen is not None
                if name in plain or self._time_units.get(name):
                    rows.faults.append(TypeMisfit(*misfit, self._time_units.get(name)))
                else:
                    rows.faults.append(tensor_columns.TensorFault(*misfit))
        return rows

    def _with_folder(self, own: pa.Array, folder: RawColumn, target: ColumnTarget) -> tuple[pa.Array, arrays.Mask]:
        """Takes a column that both a file and its folder have. Returns its values, and the rows that disagree."""
        import pyarrow.compute as pc

        if target.feature.name == self.rules.labels.name and self.rules.label_map:
            folder = rewriting.mapped(folder, dict(self.rules.label_map), CellTally())
        fitted = columns.convert(folder, replace(target, declared=True), CellTally(), str)
        if not target.feature.is_scalar or fitted.misfits is not None:
            return own, np.ones(len(own), np.bool_)
        is_equal = pc.equal(own, fitted.array)
        differing = arrays.present(is_equal) & ~arrays.values(is_equal, np.bool_)
        return pc.coalesce(own, fitted.array), differing

    def _join(self, piece: ColumnPiece, block: ColumnBlock, rows: TypedRows) -> None:
        """Adds the side tables' columns, and missing values for the features that no column gives.

        A row to predict on may have its own value in a joined column, and that one is kept.
        """
        values = rows.values
        if self.rules.joins and block.length:
            import pyarrow.compute as pc

            joined = joins.joined_columns(
                self.rules.joins, piece, block, self.schema.spelling, self.summary, self.rules.hidden
            )
            for name, column in joined.items():
                is_given = name in values and values[name].null_count < block.length
                values[name] = pc.coalesce(values[name], column) if is_given else column
        for name, feature in self._features.items():
            if name not in values:
                values[name] = pa.nulls(block.length, feature.stored_type)
        rows.faults += tensor_columns.gaps(self._features.values(), values)

    def _sift(self, piece: ColumnPiece, block: ColumnBlock, rows: TypedRows) -> arrays.Mask:
        """Rejects the rows that have a fault, and returns the others."""
        rows.broken_lines = [*block.gaps, *(each.line for each in block.rejects)]
        return block.sift(piece.input.path, block.length, [fault for fault in rows.faults if fault.rows.any()])

    def _batch(self, block: ColumnBlock, rows: TypedRows, kept: arrays.Mask) -> Batch:
        batch = Batch.of({name: rows.values[name] for name in self._features}, kept, block.rejects, block.skipped)
        if lags := self.rules.lags:
            lines, time = lines_of(np.arange(block.length), block.line), lags.time_of(self.schema)
            batch.series = SeriesRows.of(lags, time, rows.values, kept, lines, rows.broken_lines)
            if not lags.series:
                self.summary.counts.update({"tied rows": batch.series.ties, "rows of one series": block.length})
        return batch


def fixed_schema(
    options: DataOptions, schema: Schema, pieces: Sequence[ColumnPiece], read: Any, **changes: Any
) -> FixedSchema:
    """Returns what reads the blocks that `read` yields under a schema. `changes` replace fields of the rules."""
    known = column_names(pieces) | {feature.name for feature in schema.features}
    # A row must get the same values whichever rows come with it, so no text column is examined for numbers.
    texts = frozenset(feature.name for feature in schema.features if feature.is_read_as_text)
    rules = ColumnReadingRules.of(options, SchemaPolicy(schema), known, read)
    return FixedSchema(schema, replace(rules, plain_text=texts, **changes), ColumnReader)
