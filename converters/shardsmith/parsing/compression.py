"""Opens compressed files so that either all of their contents arrive or an error is raised.

A file may hold several streams end to end, as parallel compressors and `cat` write them. Other bytes after a stream
are an error, because they cannot be told from a later stream whose start is damaged.
"""

import bz2
import contextlib
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
from isal import igzip, isal_zlib

from shardsmith import filesystems
from shardsmith.options.errors import UnreadableInput
from shardsmith.options.paths import shown

MAGIC = {
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # pzstd starts with a skippable frame
    "lz4": rb"\x04\x22\x4d\x18",
    "zip": rb"PK\x03\x04",
}

_ANY_MAGIC = re.compile(b"|".join(b"(?P<%s>%s)" % (name.encode(), pattern) for name, pattern in MAGIC.items()))
_DAMAGE: tuple[Any, ...] = (
    EOFError,
    OSError,
    lzma.LZMAError,
    zlib.error,
    isal_zlib.error,
    zipfile.BadZipFile,
    pa.ArrowException,
)
_READ_BYTES = 1 << 16
_ZIP_END, _ZIP_END_BYTES, _ZIP_COMMENT_BYTES = b"PK\x05\x06", 22, 1 << 16


def of_head(head: bytes) -> str | None:
    """Returns the compression that a file's first bytes show."""
    found = _ANY_MAGIC.match(head)
    return found.lastgroup if found else None


def detect(path: str) -> str | None:
    with filesystems.open(path) as file:
        return of_head(file.read(16))


def zip_members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """Returns the files in an archive, without the resource forks that macOS adds."""
    return [each for each in archive.infolist() if not re.search("/$|^__MACOSX/", each.filename)]


@contextlib.contextmanager
def decompressed(path: str, compression: str | None) -> Iterator[Any]:
    """Yields a binary stream of a file's contents."""
    with filesystems.open(path) as file, contextlib.ExitStack() as stack:
        yield _DecompressedStream(file, compression, stack) if compression else file


class _JoinedStreams(io.RawIOBase):
    """Reads every bzip2 or xz stream of a file.

    Python's own readers end without an error at bytes that do not begin a stream. Zero bytes may end the file, and
    with `is_padded` they may also stand between streams, in multiples of four, as the xz format allows.
    """

    def __init__(self, file: Any, decompressor: Callable[[], Any], *, is_padded: bool) -> None:
        self._file, self._decompressor, self._is_padded = file, decompressor, is_padded
        self._stream = decompressor()
        self._ended = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any, /) -> int:
        while len(buffer) and not self._ended:
            data = b""
            if self._stream.eof:
                data = self._next_stream()
                self._stream, self._ended = self._decompressor(), not data
            elif self._stream.needs_input and not (data := self._file.read(_READ_BYTES)):
                raise EOFError("the file ends inside a stream")
            if plain := self._stream.decompress(data, len(buffer)):
                buffer[: len(plain)] = plain
                return len(plain)
        return 0

    def _next_stream(self) -> bytes:
        """Returns the first bytes of the next stream, or none at the end of the file."""
        data: bytes = self._stream.unused_data
        zeros = 0
        while not (start := data.lstrip(b"\0")):
            zeros += len(data)
            if not (data := self._file.read(_READ_BYTES)):
                return b""
        zeros += len(data) - len(start)
        if zeros % 4 if self._is_padded else zeros:
            raise OSError("there are stray zero bytes between two streams")
        return start


def _open_zip(file: Any) -> Any:
    place = f"{shown(file.name)}:"
    with zipfile.ZipFile(file) as archive:
        members = zip_members(archive)
        if len(members) != 1 or members[0].flag_bits & 1:
            problem = "it is a zip archive that is encrypted or does not hold exactly one file"
            raise UnreadableInput(place, problem, "Unpack it first.")
        # Of archives that were joined end to end, zipfile sees only the last whole one.
        file.seek(max(file.size - _ZIP_END_BYTES - _ZIP_COMMENT_BYTES, 0))
        end = file.read()
        after = end[end.rfind(_ZIP_END) + _ZIP_END_BYTES + len(archive.comment) :]
        if min(member.header_offset for member in archive.infolist()) or after.strip(b"\0"):
            raise UnreadableInput(
                place,
                "it has other data before or after its zip archive, such as a second archive",
                "Zip archives cannot be joined end to end, so give each one as a file of its own.",
            )
        return archive.open(members[0])


_OPENERS: dict[str, Callable[[Any], Any]] = {
    "gzip": igzip.open,
    "bzip2": lambda file: io.BufferedReader(_JoinedStreams(file, bz2.BZ2Decompressor, is_padded=False)),
    "xz": lambda file: io.BufferedReader(
        _JoinedStreams(file, lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ), is_padded=True)
    ),
    "zstd": lambda file: pa.input_stream(file, compression="zstd"),
    "lz4": lambda file: pa.input_stream(file, compression="lz4"),
    "zip": _open_zip,
}


class _DecompressedStream(io.RawIOBase):
    """Names the file where its compression is damaged. Errors of whoever reads it pass as they are."""

    def __init__(self, file: Any, compression: str, stack: contextlib.ExitStack) -> None:
        self._place, self._compression = f"{shown(file.name)}:", compression
        self._stream = stack.enter_context(self._try(_OPENERS[compression], file))

    def _try(self, action: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return action(*arguments)
        except _DAMAGE as error:
            raise UnreadableInput(
                self._place,
                f"its {self._compression} data is cut short or damaged, or has other bytes after its end ({error})",
                "Download the file again, or compress it again from the original.",
            ) from None
        except NotImplementedError:  # such as the Deflate64 of Windows
            problem = f"its {self._compression} data uses a compression method that Python does not support"
            raise UnreadableInput(self._place, problem, "Unpack it first.") from None

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> Any:
        return self._try(self._stream.read, size)

    def readinto(self, buffer: Any, /) -> Any:
        return self._try(self._stream.readinto, memoryview(buffer)[: 1 << 20])
