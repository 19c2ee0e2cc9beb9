"""Arrow files and streams. The oracle is the same table in a Parquet file."""

import datetime
import decimal
import io

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardsmith import DataError
from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Scan
from shardsmith.options.table_source import TableSource
from shardsmith.tables import table_files

TABLE = pa.table(
    {
        "n": [*range(2999), None],
        "word": [f"w{i % 7}" for i in range(3000)],
        "items": [list(range(i % 4)) for i in range(3000)],
        "at": [{"day": datetime.date(2024, 1, 1 + i % 9), "cost": decimal.Decimal(i) / 4} for i in range(3000)],
    }
)
ENCODED = TABLE.set_column(1, "word", TABLE["word"].dictionary_encode())


def ipc(table, new=pa.ipc.new_stream, rows=250, **options):
    with new(file := io.BytesIO(), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)
    return file.getvalue()


@pytest.mark.parametrize(
    ("table", "new", "options", "is_divided"),
    [
        (TABLE, pa.ipc.new_stream, {}, True),
        (TABLE, pa.ipc.new_stream, {"use_legacy_format": True}, True),
        (ENCODED, pa.ipc.new_stream, {"compression": "zstd"}, False),
        (ENCODED, pa.ipc.new_file, {"compression": "lz4"}, True),
    ],
)
def test_it_gives_what_the_parquet_file_gives(convert, tmp_path, table, new, options, is_divided):
    pq.write_table(TABLE, path := tmp_path / "in.parquet")
    expected, found = convert(path), convert(ipc(table, new, **options), "in.arrow", shard_size="100kB")
    assert (found.types, found.columns) == (expected.types, expected.columns)
    assert (found.summary.tasks_run > 1) == is_divided


def test_batches_of_any_length_are_divided_into_an_even_number_of_pieces(tmp_path):
    table, start = ENCODED.select(["word", "n"]), 0
    with pa.ipc.new_file(path := tmp_path / "in.arrow", table.schema) as writer:
        for length in (0, 1, 74, 0, *range(76, 1, -1)):
            writer.write_batch(table.to_batches()[0].slice(start, length))
            start += length
    pieces = table_files.cut(Input.of(str(path), None), TableSource(path), Scan(45_000, lambda _: None))
    assert len(pieces) in (4, 6)
    assert max(piece.rows for piece in pieces) < 1.4 * min(piece.rows for piece in pieces)
    found = [n for piece in pieces for block in piece.blocks(1 << 20) for n in block.columns["n"].to_pylist()]
    assert found == table["n"].to_pylist()


def test_files_of_pandas_and_polars(convert, tmp_path):
    grades = pd.Categorical(["low", "high"], ["low", "high"], ordered=True)
    pd.DataFrame({"x": [1, 2], "y": grades}, index=[5, 3]).to_feather(path := tmp_path / "part-0")
    assert convert(path, label="y").columns == {"x": [1, 2], "y": [0, 1]}
    columns = {"text": ["a" * 20, None], "kind": ["p", "q"], "tags": [["s"], []], "y": ["low", "high"]}
    types = {"kind": pl.Categorical, "tags": pl.List(pl.Categorical), "y": pl.Enum(["low", "high"])}
    for write in (pl.DataFrame.write_ipc, pl.DataFrame.write_ipc_stream):
        write(pl.DataFrame(columns, schema_overrides=types), path)
        assert convert(path, label="y").columns == columns | {"y": [0, 1]}


def test_a_dictionary_is_decoded_in_small_blocks(tmp_path):
    table = pa.table({"x": pa.array(["a" * 20_000] * 500).dictionary_encode()})
    (path := tmp_path / "in.arrow").write_bytes(ipc(table, rows=None))
    [piece] = table_files.cut(Input.of(str(path), None), TableSource(path), Scan(1 << 30, lambda _: None))
    blocks = [block.columns["x"] for block in piece.blocks(1 << 16)]
    assert (sum(map(len, blocks)), max(each.nbytes for each in blocks) < 1 << 19) == (500, True)


@pytest.mark.parametrize(
    "data",
    [
        ipc(TABLE)[:-8],
        ipc(TABLE)[:-99],
        ipc(TABLE) + ipc(TABLE),
        ipc(TABLE, pa.ipc.new_file)[:-9],
        ipc(pa.table({"x": ["ab", "cd"]})).replace(b"\2\0\0\0\4\0\0\0", b"\xff\xff\0\0\4\0\0\0"),
    ],
)
def test_damage_is_named(convert, data):
    with pytest.raises(DataError, match="not a valid Arrow file"):
        convert(data, "in.arrow")
