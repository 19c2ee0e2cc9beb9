"""Counts the values behind an embedding: how many are distinct, lost to a cut-off, or share a hash bucket."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.features.statistics import Statistics
from shardsmith.kernels import arrays, lexicon
from shardsmith.kernels.spans import Spans
from shardsmith.options.columns import lags_of, matches
from shardsmith.store.manifest import Manifest
from shardsmith.tools.block_sample import BlockSample
from shardsmith.tools.plan.counter import ValueCounter
from shardsmith.transforms.counting import RESERVED, UNKNOWN

MIN_COUNTS = (1, 2, 5, 10, 100)

_ROOM = 1 << 22  # distinct values that are counted exactly, over all features


@dataclass(frozen=True)
class CutOffEffect:
    entries: int
    coverage: float  # the share of all occurrences that keep an id of their own


@dataclass(frozen=True)
class HashCollisions:
    buckets: int | None  # None for text that is not hashed yet
    values: int | None  # distinct ones before hashing; None where all buckets are full, which hides it
    sharing: float | None  # the share of those that have another in their bucket
    buckets_for: dict[str, int]  # by that share


@dataclass(frozen=True)
class IdSummary:
    distinct: int
    read: float  # the share of the split that was counted
    exact: bool  # whether each distinct value of that was counted
    min_count: dict[int, CutOffEffect]
    top_k: dict[int, CutOffEffect]
    unknown: dict[str, float]  # by split
    collisions: HashCollisions | None


def groups(manifest: Manifest, features: Sequence[Feature]) -> dict[str, list[Feature]]:
    """Returns the features that hold ids or text, by a name. Those with the same ids go together."""
    found: dict[object, list[Feature]] = {}
    for feature in features:
        if feature.role != "label" and (feature.element.id_count or feature.element.is_text):
            shared = manifest.vocabularies.get(feature.name), feature.id_count
            found.setdefault(shared if feature.is_sequence else _id_space(manifest, feature), []).append(feature)
    return {"+".join(feature.name for feature in group): group for group in found.values()}


def _id_space(manifest: Manifest, feature: Feature) -> object:
    """Returns a value that is equal for a column and its lags, and for the columns of a shared vocabulary."""
    column = feature.name.removesuffix(lags_of("")) if feature.is_lags else feature.name
    shared = (own for source in manifest.recipe["sources"] for own in dict(source.get("shared_vocab", ())).values())
    is_shared = column in manifest.counted and any(matches(column, pattern) for own in shared for pattern in own)
    return manifest.vocabularies[column] if is_shared else column


def count_ids(named: dict[str, list[Feature]], sample: BlockSample) -> dict[str, IdSummary]:
    manifest = sample.data._manifest
    counters = {name: ValueCounter(min(max(_ROOM // len(named), 1 << 10), _ROOM // 4)) for name in named}
    unknown, read = dict.fromkeys(named, 0), dict.fromkeys(named, sample.share)

    def add(name: str, values: NDArray[np.integer]) -> None:
        if named[name][0].name in manifest.counted:
            unknown[name] += int(np.count_nonzero(values == UNKNOWN))
            values = values[values >= len(RESERVED)]
        counters[name].add(values)

    # Lags repeat the values of their column, so they count only in place of it.
    counting = {name: [each for each in group if not each.is_lags] or group for name, group in named.items()}
    pairs = [(name, feature) for name, group in counting.items() for feature in group]
    if short := [(name, feature) for name, feature in pairs if not feature.is_sequence]:
        for columns, _ in sample.batches([feature for _, feature in short], "Counting"):
            for name, feature in short:
                items, is_text = feature.items(columns[feature.name]), feature.element.is_text
                add(name, lexicon.hashes(Spans.of(items)) if is_text else arrays.values(items, np.int64))
    for name, feature in ((name, each) for name, each in pairs if each.is_sequence):
        read[name] = min(read[name], sample.token_share(feature))
        for ids in sample.tokens(feature):
            add(name, ids)
    return {name: _ids(manifest, group, counters[name], unknown[name], read[name]) for name, group in counting.items()}


def _ids(manifest: Manifest, group: list[Feature], counter: ValueCounter, unknown: int, read: float) -> IdSummary:
    (counts, scale), element = counter.result(), group[0].element
    distinct, total = min(round(len(counts) * scale), element.id_count or counter.total), counter.total + unknown

    def cut(kept: int) -> CutOffEffect:
        # This counts the rare values that are lost, because a sample of distinct values misses most frequent ones.
        lost = unknown + scale * int(counts[kept:].sum())
        return CutOffEffect(min(round(kept * scale), distinct), max(1 - lost / total, 0) if kept else 0)

    min_count, top_k, rates, collisions = {}, {}, {}, None
    if total and (element.is_text or group[0].name in manifest.counted):
        min_count = {least: cut(int(np.count_nonzero(counts >= least))) for least in MIN_COUNTS}
        sizes = [10**power for power in range(1, 9) if 10**power < distinct and (scale == 1 or 10**power > 100 * scale)]
        top_k = {size: CutOffEffect(size, cut(round(size / scale)).coverage) for size in sizes}
    if group[0].name in manifest.counted:
        for name, split in manifest.splits.items():
            rates[name] = functools.reduce(Statistics.merge, (split.statistics[f.name] for f in group)).unknown_rate
    if element.is_hashed and (buckets := element.id_count):
        is_full = distinct >= buckets * (1 if scale == 1 else 0.99)
        collisions = _collisions(buckets, None if is_full else _values_behind(distinct, buckets))
    elif element.is_text:
        collisions = _collisions(None, distinct)
    return IdSummary(distinct, read, scale == 1, min_count, top_k, rates, collisions)


def _values_behind(used: int, buckets: int) -> int:
    """Returns how many distinct values fill this many buckets, on average."""
    return round(math.log1p(-used / buckets) / math.log1p(-1 / buckets)) if used else 0


def _collisions(buckets: int | None, values: int | None) -> HashCollisions:
    if not values:
        return HashCollisions(buckets, values, None, {})
    sharing = -math.expm1((values - 1) * math.log1p(-1 / buckets)) if buckets else None
    needed = {f"{part:.0%}": max(math.ceil((values - 1) / -math.log1p(-part)), 1) for part in (0.1, 0.01)}
    return HashCollisions(buckets, values, sharing, needed)
