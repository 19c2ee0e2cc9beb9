"""Draws boxes of stored images into a batch. It decodes or reads no more of each image than its box needs."""

import abc

import numpy as np
from numpy.typing import NDArray

from shardsmith.features import image, pixels, raw_pixels
from shardsmith.features.base import Feature
from shardsmith.kernels import arrays, scaling
from shardsmith.kernels.spans import Spans
from shardsmith.reader.views.samples import ViewSamples
from shardsmith.records.decode import Column

Ints = NDArray[np.int64]
Bytes = NDArray[np.uint8]
Flags = NDArray[np.bool_]


def of(feature: Feature, column: Column, samples: ViewSamples) -> "StoredImages":
    return (_RawImages if feature.has_raw_pixels else _EncodedImages)(feature.name, column, samples)


class StoredImages(abc.ABC):
    """The images of some samples, whose `sizes` are known before any pixel is decoded."""

    sizes: Ints  # [sample, height and width]
    _job_bytes: int  # of stored and of drawn pixels, for one job of a thread
    _least_shared_bytes = 0  # of drawn pixels, below which handing jobs to other threads costs more than it gains

    def __init__(self, name: str, column: Column, samples: ViewSamples) -> None:
        assert isinstance(column.items, Spans)
        self._name, self._spans, self._samples = name, column.items, samples
        self._lengths = column.items.sizes.astype(np.int64)

    def draw(self, boxes: Ints, targets: Ints, flips: Flags, out: Bytes, *, is_fast: bool) -> None:
        """Scales a box of each image to a target in `out`. Both are [sample, top, left, height and width].

        A flip mirrors the picture within its target. `is_fast` allows a less exact JPEG decoder.
        """
        rows = np.arange(len(out))
        step = max(self._job_bytes * len(out) // (out.nbytes + int(self._lengths.sum()) + 1), 1)

        def job(first: int) -> None:
            own = slice(first, first + step)
            self._draw(rows[own], boxes[own], targets[own], flips[own], out[own], is_fast)

        run = self._samples.map if out.nbytes >= self._least_shared_bytes else map
        list(run(job, range(0, len(out), step)))

    @abc.abstractmethod
    def _draw(self, rows: Ints, boxes: Ints, targets: Ints, flips: Flags, out: Bytes, is_fast: bool) -> None:
        """Does the work of `draw` for some of the samples."""

    def _damaged(self, row: int, cause: object) -> Exception:
        problem = f"is in a block with an image that does not decode ({cause})"
        return self._samples.store.damaged(self._samples.blocks[row], 0, problem)


class _EncodedImages(StoredImages):
    """JPEGs and PNGs, which are decoded one by one."""

    _job_bytes = 1 << 20

    def __init__(self, name: str, column: Column, samples: ViewSamples) -> None:
        super().__init__(name, column, samples)
        data, places = self._spans.data, zip(self._spans.starts.tolist(), self._lengths.tolist(), strict=True)
        self._encoded = [data[at : at + size] for at, size in places]
        self._sizes: list[tuple[int, int]] = []
        try:
            self._sizes.extend(map(image.size_of, self._encoded))
        except ValueError as error:
            raise self._damaged(len(self._sizes), error) from None
        self.sizes = np.array(self._sizes).reshape(-1, 2)

    def _draw(self, rows: Ints, boxes: Ints, targets: Ints, flips: Flags, out: Bytes, is_fast: bool) -> None:
        decoder = pixels.BoxDecoder(is_fast)
        for row, box, target, flip, own in zip(
            rows, boxes.tolist(), targets.tolist(), flips.tolist(), out, strict=True
        ):
            try:
                decoder.scaled(self._encoded[row], self._sizes[row], box, pixels.part(own, target), flip)
            except ValueError as error:
                raise self._damaged(row, error) from None


class _RawImages(StoredImages):
    """Raw pixels. A small image has been fetched with its record. Of a long one, only some segments are ever read."""

    _job_bytes, _least_shared_bytes = 8 << 20, 24 << 20

    def __init__(self, name: str, column: Column, samples: ViewSamples) -> None:
        super().__init__(name, column, samples)
        self._is_long, self._first_segments = ~column.present, np.zeros(len(samples), np.int64)
        self.sizes = np.empty((len(samples), 2), np.int64)
        if len(short := np.flatnonzero(column.present)):
            self.sizes[short] = _sizes(self._spans.data, self._spans.starts[short])
        if len(long := np.flatnonzero(self._is_long)):
            self._measure_long(long)
        is_wrong = (raw_pixels.stored_bytes(*self.sizes.T) != self._lengths) | (self.sizes < 1).any(axis=1)
        if (is_wrong := is_wrong | (self.sizes[:, 1] > raw_pixels.MAX_WIDTH)).any():
            raise self._damaged(int(is_wrong.argmax()), "its size is not that of its raw pixels")

    def _measure_long(self, rows: Ints) -> None:
        store, blocks = self._samples.store, self._samples.blocks[rows]
        segments = store.segments[self._name]
        first, last = segments.bounds[blocks], segments.bounds[blocks + 1] - 1
        each = segments.sizes[first].astype(np.int64)
        self._first_segments[rows], self._lengths[rows] = first, (last - first) * each + segments.sizes[last]
        self.sizes[rows] = raw_pixels.sizes_of(self._lengths[rows], each)
        if (is_flat := first == last).any():  # with fewer rows than a segment, so only its header tells
            data, bounds = store.read_segments(self._name, first[is_flat])
            self.sizes[rows[is_flat]] = _sizes(data, bounds[:-1])

    def _draw(self, rows: Ints, boxes: Ints, targets: Ints, flips: Flags, out: Bytes, is_fast: bool) -> None:
        strides, is_long = raw_pixels.row_stride(self.sizes[rows, 1]), self._is_long[rows]
        starts = raw_pixels.FIRST_PIXEL + boxes[:, 0] * strides + 3 * boxes[:, 1]  # in each image
        places = np.arange(len(out)) * out.strides[0] + targets[:, 0] * out.strides[1] + 3 * targets[:, 1]
        out_strides = np.full(len(out), out.strides[1])
        table = np.column_stack([starts, strides, boxes[:, 2:], places, out_strides, targets[:, 2:], flips])
        if len(short := table[~is_long]):
            short[:, 0] += self._spans.starts[rows[~is_long]]
            _scale(self._spans.data, short, out)
        if len(long := table[is_long]):
            start, stride, height, width = long[:, :4].T
            each = raw_pixels.SEGMENT_ROWS * stride
            skipped, within = np.divmod(start, each)
            counts = (within + (height - 1) * stride + 3 * width - 1) // each + 1
            numbers = arrays.joined_ranges(self._first_segments[rows[is_long]] + skipped, counts)
            data, bounds = self._samples.store.read_segments(self._name, numbers)
            long[:, 0] = bounds[np.cumsum(counts) - counts] + within
            _scale(data, long, out)


def _sizes(data: Bytes, starts: NDArray[np.integer]) -> NDArray[np.uint32]:
    """Returns the height and the width of the PNGs that begin at `starts`."""
    header = data.take(starts[:, None] + raw_pixels.SIZE_AT + np.arange(8), mode="clip")
    return header.view(">u4")[:, ::-1]


def _scale(data: Bytes, table: Ints, out: Bytes) -> None:
    """Takes the table of `scaling.scale_boxes`."""
    flat, is_far = out.reshape(-1), ~scaling.can_scale(table[:, 2], table[:, 3], table[:, 6], table[:, 7])
    scaling.scale_boxes(data, table[~is_far], flat, scaling.scratch_for(int(table[:, 3].max()), out.shape[2]))
    for *regions, flip in table[is_far].tolist():
        pixels.scale(_region(data, *regions[:4]), _region(flat, *regions[4:]), bool(flip))


def _region(data: Bytes, start: int, stride: int, height: int, width: int) -> Bytes:
    return np.ndarray((1, height, width, 3), np.uint8, data, start, (0, stride, 3, 1))
