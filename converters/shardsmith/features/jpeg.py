"""Decoding and scaling of stored frames, which converting and reading share."""

from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]

# These segments follow the scans of a grey JPEG that was given neutral colour channels. They end any restart markers,
# and define two Huffman tables with a single code of one bit, for a DC difference of 0 and for the end of a block.
NEUTRAL_TABLES = b"\xff\xdd\0\4\0\0" + b"\xff\xc4\0\x26" + b"\x01\1" + bytes(16) + b"\x11\1" + bytes(16)


def reduction(scale: float) -> int:
    """Returns the largest of 8, 4, 2 and 1 by which an image can be divided and still have `scale` of its size.

    JPEG gives those sizes for a fraction of the work.
    """
    return 8 if scale <= 1 / 8 else 4 if scale <= 1 / 4 else 2 if scale <= 1 / 2 else 1


def decode(data: Any, height: int, width: int, scale: float) -> Pixels:
    """Returns RGB pixels at a half, quarter or eighth of the size where that is still `scale` of it."""
    step = reduction(scale)
    least = {"min_height": -(-height // step), "min_width": -(-width // step)} if step > 1 else {}
    pixels: Pixels = simplejpeg.decode_jpeg(data, "RGB", **least)
    return pixels


def resize(pixels: Pixels, out: Pixels) -> None:
    """Scales bilinearly, or by the mean of each area to less than half the size."""
    if pixels.shape == out.shape:
        out[:] = pixels
        return
    import cv2

    method = cv2.INTER_AREA if 2 * len(out) < len(pixels) else cv2.INTER_LINEAR
    cv2.resize(pixels, out.shape[1::-1], out, interpolation=method)
