"""Applies a loader's views to records that are in memory."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsmith.features.statistics import Statistics
from shardsmith.prediction import limits
from shardsmith.prediction.held_samples import MemorySamples, lengths_of
from shardsmith.prediction.records import NewRecords
from shardsmith.prediction.snapshot import Snapshot
from shardsmith.reader import Buckets, Fill, OneHot, Padded, Windows
from shardsmith.reader.batch_spec import BatchSpec, default_view
from shardsmith.reader.views.numbers import NumberView
from shardsmith.store.manifest import FrozenScaling, Manifest, Split

Features = dict[str, Any]

_ANY_LENGTH = Statistics(present=1, max_length=1 << 31)


class RecordViewer:
    """Turns stored values into the arrays that the loader delivers outside training. Threads may share one viewer."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.features, self._snapshot = snapshot.features, snapshot
        self._chosen = chosen = {name: saved.view() for name, saved in snapshot.views.items()}
        self.views = {feature.name: chosen.get(feature.name) or default_view(feature) for feature in self.features}
        self.spec = self._spec({})
        # The models of format 1 have inputs of a fixed length, to which a sequence is cropped.
        self._is_fixed, fields = snapshot.format_version == 1, {field.name: field for field in self.spec.fields}
        shaped = [(f, fields[f.name]) for f in self.features if fields[f.name].shape and not f.fixed_bytes]
        self._growing = [(f, field.shape[0]) for f, field in shaped if field.can_grow and not self._is_fixed]
        self._limited = [(f, field.shape[0]) for f, field in shaped if self._is_fixed or not field.can_grow]
        self._unfilled = [(gaps, bound) for gaps, bound in self.spec.unfilled if gaps.feature.name in snapshot.unfilled]

    def _spec(self, longest: Mapping[str, int]) -> BatchSpec:
        names = [feature.name for feature in self.features]
        return BatchSpec(_manifest(self._snapshot, longest), "new", names, self._chosen, training=False)

    def check(self, records: NewRecords) -> None:
        """Raises an error for a value that does not fit the model's shapes, or whose gaps nothing fills."""
        for feature, size in self._limited:
            view = self.views[feature.name]
            if isinstance(view, OneHot):
                limits.require_range(records, feature, size)
            elif isinstance(view, Padded) or (isinstance(view, Fill | NumberView) and view.length is None):
                limits.require_length(records, feature, size, f"{type(view).__name__}(length=N)")
            elif isinstance(view, Buckets) and not (view.lengths or view.keep or self._is_fixed):
                limits.require_length(records, feature, size, "Window(N)")
        for gaps, bound in self._unfilled:
            limits.require_filled(records, gaps, bound)

    def samples(self, records: NewRecords) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Returns the record of each sample, and its number among the samples that the views make of that record."""
        if not (windows := self.spec.windows):
            return np.divmod(np.arange(len(records) * self.spec.repeats), self.spec.repeats)
        counts = windows.counts(lengths_of(records.columns[windows.fields[0].name]))
        rows = np.arange(len(records)).repeat(counts)
        return rows, np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]

    def batch(self, records: NewRecords) -> Features:
        rows, parts = self.samples(records)
        [features] = self.batches(records, rows, parts, np.array([0, len(rows)]), map)
        return features

    def batches(
        self,
        records: NewRecords,
        rows: NDArray[np.int64],
        parts: NDArray[np.int64],
        bounds: NDArray[np.int64],
        map: Callable[..., Any],
    ) -> Iterator[Features]:
        """Yields one batch for each two neighbouring `bounds`. `rows` and `parts` are a slice of `samples`."""
        records, rows = records[rows[0] : rows[-1] + 1], rows - rows[0]
        longer, spans = self._longer(records), list(itertools.pairwise(bounds.tolist()))
        if longer and len(spans) > 1:  # only the batches that hold a longer value get another shape
            for start, stop in spans:
                yield from self.batches(records, rows[start:stop], parts[start:stop], np.array([0, stop - start]), map)
            return
        spec = self._spec(longer) if longer else self.spec
        if longer:
            limits.require_room(records, spec, longer, len(rows))
        samples = MemorySamples(rows * spec.repeats + parts, bounds, map, records, rows, self.features)
        values = spec.to_numpy(spec.apply_views([samples.columns(f) for f in self.features], samples))
        for start, stop in spans:
            yield {field.name: array[start:stop] for field, array in zip(spec.fields, values, strict=True)}

    def _longer(self, records: NewRecords) -> dict[str, int]:
        """Returns the longest length of each feature that has a longer value here than anywhere in the dataset."""
        found = (
            (f.name, int(lengths_of(f.measured(records.columns[f.name])).max()), size) for f, size in self._growing
        )
        return {name: longest for name, longest, size in found if longest > size}


def _manifest(snapshot: Snapshot, longest: Mapping[str, int]) -> Manifest:
    """Returns as much of a manifest as views use. The split "new" stands for the input, with its `longest` values."""
    unknown = {name: Statistics(present=1, max_length=longest.get(name)) for name in snapshot.statistics}
    # A new sequence can have more windows than any in the dataset.
    unknown |= {name: _ANY_LENGTH for name, view in snapshot.views.items() if view.type == Windows.__name__}
    splits = {
        name: Split.model_construct(records=1, labelled=False, shards=(), statistics=statistics)
        for name, statistics in (("seen", snapshot.statistics), ("new", unknown))
    }
    fields: dict[str, Any] = {"features": snapshot.features, "vocabularies": {}, "recipe": {}, "splits": splits}
    return Manifest.model_construct(**fields, frozen_scaling=(FrozenScaling(moments=snapshot.scaling),))
