"""The whole path on a made-up table: write a CSV, convert it, and train a Keras model from the shards."""

import csv
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from shardsmith import reader
from shardsmith.conversion.api import convert
from shardsmith.options import extras
from shardsmith.options.kinds import KINDS

LABEL = "churned"
_PLANS = ("free", "plus", "team")
_NUMBERS = ("visits", "tickets", "spend", "age")


def steps(output: str | None) -> Iterator[str]:
    """Runs the demo, and yields the text to print after each step. The dataset is kept only if `output` is given."""
    extras.require_framework("tensorflow", "The demo")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # which announces itself at any log level
    os.environ["KERAS_BACKEND"] = "tensorflow"
    with tempfile.TemporaryDirectory(prefix="shardsmith-demo-") as scratch:
        source, dataset = Path(scratch, "customers.csv"), output or os.path.join(scratch, "dataset")
        write_table(source, rows := 50_000)
        yield f"1. Wrote {rows:,} made-up customers to {source.name}.\n"
        split = "train=0.9,val=0.1"
        yield f"2. shardsmith convert table {source.name} -o OUT --label {LABEL} --split {split} --layout packed"
        yield str(convert(KINDS["table"](source, label=LABEL), dataset, split=split, layout="packed"))
        yield "\n3. Training a Keras model from the shards."
        epochs, guessing = train(Path(dataset), epochs=3)
    for number, metrics in enumerate(epochs, 1):
        yield f"  epoch {number}: loss {metrics['loss']:.3f}, validation accuracy {metrics['val_accuracy']:.1%}"
    yield f"Always guessing the most frequent class would score {guessing:.1%}."


def write_table(path: Path, rows: int) -> None:
    """Writes customers who leave when they visit little, complain much or pay nothing. Some ages are missing."""
    random = np.random.default_rng(0)
    visits, tickets = random.poisson(12, rows), random.poisson(1.5, rows)
    plans, ages = random.integers(0, len(_PLANS), rows), random.integers(18, 80, rows)
    spend = np.round(random.gamma(2, 10, rows) * plans, 2)
    urge = 0.5 * (12 - visits) + 1.2 * (tickets - 1.5) + 1.5 * (1 - plans) + random.logistic(0, 0.5, rows)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["visits", "tickets", "spend", "age", "plan", LABEL])
        age_cells = np.where(random.random(rows) < 0.1, "", ages.astype(str))
        labels = np.where(urge > 0, "yes", "no")
        writer.writerows(zip(visits, tickets, spend, age_cells, np.take(_PLANS, plans), labels, strict=True))


def train(dataset: Path, epochs: int) -> tuple[list[dict[str, float]], float]:
    """Returns the metrics of each epoch, and the accuracy of always guessing the most frequent class."""
    import keras

    keras.utils.set_random_seed(0)
    views = dict.fromkeys(_NUMBERS, reader.Standardize())
    training, validation = (reader.Loader(dataset, split, batch_size=256, views=views) for split in ("train", "val"))
    inputs = training.keras_inputs()
    plan = keras.layers.StringLookup(vocabulary=list(_PLANS))(inputs["plan"])
    columns = [keras.layers.Embedding(len(_PLANS) + 1, 4)(plan), *(inputs[name][:, None] for name in _NUMBERS)]
    hidden = keras.layers.Dense(32, "relu")(keras.layers.Concatenate()(columns))
    model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(hidden))
    # XLA, which Keras turns on where there is a GPU, cannot take text.
    model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy", metrics=["accuracy"], jit_compile=False)

    batches, held_out = training.keras(), validation.keras()
    history = model.fit(batches, validation_data=held_out, epochs=epochs, shuffle=False, verbose=0).history
    classes = reader.open(dataset).statistics(LABEL, "val")["classes"]
    return [{name: values[i] for name, values in history.items()} for i in range(epochs)], max(classes) / sum(classes)
