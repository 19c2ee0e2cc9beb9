"""The one way to open text: whatever its compression and encoding, it arrives as UTF-8 without a BOM.

Bytes that cannot be decoded arrive as invalid UTF-8, so that the record around them can be rejected.
"""

import codecs
import contextlib
import io
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import IO, Any, Protocol

import numpy as np
import xxhash
from numpy.typing import NDArray

from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Note
from shardsmith.options.paths import shown
from shardsmith.parsing import compression as compressed

COMPRESSED_ENDINGS = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd", ".lz4", ".zip")

_MARKS = {  # UTF-32's begins like UTF-16's, so it goes first
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_UNPLAIN = re.compile(b"|".join([*compressed.MAGIC.values(), *map(re.escape, _MARKS), b".?\0"]), re.DOTALL)
# The bytes that are other letters in Central European or Turkish text than in Windows-1252.
_TELLING = [
    byte
    for byte in range(128, 256)
    if len({bytes([byte]).decode(page, "replace") for page in ("cp1250", "cp1252", "cp1254")}) > 1
]
_MAX_LIST = 256 << 20
_LINE_END = re.compile(r"\r\r\n|\r\n|\r|\n")
_VALUE_END = re.compile(rb'[,;|"\t\r\n]')

codecs.register_error("shardsmith.mark", lambda error: ("\udcff", error.end))


def ending(path: str) -> str:
    """Returns a file's extension in lower case, ignoring a compression extension such as `.gz`."""
    stem, last = os.path.splitext(path.lower())
    return os.path.splitext(stem)[1] if last in COMPRESSED_ENDINGS else last


@contextlib.contextmanager
def open_binary(path: str) -> Iterator[IO[bytes]]:
    """Opens a file of any format. Many formats are zip archives, so only the name calls for decompression."""
    is_packed = path.lower().endswith(COMPRESSED_ENDINGS) and not path.lower().endswith(".zip")
    with compressed.decompressed(path, compressed.detect(path) if is_packed else None) as stream:
        yield io.BufferedReader(stream, 1 << 18)


def is_plain(head: bytes) -> bool:
    """Whether a file that begins with these bytes needs neither decompressing nor decoding."""
    return not _UNPLAIN.match(head)


class ByteStream(Protocol):
    """What reading needs of a binary file."""

    def readinto(self, buffer: memoryview, /) -> int | None: ...


@dataclass(frozen=True)
class TextFile:
    """A text file with its compression and its encoding, which it reads as UTF-8."""

    path: str
    compression: str | None
    encoding: str | None  # None stands for UTF-8 until `EncodingDetector` has seen the whole file
    mark: int  # the size of its byte-order mark
    limit: int | None = None  # of the undecoded bytes to read, where a program is still writing the rest

    @classmethod
    def detect(cls, path: str, encoding: str | None, limit: int | None = None) -> "TextFile":
        compression = compressed.detect(path)
        with compressed.decompressed(path, compression) as stream:
            head = stream.read(256)
        for mark, marked in _MARKS.items():
            if head.startswith(mark):
                return cls(path, compression, marked, len(mark), limit)
        if encoding == "utf-32":
            encoding = "utf-32-be" if head.startswith(b"\0\0") else "utf-32-le"
        elif encoding == "utf-16" or (encoding is None and len(head) >= 4):
            even, odd = head[::2].count(0), head[1::2].count(0)
            if encoding or (max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 50):
                encoding = "utf-16-be" if even > odd else "utf-16-le"
        return cls(path, compression, "utf-8" if encoding == "utf-8-sig" else encoding, 0, limit)

    @property
    def keeps_ascii(self) -> bool:
        """Whether a byte below 128 always is that ASCII character, so that rows can be found undecoded."""
        return self.encoding is None or bool(re.fullmatch(r"utf-8|ascii|cp125\d|iso8859-\d+|mac-roman", self.encoding))

    @property
    def can_seek(self) -> bool:
        return self.compression is None and self.keeps_ascii

    @contextlib.contextmanager
    def undecoded(self, start: int = 0) -> Iterator[ByteStream]:
        """Yields bytes in which ASCII is itself. `start` counts those, and is 0 unless the file `can_seek`."""
        with compressed.decompressed(self.path, self.compression) as stream:
            if self.can_seek:
                stream.seek(self.mark + start)
            else:
                stream.read(self.mark)
            plain = stream if self.keeps_ascii else _RecodedStream(stream, self.encoding or "")
            yield plain if self.limit is None else HashingStream(plain, xxhash.xxh3_64(), max(self.limit - start, 0))

    def decode(self, undecoded: ByteStream) -> ByteStream:
        is_done = self.encoding in (None, "utf-8") or not self.keeps_ascii
        return undecoded if is_done else _RecodedStream(undecoded, self.encoding or "")

    def head(self, size: int) -> bytes:
        buffer = memoryview(bytearray(size))
        with self.undecoded() as stream:
            return bytes(buffer[: fill(self.decode(stream), buffer)])

    def whole(self, limit: int) -> bytes:
        """Returns all of the text, or its first `limit + 1` bytes if it is longer."""
        size = 1 << 18
        while len(data := self.head(size)) == size <= limit:
            size = min(8 * size, limit + 1)
        return data


def fill(stream: ByteStream, buffer: memoryview) -> int:
    """Reads until the buffer is full or the stream ends, and returns how much that was."""
    done = 0
    while done < len(buffer) and (size := stream.readinto(buffer[done:])):
        done += size
    return done


class EncodingDetector:
    """Tells UTF-8 from Windows-1252 by all of a file, since its first accent can come last."""

    def __init__(self) -> None:
        self._sound = self._stray = self._runs = 0

    def update(self, lines: NDArray[np.uint8]) -> None:
        if len(lines) and lines.max() > 127:
            text = str(lines.data, "utf-8", "ignore").encode()
            self._stray += len(lines) - len(text)
            self._sound += not text.isascii()
            if len(text) < len(lines):
                high = lines > 127
                self._runs += int((high[3:] & high[2:-1] & high[1:-2] & high[:-3]).sum())

    def encoding(self, path: str) -> str:
        # If some text is valid UTF-8, stray bytes damage only their rows. Windows-1252 would garble the other rows.
        if self._sound or not self._stray:
            return "utf-8"
        if self._runs * 10 > self._stray:
            raise DataError(
                f"{shown(path)} is not UTF-8, and does not look like Windows-1252. "
                "Specify its encoding, for example with --encoding cp1251 or --encoding shift_jis."
            )
        return "cp1252"


def report_encoding(file: TextFile, notes: list[Note]) -> None:
    """Adds the note for a file that is not UTF-8. Call it with the settled encoding, unless the user gave that.

    For Windows-1252 the note shows a decoded value, so that a reader sees at once whether the letters are wrong.
    """
    if file.encoding == "cp1252":
        notes.append(
            f"{shown(file.path)} is read as Windows-1252 (cp1252), which gives values such as "
            f"{wording.quote(_accented_value(file))}. If that is wrong, name the encoding with --encoding, "
            "such as cp1250 for Central European or cp1254 for Turkish text."
        )
    elif file.encoding not in (None, "utf-8"):
        notes.append(f"The text is read as {file.encoding}. If that is wrong, set the encoding with --encoding.")


def _accented_value(file: TextFile) -> str:
    """Returns a value from the first part of a file that is not ASCII, with a telling letter if there is one."""
    buffer = np.empty(1 << 18, np.uint8)
    with file.undecoded() as stream:
        while len(data := buffer[: fill(stream, buffer.data)]):
            if len(high := np.flatnonzero(data > 127)):
                at = int(high[np.argmax(np.isin(data[high], _TELLING))])
                before = _VALUE_END.split(data[max(at - 25, 0) : at].tobytes())[-1]
                after = _VALUE_END.split(data[at : at + 25].tobytes())[0]
                return (before + after).decode("cp1252", "replace").strip()
    return ""


class HashingStream:
    """Passes up to `limit` bytes of a stream on, and shows each to a hasher."""

    def __init__(self, stream: ByteStream, hasher: Any, limit: int = 1 << 62) -> None:
        self._stream, self._hasher, self._left = stream, hasher, limit

    def readinto(self, buffer: memoryview, /) -> int:
        size = self._stream.readinto(buffer[: self._left]) or 0
        self._hasher.update(buffer[:size])
        self._left -= size
        return size


class _RecodedStream:
    """Turns a stream in any encoding into UTF-8."""

    def __init__(self, stream: ByteStream, encoding: str) -> None:
        self._stream = stream
        self._decoder = codecs.getincrementaldecoder(encoding)("shardsmith.mark")
        self._chunk = memoryview(bytearray(1 << 18))
        self._ready = memoryview(b"")
        self._ended = False

    def readinto(self, buffer: memoryview, /) -> int:
        while not self._ready and not self._ended:
            size = fill(self._stream, self._chunk)
            self._ended = size < len(self._chunk)
            text = self._decoder.decode(bytes(self._chunk[:size]), self._ended)
            self._ready = memoryview(text.encode("utf-8", "surrogateescape"))
        size = min(len(buffer), len(self._ready))
        buffer[:size], self._ready = self._ready[:size], self._ready[size:]
        return size


def line_at(path: str, encoding: str | None, offset: int) -> int:
    """Returns the line of a place in a file's UTF-8."""
    file, buffer = TextFile.detect(path, encoding), bytearray(1 << 20)
    feeds = returns = 0
    with file.undecoded() as undecoded:
        stream = file.decode(undecoded)
        while offset > 0 and (size := fill(stream, memoryview(buffer)[:offset])):
            feeds, returns = feeds + buffer.count(10, 0, size), returns + buffer.count(13, 0, size)
            offset -= size
    return 1 + (feeds or returns)


def settled(path: str, encoding: str | None) -> TextFile:
    """Returns a file with its encoding decided, for which all of it may have to be read."""
    file = TextFile.detect(path, encoding)
    if file.encoding:
        return file
    accents, buffer, rest = EncodingDetector(), np.empty(1 << 18, np.uint8), 0
    with file.undecoded() as stream:
        while (size := rest + fill(stream, buffer[rest:].data)) == len(buffer):
            # A character must not be cut in two, so the last one waits for the next round.
            end = size - 1 - int(np.argmax(buffer[:-5:-1] & 0xC0 != 0x80))
            accents.update(buffer[:end])
            rest = size - end
            buffer[:rest] = buffer[end:]
    accents.update(buffer[:size])
    return replace(file, encoding=accents.encoding(path))


def lines(path: str) -> list[tuple[int, str]]:
    """Returns the lines of a list that hold anything, stripped, with their numbers."""
    if len(data := settled(path, None).whole(_MAX_LIST)) > _MAX_LIST:
        raise DataError(
            f"{shown(path)} is larger than {_MAX_LIST >> 20} MiB, the limit for a list file. Check the path."
        )
    if b"\0" in data:
        raise DataError(f"{shown(path)} contains a zero byte, so it is not text. Give a file with one entry per line.")
    stripped = (line.strip(" \t\ufeff\x1a") for line in _LINE_END.split(data.decode("utf-8", "surrogateescape")))
    return [(number, line) for number, line in enumerate(stripped, 1) if line.strip(',;"')]
