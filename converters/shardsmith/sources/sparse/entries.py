"""Groups entries that come in any order into rows, in bounded memory: by way of files, if there are many."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardsmith.records import pool
from shardsmith.records.jit import OutBytes, StridedInts, kernel
from shardsmith.records.machine import store32, store64
from shardsmith.sources.sparse import block, rows
from shardsmith.sources.sparse.npy import Npy
from shardsmith.sources.sparse.rows import Rows
from shardsmith.store.scratch import Scratch

STEP = 1 << 14

_HELD = 7 << 20  # entries of all features together
_HELD_ROWS = 1 << 22
_ENTRY = np.dtype([("row", np.int32), ("index", np.int64), ("value", np.float64)])


class Entries(NamedTuple):
    array: Npy  # to blame for a row that does not exist
    size: int
    has_values: bool
    parts: Iterable[tuple[NDArray[Any], NDArray[Any], NDArray[Any] | None]]  # rows, indices and values


def by_rows(features: Mapping[str, Entries], total: int, scratch: Scratch) -> Iterator[dict[str, Rows]]:
    """Yields all `total` rows in order, a block at a time."""
    size = sum(entries.size * (1 + entries.has_values) for entries in features.values())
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
            found[name] = rows.grouped(own["row"].copy(), own["index"].copy(), values, min(step, total - start))
        del own, values
        yield from _blocks(found)


def _blocks(features: dict[str, Rows]) -> Iterator[dict[str, Rows]]:
    for cut in block.cuts(np.sum([each.bounds for each in features.values()], axis=0, dtype=np.int64)):
        yield {name: each[cut] for name, each in features.items()}


def _check_rows(entries: Entries, numbers: NDArray[Any], done: int, total: int) -> NDArray[np.int64]:
    found = np.ascontiguousarray(numbers, np.int64)
    if len(found) and found.view(np.uint64).max() >= total:
        wrong = int((found.view(np.uint64) >= total).argmax())
        problem = f"entry {done + wrong:,} is in row {numbers[wrong]}, and there are {total:,} rows, from 0"
        raise entries.array.error(problem, "Rows must restart in each chunk, and each needs an output")
    return found


def _checked(
    entries: Entries, total: int, done: int = 0
) -> Iterator[tuple[NDArray[Any], NDArray[Any], NDArray[Any] | None]]:
    for numbers, indices, values in entries.parts:
        yield _check_rows(entries, numbers, done, total), indices, values
        done += len(numbers)


def _in_memory(entries: Entries, total: int) -> Rows:
    """Where a row and an index fit one word and there are no values, NumPy sorts those words with vectors."""
    row_bits = max(total - 1, 1).bit_length()
    keys, shift, at = pool.empty((0 if entries.has_values else entries.size,), np.uint32), 32 - row_bits, 0
    rest = iter(entries.parts)
    for part in () if entries.has_values else rest:
        pair = [np.asarray(each, np.int64) for each in part[:2]]
        while (
            fits := _pack(pair[0], pair[1], total, shift, keys[at:].view(np.uint8), keys.itemsize)
        ) == 0 and keys.itemsize == 4:
            done, keys = keys[:at].astype(np.uint64), np.empty(entries.size, np.uint64)
            keys[:at], shift = (done >> shift << shift + 32) | (done & (1 << shift) - 1), shift + 32
        if not fits:
            rest = itertools.chain([part], rest)
            break
        at += len(part[0])
    keys = keys[:at]
    if at == entries.size and not entries.has_values:
        if (keys[1:] < keys[:-1]).any():
            keys.sort()
        bounds = np.append(keys.searchsorted(np.arange(total, dtype=keys.dtype) << shift), at).astype(np.int32)
        keys &= (1 << shift) - 1
        return Rows(bounds, keys, None)

    numbers, indices = np.empty(entries.size, np.int32), np.empty(entries.size, np.int64)
    numbers[:at], indices[:at] = keys >> shift, keys & (1 << shift) - 1
    values = np.empty(entries.size) if entries.has_values else None
    for part in _checked(entries._replace(parts=rest), total, at):
        own = slice(at, at := at + len(part[0]))
        numbers[own], indices[own] = part[:2]
        if values is not None:
            values[own] = part[2]
    return rows.grouped(numbers, indices, values, total)


@kernel
def _pack(numbers: StridedInts, indices: StridedInts, total: int, shift: int, out: OutBytes, width: int) -> int:
    """Returns whether all rows exist and all indices fit below bit `shift`."""
    wrong = 0
    for i in range(min(len(numbers), len(out) // width)):
        row, index = numbers[i], indices[i]
        wrong |= ((row | (total - 1 - row)) >> 63) | (index >> shift)
        if width == 4:
            store32(out, 4 * i, (row << shift) | index)
        else:
            store64(out, 8 * i, (row << shift) | index)
    return int(wrong == 0)


def _spill(entries: Entries, total: int, step: int, scratch: Scratch) -> list[Path]:
    paths = [scratch() for _ in range(0, total, step)]
    for numbers, indices, values in _checked(entries, total):
        places = numbers // step
        own = np.empty(len(numbers), _ENTRY)
        own["row"], own["index"], own["value"] = numbers - places * step, indices, 1 if values is None else values
        order = np.argsort(places.astype(np.min_scalar_type(len(paths))), kind="stable")
        own, places = own[order], places[order]
        for start, stop in itertools.pairwise([0, *(np.flatnonzero(np.diff(places)) + 1), len(own)]):
            with paths[places[start]].open("ab") as file:
                file.write(own[start:stop].data)
    return paths
