"""Integers, in `int64_list`. An unsigned one keeps its 64 bits."""

from typing import Any, Literal

import numpy as np
import pyarrow as pa

from shardsmith.features.base import Feature


class _IntegerFeature(Feature):
    """A whole number."""

    is_quantity = has_mean = True
    views = ("Fill", "OneHot", "Standardize", "Log", "Quantiles")


class Int64(_IntegerFeature):
    """A signed 64-bit integer."""

    type: Literal["int64"] = "int64"


class UInt64(_IntegerFeature):
    """An unsigned 64-bit integer."""

    type: Literal["uint64"] = "uint64"

    arrow_type = pa.uint64()
    dtype = np.dtype(np.uint64)
    expected_cell = "a whole number of 0 or more"

    def from_tensor(self, tf: Any, parsed: Any) -> Any:
        return tf.bitcast(parsed, tf.uint64)
