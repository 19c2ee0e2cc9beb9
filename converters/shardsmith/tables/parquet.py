"""Parquet files, cut by row groups."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from shardsmith import filesystems
from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Scan
from shardsmith.kernels import arrays
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.options.table_source import TableSource
from shardsmith.parsing import names, typed
from shardsmith.tables import block, parquet_batches
from shardsmith.tables.block import ColumnBlock, ColumnPiece
from shardsmith.values import pandas_metadata


@dataclass(frozen=True, kw_only=True)
class ParquetPiece(ColumnPiece):
    """Consecutive row groups of a Parquet file. `start` and `end` count row groups."""

    names: tuple[str, ...]
    first_row: int
    rows: int
    ranges: tuple[tuple[str, int, int], ...]  # the name, start and step of columns that only the metadata has

    def blocks(self, size: int) -> Iterator[ColumnBlock]:
        most = min(block.rows_per_block(len(self.names)), max(1, 3 * size * self.rows // self.estimated_bytes))
        done = 0
        groups = range(self.start, self.end)
        for columns, length in parquet_batches.read(self.input.path, groups, self.exclude, most, 3 * size):
            places = np.arange(length) + self.first_row - 1 + done
            columns += [arrays.from_ints(start + step * places) for _, start, step in self.ranges]
            input_bytes = self.input_bytes * length // self.rows
            yield block.of_arrays(
                dict(zip(self.names, columns, strict=True)), length, self.first_row + done, input_bytes
            )
            done += length
        self.input.check_unchanged()
        if done != self.rows:
            raise DataError(
                f"{shown(self.input.path)} is damaged: {self.rows - done:,} rows are missing. Write it again."
            )


def _with_nanoseconds(path: str, int96: list[str]) -> list[str]:
    """Returns the INT96 columns whose first rows have parts of a microsecond, which Arrow drops as it reads."""

    def first_times(unit: str) -> Iterator[tuple[str, NDArray[np.int64]]]:
        with parquet_batches.opened(path, int96_unit=unit) as file:
            batch = next(file.iter_batches(4096, columns=int96, use_threads=False), None)
        for name, array in typed.flatten(batch, ()) if batch else ():
            if typed.target(array.type) in (pa.timestamp("us"), pa.list_(pa.timestamp("us"))):
                times = array if pa.types.is_timestamp(array.type) else array.flatten()
                yield name, arrays.values(times, np.int64)[arrays.present(times)]

    # Far times wrap around in the same way on both sides.
    pairs = zip(first_times("us"), first_times("ns"), strict=True)
    return [name for (name, micros), (_, nanos) in pairs if (micros * 1000 != nanos).any()]


def pieces(input: Input, spec: TableSource, scan: Scan) -> list[ColumnPiece]:
    with parquet_batches.opened(input.path) as file:
        schema = file.schema_arrow
        int96 = [column.path for column in file.schema if column.physical_type == "INT96"]
        groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
    empty = pa.RecordBatch.from_arrays([pa.nulls(0, column.type) for column in schema], names=schema.names)
    leaves = [(name, array.type) for name, array in typed.flatten(empty, names.patterns(spec.exclude, schema.names))]
    ranges = pandas_metadata.named_ranges(schema)
    leaves += [(name, pa.int64()) for name, _, _ in ranges]
    columns = names.unique([name for name, _ in leaves], input.path, scan.notes)
    exclude = (*names.patterns(spec.exclude, columns), *pandas_metadata.row_numbers(leaves, scan.notes))
    pandas_metadata.report_periods(schema, exclude, scan.notes)
    typed.check_types(dict(zip(columns, (kind for _, kind in leaves), strict=True)), exclude, input.path)
    rounded = _with_nanoseconds(input.path, int96) if int96 else []
    if rounded := [name for name in rounded if not names.is_excluded(name, exclude)]:
        scan.notes.append(typed.lost_digits("timestamp", rounded))
    hasher = xxhash.xxh3_128()
    with filesystems.open(input.path) as raw:
        while data := raw.read(1 << 19):
            hasher.update(data)
            scan.report(len(data))

    found: list[ColumnPiece] = []
    start = first_row = rows = size = 0
    all_rows = sum(group.num_rows for group in groups)
    for end, group in enumerate(groups, 1):
        rows += group.num_rows
        size += group.total_byte_size + group.num_rows * block.overhead(columns)
        if rows and (end == len(groups) or size * (end - start + 1) > scan.estimated_bytes * (end - start)):
            found.append(
                ParquetPiece(
                    input=input,
                    start=start,
                    end=end,
                    digest=hasher.hexdigest(),
                    estimated_bytes=size,
                    input_bytes=input.size * rows // all_rows,
                    names=columns,
                    exclude=exclude,
                    nulls=spec.null,
                    first_row=first_row + 1,
                    rows=rows,
                    ranges=ranges,
                )
            )
            start, first_row, rows, size = end, first_row + rows, 0, 0
    return block.marking_last(found)
