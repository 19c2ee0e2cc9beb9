"""Columns of tensors among named columns: which feature they call for, and which of their rows fit it."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.base import Feature, Role
from shardsmith.features.tensor import TENSOR_ITEMS, TensorFeature
from shardsmith.kernels import arrays
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.errors import DataError, UsageError
from shardsmith.parsing.columns import ColumnTarget
from shardsmith.parsing.fitting import FittedColumn
from shardsmith.parsing.rejects import Reject, RowFault
from shardsmith.parsing.tally import CellTally
from shardsmith.parsing.typed import RawColumn, UntypedText
from shardsmith.values import tensors
from shardsmith.values.tensors import TensorRows, is_raw

# A tally counts the rows of each form, which is a dtype and the shape of a step, and has up to two of their lengths.
_FORM, _LENGTH = "tensor ", " with length "


def is_involved(raw: RawColumn, feature: Feature) -> bool:
    """Whether `convert` is the one to handle this column."""
    return feature.is_tensor or is_raw(raw)


def feature_for(
    name: str, role: Role, tally: CellTally, declared: str | None, published: Feature | None
) -> Feature | None:
    """Returns the feature of a column that is mostly tensors: that of the most frequent form. Otherwise None."""
    forms = {key: count for key, count in tally.counts.items() if key.startswith(_FORM) and _LENGTH not in key}
    was_tensor = bool(published and published.is_tensor)
    if not forms or sum(forms.values()) < tally.total("single", "list"):
        is_kept = published and was_tensor and not tally.total("single", "list")
        return published.model_copy(update={"role": role}) if published and is_kept else None
    if declared and declared not in TENSOR_ITEMS:
        raise UsageError(f"--type: {wording.quote(name)} holds arrays of numbers, which cannot become {declared}.")
    form = max(sorted(forms), key=forms.__getitem__)
    item, shape = json.loads(form.removeprefix(_FORM))
    [length, *others] = _lengths(tally, form)
    varies = others or not length or (published and was_tensor and published.is_sequence)
    return TensorFeature(name=name, role=role, item=item, shape=(None if varies else length, *shape))


def _lengths(tally: CellTally, form: str) -> list[int]:
    return [int(key.rpartition(" ")[2]) for key in tally.counts if key.startswith(form + _LENGTH)]


def convert(raw: RawColumn, target: ColumnTarget, tally: CellTally, declared: str | None) -> FittedColumn:
    """Tallies a column and gives it the type of its feature. `declared` is the type that its numbers are cast to."""
    feature = target.feature
    if not is_raw(raw):
        array = raw.array if isinstance(raw, UntypedText) else raw
        present = raw.sizes > 0 if isinstance(raw, Spans) else arrays.present(array)
        tally.counts["single"] += int(np.count_nonzero(present))
        return FittedColumn(pa.nulls(len(present), feature.stored_type), present)
    rows = given = TensorRows.of(raw)
    if declared in TENSOR_ITEMS and declared != rows.steps.dtype.name:
        steps, is_changed = tensors.cast(rows.steps, np.dtype(declared))
        rows = TensorRows(steps, rows.lengths, rows.present).only(~rows.having(is_changed))
    if given.present.any():
        form, lengths = _FORM + json.dumps([rows.steps.dtype.name, rows.steps.shape[1:]]), given.lengths[given.present]
        tally.counts.update({form: len(lengths), "tensors": len(lengths)})
        if len(_lengths(tally, form)) < 2:
            for length in (lengths.min(), lengths.max()):
                tally.counts[f"{form}{_LENGTH}{length}"] = 1
    tensor = cast(TensorFeature, feature)
    if not feature.is_tensor or (rows.steps.dtype, rows.steps.shape[1:]) != (tensor.dtype, tensor.shape[1:]):
        return FittedColumn(pa.nulls(len(rows.present), feature.stored_type), given.present)
    rows = rows if feature.is_sequence else rows.only(rows.lengths == tensor.shape[0])
    misfits = given.present & ~rows.present
    return FittedColumn(tensor.pack(rows.steps, rows.lengths, rows.present), misfits if misfits.any() else None)


class TensorFault(RowFault):
    """Rows whose cells do not fit a feature, where either is a tensor."""

    def __init__(self, rows: arrays.Mask, feature: Feature, is_frozen: bool, reason: str | None = None) -> None:
        super().__init__(rows, reason or f"expects {feature.describe()}", None, feature.name)
        self._feature, self._is_frozen = feature, is_frozen

    def reject(self, path: str, block: Any, row: int) -> Reject:
        raw = block.columns.get(self.feature)
        value = None if raw is None or isinstance(raw, Spans) else tensors.cell_text(raw, row) or None
        reason, remedy = self.reason, "--rebuild" if self._is_frozen else None
        if value and is_raw(raw) and self._feature.is_tensor:
            tensor = TensorRows.of(raw[row : row + 1]).steps
            if tensor.shape[1:] == cast(TensorFeature, self._feature).shape[1:]:
                remedy = self._remedy(tensor, self._feature)
            else:
                reason += " (only the first axis can differ between records)"
        return Reject(path, block.line(row), reason, self.feature, value, block.record(row), remedy)

    def _remedy(self, tensor: NDArray[Any], feature: Feature) -> str:
        if tensor.dtype == feature.dtype:
            return "--rebuild to make its first axis variable"
        common = np.result_type(tensor.dtype, feature.dtype)
        wider = "int64" if common.kind in "iu" and common != np.uint64 else np.result_type(common, np.float32).name
        return f"--type {feature.name}={wider}{' --rebuild' if self._is_frozen else ''}"


def gaps(features: Iterable[Feature], columns: Mapping[str, pa.Array]) -> list[RowFault]:
    """Returns the rows that lack a variable tensor, since a long record could not tell that from an empty one."""
    reason = "has a variable length and needs a value, which may be an empty array"
    return [
        TensorFault(~arrays.present(columns[feature.name]), feature, False, reason)
        for feature in features
        if feature.is_sequence and feature.role != "label"
    ]


def check_added(features: Iterable[Feature]) -> None:
    """Refuses to add a variable tensor to a published dataset, whose records would all lack it."""
    if variable := [feature.name for feature in features if feature.is_sequence]:
        raise DataError(
            f"--add-columns cannot add {wording.listing(variable)}, because a tensor with a variable first axis needs "
            "a value in every record. Give every input one, which may be empty, and use --rebuild."
        )
