"""The optical flow of a video, as grey JPEGs or PNGs in `bytes_list`: x and then y, for each frame."""

from typing import Any, Literal

import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.base import SegmentReader
from shardsmith.features.frames import FramesFeature
from shardsmith.features.preview import VideoPreview


class FlowFeature(FramesFeature):
    """Two images for each frame of a video, each of which can be read without the others."""

    type: Literal["flow"] = "flow"  # type: ignore[assignment]

    channels, images_per_frame = 1, 2
    length_unit = "image"

    @property
    def drawn_as(self) -> str:
        return "frames"

    def preview_long(self, sizes: NDArray[Any], read: SegmentReader, names: pa.Array | None, limit: int | None) -> Any:
        return VideoPreview(frames=len(sizes) // 2, bytes=int(sizes.sum()))
