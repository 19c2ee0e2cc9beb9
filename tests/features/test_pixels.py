"""A box of a JPEG has the pixels that Pillow finds there in the whole image."""

import io
import itertools

import numpy as np
import pytest
import simplejpeg
from PIL import Image
from sklearn.datasets import load_sample_images

from shardsmith.features import jpeg_regions
from shardsmith.features.pixels import BoxDecoder
from shardsmith.media import jpeg_editing

FORMS = {
    "plain": {},
    "tiled": {"restart_marker_blocks": 1},
    "wide tiles": {"restart_marker_blocks": 3},
    "a tile a row": {"restart_marker_rows": 1},
    "progressive": {"progressive": True},
    "progressive tiles": {"progressive": True, "restart_marker_blocks": 1},
    "optimized": {"optimize": True},
}


def noise(random, size, mode="RGB", **options):
    image = Image.fromarray(random.integers(0, 256, (*size, 3), np.uint8)).convert(mode)
    image.save(data := io.BytesIO(), "JPEG", **options)
    return np.frombuffer(data.getvalue(), np.uint8)


def any_box(random, shape):
    top, left = (int(random.integers(side)) for side in shape[:2])
    return top, left, int(random.integers(1, shape[0] - top + 1)), int(random.integers(1, shape[1] - left + 1))


def part(pixels, box):
    return pixels[box[0] : box[0] + box[2], box[1] : box[1] + box[3]]


@pytest.mark.parametrize("subsampling", [0, 1, 2])
@pytest.mark.parametrize("form", FORMS)
def test_a_box_is_exactly_that_part_of_the_image(form, subsampling):
    random, decoder = np.random.default_rng(0), BoxDecoder()
    for _ in range(40):
        size, step = tuple(random.integers(8, 150, 2).tolist()), int(random.choice([1, 1, 2, 4, 8]))
        data = noise(random, size, subsampling=subsampling, **FORMS[form])
        image = Image.open(io.BytesIO(data))
        image.draft("RGB", (size[1] // step, size[0] // step))
        if (whole := np.asarray(image)).shape[:2] == tuple(-(-side // step) for side in size):
            for box in (any_box(random, whole.shape) for _ in range(8)):
                np.testing.assert_array_equal(decoder.jpeg_box(data, size, step, box), part(whole, box))


@pytest.mark.parametrize("form", ["plain", "tiled"])
def test_only_the_units_of_a_box_are_kept(form):
    data = noise(np.random.default_rng(0), (160, 320), **FORMS[form])
    part, *region = jpeg_regions.JpegCutter().cut(data, 40, 70, 60, 100)
    assert region == [32, 64, 32, 48]
    assert len(part) < len(data) / 8
    assert simplejpeg.decode_jpeg(part, strict=True).shape == (32, 48, 3)


@pytest.mark.parametrize("quality", [5, 60, 90, 100])
@pytest.mark.parametrize("form", ["plain", "optimized"])
def test_a_region_of_a_photo_without_restart_markers_is_a_valid_jpeg_with_the_same_pixels(form, quality):
    random, cutter, narrowed = np.random.default_rng(0), jpeg_regions.JpegCutter(), 0
    for photo, mode, subsampling in itertools.product(load_sample_images().images, ["RGB", "L"], [0, 1, 2]):
        image = Image.fromarray(photo[3:, 5:]).convert(mode)
        image.save(file := io.BytesIO(), "JPEG", quality=quality, subsampling=subsampling, **FORMS[form])
        data = np.frombuffer(file.getvalue(), np.uint8)
        whole = simplejpeg.decode_jpeg(data, fastupsample=True)
        for top, left, height, width in (any_box(random, whole.shape) for _ in range(5)):
            region, *box = cutter.cut(data, top, left, top + height, left + width)
            if 0 < box[3] < image.width:
                narrowed += 1
                np.testing.assert_array_equal(simplejpeg.decode_jpeg(region, fastupsample=True), part(whole, box))
    assert narrowed > 40


@pytest.mark.parametrize("form", FORMS)
def test_the_neutral_colour_of_a_grey_jpeg_is_not_decoded(form):
    random = np.random.default_rng(0)
    grey = noise(random, (150, 170), "L", **FORMS[form]).tobytes()
    data, whole = np.frombuffer(jpeg_editing.with_three_channels(grey), np.uint8), simplejpeg.decode_jpeg(grey)
    assert simplejpeg.decode_jpeg_header(jpeg_regions.JpegCutter().cut(data, 0, 0, 150, 170)[0])[2] == "Gray"
    for box in ((0, 0, 150, 170), *(any_box(random, whole.shape) for _ in range(20))):
        np.testing.assert_array_equal(BoxDecoder().jpeg_box(data, (150, 170), 1, box), part(whole, box))


@pytest.mark.parametrize(("mode", "colours"), [("RGB", "RGB"), ("L", "GRAY")])
@pytest.mark.parametrize("form", [*FORMS, "mixed", "with a tail"])
def test_stacked_frames_are_those_that_are_decoded_singly(form, mode, colours):
    random = np.random.default_rng(0)
    for size, step in (((150, 171), 1), ((160, 144), 1), ((301, 290), 2)):
        options = [{"quality": 70 + i % 2} if form == "mixed" else FORMS.get(form, {}) for i in range(19)]
        frames = [noise(random, size, mode, **each) for each in options]
        frames = [np.append(frame, np.uint8([255, 0, 7])) for frame in frames] if form == "with a tail" else frames
        bounds = np.cumsum([0, *map(len, frames)])
        for box in ((0, 3, 128, 130), (size[0] // step - 129, 9, 129, 128)):
            found = BoxDecoder(is_fast=True).jpeg_boxes(np.concatenate(frames), bounds, size, step, box, colours)
            for frame, pixels in zip(frames, itertools.chain.from_iterable(found), strict=True):
                whole = simplejpeg.decode_jpeg(frame, colours, True, True, *(-(-side // step) for side in size))
                np.testing.assert_array_equal(pixels, part(whole, box))


def test_frames_with_one_header_are_stacked():
    frames = [noise(np.random.default_rng(seed), (100, 40)) for seed in range(3)]
    data, bounds = np.concatenate(frames), np.cumsum([0, *map(len, frames)])
    used, rows = jpeg_regions.stack(data, bounds, 50, out := np.empty(len(data) + 6, np.uint8))
    assert (rows, Image.open(io.BytesIO(out[:used])).size) == (64, (40, 192))


def test_damaged_bytes_never_make_the_kernels_write_past_their_buffer():
    random = np.random.default_rng(0)
    originals, cutter = [noise(random, (144, 144), **options) for options in FORMS.values()], jpeg_regions.JpegCutter()
    for number in range(3000):
        data = originals[number % len(originals)].copy()
        data[random.integers(0, min(len(data), 700), 3)] = random.choice([0, 1, 0xC0, 0xD0, 0xDA, 0xDD, 0xFF], 3)
        data = data[: random.integers(len(data))] if number % 3 == 0 else data
        (room := cutter.room(4 * len(data) + 4000)).fill(0xAA)
        assert len(cutter.cut(data, 100, 100, 130, 130)[0]) <= len(data) + 512
        assert (room[3 * (len(data) + 512) :] == 0xAA).all()
        out = np.full(len(data) + 70, 0xAA, np.uint8)
        assert jpeg_regions.stack(data, np.array([0, len(data)]), 30, out[:-64])[0] <= len(data) + 6
        assert (out[-64:] == 0xAA).all()
