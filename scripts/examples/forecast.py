"""Forecasts a series from its last 20 values with an LSTM: python forecast.py [DATASET [NEW_INPUT]]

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


def train(dataset, epochs=6, save_to=None):
    """Returns the validation error as a share of the error of repeating the last value."""
    data = reader.open(dataset)
    label = next(name for name, feature in data.features.items() if feature.role == "label")
    name = f"{label}_lags"
    options = {"batch_size": 64, "features": [name]}
    training, validation = (reader.Loader(dataset, split, **options) for split in ("train", made_up.held_out(data)))
    inputs = training.keras_inputs()
    mean, std = (data.statistics(label)[figure] for figure in ("mean", "std"))
    history = layers.Rescaling(1 / std, -mean / std)(inputs[name][..., None])
    # The model scales its output back, so that it forecasts in the label's units.
    model = keras.Model(inputs, layers.Rescaling(std, mean)(layers.Dense(1)(layers.LSTM(32)(history))))
    model.compile(keras.optimizers.Adam(0.01), "mse")

    model.fit(training.keras(), epochs=epochs, shuffle=False, verbose=2)
    if save_to:
        shardsmith.Preprocessor(training).save(save_to / "inputs")
        model.save(save_to / "model.keras")
    steps = np.concatenate([y - x[name][:, -1] for x, y in validation])
    return model.evaluate(validation.keras(), verbose=0) / np.mean(steps**2)


def predict(folder, new):
    """Returns the forecast for each row that has enough history before it."""
    prepare = shardsmith.Preprocessor.load(folder / "inputs")
    model = keras.saving.load_model(folder / "model.keras", compile=False)
    return model.predict_on_batch(prepare(new))[:, 0]


def make_new(folder):
    """Twenty days of history, and then the day to forecast."""
    return [*({"shop": "shop0", "sales": 100 + day % 7} for day in range(20)), {"shop": "shop0"}]


if __name__ == "__main__":
    with made_up.dataset(make) as path:
        saved = made_up.model_folder(path)
        print(f"Validation error, against repeating the last value: {train(path, save_to=saved):.1%}")
        made_up.show_predictions(predict, saved, make_new)
