"""Wide & deep on a table with two classes: python clicks.py [DATASET [NEW_INPUT]]

schemas/clicks.toml and schemas/adult.toml make such a dataset. `val` scores the model, or else `test`.
Each epoch has only some of the negatives, which weigh more in return, so the scores remain probabilities.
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


def train(dataset, batch_size=128, epochs=4, negatives=0.5, save_to=None):
    data = reader.open(dataset)
    features = [feature for feature in data.features.values() if feature.role == "input"]
    sizes = {feature.name: feature.size for feature in features if feature.type in ("id", "hashed")}
    numbers = [feature.name for feature in features if feature.type in ("int64", "float32", "float64")]
    views = dict.fromkeys(numbers, reader.Standardize())
    options = {"batch_size": batch_size, "features": [*sizes, *numbers], "views": views}
    options["stack"] = {"numbers": numbers} if numbers else None
    thinned = data.select("train").balance(weights={0: negatives})
    training = reader.Loader(thinned, weight={0: 1 / negatives}, **options)
    scoring = reader.Loader(dataset, made_up.held_out(data), **options)

    inputs = training.keras_inputs()
    wide = [layers.Embedding(size, 1, "zeros")(inputs[name]) for name, size in sizes.items()]
    deep = [layers.Embedding(size, 8)(inputs[name]) for name, size in sizes.items() if "_x_" not in name]
    if numbers:
        deep.append(inputs["numbers"])
    hidden = layers.Dense(32, "relu")(layers.Dense(64, "relu")(ops.concatenate(deep, 1)))
    model = keras.Model(inputs, ops.sigmoid(sum(wide, layers.Dense(1)(hidden))))
    model.compile(keras.optimizers.Adam(0.003), "binary_crossentropy", metrics=["accuracy"])

    model.fit(training.keras(), epochs=epochs, shuffle=False, verbose=2)
    if save_to:
        shardsmith.Preprocessor(training).save(save_to / "inputs")
        model.save(save_to / "model.keras")
    return model.evaluate(scoring.keras(), verbose=0)[1]


def predict(folder, new):
    """Returns the probability of the second class for each raw row."""
    prepare = shardsmith.Preprocessor.load(folder / "inputs")
    model = keras.saving.load_model(folder / "model.keras", compile=False)
    return model.predict_on_batch(prepare(new))[:, 0]


def make_new(folder):
    row = {"user": 12345, "ad": "0003", "position": 2, "price": "9.50"}
    return [row | {"site": site} for site in ("s1", "a new site")]


if __name__ == "__main__":
    with made_up.dataset(make) as path:
        saved = made_up.model_folder(path)
        print(f"Accuracy: {train(path, save_to=saved):.1%}")
        made_up.show_predictions(predict, saved, make_new)
