"""The figures of `Standardize` and `Quantiles` stay as they were at the first version."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import shardsmith
from helpers import write_files
from released import samples
from shardsmith import DatasetError, Table, reader


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(Path(), {"held.csv": "n,x\n50,2.5\n7,90.25\n"})


def day(number, start, stop):
    write_files(Path("logs"), {f"{number}.csv": "n,x\n" + "".join(f"{i},{i * i / 4}\n" for i in range(start, stop))})


def night(**options):
    return shardsmith.convert(Table(["logs", "val=held.csv"]), "out", workers=1, **options)


def figures(path="out", names=("n", "x")):
    [batch] = reader.Loader(path, "val", features=names, views=dict.fromkeys(names, reader.Standardize()))
    return {name: (batch[name].tolist(), [reader.open(path).quantiles(name, n) for n in (2, 7)]) for name in names}


def frozen():
    return json.loads(Path("out/manifest.json").read_text())["frozen_scaling"]


@pytest.mark.parametrize("layout", ["rows", "packed"])
def test_no_kind_of_night_or_upkeep_changes_them(layout):
    day(1, 0, 100)
    night(layout=layout)
    first = figures()
    np.testing.assert_allclose(first["n"][0], (np.array([50, 7]) - 49.5) / np.arange(100).std(), rtol=1e-6)
    assert first["n"][1][0] == [49.5]
    steps = (
        lambda: (day(2, 100, 300), night()),
        lambda: shardsmith.compact("out"),
        lambda: (day(1, 0, 150), night()),
        lambda: night(rebuild=True, seed=4),
        lambda: (os.remove("logs/1.csv"), night(seed=4, on_missing="drop")),
        lambda: shardsmith.gc("out", keep_days=0, keep_versions=1),
    )
    for step in steps:
        step()
        assert figures() == first
    assert shardsmith.verify("out").ok


def test_a_night_that_only_adds_files_stores_no_distributions():
    day(1, 0, 100)
    night()
    assert frozen() == []
    day(2, 100, 200)
    night()
    assert [sorted(each) for each in frozen()] == [["moments", "shards"]]


def test_a_night_that_drops_only_the_last_shard_copies_its_values():
    day(1, 0, 150_000)  # enough for the order of the values to matter
    day(2, 500, 600)
    night(shard_size="1MB")
    first = figures()
    day(2, 500, 700)
    night(shard_size="1MB")
    shardsmith.gc("out", keep_days=0, keep_versions=1)
    assert [(bool(each["shards"]), "distributions" in each) for each in frozen()] == [(True, True)]
    assert figures() == first
    day(1, 1, 150_000)
    night(shard_size="1MB")
    assert [(bool(each["shards"]), "distributions" in each) for each in frozen()] == [(False, True)]
    assert figures() == first


def test_refit_takes_the_current_train_and_converts_nothing():
    day(1, 0, 100)
    night()
    assert not night(refit=True).published
    day(2, 100, 200)
    night()
    summary = night(refit=True)
    assert (summary.published, summary.tasks_run, figures()["n"][1][0]) == (True, 0, [99.5])
    refitted = figures()
    day(3, 200, 900)
    night()
    assert figures() == refitted


def test_an_added_column_is_frozen_when_it_first_has_values():
    day(1, 0, 100)
    night()
    for number, values in ((2, (1, 3)), (3, (50, 70))):
        write_files(Path("logs"), {f"{number}.csv": "n,x,z\n" + "".join(f"1,1.5,{z}\n" for z in values)})
        night(add_columns=True)
        assert reader.open("out").quantiles("z", 2) == [2]


def test_schema_from_keeps_the_figures_while_the_original_moves_on():
    day(1, 0, 100)
    night()
    first = figures()
    shardsmith.convert(Table("val=held.csv"), "new", schema_from="out")
    day(1, 0, 400)
    night()
    shardsmith.gc("out", keep_days=0, keep_versions=1)
    assert figures("new") == first
    assert not shardsmith.convert(Table("val=held.csv"), "new", schema_from="out").published
    night(refit=True)
    assert shardsmith.convert(Table("val=held.csv"), "new", schema_from="out").published
    assert figures("new") == figures() != first


def test_a_run_replaces_a_lost_shard_and_only_quantiles_are_then_refused():
    day(1, 0, 101)
    night()
    os.remove(reader.open("out").files("train")[0])
    day(1, 0, 400)
    night()
    [batch] = reader.Loader("out", "val", features=["n"], views={"n": reader.Standardize()})
    assert batch["n"][0] == 0
    with pytest.raises(DatasetError, match="--refit"):
        reader.open("out").quantiles("n", 3)


def test_a_lost_file_of_distributions_stops_the_run():
    for stop in (100, 200):
        day(1, 0, stop)
        night()
    Path("out", frozen()[0]["distributions"]["path"]).unlink()
    with pytest.raises(DatasetError, match=r"frozen quantiles.*--refit"):
        night()
    assert night(refit=True).published


def test_a_released_dataset_keeps_the_figures_that_it_has(tmp_path):
    old = samples.restore(Path(samples.__file__).parent / "format-2" / "table", tmp_path)

    def seen():
        views = {"id": reader.Standardize()}
        loader = reader.Loader(old / "dataset", batch_size=12, shuffle=False, features=["id"], views=views)
        return next(iter(loader))[0]["id"].tolist(), reader.open(old / "dataset").quantiles("id", 5)

    before = seen()
    samples.add_input("table", old / "raw", 3)
    samples.convert("table", old / "raw", old / "dataset")
    assert seen() == before
