"""Keeps the figures of `Standardize` and `Quantiles` the same from one version to the next.

A feature's figures are those of the first version that has values of it in `train`. That version stores nothing for
them. The next one stores the means and deviations, and names the shards that have the values. Only a version that
drops one of those shards has to read them, and stores their distributions instead. If it drops only the last few, as a
moving split does, it copies the values of those.
"""

import itertools
from collections.abc import Collection, Mapping, Sequence

from shardsmith.conversion.published import PublishedVersion
from shardsmith.features.base import Feature
from shardsmith.messages import wording
from shardsmith.options.errors import DatasetError
from shardsmith.store import distributions
from shardsmith.store.manifest import FrozenScaling, Split, VersionReference
from shardsmith.store.staging import Staging

_MAX_COPIED_VALUES = 1 << 23


def inherited(donor: PublishedVersion | None, published: PublishedVersion | None) -> tuple[FrozenScaling, ...]:
    """Returns the figures that `--schema-from` gives."""
    if not donor or (published and donor.folder.root == published.folder.root):
        return ()
    here = VersionReference(path=wording.printable(donor.folder.root), version=donor.manifest.version)
    return tuple(
        FrozenScaling(moments=each.moments, original=each.original or here) for each in donor.manifest.scalings()
    )


def is_current(published: PublishedVersion, donor: PublishedVersion | None, *, refit: bool) -> bool:
    """Whether the options ask for no other figures than the published version has."""
    frozen = published.manifest.frozen_scaling
    wanted = _sources(inherited(donor, published))
    return _sources(frozen) == wanted if refit else wanted.items() <= _sources(frozen).items()


def _sources(scalings: Sequence[FrozenScaling]) -> dict[str, object]:
    return {
        name: (pair, each.original and each.original.path) for each in scalings for name, pair in each.moments.items()
    }


def frozen(
    published: PublishedVersion | None,
    features: Sequence[Feature],
    splits: Mapping[str, Split],
    staging: Staging,
    given: Sequence[FrozenScaling] = (),
) -> tuple[FrozenScaling, ...]:
    """Returns the frozen figures of the next version: those that are `given`, and the published ones for the rest."""
    if not published:
        return tuple(given)
    taken = {name for each in given for name in each.moments}
    was_time = {feature.name: feature.element.is_time for feature in published.manifest.features}
    staying = {
        feature.name
        for feature in features
        if feature.takes_view("Standardize") and was_time.get(feature.name) == feature.element.is_time
    } - taken
    train = {shard.hash for shard in splits["train"].shards} if "train" in splits else set()
    found = list(given)
    for each in published.manifest.scalings():
        moments = {name: pair for name, pair in each.moments.items() if name in staying}
        if not moments:
            continue
        if each.distributions and not staging.find(each.distributions):
            raise DatasetError(
                f"{published.folder.locate(each.distributions)}, which holds the frozen quantiles, is missing or "
                "damaged. Restore it from a copy, or compute the figures again with --refit."
            )
        scaling = each.model_copy(update={"moments": moments})
        found += [scaling] if train.issuperset(each.shards) else _without_shards(scaling, train, published, staging)
    return tuple(found)


def _without_shards(
    scaling: FrozenScaling, train: Collection[str], published: PublishedVersion, staging: Staging
) -> list[FrozenScaling]:
    """Stores the values of the last shards, or else the distributions of all, in one file for each pass over them."""
    folder, manifest, left, parts = published.folder, published.manifest, dict(scaling.moments), []
    features = [each for each in manifest.features if each.name in left and each.takes_view("Quantiles")]
    first = tuple(itertools.takewhile(lambda shard: shard in train, scaling.shards))
    last, statistics = manifest.shards_of(scaling)[len(first) :], manifest.splits["train"].statistics
    share = sum(shard.records for shard in last) / manifest.splits["train"].records
    is_small = share <= 1 / 4 and share * sum(statistics[f.name].finite or 0 for f in features) <= _MAX_COPIED_VALUES
    try:
        if features and first and is_small and not scaling.distributions:
            file = staging.add("vocab", distributions.to_parquet(distributions.copy(folder, manifest, last, features)))
            return [scaling.model_copy(update={"shards": first, "distributions": file})]
        if features:
            for found in distributions.measure(folder, manifest, scaling, features):
                file = staging.add("vocab", distributions.to_parquet(found))
                parts.append(FrozenScaling(moments={name: left.pop(name) for name in found}, distributions=file))
    except DatasetError:
        pass  # A run must be able to replace damaged shards. A reader that asks for these quantiles gets an error.
    return [*parts, FrozenScaling(moments=left)] if left else parts
