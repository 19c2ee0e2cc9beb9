import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import exact
from shardsmith import DataError, UsageError

RECORD = st.fixed_dictionaries(
    {},
    optional={
        "n": st.none() | st.integers(-(2**63), 2**63 - 1),
        "x": st.floats(width=32, allow_infinity=False).filter(lambda x: not abs(x) > 1e6),
        "s": st.text(max_size=5) | st.sampled_from(["2024-01-01", "007", "12", "NA"]),
        "b": st.booleans(),
        "ids": st.lists(st.integers(0, 9), max_size=3),
        "tags": st.lists(st.sampled_from(["", "2024-01-01", "é"]), max_size=3),
    },
)
FULL = {"n": 1, "x": 0.5, "s": "2024-01-01", "b": True, "ids": [1], "tags": ["2024-01-01"]}


def lines(*records):
    return "".join((record if isinstance(record, str) else json.dumps(record)) + "\n" for record in records)


@given(st.lists(RECORD, max_size=6), st.booleans())
def test_both_parsers_give_the_values_that_were_written(convert, records, spoil):
    result = convert(lines(FULL, *records, "not json" * spoil), "in.jsonl", max_bad=1)
    without_nan = [{key: value for key, value in record.items() if value == value} for record in [FULL, *records]]
    assert exact(result.data.read().to_pylist()) == exact([dict.fromkeys(FULL) | record for record in without_nan])
    assert result.summary.rejected == spoil


def test_nested_objects_become_columns(convert):
    text = lines({"user": {"id": 1, "at": {"x": 2}}, "deep": [[1]]}, {"user": None})
    for bad_line in ("", "{"):  # with which Python's parser reads the block
        found = convert(text + bad_line, "in.ndjson", exclude="deep", max_bad=1)
        assert found.columns == {"user.id": [1, None], "user.at.x": [2, None]}


def test_integers_past_63_bits_stay_exact(convert):
    result = convert(lines({"a": 2**64 - 1, "b": 2**70 + 1}, {"a": 1, "b": 2}), "in.jsonl")
    assert result.columns == {"a": [2**64 - 1, 1], "b": [str(2**70 + 1), "2"]}


def test_a_key_and_a_decimal_that_come_late(convert):
    result = convert(lines(*[{"a": 1}] * 200_000, {"a": 1.5, "late": "x"}), "in.jsonl", label="a")
    assert result.columns == {"a": [1] * 200_000 + [1.5], "late": [None] * 200_000 + ["x"]}


@pytest.mark.parametrize(
    ("line", "column"),
    [
        ('{"a": 1', None),
        ("[1]", None),
        ("null", None),
        ('{"a": 1} {"a": 2}', None),
        ('{"s": "\\ud800"}', None),
        ('{"a": ' + "[" * 100_000 + "]" * 100_000 + "}", None),
        ('{"a": 1, "a": 2}', "a"),
        ('{"a": "12 EUR"}', "a"),
        ('{"a": 1e999}', "a"),
        ('{"a": [1]}', "a"),
        ('{"v": 1}', "v"),
        ('{"v": [null, 1]}', "v"),
        ('{"v": [[1]]}', "v"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_line_costs_only_itself(convert, line, column):
    good = [{"a": i, "v": [i]} for i in range(200)]
    result = convert(lines(*good[:150], "", line, *good[150:]), "in.jsonl", max_bad=1)
    assert result.data.read(features=["a", "v"]).to_pylist() == good
    assert [reject[:2] for reject in result.rejects] == [(152, column)]
    assert result.summary.skipped == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[1, 2]]", "not JSON Lines"),
        ('{\n "a": 1\n}', "not JSON Lines"),
        (lines(*({f"k{i}": 1} for i in range(3000))), "keys of its own"),
    ],
    ids=["array", "indented", "map"],
)
def test_other_json_is_refused_by_its_cause(convert, text, message):
    with pytest.raises(DataError, match=message):
        convert(text, "in.json")


def test_a_fault_in_every_line_is_told_as_a_reject(convert):
    with pytest.raises(DataError, match=r'in.jsonl:1: column "items" expects a scalar or a flat list.*--exclude'):
        convert(lines(*[{"id": 1, "items": [{"b": 1}]}] * 3), "in.jsonl", label="id")


@pytest.mark.parametrize("spoil", ["", "not json"])
def test_an_object_can_be_excluded_whole(convert, spoil):
    assert convert(lines({"a": 1, "o": {"b": 2}}, spoil), "in.jsonl", exclude="o", max_bad=1).columns == {"a": [1]}


def test_a_label_that_is_nan_is_a_reject(convert):
    assert convert('{"a": 1, "y": 0.5}\n{"a": 2, "y": NaN}', "in.jsonl", label="y", max_bad=1).rejects == [
        (2, "y", "nan")
    ]


def test_half_a_surrogate_pair_in_a_key_is_spelt_out(convert):
    assert convert(lines({"\ud800": 1}), "in.jsonl").columns == {"\\ud800": [1]}


@pytest.mark.parametrize(("record", "exclude"), [({}, ()), ({"a": 1}, "a")])
def test_records_without_any_column_are_refused(convert, record, exclude):
    with pytest.raises(UsageError, match="no column is left"):
        convert(lines(record, record), "in.jsonl", exclude=exclude)


def test_options_of_delimited_text_are_not_ignored_in_silence(convert):
    assert "Ignored --columns, --skip-rows" in convert(lines({"a": 1}), "in.jsonl", skip_rows=1, columns="b").notes


def test_nan_does_not_round_the_integers_beside_it(convert):
    assert convert('{"a": NaN}\n{"a": 9007199254740993}\n', "in.jsonl").columns == {"a": [None, 9007199254740993]}
