"""Draws masks and boxes on the sample images of a report."""

import colorsys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsmith.features import mask
from shardsmith.features.base import Feature
from shardsmith.features.boxes import CORNERS

_GREY = (160, 160, 160)
_COLOURS = 255 * np.array([colorsys.hsv_to_rgb(0.618 * number % 1, 0.85, 1) for number in range(256)])


def box_colour(feature: Feature, class_id: int) -> list[int]:
    """Returns the colour of the mask value that the class usually has. Masks keep 0 for the background."""
    original = feature.source_ids[class_id] if feature.source_ids and 0 not in feature.source_ids else None
    value = original if isinstance(original, int) else class_id + 1
    return [round(channel) for channel in _COLOURS[value % 256]]


def draw(pixels: NDArray[np.uint8], annotations: Sequence[tuple[Feature, Any]]) -> None:
    """Takes features with their stored values. Each class has a colour, and boxes that are set apart are grey."""
    import cv2

    height, width = pixels.shape[:2]
    for _, data in (pair for pair in annotations if not pair[0].parts):
        values = mask.resized(mask.decode(data), height, width)
        pixels[values > 0] = (pixels[values > 0] + _COLOURS[values[values > 0] & 255]) / 2
    for feature, boxes in (pair for pair in annotations if pair[0].parts):
        scales = np.tile(np.divide((width - 1, height - 1), boxes["size"][::-1]), 2)
        corners = np.rint(np.transpose([boxes[name] for name in CORNERS]) * scales).astype(np.int64)
        for number, box in zip(boxes["classes"], corners.tolist(), strict=True):
            colour = box_colour(feature, number) if feature.role == "label" else _GREY
            cv2.rectangle(pixels, box[:2], box[2:], colour, 2)
