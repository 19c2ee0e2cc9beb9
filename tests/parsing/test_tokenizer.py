import csv
import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardsmith import DataError
from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Scan
from shardsmith.parsing.text import TextFile
from shardsmith.parsing.text_rows import RowScanner, Syntax
from shardsmith.parsing.tokenizer import BAD_QUOTE
from shardsmith.tables import cutting

CELL = st.text('ab"é,;\t \r\n', max_size=8) | st.text("x", max_size=200) | st.text('"', max_size=200)
JUNK = st.lists(st.sampled_from(['"', '""', ",", ":", " ", "\n", "\r", "\r\n", "a", "b" * 70]), max_size=120).map(
    "".join
)
SYNTAX = st.builds(Syntax, st.sampled_from([",", "::", " ", "\n"]), st.booleans(), st.booleans())


def scan(data, syntax, size=1 << 16, most=1000, line=1, width=200):
    """Returns the line and the cells of each row, or its raw text where a quote is bad."""
    scanner = RowScanner(io.BytesIO(data), "in.csv", syntax, size=size, line=line)
    return [
        (rows.line(row), rows.raw(row) if rows.cells[row] == BAD_QUOTE else rows.values(row))
        for rows in scanner.rows(width, most)
        for row in range(len(rows))
    ]


@given(
    st.lists(st.lists(CELL, min_size=2, max_size=5), max_size=12),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(256, 400),
    st.integers(1, 5),
    st.booleans(),
)
def test_reads_what_pythons_csv_writes(table, delimiter, end, quoting, size, most, open_end):
    def line(row):
        csv.writer(text := io.StringIO(newline=""), delimiter=delimiter, quoting=quoting).writerow(row)
        return text.getvalue()[:-2]

    data = (end.join(map(line, table)) + ("" if open_end or not table else end)).encode()
    found = scan(data, Syntax(delimiter, quotes=True), size, most)
    assert [[cell.decode() for cell in cells] for _, cells in found] == table
    heights = [len(re.split("\r\r\n|\r\n|\r|\n", line(row))) for row in table]
    assert [number for number, _ in found] == [1 + sum(heights[:i]) for i in range(len(table))]


@given(JUNK, SYNTAX, st.integers(256, 330), st.integers(1, 4))
def test_any_bytes_give_the_same_rows_whatever_the_buffer(text, syntax, size, most):
    assert scan(text.encode(), syntax, size, most) == scan(text.encode(), syntax)


@given(JUNK, SYNTAX, st.integers(1, 300))
def test_any_bytes_give_the_same_rows_however_they_are_cut(tmp_path, text, syntax, size):
    data = text.encode()
    (tmp_path / "in.csv").write_bytes(data)
    path = str(tmp_path / "in.csv")
    cuts = cutting.cut(Input.of(path, None), TextFile.detect(path, None), syntax, Scan(size, lambda _: None))
    assert [cut.start for cut in cuts] + [len(data)] == [0] + [cut.end for cut in cuts]
    assert [row for cut in cuts for row in scan(data[cut.start : cut.end], syntax, line=cut.line)] == scan(data, syntax)


def test_a_bad_quote_costs_one_line():
    found = scan(b'1,"open\n2,b\n3,"c"\n4,"d"x\n5,"e\n6,f', Syntax(",", quotes=True))
    assert found == [
        (1, b'1,"open'),
        (2, [b"2", b"b"]),
        (3, [b"3", b"c"]),
        (4, b'4,"d"x'),
        (5, b'5,"e'),
        (6, [b"6", b"f"]),
    ]


def test_bad_rows_cannot_use_up_the_room_for_undoubled_cells():
    data = b'"""\n' * 40 + b'x","y"z\n' + b'"a""b","c"\n'
    rows = scan(data * 30, Syntax(",", quotes=True), size=len(data) * 30 + 1)
    assert rows == scan(data * 30, Syntax(",", quotes=True), size=1 << 20)
    assert rows[-1][1] == [b'a"b', b"c"]


def test_a_row_past_the_limit_is_refused():
    with pytest.raises(DataError, match=r"in.csv:2: .* 64 MiB"):
        scan(b"a\n" + b"x" * (65 << 20), Syntax(","), width=1)
