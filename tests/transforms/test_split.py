import struct

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import MASK, splitmix
from shardsmith import DataError, Error
from shardsmith.transforms import split

SHARES = {"train": 0.5, "val": 0.25, "test": 0.25}


def word(value):
    """As docs/format.md has it."""
    if isinstance(value, float):
        if value != value:
            return 0x7FF8 << 48
        is_whole = abs(value) < 2**63 and value.is_integer()
        return int(value) & MASK if is_whole else struct.unpack("<Q", struct.pack("<d", value))[0]
    if isinstance(value, int):
        return value & MASK
    if isinstance(value, str):
        data = value.encode()
        state, parts = len(data), [int.from_bytes(data[i : i + 8], "little") for i in range(0, len(data) or 1, 8)]
    else:
        state, parts = 0, map(word, value)
    for part in parts:
        state = splitmix(state ^ part)
    return state


def documented(row, seed):
    total = sum(splitmix(word(value) ^ word(name)) for name, value in row.items() if value is not None) & MASK
    point = (splitmix(total ^ splitmix(seed)) >> 11) / 2**53
    return "test" if point < 0.25 else "train" if point < 0.75 else "val"


COLUMNS = {
    "n": (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
    "x": (pa.float64(), st.floats()),
    "flag": (pa.bool_(), st.booleans()),
    "some text": (pa.string(), st.text(max_size=20)),
    "tags": (pa.list_(pa.string()), st.lists(st.text(max_size=3), max_size=3)),
}


@given(
    st.lists(st.fixed_dictionaries({k: st.none() | v for k, (_, v) in COLUMNS.items()}), min_size=1),
    st.integers(0, 2**63 - 1),
)
def test_the_hash_is_the_documented_one(rows, seed):
    key = {name: pa.array([row[name] for row in rows], kind) for name, (kind, _) in COLUMNS.items()}
    assert [sorted(SHARES)[i] for i in split.assign(key, len(rows), SHARES, seed)] == [
        documented(r, seed) for r in rows
    ]


def members(result, column="id"):
    return {name: set(result.data.read(name)[column].to_pylist()) for name in result.data.splits}


def test_a_record_keeps_its_split_whatever_is_added(convert):
    frame = pd.DataFrame({"id": range(20_000), "y": ["m", "n"] * 10_000})
    before = members(convert(frame, label="y", split=SHARES))
    assert {name: len(ids) / 20_000 for name, ids in before.items()} == pytest.approx(SHARES, abs=0.01)
    grown = pd.concat([pd.DataFrame({"id": [0.5], "y": ["a"]}), frame.iloc[::-1]])[["y", "id"]]
    assert {name: ids - {0.5} for name, ids in members(convert(grown, label="y", split=SHARES)).items()} == before
    assert members(convert(frame, label="y", split=SHARES, seed=1)) != before


def test_split_by_keeps_groups_together(convert):
    frame = pd.DataFrame({"id": range(5000), "user": [f"u{i % 100}" for i in range(5000)]})
    users = members(convert(frame, split=SHARES, split_by="user"), "user")
    assert sum(map(len, users.values())) == 100


def test_an_empty_split_fails(convert):
    with pytest.raises(DataError, match='split "val" would be empty'):
        convert("a\n1\n2\n", split="train=0.9999,val=0.0001")


def by_split(result, column):
    return {name: result.data.read(name)[column].to_pylist() for name in result.data.splits}


@pytest.mark.parametrize(
    ("starts", "train", "val", "test"),
    [
        ((8, 100), ["1", "007"], ["8", "009", "10"], ["100", "9" * 19]),
        (("W9", "W10"), ["W1", "W08"], ["W9", "W09"], ["W10", "W52"]),
        (("2024-9", "2024-10"), ["2023-12", "2024-2"], ["2024-9", "2024-09"], ["2024-10", "2025-1"]),
        (("FY2024 Q3", "FY2025 Q1"), ["FY2023 Q4"], ["FY2024 Q3", "FY2024 Q4"], ["FY2025 Q1"]),
        (("2024/3/9", "2024/11"), ["2024/3/8 23:00"], ["2024/3/9 00:00", "2024/10/31"], ["2024/11/1"]),
    ],
)
def test_text_reaches_a_start_by_its_numbers(convert, starts, train, val, test):
    options = {"types": {"t": "text"}, "split_by": "t", "split_from": {"test": starts[1], "val": starts[0]}}
    result = convert(pd.DataFrame({"t": train + val + test}), **options)
    assert by_split(result, "t") == {"train": train, "val": val, "test": test}


@pytest.mark.parametrize(
    ("start", "values", "message"),
    [
        ("March", ["April", "January"], 'the start "March" does not show its order'),
        ("10/2024", ["9/2025", "11/2023"], "does not show its order"),
        ("2024.5", ["2024.25", "2024.75"], "does not show its order"),
        ("-3", ["-5", "-1"], "does not show its order"),
        ("Mar 2024", ["Mar 2024", "Apr 2024"], 'value "Apr 2024" is not written like the start'),
        ("8", ["1", "9", "a"], 'value "a" is not written like the start'),
        ("2024-03-15", ["2024-03-16", "2024-03"], 'value "2024-03" is not written like the start'),
        ("2024-03-15", ["2024-03-16", "01-04-2024"], 'value "01-04-2024" is not written like the start'),
    ],
)
def test_text_whose_order_is_unknown_is_refused(convert, start, values, message):
    with pytest.raises(Error, match=message):
        convert(pd.DataFrame({"t": values}), types={"t": "text"}, split_by="t", split_from={"val": start})


def test_a_listed_value_needs_no_order(convert):
    options = {"split_by": "t", "split_from": {"val": "W9"}, "split_values": {"test": ["pilot"]}}
    result = convert("t\nW2\npilot\nW10\n", **options)
    assert by_split(result, "t") == {"train": ["W2"], "test": ["pilot"], "val": ["W10"]}


@pytest.mark.parametrize("missing", [None, float("nan")])
def test_a_time_that_a_function_removes_does_not_land_in_train(convert, missing):
    def without_time(batch):
        return batch.set_column(0, "t", pa.array([missing if t == 3 else t for t in batch[0].to_pylist()], "double"))

    options = {"function": without_time, "function_version": "1", "split_by": "t", "split_from": {"val": 2}}
    with pytest.raises(DataError, match='a record has no value in "t"'):
        convert("t,x\n1,5\n2,6\n3,7\n", workers=1, **options)


@pytest.mark.parametrize(
    ("options", "stops"),
    [
        ({"split_from": {"train": "9", "val": "15"}}, True),
        ({"split_values": {"train": [1], "val": [2]}}, True),
        ({"split_from": {"train": "0", "val": "15"}}, False),
        ({"split_values": {"train": range(19), "val": [19]}}, False),
        ({"split_from": {"val": "9", "train": "15"}}, False),
        ({"split_from": {"train": "9", "val": "15"}, "split": "earlier=1"}, False),
    ],
)
def test_a_rule_that_fails_to_limit_its_split_stops_the_run(convert, options, stops):
    text = "day\n" + "".join(f"{day}\n" for day in range(20))
    if stops:
        with pytest.raises(DataError, match="--allow unmatched-split"):
            convert(text, split_by="day", **options)
        options = options | {"allow": "unmatched-split"}
    assert ("unmatched-split" in convert(text, split_by="day", **options).notes) == stops
