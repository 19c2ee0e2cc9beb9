"""Resolves the loader's `label` and `weight` options, and the default of `training`."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.messages import text_layout, wording
from shardsmith.options.errors import OptionError, UsageError
from shardsmith.reader import filling
from shardsmith.reader.arguments import choose, require_scalar
from shardsmith.reader.batch_spec import SampleWeights
from shardsmith.reader.selection.classes import by_class
from shardsmith.reader.selection.scanning import SelectedSplits
from shardsmith.reader.selection.selections import Selection
from shardsmith.reader.views.base import View
from shardsmith.reader.views.fill import Fill
from shardsmith.records.decode import Column
from shardsmith.store.manifest import Manifest

Label = str | Sequence[str] | bool | None
Weight = str | Mapping[Any, float] | None


def labels(manifest: Manifest, split: str, label: Label) -> Feature | list[Feature] | None:
    """Returns the features that the `label` option names. A list of names gives a list, even if it has one item."""
    is_labelled = manifest.split(split).labelled
    if label is True:
        own = [feature for feature in manifest.features if feature.role == "label" and is_labelled]
        return own if len(own) > 1 else next(iter(own), None)  # images can have both boxes and a mask
    names = [label] if isinstance(label, str) else label or []
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise UsageError(f"label must be the name of a feature, a list of names or None, got {wording.quote(label)}.")
    found = choose(manifest, names, "label")
    if manifest.label in found and not is_labelled:
        raise OptionError(
            "label", f"{split} has rows without the dataset's label. Select only splits that have labels."
        )
    return found[0] if isinstance(label, str) else found or None


def is_for_training(selection: Selection, labels: Sequence[Feature]) -> bool:
    """New rows without labels land in "train" too. They are there to be scored, so they must keep their order."""
    return selection._training and (bool(labels) or not all(map(_is_new_data, selection._sources)))


def _is_new_data(source: SelectedSplits) -> bool:
    """An older dataset may not say where its schema came from. It then has a label that none of its rows has."""
    manifest = source.manifest
    labelled = {name for name, split in manifest.splits.items() if split.labelled} if manifest.label else set()
    return labelled.isdisjoint(source.names) and (manifest.is_derived or bool(manifest.label and not labelled))


def require_present(label: Feature, rows: Selection) -> None:
    """Refuses rows that lack the label, because any value in its place would be learned as the truth."""
    if filling.has_missing(rows, label, nan_too=label.is_number):
        column = f"pc.field({text_layout.literal(label.name)})"
        test = f"~{column}.is_nan()" if label.dtype.kind == "f" and label.is_number else f"{column}.is_valid()"
        raise OptionError(
            "label",
            f"{wording.quote(label.name)} is missing in some rows, and a missing label is never filled in for "
            f"training. Leave those rows out, as in reader.Loader(data.select().where({test}), ...), where pc is "
            "pyarrow.compute.",
        )


def weights(
    manifest: Manifest,
    label: Feature | list[Feature] | None,
    weight: Weight,
    rows: Selection,
    views: Mapping[str, View],
    fill: float | None,
) -> SampleWeights | None:
    if weight is None:
        return None
    if label is None:
        raise UsageError(
            "weight needs a label, because a weighted batch is (features, label, weight). Choose one with label=."
        )
    if isinstance(weight, str) and (weight != "balanced" or any(f.name == weight for f in manifest.features)):
        [feature] = choose(manifest, [weight], "weight")
        if require_scalar(feature, "weight").dtype.hasobject or feature.id_count or feature.is_time:
            raise UsageError(f"weight needs a numeric feature, but {wording.quote(weight)} is {feature.describe()}.")
        return FeatureWeights(feature, _missing_weight(feature, rows, views.get(weight), fill))
    [feature, *others] = label if isinstance(label, list) else [label]
    if others:
        raise OptionError(
            "weight", "class weights need a single label. With several labels, name a feature that holds the weights."
        )
    counts = {value: count for value, count in rows._class_counts(require_scalar(feature, "weight")).items() if count}
    if weight == "balanced":
        each = sum(counts.values()) / len(counts)
        return ClassWeights(feature, {value: each / count for value, count in counts.items()}, "balanced")
    found = dict(zip(counts, by_class(rows._sources[0], feature, weight, list(counts), "weight"), strict=True))
    return ClassWeights(feature, found, repr(dict(sorted(found.items()))))


def _missing_weight(feature: Feature, rows: Selection, view: View | None, fill: float | None) -> float:
    """Returns the weight of a row that has none: the value of the feature's `Fill`, or else the loader's `fill`."""
    value = (view.value or 0) if isinstance(view, Fill) else fill
    if isinstance(value, numbers.Real) and 0 <= float(value) <= np.finfo(np.float32).max:
        return float(value)
    if filling.has_missing(rows, feature):
        unfit = "" if value is None else f", and {value!r} cannot be a weight"
        raise OptionError(
            "weight",
            f"{wording.quote(feature.name)} is missing in some rows{unfit}. Set their weight, as in "
            f"reader.Loader(..., fill=0) or views={{{text_layout.literal(feature.name)}: reader.Fill(1)}}.",
        )
    return 0


class FeatureWeights(SampleWeights):
    """Takes each sample's weight from a feature. A row that lacks it gets the weight `missing`."""

    def __init__(self, feature: Feature, missing: float) -> None:
        self.feature, self.name, self._missing = feature, feature.name, missing

    def of(self, columns: Sequence[Column]) -> NDArray[np.float32]:
        weights = np.asarray(self.feature.to_batch(columns[0].items)).astype(np.float32)
        if self._missing:
            weights[~columns[0].present] = self._missing
        return weights


class ClassWeights(SampleWeights):
    """Gives each sample the weight of its class."""

    def __init__(self, feature: Feature, by_value: Mapping[Any, float], name: str) -> None:
        self.feature, self.name, self._by_value = feature, name, by_value

    def of(self, columns: Sequence[Column]) -> NDArray[np.float32]:
        encoded = self.feature.from_columns([column.to_arrow() for column in columns]).dictionary_encode()
        table = np.array([self._by_value[value] for value in encoded.dictionary.to_pylist()], np.float32)
        return table.take(arrays.values(encoded.indices, np.int32))
