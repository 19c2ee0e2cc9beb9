"""A value gives the same arrays in whichever form, and through whichever kind of source, it arrives."""

import csv
import datetime as dt
import enum
import itertools
import uuid
from decimal import Decimal
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import shardsmith
from helpers import exact
from shardsmith import Arrays, DataError, Files, Preprocessor, Table, reader
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.values import convert
from shardsmith.values.dict_rows import RowCollector
from shardsmith.values.python_values import ValueRules

Colour = enum.Enum("Colour", {"RED": "red", "BLUE": "blue"})
Level = enum.IntEnum("Level", {"LOW": 1, "HIGH": 2})
NOON, EAST = dt.datetime(2024, 1, 2, 12), dt.timezone(dt.timedelta(hours=2))
GAPS = [None, float("nan"), np.float32("nan"), pd.NA, pd.NaT, np.datetime64("NaT", "s"), np.ma.masked, Decimal("NaN")]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("values")
    (root / "one.txt").touch()
    return (root / str(number) for number in itertools.count())


def converted(folders, source, **options):
    return reader.open(shardsmith.convert(source, next(folders), workers=1, **options).path)


def as_files(folders, rows, **options):
    return Files(next(folders).parent / "one.txt", read=lambda _: rows, version="1", exclude="source", **options)


def loader_of(data):
    views = {name: reader.Fill(mask=True) for name in data.features}
    return reader.Loader(data, views=views, batch_size=100, training=False)


def bits(features):
    return {name: (values.dtype, exact(values.tolist())) for name, values in features.items()}


def objects(values):
    return pd.Series(np.fromiter(values, object, len(values)), dtype=object)


# By column: its values, their type in Polars, their dtype in pandas, and other forms that a value may take.
COLUMNS = {
    "count": (st.integers(-(2**63), 2**63 - 1), pl.Int64, "Int64", [np.int64, Decimal, np.array]),
    "small": (st.sampled_from([1, 2]), pl.Int128, "UInt8", [Level, np.uint8]),
    "ratio": (st.integers(-999, 999).map(lambda n: n + 0.25), pl.Float32, "float64", [np.float32, Decimal]),
    "flag": (st.booleans(), pl.Boolean, "boolean", [np.bool_]),
    "word": (st.text('ab ,"é', min_size=1).map("w{}w".format), pl.String, "str", [np.str_, Path]),
    "colour": (st.sampled_from(["red", "blue"]), pl.Categorical, "category", [Colour]),
    "user": (st.uuids().map(str), pl.String, "string", [uuid.UUID]),
    "clock": (st.times().map(str), pl.String, "str", [dt.time.fromisoformat]),
    "time": (
        st.datetimes(dt.datetime(1900, 1, 1), dt.datetime(2200, 1, 1)),
        pl.Datetime("ns"),
        "datetime64[us]",
        [np.datetime64, pd.Timestamp, lambda time: time.replace(tzinfo=dt.UTC).astimezone(EAST)],
    ),
}


@st.composite
def tables(draw):
    """Returns columns of plain values with None for a gap, and rows that have the same values in any form."""
    count, plain, varied = draw(st.integers(1, 5)), {}, {}
    for name, (values, _, _, forms) in COLUMNS.items():
        cells = values if name == "count" else st.none() | values  # a CSV file cannot have a row of gaps alone
        plain[name] = [draw(values), *(draw(cells) for _ in range(count))]
        varied[name] = [
            draw(st.sampled_from(GAPS)) if value is None else draw(st.sampled_from([lambda same: same, *forms]))(value)
            for value in plain[name]
        ]
    return plain, varied


@settings(max_examples=12, derandomize=True, deadline=None, phases=[Phase.generate])
@given(tables(), st.booleans())
def test_every_way_in_gives_the_same_arrays(folders, table, has_ids):
    plain, varied = table
    rows = [dict(zip(varied, cells, strict=True)) for cells in zip(*varied.values(), strict=True)]
    with (path := next(folders).with_suffix(".csv")).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list(plain), *zip(*plain.values(), strict=True)])
    frames = [
        pd.DataFrame({name: pd.Series(objects(values), dtype=COLUMNS[name][2]) for name, values in plain.items()}),
        pd.DataFrame({name: objects(values) for name, values in varied.items()}),
        pl.DataFrame(plain, {name: column[1] for name, column in COLUMNS.items()}),
    ]
    # Arrays and Files keep the width of a float, while a table chooses one.
    options = {"types": {"ratio": "float32"}}
    if has_ids:
        options |= {"vocab": ["small", "colour", "word"], "hash": dict.fromkeys(["count", "user", "clock"], 10**9)}
    sources = [Table(each, **options) for each in (path, rows, iter(rows), *frames)]
    if not has_ids:
        sources += [as_files(folders, rows, **options), Arrays(varied, **options)]
        sources += [Arrays({name: frame[name] for name in plain}, **options) for frame in frames]
    loaders = [loader_of(converted(folders, source)) for source in sources]
    expected = bits(next(iter(loaders[0])))
    for number, loader in enumerate(loaders):
        assert bits(next(iter(loader))) == expected, number
    for prepare in map(Preprocessor, loaders[:2]):
        for each in (path, rows, varied, *frames):
            assert bits(prepare(each)) == expected
        first = {name: (dtype, values[:1]) for name, (dtype, values) in expected.items()}
        assert bits(prepare(rows[0])) == first


_SCALARS = [st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False), st.text(), st.binary(), st.booleans()]
_SCALARS += [st.datetimes(), st.timedeltas(dt.timedelta(-(10**6)), dt.timedelta(10**6))]


@given(st.one_of(st.lists(st.none() | each, min_size=1) for scalar in _SCALARS for each in (scalar, st.lists(scalar))))
def test_values_of_one_type_become_the_column_that_pyarrow_makes(values):
    assert exact(convert.to_arrow(values, ValueRules()).to_pylist()) == exact(pa.array(values).to_pylist())


@pytest.mark.parametrize(
    ("values", "stored"),
    [
        ([2**53 + 1, float("nan")], [2**53 + 1, None]),
        ([2**64 - 1, None], [2**64 - 1, None]),
        ([2**70, 1], [str(2**70), "1"]),
        ([1, "a", True], ["1", "a", "True"]),
        ([NOON.date(), NOON], [NOON.replace(hour=0), NOON]),
        ([dt.timedelta(seconds=1), pd.Timedelta("2s"), np.timedelta64(3, "s")], [10**6, 2 * 10**6, 3 * 10**6]),
        ([bytearray(b"\xff"), memoryview(b"a")], [b"\xff", b"a"]),
        ([[Colour.RED], float("nan"), ("blue",)], [["red"], None, ["blue"]]),
        ([[0.5, float("nan")], []], [[0.5, float("nan")], []]),
        ([pa.scalar(1), np.ma.array(2)], [1, 2]),
    ],
)
def test_unusual_values_are_stored_alike(folders, values, stored):
    rows = [{"x": value} for value in values]
    sources = Table(rows), Table(pd.DataFrame({"x": objects(values)})), Arrays({"x": values}), as_files(folders, rows)
    found = [exact(converted(folders, source).read()["x"].to_pylist()) for source in sources]
    assert found == [exact(stored)] * 4


@pytest.mark.parametrize(
    ("value", "message"),
    [({1}, "has no order"), (1j, "is of type complex"), (np.timedelta64(1, "M"), "not a fixed duration")],
    ids=str,
)
def test_a_value_that_cannot_be_stored_is_refused_alike(folders, value, message):
    rows, frame = [{"x": 1}, {"x": value}], pd.DataFrame({"x": objects([1, value])})
    for source in (Table(rows), Table(iter(rows)), Table(frame), as_files(folders, rows)):
        with pytest.raises(DataError, match=f':2: column "x" .*{message}'):
            converted(folders, source)
    with pytest.raises(DataError, match=f'"x" .*{message}'):
        converted(folders, Arrays({"x": [1, value]}))
    with pytest.raises(DataError, match=f'row 2 .*column "x" .*{message}'):
        Preprocessor(loader_of(converted(folders, Table(rows[:1]))))(rows)


def _by_itself(batch):
    return pa.record_batch({"x": pc.divide(batch["x"], batch["x"])})


def test_nan_is_missing_in_files_and_arrow_too(folders):
    table = pa.table({"x": [0.5, float("nan")]})
    pq.write_table(table, parquet := next(folders).with_suffix(".parquet"))
    (lines := parquet.with_suffix(".jsonl")).write_text('{"x": 0.5}\n{"x": NaN}\n')
    forms = [table, table.to_batches(), pl.from_arrow(table), parquet, lines]
    for data in (converted(folders, Table(each)) for each in forms):
        assert data.read()["x"].to_pylist() == [0.5, None]
    divided = Table(pa.table({"x": [1.0, 0.0]}), function=_by_itself, function_version="1")
    assert converted(folders, divided).read()["x"].to_pylist() == [1, None]
    prepare = Preprocessor(reader.Loader(data, views={"x": reader.Fill(-1)}))
    assert [prepare(each)["x"].tolist() for each in (table, parquet, {"x": table["x"].to_numpy()})] == [[0.5, -1]] * 3


def test_the_fields_of_dicts_are_columns_in_every_form(folders):
    rows = [{"n": 1, "geo": None}, {"n": 2, "geo": {"at": {"lat": 1.5}, "city": "Bern"}}]
    forms = [rows, pd.DataFrame(rows), pl.DataFrame(rows), pa.Table.from_pylist(rows)]
    for each in [*forms, pa.Table.from_pylist(rows).to_pandas(types_mapper=pd.ArrowDtype)]:
        data = converted(folders, Table(each))
        assert data.read().to_pydict() == {"n": [1, 2], "geo.at.lat": [None, 1.5], "geo.city": [None, "Bern"]}
        assert bits(Preprocessor(loader_of(data))(each)) == bits(next(iter(loader_of(data))))


def test_a_mask_makes_whole_values_missing_and_is_never_dropped(folders):
    whole = {"n": np.ma.masked_equal([1, -9], -9), "x": np.ma.masked_equal([[1.0, 2.0], [-9, -9]], -9)}
    data = converted(folders, Arrays(whole))
    assert data.read().to_pydict() == {"n": [1, None], "x": [[1, 2], None]}
    prepare, rows = Preprocessor(loader_of(data)), [{"n": n, "x": x} for n, x in zip(*whole.values(), strict=True)]
    assert bits(prepare(whole)) == bits(prepare(rows)) == bits(next(iter(loader_of(data))))
    pairs = np.ma.array(np.array([(1, 2), (3, 4)], [("a", "i4"), ("b", "i4")]), mask=[(0, 1), (0, 0)])
    assert converted(folders, Arrays({"p": pairs})).read().to_pydict() == {"p.a": [1, 3], "p.b": [None, 4]}
    partial = whole | {"x": np.ma.masked_equal([[1.0, 2.0], [3.0, -9]], -9)}
    for each in (partial, partial | {"x": list(partial["x"])}):
        with pytest.raises(DataError, match="mask would be lost"):
            converted(folders, Arrays(each))
        with pytest.raises(DataError, match=r"row 2 .*mask would be lost"):
            prepare(each)


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))), ids=str)
def test_an_arrow_tensor_keeps_the_order_of_its_numbers(folders, axes):
    stored = np.arange(72, dtype=np.int16).reshape(3, 2, 3, 4)
    values = np.stack([each.transpose(axes) for each in stored])  # as Arrow's specification defines a permutation
    kind = pa.fixed_shape_tensor(pa.int16(), [2, 3, 4], permutation=list(axes))
    column = pa.ExtensionArray.from_storage(kind, pa.FixedSizeListArray.from_arrays(stored.ravel(), 24))[1:]
    flat = converted(folders, Table(pa.table({"x": column})))
    assert flat.read()["x"].to_pylist() == values[1:].reshape(2, -1).tolist()
    data = converted(folders, Arrays({"x": column}))
    assert data.read()["x"].to_pylist() == values[1:].tolist()
    for each in (flat, data):
        assert bits(Preprocessor(loader_of(each))(pa.table({"x": column}))) == bits(next(iter(loader_of(each))))


def test_arrays_take_the_columns_of_frames(folders):
    grid = np.arange(8, dtype=np.int8).reshape(2, 2, 2)
    order = pd.Categorical(["low", "high"], ["low", "high"], ordered=True)
    columns = {"grid": pl.Series(grid), "ragged": pl.Series([[1], [2, 3]]), "y": pd.Series(order)}
    data = converted(folders, Arrays(columns, label="y"))
    assert [each.describe() for each in data.features.values()] == ["int8 [2, 2]", "int64 [?]", "class"]
    assert data.read().to_pydict() == {"grid": grid.tolist(), "ragged": [[1], [2, 3]], "y": [0, 1]}


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_a_frame_does_not_become_a_tensor_that_rounds_its_integers(folders, make):
    with pytest.raises(DataError, match="would lose digits"):
        converted(folders, Arrays({"x": make({"a": [2**53 + 1], "b": [0.5]})}))


def test_polars_columns_that_arrow_lacks_are_read_as_python_values(folders):
    frame = pl.DataFrame(
        {
            "list": pl.Series([[1], None], dtype=pl.List(pl.Int128)),
            "user": pl.Series([uuid.UUID(int=1), None], dtype=pl.Object),
            "of": pl.Series([{"n": 2**100}, None], dtype=pl.Struct({"n": pl.Int128})),
        }
    )
    expected = {"list": [[1], None], "user": [str(uuid.UUID(int=1)), None], "of.n": [str(2**100), None]}
    assert [converted(folders, Table(each)).read().to_pydict() for each in (frame, iter([frame]))] == [expected] * 2


def test_arrow_uuids_and_times_of_day_are_their_text(folders):
    values = {"user": [uuid.uuid4(), None], "clock": [dt.time(1, 2), dt.time(0, 0, 10, 500_000)]}
    table = pa.table({"user": pa.array([values["user"][0].bytes, None], pa.uuid()), "clock": values["clock"]})
    expected = {name: [None if each is None else str(each) for each in column] for name, column in values.items()}
    assert converted(folders, Table(table)).read().to_pydict() == expected


@pytest.mark.parametrize("words", [("True", "False"), ("TRUE", "FALSE"), ("true", "false")], ids=str)
def test_booleans_get_the_ids_of_the_text_in_the_files(folders, words):
    (path := next(folders).with_suffix(".csv")).write_text("a,b\n" + "".join(f"{word},{word}\n" for word in words))
    options, frame = {"vocab": "a", "hash": {"b": 10**9}}, pd.read_csv(path)
    data = reader.open(shardsmith.convert(Table(path, **options), output := next(folders), workers=1).path)
    frame.to_parquet(parquet := path.with_suffix(".parquet"))
    prepare, expected = Preprocessor(loader_of(data)), bits(next(iter(loader_of(data))))
    assert [bits(prepare(each)) for each in (frame, frame.to_dict("records"), parquet)] == [expected] * 3
    later = reader.open(shardsmith.convert(Table([path, parquet], **options), output, workers=1).path)
    assert later.read().to_pylist() == data.read().to_pylist() * 2


@pytest.mark.parametrize(
    ("cells", "value", "message"),
    [("02134 90210", 2134, "leading zeros"), ("7.0 8.0", 7, "a decimal point"), ("2024-01-02", NOON, "no times")],
)
def test_a_value_whose_text_in_the_files_is_unknown_is_refused_for_ids(folders, cells, value, message):
    (path := next(folders).with_suffix(".csv")).write_text("\n".join(["a", *cells.split(), ""]))
    with pytest.raises(DataError, match=message):
        Preprocessor(loader_of(converted(folders, Table(path, hash={"a": 1000}))))({"a": value})


def test_floats_and_times_get_their_ids_where_the_dataset_was_made_of_such_values(folders):
    frame = pd.DataFrame({"a": [7, None, 1e10], "b": [NOON, None, NOON]})
    loader = loader_of(converted(folders, Table(frame, vocab="a", hash={"b": 1000})))
    prepare = Preprocessor(loader)
    assert bits(prepare(frame)) == bits(prepare(frame.to_dict("records"))) == bits(next(iter(loader)))


def test_a_dataset_from_before_format_3_keeps_what_its_ids_and_splits_were_made_of(folders):
    user, nan = uuid.UUID(int=5), float("nan")
    frame = pd.DataFrame({"colour": [Colour.RED], "hashed": [Colour.RED], "user": [user], "clock": [dt.time(1)]})
    with mock.patch.object(SchemaPolicy, "has_old_rules", True):
        data = converted(folders, Table(frame, vocab="colour,clock", hash={"hashed": 1000}))
        for source in (Table([{"x": 1}, {"x": nan}]), Arrays({"x": pd.Series([1, None], dtype="Int64")})):
            assert exact(converted(folders, source).read()["x"].to_pylist()) == exact([1.0, nan])
    assert (data.vocabulary("colour")[2:], data.vocabulary("clock")[2:]) == (["Colour.RED"], ["01:00:00.000000"])
    assert data.read()["user"].to_pylist() == [user.bytes]
    prepare = Preprocessor(loader_of(data))
    with pytest.raises(DataError, match=r"Pass 'Colour\.RED' if it was converted from a DataFrame"):
        prepare(frame)
    assert bits(prepare(frame.assign(hashed="Colour.RED"))) == bits(next(iter(loader_of(data))))


_CELLS = st.none() | st.integers(0, 3) | st.lists(st.integers(0, 3), max_size=2)
_ROWS = st.dictionaries(st.sampled_from("abc"), _CELLS | st.dictionaries(st.sampled_from("de"), _CELLS), max_size=3)


@given(st.lists(_ROWS, max_size=8), st.booleans())
def test_irregular_rows_keep_each_value_in_its_row(rows, is_list):
    collector = RowCollector((), ValueRules(), 1 << 20)
    for row in [] if is_list else rows:
        collector.add(row)
    found = [row for batch in collector.add_all(rows if is_list else []) for row in batch.to_pylist()]
    expected = [pd.json_normalize([row]).to_dict("records") or [{}] for row in rows]
    assert [{key: value for key, value in row.items() if value is not None} for row in found] == [
        {key: value for key, value in row.items() if value is not None} for [row] in expected
    ]
