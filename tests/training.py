"""A small model whose weights depend on every detail of a run, and ways to disturb its training."""

import random
import sys

import keras
import numpy as np

from shardsmith import reader

EPOCHS = 3


class Interrupted(Exception):
    pass


class Interrupt(keras.callbacks.Callback):
    def __init__(self, steps):
        super().__init__()
        self.left = steps

    def on_train_batch_end(self, batch, logs=None):
        self.left -= 1
        if not self.left:
            raise Interrupted


def loader(kinds, **options):
    """Has 6 steps, of which the last is short."""
    views = {"tokens": reader.Window(16, keep="random", pad="random")}
    return reader.Loader(kinds / "tokens", **{"batch_size": 4, "views": views} | options)


def model(batches, seed=0, **options):
    random.seed(seed)  # which seeds the layers. `keras.utils.set_random_seed` imports TensorFlow.
    if keras.config.backend() == "torch":
        sys.modules["torch"].manual_seed(seed)
    inputs = batches.keras_inputs()
    x = keras.layers.Dropout(0.3)(keras.layers.Flatten()(keras.layers.Embedding(200, 2)(inputs["tokens"])))
    made = keras.Model(inputs, keras.layers.Dense(1)(x))
    made.compile(keras.optimizers.Adam(0.05), "mse", metrics=["mae"], **options)
    return made


def _decay():
    return keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.5)


def undisturbed(kinds):
    batches = loader(kinds)
    trained = model(batches)
    trained.fit(batches.keras(), epochs=EPOCHS, callbacks=[_decay()], shuffle=False, verbose=0)
    return trained


def fit(trained, batches, folder, *callbacks):
    checkpoint = reader.Checkpoint(folder, batches, every=2)
    options = {"initial_epoch": checkpoint.epoch, "epochs": EPOCHS, "shuffle": False, "verbose": 0}
    return trained.fit(checkpoint.batches(), callbacks=[checkpoint, _decay(), *callbacks], **options)


def same_weights(one, other):
    return all(np.array_equal(a, b) for a, b in zip(one.get_weights(), other.get_weights(), strict=True))
