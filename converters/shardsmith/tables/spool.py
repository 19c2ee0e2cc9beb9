"""Holds Arrow batches back, so that they can be read again later. They may differ in their columns."""

import io
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import pyarrow as pa

_MEMORY_BYTES = 64 << 20


class BatchSpool:
    """Keeps the first batches in memory and any further ones in a temporary file, or else all of them in `path`."""

    def __init__(self, path: Path | None = None) -> None:
        self._held: list[pa.RecordBatch] = []
        self._file = path.open("w+b") if path else None
        self.rows = self.bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def add(self, batch: pa.RecordBatch) -> None:
        if not self._file and self.bytes < _MEMORY_BYTES:
            self._held.append(batch)
        else:
            self._file = self._file or tempfile.TemporaryFile(prefix="shardsmith-")  # noqa: SIM115
            with pa.ipc.new_stream(self._file, batch.schema) as writer:
                writer.write_batch(batch)
        self.rows, self.bytes = self.rows + len(batch), self.bytes + batch.get_total_buffer_size()

    def only(self) -> pa.RecordBatch | None:
        """Returns its batch, if it has just one and that is in memory."""
        return self._held[0] if len(self._held) == 1 and not self._file else None

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        yield from self._held
        if self._file:
            self._file.seek(0)
            yield from read(self._file)


def read(file: io.BufferedReader | io.BufferedRandom) -> Iterator[pa.RecordBatch]:
    """Yields the batches in the file of a spool. Each is an Arrow stream of its own."""
    while file.peek(1):
        yield from pa.ipc.open_stream(file)
