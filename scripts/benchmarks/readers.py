"""The contenders for reading shards into `tf.data`, over whole epochs, shuffled and with checksums on."""

import os
import statistics
import time
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks import click_log, contenders, meter
from shardsmith import reader

_PEER_BUFFER = 10_000  # records; a buffer as large as Shardsmith's window makes the peer slower


def _spec(missing: int = 0, is_hashed: bool = False) -> dict[str, Any]:
    return {
        name: tf.io.FixedLenFeature(
            [], *((tf.string, "") if name in click_log.IDS and not is_hashed else (tf.int64, missing))
        )
        for name in click_log.NAMES
    }


def _tuned(files: list[str], batch_size: int, spec: dict[str, Any], label: str) -> tf.data.Dataset:
    def parse(records: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        features = tf.io.parse_example(records, spec)
        return features, features.pop(label)

    shards = tf.data.Dataset.from_tensor_slices(files).shuffle(len(files), seed=0)
    records = tf.data.TFRecordDataset(shards, buffer_size=1 << 20).shuffle(_PEER_BUFFER, seed=0).batch(batch_size)
    options = tf.data.Options()
    options.autotune.enabled = False  # a tenth faster than with it; parallel reads are slower than one
    return records.map(parse, os.cpu_count(), deterministic=False).prefetch(2).with_options(options)


def _batches(who: str, dataset: str, batch_size: int) -> tf.data.Dataset:
    if who == "shardsmith":
        return reader.load(dataset, "train", batch_size=batch_size, fill=0)
    if who == "stacked":
        return reader.load(dataset, "train", batch_size=batch_size, fill=0, stack={"numbers": "I*", "ids": "C*"})
    data = reader.open(dataset)
    spec = _spec(is_hashed=data.features[click_log.IDS[0]].type == "hashed")
    return _tuned(data.files("train"), batch_size, spec, click_log.LABEL)


def epochs(who: str, dataset: str, batch_size: int, repeats: int, cold: bool = False) -> dict[str, Any]:
    def evict() -> None:
        for path in reader.open(dataset).files() if cold else ():
            with open(path, "rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    for path in reader.open(dataset).files():
        meter.cache(path)
    return contenders.through_tf(lambda: _batches(who, dataset, batch_size), 1, repeats, evict)


def _digest(batches: tf.data.Dataset) -> list[int]:
    """Returns the number of rows, and a sum of their hashes, which does not depend on their order."""

    def hashes(features: dict[str, tf.Tensor], label: tf.Tensor) -> tf.Tensor:
        numbers = [label, *(features[name] for name in click_log.INTEGERS)]
        ids = [features[name] for name in click_log.IDS]
        numbers += [
            tf.strings.to_hash_bucket_fast(each, click_log.BUCKETS) if each.dtype == tf.string else each for each in ids
        ]
        return tf.bitcast(tf.fingerprint(tf.stack(numbers, axis=1)), tf.int64)

    rows = np.concatenate(list(batches.map(hashes, tf.data.AUTOTUNE).as_numpy_iterator()))
    return [len(rows), int(rows.sum())]


def digests(sets: list[list[str]], rows: int) -> dict[int, list[int]]:
    return {number: _digest_of_files(files, rows) for number, files in enumerate(sets)}


def _digest_of_files(files: list[str], rows: int) -> list[int]:
    """Of the first rows, as TensorFlow alone reads them. A missing number differs from every real one."""
    spec = _spec(missing=-(1 << 40))
    batches = tf.data.TFRecordDataset(files, buffer_size=1 << 20).take(rows).batch(4096)
    parsed = batches.map(lambda records: tf.io.parse_example(records, spec), tf.data.AUTOTUNE)
    return _digest(parsed.map(lambda features: (features, features[click_log.LABEL])))


def digest_of_epoch(who: str, dataset: str) -> list[int]:
    return _digest(_batches(who, dataset, 4096))


def waiting(who: str, dataset: str, steps: int, repeats: int) -> dict[str, float]:
    """Returns the share of `fit` that the input costs: what is saved by repeating one batch from memory."""
    import keras

    inputs = {
        name: keras.Input((), dtype="string" if name in click_log.IDS else "int64", name=name)
        for name in click_log.NAMES[1:]
    }
    numbers = keras.ops.stack([keras.ops.cast(inputs[name], "float32") for name in click_log.INTEGERS], axis=1)
    ids = keras.ops.stack([keras.layers.Hashing(1 << 16)(inputs[name]) for name in click_log.IDS], axis=1)
    embedded = keras.layers.Flatten()(keras.layers.Embedding(1 << 16, 8)(ids))
    hidden = keras.layers.Dense(64, "relu")(keras.layers.Concatenate()([keras.ops.arcsinh(numbers), embedded]))
    model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(hidden))
    model.compile("adam", "binary_crossentropy")

    def seconds(batches: tf.data.Dataset) -> float:
        began = time.perf_counter()
        model.fit(batches.repeat(), steps_per_epoch=steps, shuffle=False, verbose=0)
        return time.perf_counter() - began

    batches = _batches(who, dataset, 4096)
    in_memory = tf.data.Dataset.from_tensors(next(iter(batches)))
    seconds(in_memory)
    return {"share": statistics.median(1 - seconds(in_memory) / seconds(batches) for _ in range(repeats))}


def mixing(who: str, dataset: str, batch_size: int, window: int) -> dict[str, float]:
    """Returns how far a batch's share of class 1 is from a half, on average, where the data is sorted by class."""
    data = reader.open(dataset)
    if who == "shardsmith":
        labels = [label for _, label in reader.Loader(dataset, batch_size=batch_size, shuffle_bytes=window, fill=0)]
    elif who == "tf.data":  # with all shards interleaved and the same memory, which is its best
        files = data.files("train")
        buffer = window * data.splits["train"] // sum(map(os.path.getsize, files))
        shards = tf.data.Dataset.from_tensor_slices(files).shuffle(len(files), seed=0)
        records = shards.interleave(tf.data.TFRecordDataset, cycle_length=16).shuffle(buffer, seed=0)
        labels = [label for _, label in records.batch(batch_size).map(data.parse).as_numpy_iterator()]
    else:
        uniform = np.random.default_rng(0).permutation(data.read("train")["label"].to_numpy())
        labels = np.array_split(uniform, len(uniform) // batch_size)
    return {"skew": float(np.mean([abs(label.mean() - 0.5) for label in labels]))}
