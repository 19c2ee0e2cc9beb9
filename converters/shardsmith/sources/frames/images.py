"""Makes a stored frame of an image, and proves by decoding that it is sound."""

import io
import warnings
from collections import Counter

import numpy as np
import simplejpeg

from shardsmith.features import jpeg
from shardsmith.features.jpeg import Pixels
from shardsmith.sources.base import Rejected

MAX_PIXELS = 1 << 25  # 8K video fits
MAX_BYTES = 64 << 20

_QUALITY = 92
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF")


def check_size(path: str, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise Rejected(path, f"it is past the limit of {MAX_PIXELS:,} pixels", f"{width}x{height}")


def stored(path: str, data: bytes, short_side: int | None, counts: Counter[str]) -> tuple[bytes, tuple[int, int]]:
    """Returns an RGB JPEG, which is `data` itself if that is one of the right size, and the image's own size."""
    try:
        height, width, colours, sampling = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):
        colours = None
    if colours is not None:
        check_size(path, height, width)
        is_usual = colours in ("YCbCr", "RGB") and sampling in ("444", "422", "420", "440", "411")
        try:
            if is_usual and short_side and short_side < min(height, width):
                pixels = jpeg.decode(data, height, width, short_side / min(height, width))
                return encode(pixels, short_side, (height, width)), (height, width)
            # Damage shows while the bits are unpacked, which the smallest size in grey takes in full.
            simplejpeg.decode_jpeg(data, "CMYK" if colours in ("CMYK", "YCCK") else "GRAY", min_height=1, min_width=1)
        except ValueError as error:
            raise Rejected(path, f"the JPEG is cut short or damaged ({error})") from None
        if is_usual:
            return data, (height, width)
    pixels = _by_pillow(path, data)
    counts["recoded"] += 1
    return encode(pixels, short_side, pixels.shape[:2]), pixels.shape[:2]


def encode(pixels: Pixels, short_side: int | None, size: tuple[int, ...]) -> bytes:
    """`size` is that of the image, which `pixels` may have at a reduced scale."""
    if short_side and short_side < min(size):
        height, width = (max(round(side * short_side / min(size)), 1) for side in size)
        jpeg.resize(pixels, out := np.empty((height, width, 3), np.uint8))
        pixels = out
    data: bytes = simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), _QUALITY, "RGB", "420", fastdct=False)
    return data


def _by_pillow(path: str, data: bytes) -> Pixels:
    from PIL import Image, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            check_size(path, image.height, image.width)
            if max(image.size) > 65_500:
                raise Rejected(path, "it is past JPEG's limit of 65,500 pixels a side", f"{image.width}x{image.height}")
            if image.mode.startswith("I;16"):  # which Pillow would clip at 255
                return np.repeat((np.asarray(image) >> 8).astype(np.uint8)[..., None], 3, axis=2)
            if image.mode in ("I", "F"):
                raise Rejected(path, "it has 32 bits a pixel, and nothing says what is white")
            return np.asarray(image.convert("RGB"))
    except Image.DecompressionBombError:
        raise Rejected(path, f"it is past the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise Rejected(path, "it is no sound JPEG, PNG, BMP, WebP or TIFF image" if data else "it is empty") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise Rejected(path, f"the image is cut short or damaged ({error})") from None
