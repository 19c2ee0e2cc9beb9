"""The first records of a split, as plain Python values."""

import os
from typing import Any

import pyarrow as pa

from shardsmith import reader
from shardsmith.spec import wording


def head(path: str | os.PathLike[str], split: str | None, count: int, version: int | None) -> list[dict[str, Any]]:
    """An id comes as its name, a time as text, and frames as their count."""
    data = reader.open(path, version=version)
    split = split or ("train" if "train" in data.splits else next(iter(data.splits)))
    named = {name: data._folder.words(file) for name, file in data._manifest.vocabularies.items()}
    records: list[dict[str, Any]] = []
    for batch in data._batches(split, None, 1):
        batch = batch.slice(0, count - len(records))
        columns = [
            _named(batch[name], named[name]) if name in named else _values(batch[name]) for name in batch.schema.names
        ]
        records += [dict(zip(batch.schema.names, row, strict=True)) for row in zip(*columns, strict=True)]
        if len(records) >= count:
            break
    for name in (name for name, feature in data.features.items() if feature.type == "frames"):
        for record in records:
            record[name] = f"{wording.count(len(record[name]), 'frame')}, {wording.size(sum(map(len, record[name])))}"
    return records


def _named(ids: pa.Array, names: pa.Array) -> list[Any]:
    if pa.types.is_list(ids.type):
        return [None if row.values is None else names.take(row.values).to_pylist() for row in ids]
    return list(names.take(ids).to_pylist() if pa.types.is_integer(ids.type) else ids.to_pylist())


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
