"""The check that a type which can no longer change is still fine enough for a feature's numbers."""

import numpy as np

from shardsmith.features.base import Feature
from shardsmith.messages import wording
from shardsmith.options.notes import Doubt, Note
from shardsmith.parsing.spread import Spread
from shardsmith.schema.policy import SchemaPolicy

CHECK = "lost-digits"


def doubts(feature: Feature, spread: Spread, policy: SchemaPolicy, fix: str) -> list[Note]:
    """Returns a doubt if numbers have arrived for which a first conversion would not have chosen float32.

    A dataset that got its types before there was such a rule keeps them, and gets only a note.
    """
    if feature.element.dtype != np.float32 or spread.fits_float32 or not policy.frozen:
        return []
    cause = (
        f"{wording.quote(feature.name)} is stored as float32, which changes its values by up to "
        f"{spread.float32_error:.2g}, while their standard deviation is {spread.std:.2g}."
    )
    return [f"{cause} {fix}" if policy.frozen.has_old_rules else Doubt(CHECK, cause, fix)]
