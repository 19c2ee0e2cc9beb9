"""Moves predicted boxes from the image that a model saw back to the original image."""

import os
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsmith.features.boxes import NO_OBJECT
from shardsmith.media import checking
from shardsmith.options import paths
from shardsmith.options.errors import UsageError
from shardsmith.parsing.rejects import Rejected
from shardsmith.prediction import records
from shardsmith.reader.views.geometry import Framing

_WANTED = 'images must be the path of each image, or their heights and widths as in "original_size".'


def moved_back(boxes: Any, images: Any, framing: Framing, short_side: int | None) -> NDArray[np.float32]:
    """Takes the arguments of `Preprocessor.original_boxes`, the view's framing and the dataset's `short_side`."""
    given, sizes = np.asarray(boxes, np.float64), _original_sizes(images, short_side)
    if given.ndim != 3 or given.shape[::2] != (len(sizes), 4):
        raise UsageError(
            f"boxes must have the shape [{len(sizes)}, N, 4], with a row for each image, got {[*given.shape]}."
        )
    stored = np.array([checking.scaled_size(tuple(size), short_side) for size in sizes.tolist()]).reshape(-1, 2)
    corners, rows = given.reshape(-1, 4), np.arange(len(given)).repeat(given.shape[1])
    moved = framing.place(stored).inverse().move(corners, rows)[1] * np.tile((sizes / stored)[rows, ::-1], 2)
    moved[(corners == NO_OBJECT).all(axis=1)] = NO_OBJECT
    return np.asarray(moved, np.float32).reshape(given.shape)


def _original_sizes(images: Any, short_side: int | None) -> NDArray[np.int64]:
    """Returns [image, height and width]."""
    images = [images] if isinstance(images, str | os.PathLike) else images
    if all(isinstance(each, str | os.PathLike) for each in images):
        files = checking.read_files([paths.absolute(os.fspath(each)) for each in images], {})
        try:
            found = [checking.stored(*file, short_side, Counter(), checking.FOR_IMAGES)[1] for file in files]
        except Rejected as rejected:
            raise records.rejected(rejected.reject) from None
        except OSError as error:
            raise UsageError(f"{_WANTED} {paths.shown(str(error.filename))}: {error.strerror or error}.") from None
        return np.array(found, np.int64).reshape(-1, 2)
    sizes = np.asarray(images if len({np.shape(each) for each in images}) == 1 else ())
    if sizes.ndim != 2 or sizes.shape[1] != 2 or sizes.dtype.kind not in "iu" or (sizes < 1).any():
        raise UsageError(_WANTED)
    return sizes.astype(np.int64)
