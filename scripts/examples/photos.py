"""Classifies images with a small ConvNet: python photos.py [DATASET [NEW_INPUT]]

schemas/images.toml makes such a dataset. `val` scores the model, or else `test`.
"""

import sys

import keras
import made_up
from keras import layers

import shardsmith
from shardsmith import reader

REAL = reader.Image(224, flip=True, center=0.875)
MADE_UP = reader.Image(32, flip=True, scale=(0.5, 1))


def make(folder):
    source = shardsmith.Images(made_up.photos(folder / "raw"))
    return shardsmith.convert(source, folder / "out", split={"train": 0.75, "val": 0.25}).path


def train(dataset, view, batch_size, epochs, save_to=None):
    options = {"batch_size": batch_size, "views": {"image": view, "label": reader.OneHot()}}
    training = reader.Loader(dataset, "train", **options)
    scoring = reader.Loader(dataset, made_up.held_out(reader.open(dataset)), **options)
    classes = next(training.epoch(0))[1].shape[1]

    inputs = training.keras_inputs()
    x = layers.Rescaling(1 / 128, offset=-1)(inputs["image"])  # in the model, so that a quarter of the bytes travel
    for filters in (16, 32, 64, 128, 256)[: 2 if view.size < 64 else 5]:
        x = layers.MaxPooling2D()(layers.Conv2D(filters, 3, padding="same", activation="relu")(x))
    model = keras.Model(inputs, layers.Dense(classes, "softmax")(layers.GlobalAveragePooling2D()(x)))
    schedule = keras.optimizers.schedules.CosineDecay(0.005, epochs * len(training))
    model.compile(keras.optimizers.Adam(schedule), "categorical_crossentropy", metrics=["accuracy"])
    model.fit(training.keras(), epochs=epochs, shuffle=False, verbose=2)
    if save_to:
        shardsmith.Preprocessor(training).save(save_to / "inputs")
        model.save(save_to / "model.keras")
    return model.evaluate(scoring.keras(), verbose=0)[1]


def predict(folder, new):
    """Returns the class of each image."""
    prepare = shardsmith.Preprocessor.load(folder / "inputs")
    model = keras.saving.load_model(folder / "model.keras", compile=False)
    names, found = prepare.classes or range(model.output.shape[1]), {}
    for features, origin in prepare.batches(new, batch_size=64):
        best = model.predict_on_batch(features).argmax(axis=1)
        found |= {path: names[number] for path, number in zip(origin["source"], best, strict=True)}
    return found


def make_new(folder):
    return made_up.photos(folder / "new", 6)


if __name__ == "__main__":
    with made_up.dataset(make) as path:
        saved = made_up.model_folder(path)
        settings = (REAL, 64, 30) if len(sys.argv) > 1 else (MADE_UP, 16, 6)
        print(f"Accuracy: {train(path, *settings, save_to=saved):.1%}")
        made_up.show_predictions(predict, saved, make_new)
