"""Changes to a column's text before it gets its type: `--multi` and `--label-map`."""

import re
from array import array as typed_list
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import arrays
from shardsmith.kernels.spans import Spans
from shardsmith.parsing import literals, typed
from shardsmith.parsing.tally import CellTally
from shardsmith.parsing.typed import RawColumn, UntypedText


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
    import pyarrow.compute as pc

    if (cells := _as_binary(raw)) is None:
        return raw
    is_null = arrays.values(pc.is_in(cells, value_set=arrays.from_strings(nulls).view(pa.binary())), np.bool_)
    present = arrays.present(cells) & ~is_null
    if not has_literals or not len(rows := _bracketed(cells, present)):
        tally.counts["separated"] += int(np.count_nonzero(present))
        return UntypedText(_separated(cells, separator, present))
    lists = _literals(Spans.of(cells)[rows], separator)
    one_pair = re.compile(rb"\s*.[^])}]*%b[^])}]*.\s*" % re.escape(separator.encode()))  # around several items
    unread = Spans.of(cells)[rows[~arrays.present(lists)]]
    enclosed = sum(bool(one_pair.fullmatch(unread.item(row))) for row in range(len(unread)))
    rows, places = rows[arrays.present(lists)], np.flatnonzero(arrays.present(lists))
    present[rows] = False
    tally.counts.update(literal=len(rows), bracketed=enclosed, separated=int(np.count_nonzero(present)))
    order = np.arange(len(cells))
    order[rows] = len(cells) + places
    spans = Spans.of(cells)
    others = _separated(
        Spans(spans.data, spans.starts, spans.sizes * present).to_arrow(pa.binary()), separator, present
    )
    return UntypedText(pa.concat_arrays([others, lists]).take(arrays.from_ints(order)))


def _separated(cells: pa.Array, separator: str, present: arrays.Mask) -> pa.Array:
    """Cuts cells at a separator. Items lose the spaces around them, and empty ones are dropped."""
    import pyarrow.compute as pc

    lists = pc.split_pattern(cells, separator)
    items, bounds = pc.ascii_trim_whitespace(lists.values.view(pa.string())), arrays.offsets(lists)
    is_kept = (np.diff(arrays.offsets(items)) > 0) & np.repeat(present, np.diff(bounds))
    kept = items.filter(arrays.from_values(pa.bool_(), is_kept))
    return arrays.from_items(arrays.bounds_of(is_kept)[bounds], kept, present)


def _bracketed(cells: pa.Array, present: arrays.Mask) -> NDArray[np.int64]:
    """Returns the rows whose cells start and end as a list literal does."""
    import pyarrow.compute as pc

    spans, rows = Spans.of(cells), np.flatnonzero(present & (np.diff(arrays.offsets(cells)) > 1))
    rows = rows[np.isin(spans.data[spans.starts[rows] + spans.sizes[rows] - 1], list(b"])} \t\r\n"))]
    fits = pc.match_substring_regex(
        spans[rows].to_arrow(pa.binary()), r"(?s)^\s*(\[.*\]|(array|set)?\(.*\)|\{.*\})\s*$"
    )
    return rows[arrays.values(fits, np.bool_)] if len(rows) else rows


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
