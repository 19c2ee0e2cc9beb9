import datetime as dt

import numpy as np
import pytest

from shardsmith import DataError, UsageError

ROWS = 150_000


def table(values, delimiter=","):
    return "".join(f'{i}{delimiter}"{value}"\n' for i, value in enumerate(["x", *values])).replace("0", "row", 1)


@pytest.mark.parametrize(
    ("values", "kind", "stored"),
    [
        (["1", "-2", "NA", "", "?"], "int64", [1, -2, None, None, None]),
        (["260.0", "1"], "float32", [260, 1]),
        (["0.5", "16777217"], "float64", [0.5, 16777217]),
        (["1e-60"], "float64", [1e-60]),
        (["9007199254740993", "260.0"], "int64", [9007199254740993, 260]),
        (["1", "18446744073709551615"], "uint64", [1, 2**64 - 1]),
        (["-1", "18446744073709551615"], "text", None),
        (["1", "18446744073709551616"], "text", None),
        (["2134", "02134"], "text", None),
        (["68e10123", "0x1F"], "text", None),
        (["NA", "DE"], "text", None),
        (["yes", "no"], "text", None),
        (["True", "FALSE", ""], "bool", [True, False, None]),
        (["1,234.5", "2,000"], "float32", [1234.5, 2000]),
        (["1.234,5", "2.000"], "float32", [1234.5, 2000]),
        (["1\u00a0234,5", "\u22122\u202f000,0000000000000000000001"], "float32", [1234.5, -2000]),
        (["1'234", "\u22125"], "int64", [1234, -5]),
        (["2024-02-29", "2024-03-01T01:00+01:00"], "timestamp", [dt.datetime(2024, 2, 29), dt.datetime(2024, 3, 1)]),
        (["01/02/2024", "01/13/2024"], "timestamp", [dt.datetime(2024, 1, 2), dt.datetime(2024, 1, 13)]),
    ],
)
def test_types(convert, values, kind, stored):
    result = convert(table(values))
    assert (result.types["x"], result.columns["x"]) == (kind, stored or values)


@pytest.mark.parametrize(
    ("usual", "last", "kind", "stored"),
    [
        ("1", "2.5", "float32", [1, 2.5]),
        ("0.5", "16777217", "float64", [0.5, 16777217]),
        ("1", "9223372036854775808", "uint64", [1, 2**63]),
        ("1", "007", "text", ["1", "007"]),
        ("", "3", "int64", [None, 3]),
        ("01/02/2024", "13/02/2024", "timestamp", [dt.datetime(2024, 2, 1), dt.datetime(2024, 2, 13)]),
    ],
)
def test_the_last_row_can_change_the_type(convert, usual, last, kind, stored):
    result = convert(table([usual] * ROWS + [last]), shard_size="2MB")
    assert result.summary.tasks_run > 1
    assert (result.types["x"], result.columns["x"]) == (kind, stored[:1] * ROWS + stored[1:])


@pytest.mark.parametrize("words", [ROWS // 100, ROWS // 100 + 1])
def test_a_column_is_numeric_down_to_99_percent(convert, words):
    result = convert(table(["1"] * (ROWS - words) + ["12 EUR"] * words), max_bad="1%", shard_size="2MB")
    if words == ROWS // 100:
        assert (result.types["x"], result.summary.rejected) == ("int64", words)
    else:
        assert (result.types["x"], result.summary.rejected) == ("text", 0)
        assert '"12 EUR"' in result.notes


def test_a_class_first_seen_late_gets_its_sorted_place(convert):
    result = convert(table(["b", "d"] * ROWS + ["c"]), label="x", shard_size="4MB")
    assert result.data.vocabulary("x") == ["b", "c", "d"]
    assert result.columns["x"] == [0, 2] * ROWS + [1]


def test_a_label_that_turns_out_to_be_text(convert):
    result = convert(table(["1"] * ROWS + ["other"] * 9000), label="x")
    assert result.data.statistics("x")["classes"] == (ROWS, 9000)


@pytest.mark.parametrize(
    ("value", "delimiter", "flag", "option", "stored"),
    [
        ("1,234", ",", "--decimal", {"decimal": "."}, 1234),
        ("1.234", ";", "--decimal", {"decimal": ","}, 1234),
        ("01/02/2024", ",", "--date-order", {"date_order": "mdy"}, dt.datetime(2024, 1, 2)),
    ],
)
def test_what_is_ambiguous_asks(convert, value, delimiter, flag, option, stored):
    with pytest.raises(DataError, match=rf'in.csv:2: column "x" has "{value}".*{flag}'):
        convert(table([value], delimiter))
    assert convert(table([value], delimiter), **option).columns["x"] == [stored]


def test_the_commoner_decimal_mark_wins_and_the_other_column_loses_nothing(convert):
    result = convert("a;b;version\n1,5;2,5;1.10\n0,5;3;1.250\n0,25;4;2.0\n")
    assert result.columns == {"a": [1.5, 0.5, 0.25], "b": [2.5, 3, 4], "version": ["1.10", "1.250", "2.0"]}
    assert 'Column "version" is text' in result.notes


def test_one_stray_comma_does_not_change_other_columns(convert):
    result = convert("a,b\n" + "1,1.234\n" * 300 + '"1,5",1.234\n', max_bad=1)
    assert result.rejects == [(302, "a", "1,5")]
    assert set(result.columns["b"]) == {float(np.float32(1.234))}


@pytest.mark.parametrize("value", ["$12.50", "(17.75)", "12 kg", "45%", "17-"])
def test_a_dressed_number_stays_text_and_is_pointed_out(convert, value):
    result = convert(table([value]))
    assert result.columns["x"] == [value]
    assert "is not a plain number" in result.notes


def test_lost_digits_are_named_and_can_be_kept(convert):
    text = "short,long\n0.1,0.123456789012\n"
    assert 'Lost digits when storing "long" as float32.' in convert(text, types={"*": "float32"}).notes
    kept = convert(text)
    assert (kept.columns["long"], kept.notes) == ([0.123456789012], "")


def test_digits_that_even_float64_loses_are_named(convert):
    result = convert(f"t,exact,saved\n1700000000.123456789,{1e9 / 7!r},{1e9 / 7:.18e}\n")
    assert result.notes == 'Lost digits when storing "t" as float64. To keep them, use --type COL=text.'


@pytest.mark.parametrize("texts", [("x;p\n1;1,5\n", "x,p\n3,1.234\n"), ("x,p\n1,1.5\n", "x;p\n3;1,234\n")])
def test_files_of_different_dialects_do_not_settle_each_others_decimal_mark(convert, tmp_path, texts):
    for number, text in enumerate(texts):
        (tmp_path / f"{number}.csv").write_text(text)
    with pytest.raises(DataError, match=r"1.csv:2: .*--decimal"):
        convert(tmp_path / "*.csv")


def test_a_missing_label_is_a_reject(convert):
    assert convert("a,y\n1,0\n2,\n3,NA\n", label="y", max_bad=2).rejects == [(3, "y", ""), (4, "y", "NA")]


@pytest.mark.parametrize(
    "option",
    [
        {"label": "prize"},
        {"types": {"prize": "text"}},
        {"exclude": "prize"},
        {"split_by": "prize", "split": "a=.5,b=.5"},
    ],
)
@pytest.mark.parametrize(("text", "name"), [("n,price\n1,2\n", "in.csv"), ('{"n": 1, "price": 2}', "in.jsonl")])
def test_a_misspelt_column_is_refused(convert, text, name, option):
    with pytest.raises(UsageError, match=r'no column "prize". Did you mean "price"'):
        convert(text, name, **option)
