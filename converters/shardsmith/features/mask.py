"""A segmentation mask, as a grey PNG of 8 or 16 bits in `bytes_list`. Each pixel's value is its class id."""

from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features import image, tfds
from shardsmith.features.base import Feature
from shardsmith.features.gathering import Gatherer, ValueGatherer
from shardsmith.features.preview import ImagePreview
from shardsmith.features.statistics import Statistics
from shardsmith.kernels import arrays
from shardsmith.kernels.spans import Spans
from shardsmith.records import wire

IGNORE = 255  # by convention, the value of pixels that have no class

MaskValues = NDArray[np.uint8] | NDArray[np.uint16]


def decode(data: bytes | NDArray[np.uint8]) -> MaskValues:
    """Returns the class ids of a stored mask, or raises `ValueError`."""
    import cv2

    values: MaskValues | None = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED) if len(data) else None
    if values is None or values.ndim != 2:
        raise ValueError("it is not a valid grey PNG")
    return values


def sizes_of(masks: Spans) -> NDArray[np.uint32]:
    """Returns [mask, height and width]. A PNG has its width and its height at byte 16, as big-endian numbers."""
    return masks.data.take(masks.starts[:, None] + np.arange(16, 24), mode="clip").view(">u4")[:, ::-1]


def resized(values: MaskValues, height: int, width: int) -> MaskValues:
    """Each new pixel takes the value under its centre."""
    rows = (2 * np.arange(height) + 1) * values.shape[0] // (2 * height)
    columns = (2 * np.arange(width) + 1) * values.shape[1] // (2 * width)
    scaled: MaskValues = values.take(rows, 0).take(columns, 1)
    return scaled


def is_black_and_white(found: Statistics) -> bool:
    """Whether masks hold only 0 and 255, so that 255 is the foreground and does not mean "ignore"."""
    return np.flatnonzero(found.classes or ()).tolist() == [0, IGNORE]


class MaskFeature(Feature):
    """The class id of each pixel of the stored image."""

    type: Literal["mask"] = "mask"

    arrow_type = pa.binary()
    dtype = np.dtype(object)
    kind = wire.BYTES
    is_annotation = True
    chart = "examples"
    views, default_view = ("Fill",), ("Image", {})
    length_unit, range_prefix = "byte", "class ids "

    def gatherer(self, unknown_id: int | None = None) -> Gatherer:
        return _MaskGatherer()

    def preview(self, column: pa.Array, names: pa.Array | None = None, limit: int | None = None) -> list[Any]:
        def described(data: bytes) -> ImagePreview:
            height, width = image.size_of(data)
            return ImagePreview(format="PNG", width=width, height=height, bytes=len(data))

        return [data and described(data) for data in column.to_pylist()]

    def wire_value(self, value: float) -> bytes:
        return b""

    def tfds_form(self) -> tfds.Json:
        return tfds.image(channels=1)


class _MaskGatherer(ValueGatherer):
    """Counts the masks in which each value occurs. Their range leaves out `IGNORE`."""

    def __init__(self) -> None:
        super().__init__(np.dtype(object), is_list=False, has_classes=False, unknown_id=None)
        self._counts = Statistics(classes=())

    def add(self, column: pa.Array, chosen: arrays.Mask, rows: int) -> None:
        super().add(column, chosen, rows)
        for row in np.flatnonzero(chosen).tolist():
            values = decode(column[row].as_py()).ravel()
            run_starts = np.append(values[0], values[1:][values[1:] != values[:-1]])  # far fewer than the pixels
            self._counts = self._counts.merge(Statistics(classes=np.bincount(run_starts).clip(max=1).tolist()))

    def result(self) -> Statistics:
        ids = [value for value, count in enumerate(self._counts.classes or ()) if count and value != IGNORE]
        extremes = Statistics(min=min(ids, default=None), max=max(ids, default=None))
        return super().result().merge(self._counts).merge(extremes)
