"""Narrows Arrow's many types to the few that a dataset stores, without changing a value unnoticed."""

from collections.abc import Iterator

import pyarrow as pa

from shardsmith.records import arrays
from shardsmith.sources.table.block import Loose

_t = pa.types
_IS_LIST = (_t.is_list, _t.is_large_list, _t.is_fixed_size_list, _t.is_list_view, _t.is_large_list_view)
_TARGETS = (
    ((_t.is_null, _t.is_boolean, _t.is_uint64, _t.is_float64), None),
    ((_t.is_integer,), pa.int64()),
    ((_t.is_floating,), pa.float32()),
    ((_t.is_string, _t.is_large_string, _t.is_string_view, _t.is_time, _t.is_decimal), pa.string()),
    ((_t.is_binary, _t.is_large_binary, _t.is_binary_view, _t.is_fixed_size_binary), pa.binary()),
    ((_t.is_timestamp, _t.is_date), pa.timestamp("us")),
    ((_t.is_duration,), pa.duration("us")),
)


def leaves(name: str, kind: pa.DataType) -> Iterator[tuple[str, pa.DataType]]:
    """Yields a column, or each field of a struct as `parent.field`."""
    if _t.is_struct(kind):
        for child in kind:
            yield from leaves(f"{name}.{child.name}", child.type)
    else:
        yield name, kind


def flatten(array: pa.Array) -> Iterator[pa.Array]:
    """Yields the arrays of `leaves`."""
    if _t.is_struct(array.type):
        for child in array.flatten():
            yield from flatten(child)
    else:
        yield array


def target(kind: pa.DataType, *, within_list: bool = False) -> pa.DataType | None:
    """Returns the type that `narrow` casts to, or None where a record has no form for this one."""
    if isinstance(kind, pa.BaseExtensionType):
        return target(kind.storage_type, within_list=within_list)
    if _t.is_dictionary(kind):
        return target(kind.value_type, within_list=within_list)
    if any(test(kind) for test in _IS_LIST):
        item = None if within_list else target(kind.value_type, within_list=True)
        return None if item is None else pa.list_(item)
    return next((to or kind for tests, to in _TARGETS if any(test(kind) for test in tests)), None)


def narrow(array: pa.Array) -> tuple[pa.Array | Loose, bool]:
    """Returns the array in a type that has a feature, and whether that dropped parts of a microsecond."""
    if isinstance(array.type, pa.BaseExtensionType):
        return narrow(array.storage)
    if _t.is_dictionary(array.type):
        return narrow(array.dictionary_decode())
    to = target(array.type)
    assert to is not None
    if _t.is_list(to):
        import pyarrow.compute as pc

        items, rounded = narrow(array.flatten())
        present = arrays.present(array)
        lengths = arrays.values(pc.list_value_length(array).cast(pa.int32()), "int32") * present
        if isinstance(items, Loose):
            return Loose(arrays.from_items(arrays.bounds_of(lengths), items.array, present)), rounded
        return arrays.from_items(arrays.bounds_of(lengths), items, present), rounded
    if _t.is_decimal(array.type):
        return Loose(array.cast(to)), False
    rounded = False
    if getattr(array.type, "unit", None) == "ns" and not _t.is_time(array.type):
        rounded = bool((arrays.values(array, "int64") % 1000)[arrays.present(array)].any())
    narrowed = array.cast(to, safe=not rounded)
    return (narrowed.view(pa.int64()) if _t.is_duration(to) else narrowed), rounded


def record_text(columns: dict[str, pa.Array | Loose], row: int) -> str:
    """Writes out a row that has no text of its own, for the rejects."""
    return ", ".join(f"{name}={cell_text(column, row)}" for name, column in columns.items())


def cell_text(column: pa.Array | Loose, row: int) -> str:
    array = (column.array if isinstance(column, Loose) else column).slice(row, 1)
    if _t.is_string(array.type) and not array.null_count:
        return str(array.view(pa.binary())[0].as_py().decode("utf-8", "backslashreplace"))
    try:
        return str(array[0].as_py())
    except (ValueError, OverflowError):  # invalid UTF-8 in a list, or a year that Python does not have
        return str(array.to_string(skip_new_lines=True))
