"""Collects rows that are dicts, and turns them into Arrow batches."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardsmith.messages import wording
from shardsmith.options.columns import clean
from shardsmith.parsing import names
from shardsmith.values import convert, python_values
from shardsmith.values.python_values import UnstorableValue, ValueRules

_FIXED_SIZE = frozenset({int, float, bool, type(None)})
_SPARSE = 10  # from this many columns for each key of a row on, only the cells with a value are visited
_CELL_BYTES = 40  # about what Python takes for a value


class BadRow(Exception):
    """A row cannot be stored. The argument says why, and what to do."""


class RowCollector:
    """Collects rows by column. It copies them at once, because a generator may yield one dict again and again."""

    def __init__(
        self, exclude: Sequence[str], rules: ValueRules, see_columns: Callable[[Iterable[str]], None] = lambda _: None
    ) -> None:
        """`see_columns` gets the name of each new column at once, and may raise an error."""
        self._exclude, self._rules, self._see_columns = exclude, rules, see_columns
        self.length = self.bytes = 0
        self._rows: list[dict[str, Any]] = []
        self._forms: dict[str, object] = {}  # by column; None until it has a value
        self._names: dict[str, tuple[str, bool]] = {}  # by key, its column and whether that is excluded

    def add(self, row: Mapping[Any, Any]) -> pa.RecordBatch | None:
        """Takes a row. If it does not fit into one batch with the earlier rows, it returns those."""
        earlier_bytes = self.bytes
        try:
            values = self._flat(row, "")
        except RecursionError:
            raise BadRow("the row is nested too deeply. Flatten it") from None
        size, earlier = self.bytes - earlier_bytes + _CELL_BYTES * len(values), None
        if not self._takes(values):
            earlier, earlier_bytes = self.take(), 0
            self._takes(values)
        self._rows.append(values)
        self.length, self.bytes = self.length + 1, earlier_bytes + size
        return earlier

    def _flat(self, row: Mapping[Any, Any], prefix: str) -> dict[str, Any]:
        """Returns a row's plain values by column. The fields of a nested dict are named `parent.field`."""
        if None in row:
            raise BadRow(
                f"the row has the key None, with {wording.quote(row[None])}. csv.DictReader puts the cells there that "
                "a row has beyond its header. Fix the row, or give the key a name"
            )
        found: dict[str, Any] = {}
        for key, value in row.items():
            name, is_excluded = self._names.get(key := f"{prefix}{key}") or self._name(key, value)
            if name in found:
                raise _two_keys(name)
            if is_excluded:
                found[name] = None
            elif type(value) in _FIXED_SIZE:
                found[name] = value
            elif type(value) is str:
                found[name] = value
                self.bytes += len(value)
            elif type(value) is not list and isinstance(value, Mapping):
                if twice := found.keys() & (fields := self._flat(value, f"{key}.")):
                    raise _two_keys(min(twice))
                found |= fields
            else:
                found[name] = self._plain(name, value)
        return found

    def _name(self, key: str, value: object) -> tuple[str, bool]:
        name = clean(key) or "unnamed_0"
        self._names[key] = name, names.is_excluded(name, self._exclude)
        if not self._names[key][1] and not isinstance(value, Mapping):
            self._see_columns([name])
        return self._names[key]

    def _plain(self, name: str, value: Any) -> Any:
        try:
            found = python_values.plain(value, self._rules)
        except UnstorableValue as error:
            raise BadRow(f"column {error.within(name).explain()}") from None
        kind = type(found)
        if kind is list:
            has_text = bool(found) and type(found[0]) in (str, bytes)
            self.bytes += _CELL_BYTES * len(found)
            self.bytes += sum([len(item) for item in found if type(item) in (str, bytes)]) if has_text else 0
        elif kind is np.ndarray:
            self.bytes += found.nbytes
        elif kind is bytes or kind is str:
            self.bytes += len(found)
        return found

    def _takes(self, row: dict[str, Any]) -> bool:
        """Notes the forms of a row's values, unless one of them differs from that of its column."""
        forms, changes = self._forms, dict[str, object]()
        for name, value in row.items():
            known, kind = forms.get(name, 0), type(value)
            if value is None:
                if type(known) is int:
                    changes[name] = None
            elif known is not (kind is list) or kind is np.ndarray:
                form = convert.form_of(value, self._rules)
                if known is None or type(known) is int:
                    changes[name] = form
                elif known != form and not python_values.is_nan(value):
                    return False
        forms |= changes
        return True

    @property
    def width(self) -> int:
        return len(self._forms)

    def take(self) -> pa.RecordBatch:
        """Returns the rows so far, and starts again. A key that a row lacks is a missing value."""
        forms, rows, rules = self._forms, self._rows, self._rules
        self._forms, self._rows, self.length, self.bytes = {}, [], 0, 0
        if None in forms.values():  # None in place of a dict makes its fields missing, and is no column itself
            parents = {name[:at] for name in forms if "." in name for at, mark in enumerate(name) if mark == "."}
            forms = {name: form for name, form in forms.items() if form is not None or name not in parents}
        if _SPARSE * sum(map(len, rows)) > len(rows) * len(forms):
            columns = {name: convert.of_plain([row.get(name) for row in rows], rules) for name in forms}
        else:
            columns = _sparse_columns(rows, forms, rules)
        return convert.to_batch(columns, len(rows))


def _sparse_columns(rows: list[dict[str, Any]], wanted: Iterable[str], rules: ValueRules) -> dict[str, pa.Array]:
    cells: dict[str, dict[int, Any]] = {name: {} for name in wanted}
    for number, row in enumerate(rows):
        for name in row.keys() & cells.keys():
            cells[name][number] = row[name]
    columns = {}
    for name, own in cells.items():
        present = np.zeros(len(rows), np.bool_)
        present[[*own]] = True
        columns[name] = convert.scattered(convert.of_plain([*own.values()], rules), present)
    return columns


def _two_keys(name: str) -> BadRow:
    return BadRow(f"two keys of the row would both become the column {wording.quote(name)}. Rename one of them")
