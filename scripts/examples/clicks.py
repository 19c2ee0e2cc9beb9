"""Wide & deep on a table with two classes: python clicks.py [DATASET]

schemas/clicks.toml and schemas/adult.toml make such a dataset. The last split scores the model.
"""

import keras
import made_up
from keras import layers, ops

import shardsmith
from shardsmith import reader


def make(folder):
    options = {"label": "clicked", "hash": {"user": 4096}, "vocab": "ad,site", "cross": "ad,site=512"}
    source = shardsmith.Table(made_up.clicks(folder / "clicks.csv"), **options)
    return shardsmith.convert(source, folder / "out", split={"train": 0.9, "val": 0.1}).path


def train(dataset, batch_size=128, epochs=4):
    data = reader.open(dataset)
    inputs, wide, deep, views = {}, [], [], {}
    for name, feature in data.features.items():
        if feature.role == "input" and feature.type in ("id", "hashed"):
            inputs[name] = keras.Input((), dtype="int64", name=name)  # the default, float32, corrupts ids above 2^24
            wide.append(layers.Embedding(feature.size, 1, "zeros")(inputs[name]))
            if "_x_" not in name:
                deep.append(layers.Embedding(feature.size, 8)(inputs[name]))
        elif feature.role == "input" and feature.type in ("int64", "float32", "float64"):
            inputs[name], views[name] = keras.Input((), name=name), reader.Standardize()
            deep.append(inputs[name][:, None])
    hidden = layers.Dense(32, "relu")(layers.Dense(64, "relu")(ops.concatenate(deep, 1)))
    model = keras.Model(inputs, ops.sigmoid(sum(wide, layers.Dense(1)(hidden))))
    model.compile(keras.optimizers.Adam(0.003), "binary_crossentropy", metrics=["accuracy"])

    options = {"batch_size": batch_size, "features": list(inputs), "views": views}
    model.fit(reader.load(dataset, "train", **options), epochs=epochs, shuffle=False, verbose=2)
    return model.evaluate(reader.load(dataset, list(data.splits)[-1], **options), verbose=0)[1]


if __name__ == "__main__":
    with made_up.dataset(make) as path:
        print(f"Accuracy: {train(path):.1%}")
