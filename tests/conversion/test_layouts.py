"""Choosing a layout, changing it, and keeping a packed dataset up to date."""

import json
import os
import re
from pathlib import Path

import pytest

import shardsmith
from benchmarks import click_log
from helpers import files_in, numbered_csv, write_files
from released import samples
from shardsmith import reader
from shardsmith.conversion import repair, summary
from shardsmith.conversion.compact import compact
from shardsmith.store import history
from shardsmith.store.folder import DatasetFolder
from shardsmith.tools import export, verify


def manifest(path):
    return json.loads(Path(path, "manifest.json").read_text())


def shards(path):
    return [Path(each).name for each in reader.open(path).files()]


@pytest.fixture
def night(tmp_path):
    """Adds a file of 3,000 rows, unless `day` is None, and converts."""
    (tmp_path / "logs").mkdir()

    def run(day, out="out", **options):
        if day is not None:
            numbered_csv(tmp_path / "logs" / f"{day}.csv", 3000, 3000 * day)
        source = shardsmith.Table(tmp_path / "logs", label="label", vocab="word")
        return shardsmith.convert(source, tmp_path / out, split="train=0.9,val=0.1", workers=1, **options)

    return run


def ids(path):
    return sorted(n for split in ("train", "val") for n in reader.open(path).read(split)["id"].to_pylist())


@pytest.mark.parametrize("kind", samples.PACKED_KINDS)
def test_each_kind_gives_the_same_table_and_compact_gives_the_shards_of_a_conversion(kind, tmp_path):
    for number in (1, 2):
        samples.add_input(kind, tmp_path / "raw", number)
    rows, packed = (samples.convert(kind, tmp_path / "raw", tmp_path / n, layout=n).path for n in ("rows", "packed"))
    assert reader.open(rows).read().equals(reader.open(packed).read())
    expected = {"rows": shards(rows), "packed": shards(packed)}
    for layout in ("packed", "rows"):
        compact(DatasetFolder(rows), 1, layout)
        assert (reader.open(rows).layout, shards(rows)) == (layout, expected[layout])
        assert samples.convert(kind, tmp_path / "raw", rows).tasks_run == 0


def test_the_manifest_names_only_the_packed_layout(night):
    default = manifest(night(0).path)
    rows, packed = (manifest(night(None, name, layout=name).path) for name in ("rows", "packed"))
    assert default == rows
    assert ("layout" in rows["recipe"], packed["recipe"]["layout"]) == (False, "packed")


def test_an_omitted_layout_is_the_current_one_and_another_is_refused(night):
    path = night(0, layout="packed").path
    assert (night(1).tasks_run, night(None, layout="packed").published) == (1, False)
    assert (night(None, rebuild=True).tasks_run, reader.open(path).layout) == (1, "packed")
    with pytest.raises(shardsmith.UsageError, match=r"has the packed layout, not rows.*compact .* --layout rows"):
        night(None, layout="rows")
    night(None, layout="rows", rebuild=True)
    assert (reader.open(path).layout, ids(path)) == ("rows", [*range(6000)])


def test_work_that_a_failed_run_left_in_another_layout_is_not_reused(night):
    with pytest.raises(shardsmith.Error):
        night(0, checks={"min_new_records": 5000})
    done = night(None, layout="packed")
    assert (done.tasks_run, ids(done.path)) == (1, [*range(3000)])


@pytest.mark.parametrize(("first", "second"), [("rows", "packed"), ("packed", "rows")])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_nights_and_repairs_carry_on_from_a_change_of_layout(night, tmp_path, first, second, compression):
    for day in range(3):
        path = night(day, layout=first, compression=compression).path
    before, folder = reader.open(path), DatasetFolder(path)
    (tmp_path / "logs").rename(tmp_path / "away")
    old, new = compact(folder, 1, second)
    (tmp_path / "away").rename(tmp_path / "logs")
    assert (old.layout, new.layout, new.version) == (first, second, 4)
    assert compact(folder, 1, second)[1].version == 4
    assert reader.open(path).read().equals(before.read())

    unchanged = night(None, compression=compression)
    assert (unchanged.tasks_run, unchanged.published) == (0, False)
    assert (night(3, compression=compression).tasks_run, reader.open(path).layout) == (1, second)

    sound, [shard, *_] = files_in(path / "shards") | files_in(path / "index"), folder.manifest().shards
    (path / shard.path).write_bytes(bytes(shard.bytes))
    (path / folder.manifest().shards[-1].index.path).unlink()
    assert len(repair.repair(folder, verify.problems(folder, folder.manifest()), 1)) == 2
    assert files_in(path / "shards") | files_in(path / "index") == sound

    (tmp_path / "logs" / "1.csv").unlink()
    numbered_csv(tmp_path / "logs" / "0.csv", 2500)  # so that the task of the lost file runs again
    night(None, on_missing="keep", compression=compression)
    assert ids(path) == [*range(2500), *range(3000, 12_000)]
    history.roll_back(folder, 3)
    assert (reader.open(path).layout, ids(path)) == (first, [*range(9000)])


def test_frames_are_refused(tmp_path):
    samples.add_input("frames", tmp_path / "raw", 1)
    with pytest.raises(shardsmith.UsageError, match=r'cannot store "frames".*--layout rows'):
        samples.convert("frames", tmp_path / "raw", tmp_path / "out", layout="packed")
    samples.convert("frames", tmp_path / "raw", tmp_path / "out")
    with pytest.raises(shardsmith.UsageError, match='cannot store "frames"'):
        compact(DatasetFolder(tmp_path / "out"), 1, "packed")


@pytest.mark.parametrize("kind", ["table", "tokens", "sparse"])
@pytest.mark.parametrize("form", ["tfds", "dali"])
def test_export_writes_what_it_does_for_the_rows_layout(kind, form, tmp_path):
    for number in (1, 2):
        samples.add_input(kind, tmp_path / "raw", number)
    for layout in ("rows", "packed"):
        folder = DatasetFolder(samples.convert(kind, tmp_path / "raw", tmp_path / layout / "data", layout=layout).path)
        export.export(folder.root, tmp_path / layout / "exported", form)
    assert files_in(tmp_path / "packed" / "exported") == files_in(tmp_path / "rows" / "exported") != {}


def test_a_large_conversion_says_how_much_smaller_packed_would_be(build, tmp_path, monkeypatch):
    source = shardsmith.Table(click_log.write(tmp_path / "log.csv", 10_000), label=click_log.LABEL)
    assert "packed" not in build(source, workers=1).notes
    monkeypatch.setattr(summary, "_LARGE_BYTES", 1_000_000)
    rows, packed = (build(source, layout=layout, workers=1) for layout in ("rows", "packed"))
    said = float(re.search(r"--layout packed, the shards would be about ([0-9.]+) times smaller", rows.notes)[1])
    sizes = [sum(map(os.path.getsize, each.data.files())) for each in (rows, packed)]
    assert said == pytest.approx(sizes[0] / sizes[1], rel=0.15)
    assert "packed" not in packed.notes


def test_the_commands_take_a_packed_dataset(night, tmp_path, capsys):
    from shardsmith.cli.main import shardsmith as command

    def run(*arguments):
        command.main([*map(str, arguments)], standalone_mode=False)
        return capsys.readouterr().out

    path = night(0).path
    head = run("head", path, "--skip", 2045, "--json")
    assert "in the packed layout" in run("compact", path, "--layout", "packed", "--workers", 1)
    assert run("head", path, "--skip", 2045, "--json") == head
    assert "packed layout" in run("inspect", path)
    assert json.loads(run("plan", path, "--batch-size", 100, "--json"))["records"] == reader.open(path).splits["train"]
    run("report", path, "-o", tmp_path / "report.html")
    assert "packed" in (tmp_path / "report.html").read_text()
    run("gc", path, "--keep-days", 0)
    assert {each.suffix for each in (path / "index").iterdir()} == {".columns"}
    with pytest.raises(SystemExit, match="0"):
        run("verify", path)


def test_kept_sequences_follow_token_ids_that_grow_wider(tmp_path):
    def night(name, count, **options):
        write_files(tmp_path / "raw", {name: " ".join(f"{name[-1]}{i}" for i in range(count))})
        return reader.open(shardsmith.convert(shardsmith.Tokens(tmp_path / "raw"), tmp_path / "out", **options).path)

    night("x/a", 3, layout="packed", workers=1)
    before = night("x/b", 5, grow_vocab=True, workers=1).read()["tokens"].to_pylist()
    (tmp_path / "raw/x/a").unlink()
    data = night("x/c", 300, grow_vocab=True, on_missing="keep", workers=1)
    assert (data.layout, data.features["tokens"].width) == ("packed", 2)
    assert data.read()["tokens"].to_pylist()[:2] == before
