"""Turns stored pixels the way that their file says they are displayed."""

import struct
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Item = TypeVar("Item", bound=np.generic)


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

    def apply(self, pixels: NDArray[Item]) -> NDArray[Item]:
        turned = pixels.swapaxes(0, 1) if self.swaps_axes else pixels
        return turned[:: -1 if self.flips_rows else 1, :: -1 if self.flips_columns else 1]

    def move(self, corners: NDArray[np.float64], height: int, width: int) -> NDArray[np.float64]:
        """Does to boxes, as [box, xmin, ymin, xmax and ymax], what `apply` does. The size is that of the result."""
        x, y = (corners[:, 1::2], corners[:, ::2]) if self.swaps_axes else (corners[:, ::2], corners[:, 1::2])
        x, y = width - x[:, ::-1] if self.flips_columns else x, height - y[:, ::-1] if self.flips_rows else y
        return np.stack([x, y], axis=2).reshape(-1, 4)

    def size(self, height: int, width: int) -> tuple[int, int]:
        return (width, height) if self.swaps_axes else (height, width)


UPRIGHT = Orientation()
