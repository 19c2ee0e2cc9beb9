"""Keeps out of a preprocessor what its features do not need of the side tables.

A text that is only hashed, crossed or compared as a key is replaced by a *stand-in*: a marker, and the 16 hex digits of
the number that the text would become. Stand-ins pass through the join like any other text.
"""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from shardsmith.kernels import arrays
from shardsmith.kernels.jit import Bytes, Int32s, OutInts, kernel
from shardsmith.kernels.lexicon import Lexicon
from shardsmith.kernels.machine import widen
from shardsmith.kernels.spans import Spans
from shardsmith.schema.columns.joins import KeyIndex, SideTable
from shardsmith.store.manifest import File, StoredJoin
from shardsmith.transforms import fingerprint
from shardsmith.transforms.plan import TransformPlan

_MARKER = np.frombuffer("\ufdd0".encode(), np.uint8)  # Unicode sets it aside for a program's own use
_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_SHIFTS = np.arange(60, -1, -4, dtype=np.uint64)
_SIZE = len(_MARKER) + len(_SHIFTS)


@dataclass(frozen=True)
class TextUse:
    """How much a model needs of a column of texts, where that is less than the texts themselves."""

    buckets: int = 0  # the number modulo which it needs their fingerprints; 0 for the whole fingerprints
    vocabulary: Lexicon | None = None


def holds_text(column: pa.Array | pa.ChunkedArray) -> bool:
    return getattr(column.type, "value_type", column.type) in (pa.string(), pa.binary())


def codes(texts: pa.Array) -> NDArray[np.int64]:
    """Returns the fingerprint of each text, and for a stand-in the number that it holds."""
    found = fingerprint.buckets(texts, 0)
    _read_stand_ins(arrays.heap(texts), arrays.offsets(texts), arrays.present(texts).view(np.uint8), found)
    return found


@kernel
def _read_stand_ins(data: Bytes, bounds: Int32s, present: Bytes, out: OutInts) -> None:
    """Writes the number of each text that is the bytes EF B7 90 and then 16 lower-case hex digits."""
    for row in range(len(out)):
        at = bounds[row]
        if not present[row] or bounds[row + 1] - at != _SIZE:
            continue
        if data[at] == 0xEF and data[at + 1] == 0xB7 and data[at + 2] == 0x90:
            number = 0
            for place in range(at + 3, at + _SIZE):
                digit = widen(data[place])
                number = number << 4 | (digit & 15) + 9 * (digit >> 6)
            out[row] = number


@dataclass(frozen=True)
class ConcealedPlan(TransformPlan):
    """Transforms whose joined columns may hold stand-ins, which must not be hashed a second time."""

    @functools.cached_property
    def _joined(self) -> set[str]:
        return {name for join in self.schema.joins for name in join.columns}

    def _cross(self, columns: Mapping[str, pa.Array], names: Sequence[str], size: int) -> pa.Array:
        parts = {name: as_codes(columns[name]) if name in self._joined else columns[name] for name in names}
        return super()._cross(parts, names, size)

    def _buckets(self, name: str, texts: pa.Array, size: int) -> NDArray[np.int64]:
        if name not in self._joined:
            return super()._buckets(name, texts, size)
        return (codes(texts).view(np.uint64) % np.uint64(size)).view(np.int64)


class ConcealedSideTable(SideTable):
    """A side table whose text keys may be stand-ins."""

    @functools.cached_property
    def index(self) -> KeyIndex:
        return _CodeIndex([self._column(name) for name in self.stored.keys])


class _CodeIndex(KeyIndex):
    """Compares texts by their fingerprints."""

    def __init__(self, keys: Sequence[pa.Array]) -> None:
        super().__init__([*map(as_codes, keys)])

    def find(self, keys: Sequence[pa.Array]) -> NDArray[np.int64]:
        return super().find([*map(as_codes, keys)])


def as_codes(column: pa.Array) -> pa.Array:
    return arrays.from_ints(codes(column)) if holds_text(column) else column


def reduced(
    sides: Sequence[SideTable], needed: Collection[str], uses: Mapping[str, TextUse]
) -> dict[StoredJoin, bytes]:
    """Returns the files of side tables that have only the `needed` columns and the keys.

    A needed text that has no entry in `uses` stays as it is.
    """
    found = {}
    for place, side in enumerate(sides):
        later_keys = [(name, later.table[name]) for later in sides[place + 1 :] for name in later.stored.keys]
        compared = {name for name, _ in later_keys}
        parsed = {name for name, key in later_keys if not holds_text(key)}
        columns = {}
        for name in side.table.column_names:
            if name in side.stored.keys:
                use: TextUse | None = TextUse()
            elif name in compared:
                use = uses.get(name) if name in needed else TextUse()
                use = replace(use, buckets=0) if use and name not in parsed else None
            elif name in needed:
                use = uses.get(name)
            else:
                continue
            column = side.table[name].chunk(0)
            columns[name] = _concealed(column, use) if use and holds_text(column) else column
        data = replace(side, table=pa.table(columns)).to_bytes()
        digest = xxhash.xxh3_128_hexdigest(data)
        changes = {
            "columns": tuple(name for name in side.stored.columns if name in columns),
            "file": File(path=f"inputs/{digest}.parquet", bytes=len(data), hash=digest),
        }
        found[side.stored.model_copy(update=changes)] = data
    return found


def _concealed(column: pa.Array, use: TextUse) -> pa.Array:
    """Replaces texts by stand-ins, apart from those that are empty or in the vocabulary."""
    import pyarrow.compute as pc

    if pa.types.is_list(column.type):
        return arrays.from_items(arrays.offsets(column), _concealed(column.values, use), arrays.present(column))
    numbers, rows = fingerprint.buckets(column, use.buckets).view(np.uint64), np.empty((len(column), _SIZE), np.uint8)
    rows[:, : len(_MARKER)] = _MARKER
    for place, shift in enumerate(_SHIFTS, len(_MARKER)):
        rows[:, place] = _DIGITS[numbers >> shift & np.uint64(15)]
    stand_ins = arrays.from_heap(column.type, np.arange(len(column) + 1, dtype=np.int32) * _SIZE, rows.ravel())
    texts = Spans.of(column)
    is_private = arrays.present(column) & (texts.sizes > 0)
    if use.vocabulary is not None:
        is_private &= use.vocabulary.find(texts) < 0
    return pc.if_else(arrays.from_values(pa.bool_(), is_private), stand_ins, column)
