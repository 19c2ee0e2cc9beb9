"""One image, as an RGB JPEG or PNG in `bytes_list`."""

import struct
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features import tfds
from shardsmith.features.base import Feature
from shardsmith.features.preview import ImagePreview
from shardsmith.records import wire

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def is_png(data: bytes | NDArray[np.uint8]) -> bool:
    return bytes(data[:8]) == PNG_SIGNATURE


def size_of(data: bytes | NDArray[np.uint8]) -> tuple[int, int]:
    """Returns the height and the width of a stored image, or raises `ValueError`."""
    if is_png(data) and len(data) >= 24:
        width, height = struct.unpack(">II", bytes(data[16:24]))
    else:
        import simplejpeg

        height, width = simplejpeg.decode_jpeg_header(data)[:2]
    return height, width


class ImageFeature(Feature):
    """An encoded image. It is upright and has three channels of 8 bits."""

    type: Literal["image"] = "image"

    arrow_type = pa.binary()
    dtype = np.dtype(object)
    kind = wire.BYTES
    chart = "examples"
    views, default_view = ("Image", "Fill"), ("Image", {})
    length_unit = "byte"

    def preview(self, column: pa.Array, names: pa.Array | None = None, limit: int | None = None) -> list[Any]:
        return [data and _described(data) for data in column.to_pylist()]

    def wire_value(self, value: float) -> bytes:
        return b""

    def tfds_form(self) -> tfds.Json:
        return tfds.image(channels=3)


def _described(data: bytes) -> ImagePreview:
    height, width = size_of(data)
    return ImagePreview(format="PNG" if is_png(data) else "JPEG", width=width, height=height, bytes=len(data))
