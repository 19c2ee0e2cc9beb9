"""A run goes on with another number of ranks, and every sample of the epoch still comes once."""

import json
from collections import Counter

import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from selecting import steps
from shardsmith import UsageError, reader

SELECTIONS = {
    "whole": lambda rows: rows,
    "where": lambda rows: rows.where(pc.field("site") != "a"),
    "balance": lambda rows: rows.balance({"ant": 0.2, "cow": 2.5}),
    "groups": lambda rows: rows.groups(["user", "day"], size=2),
    "mix": lambda rows: reader.mix([rows.where(pc.field("day") == 3), rows.balance()], [2, 1], samples=4000),
}


def ranks(rows, world_size, global_batch=120, **options):
    options = {"features": ["id"], "shuffle_bytes": "150kB", "batch_size": global_batch // world_size} | options
    return [reader.Loader(rows, rank=rank, world_size=world_size, **options) for rank in range(world_size)]


def seen(loaders, epoch, start=0, stop=None):
    own = [steps(loader, epoch, start) for loader in loaders]
    assert {len(each) + start for each in own} == {len(loaders[0])}
    return Counter(each for found in own for step in found[: stop and stop - start] for each in step)


@pytest.mark.parametrize("name", SELECTIONS)
@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([1, 2, 3, 4]), min_size=2, max_size=4), st.booleans(), st.data())
def test_each_sample_comes_once_through_any_changes_of_ranks(table, name, sizes, shuffle, data):
    rows = SELECTIONS[name](table.select())
    loaders = ranks(rows, sizes[0], shuffle=shuffle)
    count, expected, found, start = len(loaders[0]), seen(loaders, 1), Counter(), 0
    for size in sizes[1:]:
        stop = data.draw(st.integers(max(start, 1), count - 1))
        found += seen(loaders, 1, start, stop) if stop > start else Counter()
        state = json.loads(json.dumps(loaders[-1].state(count + stop)))
        loaders, start = ranks(rows, size, shuffle=shuffle), stop
        assert {loader.resume(state) for loader in loaders} == {count + stop}
    assert found + seen(loaders, 1, start) == expected
    usual = ranks(rows, sizes[-1], shuffle=shuffle)[0]
    assert (steps(loaders[0], 2), loaders[0].state(2 * count)) == (steps(usual, 2), usual.state(2 * count))


def test_a_state_from_in_between_resumes_to_the_same_batches(table):
    first, second = (ranks(table.select(), 3)[1] for _ in range(2))
    first.resume(ranks(table.select(), 2)[0].state(10))
    assert second.resume(first.state(25)) == 25
    assert steps(second, 0, 25) == steps(first, 0, 10)[15:]
    with pytest.raises(UsageError, match="resumed at step 10"):
        first.state(9)


def test_dropping_the_remainder_repeats_nothing(table):
    old, new = (ranks(table.select(), size, 140, drop_remainder=True) for size in (4, 7))
    for loader in new:
        loader.resume(old[0].state(20))
    found = seen(old, 0, 0, 20) + seen(new, 0, 20)
    assert (len(found), set(found.values())) == (9000 // 140 * 140, {1})


@pytest.mark.parametrize(
    ("kind", "views"),
    [
        ("tokens", {"tokens": reader.Window(9)}),
        ("tokens", {"tokens": reader.Windows(5000)}),
        ("pairs", {}),
        ("frames", {"frames": reader.Clip(2, 8, clips=3)}),
    ],
)
def test_random_views_and_buckets_give_the_same_samples(kinds, kind, views):
    def samples(loaders, start, stop=None):
        batches = [batch for loader in loaders for batch in list(loader.epoch(0, start))[:stop]]
        return Counter((y[i], *(x[name][i].tobytes() for name in views)) for x, y in batches for i in range(len(y)))

    old, new = (ranks(kinds / kind, size, 6, features=None, views=views) for size in (2, 1))
    new[0].resume(old[0].state(2))
    assert samples(old, 0, 2) + samples(new, 2) == samples(old, 0)


def test_a_last_step_with_fewer_samples_than_ranks_warns(table, caplog):
    rows = table.select().where(pc.field("id") < 122)
    [old], new = ranks(rows, 1), ranks(rows, 4)
    for loader in new:
        loader.resume(old.state(1))
    assert set(seen(new, 0, 1)) == set(seen([old], 0, 1))
    assert "has 2 samples for 4 ranks" in caplog.text


def test_a_state_refuses_another_selection_label_weight_or_global_batch(table):
    rows = table.select()
    others = [make(rows) for make in SELECTIONS.values()] + [rows.sample(0.5), rows.sample(0.5, seed=1), rows.balance()]
    loaders = [reader.Loader(each, fill=0) for each in others]
    loaders += [
        reader.Loader(rows, fill=0, **options) for options in ({"label": "day"}, {"weight": "w"}, {"world_size": 2})
    ]
    for loader in loaders:
        assert loader.resume(loader.state(3)) == 3
        for other in set(loaders) - {loader}:
            with pytest.raises(UsageError, match=r"saved with .*(selection|label|weight|world_size)="):
                other.resume(loader.state(3))


@pytest.mark.parametrize(
    "resumed", [3, [3], [{"step": 1}], [{"world_size": 7, "step": 1}], [{"world_size": 2, "step": 9}]]
)
def test_a_damaged_history_is_refused(tables, resumed):
    [loader] = ranks(tables["rows"].select(), 1)
    with pytest.raises(UsageError, match="state"):
        loader.resume(loader.state(5) | {"resumed": resumed})
