"""Booleans, as 0 and 1 in `int64_list`."""

from typing import Any, Literal

import numpy as np
import pyarrow as pa

from shardsmith.features.base import Feature, Items


class Bool(Feature):
    """True or false."""

    type: Literal["bool"] = "bool"

    arrow_type = pa.bool_()
    dtype = np.dtype(np.bool_)
    has_mean = True
    expected_cell = "true or false"
    views = ("Fill", "OneHot", "Standardize")

    def to_wire(self, array: pa.Array) -> pa.Array:
        return array.cast(pa.int64())

    def from_wire(self, array: pa.Array) -> pa.Array:
        return array.cast(pa.bool_())

    def to_batch(self, items: Items) -> Items:
        return np.asarray(items).astype(np.bool_)

    def from_tensor(self, tf: Any, parsed: Any) -> Any:
        return tf.cast(parsed, tf.bool)
