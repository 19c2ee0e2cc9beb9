"""Looks at the tags of a TIFF, because Pillow reads some layouts wrongly and takes any file for its first page."""

import io
import re
import struct
from typing import TYPE_CHECKING

from shardsmith.messages import wording
from shardsmith.parsing.rejects import Rejected

if TYPE_CHECKING:
    from PIL.TiffImagePlugin import ImageFileDirectory_v2 as Tags

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_SUBFILE, _WIDTH, _HEIGHT, _BITS, _COMPRESSION, _PHOTOMETRIC, _DESCRIPTION = 254, 256, 257, 258, 259, 262, 270
_BANDS, _PLANAR, _EXTRA, _FORMAT, _SUBSAMPLING, _DEPTH = 277, 284, 338, 339, 530, 32997
_ZERO_IS_WHITE, _RGB, _CMYK, _YCBCR = 0, 2, 5, 6
_COLOUR_BANDS = {_RGB: 3, _CMYK: 4, _YCBCR: 3, 8: 3}  # any other photometric interpretation has one
_UNSIGNED, _SIGNED, _FLOAT = 1, 2, 3
_PREVIEW_OR_MASK = 0b101
_MOST_PAGES = 64
_WAY_OUT = "so it must be saved as a PNG or as a plain grey or RGB TIFF"


class TiffPage:
    """The tags of one page, with the defaults of the specification."""

    def __init__(self, tags: "Tags", number: int) -> None:
        self._tags, self.number = tags, number
        self.height, self.width = self._first(_HEIGHT, 0), self._first(_WIDTH, 0)
        self.bits, self._format = self._first(_BITS, 1), self._first(_FORMAT, _UNSIGNED)
        self.is_preview = bool(self._first(_SUBFILE, 0) & _PREVIEW_OR_MASK)

    def _first(self, tag: int, default: int) -> int:
        value = self._tags.get(tag, default)
        return int(value[0] if isinstance(value, tuple) else value)

    @property
    def layers(self) -> int:
        """ImageJ and volume TIFFs can hold a whole stack under the tags of one page."""
        counted = re.match(r"ImageJ=.*\nimages=(\d{1,9})", str(self._tags.get(_DESCRIPTION, "")))
        return int(counted[1]) if counted else self._first(_DEPTH, 1)

    def describe(self) -> str:
        kind = {_UNSIGNED: "integers", _SIGNED: "signed integers", _FLOAT: "floats"}.get(self._format, "numbers")
        order = "big-endian " if self._tags.prefix == b"MM" and self.bits > 8 else ""
        return f"{wording.count(self._first(_BANDS, 1), 'band')} of {order}{self.bits}-bit {kind}"

    def unsupported(self, path: str) -> Rejected:
        codes = f"compression {self._first(_COMPRESSION, 1)}, photometric interpretation {self._first(_PHOTOMETRIC, 0)}"
        return Rejected(path, f"it is a TIFF with {self.describe()} ({codes}), which cannot be read, {_WAY_OUT}")

    def misreading(self) -> str | None:
        """Returns what about this page would give wrong pixels."""
        is_compressed, colours = self._first(_COMPRESSION, 1) != 1, self._first(_PHOTOMETRIC, -1)
        bands, extra = self._first(_BANDS, 1), self._first(_EXTRA, -1)
        has_alpha = extra > 0 or (extra < 0 and colours == _RGB)  # some writers leave out the tag
        if colours >= 0 and bands > _COLOUR_BANDS.get(colours, 1) + has_alpha:
            return "more bands than its colours and alpha take"
        if colours == _ZERO_IS_WHITE and self.bits > 8:
            return "zero as white"
        if self._format == _SIGNED and self.bits == 8:
            return "a sign"
        if is_compressed and self._tags.prefix == b"MM" and self._format != _UNSIGNED:
            return "compression"
        if not is_compressed and colours == _YCBCR and bands > 1 and self._tags.get(_SUBSAMPLING) != (1, 1):
            return "subsampled colours"
        has_plain_planes = self.bits == 8 and (colours in (_RGB, _CMYK) or (colours > 0 and bands == 1)) and extra != 1
        has_planes = self._first(_PLANAR, 1) == 2
        if has_planes and not has_plain_planes and (not is_compressed or bands == 2):
            return "a plane for each band"
        return None


def main_page(path: str, data: bytes) -> TiffPage | None:
    """Returns the only page of a TIFF that is no thumbnail, or None unless the file begins as a TIFF should."""
    if not (pages := _pages(data)):
        return None
    main = max(pages, key=lambda page: (not page.is_preview, page.height * page.width))
    if main.is_preview:
        raise Rejected(path, f"it is a TIFF whose pages are only previews, as in a camera's raw file, {_WAY_OUT}")
    others = [page for page in pages if page is not main and not _is_thumbnail(page, main)]
    if others or main.layers > 1 or len(pages) > _MOST_PAGES:
        raise Rejected(path, "it is a TIFF with several pages, so each page must be saved as an image of its own")
    if cause := main.misreading():
        raise Rejected(path, f"it is a TIFF with {main.describe()} and {cause}, which would be misread, {_WAY_OUT}")
    return main


def _is_thumbnail(page: TiffPage, main: TiffPage) -> bool:
    """Many writers do not mark their thumbnails and overviews."""
    return page.is_preview or (2 * page.height <= main.height + 1 and 2 * page.width <= main.width + 1)


def _pages(data: bytes) -> list[TiffPage]:
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    if not data.startswith(_SIGNATURES):
        return []
    header, stream = data[: 16 if b"+" in data[2:4] else 8], io.BytesIO(data)
    pages: dict[int, TiffPage] = {}  # by their offsets
    try:
        offset = ImageFileDirectory_v2(header).next
        while 0 < offset < len(data) and offset not in pages and len(pages) <= _MOST_PAGES:
            stream.seek(offset)
            (tags := ImageFileDirectory_v2(header)).load(stream)
            if not (page := TiffPage(tags, len(pages))).height * page.width:
                raise ValueError("a page has no size")
            pages[offset], offset = page, tags.next
        if offset >= len(data):
            raise ValueError("a page lies past its end")
    except (struct.error, IndexError) as error:
        raise ValueError(error) from None
    return list(pages.values())
