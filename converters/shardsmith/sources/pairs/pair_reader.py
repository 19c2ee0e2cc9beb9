"""Joins relations to their texts, and tokenizes the texts."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.discovery.chunks import PADDING
from shardsmith.discovery.pieces import Piece
from shardsmith.features.base import Feature
from shardsmith.features.text import Text
from shardsmith.features.tokens import TokensFeature
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.columns import Spelling
from shardsmith.options.notes import Note
from shardsmith.parsing import columns as table_columns
from shardsmith.parsing import token_ids, words
from shardsmith.parsing.rejects import RawBlock, Reject
from shardsmith.parsing.text import ENCODING_REMEDY
from shardsmith.parsing.token_ids import explain
from shardsmith.schema.batch import Batch
from shardsmith.schema.inference import InputReader, SchemaRules
from shardsmith.schema.labels import RawLabels
from shardsmith.schema.summary import InputSummary
from shardsmith.sources.pairs.lookup import ABSENT, TextLookup, TextStore
from shardsmith.sources.pairs.relations import RelationPiece
from shardsmith.store.schema import Schema
from shardsmith.tables.block import ColumnBlock

T = TypeVar("T")

SIDES = ("query", "document")

_BATCH_BYTES = 2 << 20
_NONE = np.zeros(0, np.int64)


@dataclass
class PairBlock(RawBlock):
    """Lines of relations whose ids have been looked up. Each list has an entry for the queries and the documents."""

    each: int  # pairs in a line: a triple is two
    labels: Spans | None
    ids: list[Spans]
    found: list[tuple[NDArray[np.int64], NDArray[np.int32]]]  # as `TextLookup.find` returns them


def open_texts(reader: InputReader) -> list[TextLookup]:
    return [TextLookup(store) for store in reader.rules.stores]


def join(table: ColumnBlock, columns: dict[str, Spans], lookups: list[TextLookup]) -> Iterator[PairBlock]:
    """Cuts relations into blocks whose texts fit in a batch. `columns` has the cells of `table` by role."""
    each = 2 if "negative" in columns else 1
    own = [columns["query"], columns["positive" if each == 2 else "document"]]
    if each == 2:
        both = pa.concat_arrays([columns[role].to_arrow(pa.binary()) for role in ("positive", "negative")])
        lines = np.arange(table.length)
        own = [columns["query"][lines.repeat(2)], Spans.of(both)[np.c_[lines, lines + len(lines)].ravel()]]
    found = [lookup.find(side) for lookup, side in zip(lookups, own, strict=True)]
    ends = np.cumsum(sum(np.maximum(sizes, 0).astype(np.int64) for _, sizes in found))[each - 1 :: each] // _BATCH_BYTES
    for start, stop in itertools.pairwise([0, *(np.flatnonzero(np.diff(ends)) + 1).tolist(), len(ends)]):
        pairs = slice(start * each, stop * each)
        labels = columns["label"][start:stop] if "label" in columns else None
        parts = [side[pairs] for side in own], [(numbers[pairs], sizes[pairs]) for numbers, sizes in found]
        block = PairBlock(
            each, labels, *parts, line=_from_row(start, table.line), record=_from_row(start, table.record)
        )
        if not start:
            # The table reader's remedies are options that pairs do not have.
            block.rejects = [replace(reject, remedy=None) for reject in table.rejects]
            block.skipped, block.input_bytes = table.skipped, table.input_bytes
        yield block


def _from_row(start: int, of_row: Callable[[int], T]) -> Callable[[int], T]:
    return lambda row: of_row(start + row)


class PairReader(InputReader):
    """Fetches the texts of pairs, and makes tokens of them. A fault in either pair of a triple rejects its line."""

    def convert(self, piece: RelationPiece, block: PairBlock) -> Batch:
        self._block, self._faults = block, dict[int, Reject]()
        return self._batch(block, [self._side(side) for side in range(2)], {})

    def _batch(self, block: PairBlock, sides: list[Any], columns: dict[str, pa.Array]) -> Batch:
        """Adds the texts and their ids to `columns`, and leaves out the lines that have a fault."""
        for feature, values, own in zip(cast(Any, self.schema.features), sides, block.ids, strict=False):
            columns[feature.name] = feature.pack(*values) if self.rules.tokenizer == "ids" else values
            columns[f"{feature.name}_id"] = self._checked(own, f"the {feature.name}'s id")
        kept = np.ones(len(block.ids[0]) // block.each, np.bool_)
        kept[list(self._faults)] = False
        faults = [*block.rejects, *self._faults.values()]
        rejects = [reject for reject in faults if not str(reject.record).startswith("#")]  # the others are comments
        skipped = block.skipped + len(faults) - len(rejects)
        batch = Batch.of(columns, kept.repeat(block.each), rejects, skipped)
        batch.line = lambda pair: block.line(pair // block.each)
        return batch

    def convert_texts(self, piece: Piece, texts: dict[str, Spans], line: Callable[[int], int]) -> Batch:
        """Makes tokens of texts that come without relations."""
        self._piece, self._faults = piece, {}
        self._block = PairBlock(1, None, [], [], line=line)
        columns = {}
        for name, given in texts.items():
            bounds, data = given.packed()
            spans = Spans(np.r_[data[: bounds[-1]], np.full(PADDING, 10, np.uint8)], bounds[:-1], given.sizes)
            values = self._tokens(name, None, spans) if name in SIDES else self._checked(spans, name)
            is_ids = name in SIDES and self.rules.tokenizer == "ids"
            columns[name] = cast(Any, self.schema.feature(name)).pack(*values) if is_ids else values
        kept = np.ones(len(given), np.bool_)
        kept[list(self._faults)] = False
        return Batch.of(columns, kept, list(self._faults.values()), 0)

    def _reject(self, pair: int, reason: str, value: str | None, remedy: str | None = None) -> None:
        if (row := pair // self._block.each) not in self._faults:
            path, line, record = self._piece.input.path, self._block.line(row), self._block.record(row)
            self._faults[row] = Reject(path, line, reason, None, record if value is None else value, record, remedy)

    def _checked(self, texts: Spans, what: str) -> pa.Array:
        fitted = table_columns.as_text(texts, np.ones(len(texts), np.bool_), Text(name=""))
        for pair in np.flatnonzero(False if fitted.misfits is None else fitted.misfits).tolist():
            self._reject(pair, f"{what} must be valid UTF-8", None, ENCODING_REMEDY)
        return fitted.array

    def _side(self, side: int) -> Any:
        name, own, lookup = SIDES[side], self._block.ids[side], self.kept(open_texts)[side]
        numbers, sizes = self._block.found[side]
        for pair in np.flatnonzero(sizes < 0).tolist():
            reason = f"the {name} id is not among the {('queries', 'documents')[side]}{lookup.example()}"
            reason = reason if sizes[pair] == ABSENT else f"the {name} id belongs to two different texts"
            self._reject(pair, reason, own.item(pair).decode("utf-8", "backslashreplace"))
        found = lookup.texts(numbers[sizes >= 0])
        texts = Spans(found.data, *np.zeros((2, len(sizes)), np.int32))
        texts.starts[sizes >= 0], texts.sizes[sizes >= 0] = found.starts, found.sizes
        return self._tokens(name, own, texts)

    def _tokens(self, name: str, own: Spans | None, texts: Spans) -> Any:
        if self.rules.tokenizer == "ids":
            return self._as_ids(name, own, texts)
        if self.rules.tokenizer == "none":
            return self._checked(texts, f"the {name}")
        if texts.data.max() > 127:
            self._checked(texts, f"the {name}")
        return words.split(texts, words.STANDARD)

    def _as_ids(self, name: str, own: Spans | None, texts: Spans) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        summary = self.summary
        out = np.empty((int(texts.sizes.sum()) + len(texts)) // 2 + 1, np.int32)
        bounds, faults = np.empty(len(texts) + 1, np.int32), np.empty(len(texts), np.int32)
        token_ids.parse(
            texts.data, texts.starts, texts.sizes, summary.limit or token_ids.MAX_ID + 1, _NONE, out, bounds, faults
        )
        for pair in np.flatnonzero(faults >= 0).tolist():
            at = int(faults[pair] - texts.starts[pair])
            reason, value, remedy = explain(
                texts.item(pair), at, summary.limit, self.rules.way_past_limit("--vocab-size"), "--tokenizer words"
            )
            summary.counts["beyond"] += remedy is not None
            whose = "" if own is None else " " + wording.quote(own.item(pair).decode("utf-8", "backslashreplace"))
            self._reject(pair, f"in {name}{whose}, {reason}", value, remedy)
        summary.high = max(summary.high, int(out[: bounds[-1]].max(initial=-1)))
        return bounds, out[: bounds[-1]]


class LabelledPairReader(PairReader):
    """Reads pairs for a dataset, which also has their labels."""

    def convert(self, piece: RelationPiece, block: PairBlock) -> Batch:
        self._block, self._faults = block, {}
        count, cells, split = len(block.ids[0]) // block.each, block.labels, piece.input.split
        if block.each == 2:
            labels = RawLabels.of_numbers(np.tile([1, 0], count)[:, None], self.summary)
        elif cells is None:
            labels = RawLabels.none(count)
        else:
            labels = RawLabels.of_text(cells[cells.sizes > 0], (cells.sizes > 0).astype(np.int32), self.summary)
        self.rules.labels.count(self.summary, split, np.diff(labels.bounds))
        sides = [self._side(side) for side in range(2)]
        if not self.holds():
            return Batch({}, 0)
        columns, problems = self.rules.labels.fit(labels, split, self.schema, self.summary)
        for fault in problems:
            for pair in np.flatnonzero(fault.rows).tolist():
                self._reject(pair, fault.reason, None, fault.remedy)
        return self._batch(block, sides, columns)


@dataclass(frozen=True, kw_only=True)
class PairRules(SchemaRules):
    """The tokenizer decides the form of both texts, and the relations decide the label's type."""

    reader = LabelledPairReader

    tokenizer: str
    stores: tuple[TextStore, ...]
    split_key: str | None = "query_id"

    def basis(self) -> object:
        return self.tokenizer

    def schema(self, summary: InputSummary, read_as: Spelling) -> Schema:
        size = self.size_for(summary) if self.tokenizer == "ids" else 1
        texts: list[Feature] = [
            Text(name=n) if self.tokenizer == "none" else TokensFeature.of(n, size, "head") for n in SIDES
        ]
        features = (*texts, *self.labels.features(summary), *(Text(name=f"{name}_id", role="meta") for name in SIDES))
        return Schema(
            features=features, unlabelled=self.labels.unlabelled(summary), words=SIDES * (self.tokenizer == "words")
        )

    def notes(self, summary: InputSummary, schema: Schema, pieces: object) -> list[Note]:
        sizing = self.size_notes(summary, "Ids", "--vocab-size") if self.tokenizer == "ids" else []
        return self.labels.notes(summary, schema) + sizing
