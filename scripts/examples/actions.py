"""Recognises actions with a small 3D ConvNet: python actions.py [DATASET [NEW_INPUT]]

schemas/ucf101.toml and schemas/ntu.toml make such a dataset. `val` scores the model, or else `test`.
A video's score is the mean over three clips with three crops each.
"""

import dataclasses
import sys

import keras
import made_up
import numpy as np
from keras import layers

import shardsmith
from shardsmith import reader

REAL = reader.Clip(32, 160, short_side=(192, 224), flip=True)
MADE_UP = reader.Clip(4, 24, clips=3)  # a flip would turn left into right


def make(folder):
    source = shardsmith.Frames(made_up.actions(folder / "raw"))
    return shardsmith.convert(source, folder / "out", split={"train": 0.75, "test": 0.25}).path


def train(dataset, clip, batch_size, epochs, save_to=None):
    data = reader.open(dataset)
    videos = data.select(made_up.held_out(data))
    options = {"batch_size": batch_size, "views": {"frames": clip, "label": reader.OneHot()}}
    training = reader.Loader(dataset, "train", **options)
    classes = next(training.epoch(0))[1].shape[1]

    inputs = training.keras_inputs()
    x = layers.Rescaling(1 / 128, offset=-1)(inputs["frames"])  # in the model, so that a quarter of the bytes travel
    for filters in (16, 32, 64, 128)[: 2 if clip.crop < 64 else 4]:
        x = layers.MaxPooling3D((1, 2, 2))(layers.Conv3D(filters, 3, padding="same", activation="relu")(x))
    model = keras.Model(inputs, layers.Dense(classes, "softmax")(layers.GlobalAveragePooling3D()(x)))
    schedule = keras.optimizers.schedules.CosineDecay(0.01, epochs * len(training))
    model.compile(keras.optimizers.Adam(schedule), "categorical_crossentropy", metrics=["accuracy"])
    model.fit(training.keras(), epochs=epochs, shuffle=False, verbose=2)

    views, scores = {"frames": dataclasses.replace(clip, clips=3, crops=3)}, np.zeros((len(videos), classes))
    scoring = reader.Loader(videos, batch_size=batch_size, views=views, label=None, record_number=True)
    if save_to:
        shardsmith.Preprocessor(scoring).save(save_to / "inputs")
        model.save(save_to / "model.keras")
    for features in scoring:
        numbers = features.pop("record_number")
        np.add.at(scores, numbers, model.predict_on_batch(features))
    return np.mean(scores.argmax(1) == videos.read(features=["label"])["label"].to_numpy())


def predict(folder, new):
    """Returns the action in each video, by the mean score of its clips."""
    prepare = shardsmith.Preprocessor.load(folder / "inputs")
    model = keras.saving.load_model(folder / "model.keras", compile=False)
    scores = {}
    for features, origin in prepare.batches(new, batch_size=16):
        for video, score in zip(origin["source"], model.predict_on_batch(features), strict=True):
            scores[video] = scores.get(video, 0) + score
    names = prepare.classes or range(model.output.shape[1])
    return {video: names[score.argmax()] for video, score in scores.items()}


def make_new(folder):
    return made_up.actions(folder / "new", 4)


if __name__ == "__main__":
    with made_up.dataset(make) as path:
        saved = made_up.model_folder(path)
        settings = (REAL, 64, 30) if len(sys.argv) > 1 else (MADE_UP, 16, 7)
        print(f"Accuracy: {train(path, *settings, save_to=saved):.1%}")
        made_up.show_predictions(predict, saved, make_new)
