"""Changes to a column's text before it gets its type: `--multi` and `--label-map`."""

import re
from array import array as typed_list
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import arrays
from shardsmith.kernels.jit import Bytes, Int32s, OutBytes, OutInt32s, inline, kernel
from shardsmith.kernels.machine import bytes_equal, copy16, load8, move, store32, trailing_zeros, widen, wrapping_add
from shardsmith.kernels.spans import Spans
from shardsmith.parsing import columns, literals, typed
from shardsmith.parsing.tally import CellTally
from shardsmith.parsing.typed import RawColumn, UntypedText

_LOW_63 = (1 << 63) - 1
_MAY_END_LITERAL = np.isin(np.arange(256), list(b"])} \t\r\n"))


def _as_binary(raw: RawColumn) -> pa.Array | None:
    """Returns None for a column of lists."""
    if isinstance(raw, Spans):
        return raw.to_arrow(pa.binary(), raw.sizes > 0)
    narrowed = raw if isinstance(raw, UntypedText) else typed.narrow(raw)[0]
    array = narrowed.array if isinstance(narrowed, UntypedText) else narrowed
    if pa.types.is_list(array.type):
        return None
    return array if array.type == pa.binary() else array.cast(pa.string()).view(pa.binary())


def split(raw: RawColumn, separator: str, nulls: tuple[str, ...], tally: CellTally, *, has_literals: bool) -> RawColumn:
    """Makes a list of each cell. With `has_literals`, a cell such as `['a', 'b']` is read as that list."""
    if isinstance(raw, Spans):
        cells, present = raw, raw.sizes > 0
    elif (array := _as_binary(raw)) is not None:
        cells, present = Spans.of(array), arrays.present(array)
    else:
        return raw
    if nulls:
        present = present & ~columns.is_among(cells.to_arrow(pa.binary()), nulls)
    if not has_literals or not len(rows := _bracketed(cells, present)):
        tally.counts["separated"] += int(np.count_nonzero(present))
        return UntypedText(_separated(cells, separator, present))
    lists = _literals(cells[rows], separator)
    one_pair = re.compile(rb"\s*.[^])}]*%b[^])}]*.\s*" % re.escape(separator.encode()))  # around several items
    unread = cells[rows[~arrays.present(lists)]]
    enclosed = sum(bool(one_pair.fullmatch(unread.item(row))) for row in range(len(unread)))
    rows, places = rows[arrays.present(lists)], np.flatnonzero(arrays.present(lists))
    present[rows] = False
    tally.counts.update(literal=len(rows), bracketed=enclosed, separated=int(np.count_nonzero(present)))
    order = np.arange(len(cells))
    order[rows] = len(cells) + places
    return UntypedText(pa.concat_arrays([_separated(cells, separator, present), lists]).take(arrays.from_ints(order)))


def _separated(cells: Spans, separator: str, present: arrays.Mask) -> pa.Array:
    """Cuts cells at a separator. Items lose the spaces around them, and empty ones are dropped."""
    sizes = cells.sizes * present
    total, mark = int(sizes.sum()), np.frombuffer(separator.encode(), np.uint8)
    lists, bounds = np.empty(len(cells) + 1, np.int32), np.empty((total + len(cells)) // 2 + 2, np.int32)
    heap = np.empty(total + 16, np.uint8)
    _cut(cells.data, cells.starts, sizes, mark, lists, bounds, heap)
    return arrays.from_items(lists, arrays.from_heap(pa.string(), bounds[: lists[-1] + 1], heap), present)


@kernel
def _cut(
    data: Bytes, starts: Int32s, sizes: Int32s, separator: Bytes, lists: OutInt32s, bounds: OutInt32s, heap: OutBytes
) -> None:
    """Writes the bounds of each cell's items to `lists`, and the bounds of their bytes in `heap` to `bounds`."""
    count = used = lists[0] = bounds[0] = 0
    for row in range(len(starts)):
        at = base = widen(starts[row])
        end = at + sizes[row]
        marks = _marks(data, base, end, separator[0])
        while at < end:
            while not marks:
                base += 63
                marks = _marks(data, base, end, separator[0])
            stop = base + trailing_zeros(marks)
            marks &= marks - 1
            if len(separator) > 1 and stop < end and (stop < at or not _is_at(data, stop, end, separator)):
                continue
            start, at = at, stop + len(separator)
            while start < stop and _is_space(load8(data, start)):
                start += 1
            while start < stop and _is_space(load8(data, stop - 1)):
                stop -= 1
            if stop - start <= 16 and start + 16 <= len(data):
                copy16(heap, used, data, start)
            else:
                move(heap, used, data, start, stop - start)
            used += stop - start
            store32(bounds, 4 * count + 4, used)
            count += int(stop > start)
        lists[row + 1] = count


@inline
def _marks(data: Bytes, base: int, end: int, byte: int) -> int:
    """Returns a bit for each of the next 63 bytes that is this one or the end of the cell."""
    marks = bytes_equal(data, base, byte) if base + 64 <= len(data) else 0
    for place in range(0 if base + 64 <= len(data) else min(end - base, 63)):
        marks |= int(load8(data, base + place) == byte) << place
    last = 1 << min(end - base, 63)
    return ((marks & wrapping_add(last, -1)) | last) & _LOW_63


@inline
def _is_at(data: Bytes, at: int, end: int, separator: Bytes) -> bool:
    same = 0
    while same < min(len(separator), end - at) and load8(data, at + same) == separator[same]:
        same += 1
    return same == len(separator)


@inline
def _is_space(byte: int) -> bool:
    return byte <= 32 and (byte == 32 or 9 <= byte <= 13)


def _bracketed(cells: Spans, present: arrays.Mask) -> NDArray[np.int64]:
    """Returns the rows whose cells start and end as a list literal does."""
    rows = np.flatnonzero(present & (cells.sizes > 1))
    last_bytes = cells.data.take((cells.starts + cells.sizes - 1).take(rows))
    rows = rows.compress(_MAY_END_LITERAL.take(last_bytes))
    if not len(rows):
        return rows
    import pyarrow.compute as pc

    fits = pc.match_substring_regex(
        cells[rows].to_arrow(pa.binary()), r"(?s)^\s*(\[.*\]|(array|set)?\(.*\)|\{.*\})\s*$"
    )
    return rows.compress(arrays.values(fits, np.bool_))


def _literals(cells: Spans, separator: str) -> pa.Array:
    """Returns the list that each cell spells, and null for a cell that is no literal."""
    heap, sizes, missing = bytearray(), typed_list("i"), []
    lengths = np.full(len(cells), -1, np.int32)
    for row in range(len(cells)):
        if (items := literals.items(cells.item(row), separator)) is not None:
            lengths[row] = len(items)
            for item in items:
                if item is None:
                    missing.append(len(sizes))
                heap += item or b""
                sizes.append(len(item or b""))
    present = np.ones(len(sizes), np.bool_)
    present[missing] = False
    texts = arrays.from_heap(pa.string(), arrays.bounds_of(np.asarray(sizes)), np.frombuffer(heap, np.uint8), present)
    return arrays.from_items(arrays.bounds_of(np.maximum(lengths, 0)), texts, lengths >= 0)


def mapped(raw: RawColumn, mapping: Mapping[str, str], tally: CellTally) -> RawColumn:
    """What the mapping does not name stays as it is."""
    if (cells := _as_binary(raw)) is None:
        return raw
    coded, table = cells.dictionary_encode(), {old.encode(): new.encode() for old, new in mapping.items()}
    distinct = coded.dictionary.to_pylist()
    tally.counts.update(f"mapped {value.strip().decode()}" for value in distinct if value.strip() in table)
    values = [table.get(value.strip(), value) for value in distinct]
    changed = arrays.from_bytes(values, pa.string(), np.array([bool(value) for value in values], np.bool_)).take(
        coded.indices
    )
    return Spans.of(changed) if isinstance(raw, Spans) else UntypedText(changed)
