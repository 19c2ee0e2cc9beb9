"""UTF-8 text and raw bytes, in `bytes_list`."""

from typing import Literal

import numpy as np
import pyarrow as pa

from shardsmith.features.base import Feature
from shardsmith.records import wire


class _Strings(Feature):
    dtype = np.dtype(object)
    kind = wire.BYTES

    def wire_value(self, value: float) -> bytes:
        return b""


class Text(_Strings):
    type: Literal["text"] = "text"

    arrow_type = pa.string()


class Binary(_Strings):
    type: Literal["bytes"] = "bytes"

    arrow_type = pa.binary()
