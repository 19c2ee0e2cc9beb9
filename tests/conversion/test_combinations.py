"""Tokenizers, side tables and added columns survive every command, and the advice of a failed repair works."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import shardsmith
from helpers import files_in, write_files
from shardsmith import DataError, Files, Table, reader
from shardsmith.conversion.execution.rejects import RejectWriter
from shardsmith.tools import inspection
from small_tokenizer import tokenizer_json

RELEASE_1_FILES = r"(shards|index|vocab|inputs|rejects)/[0-9a-f]{32}\.[a-z]+(\.gz)?"  # which its `gc` may delete


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path / "home")


def manifest(out="out"):
    return json.loads(Path(out, "manifest.json").read_text())


def rows(out="out"):
    return reader.open(out).read().to_pylist()


def flip(path):
    data = bytearray(Path(path).read_bytes())
    data[len(data) // 2] ^= 1
    Path(path).write_bytes(data)


def night(out="out", **options):
    source = Table("logs", label="y", join="users.csv=user", tokenizer="model/tokenizer.json", tokenize="text")
    return shardsmith.convert(source, out, add_columns=True, **options)


@pytest.mark.parametrize("layout", ["rows", "packed"])
def test_a_dataset_with_a_tokenizer_a_side_table_and_an_added_column(layout, monkeypatch):
    inputs = {"model/tokenizer.json": tokenizer_json(), "users.csv": "user,age\n1,30\n2,40\n"}
    write_files(Path(), inputs | {"logs/d1.csv": "user,text,y\n1,the cat,0\n2,the mat,1\n"})
    with monkeypatch.context() as killed:
        killed.setattr("shardsmith.store.publish.commit", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            night(layout=layout)
    assert night(layout=layout).tasks_run == 0
    first = rows()
    write_files(Path(), {"logs/d2.csv": "user,text,y,price\n2,cat sat,0,2.5\n"})
    before = files_in(Path("out"))
    assert (night(dry_run=True).tasks_run, files_in(Path("out"))) == (1, before)
    assert night().tasks_run == 1
    expected = rows()
    assert expected[:2] == [row | {"price": None} for row in first]
    assert (expected[2]["age"], expected[2]["price"]) == (40, 2.5)

    shutil.move(Path.cwd(), moved := Path.cwd().with_name("moved"))
    monkeypatch.chdir(moved)
    stored = manifest()
    for file in (stored["tokenizer"], stored["joins"][0]["file"], *stored["splits"]["train"]["shards"]):
        Path("out", file["path"]).unlink()
    assert len(shardsmith.verify("out", repair=True).repaired) == 4
    night()
    assert rows() == expected

    Path("logs/d1.csv").unlink()
    write_files(Path(), {"logs/d3.csv": "user,text,y,size\n1,the,1,7\n"})
    night(on_missing="keep")
    assert rows()[:3] == [row | {"size": None} for row in expected]
    expected = rows()
    assert shardsmith.compact("out", layout="packed" if layout == "rows" else "rows").published
    assert (night(on_missing="keep").published, rows()) == (False, expected)
    shardsmith.rollback("out")
    shardsmith.gc("out", keep_days=0)
    assert (shardsmith.verify("out").ok, rows()) == (True, expected)

    shutil.rmtree("model")
    shardsmith.convert(Table("logs/d3.csv"), "new", schema_from="out")
    assert rows("new") == expected[3:]


@pytest.mark.parametrize("damage", [flip, Path.unlink])
def test_running_again_replaces_a_rejects_file_with_older_wording(damage, monkeypatch):
    write_files(Path(), {"a.csv": "n,y\n1,0\nx,1\n"})
    source, add = Table("a.csv", types={"n": "int64"}), RejectWriter.add
    with monkeypatch.context() as older:
        older.setattr(RejectWriter, "add", lambda self, some: add(self, [replace(r, reason="old") for r in some]))
        shardsmith.convert(source, "out", max_bad=1)
    damage(Path("out", manifest()["rejects"][0]["path"]))
    result = shardsmith.verify("out", repair=True)
    assert (result.ok, "worded" in result.notes[-2]) == (False, True)
    assert result.notes[-1].startswith("Run the conversion again.")
    assert shardsmith.convert(source, "out", max_bad=1).published
    assert (shardsmith.verify("out").ok, reader.open("out").rejects()["line"].to_pylist()) == (True, [3])


@pytest.mark.parametrize(
    ("folder", "damage", "advice", "tasks"),
    [
        ("shards", Path.unlink, "Run the conversion again.", 1),
        ("index", flip, "Run the conversion again.", 1),
        ("shards", flip, "Move", 1),
        ("vocab", flip, "Run the conversion again with --rebuild", 1),
    ],
)
def test_the_advice_for_a_dataset_that_a_function_made_works(folder, damage, advice, tasks):
    source = Table("logs", vocab="w", function=lambda batch: batch, function_version="1")
    for day in (1, 2):
        write_files(Path(), {f"logs/d{day}.csv": f"n,w\n{day},a\n"})
        shardsmith.convert(source, "out")
    expected = rows()
    damage(path := min(Path("out", folder).iterdir()))
    result = shardsmith.verify("out", repair=True)
    assert (result.ok, "with a function" in result.notes[-2], result.notes[-1].startswith(advice)) == (
        False,
        True,
        True,
    )
    if advice == "Move":
        assert path.name in result.notes[-1]
        path.unlink()
    assert shardsmith.convert(source, "out", rebuild="--rebuild" in advice).tasks_run == tasks
    assert (shardsmith.verify("out").ok, rows()) == (True, expected)


@pytest.mark.parametrize("name", ["inputs", "tasks"])
def test_the_advice_for_a_damaged_list_of_inputs_works(name):
    write_files(Path(), {"a.csv": "n\n1\n"})
    shardsmith.convert(Table("a.csv"), "out")
    flip(Path("out", manifest()[name]["path"]))
    result = shardsmith.verify("out", repair=True)
    assert (result.ok, "--rebuild" in result.notes[-1], "--repair" in str(result)) == (False, True, False)
    shardsmith.convert(Table("a.csv"), "out", rebuild=True)
    assert (shardsmith.verify("out").ok, rows()) == (True, [{"n": 1}])


def test_records_of_an_older_function_are_not_kept_when_the_new_one_adds_a_column():
    write_files(Path(), {"raw/a.txt": "a", "raw/b.txt": "b"})
    shardsmith.convert(Files("raw/*.txt", read=lambda _: {"x": 1}, version="1"), "out")
    Path("raw/a.txt").unlink()
    newer = Files("raw/*.txt", read=lambda _: {"x": 100, "z": 2}, version="2")
    with pytest.raises(DataError, match=r"a\.txt cannot be kept"):
        shardsmith.convert(newer, "out", on_missing="keep", add_columns=True)
    shardsmith.convert(newer, "out", on_missing="drop", add_columns=True)
    assert rows() == [{"x": 100, "source": "b.txt", "z": 2}]


def test_inspect_explains_meta_features():
    write_files(Path(), {"raw/a.txt": "a"})
    shardsmith.convert(Files("raw/*.txt", read=lambda _: {"x": 1}, version="1"), "out")
    assert "A meta feature is stored" in " ".join(inspection.lines(*inspection.open_version("out", None)))


def test_the_scaling_of_schema_from_survives_maintenance():
    write_files(Path(), {"a.csv": "n\n1.5\n3.5\n", "new/1.csv": "n\n50.5\n"})
    shardsmith.convert(Table("a.csv"), "original")
    shardsmith.convert(Table("new"), "out", schema_from="original")
    scaling = manifest()["frozen_scaling"]
    write_files(Path(), {"new/2.csv": "n\n70.5\n"})
    assert shardsmith.convert(Table("new"), "out", schema_from="original", dry_run=True).tasks_run == 1
    shardsmith.convert(Table("new"), "out", schema_from="original")
    shardsmith.compact("out", layout="packed")
    assert not shardsmith.convert(Table("new"), "out", schema_from="original").published
    shutil.rmtree("original")
    Path(reader.open("out").files()[0]).unlink()
    assert shardsmith.verify("out", repair=True).ok
    shardsmith.rollback("out")
    shardsmith.gc("out", keep_days=0)
    assert manifest()["frozen_scaling"] == scaling
    assert scaling[0]["moments"]["n"][0] == 2.5


@pytest.mark.parametrize(
    ("changed", "rebuild"),
    [({"users.csv": "user,age\n1,31\n"}, False), ({"users.csv": "user,age,city\n1,30,Rome\n"}, False), ({}, True)],
)
def test_kept_records_are_not_mixed_with_those_of_another_side_table_or_tokenizer(changed, rebuild):
    logs = {f"logs/d{day}.csv": "user,text,y\n1,the cat,0\n" for day in (1, 2)}
    write_files(Path(), logs | {"model/tokenizer.json": tokenizer_json(), "users.csv": "user,age\n1,30\n"})
    night()
    Path("logs/d1.csv").unlink()
    write_files(Path(), changed or {"model/tokenizer.json": tokenizer_json().replace('"cat"', '"cow"')})
    with pytest.raises(DataError, match=r"d1\.csv cannot be kept"):
        night(on_missing="keep", rebuild=rebuild)
