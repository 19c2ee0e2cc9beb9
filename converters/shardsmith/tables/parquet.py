"""Parquet files, cut by row groups and read in batches whose size in memory is bounded.

A file's own sizes are those of its encoded pages. A dictionary stores a long string once and a run of equal numbers
takes a few bytes, so a small file can expand to gigabytes.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Scan
from shardsmith.kernels import arrays
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.options.table_source import TableSource
from shardsmith.parsing import names, typed
from shardsmith.tables import columnar
from shardsmith.tables.block import BLOCK_BYTES
from shardsmith.tables.columnar import ColumnarPiece, RowGroup

_PROBE_ROWS = 256
_FEW_GROUPS, _MANY_ROWS = 3, 1 << 18
_CODED_BYTES = 3  # for each value of a column. A string outside a dictionary takes 4 for its size alone.


@dataclass(frozen=True, kw_only=True)
class ParquetPiece(ColumnarPiece):
    """Consecutive row groups."""

    def batches(self, rows: int, size: int) -> Iterator[pa.RecordBatch]:
        return _small_batches(self.input.path, range(self.start, self.end), rows, size)


def pieces(input: Input, spec: TableSource, scan: Scan) -> list[ParquetPiece]:
    with _opened(input.path) as file:
        schema = file.schema_arrow
        int96 = [column.path for column in file.schema if column.physical_type == "INT96"]
        stored = map(file.metadata.row_group, range(file.num_row_groups))
        groups = [RowGroup(group.num_rows, group.total_byte_size) for group in stored]
    found = columnar.pieces(ParquetPiece, input, schema, groups, spec, scan)
    rounded = _with_nanoseconds(input.path, int96) if int96 and found else []
    if rounded := [name for name in rounded if not names.is_excluded(name, found[0].exclude)]:
        scan.notes.append(typed.lost_digits("timestamp", rounded))
    return found


@contextlib.contextmanager
def _opened(path: str, *, int96_unit: str = "us", **options: Any) -> Iterator[Any]:
    """Yields a `ParquetFile`. In Arrow's default unit, nanoseconds, INT96 times wrap around outside 1677-2262."""
    import pyarrow.parquet as pq

    options |= {"buffer_size": 1 << 18, "pre_buffer": False, "page_checksum_verification": True}
    try:
        with (
            columnar.open_native(path) as raw,
            pq.ParquetFile(raw, coerce_int96_timestamp_unit=int96_unit, **options) as file,
        ):
            yield file
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{shown(path)} is not a valid Parquet file ({str(error).strip()}). Write it again.") from None


def _small_batches(path: str, groups: range, rows: int, size: int) -> Iterator[pa.RecordBatch]:
    """Yields batches that stay within `size` even if every string is the longest in its dictionary."""
    with _opened(path) as file:
        metadata = file.metadata
        texts = [i for i in range(metadata.num_columns) if file.schema.column(i).physical_type == "BYTE_ARRAY"]
        coded = [i for i in texts if _is_coded_text(file, i, groups)]
        has_few_tasks = metadata.num_row_groups <= _FEW_GROUPS and metadata.num_rows > _MANY_ROWS
        expanding = set(texts).difference(coded)  # as Arrow reads them
        with (
            _opened(path, metadata=metadata, read_dictionary=texts) as probe,
            _opened(path, metadata=metadata, read_dictionary=coded) as reader,
        ):
            for number in groups:
                group, expanded = metadata.row_group(number), 0
                for i in range(group.num_columns):
                    chunk, width = group.column(i), max(file.schema.column(i).length, 8)
                    could_be_large = chunk.num_values * chunk.total_uncompressed_size * len(texts) > size
                    if i in expanding and could_be_large and "DICTIONARY" in str(chunk.encodings):
                        width += _longest_entry(probe, number, chunk.path_in_schema)
                    expanded += chunk.total_uncompressed_size + chunk.num_values * width
                step = max(1, min(rows, size * group.num_rows // max(expanded, 1)))
                # Cores are idle while samples are taken, and where a few long groups cannot be divided among tasks.
                has_idle_cores = size < BLOCK_BYTES or has_few_tasks
                for batch in reader.iter_batches(step, [number], use_threads=has_idle_cores):
                    yield from columnar.slices(batch, rows, size) if coded else [batch]


def _is_coded_text(file: Any, column: int, groups: range) -> bool:
    """Whether a column's strings come from small dictionaries, which we expand faster than Arrow does."""
    described = file.schema.column(column)
    if described.logical_type.type != "STRING" or "." in described.path or described.max_repetition_level:
        return False
    return all(
        chunk.has_dictionary_page
        and "DELTA" not in str(chunk.encodings)
        and chunk.total_uncompressed_size < _CODED_BYTES * chunk.num_values
        for chunk in (file.metadata.row_group(number).column(column) for number in groups)
    )


def _longest_entry(probe: Any, group: int, column: str) -> int:
    """Returns the size of the longest string in a column's dictionary, all of which comes with the first value."""
    for batch in probe.iter_batches(_PROBE_ROWS, [group], [column], use_threads=False):
        if sizes := [size for array in batch.columns for size in columnar.longest_strings(array)]:
            return max(sizes)
    return 0


def _with_nanoseconds(path: str, int96: list[str]) -> list[str]:
    """Returns the INT96 columns whose first rows have parts of a microsecond, which Arrow drops as it reads."""

    def first_times(unit: str) -> Iterator[tuple[str, NDArray[np.int64]]]:
        with _opened(path, int96_unit=unit) as file:
            batch = next(file.iter_batches(4096, columns=int96, use_threads=False), None)
        if not batch:
            return
        for name, array in typed.flatten(batch, ()):
            if typed.target(array.type) in (pa.timestamp("us"), pa.list_(pa.timestamp("us"))):
                times = array if pa.types.is_timestamp(array.type) else array.flatten()
                yield name, arrays.values(times, np.int64)[arrays.present(times)]

    # Far times wrap around in the same way on both sides.
    pairs = zip(first_times("us"), first_times("ns"), strict=True)
    return [name for (name, micros), (_, nanos) in pairs if (micros * 1000 != nanos).any()]
