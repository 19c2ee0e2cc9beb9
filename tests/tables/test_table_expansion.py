"""Parquet and JSON whose values take far more room in memory than in the file, and Parquet's INT96 times."""

import datetime
import json
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Scan
from shardsmith.options.table_source import TableSource
from shardsmith.parsing import json_values
from shardsmith.tables import table_files

WORDS = ["short"] * 600 + [letter * 20_000 for letter in "ab"] * 200
COLUMNS = {
    "string": lambda: pa.array(WORDS),
    "large string": lambda: pa.array([None] * 300 + WORDS, pa.large_string()),
    "dictionary": lambda: pa.array(WORDS).dictionary_encode(),
    "list": lambda: pa.array([[]] * 300 + [[word] for word in WORDS]),
    "large list": lambda: pa.array([[word] for word in WORDS], pa.large_list(pa.large_string())),
    "list of dictionary": lambda: pa.ListArray.from_arrays(np.arange(1001), pa.array(WORDS).dictionary_encode()),
    "zeros": lambda: pa.array([[0] * 2000] * 500),
}


def blocks_of(path, size):
    [piece] = table_files.cut(Input.of(str(path), None), TableSource(path), Scan(1 << 40, lambda _: None))
    return [block.columns for block in piece.blocks(size // 3)]


@pytest.mark.parametrize("name", COLUMNS)
def test_parquet_batches_stay_small(tmp_path, name):
    column = COLUMNS[name]()
    pq.write_table(pa.table({"outer": pa.StructArray.from_arrays([column], ["x"])}), path := tmp_path / "in.parquet")
    batches = [columns["outer.x"] for columns in blocks_of(path, 1 << 18)]
    assert max(batch.nbytes for batch in batches) < 1 << 20
    assert [value for batch in batches for value in batch.to_pylist()] == column.to_pylist()


def test_a_column_that_is_read_as_a_dictionary_is_expanded_in_small_batches(tmp_path):
    words = ["short", None] * 20_000 + [letter * 5000 for letter in "ab"] * 1000
    pq.write_table(pa.table({"x": words}), path := tmp_path / "in.parquet")
    batches = [columns["x"] for columns in blocks_of(path, 1 << 18)]
    assert max(batch.nbytes for batch in batches) < 1 << 20
    assert [value for batch in batches for value in batch.to_pylist()] == words


def test_one_long_string_does_not_make_every_batch_small(tmp_path):
    pq.write_table(pa.table({"x": ["a" * 50_000] + ["b"] * 2000}), path := tmp_path / "in.parquet")
    assert len(blocks_of(path, 1 << 20)) == 1


@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_times_outside_the_range_of_nanoseconds(convert, tmp_path, store_schema):
    times = [datetime.datetime(1, 1, 1), datetime.datetime(2024, 5, 6, 7, 8, 9, 10), datetime.datetime(9999, 12, 31)]
    table = pa.table({"one": times, "many": [times, [], None], "in": [{"side": time} for time in times]})
    path = tmp_path / "in.parquet"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=store_schema)
    result = convert(path)
    assert result.columns == {"one": times, "many": [times, [], None], "in.side": times}
    assert not result.notes


@pytest.mark.parametrize("store_schema", [False, True])
def test_int96_times_that_lose_nanoseconds_are_reported(convert, tmp_path, store_schema):
    table = pa.table({"fine": pa.array([1500], pa.timestamp("ns")), "whole": pa.array([2000], pa.timestamp("ns"))})
    path = tmp_path / "in.parquet"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=store_schema)
    assert convert(path).notes == 'Lost digits when storing "fine" as timestamp. Times are truncated to microseconds.'


def parsed(line):
    try:
        found = {name: json_values.column([value]) for name, value in json_values.fields(line.encode(), ()).items()}
    except json_values.BadLine as bad:
        return bad.reason.partition(" at character")[0]
    return {name: (type(column), str(getattr(column, "array", column).to_pylist())) for name, column in found.items()}


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text('a,"\\]é ', max_size=4)


@given(
    st.lists(SCALARS | st.lists(SCALARS, max_size=1), max_size=5), st.integers(0, 60), st.sampled_from(["", *',]"x'])
)
def test_a_long_line_is_parsed_as_a_short_one(items, at, damage):
    line = json.dumps({"a": items, "b": {"c": 1}})
    line = line[:at] + damage + line[at:]
    assert parsed(line + " " * (1 << 18)) == parsed(line)


def test_a_long_json_list_takes_no_object_for_each_item(convert):
    items = list(range(10)) * 20_000
    line = json.dumps({"a": items})
    tracemalloc.start()
    json_values.column([json_values.fields(line.encode(), ())["a"]])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * len(items)
    result = convert(f'{{"a": [7]}}\n{line}\nbroken\n{{"a": null}}\n', "in.jsonl", max_bad=1)
    assert result.columns["a"] == [[7], items, None]
