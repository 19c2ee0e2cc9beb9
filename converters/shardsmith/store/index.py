"""A shard's index: an Arrow IPC file with one row for each block of whole records."""

from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.records import arrays

BLOCK_BYTES = 256 * 1024


@dataclass(frozen=True)
class Index:
    offset: NDArray[np.int64]
    size: NDArray[np.int64]
    records: NDArray[np.int64]
    # Sound records in the wrong place pass their own CRCs. This CRC of their CRCs ties them to the block.
    digest: NDArray[np.int64]

    def to_bytes(self) -> bytes:
        batch = pa.RecordBatch.from_arrays([arrays.from_ints(getattr(self, name)) for name in _NAMES], names=_NAMES)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_file(sink, batch.schema) as writer:
            writer.write_batch(batch)
        return bytes(sink.getvalue())

    @classmethod
    def from_bytes(cls, data: bytes) -> "Index":
        batch = pa.ipc.open_file(data).get_batch(0)
        return cls(*(arrays.values(batch.column(name), np.int64) for name in _NAMES))


_NAMES = [field.name for field in fields(Index)]
