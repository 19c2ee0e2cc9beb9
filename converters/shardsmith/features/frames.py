"""The frames of a video, as one RGB JPEG or PNG each in `bytes_list`."""

from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features import tfds
from shardsmith.features.base import SegmentReader
from shardsmith.features.image import PixelFeature
from shardsmith.features.preview import VideoPreview
from shardsmith.records import wire


class FramesFeature(PixelFeature):
    """The frames of a video, each of which can be read without the others."""

    type: Literal["frames"] = "frames"

    arrow_type = pa.list_(pa.binary())
    dtype = np.dtype(np.uint8)
    can_be_long = is_always_long = True
    chart = "frame_sizes"
    views, default_view = ("Clip",), ("Clip", {"short_side": 128})
    length_unit = "frame"

    @property
    def keys(self) -> list[wire.Key]:
        return [wire.Key(self.name, wire.BYTES, many=True)]

    def preview_long(self, sizes: NDArray[Any], read: SegmentReader, names: pa.Array | None, limit: int | None) -> Any:
        return VideoPreview(frames=len(sizes), bytes=int(sizes.sum()))

    def tf_specs(self, tf: Any, fill: float) -> list[Any]:
        return [tf.io.RaggedFeature(tf.string)]

    def tf_batch(self, tf: Any, parsed: list[Any], longest: int, fill: float) -> Any:
        return parsed[0].to_tensor()

    def tfds_form(self) -> tfds.Json:
        return tfds.sequence(tfds.image(self.channels, encodingFormat="png" if self.has_raw_pixels else "jpeg"))
