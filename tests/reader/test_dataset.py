import pandas as pd
import pytest

import shardsmith
from shardsmith import reader


def test_a_record_by_number_is_that_row_of_the_source(numbered):
    data = reader.open(numbered)
    for number in (0, 29_999, *range(1, 30_000, 997)):
        assert data.record(number) == {"id": number, "word": f"w{number % 97}", "label": number % 2}
    assert data.record(-2)["id"] == 29_998
    for wrong in (30_000, -30_001, "train"):
        with pytest.raises(shardsmith.UsageError, match="from -30000 to 29999"):
            data.record(wrong)


def test_a_lone_name_and_a_wrong_version_are_taken_as_the_loader_takes_them(numbered):
    assert list(reader.open(numbered).to_pandas(features="word")) == ["word"]
    with pytest.raises(shardsmith.UsageError, match="version must be a whole number"):
        reader.open(numbered, version="1")


def test_a_dataframe_comes_back_with_its_gaps_digits_and_names(convert):
    rows = pd.DataFrame(
        {
            "big": pd.array([2**62 + 1, None, 3], "Int64"),
            "unsigned": pd.array([2**64 - 1, 1, None], "UInt64"),
            "flag": pd.array([True, None, False], "boolean"),
            "whole": [1, 2, 3],
            "time": pd.to_datetime(["2024-03-01", None, "1999-12-31"]).as_unit("us"),
            "city": ["Oslo", None, "Oslo"],
            "y": ["b", "a", "b"],
        }
    )
    data = convert(rows, label="y", vocab="city", workers=1).data
    found = data.to_pandas()
    pd.testing.assert_frame_equal(found.iloc[:, :5], rows.iloc[:, :5])
    assert (list(found.y), list(found.y.cat.codes)) == (["b", "a", "b"], data.read()["y"].to_pylist())
    assert (list(found.city.isna()), found.city[0]) == ([False, True, False], "Oslo")
    assert list(data.to_pandas(features=["y", "big"])) == ["y", "big"]
