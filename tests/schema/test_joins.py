"""`--join FILE=KEY` adds the columns of a side table."""

import datetime
import gzip
import pickle
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import shardsmith
from helpers import write_files
from shardsmith import DataError, Table, UsageError, reader
from shardsmith.schema.columns import held_tables
from shardsmith.schema.columns.joins import KeyIndex

_random = np.random.default_rng(0)
LOG = pl.DataFrame(
    {"id": range(4000), "user": _random.integers(0, 60, 4000), "item": [f"i{i % 11}" for i in range(4000)]}
)
LOG = LOG.with_columns(y=pl.col("id") % 2, user=pl.when(pl.col("id") % 100 > 0).then("user"))
USERS = pl.DataFrame({"user": _random.permutation(50), "age": [None, *range(49)], "city": ["Oslo", "Rome"] * 25})
ITEMS = pl.DataFrame({"item": [f"i{i}" for i in range(10)], "price": np.arange(10) / 4, "tags": [[1, 2], []] * 5})
JOINED = LOG.join(USERS, "user", "left", maintain_order="left").join(ITEMS, "item", "left", maintain_order="left")
JOIN = ["users.csv=user", "items.parquet=item"]


@pytest.fixture(autouse=True)
def _tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, {"logs/1.csv": LOG.write_csv(), "users.csv": USERS.write_csv()})
    ITEMS.write_parquet("items.parquet")


@pytest.mark.parametrize("options", [{}, {"layout": "packed", "workers": 2, "shard_size": 100_000}])
def test_it_is_a_left_join_that_reports_the_keys_without_a_match(build, options):
    result = build(Table("logs", label="y", join=JOIN), **options)
    assert result.columns == JOINED.to_dict(as_series=False)
    strangers = LOG.filter(pl.col("user") >= 50)
    assert f'users.csv has no match for the key "user" in {len(strangers)} of 4,000 rows, such as "5' in result.notes
    assert 'The key "user" is missing in 40 of 4,000 rows' in result.notes
    assert 'such as "i10" (logs/1.csv:' in result.notes


@pytest.mark.parametrize(
    ("keys", "side", "options", "expected"),
    [
        (["7", "007", "8"], ["7", "8"], {}, [0, None, 1]),
        (["7", "007"], ["007", "7"], {}, [1, 0]),
        (["7", "8"], ["007", "8"], {}, [None, 1]),
        (["7", "08"], ["007", "8"], {"types": {"k": "int64"}}, [0, 1]),
        (["7.0", "7.5", "NA", "x"], ["7", "8"], {}, [0, None, None, None]),
        (["16777217", "16777216"], ["16777216.0", "16777217.0"], {}, [1, 0]),
        (["18446744073709551615", "-1"], ["18446744073709551615", "1"], {}, [0, None]),
        (["x", "299"], [*map(str, range(300)), "x"], {}, [300, 299]),
        (["", "a"], ["", "a", ""], {}, [None, 1]),
        (["true", "false"], ["False", "True"], {}, [1, 0]),
        (["2024-01-02"], ["2024-01-01 00:00:00", "2024-01-02 00:00:00"], {}, [1]),
    ],
)
def test_a_key_is_read_as_the_type_of_the_side_tables_key(tmp_path, build, keys, side, options, expected):
    files = {"a.csv": ("k,id", keys), "side.csv": ("k,row", side)}
    write_files(tmp_path, {n: "\n".join([h, *(f"{k},{i}" for i, k in enumerate(c))]) for n, (h, c) in files.items()})
    assert build(Table("a.csv", join="side.csv=k", **options)).columns["row"] == expected


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet", "pandas", "polars", "dicts"])
def test_a_key_may_be_left_out_of_any_source(build, form):
    LOG.write_ndjson("a.jsonl"), LOG.write_parquet("a.parquet"), LOG.write_csv("a.csv")
    given = {"pandas": LOG.to_pandas(), "polars": LOG, "dicts": LOG.to_dicts()}.get(form, f"a.{form}")
    result = build(Table(given, join=JOIN, exclude="user,item,city"))
    assert result.columns == JOINED.drop("user", "item", "city").to_dict(as_series=False)


def test_keys_can_have_several_columns_and_come_from_a_folder_or_another_side_table(tmp_path, build):
    files = {
        "in/store=1/a.csv": "day,n\n2024-01-01,0\n2024-01-02,1\n",
        "in/store=2/a.csv": "day,n\n2024-01-01,2\n2024-01-02,3\n",
        "dim/v=1/stores.jsonl": '{"store": 1, "region": "n"}\n{"store": 2, "region": "s"}\n',
    }
    write_files(tmp_path, files)
    days = [datetime.date(2024, 1, day) for day in (1, 2, 1)]
    pl.DataFrame({"region": ["n", "n", "s"], "day": days, "rain": [5, 6, 7]}).write_parquet("weather.parquet")
    join = {"dim/v=1": "store", tmp_path / "weather.parquet": ["region", "day"]}
    data = build(Table("in", partitions=True, join=join, exclude="region")).data
    assert data.read()["rain"].to_pylist() == [5, 6, 7, None]
    prepare = shardsmith.Preprocessor(reader.Loader(data.select(), batch_size=1, features=["rain"], fill=0))
    assert prepare({"store": [2, 1], "day": ["2024-01-01"] * 2})["rain"].tolist() == [7, 5]
    assert prepare({"store": 2, "day": "2024-01-01"})["rain"].tolist() == [7]


def test_the_label_and_the_split_key_can_come_from_a_side_table(tmp_path, build):
    files = {
        "d/a.csv": "id,x\n1,5\n2,6\n3,7\n4,8\n",
        "d/labels.csv": "id;pet;fold;w\n3;cat;1;0,5\n2;Dog;0;1,5\n1;dog;0;2\n",
    }
    write_files(tmp_path, files)
    source = Table("d", join="d/labels.csv=id", label="pet", label_map={"Dog": "dog"})
    result = build(source, max_bad=1, split_by="fold", split_values={"val": [1]}, allow="no-shared-class")
    assert result.data.vocabulary("pet") == ["cat", "dog"]
    assert result.columns == {"id": [1, 2], "x": [5, 6], "pet": [1, 1], "fold": [0, 0], "w": [2, 1.5]}
    assert result.rejects == [(5, "pet", "")]
    assert "changed nothing" not in result.notes


def test_the_example_recipe_runs_from_any_folder(tmp_path):
    job = write_files(tmp_path / "job", {"logs/day=1/a.csv": "user_id,item_id,clicked\n" + "3,i1,0\n4,i2,1\n" * 9})
    USERS.rename({"user": "user_id"}).write_csv(job / "users.csv")
    ITEMS.rename({"item": "item_id"}).write_parquet(job / "items.parquet")
    write_files(job, {"logs/day=30/a.csv": "user_id,item_id,clicked,device\n3,i2,1,phone\n"})
    for name in ("events.toml", "events_features.py"):
        shutil.copy(Path(__file__).parents[2] / "schemas" / name, job)
    found = reader.open(shardsmith.run(job / "events.toml").path).read("val").to_pylist()
    assert [(row["day"], row["device"], row["price"], row["log_price"]) for row in found] == [
        (30, "phone", 0.5, pytest.approx(np.log(1.5)))
    ]


def test_a_changed_side_table_is_a_change_of_input_that_moves_no_row(tmp_path):
    def night(**options):
        source = Table("logs", **{"join": JOIN} | options.pop("source", {}))
        summary = shardsmith.convert(source, "out", split="train=0.5,val=0.5", **options)
        return summary.tasks_run, reader.open("out").read("val").to_pydict()

    _, first = night()
    (tmp_path / "users.csv").touch()
    assert night() == (0, first)
    write_files(tmp_path, {"logs/2.csv": LOG[:1].write_csv()})
    assert night()[0] == 1
    (older := USERS.with_columns(pl.col("age") + 1)).write_csv("users.csv")
    ran, second = night()
    count = len(first["id"])
    assert (ran, second["id"][:count]) == (2, first["id"])
    assert second["age"][:count] == [None if age is None else age + 1 for age in first["age"]]

    older.with_columns(new=1).write_csv("users.csv")
    with pytest.raises(DataError, match=r'users\.csv has "new".*--add-columns'):
        night()
    assert night(add_columns=True)[1]["new"] == [None if city is None else 1 for city in second["city"]]
    older.write_csv("users.csv")
    with pytest.raises(DataError, match='no longer has "new"'):
        night()
    with pytest.raises(UsageError, match="the dataset joins on user; item, and this run on nothing"):
        night(source={"join": []})
    assert night(rebuild=True)[1] == second


def test_schema_from_and_repair_find_the_side_tables(tmp_path, build):
    first = build(Table("logs", join=JOIN, vocab="city", exclude="user"))
    LOG[:9].write_csv("new.csv")
    assert build(Table("new.csv"), schema_from=first.path).data.read().equals(first.data.read()[:9])
    lost = {
        path: path.read_bytes()
        for path in [*first.path.glob("shards/*"), first.path / first.data._manifest.join_files[0].path]
    }
    for path in lost:
        path.unlink()
    shardsmith.verify(first.path, repair=True)
    assert {path: path.read_bytes() for path in lost} == lost


@pytest.mark.parametrize("exclude", [(), ("user",)])
def test_a_saved_preprocessor_joins_rows_that_have_only_the_key(tmp_path, build, exclude):
    source = Table(
        "logs", label="y", join=JOIN, vocab="city", hash={"item": 7}, cross={"city,item": 99}, exclude=exclude
    )
    result = build(source)
    loader = reader.Loader(result.path, batch_size=4000, training=False, fill=0)
    [(expected, _)] = loader
    shardsmith.Preprocessor(loader).save("saved")
    shutil.rmtree(result.path), (tmp_path / "users.csv").unlink(), (tmp_path / "items.parquet").unlink()
    prepare, raw = pickle.loads(pickle.dumps(shardsmith.Preprocessor.load("saved"))), LOG.drop("y")
    raw.write_ndjson("a.jsonl")
    texts = raw.cast(pl.String).to_dicts()
    for given in (raw.to_dicts(), texts, texts[:5] + raw[5:].to_dicts(), raw, raw.to_pandas(), "logs/1.csv", "a.jsonl"):
        np.testing.assert_equal(prepare(given), expected)
    [(batch, _)] = prepare.batches("logs", batch_size=4000)
    np.testing.assert_equal(batch, expected)
    row = raw.row(1, named=True)
    np.testing.assert_equal(prepare(row), {name: values[1:2] for name, values in expected.items()})
    assert prepare([row | {"age": 99}, row])["age"].tolist() == [99, expected["age"][1]]
    with pytest.raises(DataError, match='lacks the column "user"'):
        prepare({"id": 1, "item": "i1"})
    with pytest.raises(UsageError, match="cannot express the option join"):
        prepare.keras()


@pytest.mark.parametrize(
    ("side", "options", "message"),
    [
        ("user,a\n1,5\n\n2,6\n1.0,7\n", {}, r'side\.csv:5: the key "user" is "1.0" here and in side\.csv:2'),
        ("user,item\n1,5\n", {}, r'both side\.csv and logs/1\.csv have a column "item"'),
        ("user,age\n1,5\n", {"join": ["users.csv=user", "side.csv=user"]}, 'have a column "age"'),
        ("usr,a\n1,5\n", {}, r'side\.csv has no column "user".*usr'),
        ("usr,a\n1,5\n", {"join": "side.csv=usr"}, 'the input has no column "usr".*user'),
        ("user,a\n1,5\n2,x\n", {"types": {"a": "int64"}}, r'side\.csv:3: column "a" expects a whole number'),
        ("user,a\n1,5\n2\n3,4\n", {}, r"side\.csv:3: the row has 1 cell"),
        ("user,a\n", {}, "no rows|is empty"),
        ("user,a\n,5\n", {}, "no row with a key"),
        ("user,a\n1,5\n", {"exclude": "us*"}, "Narrow the glob"),
        ("", {"join": "absent.csv=user"}, "no such file"),
        ("", {"join": "side.csv"}, "expected FILE=KEY"),
    ],
)
def test_mistakes_are_explained(tmp_path, build, side, options, message):
    write_files(tmp_path, {"side.csv": side})
    with pytest.raises((DataError, UsageError), match=message):
        build(Table("logs", **{"join": "side.csv=user"} | options))


@pytest.mark.parametrize(("limit", "value"), [("MAX_ROWS", 999), ("MAX_BYTES", 20_000)])
def test_a_side_table_has_a_limit(tmp_path, build, monkeypatch, limit, value):
    monkeypatch.setattr(held_tables, limit, value)
    text = "user,a\n" + "".join(f"{i},{'x' * 99}\n" for i in range(1000))
    write_files(tmp_path, {"side.csv.gz": gzip.compress(text.encode())})
    with pytest.raises(DataError, match="past the limit"):
        build(Table("logs", join="side.csv.gz=user"))


@pytest.mark.parametrize(
    "join", ["a.csv=k", {Path("a.csv"): "k"}, {"a.csv": ["k"]}, ("a.csv", "k"), [(Path("a.csv"), ("k",))]], ids=repr
)
def test_the_ways_to_write_a_join_in_python(join):
    assert Table("logs", join=join).join == ("a.csv=k",)


@pytest.mark.parametrize("join", [Path("a.csv"), {"a.csv": None}, {"user": USERS}], ids=["path", "no key", "frame"])
def test_a_join_without_a_file_or_a_key_shows_an_example(join):
    with pytest.raises(UsageError, match="user_id"):
        Table("logs", join=join)


def test_a_message_about_a_side_table_does_not_promise_that_a_syntax_option_helps(tmp_path):
    write_files(tmp_path, {"bad.csv": 'user,city\n1,a\n2,"b"c\n', "odd.csv": '"user,city\n1,a\n'})
    for name in ("bad", "odd"):
        with pytest.raises(DataError, match=rf"{name}\.csv:.*--no-quotes.* do not apply to a side table"):
            shardsmith.convert(Table("logs", join=f"{name}.csv=user"), "out")


@pytest.mark.parametrize("keys", [("7", "8"), ("", "")], ids=["spelt differently", "missing"])
def test_a_join_without_any_match_stops_until_it_is_allowed(tmp_path, keys):
    write_files(tmp_path, {"ages.csv": "id,age\n007,30\n008,40\n", "t.csv": "id,y\n{},0\n{},1\n".format(*keys)})
    source = Table("t.csv", join="ages.csv=id")
    with pytest.raises(DataError, match=r"ages\.csv has no match .* any of 2 rows.*--allow join-no-match"):
        shardsmith.convert(source, "out")
    assert shardsmith.convert(source, "out", allow="join-no-match").tasks_run == 0
    with pytest.raises(DataError, match="join-no-match"):
        shardsmith.convert(source, "out")


@pytest.mark.parametrize(
    ("known", "keys", "stops"),
    [(40, [f"U{i}" for i in range(40)], True), (40, ["new"] * 40, False), (4, [f"u{i}" for i in range(4, 40)], False)],
    ids=["spelt differently", "one new user", "few rows match anyway"],
)
def test_a_night_whose_keys_have_no_match(tmp_path, known, keys, stops):
    users = [f"u{i}" for i in range(40)]
    write_files(tmp_path, {"ages.csv": "id,age\n" + "".join(f"{user},30\n" for user in users[:known])})
    write_files(tmp_path, {"days/1.csv": "id,y\n" + "".join(f"{user},0\n" for user in users)})
    shardsmith.convert(source := Table("days", join="ages.csv=id"), "out")
    write_files(tmp_path, {"days/2.csv": "id,y\n" + "".join(f"{key},1\n" for key in keys)})
    if stops:
        with pytest.raises(DataError, match=r"none of the first keys of days/2\.csv.*--allow join-no-match"):
            shardsmith.convert(source, "out")
    assert shardsmith.convert(source, "out", allow=["join-no-match"] if stops else []).version == 2


def test_doubts_about_a_side_table_stop_the_run(tmp_path):
    files = {"t.csv": "id,y\n1,0\n", "tags.csv": 'id,tags\n1,"[a, b]"\n', "lake/a.csv": "id,n\n1,2\n"}
    write_files(tmp_path, files | {"lake/_delta_log/0.json": "{}"})
    with pytest.raises(DataError, match=r"In tags\.csv: .*--allow list-brackets"):
        shardsmith.convert(Table("t.csv", join="tags.csv=id", multi="tags=,"), "out")
    with pytest.raises(DataError, match=r"In lake: .*--allow table-format"):
        shardsmith.convert(Table("t.csv", join="lake=id"), "out")


def test_a_side_table_has_the_partition_columns_below_its_path(tmp_path, build):
    files = {"dt=1/t.csv": "id\n1\n2\n", "dt=0/u/land=de/a.csv": "id\n2\n", "dt=0/u/land=fr/a.csv": "id\n1\n"}
    write_files(tmp_path, files)
    assert build(Table("dt=1", join="dt=0/u=id")).columns == {"id": [1, 2], "dt": [1, 1], "land": ["fr", "de"]}


@pytest.mark.parametrize(
    ("side", "weights", "days"),
    [
        ("k,w,d\n1,1.125,12/25/2024\n2,2.250,01/02/2024\n", [1.125, 2.25], [25, 2]),
        ("k;w;d\n1;1,125;01.02.2024\n2;2,250;03.04.2024\n", [1.125, 2.25], [1, 3]),
        ("k;w;d\n1;1.125;2024-02-01\n2;2.250;2024-02-02\n", None, None),
        ("k,w,d\n1,1,01/02/2024\n2,2,03/04/2024\n", None, None),
    ],
)
def test_a_side_table_has_its_own_formats(tmp_path, build, side, weights, days):
    write_files(tmp_path, {"t.csv": "k;x\n1;1,5\n2;2,5\n", "s.csv": side})
    source = shardsmith.Table(tmp_path / "t.csv", decimal=",", date_order="dmy", join={tmp_path / "s.csv": "k"})
    if weights is None:
        with pytest.raises(shardsmith.DataError, match="--allow side-table-format"):
            build(source)
    else:
        found = build(source).columns
        assert (found["w"], [each.day for each in found["d"]]) == (weights, days)


@pytest.mark.parametrize("lowest", [-(2**63), -3, 10**9, 2**63 - 40_000])
@pytest.mark.parametrize("step", [1, 3, 1000])
def test_integer_keys_are_found_as_a_dict_finds_them(lowest, step):
    """Keys that lie close together are looked up by their offset."""
    keys = [lowest + step * (7 * number % 30) for number in range(30)]
    sought = [*range(max(lowest - 5, -(2**63)), lowest + 100), *keys, -(2**63), 0, 2**63 - 1]
    found = KeyIndex([pa.array(keys)]).find([pa.array(sought)])
    assert found.tolist() == [keys.index(key) if key in keys else -1 for key in sought]
