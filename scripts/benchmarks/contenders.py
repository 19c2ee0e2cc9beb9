"""Shardsmith as a contender for any kind, and the frames that its peers run in."""

import functools
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import psutil
import xxhash

import shardsmith
from benchmarks.meter import cache, repeated
from shardsmith.filesystems.direct_writer import DirectWriter
from shardsmith.filesystems.local import LocalFileSystem


def convert(
    kind: str, source: Any, small: Any, output: str, options: dict[str, Any], workers: int, repeats: int
) -> dict[str, Any]:
    shards = {name: options.pop(name) for name in ("layout", "compression") if name in options}

    def run(paths: Any, **more: Any) -> int:
        source = getattr(shardsmith, kind)(paths, **options)
        summary = shardsmith.convert(source, output, workers=workers, **shards, **more)
        return sum(summary.records.values())

    if small:
        run(small, shard_size="70kB")
    return repeated(repeats, lambda: run(source), lambda: shutil.rmtree(output, ignore_errors=True))


def flush(sizes: list[int], output: str, repeats: int) -> dict[str, Any]:
    """Writes files of these sizes as shards are written, and does nothing else."""
    data = np.random.default_rng(0).bytes(4 << 20)

    def write(number: int) -> None:
        file = DirectWriter(path := Path(output, str(number)))
        for _ in range(round(sizes[number] / len(data))):
            file.write(data)
        file.close()
        LocalFileSystem().sync(str(path))

    def clear() -> None:
        shutil.rmtree(output, ignore_errors=True)
        os.mkdir(output)

    with ThreadPoolExecutor(2) as threads:
        return repeated(repeats, lambda: len([*threads.map(write, range(len(sizes)))]), clear)


def through_tf(
    make: Callable[[], Any], epochs: int, repeats: int, prepare: Callable[[], object] = lambda: None
) -> dict[str, Any]:
    """Times a dataset of (features, label). Its `peak` is that beyond TensorFlow."""
    import tensorflow as tf

    before, batches = psutil.Process().memory_info().rss, make()

    def count(batches: Any) -> Any:  # a Python loop would cost more than a small batch does
        return batches.reduce(np.int64(0), lambda rows, batch: rows + tf.shape(batch[1], tf.int64)[0])

    count(batches.take(2) if epochs else batches)
    figures = repeated(repeats, lambda: sum(int(count(batches)) for _ in range(epochs)), prepare)
    return figures | {"peak": figures["peak"] - before}


def read(dataset: str, options: dict[str, Any], views: dict[str, Any], epochs: int, repeats: int) -> dict[str, Any]:
    for path in shardsmith.reader.open(dataset).files():
        cache(path)
    return through_tf(lambda: shardsmith.reader.load(dataset, views=_views(views), fill=0, **options), epochs, repeats)


def read_numpy(dataset: str, batch_size: int, views: dict[str, Any], repeats: int = 1) -> dict[str, Any]:
    """Times the epochs after the first, when the kernels are loaded."""
    loader = shardsmith.reader.Loader(dataset, batch_size=batch_size, views=_views(views), fill=0)

    def epoch() -> int:
        return sum(len(label) for _, label in loader)

    epoch()
    return repeated(repeats, epoch)


def _views(views: dict[str, Any]) -> dict[str, Any]:
    return {name: getattr(shardsmith.reader, view)(*arguments) for name, (view, *arguments) in views.items()}


def shuffled_records(dataset: str, buffer: int) -> Any:
    """The head of a tuned `tf.data` pipeline."""
    import tensorflow as tf

    files = shardsmith.reader.open(dataset).files("train")
    shards = tf.data.Dataset.from_tensor_slices(files).shuffle(len(files), seed=0)
    return tf.data.TFRecordDataset(shards, buffer_size=1 << 20).shuffle(buffer, seed=0)


def in_processes(job: Callable[[Any], int], items: Sequence[Any], workers: int, repeats: int) -> dict[str, Any]:
    """Times a job over runs of items under joblib, after a round that starts the workers. It returns a count."""

    def run(items: Sequence[Any]) -> int:
        parts = [part for i in range(2 * workers) if len(part := items[i :: 2 * workers])]
        return sum(joblib.Parallel(workers, batch_size=1)(joblib.delayed(job)(part) for part in parts))

    run(items[: 2 * workers])
    return repeated(repeats, lambda: run(items))


def write_examples(
    make: Callable[[Any], Iterable[Any]], items: Sequence[Any], output: str, workers: int, repeats: int
) -> dict[str, Any]:
    """Times the writing of the Examples that `make` gives for each item."""
    shutil.rmtree(output, ignore_errors=True)
    os.makedirs(output)
    figures = in_processes(functools.partial(_write, make, output), items, workers, repeats)
    return figures | {"digest": digest([os.path.join(output, name) for name in os.listdir(output)])["digest"]}


def _write(make: Callable[[Any], Iterable[Any]], output: str, items: Sequence[Any]) -> int:
    import tensorflow as tf

    count = 0
    with tf.io.TFRecordWriter(os.path.join(output, xxhash.xxh3_64_hexdigest(str(items[0]).encode()))) as writer:
        for item in items:
            for example in make(item):
                writer.write(example.SerializeToString())
                count += 1
    return count


def digest(files: list[str], rows: int = -1, sources: Sequence[str] = ()) -> dict[str, int]:
    """Returns a sum over the first records, as protobuf reads them, whatever the order of records and keys."""
    import tensorflow as tf

    batches = tf.data.TFRecordDataset(files).take(rows).batch(256).as_numpy_iterator()
    records = (tf.train.Example.FromString(record) for batch in batches for record in batch)
    wanted = {source.encode() for source in sources}
    records = (each for each in records if not wanted or each.features.feature["source"].bytes_list.value[0] in wanted)
    return {"digest": sum(xxhash.xxh3_64_intdigest(record.SerializeToString(deterministic=True)) for record in records)}
