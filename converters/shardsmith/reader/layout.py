"""What a batch holds: which features, under which views, and whether it has a label."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from shardsmith.features.base import Feature, Items
from shardsmith.reader.views import Fill
from shardsmith.records.decode import Column, Decoder
from shardsmith.records.spans import Spans
from shardsmith.spec import wording
from shardsmith.spec.errors import UsageError
from shardsmith.store.manifest import Manifest

T = TypeVar("T")

_MAX_BATCH_BYTES = 2 << 30


def choose(manifest: Manifest, names: Sequence[str], option: str) -> list[Feature]:
    known = {feature.name: feature for feature in manifest.features}
    for name in names:
        if name not in known:
            raise UsageError(
                f"{option}: there is no feature {wording.quote(name)}. {wording.choices(str(name), known)}"
            )
    return [known[name] for name in dict.fromkeys(names)]


def decoder(manifest: Manifest, features: Sequence[Feature]) -> Decoder:
    return Decoder([feature.key for feature in features], [feature.key for feature in manifest.features])


def longest(manifest: Manifest, feature: Feature) -> int:
    """Returns the length that lists are padded to. It is the same in every split, so that one model fits all."""
    return max(1, *(split.statistics[feature.name].max_length or 0 for split in manifest.splits.values()))


class Layout:
    def __init__(self, manifest: Manifest, split: str, names: Sequence[str] | None, views: Mapping[str, Fill]) -> None:
        inputs = [feature for feature in manifest.features if feature.role == "input"]
        if names is not None:
            inputs = [feature for feature in choose(manifest, names, "features") if feature.role != "label"]
        self._label = manifest.label if manifest.splits[split].labelled else None
        features = [*inputs, self._label] if self._label else inputs
        if not features:
            raise UsageError("features: a batch needs at least one feature.")
        for feature in choose(manifest, list(views), "views"):
            if not isinstance(views[feature.name], Fill):
                raise UsageError(f"views: {wording.quote(feature.name)} needs a view, such as reader.Fill(0).")

        self.decoder = decoder(manifest, features)
        self._bound = [views.get(f.name, Fill())._bind(f, longest(manifest, f)) for f in features]
        self.fields = [field for bound in self._bound for field in bound.fields]
        self._elements = [f.element for f, bound in zip(features, self._bound, strict=True) for _ in bound.fields]
        if len({field.name for field in self.fields}) < len(self.fields):
            clash = next(f.name for f in self.fields if sum(other.name == f.name for other in self.fields) > 1)
            raise UsageError(f"views: the mask {wording.quote(clash)} has the name of a feature. Leave one out.")
        statistics = manifest.splits[split].statistics
        self._unfilled = [f.name for f in features if f.name not in views and statistics[f.name].missing]

    @property
    def sample_bytes(self) -> int:
        """What one sample takes once decoded, apart from its text."""
        return sum(field.bytes + 13 for field in self.fields)

    def check(self, batch_size: int, split: str) -> None:
        widest = max(self.fields, key=lambda field: field.bytes)
        if batch_size * widest.bytes > _MAX_BATCH_BYTES:
            raise UsageError(
                f"a batch of {wording.quote(widest.name)} with shape {[batch_size, *widest.shape]} would take "
                f"{wording.size(batch_size * widest.bytes)}. Use a smaller batch, or leave it out with features=."
            )
        if self._unfilled:
            logging.getLogger("shardsmith").warning(
                'Missing values in %s of split %s are read as 0 or "". Choose with views={NAME: reader.Fill(value)}.',
                wording.listing(self._unfilled),
                split,
            )

    def apply(self, columns: Sequence[Column]) -> list[Items]:
        """Returns the values of `fields`."""
        return [items for bound, column in zip(self._bound, columns, strict=True) for items in bound.apply(column)]

    def to_numpy(self, values: Sequence[Items]) -> list[NDArray[Any]]:
        return [
            items.flat().to_arrow(element.arrow_type).to_numpy(zero_copy_only=False).reshape(items.starts.shape)
            if isinstance(items, Spans)
            else np.asarray(items)
            for element, items in zip(self._elements, values, strict=True)
        ]

    def nest(self, values: Sequence[T]) -> dict[str, T] | tuple[dict[str, T], T]:
        named = {field.name: value for field, value in zip(self.fields, values, strict=True)}
        return (named, named.pop(self._label.name)) if self._label else named
