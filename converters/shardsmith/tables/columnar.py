"""What Parquet and Arrow files share: they have a schema, and groups of rows that can be read on their own."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from shardsmith import filesystems
from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Scan
from shardsmith.kernels import arrays, string_views
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.options.table_source import TableSource
from shardsmith.parsing import names, typed
from shardsmith.tables import block
from shardsmith.tables.block import ColumnBlock, ColumnPiece
from shardsmith.values import pandas_metadata


class RowGroup(NamedTuple):
    rows: int
    size: int  # in bytes, without compression


@dataclass(frozen=True, kw_only=True)
class ColumnarPiece(ColumnPiece):
    """Consecutive groups of rows. `start` and `end` count groups."""

    names: tuple[str, ...]
    first_row: int
    rows: int
    ranges: tuple[tuple[str, int, int], ...]  # the name, start and step of columns that only the metadata has

    def batches(self, rows: int, size: int) -> Iterator[pa.RecordBatch]:
        """Yields batches of at most `rows` rows, which take about `size` bytes at most with dictionaries decoded."""
        raise NotImplementedError

    def blocks(self, size: int) -> Iterator[ColumnBlock]:
        most = min(block.rows_per_block(len(self.names)), max(1, 3 * size * self.rows // self.estimated_bytes))
        done = 0
        for columns, length in _regrouped(self.batches(most, 3 * size), self.exclude, most, 3 * size):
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


P = TypeVar("P", bound=ColumnarPiece)


def pieces(
    kind: type[P], input: Input, schema: pa.Schema, groups: Sequence[RowGroup], spec: TableSource, scan: Scan
) -> list[P]:
    """Checks the types of a file's columns, and gathers its groups into pieces."""
    empty = pa.RecordBatch.from_arrays([pa.nulls(0, column.type) for column in schema], names=schema.names)
    leaves = [(name, array.type) for name, array in typed.flatten(empty, names.patterns(spec.exclude, schema.names))]
    ranges = pandas_metadata.named_ranges(schema)
    leaves += [(name, pa.int64()) for name, _, _ in ranges]
    columns = names.unique([name for name, _ in leaves], input.path, scan.notes)
    exclude = (*names.patterns(spec.exclude, columns), *pandas_metadata.row_numbers(leaves, scan.notes))
    pandas_metadata.report_periods(schema, exclude, scan.notes)
    typed.check_types(dict(zip(columns, (kind for _, kind in leaves), strict=True)), exclude, input.path)
    digest = filesystems.hash_of(input.path, scan.report)

    found: list[P] = []
    start = first_row = rows = size = 0
    all_rows = sum(group.rows for group in groups)
    sizes = [group.size + group.rows * block.overhead(columns) for group in groups]
    ends = _even_ends(sizes, scan.estimated_bytes)
    for end, group in enumerate(groups, 1):
        rows, size = rows + group.rows, size + sizes[end - 1]
        if rows and end in ends:
            found.append(
                kind(
                    input=input,
                    start=start,
                    end=end,
                    digest=digest,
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


def _even_ends(sizes: Sequence[int], most: int) -> set[int]:
    """Returns where runs of about equal size end. If it can, it makes an even number, so that no core works alone."""
    total = sum(sizes)
    count = 2 * math.ceil(total / most / 2) if total > most else 1
    runs = (np.cumsum(sizes) - np.array(sizes) / 2) * count // max(total, 1)  # the one that has each group's middle
    return {*(np.flatnonzero(np.diff(runs)) + 1).tolist(), len(sizes)}


def open_native(path: str) -> pa.NativeFile:
    """Opens a file for Arrow, which reads a local one without calling back into Python."""
    return pa.OSFile(os.fsencode(path)) if filesystems.of(path).is_local else pa.PythonFile(filesystems.open(path), "r")


def slices(batch: pa.RecordBatch, rows: int, size: int) -> Iterator[pa.RecordBatch]:
    """Yields parts that stay within `size` even if every value from a dictionary is the longest in it."""
    encoded = (column for column in batch.columns if has_dictionary(column.type))
    longest = sum(each for column in encoded for each in longest_strings(column))
    step = max(1, min(rows, size * len(batch) // max(batch.nbytes + len(batch) * longest, 1)))
    return (batch.slice(at, step) for at in range(0, len(batch), step))


def has_dictionary(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    return pa.types.is_dictionary(kind) or any(has_dictionary(kind.field(i).type) for i in range(kind.num_fields))


def _regrouped(
    batches: Iterable[pa.RecordBatch], exclude: Sequence[str], rows: int, size: int
) -> Iterator[tuple[list[pa.Array], int]]:
    """Yields the flattened columns and the length of batches of about `rows` rows, or about `size` bytes if less."""
    parts: list[list[pa.Array]] = []
    length = used = 0
    for batch in batches:
        parts.append([_decoded(array) for _, array in typed.flatten(batch, exclude)])
        length, used = length + len(batch), used + sum(array.get_total_buffer_size() for array in parts[-1])
        if 2 * length > rows or 2 * used > size or any(map(typed.is_ordered, parts[-1])):  # whose categories may differ
            yield _joined(parts), length
            parts, length, used = [], 0, 0
    if parts:
        yield _joined(parts), length


def _joined(parts: list[list[pa.Array]]) -> list[pa.Array]:
    return parts[0] if len(parts) == 1 else [pa.concat_arrays(column) for column in zip(*parts, strict=True)]


def _decoded(array: pa.Array) -> pa.Array:
    """Decodes a dictionary, so that batches with different ones can be joined."""
    if pa.types.is_dictionary(array.type) and not typed.is_ordered(array):
        strings = string_views.expanded(array)
        plain = _without_views(array.type.value_type)
        return array.dictionary.cast(plain).take(array.indices) if strings is None else strings.cast(plain)
    if pa.types.is_dictionary(item := getattr(array.type, "value_type", pa.null())):
        return array.cast(pa.list_(pa.dictionary(item.index_type, plain := _without_views(item.value_type)))).cast(
            pa.list_(plain)
        )
    return array


def _without_views(kind: pa.DataType) -> pa.DataType:
    """Arrow cannot decode a dictionary of string views, as Polars writes it."""
    return pa.large_string() if pa.types.is_string_view(kind) else kind


def longest_strings(array: pa.Array) -> Iterator[int]:
    """Yields the size of the longest string in each leaf of an array that has any."""
    import pyarrow.compute as pc

    if isinstance(array, pa.ExtensionArray):
        yield from longest_strings(array.storage)
    elif pa.types.is_dictionary(array.type):
        yield from longest_strings(array.dictionary)
    elif pa.types.is_nested(array.type):
        for child in array.flatten() if pa.types.is_struct(array.type) else [array.values]:
            yield from longest_strings(child)
    elif pa.types.is_decimal(array.type):
        yield array.type.byte_width
    elif len(array) > array.null_count and pa.types.is_string(array.type):
        yield int(np.diff(arrays.offsets(array)).max())
    elif len(array) > array.null_count and typed.target(array.type) in (pa.string(), pa.binary()):
        yield pc.max(pc.binary_length(array.cast(pa.large_binary()))).as_py()
