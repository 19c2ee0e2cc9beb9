"""`--split-last`: finds the latest time of the data, which a few absurd times must not decide, and counts back."""

import math
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardsmith.messages import wording
from shardsmith.options import periods
from shardsmith.options.errors import UsageError
from shardsmith.options.notes import Doubt, Note
from shardsmith.transforms import split_rules, time_ranges
from shardsmith.transforms.split_rules import Number
from shardsmith.transforms.time_ranges import Cluster

# Rows stand apart if the gap before them exceeds the period, and this many of the usual gaps.
_APART_GAPS = 5
_STRAY_SHARE = 0.02  # of the rows of one period. No more rows than this, standing apart, are taken for mistakes.
_JUMP_PERIODS = 100  # More rows are doubted after a gap that exceeds this, and the span of all earlier rows.


@dataclass(frozen=True)
class LatestPeriods:
    """The periods of `--split-last`, in the unit of the key `name`, the longest first."""

    name: str
    key_type: pa.DataType
    lengths: Mapping[str, Number]

    @classmethod
    def of(cls, name: str, key_type: pa.DataType, written: Mapping[str, str]) -> "LatestPeriods":
        is_time, subject = pa.types.is_timestamp(key_type), f"--split-last: {wording.quote(name)}"
        as_time = f"If it holds times, read them with --type {name}=timestamp, or timestamp[s] for Unix times."
        if not (is_time or pa.types.is_integer(key_type) or pa.types.is_floating(key_type)):
            raise UsageError(f"{subject} holds neither times nor numbers, so it has no periods.")
        lengths = {}
        for split, text in written.items():
            lengths[split], is_duration = periods.parse(text)
            if is_time and not is_duration:
                raise UsageError(f"{subject} holds times, so its period needs a unit, as in {split}={text}d.")
            if is_duration and not is_time:
                raise UsageError(f"{subject} holds numbers, so its period must be a number, not {text}. {as_time}")
        return cls(name, key_type, dict(sorted(lengths.items(), key=lambda pair: -pair[1])))

    def starts(self, clusters: Iterable[Cluster], earlier: Mapping[str, str]) -> tuple[dict[str, str], list[Note]]:
        """Returns the start of each split, which is never before the `earlier` one, and what to tell about them."""
        floors = {
            split: split_rules.position(self.name, self.key_type, earlier[split])[0]
            for split in self.lengths
            if split in earlier
        }
        if not (found := time_ranges.joined(clusters)):
            return {split: earlier[split] for split in floors}, []
        latest, notes = self._latest(found, max((floors[s] + self.lengths[s] for s in floors), default=-math.inf))
        starts = {}
        for split, length in self.lengths.items():
            start = found[0][0] if latest - length < found[0][0] else self._next_key(latest, length)
            starts[split] = earlier[split] if floors.get(split, -math.inf) >= start else self._text(start)
        return starts, notes

    def _latest(self, clusters: list[Cluster], published: Number) -> tuple[Number, list[Note]]:
        """Goes forward from the middle row, or from the `published` latest time, and passes over stray rows."""
        period, rows = max(self.lengths.values()), np.cumsum([count for _, _, count in clusters])
        known = int(rows.searchsorted(rows[-1] / 2)) + 1
        known = max(known, sum(low <= published for low, _, _ in clusters))
        usual_gap = statistics.median_low(time_ranges.gaps_between(clusters[:known]) or [0])
        apart = max(period, _APART_GAPS * usual_gap)
        accepted, strays, notes = clusters[:known], list[Cluster](), list[Note]()
        for low, high, count in time_ranges.joined(clusters[known:], apart):
            gap = low - (latest := accepted[-1][1])
            if gap > apart and count <= max(1, _STRAY_SHARE * _rows_after(accepted, latest - period)):
                strays.append((low, high, count))
                continue
            if gap > max(apart, _JUMP_PERIODS * period, latest - accepted[0][0]):
                notes.append(self._jump(latest, low, count))
            accepted.append((low, high, count))
        latest = accepted[-1][1]
        if strays := [each for each in strays if each[0] > latest]:
            notes.append(
                f"--split-last counts back from {self._text(latest)}. It holds out, but does not count from, "
                f"{wording.count(sum(count for _, _, count in strays), 'row')} whose {wording.quote(self.name)} is "
                f"far later than all others, from {self._text(strays[0][0])} on."
            )
        return latest, notes

    def _jump(self, latest: Number, later: Number, rows: int) -> Doubt:
        return Doubt(
            "time-jump",
            f"{wording.quote(self.name)} jumps from {self._text(latest)} to {self._text(later)} in "
            f"{wording.count(rows, 'row')}. --split-last would then hold out only those rows, and no later night "
            "could undo that.",
            "Correct their times, or leave them out.",
        )

    def _next_key(self, latest: Number, length: Number) -> Number:
        """Returns the lowest key that is less than `length` before `latest`."""
        if not pa.types.is_floating(self.key_type):
            return latest - math.ceil(length) + 1
        kind = split_rules.NUMPY_TYPES[self.key_type]
        return min(float(np.nextafter(kind(latest - length), kind(np.inf))), latest)

    def _text(self, key: Number) -> str:
        if pa.types.is_timestamp(self.key_type):
            return str(np.datetime64(int(key), "us")).removesuffix(".000000")
        return repr(key)


def _rows_after(clusters: Iterable[Cluster], start: Number) -> float:
    """Takes the rows of a cluster to be spread evenly."""
    return sum(
        rows if low > start else rows * (high - start) / (high - low) for low, high, rows in clusters if high > start
    )
