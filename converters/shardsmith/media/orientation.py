"""Turns stored pixels the way that their file says they are displayed."""

import struct
from typing import NamedTuple

from shardsmith.features.jpeg import Pixels


class Orientation(NamedTuple):
    """One of the eight ways to turn and mirror a picture. The axes are swapped first."""

    swaps_axes: bool = False
    flips_rows: bool = False
    flips_columns: bool = False

    @classmethod
    def from_exif(cls, value: object) -> "Orientation":
        """Viewers show a picture as it is stored unless the tag is from 2 to 8."""
        return cls(value in (5, 6, 7, 8), value in (3, 4, 7, 8), value in (2, 3, 6, 7))

    @classmethod
    def from_display_matrix(cls, matrix: bytes) -> "Orientation":
        """FFmpeg's matrix takes the point (x, y) to (ax + cy, bx + dy). Angles are rounded to quarter turns."""
        a, b, _, c, d = struct.unpack_from("5i", matrix)
        return cls(True, b < 0, c < 0) if abs(b) > abs(a) else cls(False, d < 0, a < 0)

    def apply(self, pixels: Pixels) -> Pixels:
        turned = pixels.swapaxes(0, 1) if self.swaps_axes else pixels
        return turned[:: -1 if self.flips_rows else 1, :: -1 if self.flips_columns else 1]

    def size(self, height: int, width: int) -> tuple[int, int]:
        return (width, height) if self.swaps_axes else (height, width)


UPRIGHT = Orientation()
