"""`--type ts=timestamp[s]` and its relatives, compared with pandas."""

import numpy as np
import pandas as pd
import pytest

import shardsmith
from shardsmith import reader

SECONDS = [0, 964_982_703, 1_709_251_200, -86_400]


@pytest.mark.parametrize(("unit", "factor"), [("s", 1), ("ms", 10**3), ("us", 10**6), ("ns", 10**9)])
@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet", "frame", "text", "arrays"])
def test_every_unit_and_form(tmp_path, build, form, unit, factor):
    frame, path = pd.DataFrame({"ts": [each * factor for each in SECONDS], "y": 1}), tmp_path / f"in.{form}"
    frame.to_parquet(path) if form == "parquet" else frame.to_csv(path, index=False)
    if form == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    given = {"frame": frame, "text": frame.astype({"ts": str}), "arrays": {"ts": frame["ts"].to_numpy()}}.get(
        form, path
    )
    kind = shardsmith.Arrays if form == "arrays" else shardsmith.Table
    done = build(kind(given, types={"ts": f"timestamp[{unit}]"}))
    assert done.columns["ts"] == list(pd.to_datetime(SECONDS, unit="s"))


def test_fractions_dates_gaps_and_lists(convert):
    text = "ts,past\n1709251200.25,1|2\n,7\n2024-03-02 10:00,1709251200\n1.7092512e9,3.5|2024-01-01\n"
    done = convert(text, types={"ts": "timestamp[s]", "past": "timestamp[s]"}, multi={"past": "|"})
    times = ["2024-03-01 00:00:00.250000", "None", "2024-03-02 10:00:00", "2024-03-01 00:00:00"]
    assert list(map(str, done.columns["ts"])) == times
    assert list(map(str, done.columns["past"][3])) == ["1970-01-01 00:00:03.500000", "2024-01-01 00:00:00"]


@pytest.mark.parametrize(
    ("kind", "cell", "remedy"),
    [("timestamp[s]", "1709251200000", r"timestamp\[ms\]"), ("timestamp", "1709251200", r"timestamp\[s\]")],
)
def test_the_error_names_the_right_unit(convert, kind, cell, remedy):
    with pytest.raises(shardsmith.DataError, match=remedy):
        convert(f"ts,y\n{cell},1\n", types={"ts": kind})


def test_the_preprocessor_reads_them_too(tmp_path, convert):
    done = convert("ts,y\n1709251200,1\n1709251260,0\n", types={"ts": "timestamp[s]"}, label="y")
    loader = reader.Loader(done.path, shuffle=False)
    [(expected, _)] = loader
    shardsmith.Preprocessor(loader).save(tmp_path / "saved")
    prepare = shardsmith.Preprocessor.load(tmp_path / "saved")
    for values in ([1709251200, 1709251260], ["1709251200", "1709251260"], pd.to_datetime(expected["ts"], unit="us")):
        np.testing.assert_array_equal(prepare(pd.DataFrame({"ts": values}))["ts"], expected["ts"])
    assert prepare({"ts": 1709251200})["ts"].tolist() == expected["ts"][:1].tolist()
