"""Writes the PNGs in which lossless images are stored: 8-bit RGB, with no chunk but the pixels.

A PNG is a signature and then chunks. A chunk is a 32-bit size, a type of four letters, a body, and a CRC-32 of the
type and the body.
"""

import struct
import zlib

import numpy as np

from shardsmith.features.jpeg import Pixels
from shardsmith.features.raw_pixels import PNG_SIGNATURE

_NEEDED = (b"IHDR", b"IDAT", b"IEND")
# These can change what the pixels mean: a transparent colour, an animation, and an orientation in EXIF or in text.
_CHANGING = (b"tRNS", b"acTL", b"eXIf", b"zTXt")
_ORIENTATION_TEXTS = (b"Raw profile type exif", b"tiff:Orientation", b"exif\0")


def without_metadata(data: bytes) -> bytes | None:
    """Returns a whole 8-bit RGB PNG without its other chunks, or None if the file has to be encoded again."""
    if not data.startswith(PNG_SIGNATURE) or data[24:26] != b"\x08\x02":
        return None
    parts, at = [PNG_SIGNATURE], len(PNG_SIGNATURE)
    while at + 12 <= len(data):
        size, kind = struct.unpack_from(">I4s", data, at)
        chunk, at = data[at : at + size + 12], at + size + 12
        if kind in _NEEDED:
            if at > len(data) or zlib.crc32(chunk[4:-4]) != int.from_bytes(chunk[-4:]):
                return None
            parts.append(chunk)
        elif kind in _CHANGING or any(text in chunk for text in _ORIENTATION_TEXTS):
            return None
        if kind == b"IEND":
            return b"".join(parts)
    return None


def encode(pixels: Pixels) -> bytes:
    import cv2

    pixels = np.ascontiguousarray(pixels)
    data: bytes = cv2.imencode(".png", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if pixels.shape[2] == 3 else pixels)[
        1
    ].tobytes()
    return data
