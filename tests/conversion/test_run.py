import os
from pathlib import Path

import pytest

import shardsmith
from helpers import files_in, numbered_csv, run_python
from shardsmith import DataError, Table, UsageError, reader
from shardsmith.schema.inference import SchemaInference

OPTIONS = {"split": "train=0.8,val=0.2", "shard_size": "200kB"}


@pytest.fixture
def raw(tmp_path):
    (tmp_path / "raw").mkdir()
    numbered_csv(tmp_path / "raw" / "1.csv", 30_000)
    numbered_csv(tmp_path / "raw" / "2.csv", 100, start=30_000)
    return tmp_path / "raw"


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def test_one_and_two_workers_write_the_same_bytes(raw, tmp_path, monkeypatch):
    append(raw / "1.csv", "2.5,late,1\nbad\n")
    for workers in (1, 2, 2):  # the second time, the workers are reused from another working directory
        folder = tmp_path / str(len(os.listdir(tmp_path)))
        folder.mkdir()
        monkeypatch.chdir(folder)
        assert (
            shardsmith.convert(Table("../raw", label="word"), "out", workers=workers, max_bad=1, **OPTIONS).tasks_run
            > 4
        )
    first, *others = (files_in(out) for out in tmp_path.glob("*/out"))
    assert others == [first, first]


def test_converting_imports_neither_tensorflow_nor_pandas(raw, tmp_path):
    for name in ("tensorflow", "keras", "google", "pandas"):
        (tmp_path / f"{name}.py").write_text("import os; os._exit(9)")
    code = (
        f"import shardsmith as s; print(s.convert(s.Table('raw', label='word'), 'out', workers=2, **{OPTIONS}).version)"
    )
    done = run_python(code, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert (done.returncode, done.stdout) == (0, "1\n")


def test_past_max_bad_nothing_is_published_and_the_work_is_kept(raw, tmp_path):
    append(raw / "1.csv", "12 EUR,w,1\n1,2\n")
    for allowed in (0, 1, "0.005%"):
        with pytest.raises(
            DataError, match=r'(?s)2 of 30,102 .*1.csv:30002: column "id" expects a whole number, got "12 EUR"'
        ):
            shardsmith.convert(Table(raw), tmp_path / "out", max_bad=allowed, **OPTIONS)
        assert sorted(os.listdir(tmp_path / "out"))[-1:] == ["staging"]
        assert not (tmp_path / "out" / "manifest.json").exists()
    summary = shardsmith.convert(Table(raw), tmp_path / "out", max_bad="0.01%", **OPTIONS)
    assert (summary.tasks_run, summary.rejected, sum(summary.records.values())) == (0, 2, 30_100)
    assert reader.open(summary.path).rejects()["record"].to_pylist() == ["12 EUR,w,1", "1,2"]
    assert os.listdir(tmp_path / "out" / "staging") == []
    with pytest.raises(DataError, match="2 of 30,102"):  # reused tasks count too
        shardsmith.convert(Table(raw), tmp_path / "out", **OPTIONS)


def test_running_again_does_only_what_changed(raw, tmp_path):
    def run():
        return shardsmith.convert(Table(raw, label="word"), tmp_path / "out", **OPTIONS)

    first, opened = run(), reader.open(tmp_path / "out")
    before = files_in(first.path)
    os.utime(raw / "1.csv")
    again = run()
    assert (again.published, again.version, again.tasks_run, again.tasks_reused) == (False, 1, 0, first.tasks_run)
    assert files_in(first.path) == before

    append(raw / "2.csv", "-1,w5,0\n")
    third = run()
    assert (third.version, third.tasks_run, sum(third.records.values())) == (2, 1, 30_101)
    assert sum(len(opened.read(split)) for split in opened.splits) == 30_100

    Path(reader.open(first.path).files()[0]).unlink()
    assert run().tasks_run == 1
    assert len(reader.open(first.path).read()) == third.records["train"]


@pytest.mark.parametrize("folder", ["shards", "index", "vocab"])
def test_rebuild_restores_an_altered_file(raw, tmp_path, folder):
    source = Table(raw, label="word")
    [file] = (shardsmith.convert(source, tmp_path / "out").path / folder).iterdir()
    sound = file.read_bytes()
    file.write_bytes(sound[::-1])
    shardsmith.convert(source, tmp_path / "out", rebuild=True)
    assert file.read_bytes() == sound


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n,y\n2.5,b\n", "expects a whole number.*--type n=float64 --rebuild"),
        ("n,y\n007,b\n", "without a leading zero.*--type n=text --rebuild"),
        ("n,y\n2,a\n", "classes.*--grow-vocab"),
        ("n,y,new\n2,b,3\n", "not in the dataset.*--rebuild"),
    ],
)
def test_the_schema_is_frozen_once_published(tmp_path, text, message):
    source = tmp_path / "in.csv"
    source.write_text("n,y\n1,b\n")
    shardsmith.convert(Table(source, label="y"), tmp_path / "out")
    source.write_text(text)
    with pytest.raises(DataError, match=message):
        shardsmith.convert(Table(source, label="y"), tmp_path / "out")
    assert reader.open(tmp_path / "out").read().to_pydict() == {"n": [1], "y": [0]}


def test_rebuild_takes_new_options_and_moves_no_id(tmp_path):
    source = tmp_path / "in.csv"
    source.write_text("n,x,y\n1,0.5,b\n")
    shardsmith.convert(Table(source, label="y"), tmp_path / "out")
    source.write_text("n,x,y,new\n2.5,1,a,7\n")
    changed = Table(source, label="y", types={"n": "float32"})
    with pytest.raises(UsageError, match=r"types was not set.*--rebuild"):
        shardsmith.convert(changed, tmp_path / "out")
    data = reader.open(shardsmith.convert(changed, tmp_path / "out", rebuild=True).path)
    assert (data.vocabulary("y"), data.features["x"].type) == (["b", "a"], "float32")
    assert data.read().to_pydict() == {"n": [2.5], "x": [1], "y": [1], "new": [7]}


def test_an_input_that_is_gone_fails_the_run_and_one_that_moved_does_not(raw, tmp_path):
    shardsmith.convert(Table(raw), tmp_path / "out")
    (raw / "2.csv").rename(raw / "3.csv")
    assert shardsmith.convert(Table(raw), tmp_path / "out").records == {"train": 30_100}
    (raw / "3.csv").unlink()
    with pytest.raises(DataError, match=r"3.csv is in version 2 .*gone"):
        shardsmith.convert(Table(raw), tmp_path / "out")
    assert shardsmith.convert(Table(raw), tmp_path / "out", on_missing="drop").records == {"train": 30_000}


def test_an_input_that_changes_during_the_run_fails_it(raw, tmp_path, monkeypatch):
    sample = SchemaInference.sample

    def change_after_sampling(*arguments):
        survey = sample(*arguments)
        (raw / "1.csv").write_text((raw / "1.csv").read_text().replace("29999", "11111"))
        return survey

    monkeypatch.setattr(SchemaInference, "sample", change_after_sampling)
    with pytest.raises(DataError, match=r"1.csv changed while"):
        shardsmith.convert(Table(raw), tmp_path / "out")
