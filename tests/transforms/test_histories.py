"""Users' histories: lags on ids, short lists, equal times, gaps and several steps, against plain Python."""

import collections
import random

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest

import shardsmith
from shardsmith import DataError, Table, UsageError, reader
from shardsmith.schema.columns import lagging
from shardsmith.transforms import series


def events(seed, count=1200, users=40, days=6):
    """A log in which many rows of one user share a time, and some lack a value."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"id": range(count), "t": np.sort(rng.integers(0, days * 20, count))})
    frame["user"] = [f"u{n}" for n in rng.zipf(1.3, count) % users]
    frame["item"] = pd.Series([f"i{n}" for n in rng.integers(0, 60, count)]).where(rng.random(count) > 0.05)
    frame["price"] = pd.Series(rng.integers(0, 400, count) / 4).where(rng.random(count) > 0.05)
    return frame.assign(y=rng.integers(0, 1000, count), day=frame["t"] // 20)


def write_days(frame, folder):
    folder.mkdir(exist_ok=True)
    for day, rows in frame.groupby("day"):
        rows.to_csv(folder / f"day{day:02}.csv", index=False)
    return folder


def earlier(frame, column):
    """By id, the values of the same user from strictly earlier times."""
    seen, found = collections.defaultdict(list), {}
    for row in frame.itertuples():
        found[row.id] = [value for time, value in seen[row.user] if time < row.t]
        value = getattr(row, column)
        seen[row.user].append((row.t, None if pd.isna(value) else value))
    return found


def stored(data, column, split="train"):
    """By id, the stored lists, with words in place of ids and None for a gap."""
    rows = data.read(split, features=["id", column]).to_pydict()
    if data.features[column].item == "id":
        words = [None, *data.vocabulary(column)[1:]]
        return {key: [words[n] for n in ids] for key, ids in zip(rows["id"], rows[column], strict=True)}
    return {key: [None if pd.isna(n) else n for n in own] for key, own in zip(*rows.values(), strict=True)}


def histories(paths, **options):
    return Table(paths, **{"series": "user", "time": "t", "vocab": "item", "lags": "item=5", "min_lags": 0} | options)


@pytest.mark.parametrize("seed", range(12))
def test_lists_agree_with_plain_python_however_the_input_is_cut(build, tmp_path, monkeypatch, seed):
    rng, frame = random.Random(seed), events(seed)
    count, horizon, least = rng.randint(1, 9), rng.choice([1, 1, 3]), [None, 0, 1][seed % 3]
    monkeypatch.setattr(lagging, "_SEGMENT_ROWS", rng.choice([1, 500, 10_000]))
    monkeypatch.setattr(series, "_MAX_EARLIER_VALUES", rng.choice([10, 10_000]))
    options = {"lags": {"item": count, "price": 2}, "horizon": horizon, "min_lags": least}
    result = build(histories(write_days(frame, tmp_path / "in"), **options), workers=1)
    past, expected = {name: earlier(frame, name) for name in options["lags"]}, {"item": {}, "price": {}}
    for key in frame["id"]:
        lists = {name: past[name][key][: 1 - horizon or None][-size:] for name, size in options["lags"].items()}
        if least is None:
            depth = max(count, 2) + horizon - 1
            is_kept = all(len(own[key]) >= depth and None not in own[key][-depth:] for own in past.values())
        else:
            is_kept = all(sum(value is not None for value in own) >= least for own in lists.values())
        if is_kept:
            expected["item"][key], expected["price"][key] = lists["item"], lists["price"]
    assert {name: stored(result.data, f"{name}_lags") for name in expected} == expected
    assert result.summary.skipped == len(frame) - len(expected["item"])
    assert [result.data.features[name].role for name in expected] == ["input", "meta"]


def test_tasks_in_parallel_give_the_lists_of_one(build, tmp_path):
    frame = events(1, count=12_000, users=3000)
    frame.to_csv(tmp_path / "log.csv", index=False)
    result = build(histories(tmp_path / "log.csv"), shard_size="70kB", workers=1)
    assert result.summary.tasks_run > 3
    assert stored(result.data, "item_lags") == {key: own[-5:] for key, own in earlier(frame, "item").items()}


def test_a_night_converts_only_its_day_and_survives_maintenance(tmp_path):
    frame, folder, out = events(2), tmp_path / "in", tmp_path / "out"
    expected = {key: own[-5:] for key, own in earlier(frame, "item").items()}
    source = histories(folder)

    def night(day, rows=frame):
        write_days(rows[rows["day"] == day], folder)
        return shardsmith.convert(source, out, on_missing="keep", grow_vocab=day == 1).tasks_run

    write_days(frame[frame["day"] == 0], folder)
    assert [night(1), night(2)] == [1, 1]
    shardsmith.compact(out)
    shardsmith.gc(out, keep_days=0, keep_versions=1)
    (folder / "day00.csv").unlink()
    assert [night(3), night(4)] == [1, 1]
    for path in (out / "inputs").glob("*.arrow"):
        contents = path.read_bytes()
        if len(contents) == reader.open(out)._manifest.history_logs[-1].bytes:
            path.write_bytes(contents[::-1])
    assert not shardsmith.verify(out).ok
    shardsmith.verify(out, repair=True)
    assert night(5) == 1
    assert stored(reader.open(out), "item_lags") == expected

    # This day shares its task with one that is gone, and all later days depend on it.
    changed = frame.assign(item=frame["item"].where(frame["day"] != 1, "i7"))
    assert night(1, changed) == 4
    assert stored(reader.open(out), "item_lags") == {key: own[-5:] for key, own in earlier(changed, "item").items()}


@pytest.mark.parametrize(
    ("kind", "times"),
    [
        ("timestamp", ["2024-01-01 00:00:00", "2124-01-01 00:00:00", "2024-01-02 00:00:00"]),
        ("float32", [-9, -0.1, -2]),
        ("uint64", [1, 2**63 + 5, 2]),
    ],
)
def test_a_row_out_of_order_names_the_other_time(convert, kind, times):
    text = "t,u,v\n" + "".join(f"{times[0]},b,1\n{time},a,1\n" for time in times)
    with pytest.raises(DataError, match=f':7: "t" is "{times[2]}", .* which has "{times[1]}"'):
        convert(text, lags="v=1", series="u", time="t", types={"t": kind})


def test_files_can_be_split_by_name_while_a_column_has_the_time(tmp_path):
    frame = events(0).assign(t=lambda rows: pd.to_datetime(rows["t"], unit="h"))
    source = histories(write_days(frame, tmp_path / "in"), time=None)
    shardsmith.convert(source, tmp_path / "out", split_by="source", split_from={"val": "day05.csv"})
    expected = {key: own[-5:] for key, own in earlier(frame, "item").items() if frame["day"][key] == 5}
    assert stored(reader.open(tmp_path / "out"), "item_lags", "val") == expected


def test_order_is_checked_across_nights(tmp_path):
    frame, folder = events(3), tmp_path / "in"
    shardsmith.convert(histories(write_days(frame, folder)), tmp_path / "out")
    frame[:3].to_csv(folder / "late.csv", index=False)
    with pytest.raises(DataError, match=r'late.csv:2: "t" is "0", which is earlier'):
        shardsmith.convert(histories(folder), tmp_path / "out")


def test_equal_times_without_a_series_are_a_doubt(convert):
    text = "t,v\n" + "".join(f"{n // 2},{n}\n" for n in range(8))
    with pytest.raises(shardsmith.Error, match=r"mix several series.*--series"):
        convert(text, lags="v=1", time="t")
    assert convert(text, lags="v=1", time="t", allow=["lag-order"]).columns["v_lags"] == [[1], [1], [3], [3], [5], [5]]


def test_hashed_lags_have_the_buckets_of_their_column(build):
    frame = events(4)
    data = build(histories(frame, vocab=(), hash="item=1000")).data
    buckets = frame.assign(item=pd.Series(data.read()["item"].to_pylist()).where(frame["item"].notna()))
    assert stored(data, "item_lags") == {key: own[-5:] for key, own in earlier(buckets, "item").items()}


GAPS = "t,v,y\n1,5,0\n2,,0\n3,0,0\n4,8,0\n5,9,0\n"


@pytest.mark.parametrize(("kind", "layout"), [("float32", "rows"), ("int64", "rows"), ("int64", "packed")])
def test_missing_numbers_are_masked(convert, kind, layout):
    result = convert(GAPS, lags="v=3", min_lags=0, time="t", types={"v": kind}, layout=layout)
    assert result.data.statistics("v_lags")["mean"] == pytest.approx(23 / 6)
    [batch] = reader.Loader(
        result.path, features=["v_lags"], views={"v_lags": reader.Fill(-1, mask=True)}, shuffle=False
    )
    assert batch["v_lags"].tolist() == [[-1, -1, -1], [5, -1, -1], [5, -1, -1], [5, -1, 0], [-1, 0, 8]]
    assert (batch["v_lags_mask"] == (batch["v_lags"] != -1)).all()
    [batch] = reader.Loader(result.path, features=["v_lags"], views={"v_lags": reader.Standardize()}, shuffle=False)
    assert np.isfinite(batch["v_lags"]).all()
    examples = pytest.importorskip("tensorflow").data.TFRecordDataset(result.data.files("train")).batch(5)
    assert result.data.parse(next(iter(examples)), fill=-1)["v_lags"][3].numpy().tolist() == [5, -1, 0]


@pytest.mark.parametrize("layout", ["rows", "packed"])
@pytest.mark.parametrize("options", [{}, {"types": {"v": "uint64"}}, {"hash": "v=50"}, {"vocab": "v"}])
def test_the_first_gap_may_come_in_a_later_night(tmp_path, options, layout):
    source = Table(tmp_path / "*.csv", lags="v=3", min_lags=0, time="t", **options)
    for night, text in enumerate(["1,5\n2,6\n", "3,\n4,8\n5,9\n"]):
        (tmp_path / f"{night}.csv").write_text(f"t,v\n{text}")
        data = reader.open(shardsmith.convert(source, tmp_path / "out", layout=layout).path)
    five, six, _, eight, _ = data.read()["v"].to_pylist()
    for view, expected in [
        (reader.Fill(mask=True), {"v_lags": [six, 0, eight], "v_lags_mask": [True, False, True]}),
        (reader.OneHot(50), {"v_lags": [n in (six, eight) for n in range(50)]}),
    ]:
        loader = reader.Loader(data, features=["v_lags"], views={"v_lags": view}, shuffle=False)
        for batch in (*loader, shardsmith.Preprocessor(loader)([{"v_lags": [6, None, 8]}])):
            assert {name: values[-1].tolist() for name, values in batch.items()} == expected
    assert data.read()["v_lags"][3].as_py() == [five, six, 0 if "vocab" in options else None]


def test_a_gap_in_full_lists_needs_a_fill(convert):
    data = convert(GAPS + "6,1,0\n7,1,0\n", lags="v=3", min_lags=2, time="t").data
    with pytest.raises(UsageError, match='values of "v_lags" are missing'):
        reader.Loader(data, features=["v_lags"])
    assert len(reader.Loader(data.select().where(pc.field("t") == 7), features=["v_lags"])) == 1


def test_a_row_without_a_series_has_no_history_and_ends_none(convert):
    result = convert("t,u,v\n1,a,1\n2,,2\nbroken\n3,a,3\n", lags="v=2", min_lags=0, time="t", series="u", max_bad=1)
    assert result.columns["v_lags"] == [[], [], [1]]


def test_several_steps_make_one_label(convert):
    text = "t,v\n" + "".join(f"{n},{n * 10}\n" for n in range(8))
    result = convert(text, label="v", lags="v=2", horizon="1-2,4", time="t")
    assert result.columns["v_lags"] == [[0, 10], [10, 20], [20, 30]]
    loader = reader.Loader(result.path, features=["v_lags"], shuffle=False)
    [(_, labels)] = loader
    assert labels.tolist() == [[20, 30, 50], [30, 40, 60], [40, 50, 70]]
    future = [{"t": n, "v": value} for n, value in enumerate([3, 4, None, None, None, None])]
    assert shardsmith.Preprocessor(loader)(future)["v_lags"].tolist() == [[3, 4]]


def test_steps_are_no_classes_and_those_of_train_end_before_val(convert, tmp_path):
    text = "t,v,w\n" + "".join(f"{n},{n // 10},1\n" for n in range(60))
    result = convert(text, label="v", lags="w=1", horizon="1-3", split_by="t", split_last={"val": 10})
    assert max(map(max, result.data.read("train")["v"].to_pylist())) == 4
    shardsmith.report(result.path, tmp_path / "report.html")
    assert "Class balance" not in (tmp_path / "report.html").read_text()


def test_a_split_that_is_shorter_than_the_steps_is_explained(convert):
    text = "t,v\n" + "".join(f"{n},{n}\n" for n in range(20))
    with pytest.raises(DataError, match=r'"val" would be empty.*at least 4 rows of a series'):
        convert(text, label="v", lags="v=1", horizon="1-4", split_by="t", split_last={"val": 3})


@pytest.mark.parametrize("key", ["t", "time", "date"])
def test_all_steps_of_a_label_lie_in_its_split_every_night(tmp_path, key):
    source = Table(tmp_path / "logs", label="v", lags="v=1", horizon="1-3", series="s", time="t", types="date=text")
    periods, trained = {"val": 8, "test": 4} if key == "t" else {"val": "8d", "test": "4d"}, []
    for last in (13, 14, 16, 17):
        frame = pd.DataFrame({"day": np.arange(last + 1).repeat(2), "s": ["a", "b"] * (last + 1)})
        times = pd.to_datetime(frame["day"], unit="D")
        write_days(frame.assign(t=frame["day"], v=frame["day"], time=times, date=times), tmp_path / "logs")
        version = shardsmith.convert(source, tmp_path / "out", split_by=key, split_last=periods, workers=1).version
        data = reader.open(tmp_path / "out")
        for split, first, end in ("train", 1, last - 7), ("val", last - 7, last - 3), ("test", last - 3, last + 1):
            expected = [[day, day + 1, day + 2] for day in range(first, end - 2) for _ in "ab"]
            assert data.read(split)["v"].to_pylist() == expected
        trained += data.select("train", since=version - 1).read()["v"].to_pylist()
        assert trained == data.read("train")["v"].to_pylist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vocab": ()}, '"item" is text. Make ids of it'),
        ({"min_lags": 6}, "no list has more than 5"),
        ({"lags": {}, "series": None, "time": None}, "min_lags has no effect without lags"),
        ({"horizon": [1, 2]}, "needs --label"),
        ({"horizon": "3-1"}, "expected steps"),
        ({"shared_vocab": {"a": "item", "b": "item,user"}}, '"item" is in both'),
        ({"shared_vocab": {"a": "item,iten"}}, '--shared-vocab: there is no column "iten"'),
    ],
)
def test_options_that_do_not_fit_are_named(build, options, message):
    with pytest.raises(UsageError, match=message):
        build(histories(events(0, count=50), **options))


@pytest.mark.parametrize("ids", [{}, {"vocab": (), "hash": "item=97"}])
def test_the_preprocessor_gives_the_arrays_of_the_loader(build, tmp_path, ids):
    frame, folder = events(5, count=300), tmp_path / "in"
    path = build(histories(write_days(frame, folder), label="y", lags={"item": 5, "price": 2}, **ids)).path
    views = {"item_lags": reader.Window(4, pad="left", mask=True), "price_lags": reader.Fill(mask=True)}
    loader = reader.Loader(path, features=["item", *views], views=views, batch_size=300, shuffle=False)
    [(expected, _)] = loader
    shardsmith.Preprocessor(loader).save(tmp_path / "saved")
    prepare = shardsmith.Preprocessor.load(tmp_path / "saved")
    lists = {
        f"{name}_lags": [own[-size:] for own in earlier(frame, name).values()]
        for name, size in (("item", 5), ("price", 2))
    }
    for given in (folder, frame, frame.to_dict("records"), frame[["item"]].assign(**lists)):
        np.testing.assert_equal(prepare(given), expected)


def test_a_stream_of_predictions_keeps_the_ids_of_rows_with_a_history(build, tmp_path):
    frame = events(7, count=8000)
    frame.to_csv(path := tmp_path / "log.csv", index=False)
    data = build(histories(path, lags="item=400", min_lags=3)).data
    expected = {key: own[-400:] for key, own in earlier(frame, "item").items() if sum(map(bool, own[-400:])) >= 3}
    loader = reader.Loader(data, features=["item_lags"], views={"item_lags": reader.Window(2)})
    words, found = [None, *data.vocabulary("item")[1:]], {}
    for features, origin in shardsmith.Preprocessor(loader).batches(path, 4096, keep="id"):
        assert (origin["line"] == origin["id"].astype(int) + 2).all()
        found |= {
            int(key): [words[n] for n in ids] for key, ids in zip(origin["id"], features["item_lags"], strict=True)
        }
    assert found == {key: own[-2:] for key, own in expected.items()}


def test_a_function_gets_the_lists_as_text(build):
    def only_repeats(batch):
        return batch.filter([row["item"] in row["item_lags"] for row in batch.to_pylist()] or np.zeros(0, bool))

    frame = events(6).dropna()
    data = build(histories(frame, function=only_repeats, function_version="1")).data
    past = earlier(frame, "item")
    assert data.read()["id"].to_pylist() == [row.id for row in frame.itertuples() if row.item in past[row.id][-5:]]
    assert data.features["item_lags"].is_lags


SHARED = "item,history,other\n7,7|8,8\n9,8|10,9\n"


def test_columns_share_a_vocabulary(tmp_path):
    (path := tmp_path / "in.csv").write_text(SHARED)
    separate, out = Table(path, multi="history=|", vocab="item,history"), tmp_path / "out"
    shared = Table(path, multi="history=|", shared_vocab={"items": ["item", "history"]})
    shardsmith.convert(shared, tmp_path / "new")
    data = reader.open(tmp_path / "new")
    assert data.vocabulary("item") == data.vocabulary("history") == ["", "[UNK]", "7", "8", "10", "9"]
    assert data.read().to_pydict() == {"item": [2, 5], "history": [[2, 3], [3, 4]], "other": [8, 9]}
    found = shardsmith.Preprocessor(reader.Loader(data, features=["history"]))([{"history": [9, 11]}])
    assert found["history"].tolist() == [[5, 1]]

    shardsmith.convert(Table(path), tmp_path / "like", schema_from=tmp_path / "new")
    assert reader.open(tmp_path / "like").read().equals(data.read())

    # A rebuild that begins to share keeps the ids of the first column.
    shardsmith.convert(separate, out)
    shardsmith.convert(shared, out, rebuild=True)
    assert reader.open(out).vocabulary("history") == ["", "[UNK]", "7", "9", "8", "10"]


def test_a_plan_has_one_embedding_for_features_with_the_same_ids(convert):
    text = "t,a,b,c,d\n1,x,x,x,x\n2,y,y,y,y\n"
    options = {"lags": "a=1,d=1", "min_lags": 0, "time": "t", "shared_vocab": "ab=a,b", "vocab": "c", "hash": "d=9"}
    plan = shardsmith.plan(convert(text, **options).path, batch_size=2)
    assert {name: table.rows for name, table in plan.embeddings.items()} == {"a+b+a_lags": 4, "c": 4, "d+d_lags": 9}


def test_shared_columns_must_spell_numbers_alike(convert):
    with pytest.raises(shardsmith.Error, match=r'both as 1 and as 1.0 in "items"'):
        convert("item,last\n1,\n2,1.0\n3,2.0\n", shared_vocab="items=item,last")


@pytest.mark.parametrize(("kind", "times"), [("uint64", [0, 0, 1, 2**63]), ("float64", [-2.5, -2.5, -1, 0.5])])
def test_times_of_any_type_have_their_order(convert, kind, times):
    text = "t,u,v\n" + "".join(f"{time},a,{n}\n" for n, time in enumerate(times))
    result = convert(text, lags="v=3", min_lags=0, time="t", series="u", types={"t": kind})
    assert result.columns["v_lags"] == [[], [], [0, 1], [0, 1, 2]]
