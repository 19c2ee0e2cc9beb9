"""The reader's guarantees on the packed layout."""

import os
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import shardsmith
from benchmarks import click_log
from helpers import exact, numbered_csv
from reader.test_frameworks import output, running
from shardsmith import reader
from shardsmith.conversion.compact import compact
from shardsmith.reader.adapters.cursor import StepReader
from shardsmith.store import range_reading
from shardsmith.store.folder import DatasetFolder


@pytest.fixture(scope="module")
def packed_kinds(kinds, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packed")
    for kind in ("table", "tokens", "sparse", "pairs"):
        compact(DatasetFolder(shutil.copytree(kinds / kind, folder / kind, symlinks=True)), 1, "packed")
    return folder


@pytest.fixture(scope="module", params=[None, "gzip"])
def packed(request, tmp_path_factory):
    """30,000 records in several shards and blocks, whose `id` is their place in the source."""
    folder = tmp_path_factory.mktemp("packed")
    source = shardsmith.Table(numbered_csv(folder / "in.csv", 30_000), label="label")
    options = {"shard_size": "30kB", "compression": request.param}
    return shardsmith.convert(source, folder / "out", layout="packed", workers=1, **options).path


def plain(batch):
    return exact(tf.nest.map_structure(lambda values: np.asarray(values).tolist(), batch))


@pytest.mark.parametrize(
    ("kind", "views"),
    [
        ("table", {}),
        ("table", {"x": reader.Fill(-1, mask=True), "group": reader.OneHot(), "big": reader.Standardize()}),
        ("tokens", {"tokens": reader.Window(30, keep="random", pad="random", mask=True)}),
        ("tokens", {"tokens": reader.Buckets([16, 64], keep="tail")}),
        ("sparse", {}),
        ("sparse", {"features": reader.Padded()}),
        ("pairs", {}),
    ],
)
def test_every_view_gives_the_batches_of_the_rows_layout(kinds, packed_kinds, kind, views):
    options = {"batch_size": 5, "views": views, "training": True, "shuffle": False}
    found, expected = ([*map(plain, reader.Loader(each / kind, fill=0, **options))] for each in (packed_kinds, kinds))
    assert found == expected != []
    shuffled = reader.Loader(packed_kinds / kind, batch_size=5, views=views, fill=0)
    assert sorted(np.concatenate([label for _, label in shuffled]).tolist()) == [
        *range(shuffled._stream.blocks.first[-1])
    ]


@pytest.mark.parametrize("kind", ["table", "sparse", "pairs"])
def test_one_pipeline_serves_both_layouts(kinds, packed_kinds, kind):
    """It is the pipeline that docs/reading.md describes."""

    def batches(path):
        data = reader.open(path)
        tokens = [name for name, feature in data.features.items() if feature.type == "tokens"]

        def fit(features, label):
            return features | {name: tf.pad(features[name], [[0, 0], [0, 16]])[:, :16] for name in tokens}, label

        def dense(values):
            return tf.sparse.to_dense(values) if isinstance(values, tf.SparseTensor) else values

        pipeline = (
            tf.data.TFRecordDataset(data.files("train"))
            .batch(8)
            .map(lambda each: data.parse(each, fill=0))
            .map(fit)
            .unbatch()
            .batch(7)
        )
        return [plain(tf.nest.map_structure(dense, batch)) for batch in pipeline]

    assert batches(packed_kinds / kind) == batches(kinds / kind) != []


@pytest.fixture
def service(monkeypatch):
    """Returns the address of a tf.data service with one worker, which runs in this process."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    dispatcher = tf.data.experimental.service.DispatchServer()
    config = tf.data.experimental.service.WorkerConfig(
        dispatcher.target.removeprefix("grpc://"), heartbeat_interval_ms=50
    )
    worker = tf.data.experimental.service.WorkerServer(config)
    yield dispatcher.target
    worker.stop()
    dispatcher.stop()


@pytest.mark.parametrize("kind", ["sparse", "pairs"])
def test_the_data_service_parses_as_the_rows_layout_does(kinds, packed_kinds, service, kind):
    def pipeline(path):
        data = reader.open(path)
        return tf.data.TFRecordDataset(data.files()).batch(100).map(data.parse)

    def batches(dataset):
        return [plain(tf.nest.flatten(batch, expand_composites=True)) for batch in dataset]

    distribute = tf.data.experimental.service.distribute("parallel_epochs", service, data_transfer_protocol="grpc")
    assert batches(pipeline(packed_kinds / kind).apply(distribute)) == batches(pipeline(kinds / kind)) != []


def test_keras_on_jax_trains_and_resumes(packed_kinds, tmp_path):
    with running("keras_backend.py", packed_kinds, tmp_path, KERAS_BACKEND="jax") as process:
        assert output(process) == "jax False\n"


@pytest.mark.needs("torch")
@pytest.mark.parametrize("packed", [None], indirect=True)
def test_a_pytorch_data_loader_gives_the_same_batches_with_any_workers(packed_kinds, packed):
    with running("torch_packed.py", packed_kinds, packed) as process:
        assert output(process) == "False\n"


def ids(batches):
    return [np.asarray(features["id"]).tolist() for features, _ in batches]


def test_ranks_share_each_row_once_and_resume_from_any_step(packed):
    options, seen = {"batch_size": 700, "shuffle_bytes": "20kB", "world_size": 3}, []
    for rank in range(3):
        loader = reader.Loader(packed, rank=rank, **options)
        assert len(loader._stream.order.windows(1)) > 1
        seen += (whole := ids(loader.epoch(1)))
        assert all(ids(loader.epoch(1, step)) == whole[step:] for step in range(len(loader) + 1))
        assert (
            ids(reader.Loader(packed, rank=rank, features=["id"], **options).epoch(1)) == whole != ids(loader.epoch(2))
        )
    assert sorted(n for batch in seen for n in batch) == [*range(30_000)]
    assert ids(loader.tf(initial_epoch=1)) == whole
    assert all(word == f"w{n % 97}" for f, _ in loader for n, word in zip(f["id"], f["word"], strict=True))


def test_the_adapters_of_other_frameworks_get_the_same_batches(packed):
    """Keras on JAX and PyTorch's workers ask for batches by step, and a worker may get the stream as a pickle."""
    loader = reader.Loader(packed, batch_size=700, features=["id"], shuffle_bytes="20kB")
    expected = ids(loader.epoch(0))
    steps = StepReader(pickle.loads(pickle.dumps(loader._stream)), lambda _, array: array)
    assert ids(steps.batch(step, 3) for step in range(1, len(loader), 3)) == expected[1::3]


def test_sorted_labels_mix_as_well_as_in_the_rows_layout(build):
    frame = pd.DataFrame({"text": "x" * 100, "label": np.arange(300_000) * 4 // 300_000})
    rows, packed = (
        build(shardsmith.Table(frame, label="label"), layout=name, workers=1) for name in ("rows", "packed")
    )

    def skew(result, sized_by):
        """Returns how far the classes of a batch are from equal shares, with windows of several sizes."""
        size, options = sum(map(os.path.getsize, sized_by.data.files())), {"batch_size": 256, "features": []}
        loaders = [reader.Loader(result.path, shuffle_bytes=size // n, seed=n, **options) for n in range(3, 9)]
        return np.mean([np.abs(np.bincount(y, minlength=4) / len(y) - 0.25).sum() for each in loaders for _, y in each])

    assert skew(packed, rows) < skew(rows, rows) < 0.15  # a uniform shuffle has 0.086
    assert skew(packed, packed) < 1.15 * skew(rows, rows)


@pytest.fixture
def clicks(build, tmp_path):
    source = shardsmith.Table(click_log.write(tmp_path / "log.csv", 20_000), label=click_log.LABEL)
    return build(source, layout="packed", workers=1)


def test_features_fetches_and_checks_only_its_columns(clicks, monkeypatch):
    [shard], expected, fetched, read = clicks.data.files(), clicks.data.read(), [], range_reading.read
    monkeypatch.setattr(
        range_reading, "read", lambda *arguments: fetched.append(arguments[3].sum()) or read(*arguments)
    )
    assert sum(len(label) for _, label in reader.Loader(clicks.path, features=["I1", "C20"], fill=0)) == 20_000
    assert 0 < sum(fetched) < 0.1 * os.path.getsize(shard)

    with open(shard, "r+b") as file:
        file.seek(file.read().index(b"\x0a\x03C21") + 500)
        file.write(b"damage")
    others = [name for name in expected.column_names if name != "C21"]
    assert clicks.data.read(features=others).equals(expected.select(others))
    for features in (None, ["C21"]):
        with pytest.raises(shardsmith.DatasetError, match=r"tfrecord is damaged: record 0 .* fails its checksum"):
            clicks.data.read(features=features)


def test_damage_anywhere_in_a_large_index_is_found_by_the_reader_that_uses_it(clicks, monkeypatch):
    monkeypatch.setattr("shardsmith.layouts.packed.column_index._WHOLE_BYTES", 0)
    [index] = (clicks.path / "index").iterdir()
    sound = index.read_bytes()
    for at in (0, 3, 9, 100, len(sound) - 30):
        index.write_bytes(sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :])
        with pytest.raises(shardsmith.DatasetError, match="columns is damaged"):
            clicks.data.read(features=["C26"])
    assert len(clicks.data.read(features=["C25"])) == 20_000


@pytest.mark.parametrize(
    ("options", "is_preloaded"),
    [({}, True), ({"shuffle": False}, False), ({"rank": 0, "world_size": 2}, False), ({"features": ["label"]}, False)],
)
def test_shards_are_preloaded_only_if_an_epoch_shuffles_all_of_them(packed, options, is_preloaded, monkeypatch):
    paths, preload = [], range_reading.preload
    monkeypatch.setattr(range_reading, "preload", lambda path: paths.append(path) or preload(path))
    next(iter(reader.Loader(packed, fill=0, **options)))
    assert [*map(os.path.basename, paths)] == [*map(os.path.basename, reader.open(packed).files())] * is_preloaded
