import numpy as np
import psutil
import pytest
import tensorflow as tf

import shardsmith
from helpers import write_files
from shardsmith import DatasetError, UsageError, reader
from shardsmith.reader import Buckets, Loader, Window

LENGTHS = [*range(1, 200, 2), 8191, 8192, 8193, 30_000, 60_000]


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    """Each sequence counts from 1, and is named by its length."""
    folder = tmp_path_factory.mktemp("counting")
    raw = write_files(folder / "raw", {f"c{n % 3}/{n}": " ".join(map(str, range(1, n + 1))) for n in LENGTHS})
    return shardsmith.convert(shardsmith.Tokens(raw, vocab_size=70_000), folder / "out", shard_size="200kB").path


def batches(path, view, epoch=0, start=0, **options):
    loader = Loader(path, features=["tokens", "source"], views={"tokens": view}, **{"batch_size": 8} | options)
    return [features for features, _ in loader.epoch(epoch, start)]


def by_length(found, name="tokens"):
    return {
        int(source[3:]): row.tolist()
        for batch in found
        for source, row in zip(batch["source"], batch[name], strict=True)
    }


@pytest.mark.parametrize("length", [50, 5000])
@pytest.mark.parametrize(("keep", "pad"), [("head", "right"), ("centre", "left"), ("tail", "right")])
def test_fixed_windows(counting, length, keep, pad):
    found = batches(counting, Window(length, keep, pad, pad_value=-1, mask=True))
    wanted = {}
    for n in LENGTHS:
        start = {"head": 0, "centre": max(n - length, 0) // 2, "tail": max(n - length, 0)}[keep]
        kept, padding = list(range(1, n + 1))[start : start + length], [-1] * (length - n)
        wanted[n] = kept + padding if pad == "right" else padding + kept
    assert by_length(found) == wanted
    assert by_length(found, "tokens_mask") == {n: [token > 0 for token in row] for n, row in wanted.items()}


def test_random_windows_differ_by_epoch_and_repeat_for_a_seed(counting):
    view = Window(98, pad="random")
    epochs = [by_length(batches(counting, view, epoch)) for epoch in range(12)]
    for n, row in (item for epoch in epochs for item in epoch.items()):
        real = [token for token in row if token]
        assert real == list(range(real[0], real[0] + min(n, 98))) == row[row.index(real[0]) :][: len(real)]
    assert ({epoch[99][0] for epoch in epochs}, {epoch[97][0] for epoch in epochs}) == ({1, 2}, {0, 1})
    assert len({epoch[60_000][0] for epoch in epochs}) > 10
    assert (
        by_length(batches(counting, view, batch_size=5, shuffle=False))
        == epochs[0]
        != by_length(batches(counting, view, seed=1))
    )
    assert by_length(batches(counting, view, 3, training=False)) == by_length(batches(counting, Window(98, "centre")))


@pytest.mark.parametrize("view", [Window(30), Buckets([20, 80, 160], keep="random")], ids=["Window", "Buckets"])
def test_resuming_gives_the_same_crops(counting, view):
    whole = batches(counting, view, 1, shuffle_bytes="20kB")
    for step in range(len(whole)):
        np.testing.assert_equal(batches(counting, view, 1, step, shuffle_bytes="20kB"), whole[step:])


def test_buckets_group_by_length_with_few_shapes(counting, caplog):
    for epoch in range(3):
        found = batches(counting, Buckets([150, 50, 100]), epoch)
        assert [len(batch["source"]) for batch in found] == [8] * 13 + [1]
        assert {n: sum(map(bool, row)) for n, row in by_length(found).items()} == {n: min(n, 150) for n in LENGTHS}
        widths = [batch["tokens"].shape[1] for batch in found]
        assert (set(widths), widths.count(50) >= 3, widths == sorted(widths)) == ({50, 100, 150}, True, False)
    assert "cropped to the last bucket" in caplog.text


def test_the_default_is_whole_sequences_within_a_budget(counting, monkeypatch):
    found = [features for features, _ in Loader(counting, batch_size=4, features=["tokens", "source"])]
    assert {n: max(row) for n, row in by_length(found).items()} == {n: n for n in LENGTHS}
    assert len({batch["tokens"].shape[1] for batch in found}) <= 4
    monkeypatch.setattr("shardsmith.reader.bound_views.MAX_UNASKED_BYTES", 1 << 20)
    with pytest.raises(UsageError, match=r"\[32, 60000\] would take 7.7 MB.*Window"):
        Loader(counting)


@pytest.mark.parametrize(("view", "shape"), [(Window(40, mask=True), [None, 40]), (Buckets([9, 99]), [None, None])])
def test_tensorflow_gets_the_same_batches(counting, view, shape):
    loader = Loader(counting, batch_size=8, views={"tokens": view})
    dataset = loader.tf()
    assert (dataset.element_spec[0]["tokens"], len(dataset)) == (tf.TensorSpec(shape, tf.int32), 14)
    np.testing.assert_equal(list(dataset.as_numpy_iterator()), list(loader))


def test_a_window_reads_and_checks_only_what_it_uses(tmp_path):
    raw = write_files(tmp_path / "raw", {f"c/{n}": "300 " * 500_000 for n in range(4)})
    path = shardsmith.convert(shardsmith.Tokens(raw), tmp_path / "out").path
    loader = Loader(path, views={"tokens": Window(4096, "head")})
    list(loader)
    before = psutil.Process().io_counters().read_chars
    list(loader)
    assert 4 * 8192 <= psutil.Process().io_counters().read_chars - before < 4 * 20_000
    [shard] = reader.open(path).files()
    with open(shard, "r+b") as file:
        file.seek(1000)
        file.write(b"\xff")
    with pytest.raises(DatasetError, match=f"{shard} is damaged: record 0 fails its checksum"):
        list(loader)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Window(0),
        lambda: Window(5, "middle"),
        lambda: Window(5, pad="both"),
        lambda: Buckets([]),
        lambda: Buckets(5),
    ],
)
def test_a_wrong_view_is_refused(make):
    with pytest.raises(UsageError):
        make()


def test_a_view_of_another_type_is_refused(counting):
    with pytest.raises(UsageError, match=r'Window is for token sequences.*, but "label" is class'):
        Loader(counting, views={"label": Window(3)})
