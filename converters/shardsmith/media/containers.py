"""Checks that a video file holds all the bytes that its own structure announces.

FFmpeg takes the end of a cut file for the end of the video. Durations and frame counts cannot show the difference,
because whole files disagree with them too: audio can outlast the video, the frame rate can vary, and an edit list
hides frames. The sizes that a container gives its parts are exact.
"""

import os
import struct
from typing import IO

_SEGMENT, _CLUSTER = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
_OPEN_ENDED = (0, 0xFFFFFFFF)  # the size of an AVI list whose writer could not seek back
_TRANSPORT_PACKETS = ((188, 0), (192, 4), (204, 0))  # each size, with the place of its sync byte


def is_whole(file: IO[bytes], form: str) -> bool:
    """`form` is FFmpeg's name for the container. A raw stream has no structure to check, and passes."""
    checks = {"matroska": _matroska, "mov": _mp4, "avi": _avi, "mpeg": _program_stream, "mpegts": _transport_stream}
    check = checks.get(form.partition(",")[0])
    return check is None or check(file, file.seek(0, os.SEEK_END))


def _read(file: IO[bytes], at: int, size: int) -> bytes:
    file.seek(at)
    return file.read(size)


def _matroska(file: IO[bytes], end: int) -> bool:
    """An element is an id, a size and a body. The leading zero bits of an id or a size count its further bytes.

    A size of all ones is unknown, as in a live recording. The segment holds clusters, and those hold the frames.
    """
    at = 0
    while at < end:
        head = _read(file, at, 12).ljust(12, b"\0")
        id_bytes = 9 - head[0].bit_length()
        size_bytes = 9 - head[id_bytes].bit_length()
        if id_bytes > 4 or size_bytes > 8:
            return False
        unknown = (1 << 7 * size_bytes) - 1
        size = int.from_bytes(head[id_bytes : id_bytes + size_bytes]) & unknown
        at += id_bytes + size_bytes
        if size == unknown:
            continue
        if at + size > end:
            return False
        if head.startswith(_SEGMENT):
            end = at + size
        elif not head.startswith(_CLUSTER):
            at += size
    return at == end


def _mp4(file: IO[bytes], end: int) -> bool:
    """A box is a size, a type and a body. `mdat` holds the frames, and in a fragmented file a `moof` precedes each."""
    at, last, is_fragmented = 0, b"", False
    while at + 8 <= end:
        size, kind, long_size = struct.unpack(">I4sQ", _read(file, at, 16).ljust(16, b"\0"))
        size = {0: end - at, 1: long_size}.get(size, size)
        if not 8 <= size <= end - at:  # some cameras append data of their own, which is no box
            return kind not in (b"mdat", b"moof") and last != b"moof"
        at, last, is_fragmented = at + size, kind, is_fragmented or kind == b"moof"
    return last != b"moof" and (at == end or not is_fragmented)


def _avi(file: IO[bytes], end: int) -> bool:
    """A chunk is four characters, a size and a body that is padded to an even length. Lists hold more chunks."""
    at, riff_end = 0, None
    while at + 8 <= end:
        kind, size = struct.unpack("<4sI", _read(file, at, 8))
        if kind == b"RIFF":  # a file above a gigabyte has several
            riff_end = None if size in _OPEN_ENDED else at + 8 + size
        elif riff_end and at >= riff_end:
            break  # padding follows the last one
        is_list = kind in (b"RIFF", b"LIST")
        if min(kind) < 32 or (at + 8 + size > end and not (is_list and size in _OPEN_ENDED)):
            return False
        at += 12 if is_list else 8 + size + size % 2
    return at >= (riff_end or end)


def _program_stream(file: IO[bytes], end: int) -> bool:
    """A packet is 00 00 01, a stream id from BB up, a 16-bit size and a body. Only the last ones are looked at."""
    tail = _read(file, max(end - (1 << 17), 0), 1 << 17)
    at = tail.rfind(b"\0\0\1\xba")  # the header of a pack of packets
    while 0 <= (at := tail.find(b"\0\0\1", max(at, 0))) <= len(tail) - 6:
        at += 6 + int.from_bytes(tail[at + 4 : at + 6]) if tail[at + 3] >= 0xBB else 3
        if at > len(tail):
            return False
    return True


def _transport_stream(file: IO[bytes], end: int) -> bool:
    """All packets have one size and a sync byte, 47, so the last few of those lie at known places."""
    tail = _read(file, max(end - 1024, 0), 1024)
    return any(set(tail[sync - size :: -size][:3]) == {0x47} for size, sync in _TRANSPORT_PACKETS)
