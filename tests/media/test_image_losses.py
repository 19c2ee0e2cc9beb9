"""An image that would be misread, blanked or cut to one page is rejected with the cause."""

import io
import itertools
import struct
import zlib
from collections import Counter

import cv2
import numpy as np
import pytest
from PIL import Image

from helpers import write_files
from pictures import decoded
from shardsmith import DataError, Frames
from shardsmith.media import checking
from shardsmith.parsing.rejects import Rejected

ROW, COLUMN = np.mgrid[:16, :24]
BANDS = np.stack([COLUMN * 10, ROW * 15, (ROW + COLUMN) * 6, 255 + 0 * ROW, ROW * COLUMN % 256]) / 255
RAMP = BANDS[0] / BANDS[0].max()


def outcome(data, formats=checking.FOR_IMAGES):
    """Returns the stored pixels, or the reason for the reject."""
    try:
        return decoded(checking.stored("a", data, None, Counter(), formats)[0])
    except Rejected as error:
        return error.reject.reason


def saved(image, form, **options):
    image.save(file := io.BytesIO(), form, **options)
    return file.getvalue()


def tiff(bands, photometric, order="<", is_planar=False, is_zipped=False, more=None):
    """Writes [band, row, column] by the specification, since no library here writes all of these layouts."""
    values = bands.astype(bands.dtype.newbyteorder(order))
    strips = [plane.tobytes() for plane in values] if is_planar else [values.transpose(1, 2, 0).tobytes()]
    strips = [*map(zlib.compress, strips)] if is_zipped else strips
    count, height, width = bands.shape
    tags = {256: [width], 257: [height], 258: [8 * bands.itemsize] * count, 259: [8 if is_zipped else 1]}
    tags |= {262: [photometric], 273: [*itertools.accumulate(map(len, strips[:-1]), initial=8)], 277: [count]}
    tags |= {
        278: [height],
        279: [*map(len, strips)],
        284: [1 + is_planar],
        339: [" uif".index(bands.dtype.kind)] * count,
    }
    body, entries = b"".join(strips), b""
    for tag, numbers in sorted((tags | (more or {})).items()):
        field = struct.pack(f"{order}{len(numbers)}H", *numbers)
        if len(field) > 4:
            field, body = struct.pack(f"{order}I", 8 + len(body)), body + field
        entries += struct.pack(f"{order}HHI4s", tag, 3, len(numbers), field)
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return header + body + struct.pack(f"{order}H", len(entries) // 12) + entries + bytes(4)


# The bands of a layout, its photometric interpretation and extra samples, and what it shows if that fits in RGB.
LAYOUTS = {
    "grey": ([0], 1, [], BANDS[[0, 0, 0]]),
    "zero is white": ([0], 0, [], 1 - BANDS[[0, 0, 0]]),
    "grey and alpha": ([0, 3], 1, [2], BANDS[[0, 0, 0]]),
    "two grey bands": ([0, 1], 1, [0], None),
    "three grey bands": ([0, 1, 2], 1, [0, 0], None),
    "RGB": ([0, 1, 2], 2, [], BANDS[:3]),
    "RGBA": ([0, 1, 2, 3], 2, [2], BANDS[:3]),
    "premultiplied": ([0, 1, 2, 3], 2, [1], BANDS[:3]),
    "RGBA without its tag": ([0, 1, 2, 3], 2, [], BANDS[:3]),
    "RGB and infrared": ([0, 1, 2, 4], 2, [0], None),
    "RGBA and infrared": ([0, 1, 2, 3, 4], 2, [2, 0], None),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_tiff_is_read_rightly_or_refused_by_name(name):
    chosen, photometric, extra, shown = LAYOUTS[name]
    whites = {"u1": 255, "i1": 127, "u2": 65_535, "i2": 32_767, "u4": 65_535, "i4": 65_535, "f4": 1, "f8": 1}
    for (dtype, white), *form in itertools.product(whites.items(), "<>", (False, True), (False, True)):
        found = outcome(tiff((BANDS[chosen] * white).astype(dtype), photometric, *form, extra and {338: extra}))
        is_common = dtype in ("u1", "u2") and name in ("grey", "RGB", "RGBA") and not form[1]
        if isinstance(found, str) and not is_common:
            assert f"it is a TIFF with {len(chosen)} band" in found, (dtype, form)
        else:
            wanted = shown.transpose(1, 2, 0) * (127 if dtype == "i2" else 255)
            np.testing.assert_allclose(found, wanted, atol=1.5, err_msg=str((dtype, form)))


PHOTO = Image.fromarray((BANDS[:3].transpose(1, 2, 0) * 255).astype(np.uint8))
OTHER, SMALL = PHOTO.rotate(180), PHOTO.reduce(4)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (saved(PHOTO, "TIFF", save_all=True, append_images=[SMALL, OTHER]), "several pages"),
        (saved(PHOTO, "TIFF", save_all=True, append_images=[OTHER.resize((20, 16))]), "several pages"),
        (saved(PHOTO, "TIFF", description="ImageJ=1.54\nimages=9\n"), "several pages"),
        (saved(PHOTO, "TIFF", tiffinfo={254: 1}), "only previews"),
        (saved(PHOTO, "TIFF", save_all=True, append_images=[OTHER])[:1300], "cut short"),
        (saved(PHOTO, "PNG", save_all=True, append_images=[OTHER]), "an animation"),
        (saved(PHOTO, "WEBP", save_all=True, append_images=[OTHER]), "an animation"),
    ],
)
@pytest.mark.parametrize("formats", [checking.FOR_IMAGES, checking.FOR_FRAMES], ids=["images", "frames"])
def test_several_pages_are_rejected(data, cause, formats):
    assert cause in outcome(data, formats)


def test_a_photo_may_come_with_a_thumbnail_or_a_depth_map():
    for first, second in ((PHOTO, SMALL), (SMALL, PHOTO)):
        np.testing.assert_array_equal(outcome(saved(first, "TIFF", save_all=True, append_images=[second])), PHOTO)
    photo = saved(PHOTO, "MPO", save_all=True, append_images=[OTHER])
    np.testing.assert_array_equal(outcome(photo), decoded(photo))
    assert "an animation" in outcome(saved(PHOTO, "GIF", save_all=True, append_images=[OTHER]))


def deep(values, ending, channels=1):
    return cv2.imencode(ending, np.dstack([values] * channels))[1].tobytes()


FORMS = [(".png", 1), (".png", 3), (".tif", 1), (".tif", 3), (".pgm", 1), (".ppm", 3)]


@pytest.mark.parametrize(("ending", "channels"), FORMS)
def test_a_16_bit_image_that_would_keep_few_levels_is_rejected(ending, channels):
    for values in (RAMP > 0.5, RAMP * 255, RAMP * 4095, 29_000 + RAMP * 900, RAMP * 0 + 3):
        assert "scaled to 8 bits only if" in outcome(deep(values.astype(np.uint16), ending, channels))
    for values in (RAMP * 16_383, RAMP * 0, RAMP * 0 + 40_000):
        found = outcome(deep(values.astype(np.uint16), ending, channels))
        np.testing.assert_allclose(found[..., 0], values / 257, atol=1)


def test_other_images_that_would_be_blank_are_rejected():
    assert "scaled to 8 bits only if" in outcome(saved(Image.fromarray(np.float32(RAMP / 1000)), "TIFF"))
    white, clear = Image.new("L", PHOTO.size, 255), Image.new("L", PHOTO.size, 0)
    for bands in ([white, white, white, PHOTO.convert("L")], [*PHOTO.split(), clear]):
        assert "it is blank" in outcome(saved(Image.merge("RGBA", bands), "PNG"))


def test_a_video_may_fade_but_not_be_blank(build, tmp_path):
    def video(name, *highs):
        files = {f"{i}.png": deep((RAMP * high).astype(np.uint16), ".png") for i, high in enumerate(highs)}
        return build(Frames(write_files(tmp_path / name, files)), workers=1)

    assert len(video("fade", 100, 30_000, 65_535).columns["frames"][0]) == 3
    with pytest.raises(DataError, match=r"0\.png: a 16-bit image is scaled"):
        video("depth", 100, 200, 300)
