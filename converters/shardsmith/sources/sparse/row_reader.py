"""Converts the raw blocks of every sparse format to stored rows, and infers their schema."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.features.floating import Float32
from shardsmith.features.gathering import sorted_extremes
from shardsmith.features.integer import Int64
from shardsmith.features.sparse import SparseFeature
from shardsmith.kernels import arrays
from shardsmith.options.columns import Spelling
from shardsmith.options.notes import Note
from shardsmith.parsing import cells, fitting
from shardsmith.parsing.rejects import RowFault
from shardsmith.schema.batch import Batch
from shardsmith.schema.inference import InputReader, SchemaRules
from shardsmith.schema.summary import InputSummary
from shardsmith.sources.sparse import rounding, weights
from shardsmith.sources.sparse.block import FIELDS, QID, WEIGHT, SparseBlock, SparsePiece
from shardsmith.sources.sparse.sparse_rows import CsrRows
from shardsmith.store.schema import Schema
from shardsmith.store.scratch import Scratch

_MAX_INDEX = (1 << 63) - 2
_NOTES = {  # by the name of a count
    "repeats": "Some rows repeat an index. The values of such an index were added up.{}",
    "rounded": "Some values were rounded to fit in float32.",
    "nan": "Some values are NaN, and are stored as NaN. Replace them before they reach a model.",
}


class SparseReader(InputReader):
    """Sorts and checks the entries of sparse rows, and stores them in the schema's form."""

    def convert(self, piece: SparsePiece, block: SparseBlock) -> Batch:
        features, faults = self._canonical(block)
        faults += block.problems
        columns = self._columns(block, features, faults)
        kept = block.sift(piece.input.path, len(block.labels.bounds) - 1, faults)
        return Batch.of(columns, kept, block.rejects, block.skipped)

    def _canonical(self, block: SparseBlock) -> tuple[dict[str, CsrRows], list[RowFault]]:
        """Returns each feature's rows with sorted and distinct indices, and the rows with an index out of range."""
        features = {name: rows.canonical(keep_least=name == FIELDS) for name, rows in block.features.items()}
        return features, [fault for name, rows in features.items() for fault in self._note(name, rows)]

    def _columns(self, block: SparseBlock, features: dict[str, CsrRows], faults: list[RowFault]) -> dict[str, pa.Array]:
        """Returns all columns but the label, and adds the rows whose values do not fit to `faults`."""
        columns, length = {}, len(block.labels.bounds) - 1
        for feature in self.schema.features:
            if feature.name in features:
                columns[feature.name] = self._column(feature, features[feature.name], faults)
            elif feature.name == QID:
                columns[QID] = pa.nulls(length, pa.int64()) if block.qid is None else block.qid
        if self.rules.has_weights:
            given = np.ones(length, np.float32) if block.weights is None else block.weights
            columns[WEIGHT] = arrays.from_values(pa.float32(), given)
        return columns

    def _note(self, name: str, rows: CsrRows) -> list[RowFault]:
        """Adds to the summary, and returns the rows with an index out of range."""
        summary = self.summary
        indices, top = rows.indices, min((summary.limit or _MAX_INDEX + 1) - 1, _MAX_INDEX)
        if not len(indices):
            return []
        low, high = sorted_extremes(rows.bounds, indices, np.ones(len(rows), np.uint8))
        if low >= 0 and high <= top:
            summary.high = max(summary.high, high)
            return []
        is_wrong = indices.view(np.uint64) > top
        summary.high = max(summary.high, int(indices[~is_wrong].max(initial=-1)))
        is_beyond = summary.limit is not None and bool((indices > top).any())
        summary.counts["beyond"] += is_beyond
        remedy = self.rules.way_past_limit("--width") if is_beyond else None
        return [_fault(name, rows, is_wrong, indices, f"an index must be from 0 to {top}", remedy)]

    def _column(self, feature: Any, rows: CsrRows, faults: list[RowFault]) -> pa.Array:
        parts = [arrays.from_items(rows.bounds, arrays.from_ints(rows.indices))]
        if feature.binary:
            if rows.values is not None and (rows.values != 1).any():
                reason = "the dataset is binary, so each value must be 1 and no index may repeat"
                faults.append(_fault(feature.name, rows, rows.values != 1, rows.values, reason, "--rebuild"))
            return pa.StructArray.from_arrays(parts, ["indices"])
        values = np.ones(len(rows.indices)) if rows.values is None else rows.values
        with np.errstate(over="ignore"):
            singles = values.astype(np.float32)
        if (is_lost := np.isinf(singles) & ~np.isinf(values)).any():
            faults.append(_fault(feature.name, rows, is_lost, values, "a value must be one that float32 holds", None))
        if not self.summary.counts["rounded"]:
            found = cells.of_array(arrays.from_values(pa.float64(), values[singles != values]))
            self.summary.counts["rounded"] += fitting.fit(found, Float32(name=""), Spelling(), declared=True).rounded
        parts.append(arrays.from_items(rows.bounds, arrays.from_values(pa.float32(), singles)))
        return pa.StructArray.from_arrays(parts, ["indices", "values"])


class LabelledSparseReader(SparseReader):
    """Reads sparse rows for a dataset. It adds their labels, and counts what decides the schema."""

    def convert(self, piece: SparsePiece, block: SparseBlock) -> Batch:
        summary, split, lengths = self.summary, piece.input.split, np.diff(block.labels.bounds)
        features, faults = self._canonical(block)
        for name, rows in features.items():
            summary.counts[f"valued {name}"] += rows.values is not None and bool((rows.values != 1).any())
            if name != FIELDS:
                rounding.tally(name, rows, summary)
        summary.counts["repeats"] += any(len(features[n].indices) < len(r.indices) for n, r in block.features.items())
        summary.counts[QID] += block.qid is not None
        self.rules.labels.count(summary, split, lengths)
        if not self.holds():
            return Batch({}, 0)
        columns, problems = self.rules.labels.fit(block.labels, split, self.schema, summary)
        if block.leading is not None:
            problems[:0] = [RowFault(each.rows & (block.leading >= 0), each.reason, "--weights") for each in problems]
        faults += [*block.problems, *problems]
        columns |= self._columns(block, features, faults)
        if block.qid is not None and QID not in columns:
            faults.append(
                RowFault(arrays.present(block.qid), "it has a qid, and the dataset has none", "--rebuild", QID)
            )
        kept = block.sift(piece.input.path, len(lengths), faults)
        weights.tally(piece.input, block, kept, summary)
        return Batch.of(columns, kept, block.rejects, block.skipped)


@dataclass(frozen=True, kw_only=True)
class SparseRules(SchemaRules):
    """Infers from the rows their width, whether values must be stored, and the label's type."""

    reader = LabelledSparseReader

    names: tuple[str, ...]
    declared_width: int
    has_weights: bool
    scratch: Scratch
    split_key: str | None = QID

    def schema(self, summary: InputSummary, read_as: Spelling) -> Schema:
        frozen, width = self.policy.frozen, self.limit or max(self.size_for(summary), self.declared_width)
        features: list[Feature] = []
        for name in self.names:
            old: Any = frozen and frozen.feature(name)
            has_values = name == FIELDS or (self.policy.is_open and summary.counts[f"valued {name}"])
            binary = (not old or old.binary) and not has_values
            features.append(
                SparseFeature(name=name, role="meta" if name == FIELDS else "input", width=width, binary=binary)
            )
        features += self.labels.features(summary)
        if (self.policy.is_open and summary.counts[QID]) or (frozen and frozen.feature(QID)):
            features.append(Int64(name=QID, role="meta"))
        if self.has_weights:
            features.append(Float32(name=WEIGHT, role="meta"))
        return Schema(features=tuple(features), unlabelled=self.labels.unlabelled(summary))

    def notes(self, summary: InputSummary, schema: Schema, pieces: object) -> list[Note]:
        notes = self.labels.notes(summary, schema)
        if not self.declared_width:
            notes += self.size_notes(summary, "Indices", "--width")
        lowest = " The index keeps its lowest field." if FIELDS in self.names else ""
        notes += [note.format(lowest) for name, note in _NOTES.items() if summary.counts[name]]
        return [*notes, *weights.doubts(summary, self.policy), *rounding.doubts(summary)]


def _fault(
    name: str, rows: CsrRows, is_wrong: arrays.Mask, values: NDArray[np.generic], reason: str, remedy: str | None
) -> RowFault:
    def first(row: int) -> object:
        return values[rows.bounds[row] + is_wrong[rows.bounds[row] : rows.bounds[row + 1]].argmax()]

    return RowFault(fitting.any_item(is_wrong, rows.bounds), reason, remedy, name, first)
