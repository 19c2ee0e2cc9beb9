"""Decides which part of each image goes where in the batch. Pixels, boxes and masks all follow these placements."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardsmith.reader.views.samples import ViewSamples

Ints = NDArray[np.int64]

_TRIES = 10
_TOP, _LEFT, _FLIP, _SHAPES = range(4)  # the draws of a sample. An area and a ratio follow for each try.


@dataclass(frozen=True)
class Placements:
    """For each sample, a region of the stored image and the region of the output that it is scaled to.

    Regions are [sample, top, left, height and width]. A flip mirrors the picture within its target.
    """

    sources: Ints
    targets: Ints
    flips: NDArray[np.bool_]

    def inverse(self) -> "Placements":
        return Placements(self.targets, self.sources, self.flips)

    def move(self, corners: NDArray[np.floating], samples: Ints) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Takes boxes as [box, xmin, ymin, xmax and ymax], and the sample of each.

        Returns them in the output, both whole and clipped to their targets.
        """
        sources, targets = self.sources[samples], self.targets[samples]
        starts, extents = [1, 0, 1, 0], [3, 2, 3, 2]  # in a region, along the axis of each corner
        whole = (corners - sources[:, starts]) * targets[:, extents] / sources[:, extents]
        flipped = self.flips[samples]
        whole[flipped, ::2] = targets[flipped, 3:] - whole[flipped, 2::-2]
        return whole + targets[:, starts], whole.clip(0, targets[:, extents]) + targets[:, starts]


@dataclass(frozen=True)
class Framing:
    """The options of `Image` that decide its placements. These depend only on the images' sizes and on the draws."""

    size: tuple[int, ...]
    pads: bool
    flip: bool
    scale: Sequence[float]
    ratio: Sequence[float]
    center: float
    drawn_as: str | None  # the name that seeds the random choices, or None outside training

    def place(self, sizes: Ints, samples: ViewSamples | None = None) -> Placements:
        """Takes [sample, height and width]. Outside training it needs no `samples`."""
        draws = None if samples is None or not self.drawn_as else samples.draws(self.drawn_as, _SHAPES + 2 * _TRIES)
        images, outputs = sizes.T, np.tile(self.size, (len(sizes), 1)).T
        if self.pads:
            sources, targets = _centred(images, images), self._inset(images, outputs, draws)
        else:
            sources, targets = self._crop(images, draws), _centred(outputs, outputs)
        flips = np.zeros(len(sizes), np.bool_) if draws is None else (draws[_FLIP] & self.flip).astype(np.bool_)
        return Placements(sources, targets, flips)

    def _crop(self, sizes: Ints, draws: Ints | None) -> Ints:
        """Here and below, sizes and shapes are [height and width, sample]."""
        aspect = self.size[1] / self.size[0]
        if draws is None:
            return _centred(_largest(sizes, aspect, self.center), sizes)
        for_area, for_ratio = (draws[_SHAPES:] / 2.0**63).reshape(2, _TRIES, -1)
        areas = sizes.prod(axis=0) * (self.scale[0] + for_area * (self.scale[1] - self.scale[0]))
        ratios = aspect * self.ratio[0] * np.exp(for_ratio * math.log(self.ratio[1] / self.ratio[0]))
        tried = np.maximum(np.rint(np.sqrt([areas / ratios, areas * ratios])), 1).astype(np.int64)  # [2, try, sample]
        fits = (tried <= sizes[:, None]).all(axis=0)
        # If no try fits, the crop is the largest one in the centre whose shape is allowed.
        fallback = _largest(sizes, np.clip(sizes[1] / sizes[0], aspect * self.ratio[0], aspect * self.ratio[1]))
        has_fit = np.asarray(fits.any(axis=0))
        shapes = np.where(has_fit, tried[:, fits.argmax(axis=0), np.arange(sizes.shape[1])], fallback)
        return np.where(has_fit[:, None], _anywhere(shapes, sizes, draws), _centred(shapes, sizes))

    def _inset(self, sizes: Ints, outputs: Ints, draws: Ints | None) -> Ints:
        """Returns the regions of the output that whole pictures fill."""
        aspects = sizes[1] / sizes[0]
        if draws is None or self.scale[0] == 1:
            return _centred(_largest(outputs, aspects), outputs)
        shares = self.scale[0] + draws[_SHAPES] / 2.0**63 * (self.scale[1] - self.scale[0])
        return _anywhere(_largest(outputs, aspects, np.sqrt(shares)), outputs, draws)


def _largest(sizes: Ints, aspect: float | NDArray[np.float64], share: float | NDArray[np.float64] = 1) -> Ints:
    """Returns the largest shape within each size that is `aspect` times as wide as high, with its sides scaled."""
    heights = np.minimum(sizes[0], sizes[1] / aspect) * share
    shapes: Ints = np.clip(np.rint([heights, heights * aspect]).astype(np.int64), 1, sizes)
    return shapes


def _centred(shapes: Ints, sizes: Ints) -> Ints:
    return np.concatenate([(sizes - shapes) // 2, shapes]).T


def _anywhere(shapes: Ints, sizes: Ints, draws: Ints) -> Ints:
    return np.concatenate([draws[[_TOP, _LEFT]] % (sizes - shapes + 1), shapes]).T
