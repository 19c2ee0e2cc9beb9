"""What a preprocessor accepts and refuses, where it says that samples came from, and how it is saved."""

import datetime
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import made_up
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import scipy.sparse

import shardsmith
from helpers import write_files
from shardsmith import DataError, DatasetError, Preprocessor, UsageError, reader
from shardsmith.prediction import source_reading

CSV = "price,n,site,user,tags,y\n" + "".join(f"{i}.5,{i % 3},s{i % 2},{i},a|b,c{i % 2}\n" for i in range(8))
OPTIONS = {"label": "y", "vocab": "site", "hash": {"user": 1000}, "multi": {"tags": "|"}}
ROW = {"price": "2.5", "n": "1", "site": "s1", "user": "7", "tags": "a|b"}


def lists(features):
    return {name: values.tolist() for name, values in features.items()}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = write_files(tmp_path_factory.mktemp("shop"), {"in.csv": CSV})
    return shardsmith.convert(shardsmith.Table(folder / "in.csv", **OPTIONS), folder / "out", workers=1).path


@pytest.fixture(scope="module")
def prepare(dataset):
    return Preprocessor(reader.Loader(dataset, views={"n": reader.OneHot(), "y": reader.OneHot()}, fill=0))


def test_typed_values_equal_their_text(prepare):
    typed = {"price": 2.5, "n": np.int8(1), "site": "s1", "user": 7, "tags": ["a", "b"]}
    expected = lists(prepare([ROW, ROW]))
    for given in ([typed, typed], [ROW, typed], pd.DataFrame([typed, typed]), pa.Table.from_pylist([typed, typed])):
        assert lists(prepare(given)) == expected
    assert lists(prepare(pd.Series(typed))) == lists(prepare(ROW))
    assert prepare.classes == ["c0", "c1"]


def test_none_nan_and_an_empty_cell_are_missing(prepare):
    found = lists(prepare([dict.fromkeys(ROW, nothing) for nothing in ("", None, float("nan"), pd.NA)]))
    assert all(values == values[:1] * 4 for values in found.values())
    assert (found["site"][0], found["n"][0], found["tags"][0]) == (0, [0, 0, 0], ["", ""])


def test_labels_and_other_columns_are_ignored_and_names_match_loosely(prepare):
    other = {name.upper(): value for name, value in ROW.items()} | {"y": "new class", "extra": object()}
    assert lists(prepare([other, ROW])) == lists(prepare([ROW, ROW]))
    assert prepare(ROW | {"site": "never seen"})["site"].tolist() == [1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"price": "12 EUR"}, 'column "price" expects a number, got "12 EUR"'),
        ({"price": True}, 'column "price" expects a number, got "True"'),
        ({"price": [1, 2]}, 'column "price" expects a number, got "[1, 2]"'),
        ({"price": object()}, 'column "price" is of type object'),
        ({"n": 1.5}, 'column "n" expects a whole number, got "1.5"'),
        ({"n": 10**30}, 'column "n" expects a whole number, got "1000'),
        ({"n": "3"}, 'column "n" is one-hot encoded, and expects a value from 0 to 2, got "3"'),
        ({"n": -1}, 'column "n" is one-hot encoded, and expects a value from 0 to 2, got "-1"'),
        (
            {"user": 7.0},
            'column "user" becomes an id by its text, so it takes strings and integers but no floats, got "7.0"',
        ),
        ({"site": "\ud800"}, 'column "site" expects valid UTF-8'),
        ({"tags": "a|b|c"}, """column "tags" has 3 items, and the model takes at most 2, got "['a', 'b', 'c']\""""),
    ],
)
def test_a_bad_value_is_named_with_its_row_and_column(prepare, change, message):
    with pytest.raises(DataError) as raised:
        prepare([ROW, ROW | change, ROW])
    assert str(raised.value).startswith(f"row 2 (index 1): {message}")


def test_a_float_column_is_refused_for_ids(prepare, tmp_path):
    frame = pd.DataFrame([ROW, ROW]).assign(user=[None, 7.0])
    frame.to_parquet(tmp_path / "new.parquet")
    frame.to_json(tmp_path / "new.jsonl", orient="records", lines=True)
    for given, place in ((frame, "row 2 "), (tmp_path / "new.parquet", "parquet:2"), (tmp_path / "new.jsonl", "l:2")):
        for run in (prepare, lambda given: list(prepare.batches(given))):
            with pytest.raises(DataError, match=rf'{place}.*"user".* no floats, got "7\.0"'):
                run(given)


def test_nan_is_a_missing_id_in_a_stream_too(prepare):
    [(features, _)] = prepare.batches(pa.Table.from_pylist([ROW | {"user": float("nan")}]))
    assert lists(features) == lists(prepare(ROW | {"user": None}))


@pytest.mark.parametrize("name", ["in.parquet", "in.jsonl"])
def test_a_dataset_whose_ids_were_floats_takes_its_own_file(tmp_path, name):
    frame = pd.DataFrame({"user": [7.0, None, 8.5], "day": [datetime.date(2024, 1, day) for day in (1, 2, 3)]})
    frame.to_parquet(tmp_path / "in.parquet")
    frame.to_json(tmp_path / "in.jsonl", orient="records", lines=True, date_format="iso")
    source = shardsmith.Table(tmp_path / name, hash={"user": 1000, "day": 1000})
    loader = reader.Loader(shardsmith.convert(source, tmp_path / "out", workers=1).path, batch_size=3, training=False)
    assert lists(Preprocessor(loader)(tmp_path / name)) == lists(next(iter(loader)))


def test_a_missing_column_is_named_unless_the_model_does_not_take_it(prepare, dataset, tmp_path):
    short = {name: value for name, value in ROW.items() if name != "site"}
    write_files(tmp_path, {"a.csv": pd.DataFrame([short]).to_csv(index=False), "a.jsonl": json.dumps(short)})
    for given in (short, [ROW, short], pd.DataFrame([short]), tmp_path / "a.csv", tmp_path / "a.jsonl"):
        with pytest.raises(DataError, match='lacks the column "site"'):
            prepare(given)
    assert lists(Preprocessor(reader.Loader(dataset, features=["price"]))({"price": "1.250"})) == {"price": [1.25]}


@pytest.mark.parametrize("given", [[], 3, [3], pd.DataFrame(), scipy.sparse.eye(2)], ids=str)
def test_other_things_are_refused(prepare, given):
    with pytest.raises(UsageError):
        prepare(given)


def test_typed_training_data_keeps_its_empty_text_and_times(convert):
    when = [datetime.datetime(2024, 1, day) for day in (1, 2, 3)]
    frame = pd.DataFrame({"text": ["", None, "a"], "word": ["", None, "a"], "when": when, "x": [0.5, np.nan, 1]})
    views = {"text": reader.Fill("?"), "word": reader.Fill(mask=True), "x": reader.Fill(mask=True)}
    loader = reader.Loader(convert(frame, vocab="word").path, views=views, training=False)
    prepare, [expected] = Preprocessor(loader), loader
    assert lists(prepare(frame)) == lists(prepare(frame.to_dict("records"))) == lists(expected)
    assert lists(prepare(frame.set_index("when"))) == lists(expected)


def test_nested_rows_equal_their_json_lines(convert, tmp_path):
    rows = [{"a": 1, "shop": {"city": "Bern"}}, {"a": 2.5, "shop": None}]
    path = write_files(tmp_path, {"in.jsonl": "\n\n".join(map(json.dumps, rows))}) / "in.jsonl"
    prepare = Preprocessor(reader.Loader(convert(path).path))
    [(features, origin)] = prepare.batches(path)
    assert lists(prepare(rows)) == lists(features) == {"a": [1, 2.5], "shop.city": ["Bern", ""]}
    assert origin["line"].tolist() == [1, 3]


def test_threads_may_share_one(prepare):
    rows = [ROW | {"price": str(i), "user": i} for i in range(200)]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda row: lists(prepare(row)), rows))
    whole = lists(prepare(rows))
    assert found == [{name: values[i : i + 1] for name, values in whole.items()} for i in range(200)]


def test_batches_keep_the_order_of_many_jobs_and_say_where_each_row_came_from(prepare, tmp_path, monkeypatch):
    monkeypatch.setattr(source_reading, "_JOB_BYTES", 1 << 16)
    head, expected = "price,n,site,user,tags\n", []
    for name in ("a2.csv", "a10.csv"):  # a blank line follows every 500th row, and each row's price is its line
        lines = [n for n in range(2, 5000) if n % 500]
        (tmp_path / name).write_text(head + "".join(f"{n},1,s1,7,a\n" if n % 500 else "\n" for n in range(2, 5000)))
        expected += [(str(tmp_path / name), line) for line in lines]
    batches = list(prepare.batches(tmp_path / "a*.csv", 777))
    assert [len(origin["line"]) for _, origin in batches] == [777] * (len(expected) // 777) + [len(expected) % 777]
    assert [pair for _, origin in batches for pair in zip(origin["source"], origin["line"], strict=True)] == expected
    assert all((features["price"] == origin["line"]).all() for features, origin in batches)

    before = threading.active_count()
    next(stream := prepare.batches(tmp_path, 10))
    stream.close()
    assert threading.active_count() == before


def test_batches_name_a_bad_line_and_take_a_source_for_other_syntax(prepare, tmp_path):
    write_files(tmp_path, {"bad.csv": CSV + "oops,1,s1,7,a,c0\n", "bare.txt": "2.5~1~s1~7~a|b\n"})
    with pytest.raises(DataError, match=r'bad\.csv:10: column "price" expects a number, got "oops"'):
        list(prepare.batches(tmp_path / "bad.csv"))
    [(features, origin)] = prepare.batches(shardsmith.Table(tmp_path / "bare.txt", delimiter="~", columns=list(ROW)))
    assert (lists(features), origin["line"].tolist()) == (lists(prepare(ROW)), [1])
    with pytest.raises(UsageError, match=r"hash is .* in the dataset"):
        prepare.batches(shardsmith.Table(tmp_path / "bad.csv", hash={"user": 5}))


def test_lags_take_the_history_or_the_lists(convert, tmp_path):
    text = "shop,sales\n" + "".join(f"{'ab'[i % 2]},{i}\n" for i in range(12))
    path = convert(text, label="sales", lags={"sales": 2}, series="shop", allow="lag-order").path
    prepare = Preprocessor(reader.Loader(path))
    history = [{"shop": "a", "sales": 5}, {"shop": "a", "sales": "6"}, {"shop": "a"} | {"sales": None}]
    expected = {"shop": ["a"], "sales_lags": [[5, 6]]}
    assert lists(prepare(history)) == lists(prepare([*history[:2], {"shop": "a"}])) == expected
    assert lists(prepare({"shop": "a", "sales_lags": [5, 6]})) == expected
    with pytest.raises(DataError, match=r'row 4 .* need 2 rows of history before it in the series "b"'):
        prepare([*history, {"shop": "b", "sales": 1}])
    with pytest.raises(DataError, match='"sales_lags" expects the last 2 values'):
        prepare({"shop": "a", "sales_lags": [5]})
    write_files(tmp_path, {"1.csv": "shop,sales\na,5\n", "2.csv": "shop,sales\na,6\na,\n"})
    [(features, origin)] = prepare.batches(tmp_path / "?.csv")
    assert (lists(features), lists(origin)) == (expected, {"source": [str(tmp_path / "2.csv")], "line": [3]})
    assert lists(Preprocessor(reader.Loader(path, features=["shop"]))(tmp_path / "1.csv")) == {"shop": ["a"]}


def doubled(batch):
    return batch.append_column("double", pc.multiply(batch["price"], 2)).filter(pc.not_equal(batch["n"], 2))


def test_a_function_is_passed_again_and_its_version_is_checked(convert, tmp_path):
    again = {"function": doubled, "function_version": "2"}
    loader = reader.Loader(convert(CSV, **OPTIONS, **again).path, training=False)
    Preprocessor(loader).save(tmp_path / "saved")
    for wrong in ({}, {"function": doubled}, again | {"function_version": "3"}):
        with pytest.raises(UsageError, match="function_version"):
            Preprocessor.load(tmp_path / "saved", **wrong)
    prepare = Preprocessor.load(tmp_path / "saved", **again)
    [(features, origin)] = prepare.batches(write_files(tmp_path, {"new.csv": CSV}) / "new.csv")
    assert (lists(features), origin["line"].tolist()) == (lists(next(iter(loader))[0]), [2, 3, 5, 6, 8, 9])
    assert prepare(ROW)["double"].tolist() == [5]
    with pytest.raises(DataError, match=r"row 2 .*the function drops this row"):
        prepare([ROW, ROW | {"n": 2}])


def test_a_file_that_gives_no_record_does_not_shift_the_other_samples(tmp_path):
    def read(path):
        return [{"n": int(word)} for word in Path(path).read_text().split()]

    write_files(tmp_path / "raw", {"a.txt": "", "b.txt": "5"})
    out = shardsmith.convert(shardsmith.Files(tmp_path / "raw", read=read, version="1"), tmp_path / "out", workers=1)
    prepare = Preprocessor(reader.Loader(out.path), function=read, function_version="1")
    with pytest.raises(DataError, match=r"a\.txt gives no record"):
        prepare([tmp_path / "raw/a.txt", tmp_path / "raw/b.txt"])
    [(features, origin)] = prepare.batches(tmp_path / "raw")
    assert (lists(features), origin["source"].tolist()) == ({"n": [5]}, [str(tmp_path / "raw/b.txt")])


def test_sparse_inputs_take_a_matrix_each(build, tmp_path):
    data = build(shardsmith.Sparse(made_up.chess(tmp_path / "raw", 1, 4), width=24_576))
    loader = reader.Loader(data.path, views={"indices2": reader.Padded()}, training=False)
    prepare, [(expected, _)] = Preprocessor(loader), loader
    entries = {name: np.load(tmp_path / f"raw/chunk0/{name}.npy").T for name in ("indices1", "indices2")}
    given = {name: scipy.sparse.coo_matrix((np.ones(120), tuple(each))) for name, each in entries.items()}
    for found in (prepare(given), prepare(list(given.values())), prepare(tmp_path / "raw")):
        np.testing.assert_equal(found, expected)
    with pytest.raises(DataError, match='lacks a matrix for "indices2"'):
        prepare(given["indices1"])
    with pytest.raises(DataError, match=r'row 1 .*"indices2" has 31 items'):
        prepare(given | {"indices2": scipy.sparse.csr_matrix(np.ones((4, 31)))})
    with pytest.raises(DataError, match=r'"indices2", row 1 .* from 0 to 24575, got "30000"'):
        prepare(given | {"indices2": scipy.sparse.eye(4, 40_000, 30_000)})


def test_samples_need_no_class_or_special_name_and_may_repeat(build, tmp_path):
    write_files(tmp_path, {"raw/a/x_p1.txt": "1 2", "raw/b/y_p2.txt": "3 4", "new/z.txt": "4 1", "new/big.txt": "9"})
    path = build(shardsmith.Tokens(tmp_path / "raw", extract={"person": r"_p(\d)"})).path
    prepare = Preprocessor(reader.Loader(path))
    given = [tmp_path / name for name in ("new/z.txt", "raw/a/x_p1.txt", "new/z.txt")]
    assert lists(prepare(given)) == {"tokens": [[4, 1], [1, 2], [4, 1]]}
    [(_, origin)] = prepare.batches(given[:2])
    assert lists(origin) == {"source": [*map(str, given[:2])], "line": [0, 0]}
    with pytest.raises(DataError, match=r'big\.txt.* got "9"'):
        prepare(tmp_path / "new/big.txt")
    with pytest.raises(DataError, match=r"has 3 items, and the model takes at most 2.* reader.Window\(N\)"):
        prepare(write_files(tmp_path, {"long.txt": "1 2 3"}) / "long.txt")
    with pytest.raises(UsageError, match="Save the input to a file"):
        prepare([[1, 2, 3]])
    with pytest.raises(UsageError, match="does not take rows"):
        prepare({"tokens": "1 2"})


def test_a_new_sequence_may_have_more_windows_than_any_in_the_dataset(build, tmp_path):
    write_files(tmp_path, {"raw/a/x.txt": "1 9 3", "new.txt": "1 2 3 4 5 6 7"})
    loader = reader.Loader(build(shardsmith.Tokens(tmp_path / "raw")).path, views={"tokens": reader.Windows(2)})
    assert lists(Preprocessor(loader)(tmp_path / "new.txt")) == {"tokens": [[1, 2], [3, 4], [5, 6], [7, 0]]}


def test_a_loader_of_a_selection_gives_its_inputs_and_the_classes_of_its_label(dataset):
    rows = reader.open(dataset).select("train")
    prepare = Preprocessor(reader.Loader(rows.sample(0.9), label="site", weight="n", record_number=True))
    assert (list(prepare(ROW)), prepare.classes) == (["price", "user", "tags"], ["", "[UNK]", "s0", "s1"])
    with pytest.raises(UsageError, match="this loader gives groups"):
        Preprocessor(reader.Loader(rows.groups("site", size=2)))


def test_a_damaged_or_newer_folder_is_refused(prepare, tmp_path):
    prepare.save(tmp_path)
    text, [words] = (tmp_path / "preprocessor.json").read_text(), tmp_path.glob("vocab/*")
    for changed, message in (
        (text[:-9], "not valid JSON"),
        (text.replace('"format_version": 2', '"format_version": 3'), "Upgrade Shardsmith"),
        (text.replace("1000", "1001"), "fails its checksum"),
    ):
        (tmp_path / "preprocessor.json").write_text(changed)
        with pytest.raises(DatasetError, match=message):
            Preprocessor.load(tmp_path)
    prepare.save(tmp_path)
    words.write_bytes(words.read_bytes()[:-1])
    with pytest.raises(DatasetError, match="parquet is missing or damaged"):
        Preprocessor.load(tmp_path)
    with pytest.raises(DatasetError, match="does not exist"):
        Preprocessor.load(tmp_path / "vocab")


def test_a_dict_of_columns_gives_a_sample_for_each_row(convert):
    data = convert("price,site,tags,y\n1.5,a,x|y,0\n,b,,1\n2,,y,1\n", label="y", vocab="site,tags", multi={"tags": "|"})
    prepare, frame = Preprocessor(reader.Loader(data.data, fill=0)), pd.read_csv(f"{data.path}/../in.csv")
    expected = {name: values.tolist() for name, values in prepare(frame).items()}
    arrays, series = {name: frame[name].to_numpy() for name in frame}, dict(frame.items())
    arrow = {name: pa.array(frame[name]) for name in frame}
    for given in (frame.to_dict("list"), arrays, series, arrow, frame.itertuples()):
        assert {name: values.tolist() for name, values in prepare(given).items()} == expected
    assert prepare({"price": np.array(1.5), "site": "a", "tags": ["x", "y"]})["tags"].tolist() == expected["tags"][:1]
    with pytest.raises(DataError, match='same number of rows, but "price" has 3, "site" has 1'):
        prepare(series | {"site": ["a"]})


def test_columns_beside_tensors_may_be_lists(tmp_path):
    given = {"x": np.arange(24, dtype=np.int16).reshape(4, 3, 2), "word": list("abab"), "w": [0.5, 1.5, 2.5, 3.5]}
    loader = reader.Loader(shardsmith.convert(shardsmith.Arrays(given), tmp_path, workers=1).path, training=False)
    prepare, [expected] = Preprocessor(loader), map(lists, loader)
    for x in (given["x"], list(given["x"]), given["x"].tolist(), pa.array(given["x"].tolist())):
        assert lists(prepare(given | {"x": x})) == expected
    assert lists(prepare({name: values[1] for name, values in given.items()}))["x"] == expected["x"][1:2]
    assert lists(prepare(reader.open(tmp_path).to_pandas())) == expected
    alone = Preprocessor(reader.Loader(tmp_path, features=["x"]))
    assert lists(alone(given["x"])) == lists(alone(list(given["x"]))) == {"x": expected["x"]}
    assert lists(alone(given["x"][0])) == lists(alone({"x": given["x"][0].tolist()})) == {"x": expected["x"][:1]}


def test_columns_of_texts_are_not_joined_into_one_pair(build, tmp_path):
    write_files(tmp_path, {"texts.tsv": "q1\tred fish\nd1\tblue fish\n", "r.txt": "1 q1 d1\n"})
    source = shardsmith.Pairs(tmp_path / "r.txt", queries=tmp_path / "texts.tsv", documents=tmp_path / "texts.tsv")
    prepare = Preprocessor(reader.Loader(build(source).path))
    found = prepare({"query": ["red fish", "blue"], "document": ["fish", "red"]})
    rows = prepare([{"query": "red fish", "document": "fish"}, {"query": "blue", "document": "red"}])
    assert found["query"].tolist() == rows["query"].tolist()


def test_a_series_of_paths_is_a_list_of_them(build, tmp_path):
    write_files(tmp_path, {"raw/a/1.csv": "1,2", "raw/b/2.csv": "3,4"})
    prepare = Preprocessor(reader.Loader(build(shardsmith.Tokens(tmp_path / "raw")).path))
    paths = pd.Series([str(tmp_path / "raw/b/2.csv"), str(tmp_path / "raw/a/1.csv")])
    assert prepare(paths)["tokens"].tolist() == [[3, 4], [1, 2]]


def test_the_mask_of_a_label_does_not_make_the_label_an_input(convert):
    loader = reader.Loader(convert("x,y\n1,2.5\n2,3.5\n", label="y").path, views={"y": reader.Standardize(mask=True)})
    assert list(Preprocessor(loader)({"x": 1})) == ["x"]


def test_a_categorical_of_polars_is_its_text(convert):
    prepare = Preprocessor(reader.Loader(convert("site,n\na,1\na,2\nb,3\n", vocab="site").path, features=["site"]))
    assert prepare(pl.DataFrame({"site": pl.Series(["b", None, "a"], dtype=pl.Categorical)}))["site"].tolist() == [
        3,
        0,
        2,
    ]


def test_a_lazy_frame_is_collected(convert):
    prepare = Preprocessor(reader.Loader(convert("x,y\n1,0\n2,1\n", label="y").path))
    assert prepare(pl.LazyFrame({"x": [5, 6, 7]}).filter(pl.col("x") > 5))["x"].tolist() == [6, 7]


def test_the_label_of_the_dataset_as_an_input_must_be_one_of_its_classes(dataset):
    prepare = Preprocessor(reader.Loader(dataset, label="n", features=["y"]))
    assert lists(prepare([{"y": "c1"}, {"y": "c0"}])) == {"y": [1, 0]}
    for value in ("c2", None):
        with pytest.raises(DataError, match=r'row 2 .*"y" expects one of the dataset\'s classes'):
            prepare([{"y": "c1"}, {"y": value}])


def test_new_files_need_not_pass_the_checks_of_a_dataset(build, convert, tmp_path):
    """Their labels are wrong or missing, one has a row of totals and a new column, and the other has a qid."""
    table = Preprocessor(reader.Loader(convert("a,name,y\n1,p,0\n2,q,1\n", label="y").path, features=["a"]))
    files = {"new.csv": "a,name,y,z\n1,p,no,1\n2,q,,1\n4,r,,1\n7,Total,,3\n", "new.svm": "0.5 qid:3 1:2\n1,2 0:3\n"}
    write_files(tmp_path, files | {"old.svm": "1 0:2 1:4\n0 1:1\n"})
    assert lists(table(tmp_path / "new.csv")) == {"a": [1, 2, 4, 7]}
    data = build(shardsmith.Sparse(tmp_path / "old.svm"))
    sparse = Preprocessor(reader.Loader(data.path, views={"features": reader.Padded(2)}))
    assert lists(sparse(tmp_path / "new.svm")) == {"features": [[1, 0], [0, 0]], "features_values": [[2, 0], [3, 0]]}


def test_inputs_that_new_sparse_rows_cannot_give_are_refused(build, tmp_path):
    write_files(tmp_path, {"in.svm": "1 qid:1 0:2\n0 qid:2 1:1\n"})
    path = build(shardsmith.Sparse(tmp_path / "in.svm")).path
    with pytest.raises(UsageError, match="the label is an input of this loader"):
        Preprocessor(reader.Loader(path, label="qid", features=["features", "label"]))
    with pytest.raises(UsageError, match='also takes "qid", which no matrix has'):
        Preprocessor(reader.Loader(path, features=["features", "qid"]))(scipy.sparse.eye(2))
