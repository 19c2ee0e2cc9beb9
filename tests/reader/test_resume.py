"""The order over every kind and view, what it costs to read, and the state that resumes it."""

import itertools
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import psutil
import pytest
import tensorflow as tf

import shardsmith
from helpers import numbered_csv
from shardsmith import UsageError, reader
from shardsmith.reader import Buckets, Clip, Fill, Loader, OneHot, Padded, Standardize, Window
from shardsmith.reader.order import ALGORITHM

RANDOM = {"keep": "random", "pad": "random", "mask": True}
CASES = {
    "table": ("table", {"x": Fill(-1, mask=True), "big": Standardize(), "group": OneHot()}),
    "window": ("tokens", {"tokens": Window(20, **RANDOM)}),
    "buckets": ("tokens", {"tokens": Buckets([16, 32, 48], **RANDOM)}),
    "sparse": ("sparse", {}),
    "padded": ("sparse", {"features": Padded()}),
    "pairs": ("pairs", {"query": Window(6, **RANDOM), "document": Buckets([12, 30], **RANDOM)}),
    "clips": ("frames", {"frames": Clip(2, 8, short_side=(10, 16), flip=True, clips=3)}),
}


def opened(kinds, case, **options):
    kind, views = CASES[case]
    return Loader(kinds / kind, views=views, **options)


def plain(value):
    """Makes batches of NumPy and of TensorFlow comparable."""
    if isinstance(value, tf.SparseTensor):
        return plain((value.indices, value.values, value.dense_shape))
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    array = np.asarray(value)
    return (array.astype(str) if array.dtype.hasobject else array).tolist()


@pytest.mark.parametrize("case", CASES)
def test_ranks_see_each_sample_once_and_resume_from_every_step(kinds, case):
    data = reader.open(kinds / CASES[case][0])
    records, repeats = data.splits["train"], 3 if case == "clips" else 1
    assert len(data.files()) < 5  # fewer shards than ranks
    for size, world, window in [(4, 1, "1GB"), (5, 1, 300), (3, 2, 300), (2, 5, "1GB")]:
        options = {"batch_size": size, "world_size": world, "shuffle_bytes": window}
        labels = []
        for rank in range(world):
            loader = opened(kinds, case, rank=rank, **options)
            whole = plain(list(loader.epoch(1)))
            assert len(whole) == len(loader) == -(-records * repeats // (size * world))
            labels += [label for _, batch in whole for label in batch]
            if rank == world - 1:
                for step in range(len(loader) + 1):
                    assert plain(list(loader.epoch(1, step))) == whole[step:]
                assert plain(list(loader.epoch(2))) != whole
        assert sorted(labels) == sorted([*range(records)] * repeats)


@pytest.mark.parametrize("case", CASES)
def test_tensorflow_resumes_alike_and_keras_inputs_fit(kinds, case):
    loader = opened(kinds, case, batch_size=3, rank=1, world_size=2, shuffle_bytes=600)
    expected, stream = [*loader.epoch(1, 2), *loader.epoch(2)], loader.tf_stream(len(loader) + 2)
    assert plain(list(stream.take(len(expected)))) == plain(expected)
    assert stream.options().experimental_distribute.auto_shard_policy == tf.data.experimental.AutoShardPolicy.OFF

    inputs = loader.keras_inputs()
    assert all(isinstance(each, keras.KerasTensor) and each.name == name for name, each in inputs.items())
    is_open = case == "padded"  # the next version can have a longer row
    assert {name: (each.shape, each.dtype, each.sparse) for name, each in inputs.items()} == {
        name: ((None, None) if is_open else tuple(spec.shape), spec.dtype.name, isinstance(spec, tf.SparseTensorSpec))
        for name, spec in stream.element_spec[0].items()
    }


def test_one_order_is_pinned_with_its_crops(tmp_path):
    """If this changes, saved states no longer resume: raise `ALGORITHM`."""
    for i in range(6):
        (path := tmp_path / "raw" / "a" / f"{i}").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(" ".join(str(100 * i + k) for k in range(1, 10 + 15 * i)))
    path = shardsmith.convert(shardsmith.Tokens(tmp_path / "raw", vocab_size=600), tmp_path / "out").path
    loader = Loader(path, batch_size=2, seed=7, views={"tokens": Buckets([2, 3], keep="random")})
    assert (ALGORITHM, [features["tokens"][:, 0].tolist() for features, _ in loader.epoch(2)]) == (
        1,
        [[563, 335], [4, 409], [102, 226]],
    )


def test_a_rank_reads_its_share_and_a_resume_at_most_one_window_more(convert):
    result = convert(pd.DataFrame({"text": "x" * 1000, "y": np.arange(40_000)}), label="y")
    total, window = sum(Path(file).stat().st_size for file in result.data.files()), 3_000_000

    def bytes_read(batches):
        before = psutil.Process().io_counters().read_chars
        for _ in batches:
            pass
        return psutil.Process().io_counters().read_chars - before

    options = {"batch_size": 100, "shuffle_bytes": window, "features": []}
    loader = Loader(result.path, **options)
    list(loader)  # so that no module or kernel is still to be read
    for rank in range(3):
        assert 1 <= bytes_read(Loader(result.path, rank=rank, world_size=3, **options)) / (total / 3) < 1.15
    for step in (130, 271, 399):
        rest = total * (1 - step / len(loader))
        assert rest <= bytes_read(loader.epoch(0, step)) < 1.1 * rest + window + (512 << 10)  # a block at each end


def test_a_state_is_small_json_and_serves_every_rank(kinds):
    options = {"batch_size": np.int64(2), "world_size": 2, "views": {"x": Fill(np.int64(-1)), "word": Fill("é")}}
    text = json.dumps(Loader(kinds / "table", **options).state(np.int64(77)), allow_nan=False)
    assert len(text) < 500
    options["views"] = {"word": Fill("é", mask=False), "x": Fill(-1)}
    assert Loader(kinds / "table", rank=1, shuffle_bytes="128MiB", **options).resume(json.loads(text)) == 77


@pytest.mark.parametrize(
    "change",
    [
        {"batch_size": 8},
        {"seed": 1},
        {"shuffle": False},
        {"training": False, "shuffle": True},
        {"shuffle_bytes": 1000},
        {"drop_remainder": True},
        {"world_size": 2},
        {"features": ["id"]},
        {"views": {"id": Fill(1)}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_other_options_are_refused_by_name(numbered, change):
    with pytest.raises(UsageError, match=rf"saved with .*{next(iter(change))}=.*this loader has"):
        Loader(numbered, **change).resume(Loader(numbered).state(5))


def test_other_data_is_refused_and_moved_data_is_not(tmp_path):
    (raw := tmp_path / "raw").mkdir()
    source = shardsmith.Table(raw, label="label")
    numbered_csv(raw / "a.csv", 50)
    state = Loader(shardsmith.convert(source, tmp_path / "out").path).state(1)
    numbered_csv(raw / "b.csv", 50, start=50)
    moved = shutil.move(shardsmith.convert(source, tmp_path / "out").path, tmp_path / "moved")
    with pytest.raises(UsageError, match=r"reads version 2\. Open it with version=1"):
        Loader(moved).resume(state)
    assert Loader(moved, version=state["version"]).resume(state) == 1
    with pytest.raises(UsageError, match="other shards"):
        Loader(shardsmith.convert(source, tmp_path / "afresh").path).resume(state)


def test_a_state_that_was_tampered_with_is_refused(numbered):
    loader = Loader(numbered)
    state = loader.state(3)
    with pytest.raises(UsageError, match="order algorithm"):
        loader.resume(state | {"order": ALGORITHM + 1})
    wrong = [None, 3, json.dumps(state), {}, state | {"more": 1}, state | {"options": {}}]
    wrong += [{key: value for key, value in state.items() if key != lost} for lost in state]
    wrong += [state | {key: value} for key, value in itertools.product(state, [None, -1, "3", 2.5, []])]
    for each in wrong:
        with pytest.raises(UsageError):
            loader.resume(each)
    state["options"]["seed"] = 9  # which must not reach into the loader
    assert loader.state(3)["options"]["seed"] == 0
