"""Tables whose structure is easy to misread: they are read rightly, or the message names the cause."""

import csv
import io
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardsmith
from shardsmith import DataError, reader
from shardsmith.parsing.text_rows import RowScanner, Syntax

FRAME = pd.DataFrame({"x": [1, 2, 3], "word": ["a", "b", None]})


def escaped(cell):
    return '"' + cell.replace("\\", "\\\\").replace('"', '\\"') + '"'


@given(st.lists(st.lists(st.text('a,"\\\n ', max_size=90), min_size=2, max_size=2), min_size=1, max_size=9))
def test_escapes_are_read_as_the_csv_module_reads_them(rows):
    text = "".join(",".join(map(escaped, row)) + "\n" for row in rows)
    scanner = RowScanner(io.BytesIO(text.encode()), "in.csv", Syntax(",", quotes=True, escapes=True), size=1)
    found = [[cell.decode() for cell in part.values(i)] for part in scanner.rows(2, 4) for i in range(len(part))]
    assert found == list(csv.reader(io.StringIO(text), escapechar="\\", doublequote=False)) == rows


@pytest.mark.parametrize("delimiter", [",", "\t"])
@pytest.mark.parametrize("cell", ['say "hi"', '12"', 'a", b', '{"path": "C:\\\\"}'])
def test_backslash_escapes_are_detected(convert, delimiter, cell):
    result = convert(f"t{delimiter}y\n" + f"{escaped(cell)}{delimiter}1\nplain{delimiter}0\n" * 3)
    assert result.columns["t"] == [cell, "plain"] * 3
    assert "--no-backslash-escapes" in result.notes


def test_a_backslash_before_a_closing_quote_is_no_escape(convert):
    assert convert('t,y\n"C:\\",1\n"D:\\a\\",2\n').columns["t"] == ["C:\\", "D:\\a\\"]


def test_a_late_backslash_escape_names_the_option(convert):
    text = "t,y\n" + "plain,0\n" * 300 + '"a 12\\" pipe",1\n'
    with pytest.raises(DataError, match="--backslash-escapes"):
        convert(text)
    assert convert(text.replace(",", "\t")).columns["t"][-1] == 'a 12" pipe'
    for each in (text, text.replace(",", "\t")):
        assert convert(each, backslash_escapes=True).columns["t"][-1] == 'a 12" pipe'


@pytest.mark.parametrize(("header", "end"), [("a,b", ", "), ("a,b, ", ", "), ("a,b,", ",\t"), ("a,b,,", ", , ")])
def test_rows_that_end_in_a_delimiter_and_blanks(convert, header, end):
    assert convert(f"{header}\n1,2{end}\n3,4{end}\n").columns == {"a": [1, 3], "b": [2, 4]}


@pytest.mark.parametrize("delimiter", [" ", "\t", ",", ";"])
@pytest.mark.parametrize(
    "text",
    ['"v"~"s"\n"Fiat 128"~5~"x"\n"Volvo"~6~"y z"\n"Saab"~7~"x"\n', "v~s\n1~5~x\n2~6~y\n3~7~x\n"],
    ids=["quoted", "numbered"],
)
def test_row_names(convert, delimiter, text):
    result = convert(text.replace("~", delimiter), "in.txt")
    assert list(result.columns) == ["unnamed_0", "v", "s"]
    assert result.columns["v"] == [5, 6, 7]
    assert "row name" in result.notes


@pytest.mark.parametrize("text", ["id,a\n1,5,8\n2,6,8\n3,7,8\n", "id,a\nx,5,8\ny,6,8\nz,7,8\n"])
def test_a_short_header_that_may_lack_any_name(convert, text):
    with pytest.raises(DataError, match="--row-names"):
        convert(text)
    assert convert(text, row_names=True, exclude="unnamed_0").columns == {"id": [5, 6, 7], "a": [8, 8, 8]}


def test_a_first_row_whose_value_recurs_is_data(convert):
    text = "".join(f"{'no' * (i % 3 == 0) or 'fine'},{'word' * (i + 1)}\n" for i in range(1, 13))
    with pytest.raises(DataError, match=r'"fine" recurs.*--no-header'):
        convert(text)
    assert len(convert(text, header=False).columns["c0"]) == 12
    assert len(convert(text, header=True).columns["fine"]) == 11


@pytest.mark.parametrize(
    "text",
    ["It rains.\tIl pleut.\nGo away.\tVa-t'en.\n", "u17,red\nu4,blue\nu230,green\n", "a,x\nb,y\na,z\n"],
)
def test_a_first_row_that_resembles_data_stops_the_run(convert, text):
    with pytest.raises(DataError, match=r"--no-header.*--allow header-row"):
        convert(text)
    assert "--no-header" not in convert(text, header=True).notes


@pytest.mark.parametrize(
    "text",
    [
        "word\nword\n" + "".join(f"w{letter}\n" for letter in "abcdefghijklmnopqrstuvwxyz"),
        "What did you like most about it?,Name\nThe view from the top floor.,Ann\nNothing at all.,Bob\n",
        "Name of the town or village,Kind\nOslo,city\nFlam,village\n",
        "Text of the review as written,mood\n" + "".join(f"It was {'very ' * i}nice.,good\n" for i in range(30)),
        "Average sales of the month\n1.5\n2.5\n",
        "Full name\nAnn Lee\nBob Ray\n",
    ],
    ids=["word list", "survey", "long name", "long name above sentences", "one column", "two words"],
)
def test_ordinary_headers_need_no_option(convert, text):
    assert convert(text).summary.records == {"train": text.count("\n") - 1}


@pytest.mark.parametrize("text", ['"a,b"\n"1,x"\n"2,y"\n', "name age town\nann 3 oslo\nbob 4 rome\n"])
def test_an_only_column_that_hides_several_stops_the_run(convert, text):
    with pytest.raises(DataError, match=r"only one column.*--allow one-column"):
        convert(text)


def test_an_ordinary_header_of_a_text_table_gets_no_warning(convert):
    assert not convert("Review text,label2\nIt was good.,pos\nIt was bad.,neg\n" * 6).notes


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("name", ["in.json", "in.jsonl"])
@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "values"])
def test_json_documents_are_refused(convert, orient, name, indent):
    with pytest.raises(DataError, match=r"one JSON document.*lines=True"):
        convert(FRAME.to_json(orient=orient, indent=indent), name)


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
def test_long_json_documents_without_a_file_extension_are_refused(convert, orient):
    frame = pd.DataFrame({"text": ["a" * 1000] * 1100}, index=[f"row{i}" for i in range(1100)])
    with pytest.raises(DataError, match="one JSON document"):
        convert(frame.to_json(orient=orient), "part-0")


def test_one_object_is_a_record_where_the_user_says_so(convert):
    line = json.dumps({"home": {"lat": 1}, "work": {"lat": 2}}) + "\n"
    with pytest.raises(DataError, match="--format jsonl"):
        convert(line + "\n", "in.json")
    assert convert(line, "in.json", format="jsonl").columns == {"home.lat": [1], "work.lat": [2]}
    assert convert(line * 2, "in.json").columns == {"home.lat": [1, 1], "work.lat": [2, 2]}
    assert convert(line, "in.jsonl").columns == {"home.lat": [1], "work.lat": [2]}
    with pytest.raises(DataError, match=r"only one line.*--allow json-document"):
        convert('{"x": [1, 2], "y": [3, 4]}', "in.json")
    assert not convert('{"x": 1, "y": [3, 4]}', "in.json").notes


def test_an_ordered_categorical_input_is_stored_as_its_text(convert, tmp_path):
    def part(*sizes):
        return pa.table(pd.DataFrame({"size": pd.Categorical(sizes, sizes, ordered=True)}))

    parts = [part("low", "high"), part("mid", "low")]
    pq.write_table(pa.concat_tables(parts), tmp_path / "in.parquet", row_group_size=2)
    for source in (parts, tmp_path / "in.parquet"):
        assert convert(source).columns == {"size": ["low", "high", "mid", "low"]}


def test_ids_that_are_written_as_1_and_as_1_0_stop_the_run(convert):
    text = "a,b,c\n1,1,1\n1.0,2,1.0\n"
    with pytest.raises(DataError, match="--allow id-spelling"):
        convert(text, vocab="a,b")
    result = convert(text, vocab="a,b", allow="id-spelling")
    assert 'as 1.0 in "a".' in result.notes
    assert len(set(result.columns["a"])) == 2


def test_hex_ids_that_look_like_numbers_are_not_reported_as_two_spellings(convert):
    assert "as 1.0" not in convert("a\n06174070\n622305e6\n12345678\nab12cd34\n", vocab="a", header=True).notes


@pytest.mark.parametrize("add_columns", [False, True])
def test_a_test_file_without_header_and_label_is_never_shifted(tmp_path, add_columns):
    (tmp_path / "train.csv").write_text("1,10,20\n0,11,21\n")
    (tmp_path / "test.csv").write_text("12,22\n")
    paths = {split: tmp_path / f"{split}.csv" for split in ("train", "test")}
    with pytest.raises(DataError, match=r"test\.csv: its rows have one cell fewer.*--columns"):
        shardsmith.convert(shardsmith.Table(paths, header=False, label="c0"), tmp_path / "out", add_columns=add_columns)
    shardsmith.convert(shardsmith.Table(paths, columns="c0,c1,c2", label="c0"), tmp_path / "out")
    assert reader.open(tmp_path / "out").read("test").to_pydict() == {"c0": [None], "c1": [12], "c2": [22]}
