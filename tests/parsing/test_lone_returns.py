import pytest

import shardsmith

HINT = "a carriage return (\\r) inside the line was read as a line end"


def notes_of(converted):
    return [note for note in converted.summary.notes if HINT in note and not note.startswith("Rejected")]


@pytest.mark.parametrize("end", ["\n", "\r\n"], ids=["LF", "CRLF"])
@pytest.mark.parametrize("before", [1, 5000])
@pytest.mark.parametrize(
    ("name", "head", "row", "bad", "shown"),
    [
        ("in.csv", ["id,text,n"], "1,a,2", "2,foo\rbar,4", "2,foo\\rbar,4"),
        ("in.csv", ["id,n,text"], "1,2,a", "2,4,foo\rbar", "2,4,foo\\rbar"),
        ("in.csv", ["id,n,text"], "1,2,a", "2,4," + "x" * 99 + "foo\rbar", "xfoo\\rbar"),
        ("in.tsv", ["id\tn\ttext"], "1\t2\ta", "2\t4\r\tfoo", "2\\t4\\r\\tfoo"),
        ("in.jsonl", [], '{"t": "a"}', '{"t": "foo\rbar"}', '"foo\\rbar"}'),
    ],
    ids=["middle cell", "last cell", "long cell", "tabs", "JSON"],
)
def test_the_error_names_the_carriage_return_and_shows_it(convert, name, head, row, bad, shown, before, end):
    with pytest.raises(shardsmith.DataError) as raised:
        convert(end.join([*head, *[row] * before, bad, row, row, ""]), name)
    causes = str(raised.value).splitlines()[1:]
    assert causes
    assert all(HINT in cause and shown in cause for cause in causes)


def test_the_advice_to_quote_the_cell_works(convert):
    with pytest.raises(shardsmith.DataError, match="use quotes around the cell"):
        convert("id,text\n1,a\n2,foo\rbar\n")
    converted = convert('id,text\n1,a\n2,"foo\rbar"\n')
    assert converted.data.read()["text"].to_pylist() == ["a", "foo\rbar"]
    assert not notes_of(converted)


def test_a_cut_value_in_the_only_column_stops_the_run(convert):
    with pytest.raises(shardsmith.DataError, match=r"in\.csv:502: .*--allow carriage-return"):
        convert("text\n" + "a\n" * 500 + "foo\rbar\n")


def test_whole_rows_may_end_in_different_ways(convert):
    assert convert("id,text\n1,a\n2,b\r3,c\r\n").columns == {"id": [1, 2, 3], "text": ["a", "b", "c"]}


@pytest.mark.parametrize("line", ["2,foo\rbar", "fo\ro,bar"])
def test_no_part_of_a_cut_row_is_stored(convert, line):
    result = convert(f"id,text\nx,a\n{line}\ny,b\n", max_bad=1)
    assert result.columns == {"id": ["x", "y"], "text": ["a", "b"]}
    assert result.data.rejects()["record"].to_pylist() == [line]


@pytest.mark.parametrize("end", ["\r", "\r\n", "\r\r\n", "\n"], ids=["CR", "CRLF", "CRCRLF", "LF"])
@pytest.mark.parametrize("last_ends", [0, 1, 2, 3])
def test_a_file_with_one_kind_of_line_end_is_not_blamed_for_it(convert, end, last_ends):
    text = end.join(["id,text", '1,"a\nb"', "short", "2,c", "3,d"]) + end * last_ends
    converted = convert(text, max_bad=1)
    assert any("the row has 1 cell" in note for note in converted.summary.notes)
    assert not any(HINT in note for note in converted.summary.notes)
