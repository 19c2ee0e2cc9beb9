"""Label lists as tables: how they are read, joined to samples, and turned into labels, splits and meta features."""

import csv
import datetime
import io
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardsmith
from helpers import write_files
from pictures import painted
from shardsmith import DataError, Files, Images, Tokens, UsageError, reader
from shardsmith.options.notes import FailedChecks
from shardsmith.schema.sample_names import SampleNames

ROWS = [
    {"file": "a.txt", "dx": "mole", "age": 40, "size": 1.5, "seen": datetime.datetime(2024, 3, 25)},
    {"file": "b.txt", "dx": "wart, flat", "age": 55, "size": 2.25, "seen": datetime.datetime(2024, 1, 2)},
    {"file": "c.txt", "dx": "mole", "age": None, "size": 1200.5, "seen": datetime.datetime(2023, 12, 1)},
]


def source(folder, text, names=("a", "b", "c"), list_name="l.csv", **options):
    write_files(folder, {f"raw/{name}.txt": f"{i} 1" for i, name in enumerate(names)} | {list_name: text})
    return Tokens(folder / "raw", labels=folder / list_name, **options)


def convert(folder, given, **options):
    return shardsmith.convert(given, folder / "out", workers=1, **options)


def column(summary, name="label", split="train"):
    """Returns the values of a feature by the name of the sample, with classes as text."""
    data = reader.open(summary.path)
    rows = data.read(split, features=["source", name]).to_pylist()
    spell = data.vocabulary(name).__getitem__ if data.features[name].type == "class" else lambda value: value
    return {row["source"].rpartition(".")[0]: spell(row[name]) for row in rows}


def saved(frame, how, **options):
    getattr(frame, how)(file := io.BytesIO(), **options)
    return file.getvalue()


FRAME = pd.DataFrame(ROWS).astype({"age": "Int64"})
SAVED = {
    "l.csv": saved(FRAME, "to_csv", index=False),
    "german.csv": saved(FRAME, "to_csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "american.tsv": saved(FRAME, "to_csv", index=False, sep="\t", date_format="%m/%d/%Y", lineterminator="\r\n"),
    "titled.csv": b"Lesions of 2024\n\n" + saved(FRAME.iloc[::-1, ::-1], "to_csv", index=False, quoting=csv.QUOTE_ALL),
    "l.csv.gz": saved(FRAME, "to_csv", index=False, compression="gzip"),
    "l.parquet": saved(FRAME, "to_parquet"),
    "binary.parquet": saved(FRAME.assign(file=FRAME["file"].str.encode("utf-8")), "to_parquet"),
    "l.jsonl": saved(FRAME, "to_json", orient="records", lines=True, date_format="iso"),
    "l.json": saved(FRAME, "to_json", orient="records", indent=2, date_format="iso"),
    "l.xlsx": saved(FRAME, "to_excel", index=False),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_form_of_a_list_gives_the_same_records(tmp_path, name):
    summary = convert(tmp_path, source(tmp_path, SAVED[name], list_name=name, label="dx"))
    for feature in ("dx", "age", "size", "seen"):
        assert column(summary, feature) == {row["file"][0]: row[feature] for row in ROWS}
    roles = {name: feature.role for name, feature in reader.open(summary.path).features.items()}
    assert roles == {"tokens": "input", "dx": "label"} | dict.fromkeys(("source", "age", "size", "seen"), "meta")


def test_the_partition_folders_of_a_list_are_its_columns(tmp_path):
    frame = FRAME[["file", "size"]].assign(label=[0, 1, 1], split=["train", "train", "test"])
    frame.to_parquet(tmp_path / "lists", partition_cols=["split", "label"])
    write_files(tmp_path, {f"raw/{name}.txt": f"{i} 1" for i, name in enumerate("abc")})
    summary = convert(tmp_path, Tokens(tmp_path / "raw", labels=tmp_path / "lists"))
    assert (column(summary), column(summary, split="test")) == ({"a": 0, "b": 1}, {"c": 1})


def test_an_object_with_a_key_for_each_sample_is_refused_as_such(tmp_path):
    with pytest.raises(DataError, match="Write a row for each sample"):
        convert(tmp_path, source(tmp_path, json.dumps({"a.txt": 0, "b.txt": 1, "c.txt": 0}), list_name="l.json"))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (",file,label\n0,2.txt,x\n1,0.txt,y\n2,1.txt,z\n", {}),
        ("index,id,label\n0,2,x\n1,0,y\n2,1,z\n", {}),
        ("id,path,category,label\n2,raw/2.txt,k,x\n0,raw/0.txt,k,y\n1,raw/1.txt,m,z\n", {}),
        ("label,file\nx,2\ny,0\nz,1\n", {}),
        ("a,b,c\n0,2,x\n1,0,y\n2,1,z\n", {"name_column": "B", "label": "c"}),
        ("x,2.txt\ny,0.txt\nz,1.txt\n", {}),
        ("image kind\n2 x\n0 y\n1 z\n", {}),
        ("# made by hand\nfile,label,\n2,x,\n\n,,\n# later\n0,y,\n1,z,\n", {}),
        ("C:\\old\\raw\\2.txt,x\nC:\\old\\raw\\0.txt,y\nC:\\old\\raw\\1.txt,z\n", {}),
    ],
)
def test_the_columns_are_found(tmp_path, text, options):
    summary = convert(tmp_path, source(tmp_path, text, "012", **options))
    assert column(summary, options.get("label", "label")) == {"2": "x", "0": "y", "1": "z"}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b,label\n0,2,x\n1,0,y\n2,1,z\n", {}, '"a", "b". Choose one with --name-column'),
        ("file,dx,age\n0,x,7\n1,y,8\n2,z,9\n", {}, 'Choose from "dx", "age" with --label'),
        ("file,dx,age\n0,x,7\n1,y,8\n2,z,9\n", {"label": "dy"}, 'no column "dy"'),
        ("file,dx\n0,x\n", {"name_column": "fiel"}, 'Did you mean "file"'),
        ("file,dx\n/mnt/old/7.txt,x\n", {}, 'no row names a sample.*"/mnt/old/7.txt".*"0.txt"'),
        ("file,dx,label\n0,x,1\n1,y\n2,z,3\n", {}, "l.csv:3: the row has 2 cells"),
        ("file,label\n0,1.5\n1,NA\n2,3\n", {}, '1.txt: no list gives it a label, got "NA"'),
        ("file,label\n0,1.5\n1,n.a.\n2,3.5\n", {}, "--allow numbers-as-classes"),
        ("0 0.5 0.25\n1 0.1 0.9\n2 3 0.7\n", {}, "several measurements.*--allow ambiguous-list"),
        ("file,label\n0,x\n1,y\n2,z\n1,x\n", {}, "l.csv:5 give it different labels"),
        ("file,label,n\n0,x,1\n1,y,1\n2,z,1\n1,y,2\n", {}, 'l.csv:5 give it different values in "n"'),
        ("file,u,v\n0,1,0\n1,0.5,0\n2,0,0\n", {"label": "u,v"}, 'l.csv:3: column "u" expects 0 or 1'),
        ("file,u,v\n0,1,0\n1,,0\n2,0,0\n", {"label": "u,v"}, "l.csv:3: an empty cell.*--allow ambiguous-list"),
        ("file;label\n0;1.250\n1;2.500\n2;3\n", {}, "could mark decimals or thousands"),
        ("file,label,split\n0,x,train\n1,y,\n2,z,test\n", {}, "l.csv:3 gives it no split"),
        ("file,label,split\n0,x,train\n1,x,test\n2,x,test\n1,x,train\n", {}, "give it different splits"),
        ("file,label,split\n0,x,0\n1,y,1\n2,z,2\n", {}, "--split-values.*--allow mixed-splits"),
        ("", {}, "l.csv is empty"),
    ],
)
def test_an_unclear_list_stops_the_run(tmp_path, text, options, message):
    with pytest.raises((DataError, UsageError), match=f"(?s){message}"):
        convert(tmp_path, source(tmp_path, text, "012", **options))


PARTS = st.lists(st.sampled_from(["a", "b", "1"]), min_size=1, max_size=3).map("/".join)


@given(
    st.sets(PARTS, min_size=1, max_size=8), st.sampled_from(["", "./", "raw/", "/data/raw/", "D:\\x\\"]), st.booleans()
)
def test_a_name_with_its_folders_finds_its_own_sample(names, prefix, has_extension):
    samples = {f"/data/raw/{name}.jpg": f"{name}.jpg" for name in sorted(names)}
    listed = [prefix + name + ".jpg" * has_extension for name in sorted(names)]
    assert SampleNames(samples).join(listed, str) == dict(enumerate(samples))


@pytest.mark.parametrize(
    ("listed", "found"),
    [
        (["dog/1.jpg"], [None]),
        (["train/cat/2.jpg", "other/cat/1.jpg"], ["2.jpg", None]),
        (["/old/val/cat/1.jpg"], [None]),
        (["1.png", "1.jpg", "2.png"], [None, "1.jpg", "2.jpg"]),
        (["1.5", "caf\u00e9"], [None, "cafe\u0301.jpg"]),
        (["7", "70", "01"], ["007.jpg", None, "1.jpg"]),
    ],
)
def test_the_name_of_another_file_finds_no_sample(listed, found):
    samples = SampleNames(
        {f"/d/train/cat/{name}": f"cat/{name}" for name in ("1.jpg", "2.jpg", "007.jpg", "cafe\u0301.jpg")}
    )
    assert samples.join(listed, str) == {row: f"/d/train/cat/{name}" for row, name in enumerate(found) if name}


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("file,u,v,w,n\na,1,0,0,5\nb,0,0,0,6\nc,1.0,1,0,7\n", ["u", "v", "w"]),
        ("file,u,v,w\na,True,False,False\nb,False,False,False\nc,True,True,False\n", "*"),
        ("file,u,v,w\na,1,-1,-1\nb,-1,-1,-1\nc,1,1,-1\n", "u,v,w"),
        ("file,u,v,w\na,x,,\nb,,,\nc,x,x,\n", "u,v,w"),
        ("a 1 0 0\nb 0 0 0\nc 1 1 0\n", None),
    ],
)
def test_columns_of_flags_give_a_multi_hot_label(tmp_path, text, label):
    summary = convert(tmp_path, source(tmp_path, text, label=label))
    assert column(summary) == {"a": [0], "b": [], "c": [0, 1]}
    assert reader.open(summary.path).vocabulary("label") == list("uvw" if label else "012")
    [(_, labels)] = reader.Loader(summary.path, training=False)
    assert sorted(labels.tolist()) == [[0, 0, 0], [1, 0, 0], [1, 1, 0]]


def test_each_list_has_its_own_number_format(tmp_path):
    one = source(tmp_path, "file;y;w\na;0,25;1.200,5\nb;1.000;2\n")
    write_files(tmp_path, {"m.csv": "file,y,w\nc,1.125,1.125\n"})
    summary = convert(tmp_path, Tokens(one.paths, labels=[*one.labels, tmp_path / "m.csv"]))
    assert column(summary) == {"a": 0.25, "b": 1000, "c": 1.125}
    assert column(summary, "w") == {"a": 1200.5, "b": 2, "c": 1.125}


def test_a_column_that_fits_no_type_is_text_and_one_can_be_left_out(tmp_path):
    text = "file,label,day,source,name of patient\na,x,01/02/2024,web,P\nb,x,03/04/2024,lab,Q\nc,y,,lab,R\n"
    summary = convert(tmp_path, source(tmp_path, text, exclude_columns="name*"))
    assert column(summary, "day") == {"a": "01/02/2024", "b": "03/04/2024", "c": None}
    assert list(reader.open(summary.path).features) == ["tokens", "label", "source", "day", "source_2"]


def patients(count, changed=None):
    rows = (f"{i},{'new' if i == changed else f'p{i // 4}'},{i % 2}\n" for i in range(count))
    return "file,patient,label\n" + "".join(rows)


def test_a_meta_feature_splits_selects_and_feeds_a_model(tmp_path):
    given = source(tmp_path, patients(80), map(str, range(80)))
    summary = convert(tmp_path, given, split="train=0.5,val=0.5", split_by="patient")
    train, val = (set(column(summary, "patient", split).values()) for split in ("train", "val"))
    assert (train & val, len(train | val)) == (set(), 20)


def test_a_change_to_the_list_converts_only_its_tasks(tmp_path):
    write_files(tmp_path, {f"raw/{i}.jpg": painted(i) for i in range(80)} | {"l.csv": patients(80)})
    given = Images(tmp_path / "raw", labels=tmp_path / "l.csv")
    first = convert(tmp_path, given, shard_size="70kB")
    header, *rows = patients(80).splitlines(keepends=True)
    write_files(tmp_path, {"l.csv": "".join([header, *rows[::-1], "gone,p0,1\n"])})
    assert (first.tasks_run > 3, convert(tmp_path, given, shard_size="70kB").tasks_run) == (True, 0)
    write_files(tmp_path, {"l.csv": patients(80, changed=7)})
    changed = convert(tmp_path, given, shard_size="70kB")
    assert (changed.tasks_run, column(changed, "patient")["7"]) == (1, "new")


def test_a_dataset_keeps_its_columns_until_it_is_rebuilt(tmp_path):
    convert(tmp_path, source(tmp_path, "file,label,n\na,x,1\nb,y,2\nc,x,3\n"))
    wider = source(tmp_path, "file,m,label,n\na,7,x,1\nb,8,y,2\nc,9,x,3\n")
    assert "m" not in reader.open(convert(tmp_path, wider).path).features
    assert column(convert(tmp_path, wider, rebuild=True), "m") == {"a": 7, "b": 8, "c": 9}
    with pytest.raises(DataError, match='has taken "m" from a label list'):
        convert(tmp_path, source(tmp_path, "file,label,n\na,x,1\nb,y,2\nc,x,3\n"))
    with pytest.raises(DataError, match=r'b\.txt: its value in "m" does not fit the type int64 .*"many".*--rebuild'):
        convert(tmp_path, source(tmp_path, "file,m,label,n\na,7,x,1\nb,many,y,2\nc,9,x,3\n"))


def test_a_split_column_gives_the_splits(tmp_path):
    summary = convert(tmp_path, source(tmp_path, "file,Usage,label\na,Training,x\nb,validate,x\nc,TEST,\n"))
    assert (summary.records, column(summary, split="val")) == ({"train": 1, "val": 1, "test": 1}, {"b": "x"})
    assert list(reader.open(summary.path).features) == ["tokens", "label", "source"]


def test_split_divides_the_rows_of_train(tmp_path):
    text = "file,label,split\n" + "".join(f"{i},x,{'test' if i < 5 else 'train'}\n" for i in range(40))
    summary = convert(tmp_path, source(tmp_path, text, map(str, range(40))), split="train=0.5,val=0.5")
    assert (set(column(summary, split="test")), len(summary.records)) == ({*"01234"}, 3)


def test_a_dataset_keeps_its_splits_when_its_list_gains_a_split_column(tmp_path):
    convert(tmp_path, source(tmp_path, "file,label\na,x\nb,x\nc,x\n"))
    later = source(tmp_path, "file,label,split\na,x,train\nb,x,train\nc,x,test\n")
    with pytest.raises(FailedChecks, match=r"c\.txt in test, but the dataset has not held it out"):
        convert(tmp_path, later)
    assert convert(tmp_path, later, allow="mixed-splits").records == {"train": 3}


def test_a_list_that_loses_its_split_column_does_not_put_held_out_samples_into_training(tmp_path):
    convert(tmp_path, source(tmp_path, "file,label,split\na,x,train\nb,x,train\nc,x,test\n"))
    later = source(tmp_path, "file,label\na,x\nb,x\nc,x\n")
    with pytest.raises(FailedChecks, match=r"has held out \S+c\.txt"):
        convert(tmp_path, later)
    assert convert(tmp_path, later, allow="mixed-splits").records == {"train": 3}


@pytest.mark.parametrize("layout", ["rows", "packed"])
def test_a_list_can_add_a_column(tmp_path, layout):
    convert(tmp_path, source(tmp_path, "file,label\na,x\nb,x\nc,y\n"), layout=layout)
    later = source(tmp_path, "file,label,age\na,x,1\nb,x,\nc,y,3\n")
    assert column(convert(tmp_path, later, layout=layout, add_columns=True), "age") == {"a": 1, "b": None, "c": 3}
    assert convert(tmp_path, later, layout=layout).tasks_run == 0


def test_tuples_as_pandas_writes_them_are_several_labels(tmp_path):
    text = saved(pd.DataFrame({"file": [*"abc"], "label": [(0, 2), (1,), (3, 1)]}), "to_csv", index=False)
    assert column(convert(tmp_path, source(tmp_path, text))) == {"a": [0, 2], "b": [1], "c": [3, 1]}


def test_lists_of_splits_need_their_names(tmp_path):
    source(tmp_path, "id,age,target\na,30,1\nb,40,0\n", list_name="train.csv")
    lists = {
        "train": tmp_path / "train.csv",
        "test": write_files(tmp_path, {"test.csv": "id,age\nc,50\n"}) / "test.csv",
    }
    with pytest.raises(DataError, match="--labels test="):
        convert(tmp_path, Tokens(tmp_path / "raw", labels=list(lists.values())), max_bad=1)
    summary = convert(tmp_path, Tokens(tmp_path / "raw", labels=lists))
    assert (column(summary), column(summary, split="test")) == ({"a": 1, "b": 0}, {"c": None})
    assert column(summary, "age", "test") == {"c": 50}


def test_class_folders_give_the_labels_where_a_list_has_only_splits(tmp_path):
    summary = convert(tmp_path, source(tmp_path, "file,split\na,train\nb,train\nc,test\n", ["x/a", "y/b", "x/c"]))
    assert (column(summary), column(summary, split="test")) == ({"x/a": "x", "y/b": "y"}, {"x/c": "x"})


@pytest.mark.parametrize("classes", [["z", "x"], {"1": "x", "0": "z"}, {"z": 0, "x": 1}])
def test_a_class_file_in_json(tmp_path, classes):
    write_files(tmp_path, {"c.json": json.dumps(classes, indent=1), "bad.json": json.dumps({"0": ["n01", "tench"]})})
    summary = convert(tmp_path, source(tmp_path, "a,0\nb,1\nc,x\n", classes=tmp_path / "c.json"))
    assert column(summary) == {"a": "z", "b": "x", "c": "x"}
    with pytest.raises(DataError, match="holds JSON"):
        convert(tmp_path, source(tmp_path, "a,0\n", classes=tmp_path / "bad.json"), rebuild=True)


def two_records(path):
    with open(path) as file:
        first = int(file.read().split()[0])
    return [{"x": first}, {"x": first + 10}]


def files(folder, **options):
    return Files(folder / "raw", read=two_records, version="1", labels=folder / "raw/l.csv", **options)


def test_the_records_of_a_function_get_the_row_of_their_file(tmp_path):
    source(tmp_path, "file,dx,age,split\na,u,30,train\nb,v,40,train\nc,u,50,test\n", list_name="raw/l.csv")
    data = reader.open(convert(tmp_path, files(tmp_path, label="dx")).path)
    rows = sorted(tuple(row.values()) for row in data.read("train", features=["x", "dx", "age"]).to_pylist())
    assert rows == [(0, 0, 30), (1, 1, 40), (10, 0, 30), (11, 1, 40)]
    assert (data.vocabulary("dx"), data.features["age"].role, data.splits["test"]) == (["u", "v"], "meta", 2)
    write_files(tmp_path, {"raw/d.txt": "4"})
    with pytest.raises(DataError, match=r"d\.txt: no list gives it a label"):
        convert(tmp_path, files(tmp_path, label="dx"))


@pytest.mark.parametrize("kind", ["tokens", "files"])
def test_a_preprocessor_does_not_hold_the_list(tmp_path, kind):
    text = "file,u,v,age,secret\na,1,0,30,987654\nb,0,1,40,987655\nc,0,0,50,987656\n"
    given = source(tmp_path, text, list_name="raw/l.csv", label=["u", "v"])
    given, content = (files(tmp_path, label=["u", "v"]), "x") if kind == "files" else (given, "tokens")
    path, new = convert(tmp_path, given).path, write_files(tmp_path / "new", {"z.txt": "1 1"}) / "z.txt"
    function = {"function": two_records, "function_version": "1"} if kind == "files" else {}
    shardsmith.Preprocessor(reader.Loader(path), **function).save(tmp_path / "saved")
    assert not any(b"98765" in file.read_bytes() for file in (tmp_path / "saved").rglob("*") if file.is_file())
    assert list(shardsmith.Preprocessor.load(tmp_path / "saved", **function)([new])) == [content]

    prepare = shardsmith.Preprocessor(reader.Loader(path, features=[content, "age"]), **function)
    with pytest.raises(DataError, match='"age"'):
        prepare([new])
    write_files(tmp_path, {"new.csv": "file,age\nz,61\n"})
    assert set(prepare(given.model_copy(update={"paths": (str(new),), "labels": (f"{tmp_path}/new.csv",)}))["age"]) == {
        61
    }
