"""The options that say how the cells of named columns are read, for a conversion and for a preprocessor."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

from shardsmith.options.columns import Spelling, clean, matches, split_unit
from shardsmith.options.notes import Note
from shardsmith.options.recipe import DataOptions, Recipe
from shardsmith.parsing import names
from shardsmith.parsing.tally import CellTally
from shardsmith.schema.columns import cell_checks
from shardsmith.schema.columns.joins import SideTable
from shardsmith.schema.inference import ReadingRules
from shardsmith.schema.labels import LabelRules
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.schema.summary import InputSummary
from shardsmith.store.schema import Schema
from shardsmith.tables import block
from shardsmith.tables.block import ColumnPiece
from shardsmith.transforms.lags import LagOptions
from shardsmith.transforms.steps import vocabulary_patterns


@dataclass(frozen=True, kw_only=True)
class ColumnReadingRules(ReadingRules):
    """What the options say about each column: its type, its separator, and whether its cells become ids."""

    types: tuple[tuple[str, str], ...]  # pattern and type
    given: Spelling  # by the user
    ids: tuple[str, ...]  # patterns
    shared_ids: tuple[tuple[str, tuple[str, ...]], ...]  # the name and the patterns of each shared vocabulary
    separators: tuple[tuple[str, str], ...]  # pattern and separator
    list_literals: bool
    label_map: tuple[tuple[str, str], ...]
    split_time: str | None  # the column by which --split-from or --split-last divides the rows
    split_flag: str
    has_donor: bool  # whether --schema-from has given the types
    has_function: bool  # whether the user's function gets the rows, and may drop some
    joins: tuple[SideTable, ...] = ()
    hidden: frozenset[str] = frozenset()  # the keys that are read for a join, and not stored
    block_bytes: int = block.BLOCK_BYTES
    plain_text: frozenset[str] = frozenset()  # the columns that the samples show to be text beyond doubt

    @classmethod
    def of(cls, options: DataOptions, policy: SchemaPolicy, columns: Collection[str], read: Any) -> Self:
        """`columns` are the names that are known before any row is read. An option that has one of them is no glob."""
        known, option = policy.frozen.spelling if policy.frozen else Spelling(), options.transform
        given = Spelling(decimal=option("decimal"), date_order=option("date_order"))
        types = sorted(option("types"), key=lambda pair: clean(pair[0]) in columns)
        is_split_by_time = options.time_splits and not option("function_version")  # a function may fill in the time
        return cls(
            read=read,
            labels=LabelRules(clean(option("label") or ""), options.destinations, policy),
            spelling=Spelling(decimal=given.decimal or known.decimal, date_order=given.date_order or known.date_order),
            given=given,
            has_function=bool(option("function") or option("function_version")),
            types=tuple((names.patterns([pattern], columns)[0], kind) for pattern, kind in types),
            # Ids are made of a cell's text, so that 0123 is not 123. No glob takes the label.
            ids=names.patterns(
                [*vocabulary_patterns(options), *dict(option("hash") or ()), *(option("tokenize") or ())], columns
            ),
            shared_ids=tuple((name, names.patterns(own, columns)) for name, own in option("shared_vocab") or ()),
            separators=tuple((names.patterns([name], columns)[0], mark) for name, mark in option("multi") or ()),
            list_literals=not option("keep_brackets"),
            label_map=tuple(option("label_map") or ()),
            lags=LagOptions.of(options),
            split_time=clean(options.split_by) if is_split_by_time and options.split_by else None,
            split_flag="--split-last" if options.split_last else "--split-from",
            has_donor=has_donor(options),
        )

    def declared(self, name: str) -> str | None:
        """Returns the type that the user gave a column."""
        return split_unit(_chosen(name, self.types) or "")[0] or self.as_id(name)

    def time_unit(self, name: str) -> str | None:
        """Returns the unit of a column of Unix times."""
        return split_unit(_chosen(name, self.types) or "")[1]

    def as_id(self, name: str) -> str | None:
        """Returns "text" for a column whose cells become ids."""
        return "text" if name != self.labels.name and any(matches(name, pattern) for pattern in self.ids) else None

    def separator(self, name: str) -> str | None:
        return _chosen(name, self.separators)

    def is_fixed(self, name: str) -> bool:
        """Whether no cell can change a column's type."""
        is_joined = any(name in side.stored.columns for side in self.joins)
        return bool(is_joined or self.declared(name) or (self.policy.frozen and self.policy.frozen.feature(name)))

    def notes(self, summary: InputSummary, schema: Schema, pieces: Sequence[ColumnPiece]) -> list[Note]:
        cell_checks.check_ambiguity(summary, schema, self.given, {piece.delimiter for piece in pieces})
        found = list(summary.notes)
        for feature in schema.features:
            if tally := summary.columns.get(feature.name):
                found += cell_checks.list_brackets(feature.name, tally)
                if self.as_id(feature.name):
                    found += cell_checks.id_spellings(feature.name, tally)
        for vocabulary, patterns in self.shared_ids:
            together = CellTally()
            for name, tally in summary.columns.items():
                if self.as_id(name) and any(matches(name, pattern) for pattern in patterns):
                    together.update(tally)
            found += cell_checks.id_spellings(vocabulary, together)
        return found


def column_names(pieces: Sequence[ColumnPiece]) -> set[str]:
    return {name for each in {piece.column_names for piece in pieces} for name in each}


def has_donor(options: DataOptions) -> bool:
    return isinstance(options, Recipe) and options.schema_from is not None


def _chosen(name: str, choices: tuple[tuple[str, str], ...]) -> str | None:
    """Returns an option's value for a column: that for its exact name, or else for the last glob that matches."""
    fitting = [(clean(pattern) == name, choice) for pattern, choice in choices if matches(name, pattern)]
    return sorted(fitting, key=lambda pair: pair[0])[-1][1] if fitting else None
