"""Which files of a folder are the table, and the newer formats wherever a table is read."""

import pandas as pd
import pytest

import shardsmith
from shardsmith import DataError, Table, reader
from table_formats import give_old_rules

WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "json": lambda frame, path: frame.to_json(path, orient="records"),
    "feather": pd.DataFrame.to_feather,
    "arrow": pd.DataFrame.to_feather,
}
NEWER = ["xlsx", "json", "feather"]


def write(folder, name, **columns):
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    WRITERS.get(name.rpartition(".")[2], WRITERS["csv"])(pd.DataFrame(columns), path)
    return path


def stored(source, out, **options):
    shardsmith.convert(source, out, **options)
    return reader.open(out).read().to_pydict()


def test_files_with_the_same_columns_are_one_table(tmp_path):
    for number, name in enumerate(["a.json", "b.csv", "c.xlsx", "d/e.feather"]):
        write(tmp_path / "raw", name, x=[number], y=["a"])
    write(tmp_path / "raw", "b.xlsx", x=[1], y=["a"])  # from which b.csv was exported
    write(tmp_path / "raw", "codebook.xlsx", column=["x"], meaning=["a count"])
    (tmp_path / "raw/settings.json").write_text('{"x": 7, "y": "b"}')
    assert stored(Table(tmp_path / "raw"), tmp_path / "out")["x"] == [0, 1, 2, 3]


def test_a_folder_that_hugging_face_datasets_saved(tmp_path):
    for number, split in enumerate(["train", "test"]):
        write(tmp_path / "raw" / split, "data-00000-of-00001.arrow", x=[number])
        write(tmp_path / "raw" / split, "cache-0123456789abcdef.arrow", x=[9])
        (tmp_path / "raw" / split / "state.json").write_text('{\n  "_data_files": []\n}')
    (tmp_path / "raw/LICENSE").write_text("x\n5\n")
    shardsmith.convert(Table(tmp_path / "raw"), out := tmp_path / "out")
    assert [reader.open(out).read(split)["x"].to_pylist() for split in ("train", "test")] == [[0], [1]]


def test_files_without_an_extension_come_before_a_workbook(tmp_path):
    write(tmp_path / "raw", "part-0", x=[1], y=[2])
    write(tmp_path / "raw", "notes.xlsx", note=["a"])
    assert stored(Table(tmp_path / "raw"), tmp_path / "out") == {"x": [1], "y": [2]}


def test_one_csv_file_does_not_displace_many_workbooks(tmp_path):
    for month in ("jan", "feb", "mar"):
        write(tmp_path / "raw", f"{month}.xlsx", x=[1], k=["a"])
    side = write(tmp_path / "raw", "shops.csv", k=["a"], size=[5], town=["b"])
    with pytest.raises(DataError, match=r"most of the folder would be skipped.*--allow skipped-input"):
        shardsmith.convert(Table(tmp_path / "raw"), tmp_path / "out")
    assert stored(Table(tmp_path / "raw", join={side: "k"}), tmp_path / "out")["size"] == [5] * 3


@pytest.mark.parametrize("extension", NEWER)
def test_an_older_dataset_gains_no_file_that_it_skipped(tmp_path, extension):
    write(tmp_path / "raw", "sales.csv", x=[1, 2], k=["a", "b"])
    write(tmp_path / "side", "shops.csv", k=["a"], size=[5])
    source = Table(tmp_path / "raw", join={tmp_path / "side": "k"})
    before = stored(source, out := tmp_path / "out")
    give_old_rules(out)
    write(tmp_path / "raw", f"backup.{extension}", x=[1], k=["a"])
    write(tmp_path / "side", f"closed.{extension}", k=["b"], size=[6])
    assert stored(source, out) == before


@pytest.mark.parametrize("extension", NEWER)
def test_nightly_runs_side_tables_and_prediction(tmp_path, extension):
    write(tmp_path / "raw", f"day1.{extension}", x=[1.5, 2.5], k=["a", "b"], y=["p", "q"])
    side = write(tmp_path, f"shops.{extension}", k=["a", "b"], size=[5, 6])
    source, out = Table(tmp_path / "raw", label="y", vocab=["k"], join={side: "k"}), tmp_path / "out"
    shardsmith.convert(source, out)
    assert shardsmith.convert(source, out).tasks_run == 0
    new = write(tmp_path / "raw", f"day2.{extension}", x=[3.5], k=["b"], y=["p"])
    found = stored(source, out)
    assert (found["x"], found["size"], found["y"]) == ([1.5, 2.5, 3.5], [5, 6, 6], [0, 1, 0])
    [(features, origin)] = shardsmith.Preprocessor(reader.Loader(out)).batches(str(new))
    assert {name: each.tolist() for name, each in features.items()} == {n: found[n][2:] for n in ("x", "k", "size")}
    assert origin["line"].tolist() == [2 if extension == "xlsx" else 1]
    write(tmp_path / "raw", f"day2.{extension}", x=[3.5, 4.5], k=["b", "a"], y=["p", "q"])
    assert stored(source, out, on_missing="drop" if extension == "feather" else "fail")["x"] == [1.5, 2.5, 3.5, 4.5]
