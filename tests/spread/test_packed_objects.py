"""Packed datasets in an object store."""

import pytest

import shardsmith
from benchmarks import click_log
from shardsmith import reader


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_packed_dataset_is_written_and_read_by_column(bucket, tmp_path, compression):
    source = shardsmith.Table(click_log.write(tmp_path / "log.csv", 10_000), label=click_log.LABEL)
    options = {"layout": "packed", "compression": compression, "workers": 1}
    expected = reader.open(shardsmith.convert(source, tmp_path / "local", **options).path).read()
    data = reader.open(shardsmith.convert(source, f"{bucket.url}/out", **options).path)

    def fetched(names):
        bucket.order()
        assert data.read(features=names).equals(expected.select(names))
        return [size for method, path, size in bucket.order() if method == "GET" and "/shards/" in path]

    whole, apart, close = fetched(expected.column_names), fetched(["I1", "C20"]), fetched(["I1", "I3", "I4"])
    if not compression:
        assert (len(whole), len(apart), len(close)) == (1, 14, 7)  # of seven blocks
        assert sum(apart) < 0.1 * sum(whole)
    cached = reader.Loader(f"{bucket.url}/out", features=["I1"], fill=0, cache_dir=tmp_path / "cache")
    assert sum(int(label.sum()) for _, label in cached) == sum(expected[click_log.LABEL].to_pylist())
