"""Tells malicious apps from benign ones by their opcodes: python opcodes.py [DATASET_OR_APPS [NEW_INPUT]]

Give a dataset, as schemas/tokens.toml and schemas/smali.toml make it, or a folder with the APK files of each class in
a subfolder, which is converted into opcodes-data. The model is cross-validated, and an app's score is the mean of the
scores of all its windows.
"""

from pathlib import Path

import keras
import made_up
import numpy as np
from keras import layers

import shardsmith
from shardsmith import reader


def make(folder):
    return convert(made_up.apps(folder / "raw"), folder / "out")


def convert(apps, output):
    """Leaves out the libraries that most apps share, and up to 5% of the apps if they are damaged."""
    source = shardsmith.Smali(apps, exclude=["android/support", "androidx", "kotlin"])
    return shardsmith.convert(source, output, max_bad="5%").path


def train(dataset, epochs=4, folds=3, save_to=None):
    """Returns the accuracy on whole apps, as the mean over the folds."""
    data = reader.open(dataset)
    length = min(data.statistics("tokens")["total_length"] // data.splits["train"], 4096)
    padding = data.features["tokens"].vocab_size  # an id that no token has
    accuracies = []
    for fitting, held_out in data.select("train").folds(folds, stratify=True):
        model = fit(fitting, length, padding, epochs)
        accuracies.append(score(model, held_out, length, padding))
    if save_to:  # the model of the last fold
        shardsmith.Preprocessor(reader.Loader(dataset, views=windows(length), fill=padding)).save(save_to / "inputs")
        model.save(save_to / "model.keras")
    return np.mean(accuracies)


def fit(apps, length, padding, epochs):
    views = {"tokens": reader.Window(length, keep="random", pad="random")}
    training = reader.Loader(apps, batch_size=32, views=views, fill=padding)
    inputs = training.keras_inputs()
    x = layers.Embedding(padding + 1, 50)(inputs["tokens"])
    for _ in range(2):
        x = layers.MaxPooling1D(2)(layers.Conv1D(64, 3, activation="relu")(x))
    x = layers.LSTM(32)(layers.Dropout(0.3)(x))
    model = keras.Model(inputs, layers.Dense(1, "sigmoid")(x))
    model.compile(keras.optimizers.Adam(0.003), "binary_crossentropy", metrics=["accuracy"])
    model.fit(training.keras(), epochs=epochs, shuffle=False, verbose=2)
    return model


def windows(length):
    return {"tokens": reader.Windows(length, stride=max(length // 2, 1))}


def score(model, apps, length, padding):
    numbers, scores = [], []
    for features, _ in reader.Loader(apps, batch_size=64, views=windows(length), fill=padding, record_number=True):
        numbers.extend(features.pop("record_number"))
        scores.extend(keras.ops.convert_to_numpy(model(features))[:, 0])
    _, owners, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    return np.mean((np.bincount(owners, scores) / counts > 0.5) == apps.read(features=["label"])["label"].to_numpy())


def predict(folder, new):
    """Returns the probability of the second class for each app."""
    prepare = shardsmith.Preprocessor.load(folder / "inputs")
    model = keras.saving.load_model(folder / "model.keras", compile=False)
    scores = {}
    for features, origin in prepare.batches(new, batch_size=64):
        for app, [window] in zip(origin["source"], model.predict_on_batch(features), strict=True):
            scores.setdefault(app, []).append(window)
    return {app: float(np.mean(own)) for app, own in scores.items()}


def make_new(folder):
    return sorted(made_up.apps(folder / "new", 4).glob("*/*.apk"))


if __name__ == "__main__":
    with made_up.dataset(make) as path:
        if Path(path).is_dir() and not Path(path, "manifest.json").exists():
            path = convert(path, "opcodes-data")
        saved = made_up.model_folder(path)
        print(f"Cross-validated accuracy: {train(path, save_to=saved):.1%}")
        made_up.show_predictions(predict, saved, make_new)
