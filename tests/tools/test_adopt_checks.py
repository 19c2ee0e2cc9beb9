"""The named checks of `adopt`."""

import pytest

import shardsmith
from helpers import frame, write_files

RECORD = frame(b"\n\x0c\n\n\n\x01x\x12\x05\x1a\x03\n\x01\x07")  # an Example with x = 7


def test_a_file_that_has_lost_most_of_its_records(tmp_path):
    raw = write_files(tmp_path / "raw", {"a.tfrecord": RECORD * 2, "b.tfrecord": RECORD * 5})
    shardsmith.adopt(raw, tmp_path / "out")
    write_files(raw, {"a.tfrecord": RECORD, "b.tfrecord": RECORD * 2})
    with pytest.raises(shardsmith.DataError, match=r"^\S*b.tfrecord had 5 records .* now has 2.*shrunk-input.$"):
        shardsmith.adopt(raw, tmp_path / "out")
    assert shardsmith.adopt(raw, tmp_path / "out", allow=["shrunk-input"]).records == {"train": 3}


def test_a_series_that_lacks_a_file(tmp_path):
    raw = write_files(tmp_path / "raw", {"a.tfrecord-00001-of-00002": RECORD})
    with pytest.raises(shardsmith.DataError, match=r"Only 1 of the files .*--allow missing-shards"):
        shardsmith.adopt(raw, tmp_path / "out")
