"""Refuses new values that do not fit a model's inputs, and those for which a value would have to be invented."""

import math
from collections.abc import Collection

import numpy as np

from shardsmith.features.base import Feature
from shardsmith.features.statistics import Statistics
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.prediction.records import NewRecords, bad_value
from shardsmith.reader.bound_views import BoundViews
from shardsmith.reader.views.base import BoundView


def require_range(feature: Feature, depth: int, records: NewRecords) -> None:
    column = records.columns[feature.name]
    items = feature.items(column)
    if (is_outside := arrays.values(items, np.uint64) >= depth).any():  # a negative number is a very large one there
        item = int(is_outside.argmax())
        counts = arrays.present(column) if feature.is_scalar else feature.lengths(column)
        row = int(np.cumsum(counts).searchsorted(item, "right"))
        reason = f"is one-hot encoded, and expects a value from 0 to {depth - 1:,}"
        raise bad_value(records.place(row), feature.name, reason, items[item].as_py())


def require_length(feature: Feature, size: int, cropping_view: str, records: NewRecords) -> None:
    lengths = feature.lengths(column := records.columns[feature.name])
    if lengths[row := int((lengths > size).argmax())] > size:
        reason = f"has {lengths[row]:,} items, and the model takes at most {size:,}"
        way_out = f"Shorten it, or train with a view such as reader.{cropping_view}."
        first_items = feature.items(column.slice(row, 1))[:30].to_pylist()
        raise bad_value(records.place(row), feature.name, reason, first_items, way_out)


def require_room(records: NewRecords, spec: BoundViews, longer: Collection[str], samples: int) -> None:
    """Refuses a value so long that padding a whole batch to its length would take too much memory."""
    for field, owner in zip(spec.fields, spec.owners, strict=True):
        if field.name in longer and (size := samples * field.bytes) > spec.limit(field):
            row = int(owner.lengths(records.columns[owner.name]).argmax())
            reason = f"has {field.shape[0]:,} items, so its batch would take {wording.size(size)}"
            raise bad_value(records.place(row), owner.name, reason, None, "Shorten it, or use a smaller batch.")


def require_filled(feature: Feature, seen: Statistics, bound: BoundView, records: NewRecords) -> None:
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
