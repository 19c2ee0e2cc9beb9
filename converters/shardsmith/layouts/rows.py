"""The `rows` layout, in which each row is one `tf.train.Example`."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import arrays
from shardsmith.layouts.base import FramedRecords, Layout, keys_of
from shardsmith.records import framing
from shardsmith.records.decode import Column, Decoder, MalformedRecord
from shardsmith.records.encode import Encoder
from shardsmith.records.streaming import Items, LongRecord

LONG_BYTES = 32 * 1024  # a record whose sequences exceed this is a block of its own, with a stub and segments
SEGMENT_BYTES = 16 * 1024


class RowsLayout(Layout):
    """Writes one record for each row. A row's address is the offset of its record in the buffer.

    A long record is streamed. Its stub, which is the record without its sequences, is encoded separately for the index.
    """

    table_bytes = 13

    # Each is built on first use, because a reader never encodes and a writer never decodes.
    _encoders: tuple[Encoder, Encoder] | None = None
    _decoder: Decoder | None = None

    def bind(self, columns: Sequence[pa.Array | Items], count: int) -> None:
        short = [feature for feature in self.features if not feature.can_be_long]
        self._encoders = self._encoders or (Encoder(keys_of(self.features)), Encoder(keys_of(short)))
        pairs = zip(self.features, columns, strict=True)
        wired = {f.name: [column] if isinstance(column, Items) else f.to_columns(column) for f, column in pairs}
        self._sequences = {f.name: wired[f.name][0] for f in self.features if f.can_be_long}
        self._is_long = np.ones(count, np.bool_)
        if not any(isinstance(column, Items) for column in self._sequences.values()):
            sizes = (np.diff(arrays.offsets(column)) for column in self._sequences.values())
            self._is_long = sum(sizes, np.zeros(count, np.int64)) > LONG_BYTES
        if not self._is_long.all():
            self._encoders[0].bind([column for own in wired.values() for column in own], count)
        if self._is_long.any():
            self._encoders[1].bind([column for feature in short for column in wired[feature.name]], count)

    def encode(self, rows: NDArray[np.int64], split: str = "") -> Iterator[FramedRecords | LongRecord]:
        assert self._encoders
        (whole, stubs), done = self._encoders, 0
        for stop in [*np.flatnonzero(self._is_long[rows]).tolist(), len(rows)]:
            yield from whole.encode(rows[done:stop]) if stop > done else ()
            for stub, _ in stubs.encode(rows[stop : stop + 1]) if stop < len(rows) else ():
                yield LongRecord(stub.tobytes(), {name: _items(c, rows[stop]) for name, c in self._sequences.items()})
            done = stop + 1

    def locate(self, data: NDArray[np.uint8], start: int, end: int, digest: int, addresses: NDArray[np.int64]) -> None:
        """Checks the block in `data[start:end]` against its digest, and fills in the address of each of its rows.

        Raises `MalformedRecord` if the block is damaged.
        """
        sound, stop, found = framing.verify(data, start, end, addresses, 0)
        if sound < len(addresses):
            raise MalformedRecord(sound, "fails its checksum")
        if stop != end or found != digest:
            raise MalformedRecord(0, "and those after it are not the ones that were written")

    def decode(self, data: NDArray[np.uint8], addresses: NDArray[np.int64]) -> list[list[Column]]:
        self._decoder = self._decoder or Decoder(keys_of(self.wanted), keys_of(self.features))
        columns = iter(self._decoder.decode(data, addresses))
        return [[next(columns) for _ in feature.keys] for feature in self.wanted]


def _items(column: pa.Array | Items, row: int) -> Items:
    if isinstance(column, Items):
        return column
    start, end = arrays.offsets(column)[row : row + 2].tolist()
    return Items([end - start], [arrays.heap(column)[start:end]], SEGMENT_BYTES)
