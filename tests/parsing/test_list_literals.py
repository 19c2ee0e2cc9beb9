"""`--multi` on cells that hold lists as Python, NumPy and JSON write them."""

import csv
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardsmith import DataError
from shardsmith.parsing import literals

WRITERS = [
    repr,
    json.dumps,
    lambda items: json.dumps(items, ensure_ascii=False, separators=(",", ":")),
    lambda items: json.dumps(items, indent=2),
    lambda items: repr(tuple(items)),
    lambda items: str(np.array(items)),
    lambda items: repr(np.array(items)),
    lambda items: repr(list(np.array(items))),
]
TEXTS = st.text(st.sampled_from("ab ,|'\"\\/\n\t[]()é\u200b😀1"), max_size=6)


def table(*cells):
    csv.writer(text := io.StringIO()).writerows([("tags", "n"), *((cell, i) for i, cell in enumerate(cells))])
    return text.getvalue()


@given(st.lists(TEXTS, max_size=20) | st.lists(st.integers(-(2**63), 2**63 - 1), max_size=20))
def test_items_are_those_that_were_written(items):
    for write in WRITERS:
        assert literals.items(write(items).encode(), ",") == [str(item).encode() for item in items]


@given(st.lists(st.integers(-1000, 1000).map(lambda n: n / 8), max_size=20))
def test_decimals_are_those_that_were_written(items):
    for write in WRITERS:
        assert [float(item) for item in literals.items(write(items).encode(), ",")] == items


@pytest.mark.parametrize("separator", [",", "|", " "])
def test_a_column_of_literals(convert, separator):
    lists = [["a,b", "it's", " c|d"], [], ["é"], None]
    result = convert(table(*("" if each is None else repr(each) for each in lists)), multi={"tags": separator})
    assert result.columns["tags"] == lists
    assert not result.notes


def test_items_get_a_type(convert):
    assert convert(table("[1, 2]", "[3]", "[]"), multi="tags=,").columns["tags"] == [[1, 2], [3], []]
    assert convert(table("[1.  2.5]", "(3,)"), multi="tags=,").columns["tags"] == [[1.0, 2.5], [3.0]]
    assert convert(table("[np.True_, False]"), multi="tags=,").columns["tags"] == [[True, False]]


def test_cells_that_only_start_with_a_bracket(convert):
    cells = ["[draft] intro|news", "[a]|[b]", "[1]|[2]", "(2020)", "(1,2)", "(1,2)|(3,4)", "[...]", "[[wiki]]", "["]
    assert convert(table(*cells), multi="tags=|").columns["tags"] == [cell.split("|") for cell in cells]


def test_doubtful_columns_stop_and_name_an_option(convert):
    with pytest.raises(DataError, match=r"--keep-brackets.*--allow list-brackets"):
        convert(table("[1]|[2]", "[3]"), multi="tags=|")
    with pytest.raises(DataError, match=r"brackets stay.*--allow list-brackets"):
        convert(table("[red, big]", "[red]"), multi="tags=,")
    result = convert(table("[1]|[2]", "[3]"), multi="tags=|", keep_brackets=True)
    assert (result.columns["tags"], result.notes) == ([["[1]", "[2]"], ["[3]"]], "")


def test_lists_that_a_record_cannot_hold_are_rejects(convert):
    cells = ["[1, 2]", str(np.arange(2000)), "[1, None]", "[[1], [2]]", "[{'id': 1}]"]
    result = convert(table(*cells), multi="tags=,", max_bad=4)
    assert result.columns["tags"] == [[1, 2]]
    assert [line for line, _, _ in result.rejects] == [3, 4, 5, 6]
    assert "NumPy has shortened" in result.notes
