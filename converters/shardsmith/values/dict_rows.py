"""Makes Arrow columns of rows that are Python dicts, without changing a value and without importing pandas."""

import datetime
import decimal
import enum
import os
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options.columns import clean
from shardsmith.parsing import names
from shardsmith.parsing.typed import UntypedText

_PLAIN = frozenset({int, float, bool, type(None)})
_EPOCH = datetime.datetime(1970, 1, 1)
_MICROSECOND = datetime.timedelta(microseconds=1)
_SPARSE = 10  # from this many columns for each key of a row on, only the cells with a value are visited
_CELL_BYTES = 40  # about what Python takes for a value


class BadValue(Exception):
    """A row has something that no column can hold. The arguments are the column and what it holds."""


class BadRow(Exception):
    """A row cannot be stored for another reason than the type of a value. The argument says what to do."""


class _Written(str):
    """The text of a value that is not a string. It gets its type as a cell of a CSV file does."""


class RowCollector:
    """Collects rows by column. It copies them at once, because a generator may yield one dict again and again."""

    def __init__(self, exclude: Sequence[str], see_columns: Callable[[Iterable[str]], None]) -> None:
        """`see_columns` gets the name of each new column at once, and raises if there are too many."""
        self._see_columns = see_columns
        self.length = self.bytes = 0
        self.is_rounded = False  # whether a time has lost parts of a microsecond
        self._exclude = exclude
        self._rows: list[dict[str, Any]] = []
        self._is_list: dict[str, bool | None] = {}  # by column; None until it has a value
        self._names: dict[str, tuple[str, bool]] = {}  # by key, its column and whether that is excluded

    def flat(self, row: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
        """Returns a row's values by column. The fields of a nested dict are named `parent.field`."""
        if None in row:
            raise BadRow(
                f"the row has the key None, with {wording.quote(row[None])}. csv.DictReader puts the cells there that "
                "a row has beyond its header. Fix the row, or give the key a name."
            )
        found: dict[str, Any] = {}
        for key, value in row.items():
            name, is_excluded = self._names.get(key := f"{prefix}{key}") or self._name(key, value)
            if name in found:
                raise _two_keys(name)
            if is_excluded:
                found[name] = None
            elif type(value) in _PLAIN:
                found[name] = value
            elif type(value) is not str and isinstance(value, Mapping):
                if twice := found.keys() & (fields := self.flat(value, f"{key}.")):
                    raise _two_keys(min(twice))
                found |= fields
            elif isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
                items = value.tolist() if isinstance(value, np.ndarray) and value.dtype.kind not in "mM" else value
                is_plain = _PLAIN.issuperset(map(type, items))
                found[name] = list(items) if is_plain else [self._scalar(name, item) for item in items]
                self.bytes += _CELL_BYTES * len(items)
            else:
                found[name] = self._scalar(name, value)
        return found

    def _name(self, key: str, value: object) -> tuple[str, bool]:
        name = clean(key) or "unnamed_0"
        self._names[key] = name, names.is_excluded(name, self._exclude)
        if not self._names[key][1] and not isinstance(value, Mapping):
            self._see_columns([name])
        return self._names[key]

    def _scalar(self, name: str, value: Any) -> Any:
        """Returns None, or a bool, int, float, str, bytes, Decimal or datetime in UTC."""
        if type(value) in (str, bytes):
            self.bytes += len(value)
            return value
        if type(value) in _PLAIN or isinstance(value, decimal.Decimal):
            return value
        if type(value).__name__ in ("NAType", "NaTType", "MaskedConstant"):
            return None
        if isinstance(value, np.timedelta64) and np.datetime_data(value.dtype)[0] in ("M", "Y"):
            raise BadRow(f"column {wording.quote(name)} has {value}, which is not a fixed duration. Store a number.")
        if isinstance(value, np.datetime64 | np.timedelta64):
            micros = value.astype(f"{value.dtype.kind}8[us]")
            self.is_rounded |= bool(micros != value and not np.isnat(value))
            found = micros.item()
            return str(value) if isinstance(found, int) else self._scalar(name, found)  # an int is out of range
        if isinstance(value, np.generic | np.ndarray) and not value.ndim and value.dtype.kind in "biufSU":
            return float(value) if value.dtype.kind == "f" else self._scalar(name, value.item())
        if isinstance(value, datetime.date):
            self.is_rounded |= bool(getattr(value, "nanosecond", 0))
            if not isinstance(value, datetime.datetime):
                return datetime.datetime.combine(value, datetime.time())
            local, offset = datetime.datetime.combine(value.date(), value.time()), value.utcoffset()
            try:
                return local - offset if offset else local
            except OverflowError:  # in UTC it is outside Python's years, so it is parsed from its text
                return _Written(value.isoformat())
        if isinstance(value, datetime.timedelta):
            self.is_rounded |= bool(getattr(value, "nanoseconds", 0) % 1000)
            return int(value // _MICROSECOND)
        if isinstance(value, enum.Enum):
            return self._scalar(name, value.value)
        if isinstance(value, bytes | bytearray | memoryview):
            return self._scalar(name, bytes(value))
        if isinstance(value, str | datetime.time | uuid.UUID | os.PathLike):
            return self._scalar(name, "".join(str(value)))
        if isinstance(value, int | float):
            return int(value) if isinstance(value, int) else float(value)
        is_nested = isinstance(value, list | tuple | Mapping | np.ndarray)
        raise BadValue(name, "a nested list" if is_nested else f"a value of type {type(value).__name__}")

    def add(self, row: dict[str, Any]) -> bool:
        """Takes a result of `flat`. Returns False instead if a column changes between lists and single values."""
        shapes, changes = self._is_list, dict[str, bool | None]()
        for name, value in row.items():
            known = shapes.get(name, 0)
            if value is None:
                if type(known) is int:
                    changes[name] = None
            elif known is not (is_list := type(value) is list):
                if type(known) is bool:
                    return False
                changes[name] = is_list
        shapes |= changes
        self._rows.append(row)
        self.length, self.bytes = self.length + 1, self.bytes + _CELL_BYTES * len(row)
        return True

    @property
    def width(self) -> int:
        return len(self._is_list)

    def take(self) -> dict[str, pa.Array | UntypedText]:
        """Returns the columns of the rows so far, and starts again. A key that a row lacks is a missing value."""
        shapes, rows = self._is_list, self._rows
        self._is_list, self._rows, self.length, self.bytes = {}, [], 0, 0
        makers = {name: _lists if is_list else _column for name, is_list in shapes.items()}
        if _SPARSE * sum(map(len, rows)) > len(rows) * len(shapes):
            return {name: make([row.get(name) for row in rows]) for name, make in makers.items()}
        cells: dict[str, dict[int, Any]] = {name: {} for name in shapes}
        for number, row in enumerate(rows):
            for name, value in row.items():
                cells[name][number] = value
        return {name: _scattered(makers[name]([*own.values()]), [*own], len(rows)) for name, own in cells.items()}


def _scattered(column: pa.Array | UntypedText, rows: list[int], length: int) -> pa.Array | UntypedText:
    """Returns a longer column that has these values in these rows, and is missing elsewhere."""
    if isinstance(column, UntypedText):
        return UntypedText(_scattered(column.array, rows, length))
    places, present = np.zeros(length, np.int64), np.zeros(length, np.bool_)
    places[rows], present[rows] = np.arange(len(rows)), True
    return column.take(arrays.from_values(pa.int64(), places, present))


def _two_keys(name: str) -> BadRow:
    return BadRow(f"two keys of the row would both become the column {wording.quote(name)}. Rename one of them.")


def _lists(values: list[Any]) -> pa.Array | UntypedText:
    items = _column([item for value in values if value for item in value])
    bounds = arrays.bounds_of(np.array([len(value or ()) for value in values]))
    mask = np.array([value is not None for value in values])
    if isinstance(items, UntypedText):
        return UntypedText(arrays.from_items(bounds, items.array, mask))
    return arrays.from_items(bounds, items, mask)


def _column(values: list[Any]) -> pa.Array | UntypedText:
    """Values of one type keep it. Others are written as text, which is then typed as the cells of a CSV file are."""
    kinds = set(map(type, values)) - {type(None)}
    if float in kinds and not kinds <= {int, float}:  # NaN is how pandas marks a gap among values of any type
        values = [None if value != value else value for value in values]
        kinds = set(map(type, values)) - {type(None)}
    if not kinds:
        return pa.nulls(len(values))
    if kinds == {str}:
        return arrays.from_strings(values, "surrogatepass")
    mask = np.array([value is not None for value in values])
    if bytes in kinds:
        texts = (value if type(value) is bytes else _as_bytes(value) for value in values)
        return arrays.from_bytes(list(texts), pa.binary(), mask)
    if kinds == {datetime.datetime}:
        micros = [(value - _EPOCH) // _MICROSECOND if value else 0 for value in values]
        return arrays.from_values(pa.timestamp("us"), np.array(micros, np.int64), mask)
    if kinds == {bool}:
        return arrays.from_values(pa.bool_(), np.array(values, np.bool_), mask)
    if kinds <= {int, float}:
        numbers = [0 if value is None else value for value in values]
        largest = max((abs(value) for value in numbers if type(value) is int), default=0)
        if largest < (1 << 63 if kinds == {int} else 1 << 53):
            kind, dtype = (pa.int64(), "i8") if kinds == {int} else (pa.float64(), "f8")
            return arrays.from_values(kind, np.array(numbers, dtype), mask)
    return UntypedText(arrays.from_strings([*map(_text, values)], "surrogatepass"))


def _text(value: Any) -> str | None:
    if type(value) is int:
        return str(decimal.Decimal(value))  # str refuses an int of more than 4,300 digits
    return None if value is None else str(value)


def _as_bytes(value: Any) -> bytes:
    return (_text(value) or "").encode("utf-8", "surrogatepass")
