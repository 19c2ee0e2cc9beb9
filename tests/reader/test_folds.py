"""Folds keep the dataset's split key together, and selections by a feature are exact or refused."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest

from shardsmith import UsageError, reader
from shardsmith.reader.selection import keys, stratifying

HALVES = {"train": 0.5, "val": 0.5}
N = np.arange(1200)
USERS = pd.DataFrame(
    {"n": N, "user": [f"u{i // 10}" for i in N], "query": N // 5, "region": N // 100, "day": N % 7, "y": N % 3}
)
ENCODINGS = [{"vocab": "user"}, {"hash": {"user": 3}}]


def values(selection, name):
    return set(selection.read(features=[name])[name].to_pylist())


def users(selection):
    return {n // 10 for n in values(selection, "n")}


@pytest.fixture
def by_user(convert):
    return convert(USERS, label="y", split_by="user").data.select()


def test_a_key_with_too_few_values_asks_for_by(convert):
    rows = convert(USERS, split_by="day", split_from={"val": 3}).data.select()
    with pytest.raises(UsageError, match=r'has 3 groups.*split key, which is "day".*pass by='):
        rows.folds(5)
    assert len(rows.folds(5, by="n")) == 5


@pytest.mark.parametrize("stratify", [False, True])
def test_identical_rows_stay_together(convert, stratify):
    rows = convert(pd.DataFrame({"x": N % 300, "y": N % 3}), label="y").data.select()
    assert all(values(train, "x").isdisjoint(values(val, "x")) for train, val in rows.folds(4, stratify=stratify))


@pytest.mark.parametrize("by", ["query", "region"], ids=["within a key", "around keys"])
def test_folds_of_groups_keep_both_the_groups_and_the_key_whole(by_user, by):
    for train, val in by_user.groups(by).folds(3):
        assert users(train).isdisjoint(users(val))
        assert values(train, by).isdisjoint(values(val, by))


def test_groups_that_cut_across_all_keys_ask_for_by(by_user):
    with pytest.raises(UsageError, match=r"has 1 group\..*pass by="):
        by_user.groups("day").folds(2)
    assert len(by_user.groups("day").folds(2, by="day", stratify=True)) == 2


def test_a_part_of_a_mix_may_be_absent_from_a_fold(by_user):
    both = reader.mix([by_user, by_user.where(pc.field("n") < 20)])
    assert sum(len(val) for _, val in both.folds(6, stratify=True, seed=1)) == 1220


def test_a_mix_of_datasets_uses_the_key_that_suits_all(convert, by_user):
    by_row, by_day = (convert(USERS, label="y", split_by=key).data.select() for key in (None, "day"))
    train, val = reader.mix([by_row, by_user]).folds(3, stratify=True)[0]
    assert users(train).isdisjoint(users(val))
    with pytest.raises(UsageError, match='different split keys: "user" and "day"'):
        reader.mix([by_user, by_day]).folds(3)


@pytest.mark.parametrize("counts", [(5, 5), (4, 2), (2, 2, 2), (6, 10, 5)])
def test_nested_folds_are_even(convert, counts):
    rows = convert(pd.DataFrame({"n": np.arange(20_000)})).data.select()
    for count in counts:
        folds = rows.where(pc.field("n") >= 0).folds(count)
        assert [len(val) / len(rows) for _, val in folds] == pytest.approx([1 / count] * count, rel=0.1)
        rows = folds[0][0]


def test_stratified_groups_are_dealt_as_a_dense_table_would_deal_them():
    random = np.random.default_rng(0)
    codes, groups = random.integers(0, 6, 2000), np.unique(random.zipf(1.3, 2000) % 300, return_inverse=True)[1]
    places, table = stratifying.of_groups(codes, groups, 4, 0), pd.crosstab(groups, codes).to_numpy()
    held = np.zeros((4, 6))
    draws = keys.draws(np.arange(len(table)), "folds", 0)
    for turn, group in enumerate(np.lexsort((draws, -table.sum(1)))):
        loads = (held * table[group] / table.sum(0) ** 2.0).sum(1)
        place = turn if turn < 4 else np.lexsort((held.sum(1), loads))[0]
        held[place] += table[group]
        assert set(places[groups == group]) == {place}


def test_lags_are_folded_only_by_whole_series(convert):
    frame = pd.DataFrame({"t": N // 20, "shop": N % 20, "chain": N % 10, "v": N})
    options = {"label": "v", "lags": {"v": 3}, "time": "t"}
    rows = convert(frame, series="shop", **options).data.select()
    for by in (None, "t", ["shop", "t"]):
        with pytest.raises(UsageError, match=r"has lags.*by='shop'"):
            rows.folds(2, by=by)
    keyed = convert(frame, series="shop", split_by="shop", **options).data.select()
    for folds in (rows.folds(2, by="shop"), rows.folds(2, by="chain", stratify="chain"), keyed.folds(2)):
        for train, val in folds:
            assert values(val, "v").isdisjoint(pc.list_flatten(train.read()["v_lags"]).to_pylist())
    with pytest.raises(UsageError, match=r"has lags.*Hold out later times"):
        convert(frame.assign(t=N), **options).data.select().folds(2, by="shop")


@pytest.mark.parametrize("layout", ["rows", "packed"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_the_split_key_is_exact_whatever_its_ids(convert, encoding, layout):
    options = {"label": "y", "split": HALVES, "split_by": "user", "layout": layout, "shard_size": "4kB"}
    data, plain = convert(USERS, **options, **encoding).data, convert(USERS, **options).data
    assert list(data.features) == list(USERS) == data.read().column_names
    for make in (
        lambda rows: rows.groups("user"),
        lambda rows: rows.groups(["user", "y"]),
        lambda rows: rows.where(pc.field("day") > 2).distinct("user"),
        lambda rows: rows.distinct(["y", "user"]),
        lambda rows: rows.sample(0.5, by="user"),
        lambda rows: rows.folds(5)[0][1],
        lambda rows: rows.folds(5, stratify=True)[0][1],
    ):
        found, expected = (make(each.select("val")) for each in (data, plain))
        assert (len(found), found.read(features=["n"])) == (len(expected), expected.read(features=["n"]))


def test_other_features_with_unknown_values_are_refused(convert):
    data = convert(USERS, vocab="user", split_by="n", split_from={"val": 600}).data
    for make in (
        lambda rows: rows.groups("user"),
        lambda rows: rows.distinct(["user", "day"]),
        lambda rows: rows.folds(2, by="user")[0][1],
        lambda rows: rows.sample(0.5, by="user"),
    ):
        with pytest.raises(UsageError, match='values of "user" that are not in its vocabulary'):
            make(data.select("val"))
        known = data.select("train", "val").where(pc.field("user") != "[UNK]")
        assert values(make(known), "n") == values(make(data.select("train")), "n")
    assert len(data.select("val").distinct()) == 600  # no row is dropped, so none is dropped wrongly


def test_other_hashed_features_are_refused_where_a_shared_bucket_would_merge_rows(convert):
    rows = convert(USERS, hash={"user": 50}).data.select()
    for make in (rows.groups, rows.distinct):
        with pytest.raises(UsageError, match='values of "user" that share a hash bucket'):
            make("user")
    assert all(users(train).isdisjoint(users(val)) for train, val in rows.folds(3, by="user"))


def test_rows_that_differ_only_in_their_vocabularies_are_folded_evenly(convert):
    frame = pd.DataFrame({"user": USERS["user"], "item": [f"i{i % 10}" for i in N], "hour": N % 2, "y": N % 2})
    rows = convert(frame, label="y", vocab=["user", "item"]).data.select()
    assert [len(val) for _, val in rows.folds(3)] == pytest.approx([400] * 3, abs=50)
    rows = convert(frame, label="y", vocab=["user", "item"], top_k=2).data.select()
    with pytest.raises(UsageError, match=r"count as equal.*by="):
        rows.folds(3)


def test_true_duplicates_may_make_folds_uneven_beside_a_few_unknown_values(convert):
    frame = pd.DataFrame({"site": ["rare", *["a"] * 1199], "x": np.minimum(N, 300)})
    sizes = [len(val) for _, val in convert(frame, vocab="site", min_count=2).data.select().folds(3)]
    assert max(sizes) > 900


def test_a_state_from_before_a_fold_changed_is_refused_with_that_reason(by_user):
    def saved_by_format_2(rows):
        return {name: value for name, value in reader.Loader(rows).state(1).items() if name != "folds"}

    fold, by_row = by_user.folds(3)[0][0], by_user.folds(3, by=list(USERS))[0][0]
    with pytest.raises(UsageError, match="a Shardsmith release that draws folds differently"):
        reader.Loader(fold).resume(saved_by_format_2(by_row))
    assert reader.Loader(fold).resume(saved_by_format_2(fold)) == 1
    with pytest.raises(UsageError, match="saved with selection="):
        reader.Loader(fold).resume(reader.Loader(by_row).state(1))
