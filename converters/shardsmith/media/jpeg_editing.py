"""Edits the structure of a JPEG without decoding it, so that no pixel changes.

A JPEG is FF D8, segments, and FF D9. A segment is FF, a marker, a 16-bit size that counts itself, and a body. The
segment of a scan is followed by coded data, in which FF is followed by 00 or by a restart marker.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from shardsmith.features.jpeg import NEUTRAL_TABLES

SIGNATURE = b"\xff\xd8"

_BASELINE, _EXTENDED, _PROGRESSIVE = 0xC0, 0xC1, 0xC2
_END, _SCAN, _JFIF, _ICC, _ADOBE = 0xD9, 0xDA, 0xE0, 0xE2, 0xEE
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_ZEROS_BEFORE_MARKER = re.compile(rb"(?<![\x00\xff])\x00++(?=\xff[\xd0-\xd7]|\Z)")
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0x(..)")
_FEW_BYTES = 16


class JpegSegment(NamedTuple):
    marker: int
    body: bytes
    coded: bytes = b""  # of a scan


def with_plain_headers(data: bytes) -> bytes:
    """Removes from the headers what libjpeg warns about and then ignores."""
    segments, is_sequential = [], False
    for marker, body, coded in _segments(data):
        if marker in (_BASELINE, _EXTENDED, _PROGRESSIVE):
            is_sequential = marker != _PROGRESSIVE
        if marker == _SCAN and is_sequential:  # Samsung phones write zeros for the range of its coefficients
            body = body[:-3] + b"\0\x3f\0"
        elif marker == _JFIF and body.startswith(b"JFIF\0"):
            body = b"JFIF\0\1" + body[6:]  # the major version
        elif marker == _ICC and body.startswith(b"ICC_PROFILE"):  # which can be incomplete, and is never applied
            continue
        segments.append(JpegSegment(marker, body, coded))
    return _joined(segments)


def without_padding(data: bytes, warning: str) -> bytes | None:
    """Cuts the bytes that libjpeg's warning counts before the end marker, or else all zeros before markers.

    Damage leaves bytes over too, when it makes the decoder finish early. Those are coded data, whereas padding is a few
    bytes, text or one repeated byte. If the decoder has used some of it, the padding stands in for lost data.
    """
    if not (counted := _LEFT_OVER.search(warning)):
        return None
    *segments, last = _segments(data)
    if counted[2] != f"{_END:x}":
        unpadded = [each._replace(coded=_ZEROS_BEFORE_MARKER.sub(b"", each.coded)) for each in (*segments, last)]
        return _joined(unpadded)
    kept, rest = last.coded[: -int(counted[1])], last.coded[-int(counted[1]) :]
    is_padding = len(rest) <= _FEW_BYTES or rest.isascii() or not rest.strip(rest[:1])
    is_used = kept.endswith(rest[:1] * _FEW_BYTES)  # the decoder reads a few bytes ahead
    return _joined([*segments, last._replace(coded=kept)]) if is_padding and not is_used else None


def with_three_channels(grey: bytes) -> bytes | None:
    """Adds two neutral colour channels to a sound grey JPEG, in scans of their own. None if it is not Huffman-coded."""
    segments = [each for each in _segments(grey) if each.marker != _ADOBE]  # which could say that the channels are RGB
    frames = [at for at, each in enumerate(segments) if each.marker in (_BASELINE, _EXTENDED, _PROGRESSIVE)]
    if len(frames) != 1:
        return None
    marker, body, _ = segments[frames[0]]
    height, width, table = struct.unpack(">xHH3xB", body)
    segments[frames[0]] = JpegSegment(marker, body[:5] + bytes([3, 1, 0x22, table, 2, 0x11, table, 3, 0x11, table]))
    segments = [each._replace(body=b"\1\1" + each.body[2:]) if each.marker == _SCAN else each for each in segments]
    colour = []
    blocks = -(-height // 16) * -(-width // 16)
    bands = [(0, 0, 1), (1, 63, 1)] if marker == _PROGRESSIVE else [(0, 63, 2)]  # coefficients, and bits for a block
    for channel in (2, 3):
        for first, last, bits in bands:
            whole, rest = divmod(blocks * bits, 8)
            coded = bytes(whole) + (bytes([0xFF >> rest]) if rest else b"")
            colour.append(JpegSegment(_SCAN, bytes([1, channel, 0x11, first, last, 0]), coded))
    return _joined(segments)[:-2] + NEUTRAL_TABLES + _joined(colour)[2:]


def _segments(data: bytes) -> Iterator[JpegSegment]:
    """Skips what lies between segments. Raises `ValueError` if there is no end marker."""
    found = _MARKER.search(data, 2)
    while found and (marker := found[0][1]) != _END:
        start = found.end()
        end = start + max(int.from_bytes(data[start : start + 2]), 2)
        found = _MARKER.search(data, end)
        coded = data[end : found.start()].rstrip(b"\xff") if found and marker == _SCAN else b""
        yield JpegSegment(marker, data[start + 2 : end], coded)
    if not found:
        raise ValueError("it has no end marker")


def _joined(segments: list[JpegSegment]) -> bytes:
    parts = ((struct.pack(">BBH", 0xFF, marker, len(body) + 2), body, coded) for marker, body, coded in segments)
    return b"".join([SIGNATURE, *(part for each in parts for part in each), bytes([0xFF, _END])])
