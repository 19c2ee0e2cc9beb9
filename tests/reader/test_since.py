"""`select(since=)` with other selections, other kinds of input, rollbacks and damage. Nights are tested elsewhere."""

import json
import shutil

import pyarrow.compute as pc
import pytest

import shardsmith
from helpers import numbered_csv, run_cli
from released import samples
from shardsmith import reader


def ids(rows):
    return sorted(rows.read(features="id")["id"].to_pylist())


@pytest.fixture
def night(tmp_path):
    """Makes the only file of a dataset grow to some number of rows, and opens the dataset."""

    def run(rows, **options):
        source = shardsmith.Table(numbered_csv(tmp_path / "log.csv", rows), label="label")
        return reader.open(shardsmith.convert(source, tmp_path / "out", **options).path)

    return run


def test_it_composes_with_other_selections(night):
    shares = {"train": 0.7, "val": 0.3}
    night(300, split=shares)
    data = night(500, split=shares)
    new, train = data.select("val", "train", since=1), set(ids(data.select()))
    assert ids(new) == list(range(300, 500))
    assert ids(new.where(pc.field("id") > 490)) == list(range(491, 500))
    assert ids(new.sample(0.5)) == [each for each in ids(data.select("val", "train").sample(0.5)) if each >= 300]
    folds = data.select(since=1).folds(2)
    assert sorted(each for _, val in folds for each in ids(val)) == sorted(train - set(range(300)))
    loader = reader.Loader(data.select(since=1), features=["id"])
    assert sorted(each for batch, _ in loader for each in batch["id"]) == sorted(train - set(range(300)))
    with pytest.raises(shardsmith.UsageError, match="cannot resume"):
        reader.Loader(data.select(since=0), features=["id"]).resume(loader.state(1))
    assert not len(data.select(since=2))
    with pytest.raises(shardsmith.UsageError, match="version 2, which is before 3"):
        data.select(since=3)


@pytest.mark.parametrize("kind", ["tokens", "sparse", "pairs", "frames", "files", "reviews", "listed"])
def test_every_kind(tmp_path, kind):
    raw, out = tmp_path / "raw", tmp_path / "out"
    for number in (1, 2):
        samples.add_input(kind, raw, number)
    before = samples.convert(kind, raw, out).records["train"]
    samples.add_input(kind, raw, 3)
    samples.convert(kind, raw, out)
    shardsmith.compact(out)
    data = reader.open(out)
    old = set(reader.open(out, version=1).read(features="source")["source"].to_pylist())
    new = data.select(since=1).read(features="source")["source"].to_pylist()
    assert len(new) == len(data.select()) - before > 0
    assert old.isdisjoint(new)


def test_adopted_files(tmp_path, night):
    (folder := tmp_path / "records").mkdir()
    for name, rows in (("a", 5), ("0", 3)):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        shutil.copy(night(rows).files()[0], folder / f"{name}.tfrecord")
        shardsmith.adopt(folder, tmp_path / "adopted")
    new = reader.open(tmp_path / "adopted").select(since=1).read(features=["id", "source"])
    assert new.to_pydict() == {"id": [0, 1, 2], "source": ["0.tfrecord"] * 3}


def test_after_a_rollback_the_undone_version_still_counts(tmp_path, night):
    night(10)
    night(20)
    assert run_cli("rollback", tmp_path / "out").returncode == 0
    assert not len(reader.open(tmp_path / "out").select(since=2))
    night(30)
    shardsmith.gc(tmp_path / "out", keep_days=0, keep_versions=1)
    data = reader.open(tmp_path / "out")
    assert ids(data.select(since=1)) == ids(data.select(since=3)) == list(range(10, 30))
    assert ids(data.select(since=2))[-10:] == list(range(20, 30))


def test_a_lost_record_is_an_error_and_the_next_run_begins_again(tmp_path, night):
    night(10)
    night(20)
    (tmp_path / "out" / json.loads((tmp_path / "out/manifest.json").read_text())["arrivals"]["file"]["path"]).unlink()
    with pytest.raises(shardsmith.DatasetError):
        reader.open(tmp_path / "out").select(since=1)
    with pytest.raises(shardsmith.UsageError, match="Train on the whole split once, and then use since=3"):
        night(30).select(since=2)
    assert ids(night(40).select(since=3)) == list(range(30, 40))
