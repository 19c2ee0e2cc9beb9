"""Narrows Arrow's many types to the few that a dataset stores, without changing a value unnoticed."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.kernels import arrays, string_views
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.columns import clean
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.parsing import names

ROUNDING = {  # by type, what the note about its lost digits ends with
    "float32": "To keep them, use --type COL=float64.",
    "float64": "To keep them, use --type COL=text.",
    "timestamp": "Times are truncated to microseconds.",
    "int64": "Durations are truncated to microseconds.",
}

UNTYPED = pa.opaque(pa.string(), "untyped text", "shardsmith")  # an `UntypedText` as a column of an Arrow batch

_t = pa.types
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
_NARROW_IDS = frozenset(kind.id for kind in (pa.bool_(), pa.int64(), pa.float32(), pa.float64(), pa.string()))
_TARGETS = (
    ((_t.is_null, _t.is_boolean, _t.is_uint64, _t.is_float64), None),
    ((_t.is_integer,), pa.int64()),
    ((_t.is_floating,), pa.float32()),
    ((_t.is_string, _t.is_large_string, _t.is_string_view, _t.is_time, _t.is_decimal), pa.string()),
    ((_t.is_binary, _t.is_large_binary, _t.is_binary_view, _t.is_fixed_size_binary), pa.binary()),
    ((_t.is_timestamp, _t.is_date), pa.timestamp("us")),
    ((_t.is_duration,), pa.duration("us")),
)


@dataclass(frozen=True)
class UntypedText:
    """Strings, or lists of them, that stand for values of several types: their text decides what they are."""

    array: pa.Array


RawColumn: TypeAlias = Spans | UntypedText | pa.Array


def untyped(texts: pa.Array) -> pa.Array:
    """Returns strings, or lists of them, as an Arrow array that `narrow` turns into an `UntypedText`."""
    if _t.is_list(texts.type):
        return arrays.from_items(arrays.offsets(texts), untyped(texts.values), arrays.present(texts))
    return pa.ExtensionArray.from_storage(UNTYPED, texts)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _LISTS) and not isinstance(kind, pa.MapType)


def list_lengths(lists: pa.Array) -> NDArray[np.int32]:
    """Takes any type of list. A missing one has the length 0."""
    if _t.is_list(lists.type):
        lengths = np.diff(arrays.offsets(lists))
    else:
        import pyarrow.compute as pc

        lengths = arrays.values(pc.list_value_length(lists).cast(pa.int32()), np.int32)
    return np.where(arrays.present(lists), lengths, 0)


def without_nan(array: pa.Array) -> pa.Array:
    """Makes each NaN of a column of single floats a missing value."""
    if not _t.is_floating(array.type):
        return array
    numbers = arrays.values(array, f"f{array.type.byte_width}")
    is_nan = np.isnan(numbers)
    return arrays.from_values(array.type, numbers, arrays.present(array) & ~is_nan) if is_nan.any() else array


def flatten(table: pa.Table | pa.RecordBatch, exclude: Sequence[str]) -> list[tuple[str, pa.Array]]:
    """Returns the columns, with each field of a struct as `parent.field`. An excluded struct stays whole."""

    def leaves(name: str, array: pa.Array) -> Iterator[tuple[str, pa.Array]]:
        if _t.is_struct(array.type) and not names.is_excluded(clean(name), exclude):
            for field, child in zip(array.type, array.flatten(), strict=True):
                yield from leaves(f"{name}.{field.name}", child)
        else:
            yield name, array

    columns = (c.combine_chunks() if isinstance(c, pa.ChunkedArray) else c for c in table.columns)
    return [leaf for name, column in zip(table.schema.names, columns, strict=True) for leaf in leaves(name, column)]


def target(kind: pa.DataType, *, within_list: bool = False) -> pa.DataType | None:
    """Returns the type that `narrow` casts to, or None where a record has no form for this one."""
    if isinstance(kind, pa.UuidType | pa.Bool8Type):
        return pa.string() if isinstance(kind, pa.UuidType) else pa.bool_()
    if isinstance(kind, pa.BaseExtensionType):
        return target(kind.storage_type, within_list=within_list)
    if _t.is_dictionary(kind):
        return target(kind.value_type, within_list=within_list)
    if is_list(kind):
        item = None if within_list else target(kind.value_type, within_list=True)
        return None if item is None else pa.list_(item)
    return None if _t.is_nested(kind) else _scalar_target(kind)


@functools.lru_cache(256)
def _scalar_target(kind: pa.DataType) -> pa.DataType | None:
    return next((to or kind for tests, to in _TARGETS if any(test(kind) for test in tests)), None)


def narrow(array: pa.Array, *, has_old_rules: bool = False) -> tuple[pa.Array | UntypedText, bool]:
    """Returns the array in a type that has a feature, and whether that dropped parts of a microsecond.

    A UUID and a time of day become the text that Python writes for them. In a dataset that `has_old_rules`, they stay
    what its ids were made of: 16 bytes, and a text with all the digits of its unit.
    """
    kind = array.type
    if kind.id in _NARROW_IDS:
        return array, False
    if isinstance(kind, pa.BaseExtensionType):
        if kind == UNTYPED:
            return UntypedText(array.storage), False
        return narrow(_without_extension(array, has_old_rules), has_old_rules=has_old_rules)
    if (strings := string_views.expanded(array)) is not None:
        return strings, False
    if _t.is_dictionary(kind):
        values = array.dictionary
        if _t.is_string_view(values.type) or _t.is_binary_view(values.type):  # which Arrow cannot take from
            values = values.cast(pa.large_string() if _t.is_string_view(values.type) else pa.large_binary())
        return narrow(values.take(array.indices), has_old_rules=has_old_rules)
    if is_list(kind):
        items, rounded = narrow(array.flatten(), has_old_rules=has_old_rules)
        bounds, present = arrays.bounds_of(list_lengths(array)), arrays.present(array)
        if isinstance(items, UntypedText):
            return UntypedText(arrays.from_items(bounds, items.array, present)), rounded
        return arrays.from_items(bounds, items, present), rounded
    to = target(kind)
    assert to is not None
    if _t.is_decimal(kind):
        return UntypedText(array.cast(to)), False
    if _t.is_time(kind) and not has_old_rules:
        return _times_of_day(array), False
    rounded = False
    if getattr(kind, "unit", None) == "ns" and not _t.is_time(kind):
        rounded = bool((arrays.values(array, "int64") % 1000)[arrays.present(array)].any())
    try:
        narrowed = array.cast(to, safe=not rounded)
    except pa.ArrowInvalid:  # a time too far off for microseconds, such as a database's "infinity"
        return UntypedText(_far_times(array, to)), False
    return (narrowed.view(pa.int64()) if _t.is_duration(to) else narrowed), rounded


def _without_extension(array: pa.ExtensionArray, has_old_rules: bool) -> pa.Array:
    kind, storage = array.type, array.storage
    if isinstance(kind, pa.UuidType) and not has_old_rules:
        return _uuid_texts(storage)
    if isinstance(kind, pa.Bool8Type) and not has_old_rules:
        return storage.cast(pa.bool_())
    if isinstance(kind, pa.FixedShapeTensorType) and kind.permutation:  # its numbers lie in memory in another order
        size, present = storage.type.list_size, arrays.present(array)
        order = np.arange(size).reshape(kind.shape).transpose(kind.permutation).ravel()
        places = np.arange(np.count_nonzero(present))[:, None] * size + order
        numbers = storage.flatten().take(arrays.from_ints(places.ravel()))
        return arrays.from_items(arrays.bounds_of(present * size), numbers, present)
    return storage


def _uuid_texts(storage: pa.Array) -> pa.Array:
    digits = np.frombuffer(arrays.values(storage, "V16").tobytes().hex().encode(), np.uint8).reshape(-1, 32)
    texts = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)
    return arrays.from_heap(
        pa.string(), arrays.bounds_of(np.full(len(texts), 36)), texts.ravel(), arrays.present(storage)
    )


def _times_of_day(array: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    texts = array.cast(pa.time64("ns")).cast(pa.string())
    return pc.replace_substring_regex(texts, r"(\.0{9}|000)$", "")


def _far_times(array: pa.Array, to: pa.DataType) -> pa.Array:
    def text(row: int) -> str | None:
        try:
            return cast(str | None, array.slice(row, 1).cast(to).cast(pa.string())[0].as_py())
        except pa.ArrowInvalid:
            return f"{array[row].value} ({array.type})"

    return arrays.from_strings([text(row) for row in range(len(array))])


def check_types(types: Mapping[str, pa.DataType], exclude: Sequence[str], path: str) -> None:
    """Refuses a column that a record has no form for, unless it is excluded."""
    for name, kind in types.items():
        if target(kind) is None and not names.is_excluded(name, exclude):
            raise unsupported(path, name, kind)


def is_ordered(array: pa.Array | UntypedText) -> bool:
    """Whether it is an ordered categorical of text, which must stay encoded until a label has taken its order."""
    return isinstance(array, pa.DictionaryArray) and array.type.ordered and target(array.type) == pa.string()


def unsupported(path: str, name: str, kind: object) -> DataError:
    return DataError(
        f"{shown(path)}: column {wording.quote(name)} holds {wording.quote(kind)}, but a record can have only "
        f"scalars and flat lists. Flatten the column, or leave it out with --exclude {wording.quote(name)}."
    )


def cell_text(column: RawColumn, row: int) -> str:
    if isinstance(column, Spans):
        return column.item(row).decode("utf-8", "backslashreplace")
    array = (column.array if isinstance(column, UntypedText) else column).slice(row, 1)
    if _t.is_string(array.type) and not array.null_count:
        return str(array.view(pa.binary())[0].as_py().decode("utf-8", "backslashreplace"))
    try:
        return "" if array.null_count else str(array[0].as_py())
    except (ValueError, OverflowError):  # invalid UTF-8 in a list, or a year that Python does not have
        return str(array.to_string(skip_new_lines=True))


def lost_digits(kind: str, columns: Sequence[str]) -> str:
    """Returns the note about columns whose values were rounded to fit the type `kind`."""
    return f"Lost digits when storing {wording.listing(columns, 50)} as {kind}. {ROUNDING[kind]}"
