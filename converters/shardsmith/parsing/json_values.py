"""Parses single lines of JSON with Python's parser, and makes columns of their values without changing a digit.

A Python object takes about a hundred bytes, so long lists are parsed in slices and kept as Arrow arrays.
"""

import itertools
import json
import json.scanner
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options.columns import clean
from shardsmith.parsing import names
from shardsmith.parsing.text import ENCODING_REMEDY
from shardsmith.parsing.typed import RawColumn, UntypedText

_LONG_LINE = 1 << 18
_LONG_LIST = 100
_SLICE = 1 << 14
_SCALARS = re.compile(rf'(?:\s*+(?:"(?:[^"\\]++|\\.)*+"|[^\s,"\[\]{{}}]++)\s*+,){{1,{_SLICE}}}+')
_BLANK = re.compile(r"[ \t\r\n]*")


class _Literal(str):
    """A number, true or false, as the line has it."""

    __slots__ = ()


class BadLine(Exception):
    """Gives up one line, which becomes a reject."""

    def __init__(self, reason: str, column: str | None = None, remedy: str | None = None) -> None:
        self.reason, self.column, self.remedy = reason, column, remedy


@dataclass(frozen=True)
class _PackedValues:
    """Scalars as their text, with the Python types that they had."""

    strings: pa.Array
    kinds: frozenset[type]

    @classmethod
    def of(cls, values: list[Any]) -> "_PackedValues":
        return cls(arrays.from_strings(values), frozenset(map(type, values)) - {type(None)})

    @classmethod
    def joined(cls, parts: list["_PackedValues"]) -> "_PackedValues":
        if len(parts) == 1:
            return parts[0]
        return cls(pa.concat_arrays([part.strings for part in parts]), frozenset().union(*(p.kinds for p in parts)))

    def __len__(self) -> int:
        return len(self.strings)


def _decoder() -> Any:
    return json.JSONDecoder(object_pairs_hook=tuple, parse_int=_Literal, parse_float=_Literal, parse_constant=_Literal)


def _sliced_list(place: tuple[str, int], scan: Callable[[str, int], tuple[Any, int]]) -> tuple[Any, int]:
    """Parses the list that opens just before a place. Of a nested list it keeps only the fact that it is nested."""
    line, at = place
    parts, is_nested = [], False

    def skip_blanks(at: int) -> int:
        return match.end() if (match := _BLANK.match(line, at)) else at

    if line.startswith("]", skip_blanks(at)):
        return [], skip_blanks(at) + 1
    while True:
        while run := _SCALARS.match(line, at):
            try:
                values = _SHORT_LINES.decode(f"[{run[0][:-1]}]")
            except json.JSONDecodeError as error:
                raise json.JSONDecodeError(error.msg, line, at + error.pos - 1) from None
            if not is_nested:
                parts.append(_PackedValues.of([_scalar(value) for value in values]))
            at = run.end()
        value, at = scan(line, skip_blanks(at))
        is_nested = is_nested or isinstance(value, tuple) or is_list(value)
        at = skip_blanks(at)
        if line.startswith("]", at):
            return [()] if is_nested else _PackedValues.joined([*parts, _PackedValues.of([_scalar(value)])]), at + 1
        if not line.startswith(",", at):
            raise json.JSONDecodeError("Expecting ',' delimiter", line, at)
        at += 1


_SHORT_LINES, _LONG_LINES = _decoder(), _decoder()
_LONG_LINES.parse_array = _sliced_list
_LONG_LINES.scan_once = json.scanner.py_make_scanner(_LONG_LINES)  # type: ignore[attr-defined]


def fields(line: bytes, exclude: tuple[str, ...]) -> dict[str, Any]:
    """Returns the values of a line's object by column name, or raises `BadLine`."""
    try:
        value = (_LONG_LINES if len(line) > _LONG_LINE else _SHORT_LINES).decode(line.decode())
        if not isinstance(value, tuple):
            raise BadLine("the line must be a JSON object")
        found: dict[str, Any] = {}
        _flatten("", value, exclude, found)
    except UnicodeError:
        raise BadLine("the line must be valid UTF-8", remedy=ENCODING_REMEDY) from None
    except json.JSONDecodeError as error:
        raise BadLine(f"the line is not valid JSON at character {error.colno} ({error.msg})") from None
    except RecursionError:
        raise BadLine("the line is nested too deeply") from None
    return found


def is_list(value: object) -> bool:
    return isinstance(value, list | _PackedValues)


def _flatten(prefix: str, pairs: tuple[Any, ...], exclude: tuple[str, ...], found: dict[str, Any]) -> None:
    for key, value in pairs:
        if len(found) > names.MAX_COLUMNS:  # which the caller refuses
            return
        name = clean(prefix + key) or "unnamed_0"
        if names.is_excluded(name, exclude):
            found[name] = None
        elif isinstance(value, tuple):
            _flatten(f"{prefix}{key}.", value, exclude, found)
        elif name in found:
            raise BadLine("appears twice in the line", name)
        elif isinstance(value, list):
            if any(isinstance(item, list | tuple) for item in value):
                raise BadLine("expects a scalar or a flat list", name, f"--exclude {wording.quote(name)}")
            items = [_scalar(item) for item in value]
            found[name] = _PackedValues.of(items) if len(items) > _LONG_LIST else items
        else:
            found[name] = value if isinstance(value, _PackedValues) else _scalar(value)


def _scalar(value: str | bool | None) -> str | None:
    if isinstance(value, bool):
        return _Literal(str(value).lower())
    if value and not value.isascii():
        value.encode()  # raises for half of a surrogate pair
    return value


def column(values: list[Any]) -> RawColumn:
    """Makes a column of values from `fields`. Apart from None, they are all lists or all scalars."""
    if not any(map(is_list, values)):
        return _typed(_PackedValues.of(values))
    items = _typed(_PackedValues.joined(list(_packed(value for value in values if value is not None))))
    bounds = arrays.bounds_of(np.array([len(value or ()) for value in values]))
    mask = np.array([value is not None for value in values])
    if isinstance(items, UntypedText):
        return UntypedText(arrays.from_items(bounds, items.array, mask))
    return arrays.from_items(bounds, items, mask)


def _packed(lists: Iterable[Any]) -> Iterator[_PackedValues]:
    for kind, run in itertools.groupby(lists, type):
        parts = list(run)
        yield from parts if kind is _PackedValues else [_PackedValues.of([item for each in parts for item in each])]


def _typed(values: _PackedValues) -> UntypedText | pa.Array:
    strings = values.strings
    if not values.kinds:
        return pa.nulls(len(strings))
    # Among text, NaN would be a missing value. That is still better than to round a number that a double lacks.
    if values.kinds == {_Literal} and (arrays.heap(strings) == ord("N")).any():
        slices = (
            arrays.to_strings(pa.concat_arrays([strings[at : at + _SLICE]])) for at in range(0, len(strings), _SLICE)
        )
        if all(_is_double(value) for each in slices for value in each if value):
            return strings.cast(pa.float64())
    return UntypedText(strings) if _Literal in values.kinds else strings


def _is_double(literal: str) -> bool:
    if not literal[-1].isdigit():
        return literal not in ("true", "false")
    return abs(float(literal)) < 2.0**53 or (math.isfinite(float(literal)) and "e" in literal.lower())
