"""Presents records that are in memory to the views, in the way that a loader presents those of a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.kernels.spans import Spans
from shardsmith.layouts.index import Segments
from shardsmith.prediction.records import NewRecords, bad_value
from shardsmith.reader.views.samples import BlockStore, JobMap, ViewSamples
from shardsmith.records import wire
from shardsmith.records.decode import Column

_NONE = np.zeros(0, np.int64)


@dataclass(frozen=True)
class MemorySamples(ViewSamples):
    """The samples of some new records. Each record counts as one block."""

    places: NDArray[np.int64]
    bounds: NDArray[np.int64]
    map: JobMap
    records: NewRecords
    rows: NDArray[np.int64]  # the record of each sample
    features: Sequence[Feature]

    @property
    def store(self) -> BlockStore:
        return _MemoryStore(self.records, self.features)

    @property
    def blocks(self) -> NDArray[np.int64]:
        return self.rows

    def draws(self, feature: str, count: int) -> NDArray[np.int64]:
        return np.zeros((count, len(self)), np.int64)  # nothing is random outside training

    def columns(self, feature: Feature) -> list[Column]:
        """Returns what a layout would decode for these samples, if it had stored the records."""
        stored, rows = self.records.columns[feature.name], self.rows
        if feature.is_always_long:  # the view reads the frames from `store`
            return []
        if feature.is_sequence:  # the samples of a record share its tokens
            whole = decoded(feature.keys[0], feature.to_wire(stored))
            return [Column(whole.present[rows], whole.items[rows])]
        stored = stored if len(rows) == len(stored) else stored.take(arrays.from_ints(rows))
        return [decoded(key, each) for key, each in zip(feature.keys, feature.to_columns(stored), strict=True)]


class _MemoryStore:
    """A `BlockStore` in which each frame is a segment. Sequences are always whole, so they have no segments."""

    def __init__(self, records: NewRecords, features: Sequence[Feature]) -> None:
        self._records, self._frames, self.segments = records, dict[str, pa.Array](), dict[str, Segments]()
        for feature in (feature for feature in features if feature.is_always_long or feature.is_sequence):
            bounds = np.zeros(len(records) + 1, np.int64)
            if feature.is_always_long:
                column = records.columns[feature.name]
                bounds, self._frames[feature.name] = arrays.offsets(column).astype(np.int64), column.flatten()
            self.segments[feature.name] = Segments(
                bounds - bounds[0], _NONE, _NONE.astype(np.int32), _NONE.astype(np.uint32)
            )

    def read_segments(self, name: str, numbers: NDArray[np.int64]) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        parts = [np.frombuffer(self._frames[name][number].as_buffer(), np.uint8) for number in numbers.tolist()]
        return np.concatenate(parts), np.cumsum([0, *map(len, parts)])

    def damaged(self, block: int, record: int, problem: str) -> Exception:
        return bad_value(self._records.place(block), None, f"it {problem}", None)


def decoded(key: wire.Key, column: pa.Array) -> Column:
    """Returns what a layout would decode, if it had stored this column."""
    present, bounds = arrays.present(column), None
    if key.many:
        bounds, column = arrays.bounds_of(np.diff(arrays.offsets(column)) * present), column.flatten()
    if key.kind == wire.BYTES:
        return Column(present, Spans.of(column), bounds)
    values = arrays.values(column, np.int64 if key.kind == wire.INT else np.float32).copy()
    if column.null_count:
        values[~present] = 0
    return Column(present, values, bounds)
