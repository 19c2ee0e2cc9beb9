"""The meta feature `source` of the kinds that do not store it."""

import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest

import shardsmith
from released import samples
from shardsmith import reader

NAMES = [f"{shop}/day{day}.csv" for shop in "ab" for day in range(1, 7)]


@pytest.fixture
def logs(tmp_path):
    for place, name in enumerate(NAMES):
        (path := tmp_path / "logs" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("file,x,y\n" + "".join(f"{place},{x},{x % 2}\n" for x in range(place + 2)))
    return tmp_path / "logs"


def is_right(columns):
    return [NAMES[place] for place in np.ravel(columns["file"])] == list(np.ravel(columns["source"]))


@pytest.mark.parametrize("layout", ["rows", "packed"])
def test_it_is_delivered_only_when_named(logs, build, layout):
    done = build(shardsmith.Table(logs, label="y"), split={"train": 0.7, "val": 0.3}, layout=layout)
    data = done.data
    assert data.read().column_names == list(data.features) == ["file", "x", "y"]
    assert list(next(iter(reader.Loader(data)))[0]) == ["file", "x"]
    assert is_right(data.read("val", features=["source", "file"]).to_pydict())
    assert is_right(data.to_pandas(features=["file", "source"]))
    other = build(shardsmith.Table(logs / "*" / "day[23].csv", label="y"), schema_from=done.path).data
    mixed = reader.mix([data.select("val", "train"), other.select()])
    for rows in (data, data.select().where(pc.field("x") > 1), mixed, data.select().groups("file", size=2)):
        loader = pickle.loads(pickle.dumps(reader.Loader(rows, features=["source", "file"], batch_size=5)))
        for features, _ in loader:
            assert is_right({name: each[features.get("mask", ...)] for name, each in features.items()})
    [alone] = reader.Loader(data, features=["source"], label=None, shuffle=False, batch_size=999)
    assert list(alone["source"]) == data.read(features="source")["source"].to_pylist()


def test_selections_can_use_it(logs, build):
    rows = build(shardsmith.Table(logs, label="y")).data.select()
    some = rows.where((pc.field("source") == "b/day2.csv") & (pc.field("x") < 3))
    assert some.read()["file"].to_pylist() == [7, 7, 7]
    assert set(rows.where(pc.starts_with(pc.field("source"), "a/")).read()["file"].to_pylist()) == set(range(6))
    assert len(rows.distinct(by="source")) == len(NAMES)
    held_out = [set(val.read()["file"].to_pylist()) for _, val in rows.folds(3, by="source")]
    assert sorted(place for each in held_out for place in each) == list(range(len(NAMES)))


def test_split_by_source_keeps_files_whole_and_stores_the_same_records(logs, build):
    source = shardsmith.Table(logs, label="y")
    data = build(source, split={"train": 0.5, "val": 0.5}, split_by="source").data
    train, val = (set(data.read(split)["file"].to_pylist()) for split in ("train", "val"))
    assert sorted([*train, *val]) == list(range(len(NAMES)))
    assert list(data.features) == ["file", "x", "y"]
    for trained, held_out in data.select().folds(2):
        assert set(trained.read()["file"].to_pylist()).isdisjoint(held_out.read()["file"].to_pylist())
    listed = build(source, split_by="source", split_values={"val": ["a/day3.csv"]}).data
    assert set(listed.read("val")["file"].to_pylist()) == {2}


def test_other_paths_must_not_rename_the_inputs_of_a_split_by_source(logs, tmp_path):
    def convert(paths, out="out", **options):
        halves = {"split": {"train": 0.5, "val": 0.5}, "split_by": "source"}
        data = reader.open(shardsmith.convert(shardsmith.Table(paths), tmp_path / out, **halves, **options).path)
        return data.read("val", features=["file", "source"])

    convert(logs / "a")
    with pytest.raises(shardsmith.UsageError, match=r'would rename "day0?\d.csv" to "a/day.*--rebuild'):
        convert(logs)
    assert convert(logs, rebuild=True).equals(convert(logs, "fresh"))


def test_a_column_of_that_name_wins(convert):
    data = convert("source,x\nweb,1\napp,2\n", split_by="source", split_values={"val": ["app"]}).data
    assert data.read().to_pydict() == {"source": ["web"], "x": [1]}
    assert list(next(iter(reader.Loader(data, "val", features=["source"])))["source"]) == ["app"]


@pytest.mark.parametrize(("kind", "format_version"), [("table", 1), ("sparse", 1), ("pairs", 2), ("arrays", 2)])
def test_released_datasets_have_it_and_keep_it(tmp_path, kind, format_version):
    copy = samples.restore(Path(samples.__file__).parent / f"format-{format_version}" / kind, tmp_path)
    old = reader.open(copy / "dataset")
    before = Counter(old.read(features=["source"])["source"].to_pylist())
    assert {name.partition(".")[0] for name in before} == {"1", "2"}
    samples.add_input(kind, copy / "raw", 3)
    samples.convert(kind, copy / "raw", copy / "dataset")
    shardsmith.compact(copy / "dataset")
    data = reader.open(copy / "dataset")
    new = Counter(data.select(since=old.version).read(features=["source"])["source"].to_pylist())
    assert [name.partition(".")[0] for name in new] == ["3"]
    assert Counter(data.read(features=["source"])["source"].to_pylist()) == before + new


def test_data_in_memory(build):
    data = build(shardsmith.Table(pd.DataFrame({"x": [1, 2]}))).data
    assert data.read(features=["source"])["source"].to_pylist() == ["DataFrame"] * 2
