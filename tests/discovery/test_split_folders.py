"""Files and folders that are named like splits become splits in every kind of source, or stop the run."""

import gzip
import io
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardsmith
from helpers import frame, write_files
from pictures import painted
from shardsmith import Arrays, Files, Frames, Images, Pairs, Smali, Sparse, Table, Tokens, UsageError, reader
from shardsmith.discovery.split_folders import SplitAssignment, SplitRule
from shardsmith.options.notes import FailedChecks


def saved(save, *arrays, **named):
    save(data := io.BytesIO(), *arrays, **named)
    return data.getvalue()


def read_number(path):
    return {"x": int(Path(path).read_text())}


def app(n):
    return f".class public LA{n};\n.method a()V\n" + "nop\n" * (n + 1) + ".end method\n"


def pairs(paths):
    texts = Path(str(paths).partition("/raw")[0], "texts.tsv")
    texts.write_text("".join(f"t{i}\tword{i}\n" for i in range(9)))
    return Pairs(paths, queries=texts, documents=texts)


# For each kind: its source, and the end of the name and the contents of an input with one record.
KINDS = {
    "table": (Table, ".csv", lambda n: f"x\n{n}\n"),
    "npz": (Arrays, ".npz", lambda n: saved(np.savez, x=[n])),
    "npy": (Arrays, "/x.npy", lambda n: saved(np.save, [n])),
    "sparse": (Sparse, ".svm", lambda n: f"1 {n}:1\n"),
    "pairs": (pairs, ".txt", lambda n: f"t{n} 0 t{n} 1\n"),
    "files": (lambda paths: Files(paths, read=read_number, version="1"), ".txt", str),
    "tokens": (Tokens, ".csv", lambda n: f"{n},1"),
    "smali": (Smali, ".smali", app),
    "images": (Images, ".jpg", painted),
    "frames": (Frames, "/1.jpg", painted),
}
WITH_CLASSES = ["tokens", "smali", "images", "frames"]


def inputs(folder, kind, stems, start=1):
    source, ending, contents = KINDS[kind]
    write_files(folder / "raw", {stem + ending: contents(n) for n, stem in enumerate(stems, start)})
    return source


def convert(folder, source, **options):
    return shardsmith.convert(source, folder / "out", workers=1, **options)


def tables(folder, names, start=1):
    texts = {name: f"x\n{n}\n".encode() for n, name in enumerate(names, start)}
    return write_files(folder / "raw", {n: gzip.compress(t) if n.endswith(".gz") else t for n, t in texts.items()})


def numbers(summary):
    data = reader.open(summary.path)
    return {split: sorted(data.read(split)["x"].to_pylist()) for split in data.splits}


def failed_checks(folder, source, **options):
    with pytest.raises(FailedChecks) as caught:
        convert(folder, source, **options)
    return caught.value.checks


@pytest.fixture
def without_the_rule(monkeypatch):
    """Converts without taking splits from names."""

    def run(folder, source, **options):
        with monkeypatch.context() as patch:
            patch.setattr(SplitRule, "assign", lambda *_: SplitAssignment())
            return convert(folder, source, **options)

    return run


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("stems", [["train", "test"], ["train/a/1", "Test/a/2"]])
def test_train_beside_test_in_every_kind(tmp_path, kind, stems):
    source = inputs(tmp_path, kind, stems)(tmp_path / "raw")
    assert convert(tmp_path, source).records == {"train": 1, "test": 1}
    inputs(tmp_path, kind, [stems[0].replace("train", "val")], start=0)
    assert convert(tmp_path, source).records == {"train": 1, "test": 1, "val": 1}
    assert convert(tmp_path, source).tasks_run == 0


@pytest.mark.parametrize("kind", WITH_CLASSES)
@pytest.mark.parametrize("pattern", ["", "*", "**"])
def test_the_classes_are_the_folders_below_the_splits(tmp_path, kind, pattern):
    stems = ["train/cat/1", "train/dog/2", "train/train/3", "eval/dog/4", "test/5"]
    data = reader.open(convert(tmp_path, inputs(tmp_path, kind, stems)(tmp_path / "raw" / pattern)).path)
    assert data.vocabulary("label") == ["cat", "dog", "train"]
    labels = {split: sorted(data.read(split)["label"].to_pylist()) for split in data.splits}
    assert labels == {"train": [0, 1, 2], "eval": [1], "test": [None]}


@pytest.mark.parametrize("kind", [*WITH_CLASSES, "files"])
@pytest.mark.parametrize(
    "stems",
    [
        ["benign/test", "benign/train", "malicious/val"],
        ["train/1", "car/2", "plane/3"],
        ["valid/1", "invalid/2"],
        ["train/1", "test_tube/2", "bullet_train/3", "cat/4"],
        ["a", "b", "test"],
    ],
)
def test_samples_and_classes_may_have_such_names(tmp_path, kind, stems):
    assert convert(tmp_path, inputs(tmp_path, kind, stems)(tmp_path / "raw")).records == {"train": len(stems)}


def test_class_folders_as_sources_keep_their_samples(tmp_path):
    inputs(tmp_path, "tokens", ["benign/test", "benign/train", "benign/a", "malicious/b"])
    assert convert(tmp_path, Tokens([*(tmp_path / "raw").iterdir()])).records == {"train": 4}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["train.csv.gz", "VAL.CSV", "Testing.tsv"], {"train": [1], "val": [2], "testing": [3]}),
        (["training_set.csv", "dev-set.csv", "hold_out.csv"], {"train": [1], "dev": [2], "holdout": [3]}),
        (["adult.data", "adult.test"], {"train": [1], "test": [2]}),
        (["a9a", "a9a.t"], {"train": [1], "test": [2]}),
        (["train-0-of-2-f3ab.csv", "train-1-of-2-9c.csv", "test-0-of-1-e.csv"], {"train": [1, 2], "test": [3]}),
        (["data_train.csv", "data_valid.csv"], {"train": [1], "valid": [2]}),
        (["mnisttrain.csv", "mnisttest.csv"], {"train": [1], "test": [2]}),
        (["strain.csv", "latest.csv", "trainval.csv"], {"train": [1, 2, 3]}),
        (["KDDTrain+.csv", "KDDTest+.csv"], {"train": [1], "test": [2]}),
        (["train.csv", "test.csv", "sample_submission.csv"], {"train": [1], "test": [2]}),
        (["train/a.csv", "train/b/c.csv", "test.csv"], {"train": [1, 2], "test": [3]}),
        (["val.csv", "test.csv"], {"val": [1], "test": [2]}),
        (["contest.csv", "latest.csv", "blood_test_results.csv", "train.csv"], {"train": [1, 2, 3, 4]}),
        (["blood_test.csv", "urine_test.csv", "interval.csv", "devices.csv"], {"train": [1, 2, 3, 4]}),
        (["dev/a.csv", "prod/a.csv"], {"train": [1, 2]}),
        (["a/test.csv", "b/train.csv"], {"train": [1, 2]}),
        (["test_1.csv", "test_2.csv"], {"train": [1, 2]}),
        (["test.csv"], {"train": [1]}),
    ],
)
def test_the_names_that_people_use(tmp_path, names, expected):
    assert numbers(convert(tmp_path, Table(tables(tmp_path, names) / "*"))) == expected


@pytest.mark.parametrize(
    ("names", "check", "allowed"),
    [
        (["a.csv", "test.csv"], "mixed-splits", {"train": [1, 2]}),
        (["sales.csv", "sales_test.csv"], "mixed-splits", {"train": [1, 2]}),
        (["train.csv", "test_public.csv"], "mixed-splits", {"train": [1, 2]}),
        (["data/train.csv", "data/test.csv"], "mixed-splits", {"train": [1, 2]}),
        ([f"fold{i}_{s}.csv" for i in (1, 2) for s in ("train", "val")], "mixed-splits", {"train": [1, 2, 3, 4]}),
        (["train.csv", "test.csv", "all.csv"], "beside-splits", {"train": [1, 3], "test": [2]}),
    ],
)
def test_doubtful_names_stop_the_run(tmp_path, names, check, allowed):
    raw = tables(tmp_path, names)
    assert failed_checks(tmp_path, Table(raw)) == [check]
    for _ in range(2):
        assert numbers(convert(tmp_path, Table(raw), allow=[check])) == allowed
    assert convert(tmp_path / "named", Table({"train": raw})).records == {"train": len(names)}


@pytest.mark.parametrize(
    "stems", [["cat/1", "test/2"], ["cat/train/1", "cat/test/2", "dog/3"], ["train/1", "test/2", "car/3"]], ids=str
)
def test_folders_that_may_be_classes_or_splits_stop_the_run(tmp_path, stems):
    source = inputs(tmp_path, "images", stems)(tmp_path / "raw")
    assert failed_checks(tmp_path, source) == ["mixed-splits"]
    summary = convert(tmp_path, source, allow=["mixed-splits"])
    assert reader.open(summary.path).vocabulary("label") == sorted({stem.split("/")[0] for stem in stems})


@pytest.mark.parametrize(
    "entries",
    [
        ["train.csv", "test.csv"],
        ["train", "test"],
        ["train/x/a.csv", "test/x/a.csv"],
        ["one/train", "two/test"],
        ["one/train.csv", "two/deeper/test.csv"],
    ],
    ids=str,
)
def test_inputs_that_are_listed_one_by_one(tmp_path, entries):
    raw = tables(tmp_path, [each if each.endswith(".csv") else f"{each}/a.csv" for each in entries])
    expected = {"train": [1], "test": [2]}
    assert numbers(convert(tmp_path / "a", Table([raw / each for each in entries]))) == expected
    assert numbers(convert(tmp_path / "b", [Table(raw / each) for each in entries])) == expected
    assert numbers(convert(tmp_path / "c", Table([f"train={raw / entries[0]}", raw / entries[1]]))) == expected


def test_split_divides_only_train_and_the_test_file_needs_no_label(tmp_path):
    files = {
        "train.csv": "x,id,y\n" + "".join(f"{i},1,{i % 2}\n" for i in range(40)),
        "test.csv": "x,id\n99,1\n",
        "shops.csv": "id,size\n1,5\n",
        "sampleSubmission.csv": "x,y\n99,0\n",
    }
    raw = write_files(tmp_path / "raw", files)
    summary = convert(tmp_path, Table(raw, label="y", join=f"{raw}/shops.csv=id"), split={"train": 0.5, "val": 0.5})
    found = numbers(summary)
    assert (sorted(found["train"] + found["val"]), found["test"]) == (list(range(40)), [99])
    assert any("sampleSubmission.csv" in note for note in summary.notes)


def test_a_test_file_can_be_divided_on_purpose(tmp_path):
    raw = write_files(tmp_path / "raw", {"a.csv": "x\n0\n", "test.csv": "x\n" + "\n".join(map(str, range(1, 30)))})
    summary = convert(tmp_path, Table([f"train={raw}/a.csv", raw / "test.csv"]), split={"val": 0.5, "test": 0.5})
    assert (list(summary.records), summary.records["train"]) == (["train", "val", "test"], 1)


def test_partition_folders(tmp_path):
    pq.write_to_dataset(pa.table({"x": [1, 2], "split": ["train", "valid"]}), tmp_path / "raw", ["split"])
    assert numbers(convert(tmp_path / "a", Table(tmp_path / "raw"))) == {"train": [1], "valid": [2]}
    options = {"split_by": "split", "split_values": {"val": ["valid"]}}
    summary = convert(tmp_path / "b", Table(tmp_path / "raw", partitions=True), **options)
    assert numbers(summary) == {"train": [1], "val": [2]}


@pytest.mark.parametrize("names", [("x_train", "x_eval"), ("train", "eval")])
def test_npy_files_that_are_named_for_their_splits(tmp_path, names):
    raw = write_files(tmp_path / "raw", {f"{name}.npy": saved(np.save, [n]) for n, name in enumerate(names)})
    for _ in range(2):
        assert numbers(convert(tmp_path, Arrays(raw))) == {"train": [0], "eval": [1]}


def test_numbered_arrays_are_features_unless_they_look_like_chunks(tmp_path):
    assert failed_checks(tmp_path, Arrays({"part1": [1], "part2": [2]})) == ["array-chunks"]
    assert convert(tmp_path, Arrays({"x1": [1], "x2": [2]})).records == {"train": 1}


def test_adopted_files(tmp_path):
    record = frame(b"\n\x0c\n\n\n\x01x\x12\x05\x1a\x03\n\x01\x07")  # an Example with x = 7
    raw = write_files(
        tmp_path / "raw", {f"mnist-{split}.tfrecord-00000-of-00001": record for split in ("train", "test")}
    )
    assert shardsmith.adopt(raw, tmp_path / "new").records == {"train": 1, "test": 1}
    shardsmith.adopt({"train": raw}, tmp_path / "old")
    with pytest.raises(FailedChecks, match="the dataset has it among its training data"):
        shardsmith.adopt(raw, tmp_path / "old")
    assert shardsmith.adopt(raw, tmp_path / "old", allow=["mixed-splits"]).records == {"train": 2}


@pytest.mark.parametrize("kind", ["table", "npz", "sparse", "files", "tokens"])
def test_a_dataset_with_a_leak_stops_and_can_go_on_as_it_was(tmp_path, kind, without_the_rule):
    source = inputs(tmp_path, kind, ["train", "test"])(tmp_path / "raw")
    without_the_rule(tmp_path, source)
    for night, stem in enumerate(["train_2", "val"], 3):
        inputs(tmp_path, kind, [stem], start=night)
        assert failed_checks(tmp_path, source) == ["mixed-splits"]
        assert convert(tmp_path, source, allow=["mixed-splits"], grow_vocab=True).records == {"train": night}


def test_a_leak_is_found_after_a_move_and_is_fixed_by_naming_the_split(tmp_path, without_the_rule):
    raw = tables(tmp_path, ["train.csv", "test.csv"])
    without_the_rule(tmp_path, Table(raw))
    assert failed_checks(tmp_path, Table(raw)) == ["mixed-splits"]  # although nothing has changed
    moved = Path(shutil.move(raw, tmp_path / "moved"))
    assert failed_checks(tmp_path, Table(moved)) == ["mixed-splits"]
    expected = {"train": [1], "test": [2]}
    assert numbers(convert(tmp_path, Table([moved / "train.csv", f"test={moved}/test.csv"]))) == expected
    assert numbers(convert(tmp_path, Table(moved))) == expected


def test_classes_that_are_named_like_splits_stay_in_an_existing_dataset(tmp_path, without_the_rule):
    source = inputs(tmp_path, "images", ["seg_train/cat/1", "seg_test/cat/2"])(tmp_path / "raw")
    before = reader.open(without_the_rule(tmp_path, source).path).read()
    assert failed_checks(tmp_path, source) == ["mixed-splits"]
    assert reader.open(convert(tmp_path, source, allow=["mixed-splits"]).path).read() == before


def test_a_test_file_that_arrives_later_or_is_left_alone(tmp_path):
    raw = tables(tmp_path, ["train.csv"])
    convert(tmp_path, Table(raw))
    tables(tmp_path, ["test.csv"], start=2)
    assert numbers(convert(tmp_path, Table(raw))) == {"train": [1], "test": [2]}
    (raw / "train.csv").unlink()
    assert numbers(convert(tmp_path, Table(raw), on_missing="keep")) == {"train": [1], "test": [2]}


def test_a_file_cannot_be_in_two_splits_through_a_link(tmp_path):
    raw = tables(tmp_path, ["train/a.csv", "test/b.csv"])
    (raw / "test/c.csv").symlink_to("../train/a.csv")
    with pytest.raises(UsageError, match="named twice"):
        convert(tmp_path, Table(raw))


def test_a_preprocessor_reads_all_splits(tmp_path):
    raw = tables(tmp_path, ["train.csv", "test.csv", "sample_submission.csv"])
    prepare = shardsmith.Preprocessor(reader.Loader(convert(tmp_path, Table(raw)).path))
    assert sorted(x for batch, _ in prepare.batches(str(raw)) for x in batch["x"].tolist()) == [1, 2, 3]


def test_lists_of_videos_need_their_splits(tmp_path):
    inputs(tmp_path, "frames", ["a/v1", "a/v2"])
    write_files(tmp_path, {"trainlist01.txt": "a/v1.avi 1\n", "testlist01.txt": "a/v2.avi\n"})
    assert failed_checks(tmp_path, Frames(tmp_path / "raw", lists=f"{tmp_path}/*.txt")) == ["mixed-splits"]


def test_a_split_column_in_a_label_list_is_told_from_one_of_origins(tmp_path):
    source = inputs(tmp_path, "images", ["1", "2"])(tmp_path / "raw", labels=tmp_path / "l.csv")
    write_files(tmp_path, {"l.csv": "file,label,dataset\n1,a,coco\n2,b,voc test\n"})
    assert failed_checks(tmp_path, source) == ["mixed-splits"]
    write_files(tmp_path, {"l.csv": "file,label,dataset\n1,a,coco\n2,b,voc\n"})
    assert convert(tmp_path, source).records == {"train": 2}


def test_a_file_of_a_series_is_not_skipped_for_its_extension(tmp_path):
    raw = tables(tmp_path, ["day1.csv", "day1.json", "notes.txt", "day2.csv.tmp"])
    assert convert(tmp_path, Table(raw)).records == {"train": 1}
    assert failed_checks(tmp_path, Table(tables(tmp_path, ["day2.txt"]))) == ["skipped-input"]
