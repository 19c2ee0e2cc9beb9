"""The base classes of views."""

import abc
import functools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.features.statistics import Statistics
from shardsmith.messages import wording
from shardsmith.options.errors import OptionError
from shardsmith.options.model import BriefHelp
from shardsmith.reader.views.samples import ViewSamples
from shardsmith.records.decode import Column
from shardsmith.store.manifest import Manifest


@dataclass(frozen=True)
class ArraySpec:
    """Describes one array of a batch. Until it is delivered, text is `Spans` whose starts have this shape."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # of one sample; the largest, where it varies
    varies: bool = False  # whether an axis of `shape` differs from batch to batch
    entries: int | None = None  # for a sparse array, the mean number of entries in a row
    can_grow: bool = False  # whether that axis fits the dataset's longest value, which new data can exceed
    step_axes: int = 0  # how many axes follow that one

    @property
    def static_shape(self) -> tuple[int | None, ...]:
        """The shape of one sample, with None for an axis that differs from batch to batch."""
        return self.input_shape if self.varies else self.shape

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        """The shape for a model's input, with None also for an axis that can differ in later versions."""
        axis = len(self.shape) - 1 - self.step_axes
        return (*self.shape[:axis], None, *self.shape[axis + 1 :]) if self.varies or self.can_grow else self.shape

    def mask(self) -> "ArraySpec":
        """Returns the array of the same shape that says which of this one's values are real."""
        return replace(self, name=f"{self.name}_mask", dtype=np.dtype(np.bool_))

    @property
    def type_name(self) -> str:
        """The name of the type in TensorFlow and Keras."""
        return "string" if self.dtype.hasobject else self.dtype.name

    @property
    def bytes(self) -> int:
        if self.entries is not None:
            return 20 * self.entries
        return math.prod(self.shape) * (24 if self.dtype.hasobject else self.dtype.itemsize)


@dataclass(frozen=True)
class ViewContext:
    """The feature that a view is applied to, and what is known of its values."""

    feature: Feature
    split: str  # that is being read
    statistics: Statistics  # of that split
    all_statistics: Sequence[Statistics]  # of every split
    moments: tuple[float, ...]  # the mean and the standard deviation that Standardize uses, if there are any
    training: bool
    all_features: Sequence[Feature]  # of the dataset
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, feature: Feature, manifest: Manifest, split: str, training: bool) -> "ViewContext":
        found = {name: each.statistics[feature.name] for name, each in manifest.splits.items()}
        statistics, moments = list(found.values()), manifest.moments(feature.name)
        return cls(feature, split, found[split], statistics, moments, training, manifest.features)

    @property
    def name(self) -> str:
        return self.feature.name

    @functools.cached_property
    def overall(self) -> Statistics:
        """The statistics of all splits together. Shapes come from these, so that one model fits every split."""
        return functools.reduce(Statistics.merge, self.all_statistics)

    def require(self, view: str, wanted: str) -> Feature:
        """Returns the feature if it supports this view. `wanted` describes the features that do, for the error."""
        if not self.feature.takes_view(view):
            name = wording.quote(self.name)
            raise OptionError("views", f"{view} is for {wanted}, but {name} is {self.feature.describe()}.")
        return self.feature


class BoundView(abc.ABC):
    """A view that is bound to one feature, and turns its decoded columns into arrays."""

    fields: list[ArraySpec]
    repeats: int = 1  # the largest number of samples that it makes of one record
    is_even: bool = True  # whether every record gives that many
    buckets: tuple[int, ...] = ()  # the lengths by which samples are grouped into batches
    keeps_values: bool = False  # whether its only array is the decoded numbers, with 0 for a missing one
    # Views of single numbers that have the same key can be `joined`. None means that it works on one column only.
    matrix_key: Hashable = None

    @abc.abstractmethod
    def apply(self, columns: Sequence[Column], samples: ViewSamples) -> list[Any]:
        """Takes a column for each key of the feature, and returns the values of `fields`."""

    @property
    def has_mask(self) -> bool:
        return len(self.fields) > 1

    def pads(self, lengths: range) -> bool:
        """Whether it can pad a value whose length is in this range."""
        return bool(lengths) and lengths.start < self.fields[0].shape[0]

    def joined(self, views: Sequence[Self]) -> "BoundView":
        """Returns the view of a matrix [row, feature] that does to each column what one of `views` does."""
        return self

    def counts(self, lengths: NDArray[np.int32]) -> NDArray[np.int64]:
        """Returns how many samples it makes of records with these lengths."""
        return np.full(len(lengths), self.repeats)


class View(metaclass=BriefHelp):
    """The options that say how one feature's stored values become the arrays of a batch."""

    @abc.abstractmethod
    def _bind(self, context: ViewContext) -> BoundView: ...

    @property
    def _takes_fill(self) -> bool:
        """Whether it leaves the value of its padding to the loader's `fill`."""
        return False

    @property
    def _filler(self) -> float | str | bytes | None:
        """The value that it was given for gaps, if any."""
        return None

    def _with_fill(self, value: float) -> "View":
        raise NotImplementedError
