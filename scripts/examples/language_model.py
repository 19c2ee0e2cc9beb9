"""Trains a tiny transformer to predict the next token: python language_model.py [DATASET_OR_TEXT_FOLDER [PROMPT]]

schemas/text.toml makes such a dataset. A folder of text files is converted first, with GPT-2's tokenizer.
"""

import json
from pathlib import Path

import keras
import made_up
import numpy as np
from keras import layers, ops

import shardsmith
from shardsmith import reader

LENGTH, WIDTH = 64, 32


def convert(texts, output, tokenizer="hf:openai-community/gpt2"):
    source = shardsmith.Tokens(texts, tokenizer=tokenizer, class_folders=False)
    return shardsmith.convert(source, output, split={"train": 0.9, "val": 0.1}).path


def make(folder):
    made_up.stories(folder)
    return convert(folder / "books", folder / "out", folder / "tokenizer.json")


def with_targets(batch, rng):
    """Each token's target is the next one. It counts only if both belong to the same document."""
    segments = batch["tokens_segments"]
    counts = (np.pad(segments[:, 1:], ((0, 0), (0, 1))) == segments) & (segments > 0)
    return batch, np.roll(batch["tokens"], -1, axis=1), counts.astype(np.float32)


def transformer(inputs, vocab_size):
    x = layers.Embedding(vocab_size, WIDTH)(inputs["tokens"])
    x += layers.Embedding(LENGTH, WIDTH)(inputs["tokens_positions"])
    same_document = ops.equal(inputs["tokens_segments"][:, :, None], inputs["tokens_segments"][:, None, :])
    scaled = layers.LayerNormalization()(x)
    x += layers.MultiHeadAttention(2, WIDTH // 2)(scaled, scaled, attention_mask=same_document, use_causal_mask=True)
    x += layers.Dense(WIDTH)(layers.Dense(4 * WIDTH, "gelu")(layers.LayerNormalization()(x)))
    return keras.Model(inputs, layers.Dense(vocab_size)(layers.LayerNormalization()(x)))


def train(dataset, epochs=12, save_to=None):
    """Returns the perplexity on the validation text."""
    data = reader.open(dataset)
    options = {"batch_size": 8, "views": {"tokens": reader.Pack(LENGTH)}, "map": with_targets}
    training, validation = (reader.Loader(data, split, **options) for split in ("train", made_up.held_out(data)))
    model = transformer(training.keras_inputs(), data.features["tokens"].vocab_size)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, reduction="mean_with_sample_weight")
    model.compile(keras.optimizers.Adam(0.003), loss)
    model.fit(training.keras(), epochs=epochs, shuffle=False, verbose=2)
    if save_to:
        shardsmith.Preprocessor(reader.Loader(data, views=options["views"])).save(save_to / "inputs")
        (save_to / "tokens.json").write_text(json.dumps(data.vocabulary("tokens")))
        model.save(save_to / "model.keras")
    return np.exp(model.evaluate(validation.keras(), verbose=0))


def predict(folder, prompt):
    """Returns the token that most likely follows a prompt."""
    features = shardsmith.Preprocessor.load(folder / "inputs")({"tokens": prompt})
    scores = keras.saving.load_model(folder / "model.keras", compile=False).predict_on_batch(features)
    before_separator = scores[features["tokens_segments"] > 0][-2]
    return json.loads((folder / "tokens.json").read_text())[before_separator.argmax()]


def make_new(folder):
    return "There was a cow . The cow went to the barn . It ate"


if __name__ == "__main__":
    with made_up.dataset(make) as path:
        if not Path(path, "manifest.json").exists():
            path = convert(path, "language_model-corpus")
        saved = made_up.model_folder(path)
        print(f"Validation perplexity: {train(path, save_to=saved):.1f}")
        made_up.show_predictions(predict, saved, make_new)
