"""Workbooks, written by openpyxl, xlwt and odfpy. The oracle is the same cells in a CSV file."""

import csv
import datetime
import io
import sys

import openpyxl
import pandas as pd
import pytest
import xlwt
from hypothesis import given, settings
from hypothesis import strategies as st

import shardsmith
from shardsmith import DataError
from shardsmith.tables import workbooks

HEADER = ["zip", "n", "price", "ok", "day", "note"]
ROWS = [
    ["02134", 1, 1.125, True, datetime.datetime(2024, 1, 2), 'Łódź, "x"\ny'],
    ["90210", 12_345_678_901, 2.25, False, datetime.datetime(2024, 3, 4, 5, 6, 7), None],
    ["00501", None, 3, True, None, 7],
]


def xlsx(*sheets, change=lambda book: None):
    book = openpyxl.Workbook()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"Sheet {number + 1}") if number else book.active
        for row in rows:
            sheet.append(row)
    change(book)
    book.save(file := io.BytesIO())
    return file.getvalue()


def xls(rows):
    sheet = (book := xlwt.Workbook()).add_sheet("data")
    times = xlwt.easyxf(num_format_str="YYYY-MM-DD hh:mm:ss")
    for i, row in enumerate(rows):
        for j, cell in enumerate(row):
            sheet.write(i, j, cell, *([times] if isinstance(cell, datetime.datetime) else []))
    book.save(file := io.BytesIO())
    return file.getvalue()


def ods(rows):
    pd.DataFrame(rows, dtype=object).to_excel(file := io.BytesIO(), engine="odf", header=False, index=False)
    return file.getvalue()


def as_csv(rows):
    csv.writer(file := io.StringIO()).writerows(rows)
    return file.getvalue()


@pytest.mark.parametrize("write", [xlsx, xls, ods])
def test_it_gives_what_the_csv_file_gives(convert, write):
    expected, found = convert(as_csv([HEADER, *ROWS])), convert(write([HEADER, *ROWS]), f"in.{write.__name__}")
    assert (found.types, found.columns) == (expected.types, expected.columns)
    assert (found.types["n"], found.columns["zip"]) == ("int64", ["02134", "90210", "00501"])


CELLS = [
    st.integers(-(10**15), 10**15),
    st.integers(-(10**9), 10**9).map(lambda number: number / 1000 + 0.0005).map(lambda number: round(number, 4)),
    st.sampled_from(["a", "b c", "007", "NA", "é"]),
    st.dates(datetime.date(1901, 1, 1), datetime.date(2999, 1, 1)),
    st.times().map(lambda time: time.replace(microsecond=0)),
]


@settings(max_examples=20)
@given(st.lists(st.sampled_from(CELLS), min_size=1, max_size=3), st.data())
def test_any_cells_give_what_the_csv_file_gives(convert, kinds, data):
    rows = data.draw(st.lists(st.tuples(st.integers(0, 9), *(st.none() | each for each in kinds)), min_size=1))
    rows = [list("abcd"[: len(kinds) + 1]), *rows]
    options = {"header": True, "allow": ["total-row"]}
    expected, found = convert(as_csv(rows), **options), convert(xlsx(rows), "in.xlsx", **options)
    assert (found.types, found.columns) == (expected.types, expected.columns)


@pytest.mark.parametrize(
    "rows",
    [
        [["Sales 2024"], [], HEADER, *ROWS],
        [[None, None, "Sales 2024"], HEADER, *ROWS],
        [["Sales 2024"], ["Exported", datetime.date(2024, 5, 6)], [], HEADER, *ROWS],
        [[], [], *([None, *row] for row in (HEADER, *ROWS))],
        [["Sales 2024"], [], *([None, *row] for row in (HEADER, *ROWS))],
        [HEADER, [], ROWS[0], [""] * 6, HEADER, *ROWS[1:], [], [""]],
    ],
)
def test_titles_margins_and_empty_rows_change_nothing(convert, rows):
    assert convert(xlsx(rows), "in.xlsx").columns == convert(as_csv([HEADER, *ROWS])).columns


def test_options_for_the_top_rows(convert):
    book = xlsx([["a", "b"], ["kg", "m"], [1, 2], [3, 4]])
    found = convert(book, "in.xlsx", skip_rows=2, columns=["x", "y"], delimiter=";")
    assert (found.columns, "Ignored --delimiter" in found.notes) == ({"x": [1, 3], "y": [2, 4]}, True)
    with pytest.raises(DataError, match="--no-header"):
        convert(xlsx([[1, 2], [3, 4]]), "in.xlsx")
    assert convert(xlsx([["x"], [1], [], [2]]), "in.xlsx").columns == {"x": [1, None, 2]}


@pytest.mark.parametrize("error", ["#DIV/0!", "#NAME?", "#REF!", "#BEZUG!"])
def test_error_cells_do_not_make_a_short_column_text(convert, error):
    rows = [["x", "tag"], [1.5, "#wow!"], [error, "7"], [2.5, "8"]]
    found = convert(xlsx(rows), "in.xlsx", max_bad=1)
    assert (found.columns, found.rejects) == ({"x": [1.5, 2.5], "tag": ["#wow!", "8"]}, [(3, "x", error)])
    with pytest.raises(DataError, match="or use --null '#"):
        convert(xlsx(rows), "in.xlsx")
    assert convert(xlsx(rows), "in.xlsx", null=error).columns["x"] == [1.5, None, 2.5]


def test_error_cells_are_not_lost_and_rejects_have_the_row_of_the_sheet(convert):
    rows = [["A title here"], [], ["x\nx", "y"], *([i, i] for i in range(200)), [], [1, "#N/A"], [2, "#DIV/0!"]]
    found = convert(xlsx(rows), "in.xlsx", max_bad=1)
    assert (found.columns["y"], found.rejects) == ([*range(200), None], [(206, "y", "#DIV/0!")])
    assert found.summary.skipped == 3


@pytest.mark.parametrize("options", [{}, {"decimal": ","}])
def test_the_decimal_mark_applies_only_to_text(convert, options):
    found = convert(xlsx([["number", "text"], [1.125, "1,5"], [2.375, "2,25"]]), "in.xlsx", **options)
    assert found.columns == {"number": [1.125, 2.375], "text": [1.5, 2.25]}


def test_a_merged_cell_fills_its_rows(convert):
    book = xlsx([["shop", "day"], ["a", 1], [None, 2], ["b", 1]], change=lambda book: book.active.merge_cells("A2:A3"))
    assert convert(book, "in.xlsx").columns == {"shop": ["a", "a", "b"], "day": [1, 2, 1]}


def test_sheets(convert):
    first, second = [["x"], [1]], [["x"], [2]]
    with pytest.raises(DataError, match=r'several sheets: "Sheet", "Sheet 2"\. Choose one with --sheet'):
        convert(xlsx(first, second), "in.xlsx")
    with pytest.raises(DataError, match='Did you mean "Sheet 2"'):
        convert(xlsx(first, second), "in.xlsx", sheet="Sheet2")
    assert convert(xlsx(first, second), "in.xlsx", sheet="Sheet 2").columns == {"x": [2]}
    assert convert(xlsx([], second, []), "in.xlsx").columns == {"x": [2]}
    hidden = xlsx(first, second, change=lambda book: setattr(book["Sheet 2"], "sheet_state", "hidden"))
    assert convert(hidden, "in.xlsx").columns == {"x": [1]}


def test_formulas_without_results_stop_the_run(convert):
    book = xlsx([["x", "twice"], [1, "=A2*2"]])
    with pytest.raises(DataError, match=r"B2 .*--allow uncalculated-formulas"):
        convert(book, "in.xlsx")
    assert convert(book, "in.xlsx", allow=["uncalculated-formulas"]).columns == {"x": [1], "twice": [None]}


def test_a_format_that_pads_with_zeros_counts(convert):
    def pad(book):
        for row in (2, 3):
            book["Sheet 2"][f"B{row}"].number_format = "00000"
            book["Sheet 2"][f"C{row}"].number_format = "000\\-00"
            book["Sheet 2"][f"D{row}"].number_format = "0.00"

    rows = [[None, "zip", "code", "n"], [None, 2134, 1234, 1], [None, 90210, 1234567, 2]]
    found = convert(xlsx([], rows, change=pad), "in.xlsx")
    assert found.columns == {"zip": ["02134", "90210"], "code": ["012-34", "12345-67"], "n": [1, 2]}


@pytest.mark.parametrize(
    ("rows", "check"),
    [
        ([["Sales 2024"], ["k", "v"], ["a", 1], ["b", 2], ["c", 4], ["Total", 7]], "--allow total-row"),
        ([["Our towns"], ["town", "land"], ["Oslo", "Norway"]], "--skip-rows"),
    ],
)
def test_rows_that_may_be_no_records_stop_the_run(convert, rows, check):
    with pytest.raises(DataError, match=check):
        convert(xlsx(rows), "in.xlsx")


def test_text_with_the_extension_of_a_workbook(convert):
    assert convert("a\tb\n1\t2\n", "export.xls").columns == {"a": [1], "b": [2]}


def test_workbooks_that_are_refused(convert, monkeypatch):
    book = xlsx([HEADER, *ROWS])
    for data, message in (
        (xlsx([]), "empty"),
        (book[:-40], "cut short"),
        (xls(ROWS)[:600], "cannot be read as a spreadsheet workbook"),
    ):
        with pytest.raises(DataError, match=message):
            convert(data, "in.xlsx")
    monkeypatch.setattr(workbooks, "MAX_BYTES", len(book) - 1)
    with pytest.raises(DataError, match=r"the limit for a workbook.*Save it as CSV"):
        convert(book, "in.xlsx")
    monkeypatch.undo()
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(shardsmith.Error, match=r'pip install "\.\[excel\]"'):
        convert(book, "in.xlsx")
