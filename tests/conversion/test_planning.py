"""A night plans only the inputs near a change, and publishes what planning all of them would."""

import json
import random
import shutil

import pandas as pd
import pytest

import shardsmith
from helpers import files_in, write_files
from shardsmith import DataError, Sparse, Table, Tokens, reader
from shardsmith.conversion.compact import compact
from shardsmith.conversion.planning import changes
from shardsmith.conversion.planning.scanning import InputScanner
from shardsmith.store import history
from shardsmith.store.folder import DatasetFolder
from shardsmith.tools import verify

KINDS = {
    "table": (lambda raw: Table(raw, label="y", vocab="w"), lambda n: f"n,w,y\n{n},w{n % 3},c{n % 2}\n", "csv"),
    "tokens": (lambda raw: Tokens(raw, vocab_size=10_000), lambda n: f"{n} 1 2", "txt"),
    "sparse": (lambda raw: Sparse(raw, width=10_000), lambda n: f"{n % 2} {n}:1\n", "svm"),
}


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    for module in ("groups", "planning.grouping"):
        monkeypatch.setattr(f"shardsmith.conversion.{module}.MAX_TASK_PIECES", 5)
    monkeypatch.setattr("shardsmith.conversion.provenance._SMALL_PART_ROWS", 3)


@pytest.fixture
def scanned(monkeypatch):
    """The number of inputs that each attempt at a plan has looked at."""
    counts, scan = [], InputScanner.scan

    def counting(self, found, *arguments, **options):
        counts.append(len(found))
        return scan(self, found, *arguments, **options)

    monkeypatch.setattr(InputScanner, "scan", counting)
    return counts


def add(kind, raw, numbers, shift=0):
    _, text, extension = KINDS[kind]
    write_files(raw, {f"c{n % 2 * (kind == 'tokens')}/{n}.{extension}": text(n + shift) for n in numbers})


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_any_history_gives_what_planning_everything_gives(kind, seed, tmp_path, monkeypatch, scanned):
    raw, choose = tmp_path / "raw", random.Random(seed)
    add(kind, raw, range(0, 400, 11))
    narrow_nights = 0
    for night in range(9):
        paths = sorted(raw.glob("*/*"))
        for event in choose.sample(["add", "append", "change", "touch", "delete", "move"], 2) if night else ():
            path = paths.pop(choose.randrange(len(paths)))
            if event in ("add", "append"):
                add(kind, raw, choose.sample(range(400), 2) if event == "add" else [400 + night])
            elif event in ("change", "touch"):
                add(kind, raw, [int(path.stem)], shift=1000 * night * (event == "change"))
            elif event == "delete":
                path.unlink()
            else:
                path.rename(path.with_stem(str(int(path.stem) + 500 * night)))
        options = {"on_missing": choose.choice(["keep", "drop"]), "split": "train=0.7,val=0.3"}
        narrow = shardsmith.convert(KINDS[kind][0](raw), tmp_path / "narrow", **options)
        with monkeypatch.context() as patch:
            patch.setattr(changes, "compare", lambda listing, published, **_: changes.everything(listing, published))
            whole = shardsmith.convert(KINDS[kind][0](raw), tmp_path / "whole", **options)
        narrow_nights += scanned[-2] < scanned[-1]
        assert (narrow.tasks_run, narrow.notes, narrow.drift) == (whole.tasks_run, whole.notes, whole.drift)
        assert files_in(tmp_path / "narrow") == files_in(tmp_path / "whole")
    assert narrow_nights >= 6


@pytest.mark.parametrize("kind", KINDS)
def test_a_night_looks_at_few_inputs_and_writes_only_their_records(kind, tmp_path, scanned):
    raw, out = tmp_path / "raw", tmp_path / "out"
    add(kind, raw, range(40))
    assert shardsmith.convert(KINDS[kind][0](raw), out).tasks_run == 8
    before = set(out.glob("inputs/*"))
    add(kind, raw, [40])
    assert (shardsmith.convert(KINDS[kind][0](raw), out).tasks_run, scanned) == (1, [40, 2])
    # The new task's rows, its result, the list of parts, and the versions in which the rows arrived.
    assert len(set(out.glob("inputs/*")) - before) == 4


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"c0/99.csv": "n,w,y,extra\n1,w1,c1,2\n"}, r"99.csv: unlike .*c0/0.csv, it has \"extra\""),
        ({"c0/99.csv": "n,w,y\n1,w1,other\n"}, "one of the dataset's classes"),
    ],
)
def test_a_new_input_is_judged_against_the_old_ones(tmp_path, files, message):
    add("table", tmp_path / "raw", range(20))
    shardsmith.convert(source := KINDS["table"][0](tmp_path / "raw"), tmp_path / "out")
    write_files(tmp_path / "raw", files)
    with pytest.raises(DataError, match=message):
        shardsmith.convert(source, tmp_path / "out")


def test_a_change_that_reaches_a_settled_task_plans_everything(tmp_path, scanned):
    raw, out = tmp_path / "raw", tmp_path / "out"
    add("tokens", raw, range(20))
    shardsmith.convert(source := KINDS["tokens"][0](raw), out)
    (out / json.loads((out / "manifest.json").read_text())["splits"]["train"]["shards"][2]["path"]).unlink()
    add("tokens", raw, [20])
    assert (shardsmith.convert(source, out).tasks_run, scanned) == (2, [20, 2, 21])
    assert len(reader.open(out).read()) == 21


def test_upkeep_knows_every_part_of_the_records(tmp_path):
    raw, out = tmp_path / "raw", tmp_path / "out"
    source, folder = KINDS["tokens"][0](raw), DatasetFolder(out)
    for numbers in (range(20), [20], [21], [22]):
        add("tokens", raw, numbers)
        shardsmith.convert(source, out)
    old, new = compact(folder)
    assert [len(each.splits["train"].shards) for each in (old, new)] == [7, 5]  # no task passes its limit
    history.roll_back(folder, old.version)
    history.collect(folder, 0, 1)
    parts = [out / file.path for file in folder.files(folder.manifest()) if file.path.startswith("inputs")]
    assert sorted(out.glob("inputs/*")) == sorted(parts)
    assert (verify.problems(folder, folder.manifest()), shardsmith.convert(source, out).tasks_run) == ({}, 0)

    for damaged in parts[:3]:  # the list of parts, some rows, and some results
        copy = shutil.copytree(out, tmp_path / damaged.name, symlinks=True)
        (copy / "inputs" / damaged.name).write_bytes(damaged.read_bytes()[::-1])
        assert [file.path for file in verify.problems(DatasetFolder(copy), folder.manifest())] == [
            f"inputs/{damaged.name}"
        ]
        assert shardsmith.convert(source, copy, rebuild=True).records == {"train": 23}
        assert verify.problems(DatasetFolder(copy), DatasetFolder(copy).manifest()) == {}


def test_names_that_are_not_utf8_keep_their_place_when_settled_or_kept(tmp_path):
    raw, out = tmp_path / "raw", tmp_path / "out"
    names = [f"{stem}{n}.csv" for stem in ("a", "\udcff") for n in range(5)]
    write_files(raw, {name: f"n\n{n}\n" for n, name in enumerate(names)})
    shardsmith.convert(Table(raw), out)
    write_files(raw, {"0.csv": "n\n-1\n"})
    for _ in range(2):
        shardsmith.convert(Table(raw), out, on_missing="keep")
        assert reader.open(out).read()["n"].to_pylist() == list(range(-1, 10))
        (raw / names.pop()).unlink()


def test_a_new_input_that_renames_the_others_reaches_the_settled_tasks(tmp_path):
    """A sample directly in a source makes the sources the class folders, which changes the label of every sample."""
    raw, out = tmp_path / "raw", tmp_path / "out"
    write_files(raw, {f"{root}/{'ab'[n % 2]}/{n}.txt": f"{n} 1" for root in "ab" for n in range(15)})
    shardsmith.convert(source := Tokens([raw / "a", raw / "b"], vocab_size=99), out)
    for name in reader.open(out).read()["source"].to_pylist()[4:10:5]:  # the last sample of the first two tasks
        for root in "ab":
            (raw / root / name).write_text("7 7 7")
    write_files(raw, {"a/new.txt": "5"})
    shardsmith.convert(source, out)
    shardsmith.convert(source, tmp_path / "fresh")
    found = [
        reader.open(each).read().sort_by("source").select(["source", "label"]) for each in (out, tmp_path / "fresh")
    ]
    assert found[0].to_pylist() == found[1].to_pylist()


def test_the_same_dataframe_twice_keeps_both_copies_through_compaction(tmp_path, monkeypatch):
    frames = [pd.DataFrame({"n": range(size)}) for size in (1200, 1200, 950, 951)]
    options = {"source": [Table(frame) for frame in frames], "output": tmp_path, "shard_size": 70_000}
    with monkeypatch.context() as patch:  # in format 1, both copies can have one key
        patch.setattr("shardsmith.conversion.planning.scanning.identity", id)
        shardsmith.convert(**options)
    with pytest.raises(shardsmith.DatasetError, match="does not match its list of inputs"):
        compact(DatasetFolder(tmp_path))
    shardsmith.convert(**options)
    compact(DatasetFolder(tmp_path))
    assert reader.open(tmp_path).read()["n"].to_pylist() == [n for frame in frames for n in frame["n"]]
