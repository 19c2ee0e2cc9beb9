"""Tells malicious apps from benign ones by their opcodes: python opcodes.py [DATASET]

schemas/tokens.toml and schemas/smali.toml make such a dataset.
"""

import keras
import made_up
from keras import layers

import shardsmith
from shardsmith import reader


def make(folder):
    source = shardsmith.Tokens(made_up.opcodes(folder / "raw"), vocab_size=257, drop=0)
    return shardsmith.convert(source, folder / "out", split={"train": 0.67, "val": 0.33}).path


def train(dataset, epochs=4):
    data = reader.open(dataset)
    length = min(data.statistics("tokens")["total_length"] // data.splits["train"], 4096)
    views = {"tokens": reader.Window(length, keep="random", pad="random")}
    training, validation = (reader.Loader(dataset, split, batch_size=32, views=views) for split in ("train", "val"))
    inputs = training.keras_inputs()
    x = layers.Embedding(data.features["tokens"].vocab_size, 50)(inputs["tokens"])
    for _ in range(2):
        x = layers.MaxPooling1D(2)(layers.Conv1D(64, 3, activation="relu")(x))
    x = layers.LSTM(32)(layers.Dropout(0.3)(x))
    model = keras.Model(inputs, layers.Dense(1, "sigmoid")(x))
    model.compile(keras.optimizers.Adam(0.003), "binary_crossentropy", metrics=["accuracy"])

    fitted = model.fit(training.tf(), validation_data=validation.tf(), epochs=epochs, shuffle=False, verbose=2)
    return fitted.history["val_accuracy"][-1]


if __name__ == "__main__":
    with made_up.dataset(make) as path:
        print(f"Validation accuracy: {train(path):.1%}")
