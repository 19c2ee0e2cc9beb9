"""Turns annotated images into the columns of their label and of the meta features that come with it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.sources.images.annotations.table import OBJECT


@dataclass(frozen=True)
class ImageContents:
    """An image as it is stored, with any annotations in its pixels."""

    data: bytes
    original_size: tuple[int, ...]
    stored_size: tuple[int, ...] = (0, 0)
    objects: NDArray[np.void] | None = None  # of `OBJECT`
    mask: bytes | None = None

    def __len__(self) -> int:
        """Returns about how many bytes it takes in a batch."""
        return len(self.data) + len(self.mask or b"")


def column(images: Sequence[ImageContents], feature: Feature) -> pa.Array:
    """Returns the boxes, the masks or the original sizes."""
    if not feature.is_annotation:
        return _pairs([each.original_size for each in images], np.ones(len(images), np.bool_))
    if not feature.parts:
        masks = [each.mask for each in images]
        return arrays.from_bytes([each or b"" for each in masks], pa.binary(), arrays.is_not_none(masks))
    present = arrays.is_not_none([each.objects for each in images])
    every = (np.empty(0, OBJECT) if each.objects is None else each.objects for each in images)
    chosen = [own[own["is_ignored"] == (feature.role == "meta")] for own in every]
    objects, bounds = np.concatenate(chosen), arrays.bounds_of(np.array([*map(len, chosen)]))
    items = [arrays.from_ints(objects["class"]), *(arrays.from_values(pa.float32(), c) for c in objects["corners"].T)]
    lists = [arrays.from_items(bounds, each, present) for each in items]
    return feature.from_columns([*lists, _pairs([each.stored_size for each in images], present)])


def _pairs(sizes: Sequence[tuple[int, ...]], present: arrays.Mask) -> pa.Array:
    return arrays.from_items(arrays.bounds_of(2 * present), arrays.from_ints(np.array(sizes)[present].ravel()), present)
