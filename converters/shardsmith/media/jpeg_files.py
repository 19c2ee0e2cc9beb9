"""Checks a JPEG by decoding it, and repairs one that is intact but makes libjpeg warn."""

import contextlib
from dataclasses import dataclass

import simplejpeg

from shardsmith.features import jpeg
from shardsmith.features.jpeg import Pixels
from shardsmith.media import jpeg_editing
from shardsmith.parsing.rejects import Rejected

_USUAL_SAMPLING = ("444", "422", "420", "440", "411")


@dataclass
class JpegFile:
    """A JPEG whose header is valid. After `decode` or `check`, a strict decoder accepts its `data`."""

    path: str
    data: bytes
    height: int
    width: int
    colours: str
    sampling: str

    @classmethod
    def of(cls, path: str, data: bytes) -> "JpegFile | None":
        """Returns None for any other file, and for the rare kinds of JPEG that simplejpeg does not know."""
        if data.startswith(jpeg_editing.SIGNATURE):
            with contextlib.suppress(ValueError, KeyError):
                return cls(path, data, *simplejpeg.decode_jpeg_header(data))
            with contextlib.suppress(ValueError, KeyError):
                data = jpeg_editing.with_plain_headers(data)
                return cls(path, data, *simplejpeg.decode_jpeg_header(data))
        return None

    @property
    def is_grey(self) -> bool:
        return self.colours == "Gray"

    @property
    def is_usual(self) -> bool:
        """Whether it is grey, or has colours that every reader decodes to RGB."""
        return self.is_grey or (self.colours in ("YCbCr", "RGB") and self.sampling in _USUAL_SAMPLING)

    def decode(self, scale: float) -> Pixels:
        """Returns RGB pixels at no less than this scale."""
        with contextlib.suppress(ValueError):
            return jpeg.decode(self.data, self.height, self.width, scale)
        self.check()
        return jpeg.decode(self.data, self.height, self.width, scale)

    def check(self) -> None:
        """libjpeg reports only its first warning, so the file counts as intact only once none is left."""
        if not (problem := self._problem(self.data)):
            return
        with contextlib.suppress(ValueError):  # a file that is cut short has no end marker
            data: bytes | None = jpeg_editing.with_plain_headers(self.data)
            for _ in range(3):  # padding between the parts of its coded data, and then at their end
                if data is None:
                    break
                if not (problem := self._problem(data)):
                    self.data = data
                    return
                data = jpeg_editing.without_padding(data, problem)
        raise Rejected(self.path, f"the JPEG is cut short or damaged ({problem})")

    def in_three_channels(self) -> bytes | None:
        """Returns its checked data with the same pixels in colour, or None if that takes encoding it again."""
        self.check()
        if not self.is_grey:
            return self.data
        data = jpeg_editing.with_three_channels(self.data)
        return data if data and not self._problem(data) else None  # libjpeg can hold a warning back until a later scan

    def _problem(self, data: bytes) -> str | None:
        """Decoding in grey at the smallest scale is fastest, and still reads all compressed data."""
        try:
            colours = "CMYK" if self.colours in ("CMYK", "YCCK") else "GRAY"
            simplejpeg.decode_jpeg(data, colours, min_height=1, min_width=1)
        except ValueError as error:
            return str(error)
        return None
