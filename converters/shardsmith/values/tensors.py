"""Columns of tensors among named columns: which feature they call for, and which of their rows fit it.

A raw column of tensors is an Arrow list of `fixed_shape_tensor`. The list is the first axis, and each of its items is
one step along that axis. No format of tables yields that type, so their nested columns stay what they were.
"""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.base import Feature, Role
from shardsmith.features.tensor import TENSOR_ITEMS, TensorFeature, innermost
from shardsmith.kernels import arrays
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.errors import DataError, UsageError
from shardsmith.parsing import typed
from shardsmith.parsing.columns import ColumnTarget
from shardsmith.parsing.fitting import FittedColumn
from shardsmith.parsing.rejects import Reject, RowFault
from shardsmith.parsing.tally import CellTally
from shardsmith.parsing.typed import RawColumn, UntypedText

MAX_BYTES = 500_000_000  # of one tensor. A record, and a batch of them, must stay below 2 GiB.

DTYPES = {pa.from_numpy_dtype(np.dtype(name)): np.dtype(name) for name in TENSOR_ITEMS}
# A tally counts the rows of each form, which is a dtype and the shape of a step, and has up to two of their lengths.
_FORM, _LENGTH = "tensor ", " with length "


@dataclass(frozen=True)
class TensorRows:
    """Tensors of one dtype that lie end to end, and differ at most in the length of their first axis."""

    steps: NDArray[Any]  # all of them, joined along that axis
    lengths: NDArray[Any]  # 0 where there is no tensor
    present: arrays.Mask

    @classmethod
    def stacked(cls, values: NDArray[Any]) -> "TensorRows":
        """Takes an array whose first axis counts the rows."""
        count, length, *rest = values.shape
        return cls(values.reshape(count * length, *rest), np.full(count, length), np.ones(count, np.bool_))

    @classmethod
    def joined(cls, values: Sequence[NDArray[Any] | None]) -> "TensorRows":
        """Takes at least one array. All have the same dtype and the same shape after the first axis."""
        lengths = np.array([0 if each is None else len(each) for each in values])
        found = [each for each in values if each is not None]
        return cls(np.concatenate(found), lengths, np.array([each is not None for each in values]))

    @classmethod
    def of(cls, raw: pa.Array) -> "TensorRows":
        """Views a raw column."""
        bounds, kind = arrays.offsets(raw), raw.type.value_type
        numbers = arrays.values(innermost(raw.values.storage[bounds[0] : bounds[-1]])[0], DTYPES[kind.value_type])
        return cls(numbers.reshape(bounds[-1] - bounds[0], *kind.shape), np.diff(bounds), arrays.present(raw))

    def to_raw(self) -> pa.Array:
        dtype, shape = np.dtype(self.steps.dtype.name), self.steps.shape[1:]
        numbers = arrays.from_values(pa.from_numpy_dtype(dtype), np.ascontiguousarray(self.steps, dtype).reshape(-1))
        kind = pa.fixed_shape_tensor(numbers.type, list(shape))
        steps = pa.ExtensionArray.from_storage(kind, pa.FixedSizeListArray.from_arrays(numbers, math.prod(shape)))
        return arrays.from_items(arrays.bounds_of(self.lengths), steps, self.present)

    def only(self, rows: arrays.Mask) -> "TensorRows":
        """Leaves the other rows without a tensor."""
        if not self.lengths[~rows].any():
            return TensorRows(self.steps, self.lengths, self.present & rows)
        return TensorRows(self.steps[rows.repeat(self.lengths)], self.lengths * rows, self.present & rows)

    def having(self, flags: arrays.Mask) -> arrays.Mask:
        """Takes a flag for each number, and returns the rows in which any is set."""
        running = np.concatenate([[0], np.cumsum(flags.any(axis=tuple(range(1, flags.ndim))))])
        rows: arrays.Mask = np.diff(running[arrays.bounds_of(self.lengths)]) > 0
        return rows


def is_raw(column: object) -> bool:
    kind = getattr(column, "type", None)
    return isinstance(kind, pa.ListType) and isinstance(kind.value_type, pa.FixedShapeTensorType)


def from_arrow(column: pa.Array) -> pa.Array:
    """Returns the raw column for `fixed_shape_tensor`s or lists of them, and any other column as it is.

    It raises `ValueError` with the rest of a sentence about the column if its tensors cannot be stored.
    """
    is_listed = pa.types.is_list(column.type) or pa.types.is_large_list(column.type)
    kind = column.type.value_type if is_listed else column.type
    if not isinstance(kind, pa.FixedShapeTensorType) or kind.value_type not in DTYPES or 0 in kind.shape:
        return column
    if not (is_listed or kind.shape):
        return column
    present, tensors = arrays.present(column), column.flatten() if is_listed else column.drop_null()
    numbers = tensors.storage.flatten()
    if tensors.null_count or numbers.null_count:
        raise ValueError("has a tensor with a missing number")
    values = arrays.values(numbers, DTYPES[kind.value_type]).reshape(-1, *kind.shape)
    values = values.transpose(0, *(axis + 1 for axis in kind.permutation)) if kind.permutation else values
    if is_listed:
        lengths = np.diff(arrays.values(column.offsets.cast(pa.int64()), np.int64)) * present
    else:
        values, lengths = values.reshape(-1, *values.shape[2:]), present * values.shape[1]
    if (size := int(lengths.max(initial=0)) * values[:1].nbytes) > MAX_BYTES:
        raise ValueError(f"has a tensor of {wording.size(size)}, and the limit is {wording.size(MAX_BYTES)}")
    return TensorRows(values, lengths, present).to_raw()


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
    feature: Any = target.feature
    if not is_raw(raw):
        array = raw.array if isinstance(raw, UntypedText) else raw
        present = raw.sizes > 0 if isinstance(raw, Spans) else arrays.present(array)
        tally.counts["single"] += int(np.count_nonzero(present))
        return FittedColumn(pa.nulls(len(present), feature.stored_type), present)
    rows = given = TensorRows.of(raw)
    if declared in TENSOR_ITEMS and declared != rows.steps.dtype.name:
        steps, is_changed = cast(rows.steps, np.dtype(declared))
        rows = TensorRows(steps, rows.lengths, rows.present).only(~rows.having(is_changed))
    if given.present.any():
        form, lengths = _FORM + json.dumps([rows.steps.dtype.name, rows.steps.shape[1:]]), given.lengths[given.present]
        tally.counts.update({form: len(lengths), "tensors": len(lengths)})
        if len(_lengths(tally, form)) < 2:
            for length in (lengths.min(), lengths.max()):
                tally.counts[f"{form}{_LENGTH}{length}"] = 1
    if not feature.is_tensor or (rows.steps.dtype, rows.steps.shape[1:]) != (feature.dtype, feature.shape[1:]):
        return FittedColumn(pa.nulls(len(rows.present), feature.stored_type), given.present)
    rows = rows if feature.is_sequence else rows.only(rows.lengths == feature.shape[0])
    misfits = given.present & ~rows.present
    return FittedColumn(feature.pack(rows.steps, rows.lengths, rows.present), misfits if misfits.any() else None)


def cast(values: NDArray[Any], dtype: np.dtype[Any]) -> tuple[NDArray[Any], arrays.Mask]:
    """Returns the numbers in another type, and which of them it cannot hold. A floating-point type may round."""
    with np.errstate(all="ignore"):
        found = values.astype(dtype)
        if dtype.kind == "f":
            return found, np.isinf(found) & np.isfinite(values)
        return found, (found.astype(values.dtype) != values) | ((found < 0) != (values < 0))


def cell_text(column: pa.Array | UntypedText, row: int) -> str:
    """Shows a tensor as its dtype and shape, and any other cell as its value."""
    if not is_raw(column):
        return typed.cell_text(column, row)
    rows = TensorRows.of(column[row : row + 1])  # type: ignore[index]
    return f"{rows.steps.dtype.name} {list(rows.steps.shape)}" if rows.present[0] else ""


class TensorFault(RowFault):
    """Rows whose cells do not fit a feature, where either is a tensor."""

    def __init__(self, rows: arrays.Mask, feature: Feature, is_frozen: bool, reason: str | None = None) -> None:
        super().__init__(rows, reason or f"expects {feature.describe()}", None, feature.name)
        self._feature: Any = feature
        self._is_frozen = is_frozen

    def reject(self, path: str, block: Any, row: int) -> Reject:
        raw = block.columns.get(self.feature)
        value = None if raw is None or isinstance(raw, Spans) else cell_text(raw, row) or None
        reason, remedy = self.reason, "--rebuild" if self._is_frozen else None
        if value and is_raw(raw) and self._feature.is_tensor:
            tensor = TensorRows.of(raw[row : row + 1]).steps
            if tensor.shape[1:] == self._feature.shape[1:]:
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
