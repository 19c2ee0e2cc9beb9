"""Changes to a column's text before it gets its type: `--multi` and `--label-map`."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from shardsmith.records import arrays
from shardsmith.records.spans import Spans
from shardsmith.sources.table import typed
from shardsmith.sources.table.block import Loose, RawColumn
from shardsmith.sources.table.evidence import Tally


def _as_binary(raw: RawColumn) -> pa.Array | None:
    """Returns None for a column of lists."""
    if isinstance(raw, Spans):
        return raw.to_arrow(pa.binary(), raw.sizes > 0)
    narrowed = raw if isinstance(raw, Loose) else typed.narrow(raw)[0]
    array = narrowed.array if isinstance(narrowed, Loose) else narrowed
    if pa.types.is_list(array.type):
        return None
    return array if array.type == pa.binary() else array.cast(pa.string()).view(pa.binary())


def split(raw: RawColumn, separator: str, nulls: tuple[str, ...]) -> RawColumn:
    """Makes a list of each cell. Its items lose the spaces around them, and empty ones are dropped."""
    import pyarrow.compute as pc

    if (cells := _as_binary(raw)) is None:
        return raw
    is_null = arrays.values(pc.is_in(cells, value_set=arrays.from_strings(nulls).view(pa.binary())), np.bool_)
    present = arrays.present(cells) & ~is_null
    lists = pc.split_pattern(cells, separator)
    items, bounds = pc.ascii_trim_whitespace(lists.values.view(pa.string())), arrays.offsets(lists)
    is_kept = (np.diff(arrays.offsets(items)) > 0) & np.repeat(present, np.diff(bounds))
    return Loose(
        arrays.from_items(
            arrays.bounds_of(is_kept)[bounds], items.filter(arrays.from_values(pa.bool_(), is_kept)), present
        )
    )


def mapped(raw: RawColumn, mapping: Mapping[str, str], tally: Tally) -> RawColumn:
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
    return Spans.of(changed) if isinstance(raw, Spans) else Loose(changed)
