"""Integers, in `int64_list`. An unsigned one keeps its 64 bits."""

from typing import Any, Literal

import numpy as np
import pyarrow as pa

from shardsmith.features.base import Feature
from shardsmith.records import wire


class Int64(Feature):
    type: Literal["int64"] = "int64"

    arrow_type = pa.int64()
    dtype = np.dtype(np.int64)
    kind = wire.INT


class UInt64(Feature):
    type: Literal["uint64"] = "uint64"

    arrow_type = pa.uint64()
    dtype = np.dtype(np.uint64)
    kind = wire.INT

    def from_tensor(self, tf: Any, parsed: Any) -> Any:
        return tf.bitcast(parsed, tf.uint64)
