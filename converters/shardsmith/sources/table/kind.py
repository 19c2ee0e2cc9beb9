"""The table kind: picks the format of each input, cuts it into pieces and matches their columns by name."""

import functools
from collections.abc import Iterator
from typing import Any

from shardsmith.discovery import split_names
from shardsmith.discovery.files import Input, InputFinder
from shardsmith.discovery.pieces import Scan
from shardsmith.options.columns import clean
from shardsmith.options.errors import UsageError
from shardsmith.options.notes import Note
from shardsmith.options.recipe import DataOptions
from shardsmith.schema.columns import agreement, column_reader, joins, reading_rules, rules, side_tables
from shardsmith.schema.inference import FixedSchema, InputReader, SchemaInference
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.sources.kinds import Kind
from shardsmith.sources.table.options import Table
from shardsmith.store.schema import Schema
from shardsmith.store.scratch import Scratch
from shardsmith.tables import dataframe, partitions, stream, table_files
from shardsmith.tables.block import ColumnBlock, ColumnPiece
from shardsmith.values import streams


class TableKind(Kind):
    """Files in any format that the table reader knows, DataFrames and streams."""

    remembered = table_files.PIECE_CLASSES
    can_read_ahead = True

    def __init__(self, options: DataOptions, scratch: Scratch, notes: list[Note]) -> None:
        super().__init__(options, scratch, notes)
        self._hidden = side_tables.hidden_keys(options)
        partitioned = (source for source in options.of_kind(Table) if source.partitions is not False)
        self._partitions = partitions.PartitionFinder(entry for source in partitioned for entry in source.paths)

    def why_skipped(self) -> str:
        if self.options.shared("function"):
            return "The function may have dropped them."
        has_lags = self.options.shared("lags")
        return (
            "No series is longer than its --lags and --horizon. See --min-lags."
            if has_lags
            else "They are blank rows, titles or headers."
        )

    def list_inputs(self, finder: InputFinder) -> list[tuple[Input, Any]]:
        """Lists the inputs, without any side table that is in the same folder or matches the same glob."""
        files_of = functools.partial(table_files.inputs, has_old_rules=finder.has_old_rules)
        sides = (Table(path) for path, _ in side_tables.entries(self.options))
        paths = {finder.real(input.path) for side in sides for input in files_of(InputFinder([]), side)}
        specs = self.options.of_kind(Table)
        return finder.in_order((input, spec) for spec in specs for input in files_of(finder, spec, paths))

    def _with_keys(self, spec: Table) -> Table:
        """Returns a source that does not exclude the keys of the joins."""
        if not self._hidden:
            return spec
        return spec.model_copy(update={"exclude": tuple(n for n in spec.exclude if clean(n) not in self._hidden)})

    def cut(self, input: Input, spec: Table, scan: Scan) -> list[ColumnPiece]:
        spec = self._with_keys(spec)
        pieces = table_files.cut(input, spec, scan)
        if spec.partitions is False:
            return pieces
        partition = self._partitions.partition(input.path, "nearest" if spec.partitions else "adjacent")
        if not spec.partitions:
            partition = partitions.without_split(partition, input.split or split_names.TRAIN, self.options.split_by)
        return [piece.replace(partition=partition) for piece in pieces] if partition else pieces

    @staticmethod
    def read(piece: Any, reader: InputReader) -> Iterator[ColumnBlock]:
        """Yields all rows of a piece as `ColumnBlock`s. Each block is valid only until the next one is requested."""
        size, lags = reader.rules.block_bytes, reader.rules.lags
        for block in piece.blocks(size // lags.depth + (1 << 14) if lags else size):
            yield from joins.bounded(reader.rules.joins, piece, block, reader.schema.spelling)

    def in_memory(self, spec: Table, scan: Scan) -> list[ColumnPiece]:
        frame = spec.frame.frame if isinstance(spec.frame, streams.RowStream) else spec.frame
        if frame is None:
            return stream.pieces(self._with_keys(spec), scan, self.scratch)
        return dataframe.pieces(frame, self._with_keys(spec), scan)

    def infer_schema(
        self, pieces: list[ColumnPiece], policy: SchemaPolicy
    ) -> tuple[list[ColumnPiece], SchemaInference]:
        known = [feature.name for feature in policy.frozen.features] if policy.frozen else []
        known += [key for _, keys in side_tables.entries(self.options) for key in keys if key not in known]
        pieces = self._with_partitions(agreement.align(pieces, known, self.notes), known, policy.frozen)
        are_asked_for = bool(self.options.shared("partitions"))
        if are_asked_for or any(piece.partition for piece in pieces):
            self.notes += partitions.check(pieces, are_required=are_asked_for and policy.is_open)
        label, may_add = self.options.shared("label"), self.options.adds_columns
        optional = agreement.optional_columns(pieces, label, policy, may_add=may_add)
        sides = side_tables.load(self.options, self.scratch, self.notes, policy, pieces)
        inference = rules.infer(
            self.options, policy, pieces, self.read, optional=optional, joins=sides, hidden=self._hidden
        )
        is_intended = bool(policy.frozen) or any(source.partitions is False for source in self.options.of_kind(Table))
        stored = [feature.name for feature in inference.schema.features]
        self.notes += partitions.left_out(pieces, stored, is_intended=is_intended)
        return pieces, inference

    def apply_schema(self, pieces: list[ColumnPiece], schema: Schema) -> tuple[list[ColumnPiece], FixedSchema]:
        if self.options.shared("join"):
            raise UsageError(
                "a preprocessor joins the side tables that the dataset was converted with. Leave out join."
            )
        known = [feature.name for feature in schema.features]
        known += [key for join in schema.joins for key in join.keys if key not in known]
        pieces = self._with_partitions(agreement.align(pieces, known, self.notes), known, schema)
        return pieces, column_reader.fixed_schema(self.options, schema, pieces, self.read)

    def _with_partitions(self, pieces: list[ColumnPiece], known: list[str], frozen: Schema | None) -> list[ColumnPiece]:
        """Without `--partitions`, folders add no column to an older dataset or to the schema of another."""
        if not self.options.shared("partitions"):
            if frozen and frozen.has_old_rules:
                return partitions.only(pieces, ())
            if reading_rules.has_donor(self.options):
                pieces = partitions.only(pieces, known)
        return partitions.align(pieces, known) if any(piece.partition for piece in pieces) else pieces
