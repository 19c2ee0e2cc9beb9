"""Opens Parquet files, and reads them in batches whose size in memory is bounded.

A file's own sizes are those of its encoded pages. A dictionary stores a long string once and a run of equal numbers
takes a few bytes, so a small file can expand to gigabytes.
"""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from shardsmith import filesystems
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.parsing import typed

_PROBE_ROWS = 256


@contextlib.contextmanager
def opened(path: str, *, int96_unit: str = "us", **options: Any) -> Iterator[Any]:
    """Yields a `ParquetFile`. In Arrow's default unit, nanoseconds, INT96 times wrap around outside 1677-2262."""
    import pyarrow.parquet as pq

    options |= {"buffer_size": 1 << 18, "pre_buffer": False, "page_checksum_verification": True}
    try:
        with (
            pa.OSFile(os.fsencode(path)) if filesystems.of(path).is_local else filesystems.open(path) as raw,
            pq.ParquetFile(raw, coerce_int96_timestamp_unit=int96_unit, **options) as file,
        ):
            yield file
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{shown(path)} is not a valid Parquet file ({str(error).strip()}). Write it again.") from None


def read(
    path: str, groups: range, exclude: Sequence[str], rows: int, size: int
) -> Iterator[tuple[list[pa.Array], int]]:
    """Yields the flattened columns and the length of batches of about `rows` rows, or about `size` bytes if less."""
    parts: list[list[pa.Array]] = []
    length = used = 0
    for batch in _small_batches(path, groups, rows, size):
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
    if pa.types.is_dictionary(array.type):
        return array if typed.is_ordered(array) else array.dictionary_decode()
    if pa.types.is_dictionary(item := getattr(array.type, "value_type", pa.null())):
        return array.cast(pa.list_(item.value_type))
    return array


def _small_batches(path: str, groups: range, rows: int, size: int) -> Iterator[pa.RecordBatch]:
    """Yields batches that stay within `size` even if every string is the longest in its dictionary."""
    with opened(path) as file:
        metadata = file.metadata
        texts = [i for i in range(metadata.num_columns) if file.schema.column(i).physical_type == "BYTE_ARRAY"]
        with opened(path, metadata=metadata, read_dictionary=texts) as probe:
            for number in groups:
                group, expanded = metadata.row_group(number), 0
                for i in range(group.num_columns):
                    chunk, width = group.column(i), max(file.schema.column(i).length, 8)
                    could_be_large = chunk.num_values * chunk.total_uncompressed_size * len(texts) > size
                    if chunk.physical_type == "BYTE_ARRAY" and could_be_large and "DICTIONARY" in str(chunk.encodings):
                        width += _longest_entry(probe, number, chunk.path_in_schema)
                    expanded += chunk.total_uncompressed_size + chunk.num_values * width
                step = max(1, min(rows, size * group.num_rows // max(expanded, 1)))
                yield from file.iter_batches(step, [number], use_threads=False)


def _longest_entry(probe: Any, group: int, column: str) -> int:
    """Returns the size of the longest string in a column's dictionary, all of which comes with the first value."""
    for batch in probe.iter_batches(_PROBE_ROWS, [group], [column], use_threads=False):
        if sizes := [size for array in batch.columns for size in _longest_strings(array)]:
            return max(sizes)
    return 0


def _longest_strings(array: pa.Array) -> Iterator[int]:
    """Yields the size of the longest string in each leaf of an array that has any."""
    import pyarrow.compute as pc

    if isinstance(array, pa.ExtensionArray):
        yield from _longest_strings(array.storage)
    elif pa.types.is_dictionary(array.type):
        yield from _longest_strings(array.dictionary)
    elif pa.types.is_nested(array.type):
        for child in array.flatten() if pa.types.is_struct(array.type) else [array.values]:
            yield from _longest_strings(child)
    elif pa.types.is_decimal(array.type):
        yield array.type.byte_width
    elif len(array) > array.null_count:
        yield pc.max(pc.binary_length(array.cast(pa.large_binary()))).as_py()
