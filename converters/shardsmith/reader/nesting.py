"""Walks the dicts, tuples and lists of a batch. A sparse batch is a tuple too, but counts as one array."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from shardsmith.reader.views.sparse import SparseBatch

Place = tuple[Any, ...]  # the keys and the indexes that lead to an array


def has_parts(value: object) -> bool:
    """Whether a value holds arrays. A list of plain numbers or strings stands for one array instead."""
    if isinstance(value, list):
        return any(has_parts(item) or getattr(item, "ndim", 0) for item in value)
    return isinstance(value, Mapping | tuple) and not isinstance(value, SparseBatch)


def converted(batch: Any, convert: Callable[[Place, Any], Any], place: Place = ()) -> Any:
    """Returns a batch of the same structure, with `convert(place, array)` in the place of each array."""
    if isinstance(batch, np.ndarray) or not has_parts(batch):
        return convert(place, batch)
    if isinstance(batch, Mapping):
        return {key: converted(part, convert, (*place, key)) for key, part in batch.items()}
    parts = [converted(part, convert, (*place, index)) for index, part in enumerate(batch)]
    return parts if isinstance(batch, list) else tuple(parts)


def zipped(parts: Any) -> Iterator[Any]:
    """Takes dicts and tuples with an iterator in the place of each array, and yields a batch for each step of those.

    It runs no Python code for a batch, which matters where batches are small.
    """
    if isinstance(parts, tuple):
        return zip(*map(zipped, parts), strict=False)
    if isinstance(parts, dict):
        values = zipped(tuple(parts.values())) if parts else itertools.repeat(())
        return map(dict, map(zip, itertools.repeat(tuple(parts)), values))
    arrays: Iterator[Any] = parts
    return arrays


def by_place(batch: Any) -> dict[Place, Any]:
    found: dict[Place, Any] = {}
    converted(batch, found.__setitem__)
    return found


def shown(place: Place) -> str:
    """Returns the expression for a place, such as `batch[0]['image']`."""
    return "batch" + "".join(f"[{key!r}]" for key in place)
