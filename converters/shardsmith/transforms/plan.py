"""The steps between what a source yields and what is stored."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith import filesystems
from shardsmith.features.base import Feature
from shardsmith.features.ids import HashedId
from shardsmith.features.lists import NO_BUCKET
from shardsmith.kernels import arrays, hashing
from shardsmith.kernels.lexicon import Lexicon
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.recipe import DataOptions
from shardsmith.store import parquet
from shardsmith.store.manifest import File
from shardsmith.store.schema import Schema
from shardsmith.transforms import fingerprint
from shardsmith.transforms.counting import UNKNOWN
from shardsmith.transforms.pretrained import PretrainedTokenizer
from shardsmith.transforms.steps import TransformSteps


@dataclass(frozen=True)
class Vocabulary:
    """A counted vocabulary, which is either published or waits in staging."""

    file: File
    size: int
    path: str  # where workers find it
    ancestor: str | None = None  # the hash of the published one that it has grown from
    lexicon: Lexicon | None = None  # its words, if its owner keeps them in memory and `path` is not to be read


@dataclass(frozen=True)
class TransformPlan:
    """Turns the columns that a source yields into those that are stored, with the vocabularies counted so far."""

    schema: Schema
    steps: TransformSteps
    published_classes: tuple[str, ...]
    vocabularies: Mapping[str, Vocabulary] = field(default_factory=dict)
    tokenizer: PretrainedTokenizer | None = None

    @classmethod
    def of(cls, options: DataOptions, schema: Schema, frozen: Schema | None) -> "TransformPlan":
        return cls(schema, TransformSteps.of(options, schema), frozen.classes if frozen else ())

    @property
    def counted(self) -> dict[str, str]:
        return self.steps.counted

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        """The features as they are stored, after all transforms."""
        crosses = (HashedId(name=name, size=size) for name, (_, size) in self.steps.crosses.items())
        return (*map(self._stored, self.steps.features), *crosses)

    @property
    def label(self) -> Feature | None:
        return next((feature for feature in self.features if feature.role == "label"), None)

    def _stored(self, feature: Feature) -> Feature:
        if feature.name in self.steps.tokenized:
            assert self.tokenizer
            return self.tokenizer.feature(feature.name)
        if vocabulary := self.counted.get(feature.name):
            return feature.as_ids(self.vocabularies[vocabulary].size, is_hashed=False)
        return feature.as_ids(size, is_hashed=True) if (size := self.steps.hashed.get(feature.name)) else feature

    @property
    def tokens(self) -> dict[str, pa.Array]:
        """By tokenized feature, the token of each id."""
        return dict.fromkeys(self.steps.tokenized, self.tokenizer.tokens) if self.tokenizer else {}

    def notes(self) -> list[str]:
        if not (tokenizer := self.tokenizer):
            return []
        pad_id = tokenizer.info.pad_id
        padding = f"Its padding token has the id {pad_id}."
        padding = "It has no padding token, so use the view Pack or mask=True." if pad_id is None else padding
        stored = f"The tokenizer of {wording.listing(self.steps.tokenized)} is stored with the dataset."
        return [f"{stored} {padding}", *tokenizer.notes]

    def form(self) -> list[Any]:
        function = self.steps.function
        forms = [feature.form() for feature in self.features]
        return [forms, self.steps.crosses, function and function.version, *self.steps.keeps_missing]

    @cached_property
    def lineages(self) -> dict[str, tuple[str, str | None]]:
        """For each feature, the hash of its vocabulary or classes, and the hash of the version that they extend."""
        own = {feature: self.vocabularies[name] for feature, name in self.counted.items()}
        found = {feature: (each.file.hash, each.ancestor) for feature, each in own.items()}
        if (label := self.label) and label.has_classes:
            now, old = self.schema.classes, self.published_classes
            found[label.name] = hashing.digest(now), hashing.digest(old) if now[: len(old)] == old else None
        return found

    def prepare(self, columns: dict[str, pa.Array], place: str) -> dict[str, pa.Array]:
        """Applies the user's function, which comes before the split and may drop rows."""
        function = self.steps.function
        return function.apply(columns, self.steps.features, place) if function else columns

    def words(self, columns: Mapping[str, pa.Array], rows: arrays.Mask) -> Iterator[tuple[str, Spans]]:
        """Yields what each vocabulary is to count in these rows."""
        for name, vocabulary in self.counted.items():
            if name in self.steps.lagged:  # its values are counted in their own rows
                continue
            if pa.types.is_list(columns[name].type):
                column = columns[name] if rows.all() else columns[name].filter(arrays.from_values(pa.bool_(), rows))
                yield vocabulary, Spans.of(column.flatten())
            else:
                yield vocabulary, Spans.of(columns[name])[rows & arrays.present(columns[name])]

    def apply(self, columns: Mapping[str, pa.Array]) -> list[pa.Array]:
        """Returns a column for each of `features`."""
        own = self.features[: len(self.steps.features)]
        crosses = (self._cross(columns, names, size) for names, size in self.steps.crosses.values())
        return [*(self.store(feature, columns[feature.name]) for feature in own), *crosses]

    def _cross(self, columns: Mapping[str, pa.Array], names: Sequence[str], size: int) -> pa.Array:
        return arrays.from_ints(fingerprint.crossed([columns[name] for name in names], size))

    def _buckets(self, name: str, texts: pa.Array, size: int) -> NDArray[np.int64]:
        return fingerprint.buckets(texts, size)

    def store(self, feature: Feature, column: pa.Array) -> pa.Array:
        """Returns the stored values of one feature that is not a cross."""
        if feature.has_classes:
            ids, present = self._class_ids.find(Spans.of(column)), arrays.present(column)
            if (is_new := (ids < 0) & present).any():
                name = wording.quote(column[int(is_new.argmax())].as_py())
                raise DataError(
                    f"the function made the label {name}, which is not a class. To rename classes, use label_map."
                )
            return arrays.from_values(pa.int64(), ids, present)
        if self.tokenizer and feature.name in self.steps.tokenized:
            return self.tokenizer.store(feature, column)
        texts = column.values if isinstance(column, pa.ListArray) else column
        if feature.name not in self.steps.hashed and feature.name not in self.counted:
            return column
        ids = self._ids(feature.name, texts)
        if feature.name in self.steps.keeps_missing:
            return arrays.from_values(pa.int64(), ids, arrays.present(texts) & (np.diff(arrays.offsets(texts)) > 0))
        return feature.store_ids(column, ids)

    def _ids(self, name: str, texts: pa.Array) -> NDArray[np.int64]:
        if isinstance(texts, pa.DictionaryArray):
            key, words = (name, threading.get_ident()), texts.dictionary
            last = self._dictionaries.get(key)
            if not last or last[0].buffers()[1].address != words.buffers()[1].address:
                last = self._dictionaries[key] = words, self._ids(name, words)
            return last[1].take(arrays.values(texts.indices, np.int32))
        if size := self.steps.hashed.get(name):
            if name not in self.steps.lagged:
                return self._buckets(name, texts, size)
            buckets = self._buckets(self.steps.lagged[name], texts, size)
            return np.where(Spans.of(texts).sizes > 0, buckets, NO_BUCKET)
        return _lexicon(self.vocabularies[self.counted[name]]).find(Spans.of(texts), UNKNOWN)

    @cached_property
    def _dictionaries(self) -> dict[tuple[str, int], tuple[pa.Array, NDArray[np.int64]]]:
        """By feature and thread, the last dictionary of lags with its ids. All batches of a segment share one."""
        return {}

    @cached_property
    def _class_ids(self) -> Lexicon:
        return Lexicon.of(arrays.from_strings(self.schema.classes))


_loaded: dict[str, Lexicon] = {}  # by the path of a vocabulary, which names its contents


def _lexicon(vocabulary: Vocabulary) -> Lexicon:
    if (found := _loaded.get(path := vocabulary.path, vocabulary.lexicon)) is None:
        found = _loaded[path] = Lexicon.of(parquet.words(filesystems.read(path)))
    return found


def keep_only(vocabularies: Mapping[str, Vocabulary]) -> None:
    """Frees all other vocabularies that this process has loaded."""
    for path in set(_loaded) - {each.path for each in vocabularies.values()}:
        _loaded.pop(path, None)
