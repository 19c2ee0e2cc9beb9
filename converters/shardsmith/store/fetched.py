"""Blocks in memory, checked and ready to decode. Each layout has its own way to load them."""

import abc
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import pool, spans
from shardsmith.kernels.jit import Bytes, Ints, OutInts, OutIntTable, kernel
from shardsmith.kernels.machine import widen
from shardsmith.layouts.base import Layout, keys_of
from shardsmith.layouts.packed import unpack
from shardsmith.layouts.packed.layout import PackedLayout
from shardsmith.layouts.rows import RowsLayout
from shardsmith.records import checksum, fields, framing
from shardsmith.records.decode import PADDING, Column, MalformedRecord
from shardsmith.records.wire import FIELD_1, Key
from shardsmith.store import absent

if TYPE_CHECKING:
    from shardsmith.store.blocks import Blocks

_ALL = slice(None)
_COLUMN_GAP_BYTES = 4 << 10  # columns that are closer are fetched from an object store in one request
_STEP_BYTES = 2 << 20  # to read from a disk before they are checked, so that they are still in the CPU's cache
_REMOTE_STEP_BYTES = 256 << 20  # with one more block of any size, they still fit the unpacker's 31-bit places


class FetchedBlocks(abc.ABC):
    """Some blocks, end to end in one buffer. Threads may `read` different ones at once."""

    def __init__(self, blocks: "Blocks", chosen: Ints, layout: Layout, sizes: Ints, spare: Any) -> None:
        """Each block takes its `sizes` in the buffer. The buffer `spare` is reused if it is large enough."""
        self.blocks, self._chosen, self._layout = blocks, chosen, layout
        self._byte_at = np.concatenate([[0], np.cumsum(sizes)])
        self._record_at = np.concatenate([[0], np.cumsum(blocks.records[chosen])])
        size = int(self._byte_at[-1]) + PADDING
        self.data = spare if spare is not None and len(spare) >= size else self._allocate(size + size // 16)
        self.starts = pool.empty((int(self._record_at[-1]),), np.int64)  # the address of each row, for the layout
        self.unread = np.arange(len(chosen))  # the places of the blocks that `read` must load
        self._work_bytes = size

    @staticmethod
    def _allocate(size: int) -> NDArray[np.uint8]:
        return np.empty(size, np.uint8)

    @abc.abstractmethod
    def read(self, places: Ints) -> None:
        """Loads and checks the blocks at these places."""

    def parts(self, size: int) -> list[Ints]:
        """Returns arguments for `read` of about `size` bytes each, that go through each shard in order."""
        places = self.unread[np.argsort(self._chosen[self.unread])]
        count = min(-(-self._work_bytes // size), len(places))
        return list(np.array_split(places, count)) if count else []

    def origins(self, rows: Ints) -> tuple[Ints, Ints]:
        """Returns the block of each of these fetched rows, and its number within that block."""
        places = self._record_at.searchsorted(rows, "right") - 1
        return self._chosen[places], rows - self._record_at[places]

    def numbers(self, rows: Ints) -> Ints:
        """Returns the numbers that these fetched rows have among the rows of all blocks."""
        blocks, within = self.origins(rows)
        numbers: Ints = self.blocks.first[blocks] + within
        return numbers

    def decode(self, rows: Any = _ALL) -> list[list[Column]]:
        """Returns the columns of the layout's wanted features. `rows` is any NumPy index into the fetched rows."""
        try:
            return self._layout.decode(self.data, self._addresses(rows))
        except MalformedRecord as error:
            [block], [row] = self.origins(np.arange(len(self.starts))[rows][[error.row]])
            raise self.blocks.damaged(block, row, str(error)) from None

    def _addresses(self, rows: Any) -> Ints:
        addresses: Ints = self.starts[rows]
        return addresses

    def extents(self, rows: Ints) -> tuple[Ints, Ints]:
        """Returns where these rows start in `data`, and their sizes. A copy of those bytes decodes as they do."""
        if (size := self._layout.address_bytes) > 1:
            return rows * size, np.full(len(rows), size)
        return self.starts[rows], np.diff(self.starts, append=self._byte_at[-1])[rows]

    def stored(self, rows: Any = _ALL) -> list[pa.Array]:
        """Returns the stored values of the layout's wanted features."""
        return self._layout.to_arrow(self.decode(rows))


class FetchedRecords(FetchedBlocks):
    """Blocks of the `rows` layout, as they are in the shard. Unless `whole`, a long record is only its stub."""

    _layout: RowsLayout

    def __init__(self, blocks: "Blocks", chosen: Ints, layout: RowsLayout, spare: Any, whole: bool) -> None:
        super().__init__(blocks, chosen, layout, (blocks.size if whole else blocks.held)[chosen], spare)
        is_stub = blocks.is_long[chosen] & (not whole)
        self.unread = np.flatnonzero(~is_stub)
        if len(places := np.flatnonzero(is_stub)):
            spans.scatter(blocks.stubs[chosen[places]], self.data, self._byte_at[places])
            self.starts[self._record_at[places]] = self._byte_at[places]

    def read(self, places: Ints) -> None:
        blocks, step = self.blocks, self.blocks.folder.blocks_at_once
        for first in range(0, len(places), step):
            some = places[first : first + step]
            chosen, starts = self._chosen[some], self._byte_at[some]
            blocks.read_ranges(chosen, blocks.offset[chosen], blocks.size[chosen], self.data, starts)
            for place, block, at in zip(some.tolist(), chosen.tolist(), starts.tolist(), strict=True):
                rows = self.starts[self._record_at[place] : self._record_at[place + 1]]
                try:
                    self._layout.locate(self.data, at, at + blocks.size[block], blocks.digest[block], rows)
                except MalformedRecord as error:
                    raise blocks.damaged(block, error.row, str(error)) from None


class FetchedColumns(FetchedBlocks):
    """Blocks of the `packed` layout, whose wanted columns are unpacked to rows.

    Where only some columns are wanted, it fetches and checks only those. A compressed block is always fetched whole.
    """

    def __init__(self, blocks: "Blocks", chosen: Ints, layout: PackedLayout, spare: Any) -> None:
        self._form, self._variable = layout.row_format, blocks.variable[chosen] * bool(layout.row_format.variable)
        super().__init__(blocks, chosen, layout, self._form.room(blocks.records[chosen], self._variable), spare)
        is_partial = 0 < len(layout.wanted_keys) < layout.key_count and not blocks.is_compressed
        self._columns = blocks.column_places(layout)[chosen] if is_partial else None
        self._stored = blocks.size[chosen] if self._columns is None else self._columns[..., 1].sum(1, dtype=np.int64)
        self._work_bytes = (self._work_bytes + int(self._stored.sum())) // 2

    @staticmethod
    def _allocate(size: int) -> NDArray[np.uint8]:
        return pool.empty((size,), np.uint8)  # with huge pages, since rows are taken from all over it

    def read(self, places: Ints) -> None:
        is_local = self.blocks.folder.filesystem.is_local
        steps = np.cumsum(self._stored[places]) // (_STEP_BYTES if is_local else _REMOTE_STEP_BYTES)
        for some in np.split(places, np.flatnonzero(np.diff(steps)) + 1) if len(places) else ():
            chosen, ends = self._chosen[some], np.cumsum(self._stored[some])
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
                    data = absent.filled(data, table, keys, spare)
                    used = len(data) - spare
                unpack.unpack(self._form, data, used, table, self.data, self.starts)
            except MalformedRecord as error:
                raise self.blocks.damaged(chosen[error.row], 0, str(error)) from None

    def _absent_keys(self, chosen: Ints) -> list[tuple[Key, ...]]:
        """Returns for each block the wanted keys that its shard lacks."""
        names = [self.blocks.shards[shard].absent or () for shard in self.blocks.shard[chosen].tolist()]
        keys = {own: tuple(keys_of(f for f in self._layout.wanted if f.name in own)) for own in set(names)}
        return [keys[own] for own in names]

    def _addresses(self, rows: Any) -> Ints:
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
        place, is_sound = _open_examples(data, table, blocks.digest[chosen], np.empty(1, np.int64))
        if place >= 0:
            problem = "is not a valid tf.train.Example" if is_sound else "fails its checksum"
            raise MalformedRecord(place, f"is in a block that {problem}")

    def _read_columns(self, chosen: Ints, columns: Ints, data: NDArray[np.uint8]) -> None:
        """`columns` has the start, the size and the CRC of each wanted column of each block."""
        blocks, (starts, sizes, crcs) = self.blocks, columns.transpose(2, 0, 1)
        offsets, bounds = (starts + blocks.offset[chosen, None]).ravel(), np.concatenate([[0], np.cumsum(sizes)])
        owners, own = chosen.repeat(sizes.shape[1]), np.flatnonzero(sizes) if blocks.lacks_features else _ALL
        blocks.read_ranges(owners[own], offsets[own], sizes.ravel()[own], data, bounds[:-1][own], _COLUMN_GAP_BYTES)
        checksum.of_runs(data, bounds, found := np.empty(sizes.size, np.int64))
        if (is_wrong := ((found.reshape(crcs.shape) != crcs) & (sizes > 0)).any(axis=1)).any():
            raise MalformedRecord(int(is_wrong.argmax()), "is in a block that fails its checksum")


@kernel
def _open_examples(data: Bytes, table: OutIntTable, digests: Ints, scratch: OutInts) -> tuple[int, bool]:
    """Checks the record in each range, and moves the range to the entries of its Example.

    Returns the first block for which that fails, or -1, and whether its checksums hold.
    """
    for place in range(len(table)):
        at, end = table[place, unpack.START], table[place, unpack.END]
        sound, stop, digest = framing.check(data, at, end, scratch, widen(0))
        if not sound or stop != end or digest != digests[place]:
            return place, False
        tag, start, stop = fields.next_field(data, at + framing.HEADER, end - framing.FOOTER)
        if tag != FIELD_1 or stop != end - framing.FOOTER:
            return place, True
        table[place, unpack.START], table[place, unpack.END] = start, stop
    return -1, True
