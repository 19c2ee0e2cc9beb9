"""Inputs that would take far more memory than they have bytes: long side rows, and ever new keys."""

import pyarrow as pa
import pytest

from helpers import write_files
from shardsmith import DataError, Table
from shardsmith.parsing import names
from shardsmith.schema.columns import joins
from table_formats import FORMATS, written


@pytest.mark.parametrize("form", FORMATS)
def test_blocks_are_cut_where_side_rows_make_them_large(tmp_path, build, monkeypatch, form):
    write_files(tmp_path, {"a.csv": "id,doc\n0,5\n1,6\n", "b.csv": f"doc,text\n5,x\n6,{'y' * 1000}\n"})
    rows = [{"id": i % 3, "t": i, "y": None if i == 20 else i} for i in range(60)]
    options = {"join": [f"{tmp_path}/a.csv=id", f"{tmp_path}/b.csv=doc"], "label": "y", "lags": {"y": 2}, "time": "t"}
    source = Table(written(form, rows, tmp_path), **options)
    whole, sizes, join = build(source, max_bad=1, workers=1), [], joins.joined_columns

    def measured(*arguments):
        sizes.append((columns := join(*arguments))["text"].nbytes)
        return columns

    monkeypatch.setattr(joins, "_BLOCK_BYTES", 3000)
    monkeypatch.setattr(joins, "joined_columns", measured)
    cut = build(source, max_bad=1, workers=1)
    assert (cut.columns, cut.rejects, cut.summary.skipped) == (whole.columns, whole.rejects, whole.summary.skipped)
    assert max(sizes) < 4500


@pytest.mark.parametrize("batch", [dict, lambda row: pa.Table.from_pylist([row])], ids=["dicts", "arrow"])
def test_a_stream_is_refused_as_soon_as_it_has_too_many_keys(convert, monkeypatch, batch):
    monkeypatch.setattr(names, "MAX_COLUMNS", 50)
    numbers = iter(range(100_000))
    with pytest.raises(DataError, match=r"at least [\d,]+ columns"):
        convert(batch({f"k{i}": 1}) for i in numbers)
    assert next(numbers) <= 4096  # dicts are looked at in batches of that many


def test_json_lines_with_a_key_of_its_own_in_each_line(convert):
    text = '{"n":1}\n' * 9000 + "".join(f'{{"n":1,"m":{{"k{i}":1}}}}\n' for i in range(30_000))
    with pytest.raises(DataError, match=r"at least 20,\d+ columns"):
        convert(text, "in.jsonl")
    assert convert(text, "in.jsonl", exclude="m").summary.records == {"train": 39_000}


def test_rows_that_each_have_few_of_the_keys(convert):
    kinds = [1, 2.5, "text", [1, 2], True, 1 << 70]
    rows = [{f"k{i % 30}": kinds[i % 6]} for i in range(90)]
    expected = {f"k{j}": [row.get(f"k{j}") for row in rows] for j in range(30)}
    as_text = {f"k{j}": [value and str(value) for value in expected[f"k{j}"]] for j in range(5, 30, 6)}
    assert convert(rows).columns == expected | as_text
