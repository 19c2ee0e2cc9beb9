import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardsmith import reader
from shardsmith.reader.order import EpochOrder
from shardsmith.reader.sampler import Sampler


@given(st.lists(st.integers(2, 9), min_size=1, max_size=8), st.integers(1, 3), st.integers(1, 300), st.booleans())
def test_an_epoch_has_each_row_once_for_each_of_its_samples(counts, repeats, window, has_buckets):
    records, total = np.array(counts), sum(counts)
    order = EpochOrder(records * repeats, 10 * records, 3, window, True, 5, False, 0, 1)
    sampler = Sampler(order, repeats, {"x": (2, 5)} if has_buckets else {}, {"x": np.arange(total) % 6})
    steps = [sampler.rows(2, step).tolist() for step in range(order.steps)]
    assert sorted(row for rows in steps for row in rows) == sorted([*range(total)] * repeats)
    assert [sampler.rows(2, step).tolist() for step in reversed(range(order.steps))] == steps[::-1]


@pytest.mark.parametrize("kind", ["table", "tokens", "sparse", "pairs", "frames"])
def test_the_stream_delivers_the_rows_that_the_sampler_names(kinds, kind):
    views = {"frames": reader.Clip(2, 8, clips=2)} if kind == "frames" else {}
    loader = reader.Loader(kinds / kind, batch_size=3, views=views, seed=3, rank=1, world_size=2, fill=0)
    labels = reader.open(kinds / kind).read()["label"].to_numpy()  # which differ from row to row
    named = [labels[loader._stream.sampler.rows(4, step)].tolist() for step in range(len(loader))]
    assert [label.tolist() for _, label in loader.epoch(4)] == named
