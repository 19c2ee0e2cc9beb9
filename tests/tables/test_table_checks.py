"""Rows without a time, the order of lags, row numbers, labels that should be numbers, and what rejects may show."""

import pandas as pd
import pyarrow.parquet as pq
import pytest

import shardsmith
from helpers import write_files
from shardsmith import DataError, Table, reader
from table_formats import FORMATS, written


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("lags", [{}, {"v": 2}])
def test_a_row_without_a_time_is_a_reject(tmp_path, build, form, lags):
    rows = [{"t": None if i == 15 else i, "v": i} for i in range(20)]
    source = Table(written(form, rows, tmp_path), lags=lags)
    result = build(source, split_by="t", split_from={"val": 10}, max_bad=1)
    assert [column for _, column, _ in result.rejects] == ["t"]
    assert max(result.columns["v"]) == 9


def test_nan_is_no_time_and_a_file_with_its_own_split_needs_none(tmp_path, convert, build):
    rows = [{"t": t, "v": 1} for t in (1.0, 2.0, float("nan"), 4.0, 5.0)]
    assert convert(rows, lags={"v": 1}, time="t", max_bad=1).columns["t"] == [2, 5]
    write_files(tmp_path, {"a.csv": "t,v\n1,1\n2,2\n", "b.csv": "t,v\n,3\n"})
    result = build(Table([tmp_path / "a.csv", f"test={tmp_path}/b.csv"]), split_by="t", split_from={"val": 2})
    assert result.data.splits == {"train": 1, "val": 1, "test": 1}


@pytest.mark.parametrize("text", ["v\n1\n2\n", "a,b,v\n2024-01-02,2024-01-03,1\n2024-01-01,2024-01-02,2\n"])
def test_lags_need_a_checked_order(convert, text):
    with pytest.raises(DataError, match=r"--time.*--allow lag-order"):
        convert(text, lags={"v": 1})
    assert convert(text, lags={"v": 1}, allow="lag-order").columns["v_lags"] == [[1]]


def inputs(result):
    return [name for name, feature in result.data.features.items() if feature.role == "input"]


def test_row_numbers_are_a_meta_feature_however_they_were_saved(tmp_path, convert):
    frame = pd.DataFrame({"x": [0.5, 1.5] * 50, "y": [0, 1] * 50}).sample(frac=0.8, random_state=0)
    frame.to_csv(tmp_path / "once.csv")
    (again := pd.read_csv(tmp_path / "once.csv")).to_csv(tmp_path / "twice.csv")
    for source in (tmp_path / "once.csv", tmp_path / "twice.csv", again, '"","x","y"\n"1",0.5,0\n"2",1.5,1\n'):
        assert inputs(convert(source, label="y")) == ["x"]
    assert convert(tmp_path / "once.csv").columns["unnamed_0"] == list(frame.index)
    assert inputs(convert(",x\nann,1\nbob,2\n")) == ["unnamed_0", "x"]


def test_both_tables_of_a_join_may_have_row_numbers(tmp_path, convert):
    pd.DataFrame({"id": [5, 6], "age": [30, 40]}).to_csv(tmp_path / "users.csv")
    for text in (",id\n7,6\n", "id\n6\n"):
        result = convert(text, join=f"{tmp_path}/users.csv=id")
        assert (inputs(result), result.columns["age"]) == (["id", "age"], [40])


def test_a_column_keeps_its_role_in_a_rebuild(tmp_path):
    for text in (",x\nann,1\n", ",x\n0,1\n"):
        (tmp_path / "t.csv").write_text(text)
        shardsmith.convert(Table(tmp_path / "t.csv"), tmp_path / "out", rebuild=True)
        assert reader.open(tmp_path / "out").features["unnamed_0"].role == "input"


@pytest.mark.parametrize("labels", [["1.5", "2.25", "3.5", "n.a."], [f"${i}" for i in range(30)]])
def test_a_label_of_numbers_does_not_become_classes(convert, labels):
    text = "x,y\n" + "".join(f"1,{label}\n" for label in labels)
    with pytest.raises(DataError, match="--allow numbers-as-classes"):
        convert(text, label="y")
    assert len(convert(text, label="y", types={"y": "text"}).data.vocabulary("y")) == len(labels)


def test_classes_may_look_like_numbers(convert):
    assert convert("x,y\n1,1\n1,2\n1,3\n1,4+\n", label="y").data.vocabulary("y") == ["1", "2", "3", "4+"]


def everything_in(result):
    files = [path for path in result.path.rglob("*") if path.is_file()]
    texts = (str(pq.read_table(p).to_pylist() if p.suffix == ".parquet" else p.read_bytes()) for p in files)
    return result.notes + "".join(texts)


@pytest.mark.parametrize("form", FORMATS)
def test_rejects_leave_out_excluded_columns(tmp_path, build, form):
    rows = [{"ssn": f"secret{i}", "n": i, "y": None if i == 2 else 1} for i in range(4)]
    result = build(Table(written(form, rows, tmp_path), label="y", exclude="ss*"), max_bad=1)
    assert result.data.rejects()["record"].to_pylist() == ["n=2, y="]
    assert "secret" not in everything_in(result)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("in.csv", 'ssn,n\na,1\nb,2\nc,3\nd,4\nsecret,1,2\nsecret\n"secret"x,3\n'),
        ("in.jsonl", '{"ssn": "a", "n": 1}\n{"ssn": "secret", "n"\n["secret"]\n{"ssn": "secret", "n": [[1]]}\n'),
    ],
)
def test_a_line_that_cannot_be_read_is_not_shown_if_it_may_hold_an_excluded_value(convert, name, text):
    with pytest.raises(DataError) as raised:
        convert(text, name, exclude="ssn")
    result = convert(text, name, exclude="ssn", max_bad=3)
    assert len(result.rejects) == 3
    assert "secret" not in everything_in(result) + str(raised.value)


def test_an_excluded_key_of_a_join_is_shown_nowhere(tmp_path, convert):
    write_files(tmp_path, {"users.csv": "mail,age\nann,30\n"})
    text = "mail,y\nann,1\nsecret,0\nsecret,\n"
    result = convert(text, label="y", join=f"{tmp_path}/users.csv=mail", exclude="mail", max_bad=1)
    assert "no match" in result.notes
    assert "secret" not in everything_in(result)
