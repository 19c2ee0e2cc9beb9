import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardsmith import DataError

CLEAN = "name,age,score\nZoë,31,1.5\nBob Lee,,2.25\nNA,7,-3\n"
VALUES = {"name": ["Zoë", "Bob Lee", "NA"], "age": [31, None, 7], "score": [1.5, 2.25, -3]}


def zipped(*names):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, CLEAN)
    return data.getvalue()


COMPRESSED = {
    "gzip": gzip.compress(CLEAN[:20].encode()) + gzip.compress(CLEAN[20:].encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "lz4": pa.compress(CLEAN.encode(), "lz4", asbytes=True),
    "zip": zipped("in.csv"),
}
SAVED = {
    **COMPRESSED,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    **{f"line end {end!r}": CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\r\r\n", "\n\n", ",\n", "\n,,\n")},
    **{f"delimiter {mark!r}": CLEAN.replace(",", mark) for mark in (";", "\t", "|", "::", ", ", " | ")},
    "no last line end": CLEAN.strip(),
    "decimal comma": CLEAN.replace(",", ";").replace(".", ","),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Scores, by name\n\n" + CLEAN,
    "padded title": "Scores,,\n,,\n" + CLEAN,
    "comments": "# exported\n# by, a, b, tool\n" + CLEAN,
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "quoted after padding": CLEAN.replace(",", ", ").replace("1.5", '"1.5"'),
    "padding inside quotes too": CLEAN.replace(",", ", ").replace(", 1.5", '," 1.5"'),
    "records end in a delimiter": CLEAN.replace("\n", ",\n").replace("score,", "score"),
    "repeated header": CLEAN.replace("NA,", "\ufeffname,age,score\nNA,"),
    "padded header": CLEAN.replace("name,age", " name ,age "),
    "end-of-file mark": CLEAN + "\x1a",
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it(convert, form):
    result = convert(SAVED[form])
    assert result.columns == VALUES
    assert result.types == {"name": "text", "age": "int64", "score": "float32"}


@given(
    st.lists(
        st.tuples(
            st.integers(-(2**63), 2**63 - 1),
            st.text('ab,;|\t"\n\r é', max_size=9),
            st.none() | st.floats(-9, 9, width=16),
        ),
        min_size=1,
        max_size=8,
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_any_table_that_pythons_csv_writes(convert, rows, delimiter, quoting, encoding):
    rows = [(0, "text", 0.5), *rows]
    csv.writer(text := io.StringIO(newline=""), delimiter=delimiter, quoting=quoting).writerows(
        [("n", "s", "x"), *rows]
    )
    found = convert(text.getvalue().encode(encoding), encoding=encoding).data.read().to_pylist()
    assert found == [{"n": n, "s": s or None, "x": x} for n, s, x in rows]


def test_csv_spectrum(convert, samples):
    cases = sorted((samples / "csv-spectrum" / "csvs").glob("*.csv"))
    assert len(cases) == 11
    for case in cases:
        rows = [
            {k: "" if v is None else str(v) for k, v in row.items()} for row in convert(case).data.read().to_pylist()
        ]
        assert rows == json.loads((case.parents[1] / "json" / f"{case.stem}.json").read_text()), case.name


def test_wine(convert, samples):
    with (samples / "winequality-red.csv").open() as file:
        header, *rows = csv.reader(file, delimiter=";")
    result = convert(samples / "winequality-red.csv")
    assert result.types == dict.fromkeys(header, "float32") | {"quality": "int64"}
    assert np.array_equal(np.array(list(result.columns.values())).T, np.array(rows, float).astype(np.float32))


def test_census(convert, samples):
    with pytest.raises(DataError, match="looks like data"):
        convert(samples / "adult.data")
    for name, junk in (("adult.data", 0), ("adult.test", 1)):
        rows = [line.split(", ") for line in (samples / name).read_text().splitlines()[junk:] if line]
        assert [
            [*map(str, row.values())] for row in convert(samples / name, header=False).data.read().to_pylist()
        ] == rows


def test_a_large_file_is_cut_between_records_and_lines_keep_their_numbers(convert):
    note = '"one\n7,two\n8,""three"""'  # cut anywhere inside, both sides would parse
    text = "id,note\n" + "".join(f"{i},{note}\n" for i in range(20_000)) + "oops,x\n"
    result = convert(text, shard_size="100kB", max_bad=1)
    assert result.summary.tasks_run > 10
    assert result.columns == {"id": list(range(20_000)), "note": ['one\n7,two\n8,"three"'] * 20_000}
    assert result.rejects == [(60_002, "id", "oops")]


def test_every_line_is_a_record_a_reject_or_skipped(convert):
    result = convert('Title\na,b,c\n1,2,3\n\n4,5\n6,"7,8\n,,\n9,10,11,12\n13,14,15\n16,17,18\n', max_bad=3)
    assert result.columns["a"] == [1, 13, 16]
    assert result.rejects == [(5, None, "4,5"), (6, None, '6,"7,8'), (8, None, "9,10,11,12")]
    assert result.summary.skipped == 3


def test_in_one_column_a_blank_line_is_a_missing_value(convert):
    result = convert("x\n" + "1\n\n\n" * 40_000 + "2\n\n\n", shard_size="100kB")
    assert result.summary.tasks_run > 5
    assert result.columns == {"x": [1, None, None] * 40_000 + [2]}
    assert result.summary.skipped == 2


@pytest.mark.parametrize("values", [["A|B", "C|D", "E"], ["a;b", "c;d"], ["a;b;c"] * 50, ["two words", "more words"]])
def test_one_column_is_not_split_at_what_it_holds(convert, values):
    assert convert("\n".join(["tags", *values])).columns == {"tags": values}


@pytest.mark.parametrize("rows_before", [0, 30_000])
def test_tsv_with_stray_quotes(convert, rows_before):
    texts = ["plain"] * rows_before + ['"Hello" she said', '"open', 'six 6" nails', '"whole"']
    result = convert("n\ttext\n" + "".join(f"{i}\t{text}\n" for i, text in enumerate(texts)), "in.tsv")
    assert result.columns["text"] == texts


def test_tsv_that_reads_both_ways_asks(convert):
    text = 'n\ttext\n1\t"open\n2\tshut"\n'
    with pytest.raises(DataError, match=r"in.tsv:2: .*--no-quotes"):
        convert(text, "in.tsv")
    assert convert(text, "in.tsv", quotes=False).columns["n"] == [1, 2]
    assert convert(text, "in.tsv", quotes=True).columns["n"] == [1]


def test_names_are_made_usable_and_reported(convert):
    result = convert('a,a,,km/h,"two\nlines",a_2\n1,2,3,4,5,6\n', label="km/h")
    assert list(result.types) == ["a", "a_3", "unnamed_2", "km_h", "two lines", "a_2"]
    assert '"km/h" to "km_h"' in result.notes


@pytest.mark.parametrize(
    ("text", "options", "columns"),
    [
        ("1,x\n2,y\n", {"header": False}, {"c0": [1, 2], "c1": ["x", "y"]}),
        ("1,x\n2,y\n", {"header": True}, {"1": [2], "x": ["y"]}),
        ("1,x\n2,y\n", {"columns": "n,s"}, {"n": [1, 2], "s": ["x", "y"]}),
        ("a,b\n2,y\n", {"columns": "n,s"}, {"n": [2], "s": ["y"]}),
        ("0,1,2\n5,6,7\n", {}, {"0": [5], "1": [6], "2": [7]}),
        ("id,1,2,10\n5,6,7,8\n", {}, {"id": [5], "1": [6], "2": [7], "10": [8]}),
        ("land,2019,2020\nx,6,7\n", {}, {"land": ["x"], "2019": [6], "2020": [7]}),
        ('"junk\nmore,junk\na,b\n1,2\n', {"skip_rows": 2}, {"a": [1], "b": [2]}),
        ("a b\n 1   2 \n3 4\n", {}, {"a": [1, 3], "b": [2, 4]}),
        ("a,b\n1, x\n", {"delimiter": ","}, {"a": [1], "b": [" x"]}),
        ("a~b\n1~2\n", {"delimiter": "~"}, {"a": [1], "b": [2]}),
        ("a,b\n-999,NA\n1,x\n", {"null": ["-999", "NA"]}, {"a": [None, 1], "b": [None, "x"]}),
        ("a,b1,b2\n1,2,3\n", {"exclude": "b*"}, {"a": [1]}),
    ],
)
def test_options_and_headers(convert, text, options, columns):
    assert convert(text, **options).columns == columns


@pytest.mark.parametrize(
    ("data", "message"),
    [
        *((data[:-9], "cut short or damaged") for data in COMPRESSED.values()),
        (zipped("a.csv", "b.csv"), "Unpack"),
        (zipped("xl/workbook.xml"), "workbook"),
        (b"\x7fELF\2\1\0\0\0\0\0\0" * 9, "not text"),
        (b"", "empty"),
        (b"a,b\n", "no records"),
        (b"1,x\n2,y\n", "--no-header"),
        (b"mass,speed\nkg,km/h\n1,2\n3,4\n5,6\n", "second header"),
        (",".join(f"c{i}" for i in range(20_001)).encode(), "limit is 20,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_table_is_refused_by_its_cause(convert, data, message):
    with pytest.raises(DataError, match=message):
        convert(data)


def test_valid_csv_is_read_as_written_even_if_a_cell_looks_like_rows(convert):
    text = 'a,b\n0,w\n1,"x\n2,y\n3,55"\n4,z\n'
    assert convert(text).columns == {"a": [0, 1, 4], "b": ["w", "x\n2,y\n3,55", "z"]}
    with pytest.raises(DataError, match=r"in\.tsv:3: .*could each be a row.*--allow stray-quotes"):
        convert(text.replace(",", "\t"), "in.tsv")
    assert convert(text, quotes=False).columns["a"] == [0, 1, 2, 3, 4]
    assert convert('a,b\n1,"two\nlines"\n').notes == ""


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("name,qty\n" + "a,1\n" * 40 + "name,qty,price\n" + "b,2,3\n" * 100, {}),
        ("name,qty\n" + "a,1\n" * 20 + "\nname,qty,price\n" + "b,2,3\n" * 100, {}),
        ("name,city,age\nbob,Rome,unknown,x\n" + "u,c,0,z\n" * 50, {}),
        ("bob\nal,1,2\ncy,3,4\n", {"header": False}),
    ],
    ids=["gains a column", "two tables", "short header", "short first record"],
)
def test_records_are_not_taken_for_titles(convert, text, options):
    with pytest.raises(DataError, match="rejected"):
        convert(text, **options)


def test_a_title_above_rows_without_a_header(convert):
    with pytest.raises(DataError, match="looks like data"):
        convert(text := "|A census of 1994\n" + "25, Private, 7\n" * 30)
    assert convert(text, header=False).columns["c0"] == [25] * 30


@pytest.mark.parametrize("first", ["alice,unknown,1", "alice,NA,"])
def test_an_odd_first_record_is_not_taken_for_names(convert, first):
    with pytest.raises(DataError, match="looks like data"):
        convert(f"{first}\n" + "u,0,0\n" * 30)


def test_a_name_means_that_column_alone(convert):
    result = convert("price,price.1,w[kg],wk,ok?,oks\n1,2,3,4,5,6\n", exclude="price,w[kg]", types={"ok?": "text"})
    assert result.columns == {"price.1": [2], "wk": [4], "ok?": ["5"], "oks": [6]}


def test_a_wide_table(convert):
    header = [f"gene {i}" for i in range(3000)]
    result = convert("\n".join([",".join(header), *[",".join(f"{i}.5" for i in range(3000))] * 30]))
    assert result.columns == {name: [i + 0.5] * 30 for i, name in enumerate(header)}


@pytest.mark.parametrize("written", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"])
def test_a_wide_encoding_can_be_named_without_its_byte_order(convert, written):
    assert convert(CLEAN.encode(written), encoding=written[:6]).columns == VALUES


def test_a_zip_of_a_method_that_python_lacks_is_explained(convert):
    data = bytearray(zipped("a.csv"))
    data[data.index(b"PK\x01\x02") + 10] = 9
    with pytest.raises(DataError, match="Unpack it first"):
        convert(bytes(data))


def test_columns_replace_a_header_that_is_too_long(convert):
    assert convert("x,,z\n1,2\n3,4\n", header=True, columns="a,b").columns == {"a": [1, 3], "b": [2, 4]}
