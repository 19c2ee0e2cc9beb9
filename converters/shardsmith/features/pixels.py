"""Decodes a box of a stored image or frame to a given size, and as little else as the format allows."""

import itertools
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from shardsmith.features import image, jpeg, jpeg_regions
from shardsmith.features.jpeg import Pixels
from shardsmith.kernels import pool, scaling

Box = tuple[int, int, int, int]  # top, left, height and width

_LEAST_FAST_PIXELS = 128 * 128  # a smaller box takes too little time for a less exact decoder to be worth it
_STACKED_PIXELS = 400_000  # of frames that are decoded in one call, so that they stay in the CPU's cache


class BoxDecoder:
    """Decodes boxes one after another through the same buffers, so each thread needs its own.

    With `is_fast`, large boxes of JPEGs are decoded with libjpeg-turbo's fast transform and without smoothing the
    colour. Otherwise their pixels are exactly those of the whole image. The methods raise `ValueError` for bad data.
    """

    def __init__(self, is_fast: bool = False) -> None:
        self._is_fast = is_fast
        self._cutter, self._pixels = jpeg_regions.JpegCutter(), np.empty(0, np.uint8)

    def scaled(self, data: Pixels, size: tuple[int, int], box: Box, out: Pixels, flip: bool = False) -> None:
        """Scales a box of an RGB JPEG or PNG with this height and width into `out`, and perhaps mirrors it."""
        top, left, height, width = box
        if image.is_png(data):
            scale(png_box(data, size, box)[None], out[None], flip)
            return
        step = jpeg.reduction(max(out.shape[0] / height, out.shape[1] / width))
        if step > 1:
            top, left, bottom, right = ((edge + step // 2) // step for edge in (top, left, top + height, left + width))
            box = top, left, bottom - top, right - left
        scale(self.jpeg_box(data, size, step, box)[None], out[None], flip)

    def jpeg_box(self, data: Pixels, size: tuple[int, int], step: int, box: Box, colours: str = "RGB") -> Pixels:
        """Returns a box of the JPEG as it is at 1 / `step` of its size. The pixels are valid until the next call."""
        top, left, height, width = box
        is_fast = self._is_fast and height * width >= _LEAST_FAST_PIXELS
        margin = 0 if is_fast else 2  # smoothing the colour of a pixel takes that of its neighbours
        region, first_row, first_column, rows, columns = self._cutter.cut(
            data,
            (top - margin) * step,
            (left - margin) * step,
            (top + height + margin) * step,
            (left + width + margin) * step,
        )
        # In a sliver of a few pixels, the decoder would choose another scale or another way to smooth.
        if rows >= 8 and columns >= 8 * step:
            top, left = top - first_row // step, left - first_column // step
            pixels = self._decode(region, (rows, columns), step, colours, is_fast, is_whole=False)
        else:
            pixels = self._decode(data if rows else region, size, step, colours, is_fast, is_whole=True)
        return pixels[top : top + height, left : left + width]

    def jpeg_boxes(
        self, data: Pixels, bounds: NDArray[np.int64], size: tuple[int, int], step: int, box: Box, colours: str
    ) -> Iterator[Pixels]:
        """Yields the same box of each JPEG between `bounds`, some at a time as [image, row, column, channel]."""
        top, left, height, width = box
        # Smoothing would mix the edges of stacked frames.
        can_stack = self._is_fast and height * width >= _LEAST_FAST_PIXELS
        count = max(_STACKED_PIXELS * step * step // (size[0] * size[1]), 1)
        for first in range(0, len(bounds) - 1, count):
            own = bounds[first : first + count + 1]
            room = self._cutter.room(int(own[-1] - own[0]) + jpeg_regions.INTERVAL_BYTES)
            used, rows = jpeg_regions.stack(data, own, (top + height) * step, room) if can_stack else (0, 0)
            if used:
                pixels = self._decode(
                    room[:used], (rows * (len(own) - 1), size[1]), step, colours, True, is_whole=False
                )
                pixels = pixels.reshape(-1, rows // step, *pixels.shape[1:])
                yield pixels[:, top : top + height, left : left + width]
            else:
                for start, stop in itertools.pairwise(own):
                    yield self.jpeg_box(data[start:stop], size, step, box, colours)[None]

    def _decode(
        self, data: Pixels, size: tuple[int, int], step: int, colours: str, is_fast: bool, *, is_whole: bool
    ) -> Pixels:
        """Unless the JPEG `is_whole`, it has data that is left over, which a strict decoder refuses."""
        rows, columns = -(-size[0] // step), -(-size[1] // step)
        if len(self._pixels) < 3 * rows * columns:
            self._pixels = pool.empty((3 * rows * columns,), np.uint8)
        pixels: Pixels = simplejpeg.decode_jpeg(
            data, colours, is_fast, is_fast, rows, columns, buffer=self._pixels, strict=is_whole
        )
        return pixels


def part(pixels: Pixels, box: Sequence[int]) -> Pixels:
    """Returns a box of an image, or the same box of several."""
    top, left, height, width = box
    return pixels[..., top : top + height, left : left + width, :]


def png_box(data: Pixels, size: tuple[int, int], box: Box, channels: int = 3) -> Pixels:
    pixels = cv2.imdecode(data, cv2.IMREAD_COLOR if channels == 3 else cv2.IMREAD_GRAYSCALE)
    if pixels is None or pixels.shape[:2] != size:
        raise ValueError("it is not a valid PNG")
    own = part(np.atleast_3d(pixels), box)
    return np.asarray(cv2.cvtColor(own, cv2.COLOR_BGR2RGB)) if channels == 3 else own


def scale(images: Pixels, out: Pixels, flip: bool) -> None:
    """Scales [image, row, column, channel] into `out`, and perhaps mirrors each image from left to right."""
    if not images.size:
        raise ValueError("it is smaller than its size says")
    if images.shape[3] == 3 and scaling.can_scale(*images.shape[1:3], *out.shape[1:3]):
        scaling.scale_images(images, out[: len(images)], flip, scaling.scratch_for(images.shape[2], out.shape[2]))
        return
    for pixels, own in zip(images, out, strict=False):
        jpeg.resize(pixels, own)
        if flip:
            cv2.flip(own, 1, own)
