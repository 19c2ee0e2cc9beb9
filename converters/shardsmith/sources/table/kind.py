"""The table kind: picks the format of each input, cuts it into pieces and matches their columns by name."""

from collections.abc import Sequence
from typing import Any

from shardsmith import filesystems
from shardsmith.options.columns import clean
from shardsmith.options.errors import UsageError
from shardsmith.options.notes import Note
from shardsmith.options.recipe import DataOptions
from shardsmith.parsing import json_documents, names, text
from shardsmith.parsing.rows import Syntax
from shardsmith.sources import table_formats
from shardsmith.sources.base import Scan, SchemaPolicy
from shardsmith.sources.columnar import rules
from shardsmith.sources.columnar.block import ColumnPiece
from shardsmith.sources.columnar.joins import SideTable
from shardsmith.sources.files import Input, InputFinder
from shardsmith.sources.inference import InputReader, SchemaInference
from shardsmith.sources.kinds import Kind
from shardsmith.sources.table import (
    agreement,
    dataframe,
    delimited,
    json_lines,
    parquet,
    partitions,
    side_tables,
    spooling,
    streams,
)
from shardsmith.sources.table.options import Table
from shardsmith.store.scratch import Scratch

_ENDINGS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv"), "csv"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
}
_JOINED_BYTES = 512 << 20
_FOR_DELIMITED = ("columns", "header", "delimiter", "quotes", "backslash_escapes", "row_names", "skip_rows")


class TableKind(Kind):
    """Delimited text, JSON Lines, Parquet, DataFrames and streams."""

    extensions = tuple(_ENDINGS)
    remembered = (delimited.DelimitedPiece, json_lines.JsonPiece, parquet.ParquetPiece, text.TextFile, Syntax)

    def __init__(self, options: DataOptions, scratch: Scratch, notes: list[Note]) -> None:
        super().__init__(options, scratch, notes)
        self._hidden = side_tables.hidden_keys(options)
        partitioned = (source for source in options.of_kind(Table) if source.partitions)
        self._partitions = partitions.PartitionFinder(entry for source in partitioned for entry in source.paths)

    @property
    def is_one_task(self) -> bool:
        return bool(self.options.shared("lags"))

    def why_skipped(self) -> str:
        if self.options.shared("function"):
            return "The function may have dropped them."
        has_lags = self.options.shared("lags")
        return "No series is longer than its --lags." if has_lags else "They are blank rows, titles or headers."

    def list_inputs(self, finder: InputFinder) -> list[tuple[Input, Any]]:
        """Lists the inputs, without any side table that is in the same folder or matches the same glob."""
        sides = (Table(path) for path, _ in side_tables.entries(self.options))
        paths = {finder.real(input.path) for side in sides for input in InputFinder([]).files(side, self.is_data)}
        found = super().list_inputs(finder)
        return [pair for pair in found if finder.real(pair[0].path) not in paths] if paths else found

    def _with_keys(self, spec: Table) -> Table:
        """Returns a source that does not exclude the keys of the joins."""
        if not self._hidden:
            return spec
        return spec.model_copy(update={"exclude": tuple(n for n in spec.exclude if clean(n) not in self._hidden)})

    def cut(self, input: Input, spec: Table, scan: Scan) -> list[ColumnPiece]:
        spec = self._with_keys(spec)
        with filesystems.open(input.path) as raw:
            is_parquet = raw.read(5) == b"PAR1\x15"
        kind = spec.format or ("parquet" if is_parquet else _ENDINGS.get(text.ending(input.path)))
        if kind == "parquet":
            pieces = parquet.pieces(input, spec, scan)
        else:
            file = text.TextFile.detect(input.path, spec.encoding)
            if kind is None and (text.ending(input.path) == ".json" or json_documents.looks_like_json(file.head(256))):
                kind = "jsonl"
            pieces = (json_lines if kind == "jsonl" else delimited).pieces(input, file, spec, scan)
        if kind in ("parquet", "jsonl") and (unused := [n for n in _FOR_DELIMITED if getattr(spec, n) is not None]):
            flags = ", ".join(f"--{name.replace('_', '-')}" for name in unused)
            scan.notes.append(f"Ignored {flags} for Parquet and JSON Lines. Such options apply only to delimited text.")
        input.check_unchanged()
        if spec.partitions and (partition := self._partitions.partition(input.path)):
            return [piece.but(partition=partition) for piece in pieces]
        return pieces

    @staticmethod
    def read(piece: Any, reader: InputReader) -> Any:
        """Yields all rows of a piece as `ColumnBlock`s. Each block is valid only until the next one is requested."""
        size, lags = reader.rules.block_bytes, reader.rules.lags
        if joined := sum(side.table.nbytes // len(side.table) for side in reader.rules.joins):
            size = min(size, max(_JOINED_BYTES // joined, 1 << 14))  # a row can be as short as its key
        return piece.blocks(size // lags.depth + (1 << 14) if lags else size)

    def in_memory(self, spec: Table, scan: Scan) -> list[ColumnPiece]:
        if isinstance(spec.frame, streams.RowStream):
            return spooling.pieces(self._with_keys(spec), scan, self.scratch)
        return dataframe.pieces(self._with_keys(spec), scan)

    def infer_schema(
        self, pieces: list[ColumnPiece], policy: SchemaPolicy
    ) -> tuple[list[ColumnPiece], SchemaInference]:
        known = [feature.name for feature in policy.frozen.features] if policy.frozen else []
        known += [key for _, keys in side_tables.entries(self.options) for key in keys if key not in known]
        pieces, optional = agreement.align(pieces, known, self.notes), tuple[str, ...]()
        if self.options.shared("partitions"):
            pieces = partitions.align(pieces, known)
            self.notes += [] if policy.is_predicting else partitions.check(pieces, is_first=policy.is_open)
        sides: tuple[SideTable, ...] = ()
        if not policy.is_predicting:
            label, may_add = self.options.shared("label"), self.options.adds_columns
            optional = agreement.optional_columns(pieces, label, policy, may_add=may_add)
            sides = side_tables.load(self, policy)
        elif self.options.shared("join"):
            raise UsageError(
                "a preprocessor joins the side tables that the dataset was converted with. Leave out join."
            )
        inference = rules.infer(
            self.options, policy, pieces, self.read, optional=optional, joins=sides, hidden=self._hidden
        )
        self.notes += _unused_partitions(pieces, [feature.name for feature in inference.schema.features])
        return pieces, inference


def _unused_partitions(pieces: Sequence[ColumnPiece], columns: Sequence[str]) -> list[Note]:
    forms = {piece.column_names for piece in pieces}
    stored = {names.loose(name) for each in (*forms, columns) for name in each}
    folders = table_formats.partition_folders(piece.input.path for piece in pieces if not piece.partition)
    left_out = {name: folder for name, folder in folders.items() if names.loose(name) not in stored}
    return table_formats.partition_notes(left_out, "To store such a column, use --partitions.")
