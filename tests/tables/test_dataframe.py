"""Frames are read and hashed where they lie in memory. The oracle is the same rows as Python dicts."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import shardsmith
from shardsmith import Table, reader

FORMS = {
    "arrow": lambda table: table,
    "chunks": lambda table: pa.Table.from_batches(table.to_batches(1100)),
    "polars": pl.from_arrow,
    "categorical": lambda table: pl.from_arrow(table).cast({"word": pl.Categorical}),
    "pandas": lambda table: table.to_pandas(),
}


def table_of(words, rows=3000):
    random = np.random.default_rng(0)
    columns = {name: [words[i] for i in random.integers(0, len(words), rows)] for name in ("word", "tag", "id")}
    columns["tags"] = [[word or "none"] * (i % 3) for i, word in enumerate(columns["tag"])]
    return pa.table(
        {"n": np.arange(rows), "x": pa.array(np.arange(rows) / 4, mask=random.random(rows) < 0.2)} | columns
    )


@pytest.mark.parametrize("layout", ["rows", "packed"])
@pytest.mark.parametrize("words", [["a", "", None, "a word of more than 16 bytes"], ["b", "é", None]])
def test_a_slice_of_a_frame_gives_what_its_dicts_give(tmp_path, words, layout):
    def converted(name, given):
        source = Table(given, vocab="tag", hash={"id": 50})
        data = reader.open(shardsmith.convert(source, tmp_path / name, layout=layout, split=split).path)
        return {each: data.read(each).to_pydict() for each in split}

    table, split = table_of(words)[37:], {"train": 0.7, "val": 0.3}
    expected = converted("dicts", table.to_pylist())
    for name, form in FORMS.items():
        assert converted(name, form(table)) == expected, name


@pytest.mark.parametrize("form", ["chunks", "polars"])
@pytest.mark.parametrize(("name", "value"), [("n", 7), ("x", None), ("x", 0.0), ("word", "c"), ("word", None)])
def test_one_changed_value_is_converted(tmp_path, form, name, value):
    table = table_of(["a", "b"]).drop_columns("tags")
    rows = table.to_pylist()
    next(row for row in rows[2000:] if (row[name] is None) == (value == 0))[name] = value
    runs = [table, table, pa.Table.from_pylist(rows, table.schema)]
    summaries = [shardsmith.convert(Table(FORMS[form](each)), tmp_path) for each in runs]
    assert [summary.tasks_run for summary in summaries] == [1, 0, 1]
    assert reader.open(tmp_path).read()[name].to_pylist() == [row[name] for row in rows]
