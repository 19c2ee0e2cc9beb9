"""The steps between what a source yields and what is stored."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from shardsmith.features.base import Feature
from shardsmith.features.classes import ClassId
from shardsmith.features.tokens import Tokens
from shardsmith.records import arrays, hashing
from shardsmith.records.lexicon import Lexicon
from shardsmith.records.spans import Spans
from shardsmith.spec.recipe import DataOptions
from shardsmith.store import parquet
from shardsmith.store.manifest import File
from shardsmith.store.schema import Schema
from shardsmith.transforms.counting import RESERVED, UNKNOWN, Cut

_WORDS = "words"


@dataclass(frozen=True)
class Vocabulary:
    file: File
    size: int
    path: str  # where workers find it
    ancestor: str | None = None  # the hash of the published one that it has grown from


@dataclass(frozen=True)
class Plan:
    schema: Schema
    counted: dict[str, str]  # by feature, the vocabulary that is counted for it
    cut: Cut
    published_classes: tuple[str, ...]
    vocabularies: Mapping[str, Vocabulary] = field(default_factory=dict)

    @classmethod
    def of(cls, options: DataOptions, schema: Schema, frozen: Schema | None) -> "Plan":
        cut = Cut()
        if schema.words:
            size = options.shared("vocab_size")
            cut = Cut(options.shared("min_count") or 1, size and size - len(RESERVED))
        return cls(schema, dict.fromkeys(schema.words, _WORDS), cut, frozen.classes if frozen else ())

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        """As they are stored."""
        return tuple(map(self._stored, self.schema.features))

    def _stored(self, feature: Feature) -> Feature:
        if isinstance(feature, Tokens) and feature.name in self.counted:
            return Tokens.of(feature.name, self.vocabularies[_WORDS].size, feature.keep)
        return feature

    def form(self) -> object:
        return [feature.form() for feature in self.features]

    @cached_property
    def lineages(self) -> dict[str, tuple[str, str | None]]:
        """By feature, the hash of its vocabulary or classes, and that of those which they have grown from."""
        found = {
            name: (self.vocabularies[by].file.hash, self.vocabularies[by].ancestor) for name, by in self.counted.items()
        }
        if isinstance(label := self.schema.label, ClassId):
            now, old = (hashing.digest(names) for names in (self.schema.classes, self.published_classes))
            found[label.name] = (
                now,
                old if self.schema.classes[: len(self.published_classes)] == self.published_classes else None,
            )
        return found

    def words(self, columns: Mapping[str, pa.Array], rows: arrays.Mask) -> Iterator[tuple[str, Spans]]:
        """Yields what each vocabulary is to count in these rows."""
        for name, vocabulary in self.counted.items():
            column = columns[name] if rows.all() else columns[name].filter(arrays.from_values(pa.bool_(), rows))
            items = column.flatten() if pa.types.is_list(column.type) else column.drop_null()
            yield vocabulary, Spans.of(items)

    def apply(self, columns: Mapping[str, pa.Array]) -> list[pa.Array]:
        """Returns a column for each of `features`."""
        return [self._apply(feature, columns[feature.name]) for feature in self.features]

    def _apply(self, feature: Feature, column: pa.Array) -> pa.Array:
        if isinstance(feature, ClassId):
            ids = self._class_ids.find(Spans.of(column))
            return arrays.from_values(pa.int64(), ids, arrays.present(column))
        if isinstance(feature, Tokens) and feature.name in self.counted:
            vocabulary = self.vocabularies[self.counted[feature.name]]
            ids = _lexicon(vocabulary.path, vocabulary.file.hash).find(Spans.of(column.values))
            return feature.pack(arrays.offsets(column), np.where(ids < 0, UNKNOWN, ids))
        return column

    @cached_property
    def _class_ids(self) -> Lexicon:
        return Lexicon.of(arrays.from_strings(self.schema.classes))


@functools.lru_cache(maxsize=256)
def _lexicon(path: str, digest: str) -> Lexicon:
    with open(path, "rb") as file:
        return Lexicon.of(parquet.words(file.read()))


def forget() -> None:
    """Frees the vocabularies that this process has loaded."""
    _lexicon.cache_clear()
