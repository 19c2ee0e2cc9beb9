"""Applies a loader's views to records that are in memory, and refuses values that do not fit the model's shapes."""

import itertools
import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.features.statistics import Statistics
from shardsmith.options import wording
from shardsmith.reader import Buckets, Fill, OneHot, Padded, Windows
from shardsmith.reader.batch_spec import BatchSpec, default_view
from shardsmith.reader.views.numbers import NumberView
from shardsmith.records import arrays
from shardsmith.store.manifest import FrozenScaling, Manifest, Split
from shardsmith.tools.prediction.records import NewRecords, bad_value
from shardsmith.tools.prediction.samples import MemorySamples, lengths_of
from shardsmith.tools.prediction.snapshot import Snapshot

Features = dict[str, Any]

_ANY_LENGTH = Statistics(present=1, max_length=1 << 31)


class RecordViewer:
    """Turns stored values into the arrays that the loader delivers outside training. Threads may share one viewer."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.features = snapshot.features
        chosen = {name: saved.view() for name, saved in snapshot.views.items()}
        self.views = {feature.name: chosen.get(feature.name) or default_view(feature) for feature in self.features}
        self.spec = BatchSpec(_manifest(snapshot), "new", [f.name for f in self.features], chosen, training=False)
        shapes = {field.name: field.shape for field in self.spec.fields}
        self._limited = [
            (feature, shapes[feature.name][0])
            for feature in self.features
            if shapes[feature.name] and not feature.fixed_bytes
        ]
        self._warned: set[str] = set()

    def check(self, records: NewRecords) -> None:
        """Raises an error for a value that does not fit the shapes, which were chosen for the dataset's values."""
        for feature, size in self._limited:
            view, column = self.views[feature.name], records.columns[feature.name]
            if isinstance(view, OneHot):
                _check_range(records, feature, size)
            elif isinstance(view, Padded) or (isinstance(view, Fill | NumberView) and view.length is None):
                lengths = lengths_of(lists := feature.measured(column))
                if lengths[row := int((lengths > size).argmax())] > size:
                    reason = f"has {lengths[row]:,} items, and the model takes at most {size:,}"
                    way_out = f"Shorten it, or train with a view such as reader.{type(view).__name__}(length=N)."
                    raise bad_value(records.place(row), feature.name, reason, lists[row].as_py()[:30], way_out)
            elif isinstance(view, Buckets) and not (view.lengths or view.keep):
                longest = lengths_of(column).max()
                if longest > size and feature.name not in self._warned:
                    self._warned.add(feature.name)
                    logging.getLogger("shardsmith").warning(
                        "A sequence of %s has %s. It is cropped to %s, the longest in the dataset.",
                        *(wording.quote(feature.name), wording.count(int(longest), feature.length_unit), f"{size:,}"),
                    )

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
        samples = MemorySamples(rows * self.spec.repeats + parts, bounds, map, records, rows, self.features)
        values = self.spec.to_numpy(self.spec.apply_views([samples.columns(f) for f in self.features], samples))
        for start, stop in itertools.pairwise(bounds.tolist()):
            yield {field.name: array[start:stop] for field, array in zip(self.spec.fields, values, strict=True)}


def _manifest(snapshot: Snapshot) -> Manifest:
    """Returns as much of a manifest as views use. The split "new" stands for the input, of which nothing is known."""
    unknown = {name: Statistics(present=1) for name in snapshot.statistics}
    # A new sequence can have more windows than any in the dataset.
    unknown |= {name: _ANY_LENGTH for name, view in snapshot.views.items() if view.type == Windows.__name__}
    splits = {
        name: Split.model_construct(records=1, labelled=False, shards=(), statistics=statistics)
        for name, statistics in (("seen", snapshot.statistics), ("new", unknown))
    }
    fields: dict[str, Any] = {"features": snapshot.features, "recipe": {}, "splits": splits}
    return Manifest.model_construct(**fields, frozen_scaling=(FrozenScaling(moments=snapshot.scaling),))


def _check_range(records: NewRecords, feature: Feature, depth: int) -> None:
    column = records.columns[feature.name]
    items = column.flatten() if feature.is_list else column
    values = arrays.values(items, np.uint64)  # in which a negative number is a very large one
    if (is_outside := (values >= depth) & arrays.present(items)).any():
        item = int(is_outside.argmax())
        row = int(np.cumsum(lengths_of(column)).searchsorted(item, "right")) if feature.is_list else item
        reason = f"is one-hot encoded, and expects a value from 0 to {depth - 1:,}"
        raise bad_value(records.place(row), feature.name, reason, items[item].as_py())
