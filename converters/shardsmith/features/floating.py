"""Decimals. `float_list` has only 32 bits, so a float64 is its 8 little-endian bytes in `bytes_list`."""

import struct
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from shardsmith.features import tfds
from shardsmith.features.base import Feature, Items
from shardsmith.kernels import arrays
from shardsmith.kernels.spans import Spans
from shardsmith.records import wire


class _FloatFeature(Feature):
    """A floating-point number."""

    is_quantity = has_mean = True
    expected_cell = "a number"
    views = ("Fill", "Standardize", "Log", "Quantiles")


class Float32(_FloatFeature):
    """A 32-bit floating-point number."""

    type: Literal["float32"] = "float32"

    arrow_type = pa.float32()
    dtype = np.dtype(np.float32)
    kind = wire.FLOAT

    def preview(self, column: pa.Array, names: pa.Array | None = None, limit: int | None = None) -> list[Any]:
        """Uses the shortest digits of each value, so that 7.4 is not shown as 7.400000095367432."""
        return super().preview(column.cast(pa.string()).cast(pa.float64()))

    def wire_value(self, value: float) -> float:
        return float(value)


class Float64(_FloatFeature):
    """A 64-bit floating-point number."""

    type: Literal["float64"] = "float64"

    arrow_type = pa.float64()
    dtype = np.dtype(np.float64)
    kind = wire.BYTES

    def to_wire(self, array: pa.Array) -> pa.Array:
        bounds = np.arange(0, 8 * len(array) + 1, 8, dtype=np.int32)
        data = arrays.values(array, np.float64).view(np.uint8)
        return arrays.from_heap(pa.binary(), bounds, data, arrays.present(array))

    def from_wire(self, array: pa.Array) -> pa.Array:
        return arrays.from_values(pa.float64(), np.asarray(self.to_batch(Spans.of(array))), arrays.present(array))

    def to_batch(self, items: Items) -> Items:
        assert isinstance(items, Spans)
        whole = items.sizes == 8
        if items.sizes[~whole].any():
            raise ValueError(f"a value of {self.name!r} does not have the 8 bytes of a float64")
        values = np.zeros(len(items), np.float64)
        values[whole] = items.packed()[1][:-16].view(np.float64)
        return values

    def from_tensor(self, tf: Any, parsed: Any) -> Any:
        return tf.reshape(tf.io.decode_raw(parsed, tf.float64), tf.shape(parsed))

    def wire_value(self, value: float) -> bytes:
        return struct.pack("<d", value)

    def tfds_form(self) -> tfds.Json:
        return tfds.tensor("float64", encoding="bytes")
