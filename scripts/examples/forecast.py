"""Forecasts a series from its last 20 values with an LSTM: python forecast.py [DATASET]

schemas/forecast.toml makes such a dataset.
"""

import keras
import made_up
import numpy as np
from keras import layers

import shardsmith
from shardsmith import reader


def make(folder):
    source = shardsmith.Table(made_up.sales(folder / "sales.csv"), label="sales", lags={"sales": 20}, series="shop")
    return shardsmith.convert(source, folder / "out", split_by="day", split_from={"val": "2024-01-01"}).path


def train(dataset, epochs=6):
    """Returns the validation error as a share of the error of repeating the last value."""
    data = reader.open(dataset)
    label = next(name for name, feature in data.features.items() if feature.role == "label")
    name = f"{label}_lags"
    options = {"batch_size": 64, "features": [name], "views": dict.fromkeys((name, label), reader.Standardize())}
    training, validation = (reader.Loader(dataset, split, **options) for split in ("train", "val"))
    inputs = training.keras_inputs()
    model = keras.Model(inputs, layers.Dense(1)(layers.LSTM(32)(inputs[name][..., None])))
    model.compile(keras.optimizers.Adam(0.01), "mse")

    model.fit(training.tf(), epochs=epochs, shuffle=False, verbose=2)
    steps = np.concatenate([y - x[name][:, -1] for x, y in validation])
    return model.evaluate(validation.tf(), verbose=0) / np.mean(steps**2)


if __name__ == "__main__":
    with made_up.dataset(make) as path:
        print(f"Validation error, against repeating the last value: {train(path):.1%}")
