"""Applies a loader's views to records that are in memory, and refuses values that do not fit the model's inputs."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.features.statistics import Statistics
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options.errors import UsageError
from shardsmith.prediction.held_samples import MemorySamples
from shardsmith.prediction.records import NewRecords, bad_value
from shardsmith.prediction.snapshot import Snapshot
from shardsmith.reader import Buckets, Fill, Image, OneHot, Padded, Windows
from shardsmith.reader.bound_views import BoundViews, default_view
from shardsmith.reader.stacks import ColumnStack
from shardsmith.reader.views.base import BoundView, ViewContext
from shardsmith.reader.views.geometry import Framing
from shardsmith.reader.views.numbers import NumberView

Features = dict[str, Any]

_ANY_LENGTH = 1 << 31


class RecordViewer:
    """Turns stored values into the arrays that the loader delivers outside training. Threads may share one viewer."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.features, self._snapshot = snapshot.features, snapshot
        self._chosen = {name: saved.view() for name, saved in snapshot.views.items()}
        self.views = {f.name: self._chosen.get(f.name) or default_view(f) for f in self.features}
        self.spec = self._bind({})
        fields = {field.name: field for field in self.spec.fields}
        self._names = list(fields)
        self.stacks = [ColumnStack(name, [fields[each] for each in names]) for name, names in snapshot.stacks.items()]
        self._growing: list[tuple[Feature, int]] = []  # with the longest length in the dataset
        self._checks: list[Callable[[NewRecords], None]] = []
        for feature in self.features:
            self._add_limits(feature)

    def _bind(self, longest: Mapping[str, int]) -> BoundViews:
        """`longest` has the greatest new length of the features whose arrays must be longer than in the dataset."""
        contexts = [self._context(feature, longest.get(feature.name)) for feature in self.features]
        return BoundViews(contexts, self._chosen, asked=self._chosen)

    def _context(self, feature: Feature, longest: int | None = None) -> ViewContext:
        seen, moments = self._snapshot.statistics[feature.name], self._snapshot.scaling.get(feature.name, ())
        # A new sequence can have more windows than any in the dataset.
        length = _ANY_LENGTH if isinstance(self.views[feature.name], Windows) else longest
        new = Statistics(present=1, max_length=length)
        others = self._snapshot.source_schema.features
        return ViewContext(feature, "the input", new, (seen, new), tuple(moments), training=False, all_features=others)

    def _add_limits(self, feature: Feature) -> None:
        view, bound = self.views[feature.name], self.spec.bound[feature.name]
        # The models of format 1 have inputs of a fixed length, to which a sequence is cropped.
        field, is_fixed = bound.fields[0], self._snapshot.format_version == 1
        if field.shape and not feature.fixed_bytes:
            size = field.shape[0]
            if field.can_grow and not is_fixed:
                self._growing.append((feature, size))
            elif isinstance(view, OneHot):
                self._checks.append(functools.partial(_require_range, feature, size))
            elif isinstance(view, Padded) or (isinstance(view, Fill | NumberView) and view.length is None):
                cropping = f"{type(view).__name__}(length=N)"
                self._checks.append(functools.partial(_require_length, feature, size, cropping))
            elif isinstance(view, Buckets) and not (view.lengths or view.keep or is_fixed):
                self._checks.append(functools.partial(_require_length, feature, size, "Window(N)"))
        if feature.name in self._snapshot.unfilled and not bound.has_mask:
            seen = self._snapshot.statistics[feature.name]
            self._checks.append(functools.partial(_require_filled, feature, seen, bound))

    def framing(self) -> Framing:
        """Returns how the view of images places them."""
        for feature in self.features:
            if isinstance(view := self.views[feature.name], Image):
                return view._framing(self._context(feature))
        raise UsageError("boxes can be moved back only by the preprocessor of a loader that decodes images.")

    def check(self, records: NewRecords) -> None:
        """Raises an error for a value that does not fit the model's shapes, or whose gaps nothing fills."""
        for check in self._checks:
            check(records)

    def samples(self, records: NewRecords) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Returns the record of each sample, and its number among the samples that the views make of that record."""
        if not (windows := self.spec.windows):
            return np.divmod(np.arange(len(records) * self.spec.repeats), self.spec.repeats)
        feature = next(feature for feature in self.features if feature.name == windows.fields[0].name)
        counts = windows.counts(feature.lengths(records.columns[feature.name]))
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
        spec = self._bind(longer) if longer else self.spec
        if longer:
            _require_room(records, spec, longer, len(rows))
        samples = MemorySamples(rows * spec.repeats + parts, bounds, map, records, rows, self.features)
        values = spec.to_numpy(spec.apply_views([samples.columns(f) for f in self.features], samples))
        for start, stop in spans:
            yield {field.name: array[start:stop] for field, array in zip(spec.fields, values, strict=True)}

    def named(self, found: Mapping[str, Any]) -> Features:
        """Takes what the views have made, and returns it as NumPy arrays in the loader's order."""
        return dict(zip(self._names, self.spec.to_numpy([*map(found.__getitem__, self._names)]), strict=True))

    def _longer(self, records: NewRecords) -> dict[str, int]:
        """Returns the longest length of each feature that has a longer value here than anywhere in the dataset."""
        found = ((f.name, int(f.lengths(records.columns[f.name]).max()), size) for f, size in self._growing)
        return {name: longest for name, longest, size in found if longest > size}


def _require_range(feature: Feature, depth: int, records: NewRecords) -> None:
    column = records.columns[feature.name]
    items = feature.items(column)
    if (is_outside := arrays.values(items, np.uint64) >= depth).any():  # a negative number is a very large one there
        item = int(is_outside.argmax())
        counts = arrays.present(column) if feature.is_scalar else feature.lengths(column)
        row = int(np.cumsum(counts).searchsorted(item, "right"))
        reason = f"is one-hot encoded, and expects a value from 0 to {depth - 1:,}"
        raise bad_value(records.place(row), feature.name, reason, items[item].as_py())


def _require_length(feature: Feature, size: int, cropping_view: str, records: NewRecords) -> None:
    lengths = feature.lengths(column := records.columns[feature.name])
    if lengths[row := int((lengths > size).argmax())] > size:
        reason = f"has {lengths[row]:,} items, and the model takes at most {size:,}"
        way_out = f"Shorten it, or train with a view such as reader.{cropping_view}."
        first_items = feature.items(column.slice(row, 1))[:30].to_pylist()
        raise bad_value(records.place(row), feature.name, reason, first_items, way_out)


def _require_room(records: NewRecords, spec: BoundViews, longer: Collection[str], samples: int) -> None:
    """Refuses a value so long that padding a whole batch to its length would take too much memory."""
    for field, owner in zip(spec.fields, spec.owners, strict=True):
        if field.name in longer and (size := samples * field.bytes) > spec.limit(field):
            row = int(owner.lengths(records.columns[owner.name]).argmax())
            reason = f"has {field.shape[0]:,} items, so its batch would take {wording.size(size)}"
            raise bad_value(records.place(row), owner.name, reason, None, "Shorten it, or use a smaller batch.")


def _require_filled(feature: Feature, seen: Statistics, bound: BoundView, records: NewRecords) -> None:
    """Refuses what the loader would refuse in a dataset: a missing number, and padding that equals a real value."""
    column = records.columns[feature.name]
    if column.null_count and not seen.length_varies:
        row, reason = int(arrays.present(column).argmin()), "is missing, and the loader did not say what that becomes"
        way_out = "Give a value, or make the preprocessor from a loader that does, as in reader.Loader(..., fill=0)."
        raise bad_value(records.place(row), feature.name, reason, None, way_out)
    if seen.max_length is None:
        return
    lengths, rows = feature.lengths(column), np.arange(len(column))
    if not seen.holds_zero:
        zeros = np.flatnonzero(feature.flat_numbers(column) == 0)
        rows = np.cumsum(lengths).searchsorted(zeros // math.prod(feature.fixed_shape), "right")
    distinct, firsts = np.unique(lengths[rows], return_index=True)
    if padded := [
        int(rows[at]) for n, at in zip(distinct.tolist(), firsts, strict=True) if bound.pads(range(n, n + 1))
    ]:
        reason = "would be padded with 0, which is also a real value"
        way_out = "Train with mask=True in its view, or say what to pad with, as in reader.Loader(..., fill=0)."
        raise bad_value(records.place(min(padded)), feature.name, reason, None, way_out)
