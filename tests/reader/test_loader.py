import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from helpers import run_python
from shardsmith import DatasetError, UsageError, reader
from shardsmith.reader import Fill, Loader


def ids(batches):
    return [features["id"].tolist() for features, _ in batches]


def flat(batches):
    return [i for batch in ids(batches) for i in batch]


@pytest.mark.parametrize("window", [1, "500kB", "1GB"])
def test_each_epoch_has_every_record_once_in_a_new_order(numbered, window):
    loader = Loader(numbered, batch_size=700, shuffle_bytes=window)
    first, second = list(loader), list(loader)
    assert len(first) == len(loader) == 43
    assert sorted(flat(first)) == sorted(flat(second)) == list(range(30_000))
    assert flat(first) != flat(second) == flat(loader.epoch(1))
    assert flat(Loader(numbered, batch_size=700, shuffle_bytes=window, seed=1)) != flat(first)
    for features, label in first:  # still whole, though later windows have been read since
        assert features["word"].tolist() == [f"w{i % 97}" for i in features["id"]]
        assert np.array_equal(label, features["id"] % 2)


@pytest.mark.parametrize("options", [{"shuffle": False}, {"training": False, "shuffle_bytes": "300kB"}])
def test_without_shuffling_records_come_in_source_order(numbered, options):
    assert flat(Loader(numbered, batch_size=999, **options)) == list(range(30_000))


def test_a_loader_can_be_sent_to_another_process(numbered):
    loader = Loader(numbered, batch_size=999, views={"id": Fill(-1)})
    assert ids(pickle.loads(pickle.dumps(loader))) == ids(loader)


def test_sorted_data_of_ten_windows_is_mixed_as_by_a_uniform_shuffle(convert):
    labels = np.arange(200_000) // 100_000
    result = convert(pd.DataFrame({"text": "x" * 200, "y": labels}), label="y")
    window = sum(Path(file).stat().st_size for file in result.data.files()) // 10
    loader = Loader(result.path, batch_size=250, shuffle_bytes=window, features=[])
    found = np.array([label for _ in range(3) for _, label in loader])
    uniform = np.random.default_rng(0).permutation(np.tile(labels, 3)).reshape(found.shape)
    ours, best = (np.abs(batches.mean(axis=1) - 0.5).mean() for batches in (found, uniform))
    assert ours < 1.35 * best  # with only 19 blocks in a window; a plain permutation of them gives 3.5 times


def test_a_fill_view_chooses_the_value_and_adds_a_mask(convert):
    path = convert(
        pd.DataFrame({"n": pd.array([1, None]), "s": ["a", None], "x": [None, 0.5], "v": [[1, 2], [3]]})
    ).path

    def batch(**views):
        [found] = Loader(path, shuffle=False, views=views, fill=0)
        return {name: values.tolist() for name, values in found.items()}

    assert batch(x=Fill(-1)) == {"n": [1, 0], "s": ["a", ""], "x": [-1, 0.5], "v": [[1, 2], [3, 0]]}
    assert batch(n=Fill(-1, mask=True), s=Fill("é?"), x=Fill(), v=Fill(9, mask=True)) == {
        "n": [1, -1],
        "n_mask": [True, False],
        "s": ["a", "é?"],
        "x": [0, 0.5],
        "v": [[1, 2], [3, 9]],
        "v_mask": [[True, True], [True, False]],
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "val"}, 'no split "val". Choose from "train"'),
        ({"features": ["ID"]}, 'Did you mean "id"'),
        ({"views": {"nope": Fill(0)}}, 'no feature "nope"'),
        ({"views": {"id": 0}}, "needs a view"),
        ({"views": {"id": Fill(0.5)}}, "does not fit"),
        ({"views": {"id": Fill(float("nan"))}}, "does not fit"),
        ({"views": {"word": Fill(0)}}, "does not fit"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"batch_size": 2.5}, "batch_size must be"),
        ({"rank": 2, "world_size": 2}, "rank must be"),
        ({"shuffle_bytes": "lots"}, "expected a size"),
        ({"batch_size": 10**6, "drop_remainder": True}, "do not fill one batch"),
    ],
)
def test_wrong_options_are_refused_at_once(numbered, options, message):
    with pytest.raises(UsageError, match=message):
        Loader(numbered, **options)


def test_padding_past_the_budget_is_refused(convert):
    path = convert(pd.DataFrame({"v": [[0] * 400_000] + [[1]] * 999})).path
    with pytest.raises(UsageError, match=r"\[1000, 400000\] would take 3.2 GB"):
        Loader(path, batch_size=1000)


def swap_two_records(data):
    size = 16 + int.from_bytes(data[:8], "little")
    return data[size : 2 * size] + data[:size] + data[2 * size :]


DAMAGE = {
    "cut at a record": lambda data: data[: 16 + int.from_bytes(data[:8], "little")],
    "cut in a header": lambda data: data[:5],
    "emptied": lambda data: b"",
    "longer": lambda data: data + data,
    "a bit flipped": lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
    "a size changed": lambda data: b"\xff" * 8 + data[8:],
    "sound records swapped": swap_two_records,
    "deleted": None,
}


@pytest.mark.parametrize("when", ["before opening", "after opening"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_shard_is_named(numbered, tmp_path, damage, when):
    out = shutil.copytree(numbered, tmp_path / "out", symlinks=True)
    loader = Loader(out, batch_size=500, shuffle_bytes="400kB")
    shard = Path(reader.open(out).files()[1])
    shard.write_bytes(DAMAGE[damage](shard.read_bytes())) if DAMAGE[damage] else shard.unlink()
    with pytest.raises(DatasetError, match=f"{shard.name} is damaged"):
        list(loader) if when == "after opening" else reader.open(out).read()


def test_a_damaged_index_is_named(numbered, tmp_path):
    index = next((shutil.copytree(numbered, tmp_path / "out", symlinks=True) / "index").iterdir())
    index.write_bytes(index.read_bytes()[::-1])
    with pytest.raises(DatasetError, match=index.name):
        Loader(tmp_path / "out")


def test_numpy_batches_need_no_tensorflow_and_python_exits_mid_epoch(numbered):
    code = """
import sys
from shardsmith import reader
batches = iter(reader.Loader(sys.argv[1], shuffle_bytes="300kB"))
print(len(next(batches)[1]), "tensorflow" in sys.modules)
"""
    done = run_python(code, numbered)
    assert (done.returncode, done.stdout, "Error" in done.stderr) == (0, "32 False\n", False)
