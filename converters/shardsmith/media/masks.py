"""Reads the class ids in a mask file exactly as they are, whatever colours it shows them in."""

import io
import warnings

import numpy as np

from shardsmith.features.mask import MaskValues
from shardsmith.media import decoding
from shardsmith.parsing.rejects import Rejected

_MAX_PIXELS = 1 << 26


def read(path: str, data: bytes) -> MaskValues:
    """Returns the indices of a palette image, or the values of a grey one, which may have three equal channels."""
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data), formats=["PNG"]) as image:
            decoding.check_size(path, image.height, image.width, _MAX_PIXELS)
            values, mode, bits = np.asarray(image), image.mode, data[24]
    except Image.DecompressionBombError:
        raise Rejected(path, f"it is past the limit of {_MAX_PIXELS:,} pixels") from None
    except (OSError, ValueError, SyntaxError):
        raise Rejected(path, "the mask is not a PNG, or is cut short or damaged") from None
    if values.ndim == 3:
        channels = values[..., : 1 if mode == "LA" else 3]
        if bits > 8 or (channels != channels[..., :1]).any():
            raise Rejected(
                path, "the mask holds colours and not class ids, so it must be saved as a grey or palette PNG"
            )
        if not channels.any() and values[..., -1].min() < values[..., -1].max():
            raise Rejected(path, "the mask is only in its transparency, so it must be saved as a grey or palette PNG")
        values = channels[..., 0]
    elif mode == "L" and bits < 8:  # Pillow stretches these values to 8 bits
        values = values // (255 // (2**bits - 1))
    return values.astype(np.uint16) if values.max() > 255 else values.astype(np.uint8)


def encode(values: MaskValues) -> bytes:
    import cv2

    return bytes(cv2.imencode(".png", np.ascontiguousarray(values))[1])
