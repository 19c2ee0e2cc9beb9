"""The one way to open text. Whatever its compression and encoding, it arrives as UTF-8 without a byte-order mark.

A file for which `--encoding` names no codec must be UTF-8 throughout. With a codec, bytes that cannot be decoded
arrive as invalid UTF-8, so that only the record around them is rejected.
"""

import codecs
import contextlib
import functools
import io
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, Protocol

import numpy as np
import xxhash

from shardsmith.messages import wording
from shardsmith.options.encodings import Encodings, codec_for
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.parsing import compression as compressed
from shardsmith.parsing import known_formats
from shardsmith.system import resources

COMPRESSED_ENDINGS = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd", ".lz4", ".zip")
TOP_BYTES = 1 << 16
ENCODING_REMEDY = "--encoding, such as cp1252 or utf-16"

_UNPLAIN = re.compile(b"|".join([*compressed.MAGIC.values(), codecs.BOM_UTF8, b".{0,3}\0"]), re.DOTALL)
_ZERO_IN_FIRST_LINE = re.compile(rb"[^\r\n\0]*+[\r\n]?\0")  # in UTF-16, it can be the second half of the line end
_CHUNK_BYTES = 1 << 18
_MAX_LIST = 256 << 20
_LINE_END = re.compile(r"\r\r\n|\r\n|\r|\n")

codecs.register_error("shardsmith.mark", lambda error: ("\udcff", error.end))


class EncodingError(DataError):
    """A file is not text in the encoding that it is read with."""

    def __init__(self, path: str, line: int, encoding: str | None, found: bytes) -> None:
        """`found` is the text around the first bytes that do not fit."""
        super().__init__(path, line, encoding, found)
        self.path, self.line, self.encoding, self.found = path, line, encoding, found

    @property
    def reason(self) -> str:
        codec = "UTF-8" if self.encoding in (None, "utf-8") else self.encoding
        if b"\0" in self.found:
            return f"it is not text in {codec}: it has a zero byte"
        return f"it is not text in {codec}, got {wording.quote(self.found.decode('utf-8', 'replace'))}"

    def __str__(self) -> str:
        example = "utf-16" if b"\0" in self.found else "cp1252"
        message = (
            f"{shown(self.path)}:{self.line}: {self.reason}. If it is text, name its encoding, such as --encoding "
            "cp1252 (Windows, Western Europe) or --encoding utf-16. For this file only, use "
            f"{encoding_option(self.path, example)}."
        )
        if self.encoding is None and b"\0" not in self.found:
            message += " If it is UTF-8 with some damaged records, --encoding utf-8 rejects only those."
        return wording.printable(message)


def encoding_option(path: str, codec: str) -> str:
    """Returns the flag that sets the codec of one file, as it is typed in a shell."""
    return wording.printable("--encoding " + shlex.quote(f"{os.path.basename(path)}={codec}"))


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


def raw_head(path: str, size: int) -> bytes:
    """Returns the first bytes of a file of any format, decompressed but not decoded."""
    return TextFile(path, compressed.detect(path), "utf-8", 0).head(size)


def is_plain(head: bytes) -> bool:
    """Whether a file that begins with these bytes can be read as UTF-8 as it is, without `TextFile`."""
    return not _UNPLAIN.match(head)


class ByteStream(Protocol):
    """What reading needs of a binary file."""

    def readinto(self, buffer: memoryview, /) -> int | None: ...


@dataclass(frozen=True)
class TextFile:
    """A text file with its compression and its encoding, which it reads as UTF-8."""

    path: str
    compression: str | None
    encoding: str | None  # None stands for UTF-8 that is checked as it is read
    mark: int  # the size of its byte-order mark
    limit: int | None = None  # of the undecoded bytes to read, where a program is still writing the rest

    @classmethod
    def detect(cls, path: str, encodings: Encodings, limit: int | None = None) -> "TextFile":
        """Finds the compression of a file, takes its codec from the option `encoding`, and refuses binary data."""
        return cls.of(known_formats.examine(path), encodings, limit)

    @classmethod
    def of(cls, contents: known_formats.FileContents, encodings: Encodings, limit: int | None = None) -> "TextFile":
        """Does what `detect` does for a file whose start has been read already."""
        if contents.is_binary:
            raise contents.error()
        path, compression, head = contents.path, contents.compression, contents.head
        codec = codec_for(encodings, path)
        if codec and head.startswith(codecs.BOM_UTF8):
            codec = "utf-8"
        elif codec in ("utf-16", "utf-32"):
            codec += "-be" if head.startswith((codecs.BOM_UTF16_BE, b"\0")) else "-le"
        mark = "\ufeff".encode(codec or "utf-8") if not codec or codec.startswith("utf-") else b""
        file = cls(path, compression, codec, len(mark) if head.startswith(mark) else 0, limit)
        if _ZERO_IN_FIRST_LINE.match(head if file.keeps_ascii else head.decode(codec or "", "ignore").encode()):
            raise EncodingError(path, 1, codec, b"\0")
        if len(head) < known_formats.HEAD_BYTES and head.isascii() and not (compression or codec) and limit is None:
            file.__dict__["top"] = head  # which saves reading a small file again
        return file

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
            plain: ByteStream = stream if self.keeps_ascii else _DecodingStream(stream, self)
            if self.limit is not None:
                plain = HashingStream(plain, xxhash.xxh3_128(), max(self.limit - start, 0))
            yield plain if self.encoding else _DecodingStream(plain, self)

    def decode(self, undecoded: ByteStream) -> ByteStream:
        is_done = self.encoding in (None, "utf-8") or not self.keeps_ascii
        return undecoded if is_done else _DecodingStream(undecoded, self)

    @contextlib.contextmanager
    def open(self) -> Iterator[ByteStream]:
        """Yields all of the text."""
        with self.undecoded() as stream:
            yield self.decode(stream)

    def head(self, size: int) -> bytes:
        buffer = memoryview(bytearray(size))
        with self.open() as stream:
            return bytes(buffer[: fill(stream, buffer)])

    @functools.cached_property
    def top(self) -> bytes:
        """The first `TOP_BYTES` of the text, which for a small file are all that a scan reads."""
        return self.head(TOP_BYTES)

    def whole(self, limit: int) -> bytes:
        """Returns all of the text, or its first `limit + 1` bytes if it is longer."""
        with self.open() as stream:
            return b"".join(map(bytes, chunks(stream, limit + 1)))

    def holds(self, ranges: Sequence[tuple[int, int, str]]) -> bool:
        """Whether consecutive ranges of its undecoded bytes, each given by its start and end, have these digests."""
        with self.undecoded(ranges[0][0]) as stream:
            for start, end, digest in ranges:
                hasher = xxhash.xxh3_128()
                for chunk in chunks(stream, end - start):
                    hasher.update(chunk)
                if hasher.hexdigest() != digest:
                    return False
        return True

    def line_at(self, offset: int) -> int:
        """Returns the line of a place in the text."""
        feeds = returns = 0
        with replace(self, encoding=self.encoding or "utf-8").open() as stream:
            for chunk in map(bytes, chunks(stream, offset)):
                feeds, returns = feeds + chunk.count(b"\n"), returns + chunk.count(b"\r")
        return 1 + (feeds or returns)

    def error(self, error: UnicodeDecodeError, offset: int = 0) -> EncodingError:
        """Returns what to raise for the bytes at `offset` in the text, which have failed to decode as UTF-8."""
        before = re.split(rb"[\r\n]", error.object[max(error.start - 30, 0) : error.start])[-1]
        after = error.object[error.start : error.start + 30].splitlines()[0]
        return EncodingError(self.path, self.line_at(offset + error.start), self.encoding, before + after)


def fill(stream: ByteStream, buffer: memoryview) -> int:
    """Reads until the buffer is full or the stream ends, and returns how much that was."""
    done = 0
    while done < len(buffer) and (size := stream.readinto(buffer[done:])):
        done += size
    return done


def chunks(stream: ByteStream, limit: int = 1 << 62) -> Iterator[memoryview]:
    """Yields up to `limit` bytes of a stream. Each chunk is valid only until the next one is requested."""
    buffer = memoryview(bytearray(min(limit, _CHUNK_BYTES)))
    while size := fill(stream, buffer[:limit]):
        yield buffer[:size]
        limit -= size


class HashingStream:
    """Passes up to `limit` bytes of a stream on, and shows each to a hasher."""

    def __init__(self, stream: ByteStream, hasher: xxhash.xxh3_128, limit: int = 1 << 62) -> None:
        self._stream, self._hasher, self._left = stream, hasher, limit

    def readinto(self, buffer: memoryview, /) -> int:
        size = self._stream.readinto(buffer[: self._left]) or 0
        self._hasher.update(buffer[:size])
        self._left -= size
        return size


class PrefetchingStream:
    """Reads the next `size` bytes of a stream in a thread, so that it is decompressed while it is parsed."""

    def __init__(self, stream: ByteStream, size: int) -> None:
        def read() -> memoryview | None:
            buffer = np.empty(size, np.uint8).data
            return buffer[: fill(stream, buffer)] or None

        self._chunks, self._ready = resources.read_ahead(iter(read, None)), memoryview(b"")

    def readinto(self, buffer: memoryview, /) -> int:
        ready = self._ready or next(self._chunks, self._ready)
        size = min(len(buffer), len(ready))
        np.asarray(buffer)[:size], self._ready = ready[:size], ready[size:]  # NumPy copies without the GIL
        return size

    def close(self) -> None:
        self._chunks.close()


class _DecodingStream:
    """Turns a file's bytes into UTF-8. If no codec is named, it raises at the first byte that is not UTF-8."""

    def __init__(self, stream: ByteStream, file: TextFile) -> None:
        self._stream, self._file, self._keeps_ascii = stream, file, file.keeps_ascii
        errors = "shardsmith.mark" if file.encoding else "strict"
        self._decoder = codecs.getincrementaldecoder(file.encoding or "utf-8")(errors)
        self._ready, self._offset = memoryview(b""), 0

    def readinto(self, buffer: memoryview, /) -> int:
        while not self._ready:
            size, waiting = self._stream.readinto(buffer) or 0, self._decoder.getstate()[0]
            self._offset += size
            if not waiting and (not size or (self._keeps_ascii and np.frombuffer(buffer[:size], np.uint8).max() < 128)):
                return size
            try:
                # Without a codec, a file that is still being written may end inside a character. That rejects a record.
                decoded = self._decoder.decode(bytes(buffer[:size]), final=bool(self._file.encoding and not size))
            except UnicodeDecodeError as error:
                raise self._file.error(error, self._offset - size - len(waiting)) from None
            if not self._file.encoding or not (size or decoded):
                return size  # the bytes are UTF-8 already, or have ended
            self._ready = memoryview(decoded.encode("utf-8", "surrogateescape"))
        size = min(len(buffer), len(self._ready))
        buffer[:size], self._ready = self._ready[:size], self._ready[size:]
        return size


def lines(path: str, encodings: Encodings = None) -> list[tuple[int, str]]:
    """Returns the lines of a list that hold anything, stripped, with their numbers."""
    file = TextFile.detect(path, encodings)
    if len(data := file.whole(_MAX_LIST)) > _MAX_LIST:
        raise DataError(
            f"{shown(path)} is larger than {_MAX_LIST >> 20} MiB, the limit for a list file. Check the path."
        )
    try:
        stripped = [line.strip(" \t\ufeff\x1a") for line in _LINE_END.split(data.decode())]
    except UnicodeDecodeError as error:
        raise file.error(error) from None
    return [(number, line) for number, line in enumerate(stripped, 1) if line.strip(',;"')]
