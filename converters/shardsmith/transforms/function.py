"""A user's own function from Arrow batch to Arrow batch."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from shardsmith.features.base import Feature
from shardsmith.features.lists import List
from shardsmith.features.scalars import SCALARS
from shardsmith.messages import wording
from shardsmith.options.errors import DataError, UsageError
from shardsmith.parsing import typed

_TYPES = {make(name="").arrow_type: name for name, make in SCALARS.items()}
_WIDER: tuple[tuple[Callable[[Any], bool], pa.DataType], ...] = (
    (lambda kind: pa.types.is_integer(kind) and kind != pa.uint64(), pa.int64()),
    (lambda kind: pa.types.is_large_string(kind) or pa.types.is_string_view(kind), pa.string()),
    (lambda kind: pa.types.is_timestamp(kind) or pa.types.is_date(kind), pa.timestamp("us")),
)


def _stored_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(_stored_type(kind.value_type))
    if pa.types.is_dictionary(kind):
        return _stored_type(kind.value_type)
    return next((wider for test, wider in _WIDER if test(kind)), kind)


def _has_codes(column: pa.Array) -> bool:
    return isinstance(column, pa.ListArray) and isinstance(column.values, pa.DictionaryArray)


def _has_gaps(label: pa.Array) -> bool:
    return bool(typed.without_nan(label).null_count)


def _stored(feature: Feature, column: pa.Array | pa.ChunkedArray, given: pa.Array | None) -> pa.Array:
    """Casts a column of the function's result, or raises a `ValueError` that says what is wrong with it."""
    kind = feature.as_read.stored_type
    if _stored_type(column.type) != kind:
        raise ValueError(f"has type {column.type}, but had type {kind} for an empty batch")
    parts = column.chunks or [column.combine_chunks()] if isinstance(column, pa.ChunkedArray) else [column]
    try:
        array = pa.concat_arrays(parts).cast(kind)
    except pa.ArrowInvalid as error:
        raise ValueError(f"does not fit {kind} ({error})") from None
    if feature.is_list and not feature.is_lags and array.values.null_count:
        raise ValueError("has a list with a missing item")
    if feature.role == "label" and _has_gaps(array) and not _has_gaps(given):
        raise ValueError("is the label and has a value that is missing or NaN")
    return array


@dataclass(frozen=True)
class UserFunction:
    """Runs a source's `function`, and checks that what it returns can be stored."""

    call: Callable[[Any], Any]
    version: str
    keeps_nan: bool  # as a value, which a dataset from before format 3 does

    def _run(self, columns: Mapping[str, pa.Array], place: str) -> Any:
        plain = [each.cast(_stored_type(each.type)) if _has_codes(each) else each for each in columns.values()]
        try:
            result = self.call(pa.RecordBatch.from_arrays(plain, list(columns)))
        except Exception as error:
            raise DataError(
                f"{place}: the function failed with {type(error).__name__}: {wording.printable(str(error))}"
            ) from error
        if not isinstance(result, pa.RecordBatch | pa.Table):
            raise UsageError(
                f"the function must return a pyarrow RecordBatch or Table, got {type(result).__name__}. Convert a "
                "Polars frame with .to_arrow(), and a pandas frame with pyarrow.Table.from_pandas."
            )
        return result

    def features(self, given: Sequence[Feature]) -> list[Feature]:
        """Returns the features of the function's result, which it finds by calling the function on an empty batch."""
        known = {feature.name: feature for feature in given}
        empty = {f.name: pa.nulls(0, f.as_read.stored_type) for f in given}
        found: list[Feature] = []
        for field in self._run(empty, "on the empty batch that is passed first, to find the columns").schema:
            kind, old = _stored_type(field.type), known.get(field.name)
            item, role = _TYPES.get(kind.value_type if pa.types.is_list(kind) else kind), old.role if old else "input"
            if item is None or "/" in field.name or any(each.name == field.name for each in found):
                raise UsageError(
                    f"the function's column {wording.quote(field.name)}, of type {field.type}, cannot be stored. "
                    "Each column needs a unique name without /, and must hold scalars or flat lists. Its type is taken "
                    "from an empty batch, so state it, as in pyarrow.array(values, pyarrow.int64())."
                )
            if old and role == "label" and kind == pa.string():
                if not old.has_classes:
                    raise UsageError("the function turns the label into text. To name classes, use label_map.")
                found.append(old)
            elif old and old.is_lags and kind == old.stored_type:
                found.append(old)
            else:
                make = functools.partial(List, item=item) if pa.types.is_list(kind) else SCALARS[item]
                found.append(make(name=field.name, role=role))
        if lost := [f.name for f in given if f.role == "label" and all(each.name != f.name for each in found)]:
            raise UsageError(f"the function drops the label {wording.quote(lost[0])}. Keep it.")
        if given and not found:
            raise UsageError("the function drops every column. Keep at least one.")
        return found

    def apply(self, columns: Mapping[str, pa.Array], features: Sequence[Feature], place: str) -> dict[str, pa.Array]:
        result, found = self._run(columns, place), {}
        if result.schema.names != [f.name for f in features] or len(result) > len(next(iter(columns.values()))):
            raise DataError(
                f"{place}: the function must return the same columns for every batch, and must not add rows."
            )
        for feature, column in zip(features, result.columns, strict=True):
            try:
                array = _stored(feature, column, columns.get(feature.name))
            except ValueError as problem:
                raise DataError(
                    f"{place}: the function's column {wording.quote(feature.name)} {problem}. Fix the function."
                ) from None
            found[feature.name] = array if self.keeps_nan else typed.without_nan(array)
        return found
