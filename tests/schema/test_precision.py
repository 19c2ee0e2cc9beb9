"""float32 is chosen only where its rounding error is below a thousandth of the standard deviation."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardsmith
from helpers import write_files
from shardsmith import DataError, Table, reader
from shardsmith.parsing import cells
from shardsmith.parsing.spread import Spread
from table_formats import FORMATS, give_old_rules, written

DAYS = [2460000.5 + hour / 24 for hour in range(48)]


@given(st.lists(st.lists(st.none() | st.floats(-1e9, 1e9) | st.sampled_from([np.nan, np.inf])), min_size=1))
def test_the_spreads_of_any_parts_merge_into_that_of_the_whole(parts):
    whole = Spread()
    for part in parts:
        whole = whole.merge(Spread.of(cells.of_array(pa.array(part, pa.float64()))))
    values = np.array([value for part in parts for value in part], float)
    values = values[np.isfinite(values)]
    assert (whole.size, whole.nonzero) == (len(values), np.count_nonzero(values))
    assert whole.float32_error == np.abs(values - values.astype(np.float32)).max(initial=0)
    if len(values):
        assert (whole.mean, whole.std) == pytest.approx((values.mean(), values.std()), abs=1e-5)


@pytest.mark.parametrize("form", FORMATS)
def test_every_format(tmp_path, build, form):
    random = np.random.default_rng(0)
    rows = [
        {"day": day, "price": round(random.uniform(1, 900), 2), "lat": random.normal(52.52, 1e-4), "z": random.normal()}
        for day in DAYS
    ]
    result = build(Table(written(form, rows, tmp_path), label="day"))
    assert result.types == {"day": "float64", "price": "float32", "lat": "float64", "z": "float32"}
    assert result.columns["day"] == DAYS


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([19.99] * 3, "float32"),
        ([0.1], "float32"),
        ([2460000.5, 2460001.5], "float32"),
        ([2460000.2] * 3, "float64"),
        ([1000.1, 1000.2], "float32"),
        ([10000.1, 10000.2], "float64"),
    ],
)
def test_constants_exact_values_and_both_sides_of_the_limit(convert, values, kind):
    assert convert(pd.DataFrame({"x": values})).types == {"x": kind}


def test_lists_and_side_tables(tmp_path, build):
    side = written("csv", [{"id": i, "day": day} for i, day in enumerate(DAYS)], tmp_path)
    result = build(Table([{"id": i, "days": DAYS[i : i + 2]} for i in range(3)], join=f"{side}=id"))
    assert (result.columns["day"], result.columns["days"][0]) == (DAYS[:3], DAYS[:2])


@pytest.mark.parametrize("shard_size", ["100KB", "100MB"])
def test_all_rows_decide_and_not_the_first_or_one_task(tmp_path, build, shard_size):
    rising = 1000.1 + np.arange(60_000) * 1e-5  # each part alone has too small a spread
    late = np.append(np.full(59_999, 2460000.5), 2460000.6)  # and this is exact until the end
    pd.DataFrame({"rising": rising, "late": late}).to_csv(tmp_path / "t.csv", index=False)
    result = build(Table(tmp_path / "t.csv"), shard_size=shard_size, workers=1)
    assert result.types == {"rising": "float32", "late": "float64"}


def test_a_later_night_that_outgrows_float32(tmp_path):
    def night(out="out", types=(), **options):
        shardsmith.convert(Table(tmp_path / "d", types=dict(types)), tmp_path / out, **options)
        return reader.open(tmp_path / out).read()["day"].to_pylist()

    write_files(tmp_path, {"d/1.csv": "day\n2460000.5\n2460001.5\n"})
    assert night() == night("old")
    give_old_rules(tmp_path / "old")
    write_files(tmp_path, {"d/2.csv": "day\n2460002.6\n"})
    with pytest.raises(DataError, match=r"--type day=float64 --rebuild.*--allow lost-digits"):
        night()
    assert night("old")[-1] == night("new", schema_from=tmp_path / "out")[-1] == 2460002.5
    assert night(types={"day": "float64"}, rebuild=True)[-1] == 2460002.6


def test_digits_that_float64_or_microseconds_lose(convert):
    with pytest.raises(DataError, match=r"even float64.*lost-digits"):
        convert("t\n1700000000.00000011\n1700000000.00000052\n")
    latencies = pa.table({"wait": pa.array([150, 900, 2300], pa.duration("ns"))})
    for source in (latencies, latencies.to_pandas()):
        with pytest.raises(DataError, match=r"durations.*lost-digits"):
            convert(source)
    assert convert(pa.table({"wait": pa.array([150, 10**9], pa.duration("ns"))})).columns == {"wait": [0, 10**6]}
