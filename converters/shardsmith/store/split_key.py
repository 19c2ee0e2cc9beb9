"""Reads the split key of a dataset, which an adopted one or one in format 1 or 2 does not record, and its hashes."""

import numpy as np
from numpy.typing import NDArray

from shardsmith.messages import wording
from shardsmith.options.columns import clean
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import CONTENTS, SOURCE, Manifest, Shard, SplitKey

_DEFAULTS = {"pairs": "query_id", "frames": "group", "sparse": "qid"}  # by kind


def of(manifest: Manifest) -> SplitKey:
    """Returns the recorded key, or else the one that the records were split by."""
    return manifest.split_key or of_formats_1_and_2(manifest, _DEFAULTS.get(manifest.recipe["sources"][0]["kind"]))


def describe(key: SplitKey) -> str:
    if key.feature is None:
        return wording.quote(SOURCE) if key.row == (SOURCE,) else "the whole row"
    return "a sample's contents" if key.feature == CONTENTS else wording.quote(key.feature)


def hashes(folder: DatasetFolder, shard: Shard) -> NDArray[np.int64]:
    """Returns the stored hash of the split key of each of a shard's rows."""
    if not shard.key_hashes or shard.key_hashes.bytes != 8 * shard.records:
        raise folder.damaged(shard, "the manifest does not have a hash for the split key of each of its records")
    return np.frombuffer(folder.read(shard.key_hashes), "<i8")


def of_formats_1_and_2(manifest: Manifest, default: str | None) -> SplitKey:
    """Returns the key that those formats implied. `default` is the key of a new dataset of its kind."""
    recipe, meta = manifest.recipe, {feature.name for feature in manifest.features if feature.role == "meta"}
    if recipe.get("split_by") is not None:
        feature = clean(recipe["split_by"])
    elif default == "qid" and is_divided(manifest):  # those formats split queries row by row
        feature = None
    else:
        feature = default if default in meta else None
    texts = [each.name for each in manifest.source_features or manifest.features if each.is_read_as_text]
    row, id_limits = ((SOURCE,), {}) if SOURCE in meta else _whole_row(manifest)
    is_alphabetical = bool(recipe.get("split_from")) and feature in texts
    return SplitKey(feature=feature, row=row, id_limits=id_limits, is_alphabetical=is_alphabetical)


def is_divided(manifest: Manifest) -> bool:
    """Whether a hash has chosen among several splits."""
    return len(manifest.recipe.get("split", ())) > 1


def _whole_row(manifest: Manifest) -> tuple[tuple[str, ...], dict[str, int]]:
    """Returns `row` and `id_limits`. Samples and folds left out the features whose stored values could change.

    A vocabulary that grows gives unknown values new ids. When a hashed or tokenized column is added, the earlier rows
    get the ids of an empty text, and not a missing value.
    """
    joined = {name for join in manifest.joins or () for name in join.columns}
    row = [feature for feature in manifest.features if feature.name not in joined] or manifest.features
    added, changeable = set(manifest.optional_columns or ()), set(manifest.counted)
    for feature in row:
        is_cross_of_such = feature.is_hashed and (joined | added) & {*feature.name.split("_x_")}
        if is_cross_of_such or (feature.name in added and (feature.element.is_hashed or feature.is_sequence)):
            changeable.add(feature.name)
    names = tuple(feature.name for feature in row)
    if any(feature.role != "label" and feature.name not in changeable for feature in row):
        return names, {name: 0 for name in names if name in changeable}
    return names, {feature.name: feature.element.id_count or 0 for feature in row if feature.name in manifest.counted}
