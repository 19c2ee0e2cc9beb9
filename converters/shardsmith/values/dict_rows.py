"""Turns rows that are dicts into Arrow batches, a column at a time."""

import datetime
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardsmith.messages import wording
from shardsmith.options.columns import clean
from shardsmith.parsing import names
from shardsmith.values import convert, python_values
from shardsmith.values.python_values import UnstorableValue, ValueRules

BATCH_ROWS = 4096  # few enough to stay in the CPU's cache while each of their columns is read

Row = dict[Any, Any]

_IMMUTABLE = frozenset({int, float, bool, type(None), datetime.datetime, datetime.date})
_BATCH_CELLS = 2 << 20
_CELL_BYTES = 40  # about what Python takes for a value
_SAMPLE_STEP = 256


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
        except RecursionError:  # which is reported when the row is converted
            self._rows.append(dict(row))
        return len(self._rows) >= BATCH_ROWS or self._bytes >= self._most_bytes

    def add_all(self, rows: Sequence[Row]) -> Iterator[pa.RecordBatch]:
        """Takes up to `BATCH_ROWS` rows of a list, which need no copy, and yields the batches that are complete."""
        yield from self.take()
        sample = RowCollector(self._exclude, self._rules, self._most_bytes // _SAMPLE_STEP)
        if not any(map(sample.add, rows[::_SAMPLE_STEP])):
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
        """Halves the rows until they fit together. So an error is always about one row, and the first bad one."""
        try:
            batch = self._convert(rows)
        except (UnstorableValue, BadRow, RecursionError) as error:
            if len(rows) == 1:
                raise BadRow(first, _reason(error)) from None
            batch = None
        if batch is None:
            yield from self._batches(rows[: len(rows) // 2], first)
            yield from self._batches(rows[len(rows) // 2 :], first + len(rows) // 2)
        else:
            yield batch

    def _convert(self, rows: list[Row]) -> pa.RecordBatch | None:
        """Returns None if the rows have too many columns between them."""
        found: dict[str, _Cells] = {}
        self._gather(_Cells(range(len(rows)), rows), "", found)
        self._see_columns(name for name, cells in found.items() if cells.rows)
        if len(rows) > 1 and len(rows) * len(found) > _BATCH_CELLS:
            return None
        columns = {}
        for name, cells in found.items():
            try:
                column = convert.to_arrow(cells.values, self._rules)
            except UnstorableValue as error:
                raise error.within(name) from None
            columns[name] = column if len(column) == len(rows) else convert.scattered(column, cells.rows, len(rows))
        return convert.to_batch(columns, len(rows))

    def _gather(self, dicts: _Cells, prefix: str, found: dict[str, _Cells]) -> None:
        """Adds the columns of some dicts to `found`. The fields of a nested dict are named `parent.field`."""
        for key, cells in _by_key(dicts).items():
            if key is None:
                raise BadRow(
                    0,
                    f"the row has the key None, with {wording.quote(cells.values[0])}. csv.DictReader puts the cells "
                    "there that a row has beyond its header. Fix the row, or give the key a name",
                )
            name, is_excluded = _column(f"{prefix}{key}", self._exclude)
            if is_excluded:
                found[name] = _Cells([], [])
            elif nested := python_values.as_dicts(cells.values):
                self._gather(_Cells(cells.rows, nested), f"{prefix}{key}.", found)
            elif found.setdefault(name, cells) is not cells:
                raise BadRow(0, f"two keys of the row would both become the column {wording.quote(name)}. Rename one")


def _reason(error: Exception) -> str:
    if isinstance(error, UnstorableValue):
        return f"column {error.explain()}"
    return error.reason if isinstance(error, BadRow) else "the row is nested too deeply. Flatten it"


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
