"""Cuts a region out of a JPEG without decoding it, so that the decoder does only that region's work.

A JPEG is a header of segments, each of which is FF, a marker and a 16-bit size that counts itself, and then coded
units of 8 to 32 pixels a side, row by row. Lowering the height in the header drops the rows below a region from any
JPEG. If restart markers (FF D0 to FF D7, in turn) divide each row into tiles, every tile can be decoded without the
others, and the tiles of a region make a valid JPEG of their own. Inside coded data, FF is otherwise followed by 00.
Without them, `jpeg_scans` finds the units of a region. The same markers can join several JPEGs into one, which saves
setting up the decoder for each.
"""

import numpy as np

from shardsmith.features import jpeg_scans
from shardsmith.features.jpeg import NEUTRAL_TABLES
from shardsmith.features.jpeg_scans import AC_TABLE, BLOCKS, DC_TABLE, SLACK
from shardsmith.kernels import pool
from shardsmith.kernels.jit import Bytes, Ints, OutBytes, OutInt32s, OutInts, inline, kernel
from shardsmith.kernels.machine import bytes_equal, load8, move, trailing_zeros

_BASELINE, _PROGRESSIVE, _RESTART, _END, _SCAN, _INTERVAL = 0xC0, 0xC2, 0xD0, 0xD9, 0xDA, 0xDD
_HUFFMAN = 0xC4
_LEAST_UNITS, _MOST_KEPT = 64, 0.7  # within which stepping over the codes of units saves time
_MAX_SIDE, _MAX_INTERVAL = 65_500, 0xFFFF
INTERVAL_BYTES = 6  # of the segment that gives the units in a tile


@inline
def _read16(data: Bytes, at: int) -> int:
    return load8(data, at) << 8 | load8(data, at + 1)


@inline
def _write16(out: OutBytes, at: int, value: int) -> None:
    out[at], out[at + 1] = value >> 8, value & 0xFF


@inline
def _header(data: Bytes) -> tuple[int, int, int, int]:
    """Returns where the frame segment, the first scan segment and its data begin, and the units in a tile.

    The first is 0 if the header is not understood.
    """
    at, frame, interval = 2, 0, 0
    while at + 6 <= len(data) and data[at] == 0xFF:
        marker, end = load8(data, at + 1), at + 2 + _read16(data, at + 2)
        if marker == 0xFF or end > len(data):
            break
        if marker == _SCAN:
            return frame, at, end, interval
        if _BASELINE <= marker <= _PROGRESSIVE and end >= at + 10 and end == at + 10 + 3 * load8(data, at + 9):
            frame = at
        elif marker == _INTERVAL:
            interval = _read16(data, at + 4)
        at = end
    return 0, 0, 0, 0


@inline
def _unit(data: Bytes, frame: int) -> tuple[int, int]:
    """Returns the height and the width of a coded unit."""
    tall, wide, channels = 8, 8, load8(data, frame + 9)
    for channel in range(channels if channels > 1 else 0):
        sampling = load8(data, frame + 11 + 3 * channel)
        tall, wide = max(tall, 8 * (sampling & 15)), max(wide, 8 * (sampling >> 4))
    return tall, wide


@inline
def _is_one_scan(data: Bytes, frame: int, scan: int) -> bool:
    return load8(data, frame + 1) != _PROGRESSIVE and load8(data, scan + 4) == load8(data, frame + 9)


@inline
def _next_marker(data: Bytes, at: int) -> int:
    """Returns the place of the next marker in coded data, or -1."""
    while at + 65 <= len(data):
        found = bytes_equal(data, at, 0xFF) & ~bytes_equal(data, at + 1, 0)
        if found:
            return at + trailing_zeros(found)
        at += 64
    while at + 2 <= len(data):
        if data[at] == 0xFF and data[at + 1] != 0:
            return at
        at += 1
    return -1


@inline
def _copy_tiles(
    data: Bytes, start: int, across: int, top: int, left: int, bottom: int, right: int, out: OutBytes
) -> int:
    """Copies the coded tiles in a box to `out[start:]`. Returns where they end, or 0 if the markers are irregular."""
    at, used, copied = start, start, 0
    for row in range(bottom):
        for column in range(across):
            end = _next_marker(data, at)
            is_last = row == bottom - 1 and column == right - 1
            if end < 0:
                return 0
            marker = load8(data, end + 1)
            if marker != _RESTART + ((row * across + column) & 7) and not (is_last and marker == _END):
                return 0
            if row >= top and left <= column < right:
                move(out, used, data, at, end - at)
                used += end - at + 2
                _write16(out, used - 2, 0xFF00 | (_END if is_last else _RESTART + (copied & 7)))
                copied += 1
            if is_last:
                return used
            at = end + 2
    return 0


@inline
def _describe_scan(data: Bytes, frame: int, scan: int, start: int, state: OutInts) -> bool:
    """Fills in the state for `jpeg_scans.cut`. Returns whether the header has all that it needs."""
    at, channels = 2, load8(data, frame + 9)
    for i in range(len(state)):
        state[i] = 0
    while at < scan:
        table, end = at + 4, at + 2 + _read16(data, at + 2)
        while data[at + 1] == _HUFFMAN and table + 17 <= end:
            kind, symbols = load8(data, table), 0
            for length in range(16):
                symbols += load8(data, table + 1 + length)
            state[(kind >> 2 & 4) + (kind & 3)], table = table + 1, table + 17 + symbols
        if data[at + 1] == _HUFFMAN and table != end:
            return False
        at = end
    if not 0 < channels <= 4 or start != scan + 8 + 2 * channels:
        return False
    for channel in range(channels):
        sampling, tables = load8(data, frame + 11 + 3 * channel), load8(data, scan + 6 + 2 * channel)
        dc, ac = tables >> 4 & 3, 4 + (tables & 3)
        if not (state[dc] and state[ac] and data[frame + 10 + 3 * channel] == data[scan + 5 + 2 * channel]):
            return False
        state[BLOCKS + channel] = (sampling >> 4) * (sampling & 15) if channels > 1 else 1
        state[DC_TABLE + channel], state[AC_TABLE + channel] = dc, ac
    return True


class JpegCutter:
    """Cuts JPEGs one after another through the same buffers. A result is valid until the next call."""

    def __init__(self) -> None:
        self._state, self._shortcuts = (
            np.empty(jpeg_scans.STATE, np.int64),
            pool.empty((jpeg_scans.SHORTCUTS,), np.int32),
        )
        self._out, self._neutral = np.empty(0, np.uint8), np.frombuffer(NEUTRAL_TABLES, np.uint8)

    def room(self, size: int) -> OutBytes:
        if len(self._out) < size:
            self._out = pool.empty((size + size // 2,), np.uint8)
        return self._out

    def cut(self, data: Bytes, top: int, left: int, bottom: int, right: int) -> tuple[Bytes, int, int, int, int]:
        """Returns a JPEG that holds at least a box of pixels, and its top, left, height and width in the image.

        These are all 0 if nothing can be left out. The box may reach beyond the image. A decoder warns of the data
        that is left over if only the height was lowered.
        """
        out = self.room(4 * (len(data) + SLACK))
        if used := _without_neutral_colour(data, self._neutral, out):
            data, out = out[:used], out[used:]
        used, top, left, height, width = _cut(data, top, left, bottom, right, self._state, self._shortcuts, out)
        return out[:used] if used else data, top, left, height, width


@kernel
def _without_neutral_colour(data: Bytes, neutral: Bytes, out: OutBytes) -> int:
    """Writes the grey JPEG to which `NEUTRAL_TABLES` and two channels were added. Returns its bytes, or else 0.

    A decoder would hold the whole image between the scans of those channels.
    """
    frame, scan, at, _ = _header(data)
    if frame == 0 or data[frame + 9] != 3 or data[scan + 4] != 1:
        return 0
    at = _next_marker(data, at)
    while 0 <= at <= len(data) - len(neutral):
        if data[at + 1] == _SCAN and _read16(data, at + 4) != _read16(data, scan + 4):
            break
        if _begins_with(data[at:], neutral):
            move(out, 0, data, 0, frame + 13)
            move(out, frame + 13, data, frame + 19, at - frame - 19)
            out[frame + 3], out[frame + 9], out[frame + 11] = 11, 1, 0x11  # its size, its channels and their sampling
            _write16(out, at - 6, 0xFF00 | _END)
            return at - 4
        at = _next_marker(data, at + 1)
    return 0


@inline
def _begins_with(data: Bytes, head: Bytes) -> bool:
    at = 0
    while at < len(head) and data[at] == head[at]:
        at += 1
    return at == len(head)


@kernel
def _cut(
    data: Bytes, top: int, left: int, bottom: int, right: int, state: OutInts, shortcuts: OutInt32s, out: OutBytes
) -> tuple[int, int, int, int, int]:
    """Returns the bytes that it has written to `out`, and the rest of what `JpegCutter.cut` returns."""
    frame, scan, start, interval = _header(data)
    if frame == 0:
        return 0, 0, 0, 0, 0
    height, width = _read16(data, frame + 5), _read16(data, frame + 7)
    top, left, bottom, right = max(top, 0), max(left, 0), min(bottom, height), min(right, width)
    if top >= bottom or left >= right:
        return 0, 0, 0, 0, 0
    tall, wide = _unit(data, frame)
    units, rows, tile = (width + wide - 1) // wide, (bottom + tall - 1) // tall, max(interval, 1)
    bottom = min(rows * tall, height)
    if _is_one_scan(data, frame, scan) and units % tile == 0:
        wide *= tile
        first_row, first, last, used = top // tall, left // wide, (right + wide - 1) // wide, 0
        is_small_part = (
            rows * units >= _LEAST_UNITS and (rows - first_row) * (last - first) <= _MOST_KEPT * rows * units
        )
        if interval:
            used = _copy_tiles(data, start, units // tile, first_row, first, rows, last, out)
        elif is_small_part and _describe_scan(data, frame, scan, start, state):
            used = jpeg_scans.cut(data, start, units, (first_row, first, rows, last), state, shortcuts, out)
        if used:
            top, left, right = first_row * tall, first * wide, min(last * wide, width)
            move(out, 0, data, 0, start)
            _write16(out, frame + 5, bottom - top)
            _write16(out, frame + 7, right - left)
            return used, top, left, bottom - top, right - left
    if bottom == height:
        return 0, 0, 0, 0, 0
    move(out, 0, data, 0, len(data))
    _write16(out, frame + 5, bottom)
    return len(data), 0, 0, bottom, width


@kernel
def stack(data: Bytes, bounds: Ints, bottom: int, out: OutBytes) -> tuple[int, int]:
    """Writes one JPEG in which those between `bounds` lie below each other, each cut off below the row `bottom`.

    Returns its bytes and the rows of each part. The bytes are 0 unless all have the same header, one scan and no
    restart markers. `out` must be `INTERVAL_BYTES` longer than they are together.
    """
    count, first = len(bounds) - 1, data[bounds[0] : bounds[1]]
    frame, scan, start, interval = _header(first)
    if frame == 0 or interval or not _is_one_scan(first, frame, scan):
        return 0, 0
    tall, wide = _unit(first, frame)
    rows = (min(bottom, _read16(first, frame + 5)) + tall - 1) // tall
    units = rows * ((_read16(first, frame + 7) + wide - 1) // wide)
    has_room = len(out) >= bounds[count] - bounds[0] + INTERVAL_BYTES
    if not (has_room and 0 < units <= _MAX_INTERVAL and count * rows * tall <= _MAX_SIDE):
        return 0, 0
    move(out, 0, first, 0, scan)
    _write16(out, frame + 5, count * rows * tall)
    _write16(out, scan, 0xFF00 | _INTERVAL)
    _write16(out, scan + 2, INTERVAL_BYTES - 2)
    _write16(out, scan + 4, units)
    move(out, scan + INTERVAL_BYTES, first, scan, start - scan)
    used = start + INTERVAL_BYTES
    for number in range(count):
        part = data[bounds[number] : bounds[number + 1]]
        end = _next_marker(part, start)
        if end < 0 or part[end + 1] != _END or not _begins_with(part, first[:start]):
            return 0, 0
        move(out, used, part, start, end - start)
        used += end - start + 2
        _write16(out, used - 2, 0xFF00 | (_END if number == count - 1 else _RESTART + (number & 7)))
    return used, rows * tall
