"""Assigns rows to the folds of a cross-validation. All parts of a mix are assigned at once, so that they agree."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels.jit import Ints, OutInts, inline, kernel
from shardsmith.messages import wording
from shardsmith.options.columns import clean
from shardsmith.options.errors import OptionError
from shardsmith.reader.selection import classes, keys, rowset, stratifying, subsets
from shardsmith.reader.selection.classes import RowClasses
from shardsmith.reader.selection.keys import By, RowKey
from shardsmith.reader.selection.rowset import RowSet
from shardsmith.reader.selection.scanning import SelectedSplits, SourceKey
from shardsmith.store import split_key

MAX_FOLDS = 1 << 14

SourceRows = Sequence[tuple[SelectedSplits, RowSet]]


@dataclass(frozen=True)
class FoldDraw:
    """How rows were divided into folds. Each `level` has a hash of its own, and stratified folds have none."""

    count: int
    seed: int
    level: int | None


@dataclass(frozen=True)
class Fold:
    """The rows that one fold holds out, by the key of their source."""

    held_out: Mapping[SourceKey, RowSet]
    draw: FoldDraw


@dataclass(frozen=True)
class FoldRequest:
    """The arguments of `folds`, and what the selection adds to them."""

    count: int
    by: By
    stratify: bool | str
    seed: int
    groupings: Sequence[Sequence[str]]  # the features that the selection, or a part of it, is grouped by
    outer: Sequence[FoldDraw]  # those of the folds that it is a part of

    def draw(self) -> FoldDraw:
        """Uses a new hash if an outer fold's count shares a factor with this one, which would leave folds empty."""
        if self.stratify:
            return FoldDraw(self.count, self.seed, None)
        taken = {each.level for each in self.outer if each.seed == self.seed and math.gcd(each.count, self.count) > 1}
        return FoldDraw(self.count, self.seed, next(level for level in itertools.count() if level not in taken))


def assign(row_sets: SourceRows, request: FoldRequest) -> list[Fold]:
    parts = _by_source(row_sets)
    key, groupings = _keys(parts, request)
    labels = None
    if groupings or request.stratify or _series_columns(parts):
        labels = _connected(_hashes(parts, key), [_hashes(parts, each) for each in groupings])
        _require_whole_series(parts, labels)
    if labels is not None and request.stratify:
        words = _stratified(parts, labels, request)
    else:
        words = _by_hash(parts, key, labels, request)
    held_out = [{s.key: RowSet(own) for (s, _), own in zip(parts, each, strict=True)} for each in words]
    sizes = [sum(map(len, each.values())) for each in held_out]
    if not all(sizes):
        raise OptionError(
            "folds",
            f"one of the {request.count:,} folds is empty, because there are too few groups to assign by hash. "
            f"Use stratify=True, fewer folds or another seed.{_default_key_hint(parts, request)}",
        )
    if not groupings:
        subsets.require_sizes(key, sizes, sum(sizes) / request.count, "folds")
    return [Fold(each, request.draw()) for each in held_out]


def _by_source(row_sets: SourceRows) -> SourceRows:
    merged: dict[SourceKey, tuple[SelectedSplits, RowSet]] = {}
    for source, rows in row_sets:
        merged[source.key] = source, (merged[source.key][1].union(rows) if source.key in merged else rows)
    return list(merged.values())


def _keys(parts: SourceRows, request: FoldRequest) -> tuple[RowKey, list[RowKey]]:
    """Returns the key whose rows stay together, and the keys of the groups that it alone would not keep whole."""
    sources = [source for source, _ in parts]
    key = keys.of_splits(sources) if request.by is None else keys.named(sources, request.by)
    if key:
        for source, rows in parts:
            key.require_known(source, rows, "folds")
    if request.by is not None:
        assert key
        return key, []
    key = key or keys.whole_row(sources, is_stable=not (request.stratify or request.groupings))
    groupings = [keys.named(sources, names) for names in request.groupings]
    if len(groupings) == 1 and groupings[0].names <= key.names:
        return groupings[0], []
    return key, groupings


def _hashes(parts: SourceRows, key: RowKey) -> NDArray[np.int64]:
    return np.concatenate([key.all_hashes(source, rows, "folds") for source, rows in parts])


def _connected(hashes: NDArray[np.int64], groupings: Sequence[NDArray[np.int64]]) -> NDArray[np.int64]:
    """Returns a hash for each row, which is equal for rows that a chain of shared keys and groups connects."""
    if not groupings:
        return hashes
    if len(groupings) == 1 and _is_within(hashes, groupings[0]):
        return groupings[0]
    values, codes = np.unique(hashes, return_inverse=True)
    parents = np.arange(len(values))
    for groups in groupings:
        _unite(codes, _of_first(groups, codes), parents)
    connected: NDArray[np.int64] = values[parents[codes]]
    return connected


def _of_first(groups: NDArray[np.int64], values: NDArray[np.int64]) -> NDArray[np.int64]:
    """Returns for each row the value of the first row in its group."""
    _, firsts, places = np.unique(groups, return_index=True, return_inverse=True)
    return values[firsts[places]]


def _is_within(inner: NDArray[np.int64], outer: NDArray[np.int64]) -> bool:
    """Whether rows that are equal in `inner` are equal in `outer`."""
    return np.array_equal(_of_first(inner, outer), outer)


@kernel
def _unite(first: Ints, second: Ints, parents: OutInts) -> None:
    """Merges the sets of each pair of numbers. Afterwards the parent of a number is the lowest one in its set."""
    for i in range(len(first)):
        a, b = _root(parents, first[i]), _root(parents, second[i])
        parents[max(a, b)] = min(a, b)
    for i in range(len(parents)):
        parents[i] = parents[parents[i]]


@inline
def _root(parents: OutInts, number: int) -> int:
    while parents[number] != number:
        parents[number] = parents[parents[number]]
        number = parents[number]
    return number


def _series_columns(parts: SourceRows) -> set[str | None]:
    """Returns the --series column of each dataset with lags, or None for one that is a single series."""
    found = set[str | None]()
    for source, _ in parts:
        options = source.manifest.recipe["sources"]
        if any(each.get("lags") for each in options):
            found.add(next((clean(each["series"]) for each in options if each.get("series")), None))
    return found


def _require_whole_series(parts: SourceRows, labels: NDArray[np.int64]) -> None:
    sources = [source for source, _ in parts]
    for name in _series_columns(parts):
        is_stored = any(feature.name == name for feature in sources[0].manifest.features)
        if is_stored and _is_within(_hashes(parts, keys.named(sources, name)), labels):
            continue
        by_series = f"Keep each series whole with by={name!r}, or hold" if is_stored else "Hold"
        raise OptionError(
            "folds",
            "the dataset has lags, so folds that cut through a series would put validation labels among the "
            f"training inputs. {by_series} out later times with where().",
        )


def _by_hash(
    parts: SourceRows, key: RowKey, labels: NDArray[np.int64] | None, request: FoldRequest
) -> list[list[NDArray[np.int64]]]:
    """Returns the words of a row set for each fold and source. Without `labels`, the memory stays bounded."""
    count, level, seen = request.count, request.draw().level, np.zeros(0, np.int64)
    words = [[rowset.no_rows(source.size) for source, _ in parts] for _ in range(count)]
    batches: Sequence[Iterable[tuple[NDArray[np.int64], NDArray[np.int64]]]]
    if labels is None:
        batches = [key.hashes(source, rows, "folds") for source, rows in parts]
    else:
        batches = [[pair] for pair in _with_numbers(parts, labels)]
    for part, own in enumerate(batches):
        for numbers, found in own:
            seen = seen if len(seen) >= count else np.union1d(seen, found)
            places = keys.draws(found, f"folds {level}" if level else "folds", request.seed) % count
            for place in range(count):
                rowset.add_rows(words[place][part], numbers[places == place])
    _require_groups(len(seen), parts, request)
    return words


def _stratified(parts: SourceRows, labels: NDArray[np.int64], request: FoldRequest) -> list[list[NDArray[np.int64]]]:
    name = request.stratify if isinstance(request.stratify, str) else None
    numbering: dict[object, int] = {}
    codes, numbers, offset = [], [], 0
    for source, rows in parts:
        found = RowClasses(source, rows, classes.class_feature(source, name, "stratify"), "stratify")
        shared = np.array([numbering.setdefault(value, len(numbering)) for value in found.values])
        row_numbers = rows.numbers()
        codes.append(shared[found.of(row_numbers)])
        numbers.append(row_numbers + offset)
        offset += source.size
    group_count = 1 + int(np.count_nonzero(np.diff(np.sort(labels))))
    _require_groups(group_count, parts, request)
    if group_count == len(labels) and request.by is None and not request.groupings:
        places = stratifying.of_rows(np.concatenate(codes), np.concatenate(numbers), request.count, request.seed)
    else:
        places = stratifying.of_groups(np.concatenate(codes), keys.group_numbers(labels), request.count, request.seed)
    by_source = list(zip(parts, _with_numbers(parts, places), strict=True))
    return [
        [rowset.some_rows(source.size, rows[own == place]).words for (source, _), (rows, own) in by_source]
        for place in range(request.count)
    ]


def _with_numbers(parts: SourceRows, values: NDArray[np.int64]) -> list[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """Divides a value for each row among the sources, and pairs them with the numbers of the rows."""
    by_source = np.split(values, np.cumsum([len(rows) for _, rows in parts])[:-1])
    return [(rows.numbers(), own) for (_, rows), own in zip(parts, by_source, strict=True)]


def _require_groups(groups: int, parts: SourceRows, request: FoldRequest) -> None:
    if groups < request.count:
        is_by_row = request.by is None and groups == sum(len(rows) for _, rows in parts)
        noun, hint = ("row", "") if is_by_row else ("group", _default_key_hint(parts, request))
        raise OptionError(
            "folds",
            f"{request.count:,} folds need at least as many {noun}s, but the selection has "
            f"{wording.count(groups, noun)}. Use fewer folds.{hint}",
        )


def _default_key_hint(parts: SourceRows, request: FoldRequest) -> str:
    if request.by is not None:
        return ""
    key = split_key.describe(split_key.of(parts[0][0].manifest))
    groups = ", and so do those of one group" if request.groupings else ""
    return f" Rows with the same split key, which is {key}, stay together{groups}. To choose another key, pass by=."
