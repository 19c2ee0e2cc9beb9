"""Finds the earlier rows of each row's series, for a segment of the input that fits in memory.

Each segment leaves a *log*: a table with the last rows of each of its series. A later segment takes from the logs only
what its own series need, so memory does not depend on the number of series.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import arrays, lexicon
from shardsmith.kernels.jit import Ints, OutInts, OutIntTable, kernel
from shardsmith.kernels.lexicon import Lexicon
from shardsmith.kernels.spans import Spans
from shardsmith.options.columns import lags_of
from shardsmith.transforms.lags import LagOptions, has_value

# The columns of a log beside the lagged ones. No feature's name has a slash.
SERIES, TIME, PIECE = "/series", "/time", "/piece"
NO_TIME = -(1 << 63)
_MAX_EARLIER_VALUES = 6 << 20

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
    """The rows of a segment that later ones can need. Those of a series lie together, the oldest first."""

    table: pa.RecordBatch
    is_cut: bool  # whether all series have a gap before it


class OutOfOrder(Exception):
    """A row of a segment has an earlier time than one before it in its series."""

    def __init__(self, row: int) -> None:
        self.row = row


class Segment:
    """Consecutive rows, which are numbered by their series. Texts are numbered too, and 0 stands for none."""

    def __init__(self, lags: LagOptions, blocks: Iterable[tuple[SeriesRows, int]]) -> None:
        """Each block comes with the number of its piece."""
        parts, pieces = zip(*blocks, strict=True)
        table, bounds = pa.concat_batches([part.table for part in parts]), np.cumsum([0, *(len(p.rows) for p in parts)])
        self._lags, self._series = lags, Lexicon.empty()
        self._types = {name: table[name].type for name in lags.columns}
        self._words = {name: Lexicon.empty() for name, kind in self._types.items() if _is_text(kind)}
        for words in self._words.values():
            words.add(Spans.of_bytes([b""]))
        self._numbers = _in_steps(self._series, _as_spans(_ints(table[SERIES])))
        self._rows = self._numbered(table)
        breaks = np.concatenate([part.breaks + start for part, start in zip(parts, bounds, strict=False)])
        self._eras = breaks.searchsorted(np.arange(len(table)), "right") if len(breaks) else None
        order, starts = _grouped(self._numbers, len(self._series))
        self._first_times = _ints(table[TIME])[order[starts[:-1]]]
        if self._eras is not None:
            order = order[self._eras[order] == len(breaks)]
        self.log = SeriesLog(self._latest(table, order, np.repeat(pieces, np.diff(bounds))), bool(len(breaks)))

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

    def _as_texts(self, name: str, numbers: pa.Array) -> pa.Array:
        words = pa.concat_arrays([self._words[name].words().view(self._types[name])])  # a copy has no spare bytes
        return pa.DictionaryArray.from_arrays(numbers, words, safe=False)

    def _latest(self, table: pa.RecordBatch, order: Ints, pieces: Ints) -> pa.RecordBatch:
        """Takes the last rows of each series in each piece, so that a piece's part of a log can be used alone."""
        times, bounds = _ints(table[TIME])[order], _runs(self._numbers[order], pieces[order])
        runs = np.arange(len(bounds) - 1)
        chosen = order[_recent(bounds, runs, times, times[bounds[1:] - 1], self._needs(len(runs)))[0]]
        rows = self._rows.take(arrays.from_ints(chosen))
        columns = {
            name: self._as_texts(name, rows[name]) if name in self._words else rows[name] for name in self._types
        }
        keys = {SERIES: arrays.from_ints(_ints(table[SERIES])[chosen]), TIME: rows[TIME]}
        return pa.RecordBatch.from_pydict(
            {**keys, PIECE: arrays.from_values(pa.int32(), pieces[chosen].astype(np.int32)), **columns}
        )

    def _needs(self, count: int) -> NDArray[np.int64]:
        return np.full((count, 2), self._lags.depth)

    def windows(self, logs: Iterator[SeriesLog], *, may_refuse: bool) -> "Windows | None":
        """Takes the earlier logs, the newest first. With `may_refuse`, it returns None if memory would not suffice."""
        needs, parts, owners = self._needs(len(self._series)), [self._rows], [self._numbers]
        room = _MAX_EARLIER_VALUES // len(self._types)
        for log in logs:
            keys = _ints(log.table[SERIES])
            bounds = _runs(keys)
            found = self._series.find(_as_spans(keys[bounds[:-1]]))
            rows, numbers = _recent(bounds, found, _ints(log.table[TIME]), self._first_times, needs)
            if (room := room - len(rows)) < 0 and may_refuse:
                return None
            table = log.table.select([TIME, *self._types])
            parts.insert(0, self._numbered(table if len(rows) == len(keys) else table.take(arrays.from_ints(rows))))
            owners.insert(0, numbers)
            if log.is_cut or not needs[:, 0].any():
                break
        table, earlier = pa.concat_batches(parts), sum(map(len, parts[:-1]))
        order, bounds = _grouped(np.concatenate(owners), len(self._series))
        del parts, owners
        ends = np.empty(len(self._numbers), np.int64)
        _find_ends(bounds, order, _ints(table[TIME]), earlier, ends)
        if (ends < 0).any():
            raise OutOfOrder(int((ends < 0).argmax()))
        firsts = bounds[self._numbers]
        if self._eras is not None:
            eras = np.append(np.zeros(earlier, np.int64), self._eras)[order]
            stretches = _runs(eras)
            starts = stretches[stretches.searchsorted(ends, "right") - 1]
            firsts = np.where(eras[ends] == self._eras, np.maximum(firsts, starts), ends)
        values = table.select(list(self._types)).take(arrays.from_ints(order))
        columns = {n: self._as_texts(n, values[n]) if n in self._words else values[n] for n in self._types}
        return Windows(self._lags, columns, firsts, ends)


class Windows:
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
                if len(gaps) and pa.types.is_integer(self._columns[name].type):  # no integer can stand for a gap
                    before = gaps.searchsorted(stops)
                    starts = np.where(before > 0, np.maximum(starts, gaps[before - 1] + 1), starts)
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
        for name, (starts, lengths) in ranges.items():
            found[lags_of(name)] = _ranges(self._columns[name], starts[kept], lengths[kept])
        return found, kept


def _ranges(column: pa.Array, starts: Ints, lengths: Ints) -> pa.Array:
    """Returns a list for each range of a column's values."""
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


def _as_spans(keys: Ints) -> Spans:
    return Spans(keys.view(np.uint8), np.arange(0, 8 * len(keys), 8, dtype=np.int32), np.full(len(keys), 8, np.int32))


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
    if not pa.types.is_floating(times.type):
        return _ints(times) ^ NO_TIME if times.type == pa.uint64() else _ints(times)
    bits = (arrays.values(times.cast(pa.float64()), np.float64) + 0.0).view(np.int64)  # adding 0 turns -0 into 0
    return np.where(bits < 0, bits ^ ~NO_TIME, bits)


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


def _runs(*columns: Ints) -> NDArray[np.int64]:
    """Returns the bounds of the runs in which every column has one value."""
    changes = np.ones(len(columns[0]) + 1, np.bool_)
    changes[1:-1] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return np.flatnonzero(changes)


def _grouped(numbers: Ints, count: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Returns the order that sorts numbers below `count` stably, and the bounds of each number in it."""
    order, bounds = np.empty(len(numbers), np.int64), np.append(0, np.cumsum(np.bincount(numbers, minlength=count)))
    _distribute(numbers, bounds[:-1].copy(), order)
    return order, bounds


def _recent(bounds: Ints, owners: Ints, times: Ints, limits: Ints, needs: Ints) -> tuple[Ints, Ints]:
    """Returns the rows that `_take_recent` takes, and the owner of each."""
    taken = np.empty((2, len(times)), np.int64)
    first = _take_recent(bounds, owners, times, limits, needs, taken)
    return taken[0, first:], taken[1, first:].copy()


@kernel
def _distribute(numbers: Ints, places: OutInts, order: OutInts) -> None:
    for row in range(len(numbers)):
        order[places[numbers[row]]] = row
        places[numbers[row]] += 1


@kernel
def _take_recent(bounds: Ints, owners: Ints, times: Ints, limits: Ints, needs: OutIntTable, out: OutIntTable) -> int:
    """Takes the last rows of each run whose owner is not -1. It fills `out` from the end, and returns the start.

    The owner's next row has the time in `limits`, and cannot see rows of that time, while the rows after it can. So
    `needs` counts down both how many rows of other times an owner still needs, and how many of that time.
    """
    at = len(times)
    for run in range(len(owners) - 1, -1, -1):
        owner, row = owners[run], bounds[run + 1] - 1
        while owner >= 0 and row >= bounds[run] and needs[owner, 0] > 0:
            kind = 1 if times[row] == limits[owner] and times[row] != NO_TIME else 0
            if needs[owner, kind] > 0:
                needs[owner, kind] -= 1
                at -= 1
                out[0, at], out[1, at] = row, owner
            row -= 1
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
