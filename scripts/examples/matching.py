"""Scores whether a document answers a query: python matching.py [DATASET [NEW_INPUT]]

schemas/pairs.toml makes such a dataset. Any grade above 0 counts as relevant. A sample is a list of the
documents of one query.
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


def loss(grades, scores):
    """The softmax over the documents of a query should favour the relevant ones."""
    relevant = ops.cast(grades > 0, "float32")
    return -ops.sum(relevant * ops.log_softmax(scores), 1) / ops.maximum(ops.sum(relevant, 1), 1)


def train(dataset, epochs=3, list_size=4, save_to=None):
    """Returns the share of validation queries whose best-scored document is relevant."""
    data = reader.open(dataset)
    validation = data.select(made_up.held_out(data)).groups("query_id")
    embedding = layers.Embedding(data.features["query"].vocab_size, 32)
    lists = data.select("train").groups("query_id", size=list_size, positives=1)  # each has a relevant document
    training = reader.Loader(lists, batch_size=64, views=VIEWS)
    # The arrays are [queries, documents, tokens]. The model takes lists of any size, so it can score whole ones.
    inputs = {
        name: keras.Input((None, *each.shape[2:]), dtype=each.dtype, name=name)
        for name, each in training.keras_inputs().items()
    }
    masks = {name: ops.cast(inputs[f"{name}_mask"], "float32")[..., None] for name in VIEWS}
    query, document = (layers.UnitNormalization()(ops.sum(embedding(inputs[n]) * masks[n], 2) + 1e-6) for n in VIEWS)
    model = keras.Model(inputs, ops.where(inputs["mask"], 8 * ops.sum(query * document, 2), -1e4))
    model.compile(keras.optimizers.Adam(0.02), loss)
    model.fit(training.keras(), epochs=epochs, shuffle=False, verbose=2)
    if save_to:
        shardsmith.Preprocessor(reader.Loader(dataset, views=VIEWS)).save(save_to / "inputs")
        model.save(save_to / "model.keras")

    hits = []
    for features, grades in reader.Loader(validation, batch_size=64, views=VIEWS):
        best = ops.convert_to_numpy(model(features)).argmax(1)
        hits.extend(grades[np.arange(len(best)), best] > 0)
    return np.mean(hits)


def predict(folder, new):
    """Returns the score of each pair of texts, or of each line in a file of relations between the dataset's texts."""
    prepare = shardsmith.Preprocessor.load(folder / "inputs")
    model = keras.saving.load_model(folder / "model.keras", compile=False)
    pairs = {name: values[None] for name, values in prepare(new).items()}  # all in one list
    return model.predict_on_batch(pairs | {"mask": np.ones(pairs["query"].shape[:2], bool)})[0]


def make_new(folder):
    return [{"query": "t3w1 t3w2", "document": document} for document in ("t3w5 filler t3w0", "t8w5 filler t8w0")]


if __name__ == "__main__":
    with made_up.dataset(make) as path:
        saved = made_up.model_folder(path)
        print(f"Queries whose top document is relevant: {train(path, save_to=saved):.1%}")
        made_up.show_predictions(predict, saved, make_new)
