"""The key of a row, as a 64-bit hash. Samples, folds, duplicates and groups all follow from it."""

import contextlib
import functools
import itertools
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.kernels import arrays, hashing
from shardsmith.kernels.hashing import mix
from shardsmith.kernels.jit import Ints, OutInts, kernel
from shardsmith.kernels.machine import shift_right
from shardsmith.messages import wording
from shardsmith.options.errors import OptionError, UsageError
from shardsmith.reader.selection import rowset
from shardsmith.reader.selection.rowset import RowSet
from shardsmith.reader.selection.scanning import SelectedSplits
from shardsmith.store import split_key
from shardsmith.store.manifest import CONTENTS
from shardsmith.transforms.counting import UNKNOWN
from shardsmith.transforms.split import row_hashes

DRAW_BITS = 53
_PARTITION_ROWS = 1 << 21  # whose hashes are compared in memory at once
_MAX_PARTITIONS = 200  # each is an open file

By = str | Sequence[str] | None
Hashes = Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]  # the numbers of rows in order, with their hashes


@dataclass(frozen=True)
class RowKey:
    """Hashes rows. Equal keys get the same hash in all the datasets that it was made for."""

    features: tuple[Feature, ...]  # those that are read from the records
    stored: str | None = None  # the split key, if it is part of this key and its hashes are stored beside the shards
    id_limits: Mapping[str, int] = field(default_factory=dict)  # by feature, the first id that counts as unknown
    max_conflated_rows: int = 0  # for a key of the whole row, how many rows it may confuse with others

    @property
    def names(self) -> set[str]:
        return {*(feature.name for feature in self.features), *filter(None, [self.stored])}

    def hashes(self, source: SelectedSplits, rows: RowSet, title: str) -> Hashes:
        if not self.features:
            yield from _stored_hashes(source, rows)
            return
        lookup = _StoredHashLookup(source) if self.stored else None
        for numbers, values in source.scan(rows, self.features, title):
            columns = {f.name: self._limited(f, column) for f, column in zip(self.features, values, strict=True)}
            found = row_hashes(columns, len(numbers))  # which is a sum over the features
            yield numbers, found + lookup.at(numbers) if lookup else found

    def all_hashes(self, source: SelectedSplits, rows: RowSet, title: str) -> NDArray[np.int64]:
        return np.concatenate([each for _, each in self.hashes(source, rows, title)])

    def _limited(self, feature: Feature, column: pa.Array) -> pa.Array:
        limit = self.id_limits.get(feature.name)
        if limit is None or limit >= (feature.element.id_count or 0):
            return column
        ids = column.values if isinstance(column, pa.ListArray) else column
        numbers = arrays.values(ids, f"u{ids.type.byte_width}")
        known = arrays.from_values(ids.type, np.where(numbers < limit, numbers, UNKNOWN), arrays.present(ids))
        return known if ids is column else arrays.from_items(arrays.offsets(column), known, arrays.present(column))

    def require_known(self, source: SelectedSplits, rows: RowSet, option: str) -> None:
        """Refuses rows that have an unknown value, because all such values of a feature are stored alike."""
        import pyarrow.compute as pc

        with_unknown = _with_unknown(source, self.features)
        if not with_unknown:
            return
        unknown = arrays.from_ints([UNKNOWN])[0]
        for _, values in source.scan(rows, with_unknown, option):
            for feature, column in zip(with_unknown, values, strict=True):
                if pc.any(pc.equal(feature.items(column), unknown)).as_py():
                    without = f' To leave such rows out, use where(pc.field({feature.name!r}) != "[UNK]").'
                    hint = "" if pa.types.is_nested(column.type) else without
                    raise _cannot_tell(source, feature, option, "that are not in its vocabulary", hint)

    def require_unhashed(self, source: SelectedSplits, option: str) -> None:
        for feature in self.features:
            if feature.element.is_hashed:
                raise _cannot_tell(source, feature, option, "that share a hash bucket")


def named(sources: Sequence[SelectedSplits], by: By) -> RowKey:
    """Returns the key that consists of some features."""
    features, stored = sources[0].features(by, "by"), {_stored_key(source) for source in sources}
    if len(stored) > 1 or stored.isdisjoint(feature.name for feature in features):
        return RowKey(tuple(features))
    return RowKey(tuple(feature for feature in features if feature.name not in stored), next(iter(stored)))


def whole_row(sources: Sequence[SelectedSplits], *, is_stable: bool = True) -> RowKey:
    """Returns the key that tells rows apart. One that `is_stable` keeps its values when vocabularies grow."""
    recorded = [split_key.of(source.manifest) for source in sources]
    names = set.intersection(*(set(key.row) for key in recorded))
    features, limits = [each for each in sources[0].manifest.features if each.name in names], dict[str, int]()
    if is_stable:
        for name, limit in (pair for key in recorded for pair in key.id_limits.items()):
            limits[name] = min(limit, limits.get(name, limit))
    is_limited = any(limits[each.name] < (each.element.id_count or 1) for each in features if each.name in limits)
    splits = [source.manifest.splits[name] for source in sources for name in source.names]
    unknown = sum(split.statistics[each.name].unknown or 0 for split in splits for each in features)
    if not (kept := tuple(each for each in features if limits.get(each.name) != 0)):
        raise UsageError("the datasets have no feature that identifies a row in all of them. Name one with by=.")
    return RowKey(kept, None, limits, sum(split.records for split in splits) if is_limited else unknown)


def of_splits(sources: Sequence[SelectedSplits]) -> RowKey | None:
    """Returns the key that keeps together what any of the datasets does in its splits, or None for the whole row."""
    recorded = [split_key.of(source.manifest) for source in sources]
    if not (name := next((key.feature for key in recorded if key.feature), None)):
        return None
    if not all(name == key.feature or (key.feature is None and name in key.row) for key in recorded):
        described = dict.fromkeys(map(split_key.describe, recorded))
        raise OptionError(
            "folds", f"the mixed datasets have different split keys: {' and '.join(described)}. Choose one with by=."
        )
    return RowKey((), CONTENTS) if name == CONTENTS else named(sources, name)


def _stored_key(source: SelectedSplits) -> str | None:
    """Returns the split key if every shard has its hashes. All splits count, so that they are hashed alike."""
    manifest = source.manifest
    return split_key.of(manifest).feature if all(shard.key_hashes for shard in manifest.shards) else None


def _with_unknown(source: SelectedSplits, features: Sequence[Feature]) -> list[Feature]:
    splits = [source.manifest.splits[name] for name in source.names]
    counted = (feature for feature in features if feature.name in source.manifest.counted)
    return [feature for feature in counted if any(split.statistics[feature.name].unknown for split in splits)]


def _cannot_tell(source: SelectedSplits, feature: Feature, option: str, which: str, hint: str = "") -> UsageError:
    name = wording.quote(feature.name)
    if split_key.of(source.manifest).feature == feature.name and not _stored_key(source):
        remedy = "Run the conversion again with all its inputs, which stores the exact split key"
    else:
        remedy = f"Convert with {name} as --split-by, which is always exact"
    return OptionError(
        option,
        f"cannot tell apart the values of {name} {which}, because they are stored as one id. "
        f"{remedy}, or name other features in by=.{hint}",
    )


def _stored_hashes(source: SelectedSplits, rows: RowSet) -> Hashes:
    lookup = _StoredHashLookup(source)
    ranks = rows.ranks(lookup.first).tolist()
    for start, stop in itertools.pairwise(ranks):
        if start < stop:
            numbers = rows.members(np.arange(start, stop))
            yield numbers, lookup.at(numbers)


class _StoredHashLookup:
    """Finds the stored hashes of rows in ascending order, and holds those of one shard at a time."""

    def __init__(self, source: SelectedSplits) -> None:
        self.first = np.cumsum([0, *(shard.records for shard in source.shards)])
        self._of_shard = functools.lru_cache(1)(lambda place: split_key.hashes(source.folder, source.shards[place]))

    def at(self, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        bounds = numbers.searchsorted(self.first)
        places = np.flatnonzero(np.diff(bounds)).tolist()
        return np.concatenate([self._of_shard(i)[numbers[bounds[i] : bounds[i + 1]] - self.first[i]] for i in places])


def draws(values: NDArray[np.int64], purpose: str, seed: int) -> NDArray[np.int64]:
    """Returns 53 random bits for each value, which are independent of the split's and of any other purpose's."""
    _draw(values, int(hashing.digest([purpose, seed])[:15], 16), found := np.empty(len(values), np.int64))
    return found


@kernel
def _draw(values: Ints, salt: int, out: OutInts) -> None:
    for i in range(len(values)):
        out[i] = shift_right(mix(mix(values[i]) ^ salt), 64 - DRAW_BITS)


def group_numbers(hashes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Returns the group of each row. Groups are numbered in the order of their first rows."""
    _, firsts, places = np.unique(hashes, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[places]


def first_of_each(source: SelectedSplits, rows: RowSet, key: RowKey) -> RowSet:
    """Returns the first row of each key. Many rows are partitioned by their hash into temporary files."""
    words, count = rowset.no_rows(source.size), min(len(rows) // _PARTITION_ROWS + 1, _MAX_PARTITIONS)
    with contextlib.ExitStack() as stack:
        in_memory = 16 * _PARTITION_ROWS // count
        files = [stack.enter_context(tempfile.SpooledTemporaryFile(in_memory)) for _ in range(count)]
        for numbers, found in key.hashes(source, rows, "distinct"):
            places = (found % count).astype(np.uint16)
            pairs = np.column_stack([found, numbers])[np.argsort(places, kind="stable")]
            for file, own in zip(files, np.split(pairs, np.bincount(places).cumsum()), strict=False):
                file.write(own.tobytes())
        for file in files:
            file.seek(0)
            seen = np.zeros(0, np.int64)  # one key can fill a partition, so that too is read in parts
            while data := file.read(16 * _PARTITION_ROWS):
                found, numbers = np.frombuffer(data, np.int64).reshape(-1, 2).T
                before, (seen, firsts) = len(seen), np.unique(np.concatenate([seen, found]), return_index=True)
                rowset.add_rows(words, numbers[firsts[firsts >= before] - before])
            file.close()
    return RowSet(words)
