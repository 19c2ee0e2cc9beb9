"""Refuses new values that do not fit a model's inputs, and those for which a value would have to be invented."""

import math
from collections.abc import Collection

import numpy as np

from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.prediction.held_samples import lengths_of
from shardsmith.prediction.records import NewRecords, bad_value
from shardsmith.reader.batch_spec import BatchSpec
from shardsmith.reader.views.base import BoundView
from shardsmith.store.gaps import FeatureGaps


def require_range(records: NewRecords, feature: Feature, depth: int) -> None:
    column = records.columns[feature.name]
    items = column.flatten() if feature.is_list else column
    values = arrays.values(items, np.uint64)  # in which a negative number is a very large one
    if (is_outside := (values >= depth) & arrays.present(items)).any():
        item = int(is_outside.argmax())
        row = int(np.cumsum(lengths_of(column)).searchsorted(item, "right")) if feature.is_list else item
        reason = f"is one-hot encoded, and expects a value from 0 to {depth - 1:,}"
        raise bad_value(records.place(row), feature.name, reason, items[item].as_py())


def require_length(records: NewRecords, feature: Feature, size: int, cropping_view: str) -> None:
    lengths = lengths_of(lists := feature.measured(records.columns[feature.name]))
    if lengths[row := int((lengths > size).argmax())] > size:
        reason = f"has {lengths[row]:,} items, and the model takes at most {size:,}"
        way_out = f"Shorten it, or train with a view such as reader.{cropping_view}."
        raise bad_value(records.place(row), feature.name, reason, lists[row].values[:30].to_pylist(), way_out)


def require_room(records: NewRecords, spec: BatchSpec, longer: Collection[str], samples: int) -> None:
    """Refuses a value so long that padding a whole batch to its length would take too much memory."""
    for field, owner in zip(spec.fields, spec.owners, strict=True):
        if field.name in longer and (size := samples * field.bytes) > spec.limit(field):
            row = int(lengths_of(owner.measured(records.columns[owner.name])).argmax())
            reason = f"has {field.shape[0]:,} items, so its batch would take {wording.size(size)}"
            raise bad_value(records.place(row), owner.name, reason, None, "Shorten it, or use a smaller batch.")


def require_filled(records: NewRecords, gaps: FeatureGaps, bound: BoundView) -> None:
    """Refuses what the loader would refuse in a dataset: a missing number, and padding that equals a real value."""
    feature, column = gaps.feature, records.columns[gaps.feature.name]
    if bound.has_mask:
        return
    if column.null_count and not gaps.overall.length_varies:
        row, reason = int(arrays.present(column).argmin()), "is missing, and the loader did not say what that becomes"
        way_out = "Give a value, or make the preprocessor from a loader that does, as in reader.Loader(..., fill=0)."
        raise bad_value(records.place(row), feature.name, reason, None, way_out)
    if gaps.overall.max_length is None:
        return
    lengths, rows = lengths_of(column), np.arange(len(column))
    if not gaps.overall.holds_zero:
        zeros = np.flatnonzero(feature.flat_numbers(column) == 0)
        rows = np.cumsum(lengths).searchsorted(zeros // math.prod(feature.fixed_shape), "right")
    distinct, firsts = np.unique(lengths[rows], return_index=True)
    if padded := [
        int(rows[at]) for n, at in zip(distinct.tolist(), firsts, strict=True) if bound.pads(range(n, n + 1))
    ]:
        reason = "would be padded with 0, which is also a real value"
        way_out = "Train with mask=True in its view, or say what to pad with, as in reader.Loader(..., fill=0)."
        raise bad_value(records.place(min(padded)), feature.name, reason, None, way_out)
