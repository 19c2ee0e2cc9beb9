"""Arrow IPC files (Feather) and streams (which Hugging Face `datasets` saves), cut by record batches."""

import contextlib
import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Scan
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.options.table_source import TableSource
from shardsmith.tables import columnar
from shardsmith.tables.columnar import ColumnarPiece, RowGroup

_FILE_SIGNATURE = b"ARROW1"
_SAMPLE_STEP = 32
_END_MARKER_BYTES = (8, 4)  # the shorter one is from before Arrow 0.15


@dataclass(frozen=True, kw_only=True)
class ArrowPiece(ColumnarPiece):
    """Consecutive record batches."""

    offset: int = 0  # in a stream, which has no index, where the first of them begins

    def batches(self, rows: int, size: int) -> Iterator[pa.RecordBatch]:
        with _opened(self.input.path) as (raw, reader):
            if isinstance(reader, pa.ipc.RecordBatchFileReader):
                stored: Iterator[pa.RecordBatch] = map(reader.get_batch, range(self.start, self.end))
            else:
                raw.seek(self.offset)
                stored = itertools.islice(reader, self.end - self.start)
            for batch in stored:
                batch.validate(full=True)  # Arrow trusts the offsets in a file, and so do the kernels
                yield from columnar.slices(batch, rows, size)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[tuple[Any, Any]]:
    """Yields the file, and a reader that has read its schema."""
    try:
        with columnar.open_native(path) as raw:
            is_file = raw.read(len(_FILE_SIGNATURE)) == _FILE_SIGNATURE
            raw.seek(0)
            open_reader = pa.ipc.open_file if is_file else pa.ipc.open_stream
            yield raw, open_reader(raw, options=pa.ipc.IpcReadOptions(use_threads=False))
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise DataError(f"{shown(path)} is not a valid Arrow file ({str(error).strip()}). Write it again.") from None


def _measured(batch: pa.RecordBatch) -> RowGroup:
    return RowGroup(len(batch), batch.get_total_buffer_size())


def _estimated_groups(raw: pa.NativeFile, reader: pa.ipc.RecordBatchFileReader) -> Iterator[RowGroup]:
    """Decompresses a few batches for the size of a row, and only one column of the others for their lengths."""
    fixed = [place for place, field in enumerate(reader.schema) if pa.types.is_primitive(field.type)]
    narrow = pa.ipc.open_file(raw, options=pa.ipc.IpcReadOptions(use_threads=False, included_fields=fixed[:1]))
    sample = RowGroup(0, 0)
    for number in range(reader.num_record_batches):
        if number % _SAMPLE_STEP and 0 < (rows := len(narrow.get_batch(number))) <= sample.rows:
            yield RowGroup(rows, sample.size * rows // sample.rows)
        else:
            yield (sample := _measured(reader.get_batch(number)))


def pieces(input: Input, spec: TableSource, scan: Scan) -> list[ArrowPiece]:
    with _opened(input.path) as (raw, reader):
        schema, is_stream = reader.schema, isinstance(reader, pa.ipc.RecordBatchStreamReader)
        groups, offsets = [], [raw.tell()]
        for group in map(_measured, reader) if is_stream else _estimated_groups(raw, reader):
            scan.report(0)  # which raises if the scan should stop
            groups.append(group)
            offsets.append(raw.tell())
        # Arrow takes a stream that was cut between two batches for a whole one, and ignores what follows its end.
        if is_stream and input.size - offsets[-1] not in _END_MARKER_BYTES:
            raise pa.ArrowInvalid("the stream was not closed, is cut short, or has other data after its end")
    if not is_stream:
        return columnar.pieces(ArrowPiece, input, schema, groups, spec, scan)
    if columnar.has_dictionary(pa.struct(schema)):  # a later batch needs the dictionaries that were sent before it
        scan = replace(scan, estimated_bytes=sys.maxsize)
    found = columnar.pieces(ArrowPiece, input, schema, groups, spec, scan)
    return [piece.replace(offset=offsets[piece.start]) for piece in found]
