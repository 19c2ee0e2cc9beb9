"""Parses records with TensorFlow's own operations, for pipelines that cannot call into Python."""

import math
from typing import Any

import tensorflow as tf

from shardsmith.features.base import Feature
from shardsmith.reader import layout
from shardsmith.records import wire
from shardsmith.store.manifest import Manifest

_TYPES = {wire.INT: tf.int64, wire.FLOAT: tf.float32, wire.BYTES: tf.string}


@tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
def parse(manifest: Manifest, records: Any) -> Any:
    features = [feature for feature in manifest.features if feature.role != "meta"]
    records = tf.convert_to_tensor(records, tf.string)
    parsed = tf.io.parse_example(tf.reshape(records, [-1]), {feature.name: _spec(feature) for feature in features})
    values = {}
    for feature in features:
        value, shape = parsed[feature.name], []
        if feature.key.many:
            shape = [layout.longest(manifest, feature)]
            value = value.to_tensor(feature.element.wire_value(0), shape=[None, *shape])
        value = feature.element.from_tensor(tf, value)
        if records.shape.rank != 1:
            value = tf.reshape(value, tf.concat([tf.shape(records), tf.constant(shape, tf.int32)], 0))
        value.set_shape(records.shape.concatenate(shape))
        values[feature.name] = value
    return (values, values.pop(manifest.label.name)) if manifest.label else values


def _spec(feature: Feature) -> Any:
    kind = _TYPES[feature.key.kind]
    if feature.key.many:
        return tf.io.RaggedFeature(kind)
    # A record of a split without labels must not pass for one of class 0.
    absent = 0 if feature.role != "label" else math.nan if feature.dtype.kind == "f" else -1
    return tf.io.FixedLenFeature([], kind, default_value=feature.wire_value(absent))
