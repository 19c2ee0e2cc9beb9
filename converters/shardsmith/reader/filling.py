"""Checks that a view or `fill` covers every missing number, and all padding that would equal a real value."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardsmith.features.base import Feature
from shardsmith.features.statistics import Statistics
from shardsmith.messages import text_layout, wording
from shardsmith.options.errors import UsageError
from shardsmith.reader.batch_spec import BatchSpec
from shardsmith.reader.selection.rowset import all_rows
from shardsmith.reader.selection.scanning import SelectedSplits
from shardsmith.reader.selection.selections import Selection
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.gaps import FeatureGaps
from shardsmith.store.manifest import Manifest

_MAX_NAMED = 4


@dataclass(frozen=True)
class OpenGaps:
    """The features whose gaps would become a 0 that nobody has asked for."""

    missing: list[Feature]
    padded: list[Feature]  # those in which 0 is also a real value


def checked(fill: object) -> float | None:
    """Returns the `fill` option as a Python number."""
    if fill is None:
        return None
    if not isinstance(fill, numbers.Real | np.bool_):
        raise UsageError(
            f"fill must be one number, got {wording.quote(fill)}. To give a feature its own value, use "
            "views={NAME: reader.Fill(value)}."
        )
    value: float = np.asarray(fill).item()
    return value


def open_gaps(spec: BatchSpec, rows: Selection) -> OpenGaps:
    """Finds the gaps that neither a view nor `fill` covers. It reads only what the statistics cannot answer."""
    found = OpenGaps([], [])
    for gaps, bound in spec.unfilled:
        if gaps.has_missing and not bound.has_mask and has_missing(rows, gaps.feature):
            found.missing.append(gaps.feature)
        elif bound.pads(gaps.lengths) and (spec.fill is not None or (not bound.has_mask and holds_zero(gaps, rows))):
            found.padded.append(gaps.feature)
    return found


def require_filled(spec: BatchSpec, rows: Selection) -> None:
    found = open_gaps(spec, rows)
    if spec.fill is not None and (unfit := [*found.missing, *found.padded]):
        view = "Fill(VALUE)" if unfit[0].takes_view("Fill") else "Buckets(pad_value=VALUE)"
        raise UsageError(
            f"{does_not_fit(spec.fill, unfit[0])} Choose another value, or give this feature its own with "
            f"views={{{text_layout.literal(unfit[0].name)}: reader.{view}}}."
        )
    problems = []
    if found.missing:
        name = text_layout.literal(found.missing[0].name)
        problems.append(
            f"{missing_in(found.missing, spec.split)} Say what they become, as in reader.Loader(..., fill=0), or with "
            f"a view such as views={{{name}: reader.Fill(0, mask=True)}} or reader.Standardize()."
        )
    if found.padded:
        first = found.padded[0]
        if first.name in spec.views:
            masked = "Give its view mask=True"
        else:
            name = text_layout.literal(first.name)
            masked = f"Add a mask with views={{{name}: reader.{first.default_view[0]}(mask=True)}}"
        problems.append(
            f"{zero_in(found.padded)} {masked}, or say what to pad with, as in "
            f"reader.Loader(..., fill={_unused_value(first, spec.manifest.overall(first.name))})."
        )
    if problems:
        raise UsageError("\n".join(problems))


def missing_in(features: Sequence[Feature], where: str) -> str:
    return f"Some values of {wording.listing((each.name for each in features), _MAX_NAMED)} are missing in {where}."


def zero_in(features: Sequence[Feature]) -> str:
    names = wording.listing((each.name for each in features), _MAX_NAMED)
    return f"Short values of {names} would be padded with 0, which is also a real value there."


def does_not_fit(fill: float, feature: Feature) -> str:
    return f"fill={fill!r} does not fit {wording.quote(feature.name)}, which is {feature.describe()}."


def _unused_value(feature: Feature, found: Statistics) -> int:
    """Returns a value to suggest for padding: the id after the last, or a number outside the range where one fits."""
    if feature.id_count:
        return feature.id_count
    below, above = 2 * math.floor(found.min or 0) - 1, math.ceil(found.max or 0) + 1
    return next(value for value in (below, above, 0) if feature.element.holds(value))


def has_missing(rows: Selection, feature: Feature, *, nan_too: bool = False) -> bool:
    """Whether a selected row lacks the feature's value, or one of its lags."""
    nan_too = nan_too or feature.is_lags
    for source, chosen in rows._row_sets():
        found = [source.manifest.splits[name].statistics[feature.name] for name in source.names]
        if any(each.missing for each in found) and len(chosen) == source.size:
            return True
        if any(
            each.missing or (nan_too and each.not_finite) or (feature.is_lags and each.has_item_gaps) for each in found
        ):
            columns = (batch.column(0) for _, batch in source.scan(chosen, [feature], "Looking for missing values"))
            values = (each.flatten() for each in columns) if feature.is_lags else columns
            if any(each.is_null(nan_is_null=nan_too).true_count for each in values):
                return True
    return False


def holds_zero(gaps: FeatureGaps, rows: Selection) -> bool:
    """Whether 0 is a value of the feature anywhere in the dataset. Older versions have not counted their zeros."""
    if (known := gaps.overall.holds_zero) is not None:
        return known
    return any(holds_value(source.folder, source.manifest, gaps.feature, 0) for source in rows._sources)


def holds_value(folder: DatasetFolder, manifest: Manifest, feature: Feature, value: float) -> bool:
    """Whether a number is among a feature's values in any split. It reads them if the number is within their range."""
    found = manifest.overall(feature.name)
    if found.min is None or found.max is None or not feature.element.holds(value):
        return False
    item = np.array(value, feature.element.dtype)
    if not found.min <= item.item() <= found.max:
        return False
    whole = SelectedSplits(folder, manifest, list(manifest.splits))
    batches = whole.scan(all_rows(whole.size), [feature], f"Looking for {value}")
    return any((feature.flat_numbers(batch.column(0)) == item).any() for _, batch in batches)
