"""What the survey decides, and every task then follows."""

from shardsmith.features.base import Feature
from shardsmith.features.catalog import AnyFeature
from shardsmith.store.manifest import Spelling, Stored


class Schema(Stored):
    features: tuple[AnyFeature, ...]
    classes: tuple[str, ...] = ()  # of the label, by id
    spelling: Spelling = Spelling()
    unlabelled: tuple[str, ...] = ()  # the splits in which no record has the label

    @property
    def label(self) -> Feature | None:
        return next((feature for feature in self.features if feature.role == "label"), None)
