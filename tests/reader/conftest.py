import pytest

import shardsmith
from helpers import numbered_csv


@pytest.fixture(scope="session")
def numbered(tmp_path_factory):
    """30,000 records in several shards and blocks, whose `id` is their place in the source."""
    folder = tmp_path_factory.mktemp("numbered")
    source = shardsmith.Table(numbered_csv(folder / "in.csv", 30_000), label="label")
    return shardsmith.convert(source, folder / "out", shard_size="600kB").path
