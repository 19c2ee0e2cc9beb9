"""A JSON array of objects, which is read as JSON Lines by changing its white space and its commas on the way."""

import contextlib
import re
from collections.abc import Iterator

import numpy as np

from shardsmith.kernels.jit import OutBytes, OutInts, kernel
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.parsing.text import ByteStream, TextFile

START = re.compile(rb'\s*\[\s*(\{\s*["}]|\]\s*$)')  # of an array of objects, or of an empty one

_PLACE, _DEPTH, _LINE = range(3)  # the state of `_to_lines`
_BEFORE, _INSIDE, _IN_STRING, _ESCAPED, _AFTER = range(5)  # the values of `_PLACE`
_LF, _CR, _SPACE, _QUOTE, _COMMA, _BACKSLASH, _OPEN_LIST, _CLOSE_LIST, _OPEN_OBJECT, _CLOSE_OBJECT = b'\n\r ",\\[]{}'


class JsonArrayFile(TextFile):
    """A JSON array that reads as one line for each of its items."""

    @property
    def can_seek(self) -> bool:
        return False

    @contextlib.contextmanager
    def undecoded(self, start: int = 0) -> Iterator[ByteStream]:
        with super().undecoded() as stream:
            yield _LineStream(stream, self.path)


class _LineStream:
    """Passes on a JSON array with each item on a line of its own, and without the brackets."""

    def __init__(self, stream: ByteStream, path: str) -> None:
        self._stream, self._path = stream, path
        self._state = np.array([_BEFORE, 0, 1])

    def readinto(self, buffer: memoryview, /) -> int:
        size = self._stream.readinto(buffer) or 0
        is_sound = _to_lines(np.frombuffer(buffer[:size], np.uint8), self._state)
        is_closed = self._state[_PLACE] == _AFTER
        if not is_sound or not (size or is_closed):
            problem = (
                "has other text after its end" if is_closed else "is cut short, or has a string that is not closed"
            )
            raise DataError(f"{shown(self._path)}:{self._state[_LINE]}: the JSON array {problem}. Write it again.")
        return size


@kernel
def _to_lines(data: OutBytes, state: OutInts) -> bool:
    """Ends each item with a line feed, and replaces other line ends and the opening bracket with spaces.

    Returns False at a line feed inside a string, or at text after the array. The items are checked when parsed.
    """
    place, depth = state[_PLACE], state[_DEPTH]
    is_sound = True
    for at in range(len(data)):
        byte = data[at]
        if place == _ESCAPED:
            place = _IN_STRING
        elif place == _IN_STRING:
            is_sound = byte != _LF
            place = _INSIDE if byte == _QUOTE else _ESCAPED if byte == _BACKSLASH else _IN_STRING
        elif byte == _LF or byte == _CR:
            state[_LINE] += int(byte == _LF)
            data[at] = _SPACE
        elif place == _AFTER:
            is_sound = byte <= _SPACE
        elif byte == _QUOTE:
            place = _IN_STRING
        elif byte == _OPEN_LIST or byte == _OPEN_OBJECT:
            depth += 1
            if place == _BEFORE:
                place, data[at] = _INSIDE, _SPACE
        elif byte == _CLOSE_LIST or byte == _CLOSE_OBJECT:
            depth -= 1
            if depth == 0:
                place, data[at] = _AFTER, _LF
        elif byte == _COMMA and depth == 1:
            data[at] = _LF
        if not is_sound:
            break
    state[_PLACE], state[_DEPTH] = place, depth
    return is_sound
