"""Finds the boundaries of `Quantiles`, from the values of `train` that the dataset has frozen its scaling on."""

import dataclasses
import math
import os
from collections.abc import Iterator, Mapping, Sequence

from shardsmith.messages import wording
from shardsmith.options import paths
from shardsmith.options.errors import DatasetError, OptionError
from shardsmith.reader.arguments import choose
from shardsmith.reader.views.base import View, ViewContext
from shardsmith.reader.views.numbers import Quantiles
from shardsmith.store import distributions
from shardsmith.store.distributions import Distribution
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import FrozenScaling, Manifest

_MOST_REMEMBERED = 4096
_remembered: dict[object, tuple[float, ...]] = {}  # by the files of the values, the feature and the number of buckets


def fitted(views: Mapping[str, View], folder: DatasetFolder, manifest: Manifest) -> Mapping[str, View]:
    """Returns the views, in which every `Quantiles` has its boundaries."""
    if not isinstance(views, Mapping):  # BatchSpec refuses it
        return views
    unfitted = {name: view for name, view in views.items() if isinstance(view, Quantiles) and view.boundaries is None}
    if not unfitted:
        return views
    found = boundaries({name: int(view.n) for name, view in unfitted.items()}, folder, manifest)
    return {**views, **{name: dataclasses.replace(view, boundaries=found[name]) for name, view in unfitted.items()}}


def boundaries(buckets: Mapping[str, int], folder: DatasetFolder, manifest: Manifest) -> dict[str, tuple[float, ...]]:
    """Returns the boundaries for a number of buckets by feature. After `--schema-from`, they are the original's."""
    for feature in choose(manifest, list(buckets), "views"):
        ViewContext.of(feature, manifest, next(iter(manifest.splits)), training=False).require("Quantiles", "numbers")
    found: dict[str, tuple[float, ...]] = {}
    for scaling in manifest.scalings():
        if own := {name: n for name, n in buckets.items() if name in scaling.moments}:
            if scaling.original:
                found |= boundaries(own, *_original(folder, scaling))
            else:
                found |= _own_boundaries(own, folder, manifest, scaling)
    if lacking := [name for name in buckets if name not in found]:
        raise OptionError(
            "views",
            f"Quantiles needs the values of {wording.quote(lacking[0])} in train, but there are none. "
            "Pass boundaries= instead.",
        )
    return found


def _own_boundaries(
    buckets: Mapping[str, int], folder: DatasetFolder, manifest: Manifest, scaling: FrozenScaling
) -> dict[str, tuple[float, ...]]:
    features = choose(manifest, list(buckets), "views")
    keys = {each.name: (scaling.shards, scaling.distributions, each, buckets[each.name]) for each in features}
    found = {name: known for name, key in keys.items() if (known := _remembered.get(key))}
    if len(_remembered) > _MOST_REMEMBERED:
        _remembered.clear()
    if unknown := [name for name in buckets if name not in found]:
        for some in _distributions(unknown, folder, manifest, scaling):
            for name, distribution in some.items():
                found[name] = _remembered[keys[name]] = distribution.boundaries(buckets[name])
    return found


def _distributions(
    names: Sequence[str], folder: DatasetFolder, manifest: Manifest, scaling: FrozenScaling
) -> Iterator[dict[str, Distribution]]:
    if scaling.shards:
        yield from distributions.measure(folder, manifest, scaling, choose(manifest, names, "views"))
    elif scaling.distributions:
        yield distributions.from_parquet(folder.read(scaling.distributions), names)
    else:
        raise DatasetError(
            f"{folder.root} does not have the frozen quantiles of {wording.quote(names[0])}: the shards with its "
            "values were lost. Pass boundaries=, or convert with --refit and train again."
        )


def _original(folder: DatasetFolder, scaling: FrozenScaling) -> tuple[DatasetFolder, Manifest]:
    """Returns the dataset that `--schema-from` named. It may have moved, so its means identify it."""
    assert scaling.original
    path, version = scaling.original.path, scaling.original.version
    for root in dict.fromkeys([path, f"{os.path.dirname(folder.root)}/{os.path.basename(path)}"]):
        for number in (version, None):
            try:
                found = (other := DatasetFolder(root)).manifest(number)
            except DatasetError:
                continue
            own = {name: pair for each in found.scalings() if not each.original for name, pair in each.moments.items()}
            if all(name in own and _are_close(pair, own[name]) for name, pair in scaling.moments.items()):
                return other, found
    raise DatasetError(
        f"{folder.root} was converted with --schema-from, so Quantiles needs the train split of version {version} of "
        f"{paths.shown(path)}, which was not found. Convert again with --schema-from, or pass "
        "boundaries=reader.open(ORIGINAL).quantiles(NAME, n)."
    )


def _are_close(first: Sequence[float], second: Sequence[float]) -> bool:
    """Compares with a tolerance, because shards of another size sum the same numbers in another order."""
    return len(first) == len(second) and all(
        math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-9 * first[-1]) for a, b in zip(first, second, strict=True)
    )
