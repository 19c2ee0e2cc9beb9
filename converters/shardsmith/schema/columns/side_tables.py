"""Reads the side tables that `--join` names. Each gets its types from all of its own cells, as any table does."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from shardsmith.discovery.files import InputFinder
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
from shardsmith.schema.columns import agreement, cell_checks, column_reader, held_tables, joins, rules
from shardsmith.schema.columns.joins import SideTable
from shardsmith.schema.columns.reading_rules import column_names
from shardsmith.schema.inference import FixedSchema, SchemaInference
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.schema.summary import InputSummary
from shardsmith.store.manifest import StoredJoin
from shardsmith.store.schema import Schema
from shardsmith.store.scratch import Scratch
from shardsmith.tables import partitions, table_files
from shardsmith.tables.block import ColumnBlock, ColumnPiece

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
    delimiters = {piece.delimiter for piece in inputs} - {""}
    for number, (path, keys) in enumerate(wanted):
        # pandas numbers the rows of every table, and a dataset needs those of one at most.
        taken = {name for each in {piece.names or () for piece in inputs} for name in each}
        taken.update(name for side in sides for name in side.stored.columns)
        repeated = tuple(name for name in sorted(taken) if names.ROW_NUMBERS.fullmatch(name) and name not in keys)
        side = _SideTableReader(options, scratch, notes, path, keys, repeated, policy.frozen, delimiters).read()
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


def _blocks(piece: ColumnPiece, _: object) -> Iterator[ColumnBlock]:
    return held_tables.blocks([piece])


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
    input_delimiters: set[str]

    def read(self) -> SideTable:
        notes: list[Note] = []
        pieces = self._pieces(notes)
        found = self._infer(pieces, notes)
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
        spec = TableSource(
            paths=(self.path,), exclude=exclude, null=options.merged("null"), header=True, encoding=encoding
        )
        has_old_rules = bool(self.frozen and self.frozen.has_old_rules)
        inputs = list(table_files.inputs(finder, spec, has_old_rules=has_old_rules))
        finder.checked([input.path for input in inputs])
        try:
            pieces = held_tables.cut(inputs, spec, found := list[Note]())
        except EncodingError:
            raise
        except DataError as error:
            raise DataError(f"{error} {_CAVEAT}") from None
        notes += [replace(note, fix=f"{note.fix} {_CAVEAT}") if isinstance(note, Doubt) else note for note in found]
        if not has_old_rules and all(getattr(source, "partitions", None) is not False for source in options.sources):
            # Only the partition folders below the table's path count, since one above it only names a snapshot.
            folders = partitions.PartitionFinder([self.path])
            pieces = [piece.replace(partition=folders.partition(piece.input.path, "none")) for piece in pieces]
        if not pieces:
            raise DataError(f"--join: {shown(self.path)} is empty. Check the path.")
        pieces = partitions.align(agreement.align(pieces, self.keys, notes), self.keys)
        agreement.optional_columns(pieces, None, SchemaPolicy(), may_add=self.options.adds_columns)
        return pieces

    def _infer(self, pieces: list[ColumnPiece], notes: list[Note]) -> SchemaInference:
        """A side table has its own formats. `--decimal` and `--date-order` settle only what its cells leave open."""
        found = self._infer_as(pieces, Spelling())
        own, delimiters = found.schema.spelling, {piece.delimiter for piece in pieces}
        decimal = order = None
        for feature in found.schema.features:
            tally = found.prior.column(feature.name)
            if feature.element.is_number and cell_checks.has_open_mark(tally, own, delimiters):
                decimal = self.options.transform("decimal")
            elif feature.element.is_time and cell_checks.has_open_order(tally, own):
                order = self.options.transform("date_order")
        if not decimal and not order:
            return found
        settled = self._infer_as(pieces, Spelling(decimal=decimal or own.decimal, date_order=order or own.date_order))
        if not self.input_delimiters:  # the options cannot be meant for the input
            return settled
        has_thousands = any(tally.counts["grouped"] for tally in settled.prior.columns.values())
        if (decimal and has_thousands) or (order and not delimiters <= self.input_delimiters):
            flag = "--decimal" if decimal and has_thousands else "--date-order"
            cause = f"Its cells can be read in two ways, and {flag} may describe only the input."
            fix = (
                "Write its numbers without thousands separators and its dates as 2024-03-31, unless the option applies."
            )
            notes.append(Doubt("side-table-format", cause, fix))
        return settled

    def _infer_as(self, pieces: list[ColumnPiece], given: Spelling) -> SchemaInference:
        """Infers the types. A column that the dataset already has keeps its type, unless it is a key."""
        kept = self.frozen and Schema(
            features=tuple(feature for feature in self.frozen.features if feature.name not in self.keys),
            has_old_rules=self.frozen.has_old_rules,
        )
        own = rules.ColumnRules.of(self.options, SchemaPolicy(kept, rebuild=True), column_names(pieces), _blocks)
        own = replace(own, lags=None, split_time=None, spelling=given, given=given)
        inference = SchemaInference(Schema(features=(), spelling=own.spelling), own, InputSummary())
        for _ in range(_SPELLING_ROUNDS):
            reader = inference.reading()
            reader.refuted = True  # only its summary is wanted
            for _batch in reader.batches(pieces):
                pass
            if (inference := inference.revise([reader.report()])).is_final:
                break
        return inference

    def _values(self, fixed: FixedSchema, pieces: list[ColumnPiece]) -> dict[str, pa.Array]:
        parts, rows, size = [], 0, 0
        for batch in fixed.reading().batches(pieces):
            if batch.rejects:
                raise DataError(f"--join: {batch.rejects[0].message(is_allowed=True)} {_CAVEAT}")
            if batch.length:  # a copy, because a block's buffers are used again
                parts.append({name: pa.concat_arrays([column]) for name, column in batch.columns.items()})
                rows, size = rows + batch.length, size + sum(column.nbytes for column in parts[-1].values())
                held_tables.check_size(self.path, rows=rows, size=size)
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
