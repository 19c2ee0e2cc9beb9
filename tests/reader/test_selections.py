"""Each selection, and compositions of them, against pandas and scikit-learn."""

import operator
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedKFold

import selecting
import shardsmith
from helpers import storing_nan
from selecting import FRAME, ROWS, delivered, ids
from shardsmith import UsageError, reader
from shardsmith.reader.selection import keys, populations, rowset, scanning
from shardsmith.store.blocks import Blocks

CLASSES = ["ant", "bee", "cow"]
few = settings(max_examples=25, deadline=None, derandomize=True)

VALUES = {
    "day": st.integers(-1, 19),
    "x": st.integers(-110, 130),
    "price": st.integers(-3200, 6200).map(lambda value: value / 8),
    "word": st.sampled_from(["", "word", "word03", "word03-1", "word12-2", "x"]),
    "kind": st.sampled_from([*CLASSES, "dog"]),
}
ORDERS = [operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt]


@st.composite
def comparisons(draw):
    """Returns an expression, and what it gives for each row in pandas, which has the same three-valued logic."""
    name = draw(st.sampled_from(list(VALUES)))
    how, value = draw(st.sampled_from([*ORDERS, "null", "in"])), draw(VALUES[name])
    if how == "null":
        return pc.field(name).is_null(), FRAME[name].isna().astype("boolean")
    if how == "in":
        return pc.field(name).isin([value]), (FRAME[name] == value).astype("boolean")
    return how(pc.field(name), value), how(FRAME[name], value).astype("boolean")


def combined(inner):
    pairs = st.tuples(st.sampled_from([operator.and_, operator.or_]), inner, inner)
    return pairs.map(lambda t: tuple(map(t[0], t[1], t[2]))) | inner.map(lambda pair: (~pair[0], ~pair[1]))


FILTERS = st.recursive(comparisons(), combined, max_leaves=3)


@given(st.lists(st.integers(0, 2000)), st.integers(0, 2001), st.integers(0, 2001), st.randoms())
def test_a_row_set_is_a_sorted_set(rows, start, count, random):
    stop, words = min(start + count, 2001), rowset.no_rows(2001)
    rowset.add_rows(words, np.array(rows, np.int64))
    rowset.add_range(words, start, stop)
    found, expected = rowset.RowSet(words), np.array(sorted({*rows, *range(start, stop)}), np.int64)
    ranks = np.array([*range(len(expected)), *random.choices(range(len(expected) or 1), k=len(rows))], np.int64)
    assert found.members(ranks).tolist() == expected[ranks].tolist()
    assert found.ranks(np.arange(2002)).tolist() == expected.searchsorted(np.arange(2002)).tolist()
    assert rowset.all_rows(start).members(np.arange(start)).tolist() == [*range(len(rowset.all_rows(start)))]


@given(st.integers(0, 1 << 44), st.integers(1, 1 << 44), st.integers(1, 1 << 44))
def test_positions_scale_exactly_past_64_bits(value, a, b):
    found = populations._scaled(np.array([value]), min(a, b), max(a, b), b // 2)
    assert tuple(part.item() for part in found) == divmod(value * min(a, b) + b // 2, max(a, b))


@settings(few, max_examples=80)
@given(FILTERS)
def test_where_keeps_what_pandas_keeps(table, pair):
    rows = table.select("train").where(pair[0])
    assert (ids(rows), len(rows)) == (FRAME["id"][pair[1].fillna(False)].tolist(), pair[1].sum())


@storing_nan()
def test_skipping_blocks_loses_no_row_of_any_type(tmp_path):
    steps = np.arange(7000) - 3500
    columns = {
        "single": np.where(steps == -3000, np.nan, steps / 4).astype(np.float32),
        "double": np.select([steps == 3000, steps == 1, steps == -2000], [-np.nan, -0.0, np.inf], steps * 1e200),
        "flag": steps > 1000,
        "huge": (steps << 50).view(np.uint64),
        "time": steps.astype("datetime64[D]").astype("datetime64[us]"),
        "text": [f"é{step}" if step > 0 else f"a long prefix {step}" for step in steps],
    }
    pq.write_table(stored := pa.table(columns), tmp_path / "in.parquet")
    source = shardsmith.Table(tmp_path / "in.parquet")
    rows = reader.open(shardsmith.convert(source, tmp_path / "out", layout="packed", workers=1).path).select()
    numbered = stored.append_column("record_number", pa.array(range(7000)))
    tests = [pc.field(name).is_nan() for name in ("single", "double")]
    tests += [how(pc.field(name), stored[name][row]) for name in columns for row in (9, 3500, 6900) for how in ORDERS]
    for test in [*tests, *(~test for test in tests[::5])]:
        found = rows.where(test).read(features=["flag"], record_number=True)
        assert found["record_number"].equals(numbered.filter(test)["record_number"]), test


def test_a_long_scan_shows_progress_on_a_terminal(tables, monkeypatch, capsys):
    monkeypatch.setattr(scanning, "_PROGRESS_DELAY", 0)
    tables["rows"].select().sample(0.5)
    assert not capsys.readouterr().err
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    tables["rows"].select().sample(0.5)
    assert "sample:" in capsys.readouterr().err


def test_a_class_is_compared_by_name_or_id(table):
    rows, site = table.select(), table.vocabulary("site").index("b")
    expected = FRAME.query("kind == 'bee' and site == 'b'")["id"].tolist()
    for kind in (pc.field("kind") == "bee", pc.field("kind") == 1, pc.field("kind").isin([1])):
        assert ids(rows.where(kind & (pc.field("site") == "b"))) == expected
        assert ids(rows.where(kind & (pc.field("site") == site))) == expected


@pytest.mark.parametrize(
    "expression", [pc.field("day") == 17, pc.field("price") > 700, pc.field("word") >= "word12", pc.field("x") > 115]
)
def test_where_reads_only_the_packed_blocks_and_columns_that_it_needs(tables, monkeypatch, expression):
    fetches, fetch = [], Blocks.fetch

    def watched(self, chosen, layout, **options):
        fetches.append((chosen.tolist(), len(layout.wanted)))
        return fetch(self, chosen, layout, **options)

    monkeypatch.setattr(Blocks, "fetch", watched)
    assert len(tables["packed"].select().where(expression))
    assert fetches == [([4], 1)]


@few
@given(st.lists(st.sampled_from(["day", "user", "site", "word", "x", "price"]), min_size=1, max_size=3, unique=True))
def test_distinct_keeps_what_pandas_keeps(table, by):
    assert ids(table.select().distinct(by=by)) == FRAME.drop_duplicates(by)["id"].tolist()


def test_distinct_defaults_to_the_inputs_and_spills_to_files(tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "_PARTITION_ROWS", 50)
    frame = selecting.frame(900).assign(id=lambda f: f["id"] % 2 * (f["id"] % 40))[["id", "site", "kind"]]
    found = selecting.convert(tmp_path, frame).select().distinct().read(record_number=True)
    assert found["record_number"].to_pylist() == frame.drop_duplicates(["id", "site"]).index.tolist()


def test_samples_have_their_share_nest_and_differ_by_seed(table):
    rows = table.select()
    small, large, other = (set(ids(rows.sample(share, seed=seed))) for share, seed in ((0.1, 0), (0.5, 0), (0.5, 1)))
    assert small < large
    assert [len(each) / ROWS for each in (small, large, large & other)] == pytest.approx([0.1, 0.5, 0.25], abs=0.02)
    users = FRAME["user"][ids(rows.sample(0.3, by="user"))]
    assert len(users) == FRAME["user"].isin(users).sum()
    assert len(rows.sample(1)) == ROWS


@pytest.mark.parametrize("layout", ["rows", "packed"])
def test_rows_keep_their_place_when_data_is_added_and_the_vocabulary_grows(tmp_path, layout):
    def places(data):
        rows = data.select("train", "val")
        return [set(ids(each)) for each in (rows.sample(0.5), *(val for _, val in rows.folds(3)))]

    options = {"split": {"train": 0.5, "val": 0.5}}
    selecting.convert(tmp_path, selecting.frame(600), layout, **options)
    later = selecting.frame(600, 600).assign(site="new")
    data = selecting.convert(tmp_path, later, layout, "day2.csv", **options)
    before = places(data)
    assert places(reader.open(tmp_path / "out", version=1)) == [each & set(range(600)) for each in before]
    assert len(before[0] & set(ids(data.select("val")))) / 1200 == pytest.approx(0.25, abs=0.05)
    grown = selecting.convert(tmp_path, selecting.frame(9, 1200), layout, "day3.csv", grow_vocab=True, **options)
    assert "new" in set(grown.vocabulary("site")) - set(data.vocabulary("site"))
    assert [each & set(range(1200)) for each in places(grown)] == before


def test_rows_keep_their_place_when_a_side_table_changes_and_a_hashed_column_is_added(tmp_path):
    def places(ages, **hashed):
        (tmp_path / "users.csv").write_text("user,age\n" + "".join(f"{i},{age}\n" for i, age in enumerate(ages)))
        options = {"join": {tmp_path / "users.csv": "user"}, "cross": {"user,age": 99}, "hash": hashed}
        source = shardsmith.Table(tmp_path / "day*.csv", **options)
        rows = reader.open(shardsmith.convert(source, tmp_path / "out", workers=1, add_columns=True).path).select()
        return [set(ids(each)) - {200} for each in (rows.sample(0.5), *(val for _, val in rows.folds(3)))]

    (tmp_path / "day1.csv").write_text("id,user\n" + "".join(f"{i},{i % 3}\n" for i in range(200)))
    before = places([20, 30, 40])
    assert places([21, 31, 41]) == before
    (tmp_path / "day2.csv").write_text("id,user,device\n200,1,phone\n")
    assert places([21, 31, 41], device=16) == before


@pytest.mark.parametrize("by", [None, "user"])
@pytest.mark.parametrize("stratify", [False, True])
def test_folds_hold_each_row_out_once(table, by, stratify):
    folds = [tuple(map(ids, pair)) for pair in table.select().folds(5, by=by, stratify=stratify)]
    assert sorted(each for _, val in folds for each in val) == [*range(ROWS)]
    for train, val in folds:
        assert sorted(train + val) == [*range(ROWS)]
        assert len(val) / ROWS == pytest.approx(0.2, abs=0.01 if stratify else 0.06)
        assert not by or not set(FRAME["user"][train]) & set(FRAME["user"][val])
        if stratify:
            shares = FRAME["kind"][val].value_counts() / FRAME["kind"].value_counts()
            assert shares.tolist() == pytest.approx([0.2] * 3, abs=0.01)


def test_stratified_folds_have_the_class_counts_of_scikit_learn(table):
    rows, kinds = table.select().where(pc.field("id") < 103), FRAME["kind"][:103].to_numpy(str)
    ours = [kinds[ids(val)] for _, val in rows.folds(4, stratify=True)]
    theirs = [kinds[val] for _, val in StratifiedKFold(4).split(kinds, kinds)]
    for name in CLASSES:
        assert sorted((each == name).sum() for each in ours) == sorted((each == name).sum() for each in theirs)


def test_the_second_part_of_a_fold_is_not_in_training_mode(table):
    train, val = table.select().folds(3)[0]
    assert delivered(val) == ids(val)
    assert ids(train) == sorted(found := delivered(train)) != found


@settings(few, max_examples=8)
@given(st.none() | st.dictionaries(st.sampled_from(CLASSES), st.sampled_from([0, 0.1, 0.5, 1, 2, 2.25]), max_size=2))
def test_balance_gives_exact_classes_whose_rows_take_turns(table, weights):
    rows, sizes = table.select().balance(weights), FRAME["kind"].value_counts()
    wanted = {k: sizes.min() if weights is None else round(sizes[k] * weights.get(k, 1)) for k in CLASSES}
    total = np.zeros(ROWS, int)
    for epoch in range(3):
        found = delivered(rows, epoch, shuffle_bytes="100kB")
        assert Counter(FRAME["kind"][found]) == +Counter(wanted)
        total += np.bincount(found, minlength=ROWS)
        assert pd.Series(total).groupby(FRAME["kind"]).agg(np.ptp).max() <= 1
    assert len(rows) == len(found)
    assert delivered(rows, 2, training=False) == ids(rows)


@few
@given(st.lists(st.integers(1, 9), min_size=2, max_size=3), st.integers(50, 5000), st.booleans())
def test_mix_interleaves_evenly_and_repeats_what_runs_out(tables, weights, samples, shuffle):
    edges = [0, 100, 2500, ROWS][: len(weights) + 1]
    parts = [
        tables[layout].select().where((pc.field("id") >= a) & (pc.field("id") < b))
        for layout, a, b in zip(["rows", "packed", "rows"], edges, edges[1:], strict=False)
    ]
    both = reader.mix(parts, weights, samples)
    found = np.array(delivered(both, 1, shuffle=shuffle, shuffle_bytes="100kB"))
    assert len(found) == len(both) == samples
    for weight, a, b in zip(weights, edges, edges[1:], strict=False):
        is_own = (found >= a) & (found < b)
        assert np.abs(is_own.cumsum() - np.arange(1, samples + 1) * weight / sum(weights)).max() < 2.5
        assert np.ptp(np.bincount(found[is_own] - a, minlength=b - a)) <= 1
    assert delivered(both, training=False) == ids(both)


def test_the_rows_of_a_thinned_part_of_a_mix_all_come_in_time(table, monkeypatch):
    monkeypatch.setattr(populations, "_STEP_SAMPLES", 700)
    thinned = reader.mix([table.select()], samples=2500)
    assert {each for epoch in range(4) for each in delivered(thinned, epoch)} == {*range(ROWS)}
    assert len(set(FRAME["day"][delivered(thinned)])) == 18


def test_a_mix_of_layouts_delivers_every_column_of_the_right_row(tables):
    both = reader.mix([tables["rows"].select().sample(0.2), tables["packed"].select().sample(0.3, seed=1)])
    [(whole, labels)] = reader.Loader(tables["rows"].select(), batch_size=ROWS, shuffle=False, fill=0)
    for names in (None, ["id", "x"]):
        for features, label in reader.Loader(both, batch_size=700, features=names, shuffle_bytes="200kB", fill=0):
            assert all((values == whole[name][features["id"]]).all() for name, values in features.items())
            assert (label == labels[features["id"]]).all()


def test_mix_names_each_difference(tables, tmp_path):
    other = selecting.frame(50).drop(columns="w").assign(day="x", kind=["ant", "bat"] * 25)
    with pytest.raises(UsageError) as error:
        reader.mix([tables["rows"].select(), selecting.convert(tmp_path, other).select()])
    assert 'Only the first has the feature "w"' in str(error.value)
    assert '"day" is int64 (input) in the first and text (input) in the second' in str(error.value)
    assert 'vocabularies of "kind" differ: id 1 is "bee" in the first and "bat" in the second' in str(error.value)


@pytest.mark.parametrize("size", [None, 25])
def test_groups_are_those_of_pandas(table, size):
    rows, expected = table.select().groups("user", size=size), FRAME.groupby("user", sort=False)["id"].agg(list)
    assert len(rows) == len(expected)
    assert ids(rows) == [each for group in expected for each in group[:size]]
    epochs = []
    for epoch, training in ((0, False), (0, True), (1, True)):
        found, loader = (
            {},
            reader.Loader(rows, batch_size=64, training=training, weight="w", shuffle_bytes="200kB", fill=0),
        )
        for features, label, weight in loader.epoch(epoch):
            mask = features["mask"]
            assert mask.shape == label.shape == weight.shape == (len(mask), size or expected.map(len).max())
            assert (weight[mask] == FRAME["w"][features["id"][mask]]).all()
            assert not weight[~mask].any()
            assert set(features["user"][~mask]) == {""}
            found |= {
                users[0]: own[real].tolist()
                for users, own, real in zip(*map(features.get, ("user", "id", "mask")), strict=True)
            }
        assert len(found) == len(expected)
        assert all(len(set(own) & set(expected[user])) == len(expected[user][:size]) for user, own in found.items())
        epochs.append(found)
    assert epochs[0] == {user: group[:size] for user, group in expected.items()}
    assert (epochs[1] != epochs[2]) == bool(size)


def test_samples_and_folds_of_groups_keep_them_whole(table):
    groups = table.select().groups("user")
    for part in (groups.sample(0.5), *groups.folds(3)[0]):
        users = FRAME["user"][ids(part)]
        assert (len(users), len(part)) == (FRAME["user"].isin(users).sum(), users.nunique())


STEPS = st.one_of(
    FILTERS.map(lambda pair: ("where", pair)),
    st.tuples(st.just("distinct"), st.sampled_from([["user", "day"], ["x"], ["user", "site"]])),
    st.tuples(st.sampled_from(["sample", "fold"]), st.integers(0, 1)),
)


@few
@given(st.lists(STEPS, max_size=4), st.integers(1, 4), st.integers(2, 300), st.data())
def test_compositions_on_any_ranks_and_from_any_step(table, composition, ranks, batch_size, data):
    rows, frame, whole = table.select(), FRAME, table.select()
    for kind, value in composition:
        if kind == "where":
            rows, frame = rows.where(value[0]), frame[value[1][frame.index].fillna(False)]
        elif kind == "distinct":
            rows, frame = rows.distinct(value), frame.drop_duplicates(value)
        elif len(frame) > 50:  # membership does not depend on which other rows there are
            how = (lambda s, v: s.sample(0.6, seed=v)) if kind == "sample" else (lambda s, v: s.folds(2)[v][0])
            rows, frame = how(rows, value), frame[frame["id"].isin(ids(how(whole, value)))]
    assert (ids(rows), len(rows)) == (frame["id"].tolist(), len(frame))
    if len(frame) >= 2 * ranks:
        options = {"batch_size": batch_size, "features": ["id"], "world_size": ranks, "shuffle_bytes": "60kB"}
        loaders = [reader.Loader(rows, rank=rank, **options) for rank in range(ranks)]
        epochs = [selecting.steps(loader, 1) for loader in loaders]
        assert {*map(len, epochs), *map(len, loaders)} == {-(-len(frame) // (ranks * batch_size))}
        assert sorted(each for epoch in epochs for step in epoch for each in step) == frame["id"].tolist()
        start = data.draw(st.integers(0, len(epochs[0])))
        assert selecting.steps(loaders[-1], 1, start) == epochs[-1][start:]


def test_a_filter_after_balance_or_mix_applies_to_the_rows_underneath(table):
    rows, late = table.select(), pc.field("day") > 8
    assert ids(rows.balance().where(late)) == ids(rows.where(late).balance())
    assert ids(reader.mix([rows, rows], [1, 3]).where(late)) == ids(reader.mix([rows.where(late)] * 2, [1, 3]))
    train, val = rows.balance().folds(2)[0]
    assert (len(set(Counter(FRAME["kind"][ids(train)]).values())), ids(val)) == (1, ids(rows.folds(2)[0][1]))


def test_meta_features_can_be_filtered(kinds):
    found = reader.open(kinds / "pairs").select().where(pc.field("query_id") == "q1").read()
    assert found["label"].to_pylist() == [*range(1, 26, 5)]


def test_record_numbers_do_not_hide_a_feature_of_that_name(tmp_path):
    shardsmith.convert(shardsmith.Table(pa.table({"record_number": [7, 8], "x": [1, 2]})), tmp_path, workers=1)
    rows = reader.open(tmp_path).select()
    assert rows.read(features=["x"], record_number=True)["record_number"].to_pylist() == [0, 1]
    with pytest.raises(UsageError, match="a feature has that name"):
        rows.read(record_number=True)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda rows: reader.Loader(rows.where(pc.field("day") > 99)), "the selection is empty"),
        (lambda rows: rows.where(pc.field("day") > 99).balance(), "the selection is empty"),
        (lambda rows: reader.mix([rows, rows.where(pc.scalar(False))]), "position 1: the selection is empty"),
        (lambda rows: rows.where(pc.field("prize") > 0), 'no feature "prize". Did you mean "price"'),
        (lambda rows: rows.where("price > 0"), "needs a pyarrow expression"),
        (lambda rows: rows.where(pc.field("price") == "a"), "cannot evaluate"),
        (lambda rows: rows.where(pc.field("price") + 1), "must give true or false"),
        (lambda rows: rows.where(pc.field("id") / pc.field("day") > 1), "divide by zero"),
        (lambda rows: rows.distinct(["usr"]), 'no feature "usr"'),
        (lambda rows: rows.sample(10), "at most 1"),
        (lambda rows: rows.folds(4, by="site"), "4 folds need at least as many groups, but the selection has 3"),
        (lambda rows: rows.folds(4, by="site", stratify=True), "the selection has 3 groups"),
        (lambda rows: rows.folds(18, by="day"), "one of the 18 folds is empty"),
        (lambda rows: rows.folds(1), "k must be"),
        (lambda rows: rows.balance({"bea": 2}), "no class 'bea'. Did you mean \"bee\""),
        (lambda rows: rows.balance({0: -1}), "0 or more"),
        (lambda rows: rows.balance({0: 1e30}), "Lower the weights"),
        (lambda rows: rows.balance(by="x"), 'no value in "x"'),
        (lambda rows: rows.balance().groups("user"), "cannot follow balance"),
        (lambda rows: rows.groups("user").balance(), "cannot follow groups"),
        (lambda rows: reader.mix([rows, rows.groups("user")]), "all of them must use groups"),
        (lambda rows: reader.mix([rows, rows], [1]), "a list of 2 numbers"),
        (lambda rows: reader.mix([rows, rows], [0, 0]), "sum above 0"),
        (lambda rows: reader.mix(["out"]), "a list of selections"),
        (lambda rows: reader.Loader(rows, "val"), "cannot be given with a selection"),
        (lambda rows: reader.Loader(rows, label="knd"), 'label: there is no feature "knd"'),
        (lambda rows: reader.Loader(rows, weight="user"), "needs a numeric feature"),
        (lambda rows: reader.Loader(rows, weight="w", label=None), "needs a label"),
        (lambda rows: reader.Loader(rows, weight="balanced", label=["kind", "day"]), "a single label"),
    ],
)
def test_mistakes_get_clear_errors(tables, make, message):
    with pytest.raises(UsageError, match=message):
        make(tables["packed"].select())
