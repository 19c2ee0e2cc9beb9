"""Times, as microseconds since 1970 in `int64_list`. One that came with a zone is in UTC."""

from typing import Literal

import numpy as np
import pyarrow as pa

from shardsmith.features.base import Feature
from shardsmith.records import wire


class Timestamp(Feature):
    type: Literal["timestamp"] = "timestamp"

    arrow_type = pa.timestamp("us")
    dtype = np.dtype(np.int64)
    kind = wire.INT
