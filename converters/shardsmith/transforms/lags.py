"""Gives each row the values that came before it in its series."""

import bisect
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardsmith.kernels import arrays
from shardsmith.kernels.jit import Bytes, Ints, OutBytes, OutInts, OutIntTable, kernel
from shardsmith.kernels.lexicon import Lexicon
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options import columns
from shardsmith.options.errors import DataError, UsageError
from shardsmith.options.paths import shown
from shardsmith.options.recipe import DataOptions
from shardsmith.parsing import typed
from shardsmith.store.schema import Schema
from shardsmith.tables.block import ColumnBlock

_NEVER = -(1 << 63)
_MAX_STATE = 1 << 25  # values, over all series


@dataclass(frozen=True)
class LagOptions:
    """Which columns get lags, and how rows form series."""

    counts: tuple[tuple[str, int], ...]
    horizon: int
    series: str | None
    time: str | None

    @classmethod
    def of(cls, options: DataOptions) -> "LagOptions | None":
        if not (counts := options.transform("lags")):
            return None
        series = options.shared("series")
        time = options.shared("time") or (options.split_by if options.time_splits else None)
        is_by_series = options.split_by is not None and options.split_by == series
        if (len(options.split) > 1 or options.split_values) and not is_by_series:
            raise UsageError(
                "--lags: splitting row by row would put validation labels among the training inputs. Split by time, "
                "with --split-by COL --split-from val=TIME, or by whole series, with the --series column in --split-by."
            )
        named = tuple((columns.clean(name), count) for name, count in counts.items())
        return cls(
            named, options.shared("horizon") or 1, series and columns.clean(series), time and columns.clean(time)
        )

    @property
    def depth(self) -> int:
        return max(count for _, count in self.counts) + self.horizon - 1

    def time_of(self, schema: Schema) -> str | None:
        times = [feature.name for feature in schema.features if feature.is_time]
        return self.time or (times[0] if len(times) == 1 else None)

    def check(self, schema: Schema) -> None:
        wanted = [*(("--lags", name) for name, _ in self.counts), ("--time", self.time), ("--series", self.series)]
        for flag, name in ((flag, name) for flag, name in wanted if name):
            if (feature := schema.feature(name)) is None:
                known = wording.choices(name, [f.name for f in schema.features])
                raise UsageError(f"{flag}: there is no column {wording.quote(name)}. {known}")
            if not {"--lags": feature.is_number, "--time": feature.is_quantity, "--series": not feature.is_list}[flag]:
                subject = f"{flag}: {wording.quote(name)} is {feature.describe()}"
                raise UsageError(f"{subject}, which this option cannot use. To change the type, use --type.")

    def fits(self, schema: Schema) -> bool:
        try:
            self.check(schema)
        except UsageError:
            return False
        return True


def has_value(column: pa.Array) -> arrays.Mask:
    """Returns the rows whose value is neither missing nor NaN."""
    return arrays.present(typed.without_nan(column))


class LagHistory:
    """The last values of each series. A missing value or a reject is a gap, and no window spans one."""

    def __init__(self, lags: LagOptions, schema: Schema) -> None:
        self._lags, self._time = lags, lags.time_of(schema)
        self._names = Lexicon.empty()
        self._rings = {name: np.zeros((0, lags.depth), np.int64) for name, _ in lags.counts}
        self._runs, self._last = np.zeros(0, np.int64), np.zeros(0, np.int64)

    def _series(self, values: Mapping[str, pa.Array], length: int) -> np.ndarray[tuple[int, ...], np.dtype[np.int64]]:
        """Returns the number of each row's series, or -1 where it names none."""
        numbers = np.zeros(length, np.int64)
        if self._lags.series:
            column = values[self._lags.series]
            texts = column if column.type == pa.binary() else column.cast(pa.string())
            numbers = np.where(arrays.present(column), self._names.add(Spans.of(texts)), -1)
        if (more := max(len(self._names), 1) - len(self._runs)) > 0:
            if len(self._names) * self._lags.depth * len(self._rings) > _MAX_STATE:
                raise DataError(
                    f"--lags: the number of series times the number of lags is past the limit of {_MAX_STATE:,}. "
                    "Check the column in --series, or use fewer lags."
                )
            more = max(more, len(self._runs) // 4)
            self._rings = {name: np.pad(ring, ((0, more), (0, 0))) for name, ring in self._rings.items()}
            self._runs = np.pad(self._runs, (0, more))
            self._last = np.pad(self._last, (0, more), constant_values=_NEVER)
        return numbers

    def windows(
        self, path: str, found: ColumnBlock, values: Mapping[str, pa.Array], kept: arrays.Mask, broken: list[int]
    ) -> tuple[dict[str, pa.Array], arrays.Mask]:
        """Returns the lists, and a mask of the rows whose lists are complete. `broken` has the unreadable lines."""
        series, is_sound = self._series(values, found.length), kept.copy()
        if self._time:
            self._check_order(path, found, series, values[self._time])
        for name in self._rings:
            is_sound &= has_value(values[name])
        # Nothing says to which series a broken line belonged, so it is a gap in all.
        breaks = np.zeros(found.length + 1, np.uint8)
        breaks[[bisect.bisect(range(found.length), line, key=found.line) for line in broken]] = 1
        places, is_whole = np.empty(found.length, np.int64), np.empty(found.length, np.uint8)
        _count_runs(series, is_sound.view(np.uint8), breaks, self._lags.depth, self._runs, places, is_whole)
        lists = {}
        for name, count in self._lags.counts:
            column, kind = values[name], f"i{values[name].type.byte_width}"
            out = np.empty((found.length, count), np.int64)
            _slide(
                series, places, arrays.values(column, kind).astype(np.int64), self._lags.horizon, self._rings[name], out
            )
            items = arrays.from_values(column.type, out.astype(kind, copy=False).ravel())
            lists[columns.lags_of(name)] = arrays.from_items(arrays.bounds_of(np.full(found.length, count)), items)
        return lists, is_whole.view(np.bool_)

    def _check_order(self, path: str, found: ColumnBlock, series: Ints, times: pa.Array) -> None:
        if pa.types.is_floating(times.type):  # in the order of their bits, once those of negatives are turned round
            bits = arrays.values(times.cast(pa.float64()), np.int64)
            keys = bits ^ ((bits >> 63) & ~_NEVER)
        else:
            keys = arrays.values(times, np.int64)
        if (row := _first_disorder(np.where(has_value(times), series, -1), keys, self._last)) >= 0:
            way_out = "Sort the rows from old to new" + (
                "" if self._lags.series else ", or name each row's series with --series"
            )
            raise DataError(
                f"{shown(path)}:{found.line(row)}: {wording.quote(self._time)} is "
                f"{wording.quote(times.slice(row, 1).cast(pa.string())[0])}, "
                f"which is not after the row before it in its series. {way_out}."
            )


@kernel
def _first_disorder(series: Ints, times: Ints, last: OutInts) -> int:
    for row in range(len(series)):
        if series[row] >= 0:
            if times[row] <= last[series[row]]:
                return row
            last[series[row]] = times[row]
    return -1


@kernel
def _count_runs(
    series: Ints, is_sound: Bytes, breaks: Bytes, depth: int, runs: OutInts, places: OutInts, is_whole: OutBytes
) -> None:
    """Gives each row the number of valid rows that directly precede it in its series."""
    for row in range(len(series) + 1):
        if breaks[row] or (row < len(series) and series[row] < 0):
            for each in range(len(runs)):
                runs[each] = 0
        if row < len(series):
            places[row] = runs[series[row]] if series[row] >= 0 else 0
            is_whole[row] = places[row] >= depth
            if series[row] >= 0:
                runs[series[row]] = (places[row] + 1) * is_sound[row]


@kernel
def _slide(series: Ints, places: Ints, values: Ints, horizon: int, rings: OutIntTable, out: OutIntTable) -> None:
    depth, count = rings.shape[1], out.shape[1]
    for row in range(len(series)):
        ring, at = rings[max(series[row], 0)], (places[row] + depth - horizon - count + 1) % depth
        for i in range(count):
            out[row, i] = ring[at]
            at = at + 1 if at + 1 < depth else 0
        ring[places[row] % depth] = values[row]
