"""Decodes an image file of any accepted format to upright RGB pixels, with Pillow."""

import contextlib
import io
import struct
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from shardsmith.media import channels, jpeg_editing, tiff
from shardsmith.media.channels import RgbImage
from shardsmith.media.orientation import UPRIGHT, Orientation
from shardsmith.parsing.rejects import Rejected

if TYPE_CHECKING:
    import PIL.Image

_MAX_SIDE = 65_500
_ORIENTATION_TAG = 0x0112
_APP1, _START_OF_SCAN = 0xE1, 0xDA


def known(formats: Sequence[str]) -> list[str]:
    """Returns Pillow's names of those formats that it can open. AVIF came with Pillow 11.2."""
    from PIL import Image

    Image.init()
    return [name.upper() for name in formats if name.upper() in Image.OPEN]


def check_size(path: str, height: int, width: int, max_pixels: int) -> None:
    if height * width > max_pixels:
        raise Rejected(path, f"it is past the limit of {max_pixels:,} pixels", f"{width}x{height}")
    if max(height, width) > _MAX_SIDE:
        raise Rejected(path, f"it is past JPEG's limit of {_MAX_SIDE:,} pixels a side", f"{width}x{height}")


def upright_rgb(path: str, data: bytes, counts: Counter[str], formats: Sequence[str], max_pixels: int) -> RgbImage:
    """`formats` has Pillow's names, in any case."""
    from PIL import Image, UnidentifiedImageError

    page = None
    try:
        with warnings.catch_warnings(action="ignore"):
            page = tiff.main_page(path, data)
            with Image.open(io.BytesIO(data), formats=known(formats)) as image:
                if page:
                    image.seek(page.number)
                elif image.format != "MPO" and getattr(image, "is_animated", False):  # an MPO is a photo with extras
                    raise Rejected(path, "it is an animation, so each frame must be saved as an image of its own")
                check_size(path, image.height, image.width, max_pixels)
                image.load()  # which turns a TIFF image upright, and removes its tag
                orientation = _orientation(image)
                counts["turned"] += orientation != UPRIGHT
                found = channels.to_rgb(path, data, image, page.bits if page else _bits(image, data), counts)
                return found._replace(pixels=orientation.apply(found.pixels))
    except Image.DecompressionBombError:
        raise Rejected(path, f"it is past the limit of {max_pixels:,} pixels") from None
    except UnidentifiedImageError:
        reason = f"it is not a valid {', '.join(formats[:-1])} or {formats[-1]} image" if data else "it is empty"
        raise (page.unsupported(path) if page else Rejected(path, reason)) from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, RuntimeError, LookupError, struct.error) as error:
        raise Rejected(path, f"the image is cut short or damaged ({error})") from None


def jpeg_orientation(data: bytes) -> Orientation:
    """Asks Pillow only if there is an APP1 segment, where EXIF data lies. Most frames have none.

    A segment is FF, a marker, and a 16-bit size that counts itself. More FF bytes may pad it at the front.
    """
    at = 2
    while at + 4 <= len(data) and data[at] == 0xFF and (marker := data[at + 1]) != _START_OF_SCAN:
        if marker == _APP1:
            from PIL.JpegImagePlugin import JpegImageFile  # `Image.open` refuses the largest photos

            with contextlib.suppress(OSError, ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):
                return _orientation(JpegImageFile(io.BytesIO(data)))  # decoding finds any damage
            break
        at += 1 if marker == 0xFF else 2 + (data[at + 2] << 8 | data[at + 3])
    return UPRIGHT


def orientation_of(data: bytes) -> Orientation:
    """Takes a file that has been decoded without an error."""
    if data.startswith(jpeg_editing.SIGNATURE):
        return jpeg_orientation(data)
    from PIL import Image

    with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data)) as image:
        return _orientation(image)


def _orientation(image: "PIL.Image.Image") -> Orientation:
    try:
        return Orientation.from_exif(image.getexif().get(_ORIENTATION_TAG))
    except (OSError, ValueError, SyntaxError, struct.error):  # viewers ignore damaged EXIF data too
        return UPRIGHT


def _bits(image: "PIL.Image.Image", data: bytes) -> int:
    """Returns the bits of each channel in the file. Pillow's mode does not show them for colour images."""
    if data.startswith(b"P6"):  # a binary colour PPM, which is not compressed
        return 16 if len(data) > 6 * image.height * image.width else 8
    return data[24] if image.format == "PNG" else {"I": 16, "F": 32}.get(image.mode, 8)
