import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardsmith import DataError, UsageError

DAY = dt.datetime(2024, 3, 1)


@pytest.fixture
def parquet(tmp_path):
    def write(table, **options):
        pq.write_table(pa.table(table), tmp_path / "data", **options)
        return tmp_path / "data"

    return write


@pytest.mark.parametrize(
    ("array", "kind", "stored"),
    [
        (pa.array([1, None], pa.int8()), "int64", [1, None]),
        (pa.array([None, None], pa.int32()), "int64", [None, None]),
        (pa.array([1], pa.uint64()), "uint64", [1]),
        (pa.array([0.5, 2.0]), "float32", [0.5, 2]),
        (pa.array([0.1, 1e300]), "float64", [0.1, 1e300]),
        (pa.array([2.0**100], pa.float32()), "float32", [2.0**100]),
        (pa.array(np.array([0.5], np.float16)), "float32", [0.5]),
        (pa.array(["12", "", None], pa.large_string()), "text", ["12", "", None]),
        (pa.array(["a", None, "a"]).dictionary_encode(), "text", ["a", None, "a"]),
        (pa.array([b"\xff\0"], pa.binary(2)), "bytes", [b"\xff\0"]),
        (pa.array([Decimal("1.25"), None]), "float32", [1.25, None]),
        (pa.array([DAY.date()]), "timestamp", [DAY]),
        (pa.array([DAY], pa.timestamp("ns", "Asia/Tokyo")), "timestamp", [DAY]),
        (pa.array([dt.timedelta(seconds=2)]), "int64", [2_000_000]),
        (pa.array([dt.time(1, 2)]), "text", ["01:02:00"]),
        (pa.array([[1, 2], [3, 4]], pa.list_(pa.int16(), 2)), "list of int64", [[1, 2], [3, 4]]),
        (pa.array([["a"], None, []], pa.large_list(pa.large_string())), "list of text", [["a"], None, []]),
    ],
    ids=lambda value: str(value.type) if isinstance(value, pa.Array) else "",
)
def test_parquet_types(convert, parquet, array, kind, stored):
    result = convert(parquet({"x": array}))
    assert (result.types["x"], result.columns["x"]) == (kind, stored)


def test_row_groups_are_shared_out_and_rows_keep_their_numbers(convert, parquet):
    labels = [None if i == 25_000 else i % 2 for i in range(30_000)]
    result = convert(
        parquet({"s": [{"id": i} for i in range(30_000)], "y": labels}, row_group_size=1000),
        label="y",
        shard_size="200kB",
        max_bad=1,
    )
    assert result.summary.tasks_run > 3
    assert result.columns["s.id"] == [i for i in range(30_000) if i != 25_000]
    assert [reject[:2] for reject in result.rejects] == [(25_001, "y")]


def test_a_declared_type_converts_or_rejects(convert, parquet):
    path = parquet({"a": [1.0, 2.5], "b": [7, -999], "c": ["3", "4"], "d": [5, 6]})
    result = convert(path, types={"a": "int64", "c": "int64", "d": "text"}, max_bad=1, null="7")
    assert result.columns == {"a": [1], "b": [None], "c": [3], "d": ["5"]}
    assert result.rejects == [(2, "a", "2.5")]


def test_lost_nanoseconds_are_reported(convert, parquet):
    assert "truncated to microseconds" in convert(parquet({"t": pa.array([1500], pa.timestamp("ns"))})).notes


def test_a_column_without_a_form_is_named(convert, parquet):
    path = parquet({"a": [1], "deep": [[[1]]]})
    with pytest.raises(DataError, match='--exclude "deep"'):
        convert(path)
    assert convert(path, exclude="deep").columns == {"a": [1]}


def test_a_cut_parquet_file_is_named(convert, parquet):
    with pytest.raises(DataError, match=r"in.parquet is not a valid Parquet file"):
        convert(parquet({"a": range(100)}).read_bytes()[:-30], "in.parquet")


def test_dataframe(convert):
    frame = pd.DataFrame(
        {
            "n": pd.array([1, None], "Int64"),
            "x": [0.5, np.nan],
            "c": pd.Categorical(["b", "a"]),
            "mixed": [1, "two"],
            "big": [2**70, 1],
            "v": [np.array([1.0, 2.0]), None],
            7: [True, False],
        },
        index=pd.DatetimeIndex([DAY, DAY], name="day"),
    )
    before = frame.copy()
    assert convert(frame, label="c").columns == {
        "day": [DAY, DAY],
        "n": [1, None],
        "x": [0.5, None],
        "c": [1, 0],
        "mixed": ["1", "two"],
        "big": [str(2**70), "1"],
        "v": [[1, 2], None],
        "7": [True, False],
    }
    pd.testing.assert_frame_equal(frame, before)


def test_every_format_gives_the_same_shards(convert, tmp_path):
    frame = pd.DataFrame({"n": range(5000), "x": np.arange(5000) / 8, "y": ["cat", "dog"] * 2500}).iloc[::-1]
    frame.to_csv(tmp_path / "t.tsv.gz", sep="\t", index=False)
    frame.sample(frac=1).sort_values("n", ascending=False).to_parquet(tmp_path / "t.parquet")
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    results = [convert(source, label="y", split="train=0.8,val=0.2") for source in (frame, *tmp_path.glob("t.*"))]
    assert len({tuple(path.rpartition("/")[2] for path in result.data.files()) for result in results}) == 1
    assert len(results) == 4


def test_a_named_index_is_kept(convert, tmp_path):
    frame = pd.DataFrame({"a": [1, 2, 3]}, index=pd.RangeIndex(2020, 2026, 2, name="year"))
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=2)
    assert (
        convert(tmp_path / "t.parquet").columns
        == convert(frame).columns
        == {"a": [1, 2, 3], "year": [2020, 2022, 2024]}
    )
    assert convert(frame.rename_axis("a")).columns == {"a": [1, 2, 3], "a_2": [2020, 2022, 2024]}
    assert convert(frame.set_index("a", drop=False)).columns == {"a": [1, 2, 3]}


@pytest.mark.parametrize(
    ("values", "stored"),
    [
        ([DAY.date(), DAY.replace(hour=12)], [DAY, DAY.replace(hour=12)]),
        ([DAY, 45292], ["2024-03-01 00:00:00", "45292"]),
        ([True, 1.0], ["True", "1.0"]),
        ([1, 2.5], [1, 2.5]),
    ],
)
def test_objects_of_several_types_are_not_forced_into_one(convert, values, stored):
    assert convert(pd.DataFrame({"x": pd.Series(values, dtype=object)})).columns["x"] == stored


def test_text_that_utf8_cannot_hold_is_a_reject(convert):
    result = convert(pd.DataFrame({"x": pd.Series(["a", "\ud83d"], dtype=object)}), max_bad=1)
    assert (result.columns, result.summary.rejected) == ({"x": ["a"]}, 1)


def test_a_time_past_the_range_of_microseconds_is_a_reject(convert, parquet):
    result = convert(parquet({"t": pa.array([1] * 200 + [2**63 - 1], pa.timestamp("ms"))}), max_bad=1)
    assert result.columns["t"] == [dt.datetime(1970, 1, 1, microsecond=1000)] * 200
    assert [reject[:2] for reject in result.rejects] == [(201, "t")]


def test_a_dataframe_needs_a_column_and_is_no_option(convert):
    with pytest.raises(UsageError, match="no column is left"):
        convert(pd.DataFrame(index=range(3)))
    with pytest.raises(UsageError, match='no option "frame"'):
        convert("a\n1\n", frame="x")
