"""Describes a batch: its features, the view of each, and its labels and weights."""

import abc
import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.features.boolean import Bool
from shardsmith.features.integer import Int64
from shardsmith.features.tensor import TensorFeature
from shardsmith.kernels.spans import Spans
from shardsmith.layouts.base import Layout
from shardsmith.messages import wording
from shardsmith.options.errors import OptionError, UsageError
from shardsmith.reader import stacks
from shardsmith.reader.arguments import RECORD_NUMBER, choose, require_unused
from shardsmith.reader.bound_views import BoundViews, default_view
from shardsmith.reader.chunk_samples import ChunkSamples
from shardsmith.reader.stacked_views import StackedViews
from shardsmith.reader.views.base import ArraySpec, View, ViewContext
from shardsmith.reader.views.fill import spread
from shardsmith.reader.views.pack import BoundPack, Pack, packed_feature
from shardsmith.records.decode import Column
from shardsmith.store import gaps
from shardsmith.store.gaps import FeatureGaps
from shardsmith.store.manifest import SOURCE, Manifest
from shardsmith.store.source_names import UNSTORED_SOURCE, RowSources

GROUP_MASK = "mask"


class SampleWeights(abc.ABC):
    """Computes the weight of each sample from one feature. Saved states know it by its `name`."""

    feature: Feature
    name: str

    @abc.abstractmethod
    def of(self, columns: Sequence[Column]) -> NDArray[np.float32]: ...


@dataclass(frozen=True)
class BatchParts:
    """What a batch has besides its inputs."""

    label: Feature | list[Feature] | None  # a list is delivered as a dict
    weights: SampleWeights | None = None
    record_number: bool = False
    width: int | None = None  # the rows of a sample, if samples are groups
    as_dict: bool = True  # whether the inputs are a dict, or the only one is a bare array
    sources: RowSources | None = None  # to deliver a `source` that is not stored

    @property
    def labels(self) -> list[Feature]:
        return self.label if isinstance(self.label, list) else [self.label] if self.label else []


class BatchSpec(BoundViews):
    """The arrays of a batch: which features it has, the view of each, and the layout that decodes them.

    `fields` has the matrices of `stacks` first, then the other arrays of the views, and last an unstored `source`,
    the record numbers, the mask of groups and the weights. `views` has the given views, and those that `fill` stands
    for. `unfilled` has the features whose gaps neither of them covers, so that they would become 0.
    """

    def __init__(
        self,
        manifest: Manifest,
        split: str,
        names: Sequence[str] | None,
        views: Mapping[str, View],
        training: bool,
        parts: BatchParts | None = None,
        fill: float | None = None,
        stack: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        if packed := packed_feature(views, names):
            names = names or [name for name, view in views.items() if isinstance(view, Pack)]
        has_label = manifest.split(split).labelled and not packed
        self.parts = parts = parts or BatchParts(manifest.label if has_label else None)
        self.width, labels = parts.width, parts.labels
        taken = {feature.name for feature in labels}
        if names is None:
            taken |= {parts.weights.feature.name} if parts.weights else set()
            inputs = [feature for feature in manifest.features if feature.role == "input"]
        else:
            taken |= {manifest.label.name} if manifest.label and not manifest.split(split).labelled else set()
            inputs = choose(manifest, [name for name in names if name != SOURCE or not parts.sources], "features")
        self.input_features = [feature for feature in inputs if feature.name not in taken]
        features = [*self.input_features, *labels]
        if not features and not parts.sources:
            raise OptionError("features", "a batch needs at least one feature.")
        for feature in choose(manifest, list(views), "views"):
            if feature.is_annotation:
                name = wording.quote(feature.name)
                raise OptionError("views", f'{name} moves with its image, and has no view. Give the view to "image".')
            if not isinstance(views[feature.name], View):
                raise OptionError(
                    "views",
                    f"{wording.quote(feature.name)} needs a view with its arguments, "
                    "such as reader.Fill(0) or reader.Window(4096).",
                )

        # Boxes and masks take the view of their image. Optical flow takes that of its frames, unless it has its own.
        shared = {feature.drawn_as: views[feature.name] for feature in manifest.features if feature.name in views}
        views = {**{f.name: shared[f.drawn_as] for f in features if f.drawn_as in shared}, **views}

        self.manifest, self.views, self.split, self.fill = manifest, dict(views), split, fill
        unfilled = [self._apply_fill(feature) for feature in features]
        contexts = [ViewContext.of(feature, manifest, split, training) for feature in features]
        if packed:
            _require_alone(packed, features, parts)
        super().__init__(contexts, self.views, asked=views)  # `fill` is no view
        self.pack = self.windows if isinstance(self.windows, BoundPack) else None
        self._warnings = [warning for context in contexts for warning in context.warnings]
        self.unfilled = [(found, bound) for found, bound in zip(unfilled, self.bound.values(), strict=True) if found]
        arrays = {feature.name: self.bound[feature.name].fields for feature in self.input_features}
        self.stacks = stacks.resolve(stack or {}, arrays, manifest.features)
        weights = [parts.weights.feature] if parts.weights else []
        self._stacked = StackedViews(self.stacks, features, self.bound, weights)
        singles = list(dict.fromkeys([*self._stacked.singles, *weights])) if weights else self._stacked.singles
        self._weight_place = singles.index(weights[0]) if weights else 0
        self._decoded = [*singles, *itertools.chain.from_iterable(self._stacked.runs)]
        self.layout = self.layout_of(manifest)
        self._add_stacks()
        self._add_parts()
        if not parts.as_dict:
            self._require_one_input()

    def layout_of(self, manifest: Manifest) -> Layout:
        """Returns the layout that decodes what `apply` takes, for this dataset or one that is mixed with it."""
        layout = manifest.decoder(self._decoded)
        return layout.with_matrices([len(run) for run in self._stacked.runs]) if self._stacked.runs else layout

    def _apply_fill(self, feature: Feature) -> FeatureGaps | None:
        """Puts `fill` into the feature's view, unless that says otherwise. Returns the gaps if they remain open."""
        given = self.views.get(feature.name)
        if (given and not given._takes_fill) or not (found := gaps.of(self.manifest, feature, self.split)):
            return None
        if self.fill is None or not feature.element.holds(self.fill):
            return found
        value = float(self.fill) if feature.element.dtype.kind == "f" else int(self.fill)
        self.views[feature.name] = (given or default_view(feature))._with_fill(value)
        return None

    def _add_stacks(self) -> None:
        """Puts the matrices first among the fields, and removes their members."""
        members = {name for stack in self.stacks for name in stack.first_columns}
        kept = [pair for pair in zip(self.fields, self.owners, strict=True) if pair[0].name not in members]
        matrices = []
        for stack in self.stacks:
            if any(field.name == stack.name for field, _ in kept):
                name = wording.quote(stack.name)
                raise OptionError("stack", f"the batch already has an array {name}. Give the matrix another name.")
            matrices.append(TensorFeature(name=stack.name, item=stack.field.dtype.name, shape=stack.field.shape))
        self.fields = [*(stack.field for stack in self.stacks), *(field for field, _ in kept)]
        self.owners = [*matrices, *(owner for _, owner in kept)]

    def _add_parts(self) -> None:
        parts = self.parts
        if parts.sources:
            self._add(UNSTORED_SOURCE, "features")
        if parts.record_number:
            self._add(Int64(name=RECORD_NUMBER, role="meta"), "record_number=True")
        if self.width:
            if sparse := [field.name for field in self.fields if field.entries is not None]:
                raise UsageError(f"groups cannot hold sparse rows. Use views={{{sparse[0]!r}: reader.Padded()}}.")
            self._add(Bool(name=GROUP_MASK, role="meta"), "groups")
        if parts.weights:
            self.fields.append(ArraySpec(parts.weights.feature.name + " as a weight", np.dtype(np.float32), ()))
            self.owners.append(parts.weights.feature)
        if self.width:
            self.fields = [replace(field, shape=(self.width, *field.shape)) for field in self.fields]

    def _add(self, feature: Feature, option: str) -> None:
        require_unused(feature.name, [field.name for field in self.fields], option)
        self.fields.append(ArraySpec(feature.name, feature.dtype, ()))
        self.owners.append(feature)

    def _require_one_input(self) -> None:
        if len(names := [field.name for field in self.inputs]) != 1:
            remedy = 'Choose one with features=, or join columns with stack={"inputs": "*"}.'
            if len(self.input_features) == 1:
                remedy = "Its view adds arrays. Leave out as_dict, and return the one that the model takes from map=."
            raise UsageError(
                f"as_dict=False needs exactly one input array, but a batch has {wording.listing(names) or 'none'}. "
                + remedy
            )

    @property
    def inputs(self) -> list[ArraySpec]:
        """The arrays apart from the labels and the weights."""
        labels = {name for feature in self.parts.labels for name in feature.array_names.values()}
        return [field for field in self.fields[: -1 if self.parts.weights else None] if field.name not in labels]

    @property
    def decoded_bytes(self) -> int:
        """The memory that decoding one sample takes."""
        columns = len(self.fields) + sum(len(stack.members) - 1 for stack in self.stacks)
        return sum(field.bytes for field in self.fields) + columns * self.layout.table_bytes

    def check(self, batch_size: int) -> None:
        for field, owner in zip(self.fields, self.owners, strict=True):
            if batch_size * field.bytes > self.limit(field):
                remedy = "leave it out with features="
                if field.name in self._unasked or owner.is_list:
                    remedy = f"crop it with views={{{owner.name!r}: reader.{owner.cropping_view}}}"
                raise UsageError(
                    f"a batch of {wording.quote(field.name)} with shape {[batch_size, *field.shape]} would take "
                    f"{wording.size(batch_size * field.bytes)}. Use a smaller batch, or {remedy}."
                )
        for warning in self._warnings:
            logging.getLogger("shardsmith").warning("%s", warning)

    def apply(self, columns: Sequence[Sequence[Column]], samples: ChunkSamples) -> list[Any]:
        """Takes the decoded columns of each feature, and returns the values of all `fields`."""
        values = self._stacked.apply(columns, samples) if self.stacks else self.apply_views(columns, samples)
        if self.parts.sources:
            values.append(Spans.of(self.parts.sources.names(samples.record_numbers)))
        if self.parts.record_number:
            values.append(samples.record_numbers)
        if self.width:
            values.append(np.ones(len(samples), np.bool_))
        if self.parts.weights:
            values.append(self.parts.weights.of(columns[self._weight_place]))
        return [spread(each, np.asarray(samples.members)) for each in values] if self.width else values

    def nest(self, values: Sequence[Any]) -> Any:
        """Returns the features alone, or a tuple of them, the label and the weights if there are any."""
        named, label = {field.name: value for field, value in zip(self.fields, values, strict=True)}, self.parts.label
        if label is None:
            return named if self.parts.as_dict else values[0]
        if isinstance(label, list) or label.parts:
            labels = {key: named.pop(name) for each in self.parts.labels for key, name in each.array_names.items()}
        else:
            labels = named.pop(label.name)
        targets = (labels, named.pop(self.fields[-1].name)) if self.parts.weights else (labels,)
        return named if self.parts.as_dict else named.popitem()[1], *targets


def _require_alone(packed: str, features: Sequence[Feature], parts: BatchParts) -> None:
    others = [feature.name for feature in features if feature.name != packed]
    if parts.sources:
        others.append(SOURCE)
    if parts.record_number:
        others.append(RECORD_NUMBER)
    if parts.weights:
        others.append(parts.weights.feature.name)
    if others or parts.labels:
        unfit = wording.listing(dict.fromkeys(others)) or "a label"
        raise OptionError(
            "views",
            f"Pack puts several records into one sample, so a batch cannot also have {unfit}. "
            f"Deliver only {wording.quote(packed)}, or use Window or Windows, which keep records apart.",
        )
