"""Filters, folds and weights do what a user of pandas expects of them."""

import datetime

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest

from shardsmith import UsageError, reader

PRICE, DAY = pc.field("price"), pc.field("day")


@pytest.fixture
def frame():
    number = np.arange(6000)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(number, "h")
    columns = {"price": number // 3 / 100, "day": days, "k": number % 10 // 9, "site": [f"s{i % 7}" for i in number]}
    return pd.DataFrame(columns | {"y": np.where(number % 4, "no", "yes")})


@pytest.mark.parametrize("layout", ["rows", "packed"])
def test_constants_take_the_type_of_their_feature(convert, frame, layout):
    data = convert(frame.to_csv(index=False), layout=layout)
    assert data.types["price"] == "float32"
    noon = datetime.datetime(2024, 2, 1, 14, tzinfo=datetime.timezone(datetime.timedelta(hours=2)))
    for expression, expected in (
        (PRICE == 19.99, frame.price == 19.99),
        (np.float32(0.01) == PRICE, frame.price == 0.01),
        ((PRICE >= 0.7) & (pc.scalar(1.1) >= PRICE), frame.price.between(0.7, 1.1)),
        ((PRICE != 0.1) & PRICE.isin([0.1, 0.2]) & (pc.field("k") < 0.1), (frame.price == 0.2) & (frame.k < 0.1)),
        ((PRICE < 1e300) & (PRICE < 1e-300), frame.price == 0),
        (DAY >= "2024-02-01", frame.day >= "2024-02-01"),
        (DAY < "2024-02-01T14:00:00+02:00", frame.day < "2024-02-01 12:00"),
        (noon == DAY, frame.day == "2024-02-01 12:00"),
    ):
        found = data.data.select().where(expression).read(record_number=True)["record_number"]
        assert found.to_pylist() == np.flatnonzero(expected).tolist() != [], expression
    with pytest.raises(UsageError, match='"day" holds times, but "yesterday" is not one'):
        data.data.select().where(DAY > "yesterday")


def test_a_name_that_no_row_can_have_gets_a_warning(convert, frame, caplog):
    rows = convert(frame, label="y", vocab="site").data.select()
    assert len(rows.where((pc.field("y") == "yes") & (pc.field("site") > "r"))) == 1500
    assert "where:" not in caplog.text
    assert len(rows.where((pc.field("y") == "yse") | (pc.field("site") == "s9"))) == 0
    assert '"y" has no class "yse". Did you mean "yes"?' in caplog.text
    assert '"site" lacks "s9" in its vocabulary' in caplog.text


def test_folds_can_be_stratified_by_another_feature(convert, frame):
    rows = convert(frame, label="y").data.select()
    assert [val.read()["k"].to_numpy().sum() for _, val in rows.folds(5, stratify="k")] == [120] * 5


def test_weights_may_name_a_class_that_the_selection_lacks(convert, frame):
    rows = convert(frame, label="k").data.select().where(pc.field("k") == 0)
    assert len(rows.balance({0: 0.5, 1: 2})) == 2700
    assert set(next(iter(reader.Loader(rows, weight={0: 3, 1: 2})))[2]) == {3}
    with pytest.raises(UsageError, match="has no class 2"):
        rows.balance({2: 1})
