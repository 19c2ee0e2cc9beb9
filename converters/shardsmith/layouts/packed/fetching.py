"""Fetches packed blocks, or only some of their columns, checks them, and unpacks them to rows."""

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels import pool
from shardsmith.kernels.jit import Bytes, Ints, OutInts, OutIntTable, kernel
from shardsmith.kernels.machine import crc_word, load32, load64, widen
from shardsmith.layouts.base import Buffer, FetchedBlocks, Layout, RowIndex, keys_of
from shardsmith.layouts.blocks import IndexedBlocks
from shardsmith.layouts.packed import absent_keys, unpack
from shardsmith.layouts.packed.row_format import RowFormat
from shardsmith.records import checksum, fields, framing
from shardsmith.records.decode import MalformedRecord
from shardsmith.records.wire import FIELD_1, Key

_COLUMN_GAP_BYTES = 4 << 10  # columns that are closer are fetched from an object store in one request
_STEP_BYTES = 12 << 20  # to read from a disk at once. Smaller steps cost more in Python than they gain in the cache.
_REMOTE_STEP_BYTES = 256 << 20  # with one more block of any size, they still fit the unpacker's 31-bit places


class FetchedColumns(FetchedBlocks):
    """Blocks of the `packed` layout, whose wanted columns are unpacked to rows."""

    def __init__(
        self,
        blocks: IndexedBlocks,
        chosen: Ints,
        layout: Layout,
        form: RowFormat,
        columns: NDArray[np.uint32] | None,
        spare: Buffer | None,
    ) -> None:
        """`columns` has the start, the size and the CRC of each wanted column of each block. None fetches them all."""
        self._form, self._columns = form, columns
        self._variable = blocks.variable[chosen] * bool(self._form.variable)
        super().__init__(blocks, chosen, layout, self._form.room(blocks.records[chosen], self._variable), spare)
        self._stored = blocks.size[chosen] if self._columns is None else self._columns[..., 1].sum(1, dtype=np.int64)
        self._work_bytes = (self._work_bytes + int(self._stored.sum())) // 2

    def read(self, places: Ints) -> None:
        if not len(places):
            return
        steps = self._stored[places].cumsum() // (_STEP_BYTES if self.blocks.is_local else _REMOTE_STEP_BYTES)
        for some in np.split(places, np.flatnonzero(np.diff(steps)) + 1) if steps[-1] else [places]:
            chosen, ends = self.chosen[some], self._stored[some].cumsum()
            rest = self.blocks.records[chosen], self._variable[some], self._byte_at[some], self._record_at[some]
            table, used = np.column_stack([ends - self._stored[some], ends, *rest]), int(ends[-1])
            spare = int(self._variable[some].max()) + 2 * unpack.SLACK
            data = pool.empty((used + spare,), np.uint8)
            try:
                if self._columns is None:
                    self._read_records(chosen, data, table)
                else:
                    self._read_columns(chosen, self._columns[some].astype(np.int64), data)
                if self.blocks.lacks_features and any(keys := self._absent_keys(chosen)):
                    data = absent_keys.filled(data, table, keys, spare)
                    used = len(data) - spare
                unpack.unpack(self._form, data, used, table, self.data, self.starts)
            except MalformedRecord as error:
                raise self.blocks.damaged(chosen[error.row], 0, str(error)) from None

    def _absent_keys(self, chosen: Ints) -> list[tuple[Key, ...]]:
        """Returns for each block the wanted keys that its shard lacks."""
        names = [self.blocks.absent[shard] for shard in self.blocks.shard[chosen].tolist()]
        keys = {own: tuple(keys_of(f for f in self._layout.wanted if f.name in own)) for own in set(names)}
        return [keys[own] for own in names]

    def _addresses(self, rows: RowIndex) -> Ints:
        if self._form.variable:
            return super()._addresses(rows)
        if (
            isinstance(rows, np.ndarray)
            and rows.dtype == np.int64
            and rows.view(np.uint64).max(initial=0) < len(self.starts)
        ):
            return np.ascontiguousarray(rows)
        numbers: Ints = np.arange(len(self.starts))[rows]
        return numbers

    def _read_records(self, chosen: Ints, data: NDArray[np.uint8], table: Ints) -> None:
        """Narrows each block's range in `table` to the entries of its Example."""
        blocks = self.blocks
        blocks.read_ranges(chosen, blocks.offset[chosen], blocks.size[chosen], data, table[:, unpack.START].copy())
        place, is_sound = _open_examples(data, table, blocks.digest[chosen], np.empty(len(chosen), np.int64))
        if place >= 0:
            problem = "is not a valid tf.train.Example" if is_sound else "fails its checksum"
            raise MalformedRecord(place, f"is in a block that {problem}")

    def _read_columns(self, chosen: Ints, columns: Ints, data: NDArray[np.uint8]) -> None:
        blocks, (starts, sizes, crcs) = self.blocks, columns.transpose(2, 0, 1)
        offsets, bounds = (starts + blocks.offset[chosen, None]).ravel(), np.concatenate([[0], np.cumsum(sizes)])
        owners, own = chosen.repeat(sizes.shape[1]), np.flatnonzero(sizes) if blocks.lacks_features else slice(None)
        blocks.read_ranges(owners[own], offsets[own], sizes.ravel()[own], data, bounds[:-1][own], _COLUMN_GAP_BYTES)
        checksum.of_runs(data, bounds, found := np.empty(sizes.size, np.int64))
        if (is_wrong := ((found.reshape(crcs.shape) != crcs) & (sizes > 0)).any(axis=1)).any():
            raise MalformedRecord(int(is_wrong.argmax()), "is in a block that fails its checksum")


@kernel
def _open_examples(data: Bytes, table: OutIntTable, digests: Ints, starts: OutInts) -> tuple[int, bool]:
    """Checks the record in each range, and moves the range to the entries of its Example.

    Returns the first block for which that fails, or -1, and whether its checksums hold.
    """
    # The records lie end to end, and checking them together computes three checksums at a time.
    sound, _, _ = framing.check(data, table[0, unpack.START], table[-1, unpack.END], starts, widen(0))
    for place in range(len(table)):
        at, end = table[place, unpack.START], table[place, unpack.END]
        if place >= sound or at + framing.HEADER + load64(data, at) + framing.FOOTER != end:
            return place, False
        if crc_word(0, load32(data, end - framing.FOOTER)) != digests[place]:
            return place, False
        tag, start, stop = fields.next_field(data, at + framing.HEADER, end - framing.FOOTER)
        if tag != FIELD_1 or stop != end - framing.FOOTER:
            return place, True
        table[place, unpack.START], table[place, unpack.END] = start, stop
    return -1, True
