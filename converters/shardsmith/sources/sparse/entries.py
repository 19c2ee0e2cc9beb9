"""Groups unordered entries into rows. Large inputs go through temporary files, so that memory stays bounded."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardsmith.sources.sparse import block, sparse_rows
from shardsmith.sources.sparse.slots import SlotTable
from shardsmith.sources.sparse.sparse_rows import CsrRows
from shardsmith.store.scratch import Scratch
from shardsmith.tables.npy import MAX_EMPTY_ROWS, NpyArray

STEP = 1 << 16

_HELD = 7 << 20  # entries of all features together
_HELD_ROWS = 1 << 22
_ROWS_PER_ENTRY = 1000
_ENTRY = np.dtype([("row", np.int32), ("index", np.int64), ("value", np.float64)])


class SparseEntries(NamedTuple):
    array: NpyArray  # to blame for a row that does not exist
    size: int
    has_values: bool
    parts: Iterable[tuple[NDArray[Any], NDArray[Any], NDArray[Any] | None]]  # rows, indices and values


def by_rows(features: Mapping[str, SparseEntries], total: int, scratch: Scratch) -> Iterator[dict[str, CsrRows]]:
    """Yields all `total` rows in order, a block at a time."""
    size = sum(entries.size * (1 + entries.has_values) for entries in features.values())
    if total > _ROWS_PER_ENTRY * size + MAX_EMPTY_ROWS:  # the size of the files does not bound the work
        problem = f"it has only {size:,} numbers for {total:,} rows"
        raise next(iter(features.values())).array.error(problem, "Check the number of rows, and write it again")
    step = max(min(total * _HELD // max(size, 1), _HELD_ROWS), 1)
    if step >= total:
        yield from _blocks({name: _in_memory(entries, total) for name, entries in features.items()})
        return
    spills = {name: _spill(entries, total, step, scratch) for name, entries in features.items()}
    for number, start in enumerate(range(0, total, step)):
        found = {}
        for name, paths in spills.items():
            own = np.fromfile(paths[number], _ENTRY) if paths[number].exists() else np.zeros(0, _ENTRY)
            paths[number].unlink(missing_ok=True)
            values = own["value"].copy() if features[name].has_values else None
            found[name] = sparse_rows.grouped(own["row"].copy(), own["index"].copy(), values, min(step, total - start))
        del own, values
        yield from _blocks(found)


def _blocks(features: Mapping[str, CsrRows | SlotTable]) -> Iterator[dict[str, CsrRows]]:
    for cut in block.cuts(np.sum([each.bounds for each in features.values()], axis=0, dtype=np.int64)):
        yield {name: each[cut] for name, each in features.items()}


def _check_rows(entries: SparseEntries, numbers: NDArray[Any], done: int, total: int) -> NDArray[np.int64]:
    found = np.ascontiguousarray(numbers, np.int64)
    if len(found) and found.view(np.uint64).max() >= total:
        wrong = int((found.view(np.uint64) >= total).argmax())
        problem = f"entry {done + wrong:,} is in row {numbers[wrong]}, but there are only {total:,} rows"
        raise entries.array.error(problem, "Number the rows from 0 in each chunk, and write an output for each row")
    return found


def _in_memory(entries: SparseEntries, total: int) -> CsrRows | SlotTable:
    parts, at = iter(entries.parts), 0
    if not entries.has_values and (slots := SlotTable.for_entries(entries.size, total)) is not None:
        for numbers, indices, _ in parts:
            if (taken := slots.add(numbers, indices)) < len(numbers):
                parts = itertools.chain([(*slots.entries(), None), (numbers[taken:], indices[taken:], None)], parts)
                break
        else:
            return slots
    numbers, indices = np.empty(entries.size, np.int32), np.empty(entries.size, np.int64)
    values = np.empty(entries.size) if entries.has_values else None
    for part in parts:
        own = slice(at, at := at + len(part[0]))
        numbers[own], indices[own] = _check_rows(entries, part[0], own.start, total), part[1]
        if values is not None:
            values[own] = part[2]
    return sparse_rows.grouped(numbers, indices, values, total)


def _spill(entries: SparseEntries, total: int, step: int, scratch: Scratch) -> list[Path]:
    paths = [scratch() for _ in range(0, total, step)]
    done = 0
    for given, indices, values in entries.parts:
        numbers, done = _check_rows(entries, given, done, total), done + len(given)
        places = numbers // step
        own = np.empty(len(numbers), _ENTRY)
        own["row"], own["index"], own["value"] = numbers - places * step, indices, 1 if values is None else values
        order = np.argsort(places.astype(np.min_scalar_type(len(paths))), kind="stable")
        own, places = own[order], places[order]
        for start, stop in itertools.pairwise([0, *(np.flatnonzero(np.diff(places)) + 1), len(own)]):
            with paths[places[start]].open("ab") as file:
                file.write(own[start:stop].data)
    return paths
