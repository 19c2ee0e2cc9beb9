"""Parses table rows that are given in Python, with the reader that parses a table's files."""

import uuid
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pyarrow as pa

from shardsmith.discovery.files import Input
from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.columns import lags_of
from shardsmith.options.errors import DataError
from shardsmith.options.recipe import DataOptions
from shardsmith.parsing import columns, fitting, typed
from shardsmith.parsing.cells import classify_all
from shardsmith.parsing.tally import CellTally
from shardsmith.parsing.typed import RawColumn
from shardsmith.prediction import cells, id_texts, records
from shardsmith.prediction.cells import Cells
from shardsmith.prediction.needed_columns import NeededColumns
from shardsmith.prediction.records import IN_MEMORY, NewRecords
from shardsmith.prediction.snapshot import Snapshot
from shardsmith.prediction.transforming import FeatureTransformer
from shardsmith.schema.batch import Batch
from shardsmith.schema.columns import column_reader
from shardsmith.schema.columns.column_reader import ColumnReader
from shardsmith.schema.columns.lagging import LagHistory
from shardsmith.schema.columns.reading_rules import ColumnReadingRules
from shardsmith.tables.block import ColumnBlock, ColumnPiece
from shardsmith.transforms.lags import LagOptions
from shardsmith.values import convert, python_values


class RowParser:
    """Parses the cells of the needed columns to the dataset's types. Threads may share one parser."""

    def __init__(
        self, snapshot: Snapshot, options: DataOptions, transformer: FeatureTransformer, *, has_history: bool
    ) -> None:
        self.needed = needed = NeededColumns.of(options, transformer, has_history=has_history)
        self.schema, self.lags, steps = needed.schema, needed.lags, transformer.steps
        nulls = tuple(getattr(options.sources[0], "null", ()))
        self._piece = ColumnPiece(input=Input(IN_MEMORY, None, 0), exclude=(), nulls=nulls)
        fixed = column_reader.fixed_schema(options, self.schema, [], None, lags=self.lags, joins=needed.joins)
        self._rules = cast(ColumnReadingRules, fixed.rules)
        reader = ColumnReader(self.schema, self._rules)
        self._readers = deque([reader])  # idle ones, because making one costs as much as parsing a row
        self._features = {feature.name: feature for feature in self.schema.features}
        self._targets: dict[str, Any] = {name: reader.target(self._piece, name) for name in self._features}
        self._given_lags = None if self.lags else LagOptions.of(options)  # if the rows have the lists themselves
        self._vocabularies, self._ids = transformer.lexicons, needed.ids
        # In a CSV file an empty cell is missing. Parquet and DataFrames can also hold an empty text.
        seen = snapshot.statistics
        self._keeps_empty = {
            name
            for name in self._rules.plain_text & seen.keys()
            if (seen[name].min == 0 if name in steps.counted else seen[name].min_length == 0)
        }

    def way_of_parsing(self, name: str) -> object:
        """Returns a value that is equal for columns whose cells are parsed in the same way."""
        is_declared, spelling = bool(self._rules.declared(name)), self.schema.id_spellings.get(name)
        return self._features[name].type, is_declared, spelling, name in self._ids, name in self._keeps_empty

    def parse(self, given: dict[str, Cells], count: int) -> NewRecords:
        given = {name: given[name] for name in self.needed.names if name in given}
        # The row to predict has no value of its own in a lagged column.
        cells.require(given, self.needed.required, count, [name for name, _ in self.lags.counts] if self.lags else ())
        raw = {name: self._raw(name, values) for name, values in given.items()}
        try:
            reader = self._readers.pop()
        except IndexError:
            reader = ColumnReader(self.schema, self._rules)
        batch = self._convert(reader, raw, count)
        self._readers.append(reader)
        if self.lags:
            [batch] = LagHistory(self.lags, self.schema).add_lists([batch], [self._piece])
        assert batch.kept is not None
        if self.lags:
            self._check_history(self.lags, given, batch.kept)
        found = NewRecords.of(batch.columns, IN_MEMORY, np.flatnonzero(batch.kept) + 1)
        if self._given_lags:
            _check_lengths(self._given_lags, found)
        return found

    def parse_column(self, name: str, values: Cells) -> pa.Array | None:
        """Gives single values the type of a column, without a reader. Returns None if they need `parse` instead."""
        if isinstance(values, list) and self.schema.has_old_rules and id_texts.had_two_texts(values):
            return None  # the text of such a value depends on the vocabulary of its own column
        raw, target = self._raw(name, values), self._targets[name]
        if isinstance(raw, pa.Int64Array) and target.feature.stored_type == raw.type and not target.nulls:
            return raw
        if not isinstance(raw, Spans) or target.nulls:
            fitted = columns.convert(raw, target, CellTally(), str)
        elif target.is_text:
            fitted = columns.as_text(raw, raw.sizes > 0, target.element)
        else:  # `convert` would also tally the cells, which takes as long as parsing a few of them
            rule = fitting.rule_for(target.element, target.spelling, declared=target.declared)
            [fitted] = fitting.fit_all(classify_all([raw], [target.spelling]), {0: rule})
        return fitted.array if fitted.misfits is None else None

    def _convert(self, reader: ColumnReader, raw: dict[str, RawColumn], count: int) -> Batch:
        batch = reader.convert(self._piece, ColumnBlock(raw, count, line=lambda row: row + 1))
        if batch.rejects:
            raise records.rejected(batch.rejects[0])
        return batch

    def _raw(self, name: str, values: Cells) -> RawColumn:
        """Strings become cells of a CSV file, and other values a typed column as in Parquet."""
        feature, is_old = self._features.get(name), self.schema.has_old_rules
        if feature and feature.is_tensor:
            return cells.as_tensors(feature, values)
        if isinstance(values, list) and name not in self._keeps_empty and (spans := cells.as_spans(values)):
            return spans
        with cells.explained(name):
            if not isinstance(values, list):
                array = typed.without_nan(convert.to_arrow(values, cells.FLAT))
            else:
                if is_old and feature and id_texts.had_two_texts(values):
                    values = self._as_in_old_dataset(feature, values)
                plain, kinds = python_values.plain_values(values, cells.FLAT)
                if name in self._ids and name not in self.schema.id_spellings and kinds <= {int, str}:
                    plain, kinds = [cell if cell is None else str(cell) for cell in plain], {str}
                if feature and len(kinds) > 1 and not (feature.is_number and kinds == {int, float}):
                    return self._mixed(feature, plain, kinds)
                array = convert.of_plain(plain, cells.FLAT, kinds)
        if array.type != pa.string():
            if name in self._ids:
                id_texts.check(name, array, self.schema, lambda row: records.place(IN_MEMORY, row + 1))
            if typed.target(array.type) == pa.string():
                array = typed.narrow(array, has_old_rules=is_old)[0]
        is_text = isinstance(array, pa.Array) and array.type == pa.string()
        return Spans.of(array) if is_text and name not in self._keeps_empty else array

    def _as_in_old_dataset(self, feature: Feature, values: list[Any]) -> list[Any]:
        if feature.name in self._ids:
            return id_texts.as_in_old_dataset(values, self._vocabularies.get(feature.name))
        if feature.is_string and not feature.is_text:
            return [cell.bytes if isinstance(cell, uuid.UUID) else cell for cell in values]
        return values

    def _mixed(self, feature: Feature, values: Sequence[Any], kinds: set[type]) -> pa.Array:
        """Parses the values of each Python type on their own, so that no value depends on the other rows."""
        parts, order = [pa.nulls(1, feature.as_read.stored_type)], np.zeros(len(values))
        for kind in sorted(kinds, key=str):
            own = [cell if type(cell) is kind else None for cell in values]
            reader = ColumnReader(self.schema, replace(self._rules, lags=None, joins=()))
            batch = self._convert(reader, {feature.name: self._raw(feature.name, own)}, len(own))
            rows = np.flatnonzero([cell is not None for cell in own])
            order[rows] = sum(map(len, parts)) + rows
            parts.append(batch.columns[feature.name])
        return pa.concat_arrays(parts).take(arrays.from_ints(order))

    def _check_history(self, lags: LagOptions, given: dict[str, Cells], kept: arrays.Mask) -> None:
        """Raises an error if the last row of a series, which is the one to predict, has too little history."""
        series = given[lags.series] if lags.series else [None] * len(kept)
        names = series if isinstance(series, list) else series.to_pylist()
        for name, row in {name: row for row, name in enumerate(names)}.items():
            if not kept[row]:
                whose = f" in the series {wording.quote(name)}" if lags.series else ""
                least = lags.depth if lags.min_lags is None else lags.min_lags + lags.horizon - 1
                raise DataError(
                    f"{records.place(IN_MEMORY, row + 1)}: its lags need {wording.count(least, 'row')} of history "
                    f"before it{whose}, with a value in {wording.listing(each for each, _ in lags.counts)}. Pass those "
                    f"rows first, or give the values themselves in {wording.listing(self.needed.lists)}."
                )


def _check_lengths(lags: LagOptions, found: NewRecords) -> None:
    """Refuses lists of lags that a conversion would not have made."""
    for name, most in ((lags_of(name), count) for name, count in lags.counts if lags_of(name) in found.columns):
        least = most if lags.min_lags is None else min(lags.min_lags, most)
        lengths = np.diff(arrays.offsets(column := found.columns[name]))
        is_wrong = (lengths < least) | (lengths > most)
        if lags.min_lags is None and column.values.null_count:
            is_wrong |= fitting.any_item(~arrays.present(column.values), arrays.offsets(column))
        if is_wrong.any():
            row, amount = int(is_wrong.argmax()), f"{most:,}" if least == most else f"{least:,} to {most:,}"
            reason = f"expects the last {amount} values, the oldest first"
            raise records.bad_value(found.place(row), name, reason, column[row].as_py() or [])
