"""`batches(keep=)` passes columns of new input through."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardsmith
from shardsmith import reader


def streamed(prepare, source, size=7, **options):
    batches = list(prepare.batches(source, size, **options))
    return tuple({name: np.concatenate([b[i][name] for b in batches]) for name in batches[0][i]} for i in range(2))


@pytest.fixture
def events(tmp_path):
    frame = pd.DataFrame({"event_id": [f"{i:05d}" for i in range(60)], "x": np.arange(60.0), "y": [0, 1] * 30})
    frame.to_csv(tmp_path / "events.csv", index=False)
    return frame


def of_table(tmp_path, **options):
    shardsmith.convert(shardsmith.Table(tmp_path / "events.csv", label="y", **options), tmp_path / "out")
    return shardsmith.Preprocessor(reader.Loader(tmp_path / "out", "train", features=["x"]))


@pytest.mark.parametrize("options", [{}, {"exclude": ["event_id"]}, {"exclude": ["*_id"]}])
def test_ids_come_as_they_are_written(tmp_path, events, options):
    features, origin = streamed(of_table(tmp_path, **options), tmp_path / "events.csv", keep=["event_id", "Y"])
    assert origin["event_id"].tolist() == events.event_id.tolist()
    assert origin["Y"].tolist() == ["0", "1"] * 30
    assert features["x"].tolist() == events.x.tolist()


def test_typed_ids_stay_exact_beside_missing_ones(tmp_path, events):
    prepare, ids = of_table(tmp_path, exclude=["event_id"]), [[2**62 + 1, 2**62 + 3], [None, 2**62 + 5]]
    for day, own in enumerate(ids):
        (folder := tmp_path / "new" / f"day={day}").mkdir(parents=True)
        pq.write_table(pa.table({"event_id": own, "x": [1.0, 2.0]}), folder / "part.parquet")
    _, origin = streamed(prepare, tmp_path / "new", keep="event_id")
    assert origin["event_id"].tolist() == ids[0] + ids[1]


def without_odd_rows(rows):
    return rows.filter(rows["x"].to_numpy() % 2 == 0)


def test_ids_follow_the_rows_that_a_function_keeps(tmp_path, events):
    options = {"function": without_odd_rows, "function_version": "1"}
    shardsmith.convert(shardsmith.Table(tmp_path / "events.csv", label="y", **options), tmp_path / "out", workers=1)
    prepare = shardsmith.Preprocessor(reader.Loader(tmp_path / "out", "train", features=["x"]), **options)
    features, origin = streamed(prepare, tmp_path / "events.csv", keep=["event_id"])
    assert origin["event_id"].tolist() == events.event_id[::2].tolist()
    assert features["x"].tolist() == events.x[::2].tolist()


def test_a_column_that_is_not_there_is_named(tmp_path, events):
    with pytest.raises(shardsmith.DataError, match=r'events\.csv has no column "id" to keep.*event_id'):
        streamed(of_table(tmp_path), tmp_path / "events.csv", keep=["id"])
