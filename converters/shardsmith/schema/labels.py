"""The rules for labels that all kinds share: which splits have them, how classes get ids, and the type of numbers."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.discovery.pieces import Piece
from shardsmith.features.base import Feature
from shardsmith.features.lists import List
from shardsmith.features.scalars import SCALARS
from shardsmith.kernels import arrays
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.columns import Spelling
from shardsmith.options.errors import UsageError
from shardsmith.options.notes import Note
from shardsmith.options.recipe import DataOptions, SplitDestinations
from shardsmith.parsing import cells, fitting, typed
from shardsmith.parsing.cells import Cells
from shardsmith.parsing.rejects import RowFault
from shardsmith.parsing.spread import Spread
from shardsmith.parsing.tally import number_type
from shardsmith.schema import class_order, precision
from shardsmith.schema.class_order import ClassOrder
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.schema.summary import InputSummary
from shardsmith.store.schema import Schema

_POINT = Spelling(decimal=".")


@dataclass(frozen=True)
class RawLabels:
    """The labels of some rows that are numbers or lists of numbers, before they have the schema's type."""

    bounds: NDArray[np.int32]  # of each row's cells
    cells: Cells

    @classmethod
    def of_text(cls, items: Spans, counts: NDArray[np.int32], summary: InputSummary) -> "RawLabels":
        return cls(arrays.bounds_of(counts), cells.classify(items, _POINT))._noted(summary)

    @classmethod
    def of_numbers(cls, values: NDArray[Any], summary: InputSummary) -> "RawLabels":
        """`values` is [row, label]."""
        flat = values.astype(values.dtype.newbyteorder("=")).ravel()
        array: pa.Array = typed.narrow(arrays.from_values(pa.from_numpy_dtype(flat.dtype), flat))[0]
        labels = cls(arrays.bounds_of(np.full(len(values), values.shape[1])), cells.of_array(array))
        return labels._noted(summary, is_float32=array.type == pa.float32())

    @classmethod
    def none(cls, rows: int) -> "RawLabels":
        return cls(np.zeros(rows + 1, np.int32), Cells(np.zeros(0, np.uint8), np.zeros(0, np.int64)))

    def _noted(self, summary: InputSummary, *, is_float32: bool = False) -> "RawLabels":
        summary.label.add(self.cells, is_float32=is_float32)
        summary.label.examples.clear()
        summary.label.counts["list"] += int(np.count_nonzero(np.diff(self.bounds) > 1))
        return self


@dataclass(frozen=True)
class LabelRules:
    """A split has labels if any of its records has one, and then each of its records needs one."""

    name: str  # empty for columns of which none is the label
    destinations: SplitDestinations
    policy: SchemaPolicy

    @classmethod
    def of(cls, options: DataOptions, policy: SchemaPolicy, taken: Sequence[str] = ()) -> "LabelRules":
        """`taken` has the names of the other features, unless the source's options have checked the label's."""
        name = options.shared("label") or "label"
        if taken and (name in taken or "/" in name):
            raise UsageError(f"--label: the label cannot be called {wording.quote(name)}. Choose another name.")
        return cls(name, options.destinations, policy)

    def count(self, summary: InputSummary, split: str | None, has_label: NDArray[Any]) -> None:
        summary.rows[split or ""] += len(has_label)
        summary.labelled[split or ""] += int(np.count_nonzero(has_label))

    def unlabelled(self, summary: InputSummary) -> tuple[str, ...]:
        """Returns the splits in which no record has a label."""
        seen, labelled = (self.destinations(*+counts) for counts in (summary.rows, summary.labelled))
        return tuple(sorted({*seen} - {*labelled}))

    def is_unlabelled(self, split: str | None, schema: Schema) -> bool:
        """Whether the records of an input that is bound to this split, or to none, must come without labels."""
        return set(self.destinations(split)) <= set(schema.unlabelled)

    def presumed(self, pieces: Sequence[Piece]) -> InputSummary:
        """Returns a summary that assumes, without reading any piece, that unlabelled splits still have no labels."""
        frozen, bound = self.policy.frozen, {piece.input.split or "" for piece in pieces}
        return InputSummary(rows=Counter(split for split in bound if frozen and self.is_unlabelled(split, frozen)))

    def classes(self, known: tuple[str, ...], seen: set[str], orders: Iterable[ClassOrder] = ()) -> tuple[str, ...]:
        """Known classes keep their ids. New ones follow, if the dataset may grow. `orders` are those of the input."""
        if not known:
            return tuple(class_order.arranged(seen, orders)) if self.policy.may_grow else ()
        if not self.policy.may_grow or not (new := seen.difference(known)):
            return known
        return known + tuple(name for name in class_order.arranged(seen, orders) if name in new)

    def features(self, summary: InputSummary) -> list[Feature]:
        """Returns the feature of `RawLabels`, if any record has one."""
        frozen, counts = self.policy.frozen, summary.label.counts
        if frozen and not self.policy.rebuild:
            return [frozen.label] if frozen.label else []
        if not any(summary.labelled.values()):
            return []
        old = frozen.label if frozen else None
        was = old.element.dtype if old else np.dtype(np.int64)
        has_fractions = counts["decimal"] or counts["whole"] or was.kind == "f"
        is_bool = counts["bool"] and not summary.label.numbers and not has_fractions
        kind = "bool" if is_bool else number_type(has_fractions, summary.label.needs_float64 or was == np.float64)
        if counts["list"] or (old and old.is_list):
            return [List(name=self.name, role="label", item=kind)]
        return [SCALARS[kind](name=self.name, role="label")]

    def fit(
        self, labels: RawLabels, split: str | None, schema: Schema, summary: InputSummary
    ) -> tuple[dict[str, pa.Array], list[RowFault]]:
        """Returns the label's column, if there is one, and the rows that cannot be stored."""
        feature, counts = schema.label, np.diff(labels.bounds)
        rebuild = "--rebuild" if self.policy.frozen else None
        if feature is None or self.is_unlabelled(split, schema):
            column = {feature.name: pa.nulls(len(counts), feature.stored_type)} if feature else {}
            return column, [RowFault(counts > 0, "it has a label, but the rest of its split has none", rebuild)]
        fitted = fitting.fit(labels.cells, feature.element, _POINT, declared=False)
        summary.label.counts["rounded"] += fitted.rounded
        is_bad = ~arrays.present(fitted.array)
        if feature.element.dtype.kind == "f":  # NaN or infinity would make the loss NaN
            is_bad |= ~np.isfinite(arrays.values(fitted.array, feature.element.dtype))
        wanted = {"i": rebuild and "a whole number", "b": "true or false"}.get(feature.element.dtype.kind) or "a number"
        problems = [RowFault(fitting.any_item(is_bad, labels.bounds), f"the row's label must be {wanted}", rebuild)]
        if feature.is_list:
            return {feature.name: arrays.from_items(labels.bounds, fitted.array)}, problems
        problems += [RowFault(counts == 0, "it has no label"), RowFault(counts > 1, "it has several labels", rebuild)]
        if not len(fitted.array):
            return {feature.name: pa.nulls(len(counts), feature.stored_type)}, problems
        places = arrays.from_ints(np.minimum(labels.bounds[:-1], len(fitted.array) - 1))
        return {feature.name: fitted.array if (counts == 1).all() else fitted.array.take(places)}, problems

    def lost_digits(self, label: Feature, spread: Spread) -> list[Note]:
        return precision.doubts(label, spread, self.policy, "To keep their digits, use --rebuild.")

    def notes(self, summary: InputSummary, schema: Schema) -> list[Note]:
        label, counts = schema.label, summary.label.counts
        notes: list[Note] = []
        if label and counts["rounded"]:
            notes.append(f"Some labels were rounded, because they are stored as {label.element.type}.")
        if label:
            notes += self.lost_digits(label, summary.label.spread)
        if label and label.is_list:
            notes.append("Some rows have several labels, so the label is a list.")
        return notes
