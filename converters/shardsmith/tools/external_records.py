"""Reads a TFRecord file that has no index, plain or compressed, and checks every byte of it."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import pool
from shardsmith.layouts.rows import RowsLayout
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.parsing import text
from shardsmith.parsing.compression import decompressed, detect
from shardsmith.records import checksum, framing
from shardsmith.records.decode import PADDING, MalformedRecord
from shardsmith.records.framing import FOOTER, HEADER

MAX_RECORD = 256 << 20
_CHUNK_BYTES = 4 << 20
_CELLS = 1 << 21  # that are decoded at once; records can be tiny, and have few of many keys
_ZLIB = (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")


@dataclass(frozen=True)
class RecordChunk:
    """Some consecutive framed records."""

    path: str
    first: int  # the number of the first one in its file
    data: NDArray[np.uint8]
    bounds: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def place(self, row: int) -> str:
        return f"{shown(self.path)}: record {self.first + row:,}"

    def columns(self, layout: RowsLayout) -> Iterator[list[pa.Array]]:
        """Yields the stored values of some rows at a time."""
        step = _CELLS // max(len(layout.wanted), 1)
        for row in range(0, len(self), step):
            try:
                found = layout.decode(self.data, self.bounds[:-1][row : row + step])
            except MalformedRecord as error:
                raise DataError(f"{self.place(row + error.row)} {error}.") from None
            yield layout.to_arrow(found)


def _payload_size(header: bytes) -> int | None:
    size = int.from_bytes(header[:8], "little")
    return size if header == checksum.header(size) else None


def compression(path: str) -> str | None:
    """Detects the compression. A record's size can look like any magic number, so plain records are tried first."""
    with decompressed(path, None) as file:
        head = bytes(file.read(HEADER))
    if _payload_size(head) is not None:
        return None
    if head.startswith(_ZLIB):
        raise DataError(
            f"{shown(path)} is compressed with ZLIB, which is not supported. Rewrite it with GZIP or uncompressed."
        )
    return detect(path)


def chunks(path: str) -> Generator[RecordChunk, None, None]:
    """Yields the records of a file in order, or raises a `DataError` at the first fault."""
    first, rest, wanted = 0, np.zeros(0, np.uint8), _CHUNK_BYTES
    with decompressed(path, compression(path)) as stream:
        while True:
            data = pool.empty((wanted + PADDING,), np.uint8)
            data[: len(rest)] = rest
            filled = len(rest) + text.fill(stream, data[len(rest) : wanted].data)
            bounds = pool.empty((filled // (HEADER + FOOTER) + 1,), np.int64)
            count, end, _ = framing.verify(data, 0, filled, bounds[:-1], 0)
            bounds[count] = end
            if count:
                yield RecordChunk(path, first, data, bounds[: count + 1])
            first, rest, is_last = first + count, data[end:filled], filled < wanted
            if is_last and not len(rest):
                return
            wanted = max(_CHUNK_BYTES, _needed(path, first, rest, is_last))


def _needed(path: str, number: int, rest: NDArray[np.uint8], is_last: bool) -> int:
    """Returns the size of the record that begins `rest`, unless more bytes cannot make it a sound one."""
    size = _payload_size(rest[:HEADER].tobytes()) if len(rest) >= HEADER else 0
    if not number and (size is None or len(rest) < HEADER):
        raise DataError(f"{shown(path)} is not a TFRecord file: it does not begin with a record's size and checksum.")
    if size is None or len(rest) >= HEADER + size + FOOTER:
        raise DataError(f"{shown(path)} is damaged: record {number:,} fails its checksum. Restore the file.")
    if size > MAX_RECORD:
        raise DataError(
            f"{shown(path)}: record {number:,} has {wording.size(size)}, and the limit is {MAX_RECORD >> 20} MiB."
        )
    if is_last:
        raise DataError(
            f"{shown(path)} is cut short inside record {number:,}. Restore the file, or wait until it is complete."
        )
    return HEADER + size + FOOTER
