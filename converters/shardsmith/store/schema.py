"""What schema inference decides, and every task then follows."""

from typing import Any

from shardsmith.features.base import Feature
from shardsmith.features.catalog import AnyFeature
from shardsmith.options.columns import Spelling
from shardsmith.store.manifest import Stored, StoredJoin


class Schema(Stored):
    """The features as a source yields them, before any transform."""

    features: tuple[AnyFeature, ...]
    classes: tuple[str, ...] = ()  # of the label, by id
    spelling: Spelling = Spelling()
    id_spellings: dict[str, str] = {}  # noqa: RUF012  # by column; see parsing/id_spellings.py
    unlabelled: tuple[str, ...] = ()  # the splits in which no record has the label
    names: dict[str, tuple[str, ...]] = {}  # noqa: RUF012  # the vocabularies that the kind of input fixes
    words: tuple[str, ...] = ()  # the token features that come as lists of words, and share one vocabulary
    optional: tuple[str, ...] = ()  # the columns that an input may lack
    joins: tuple[StoredJoin, ...] = ()
    has_old_rules: bool = False  # whether its columns and types were chosen before format 3

    @property
    def label(self) -> Feature | None:
        return next((feature for feature in self.features if feature.role == "label"), None)

    def feature(self, name: str) -> Feature | None:
        return next((feature for feature in self.features if feature.name == name), None)

    def form(self) -> list[Any]:
        """Returns what decides the bytes of a record, apart from the ids of vocabularies."""
        joins = [[join.keys, join.digest] for join in self.joins]
        return [[feature.form() for feature in self.features], self.spelling.model_dump(), self.words, *joins]
