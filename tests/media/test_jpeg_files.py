"""A JPEG keeps its pixels if it is grey, large, or intact but untidy. One that is damaged is still rejected."""

import contextlib
import io
from collections import Counter

import numpy as np
import pytest
import simplejpeg
from PIL import Image

from helpers import write_files
from pictures import decoded
from shardsmith import Frames, Images, Preprocessor, reader
from shardsmith.media import checking
from shardsmith.parsing.rejects import Rejected

NOISE = np.random.default_rng(0).integers(0, 256, (150, 170, 3), np.uint8)


def jpeg(pixels=NOISE, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def stored(data, short_side=None):
    return checking.stored("a.jpg", data, short_side, Counter(), checking.FOR_IMAGES)[0]


def inserted(data, before, junk):
    at = data.index(before, data.index(b"\xff\xda") if before[1] != 0xDB else 0)
    return data[:at] + junk + data[at:]


PLAIN, SCAN = jpeg(), jpeg().index(b"\xff\xda")
SAMSUNG = PLAIN[: SCAN + 11] + bytes(3) + PLAIN[SCAN + 14 :]
UNTIDY = {
    "zeros in the scan header": SAMSUNG,
    "zeros before the end": inserted(PLAIN, b"\xff\xd9", bytes(4000)),
    "a few bytes before the end": inserted(PLAIN, b"\xff\xd9", bytes(range(200, 212))),
    "text before the end": inserted(PLAIN, b"\xff\xd9", b"camera 7, 08:00:00 " * 4),
    "one repeated byte": inserted(PLAIN, b"\xff\xd9", b"\xaa" * 99),
    "two faults and a trailer": inserted(SAMSUNG, b"\xff\xd9", bytes(50)) + b"SEFT\xff\xd9",
    "bytes between headers": inserted(PLAIN, b"\xff\xdb", b"\0\0\1"),
    "a JFIF version": PLAIN[:11] + b"\2" + PLAIN[12:],
    "an incomplete profile": PLAIN[:2] + b"\xff\xe2\0\x14ICC_PROFILE\0\0\0abcd" + PLAIN[2:],
    "zeros before a restart": inserted(jpeg(restart_marker_rows=2), b"\xff\xd1", bytes(20)),
    "zeros between scans": inserted(jpeg(progressive=True), b"\xff\xc4", bytes(20)),
}
DAMAGED = {
    "cut": SAMSUNG[:-500],
    "cut and closed": SAMSUNG[:-500] + PLAIN[-2:],
    "cut and filled with zeros": PLAIN[:-500] + bytes(5000) + PLAIN[-2:],
    "zeros over its middle": PLAIN[:3000] + bytes(4000) + PLAIN[3500:],
    "a part written twice": PLAIN[:6000] + PLAIN[3000:],
}


@pytest.mark.parametrize("name", UNTIDY)
def test_what_libjpeg_only_warns_about_is_repaired(name):
    with pytest.raises(ValueError, match=r"Corrupt|Invalid|Warning"):
        simplejpeg.decode_jpeg(UNTIDY[name])
    np.testing.assert_array_equal(simplejpeg.decode_jpeg(stored(UNTIDY[name])), decoded(PLAIN))
    assert stored(UNTIDY[name], 64) == stored(PLAIN, 64)


@pytest.mark.parametrize("short_side", [None, 64])
@pytest.mark.parametrize("name", DAMAGED)
def test_damage_is_not_taken_for_untidiness(name, short_side):
    with pytest.raises(Rejected) as raised:
        stored(DAMAGED[name], short_side)
    assert "cut short or damaged" in raised.value.reject.reason


GREY_OPTIONS = [{}, {"progressive": True}, {"optimize": True, "restart_marker_blocks": 3}, {"subsampling": 2}]


@pytest.mark.parametrize("options", GREY_OPTIONS, ids=str)
@pytest.mark.parametrize("size", [(1, 1), (8, 9), (17, 33), (150, 170)], ids=str)
def test_a_grey_jpeg_gets_three_channels_and_keeps_every_pixel(size, options):
    data = jpeg(NOISE[: size[0], : size[1], 0], **options)
    for decode in (decoded, simplejpeg.decode_jpeg):
        np.testing.assert_array_equal(decode(stored(data)), np.dstack([decoded(data)] * 3))


def test_whatever_is_stored_of_a_mutated_jpeg_passes_a_strict_decoder():
    random, small, accepted = np.random.default_rng(0), NOISE[:24, :40], 0
    for original in [jpeg(small), *(jpeg(small[..., 0], **options) for options in GREY_OPTIONS)] * 300:
        data = bytearray(original)
        data[random.integers(len(data))] = random.choice([0, 1, 255, random.integers(256)])
        with contextlib.suppress(Rejected):
            accepted += simplejpeg.decode_jpeg(stored(bytes(data))).size > 0
    assert 300 < accepted < 1400


@pytest.mark.parametrize("layout", ["rows", "packed"])
def test_grey_and_repaired_images_reach_the_model_unchanged(build, tmp_path, layout):
    import tensorflow as tf

    files = {f"a/{i}.jpg": jpeg(NOISE[..., 0], **each) for i, each in enumerate(GREY_OPTIONS)} | {"a/9.jpg": SAMSUNG}
    result = build(Images(write_files(tmp_path / "raw", files)), layout=layout, workers=1)
    paths = [tmp_path / "raw" / name for name in result.columns["source"]]
    wanted = np.array([Image.open(io.BytesIO(path.read_bytes())).convert("RGB") for path in paths])
    for size, box in (((150, 170), np.s_[:]), ((50, 170), np.s_[:, 50:100])):
        loader = reader.Loader(result.path, views={"image": reader.Image(size)}, training=False)
        np.testing.assert_array_equal(next(iter(loader))[0]["image"], wanted[box])
        np.testing.assert_array_equal(Preprocessor(loader)(paths)["image"], wanted[box])
    records = next(iter(tf.data.TFRecordDataset(result.data.files()).batch(9)))
    images = [tf.io.decode_jpeg(data, dct_method="INTEGER_ACCURATE") for data in result.data.parse(records)[0]["image"]]
    np.testing.assert_array_equal(images, wanted)


@pytest.mark.parametrize("training", [False, True])
def test_grey_frames_reach_the_model(build, tmp_path, training):
    frames = [jpeg(NOISE[:, :150, number]) for number in range(3)]
    path = build(Frames(write_files(tmp_path / "v", {f"{i}.jpg": data for i, data in enumerate(frames)}))).path
    [batch] = reader.Loader(path, views={"frames": reader.Clip(3, 150, 150)}, training=training, label=None)
    error = np.abs(batch["frames"][0] - np.array([decoded(data) for data in frames], int)[..., None])
    assert error.mean() <= (1 if training else 0)  # training uses the fast transform


def huge(height, width, **options):
    """A flat picture, whose coded data is that of one unit over and over: six blocks in 32 bits."""
    data = jpeg(np.full((16, 16, 3), 128, np.uint8), **options)
    size, start = data.index(b"\xff\xc0") + 5, data.index(b"\xff\xda") + 14
    units = data[start:-2] * (height // 16 * (width // 16))
    return data[:size] + height.to_bytes(2) + width.to_bytes(2) + data[size + 4 : start] + units + data[-2:]


def test_a_photo_may_have_250_megapixels():
    (exif := Image.Exif())[0x0112] = 6
    assert decoded(stored(huge(12_240, 16_320, exif=exif), 96)).shape == (128, 96, 3)
    assert stored(data := huge(12_240, 16_320)) is data
    with pytest.raises(Rejected) as raised:
        stored(huge(16_000, 16_000))
    assert "limit of 250,000,000 pixels" in raised.value.reject.reason
