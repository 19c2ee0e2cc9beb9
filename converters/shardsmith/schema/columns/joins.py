"""`--join`: looks up the key of each row in a side table, and gives the row that table's columns.

The join comes before everything else that is done with a row, so a joined column can be the label or a key.
"""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.features.scalars import SCALARS
from shardsmith.kernels import arrays
from shardsmith.kernels.lexicon import Lexicon
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.columns import Spelling
from shardsmith.options.errors import DataError, UsageError
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.parsing import columns, typed
from shardsmith.parsing.columns import ColumnTarget
from shardsmith.parsing.tally import CellTally
from shardsmith.parsing.typed import RawColumn
from shardsmith.schema.summary import MOST_EXAMPLES, InputSummary, JoinTally
from shardsmith.store import parquet
from shardsmith.store.manifest import StoredJoin
from shardsmith.store.scratch import Scratch
from shardsmith.tables.block import ColumnBlock, ColumnPiece, repeated

_CANDIDATES = 50  # the rows of a block among which keys without a match are looked for
_KEYS_COMPARED = 200
_SPAN_PER_KEY = 8
_MANY_KEYS = 10  # an input with fewer, such as the file of one new user, can lack a match by chance
_BLOCK_BYTES = 128 << 20  # that the side tables may add to one block
_MOST_BYTES = (1 << 31) - 1  # in an Arrow array
_KEY_TYPES = {make(name="").arrow_type: make for make in SCALARS.values()}


class KeyIndex:
    """Numbers the distinct keys of a side table in their order. A key has a value in each of some columns."""

    def __init__(self, keys: Sequence[pa.Array]) -> None:
        self._parts, self._whole = [Lexicon.empty() for _ in keys], Lexicon.empty()
        numbers = [part.add(_as_bytes(column)) for part, column in zip(self._parts, keys, strict=True)]
        self.numbers = numbers[0] if len(keys) == 1 else self._whole.add(_rows_as_bytes(np.stack(numbers, 1)))
        self._by_offset: NDArray[np.int32] | None = None  # where the keys are integers that lie close together
        if [column.type for column in keys] == [pa.int64()] and len(values := arrays.values(keys[0], np.int64)):
            self._lowest = values.min()
            if (span := int(values.max()) - int(self._lowest)) < _SPAN_PER_KEY * len(values):
                self._by_offset = np.full(span + 2, -1, np.int32)  # whose last is for any key out of range
                self._by_offset[values - self._lowest] = self.numbers

    def find(self, keys: Sequence[pa.Array]) -> NDArray[np.int64]:
        """Returns the number of each key, or -1. The result for a missing key means nothing."""
        if self._by_offset is not None:
            offsets = (arrays.values(keys[0], np.int64) - self._lowest).view(np.uint64)
            places = np.minimum(offsets, len(self._by_offset) - 1).view(np.int64)
            return np.asarray(self._by_offset[places], np.int64)
        numbers = [part.find(_as_bytes(column)) for part, column in zip(self._parts, keys, strict=True)]
        return numbers[0] if len(keys) == 1 else self._whole.find(_rows_as_bytes(np.stack(numbers, 1)))


def _as_bytes(column: pa.Array) -> Spans:
    if column.type in (pa.string(), pa.binary()):
        return Spans.of(column)
    return _rows_as_bytes(arrays.values(column, np.int64).astype(np.int64)[:, None])


def _rows_as_bytes(words: NDArray[np.int64]) -> Spans:
    count, size = len(words), 8 * words.shape[1]
    data = np.append(words, [0, 0]).view(np.uint8)  # hashing may read a little past the end
    return Spans(data, np.arange(count, dtype=np.int32) * size, np.full(count, size, np.int32))


@dataclass(frozen=True, eq=False)
class SideTable:
    """The typed rows of a side table, each with a key of its own. Workers map them from a file."""

    stored: StoredJoin
    table: pa.Table  # the key columns and all others, each in one chunk
    features: tuple[Feature, ...] = ()  # of the columns that become features
    excluded: tuple[str, ...] = ()
    place: str = ""  # its path, for messages
    shared: tuple[Scratch, str] | None = None  # the file that has `table`

    @classmethod
    def from_bytes(cls, stored: StoredJoin, data: bytes) -> "SideTable":
        return cls(stored, parquet.from_bytes(data).combine_chunks())

    def to_bytes(self) -> bytes:
        return parquet.to_bytes({name: self._column(name) for name in self.table.column_names})

    def __reduce__(self) -> tuple[Any, ...]:
        return _mapped, (self.stored, self.features, self.excluded, self.place, self.shared)

    @functools.cached_property
    def index(self) -> KeyIndex:
        return KeyIndex([self._column(name) for name in self.stored.keys])

    def _column(self, name: str) -> pa.Array:
        return self.table[name].chunk(0)

    @functools.cached_property
    def row_bytes(self) -> NDArray[np.int32]:
        sizes = np.zeros(len(self.table), np.int32)
        for name in self.table.column_names:
            sizes += _item_bytes(self._column(name))
        return sizes

    @functools.cached_property
    def longest_row_bytes(self) -> int:
        return int(self.row_bytes.max())

    def take(self, rows: NDArray[np.int64], names: Iterable[str]) -> dict[str, pa.Array]:
        """Returns these rows of those of the columns that it adds. The row -1 has missing values."""
        own = set(self.table.column_names).difference(self.stored.keys)
        chosen = arrays.from_values(
            pa.int64(), np.maximum(rows, 0), None if (is_found := rows >= 0).all() else is_found
        )
        return {name: self._column(name).take(chosen) for name in names if name in own}

    def look_up(
        self, given: Mapping[str, RawColumn], length: int, spelling: Spelling, piece: ColumnPiece
    ) -> tuple[NDArray[np.int64], arrays.Mask]:
        """Returns its row for the key in each row of some columns, or -1, and the rows that have a key.

        A cell is read as the type of the side table's key. A misfit, such as 007 for an integer, has no match.
        """
        spelling = Spelling(decimal=spelling.decimal, date_order=spelling.date_order or self.stored.date_order)
        fitted, has_key = [], []
        for name in self.stored.keys:
            raw = given.get(name, pa.nulls(length))
            feature = _KEY_TYPES[self._column(name).type](name=name)
            target = ColumnTarget(feature, spelling, name in self.stored.declared, piece.nulls, piece.delimiter, True)
            fitted.append(found := columns.convert(raw, target, CellTally(), str))
            has_key.append(arrays.present(found.array) | (False if found.misfits is None else found.misfits))
        rows, is_keyed = self.index.find([found.array for found in fitted]), np.logical_and.reduce(has_key)
        is_match = np.logical_and.reduce([rows >= 0, is_keyed, *(~f.misfits for f in fitted if f.misfits is not None)])
        return np.where(is_match, rows, -1), is_keyed


def _item_bytes(column: pa.Array) -> NDArray[np.int32]:
    if pa.types.is_list(column.type):
        return np.diff(arrays.bounds_of(_item_bytes(column.values))[arrays.offsets(column)])
    if column.type in (pa.string(), pa.binary()):
        return np.diff(arrays.offsets(column))
    return np.full(len(column), max(column.type.bit_width // 8, 1), np.int32)


def share(table: pa.Table, scratch: Scratch) -> tuple[Scratch, str]:
    """Writes a side table's rows where the workers find them."""
    with (path := scratch()).open("wb") as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)
    scratch.share(path)
    return scratch, path.name


@functools.lru_cache(4)  # so that a worker indexes the keys once for all its tasks
def _mapped(
    stored: StoredJoin,
    features: tuple[Feature, ...],
    excluded: tuple[str, ...],
    place: str,
    shared: tuple[Scratch, str],
) -> SideTable:
    table = pa.ipc.open_file(pa.memory_map(bytes(shared[0].find(shared[1])))).read_all()
    return SideTable(stored, table, features, excluded, place, shared)


def needed_for(sides: Sequence[SideTable], features: Sequence[str]) -> tuple[tuple[SideTable, ...], list[str]]:
    """Returns the side tables that some features come from, and the keys that the input must have for those."""
    chosen: list[SideTable] = []
    keys: list[str] = []
    for side in reversed(sides):  # a key may come from an earlier side table
        if own := set(side.table.column_names).difference(side.stored.keys).intersection([*features, *keys]):
            chosen, keys = [side, *chosen], [*side.stored.keys, *(key for key in keys if key not in own)]
    return tuple(chosen), list(dict.fromkeys(keys))


def bounded(
    sides: Sequence[SideTable], piece: ColumnPiece, block: ColumnBlock, spelling: Spelling
) -> Iterator[ColumnBlock]:
    """Cuts a block where the side tables would make it too large. A short row can name a very long one."""
    if block.length * sum(side.longest_row_bytes for side in sides) <= _BLOCK_BYTES:
        yield block
        return
    given, sizes = dict(block.columns), np.zeros(block.length, np.int64)
    folders = {name: repeated(value, block.length) for name, value in piece.partition}
    for side in sides:
        rows, _ = side.look_up(folders | given, block.length, spelling, piece)
        sizes += np.where(rows >= 0, side.row_bytes[rows], 0)
        given = side.take(rows, {key for each in sides for key in each.stored.keys}) | given
    cuts = np.flatnonzero(np.diff(np.cumsum(sizes) // _BLOCK_BYTES)) + 1
    yield from block.parts([0, *cuts.tolist(), block.length]) if len(cuts) else [block]


def joined_columns(
    sides: Sequence[SideTable],
    piece: ColumnPiece,
    block: ColumnBlock,
    spelling: Spelling,
    summary: InputSummary,
    hidden: frozenset[str],
) -> dict[str, pa.Array]:
    """Returns the columns of all side tables for a block's rows, and counts the rows without a match.

    The values of `hidden` keys are excluded from the dataset, so they cannot be examples.
    """
    found: dict[str, pa.Array] = {}
    for number, side in enumerate(sides):
        given = found | block.columns
        rows, is_keyed = side.look_up(given, block.length, spelling, piece)
        if len(rows) * side.longest_row_bytes > _MOST_BYTES and side.row_bytes[rows[rows >= 0]].sum() > _MOST_BYTES:
            raise DataError("the side table adds more than 2 GiB to these rows. Pass fewer rows at a time.")
        found |= side.take(rows, side.table.column_names)
        summary.excluded.update(side.excluded)
        unmatched, tally = np.flatnonzero(is_keyed & (rows < 0)), summary.join(number)
        own = JoinTally(rows=block.length, unmatched=len(unmatched), keyless=int(np.count_nonzero(~is_keyed)))
        if len(unmatched) and (rows < 0).all():
            own.stretch_rows = block.length
            if block.line(0) <= _CANDIDATES and _key_count(side, given, unmatched[:_KEYS_COMPARED]) >= _MANY_KEYS:
                own.foreign_input = shown(piece.input.path)
        if len(tally.examples) < MOST_EXAMPLES and hidden.isdisjoint(side.stored.keys):
            for row in unmatched[:_CANDIDATES].tolist():
                text = wording.quote(", ".join(typed.cell_text(given[key], row) for key in side.stored.keys))
                own.examples.setdefault(text, f"{shown(piece.input.path)}:{block.line(row)}")
        tally.update(own)
    return found


def _key_count(side: SideTable, given: Mapping[str, RawColumn], rows: NDArray[np.int64]) -> int:
    return len({tuple(typed.cell_text(given[key], row) for key in side.stored.keys) for row in rows.tolist()})


def clash(side: SideTable, name: str, path: str) -> DataError:
    return DataError(
        f"--join: both {shown(side.place)} and {shown(path)} have a column {wording.quote(name)}. Rename one of them, "
        "add it to the key, or leave both out with --exclude."
    )


def check_keys(sides: Sequence[SideTable], known: Mapping[str, object]) -> None:
    """Refuses a key that is neither a column of the input nor of an earlier side table."""
    names = list(known)
    for side in sides:
        if lacking := [key for key in side.stored.keys if key not in names]:
            raise UsageError(
                f"--join: the input has no column {wording.quote(lacking[0])} to look up in {shown(side.place)}. "
                f"{wording.choices(lacking[0], names)} The key must have the same name in both tables."
            )
        names += side.table.column_names


def notes(sides: Sequence[SideTable], summary: InputSummary) -> list[Note]:
    """Reports the rows for which a side table had nothing. If that is all of them, the key is probably wrong."""
    found: list[Note] = []
    for number, side in enumerate(sides):
        tally, key, place = summary.join(number), wording.listing(side.stored.keys), shown(side.place)
        rows = wording.count(tally.rows, "row")
        examples = ", ".join(f"{text} ({where})" for text, where in tally.examples.items())
        such_as = f", such as {examples}" if examples else ""
        matched = tally.rows - tally.unmatched - tally.keyless
        fix = "Check that both tables write the key in the same way. To match 007 with 7, use --type KEY=int64."
        if tally.rows and not matched:
            cause = f"--join: {place} has no match for the key {key} in any of {rows}{such_as}."
            found.append(Doubt("join-no-match", cause, fix))
            continue
        if tally.foreign_input and matched >= 0.9 * (tally.rows - tally.stretch_rows):
            cause = f"--join: {place} matches the other inputs, but none of the first keys of {tally.foreign_input}."
            found.append(Doubt("join-no-match", cause, f"Add those keys to it, if it lacks them. {fix}"))
        if tally.unmatched:
            found.append(
                f"{place} has no match for the key {key} in {tally.unmatched:,} of {rows}{such_as}. Its columns are "
                "missing in those rows."
            )
        if tally.keyless:
            found.append(
                f"The key {key} is missing in {tally.keyless:,} of {rows}, so the columns of {place} are missing there "
                "too."
            )
    return found
