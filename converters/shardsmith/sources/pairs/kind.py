"""Finds relations and their texts, and builds the tables that join them."""

import contextlib
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardsmith import filesystems
from shardsmith.discovery import files, table_formats
from shardsmith.discovery.files import Input, InputFinder
from shardsmith.discovery.pieces import Piece, Scan
from shardsmith.discovery.split_folders import MIXED_SPLITS
from shardsmith.kernels import hashing
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options import tokenizer_names
from shardsmith.options.errors import DataError, Error, UsageError
from shardsmith.options.kinds import KINDS
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.options.recipe import DataOptions
from shardsmith.options.source import Source
from shardsmith.parsing import known_formats, names, text
from shardsmith.parsing.token_ids import holds_ids
from shardsmith.schema.batch import Batch
from shardsmith.schema.inference import FixedSchema, InputReader, SchemaInference, spread
from shardsmith.schema.label_lists import split_column
from shardsmith.schema.labels import LabelRules
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.sources import kinds
from shardsmith.sources.kinds import Kind
from shardsmith.sources.pairs import new_texts, pair_reader, relations, tables
from shardsmith.sources.pairs.lookup import TextLookup, TextStore
from shardsmith.sources.pairs.options import Pairs
from shardsmith.sources.pairs.pair_reader import SIDES, PairBlock, PairRules
from shardsmith.sources.pairs.relations import RelationPiece
from shardsmith.sources.pairs.texts import LINE_ENDINGS, TextCollection
from shardsmith.store.schema import Schema
from shardsmith.tables import block, table_files

_RELATION_CELLS = 6  # as in a TREC run
_ID_BYTES = 100

_building = threading.Lock()


class _StoredTexts:
    """One collection, whose table is built when it is first needed."""

    def __init__(self, collection: TextCollection, table: TextStore, notes: list[Note]) -> None:
        self.table, self._collection, self._notes = table, collection, notes
        self._is_built = False
        self._before = self._state()
        # Files with many texts are known by content. For a file each, that would take as long as converting.
        self.digest = files.digest(collection.line_files) + (ascii(self._before) if collection.text_files else "")
        self.digest += "" if collection.quotes is None else f"quotes={collection.quotes}"
        count = len(collection.text_files) + sum(map(_estimate_lines, collection.line_files))
        self.mean_size = self._before[0] // max(count, 1)

    def __getstate__(self) -> dict[str, Any]:
        """A scan on a cluster needs the table once it is built, and not the list of files."""
        return {name: getattr(self, name) for name in ("table", "mean_size", "_is_built")}

    def _state(self) -> tuple[int, int]:
        return Input.of_all("", None, self._collection.paths)[2:4]

    def lookup(self) -> TextLookup:
        with _building:
            if not self._is_built:
                self.table.write(self._collection.parts(self._notes))
                if self._state() != self._before:
                    raise Input(self._collection.paths[0], None, 0).changed()
                self._is_built = True
        return TextLookup(self.table)


def _estimate_lines(path: str) -> int:
    contents = known_formats.examine(path)
    head = contents.head if contents.is_binary else text.raw_head(path, 1 << 16)
    return filesystems.size(path) * max(head.count(b"\n"), 1) // max(len(head), 1)


class PairsKind(Kind):
    """Relations between queries and documents, joined to the texts of both."""

    extensions = (".txt", ".tsv", ".csv", ".qrels", ".trec")
    remembered = (RelationPiece, *table_files.PIECE_CLASSES)

    _texts: Sequence[_StoredTexts] = ()  # the queries and the documents

    def _find_texts(self) -> set[str]:
        """Finds the queries and the documents, and returns the real paths of their files."""
        finder = InputFinder(self.notes)  # which fails if some are gone
        specs = self.options.of_kind(Pairs)
        collections = [self._collection(specs, option, finder) for option in ("queries", "documents")]
        if not self._texts:
            built = {
                each: _StoredTexts(each, TextStore.at(self.scratch), self.notes) for each in dict.fromkeys(collections)
            }
            self._texts = [built[each] for each in collections]
        return set(finder.checked([path for each in dict.fromkeys(collections) for path in each.paths]))

    def list_inputs(self, finder: InputFinder) -> list[tuple[Input, Any]]:
        specs, own = self.options.of_kind(Pairs), self._find_texts()
        found = ((input, spec) for spec in specs for input in finder.files(spec, self.is_data))
        kept: list[tuple[Input, Any]] = finder.in_order(pair for pair in found if finder.real(pair[0].path) not in own)
        partitions = table_formats.partition_folders(input.path for input, _ in kept)
        self.notes += table_formats.partition_notes(partitions, "Pairs store only their texts, ids and label.")
        return kept

    def _collection(self, specs: Sequence[Pairs], option: str, finder: InputFinder) -> TextCollection:
        """Returns the queries or the documents. All sources share them, so an id means the same in each source."""
        line_files: dict[str, None] = {}
        text_files: dict[str, None] = {}
        for spec in specs:
            for match in finder.matches(spec, getattr(spec, option)):
                if not (paths := sorted(finder.walk(match.path)) if match.is_folder else [match.path]):
                    raise DataError(f"{shown(match.path)}: there are no texts in it. Check --{option}.")
                for path in paths:
                    (text_files if match.is_folder and not _has_lines(path) else line_files)[path] = None
        quotes = next((spec.quotes for spec in specs if spec.quotes is not None), None)
        return TextCollection(tuple(line_files), tuple(text_files), specs[0].encoding, quotes)

    def _lookups(self) -> tuple[TextLookup, TextLookup]:
        return self._texts[0].lookup(), self._texts[1].lookup()

    def prepare(self) -> None:
        self._lookups()

    def cut(self, input: Input, spec: Pairs, scan: Scan) -> list[RelationPiece]:
        # Rounded, so that a few more texts do not move the cuts.
        size = 1 << (sum(each.mean_size for each in self._texts) // 3).bit_length()
        return relations.pieces(input, spec, scan, self._lookups, size)

    @staticmethod
    def read(piece: RelationPiece, reader: InputReader) -> Iterator[PairBlock]:
        for table, columns in piece.relations(1 << 18):
            yield from pair_reader.join(table, columns, reader.kept(pair_reader.open_texts))

    def infer_schema(
        self, pieces: list[RelationPiece], policy: SchemaPolicy
    ) -> tuple[list[RelationPiece], SchemaInference]:
        digest = hashing.digest([each.digest for each in self._texts])
        pieces = [piece.replace(texts=digest) for piece in pieces]
        self.notes += _ignored_splits(pieces)
        rules = self._rules(policy, (self._texts[0].table, self._texts[1].table))
        if policy.is_open:
            self.prepare()
        return pieces, SchemaInference.sample(spread(pieces, 4 * policy.is_open), rules, rules.labels.presumed(pieces))

    def apply_schema(self, pieces: list[RelationPiece], schema: Schema) -> tuple[list[RelationPiece], FixedSchema]:
        rules = self._rules(SchemaPolicy(schema), (self._texts[0].table, self._texts[1].table))
        return pieces, FixedSchema(schema, rules, pair_reader.PairReader)

    def parse_texts(self, texts: dict[str, Spans], schema: Schema) -> Batch:
        reader = pair_reader.PairReader(schema, self._rules(SchemaPolicy(schema), ()))
        return reader.convert_texts(Piece(input=Input("", None, 0)), texts, lambda row: row + 1)

    def for_texts(self, source: Source, schema: Schema, wanted: Sequence[str], *, is_certain: bool) -> Kind | None:
        if isinstance(source, Pairs):
            rows = self._rows_of_texts(source, [side for side in SIDES if side in wanted], is_certain)
        else:
            rows = kinds.of(DataOptions(sources=[source]), self.scratch, self.notes)
        return rows and new_texts.TextRowsKind(rows, self._rules(SchemaPolicy(schema), ()), wanted)

    def _rows_of_texts(self, spec: Pairs, sides: Sequence[str], is_certain: bool) -> Kind | None:
        """Tells a table of texts, a collection and relations apart by the first file. Returns None for relations."""
        collection = self._collection([spec], "paths", InputFinder([]))
        table = KINDS["table"](spec.paths, encoding=spec.encoding, quotes=spec.quotes)
        rows = new_texts.first_cells(table, collection.paths[0], sides)
        if rows and (is_certain or (new_texts.are_sentences(rows) and not self._name_ids(rows))):
            return kinds.of(DataOptions(sources=[table]), self.scratch, self.notes)
        if len(sides) != 1:
            return None
        if is_certain or self._is_collection(collection):
            return new_texts.CollectionKind(self, collection, sides[0])
        return None

    def _is_collection(self, collection: TextCollection) -> bool:
        with contextlib.suppress(Error):  # a machine that only predicts need not have the dataset's texts
            if os.path.realpath(collection.paths[0]) in self._find_texts():
                return True
        rows = new_texts.first_words(collection)
        return bool(rows) and not self._name_ids(rows)

    def _name_ids(self, rows: Sequence[Sequence[bytes]]) -> bool:
        """Whether most rows are as short as relations, and have a word that is the id of a query or a document."""
        short = [row for row in rows if 0 < len(row) <= _RELATION_CELLS and max(map(len, row)) <= _ID_BYTES]
        if 2 * len(short) < len(rows):
            return False
        try:
            self._find_texts()
        except Error:
            return False
        lookups = self._lookups()
        known = [row for row in short if any((each.find(Spans.of_bytes(row))[0] >= 0).any() for each in lookups)]
        return 2 * len(known) >= len(rows)

    def _rules(self, policy: SchemaPolicy, stores: tuple[TextStore, ...]) -> PairRules:
        old = policy.frozen.features[0] if policy.frozen else None
        tokenizer = self.options.shared("tokenizer") or self._detect(policy)
        for option, allowed in (("min_count", ("words",)), ("vocab_size", ("words", "ids"))):
            if self.options.shared(option) and tokenizer not in allowed:
                raise UsageError(
                    f"--{option.replace('_', '-')} has no effect with --tokenizer {tokenizer}. Remove one of them."
                )
        return PairRules(
            read=self.read,
            size=self.options.shared("vocab_size") if tokenizer == "ids" else None,
            frozen_size=old.id_count if old and tokenizer == "ids" else None,
            tokenizer="none" if tokenizer_names.is_pretrained(tokenizer) else tokenizer,  # a transform applies it
            labels=LabelRules.of(self.options, policy, taken=(*SIDES, *(f"{side}_id" for side in SIDES))),
            stores=stores,
        )

    def _detect(self, policy: SchemaPolicy) -> str:
        if policy.frozen:
            return "words" if policy.frozen.words or policy.frozen.features[0].is_text else "ids"
        are_ids = all(holds_ids(b"\n" + b" ".join(_some(each))) is not False for each in self._lookups())
        self.notes.append(
            f"The texts are read as {'token ids' if are_ids else 'words'}. To change that, use --tokenizer."
        )
        return "ids" if are_ids else "words"


def _ignored_splits(pieces: Sequence[RelationPiece]) -> Iterator[Doubt]:
    values: dict[tuple[str, str], set[bytes]] = {}  # by path and column
    for piece in (piece for piece in pieces if not piece.input.split):
        for name in (
            name for role, name in piece.roles if role == "_" and names.loose(name) in split_column.COLUMN_NAMES
        ):
            seen = values.setdefault((piece.input.path, name), set())
            for found in piece.table.blocks(block.BLOCK_BYTES):
                cells = tables.cells(found, name, piece.input.path).to_arrow(pa.binary())
                seen.update(cells.unique()[:100].to_pylist())
    for (path, name), seen in values.items():
        if len(seen) > 1 and split_column.may_give_splits(names.loose(name), [each.decode("latin-1") for each in seen]):
            cause = f"{shown(path)}: the column {wording.quote(name)} gives splits, but pairs do not read it."
            yield Doubt(MIXED_SPLITS, cause, "Save each split in a file of its own, such as train.tsv and test.tsv.")


def _has_lines(path: str) -> bool:
    return "." in path[-12:] and text.ending(path) in LINE_ENDINGS


def _some(lookup: TextLookup) -> Iterator[bytes]:
    texts = lookup.texts(np.unique(np.linspace(0, len(lookup) - 1, min(len(lookup), 64)).astype(np.int64)))
    return (texts.item(i)[:1000] for i in range(len(texts)))
