"""Framed Examples to columns. It takes keys in any order, and checks every length before it uses it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import arrays, pool
from shardsmith.kernels.jit import Bytes, Ints, kernel
from shardsmith.kernels.machine import load64
from shardsmith.kernels.spans import Spans
from shardsmith.records import decode_any, decode_tiles, keys
from shardsmith.records.decode_any import MALFORMED, NOT_ONE, WRONG_KIND
from shardsmith.records.framing import HEADER
from shardsmith.records.wire import BYTES, FLOAT, INT, Key

# The buffer must go on for this many bytes after its last record, because the decoders load whole words.
PADDING = 96
_SHORT_ENTRY = 140  # bytes, with a share of the record's own tags

_PROBLEMS = {
    MALFORMED: "is not a valid tf.train.Example",
    WRONG_KIND: "has the wrong kind of list under {key!r}",
    NOT_ONE: "does not have exactly one value under {key!r}",
}


class MalformedRecord(Exception):
    """A record that cannot be decoded. `row` is its place among those asked for."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


@dataclass(frozen=True, slots=True)
class Column:
    """The values of one key. A missing single value is 0 or empty, and a missing list has no items.

    It can also be a matrix of the single numbers of several keys, whose `present` and `items` are [row, key].
    """

    present: arrays.Mask
    items: NDArray[Any] | Spans  # int64, float32 or bytes. The indices of sparse rows may be narrower, and unsigned.
    bounds: NDArray[np.int32] | None = None  # of each row's items, where rows are lists

    def to_arrow(self) -> pa.Array:
        mask = self.present if self.bounds is None else None
        if isinstance(self.items, Spans):
            items = self.items.to_arrow(pa.binary(), mask)
        else:
            numbers = self.items.astype(np.int64) if self.items.dtype.kind == "u" else self.items
            items = arrays.from_values(pa.from_numpy_dtype(numbers.dtype), numbers, mask)
        return items if self.bounds is None else arrays.from_items(self.bounds, items, self.present)


class Decoder:
    """Decodes the given keys and passes over all others. Threads may share one."""

    def __init__(self, wanted: Sequence[Key], written: Sequence[Key] = ()) -> None:
        """`written` has all keys in the order that their writer had. It changes nothing but the speed."""
        self._plan = decode_tiles.plan(wanted, written)
        self._keys = wanted
        self._lookup = keys.build(wanted)

    def decode(self, data: NDArray[np.uint8], starts: NDArray[np.int64], widths: Sequence[int] = ()) -> list[Column]:
        """Returns a column for each key, from the records that begin at `starts`. None refers to `data`.

        The last keys are returned in runs of these `widths`, each as one matrix.
        """
        n = len(starts)
        if (total := _payload_size(data, starts)) < 0:
            raise MalformedRecord(-1 - total, "does not lie within its buffer")
        if total >= 1 << 31:
            raise OverflowError("a batch holds more than 2 GiB of records")
        # Rows of a power of two in length would all compete for the same lines of the cache.
        shape = (len(self._keys), (n + 127) // 128 * 128 + 16)
        # Offsets in the heap have 31 bits, and the fast decoder gives up on records with long values.
        plan = self._plan if self._plan and total < min(1 << 30, n * len(self._plan[0]) * _SHORT_ENTRY) else None
        allocate: Any = pool.empty if plan else np.zeros
        present, values, sizes = allocate(shape, np.uint8), allocate(shape, np.int64), allocate(shape, np.int32)
        heap = pool.empty((2 * total + 128,), np.uint8)  # a record that the first decoder gives up is copied twice
        tables: tuple[Any, Any, Any, Any] = present, values, sizes, heap
        rows, problem, used = np.arange(n), 0, 0
        if plan:
            left, used = decode_tiles.records(data, starts, *plan, total, decode_tiles.cursors(), *tables, rows)
            rows = rows[:left]
        if len(rows):
            problem, row, column, used = decode_any.records(data, starts, rows, *self._lookup, *tables, used)
        if problem:
            name = self._keys[column].name if column >= 0 else None
            raise MalformedRecord(row, _PROBLEMS[problem].format(key=name))

        columns, first, strings = [], len(self._keys) - sum(widths), heap[:used]
        for key, mask, value, size in zip(self._keys[:first], present.view(np.bool_), values, sizes, strict=False):
            if key.many:
                columns.append(Column(mask[:n], *_lists(heap[: used + 64], value[:n], size[:n], key.kind)))
            elif key.kind == BYTES:
                spans = Spans(strings, value.view(np.int32)[:n], size[:n])
                # A few bytes must not keep a large heap alive.
                columns.append(Column(mask[:n], _sole_strings(heap, spans) if 2 * used > total else spans))
            else:
                columns.append(Column(mask[:n], value[:n] if key.kind == INT else value.view(np.float32)[:n]))
        for width in widths:
            run, table = (
                slice(first, first + width),
                values if self._keys[first].kind == INT else values.view(np.float32),
            )
            columns.append(Column(present.view(np.bool_)[run, :n].T, table[run, :n].T))
            first += width
        return columns


def _sole_strings(heap: NDArray[np.uint8], spans: Spans) -> Spans:
    """If no other key has bytes in the heap and these lie in order, a batch can be the heap itself."""
    used = len(spans.data)
    if spans.sizes.sum() == used and ((bounds := arrays.bounds_of(spans.sizes))[:-1] == spans.starts).all():
        return Spans(heap[: used + 16], spans.starts, spans.sizes, bounds)
    return spans


def _lists(
    heap: NDArray[np.uint8], starts: NDArray[np.int64], sizes: NDArray[np.int32], kind: int
) -> tuple[NDArray[Any] | Spans, NDArray[np.int32]]:
    total, bounds = int(sizes.sum()), np.zeros(len(starts) + 1, np.int32)
    if kind == FLOAT and decode_any.packed_floats(heap, starts, sizes, raw := pool.empty((total,), np.uint8), bounds):
        return raw[: 4 * int(bounds[-1])].view(np.float32), bounds
    room = total // {INT: 1, BYTES: 2, FLOAT: 4}[kind]
    items, item_sizes = pool.empty((room,), np.int64), np.empty(room if kind == BYTES else 0, np.int32)
    if (row := decode_any.lists(heap, starts, sizes, kind, items, item_sizes, bounds)) >= 0:
        raise MalformedRecord(row, _PROBLEMS[MALFORMED])
    items = items[: bounds[-1]]
    if kind == BYTES:
        return Spans(heap, items.astype(np.int32), item_sizes[: bounds[-1]]), bounds
    return (items if kind == INT else items.astype(np.uint32).view(np.float32)), bounds


@kernel
def _payload_size(data: Bytes, starts: Ints) -> int:
    """Returns the size of all payloads, or -1 - i if record i and its padding do not lie within `data`."""
    total = 0
    for i in range(len(starts)):
        room = len(data) - PADDING - HEADER - starts[i]
        if starts[i] < 0 or room < 0 or not 0 <= load64(data, starts[i]) <= room:
            return -1 - i
        total += load64(data, starts[i])
    return total
