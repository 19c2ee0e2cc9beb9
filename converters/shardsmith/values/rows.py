"""Turns rows that are dicts into Arrow batches, a column at a time."""

import datetime
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardsmith.messages import wording
from shardsmith.options.columns import clean
from shardsmith.parsing import names
from shardsmith.values import convert, python_values
from shardsmith.values.convert import MixedForms
from shardsmith.values.python_values import UnstorableValue, ValueRules

BATCH_ROWS = 4096  # few enough to stay in the CPU's cache while each of their columns is read

Row = dict[Any, Any]

_IMMUTABLE = frozenset({int, float, bool, type(None), datetime.datetime, datetime.date})
_BATCH_CELLS = 2 << 20
_CELL_BYTES = 40  # about what Python takes for a value
_SAMPLE_STEP = 64


class BadRow(Exception):
    """A row cannot be stored."""

    def __init__(self, row: int, reason: str) -> None:
        """`row` counts from 0. `reason` says what is wrong and what to do, without a last period."""
        super().__init__(row, reason)
        self.row, self.reason = row, reason


class _Cells(NamedTuple):
    """The values under one key."""

    rows: Sequence[int]
    values: list[Any]


class RowCollector:
    """Collects rows until they make a batch. A key that a row lacks is a missing value."""

    def __init__(
        self,
        exclude: Sequence[str],
        rules: ValueRules,
        most_bytes: int,
        see_columns: Callable[[Iterable[str]], None] = lambda _: None,
    ) -> None:
        """`see_columns` gets the names of the columns before their values are read, and may raise an error."""
        self._exclude, self._rules, self._most_bytes, self._see_columns = tuple(exclude), rules, most_bytes, see_columns
        self._rows: list[Row] = []
        self._bytes = self._taken = 0

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, row: Mapping[Any, Any]) -> bool:
        """Copies a row, because a generator may change it later. Returns whether it is time to `take` the rows."""
        try:
            self._rows.append(self._copy(row, ""))
        except RecursionError:
            raise BadRow(self._taken + len(self._rows), "the row is nested too deeply. Flatten it") from None
        return len(self._rows) >= BATCH_ROWS or self._bytes >= self._most_bytes

    def add_all(self, rows: Sequence[Row]) -> Iterator[pa.RecordBatch]:
        """Takes up to `BATCH_ROWS` rows of a list, which need no copy, and yields the batches that are complete."""
        yield from self.take()
        sample = RowCollector(self._exclude, self._rules, self._most_bytes // _SAMPLE_STEP)
        try:
            are_large = any(map(sample.add, rows[::_SAMPLE_STEP]))
        except BadRow:
            are_large = True
        if not are_large:
            self._rows = list(rows)
            yield from self.take()
            return
        for row in rows:
            if self.add(row):
                yield from self.take()

    def _copy(self, row: Mapping[Any, Any], prefix: str) -> Row:
        copy, size = dict(row), _CELL_BYTES * len(row)
        for key, value in copy.items():
            if (kind := type(value)) is str:
                size += len(value)
            elif kind in _IMMUTABLE:
                pass
            elif _column(f"{prefix}{key}", self._exclude)[1]:
                copy[key] = None
            elif kind is dict or (kind is not list and isinstance(value, Mapping)):
                copy[key] = self._copy(value, f"{prefix}{key}.")
            else:
                try:
                    copy[key] = value = python_values.plain(value, self._rules)
                except UnstorableValue:  # which is reported when its column is converted
                    continue
                size += _size(value)
        self._bytes += size
        return copy

    def take(self) -> Iterator[pa.RecordBatch]:
        """Yields the rows so far: as one batch, unless a column changes between single values, lists or tensors."""
        rows, first = self._rows, self._taken
        self._rows, self._bytes, self._taken = [], 0, first + len(rows)
        return self._batches(rows, first) if rows else iter(())

    def _batches(self, rows: list[Row], first: int) -> Iterator[pa.RecordBatch]:
        try:
            cuts, batch = self._convert(rows)
        except BadRow as bad:
            if bad.row:  # an earlier row may be bad in a later column
                yield from self._batches(rows[: bad.row], first)
            raise BadRow(first + bad.row, bad.reason) from None
        if batch is not None:
            yield batch
        for start, end in itertools.pairwise(cuts):
            yield from self._batches(rows[start:end], first + start)

    def _convert(self, rows: list[Row]) -> tuple[list[int], pa.RecordBatch | None]:
        """Returns the batch, or else the bounds of the runs of rows that must be converted apart."""
        found: dict[str, _Cells] = {}
        try:
            self._gather(_Cells(range(len(rows)), rows), "", found)
        except RecursionError:
            if len(rows) == 1:
                raise BadRow(0, "the row is nested too deeply. Flatten it") from None
            return [0, len(rows) // 2, len(rows)], None
        self._see_columns(name for name in found if not _column(name, self._exclude)[1])
        if len(rows) > (most := max(_BATCH_CELLS // max(len(found), 1), 1)):
            return [*range(0, len(rows), most), len(rows)], None
        columns = {}
        for name, cells in found.items():
            try:
                columns[name] = convert.to_arrow(cells.values, self._rules)
            except MixedForms as mixed:
                return [0, *(cells.rows[place] for place in mixed.changes), len(rows)], None
            except UnstorableValue as error:
                if error.row and isinstance(cells.values[error.row], Mapping):  # it comes first in the next run
                    return [0, cells.rows[error.row], len(rows)], None
                raise BadRow(cells.rows[error.row], f"column {error.within(name).explain()}") from None
            if len(cells.rows) < len(rows):
                columns[name] = convert.scattered(columns[name], cells.rows, len(rows))
        return [], convert.to_batch(columns, len(rows))

    def _gather(self, dicts: _Cells, prefix: str, found: dict[str, _Cells]) -> None:
        """Adds the columns of some dicts to `found`. The fields of a nested dict are named `parent.field`."""
        for key, cells in _by_key(dicts).items():
            if key is None:
                raise BadRow(
                    cells.rows[0],
                    f"the row has the key None, with {wording.quote(cells.values[0])}. csv.DictReader puts the cells "
                    "there that a row has beyond its header. Fix the row, or give the key a name",
                )
            name, is_excluded = _column(f"{prefix}{key}", self._exclude)
            if is_excluded:
                found[name] = _Cells([], [])
                continue
            nested, cells = _split_dicts(cells)
            if nested.rows:
                self._gather(nested, f"{prefix}{key}.", found)
            if cells.rows:
                found[name] = _merged(name, found[name], cells) if name in found else cells


@functools.lru_cache(4096)
def _column(key: str, exclude: tuple[str, ...]) -> tuple[str, bool]:
    """Returns the column of a key, and whether that is excluded."""
    name = clean(key) or "unnamed_0"
    return name, names.is_excluded(name, exclude)


def _size(value: Any) -> int:
    if type(value) is list:
        has_texts = bool(value) and type(value[0]) in (str, bytes)
        return _CELL_BYTES * len(value) + (sum(map(operator.length_hint, value)) if has_texts else 0)
    return value.nbytes if type(value) is np.ndarray else operator.length_hint(value)


def _by_key(dicts: _Cells) -> dict[Any, _Cells]:
    keys = [*dicts.values[0]]
    if len(keys) > 1 and operator.countOf(map(len, dicts.values), len(keys)) == len(dicts.values):
        flat: list[Any] = []
        try:
            for values in map(operator.itemgetter(*keys), dicts.values):
                flat += values
            return {key: _Cells(dicts.rows, flat[place :: len(keys)]) for place, key in enumerate(keys)}
        except KeyError:
            pass
    found: dict[Any, tuple[list[int], list[Any]]] = {}
    for row, each in zip(dicts.rows, dicts.values, strict=True):
        for key, value in each.items():
            rows, values = found.get(key) or found.setdefault(key, ([], []))
            rows.append(row)
            values.append(value)
    return {key: _Cells(*pair) for key, pair in found.items()}


def _split_dicts(cells: _Cells) -> tuple[_Cells, _Cells]:
    """Returns the cells that are dicts, and the others. A missing dict makes its fields missing, and is no cell."""
    first = next((value for value in cells.values if not python_values.is_missing(value)), None)
    if not isinstance(first, Mapping):
        return _Cells([], []), cells
    if operator.countOf(map(type, cells.values), dict) == len(cells.values):
        return cells, _Cells([], [])
    pairs = [pair for pair in zip(*cells, strict=True) if not python_values.is_missing(pair[1])]
    nested = [(row, dict(value)) for row, value in pairs if isinstance(value, Mapping)]
    return _of_pairs(nested), _of_pairs([pair for pair in pairs if not isinstance(pair[1], Mapping)])


def _of_pairs(pairs: list[tuple[int, Any]]) -> _Cells:
    return _Cells([row for row, _ in pairs], [value for _, value in pairs])


def _merged(name: str, first: _Cells, second: _Cells) -> _Cells:
    if both := set(first.rows).intersection(second.rows):
        reason = f"two keys of the row would both become the column {wording.quote(name)}. Rename one of them"
        raise BadRow(min(both), reason)
    return _of_pairs(sorted([*zip(*first, strict=True), *zip(*second, strict=True)], key=operator.itemgetter(0)))
