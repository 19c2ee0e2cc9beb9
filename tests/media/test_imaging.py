"""Images are stored as a viewer shows them: upright, over white, and with their grey levels."""

import io
import struct
import zlib
from collections import Counter

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from helpers import write_files
from pictures import decoded, painted
from shardsmith import Frames
from shardsmith.media import checking
from shardsmith.parsing.rejects import Rejected

PICTURE = Image.open(io.BytesIO(painted(20)))
RAMP = np.tile(np.linspace(0, 1, 64), (16, 1))


def saved(image, form="PNG", **options):
    image.save(data := io.BytesIO(), form, **options)
    return data.getvalue()


def tagged(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def stored(data, short_side=None):
    frame, _ = checking.stored("frame", data, short_side, counts := Counter())
    return decoded(frame).astype(int), set(+counts)


@pytest.mark.parametrize(
    ("form", "mode"), [("JPEG", "RGB"), ("JPEG", "L"), ("PNG", "RGB"), ("WEBP", "RGB"), ("TIFF", "RGB")]
)
@pytest.mark.parametrize("short_side", [None, 12])
def test_every_exif_orientation(form, mode, short_side):
    for orientation in range(1, 9):
        data = saved(PICTURE.convert(mode), form, exif=tagged(orientation))
        wanted = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB").reduce(4 if short_side else 1)
        assert np.abs(stored(data, short_side)[0] - wanted).mean() < 7
        assert (wanted.height > wanted.width) == (orientation > 4)


@pytest.mark.parametrize("exif", [tagged(1), tagged(0), tagged(9), b"Exif\0\0II*\0\xff\xff", b"Exif\0\0junk"])
def test_a_jpeg_that_needs_no_turn_keeps_its_bytes(exif):
    data = saved(PICTURE, "JPEG", exif=exif)
    assert checking.stored("frame", data, None, Counter()) == (data, (48, 64))


def test_frames_are_compared_by_their_upright_size(build, tmp_path):
    files = {"1.jpg": saved(PICTURE, "JPEG", exif=tagged(6)), "2.jpg": painted(0, 64, 48)}
    result = build(Frames(write_files(tmp_path / "v", files)))
    assert [decoded(frame).shape for frame in result.columns["frames"][0]] == [(64, 48, 3)] * 2
    assert "Turned 1 frame upright" in result.notes


def transparent_on_the_right():
    right = np.tile(np.arange(32) >= 16, (16, 1))
    alpha, levels = Image.fromarray(~right).convert("L"), Image.fromarray(right.astype(np.uint8))
    black = Image.new("L", alpha.size)
    palette = levels.convert("P")
    palette.putpalette([0] * 6)
    return {
        "RGBA": saved(Image.merge("RGBA", [black, black, black, alpha])),
        "WebP": saved(Image.merge("RGBA", [black, black, black, alpha]), "WEBP", lossless=True),
        "LA": saved(Image.merge("LA", [black, alpha])),
        "palette": saved(palette, transparency=1),
        "palette with alpha": saved(palette, transparency=b"\xff\x01"),
        "grey key": saved(levels, transparency=1),
        "RGB key": saved(levels.convert("RGB"), transparency=(1, 1, 1)),
        "16-bit key": saved(Image.fromarray(right.astype(np.uint16)), transparency=1),
    }


@pytest.mark.parametrize("name", transparent_on_the_right())
def test_transparent_pixels_become_white(name):
    pixels, counts = stored(transparent_on_the_right()[name])
    assert (pixels[:, :16].max() < 5, pixels[:, 16:].min() > 250, "transparent" in counts) == (True, True, True)


@pytest.mark.parametrize(
    ("bits", "colour_type", "row", "key"),
    [(2, 0, b"\x55" * 2, b"\0\1"), (4, 0, b"\x11" * 4, b"\0\1"), (16, 2, b"\x12\x34" * 24, b"\x12\x34" * 3)],
)
def test_a_transparent_colour_at_a_depth_that_pillow_does_not_write(bits, colour_type, row, key):
    chunks = {
        b"IHDR": struct.pack(">IIBB3x", 8, 8, bits, colour_type),
        b"tRNS": key,
        b"IDAT": zlib.compress((b"\0" + row) * 8),
        b"IEND": b"",
    }
    data = b"".join(len(body).to_bytes(4) + k + body + zlib.crc32(k + body).to_bytes(4) for k, body in chunks.items())
    assert stored(b"\x89PNG\r\n\x1a\n" + data)[0].min() == 255


def test_partial_transparency_is_blended_and_none_needs_no_note():
    np.testing.assert_allclose(
        stored(saved(Image.new("RGBA", (8, 8), (200, 0, 0, 128))))[0][0, 0], [227, 127, 127], atol=3
    )
    assert stored(saved(PICTURE.convert("RGBA")))[1] == {"lossless"}


DEEP = {
    "grey PNG": saved(Image.fromarray((RAMP * 65535).astype(np.uint16))),
    "big-endian TIFF": saved(Image.fromarray((RAMP * 65535).astype(">u2")), "TIFF"),
    "colour PNG": cv2.imencode(".png", np.dstack([RAMP * 65535] * 3).astype(np.uint16))[1].tobytes(),
    "colour TIFF": cv2.imencode(".tif", np.dstack([RAMP * 65535] * 3).astype(np.uint16))[1].tobytes(),
    "int32": saved(Image.fromarray((RAMP * 65535).astype(np.int32)), "TIFF"),
    "float": saved(Image.fromarray(RAMP.astype(np.float32)), "TIFF"),
}


@pytest.mark.parametrize("name", DEEP)
def test_deep_images_keep_their_grey_levels(name):
    pixels, counts = stored(DEEP[name])
    np.testing.assert_allclose(pixels[..., 1], RAMP * 255, atol=3)
    assert ("float" if name == "float" else "16-bit") in counts


@pytest.mark.parametrize(
    "values", [RAMP * 9, RAMP - 1, RAMP * np.nan, (RAMP * 1e6).astype(np.int32), (RAMP * 255).astype(np.int32)]
)
def test_values_that_would_be_clipped_or_lost_are_a_reject(values):
    with pytest.raises(Rejected) as raised:
        stored(saved(Image.fromarray(values), "TIFF"))
    assert "a 32-bit image is scaled to 8 bits only if" in raised.value.reject.reason


def test_the_summary_names_each_change(build, tmp_path):
    files = {"c/a/1.png": DEEP["grey PNG"], "c/b/1.tif": DEEP["float"], "c/c/1.png": transparent_on_the_right()["LA"]}
    notes = build(Frames(write_files(tmp_path / "raw", files))).notes
    assert all(words in notes for words in ("from 16 bits to 8", "from 32-bit floats", "over a white background"))
