"""A dataset records its split key, and keeps it from night to night and from format to format."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import shardsmith
from helpers import write_files
from pictures import encoded
from shardsmith import DataError, DatasetError, UsageError, reader
from shardsmith.conversion.execution import key_choice
from shardsmith.store.manifest import SplitKey

HALVES = {"split": {"train": 0.5, "val": 0.5}}
USERS = "n,user,y\n" + "".join(f"{i},u{i // 4},{i % 2}\n" for i in range(200))


@pytest.fixture
def run(tmp_path):
    return lambda source, **options: reader.open(
        shardsmith.convert(source, tmp_path / "out", workers=1, **options).path
    )


@pytest.fixture
def run_as_format_2(run, tmp_path, monkeypatch):
    """Converts with the key that format 2 had, and leaves a manifest that does not record it."""

    def convert(source, key, **options):
        with monkeypatch.context() as patch:
            patch.setattr(key_choice, "choose", lambda *_: key)
            run(source, allow=["split-leak", "alphabetical-split"], **options)
        manifest = json.loads((tmp_path / "out/manifest.json").read_text())
        for name in ("split_key", "doubts", "has_old_rules", "stamp"):
            manifest.pop(name, None)
        for shard in (shard for split in manifest["splits"].values() for shard in split["shards"]):
            shard.pop("key_hashes", None)
        for name in ("manifest.json", "versions/1.json"):
            (tmp_path / "out" / name).write_text(json.dumps(manifest | {"format_version": 2, "revision": 1}))
        return reader.open(tmp_path / "out")

    return convert


def members(data, column="n"):
    return {split: set(data.read(split)[column].to_pylist()) for split in data.splits}


def key_files(folder):
    return sorted(folder.glob("index/*.keys"))


def picture(number):
    return encoded(np.random.default_rng(number).integers(0, 256, (12, 12, 3)), "PNG")


def read_lines(path):
    return [{"n": int(line)} for line in Path(path).read_text().split()]


@pytest.mark.parametrize("is_there_at_first", [False, True])
@pytest.mark.parametrize("rebuild", [False, True])
def test_filling_in_an_added_column_moves_no_record(run, tmp_path, is_there_at_first, rebuild):
    def write(name, start, z):
        frame = pd.DataFrame({"n": range(start, start + 100), "y": 1} | ({"z": 7} if z else {}))
        write_files(tmp_path / "raw", {name: frame.to_csv(index=False)})

    source = shardsmith.Table(tmp_path / "raw", label="y")
    write("1.csv", 0, z=False)
    write("2.csv", 100, z=is_there_at_first)
    before = run(source, add_columns=True, **HALVES)
    write("1.csv", 0, z=True)
    after = run(source, add_columns=True, rebuild=rebuild, **HALVES)
    assert members(after) == members(before)
    first, second = (data.select().folds(2)[0][1].read(features=["n"]) for data in (before, after))
    assert first == second


def test_a_rebuild_that_drops_a_column_of_the_key_takes_the_remaining_ones(run, build, tmp_path):
    file = write_files(tmp_path, {"in.csv": USERS}) / "in.csv"
    run(shardsmith.Table(file), **HALVES)
    source = shardsmith.Table(file, exclude="user")
    assert members(run(source, rebuild=True, **HALVES)) == members(build(source, **HALVES).data)


def test_a_sample_keeps_its_split_when_it_is_renamed_or_scaled(build, tmp_path):
    def by_number(folder, **options):
        data = build(shardsmith.Images(tmp_path / folder, **options), workers=1, **HALVES).data
        return {split: {Path(name).stem[1:] for name in own} for split, own in members(data, "source").items()}

    write_files(tmp_path, {f"a/c{i % 2}/x{i}.png": picture(i) for i in range(30)})
    write_files(tmp_path, {f"b/d{i % 3}/y{i}.png": picture(i) for i in range(30)})
    assert by_number("a") == by_number("b", short_side=8)


def test_a_file_of_several_records_keeps_its_split_as_it_grows_and_its_copies_stop_the_run(run, tmp_path):
    source = shardsmith.Files(tmp_path / "raw", read=read_lines, version="1")
    write_files(tmp_path / "raw", {f"{i}.txt": f"{i} 100" for i in range(20)})
    before = members(run(source, **HALVES), "source")
    write_files(tmp_path / "raw", {f"{i}.txt": f"{i} 100 101" for i in range(20)})
    assert members(run(source, **HALVES), "source") == before
    write_files(tmp_path / "raw", {f"copy{i}.txt": f"{i} 100 101" for i in range(20)})
    with pytest.raises(DataError, match=r"have the same contents, but are in different splits.*--allow split-leak"):
        run(source, **HALVES)


def test_new_data_takes_the_key_of_its_original(convert):
    original = convert(USERS, label="y", vocab="user", split_by="user", **HALVES)
    assert (
        len(
            convert(USERS.replace(",u", ",uu").replace("uuser", "user"), schema_from=original.path)
            .data.select()
            .groups("user")
        )
        == 50
    )
    assert members(convert(USERS, schema_from=original.path, **HALVES).data) == members(original.data)


def test_hashes_are_stored_only_where_the_features_do_not_give_the_key(convert):
    assert not key_files(Path(convert(USERS, vocab="user", **HALVES).path))
    assert not key_files(Path(convert(USERS, vocab="user", split_by="n", **HALVES).path))
    folder = Path(convert(USERS, vocab="user", split_by="user", **HALVES).path)
    assert sum(file.stat().st_size for file in key_files(folder)) == 8 * 200


def test_stored_hashes_are_checked_repaired_and_kept_by_gc(convert):
    folder = Path(convert(USERS, hash={"user": 2}, split_by="user").path)
    [file] = key_files(folder)
    file.write_bytes(bytes(1600))
    with pytest.raises(DatasetError, match=file.name):
        reader.open(folder).select().folds(2)
    assert not shardsmith.verify(folder).ok
    assert shardsmith.verify(folder, repair=True).ok
    shardsmith.compact(folder, layout="packed", workers=1)
    shardsmith.gc(folder, keep_days=0)
    assert len(reader.open(folder).select().groups("user")) == 50


def test_an_old_dataset_is_folded_by_its_key_and_becomes_exact_with_its_next_run(run, run_as_format_2, tmp_path):
    source = shardsmith.Table(write_files(tmp_path, {"in.csv": USERS}) / "in.csv", label="y", vocab="user")
    old = run_as_format_2(source, SplitKey(feature="user", row=("n", "user", "y")), split_by="user", **HALVES)
    train, val = (set(part.read()["user"].to_pylist()) for part in old.select().folds(2)[0])
    assert train.isdisjoint(val)
    with pytest.raises(UsageError, match="Run the conversion again"):
        old.select("val").groups("user")
    new = run(source, split_by="user", **HALVES)
    assert (members(new), len(new.select("val").groups("user"))) == (members(old), old.splits["val"] // 4)


def test_an_old_dataset_keeps_the_added_columns_in_its_hash_and_takes_no_more(run, run_as_format_2, tmp_path):
    source, options = shardsmith.Table(tmp_path / "raw"), {"add_columns": True, **HALVES}
    write_files(tmp_path / "raw", {"1.csv": "n\n-1\n", "2.csv": USERS})
    old = run_as_format_2(source, SplitKey(row=("n", "user", "y")), **options)
    write_files(tmp_path / "raw", {"2.csv": USERS.replace("\n", ",7\n").replace("y,7", "y,z")})
    assert members(run(source, **options)) == members(old)


@pytest.mark.parametrize("has_copies", [False, True])
def test_old_samples_keep_their_splits_and_stop_if_copies_are_apart(run, run_as_format_2, tmp_path, has_copies):
    files = {f"c{i % 2}/{i}.png": picture(i // 4 if has_copies else i) for i in range(24)}
    source = shardsmith.Images(write_files(tmp_path / "raw", files))
    old = run_as_format_2(source, SplitKey(row=("source",)), **HALVES)
    allow = ["split-leak"] if has_copies else []
    for _ in range(2 if has_copies else 0):  # at the upgrade, and on a later night
        with pytest.raises(DataError, match="have the same contents, but are in different splits"):
            run(source, **HALVES)
        run(source, allow=allow, **HALVES)
    assert members(run(source, allow=allow, **HALVES), "source") == members(old, "source")
    shutil.copy(tmp_path / "raw/c0/0.png", tmp_path / "raw/c0/new.png")
    assert members(run(source, allow="split-leak", **HALVES), "source")["val"] >= members(old, "source")["val"]


def test_old_queries_that_are_split_row_by_row_stop_the_run(run, run_as_format_2, tmp_path):
    lines = "".join(f"{i % 3} qid:{i // 10} {i + 1}:1\n" for i in range(100))
    source = shardsmith.Sparse(write_files(tmp_path, {"in.svm": lines}) / "in.svm")
    old = run_as_format_2(source, SplitKey(row=("features", "label", "qid")), **HALVES)
    with pytest.raises(DataError, match=r'same "qid" can be in several splits.*--split-by qid'):
        run(source, **HALVES)
    assert run(source, allow="split-leak", **HALVES).read("val") == old.read("val")
    assert not set.intersection(*members(run(source, split_by="qid", rebuild=True, **HALVES), "qid").values())


@pytest.mark.parametrize("month", ["2024-{}", "2024-{:02}"])
def test_an_old_dataset_still_compares_letters_and_stops_if_that_is_wrong(run, run_as_format_2, tmp_path, month):
    text = "n,month\n" + "".join(f"{i},{month.format(i)}\n" for i in range(1, 13))
    source = shardsmith.Table(write_files(tmp_path, {"in.csv": text}) / "in.csv", types={"month": "text"})
    options = {"split_by": "month", "split_from": {"val": "2024-10"}}
    old = run_as_format_2(source, SplitKey(feature="month", row=("month", "n"), is_alphabetical=True), **options)
    if month == "2024-{}":
        assert members(old)["train"] == {1}
        with pytest.raises(DataError, match=r"letter by letter.*--allow alphabetical-split"):
            run(source, **options)
        options["allow"] = "alphabetical-split"
    assert members(run(source, **options)) == members(old)
