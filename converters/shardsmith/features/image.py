"""One image, as an RGB JPEG or PNG in `bytes_list`."""

import struct
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features import tfds
from shardsmith.features.base import Feature, SegmentReader
from shardsmith.features.gathering import Gatherer, ValueGatherer
from shardsmith.features.preview import ImagePreview
from shardsmith.features.raw_pixels import PNG_SIGNATURE, SEGMENT_ROWS, SIZE_AT, row_stride
from shardsmith.records import wire


def is_png(data: bytes | NDArray[np.uint8]) -> bool:
    return bytes(data[:8]) == PNG_SIGNATURE


def size_of(data: bytes | NDArray[np.uint8]) -> tuple[int, int]:
    """Returns the height and the width of a stored image, or raises `ValueError`."""
    if is_png(data) and len(data) >= SIZE_AT + 8:
        width, height = struct.unpack(">II", bytes(data[SIZE_AT : SIZE_AT + 8]))
    else:
        import simplejpeg

        height, width = simplejpeg.decode_jpeg_header(data)[:2]
    return height, width


class PixelFeature(Feature):
    """A feature whose values are JPEGs or PNGs. With raw `pixels`, all of them are PNGs without compression."""

    pixels: Literal["raw"] | None = None

    @property
    def has_raw_pixels(self) -> bool:  # type: ignore[override]
        return self.pixels == "raw"

    def form(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)

    def describe(self) -> str:
        return f"{self.type} of raw pixels" if self.has_raw_pixels else self.type


class ImageFeature(PixelFeature):
    """An image. It is upright and has three channels of 8 bits."""

    type: Literal["image"] = "image"

    arrow_type = pa.binary()
    dtype = np.dtype(object)
    kind = wire.BYTES
    chart = "examples"
    views, default_view = ("Image", "Fill"), ("Image", {})
    length_unit = "byte"

    @property
    def can_be_long(self) -> bool:  # type: ignore[override]
        return self.has_raw_pixels  # of which a view reads only some rows

    def takes_view(self, name: str) -> bool:
        # A batch of whole raw images as strings would have no bound on its size.
        return name == "Image" if self.has_raw_pixels else super().takes_view(name)

    def segment_bytes(self, value: NDArray[np.uint8]) -> int:
        return SEGMENT_ROWS * row_stride(size_of(value)[1])

    def gatherer(self, unknown_id: int | None = None) -> Gatherer:
        return ValueGatherer(self.dtype, is_list=False, has_classes=False, unknown_id=None)

    def preview_long(self, sizes: NDArray[Any], read: SegmentReader, names: pa.Array | None, limit: int | None) -> Any:
        return _described(read(1), int(sizes.sum()))

    def preview(self, column: pa.Array, names: pa.Array | None = None, limit: int | None = None) -> list[Any]:
        return [data and _described(data, len(data)) for data in column.to_pylist()]

    def wire_value(self, value: float) -> bytes:
        return b""

    def tfds_form(self) -> tfds.Json:
        return tfds.image(channels=3)


def _described(data: bytes | NDArray[np.uint8], size: int) -> ImagePreview:
    height, width = size_of(data)
    return ImagePreview(format="PNG" if is_png(data) else "JPEG", width=width, height=height, bytes=size)
