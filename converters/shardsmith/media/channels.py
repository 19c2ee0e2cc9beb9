"""Converts an image of any depth, with or without transparency, to 8-bit RGB.

Deep images are scaled by a fixed factor and not by their own range, so a value means the same in every frame.
"""

from collections import Counter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardsmith.features.jpeg import Pixels
from shardsmith.parsing.rejects import Rejected

if TYPE_CHECKING:
    import PIL.Image

_FEW_LEVELS = 16  # of 256. A deep image that keeps no more than these counts as blank.


class RgbImage(NamedTuple):
    pixels: Pixels
    blanking: Rejected | None = None  # the reason, if the file shows a picture and the pixels show next to nothing


def to_rgb(path: str, data: bytes, image: "PIL.Image.Image", bits: int, counts: Counter[str]) -> RgbImage:
    """`image` is what Pillow has made of `data`, and `bits` is the depth of each channel there."""
    from PIL import Image

    key, blanking = image.info.get("transparency"), None  # the key is the one colour that is transparent
    if bits > 8:
        counts["float" if image.mode == "F" else "16-bit"] += 1
    if image.mode.startswith(("I", "F")):  # which Pillow would clip at 255
        values, white = np.asarray(image), 1 if image.mode == "F" else (1 << min(bits, 16)) - 1
        image = Image.fromarray(_scaled_grey(path, values, bits, white))
        if key is not None:
            image.putalpha(Image.fromarray(values != key))
        blanking = _blanking(path, (values if key is None else values[values != key]).reshape(-1, 1), bits, white)
    elif bits > 8:  # Pillow has reduced the pixels to 8 bits, but not the key
        blanking = _colour_blanking(path, data, image)
        if key is not None:
            image.info["transparency"] = tuple(value >> 8 for value in key)
    elif image.mode == "L" and key is not None and key < 1 << bits:  # likewise for grey of 2 or 4 bits
        image.info["transparency"] = key * 255 // ((1 << bits) - 1)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if image.getchannel("A").getextrema()[0] != 255:
            counts["transparent"] += 1
            had_picture = image.getcolors(1) is None
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
            if had_picture and image.getcolors(1):
                reason = "over the white background that replaces transparency it is blank, so it needs one of its own"
                blanking = blanking or Rejected(path, reason)
    return RgbImage(np.asarray(image if image.mode == "RGB" else image.convert("RGB")), blanking)


def _scaled_grey(path: str, values: NDArray[Any], bits: int, white: int) -> Pixels:
    """Floats must lie in 0 to 1, and 32-bit integers in the 16-bit range. Nothing says what is white in others."""
    low, high = values.min(), values.max()
    if not 0 <= low <= high <= white:
        raise _out_of_range(path, bits, white, low, high)
    scaled: Pixels = (np.rint(values * 255) if white == 1 else values >> (min(bits, 16) - 8)).astype(np.uint8)
    return scaled


def _blanking(path: str, values: NDArray[Any], bits: int, white: int) -> Rejected | None:
    """Takes [pixel, channel]. An image of one colour loses nothing, unless that colour becomes black."""
    if not len(values):
        return None
    level, high, span = white / 255, values.max(), np.ptp(values, axis=0).max()
    is_blank = span < _FEW_LEVELS * level if span else 0 < high < level - (white > 1)
    return _out_of_range(path, bits, white, values.min(), high) if is_blank else None


def _colour_blanking(path: str, data: bytes, image: "PIL.Image.Image") -> Rejected | None:
    """Decodes the 16 bits of a colour image only if the upper 8 show that it may be blank."""
    import cv2

    if np.ptp(np.reshape(image.getextrema(), (-1, 2))[:3], axis=1).max() > _FEW_LEVELS:
        return None
    values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if values is None or values.dtype != np.uint16:
        values = np.asarray(image).astype(np.uint16) * 257
    return _blanking(path, values.reshape(image.height * image.width, -1)[:, :3], 16, 65_535)


def _out_of_range(path: str, bits: int, white: int, low: float, high: float) -> Rejected:
    reason = f"a {bits}-bit image is scaled to 8 bits only if its values use the range from 0 to {white:,}"
    return Rejected(path, f"{reason}, so it must be rescaled, or be converted as an array", f"{low} to {high}")
