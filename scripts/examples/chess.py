"""Evaluates chess positions from two sparse inputs: python chess.py [DATASET]

schemas/sparse.toml makes such a dataset. XLA takes no SparseTensor, so where Keras would use it, which is on a
GPU, the rows come padded and an Embedding does the first Dense layer's work.
"""

import keras
import made_up
from keras import layers, ops

import shardsmith
from shardsmith import reader

SIDES = ("indices1", "indices2")


def make(folder):
    source = shardsmith.Sparse(made_up.chess(folder / "raw"), width=24_576)
    return shardsmith.convert(source, folder / "out", split={"train": 0.9, "val": 0.1}).path


def first_layer(feature, xla):
    """Returns the inputs of one side, and its 256 sums."""
    if not xla:
        rows = keras.Input((feature.width,), sparse=True, name=feature.name)
        return [rows], layers.Dense(256)(rows)
    indices = keras.Input((None,), dtype="int32", name=feature.name)
    weights = keras.Input((None,), name=f"{feature.name}_{'mask' if feature.binary else 'values'}")
    small = keras.initializers.RandomUniform(-0.015, 0.015)
    return [indices, weights], ops.sum(layers.Embedding(feature.width, 256, small)(indices) * weights[..., None], 1)


def train(dataset, xla, epochs=2):
    """Returns the validation error as a share of the error of guessing the mean."""
    data = reader.open(dataset)
    inputs, sums = zip(*(first_layer(data.features[name], xla) for name in SIDES), strict=True)
    x = layers.Concatenate()(list(sums))
    for units in (32, 32, 1):
        x = layers.Dense(units)(layers.LeakyReLU()(x))
    model = keras.Model({each.name: each for side in inputs for each in side}, x)
    model.compile(keras.optimizers.Adam(0.003), "mse", jit_compile=xla)

    options = {"batch_size": 512, "views": dict.fromkeys(SIDES, reader.Padded()) if xla else None}
    training, validation = (reader.load(dataset, split, **options) for split in ("train", "val"))
    history = model.fit(training, validation_data=validation, epochs=epochs, shuffle=False, verbose=2).history
    return history["val_loss"][-1] / data.statistics("label", "val")["std"] ** 2


if __name__ == "__main__":
    with made_up.dataset(make) as path:
        has_gpu = bool(keras.distribution.list_devices("gpu"))
        print(f"Validation error, against guessing the mean: {train(path, xla=has_gpu):.1%}")
