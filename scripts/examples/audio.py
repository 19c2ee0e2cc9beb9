"""Classifies WAV clips of any length with a convolution over their spectrograms: python audio.py [DATASET [NEW_INPUT]]

schemas/audio.toml makes such a dataset, with the function in spectrograms.py.
"""

import wave

import keras
import made_up
import numpy as np
from keras import layers
from spectrograms import VERSION, read_clip

import shardsmith
from shardsmith import reader

RATE = 8000
SWEEPS = {"falling": -1, "rising": 1, "steady": 0}


def whistles(folder, clips=240, seed=0):
    """Writes noisy tones whose pitch falls, rises or stays. No single frame shows which."""
    random = np.random.default_rng(seed)
    for clip in range(clips):
        name, time = list(SWEEPS)[clip % 3], np.arange(random.integers(2000, 4000)) / RATE
        pitch = random.uniform(1600, 2400) + SWEEPS[name] * 3000 * time
        sound = np.sin(2 * np.pi * np.cumsum(pitch) / RATE) + random.normal(0, 0.05, len(time))
        (folder / name).mkdir(parents=True, exist_ok=True)
        with wave.open(str(folder / name / f"clip{clip}.wav"), "wb") as file:
            file.setparams((1, 2, RATE, 0, "NONE", ""))
            file.writeframes((sound * 12_000).astype("<i2").tobytes())
    return folder


def make(folder):
    source = shardsmith.Files(whistles(folder / "clips") / "**/*.wav", read=read_clip, version=VERSION, label="label")
    return shardsmith.convert(source, folder / "out", split={"train": 0.8, "val": 0.2}).path


def train(dataset, epochs=12, save_to=None):
    """Returns the validation accuracy."""
    data = reader.open(dataset)
    found = data.statistics("spectrogram")
    # A window of the mean length: cut at a random place in training, and padded with silence if the clip is shorter.
    window = reader.Window(found["total_length"] // found["present"], keep="random", pad_value=found["min"])
    options = {"batch_size": 16, "features": ["spectrogram"], "views": {"spectrogram": window}}
    training, validation = (reader.Loader(dataset, split, **options) for split in ("train", made_up.held_out(data)))

    inputs = training.keras_inputs()
    x = layers.Rescaling(1 / found["std"], -found["mean"] / found["std"])(inputs["spectrogram"])
    x = layers.Conv2D(16, 5, activation="relu")(x[..., None])
    x = layers.GlobalMaxPooling2D()(x)
    model = keras.Model(inputs, layers.Dense(len(data.vocabulary("label")), "softmax")(x))
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy", metrics=["accuracy"])

    model.fit(training.keras(), epochs=epochs, shuffle=False, verbose=2)
    if save_to:
        shardsmith.Preprocessor(training).save(save_to / "inputs")
        model.save(save_to / "model.keras")
    return model.evaluate(validation.keras(), verbose=0)[1]


def predict(folder, new):
    """Returns the class of each new clip, by its path. Code is never saved, so the function is passed again."""
    prepare = shardsmith.Preprocessor.load(folder / "inputs", function=read_clip, function_version=VERSION)
    model = keras.saving.load_model(folder / "model.keras", compile=False)
    return {
        path: prepare.classes[best]
        for features, origin in prepare.batches(new)
        for path, best in zip(origin["source"], model.predict_on_batch(features).argmax(axis=1), strict=True)
    }


def make_new(folder):
    return whistles(folder / "new", 6, seed=1)


if __name__ == "__main__":
    with made_up.dataset(make) as path:
        saved = made_up.model_folder(path)
        print(f"Validation accuracy: {train(path, save_to=saved):.1%}")
        made_up.show_predictions(predict, saved, make_new)
