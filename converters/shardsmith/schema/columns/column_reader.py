"""Reads named columns under a schema. Every row ends up in a batch, in its rejects, or counted as skipped."""

import re
from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from shardsmith.features.base import Feature
from shardsmith.features.text import Text
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.parsing import columns, names, rewriting
from shardsmith.parsing.columns import ColumnTarget
from shardsmith.parsing.rejects import Reject, RowFault
from shardsmith.parsing.spread import Spread
from shardsmith.parsing.tally import CellTally
from shardsmith.parsing.typed import RawColumn
from shardsmith.schema import class_order
from shardsmith.schema.batch import Batch
from shardsmith.schema.columns import joins
from shardsmith.schema.columns.findings import as_argument
from shardsmith.schema.columns.totals import TotalsFinder
from shardsmith.schema.inference import InputReader, SchemaInference
from shardsmith.tables.block import ColumnBlock, ColumnPiece, repeated
from shardsmith.transforms.lags import LagHistory, has_value
from shardsmith.values import tensors

if TYPE_CHECKING:
    from shardsmith.schema.columns.rules import ColumnRules

MAX_CLASSES = 1_000_000

_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,15})(\.[0-9]*)?([eE][-+]?[0-9]{1,2})?")
_EXPECTED = {
    "int64": "a whole number",
    "uint64": "a whole number of 0 or more",
    "float32": "a number",
    "float64": "a number",
    "bool": "true or false",
    "timestamp": "a date or time",
    "text": "valid UTF-8",
    "bytes": "bytes",
}


class ColumnReader(InputReader):
    """Gives named columns the schema's types, and counts what their cells hold on the way."""

    rules: "ColumnRules"

    def __init__(self, inference: SchemaInference) -> None:
        super().__init__(inference)
        self.summary.plain_text = set(self.rules.plain_text)
        self._features = {f.name: Text(name=f.name) if f.has_classes else f for f in self.schema.features}
        self._classes = frozenset(self.schema.classes)
        self._separators: dict[str, str | None] = {}
        self._targets: dict[object, dict[str, ColumnTarget | None]] = {}  # by how a piece is written

    def batches(self, pieces: Sequence[ColumnPiece]) -> Generator[Batch, None, None]:
        self._histories: dict[str | None, LagHistory] = {}
        self._totals = TotalsFinder()
        return super().batches(pieces)

    def end_piece(self, piece: ColumnPiece) -> None:
        super().end_piece(piece)
        if not self.rules.policy.is_predicting:
            self._totals.finish(piece, self.summary)
            self._totals = TotalsFinder()

    def _target(self, piece: ColumnPiece, name: str) -> ColumnTarget | None:
        if self.rules.policy.is_predicting and name not in self._features:
            return None
        feature, declared = self._features.get(name) or Text(name=name), self.rules.declared(name) is not None
        is_plain, self._separators[name] = name in self.rules.plain_text, self.rules.separator(name)
        target = ColumnTarget(feature, self.schema.spelling, declared, piece.nulls, piece.delimiter, is_plain)
        return None if self._is_excluded(piece, name) else target

    def _is_excluded(self, piece: ColumnPiece, name: str) -> bool:
        return name in self.rules.hidden or names.is_excluded(name, piece.exclude)

    def convert(self, piece: ColumnPiece, found: ColumnBlock) -> Batch:
        if piece.exclude or self.rules.hidden:
            found.keep_private(name for name in found.columns if not self._is_excluded(piece, name))
        if not (found.columns or found.length or self.rules.lags):
            return Batch.of({}, np.zeros(0, np.bool_), found.rejects, found.skipped)
        folders = {name: repeated(value, found.length) for name, value in piece.partition} if found.length else {}
        found.columns |= {name: column for name, column in folders.items() if name not in found.columns}
        targets = self._targets.setdefault((piece.nulls, piece.exclude, piece.delimiter), {})
        targets |= {name: self._target(piece, name) for name in found.columns if name not in targets}
        path = piece.input.path
        values: dict[str, pa.Array] = {}
        problems: list[RowFault] = []
        spreads: dict[str, Spread] = {}
        for side in () if self.rules.policy.is_predicting else self.rules.joins:
            if both := [name for name in side.stored.columns if name in found.columns]:
                raise joins.clash(side, both[0], path)
        for name, raw in found.columns.items():
            if (target := targets[name]) is None:
                self.summary.excluded.add(name)
                continue
            if name == self.rules.labels.name:
                self.summary.class_orders |= class_order.of_categories(raw, dict(self.rules.label_map))
            if separator := self._separators[name]:
                tally = self.summary.column(name)
                raw = rewriting.split(raw, separator, piece.nulls, tally, has_literals=self.rules.list_literals)
            elif name == self.rules.labels.name and self.rules.label_map:
                raw = rewriting.mapped(raw, dict(self.rules.label_map), self.summary.column(name))
            tally, misfit = (
                self.summary.column(name),
                tensors.TensorFault if tensors.is_involved(raw, target.feature) else _Misfit,
            )
            if misfit is _Misfit:
                fitted = columns.convert(raw, target, tally, lambda row: f"{path}:{found.line(row)}")
            else:
                fitted = tensors.convert(raw, target, tally, self.rules.declared(name))
            values[name] = fitted.array
            if target.feature.is_number:
                spreads[name] = fitted.spread
            if folders.get(name, found.columns[name]) is not found.columns[name] and not separator:
                values[name], differing = self._with_folder(fitted.array, folders[name], target)
                folder = wording.quote(dict(piece.partition)[name] or "")
                reason = f"must agree with its partition folder ({folder})"
                problems.append(_CellFault(differing, reason, "--no-partitions", name))
            if name not in self._features:
                rows = _filled(name, fitted.array) | (False if fitted.misfits is None else fitted.misfits)
                problems.append(_CellFault(rows, "is not in the dataset", "--add-columns or --rebuild to add it", name))
            elif fitted.misfits is not None:
                problems.append(misfit(fitted.misfits, target.feature, self.rules.policy.frozen is not None))
        names.check_count(len(self.summary.columns), path, may_be_more=True)
        if self.rules.joins and found.length:
            self._join(piece, found, values)
        for name, feature in self._features.items():
            if name not in values:
                values[name] = pa.nulls(found.length, feature.stored_type)
        problems += tensors.gaps(self._features.values(), values)
        if (label := self.rules.labels.name) and not self.rules.policy.is_predicting:
            problems += self._check_label(piece, label, values.get(label, pa.nulls(found.length)), problems)
        if not self.rules.policy.is_predicting:
            problems += self._check_times(piece, values)

        problems = [problem for problem in problems if problem.rows.any()]
        if self.refuted or (problems and not self.inference.is_final and not self.holds()):
            return Batch({}, 0)
        broken = [*found.gaps, *(each.line for each in found.rejects)]
        kept, rejects, skipped = found.sift(path, found.length, problems), found.rejects, found.skipped
        if not self.rules.policy.is_predicting:
            self._totals.add(piece, found, values, spreads, kept)
        if not self._features:  # which is an error once the schema is final
            return Batch.of({}, kept[:0], rejects, skipped)
        values = {name: values[name] for name in self._features}
        if lags := self.rules.lags:
            if not lags.fits(self.schema):  # which is an error once the schema is final
                return Batch({}, 0)
            history = self._histories.setdefault(piece.input.split, LagHistory(lags, self.schema))
            lists, is_whole = history.windows(path, found, values, kept, broken)
            values, skipped, kept = values | lists, skipped + int(np.count_nonzero(kept & ~is_whole)), kept & is_whole
        return Batch.of(values, kept, rejects, skipped)

    def _join(self, piece: ColumnPiece, found: ColumnBlock, values: dict[str, pa.Array]) -> None:
        """Adds the side tables' columns. A row to predict on may bring such a value itself, and that one wins."""
        import pyarrow.compute as pc

        joined = joins.joined_columns(
            self.rules.joins, piece, found, self.schema.spelling, self.summary, self.rules.hidden
        )
        for name, column in joined.items():
            is_given = name in values and values[name].null_count < found.length
            values[name] = pc.coalesce(values[name], column) if is_given else column

    def _with_folder(self, own: pa.Array, folder: RawColumn, target: ColumnTarget) -> tuple[pa.Array, arrays.Mask]:
        """Takes a column that both a file and its folder have. Returns its values, and the rows that disagree."""
        import pyarrow.compute as pc

        if target.feature.name == self.rules.labels.name and self.rules.label_map:
            folder = rewriting.mapped(folder, dict(self.rules.label_map), CellTally())
        fitted = columns.convert(folder, replace(target, declared=True), CellTally(), str)
        if target.feature.is_list or fitted.misfits is not None:
            return own, np.ones(len(own), np.bool_)
        is_equal = pc.equal(own, fitted.array)
        differing = arrays.present(is_equal) & ~arrays.values(is_equal, np.bool_)
        return pc.coalesce(own, fitted.array), differing

    def _check_times(self, piece: ColumnPiece, values: dict[str, pa.Array]) -> list[RowFault]:
        """Returns the rows that cannot be put in order. They would take later values into `train`."""
        needs = {
            self.rules.lags and self.rules.lags.time_of(self.schema): "is the time for --lags",
            None if piece.input.split else self.rules.split_time: "is the time for --split-from",
        }
        return [
            _CellFault(~has_value(values[name]), f"{role} and needs a value", None, name)
            for name, role in needs.items()
            if name and name in self._features
        ]

    def _check_label(self, piece: ColumnPiece, name: str, label: pa.Array, others: list[RowFault]) -> list[RowFault]:
        present = has_value(label)  # a NaN would make the loss NaN
        for problem in others:
            if problem.feature == name:
                present = present | problem.rows
        self.rules.labels.count(self.summary, piece.input.split, present)
        fault = _CellFault(~present, "is the label and needs a value", None, name)
        if self.rules.labels.is_unlabelled(piece.input.split, self.schema):
            fault = _CellFault(present, "is the label, and the rest of its split has none", None, name)
        if self.schema.label and self.schema.label.has_classes:
            coded = label.dictionary_encode()
            classes = coded.dictionary.to_pylist()
            self.summary.classes.update(classes)
            if len(self.summary.classes) > MAX_CLASSES:
                raise DataError(
                    f"{shown(piece.input.path)}: the label {wording.quote(name)} has more than {MAX_CLASSES:,} "
                    f"classes. If it is a number, use --type {as_argument(name)}=float32."
                )
            if not self._classes.issuperset(classes):
                is_new = np.array([text not in self._classes for text in classes])
                rows = is_new.take(arrays.values(coded.indices, np.int32), mode="clip") & arrays.present(label)
                return [fault, _CellFault(rows, "expects one of the dataset's classes", "--grow-vocab to add it", name)]
        return [fault]


def _filled(name: str, texts: pa.Array) -> arrays.Mask:
    """Returns the rows with a value. The spaces after a delimiter at the end of a row are none."""
    if not names.UNNAMED.fullmatch(name) or texts.null_count == len(texts):
        return arrays.present(texts)
    import pyarrow.compute as pc

    return arrays.present(texts) & (np.diff(arrays.offsets(pc.ascii_trim(texts, " \t"))) > 0)


class _CellFault(RowFault):
    """A fault whose rejects name a column and show its cell."""

    def reject(self, path: str, found: ColumnBlock, row: int) -> Reject:
        raw = found.columns.get(self.feature)
        value = "" if raw is None else tensors.cell_text(raw, row)
        reason, remedy = self.explain(value)
        return Reject(path, found.line(row), reason, self.feature, value, found.record(row), remedy)

    def explain(self, value: str) -> tuple[str, str | None]:
        return self.reason, self.remedy


class _Misfit(_CellFault):
    """Rows whose cells do not fit their feature's type."""

    def __init__(self, rows: arrays.Mask, feature: Feature, is_frozen: bool) -> None:
        super().__init__(rows, f"expects {_EXPECTED[feature.element.type]}", None, feature.name)
        self._feature, self._rebuild = feature, " --rebuild" if is_frozen else ""

    def explain(self, value: str) -> tuple[str, str | None]:
        element, name = self._feature.element, as_argument(self.feature)
        reason, remedy = self.reason, f"--type {name}=text"
        if self._feature.is_list:
            reason, remedy = f"expects a list in which every item is {_EXPECTED[element.type]}", f"--exclude {name}"
            if re.search(r"\s\.\.\.,?\s", value):
                reason = 'expects a whole list, not one that NumPy has shortened with "..."'
            elif re.search(r"^\s*\[\s*[\[({]|\b(None|null|nan|NaN)\b", value):
                reason += " and none is missing or nested"
        elif value.startswith("[") and element.is_string:
            reason, remedy = "expects a single value", f"--exclude {name}"
        elif element.is_text:
            remedy = "--encoding"
        elif element.is_number and element.dtype != np.float64 and _PLAIN_NUMBER.fullmatch(value.strip()):
            reason = "expects a number that fits float32" if element.dtype == np.float32 else reason
            remedy = f"--type {name}=float64"
        elif re.fullmatch(r"[-+]?0[0-9]+", value.strip()) and not element.is_time:
            reason += " without a leading zero"
        return reason, remedy + self._rebuild
