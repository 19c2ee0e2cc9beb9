"""Hive folder names become columns."""

import datetime

import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import shardsmith
from helpers import write_files
from shardsmith import DataError, Table, UsageError, reader
from table_formats import give_old_rules

ROWS = pa.table(
    {
        "id": range(8),
        "day": [1, 1, 2, 2, 10, 10, None, -3],
        "city": ["São Paulo", "a/b", "x=y", "50%", None, "a b", "a+b", "Oslo"],
    }
)


def _sorted(result):
    return result.data.read().sort_by("id").to_pydict()


@pytest.mark.parametrize("kind", ["parquet", "csv"])
@pytest.mark.parametrize("entry", ["", "/**/*.*", "/day=*"])
def test_what_pyarrow_writes_comes_back(tmp_path, build, kind, entry):
    root = tmp_path / "run=7" / "logs"
    ds.write_dataset(ROWS, root, format=kind, partitioning=["day", "city"], partitioning_flavor="hive")
    result = build(Table(f"{root}{entry}"))
    assert _sorted(result) == ROWS.to_pydict()
    assert "Left out" not in result.notes


def test_polars_also_writes_the_columns_into_the_files(tmp_path, build):
    times = [datetime.datetime(2024, 1, 1 + i % 2, 12, 30) for i in range(8)]
    frame = pl.DataFrame(ROWS).with_columns(at=pl.Series(times), ok=pl.col("id") > 3)
    frame.write_parquet(tmp_path / "logs", partition_by=["day", "at", "ok", "city"])
    assert _sorted(build(Table(tmp_path / "logs", partitions=True))) == frame.to_dict(as_series=False)


def test_a_row_that_contradicts_its_folder_is_rejected_and_a_gap_is_filled(tmp_path, build):
    write_files(tmp_path, {"logs/Day=03/a.csv": "id,day\n0,3\n1,\n2,4\n"})
    with pytest.raises(
        DataError, match=r'a\.csv:4: column "day" must agree with its partition folder \("03"\), got "4"'
    ):
        build(Table(tmp_path / "logs", partitions=True))
    assert _sorted(build(Table(tmp_path / "logs", partitions=True), max_bad=1)) == {"id": [0, 1], "day": [3, 3]}


def test_values_are_typed_like_cells_and_files_may_lie_at_any_depth(tmp_path, build):
    files = {
        "on=2024-03-01/m=01/r=0.5/sub/a.jsonl": '{"id": 0}\n',
        "on=2024-03-02/b.csv": "id\n1\n",
        "c.csv": "id\n2\n",
    }
    logs = write_files(tmp_path / "logs", files)
    result = build(Table(logs, partitions=True))
    assert _sorted(result) == {
        "id": [0, 1, 2],
        "on": [datetime.datetime(2024, 3, 1), datetime.datetime(2024, 3, 2), None],
        "m": ["01", None, None],
        "r": [0.5, None, None],
    }
    assert 'c.csv is in no partition folder for "m", "on", "r"' in result.notes
    one = Table(logs / next(iter(files)), partitions=True, types={"m": "int64"}, exclude="on,r")
    assert _sorted(build(one)) == {"id": [0], "m": [1]}


def test_they_can_be_the_label_ids_and_the_split_key(tmp_path, build):
    files = {f"kind={'ab'[i % 2]}/site=s{i % 3}/bin={i}/day={i}/x.csv": f"id\n{i}\n" for i in range(6)}
    source = Table(write_files(tmp_path / "logs", files), partitions=True, label="kind", vocab="site", hash={"bin": 9})
    data = build(source, split_by="day", split_from={"val": 4}).data
    assert data.splits == {"train": 4, "val": 2}
    val = data.to_pandas("val").sort_values("id")
    assert (list(val["kind"]), list(val["site"])) == (["a", "b"], ["s1", "s2"])
    loader = reader.Loader(data.select("val"), batch_size=2)
    [(expected, _)], prepare = loader, shardsmith.Preprocessor(loader)
    for given in (
        f"{tmp_path}/logs/*/*/*/day=[45]",
        [{"id": i, "site": f"s{i % 3}", "bin": i, "day": i} for i in (4, 5)],
    ):
        assert {k: v.tolist() for k, v in prepare(given).items()} == {k: v.tolist() for k, v in expected.items()}


def test_nights_bring_folders_move_files_and_add_levels(tmp_path):
    def night(**options):
        summary = shardsmith.convert(Table(tmp_path / "logs", partitions=True), tmp_path / "out", **options)
        return summary.tasks_run, reader.open(summary.path).read().to_pydict()

    write_files(tmp_path, {"logs/day=1/a.csv": "id\n0\n"})
    night()
    write_files(tmp_path, {"logs/day=2/a.csv": "id\n1\n"})
    assert night() == (1, {"id": [0, 1], "day": [1, 2]})
    (tmp_path / "logs/day=2").rename(tmp_path / "logs/day=3")
    assert night() == (1, {"id": [0, 1], "day": [1, 3]})
    write_files(tmp_path, {"logs/day=4/hour=5/a.csv": "id\n2\n"})
    with pytest.raises(DataError, match=r'"hour" is not in the dataset.*--add-columns'):
        night()
    assert night(add_columns=True) == (1, {"id": [0, 1, 2], "day": [1, 3, 4], "hour": [None, None, 5]})
    for path in reader.open(tmp_path / "out").files():
        (tmp_path / path).unlink()
    shardsmith.verify(tmp_path / "out", repair=True)
    assert night()[0] == 0


def test_mistakes_are_explained(tmp_path, build):
    write_files(tmp_path, {"flat/a.csv": "id\n0\n", "twice/a=1/a=2/x.csv": "id\n0\n", "bytes/a=%FF/x.csv": "id\n0\n"})
    with pytest.raises(UsageError, match="in no folder with a name such as day=3"):
        build(Table(tmp_path / "flat", partitions=True))
    with pytest.raises(DataError, match='give the column "a" two values'):
        build(Table(tmp_path / "twice", partitions=True))
    with pytest.raises(DataError, match="expects valid UTF-8"):
        build(Table(tmp_path / "bytes", partitions=True))
    assert build(Table(tmp_path / "twice", partitions=False)).columns == {"id": [0]}


def test_by_default_a_folder_far_above_a_file_is_no_column(tmp_path, build):
    write_files(tmp_path, {"run=1/data/a.csv": "id\n0\n", "run=2/data/a.csv": "id\n1\n"})
    assert build(Table(tmp_path / "run=1/data/a.csv")).columns == {"id": [0]}
    both = [tmp_path / "run=1/data", tmp_path / "run=2/data"]
    with pytest.raises(DataError, match=r'"run" .* would be lost.*--allow partition-folders'):
        build(Table(both))
    assert build(Table(both, partitions=False)).columns == {"id": [0, 1]}


def test_an_older_dataset_and_the_schema_of_another_gain_no_column(tmp_path, build):
    logs = write_files(tmp_path / "logs", {"a.csv": "id\n0\n"})
    old = build(Table(logs)).path
    write_files(logs, {"day=2/a.csv": "id\n1\n"})
    assert build(Table(logs / "day=2"), schema_from=old).columns == {"id": [1]}
    give_old_rules(old)
    for options in ({}, {"add_columns": True}, {"rebuild": True}):
        shardsmith.convert(Table(logs), old, **options)
        assert reader.open(old).read().to_pydict() == {"id": [0, 1]}
    for partitions in (False, None):  # False was the default when that dataset was made
        assert shardsmith.convert(Table(logs, partitions=partitions), old).records == {"train": 2}


def test_folders_that_name_splits_are_no_column(tmp_path, build):
    files = {"split=train/day=1/a.csv": "id\n0\n", "split=test/day=2/a.csv": "id\n1\n"}
    result = build(Table(write_files(tmp_path / "logs", files)))
    assert (result.data.splits, result.columns) == ({"train": 1, "test": 1}, {"id": [0], "day": [1]})
