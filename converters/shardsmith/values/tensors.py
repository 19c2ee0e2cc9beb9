"""Columns of tensors as they are read, before they have the type of a feature.

A raw column of tensors is an Arrow list of `fixed_shape_tensor`. The list is the first axis, and each of its items is
one step along that axis. No format of tables yields that type, so their nested columns stay what they were.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.tensor import TENSOR_ITEMS, innermost
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.parsing import typed
from shardsmith.parsing.typed import UntypedText

MAX_BYTES = 500_000_000  # of one tensor. A record, and a batch of them, must stay below 2 GiB.

DTYPES = {pa.from_numpy_dtype(np.dtype(name)): np.dtype(name) for name in TENSOR_ITEMS}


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
