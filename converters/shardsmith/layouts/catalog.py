"""The layouts by name."""

from collections.abc import Mapping, Sequence

from shardsmith.features.base import Feature
from shardsmith.features.statistics import Statistics
from shardsmith.kernels import jit
from shardsmith.layouts.base import Layout
from shardsmith.layouts.packed.layout import USE_ROWS, PackedLayout
from shardsmith.layouts.rows import RowsLayout
from shardsmith.messages import wording
from shardsmith.options.errors import UsageError


def check_features(name: str, features: Sequence[Feature]) -> None:
    """Refuses features that the layout of this name cannot store."""
    for feature in features:
        if name == "packed" and feature.is_always_long:
            raise UsageError(
                f"the packed layout is for short records, and cannot store {wording.quote(feature.name)}, which is "
                f"{feature.describe()}. {USE_ROWS}"
            )


def expect_encoding(name: str | None) -> None:
    """Lets spare cores compile the kernels that write this layout, while a first run compiles those that parse."""
    encoder = "layouts.packed.encode" if name == "packed" else "records.encode"
    jit.expect(*(f"shardsmith.{module}" for module in (encoder, "features.gathering", "records.checksum")))


def layout_for(
    name: str,
    features: Sequence[Feature],
    wanted: Sequence[Feature] | None = None,
    statistics: Sequence[Mapping[str, Statistics]] = (),
) -> Layout:
    """Returns the layout of shards with these features, set up to decode `wanted`. `statistics` are by split."""
    check_features(name, features)
    return PackedLayout(features, wanted, statistics) if name == "packed" else RowsLayout(features, wanted)
