"""Raw pixels, which are stored as a PNG without compression, so that any program can still decode them.

The PNG has one IDAT chunk, in which each row is a stored deflate block: 5 bytes of block header, the filter byte 0,
and the pixels. Every row therefore lies at a known offset, and a reader takes it from there.
"""

import struct
import zlib
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
SIZE_AT = 16  # of the width and the height, as two big-endian numbers of 32 bits
MAX_WIDTH = 21_844  # a deflate block holds at most 65,535 bytes
SEGMENT_ROWS = 16  # give the size of a long image's segments, so that the index alone tells its width

_HEAD_BYTES, _ROW_HEAD_BYTES, _TAIL_BYTES = 43, 6, 20
FIRST_PIXEL = _HEAD_BYTES + _ROW_HEAD_BYTES

Number = TypeVar("Number", int, NDArray[np.int64])


def row_stride(width: Number, channels: int = 3) -> Number:
    return channels * width + _ROW_HEAD_BYTES


def stored_bytes(height: Number, width: Number, channels: int = 3) -> Number:
    return _HEAD_BYTES + height * row_stride(width, channels) + _TAIL_BYTES


def sizes_of(lengths: NDArray[np.int64], segment_bytes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Returns the heights and widths of RGB images with several segments."""
    strides = np.maximum(segment_bytes // SEGMENT_ROWS, 1)
    return np.column_stack([(lengths - _HEAD_BYTES - _TAIL_BYTES) // strides, (strides - _ROW_HEAD_BYTES) // 3])


def encode(pixels: NDArray[np.uint8]) -> bytes:
    """Takes [row, column, channel], with three channels or one."""
    height, width, channels = pixels.shape
    filtered = np.zeros((height, 1 + width * channels), np.uint8)
    filtered[:, 1:] = pixels.reshape(height, -1)
    size = filtered.shape[1]
    blocks = np.empty((height, row_stride(width, channels)), np.uint8)
    blocks[:, :5], blocks[:, 5:] = list(struct.pack("<BHH", 0, size, size ^ 0xFFFF)), filtered
    blocks[-1, 0] = 1  # which marks the last block
    header = struct.pack(">IIBB3x", width, height, 8, 2 if channels == 3 else 0)
    deflated = b"\x78\x01", blocks.reshape(-1).data, zlib.adler32(filtered.data).to_bytes(4)
    return b"".join([PNG_SIGNATURE, *_chunk(b"IHDR", header), *_chunk(b"IDAT", *deflated), *_chunk(b"IEND")])


def _chunk(kind: bytes, *body: bytes | memoryview) -> list[bytes | memoryview]:
    crc = zlib.crc32(kind)
    for part in body:
        crc = zlib.crc32(part, crc)
    return [sum(map(len, body)).to_bytes(4), kind, *body, crc.to_bytes(4)]


def view(data: NDArray[np.uint8], count: int, size: tuple[int, int], channels: int) -> NDArray[np.uint8]:
    """Returns [image, row, column, channel] without a copy, given images of one size that lie end to end."""
    each = stored_bytes(*size, channels)
    if len(data) != count * each or not all(size):
        raise ValueError("its size is not that of its raw pixels")
    strides = each, row_stride(size[1], channels), channels, 1
    return np.ndarray((count, *size, channels), np.uint8, data, FIRST_PIXEL, strides)
