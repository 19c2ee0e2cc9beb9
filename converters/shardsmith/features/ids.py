"""Text that was made an id, by a vocabulary or by a hash, in `int64_list`."""

from typing import Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import PositiveInt

from shardsmith.features.base import Feature
from shardsmith.records import wire


class _Ids(Feature):
    size: PositiveInt
    """Every id is below this."""

    arrow_type = pa.int64()
    dtype = np.dtype(np.int64)
    kind = wire.INT

    def describe(self) -> str:
        return f"{self.type} below {self.size:,}"


class Id(_Ids):
    type: Literal["id"] = "id"

    def form(self) -> dict[str, Any]:
        return self.model_dump(exclude={"size"})


class Hashed(_Ids):
    type: Literal["hashed"] = "hashed"
