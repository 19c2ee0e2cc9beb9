"""Finds the rows that `--split-values` and `--split-from` name. `--split-last` comes down to the latter."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options.errors import DataError, UsageError
from shardsmith.parsing import typed

Reached = list[tuple[str, arrays.Mask]]  # each split with the rows from its start on, the earliest start first
Number = int | float
Position = tuple[Number, ...]  # of a key in the order of time: its value, or the numbers in a text

TIME = pa.timestamp("us")
NUMPY_TYPES: dict[pa.DataType, Any] = {
    TIME: np.int64,
    pa.int64(): np.int64,
    pa.uint64(): np.uint64,
    pa.float32(): np.float32,
    pa.float64(): np.float64,
    pa.bool_(): np.bool_,
}

_NUMBER = re.compile(r"([0-9]+)")
_ONE_NUMBER = re.compile(r"(?![-.,][0-9])[^0-9]*[0-9]+[^0-9]*")
_YEAR_FIRST = re.compile(r"(?![0-9]+[.,][0-9]+$)[^0-9]*[0-9]{4}([^0-9]+[0-9]+)+[^0-9]*")
_HOW_TO_ORDER = "Use a column of times or numbers, or list the values of each split with --split-values."


def _cast(texts: pa.Array, kind: pa.DataType) -> pa.Array | None:
    for each in [kind, pa.timestamp("us", "UTC")] if kind == TIME else [kind]:
        with contextlib.suppress(pa.ArrowException):
            return texts.cast(each).view(kind)
    return None


def _like(name: str, kind: pa.DataType, values: Sequence[str], flag: str) -> pa.Array:
    if (found := _cast(arrays.from_strings(values), kind)) is None:
        raise UsageError(
            f"{flag}: {wording.quote(name)} holds {kind}, and {wording.listing(values, 4)} is not of that type. "
            "Write a time as 2024-03-31 or 2024-03-31T08:00:00."
        )
    return found


def as_times(name: str, texts: pa.Array) -> pa.Array:
    """Reads text for `--split-last`, such as dates in JSON or in the paths of samples."""
    if (found := _cast(texts, TIME)) is None:
        odd = next((text for text in texts.unique() if _cast(pa.repeat(text, 1), TIME) is None), texts[0])
        raise DataError(
            f"--split-last: {wording.quote(name)} is text, so all of it must be written alike, as 2024-03-31 or "
            f"2024-03-31T08:00:00, but it has {wording.quote(odd.as_py())}. To read a column of other dates, use "
            f"--type {name}=timestamp, or timestamp[s] for Unix times."
        )
    return found


def among(name: str, column: pa.Array, values: Sequence[str]) -> arrays.Mask:
    """A listed number also stands for text that pads it with zeros, as P003 does."""
    import pyarrow.compute as pc

    wanted = _like(name, column.type, values, "--split-values")
    found = arrays.values(pc.is_in(column, value_set=wanted), np.bool_)
    if pa.types.is_string(column.type):
        unpadded = pc.replace_substring_regex(column, r"^0+([0-9]+)$", r"\1")
        found = found | arrays.values(pc.is_in(unpadded, value_set=wanted), np.bool_)
    return found


def numbers_of(column: pa.Array) -> NDArray[Any]:
    """Takes a column of numbers or times."""
    return arrays.values(column, NUMPY_TYPES[column.type])


def text_position(text: str) -> Position:
    return tuple(int(digits) for digits in _NUMBER.findall(text))


def position(name: str, kind: pa.DataType, start: str) -> Position:
    """Returns the position of a start among keys of this type."""
    _require_order(name, kind)
    if pa.types.is_string(kind):
        return text_position(start)
    return tuple(numbers_of(_like(name, kind, [start], "--split-from")).tolist())


def _require_order(name: str, kind: pa.DataType) -> None:
    if pa.types.is_nested(kind) or pa.types.is_binary(kind):
        what = "lists" if pa.types.is_nested(kind) else "bytes"
        raise UsageError(f"--split-from: {wording.quote(name)} holds {what}, which have no order. {_HOW_TO_ORDER}")


def from_starts(name: str, column: pa.Array, starts: Mapping[str, str]) -> Reached:
    """Compares times and numbers as they are, and text by the numbers in it."""
    _require_order(name, column.type)
    if typed.without_nan(column).null_count:
        raise DataError(
            f"--split-from: a record has no value in {wording.quote(name)}, so it may be before or after the start. "
            "Give it a value, or leave it out."
        )
    if not pa.types.is_string(column.type):
        return _compared(column, _like(name, column.type, list(starts.values()), "--split-from"), list(starts))
    coded = column.dictionary_encode()
    codes = arrays.values(coded.indices, np.int32)
    in_order = sorted(starts.items(), key=lambda pair: text_position(pair[1]))
    return [(split, _reaches(name, coded.dictionary, start)[codes]) for split, start in in_order]


def alphabetically(column: pa.Array, starts: Mapping[str, str]) -> Reached:
    """Compares text as formats 1 and 2 did: letter by letter, unless the value and all starts are only digits."""
    import pyarrow.compute as pc

    values = arrays.from_strings(list(starts.values())).cast(column.type)
    by_letters = _compared(column, values, list(starts))
    if not (pa.types.is_string(column.type) and pc.all(pc.ascii_is_decimal(values)).as_py()):
        return by_letters
    are_digits, others = arrays.values(pc.ascii_is_decimal(column), np.bool_), dict(by_letters)
    by_size = _compared(pc.ascii_lpad(column, 32, "0"), pc.ascii_lpad(values, 32, "0"), list(starts))
    return [(split, np.where(are_digits, rows, others[split])) for split, rows in by_size]


def _compared(column: pa.Array, starts: pa.Array, splits: Sequence[str]) -> Reached:
    import pyarrow.compute as pc

    return [
        (splits[i], arrays.values(pc.greater_equal(column, starts[i]), np.bool_) & arrays.present(column))
        for i in pc.sort_indices(starts).to_pylist()
    ]


def _reaches(name: str, texts: pa.Array, start: str) -> arrays.Mask:
    """Returns which texts are at or after the start. They must differ from it only in their numbers."""
    import pyarrow.compute as pc

    found = pc.extract_regex(texts, _pattern(name, start))
    if found.null_count:
        odd = texts[int(arrays.present(found).argmin())].as_py()
        raise DataError(
            f"--split-from: {wording.quote(name)} is text, and its value {wording.quote(odd)} is not written like the "
            f"start {wording.quote(start)}, so their order is unknown. {_HOW_TO_ORDER}"
        )
    reached = np.ones(len(texts), np.bool_)
    for place, number in reversed(list(enumerate(text_position(start)))):
        own = arrays.values(found.field(place).cast(pa.uint64()), np.uint64)
        reached = (own > number) | ((own == number) & reached)
    return reached


def _pattern(name: str, start: str) -> str:
    """Returns a regular expression for the texts that are written like a start, with a group for each number.

    Only two forms have a certain order: one whole number, as in W9, and a year with smaller units, as in 2024-9.
    After the latter, a value may go on with units that the start lacks.
    """
    first, *others = map(re.escape, _NUMBER.split(start)[::2])
    groups = [f"0*(?P<n{place}>[0-9]{{1,19}}){word}" for place, word in enumerate(others)]
    if _ONE_NUMBER.fullmatch(start):
        return f"^{first}{groups[0]}$"
    if _YEAR_FIRST.fullmatch(start):
        return f"^{first}(?P<n0>[0-9]{{4}}){others[0]}{''.join(groups[1:])}(?:[^0-9].*)?$"
    raise UsageError(
        f"--split-from: {wording.quote(name)} is text, and the start {wording.quote(start)} does not show its order, "
        f"as W9 and 2024-9 do. {_HOW_TO_ORDER}"
    )
