"""Reads texts that come to a preprocessor without relations: a table of queries and documents, or one side alone."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shardsmith.discovery.files import Input, InputFinder
from shardsmith.discovery.pieces import Piece, Scan
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.errors import DataError, Error
from shardsmith.options.notes import Note
from shardsmith.parsing import names
from shardsmith.schema.batch import Batch
from shardsmith.schema.inference import FixedSchema, InputReader
from shardsmith.sources.kinds import Kind
from shardsmith.sources.pairs import tables, texts
from shardsmith.sources.pairs.pair_reader import PairReader, PairRules
from shardsmith.sources.pairs.texts import TextCollection
from shardsmith.store.schema import Schema
from shardsmith.tables import block, table_files
from shardsmith.tables.block import ColumnBlock, ColumnPiece

_FILES_IN_PIECE = 1000
_SAMPLE_ROWS = 50


class TextRowsKind(Kind):
    """The rows that another kind reads, with a text in the column of each feature that the model takes."""

    def __init__(self, rows: Kind, rules: PairRules, wanted: Sequence[str]) -> None:
        super().__init__(rows.options, rows.scratch, rows.notes)
        self._rows, self._rules, self._wanted = rows, rules, wanted

    def list_inputs(self, finder: InputFinder) -> list[tuple[Input, Any]]:
        return self._rows.list_inputs(finder)

    def cut(self, input: Input, source: Any, scan: Scan) -> Sequence[Piece]:
        return self._rows.cut(input, source, scan)

    def in_memory(self, source: Any, scan: Scan) -> Sequence[Piece]:
        return self._rows.in_memory(source, scan)

    def read(self, piece: ColumnPiece, reader: InputReader) -> Iterator["_TextBlock"]:
        for found in piece.blocks(block.BLOCK_BYTES // 4):
            if found.length or found.rejects:
                own = {name: self._cells(found, name, piece) for name in self._wanted} if found.length else {}
                yield _TextBlock(**vars(found), texts=own)

    def apply_schema(self, pieces: list[Any], schema: Schema) -> tuple[list[Any], FixedSchema]:
        return pieces, FixedSchema(schema, replace(self._rules, read=self.read), _TextReader)

    def _cells(self, found: ColumnBlock, name: str, piece: ColumnPiece) -> Spans:
        if (column := texts.first_named([name], found.columns)) is None:
            raise DataError(
                f"{piece.place} lacks the column {wording.quote(name)}, which the model needs. It has "
                f"{wording.listing(list(found.columns))}."
            )
        return tables.cells(found, column, piece.input.path)


@dataclass(kw_only=True)
class _TextBlock(ColumnBlock):
    texts: dict[str, Spans]  # by feature


class _TextReader(PairReader):
    """Makes tokens of the texts in each row."""

    def convert(self, piece: Any, block: Any) -> Batch:
        if block.rejects:
            return Batch({}, 0, block.rejects)
        for name in block.texts:
            self.summary.column(name)
        return self.convert_texts(piece, block.texts, block.line)


class CollectionKind(Kind):
    """The queries or the documents alone, as rows with an id and a text."""

    def __init__(self, pairs: Kind, collection: TextCollection, side: str) -> None:
        super().__init__(pairs.options, pairs.scratch, pairs.notes)
        self._collection, self._side = collection, side

    def list_inputs(self, finder: InputFinder) -> list[tuple[Input, Any]]:
        """An input is a file of lines, or the first of some files that are one text each."""
        whole, singles = self._collection, self._collection.text_files
        parts = [replace(whole, line_files=(path,), text_files=()) for path in whole.line_files]
        for start in range(0, len(singles), _FILES_IN_PIECE):
            parts.append(replace(whole, line_files=(), text_files=singles[start : start + _FILES_IN_PIECE]))
        return [(Input.of(part.paths[0], None), part) for part in parts]

    def cut(self, input: Input, source: TextCollection, scan: Scan) -> list["_CollectionPiece"]:
        size = input.size * len(source.paths)
        piece = _CollectionPiece(input=input, exclude=(), collection=source, side=self._side, notes=self.notes)
        return [piece.replace(estimated_bytes=size)]


@dataclass(frozen=True, kw_only=True)
class _CollectionPiece(ColumnPiece):
    collection: TextCollection
    side: str
    notes: list[Note]

    def blocks(self, size: int) -> Iterator[ColumnBlock]:
        for number, part in enumerate(self.collection.parts(self.notes)):
            start = 0 if number or part.path else _rows_of_header(part)
            ids = part.ids[start:]
            yield ColumnBlock(
                {f"{self.side}_id": ids, "id": ids, self.side: part.texts[start:]},
                len(ids),
                line=lambda row, part=part, start=start: part.line(row + start),  # type: ignore[misc]
                path=part.path,
            )


def _rows_of_header(part: texts.Part) -> int:
    """Returns the number of rows down to the header, if there is one. In a conversion no relation names them."""
    for row in range(min(len(part.ids), texts.HEADER_ROWS)):
        id_name, others = (column.item(row).decode("utf-8", "replace") for column in (part.ids, part.texts))
        if names.loose(id_name).endswith("id") and texts.first_named(texts.TEXT_KEYS, others.split()[:8]):
            return row + 1
    return 0


def first_cells(table: Any, path: str, sides: Sequence[str]) -> list[list[bytes]]:
    """Returns the first rows of the columns that are named after `sides`, if the file is a table that has them."""
    with contextlib.suppress(Error):
        scan = Scan(1 << 30, lambda _: None, text_limit=block.SAMPLE_BYTES)
        for piece in table_files.cut(Input.of(path, None), table, scan)[:1]:
            for found in (found for found in piece.blocks(block.SAMPLE_BYTES) if found.length):
                named = [texts.first_named([side], found.columns) for side in sides]
                if not (named and all(named)):
                    break
                columns = [tables.cells(found, name, path) for name in filter(None, named)]
                return [[column.item(row) for column in columns] for row in range(min(found.length, _SAMPLE_ROWS))]
    return []


def are_sentences(rows: Sequence[Sequence[bytes]]) -> bool:
    """Whether most rows have a cell with several words, or in a script that may not separate its words."""
    return 2 * sum(any(b" " in cell.strip() or not cell.isascii() for cell in row) for row in rows) >= len(rows)


def first_words(collection: TextCollection) -> list[list[bytes]]:
    """Returns the words in the first line of each of the first texts, or nothing if the files are no collection."""
    with contextlib.suppress(Error):
        for part in collection.parts([]):
            lines = (part.texts.item(row).partition(b"\n")[0] for row in range(min(len(part.ids), _SAMPLE_ROWS)))
            return [line.replace(b",", b" ").split() for line in lines]
    return []
