import os
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from helpers import run_python
from shardsmith import reader
from shardsmith.reader import Fill, Loader


def ids(batches):
    return [np.asarray(features["id"]).tolist() for features, _ in batches]


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 700, "shuffle_bytes": "400kB"},
        {"batch_size": 700, "drop_remainder": True},
        {"batch_size": 857, "rank": 0, "world_size": 7},  # this rank's last batch borrows a sample
    ],
)
def test_tf_gives_the_loaders_batches_with_exact_cardinality(numbered, options):
    loader = Loader(numbered, **options)
    batches = loader.tf(initial_epoch=2)
    assert batches.cardinality() == len(loader)
    iter(batches)  # never read, so it is no epoch
    assert [ids(batches), ids(batches)] == [ids(loader.epoch(2)), ids(loader.epoch(3))]

    stream, steps = loader.tf_stream(start_step=2 * len(loader) - 3), len(loader) + 3
    assert stream.cardinality() == tf.data.INFINITE_CARDINALITY
    assert ids(stream.take(steps)) == ids(stream.take(steps)) == ids(loader.epoch(1))[-3:] + ids(loader.epoch(2))


def test_several_open_iterators_do_not_disturb_each_other(numbered):
    loader = Loader(numbered, batch_size=2000, shuffle_bytes="300kB")
    batches = loader.tf()
    together = list(zip(batches, batches, batches, strict=True))
    assert [ids(epoch) for epoch in zip(*together, strict=True)] == [ids(loader.epoch(i)) for i in range(3)]


def test_filled_text_crosses_into_tensorflow(convert):
    path = convert("a,b,c\nx,,p\n,y,q\n").path
    batch = reader.load(path, shuffle=False, views={"a": Fill("?", mask=True), "b": Fill("none")}).get_single_element()
    found = {name: values.numpy().tolist() for name, values in batch.items()}
    assert found == {"a": [b"x", b"?"], "a_mask": [True, False], "b": [b"none", b"y"], "c": [b"p", b"q"]}


def test_parse_does_not_invent_a_label(convert, tmp_path):
    (tmp_path / "a.csv").write_text("n,y\n1,cat\n")
    (tmp_path / "b.csv").write_text("n\n2\n")
    data = convert({"train": tmp_path / "a.csv", "test": tmp_path / "b.csv"}, label="y").data
    assert [int(label) for _, label in tf.data.TFRecordDataset(data.files()).map(data.parse)] == [0, -1]


def test_fit_sees_every_record_of_consecutive_epochs(numbered):
    seen = []

    class Recorder(keras.Model):
        def call(self, features):
            return features["id"]

        def train_step(self, data):
            tf.numpy_function(lambda batch: seen.append(batch.tolist()), [data[0]["id"]], [])
            return {}

    model = Recorder()
    model.compile(jit_compile=False)
    model.fit(reader.load(numbered, batch_size=4096), epochs=3, shuffle=False, verbose=0)
    assert seen == [batch for epoch in range(3) for batch in ids(Loader(numbered, batch_size=4096).epoch(epoch))]


def test_keras_learns_wine_quality(convert, samples):
    result = convert(samples / "winequality-red.csv", label="quality", split="train=0.8,val=0.2")
    keras.utils.set_random_seed(0)
    inputs = {name: keras.Input((), name=name) for name in result.types if name != "quality"}
    scaled = [
        (x - result.data.statistics(name)["mean"]) / result.data.statistics(name)["std"] for name, x in inputs.items()
    ]
    model = keras.Model(inputs, keras.layers.Dense(1)(keras.ops.stack(scaled, axis=1)))
    model.compile(keras.optimizers.SGD(0.02), "mse")
    model.fit(reader.load(result.path, "train"), epochs=6, shuffle=False, verbose=0)
    error = model.evaluate(reader.load(result.path, "val"), verbose=0)
    assert error < 0.8 * result.data.statistics("quality", "val")["std"] ** 2


def test_damage_reaches_tensorflow_as_an_error_and_never_as_the_end(numbered, tmp_path):
    out = shutil.copytree(numbered, tmp_path / "out", symlinks=True)
    shard = Path(reader.open(out).files()[-1])
    shard.write_bytes(shard.read_bytes()[:-1] + b"?")
    with pytest.raises(tf.errors.OpError, match=f"{shard.name} is damaged"):
        list(reader.load(out, batch_size=999, shuffle=False, shuffle_bytes="300kB"))


def test_python_exits_cleanly_with_iterators_open(numbered):
    code = """
import sys
from shardsmith import reader
loader = reader.Loader(sys.argv[1], batch_size=2000, shuffle_bytes="200kB")
iterators = iter(loader.tf()), iter(loader.tf_stream().prefetch(50))
print(*(len(next(iterator)[1]) for iterator in iterators))
"""
    done = run_python(code, numbered, env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0"})
    assert (done.returncode, done.stdout) == (0, "2000 2000\n")
    assert not any(word in done.stderr for word in ("Traceback", "Exception", "terminate", "Python interpreter"))
