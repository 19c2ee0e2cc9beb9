"""`Table` takes Arrow streams and iterables of dicts."""

import datetime
import decimal
import re
import tracemalloc

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import shardsmith
from helpers import run_python, write_files
from shardsmith import DataError, Table, UsageError, reader

FRAME = pl.DataFrame(
    {
        "id": range(3000),
        "x": [0.5, None, -2.0] * 1000,
        "code": ["007", "a text that is longer than twelve bytes", None] * 1000,
        "ok": [True, False, None] * 1000,
        "at": [datetime.datetime(2024, 1, 2, 3, 4, 5, 6), None, datetime.datetime(1970, 1, 1)] * 1000,
        "tags": [["a", "b"], [], None] * 1000,
        "raw": [b"\xff", b"", None] * 1000,
        "geo": [{"lat": 1.5}, {"lat": None}, {"lat": 2.0}] * 1000,
    }
)
EXPECTED = FRAME.with_columns(pl.col("geo").struct.field("lat").alias("geo.lat")).drop("geo").to_dict(as_series=False)
SOURCES = {
    "polars": lambda: FRAME,
    "lazy": FRAME.lazy,
    "table": FRAME.to_arrow,
    "reader": lambda: FRAME.to_arrow().to_reader(max_chunksize=77),
    "batches": lambda: iter(FRAME.to_arrow().to_batches(max_chunksize=500)),
    "duckdb": lambda: duckdb.connect().from_arrow(FRAME.to_arrow()),
    "list": FRAME.to_dicts,
    "generator": lambda: FRAME.iter_rows(named=True),
}


@pytest.mark.parametrize("name", SOURCES)
def test_every_kind_of_stream_gives_what_polars_has(build, name):
    result = build(Table(SOURCES[name]()), shard_size=150_000, workers=2 if name == "generator" else 1)
    assert result.columns == EXPECTED
    assert result.summary.tasks_run > 1


def test_the_types_of_polars(build):
    frame = pl.DataFrame(
        {
            "cat": pl.Series(["b", None, "a"], dtype=pl.Categorical),
            "enum": pl.Series(["b", None, "a"], dtype=pl.Enum(["b", "a"])),
            "cats": pl.Series([["b"], None, []], dtype=pl.List(pl.Categorical)),
            "array": pl.Series([[1, 2], None, [5, 6]], dtype=pl.Array(pl.Int8, 2)),
            "money": [decimal.Decimal("1.25"), None, decimal.Decimal(2)],
            "nothing": [None] * 3,
            "nested": [[[1]], None, None],
        }
    )
    assert build(Table(frame, exclude="nested")).columns == frame.drop("nested").to_dict(as_series=False)
    with pytest.raises(DataError, match='column "nested" holds'):
        build(Table(frame))
    with pytest.raises(DataError, match='column "thing" is of type object'):
        build(Table(pl.DataFrame({"thing": pl.Series([object()], dtype=pl.Object)})))


def test_a_generator_is_read_once_although_types_and_keys_change_late_and_a_vocabulary_is_counted(build):
    def rows():
        row = {"list": [0]}  # the same objects each time
        for i in range(70_000):
            row["n"], row["word"], row["list"][0] = i, f"w{i % 3}", i
            yield row
        yield {"n": 0.5, "late": "x"}

    result = build(Table(rows(), vocab="word"))
    assert result.columns["n"] == [*range(70_000), 0.5]
    assert result.columns["list"] == [[i] for i in range(70_000)] + [None]
    assert result.columns["late"] == [None] * 70_000 + ["x"]
    assert sorted(result.data.vocabulary("word")[2:]) == ["w0", "w1", "w2"]


def test_python_values(build):
    zone = datetime.timezone(datetime.timedelta(hours=2))
    rows = [
        {
            "at": datetime.datetime(2024, 1, 1, 2, tzinfo=zone),
            "n": np.int8(1),
            "v": np.ones(2),
            "s": np.str_("a"),
            3: 1,
        },
        {"at": np.datetime64("2024-01-02", "ns"), "n": 2**63, "v": (2, 3.5), "s": float("nan"), 3: "x"},
        {"at": datetime.date(2024, 1, 3), "n": pd.NA, "v": None, "s": "", 3: True},
    ]
    assert build(Table(rows)).columns == {
        "at": [datetime.datetime(2024, 1, day) for day in (1, 2, 3)],
        "n": [1, 2**63, None],
        "v": [[1, 1], [2, 3.5], None],
        "s": ["a", None, ""],
        "3": ["1", "x", "True"],
    }
    assert build(Table([{"a": 1}, {"a": [2]}, {"a": 3}, {}]), max_bad=1).rejects == [(2, "a", "[2]")]


class _Flaky:
    """An iterator that goes on after an exception, as a cursor can."""

    def __init__(self):
        self.count = 0

    def __iter__(self):
        return self

    def __next__(self):
        self.count += 1
        if self.count == 5:
            raise TimeoutError("the server went away")
        if self.count > 9:
            raise StopIteration
        return {"a": self.count}


class _Cursor:
    def __init__(self):
        self.rows = _Flaky()

    def __iter__(self):
        return self.rows


@pytest.mark.parametrize("make", [_Flaky, _Cursor])
def test_a_stream_that_fails_publishes_nothing_and_is_not_continued(tmp_path, make):
    rows = make()
    with pytest.raises(DataError, match=r"after 4 rows \(TimeoutError: the server went away\)") as caught:
        shardsmith.convert(Table(rows), tmp_path / "out")
    assert isinstance(caught.value.__cause__, TimeoutError)
    with pytest.raises(UsageError, match="already been read"):
        shardsmith.convert(Table(rows), tmp_path / "out")
    assert not (tmp_path / "out/manifest.json").exists()


@pytest.mark.parametrize("name", ["reader", "batches", "generator"])
def test_a_stream_that_was_used_up_is_refused(tmp_path, name):
    source = Table(stream := SOURCES[name]())
    shardsmith.convert(source, tmp_path / "out", dry_run=True)
    with pytest.raises(UsageError, match="already been read"):
        shardsmith.convert(source, tmp_path / "out")
    with pytest.raises((UsageError, DataError), match="make a new one"):
        shardsmith.convert([Table(FRAME), Table(stream)], tmp_path / "out")


def test_a_mistake_in_the_options_costs_no_row(build):
    rows = ({"a": i} for i in range(3))
    with pytest.raises(UsageError):
        Table(rows, lable="a")
    assert build(Table(rows)).columns == {"a": [0, 1, 2]}


@pytest.mark.parametrize("name", ["polars", "list"])
def test_converting_again_follows_the_stream(tmp_path, name):
    def night(frame, form=name, **options):
        given = {"polars": frame, "list": frame.to_dicts(), "pandas": frame.to_pandas()}[form]
        summary = shardsmith.convert(Table(given), tmp_path / "out", shard_size=70_000, **options)
        assert reader.open(summary.path).read().to_pydict() == frame.to_dict(as_series=False)
        return summary

    frame = FRAME["id", "code"]
    assert night(frame).tasks_run > 2
    assert night(pl.concat([frame[:123], frame[123:]], rechunk=False)).tasks_run == 0
    assert night(pl.concat([frame, frame[:5]])).tasks_run == 1
    night(frame[7:99], allow="shrunk-input")
    night(frame, "pandas")
    assert not list((tmp_path / "out").rglob("*.partial"))


@pytest.mark.parametrize("form", [pl.Series, pd.Series, pa.array], ids=["polars", "pandas", "arrow"])
def test_a_change_to_any_kind_of_column_is_noticed(tmp_path, form):
    def night(values, kind):
        frame = {pl.Series: pl.DataFrame, pd.Series: pd.DataFrame, pa.array: pa.table}[form]({"x": kind(form(values))})
        return reader.open(shardsmith.convert(Table(frame), output, workers=1).path).read()["x"].to_pylist()

    def same(column):
        return column

    encoders = {
        pl.Series: lambda column: column.cast(pl.Categorical),
        pd.Series: lambda column: column.astype("category"),
        pa.array: pa.Array.dictionary_encode,
    }
    cases = [(["a", ""], ["a", None], same), (["a" * 20], ["a" * 19 + "b"], same), ([["a"]], [["b"]], same)]
    for number, (old, new, kind) in enumerate([*cases, (["a"], ["b"], encoders[form])]):
        output = tmp_path / str(number)
        assert (night(old, kind), night(new, kind)) == (old, new)


def test_memory_does_not_grow_with_the_stream(build):
    build(Table([{"id": 0, "text": "x"}]))
    tracemalloc.start()
    result = build(
        Table({"id": i, "text": f"{i}".ljust(50_000, "x")} for i in range(4000)), compression="gzip", workers=1
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.data.splits == {"train": 4000}
    assert peak < 130e6  # of 200 MB


def test_iterables_of_paths_are_still_paths_and_other_things_are_explained(tmp_path, build):
    write_files(tmp_path, {"a.csv": "a\n1\n"})
    for paths in (tmp_path.glob("*.csv"), {str(tmp_path / "a.csv")}):
        assert build(Table(paths)).columns == {"a": [1]}
    for wrong, message in (
        (np.zeros((2, 2)), "an iterable of dicts, got ndarray"),
        ([(1, 2)], "stream:1: a row must be a dict"),
        ([{"a": 1}, {"a": [[1]]}], 'stream:2: column "a" is a nested list'),
        ([{"a": object()}], "is of type object"),
        ([{"a": {"b": 1}, "a.b": 2}], "both become the column"),
        (FRAME[:0], "the frame has no rows"),
        (FRAME[:0].to_arrow().to_reader(), "the stream has no rows"),
        (FRAME["id"], "an iterable of dicts, got Series"),
        (FRAME.lazy().select(pl.col("code").cast(int)), "reading the stream failed"),
        (duckdb.sql("select if(range < 1500000, 1, error('late')) a from range(2000000)"), "stream failed.*late"),
    ):
        with pytest.raises((UsageError, DataError), match=message):
            build(Table(wrong))


def test_it_needs_no_pandas(tmp_path):
    write_files(tmp_path, {"k=1/a.csv": "k,a\n1,2\n", "side.csv": "a,b\n2,x\n"})
    code = """if True:
        import sys, polars, shardsmith as s
        s.convert(s.Table([{"a": 2, "l": [1.5]}], join="side.csv=a"), "1")
        s.convert(s.Table(polars.DataFrame({"a": ["x"]})), "2")
        s.convert(s.Table("k=1", partitions=True), "3")
        assert "pandas" not in sys.modules
    """
    result = run_python(code, cwd=tmp_path)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("column", "advice"),
    [
        (pd.cut([1, 5], 2), r"pd\.cut.*astype\(str\).*cat\.codes"),
        (pd.interval_range(0, 2), r"intervals.*astype\(str\)"),
        (pd.period_range("2024-01", periods=2, freq="M"), r"periods.*to_timestamp"),
        (pd.Categorical(pd.period_range("2024-01", periods=2, freq="M")), "periods"),
    ],
)
def test_intervals_and_periods_get_advice(build, column, advice):
    frame = pd.DataFrame({"a": [1, 2], "b": column})
    with pytest.raises(DataError, match=f'column "b" holds .*{advice}'):
        build(Table(frame))
    assert build(Table(frame, exclude="b")).columns == {"a": [1, 2]}


def _converted(tmp_path, data, **options):
    summary = shardsmith.convert(Table(data, **options), tmp_path / "out", workers=1)
    return reader.open(summary.path).read().to_pydict(), "\n".join(summary.notes)


def test_pandas_frames_in_a_stream_are_read_as_one_frame_is(tmp_path):
    frame = pd.DataFrame(
        {"a": [1.5, np.nan, 2.0, 4.0], "b": [True, 1.5, "x", None], "c": pd.Categorical(list("pqpq")), "drop": 0},
        index=[5, 7, 20, 3],
    )
    found, _ = _converted(tmp_path, iter([frame[:3], frame[:0], frame[3:]]), exclude="drop")
    assert found == {"a": [1.5, None, 2.0, 4.0], "b": ["True", "1.5", "x", None], "c": list("pqpq")}
    years = pd.DataFrame({"a": [1, 2]}, index=pd.RangeIndex(2020, 2022, name="year"))
    assert _converted(tmp_path / "years", [years, {"a": 3}])[0] == {"year": [2020, 2021, None], "a": [1, 2, 3]}


@pytest.mark.parametrize("is_file", [False, True])
def test_the_row_numbers_and_periods_of_pandas_are_reported(tmp_path, is_file):
    frame = pd.DataFrame({"month": pd.period_range("2020", periods=3, freq="M")}, index=[4, 9, 2])
    frame.to_parquet(tmp_path / "a.parquet")
    found, notes = _converted(tmp_path, tmp_path / "a.parquet" if is_file else pa.table(frame))
    assert found == {"month": [600, 601, 602]}
    assert 'periods in "month" are stored as integers' in notes
    assert "the row numbers that pandas wrote" in notes


@pytest.mark.parametrize(
    "make",
    [
        lambda periods: pd.DataFrame({0: pd.cut([1, 2], 2)}),
        lambda periods: pd.DataFrame({"a/b": periods}),
        lambda periods: pd.DataFrame({"a": pd.Categorical(periods)}),
        lambda periods: pd.DataFrame({"a": [1, 2]}, index=periods),
        lambda periods: pd.DataFrame({"a": [1, 2]}, index=pd.cut([1, 2], 2)),
    ],
    ids=["bins", "periods", "categories", "period index", "bin index"],
)
def test_the_pandas_calls_that_an_error_shows_work(tmp_path, make):
    periods = pd.period_range("2020", periods=2, freq="M")
    with pytest.raises(DataError) as caught:
        _converted(tmp_path, make(periods))
    calls = re.findall(r"(frame\S+ = \S+) to store", str(caught.value))
    assert len(calls) == 2
    for number, call in enumerate(calls):
        exec(call, {"frame": (frame := make(periods))})
        assert all(len(set(values)) == 2 for values in _converted(tmp_path / str(number), frame)[0].values())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([{"a": "1"}, {"a": "2", None: ["3"]}], "stream:2: the row has the key None"),
        ([{"a/b": 1, "a_b": 2}], 'both become the column "a_b"'),
        ([{"a": np.timedelta64(1, "M")}], "not a fixed duration"),
    ],
)
def test_a_row_that_cannot_be_stored_is_explained(tmp_path, data, message):
    with pytest.raises(DataError, match=message):
        _converted(tmp_path, data)


def test_extreme_values_in_dicts_are_kept(tmp_path):
    rows = [{"huge": 10**5000, "raw": "\udcff", "masked": np.ma.masked}, {"huge": 1, "raw": b"x", "masked": 1}]
    found, _ = _converted(tmp_path, rows)
    assert found == {"huge": ["1" + "0" * 5000, "1"], "raw": [b"\xed\xb3\xbf", b"x"], "masked": [None, 1]}
    latest = datetime.datetime(9999, 12, 31, 23, tzinfo=datetime.timezone(datetime.timedelta(hours=-2)))
    summary = shardsmith.convert(Table([{"at": latest}]), tmp_path / "late")
    assert reader.open(summary.path).read()["at"].to_numpy()[0] == np.datetime64("10000-01-01T01")


@pytest.mark.parametrize("data", [{"x": [1, 2]}, {"x": np.arange(2)}, {"train": FRAME}])
def test_a_dict_of_data_is_not_taken_for_paths(data):
    with pytest.raises(UsageError, match=r"pyarrow\.table\(columns\)"):
        Table(data)
