"""Runs one night of a recommender: python nightly.py [RECIPE]

It converts the new day, trains last night's model on the rows that are new, scores the held-out days, and writes the
predictions with their ids. RECIPE is a copy of schemas/nightly.toml. Without one, it runs three nights of made-up logs.
"""

import csv
import json
import shutil
import sys
import tempfile
from pathlib import Path

import keras
import made_up
import numpy as np
from keras import layers, ops

import shardsmith
from shardsmith import reader

FIRST_ITEM = 2  # the ids below it stand for padding and for unknown items
NEGATIVES = 4
VIEWS = {"item_lags": reader.Window(20, pad="left")}


def build(items):
    """Scores candidates against the mean of a history. Both have the same ids, so they share one embedding."""
    inputs = {name: keras.Input((None,), dtype="int64", name=name) for name in ("item_lags", "candidates")}
    embedding = layers.Embedding(items, 16, name="items")
    history = layers.GlobalAveragePooling1D()(
        embedding(inputs["item_lags"]), mask=ops.not_equal(inputs["item_lags"], 0)
    )
    return keras.Model(inputs, ops.einsum("bd,bcd->bc", history, embedding(inputs["candidates"])))


def carry_on(saved, items):
    """Returns last night's model with room for the new items. The others keep their ids, and so their rows."""
    model = build(items)
    if saved.exists():
        [learnt] = keras.saving.load_model(saved, compile=False).get_layer("items").get_weights()
        [rows] = model.get_layer("items").get_weights()
        model.get_layer("items").set_weights([np.concatenate([learnt, rows[len(learnt) :]])])
    model.compile(keras.optimizers.Adam(0.02), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def with_negatives(items):
    """Returns a function that puts the viewed item first among some that are drawn from the catalogue."""

    def sample(batch, rng):
        viewed = batch.pop("item")
        batch["candidates"] = np.column_stack([viewed, rng.integers(FIRST_ITEM, items, (len(viewed), NEGATIVES))])
        return batch, np.zeros(len(viewed), np.int64)

    return sample


def score(model, data, items, path):
    """Writes the probability of each held-out view, and returns how often it beats all of its negatives."""
    features, hits = ["event_id", "item", "item_lags"], []
    loader = reader.Loader(data, "val", batch_size=4096, features=features, views=VIEWS, map=with_negatives(items))
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["event_id", "probability"])
        for batch, _ in loader:
            ids = batch.pop("event_id")
            scores = model.predict_on_batch(batch)
            writer.writerows(zip(ids, ops.convert_to_numpy(ops.softmax(scores))[:, 0], strict=True))
            hits.append(scores[:, 0] > scores[:, 1:].max(axis=1))
    return float(np.concatenate(hits).mean())


def run_night(recipe, folder):
    """`folder` has the model and the version of the dataset that it has seen."""
    data, state = reader.open(shardsmith.run(recipe).path), folder / "state.json"
    last = json.loads(state.read_text()) if state.exists() else {"version": 0, "model": "none"}
    items, new_rows = data.features["item"].size, data.select("train", since=last["version"])
    model = carry_on(folder / last["model"], items)
    if len(new_rows):
        loader = reader.Loader(
            new_rows, batch_size=128, features=["item", "item_lags"], views=VIEWS, map=with_negatives(items)
        )
        model.fit(loader.tf(), epochs=2, shuffle=False, verbose=2)

    # The state is replaced last, so a night that fails is simply run again.
    folder.mkdir(exist_ok=True)
    model.save(folder / (name := f"version{data.version}.keras"))
    night = {"version": data.version, "model": name, "items": items, "trained_rows": len(new_rows)}
    night["hit_rate"] = score(model, data, items, folder / "predictions.csv")
    (draft := state.with_suffix(".new")).write_text(json.dumps(night))
    draft.replace(state)
    return night


def run_made_up_nights(folder):
    recipe = shutil.copy(Path(__file__).parents[2] / "schemas" / "nightly.toml", folder)
    for day in range(8):
        made_up.views(folder / "logs", day)
        if day >= 5:
            print(run_night(recipe, folder / "model"))


if __name__ == "__main__":
    if len(sys.argv) > 2 or {"-h", "--help"} & set(sys.argv):
        sys.exit(__doc__.strip())
    try:
        if len(sys.argv) == 2:
            print(run_night(sys.argv[1], Path("nightly-model")))
        else:
            with tempfile.TemporaryDirectory(prefix="shardsmith-example-") as temporary:
                run_made_up_nights(Path(temporary))
    except shardsmith.Error as error:
        sys.exit(f"Error: {error}")
