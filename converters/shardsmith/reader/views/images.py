"""The view of images. It chooses each crop from the image's size, and then decodes no more than that crop needs."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels import pool
from shardsmith.options.errors import UsageError
from shardsmith.reader.arguments import height_and_width, image_size
from shardsmith.reader.views.base import ArraySpec, BoundView, View, ViewContext
from shardsmith.reader.views.samples import ViewSamples
from shardsmith.records.decode import Column

_TRIES = 10
_TOP, _LEFT, _FLIP, _SHAPES = range(4)  # the draws of a sample. An area and a ratio follow for each try.


@dataclass(frozen=True)
class Image(View):
    """Decodes each image to RGB pixels, as uint8 `[B, size, size, 3]`.

    In training, each sample is a random resized crop: a box of random area and shape, scaled to `size`. The box and
    the flip depend only on the seed, the epoch and the sample. Outside training, a sample is the centre square of
    the image, scaled to `size`.

    Args:
        size: The side of the square, or the height and the width.
        flip: Whether to mirror half of the images from left to right in training.
        scale: The smallest and the largest fraction of the image's area that a box covers in training.
        ratio: The smallest and the largest aspect ratio (width to height) of a box, relative to that of `size`. With
            `scale=(1, 1)` and `ratio=(1, 1)`, training takes the centre square too.
        center: The side of the centre square as a fraction of the image's shorter side, outside training.
            ImageNet models are usually scored with 0.875.
    """

    size: int | Sequence[int] = 224
    flip: bool = False
    _: KW_ONLY
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    center: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", image_size("size", self.size))
        if not isinstance(self.flip, bool | np.bool_):
            raise UsageError(f"flip must be True or False, got {self.flip!r}. Give a height and a width as one tuple.")
        object.__setattr__(self, "scale", _range("scale", self.scale, 1))
        object.__setattr__(self, "ratio", _range("ratio", self.ratio, 100))
        if not _is_within(self.center, 1):
            raise UsageError(f"center must be above 0 and at most 1, got {self.center!r}.")

    def _bind(self, context: ViewContext) -> BoundView:
        context.require("Image", "images")
        return _BoundImage(self, context)


def _is_within(value: object, limit: float) -> bool:
    return isinstance(value, Real) and 0 < float(value) <= limit


def _range(name: str, pair: Any, limit: float) -> tuple[float, float]:
    is_pair = isinstance(pair, Sequence) and len(pair) == 2 and all(_is_within(end, limit) for end in pair)
    if not is_pair or pair[0] > pair[1]:
        raise UsageError(f"{name} must be two numbers above 0 and at most {limit}, the smaller first, got {pair!r}.")
    return float(pair[0]), float(pair[1])


class _BoundImage(BoundView):
    """Chooses the box of each image, and decodes it straight into the batch."""

    def __init__(self, view: Image, context: ViewContext) -> None:
        self._view, self._name, self._training = view, context.name, context.training
        self._feature = context.feature
        self._size = height_and_width(view.size)
        # OpenCV is slow to import. It is imported here and not in a thread, where a fork could interrupt the import.
        from shardsmith.reader.views import stored_images

        self._stored_images = stored_images.of
        self.fields = [ArraySpec(context.name, np.dtype(np.uint8), (*self._size, 3))]

    def apply(self, columns: Sequence[Column], samples: ViewSamples) -> list[Any]:
        images = self._stored_images(self._feature, columns[0], samples)
        boxes, flips = self._choose(images.sizes.T, samples)
        out = pool.empty((len(samples), *self.fields[0].shape), np.uint8)
        images.draw(boxes, np.tile([0, 0, *self._size], (len(out), 1)), flips, out, is_fast=self._training)
        return [out]

    def _choose(self, sizes: NDArray[np.int64], samples: ViewSamples) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Takes [height and width, sample]. Returns [sample, top, left, height and width], and the flips."""
        view, aspect = self._view, self._size[1] / self._size[0]
        if not self._training:
            shapes = _largest(sizes, aspect, view.center)
            return np.concatenate([(sizes - shapes) // 2, shapes]).T, np.zeros(len(samples), np.bool_)
        draws = samples.draws(self._name, _SHAPES + 2 * _TRIES)
        for_area, for_ratio = (draws[_SHAPES:] / 2.0**63).reshape(2, _TRIES, -1)
        areas = sizes.prod(axis=0) * (view.scale[0] + for_area * (view.scale[1] - view.scale[0]))
        ratios = aspect * view.ratio[0] * np.exp(for_ratio * math.log(view.ratio[1] / view.ratio[0]))
        tried = np.maximum(np.rint(np.sqrt([areas / ratios, areas * ratios])), 1).astype(np.int64)  # [2, try, sample]
        fits = (tried <= sizes[:, None]).all(axis=0)
        # If no try fits, the box is the largest one in the centre whose shape is allowed.
        fallback = _largest(sizes, np.clip(sizes[1] / sizes[0], aspect * view.ratio[0], aspect * view.ratio[1]))
        has_fit = fits.any(axis=0)
        shapes = np.where(has_fit, tried[:, fits.argmax(axis=0), np.arange(len(samples))], fallback)
        corners = np.where(has_fit, draws[[_TOP, _LEFT]] % (sizes - shapes + 1), (sizes - shapes) // 2)
        return np.concatenate([corners, shapes]).T, (draws[_FLIP] & bool(view.flip)).astype(np.bool_)


def _largest(sizes: NDArray[np.int64], aspect: float | NDArray[np.float64], share: float = 1) -> NDArray[np.int64]:
    """Returns the height and the width of the largest box in each image that is `aspect` times as wide as high."""
    heights = np.minimum(sizes[0], sizes[1] / aspect) * share
    shapes: NDArray[np.int64] = np.clip(np.rint([heights, heights * aspect]).astype(np.int64), 1, sizes)
    return shapes
