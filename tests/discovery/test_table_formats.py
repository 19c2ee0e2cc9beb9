"""Delta, Iceberg, Hudi and Hive folders."""

import pytest

import shardsmith
from helpers import write_files
from shardsmith import DataError


@pytest.mark.parametrize(
    ("marker", "library"),
    [
        ("_delta_log/0.json", "deltalake"),
        (".hoodie/hoodie.properties", "hudi"),
        ("metadata/v1.metadata.json", "pyiceberg"),
    ],
)
def test_a_table_with_a_log_stops_the_run_and_names_its_library(tmp_path, build, marker, library):
    table = write_files(tmp_path / "t", {marker: "{}", "data/a.csv": "n\n2\n"})
    (tmp_path / "link").symlink_to(table / "data")
    tables = map(shardsmith.Table, (table, table / "data/*", table / "data/a.csv", tmp_path / "link"))
    for source in (*tables, shardsmith.Tokens(table / "data", header=True)):
        with pytest.raises(DataError, match=rf"shardsmith\.Table\({library}\..*--allow table-format"):
            build(source)
    assert build(shardsmith.Table(table), allow="table-format").columns == {"n": [2]}


def test_a_folder_that_is_only_called_metadata_is_no_table(tmp_path, build):
    table = write_files(tmp_path / "t", {"metadata/notes.json": "{}", "data/a.csv": "n\n2\n"})
    assert build(shardsmith.Table(table)).columns == {"n": [2]}


def test_hive_partition_columns_are_named_unless_they_are_stored(tmp_path, build):
    def left_out(source):
        notes = [
            note for note in build(source, allow="one-class").summary.notes if note.startswith("Left out the partition")
        ]
        return [name for name in ("run", "year", "day") if any(f'"{name}"' in note for note in notes)]

    raw = tmp_path / "run=7/raw"
    for day in (1, 2):
        contents = {"t.csv": "n\n1\n", "t.jsonl": '{"year": 1}\n', "t.tsv": "Day\tn\n1\t2\n", "t.svm": "1 1:2\n"}
        write_files(raw / f"year=2026/day={day}", contents | {"t.txt": "1 2"})
    assert left_out(shardsmith.Table(raw / "**/*.csv", partitions=False)) == ["year", "day"]
    assert left_out(shardsmith.Table(raw / "**/*.tsv", partitions=False)) == ["year"]
    assert left_out(shardsmith.Table(raw / "**/*.jsonl", partitions=False)) == ["day"]
    assert left_out(shardsmith.Sparse(raw / "**/*.svm")) == ["year", "day"]
    assert left_out(shardsmith.Tokens(raw / "**/*.txt")) == ["day"]  # the year is the class
    assert left_out(shardsmith.Tokens(raw / "**/*.txt", extract={"d": r"day=(\d+)"})) == []
