"""Compares `plan(model=)` with real training steps: python scripts/measure_steps.py [MODEL...]

Each step runs in a new process, on the CPU under Linux. Its peak is the growth of the process's resident memory, from
after Keras has trained a tiny model and the batch has been read, until the model has been built and taken two steps.
"""

import multiprocessing
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parent / "examples"))

import keras
import made_up
import numpy as np
from keras import layers, ops

import shardsmith
from shardsmith import reader


def opcode(inputs):
    stack = [layers.Embedding(258, 50)]
    for _ in range(2):
        stack += [layers.Conv1D(64, 3, activation="relu"), layers.MaxPooling1D(2)]
    return keras.Sequential([*stack, layers.Dropout(0.3), layers.LSTM(32), layers.Dense(1, "sigmoid")])(
        inputs["tokens"]
    )


def chess(inputs):
    x = ops.concatenate([layers.Dense(256)(side) for side in inputs.values()], 1)
    for units in (32, 32, 1):
        x = layers.Dense(units)(layers.LeakyReLU()(x))
    return x


def action(inputs):
    x = layers.Rescaling(1 / 128, offset=-1)(inputs["frames"])
    for filters in (16, 32, 64, 128):
        x = layers.MaxPooling3D((1, 2, 2))(layers.Conv3D(filters, 3, padding="same", activation="relu")(x))
    return layers.Dense(1)(layers.GlobalAveragePooling3D()(x))


def attention(inputs):
    x = layers.Embedding(258, 32)(inputs["tokens"])
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 8)(x, x, use_causal_mask=True))
    return layers.Dense(1)(layers.GlobalAveragePooling1D()(x))


def tokens(folder):
    return shardsmith.Tokens(made_up.opcodes(folder, 200))


# The model, its data, the options of its loader, and two batch sizes.
CASES = {
    "opcode": (opcode, tokens, {"views": {"tokens": reader.Window(8192, pad_value=257)}}, (32, 128)),
    "chess": (chess, lambda folder: shardsmith.Sparse(made_up.chess(folder, 5), width=24_576), {}, (1024, 16_384)),
    "action": (
        action,
        lambda folder: shardsmith.Frames(made_up.actions(folder, 16)),
        {"views": {"frames": reader.Clip(32, 160)}},
        (2, 8),
    ),
    "attention": (attention, tokens, {"views": {"tokens": reader.Window(1024, pad_value=257)}}, (4, 16)),
}


def resident(kind):
    [line] = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(kind))
    return int(line.split()[1]) * 1024


def estimate_and_peak(name, dataset, batch_size):
    layers_of, _, options, _ = CASES[name]
    tiny = keras.Sequential([layers.Dense(1)])
    tiny.compile("adam", "mse")
    tiny.train_on_batch(np.ones((2, 2)), np.ones(2))
    loader = reader.Loader(dataset, batch_size=batch_size, **options)
    batch = next(iter(loader.tf()))
    before = resident("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # which resets the peak

    inputs = loader.keras_inputs()
    model = keras.Model(inputs, layers_of(inputs))
    model.compile("adam", "mse")
    for _ in range(2):
        model.train_on_batch(*batch)
    peak = resident("VmHWM") - before
    return shardsmith.plan(dataset, batch_size=batch_size, model=model, **options).model.bytes(batch_size), peak


def measure(name, dataset, batch_size):
    with multiprocessing.get_context("spawn").Pool(1) as process:
        return process.apply(estimate_and_peak, (name, dataset, batch_size))


if __name__ == "__main__":
    print("| Model | Batch size | Estimate | Measured | Ratio |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as folder:
            dataset = shardsmith.convert(CASES[name][1](Path(folder, "raw")), Path(folder, "out")).path
            for batch_size in CASES[name][3]:
                estimate, peak = measure(name, dataset, batch_size)
                sizes = f"{estimate / 1e6:,.0f} MB | {peak / 1e6:,.0f} MB"
                print(f"| {name} | {batch_size:,} | {sizes} | {estimate / peak:.2f} |", flush=True)
