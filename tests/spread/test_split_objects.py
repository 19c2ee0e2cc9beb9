"""Splits from names, where the inputs and the dataset are in an object store."""

import shardsmith
from shardsmith import Table


def test_a_test_file_and_a_later_folder(bucket):
    bucket.put({"raw/train.csv": "x\n1\n2\n", "raw/test.csv": "x\n3\n"})
    source, out = Table(f"{bucket.url}/raw"), f"{bucket.url}/out"
    assert shardsmith.convert(source, out, workers=1).records == {"train": 2, "test": 1}
    bucket.put({"raw/val/0.csv": "x\n4\n"})
    assert shardsmith.convert(source, out, workers=1).records == {"train": 2, "test": 1, "val": 1}
