"""The frames of a video, as one RGB JPEG each in `bytes_list`."""

from typing import Any, Literal

import numpy as np
import pyarrow as pa

from shardsmith.features.base import Feature
from shardsmith.records import wire


class Frames(Feature):
    type: Literal["frames"] = "frames"

    arrow_type = pa.list_(pa.binary())
    dtype = np.dtype(np.uint8)
    can_be_long = is_always_long = True

    @property
    def keys(self) -> list[wire.Key]:
        return [wire.Key(self.name, wire.BYTES, many=True)]

    def from_wire(self, array: pa.Array) -> pa.Array:
        return array

    def tf_specs(self, tf: Any) -> list[Any]:
        return [tf.io.RaggedFeature(tf.string)]

    def tf_batch(self, tf: Any, parsed: list[Any], longest: int) -> Any:
        return parsed[0].to_tensor()
