"""Parses records with TensorFlow's own operations, for pipelines that cannot call into Python."""

import functools
from typing import Any

import tensorflow as tf

from shardsmith.features.base import Feature
from shardsmith.options.errors import UsageError
from shardsmith.reader import filling
from shardsmith.store import gaps
from shardsmith.store.manifest import Manifest


@tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
def parse(manifest: Manifest, records: Any, fill: float | None) -> Any:
    features = [feature for feature in manifest.features if feature.role != "meta"]
    try:
        fills = {feature.name: _fill_of(manifest, feature, filling.checked(fill)) for feature in features}
    except UsageError as error:
        vars(error)["ag_pass_through"] = True  # inside `map`, AutoGraph would turn it into an error of its own
        raise
    records = tf.convert_to_tensor(records, tf.string)
    specs = {key.name: spec for f in features for key, spec in zip(f.keys, f.tf_specs(tf, fills[f.name]), strict=True)}
    layout, absent = manifest.decoder(features), {name for shard in manifest.shards for name in shard.absent or ()}
    parsed = layout.tf_parse(tf, tf.reshape(records, [-1]), specs, absent)
    values, shaped = {}, functools.partial(_shaped_like, records)
    for feature in features:
        longest = max(manifest.overall(feature.name).max_length or 0, 1)
        batch = feature.tf_batch(tf, [parsed[key.name] for key in feature.keys], longest, fills[feature.name])
        values[feature.name] = tf.nest.map_structure(shaped, batch) if layout.has_row_records else batch
    labels: dict[str, Any] = {}
    for feature in (feature for feature in features if feature.role == "label"):
        value = values.pop(feature.name)
        labels |= value if feature.parts else {feature.name: value}
    return (values, labels if len(labels) > 1 else labels.popitem()[1]) if labels else values


def _fill_of(manifest: Manifest, feature: Feature, fill: float | None) -> float:
    """Returns what the feature's gaps become. The records can be from any split."""
    found = gaps.of(manifest, feature)
    is_missing = found and found.has_missing and feature.role != "label"
    if not (found and (is_missing or found.has_padding)):
        return feature.padding
    if fill is not None:
        if not feature.element.holds(fill):
            raise UsageError(f"{filling.does_not_fit(fill, feature)} Choose another value.")
        return fill
    way_out = "Say what to put there, as in records.map(lambda each: data.parse(each, fill=0))."
    if is_missing:
        raise UsageError(f"{filling.missing_in([feature], 'the dataset')} {way_out}")
    if found.overall.holds_zero is not False:  # an older version has not counted its zeros
        raise UsageError(f"{filling.zero_in([feature])} {way_out}")
    return 0


def _shaped_like(records: Any, batch: Any) -> Any:
    if isinstance(batch, tf.SparseTensor):
        if records.shape.rank != 0:
            return batch
        return tf.SparseTensor(batch.indices[:, 1:], batch.values, batch.shape[1:].as_list())
    shape = records.shape.concatenate(batch.shape[1:])
    if records.shape.rank != 1:
        batch = tf.reshape(batch, tf.concat([tf.shape(records), tf.shape(batch)[1:]], 0))
    batch.set_shape(shape)
    return batch
