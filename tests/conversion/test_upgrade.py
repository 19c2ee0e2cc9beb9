"""The first run after an upgrade keeps every id, class, split and kept record, or stops and says why."""

import json
import os
from pathlib import Path

import pytest

import shardsmith
from helpers import write_files
from released import samples
from shardsmith import DataError, Files, Table, reader
from shardsmith.transforms import split

RELEASED = sorted(Path(samples.__file__).parent.glob("format-[12]/*"))
SPLIT = {"split": {"train": 0.5, "val": 0.5}, "workers": 1}


def name_of(released):
    return f"{released.parent.name} {released.name}"


def rows(numbers):
    return "n,y\n" + "".join(f"{n},{n % 2}\n" for n in numbers)


def make_outdated(out):
    manifest = json.loads((out / "manifest.json").read_text()) | {"revision": 1, "stamp": None}
    write_files(out, dict.fromkeys(["manifest.json", f"versions/{manifest['version']}.json"], json.dumps(manifest)))


@pytest.mark.parametrize("released", RELEASED, ids=name_of)
def test_the_records_of_a_gone_input_are_kept_through_the_upgrade(released, tmp_path):
    old = samples.restore(released, tmp_path)
    samples.add_input(old.name, tmp_path / "second", 2)
    for path in (old / "raw").rglob("*.*"):
        if not (tmp_path / "second" / path.relative_to(old / "raw")).exists():
            path.unlink()
    for folder, _, _ in os.walk(old / "raw", topdown=False):
        if not os.listdir(folder):
            os.rmdir(folder)
    first, second = (samples.convert(old.name, old / "raw", old / "dataset", on_missing="keep") for _ in range(2))
    assert (first.published, second.published, "Kept the records" in " ".join(first.notes)) == (True, False, True)
    found, pinned = samples.values(old / "dataset"), json.loads((old / "values.json").read_text())
    for values in (found, pinned):
        values["records"].sort(key=repr)
    assert found == pinned


def test_a_released_file_that_was_cut_is_kept_once(tmp_path):
    old = samples.restore(Path(samples.__file__).parent / "format-1/table", tmp_path)
    header, *lines = (old / "raw/2.csv").read_text().splitlines(keepends=True)
    (old / "raw/2.csv").write_text(header + lines[-1])
    with pytest.raises(DataError, match="shrunk-input"):
        samples.convert("table", old / "raw", old / "dataset")
    samples.convert("table", old / "raw", old / "dataset", on_missing="keep")
    assert samples.values(old / "dataset") == json.loads((old / "values.json").read_text())


def test_records_are_not_kept_beside_a_side_table_that_has_changed(tmp_path):
    old = samples.restore(Path(samples.__file__).parent / "format-2/reviews", tmp_path)
    (old / "raw/logs/day=1/0.csv").unlink()
    (old / "raw/users.csv").write_text("user,age\nu0,32\nu1,47\n")
    with pytest.raises(DataError, match="cannot be kept"):
        samples.convert("reviews", old / "raw", old / "dataset", on_missing="keep")


def test_a_release_that_would_move_records_to_another_split_stops(tmp_path, monkeypatch):
    source, out = Table(write_files(tmp_path / "raw", {"a.csv": rows(range(100))})), tmp_path / "out"
    shardsmith.convert(source, out, **SPLIT)
    make_outdated(out)
    assign = split.assign
    monkeypatch.setattr(split, "assign", lambda key, length, shares, seed: assign(key, length, shares, seed + 1))
    with pytest.raises(DataError, match=r"reads .*a.csv differently, which would move records .*--allow split-changed"):
        shardsmith.convert(source, out, **SPLIT)
    assert shardsmith.convert(source, out, allow=["split-changed"], **SPLIT).published


def test_a_renamed_file_whose_records_would_change_splits_stops(tmp_path):
    raw = write_files(tmp_path / "raw", {f"{n}.txt": str(n) for n in range(12)})
    source = Files(raw, read=lambda path: [{"n": int(Path(path).read_text())}] * 2, version="1")
    shardsmith.convert(source, tmp_path / "out", **SPLIT)
    for n in range(12):
        (raw / f"{n}.txt").rename(raw / f"new-{n}.txt")
    with pytest.raises(DataError, match=r"txt is now .*new-.*--allow split-changed"):
        shardsmith.convert(source, tmp_path / "out", **SPLIT)


def test_a_repair_restores_a_released_shard_or_says_what_does(tmp_path):
    old = samples.restore(Path(samples.__file__).parent / "format-2/sparse", tmp_path)
    shard = Path(reader.open(old / "dataset").files()[0])
    shard.write_bytes(bytes(shard.stat().st_size))
    assert shardsmith.verify(old / "dataset", repair=True).ok
    shard.write_bytes(bytes(shard.stat().st_size))
    (old / "raw").rename(old / "away")
    result = shardsmith.verify(old / "dataset", repair=True)
    assert (result.ok, result.notes[-1].startswith("Another release converted this dataset")) == (False, True)
    (old / "away").rename(old / "raw")
    samples.convert("sparse", old / "raw", old / "dataset")
    assert shardsmith.verify(old / "dataset").ok


def test_a_rebuild_without_the_list_of_inputs_stops_if_they_have_changed(tmp_path):
    raw, out = write_files(tmp_path / "raw", {"a.csv": rows(range(5)), "b.csv": rows(range(5, 9))}), tmp_path / "out"
    shardsmith.convert(Table(raw), out, workers=1)
    next(out.glob("inputs/*.parquet")).unlink()
    (raw / "b.csv").unlink()
    with pytest.raises(DataError, match="--allow damaged-input-list"):
        shardsmith.convert(Table(raw), out, workers=1, rebuild=True)
    assert shardsmith.convert(Table(raw), out, workers=1, rebuild=True, allow=["damaged-input-list"]).published
