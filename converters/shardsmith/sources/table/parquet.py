"""Parquet files, cut by row groups."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from shardsmith.records import arrays
from shardsmith.sources.base import Scan
from shardsmith.sources.files import Input, shown
from shardsmith.sources.table import block, names, typed
from shardsmith.sources.table.block import Block, TablePiece
from shardsmith.spec import wording
from shardsmith.spec.errors import DataError
from shardsmith.spec.paths import is_url
from shardsmith.spec.table import Table
from shardsmith.store import locations

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


@dataclass(frozen=True, kw_only=True)
class ParquetPiece(TablePiece):
    """`start` and `end` count row groups."""

    names: tuple[str, ...]
    first_row: int
    rows: int
    ranges: tuple[tuple[str, int, int], ...]  # the name, start and step of columns that only the metadata has

    def blocks(self, size: int) -> Iterator[Block]:
        most = min(block.rows_per_block(len(self.names)), max(1, 3 * size * self.rows // self.weight))
        done = 0
        with _parquet(self.input.path) as file:
            for batch in file.iter_batches(most, range(self.start, self.end), use_threads=False):
                columns = [array for _, array in typed.flatten(batch, self.exclude)]
                places = np.arange(len(batch)) + self.first_row - 1 + done
                columns += [arrays.from_ints(start + step * places) for _, start, step in self.ranges]
                work = self.work * len(batch) // self.rows
                yield typed.block(dict(zip(self.names, columns, strict=True)), len(batch), self.first_row + done, work)
                done += len(batch)
        self.input.check_unchanged()
        if done != self.rows:
            raise DataError(
                f"{shown(self.input.path)} is damaged: {self.rows - done:,} rows are missing. Write it again."
            )


@contextlib.contextmanager
def _parquet(path: str) -> Iterator[Any]:
    import pyarrow.parquet as pq

    try:
        with (
            locations.open(path) if is_url(path) else pa.OSFile(os.fsencode(path)) as raw,
            pq.ParquetFile(raw, buffer_size=1 << 18, pre_buffer=False, page_checksum_verification=True) as file,
        ):
            yield file
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{shown(path)} is not a sound Parquet file ({str(error).strip()}). Write it again.") from None


def _named_ranges(schema: pa.Schema) -> tuple[tuple[str, int, int], ...]:
    """pandas writes an index of evenly spaced integers, such as years, as a note instead of a column."""
    try:
        indexes = json.loads(schema.metadata[b"pandas"])["index_columns"]
        ranges = [index for index in indexes if isinstance(index, dict) and index["name"] is not None]
        return tuple((str(index["name"]), int(index["start"]), int(index["step"])) for index in ranges)
    except (KeyError, TypeError, ValueError):
        return ()


def pieces(input: Input, spec: Table, scan: Scan) -> list[TablePiece]:
    with _parquet(input.path) as file:
        schema = file.schema_arrow
        groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
    empty = pa.RecordBatch.from_arrays([pa.nulls(0, column.type) for column in schema], names=schema.names)
    leaves = [(name, array.type) for name, array in typed.flatten(empty, names.patterns(spec.exclude, schema.names))]
    ranges = _named_ranges(schema)
    leaves += [(name, pa.int64()) for name, _, _ in ranges]
    columns = names.unique([name for name, _ in leaves], input.path, scan.notes)
    indexes = [name for name, kind in leaves if _PANDAS_INDEX.fullmatch(name) and pa.types.is_integer(kind)]
    if indexes:
        scan.notes.append(f"Left out {wording.listing(indexes)}, the row numbers that pandas wrote.")
    exclude = (*names.patterns(spec.exclude, columns), *indexes)
    for name, (_, kind) in zip(columns, leaves, strict=True):
        if typed.target(kind) is None and not names.is_excluded(name, exclude):
            raise typed.unsupported(input.path, name, kind)
    hasher = xxhash.xxh3_128()
    with locations.open(input.path) as raw:
        while data := raw.read(1 << 19):
            hasher.update(data)
            scan.report(len(data))

    found: list[TablePiece] = []
    start = first_row = rows = size = 0
    all_rows = sum(group.num_rows for group in groups)
    for end, group in enumerate(groups, 1):
        rows += group.num_rows
        size += group.total_byte_size + group.num_rows * block.overhead(columns)
        if rows and (end == len(groups) or size * (end - start + 1) > scan.weight * (end - start)):
            found.append(
                ParquetPiece(
                    input=input,
                    start=start,
                    end=end,
                    digest=hasher.hexdigest(),
                    weight=size,
                    work=input.size * rows // all_rows,
                    names=columns,
                    exclude=exclude,
                    nulls=spec.null,
                    first_row=first_row + 1,
                    rows=rows,
                    ranges=ranges,
                )
            )
            start, first_row, rows, size = end, first_row + rows, 0, 0
    return found
