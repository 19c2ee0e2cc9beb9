"""Evaluates chess positions from two sparse inputs: python chess.py [DATASET [NEW_INPUT]]

schemas/sparse.toml makes such a dataset, and any other sparse dataset with one number as its label works too.
On a GPU, Keras compiles with XLA, which does not support SparseTensor. There the rows are padded, and an Embedding
takes the place of the first Dense layer.
"""

import keras
import made_up
import tensorflow as tf
from keras import layers, ops

import shardsmith
from shardsmith import reader


def make(folder):
    """Holds out a whole chunk. Neighbouring rows come from one game, so a split by row would flatter the model."""
    *chunks, last = sorted(made_up.chess(folder / "raw", chunks=5).iterdir())
    train, val = (shardsmith.Sparse(own, split=name, width=24_576) for name, own in (("train", chunks), ("val", last)))
    return shardsmith.convert([train, val], folder / "out").path


def first_layer(inputs, feature):
    """Returns the 256 sums of one side."""
    rows = inputs[feature.name]
    if rows.sparse:
        return layers.Dense(256)(rows)
    weights = ops.cast(inputs[f"{feature.name}_{'mask' if feature.binary else 'values'}"], "float32")
    small = keras.initializers.RandomUniform(-0.015, 0.015)
    return ops.sum(layers.Embedding(feature.width, 256, small)(rows) * weights[..., None], 1)


def train(dataset, xla, epochs=2, save_to=None):
    """Returns the validation error as a share of the error of guessing the mean."""
    data = reader.open(dataset)
    sides = [name for name, feature in data.features.items() if feature.role == "input"]
    held_out = made_up.held_out(data)
    options = {"batch_size": 512, "views": dict.fromkeys(sides, reader.Padded()) if xla else None}
    training, validation = (reader.Loader(dataset, split, **options) for split in ("train", held_out))
    inputs = training.keras_inputs()
    x = ops.concatenate([first_layer(inputs, data.features[name]) for name in sides], 1)
    for units in (32, 32, 1):
        x = layers.Dense(units)(layers.LeakyReLU()(x))
    model = keras.Model(inputs, x)
    model.compile(keras.optimizers.Adam(0.003), "mse", jit_compile=xla)

    fitted = model.fit(training.keras(), validation_data=validation.keras(), epochs=epochs, shuffle=False, verbose=2)
    if save_to:
        shardsmith.Preprocessor(training).save(save_to / "inputs")
        model.save(save_to / "model.keras")
    return fitted.history["val_loss"][-1] / data.statistics("label", held_out)["std"] ** 2


def predict(folder, new):
    """Returns the evaluation of each position in chunk folders or libsvm files, or in a SciPy matrix for each side."""
    prepare = shardsmith.Preprocessor.load(folder / "inputs")
    model = keras.saving.load_model(folder / "model.keras", compile=False)
    features = {
        name: tf.SparseTensor(*each) if isinstance(each, tuple) else each for name, each in prepare(new).items()
    }
    return model.predict_on_batch(features)[:, 0]


def make_new(folder):
    return made_up.chess(folder / "new", 1, 3)


if __name__ == "__main__":
    with made_up.dataset(make) as path:
        saved = made_up.model_folder(path)
        has_gpu = bool(keras.distribution.list_devices("gpu"))
        print(f"Validation error, against guessing the mean: {train(path, xla=has_gpu, save_to=saved):.1%}")
        made_up.show_predictions(predict, saved, make_new)
