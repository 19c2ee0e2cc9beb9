"""The short cuts for small files give what the general code gives."""

import csv
import io
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardsmith
from helpers import write_files
from shardsmith import DataError, Table
from shardsmith.parsing.text import TextFile
from shardsmith.tables import dialect, small_files

CELLS = st.sampled_from(["1", "-2.5", "", "NA", "a", "b c", " d", "x,y", "p;q|r", '5"', "two\nlines", "2024-01-02"])
NAMES = st.sampled_from(["id", "a b", "", "x", "NA", "1", "a;b", " y", "true", "# c"])


def as_csv(rows, **options):
    csv.writer(file := io.StringIO(), **options).writerows(rows)
    return file.getvalue()


@settings(max_examples=400)
@given(
    st.tuples(NAMES, st.just("n"), NAMES),
    st.lists(st.tuples(CELLS, st.integers(), CELLS), min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC]),
)
def test_a_plain_table_is_detected_as_any_other(tmp_path, monkeypatch, header, rows, delimiter, quoting):
    (path := tmp_path / "a.csv").write_bytes(
        data := as_csv([header, *rows], delimiter=delimiter, quoting=quoting).encode()
    )
    if plain := dialect._plain_dialect(data, Table(path)):
        with monkeypatch.context() as patched:
            patched.setattr(dialect, "_plain_dialect", lambda *_: None)
            general = dialect.sniff(TextFile.detect(str(path), None), Table(path), notes := [])
        assert (replace(general, bytes_per_row=plain.bytes_per_row), notes) == (plain, [])


def test_the_usual_tables_are_plain():
    for text in ("a,b\nx,1\n", '"a";"b"\r\n1.5;"x;y"', ",a\n0,1\n", "a\tb\n" + "1\t\n" * 30 + "anything"):
        assert dialect._plain_dialect(text.encode(), Table("x")).lead == 1


ROW = st.tuples(st.integers(0, 99), st.sampled_from(["a", "b,c", "d\ne", ""]), st.sampled_from(["0", "1", "1", ""]))
ENDINGS = st.sampled_from(["", "", "", "7,z,1", "\n", "1,2\n", '1,"open,1\n', "n,s,y\n"])


@settings(max_examples=25)
@given(st.lists(st.tuples(st.lists(ROW, max_size=4), ENDINGS), min_size=2, max_size=5), st.sampled_from(["\n", "\r\n"]))
def test_files_give_the_same_together_as_one_by_one(build, tmp_path_factory, monkeypatch, files, end):
    texts = (as_csv([("n", "s", "y"), (5, "e", 1), *rows], lineterminator=end) + last for rows, last in files)
    raw = write_files(tmp_path_factory.mktemp("raw"), {f"{i}.csv": text for i, text in enumerate(texts)})

    def outcome():
        result = build(Table(raw, label="y", header=True), max_bad="100%", workers=1)
        return result.columns, result.data.rejects().to_pylist(), result.summary.skipped

    together = outcome()
    with monkeypatch.context() as patched:
        patched.setattr(small_files, "_FILE_BYTES", 0)
        assert outcome() == together


@pytest.fixture
def days(tmp_path):
    return write_files(tmp_path / "raw", {f"{day}.csv": f"item,n\na,{day}\nb,20\nc,300\n" for day in range(1, 30)})


def test_a_fault_is_found_in_its_own_file(build, days):
    write_files(days, {"17.csv": "item,n\na,1\nb,20\nc,300\nTotal,321\n"})
    with pytest.raises(DataError, match=r"17\.csv:5: this row holds the totals"):
        build(Table(days))
    write_files(days, {"17.csv": 'item,n\na,1\nb,"1,234"\n'})
    with pytest.raises(DataError, match=r"17\.csv:3"):
        build(Table(days))


def test_the_records_of_one_file_are_kept_when_it_is_gone(tmp_path, days):
    shardsmith.convert(Table(days), tmp_path / "out")
    (days / "17.csv").unlink()
    (days / "18.csv").write_text("item,n\na,0\nb,0\nc,0\n")
    shardsmith.convert(Table(days), tmp_path / "out", on_missing="keep")
    wanted = [n for day in range(1, 30) for n in ((0, 0, 0) if day == 18 else (day, 20, 300))]
    assert shardsmith.reader.open(tmp_path / "out").read()["n"].to_pylist() == wanted
