"""Converts an image to its stored form, which is upright 8-bit RGB, and decodes it to check for damage."""

import contextlib
import io
import struct
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import simplejpeg
import xxhash

from shardsmith.features import jpeg
from shardsmith.features.jpeg import Pixels
from shardsmith.options import wording
from shardsmith.options.notes import Note
from shardsmith.sources import files
from shardsmith.sources.base import Rejected
from shardsmith.sources.imaging import channels, png
from shardsmith.sources.imaging.orientation import UPRIGHT, Orientation

MAX_PIXELS = 1 << 25  # 8K video fits
MAX_BYTES = 64 << 20

_QUALITY = 92
_MAX_SIDE = 65_500
_ORIENTATION_TAG, _BITS_TAG = 0x0112, 0x0102
_APP1, _START_OF_SCAN = 0xE1, 0xDA
_NOTES = {  # by the name of a count
    "recoded": "Converted {} to RGB JPEG.",
    "lossless": "Converted {} to RGB PNG.",
    "turned": "Turned {} upright, as the EXIF orientation says.",
    "transparent": "Laid {} with transparent pixels (alpha) over a white background.",
    "16-bit": "Scaled {} from 16 bits to 8 bits, so that 65,535 becomes 255. Finer differences are lost.",
    "float": "Scaled {} from 32-bit floats to 8 bits, so that 1.0 becomes 255. Finer differences are lost.",
    "animated": "Stored only the first picture of {} with several frames or pages.",
}


@dataclass(frozen=True)
class ImageFormats:
    """The file formats that a kind accepts, and the forms in which it stores them."""

    names: tuple[str, ...]  # Pillow's, in any case
    keeps_lossless: bool = False  # whether a lossless image becomes a PNG
    is_tiled: bool = False  # whether new JPEGs have restart markers, by which a reader decodes only its crop


FOR_FRAMES = ImageFormats(("JPEG", "PNG", "BMP", "WebP", "TIFF"))
FOR_IMAGES = ImageFormats((*FOR_FRAMES.names, "GIF", "PPM", "AVIF"), keeps_lossless=True, is_tiled=True)


def notes(counts: Mapping[str, int], noun: str) -> list[Note]:
    """Returns the sentences that say what `stored` has changed."""
    return [note.format(wording.count(counts[name], noun)) for name, note in _NOTES.items() if counts.get(name)]


def read_files(paths: Sequence[str], digests: dict[str, bytes]) -> Iterator[tuple[str, bytes]]:
    """Yields each path with its contents, and enters their digest in `digests`."""
    for path, data in zip(paths, files.read_heads(paths, MAX_BYTES + 1), strict=True):
        if len(data) > MAX_BYTES:
            raise Rejected(path, f"it is past the limit of {MAX_BYTES >> 20} MiB for an image")
        digests[path] = xxhash.xxh3_128_digest(data)
        yield path, data


def check_size(path: str, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise Rejected(path, f"it is past the limit of {MAX_PIXELS:,} pixels", f"{width}x{height}")
    if max(height, width) > _MAX_SIDE:
        raise Rejected(path, f"it is past JPEG's limit of {_MAX_SIDE:,} pixels a side", f"{width}x{height}")


def stored(
    path: str, data: bytes, short_side: int | None, counts: Counter[str], formats: ImageFormats = FOR_FRAMES
) -> tuple[bytes, tuple[int, int]]:
    """Returns an upright RGB image, which is `data` itself if that needs no change, and the image's upright size.

    The result is a JPEG. A lossless image that is not scaled becomes a PNG instead if `formats.keeps_lossless` is set.
    """
    try:
        height, width, colours, sampling = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):
        colours = None
    if colours is not None:
        check_size(path, height, width)
        is_usual = colours in ("YCbCr", "RGB") and sampling in ("444", "422", "420", "440", "411")
        orientation = _jpeg_orientation(data) if is_usual else UPRIGHT
        scale = short_side / min(height, width) if short_side and short_side < min(height, width) else 1
        try:
            if is_usual and (scale < 1 or orientation != UPRIGHT):
                pixels, size = jpeg.decode(data, height, width, scale), orientation.size(height, width)
                counts["turned"] += orientation != UPRIGHT
                return encode(orientation.apply(pixels), short_side, size, formats.is_tiled), size
            _prove_sound(data, colours)
        except ValueError as error:
            raise _damaged_jpeg(path, error) from None
        if is_usual:
            return data, (height, width)
    pixels, is_lossless = upright_pixels(path, data, counts, formats)
    size = pixels.shape[:2]
    if not (formats.keeps_lossless and is_lossless) or (short_side and short_side < min(size)):
        counts["recoded"] += 1
        return encode(pixels, short_side, size, formats.is_tiled), size
    if plain := png.without_metadata(data):
        return plain, size
    counts["lossless"] += 1
    return png.encode(pixels), size


def grey_jpeg_size(path: str, data: bytes) -> tuple[int, int] | None:
    """Returns the height and the width of a sound, upright and grey JPEG, or None for any other image."""
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):
        return None
    if colours != "Gray" or _jpeg_orientation(data) != UPRIGHT:
        return None
    check_size(path, height, width)
    try:
        _prove_sound(data, colours)
    except ValueError as error:
        raise _damaged_jpeg(path, error) from None
    return height, width


def _prove_sound(data: bytes, colours: str) -> None:
    """Decoding in grey at the smallest scale is fastest, and still reads all compressed data, where damage shows."""
    simplejpeg.decode_jpeg(data, "CMYK" if colours in ("CMYK", "YCCK") else "GRAY", min_height=1, min_width=1)


def _damaged_jpeg(path: str, error: ValueError) -> Rejected:
    return Rejected(path, f"the JPEG is cut short or damaged ({error})")


def scaled_size(size: tuple[int, ...], short_side: int | None) -> tuple[int, ...]:
    """Returns the height and the width at which an image is stored."""
    if not short_side or short_side >= min(size):
        return size
    return tuple(max(round(side * short_side / min(size)), 1) for side in size)


def encode(pixels: Pixels, short_side: int | None, size: tuple[int, ...], is_tiled: bool = False) -> bytes:
    """Returns a JPEG. `size` is that of the image, which `pixels` may have at a reduced scale."""
    pixels = np.ascontiguousarray(pixels)
    if (scaled := scaled_size(size, short_side)) != size:
        jpeg.resize(pixels, out := np.empty((*scaled, 3), np.uint8))
        pixels = out
    if not is_tiled:
        return bytes(simplejpeg.encode_jpeg(pixels, _QUALITY, "RGB", "420", fastdct=False))
    import cv2  # simplejpeg cannot write restart markers

    options = [cv2.IMWRITE_JPEG_QUALITY, _QUALITY, cv2.IMWRITE_JPEG_RST_INTERVAL, 1]
    return bytes(cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), options)[1])


@contextlib.contextmanager
def _opened(data: bytes, formats: Sequence[str] = ("JPEG",)) -> Iterator[Any]:
    from PIL import Image

    Image.init()
    known = [name.upper() for name in formats if name.upper() in Image.OPEN]  # AVIF came with Pillow 11.2
    with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data), formats=known) as image:
        yield image


def _orientation(image: Any) -> Orientation:
    try:
        return Orientation.from_exif(image.getexif().get(_ORIENTATION_TAG))
    except (OSError, ValueError, SyntaxError, struct.error):  # viewers ignore damaged EXIF data too
        return UPRIGHT


def _jpeg_orientation(data: bytes) -> Orientation:
    """Asks Pillow only if there is an APP1 segment, where EXIF data lies. Most frames have none.

    A segment is FF, a marker, and a 16-bit size that counts itself. More FF bytes may pad it at the front.
    """
    at = 2
    while at + 4 <= len(data) and data[at] == 0xFF and (marker := data[at + 1]) != _START_OF_SCAN:
        if marker == _APP1:
            with contextlib.suppress(OSError, ValueError), _opened(data) as image:  # decoding finds any damage
                return _orientation(image)
            break
        at += 1 if marker == 0xFF else 2 + (data[at + 2] << 8 | data[at + 3])
    return UPRIGHT


def upright_pixels(
    path: str, data: bytes, counts: Counter[str], formats: ImageFormats = FOR_FRAMES
) -> tuple[Pixels, bool]:
    """Returns the upright pixels, and whether the file's compression is lossless."""
    from PIL import Image, UnidentifiedImageError

    try:
        with _opened(data, formats.names) as image:
            check_size(path, image.height, image.width)
            image.load()  # which turns a TIFF image upright, and removes its tag
            orientation = _orientation(image)
            counts["turned"] += orientation != UPRIGHT
            pixels = orientation.apply(channels.to_rgb(path, image, _bits(image, data), counts))
            if formats.keeps_lossless and image.format != "MPO" and _has_more_pictures(image):
                counts["animated"] += 1
            is_lossy = image.format in ("JPEG", "MPO", "AVIF") or (image.format == "WEBP" and b"VP8L" not in data)
            return pixels, not is_lossy
    except Image.DecompressionBombError:
        raise Rejected(path, f"it is past the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        reason = f"it is not a valid {', '.join(formats.names[:-1])} or {formats.names[-1]} image"
        raise Rejected(path, reason if data else "it is empty") from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, RuntimeError) as error:
        raise Rejected(path, f"the image is cut short or damaged ({error})") from None


def _has_more_pictures(image: Any) -> bool:
    try:
        return bool(getattr(image, "is_animated", False))
    except (OSError, ValueError, IndexError, struct.error):  # the second one is damaged
        return True


def _bits(image: Any, data: bytes) -> int:
    """Returns the bits of each channel in the file. Pillow's mode does not show them for colour images."""
    if image.format == "TIFF":
        return int(np.max(image.tag_v2.get(_BITS_TAG, 1)))
    return data[24] if image.format == "PNG" else {"I": 16, "F": 32}.get(image.mode, 8)
