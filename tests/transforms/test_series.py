"""`--lags`, splits by time, `Standardize` and a user's function."""

import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardsmith
from helpers import write_files
from shardsmith import DataError, Table, UsageError, reader


@settings(max_examples=15)
@given(st.integers(1, 20), st.integers(1, 4), st.integers(0, 99))
def test_lags_agree_with_pandas_across_files_and_gaps(build, tmp_path, count, horizon, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"t": range(3000), "shop": random.choice(["a", "b", "c"], 3000), "sales": random.integers(0, 99, 3000) / 4}
    )
    frame["price"] = np.where(random.random(3000) < 0.01, np.nan, frame["sales"] * 2)
    for part in range(2):
        frame[1500 * part :][:1500].to_csv(tmp_path / f"{part}.csv", index=False)
    source = Table(
        f"{tmp_path}/*.csv", label="sales", lags={"sales": count, "price": 1}, horizon=horizon, series="shop", time="t"
    )
    result = build(source, shard_size="70kB")
    shifted = {
        name: np.c_[tuple(frame.groupby("shop")[name].shift(k) for k in range(count + horizon - 1, 0, -1))]
        for name in ("sales", "price")
    }
    is_whole = ~np.isnan(shifted["price"]).any(axis=1)
    assert (result.columns["t"], result.summary.skipped) == (np.flatnonzero(is_whole).tolist(), (~is_whole).sum())
    assert result.columns["sales_lags"] == shifted["sales"][is_whole, :count].tolist()
    assert result.columns["price_lags"] == shifted["price"][is_whole, count - 1 : count].tolist()
    assert result.data.features["price"].role == "meta"


DAYS = "day,v\n" + "".join(f"2024-01-{day:02d},{day}\n" for day in range(1, 11))


def test_a_split_by_time_gives_train_nothing_from_later(convert):
    result = convert(
        DAYS, label="v", lags="v=2", split_by="day", split_from={"test": "2024-01-09", "val": "2024-01-06"}
    )
    found = {split: result.data.read(split).to_pydict() for split in result.data.splits}
    assert {split: each["v"] for split, each in found.items()} == {
        "train": [3, 4, 5],
        "val": [6, 7, 8],
        "test": [9, 10],
    }
    assert found["val"]["v_lags"][0] == [4, 5]
    with pytest.raises(UsageError, match="Split by time"):
        convert(DAYS, lags="v=2", split="train=0.5,val=0.5")


@pytest.mark.parametrize("bad", ["2024-01-05,", "2024-01-05,5,5", ","])
def test_no_window_spans_a_reject(convert, bad):
    result = convert(DAYS.replace("2024-01-05,5", bad), label="v", lags="v=2", max_bad=1)
    assert result.columns["v_lags"] == [[1, 2], [2, 3], [6, 7], [7, 8], [8, 9]]


def test_rows_out_of_order_are_refused(convert):
    with pytest.raises(DataError, match=r'in.csv:7: "day" is "2024-01-02.*sort the rows.*--series'):
        convert(DAYS.replace("01-06", "01-02"), lags="v=2")
    with pytest.raises(UsageError, match='--lags: "day" is timestamp'):
        convert(DAYS, lags="day=2")


def test_standardize_uses_train_alone(build, tmp_path):
    write_files(tmp_path, {"a.csv": "x,same\n1,5\n3,5\n", "b.csv": "x,same\n102,5\n,5\ninf,7\n"})
    path = build(Table({"train": tmp_path / "a.csv", "val": tmp_path / "b.csv"})).path
    [batch] = reader.Loader(path, "val", views={"x": reader.Standardize(mask=True), "same": reader.Standardize()})
    assert {name: each.tolist() for name, each in batch.items()} == {
        "x": [100, 0, 0],
        "x_mask": [True, False, False],
        "same": [0, 0, 2],
    }


def test_a_function_adds_columns_and_drops_rows(tmp_path):
    def derive(batch):
        batch = batch.filter(pc.greater(batch["n"], 0))
        return (
            batch.append_column("host", pc.utf8_lower(batch["url"]))
            .append_column("twice", pc.multiply(batch["n"], 2))
            .drop_columns("url")
        )

    write_files(tmp_path, {"in.csv": "n,url,y\n" + "0,A,p\n1,B,q\n2,b,p\n" * 3000})

    def run(function, version, **options):
        source = Table(tmp_path / "in.csv", label="y", vocab="host", function=function, function_version=version)
        return shardsmith.convert(source, tmp_path / "out", shard_size="70kB", **options)

    assert (run(derive, "1", workers=2).skipped, run(derive, "1").tasks_run) == (3000, 0)
    data = reader.open(tmp_path / "out")
    assert data.read().slice(0, 2).to_pydict() == {"n": [1, 2], "y": [1, 0], "host": [2, 2], "twice": [2, 4]}
    with pytest.raises(UsageError, match="function_version was 1 and is now 2"):
        run(derive, "2")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda batch: batch if not len(batch) else 1 / 0, "in.csv: the function failed with ZeroDivisionError"),
        (lambda batch: None, "must return a pyarrow"),
        (lambda batch: batch.drop_columns("y"), "drops the label"),
        (lambda batch: pa.concat_batches([batch, batch]), "must not add rows"),
        (lambda batch: batch.set_column(1, "y", pc.utf8_upper(batch["y"])), "which is not a class"),
        (
            lambda batch: batch.append_column(
                "z", pa.array([0.5] * len(batch), pa.float64() if len(batch) else pa.int64())
            ),
            "has type double",
        ),
    ],
)
def test_a_function_that_goes_wrong_is_named(convert, function, message):
    with pytest.raises(shardsmith.Error, match=message):
        convert("n,y\n1,a\n", label="y", function=function, function_version="1")


def test_a_function_that_workers_cannot_get_is_named(convert):
    lock = threading.Lock()
    with pytest.raises(shardsmith.Error, match=r"could not be sent to a worker.*lock"):
        convert("n\n1\n", function=lambda batch: lock and batch, function_version="1", stall_timeout=60)


def test_a_function_keeps_a_column_and_a_label_that_is_a_number(convert):
    with pytest.raises(UsageError, match="drops every column"):
        convert("a\n1\n", function=lambda batch: batch.select([]), function_version="1")
    with pytest.raises(DataError, match="missing or NaN"):
        convert("y\n-1.5\n", label="y", function=lambda b: pa.table({"y": pc.ln(b["y"])}), function_version="1")


def test_a_function_may_return_a_dictionary_column(build):
    def encode(batch):
        return batch.append_column("copy", batch["word"].dictionary_encode())

    source = Table([{"word": "a"}, {"word": None}, {"word": "b"}], function=encode, function_version="1")
    assert build(source).columns["copy"] == ["a", None, "b"]
