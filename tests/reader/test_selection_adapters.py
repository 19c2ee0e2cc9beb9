"""Selections, labels and weights reach each framework as they reach NumPy."""

import keras
import numpy as np
import pyarrow.compute as pc
import pytest
import tensorflow as tf

from shardsmith import reader


def assert_same(found, expected):
    found = tf.nest.map_structure(np.asarray, list(found))
    as_bytes = np.vectorize(lambda text: text.encode() if isinstance(text, str) else text, [object])
    for ours, theirs in zip(tf.nest.flatten(found), tf.nest.flatten(list(expected)), strict=True):
        np.testing.assert_array_equal(*(as_bytes(each) if each.dtype.hasobject else each for each in (ours, theirs)))


@pytest.mark.parametrize("is_grouped", [False, True])
def test_tensorflow_gets_the_same_batches_after_a_change_of_ranks(tables, is_grouped):
    rows = reader.mix([tables["rows"].select().sample(0.1), tables["packed"].select().sample(0.1, seed=1)])
    rows = rows.groups("user", size=3) if is_grouped else rows
    options = {"features": ["id", "word"], "label": ["kind", "day"], "weight": "w", "record_number": True}
    loader = reader.Loader(rows, batch_size=50, rank=1, world_size=2, **options)
    stream = loader.tf_stream(start_step=2)
    loader.resume(reader.Loader(rows, batch_size=100, **options).state(2))
    assert_same(stream.take(2 * len(loader) - 2), [*loader.epoch(0, 2), *loader.epoch(1)])


@pytest.mark.needs("torch")
def test_pytorch_gets_the_same_batches(tables):
    loader = reader.Loader(
        tables["packed"].select().balance(), batch_size=500, features=["id"], label=["kind"], weight="w"
    )
    assert_same(map(tuple, loader.torch()), loader.epoch(0))


def test_keras_takes_several_labels_and_weights_as_they_are(tables):
    rows = tables["packed"].select().sample(0.05).where(pc.field("x").is_valid())
    loader = reader.Loader(rows, batch_size=len(rows), features=["price"], label=["day", "x"], weight="w", fill=0)
    inputs = loader.keras_inputs()
    outputs = {
        name: keras.layers.Dense(1, kernel_initializer="zeros")(inputs["price"][:, None]) for name in ("day", "x")
    }
    model = keras.Model(inputs, outputs)
    model.compile("sgd", dict.fromkeys(outputs, "mae"))
    frame = rows.read().to_pandas()
    expected = np.mean((frame["day"].abs() + frame["x"].abs()) * frame["w"])
    assert model.fit(loader.keras(), shuffle=False, verbose=0).history["loss"] == [pytest.approx(expected, rel=1e-4)]
