"""Finds the earlier rows of each row's series, for a segment of the input that fits in memory.

Each segment leaves a *log*: a table with the last rows of each of its series. A later segment takes from the logs only
what its own series need, so memory does not depend on the number of series.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import arrays, lexicon
from shardsmith.kernels.jit import Int32s, Ints, OutInt32s, OutInt32Table, OutInts, kernel
from shardsmith.kernels.lexicon import Lexicon
from shardsmith.kernels.spans import Spans
from shardsmith.options.columns import lags_of
from shardsmith.transforms.lags import FIRST_STEP_KEY, LagOptions, has_value

# The columns of a log beside the lagged ones. No feature's name has a slash.
SERIES, TIME, PIECE = "/series", "/time", "/piece"
NO_TIME = -(1 << 63)
_MAX_EARLIER_VALUES = 4 << 20

Columns = Mapping[str, pa.Array]


@dataclass(frozen=True)
class SeriesRows:
    """What the rows of a block add to their series. A rejected row has its place there, but no values."""

    table: pa.RecordBatch
    rows: NDArray[np.int64]  # of the block, for each row of the table
    breaks: NDArray[np.int64]  # the rows of the table before which all series have a gap
    lines: NDArray[np.int64]  # of all rows of the block

    @classmethod
    def of(
        cls, lags: LagOptions, time: str | None, values: Columns, kept: arrays.Mask, lines: Ints, broken: list[int]
    ) -> "SeriesRows":
        """`broken` has the lines that could not be read as rows."""
        is_placed, keys, times = (
            np.ones(len(kept), np.bool_),
            np.zeros(len(kept), np.int64),
            np.full(len(kept), NO_TIME),
        )
        if lags.series:
            is_placed, keys = arrays.present(values[lags.series]), _keys(values[lags.series])
        if time:
            times = np.where(has_value(values[time]), _ordered(values[time]), NO_TIME)
        if lags.min_lags is None:  # nothing says to which series such a row belonged, so it is a gap in all
            breaks = np.sort(np.concatenate([lines.searchsorted(broken, "right"), np.flatnonzero(~is_placed)]))
        else:
            breaks, is_placed = np.zeros(0, np.int64), is_placed & (kept | (times != NO_TIME) | (time is None))
        columns = {name: _without_gaps(values[name], kept) for name in lags.columns}
        table = pa.RecordBatch.from_pydict({SERIES: arrays.from_ints(keys), TIME: arrays.from_ints(times), **columns})
        rows = np.flatnonzero(is_placed)
        return cls(
            table if is_placed.all() else table.take(arrays.from_ints(rows)), rows, rows.searchsorted(breaks), lines
        )

    @property
    def ties(self) -> int:
        """The number of rows that have the time of the row before them."""
        times = _ints(self.table[TIME])
        return int(np.count_nonzero((times[1:] == times[:-1]) & (times[1:] != NO_TIME)))


@dataclass(frozen=True)
class SeriesLog:
    """The rows of a segment that later ones can need. They are sorted by series, and then from old to new."""

    table: pa.RecordBatch
    is_cut: bool  # whether all series have a gap before it


class OutOfOrder(Exception):
    """A row of a segment has an earlier time than one before it in its series."""

    def __init__(self, row: int, latest: int) -> None:
        self.row, self._latest = row, latest

    def latest(self, kind: pa.DataType) -> pa.Array:
        """Returns the later time of that other row, in the type of the time column. It undoes `_ordered`."""
        bits = np.array([self._latest])
        if pa.types.is_floating(kind):
            bits[bits < 0] ^= ~NO_TIME
            return arrays.from_values(pa.float64(), bits).cast(kind)
        return arrays.from_values(kind, bits - (NO_TIME + 1) if kind == pa.uint64() else bits)


class Segment:
    """Consecutive rows, which are numbered by their series. Texts are numbered too, and 0 stands for none."""

    def __init__(self, lags: LagOptions, blocks: Iterable[tuple[SeriesRows, int]]) -> None:
        """Each block comes with the number of its piece."""
        parts, pieces = zip(*blocks, strict=True)
        table, bounds = pa.concat_batches([part.table for part in parts]), np.cumsum([0, *(len(p.rows) for p in parts)])
        self._lags, self._types = lags, {name: table[name].type for name in lags.columns}
        self._words = {name: Lexicon.empty() for name, kind in self._types.items() if _is_text(kind)}
        for words in self._words.values():
            words.add(Spans.of_bytes([b""]))
        self._series, self._numbers = _ranked(_ints(table[SERIES]))
        self._rows = self._numbered(table)
        self._breaks = np.concatenate([part.breaks + start for part, start in zip(parts, bounds, strict=False)])
        self._order, self._bounds = _grouped([self._numbers], len(self._series))
        self._pieces = np.repeat(np.array(pieces, np.int32), np.diff(bounds))

    def log(self) -> SeriesLog:
        """Takes the last rows of each series in each piece, so that a piece's part of a log can be used alone."""
        taken, first_row = np.empty(len(self._order), np.int64), int(self._breaks.max(initial=0))
        times = _ints(self._rows[TIME])
        start = _take_latest(self._bounds, self._order, times, self._pieces, first_row, self._lags.depth, taken)
        rows = taken[start:]
        keys = {
            SERIES: arrays.from_ints(self._series[self._numbers[rows]]),
            PIECE: arrays.from_values(pa.int32(), self._pieces[rows]),
        }
        return SeriesLog(pa.RecordBatch.from_pydict(keys | self._taken(self._rows, rows)), bool(len(self._breaks)))

    def _numbered(self, table: pa.RecordBatch) -> pa.RecordBatch:
        columns = {name: table[name] for name in (TIME, *self._types)}
        for name, words in self._words.items():
            if not pa.types.is_dictionary(table[name].type):
                numbers = _in_steps(words, Spans.of(table[name]))
            else:
                texts, codes = Spans.of(table[name].dictionary), arrays.values(table[name].indices, np.int32)
                numbers = words.add(texts)[codes] if len(texts) < len(codes) else words.add(texts[codes])
            columns[name] = arrays.from_values(pa.int32(), numbers.astype(np.int32))
        return pa.RecordBatch.from_pydict(columns)

    def _taken(self, table: pa.RecordBatch, rows: Ints) -> dict[str, pa.Array]:
        """Returns some rows of numbered columns, with a dictionary for each text."""
        columns = dict(zip(table.schema.names, table.take(arrays.from_ints(rows)).columns, strict=True))
        for name, words in self._words.items():
            texts = pa.concat_arrays([words.words().view(self._types[name])])  # a copy has no spare bytes
            columns[name] = pa.DictionaryArray.from_arrays(columns[name], texts, safe=False)
        return columns

    def windows(self, logs: Iterator[SeriesLog], *, may_refuse: bool) -> "SeriesWindows | None":
        """Takes the earlier logs, the newest first. With `may_refuse`, it returns None if memory would not suffice."""
        parts, owners, room = [self._rows], [self._numbers], _MAX_EARLIER_VALUES // len(self._types)
        needs = np.full((len(self._series), 2), self._lags.depth, np.int32)
        first_times = _ints(self._rows[TIME])[self._order[self._bounds[:-1]]]
        for log in logs:
            rows, numbers = np.empty(len(log.table), np.int64), np.empty(len(log.table), np.int32)
            keys, times = _ints(log.table[SERIES]), _ints(log.table[TIME])
            start = _take_needed(keys, times, self._series, first_times, needs, rows, numbers)
            if (room := room - len(rows) + start) < 0 and may_refuse:
                return None
            parts.insert(0, self._numbered(log.table.select([TIME, *self._types]).take(arrays.from_ints(rows[start:]))))
            owners.insert(0, numbers[start:].copy())
            if log.is_cut or not needs[:, 0].any():
                break
        order, bounds = _grouped(owners, len(self._series)) if len(parts) > 1 else (self._order, self._bounds)
        table, earlier = pa.concat_batches(parts), sum(map(len, parts[:-1]))
        del parts, owners
        firsts, ends = bounds[self._numbers], np.empty(len(self._numbers), np.int64)
        _find_ends(bounds, order, _ints(table[TIME]), earlier, ends)
        if (ends < 0).any():
            row = int((ends < 0).argmax())
            own = order[firsts[row] : bounds[self._numbers[row] + 1]]
            raise OutOfOrder(row, int(_ints(table[TIME])[own[own < earlier + row]].max()))
        if len(self._breaks):
            eras = self._breaks.searchsorted(order - earlier, "right")  # the number of breaks before each row
            starts = np.flatnonzero(np.diff(eras, prepend=-1))
            is_unbroken = eras[ends] == self._breaks.searchsorted(np.arange(len(ends)), "right")
            firsts = np.where(is_unbroken, np.maximum(firsts, starts[starts.searchsorted(ends, "right") - 1]), ends)
        return SeriesWindows(self._lags, self._taken(table.select(list(self._types)), order), firsts, ends)


class SeriesWindows:
    """The values of a segment's series, end to end, and the range of them that each of its rows may see."""

    def __init__(self, lags: LagOptions, columns: Columns, firsts: Ints, ends: Ints) -> None:
        self._lags, self._columns, self._firsts, self._ends = lags, columns, firsts, ends
        self._gaps = {name: np.flatnonzero(_is_gap(column)) for name, column in columns.items()}

    def lists(self, block: SeriesRows, start: int, kept: arrays.Mask) -> tuple[dict[str, pa.Array], arrays.Mask]:
        """Returns the lists of the `kept` rows with enough history, and those rows. The block begins at `start`."""
        lags, (firsts, ends) = self._lags, np.zeros((2, len(kept)), np.int64)
        firsts[block.rows], ends[block.rows] = (each[start:][: len(block.rows)] for each in (self._firsts, self._ends))
        stops, ranges = np.maximum(ends - lags.horizon + 1, firsts), {}
        for name, count in lags.counts:
            gaps, starts = self._gaps[name], np.maximum(stops - count, firsts)
            if lags.min_lags is None:
                kept = kept & (ends - firsts >= lags.depth)
                kept &= gaps.searchsorted(ends - lags.depth) == gaps.searchsorted(ends - lags.unknown_rows)
            else:
                present = stops - starts - (gaps.searchsorted(stops) - gaps.searchsorted(starts))
                kept = kept & (present >= min(lags.min_lags, count))
            ranges[name] = starts, stops - starts
        found = {}
        if lags.label:
            column = self._columns[lags.label]
            places = ends[:, None] - (lags.horizon - np.array(lags.steps[:-1]))
            kept = kept & (places[:, 0] >= firsts)
            gaps = self._gaps[lags.label]
            kept &= (gaps.searchsorted(places) == gaps.searchsorted(places, "right")).all(axis=1)
            own = _numbers(block.table[lags.label])[kept[block.rows]]
            steps = np.column_stack([_numbers(column)[places[kept]], own])
            bounds = arrays.bounds_of(np.full(len(steps), len(lags.steps)))
            found[lags.label] = arrays.from_items(bounds, arrays.from_values(column.type, steps.ravel()))
            if key := lags.split_key:
                first_keys = self._columns[key].take(arrays.from_ints(places[kept, 0]))
                found[FIRST_STEP_KEY] = first_keys.cast(block.table[key].type)
        for name, (starts, lengths) in ranges.items():
            found[lags_of(name)] = _ranges(self._columns[name], starts[kept], lengths[kept])
        return found, kept


def _ranges(column: pa.Array, starts: Ints, lengths: Ints) -> pa.Array:
    """Returns a list for each range of a column's values."""
    if column.null_count:  # copying their bytes is faster, but would lose which integers are missing
        items = column.take(arrays.from_ints(arrays.joined_ranges(starts, lengths)))
        return arrays.from_items(arrays.bounds_of(lengths), items)
    values = column.indices if (is_text := pa.types.is_dictionary(column.type)) else column
    width, bounds = values.type.byte_width, arrays.bounds_of(lengths)
    spans = Spans(
        _numbers(values).view(np.uint8), (starts * width).astype(np.int32), (lengths * width).astype(np.int32)
    )
    items = arrays.from_values(values.type, spans.packed()[1][: bounds[-1] * width].view(f"u{width}"))
    return arrays.from_items(
        bounds, pa.DictionaryArray.from_arrays(items, column.dictionary, safe=False) if is_text else items
    )


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.binary())


def _ints(column: pa.Array) -> NDArray[np.int64]:
    return arrays.values(column, np.int64)


def _numbers(column: pa.Array) -> NDArray[np.unsignedinteger]:
    return arrays.values(column, f"u{column.type.byte_width}")


def _ranked(keys: Ints) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """Returns the distinct keys in ascending order, and the place of each key among them. Only those are sorted."""
    starts, sizes = np.arange(0, 8 * len(keys), 8, dtype=np.int32), np.full(len(keys), 8, np.int32)
    numbers = _in_steps(table := Lexicon.empty(), Spans(keys.view(np.uint8), starts, sizes))
    distinct, ranks = np.unique(table.heap[: 8 * len(table)].view(np.int64), return_inverse=True)
    return distinct, ranks.astype(np.int32)[numbers]


def _in_steps(table: Lexicon, words: Spans) -> NDArray[np.int64]:
    """A lexicon makes room for every word that it is given at once, and a large one misses the CPU's cache."""
    step = 1 << 16
    return np.concatenate([table.add(words[start : start + step]) for start in range(0, len(words) + 1, step)])


def _keys(column: pa.Array) -> NDArray[np.int64]:
    if pa.types.is_integer(column.type):
        return _ints(column)
    return lexicon.hashes(Spans.of(column if _is_text(column.type) else column.cast(pa.string())))


def _ordered(times: pa.Array) -> NDArray[np.int64]:
    """Returns integers that have the order of the times."""
    if times.type == pa.uint64():
        return _ints(times) + (NO_TIME + 1)
    if not pa.types.is_floating(times.type):
        return _ints(times)
    numbers = arrays.values(times.cast(pa.float64()), np.float64) + 0.0  # which turns -0 into 0
    bits: NDArray[np.int64] = numbers.view(np.int64)
    bits[bits < 0] ^= ~NO_TIME
    return bits


def _without_gaps(column: pa.Array, kept: arrays.Mask) -> pa.Array:
    """Makes the values of rejected rows missing. Among floats, NaN stands for a missing value."""
    present = arrays.present(column) & kept
    if present.all():
        return column
    if _is_text(column.type):
        return arrays.from_heap(column.type, arrays.offsets(column), arrays.heap(column), present)
    if pa.types.is_floating(column.type):
        return arrays.from_values(
            column.type, np.where(present, _numbers(column).view(f"f{column.type.byte_width}"), np.nan)
        )
    return arrays.from_values(column.type, _numbers(column) * present, present)


def _is_gap(column: pa.Array) -> arrays.Mask:
    return np.equal(_numbers(column.indices), 0) if pa.types.is_dictionary(column.type) else ~has_value(column)


def _grouped(parts: Sequence[Int32s], count: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Returns the order that sorts numbers below `count` stably, and the bounds of each number in it."""
    numbers = np.concatenate(parts)
    order, bounds = np.empty(len(numbers), np.int64), np.zeros(count + 2, np.int64)
    _distribute(numbers, bounds, order)
    return order, bounds[:-1]


@kernel
def _distribute(numbers: Int32s, bounds: OutInts, order: OutInts) -> None:
    for row in range(len(numbers)):
        bounds[numbers[row] + 2] += 1
    for number in range(2, len(bounds)):
        bounds[number] += bounds[number - 1]
    for row in range(len(numbers)):
        order[bounds[numbers[row] + 1]] = row
        bounds[numbers[row] + 1] += 1


@kernel
def _take_latest(
    bounds: Ints, order: Ints, times: Ints, pieces: Int32s, first_row: int, depth: int, out: OutInts
) -> int:
    """Fills `out` from its end, and returns the start.

    A later row with the same time as the last ones cannot see those, while any other can. So this takes `depth` rows
    of the last time, and as many before them.
    """
    at = len(out)
    for series in range(len(bounds) - 2, -1, -1):
        piece, last_time, tied, others = -1, NO_TIME, 0, 0
        for place in range(bounds[series + 1] - 1, bounds[series] - 1, -1):
            row = order[place]
            if pieces[row] != piece:
                piece, last_time, tied, others = pieces[row], times[row], 0, 0
            if row < first_row or (others >= depth and piece == pieces[order[bounds[series]]]):
                break
            is_tied = times[row] == last_time and last_time != NO_TIME
            tied, others = tied + is_tied, others + (not is_tied)
            if (tied if is_tied else others) <= depth:
                at -= 1
                out[at] = row
    return at


@kernel
def _take_needed(
    keys: Ints, times: Ints, series: Ints, first_times: Ints, needs: OutInt32Table, rows: OutInts, numbers: OutInt32s
) -> int:
    """Merges a log with a segment's series. It fills `rows` and `numbers` from their ends, and returns the start.

    For each series, `needs` counts down the rows from before its first time in the segment, and those of that time.
    """
    at, number = len(keys), len(series) - 1
    for row in range(len(keys) - 1, -1, -1):
        while number >= 0 and series[number] > keys[row]:
            number -= 1
        if number >= 0 and series[number] == keys[row]:
            kind = 1 if times[row] == first_times[number] and times[row] != NO_TIME else 0
            if needs[number, kind] > 0:
                needs[number, kind] -= 1
                at -= 1
                rows[at], numbers[at] = row, number
    return at


@kernel
def _find_ends(bounds: Ints, order: Ints, times: Ints, earlier: int, ends: OutInts) -> None:
    """Gives each row after the `earlier` ones the first place in `order` that has its series and time, or else -1."""
    for series in range(len(bounds) - 1):
        latest, start = NO_TIME, bounds[series]
        for place in range(bounds[series], bounds[series + 1]):
            time = times[order[place]]
            if time > latest:
                latest, start = time, place
            if order[place] >= earlier:
                ends[order[place] - earlier] = place if time == NO_TIME else start if time == latest else -1
