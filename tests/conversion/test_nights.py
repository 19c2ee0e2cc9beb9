"""What later runs do, for tables and for samples."""

import json
import os
import shutil
from pathlib import Path

import pytest

import shardsmith
from helpers import files_in, numbered_csv, run_cli, write_files
from pictures import painted
from shardsmith import DataError, Frames, Pairs, Sparse, Table, Tokens, filesystems, reader
from shardsmith.conversion.compact import compact
from shardsmith.conversion.planning.scanning import InputScanner
from shardsmith.store.folder import DatasetFolder

# By kind: the source, and the files of input number n with a given value.
KINDS = {
    "table": (lambda raw: Table(raw, label="y"), lambda n, value: {f"{n}.csv": f"x,y\n{value},c\n"}),
    "tokens": (lambda raw: Tokens(raw, vocab_size=300), lambda n, value: {f"c/{n}": f"{value} " * 20_000}),
    "smali": (
        shardsmith.Smali,
        lambda n, value: {f"c/{n}/smali/A.smali": ".method\n" + "nop\n" * value + ".end method"},
    ),
    "sparse": (lambda raw: Sparse(raw, width=300), lambda n, value: {f"{n}.svm": f"1 {value}:2\n"}),
    "pairs": (
        lambda raw: Pairs(raw, queries=raw.parent / "texts", documents=raw.parent / "texts", vocab_size=300),
        lambda n, value: {f"{n}.txt": f"1 t{n} t{value}\n", "../texts": "".join(f"t{i}\t{i}\n" for i in range(99))},
    ),
    "frames": (Frames, lambda n, value: {f"c/{n}/{i}.jpg": painted(value) for i in range(3)}),
}


def records(path):
    return sorted(map(repr, reader.open(path).read().to_pylist()))


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_follows_its_inputs(tmp_path, kind):
    make, files = KINDS[kind]
    raw, out = tmp_path / "raw", tmp_path / "out"

    def night(**options):
        return shardsmith.convert(make(raw), out, **options)

    def afresh(**values):
        shutil.rmtree(other := tmp_path / "other", ignore_errors=True)
        for n, value in values.items():
            write_files(other / "raw", files(int(n[1]), value))
        return records(shardsmith.convert(make(other / "raw"), other / "out").path)

    for n in (1, 2, 3):
        write_files(raw, files(n, 10 + n))
    night()
    write_files(raw, files(2, 12))  # touched
    before = files_in(out)
    assert (night().published, night().tasks_run, files_in(out) == before) == (False, 0, True)

    write_files(raw, files(4, 14))
    assert (night().tasks_run, night().tasks_reused) == (1, 2)

    times = {path: path.stat().st_mtime_ns for path in raw.rglob("*")}
    write_files(raw, files(1, 21))
    for path, time in times.items():  # as `cp -p` would leave it
        os.utime(path, ns=(time, time))
    assert (night().tasks_run, records(out)) == (1, afresh(n1=21, n2=12, n3=13, n4=14))

    [gone] = [path for path in raw.rglob("2*") if not path.name.endswith(".jpg")]
    shutil.rmtree(gone) if gone.is_dir() else gone.unlink()
    with pytest.raises(DataError, match=f"{gone.name} is in version 3.*--on-missing"):
        night()
    assert not night(on_missing="keep").published
    write_files(raw, files(3, 23))  # which shares its task
    night(on_missing="keep")
    assert records(out) == (kept := afresh(n1=21, n2=12, n3=23, n4=14))

    old, new = compact(DatasetFolder(out))
    assert (len(old.splits["train"].shards), len(new.splits["train"].shards), records(out)) == (2, 1, kept)
    assert not night(on_missing="keep").published
    night(on_missing="drop")
    assert records(out) == afresh(n1=21, n3=23, n4=14)


def test_unchanged_inputs_are_not_read(tmp_path, monkeypatch):
    raw = write_files(tmp_path / "raw", {f"c/{n}": "1 2" for n in range(30)})
    shardsmith.convert(Tokens(raw), tmp_path / "out")
    write_files(raw, {"c/15b": "2"})
    opened, real = [], filesystems.open
    monkeypatch.setattr(filesystems, "open", lambda path: opened.append(path) or real(path))
    assert shardsmith.convert(Tokens(raw), tmp_path / "out").records == {"train": 31}
    assert {path for path in opened if path.startswith(str(raw))} == {str(raw / "c/15b")}


@pytest.mark.parametrize("kind", KINDS)
def test_a_night_with_no_change_plans_nothing(tmp_path, monkeypatch, kind):
    source, files = KINDS[kind]
    (raw := tmp_path / "raw").mkdir()
    first = shardsmith.convert(source(write_files(raw, files(1, 5))), tmp_path / "out")
    monkeypatch.delattr(InputScanner, "scan")
    again = shardsmith.convert(source(raw), tmp_path / "out")
    assert (again.published, again.records, again.tasks_reused, again.notes) == (False, first.records, 1, first.notes)


def test_the_same_inputs_are_not_enough_to_leave_a_version_standing(tmp_path):
    write_files(tmp_path, {"raw/a": "1 2", "raw/b": "3 4", "raw/c": "", "labels": "a,x\nb,y\nc,y\n"})
    source, out = Tokens(tmp_path / "raw", labels=tmp_path / "labels"), tmp_path / "out"
    assert shardsmith.convert(source, out, max_bad=1).notes[-1].endswith("it has no tokens. Fix it.")
    with pytest.raises(DataError, match="--max-bad allows 0"):
        shardsmith.convert(source, out)
    for damaged in ("shards", "index", "rejects"):
        path = min((out / damaged).iterdir())
        path.write_bytes(path.read_bytes()[:-1] + b"?" * (damaged != "shards"))
        assert shardsmith.convert(source, out, max_bad=1).tasks_run == 1
    write_files(tmp_path, {"labels": "a,y\nb,x\nc,y\n"})
    assert shardsmith.convert(source, out, max_bad=1).published
    assert {row["source"]: row["label"] for row in reader.open(out).read().to_pylist()} == {"a": 1, "b": 0}


def test_the_order_of_globs_is_an_option_and_that_of_names_is_not(tmp_path):
    def run(**types):
        return shardsmith.convert(Table(tmp_path / "in.csv", types=types), tmp_path / "out")

    write_files(tmp_path, {"in.csv": "a,b,c,d\n1,2,3,4\n"})
    run(c="text", d="text", **{"a*": "text", "*": "float32"})
    assert run(d="text", c="text", **{"a*": "text", "*": "float32"}).records == {"train": 1}
    with pytest.raises(shardsmith.UsageError, match="types was"):
        run(c="text", d="text", **{"*": "float32", "a*": "text"})


def test_appending_runs_only_the_end_and_a_table_keeps_its_order(tmp_path):
    (raw := tmp_path / "raw").mkdir()
    numbered_csv(raw / "1.csv", 30_000)
    numbered_csv(raw / "3.csv", 5, 40_005)
    assert shardsmith.convert(Table(raw), tmp_path / "out", shard_size="200kB").tasks_run > 8
    numbered_csv(raw / "1.csv", 31_000)
    numbered_csv(raw / "2.csv", 5, 40_000)
    assert shardsmith.convert(Table(raw), tmp_path / "out", shard_size="200kB").tasks_run <= 3
    assert reader.open(tmp_path / "out").read()["id"].to_pylist() == [*range(31_000), *range(40_000, 40_010)]


def test_a_copy_of_a_file_does_not_hide_that_it_is_gone(tmp_path):
    raw = write_files(tmp_path / "raw", {"c/a": "1 2", "c/b": "1 2"})
    shardsmith.convert(Tokens(raw), tmp_path / "out")
    (raw / "c/a").rename(raw / "c/moved")
    assert "Treated as moved" in shardsmith.convert(Tokens(raw), tmp_path / "out").notes[-1]
    (raw / "c/b").unlink()
    with pytest.raises(DataError, match="c/b is in version 2"):
        shardsmith.convert(Tokens(raw), tmp_path / "out")


def test_rejects_leave_with_a_repair_and_stay_with_kept_records(tmp_path):
    raw = write_files(tmp_path / "raw", dict.fromkeys(("1.csv", "2.csv"), "a,b\n1,2\n3\n"))
    assert shardsmith.convert(Table(raw), tmp_path / "out", max_bad=2).rejected == 2
    (raw / "1.csv").unlink()
    write_files(raw, {"2.csv": "a,b\n1,2\n3,4\n"})
    data = reader.open(shardsmith.convert(Table(raw), tmp_path / "out", max_bad=1, on_missing="keep").path)
    assert (data.splits, data.rejects()["file"].to_pylist()) == ({"train": 3}, [str(raw / "1.csv")])
    with pytest.raises(DataError, match=r"1.csv cannot be kept"):
        shardsmith.convert(Table(raw, types="a=text"), tmp_path / "out", on_missing="keep", rebuild=True)


def test_ids_and_classes_grow_only_when_asked(tmp_path):
    raw = write_files(tmp_path / "raw", {"m/1": "1 200"})
    shardsmith.convert(Tokens(raw), tmp_path / "out")
    write_files(raw, {"m/2": "250", "a/3": "1"})
    with pytest.raises(
        DataError, match=r"(?s)2 of 3 records(?=.*from 0 to 200.*--grow-vocab)(?=.*class is not in the dataset)"
    ):
        shardsmith.convert(Tokens(raw), tmp_path / "out")
    assert shardsmith.convert(Tokens(raw), tmp_path / "out", grow_vocab=True).tasks_reused == 1
    data = reader.open(tmp_path / "out")
    assert (data.vocabulary("label"), data.features["tokens"].vocab_size, data.statistics("label")["classes"]) == (
        ["m", "a"],
        251,
        (2, 1),
    )
    assert not shardsmith.convert(Tokens(raw), tmp_path / "out").published


def test_a_dry_run_says_what_and_why_and_writes_nothing(tmp_path):
    raw = write_files(tmp_path / "raw", {"1.csv": "a\n1\n"})
    out = tmp_path / "out"
    assert (shardsmith.convert(Table(raw), out, dry_run=True).would_run, out.exists()) == (
        (f"{raw}/1.csv: it is new",),
        False,
    )
    for name in ("2.csv", "3.csv", "4.csv"):
        shardsmith.convert(Table(raw), out)
        write_files(raw, {name: f"a\n2\n3\n{name[0]}\n"})
    write_files(raw, {"2.csv": "a\n9\n8\n"})
    Path(reader.open(out).files()[0]).unlink()
    before = files_in(out)
    done = run_cli("convert", "table", "raw", "-o", "out", "--dry-run", cwd=tmp_path)
    *lines, note = done.stdout.splitlines()
    assert note.startswith('The earlier records of "raw/2.csv" are replaced')
    assert lines == [
        "Would run 3 tasks and reuse 1. Nothing was written. A task is the part of the input that one worker converts "
        "in one go.",
        "  raw/1.csv: a file of its result is missing or damaged",
        '  raw/2.csv: changed: "raw/2.csv"',
        '  raw/4.csv: new: "raw/4.csv"',
    ]
    assert (files_in(out), shardsmith.convert(Table(raw), out).tasks_run) == (before, 3)


@pytest.fixture
def drifted(tmp_path):
    """A published table, and a bad night's rows at the end of the same file."""
    old = "x,city,y\n" + "".join(f"{i % 10},c{i % 3},{'ab'[i % 2]}\n" for i in range(1000))
    source = Table(write_files(tmp_path, {"in.csv": old}) / "in.csv", label="y", vocab="city")
    shardsmith.convert(source, tmp_path / "out")
    write_files(tmp_path, {"in.csv": old + "500,new,a\n" * 6 + ",c1,a\n" * 4})
    return source, tmp_path / "out"


def test_the_new_rows_are_compared_with_the_old(drifted):
    source, out = drifted
    shutil.copytree(out, out.parent / "copy", symlinks=True)
    command = ["convert", "table", *source.paths, "--label", "y", "--vocab", "city", "-o"]
    drift = json.loads(run_cli(*command, out, "--json").stdout)["drift"]
    assert (drift["previous_version"], drift["records"]) == (1, {"train": [1000, 1010]})
    x, city, y = drift["features"].values()
    assert (x["missing_rate"], x["max"], x["mean"], city["unknown_rate"]) == (
        [0, 0.4],
        [9, 500],
        pytest.approx([4.5, 500]),
        [0, 0.6],
    )
    assert y["class_shares"] == [{"a": 0.5, "b": 0.5}, {"a": 1}]
    said = run_cli(*command, out.parent / "copy").stdout
    assert 'since version 1: train +10.\n  "city" is 60.0% unknown in the new records, and was 0.0%\n' in said


@pytest.mark.parametrize(
    ("check", "fails", "passes"),
    [
        ("min_records", 1011, 1010),
        ("min_new_records", 11, 10),
        ("max_missing_rate", "39%", 0.4),
        ("max_missing_rise", 0.39, 0.4),
        ("max_unknown_rate", 0.59, "60%"),
        ("max_class_shift", 0.49, 0.5),
    ],
)
def test_a_check_stops_a_bad_night(drifted, check, fails, passes):
    with pytest.raises(DataError, match=f"nothing was published.*\n{check} is"):
        shardsmith.convert(*drifted, checks={check: fails})
    summary = shardsmith.convert(*drifted, checks={check: passes})
    assert (summary.version, summary.tasks_run) == (2, 0)


def test_a_feed_that_stops_or_shrinks_fails_its_check(drifted):
    shardsmith.convert(*drifted)
    with pytest.raises(DataError, match="records change by"):
        shardsmith.convert(*drifted, checks={"min_new_records": 1})
    write_files(drifted[1].parent, {"in.csv": "x,city,y\n1,c1,a\n"})
    with pytest.raises(DataError, match="fall from 1,010 to 1"):
        shardsmith.convert(*drifted, checks={"max_shrink": "10%"}, allow=["shrunk-input"])
