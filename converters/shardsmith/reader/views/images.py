"""The view of images. It chooses each crop from the image's size, and then decodes no more than that crop needs."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np

from shardsmith.kernels import pool
from shardsmith.options import validation
from shardsmith.options.errors import UsageError
from shardsmith.reader.arguments import height_and_width, image_size
from shardsmith.reader.views.base import ArraySpec, BoundView, View, ViewContext
from shardsmith.reader.views.geometry import Framing
from shardsmith.reader.views.samples import ViewSamples
from shardsmith.records.decode import Column

_SCALE, _RATIO = (0.08, 1.0), (3 / 4, 4 / 3)


@dataclass(frozen=True)
class Image(View):
    """Decodes each image to RGB pixels, as uint8 `[B, size, size, 3]`.

    In training, each sample is a random resized crop: a box of random area and shape, scaled to `size`. The box and
    the flip depend only on the seed, the epoch and the sample. Outside training, a sample is the centre square of
    the image, scaled to `size`. Boxes and masks move with the pixels.

    Args:
        size: The side of the square, or the height and the width.
        flip: Whether to mirror half of the images from left to right in training.
        scale: The smallest and the largest fraction of the image's area that a box covers in training.
        ratio: The smallest and the largest aspect ratio (width to height) of a box, relative to that of `size`. With
            `scale=(1, 1)` and `ratio=(1, 1)`, training takes the centre square too.
        center: The side of the centre square as a fraction of the image's shorter side, outside training.
            ImageNet models are usually scored with 0.875.
        fit: "crop" does what is described above. "pad" keeps the whole picture and its shape, in the centre between
            black bars. If you also give a `scale`, training shrinks it to such a fraction of its area and moves it at
            random. The default is "crop", except outside training for images with boxes or masks, which are padded.
    """

    size: int | Sequence[int] = 224
    flip: bool = False
    _: KW_ONLY
    scale: Sequence[float] = _SCALE
    ratio: Sequence[float] = _RATIO
    center: float = 1.0
    fit: Literal["crop", "pad"] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", image_size("size", self.size))
        if not isinstance(self.flip, bool | np.bool_):
            raise UsageError(f"flip must be True or False, got {self.flip!r}. Give a height and a width as one tuple.")
        object.__setattr__(self, "scale", _range("scale", self.scale, 1))
        object.__setattr__(self, "ratio", _range("ratio", self.ratio, 100))
        if not _is_within(self.center, 1):
            raise UsageError(f"center must be above 0 and at most 1, got {self.center!r}.")
        if self.fit is not None:
            validation.choice("fit", self.fit, ("crop", "pad"))
        if self.fit == "pad" and (self.center != 1 or self.ratio not in (_RATIO, (1, 1))):
            raise UsageError('fit="pad" keeps the whole picture and its shape. Leave out center and ratio.')

    def _bind(self, context: ViewContext) -> BoundView:
        context.require("Image", "images")
        return _BoundImage(self._framing(context), context)

    def _framing(self, context: ViewContext) -> Framing:
        is_annotated = any(feature.is_annotation for feature in context.all_features)
        pads = self.fit == "pad" if self.fit else is_annotated and not context.training and self.center == 1
        scale = (1, 1) if pads and self.scale == _SCALE else self.scale
        drawn_as = context.feature.drawn_as if context.training else None
        return Framing(height_and_width(self.size), pads, bool(self.flip), scale, self.ratio, self.center, drawn_as)


def _is_within(value: object, limit: float) -> bool:
    return isinstance(value, Real) and 0 < float(value) <= limit


def _range(name: str, pair: Any, limit: float) -> tuple[float, float]:
    is_pair = isinstance(pair, Sequence) and len(pair) == 2 and all(_is_within(end, limit) for end in pair)
    if not is_pair or pair[0] > pair[1]:
        raise UsageError(f"{name} must be two numbers above 0 and at most {limit}, the smaller first, got {pair!r}.")
    return float(pair[0]), float(pair[1])


class _BoundImage(BoundView):
    """Places each image, and decodes it straight into the batch."""

    def __init__(self, framing: Framing, context: ViewContext) -> None:
        self._framing, self._feature, self._training = framing, context.feature, context.training
        # OpenCV is slow to import. It is imported here and not in a thread, where a fork could interrupt the import.
        from shardsmith.reader.views import stored_images

        self._stored_images = stored_images.of
        self.fields = [ArraySpec(context.name, np.dtype(np.uint8), (*framing.size, 3))]

    def apply(self, columns: Sequence[Column], samples: ViewSamples) -> list[Any]:
        images = self._stored_images(self._feature, columns[0], samples)
        placements = self._framing.place(images.sizes, samples)
        out = pool.empty((len(samples), *self.fields[0].shape), np.uint8)
        if self._framing.pads:
            out.fill(0)
        images.draw(placements.sources, placements.targets, placements.flips, out, is_fast=self._training)
        return [out]
