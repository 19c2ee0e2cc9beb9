"""UTF-8 text and raw bytes, in `bytes_list`."""

from typing import Literal

import numpy as np
import pyarrow as pa

from shardsmith.features import tfds
from shardsmith.features.base import Feature
from shardsmith.features.ids import HashedId, Id
from shardsmith.records import wire


class _StringFeature(Feature):
    """A string of bytes."""

    dtype = np.dtype(object)
    kind = wire.BYTES
    views = ("Fill",)
    length_unit = "byte"

    def as_ids(self, size: int, is_hashed: bool) -> Feature:
        return (HashedId if is_hashed else Id)(name=self.name, role=self.role, size=size)

    def wire_value(self, value: float) -> bytes:
        return b""


class Text(_StringFeature):
    """UTF-8 text."""

    type: Literal["text"] = "text"

    arrow_type = pa.string()
    is_text = True
    expected_cell = "valid UTF-8"

    def tfds_form(self) -> tfds.Json:
        return tfds.connector("text_feature.Text", text={})


class Binary(_StringFeature):
    """Bytes that need not be text."""

    type: Literal["bytes"] = "bytes"

    arrow_type = pa.binary()
    expected_cell = "bytes"
