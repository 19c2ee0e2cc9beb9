"""Finds the columns that a model's features are made from, which are all that new input must have."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from shardsmith.discovery.pieces import Piece
from shardsmith.features.base import Feature
from shardsmith.options.columns import matches
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.options.recipe import DataOptions
from shardsmith.prediction import id_texts, records
from shardsmith.prediction.transforming import FeatureTransformer
from shardsmith.schema.columns import joins
from shardsmith.schema.columns.joins import SideTable
from shardsmith.store.schema import Schema
from shardsmith.tables.block import ColumnPiece
from shardsmith.transforms.lags import LagOptions


@dataclass(frozen=True)
class NeededColumns:
    """The part of a dataset's schema that new input is read under."""

    whole: Schema  # of the dataset
    schema: Schema
    names: tuple[str, ...]  # of the columns that are read, including the keys of `joins`
    required: tuple[str, ...] = ()  # those that the input must have
    joins: tuple[SideTable, ...] = ()
    lists: tuple[str, ...] = ()  # the lists of earlier values that the model takes
    lags: LagOptions | None = None  # if those lists are made from the earlier rows
    ids: frozenset[str] = frozenset()  # the columns whose text becomes ids

    @classmethod
    def all_of(cls, schema: Schema, delivered: Sequence[Feature] = ()) -> "NeededColumns":
        """For a kind without named columns, whose reader makes all features but those that a label list gave."""
        required = tuple(feature.name for feature in delivered if feature.role == "meta")
        return cls(schema, schema, tuple(feature.name for feature in schema.features), required)

    @classmethod
    def of(cls, options: DataOptions, transformer: FeatureTransformer, *, has_history: bool) -> "NeededColumns":
        """With `has_history`, a row's lags come from the rows before it. Otherwise the row has the lists itself."""
        whole = transformer.plan.schema
        given = LagOptions.of(options)
        lagged, all_lists = (dict(given.counts), given.lists(whole.features)) if given else ({}, [])
        needed, optional = {feature.name for feature in transformer.parts}, set[str]()
        if transformer.steps.function:  # which may use any column
            needed = {
                f.name for f in (given.features(whole.features) if given else whole.features) if f.role == "input"
            }
            optional = {feature.name for feature in whole.features}
        lists = [feature for feature in all_lists if feature.name in needed]
        lags = given.for_prediction() if given and lists and has_history else None
        if lags:
            needed |= {*lagged, *filter(None, [lags.series])}
            optional |= {f.name for f in whole.features if f.is_time or f.name == lags.time}
        features = [feature for feature in whole.features if feature.name in needed or feature.name in optional]
        if not lags:
            features += lists
        names = [feature.name for feature in features]
        sides, keys = joins.needed_for(transformer.side_tables, names)
        needed -= {*whole.optional, *(name for join in whole.joins for name in join.columns)}
        spellings = whole.id_spellings
        if whole.has_old_rules:
            spellings = id_texts.from_vocabularies(transformer.lexicons) | spellings
        steps = transformer.steps
        spellings = spellings | {
            name: spellings[column] for name, column in steps.lagged.items() if column in spellings
        }
        to_ids = {*steps.hashed, *steps.counted, *steps.tokenized, *transformer.crossed}
        return cls(
            whole=whole,
            schema=whole.model_copy(update={"features": tuple(features), "id_spellings": spellings}),
            names=tuple(dict.fromkeys([*names, *keys])),
            required=tuple(dict.fromkeys([*(name for name in names if name in needed), *keys])),
            joins=sides,
            lists=tuple(feature.name for feature in lists),
            lags=lags,
            ids=frozenset(feature.name for feature in features if feature.is_read_as_text and feature.name in to_ids),
        )

    def check_header(self, piece: Piece) -> None:
        if isinstance(piece, ColumnPiece) and piece.names:
            _check_numbered_columns(piece, self.whole)
            self.require(piece.column_names, piece.input.path)

    def require(self, found: Collection[str], path: str) -> None:
        if lacking := [name for name in self.required if name not in found]:
            raise records.missing_columns(shown(path), lacking)


def _check_numbered_columns(piece: ColumnPiece, schema: Schema) -> None:
    """Refuses a file without a header that has too few cells. If it lacks the label, its columns would be shifted."""
    numbered, label = tuple(f"c{i}" for i in range(len(piece.names or ()))), schema.label
    if piece.names != numbered or not label or label.name not in numbered:
        return
    # The dataset's files had a further column if that is a feature, or if an exclusion can only have meant that one.
    following = f"c{len(numbered)}"
    unused = [pattern for pattern in piece.exclude if not any(matches(name, pattern) for name in numbered)]
    later = [f.name for f in schema.features if re.fullmatch("c[0-9]+", f.name) and int(f.name[1:]) >= len(numbered)]
    if later or any(matches(following, pattern) for pattern in unused):
        raise DataError(
            f"{shown(piece.input.path)}: its rows have fewer cells than those of the dataset's files. If it lacks the "
            f"label {label.name}, name its columns, as in shardsmith.Table(PATH, header=False, columns=[...])."
        )
