"""What a task has seen of the key of a split by time, so that a later run need not read its rows to move a start."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.store.manifest import Stored
from shardsmith.transforms import split_rules
from shardsmith.transforms.split_rules import Number, Position

Cluster = tuple[Number, Number, int]  # the lowest key, the highest key and the number of rows

_MAX_CLUSTERS = 24
_MAX_TEXTS = 1000  # distinct ones in a batch, which are ordered in Python


class TimeRanges(Stored):
    """The keys of the rows that `--split-from` or `--split-last` has assigned."""

    rows: int = 0
    # By split, the earliest first: the last key before its start, and the first key at or after it.
    around: dict[str, tuple[Position | None, Position | None]] = {}  # noqa: RUF012
    clusters: tuple[Cluster, ...] = ()  # only for `--split-last`: the keys, divided at their largest gaps
    rising: tuple[Number, Number] | None = None  # the first and the last key, if the rows are sorted by it

    @classmethod
    def of(cls, keys: pa.Array, starts: Mapping[str, Position], *, with_clusters: bool) -> Self:
        if not len(keys):
            return cls()
        if pa.types.is_string(keys.type):
            if len(texts := keys.unique()) > _MAX_TEXTS:
                return cls.unknown(starts)
            found = [split_rules.text_position(text) for text in texts.to_pylist()]
            around = {
                name: (
                    max((p for p in found if p < at), default=None),
                    min((p for p in found if p >= at), default=None),
                )
                for name, at in starts.items()
            }
            return cls(rows=len(keys), around=around)
        values = split_rules.numbers_of(keys)
        values = np.nan_to_num(values) if values.dtype.kind == "f" else values  # JSON has no infinity
        around = {name: _neighbours(values, at) for name, (at,) in starts.items()}
        rising = (values[0].item(), values[-1].item()) if (values[:-1] <= values[1:]).all() else None
        return cls(rows=len(keys), around=around, clusters=_clusters(values) if with_clusters else (), rising=rising)

    @classmethod
    def unknown(cls, starts: Mapping[str, Position]) -> Self:
        """Stands for rows that any later start may cross."""
        return cls(rows=1, around={name: (None, start) for name, start in starts.items()})

    def merge(self, other: "TimeRanges") -> "TimeRanges":
        if not (self.rows and other.rows):
            return self if self.rows else other
        around = {}
        for name, own in self.around.items():
            before, after = (list(filter(None, pair)) for pair in zip(own, other.around[name], strict=True))
            around[name] = max(before, default=None), min(after, default=None)
        clusters = _fewer(joined([*self.clusters, *other.clusters]))
        first, second = self.rising, other.rising
        rising = (first[0], second[1]) if first and second and first[1] <= second[0] else None
        return TimeRanges(rows=self.rows + other.rows, around=around, clusters=clusters, rising=rising)

    def is_crossed_by(self, starts: Mapping[str, Position]) -> bool:
        """Whether these starts, the earliest first, may give any of the rows another split."""
        if not self.rows:
            return False
        return list(starts) != list(self.around) or any(
            (before is not None and before >= starts[name]) or (after is not None and after < starts[name])
            for name, (before, after) in self.around.items()
        )

    @property
    def is_held_out(self) -> bool:
        """Whether any row is at or after a start, so that a later start would move it."""
        return any(after for _, after in self.around.values())


def _neighbours(values: NDArray[Any], start: Number) -> tuple[Position | None, Position | None]:
    is_before = values < start
    if is_before.all() or not is_before.any():  # as in most batches, which then need no copies
        return ((values.max().item(),), None) if is_before[0] else (None, (values.min().item(),))
    return (values[is_before].max().item(),), (values[~is_before].min().item(),)


def _clusters(values: NDArray[Any]) -> tuple[Cluster, ...]:
    values = np.sort(values)
    gaps = np.subtract(values[1:], values[:-1], dtype=np.float64)
    cuts = np.flatnonzero(gaps)
    if len(cuts) >= _MAX_CLUSTERS:
        cuts = np.sort(cuts[np.argpartition(gaps[cuts], 1 - _MAX_CLUSTERS)[1 - _MAX_CLUSTERS :]])
    firsts, lasts = np.append(0, cuts + 1), np.append(cuts, len(values) - 1)
    return tuple(zip(values[firsts].tolist(), values[lasts].tolist(), (lasts - firsts + 1).tolist(), strict=True))


def joined(clusters: Iterable[Cluster], max_gap: float = 0) -> list[Cluster]:
    """Sorts clusters, and joins those that overlap or are at most `max_gap` apart."""
    found: list[Cluster] = []
    for low, high, rows in sorted(clusters):
        if found and low - found[-1][1] <= max_gap:
            found[-1] = found[-1][0], max(found[-1][1], high), found[-1][2] + rows
        else:
            found.append((low, high, rows))
    return found


def gaps_between(clusters: list[Cluster]) -> list[Number]:
    return [later[0] - earlier[1] for earlier, later in itertools.pairwise(clusters)]


def _fewer(clusters: list[Cluster]) -> tuple[Cluster, ...]:
    """Closes the smallest gaps. Among equal ones it closes the earliest, since the latest keys matter most."""
    gaps = gaps_between(clusters)
    kept = sorted(sorted(range(len(gaps)), key=gaps.__getitem__)[1 - _MAX_CLUSTERS :])
    bounds = [0, *(place + 1 for place in kept), len(clusters)]
    runs = (clusters[first:end] for first, end in itertools.pairwise(bounds) if first < end)
    return tuple((run[0][0], run[-1][1], sum(rows for _, _, rows in run)) for run in runs)
