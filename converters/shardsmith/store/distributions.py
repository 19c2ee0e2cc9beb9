"""The distribution of a feature's values, from which `Quantiles` takes the boundaries for any number of buckets."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.store import parquet
from shardsmith.store.blocks import Blocks
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import FrozenScaling, Manifest, Shard

Doubles = NDArray[np.float64]

_RUN = 1 << 16
_READ_BYTES = 8 << 20
_PASS_VALUES = 1 << 24  # that the sketches of one pass over the shards may hold


@dataclass(frozen=True)
class Distribution:
    """Distinct values in rising order, and how many values each stands for."""

    values: Doubles
    counts: Doubles

    def boundaries(self, buckets: int) -> tuple[float, ...]:
        """Returns the `buckets - 1` boundaries that put each distinct value in the bucket of its middle rank."""
        values, counts = self.values, self.counts
        middles = np.cumsum(counts) - counts / 2
        halfway = values[:-1] / 2 + values[1:] / 2
        top = float(values[-1])
        above = min(top + max(abs(top) * 2.0**-20, 2.0**-100), np.finfo(np.float64).max)
        starts = np.concatenate([values[:1], np.where(halfway > values[:-1], halfway, values[1:]), [above]])
        return tuple(starts[(middles * buckets).searchsorted(np.arange(1, buckets) * counts.sum())].tolist())


class QuantileSketch:
    """Summarizes any number of values. The result depends on their order, but not on how they are cut into parts.

    It is exact below `2 * run` values. Beyond that, each doubling of their number takes the memory of `run` more
    values, and can add `1 / (2 * run)` to the error of a rank.
    """

    def __init__(self, run: int = _RUN) -> None:
        self._run, self._newest, self._filled = run, np.empty(2 * run), 0
        self._levels: dict[int, Doubles] = {}  # a value of level i stands for 2^i values
        self._halvings: dict[int, int] = {}

    def add(self, values: Doubles) -> None:
        while len(values):
            taken = min(len(values), len(self._newest) - self._filled)
            self._newest[self._filled : self._filled + taken] = values[:taken]
            self._filled, values = self._filled + taken, values[taken:]
            if self._filled == len(self._newest):
                self._halve(self._newest, 1)
                self._filled = 0

    def _halve(self, values: Doubles, level: int) -> None:
        """Keeps every other value in order of size: the odd and the even ones in turn, so that the errors cancel."""
        self._halvings[level] = turn = self._halvings.get(level, 0) + 1
        kept = np.sort(values)[turn % 2 :: 2].copy()
        if level in self._levels:
            self._halve(np.concatenate([self._levels.pop(level), kept]), level + 1)
        else:
            self._levels[level] = kept

    def distribution(self) -> Distribution:
        parts = {0: self._newest[: self._filled], **self._levels}
        values, places = np.unique(np.concatenate(list(parts.values())) + 0.0, return_inverse=True)  # -0.0 becomes 0.0
        weights = np.concatenate([np.full(len(part), 2.0**level) for level, part in parts.items()])
        return Distribution(values, np.bincount(places, weights).astype(np.float64))


def measure(
    folder: DatasetFolder, manifest: Manifest, scaling: FrozenScaling, features: Sequence[Feature]
) -> Iterator[dict[str, Distribution]]:
    """Reads the shards of a scaling, and yields the distributions of as many features at a time as fit into memory."""
    blocks, statistics = Blocks(folder, manifest.shards_of(scaling)), manifest.splits["train"].statistics
    held = np.cumsum([min(statistics[feature.name].finite or 0, 8 * _RUN) for feature in features])
    for _, places in itertools.groupby(range(len(features)), lambda place: held[place] // _PASS_VALUES):
        own = [features[place] for place in places]
        sketches = {feature.name: QuantileSketch() for feature in own}
        for name, values in _finite_values(blocks, manifest, own):
            sketches[name].add(values)
        if scaling.distributions:
            for name, rest in from_parquet(folder.read(scaling.distributions), list(sketches)).items():
                sketches[name].add(rest.values)
        yield {name: sketch.distribution() for name, sketch in sketches.items()}


def copy(
    folder: DatasetFolder, manifest: Manifest, shards: Sequence[Shard], features: Sequence[Feature]
) -> dict[str, Distribution]:
    """Returns all values in their stored order, with which `measure` can go on as if it had read these shards."""
    parts: dict[str, list[Doubles]] = {feature.name: [] for feature in features}
    for name, values in _finite_values(Blocks(folder, shards), manifest, features):
        parts[name].append(values)
    return {name: Distribution(np.concatenate(own), np.ones(0)) for name, own in parts.items()}


def _finite_values(blocks: Blocks, manifest: Manifest, features: Sequence[Feature]) -> Iterator[tuple[str, Doubles]]:
    layout = manifest.decoder(features)
    for columns in blocks.map_runs(lambda run: blocks.fetch(run, layout).stored(), np.arange(len(blocks)), _READ_BYTES):
        for feature, column in zip(features, columns, strict=True):
            values = feature.flat_numbers(column).astype(np.float64)
            yield feature.name, values[np.isfinite(values)]


def to_parquet(distributions: Mapping[str, Distribution]) -> bytes:
    """Returns a file with one row, which has two lists for each feature: `NAME/values` and `NAME/counts`."""
    columns = {}
    for name, each in distributions.items():
        for part, numbers in (("values", each.values), ("counts", each.counts)):
            offsets = arrays.from_values(pa.int32(), np.array([0, len(numbers)], np.int32))
            columns[f"{name}/{part}"] = pa.ListArray.from_arrays(offsets, arrays.from_values(pa.float64(), numbers))
    return parquet.to_bytes(columns)


def from_parquet(data: bytes, names: Sequence[str]) -> dict[str, Distribution]:
    table = parquet.from_bytes(data)

    def numbers(column: str) -> Doubles:
        return arrays.values(table.column(column).combine_chunks().values, np.float64)

    return {name: Distribution(numbers(f"{name}/values"), numbers(f"{name}/counts")) for name in names}
