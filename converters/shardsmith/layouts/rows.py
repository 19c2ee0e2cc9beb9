"""The `rows` layout, in which each row is one `tf.train.Example`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.kernels import arrays, spans
from shardsmith.kernels.jit import Bytes, IntTable, OutInts, kernel
from shardsmith.kernels.machine import widen
from shardsmith.layouts.base import Buffer, FetchedBlocks, FramedRecords, Layout, keys_of
from shardsmith.layouts.blocks import IndexedBlocks, Ints
from shardsmith.layouts.index import Index, IndexFile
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

    index_extension = "arrow"
    encoder_module = "shardsmith.records.encode"
    has_row_records = True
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
            if stop > done:
                yield from whole.encode(rows[done:stop])
            if stop < len(rows):
                stub, _ = next(stubs.encode(rows[stop : stop + 1]))
                values = {
                    f.name: _items(f, self._sequences[f.name], rows[stop]) for f in self.features if f.can_be_long
                }
                yield LongRecord(stub.tobytes(), values)
            done = stop + 1

    @staticmethod
    def encode_index(index: Index, columns: Sequence[Ints]) -> bytes:
        return index.to_bytes()

    @staticmethod
    def read_index(file: IndexFile) -> Index:
        return Index.from_bytes(file.read())

    @staticmethod
    def held_bytes(blocks: IndexedBlocks) -> Ints:
        return np.where(blocks.is_long, blocks.stubs.sizes, blocks.size)

    def memory_sizes(self, blocks: IndexedBlocks) -> Ints:
        return blocks.held

    def mean_row_bytes(self, blocks: IndexedBlocks) -> int:
        return int(blocks.held.sum() // blocks.first[-1])

    def reserve(self, blocks: IndexedBlocks, chosen: Ints, spare: Buffer | None, *, whole: bool) -> FetchedBlocks:
        return FetchedRecords(blocks, chosen, self, spare, whole)

    def tf_parse(self, tf: Any, records: Any, specs: Mapping[str, Any], absent: Collection[str]) -> Any:
        return tf.io.parse_example(records, specs)

    def decode(self, data: NDArray[np.uint8], addresses: NDArray[np.int64]) -> list[list[Column]]:
        self._decoder = self._decoder or Decoder(keys_of(self.wanted), keys_of(self.features))
        return self._by_feature(self._decoder.decode(data, addresses, self.matrix_widths))


class FetchedRecords(FetchedBlocks):
    """Blocks of the `rows` layout, as they are in the shard. Unless `whole`, a long record is only its stub."""

    def __init__(
        self, blocks: IndexedBlocks, chosen: Ints, layout: RowsLayout, spare: Buffer | None, whole: bool
    ) -> None:
        super().__init__(blocks, chosen, layout, (blocks.size if whole else blocks.held)[chosen], spare)
        is_stub = blocks.is_long[chosen] & (not whole)
        self.unread = np.flatnonzero(~is_stub)
        if len(places := np.flatnonzero(is_stub)):
            spans.scatter(blocks.stubs[chosen[places]], self.data, self._byte_at[places])
            self.starts[self._record_at[places]] = self._byte_at[places]

    def read(self, places: Ints) -> None:
        blocks, chosen, starts = self.blocks, self.chosen[places], self._byte_at[places]
        blocks.read_ranges(chosen, blocks.offset[chosen], blocks.size[chosen], self.data, starts)
        rows = self._record_at[places], self._record_at[places + 1]
        table = np.column_stack([starts, starts + blocks.size[chosen], blocks.digest[chosen], *rows])
        if (place := _locate_blocks(self.data, table, self.starts)) >= 0:
            start, end, digest, first, stop = table[place].tolist()
            try:
                locate_records(self.data, start, end, digest, self.starts[first:stop])  # which names the problem
            except MalformedRecord as error:
                raise blocks.damaged(int(chosen[place]), error.row, str(error)) from None


@kernel
def _locate_blocks(data: Bytes, table: IntTable, addresses: OutInts) -> int:
    """Does what `locate_records` does for each row of its arguments. Returns the first that is damaged, or -1."""
    for place in range(len(table)):
        block = table[place]
        rows = addresses[block[3] : block[4]]
        sound, stop, found = framing.check(data, block[0], block[1], rows, widen(0))
        if sound < len(rows) or stop != block[1] or found != block[2]:
            return place
    return -1


def locate_records(data: NDArray[np.uint8], start: int, end: int, digest: int, addresses: NDArray[np.int64]) -> None:
    """Checks the block in `data[start:end]` against its digest, and fills in the address of each of its rows.

    Raises `MalformedRecord` if the block is damaged.
    """
    sound, stop, found = framing.verify(data, start, end, addresses, 0)
    if sound < len(addresses):
        raise MalformedRecord(sound, "fails its checksum")
    if stop != end or found != digest:
        raise MalformedRecord(0, "and those after it are not the ones that were written")


def _items(feature: Feature, column: pa.Array | Items, row: int) -> Items:
    if isinstance(column, Items):
        return column
    start, end = arrays.offsets(column)[row : row + 2].tolist()
    value = arrays.heap(column)[start:end]
    return Items([end - start], [value], feature.segment_bytes(value) or SEGMENT_BYTES)
