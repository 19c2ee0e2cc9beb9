"""Divides a large text file into sections, which workers share, and a section into documents.

A section ends at the first break after each multiple of `SECTION_BYTES`, so it can be found without reading the text
before it. No cut depends on an option or on the compression, and appending text moves no earlier cut.
"""

import itertools
import re
from collections.abc import Iterator

import numpy as np

from shardsmith.kernels import pool
from shardsmith.parsing import text
from shardsmith.parsing.text import TextFile

Utf8 = bytes | bytearray

MAX_DOCUMENT_BYTES = 1 << 20  # a larger file is cut
SECTION_BYTES = 8 << 20

_DOCUMENT_BYTES = 32 << 10  # after which a document of such a file ends at the next break
_WINDOW_BYTES = SECTION_BYTES + MAX_DOCUMENT_BYTES

# The places to cut, the best first: after blank lines, after a line end, before a space, and between two characters.
_BREAKS = [
    re.compile(pattern)
    for pattern in (rb"\n(?:[ \t\r]*+\n){1,1000}", rb"\n", rb"\r", rb"(?= )", rb"(?![\x80-\xbf])|[\x80-\xbf]{4}")
]


def _first_break(window: memoryview, start: int) -> int:
    stop = min(start + MAX_DOCUMENT_BYTES, len(window))
    return next((found.end() for each in _BREAKS if (found := each.search(window, start, stop))), stop)


def _bounds(window: memoryview, number: int) -> tuple[int, int]:
    """Takes the bytes from a multiple of `SECTION_BYTES` on, and returns where that section lies in them."""
    return _first_break(window, 0) if number else 0, _first_break(window, SECTION_BYTES)


def section(file: TextFile, number: int) -> tuple[int, memoryview]:
    """Returns the offset and the undecoded bytes of one section of a file that can seek. It may be empty."""
    window = pool.empty((_WINDOW_BYTES,), np.uint8).data
    with file.undecoded(number * SECTION_BYTES) as stream:
        window = window[: text.fill(stream, window)]
    start, end = _bounds(window, number)
    return number * SECTION_BYTES + start, window[start:end]


def sections(file: TextFile) -> Iterator[memoryview]:
    """Yields the undecoded bytes of all sections of any file. Each is valid until the next one is taken."""
    buffer, size = pool.empty((_WINDOW_BYTES,), np.uint8).data, 0
    with file.undecoded() as stream:
        for number in itertools.count():
            size += text.fill(stream, buffer[size:])
            yield buffer[slice(*_bounds(buffer[:size], number))]
            if (size := size - SECTION_BYTES) <= 0:
                return
            buffer[:size] = buffer[SECTION_BYTES : SECTION_BYTES + size]


def cut(data: Utf8, level: int = 0) -> Iterator[Utf8]:
    """Yields the documents of a section. One that is still too large is cut again at the next best breaks."""
    while not _BREAKS[level].search(data):
        level += 1
    start = 0
    while start < len(data):
        found = _BREAKS[level].search(data, start + _DOCUMENT_BYTES)
        document = data[start : found.end() if found else len(data)]
        yield from cut(document, level + 1) if len(document) > MAX_DOCUMENT_BYTES else [document]
        start += len(document)


def count_lines(data: memoryview) -> int:
    codes = np.frombuffer(data, np.uint8)
    return int(np.count_nonzero(codes == ord("\n")) or np.count_nonzero(codes == ord("\r")))
