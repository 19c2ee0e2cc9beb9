"""The examples on a user's own dataset."""

import sys

import made_up
import pytest

import shardsmith
from helpers import write_files
from shardsmith import reader


def test_clicks_is_scored_on_the_split_that_is_held_out(tmp_path):
    import clicks

    clicks.keras.utils.set_random_seed(0)
    rows = {"test.csv": "x,y\n" + "0,1\n1,0\n", "train.csv": "x,y\n" + "0,0\n1,1\n" * 200}
    sources = [f"{path.stem}={path}" for path in write_files(tmp_path / "raw", rows).iterdir()]
    path = shardsmith.convert(shardsmith.Table(sources, label="y"), tmp_path / "out", workers=1).path
    assert clicks.train(path, batch_size=8, epochs=1) == 0


def test_a_wrong_dataset_gives_no_traceback(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["clicks.py", str(tmp_path)])
    with pytest.raises(SystemExit, match="is not a published dataset"), made_up.dataset(None) as path:
        reader.open(path)
