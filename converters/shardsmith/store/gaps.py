"""Finds the gaps in a dataset's values that a batch has to fill: missing numbers, and the padding of short lists."""

import functools
from dataclasses import dataclass

from shardsmith.features.base import Feature
from shardsmith.features.statistics import Statistics
from shardsmith.store.manifest import Manifest


@dataclass(frozen=True)
class FeatureGaps:
    """What the statistics say about the gaps of one feature, in the rows that are read."""

    feature: Feature
    own: Statistics  # of the splits that are read
    manifest: Manifest

    @functools.cached_property
    def overall(self) -> Statistics:
        """The statistics of the whole dataset. Merging them takes time, which counts for a wide table."""
        return self.manifest.overall(self.feature.name)

    @property
    def has_missing(self) -> bool:
        """Whether a value is missing. Where lengths vary, a missing list is only the shortest one."""
        if self.feature.is_lags:
            return self.own.has_item_gaps
        return bool(self.own.missing) and not self.overall.length_varies

    @property
    def lengths(self) -> range:
        """The lengths that its values can have. It is empty for a scalar, and for a tensor of a fixed shape."""
        if self.own.max_length is None and not (self.own.missing and self.overall.length_varies):
            return range(0)
        shortest = 0 if self.own.missing and self.overall.length_varies else self.own.min_length or 0
        return range(shortest, (self.own.max_length or 0) + 1)

    @property
    def has_padding(self) -> bool:
        """Whether a value is shorter than the longest in the dataset."""
        return self.overall.length_varies and self.lengths.start < (self.overall.max_length or 0)


def of(manifest: Manifest, feature: Feature, split: str | None = None) -> FeatureGaps | None:
    """Returns the gaps in a split, or in all. It returns None if the feature has its own value for them, as ids do."""
    if not feature.takes_fill(has_vocabulary=feature.name in manifest.vocabularies):
        return None
    own = manifest.overall(feature.name) if split is None else manifest.splits[split].statistics[feature.name]
    return FeatureGaps(feature, own, manifest)
