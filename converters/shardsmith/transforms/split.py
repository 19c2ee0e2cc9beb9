"""Assigns rows to splits: by listed values, by time, or by a hash of the seed and their values.

docs/format.md defines the hash. It does not depend on the order of rows or columns, on columns that a row lacks,
or on whether a whole number is stored as an integer or as a decimal.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features import tensor
from shardsmith.kernels import arrays, lexicon
from shardsmith.kernels.hashing import mix
from shardsmith.kernels.jit import Bytes, Doubles, Int32s, Ints, OutInts, kernel
from shardsmith.kernels.machine import bits_of, shift_right, wrapping_add
from shardsmith.kernels.spans import Spans
from shardsmith.options.errors import DataError, UsageError
from shardsmith.parsing import typed
from shardsmith.store.manifest import SplitKey
from shardsmith.transforms import split_rules
from shardsmith.transforms.lags import FIRST_STEP_KEY
from shardsmith.transforms.latest_period import LatestPeriods
from shardsmith.transforms.split_rules import Position
from shardsmith.transforms.time_ranges import TimeRanges

# The names under which a task counts doubtful records.
UNMATCHED = "split unmatched"  # they match no rule, and so go to a split that a rule seems to keep them out of
MISORDERED = "split misordered"  # comparing text letter by letter may have put them in the wrong split


@dataclass(frozen=True)
class Splitter:
    """Assigns the rows of a batch to splits, by the split options of a recipe."""

    shares: dict[str, float]
    key: SplitKey
    seed: int
    listed: dict[str, tuple[str, ...]]
    starts: dict[str, str]
    last: dict[str, str]  # the periods from which some of the starts follow
    key_type: pa.DataType | None  # if the key is one feature, and the schema has it

    def form(self) -> list[object]:
        """Returns, as JSON, what decides the split of a record. Starts can move, so `fits` judges those."""
        by = self.key.feature or sorted(self.key.row)
        starts = self.starts if self.key.is_alphabetical else dict.fromkeys([*self.starts, *self.last])
        form: list[object] = [self.shares, by, self.key.is_alphabetical, self.seed, self.listed, starts]
        return [*form, "as times"] if self._reads_times else form

    @property
    def _reads_times(self) -> bool:
        """Periods need times, so `--split-last` reads a key that is text as those."""
        return bool(self.last) and self.key_type == pa.string()

    @property
    def _ordered_type(self) -> pa.DataType:
        return split_rules.TIME if self._reads_times else self.key_type

    def _ordered(self, keys: pa.Array) -> pa.Array:
        return split_rules.as_times(self._by, keys) if self._reads_times else keys

    @property
    def can_move(self) -> bool:
        return bool((self.starts or self.last) and self.key_type and not self.key.is_alphabetical)

    @cached_property
    def positions(self) -> dict[str, Position]:
        """The starts that can move, the earliest first."""
        if not self.can_move:
            return {}
        found = {name: split_rules.position(self._by, self._ordered_type, start) for name, start in self.starts.items()}
        return dict(sorted(found.items(), key=lambda pair: pair[1]))

    @cached_property
    def periods(self) -> LatestPeriods | None:
        return LatestPeriods.of(self._by, self._ordered_type, self.last) if self.last and self.can_move else None

    @property
    def _by(self) -> str:
        return self.key.feature or ""

    def times(self, columns: Mapping[str, pa.Array], bound_to: str | None) -> TimeRanges:
        """Describes the keys of those rows whose split depends on the starts."""
        if bound_to or not self.can_move:
            return TimeRanges()
        keys = typed.without_nan(columns[self._by])
        if FIRST_STEP_KEY in columns:
            keys = pa.concat_arrays([columns[FIRST_STEP_KEY], keys])
        is_ruled = arrays.present(keys)
        for values in self.listed.values():
            is_ruled = is_ruled & ~split_rules.among(self._by, keys, values)
        keys = keys if is_ruled.all() else keys.filter(arrays.from_values(pa.bool_(), is_ruled))
        return TimeRanges.of(self._ordered(keys), self.positions, with_clusters=bool(self.last))

    def fits(self, times: TimeRanges | None) -> bool:
        """Whether rows with these keys are still in their splits, and are known well enough to find the latest."""
        if not self.can_move:
            return True
        if times is None or (self.last and times.rows and not times.clusters):
            return False
        return not times.is_crossed_by(self.positions)

    def key_columns(self, columns: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
        names = self.key.row if self.key.feature is None else [self.key.feature]
        return {name: columns[name] for name in names if name in columns}

    def rows(
        self, columns: Mapping[str, pa.Array], bound_to: str | None, counts: Counter[str]
    ) -> dict[str, arrays.Mask]:
        """Returns the rows of each split that has any, and adds to `counts` what is doubtful about them.

        A row whose label has steps in two splits is in neither, since it would be scored on values that were learnt.
        """
        length, by = column_length(columns), self.key.feature
        # In JSON Lines a column may show only later. The survey refuses one that never does.
        if bound_to or (by is not None and by not in columns):
            return {bound_to or min(self.shares): np.ones(length, np.bool_)} if length else {}
        names = [*sorted(self.shares), *sorted({*self.starts, *self.listed} - set(self.shares))]
        places = np.zeros(length, np.intp)
        if len(self.shares) > 1:
            places = assign(self.key_columns(columns), length, self.shares, self.seed)
        if by is not None and (self.starts or self.listed):
            ruled = self._by_rules(by, columns[by], names, counts)
            places = np.where(ruled < 0, places, ruled)
        parts = {name: places == place for place, name in enumerate(names)}
        if by is not None and FIRST_STEP_KEY in columns:
            firsts = self.rows({by: columns[FIRST_STEP_KEY]}, None, Counter())
            parts = {name: parts[name] & rows for name, rows in firsts.items()}
        return {name: rows for name, rows in parts.items() if rows.any()}

    def _by_rules(self, by: str, column: pa.Array, names: list[str], counts: Counter[str]) -> NDArray[np.intp]:
        """Returns for each row the place among `names` of the split that a rule gives it, or -1."""
        listed = [(name, split_rules.among(by, column, values)) for name, values in self.listed.items()]
        places, limited = _last_match(listed, names, len(column)), set(self.listed)
        if self.starts:
            is_free = places < 0  # a listed value need not have an order
            free = column if is_free.all() else column.filter(arrays.from_values(pa.bool_(), is_free))
            reached = self._reached(by, free, counts)
            places[is_free] = _last_match(reached, names, len(free))
            limited.add(reached[0][0])
        if len(self.shares) == 1 and limited.issuperset(self.shares):
            counts[UNMATCHED] += int(np.count_nonzero(places < 0))
        return places

    def _reached(self, by: str, column: pa.Array, counts: Counter[str]) -> split_rules.Reached:
        if not self.key.is_alphabetical:
            return split_rules.from_starts(by, self._ordered(column), self.starts)
        reached, names = split_rules.alphabetically(column, self.starts), list(self.starts)
        try:
            right = _last_match(split_rules.from_starts(by, column, self.starts), names, len(column))
            counts[MISORDERED] += int(np.count_nonzero(_last_match(reached, names, len(column)) != right))
        except (DataError, UsageError):  # it has no known order
            counts[MISORDERED] += len(column)
        return reached


def column_length(columns: Mapping[str, pa.Array]) -> int:
    """A value that is too long to hold is no Arrow array."""
    return next(len(column) for column in columns.values() if isinstance(column, pa.Array))


def _last_match(matches: Sequence[tuple[str, arrays.Mask]], names: list[str], length: int) -> NDArray[np.intp]:
    places = np.full(length, -1, np.intp)
    for name, rows in matches:
        places[rows] = names.index(name)
    return places


def row_hashes(key: Mapping[str, pa.Array], length: int) -> NDArray[np.int64]:
    """Returns 64 bits for each row, which are equal where its values are."""
    total = np.zeros(length, np.int64)
    for name, column in key.items():
        salt = int(_words(arrays.from_strings([name]))[0])
        _accumulate(_words(column), arrays.present(column).view(np.uint8), salt, total)
    return total


def assign(key: Mapping[str, pa.Array], length: int, shares: Mapping[str, float], seed: int) -> NDArray[np.intp]:
    """Returns for each row the place of its split among the sorted names of `shares`."""
    _finish(total := row_hashes(key, length), seed)
    bounds = np.cumsum([shares[name] for name in sorted(shares)])[:-1]
    return np.searchsorted((bounds * 2.0**53).astype(np.int64), total, side="right")


def _words(column: pa.Array) -> NDArray[np.int64]:
    """Returns 64 bits for each value."""
    kind = column.type
    words = np.empty(len(column), np.int64)
    if pa.types.is_struct(kind):  # a sparse row
        values = _words(column.field(1).values) if kind.num_fields > 1 else words[:0]
        _fold_lists(_words(column.field(0).values), values, arrays.offsets(column.field(0)), words)
    elif pa.types.is_fixed_size_list(kind.value_type if pa.types.is_list(kind) else kind):
        return lexicon.hashes(tensor.spans_of(column))
    elif pa.types.is_list(kind):
        _fold_lists(_words(column.values), words[:0], arrays.offsets(column), words)
    elif pa.types.is_string(kind) or pa.types.is_binary(kind):
        return lexicon.hashes(Spans.of(column))
    elif pa.types.is_floating(kind):
        _fold_decimals(arrays.values(column.cast(pa.float64()), np.float64), words)
    else:
        return arrays.values(column, f"u{max(kind.bit_width // 8, 1)}").astype(np.uint64, copy=False).view(np.int64)
    return words


@kernel
def _fold_decimals(values: Doubles, words: OutInts) -> None:
    for row in range(len(words)):
        value = values[row]
        if abs(value) < 2.0**63 and value == np.floor(value):
            words[row] = int(value)
        else:
            words[row] = bits_of(value) if value == value else 0x7FF8 << 48


@kernel
def _fold_lists(items: Ints, values: Ints, bounds: Int32s, words: OutInts) -> None:
    """An item's value, if there are any, follows it unless it is 1."""
    for row in range(len(words)):
        word = 0
        for i in range(bounds[row], bounds[row + 1]):
            word = mix(word ^ items[i])
            if len(values) and values[i] != 1:
                word = mix(word ^ values[i])
        words[row] = word


@kernel
def _accumulate(words: Ints, present: Bytes, salt: int, total: OutInts) -> None:
    for row in range(len(total)):
        total[row] = wrapping_add(total[row], mix(words[row] ^ salt) if present[row] else 0)


@kernel
def _finish(total: OutInts, seed: int) -> None:
    for row in range(len(total)):
        total[row] = shift_right(mix(total[row] ^ mix(seed)), 11)
