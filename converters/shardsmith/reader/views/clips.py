"""The view of frames. It chooses the frames first, and then reads and decodes only those."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsmith.features import image, raw_pixels
from shardsmith.kernels import pool
from shardsmith.options.errors import UsageError
from shardsmith.reader.arguments import height_and_width, image_size, integer
from shardsmith.reader.views.base import ArraySpec, BoundView, View, ViewContext
from shardsmith.reader.views.samples import ViewSamples
from shardsmith.records.decode import Column

Ints = NDArray[np.int64]
Bytes = NDArray[np.uint8]

_START, _SIDE, _TOP, _LEFT, _FLIP, _SEGMENTS = range(6)


@dataclass(frozen=True)
class Clip(View):
    """Decodes a clip of each video to RGB pixels, as uint8 `[B, length, crop, crop, 3]`.

    In training, the start, the scale, the crop and the flip are chosen at random, once for each clip. Otherwise a clip
    has the middle frames of the video, and the centre square of each is scaled to `crop`. A video that is too short
    is repeated from its start.

    Optical flow gets the same frames, crop and flip as `frames`, and has the two channels x and y. A flip turns each
    value of x into 255 minus it.

    Args:
        length: The number of frames in a clip.
        crop: The side of the square crop, or its height and width.
        short_side: The size to which a frame's short side is scaled before cropping, or a list of sizes to choose
            from. By default frames keep their size, unless they are smaller than the crop.
        stride: The distance between the frames of a clip. With 2, it has every second frame.
        flip: Whether to mirror half of the clips in training.
        clips: The number of clips from each video in an epoch. Outside training they are evenly spaced.
        segments: Whether to divide the video into `length` equal segments and take one frame from each. That is a
            random frame of the segment in training, and otherwise its middle frame.
        crops: 1 or 3. With 3, each clip gives three samples outside training: crops from both ends and from the
            centre of the side along which the frame is longer than the crop.
    """

    length: int = 16
    crop: int | Sequence[int] = 112
    short_side: int | Sequence[int] | None = None
    stride: int = 1
    flip: bool = False
    clips: int = 1
    _: KW_ONLY
    segments: bool = False
    crops: int = 1

    def __post_init__(self) -> None:
        for name in ("length", "stride", "clips"):
            integer(name, getattr(self, name), 1, 1 << 16)
        object.__setattr__(self, "crop", image_size("crop", self.crop))
        if integer("crops", self.crops, 1) not in (1, 3):
            raise UsageError(f"crops must be 1 or 3, got {self.crops!r}.")
        if self.segments and self.stride != 1:
            raise UsageError("stride cannot be used with segments, which spread the frames over the whole video.")
        if self.short_side is not None:
            sides: Any = self.short_side if hasattr(self.short_side, "__len__") else [self.short_side]
            if not len(sides):
                raise UsageError("short_side must be a number, or a list of them.")
            name, least = f"short_side, for a crop of {self.crop},", min(height_and_width(self.crop))
            object.__setattr__(self, "short_side", tuple(integer(name, s, least, 1 << 16) for s in sides))

    def _bind(self, context: ViewContext) -> BoundView:
        context.require("Clip", "frames")
        return _BoundClip(self, context)


class _BoundClip(BoundView):
    """Chooses the frames of each clip, and decodes them straight into the batch."""

    def __init__(self, view: Clip, context: ViewContext) -> None:
        self._view, self._name, self._training = view, context.name, context.training
        self._size = height_and_width(view.crop)
        self._sides = view.short_side if isinstance(view.short_side, Sequence) else ()
        self._crops = 1 if context.training else view.crops
        self.repeats = view.clips * self._crops
        # OpenCV is slow to import. It is imported here and not in a thread, where a fork could interrupt the import.
        from shardsmith.features import pixels

        self._pixels = pixels
        feature = context.feature
        self._images = feature.images_per_frame  # an RGB one, or a grey one for each axis of the flow
        self._drawn_as, self._channels, self._is_raw = (
            feature.drawn_as,
            feature.channels,
            feature.has_raw_pixels,
        )
        self.fields = [
            ArraySpec(context.name, feature.dtype, (view.length, *self._size, self._images * feature.channels))
        ]

    def apply(self, columns: Sequence[Column], samples: ViewSamples) -> list[Any]:
        view, blocks, owners = self._view, samples.store, samples.blocks
        bounds = blocks.segments[self._name].bounds
        first = bounds[owners]
        draws = samples.draws(self._drawn_as, _SEGMENTS + view.length if view.segments else _SEGMENTS)
        clips, crops = np.divmod(samples.places % self.repeats, self._crops)
        choose = self._from_segments if view.segments else self._from_window
        frames = first[:, None] + self._images * choose((bounds[owners + 1] - first) // self._images, clips, draws)
        halves = crops if self._crops > 1 else np.ones_like(crops)
        out = pool.empty((len(samples), *self.fields[0].shape), np.uint8)

        def fill(row: int) -> None:
            distinct, places = np.unique(frames[row], return_inverse=True)
            data, ends = blocks.read_segments(self._name, (distinct[:, None] + np.arange(self._images)).ravel())
            is_in_order = np.array_equal(distinct, frames[row])
            clip = out[row] if is_in_order else pool.empty((len(distinct), *out.shape[2:]), np.uint8)
            try:
                self._decode(data, ends.astype(np.int64), draws[:, row], int(halves[row]), clip)
            except ValueError as error:
                raise blocks.damaged(owners[row], 0, f"has a frame that does not decode ({error})") from None
            if not is_in_order:
                clip.take(places, axis=0, out=out[row], mode="clip")

        list(samples.map(fill, range(len(samples))))
        return [out]

    def _from_window(self, counts: Ints, clips: Ints, draws: Ints) -> Ints:
        """Returns the frame numbers of each sample, given the length of its video and the number of its clip."""
        view = self._view
        room = np.maximum(counts - (view.length - 1) * view.stride - 1, 0)
        if self._training:
            starts = draws[_START] % (room + 1)
        else:
            starts = room // 2 if view.clips == 1 else room * clips // (view.clips - 1)
        frames: Ints = (starts[:, None] + view.stride * np.arange(view.length)) % counts[:, None]
        return frames

    def _from_segments(self, counts: Ints, clips: Ints, draws: Ints) -> Ints:
        view = self._view
        edges = counts[:, None] * np.arange(view.length + 1) // view.length
        sizes = np.maximum(np.diff(edges), 1)
        within = draws[_SEGMENTS:].T % sizes if self._training else sizes * (2 * clips[:, None] + 1) // (2 * view.clips)
        frames: Ints = edges[:, :-1] + within
        return frames

    def _decode(self, data: Bytes, bounds: Ints, draws: Ints, halves: int, clip: Bytes) -> None:
        """Decodes the images between `bounds` into a clip.

        Outside training, `halves` places the crop: 0 at the start of the frame, 1 in its centre and 2 at its end.
        """
        from shardsmith.features import jpeg

        crop, size = self._size, image.size_of(data[: bounds[1]])
        height, width = size
        side = min(size) * max(crop[0] * width, crop[1] * height) / (height * width)  # at which the crop fits
        if self._training:
            side = max(self._sides[draws[_SIDE] % len(self._sides)] if self._sides else min(size), side)
        step = jpeg.reduction(side / min(size))
        shape = [-(-each // step) for each in size]  # of a decoded frame
        sides = [min(max(round(min(shape) * crop[i] / side), 1), shape[i]) for i in range(2)]
        rooms = {_TOP: shape[0] - sides[0], _LEFT: shape[1] - sides[1]}
        top, left = [int(draws[i] % (room + 1)) if self._training else room * halves // 2 for i, room in rooms.items()]
        is_flipped = bool(self._training and self._view.flip and draws[_FLIP] & 1)
        planes = clip if self._images == 1 else np.empty((len(bounds) - 1, *crop, 1), np.uint8)
        done = 0
        for images in self._boxes(data, bounds, size, step, (top, left, sides[0], sides[1])):
            self._pixels.scale(images, planes[done:], is_flipped)
            done += len(images)
        if self._images > 1:
            clip[..., :1], clip[..., 1:] = 255 - planes[::2] if is_flipped else planes[::2], planes[1::2]

    def _boxes(
        self, data: Bytes, bounds: Ints, size: tuple[int, int], step: int, box: tuple[int, int, int, int]
    ) -> Iterator[Bytes]:
        """Yields a box of each image, some at a time. `box` is for a JPEG that is decoded at 1 / `step` of its size."""
        top, left, height, width = (step * each for each in box)
        if self._is_raw:
            images = raw_pixels.view(data, len(bounds) - 1, size, self._channels)
            yield self._pixels.part(images, (top, left, height, width))
            return
        decoder, done = self._pixels.BoxDecoder(is_fast=self._training), 0
        for is_png, run in itertools.groupby((data[bounds[:-1]] == raw_pixels.PNG_SIGNATURE[0]).tolist()):
            own = bounds[done : (done := done + len(list(run))) + 1]
            if is_png:
                for start, stop in itertools.pairwise(own):
                    yield self._pixels.png_box(data[start:stop], size, (top, left, height, width), self._channels)[None]
            else:
                yield from decoder.jpeg_boxes(data, own, size, step, box, "RGB" if self._channels == 3 else "GRAY")
