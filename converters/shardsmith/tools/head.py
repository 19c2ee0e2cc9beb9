"""The first records of a split, as plain Python values."""

import os
from typing import Any

import pyarrow as pa

from shardsmith import reader


def head(path: str | os.PathLike[str], split: str | None, count: int, version: int | None) -> list[dict[str, Any]]:
    """A class comes as its name, and a time as text."""
    data = reader.open(path, version=version)
    split = split or ("train" if "train" in data.splits else next(iter(data.splits)))
    classes = {name: data.vocabulary(name) for name, feature in data.features.items() if feature.type == "class"}
    records: list[dict[str, Any]] = []
    for batch in data._batches(split, None, 1):
        batch = batch.slice(0, count - len(records))
        columns = [_values(column) for column in batch.columns]
        records += [dict(zip(batch.schema.names, row, strict=True)) for row in zip(*columns, strict=True)]
        if len(records) >= count:
            break
    for record in records:
        record.update({name: names[record[name]] for name, names in classes.items() if record[name] is not None})
    return records


def _values(column: pa.Array) -> list[Any]:
    is_list = pa.types.is_list(column.type)
    item = column.type.value_type if is_list else column.type

    def through(*kinds: pa.DataType) -> list[Any]:
        result = column
        for kind in kinds:
            result = result.cast(pa.list_(kind) if is_list else kind)
        values: list[Any] = result.to_pylist()
        return values

    if item == pa.float32():  # by way of its shortest digits, so that 7.4 is not 7.400000095367432
        return through(pa.string(), pa.float64())
    return through(pa.string()) if pa.types.is_timestamp(item) else through()
