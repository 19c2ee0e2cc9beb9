"""A label that was text, as its place in the dataset's vocabulary for it, in `int64_list`."""

from typing import Literal

import numpy as np
import pyarrow as pa

from shardsmith.features.base import Feature
from shardsmith.records import wire


class ClassId(Feature):
    type: Literal["class"] = "class"

    arrow_type = pa.int64()
    dtype = np.dtype(np.int64)
    kind = wire.INT
