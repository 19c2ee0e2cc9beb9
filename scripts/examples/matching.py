"""Scores whether a document answers a query: python matching.py [DATASET]

schemas/pairs.toml makes such a dataset. Any grade above 0 counts as relevant.
"""

import keras
import made_up
import numpy as np
from keras import layers, ops

import shardsmith
from shardsmith import reader

VIEWS = {"query": reader.Window(16, mask=True), "document": reader.Window(128, mask=True)}


def make(folder):
    relations, queries, documents = made_up.matching(folder / "raw")
    source = shardsmith.Pairs(relations, queries=queries, documents=documents)
    return shardsmith.convert(source, folder / "out", split={"train": 0.8, "val": 0.2}).path


def loss(grade, score):
    return keras.losses.binary_crossentropy(ops.cast(ops.reshape(grade, (-1, 1)) > 0, "float32"), score)


def train(dataset, epochs=3):
    """Returns the share of validation queries whose best-scored document is relevant."""
    embedding = layers.Embedding(reader.open(dataset).features["query"].vocab_size, 32)
    training = reader.Loader(dataset, "train", batch_size=256, views=VIEWS)
    inputs = training.keras_inputs()
    masks = {name: ops.cast(inputs[f"{name}_mask"], "float32") for name in VIEWS}
    means = [ops.sum(embedding(inputs[name]) * mask[..., None], 1) for name, mask in masks.items()]
    similarity = layers.Dot(1, normalize=True)(means)
    model = keras.Model(inputs, layers.Dense(1, "sigmoid", kernel_initializer="ones")(4 * similarity))
    model.compile(keras.optimizers.Adam(0.02), loss)
    model.fit(training.tf(), epochs=epochs, shuffle=False, verbose=2)

    # Without shuffling, scores come in the order of the stored records, which have the ids.
    scores = model.predict(reader.load(dataset, "val", batch_size=256, views=VIEWS), verbose=0)
    pairs = reader.open(dataset).read("val", features=["query_id", "label"]).to_pandas().assign(score=scores[:, 0])
    return np.mean(pairs.loc[pairs.groupby("query_id")["score"].idxmax(), "label"] > 0)


if __name__ == "__main__":
    with made_up.dataset(make) as path:
        print(f"Queries whose top document is relevant: {train(path):.1%}")
