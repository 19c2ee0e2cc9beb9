"""Converts an image to its stored form, which is upright 8-bit RGB, and decodes it to check for damage."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import simplejpeg
import xxhash

from shardsmith import filesystems
from shardsmith.discovery import files
from shardsmith.features import jpeg, raw_pixels
from shardsmith.features.jpeg import Pixels
from shardsmith.media import decoding, jpeg_editing, png
from shardsmith.media.channels import RgbImage
from shardsmith.media.jpeg_files import JpegFile
from shardsmith.media.orientation import UPRIGHT
from shardsmith.messages import wording
from shardsmith.options.notes import Note
from shardsmith.parsing.rejects import Rejected

MAX_PIXELS = 1 << 25  # of a frame. 8K video fits.
MAX_BYTES = 200_000_000

_QUALITY = 92
_NOTES = {  # by the name of a count
    "recoded": "Converted {} to RGB JPEG.",
    "lossless": "Converted {} to RGB PNG.",
    "turned": "Turned {} upright, as the EXIF orientation says.",
    "transparent": "Laid {} with transparent pixels (alpha) over a white background.",
    "16-bit": "Scaled {} from 16 bits to 8 bits, so that 65,535 becomes 255. Finer differences are lost.",
    "float": "Scaled {} from 32-bit floats to 8 bits, so that 1.0 becomes 255. Finer differences are lost.",
}


@dataclass(frozen=True)
class ImageFormats:
    """The file formats that a kind accepts, and the forms in which it stores them."""

    names: tuple[str, ...]  # Pillow's, in any case
    is_tiled: bool = False  # whether new JPEGs have restart markers, by which a reader decodes only its crop
    max_pixels: int = MAX_PIXELS
    max_jpeg_pixels: int = MAX_PIXELS  # a JPEG can be checked and scaled without ever holding all of its pixels
    is_raw: bool = False  # whether every image is stored decoded

    def storing(self, pixels: str | None) -> "ImageFormats":
        """Returns the formats for a value of the option `pixels`."""
        return replace(self, is_raw=True) if pixels == "raw" else self


FOR_FRAMES = ImageFormats(("JPEG", "PNG", "BMP", "WebP", "TIFF"))
FOR_IMAGES = ImageFormats(
    (*FOR_FRAMES.names, "GIF", "PPM", "AVIF"),
    is_tiled=True,
    max_pixels=1 << 26,
    max_jpeg_pixels=250_000_000,
)


class StoredImage(NamedTuple):
    data: bytes
    size: tuple[int, int]  # upright, and before it was scaled
    blanking: Rejected | None = None


def notes(counts: Mapping[str, int], noun: str) -> list[Note]:
    """Returns the sentences that say what `stored` has changed."""
    return [note.format(wording.count(counts[name], noun)) for name, note in _NOTES.items() if counts.get(name)]


def read_files(paths: Sequence[str], digests: dict[str, bytes]) -> Iterator[tuple[str, bytes]]:
    """Yields each path with its contents, and enters their digest in `digests`."""
    for path, data in zip(paths, files.read_heads(paths, MAX_BYTES + 1), strict=True):
        if len(data) > MAX_BYTES:
            raise Rejected(path, f"it is past the limit of {wording.size(MAX_BYTES)} for an image")
        digests[path] = xxhash.xxh3_128_digest(data)
        yield path, data


def check_size(path: str, height: int, width: int) -> None:
    """Rejects a frame that is too large."""
    decoding.check_size(path, height, width, MAX_PIXELS)


def stored(
    path: str, data: bytes, short_side: int | None, counts: Counter[str], formats: ImageFormats = FOR_FRAMES
) -> tuple[bytes, tuple[int, int]]:
    """Returns an upright RGB image, which is `data` itself if that needs no change, and the image's upright size.

    The result is a JPEG, or a PNG if it has raw pixels or is lossless and not scaled.
    """
    image = _stored(path, data, short_side, counts, formats)
    if image.blanking:
        raise image.blanking
    return image.data, image.size


def stored_frames(
    contents: Iterable[tuple[str, bytes]], short_side: int | None, counts: Counter[str], formats: ImageFormats
) -> Iterator[tuple[str, bytes, tuple[int, int]]]:
    """Yields each path with what `stored` gives for it. A video may fade, so only most frames must not be blank."""
    blanking, majority = None, 0
    for path, data in contents:
        frame = _stored(path, data, short_side, counts, formats)
        blanking, majority = blanking or frame.blanking, majority + (1 if frame.blanking else -1)
        yield path, frame.data, frame.size
    if blanking and majority >= 0:
        raise blanking


def _stored(path: str, data: bytes, short_side: int | None, counts: Counter[str], formats: ImageFormats) -> StoredImage:
    file = JpegFile.of(path, data)
    if file and file.is_usual:
        decoding.check_size(path, file.height, file.width, formats.max_jpeg_pixels)
        return _stored_jpeg(file, short_side, counts, formats)
    pixels, blanking = upright_pixels(path, data, counts, formats)
    size = pixels.shape[0], pixels.shape[1]
    if formats.is_raw or not is_lossless(data) or scaled_size(size, short_side) != size:
        counts["recoded"] += not formats.is_raw
        return StoredImage(encode(path, pixels, short_side, size, formats), size, blanking)
    if plain := png.without_metadata(data):
        return StoredImage(plain, size)
    counts["lossless"] += 1
    return StoredImage(png.encode(pixels), size, blanking)


def _stored_jpeg(file: JpegFile, short_side: int | None, counts: Counter[str], formats: ImageFormats) -> StoredImage:
    orientation = decoding.jpeg_orientation(file.data)
    size = orientation.size(file.height, file.width)
    scale = min(short_side / min(size), 1) if short_side else 1
    counts["recoded"] += file.is_grey and not formats.is_raw
    if formats.is_raw:
        check_raw_size(file.path, scaled_size(size, short_side))  # before so many pixels are decoded
    elif scale == 1 and orientation == UPRIGHT and (data := file.in_three_channels()):
        return StoredImage(data, size)
    counts["turned"] += orientation != UPRIGHT
    pixels = np.ascontiguousarray(orientation.apply(file.decode(scale)))  # which frees the pixels as they were
    return StoredImage(encode(file.path, pixels, short_side, size, formats), size)


def grey_jpeg_size(path: str, data: bytes) -> tuple[int, int] | None:
    """Returns the height and the width of a grey JPEG that is upright and needs no repair, or else None."""
    file = JpegFile.of(path, data)
    if not file or not file.is_grey or decoding.jpeg_orientation(data) != UPRIGHT:
        return None
    check_size(path, file.height, file.width)
    file.check()
    return (file.height, file.width) if file.data is data else None


def scaled_size(size: tuple[int, ...], short_side: int | None) -> tuple[int, ...]:
    """Returns the height and the width at which an image is stored."""
    if not short_side or short_side >= min(size):
        return size
    return tuple(max(round(side * short_side / min(size)), 1) for side in size)


def raw_bytes(path: str, short_side: int | None, channels: int = 3) -> int:
    """Returns what an image file takes as raw pixels, by its header. It is 0 if the file will be rejected."""
    from PIL import Image

    errors = OSError, ValueError, SyntaxError, Image.DecompressionBombError
    with contextlib.suppress(*errors), filesystems.open(path) as file:
        height, width = scaled_size(Image.open(file, formats=decoding.known(FOR_IMAGES.names)).size[::-1], short_side)
        return raw_pixels.stored_bytes(height, width, channels) if height * width <= MAX_PIXELS else 0
    return 0


def check_raw_size(path: str, size: tuple[int, ...]) -> None:
    height, width = size
    if height * width > MAX_PIXELS or width > raw_pixels.MAX_WIDTH:
        reason = (
            f"it is past the limit for raw pixels, which is {MAX_PIXELS:,} in all and {raw_pixels.MAX_WIDTH:,} a row"
        )
        raise Rejected(path, reason, f"{width}x{height}", "--short-side")


def encode(path: str, pixels: Pixels, short_side: int | None, size: tuple[int, ...], formats: ImageFormats) -> bytes:
    """Returns a JPEG or raw pixels. `size` is that of the image, which `pixels` may have at a reduced scale."""
    pixels = np.ascontiguousarray(pixels)
    if (scaled := scaled_size(size, short_side)) != size:
        jpeg.resize(pixels, out := np.empty((*scaled, 3), np.uint8))
        pixels = out
    if formats.is_raw:
        check_raw_size(path, scaled)
        return raw_pixels.encode(pixels)
    if not formats.is_tiled:
        return bytes(simplejpeg.encode_jpeg(pixels, _QUALITY, "RGB", "420", fastdct=False))
    import cv2  # simplejpeg cannot write restart markers

    options = [cv2.IMWRITE_JPEG_QUALITY, _QUALITY, cv2.IMWRITE_JPEG_RST_INTERVAL, 1]
    return bytes(cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), options)[1])


def upright_pixels(path: str, data: bytes, counts: Counter[str], formats: ImageFormats = FOR_FRAMES) -> RgbImage:
    if file := JpegFile.of(path, data):  # Pillow overlooks most damage in a JPEG
        decoding.check_size(path, file.height, file.width, formats.max_pixels)
        file.check()
        data = file.data
    return decoding.upright_rgb(path, data, counts, formats.names, formats.max_pixels)


def is_lossless(data: bytes) -> bool:
    is_avif, is_lossy_webp = data[4:8] == b"ftyp", data[8:12] == b"WEBP" and b"VP8L" not in data
    return not (data.startswith(jpeg_editing.SIGNATURE) or is_avif or is_lossy_webp)
