"""A moving split, `since` and `source`, with the logs and the dataset in an object store."""

import shardsmith
from shardsmith import reader


def test_nights_in_a_bucket(bucket):
    source, out = shardsmith.Table(f"{bucket.url}/logs/*/*.csv"), f"{bucket.url}/out"
    for days in ([1, 2, 3], [4]):
        bucket.put({f"logs/a/{day}.csv": f"x,t\n1,{day}9\n2,{day}0\n3,{day}5\n" for day in days})
        shardsmith.convert(source, out, split_by="t", split_last={"val": 15}, workers=1)
    new = reader.open(out).select(since=1).read(features=["t", "source"])
    assert new.to_pydict() == {"t": [29, 25, 30], "source": ["a/2.csv", "a/2.csv", "a/3.csv"]}
