"""Trains Keras on the backend that the environment names: keras_backend.py KINDS FOLDER"""

import contextlib
import sys
import warnings
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pytest

import shardsmith
import training
from shardsmith import UsageError, reader

kinds, folder = map(Path, sys.argv[1:])
warnings.simplefilter("error", UserWarning)


def fit_sees_whole_epochs_in_the_loaders_order():
    """Plain SGD on a linear model, which NumPy can follow step by step."""
    for kind, name, views in [
        ("table", "group", {"group": reader.OneHot()}),
        *[("sparse", "features", {})] * (keras.config.backend() == "jax"),
    ]:
        loader = reader.Loader(kinds / kind, batch_size=11, features=[name], views=views)
        inputs = loader.keras_inputs()
        model = keras.Model(inputs, keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")(inputs[name]))
        model.compile(keras.optimizers.SGD(1e-3), "mse")
        history = model.fit(loader.keras(initial_epoch=1), initial_epoch=1, epochs=3, shuffle=False, verbose=0)
        assert history.params["steps"] == len(loader)

        weights = np.zeros(inputs[name].shape[1])
        for features, label in [*loader.epoch(1), *loader.epoch(2)]:
            rows = features[name]
            if kind == "sparse":
                rows = np.zeros(features[name].dense_shape)
                rows[tuple(features[name].indices.T)] = features[name].values
            weights -= 1e-3 * 2 * rows.T @ (rows @ weights - label) / len(label)
        np.testing.assert_allclose(model.get_weights()[0][:, 0], weights, rtol=1e-4, atol=1e-6)

    with pytest.raises(UsageError, match="shuffle=False"):
        model.fit(loader.keras(), epochs=5, verbose=0)


def with_dropped_tokens(batch, rng):
    batch[0]["tokens"][rng.random(batch[0]["tokens"].shape) < 0.2] = 0
    return batch


def an_interrupted_fit_resumes():
    loader = training.loader(kinds, drop_remainder=True, map=with_dropped_tokens)  # one shape, and so one compilation
    undisturbed = training.model(loader)
    training.fit(undisturbed, loader, folder / "whole")
    with contextlib.suppress(training.Interrupted):
        training.fit(training.model(loader), loader, folder / "run", training.Interrupt(8))
    assert [path.name for path in (folder / "run").iterdir()] == ["step-000000007"]
    resumed = training.model(loader, seed=1)
    assert training.fit(resumed, loader, folder / "run").epoch == [1, 2]
    assert training.same_weights(resumed, undisturbed)


def what_the_backend_cannot_hold_is_refused():
    reader.Loader(kinds / "table", features=["big"], views={"big": reader.Quantiles(4)}).keras()  # buckets are small
    cases = [("table", "word", "is text"), ("table", "big", "cut it to 32 bits"), ("sparse", "features", "Padded")]
    for kind, name, message in cases[: 2 if keras.config.backend() == "jax" else 3]:
        loader = reader.Loader(kinds / kind, features=[name])
        for call in (loader.keras, loader.keras_inputs):
            with pytest.raises(UsageError, match=message):
                call()


def float64_is_narrowed_only_where_that_loses_nothing():
    columns = {"time": 1.7e9 + np.arange(4) / 2, "near": np.arange(4) / 7, "n": [1, 2, 3, None]}
    source = shardsmith.Table(pa.table(columns), types={"near": "float64"})
    path = shardsmith.convert(source, folder / "doubles", workers=1).path
    assert reader.Loader(path, features=["near"]).keras_inputs()["near"].dtype == "float32"
    reader.Loader(path, features=["time"], views={"time": reader.Standardize()}).keras()
    for options in ({"features": ["time"]}, {"features": ["n"], "fill": 1 << 40}):
        with pytest.raises(UsageError, match="cut it to 32 bits"):
            reader.Loader(path, **options).keras()


def each_column_of_a_matrix_must_fit():
    columns = {"near": np.arange(4) / 7, "n": [1, 2, 3, 4], "id": (1 << 24) + np.arange(4), "big": [1 << 40] * 4}
    source = shardsmith.Table(pa.table(columns), types={"near": "float64"})
    path = shardsmith.convert(source, folder / "matrix", workers=1).path
    for names, dtype in ((["near", "n"], "float32"), (["n", "id"], "int32")):
        loader = reader.Loader(path, features=names, stack={"x": names})
        assert (loader.keras_inputs()["x"].dtype, loader.keras()[0][0]["x"].shape) == (dtype, (4, 2))
    for names in (["near", "id"], ["n", "big"]):
        with pytest.raises(UsageError, match=f'"{names[1]}" runs from .* cut it to 32 bits'):
            reader.Loader(path, features=names, stack={"x": names}).keras()


fit_sees_whole_epochs_in_the_loaders_order()
an_interrupted_fit_resumes()
what_the_backend_cannot_hold_is_refused()
float64_is_narrowed_only_where_that_loses_nothing()
each_column_of_a_matrix_must_fit()
print(keras.config.backend(), "tensorflow" in sys.modules)
