"""An array of numbers that keeps its shape and dtype, as one value in `bytes_list`: little-endian, in C order."""

import math
from typing import Any, Literal, Self, get_args

import numpy as np
import pyarrow as pa
import pydantic
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from shardsmith.features import tfds
from shardsmith.features.base import Feature, Items, SegmentReader
from shardsmith.features.gathering import Gatherer, ValueGatherer
from shardsmith.features.preview import ListPreview
from shardsmith.features.statistics import Statistics
from shardsmith.kernels import arrays
from shardsmith.kernels.spans import Spans
from shardsmith.records import wire

TensorItem = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32", "float64"
]
TENSOR_ITEMS: tuple[str, ...] = get_args(TensorItem)

# TensorFlow's `decode_raw` lacks these types.
_DECODED_AS = {"bool": "uint8", "float16": "int16", "uint32": "int32", "uint64": "int64"}
_GATHER_ITEMS = 1 << 16  # that are widened at a time, so that they stay in the CPU's cache


class TensorFeature(Feature):
    """An n-dimensional array. Its shape is the same in every record, except that the first axis may be variable.

    Stored values are nested lists, which have a fixed size along every axis but a variable one.
    """

    type: Literal["tensor"] = "tensor"

    item: TensorItem
    """The NumPy dtype of its numbers."""

    shape: tuple[PositiveInt | None, ...] = Field(min_length=1)
    """The first axis is null if its length differs from record to record."""

    kind = wire.BYTES
    is_tensor = is_quantity = has_mean = True
    views = ("Fill", "Standardize", "Window", "Windows", "Buckets")
    length_unit, chart = "step", "numbers"

    @pydantic.model_validator(mode="after")
    def _only_first_axis_varies(self) -> Self:
        if None in self.shape[1:]:
            raise ValueError("only the first axis of a tensor can be variable")
        return self

    # These five are constants in the other types, and depend on the fields here.
    @property
    def dtype(self) -> np.dtype[Any]:  # type: ignore[override]
        return np.dtype(self.item)

    @property
    def is_sequence(self) -> bool:  # type: ignore[override]
        return self.shape[0] is None

    @property
    def axes(self) -> int:  # type: ignore[override]
        return len(self.shape)

    @property
    def can_be_long(self) -> bool:  # type: ignore[override]
        return self.is_sequence

    @property
    def default_view(self) -> tuple[str, dict[str, Any]]:  # type: ignore[override]
        return "Buckets" if self.is_sequence else "Fill", {}

    @property
    def is_number(self) -> bool:
        return False

    @property
    def item_dtype(self) -> np.dtype[Any]:
        return self.dtype

    @property
    def fixed_shape(self) -> tuple[int, ...]:
        return tuple(filter(None, self.shape))

    @property
    def fixed_bytes(self) -> int | None:
        return None if self.is_sequence else self.step_bytes

    @property
    def stored_type(self) -> pa.DataType:
        kind = pa.from_numpy_dtype(self.dtype)
        for size in reversed(self.shape):
            kind = pa.list_(kind, size or -1)
        return kind

    def takes_view(self, name: str) -> bool:
        return name in self.views and (self.is_sequence or name in ("Fill", "Standardize", "Window"))

    def describe(self) -> str:
        return f"{self.item} [{', '.join(str(size or '?') for size in self.shape)}]"

    def pack(self, numbers: NDArray[Any], lengths: NDArray[Any], present: arrays.Mask | None = None) -> pa.Array:
        """Makes the stored values of tensors that lie end to end in `numbers`, and have these first axes.

        A tensor that is not `present` must have a length of 0.
        """
        present = None if present is None or present.all() else present
        if present is not None and not self.is_sequence:  # a list of a fixed size takes its room even if it is null
            whole = np.zeros((len(present), math.prod(self.fixed_shape)), self.dtype)
            whole[present] = numbers.reshape(-1, whole.shape[1])
            numbers = whole
        values = arrays.from_values(pa.from_numpy_dtype(self.dtype), numbers.reshape(-1))
        for size in reversed(self.shape[1:]):
            values = pa.FixedSizeListArray.from_arrays(values, size)
        if self.is_sequence:
            return arrays.from_items(arrays.bounds_of(lengths), values, present)
        bitmap = None if present is None else arrays.from_values(pa.bool_(), present).buffers()[1]
        return pa.Array.from_buffers(self.stored_type, len(lengths), [bitmap], children=[values])

    def numbers(self, column: pa.Array) -> tuple[NDArray[Any], NDArray[np.int32]]:
        """Returns the numbers of stored values in one flat array, and the bounds of each row's among them."""
        values, bounds = innermost(column)
        return arrays.values(values, self.dtype), bounds

    def items(self, column: pa.Array) -> pa.Array:
        return innermost(column.drop_null())[0]

    def gatherer(self, unknown_id: int | None = None) -> Gatherer:
        return _TensorGatherer(self)

    def preview(self, column: pa.Array, names: pa.Array | None = None, limit: int | None = None) -> list[Any]:
        if not pa.types.is_nested(column.type):  # single numbers
            return _shown(arrays.values(column, self.dtype), None)
        numbers, bounds = self.numbers(column)
        rows = zip(bounds, bounds[1:], arrays.present(column), strict=False)
        return [_shown(numbers[a:b].reshape(-1, *self.shape[1:]), limit) if has else None for a, b, has in rows]

    def preview_long(self, sizes: NDArray[Any], read: SegmentReader, names: pa.Array | None, limit: int | None) -> Any:
        total = int(sizes.sum()) // self.step_bytes
        size = min(total, limit or total) * self.step_bytes
        data = read(int(np.cumsum(sizes).searchsorted(size)) + 1)[:size] if size else np.zeros(0, np.uint8)
        return ListPreview(_shown(data.view(self.dtype).reshape(-1, *self.fixed_shape), limit), total)

    def to_wire(self, array: pa.Array) -> pa.Array:
        numbers, bounds = self.numbers(array)
        if numbers.nbytes >= 1 << 31:
            raise OverflowError("one column of a batch holds more than 2 GiB")
        present = arrays.present(array) if array.null_count else None
        return arrays.from_heap(pa.binary(), bounds * np.int32(numbers.itemsize), numbers.view(np.uint8), present)

    def from_wire(self, array: pa.Array) -> pa.Array:
        spans, present = Spans.of(array), arrays.present(array)
        if self.is_sequence:
            is_sound = not (spans.sizes % self.step_bytes).any()
        else:
            is_sound = bool((spans.sizes == present * self.step_bytes).all())
        if not is_sound:
            raise ValueError(f"a value of {self.name!r} does not have the bytes of {self.describe()}")
        bounds, data = spans.packed() if array.null_count else (arrays.offsets(array), spans.data)
        return self.pack(data[bounds[0] : bounds[-1]].view(self.dtype), spans.sizes // self.step_bytes, present)

    def to_batch(self, items: Items) -> Items:
        """Takes tensors of a fixed shape. A missing tensor becomes all zeros."""
        assert isinstance(items, Spans)
        whole = items.sizes == self.step_bytes
        if items.sizes[~whole].any():
            raise ValueError(f"a value of {self.name!r} does not have the bytes of {self.describe()}")
        bounds, data = items.packed()
        found = data[: bounds[-1]].view(self.dtype).reshape(-1, *self.fixed_shape)
        if len(found) == len(items):
            return found
        values = np.zeros((len(items), *self.fixed_shape), self.dtype)
        values[whole] = found
        return values

    def tf_specs(self, tf: Any, fill: float) -> list[Any]:
        if self.role == "label":  # a split without labels must not seem to have zeros
            fill = math.nan if self.dtype.kind == "f" else -1
        absent = np.full(self.fixed_shape, fill).astype(self.dtype).tobytes() if fill and not self.is_sequence else b""
        return [tf.io.FixedLenFeature([], tf.string, default_value=absent)]

    def tf_batch(self, tf: Any, parsed: list[Any], longest: int, fill: float) -> Any:
        decoded_as, [strings] = _DECODED_AS.get(self.item, self.item), parsed
        if self.is_sequence:
            steps = tf.reshape(tf.io.decode_raw(tf.strings.reduce_join(strings), decoded_as), [-1, *self.fixed_shape])
            lengths = tf.strings.length(strings) // self.step_bytes
            padding = np.array(fill, self.dtype).view(decoded_as)
            batch = tf.RaggedTensor.from_row_lengths(steps, lengths, validate=False).to_tensor(padding)
        else:
            flat = tf.io.decode_raw(strings, decoded_as, fixed_length=self.step_bytes)
            batch = tf.reshape(flat, [-1, *self.fixed_shape])
        return tf.cast(batch, tf.bool) if self.dtype.kind == "b" else tf.bitcast(batch, self.item)

    def tfds_form(self) -> tfds.Json:
        return tfds.tensor(self.item, *(str(size or -1) for size in self.shape), encoding="bytes")


def innermost(column: pa.Array) -> tuple[pa.Array, NDArray[np.int32]]:
    """Returns the numbers inside nested lists and the bounds of each row's. Only the outer list may vary in size."""
    if pa.types.is_list(column.type):
        bounds = arrays.offsets(column)
        bounds, column = bounds - bounds[0], column.values[bounds[0] : bounds[-1]]
    else:
        bounds = np.arange(len(column) + 1, dtype=np.int32)
    while pa.types.is_fixed_size_list(column.type):
        size = column.type.list_size
        bounds, column = bounds * np.int32(size), column.values.slice(column.offset * size, len(column) * size)
    return column, bounds


def spans_of(column: pa.Array) -> Spans:
    """Returns the bytes of each row of stored tensors."""
    values, bounds = innermost(column)
    numbers = arrays.values(values, f"u{max(values.type.bit_width // 8, 1)}")
    bounds = bounds * np.int32(numbers.itemsize)
    return Spans(numbers.view(np.uint8), bounds[:-1], np.diff(bounds))


def _shown(numbers: NDArray[Any], limit: int | None) -> ListPreview:
    """Keeps `limit` items along each axis. Narrow floats get their shortest digits, as float32 scalars do."""
    kept = numbers[:limit]
    if numbers.ndim > 1:
        return ListPreview((_shown(row, limit) for row in kept), len(numbers))
    is_narrow = numbers.dtype.kind == "f" and numbers.itemsize < 8
    return ListPreview((kept.astype(str).astype(np.float64) if is_narrow else kept).tolist(), len(numbers))


class _TensorGatherer(ValueGatherer):
    """Collects the range and moments of all numbers of a tensor, and the lengths of a variable first axis."""

    def __init__(self, feature: TensorFeature) -> None:
        wide = np.float64 if feature.dtype.kind == "f" else np.uint64 if feature.dtype == np.uint64 else np.int64
        super().__init__(np.dtype(wide), is_list=False, has_classes=False, unknown_id=None)
        self._feature, self._records = feature, Statistics()
        self._zeros = 0 if feature.is_sequence else None

    def add(self, column: pa.Array, chosen: arrays.Mask, rows: int) -> None:
        column = column if chosen.all() else column.filter(arrays.from_values(pa.bool_(), chosen))
        found = {"present": len(column), "missing": rows - len(column)}
        if self._feature.is_sequence and len(column):
            lengths = np.diff(arrays.offsets(column))
            found |= {"min_length": lengths.min(), "max_length": lengths.max(), "total_length": lengths.sum()}
        self._records = self._records.merge(Statistics.model_validate({name: int(n) for name, n in found.items()}))
        numbers, every = self._feature.numbers(column)[0], np.ones(_GATHER_ITEMS, np.bool_)
        for start in range(0, len(numbers), _GATHER_ITEMS):
            with np.errstate(invalid="ignore"):  # a signalling NaN
                part = numbers[start : start + _GATHER_ITEMS].astype(self._dtype)
            super().add(arrays.from_values(pa.from_numpy_dtype(self._dtype), part), every[: len(part)], len(part))

    def result(self) -> Statistics:
        of_records = {"present", "missing", "min_length", "max_length", "total_length"}
        return super().result().model_copy(update=self._records.model_dump(include=of_records))
