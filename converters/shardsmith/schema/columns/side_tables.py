"""Reads the side tables that `--join` names. Each gets its types from all of its own cells, as any table does."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from shardsmith.discovery.files import Input, InputFinder
from shardsmith.discovery.pieces import Scan
from shardsmith.features.base import Feature
from shardsmith.features.scalars import SCALARS
from shardsmith.features.text import Text
from shardsmith.kernels import arrays, hashing
from shardsmith.messages import wording
from shardsmith.options.columns import Spelling, clean, matches
from shardsmith.options.errors import DataError, UsageError
from shardsmith.options.joins import join_parts
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.options.recipe import DataOptions
from shardsmith.options.table_source import TableSource
from shardsmith.parsing import columns, names, typed
from shardsmith.parsing.columns import ColumnTarget
from shardsmith.parsing.tally import CellTally
from shardsmith.parsing.text import EncodingError
from shardsmith.parsing.typed import UntypedText
from shardsmith.schema.columns import agreement, column_reader, joins, rules
from shardsmith.schema.columns.joins import SideTable
from shardsmith.schema.inference import FixedSchema, SchemaInference
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.schema.summary import InputSummary
from shardsmith.store.manifest import StoredJoin
from shardsmith.store.schema import Schema
from shardsmith.store.scratch import Scratch
from shardsmith.tables import block, partitions, table_files
from shardsmith.tables.block import ColumnBlock, ColumnPiece

MAX_BYTES = 500_000_000  # both of the files after decompression, and of the columns in memory
MAX_ROWS = 10_000_000

_PIECE_BYTES = 1 << 30
_SPELLING_ROUNDS = 3
_CAVEAT = "Options that say how a file is written, such as --delimiter, do not apply to a side table."


def entries(options: DataOptions) -> list[tuple[str, tuple[str, ...]]]:
    """Returns the path and the key columns of each side table."""
    return [*map(join_parts, options.shared("join") or ())]


def hidden_keys(options: DataOptions) -> frozenset[str]:
    """Returns the keys that `--exclude` names. They must be read for the join, and are left out after it."""
    keys, patterns = [key for _, keys in entries(options) for key in keys], options.merged("exclude")
    for key in keys:
        if globs := [pattern for pattern in patterns if matches(key, pattern) and clean(pattern) != key]:
            raise UsageError(
                f"--exclude: the glob {wording.quote(globs[0])} matches {wording.quote(key)}, which --join needs. "
                "Narrow the glob. To join on a key without storing it, exclude it by its name."
            )
    return frozenset(keys) & set(map(clean, patterns))


def load(
    options: DataOptions, scratch: Scratch, notes: list[Note], policy: SchemaPolicy, inputs: Sequence[ColumnPiece]
) -> tuple[SideTable, ...]:
    """Returns the side tables of a kind's options, and refuses those that do not fit the published schema."""
    wanted, sides = entries(options), list[SideTable]()
    frozen = policy.frozen.joins if policy.frozen and not policy.is_open else None
    if frozen is not None and [keys for _, keys in wanted] != [each.keys for each in frozen]:
        both = [each.keys for each in frozen], [keys for _, keys in wanted]
        was, now = ("; ".join(map(",".join, each)) or "nothing" for each in both)
        raise UsageError(
            f"--join: the dataset joins on {wording.printable(was)}, and this run on {wording.printable(now)}. Give "
            "the same keys in the same order, or use --rebuild to convert all of it again."
        )
    for number, (path, keys) in enumerate(wanted):
        # pandas numbers the rows of every table, and a dataset needs those of one at most.
        taken = {name for each in {piece.names or () for piece in inputs} for name in each}
        taken.update(name for side in sides for name in side.stored.columns)
        repeated = tuple(name for name in sorted(taken) if names.ROW_NUMBERS.fullmatch(name) and name not in keys)
        side = _SideTableReader(options, scratch, notes, path, keys, repeated, policy.frozen).read()
        for other in sides:
            if shared := [name for name in side.stored.columns if name in other.stored.columns]:
                raise joins.clash(other, shared[0], path)
        if frozen:
            _check_columns(side, frozen[number].columns, options.adds_columns)
        sides.append(side)
    return tuple(sides)


def _check_columns(side: SideTable, published: Sequence[str], may_add: bool) -> None:
    if lost := [name for name in published if name not in side.stored.columns]:
        raise DataError(
            f"{shown(side.place)} no longer has {wording.listing(lost)}, which the dataset took from it. Restore the "
            "side table, or use --rebuild to drop such columns."
        )
    if not may_add and (gained := [name for name in side.stored.columns if name not in published]):
        raise DataError(
            f"{shown(side.place)} has {wording.listing(gained)}, which the dataset does not have. Use --add-columns "
            "or --rebuild to add such columns, or take them out of the side table."
        )


def _blocks(piece: Any, _: object) -> Iterator[ColumnBlock]:
    return piece.blocks(block.BLOCK_BYTES)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class _SideTableReader:
    """Reads one side table twice: to find its types, and then to keep its values."""

    options: DataOptions
    scratch: Scratch
    notes: list[Note]
    path: str
    keys: tuple[str, ...]
    left_out: tuple[str, ...]  # columns, beside those in --exclude
    frozen: Schema | None

    def read(self) -> SideTable:
        notes: list[Note] = []
        pieces = self._pieces(notes)
        found = self._infer(pieces)
        schema, declared = found.schema, tuple(key for key in self.keys if found.rules.declared(key))  # type: ignore[attr-defined]
        for key in self.keys:
            if (feature := schema.feature(key)) is None or feature.is_list:
                choices = wording.choices(key, [each.name for each in schema.features if not each.is_list])
                raise UsageError(
                    f"--join: {shown(self.path)} has no column {wording.quote(key)} to use as a key. {choices} "
                    "The key must have the same name in both tables."
                )
        others = [feature for feature in schema.features if feature.name not in self.keys]
        notes += found.rules.notes(found.prior, schema, pieces)

        # Keys are read as text first, so that one which does not fit their type is not rejected.
        texts = [f if f.is_string else Text(name=f.name) for f in map(schema.feature, self.keys) if f]
        as_read = schema.model_copy(update={"features": (*texts, *others)})
        final = column_reader.fixed_schema(self.options, as_read, pieces, _blocks, lags=None)
        values = self._values(final, pieces)
        for feature in (feature for feature in schema.features if feature.name in self.keys):
            values[feature.name] = _typed_key(values[feature.name], feature, schema.spelling, feature.name in declared)
        rows = np.flatnonzero(np.logical_and.reduce([arrays.present(values[key]) for key in self.keys]))
        if not len(rows):
            raise DataError(f"--join: {shown(self.path)} has no row with a key. Check the file and the key.")
        if keyless := len(values[self.keys[0]]) - len(rows):
            notes.append(f"Left out {wording.count(keyless, 'row')} without a key.")
            values = {name: column.take(arrays.from_ints(rows)) for name, column in values.items()}

        hidden = hidden_keys(self.options)
        features = tuple(feature for feature in others if feature.name not in hidden)
        stored = StoredJoin(
            keys=self.keys,
            declared=declared,
            columns=tuple(feature.name for feature in features),
            date_order=schema.spelling.date_order,
            digest=hashing.digest([(piece.digest, piece.names) for piece in pieces]),
        )
        table = pa.Table.from_arrays(list(values.values()), names=list(values))
        excluded = tuple(sorted(found.prior.excluded | {f.name for f in others if f.name in hidden}))
        side = SideTable(stored, table, features, excluded, self.path, joins.share(table, self.scratch))
        self._check_distinct(side, lambda row: self._place(final, pieces, int(rows[row])))
        prefix = f"In {shown(self.path)}: "
        self.notes.extend(
            replace(note, cause=prefix + note.cause) if isinstance(note, Doubt) else prefix + note for note in notes
        )
        return side

    def _pieces(self, notes: list[Note]) -> list[ColumnPiece]:
        """Cuts the files. Their format is detected separately, so options such as `--delimiter` do not apply."""
        options, finder = self.options, InputFinder(notes)
        hidden = hidden_keys(options)
        exclude = (*(name for name in options.merged("exclude") if clean(name) not in hidden), *self.left_out)
        # A key is named, so there must be a header.
        encoding = next(source.encodings for source in options.sources if getattr(source, "join", None))
        spec = TableSource(self.path, exclude=exclude, null=options.merged("null"), header=True, encoding=encoding)
        has_old_rules = bool(self.frozen and self.frozen.has_old_rules)
        inputs, passed = list(table_files.inputs(finder, spec, has_old_rules=has_old_rules)), 0
        finder.checked([input.path for input in inputs])

        def report(size: int) -> None:
            nonlocal passed
            self._check_size(0, passed := passed + size)

        self._check_size(0, sum(input.size for input in inputs))
        pieces: list[Any] = []
        for input in inputs:
            pieces += self._cut(input, spec, Scan(_PIECE_BYTES, report), notes)
        if not pieces:
            raise DataError(f"--join: {shown(self.path)} is empty. Check the path.")
        pieces = partitions.align(agreement.align(pieces, self.keys, notes), self.keys)
        agreement.optional_columns(pieces, None, SchemaPolicy(), may_add=self.options.adds_columns)
        return pieces

    def _cut(self, input: Input, spec: TableSource, scan: Scan, notes: list[Note]) -> list[ColumnPiece]:
        """Only the partition folders below the table's path count, since one above it only names a snapshot."""
        try:
            pieces = table_files.cut(input, spec, scan, implied=["header"])
        except EncodingError:
            raise
        except DataError as error:
            raise DataError(f"{error} {_CAVEAT}") from None
        notes += [
            replace(note, fix=f"{note.fix} {_CAVEAT}") if isinstance(note, Doubt) else note for note in scan.notes
        ]
        is_off = any(getattr(source, "partitions", None) is False for source in self.options.sources)
        if is_off or (self.frozen and self.frozen.has_old_rules):
            return pieces
        partition = partitions.PartitionFinder([self.path]).partition(input.path, "none")
        return [piece.replace(partition=partition) for piece in pieces]

    def _check_size(self, rows: int, size: int) -> None:
        if rows > MAX_ROWS or size > MAX_BYTES:
            raise DataError(
                f"--join: {shown(self.path)} is past the limit of {MAX_ROWS:,} rows or {wording.size(MAX_BYTES)} for a "
                "side table, which is held in memory. Make it smaller, or join the tables before you convert them."
            )

    def _infer(self, pieces: list[ColumnPiece]) -> SchemaInference:
        """Infers the types. A column that the dataset already has keeps its type, unless it is a key."""
        kept = self.frozen and Schema(
            features=tuple(feature for feature in self.frozen.features if feature.name not in self.keys),
            has_old_rules=self.frozen.has_old_rules,
        )
        rows = 0

        def counted(piece: ColumnPiece, reader: object) -> Iterator[ColumnBlock]:
            nonlocal rows
            for found in _blocks(piece, reader):
                self._check_size(rows := rows + found.length, 0)
                yield found

        own = replace(
            rules.of(self.options, SchemaPolicy(kept, rebuild=True), pieces, counted), lags=None, split_time=None
        )
        inference = SchemaInference(Schema(features=(), spelling=own.spelling), own, InputSummary())
        for _ in range(_SPELLING_ROUNDS):
            reader, rows = inference.reading(), 0
            reader.refuted = True  # only its summary is wanted
            for _batch in reader.batches(pieces):
                pass
            if (inference := inference.revise([reader.report()])).is_final:
                break
        return inference

    def _values(self, fixed: FixedSchema, pieces: list[ColumnPiece]) -> dict[str, pa.Array]:
        parts, size = [], 0
        for batch in fixed.reading().batches(pieces):
            if batch.rejects:
                raise DataError(f"--join: {batch.rejects[0].message(is_allowed=True)} {_CAVEAT}")
            if batch.length:  # a copy, because a block's buffers are used again
                parts.append({name: pa.concat_arrays([column]) for name, column in batch.columns.items()})
                self._check_size(0, size := size + sum(column.nbytes for column in parts[-1].values()))
        if not parts:
            raise DataError(f"--join: {shown(self.path)} has no rows. Check the file.")
        return {name: pa.concat_arrays([part.pop(name) for part in parts]) for name in list(parts[0])}

    def _check_distinct(self, side: SideTable, place: Callable[[int], str]) -> None:
        numbers = side.index.numbers
        if (is_repeat := numbers != np.arange(len(numbers))).any():
            row = int(is_repeat.argmax())
            key = wording.quote(", ".join(typed.cell_text(side.table[name].chunk(0), row) for name in self.keys))
            key = key if hidden_keys(self.options).isdisjoint(self.keys) else "the same"
            raise DataError(
                f"{place(row)}: the key {wording.listing(self.keys)} is {key} here and in "
                f"{place(int(numbers[row]))}. A side table cannot have duplicate keys. Remove one of the rows, or "
                "join on several columns, as in --join FILE=A,B."
            )

    def _place(self, fixed: FixedSchema, pieces: list[ColumnPiece], row: int) -> str:
        for batch in fixed.reading().batches(pieces):
            if row < batch.length and batch.line:
                return f"{shown(pieces[batch.piece].input.path)}:{batch.line(row)}"
            row -= batch.length
        return shown(self.path)


def _typed_key(texts: pa.Array, feature: Feature, spelling: Spelling, is_declared: bool) -> pa.Array:
    """Gives keys the type that was found for them, unless one does not fit. Numbers must not be rounded to float32."""
    if feature.is_string or feature.has_classes:
        return texts
    wide = SCALARS["float64"](name=feature.name) if feature.dtype.kind == "f" else feature
    fitted = columns.convert(
        UntypedText(texts), ColumnTarget(wide, spelling, is_declared, (), "", False), CellTally(), str
    )
    return texts if fitted.misfits is not None and fitted.misfits.any() else fitted.array
