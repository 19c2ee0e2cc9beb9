"""The order of the class ids, and the checks of the classes."""

import random

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import shardsmith
from helpers import write_files
from shardsmith import Arrays, Sparse, Table, Tokens, reader
from shardsmith.options.notes import FailedChecks
from shardsmith.schema import class_order

GRADES = ["low", "mid", "high"]


def table(folder, splits):
    files = {f"{split}.csv": "x,y\n" + "".join(f"1,{name}\n" for name in names) for split, names in splits.items()}
    return Table(write_files(folder / "raw", files), label="y", types={"y": "text"})


def arrays(folder, splits):
    return [Arrays({"x": np.ones(len(y)), "y": np.array(y)}, label="y", split=split) for split, y in splits.items()]


def folders(folder, splits):
    files = {f"{split}/{name}/1.csv": "1,2" for split, names in splits.items() for name in names}
    return Tokens(write_files(folder / "raw", files))


def classes(folder, source, **options):
    data = reader.open(shardsmith.convert(source, folder / "out", workers=1, **options).path)
    return data.vocabulary("y" if "y" in data.features else "label")


@pytest.mark.parametrize("make", [table, arrays, folders])
@pytest.mark.parametrize("names", ["0 1 2 10 other", "c1 c2 c10", "1_cat 2_dog 10_emu", "-2 -1 0.25 0.5 3", "a10 b2 c"])
def test_numbered_classes_follow_their_numbers(tmp_path, make, names):
    assert classes(tmp_path, make(tmp_path, {"train": names.split()[::-1]})) == names.split()


def test_the_order_does_not_depend_on_the_order_of_arrival():
    rng = random.Random(0)
    for _ in range(100):
        prefix, numbers = rng.choice(["", "c", "class "]), sorted(rng.sample(range(2000), 6))
        names = [f"{prefix}{number}" for number in numbers]
        assert class_order.arranged(rng.sample(names, 6)) == names
        orders = [tuple(names[::-1]), tuple(name for name in names[::-1] if rng.random() < 0.5)]
        assert class_order.arranged([], rng.sample(orders, 2)) == names[::-1]


@pytest.mark.parametrize("make", [table, folders])
def test_published_classes_keep_their_ids(tmp_path, make):
    assert classes(tmp_path, make(tmp_path, {"train": ["10"]})) == ["10"]
    grown = make(tmp_path, {"train": ["10", "11", "2"]})
    assert classes(tmp_path, grown, grow_vocab=True) == classes(tmp_path, grown, rebuild=True) == ["10", "2", "11"]


def categorical(form, folder):
    values = ["high", "low", "high"]
    frame = pd.DataFrame({"x": [1, 2, 3], "y": pd.Categorical(values, GRADES, ordered=True)})
    polars = pl.DataFrame({"x": [1, 2, 3], "y": pl.Series(values, dtype=pl.Enum(GRADES))})
    frame.to_parquet(folder / "pandas.parquet", row_group_size=2)
    polars.write_parquet(folder / "polars.parquet")
    given = {"pandas": frame, "chunks": iter([frame[:2], frame[2:]]), "polars": polars, "arrow": pa.table(frame)}
    return given.get(form, folder / form)


@pytest.mark.parametrize("form", ["pandas", "chunks", "polars", "arrow", "pandas.parquet", "polars.parquet"])
def test_the_ids_of_an_ordered_categorical_are_its_codes(tmp_path, form):
    assert classes(tmp_path, Table(categorical(form, tmp_path), label="y")) == GRADES
    assert reader.open(tmp_path / "out").read()["y"].to_pylist() == [2, 0, 2]


def test_an_ordered_categorical_with_a_label_map_or_in_an_existing_dataset(tmp_path):
    frame = categorical("pandas", tmp_path)
    assert classes(tmp_path / "a", Table(frame, label="y", label_map={"mid": "low"})) == ["low", "high"]
    assert classes(tmp_path / "b", Table(frame.astype({"y": str}), label="y")) == ["high", "low"]
    assert classes(tmp_path / "b", Table(frame, label="y"), rebuild=True) == ["high", "low"]


@pytest.mark.parametrize("make", [table, arrays, folders])
@pytest.mark.parametrize(
    ("splits", "checks"),
    [
        ({"train": ["cat", "dog"], "test": ["images"]}, ["no-shared-class"]),
        ({"train": ["<=50K", ">50K"], "test": ["<=50K.", ">50K."]}, ["no-shared-class", "similar-classes"]),
        ({"train": ["spam", "ham", "NA"]}, ["missing-as-class"]),
        ({"train": ["spam", "ham"], "val": ["ham", "None"]}, ["missing-as-class"]),
        ({"train": ["yes", "no", "?"]}, ["missing-as-class"]),
        ({"train": ["Cat", "cat"]}, ["similar-classes"]),
    ],
)
def test_doubtful_classes_stop_the_run(tmp_path, make, splits, checks):
    source = make(tmp_path, splits)
    with pytest.raises(FailedChecks) as caught:
        classes(tmp_path, source)
    assert caught.value.checks == checks
    summary = shardsmith.convert(source, tmp_path / "out", workers=1, allow=checks)
    assert (summary.records, summary.tasks_run) == ({split: len(names) for split, names in splits.items()}, 0)


@pytest.mark.parametrize("kind", ["table", "arrays", "sparse"])
@pytest.mark.parametrize(
    ("train", "test", "stops"),
    [([0, 1, 0, 1], [2, 3], True), ([0, 1, 0, 1], [-1], True), ([0, 1, 0, 1], [1, 2], False), ([3, 5, 8], [13], False)],
    ids=["other numbers", "placeholder", "one shared", "a growing count"],
)
def test_integer_labels_that_train_lacks(tmp_path, kind, train, test, stops):
    splits = {"train": train, "test": test}
    lines = {f"{split}.svm": "".join(f"{label} 1:1\n" for label in labels) for split, labels in splits.items()}
    source = {
        "table": table(tmp_path, splits).model_copy(update={"types": {}}),
        "arrays": arrays(tmp_path, splits),
        "sparse": Sparse(write_files(tmp_path / "svm", lines)),
    }[kind]
    if stops:
        with pytest.raises(FailedChecks, match=r"those of train from 0 to 1.*--allow no-shared-class"):
            shardsmith.convert(source, tmp_path / "out", workers=1)
    summary = shardsmith.convert(source, tmp_path / "out", workers=1, allow=["no-shared-class"] if stops else [])
    assert summary.records == {"train": len(train), "test": len(test)}


def test_a_count_may_grow_from_one_period_to_the_next(tmp_path):
    source = Table(pa.table({"day": np.arange(100), "y": np.arange(100) // 10}), label="y")
    summary = shardsmith.convert(source, tmp_path / "out", split_by="day", split_from={"val": 80})
    assert summary.records == {"train": 80, "val": 20}


@pytest.mark.parametrize("names", ["None Mild Severe", "none some", "+ -", "? ! a", "Na Cl", "ka na", "A a"])
def test_ordinary_classes_that_resemble_markers(tmp_path, names):
    source = table(tmp_path, {"train": names.split(), "test": [names.split()[0], "rare"]})
    assert classes(tmp_path, source) == sorted([*names.split(), "rare"])


def test_the_fix_for_a_marker_and_a_class_file_that_lists_it(tmp_path):
    source = table(tmp_path, {"train": ["a", "NA"]}).model_copy(update={"null": ("NA",)})
    assert classes(tmp_path, source, max_bad=1) == ["a"]
    write_files(tmp_path / "b", {"raw/NA/1.csv": "1", "raw/EU/2.csv": "2", "classes.txt": "NA\nEU\n"})
    assert classes(tmp_path / "b", Tokens(tmp_path / "b/raw", classes=tmp_path / "b/classes.txt")) == ["NA", "EU"]


@pytest.mark.parametrize("kind", ["tokens", "sparse"])
def test_labels_that_float32_would_merge(tmp_path, kind):
    def stored(out, labels, **options):
        files = {f"raw/{i}.csv": f"{i},1" for i in range(len(labels))}
        files["l.csv"] = "".join(f"{i}.csv,{label}\n" for i, label in enumerate(labels))
        write_files(tmp_path, files | {"s.svm": "".join(f"{label} 1:1\n" for label in labels)})
        source = Tokens(tmp_path / "raw", labels=tmp_path / "l.csv") if kind == "tokens" else Sparse(tmp_path / "s.svm")
        summary = shardsmith.convert(source, tmp_path / out, workers=1, **options)
        return sorted(reader.open(summary.path).read()["label"].to_pylist())

    days = [2460000.51, 2460000.52]
    assert stored("new", days) == days
    assert stored("old", [0.5, 1.5]) == [0.5, 1.5]
    with pytest.raises(FailedChecks, match="--allow lost-digits"):
        stored("old", days)
    assert stored("old", days, rebuild=True) == days
