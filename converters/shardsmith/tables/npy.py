"""Reads `.npy` arrays in parts, alone or inside an `.npz`. Nothing is ever unpickled."""

import contextlib
import functools
import io
import math
import os
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
import xxhash
from isal import isal_zlib
from numpy.typing import NDArray

from shardsmith import filesystems
from shardsmith.discovery import files
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.parsing import compression, known_formats, text

MAX_EMPTY_ROWS = 1 << 24

_MAX_ARRAYS = 20_000  # as many as a table may have columns
_MAX_HEADER = 1 << 20
_READ_BYTES = 8 << 20
_GAP_BYTES = 64 << 10  # that are read and dropped, because a seek would cost more


class NpyArray:
    """An array whose rows are taken in order."""

    is_compressed = False

    def __init__(self, stream: IO[bytes], place: str, size: int) -> None:
        self.place, self._stream, self._taken = place, stream, 0
        try:
            self.shape, is_fortran, self.dtype = _header(stream)
        except Exception as error:  # NumPy's parser of headers raises errors of many types
            stream.seek(0)
            if (other := known_formats.of_head(stream.read(_MAX_HEADER))) and other is not known_formats.NPY:
                raise self.error(f"it is {other.name}", other.advice.removesuffix(".")) from None
            raise self.error(f"it is not a valid .npy array ({error})", "Write it again with numpy.save") from None
        if self.dtype.hasobject:
            raise self.error(
                "it holds pickled Python objects, which are never loaded", "Save an array of numbers or strings"
            )
        self._start = stream.tell()
        self._is_fortran = is_fortran and len(self.shape) > 1 and math.prod(self.shape) > 0
        self.rows_together = len(self) if self._is_fortran else 0  # that cost less in one read than in several
        wanted = self._start + math.prod(self.shape) * self.dtype.itemsize
        if size != wanted or min(self.shape, default=0) < 0:
            how = "is cut short" if size < wanted else "has more after its array"
            raise self.error(f"it {how}: its shape {self.shape} takes {wanted:,} bytes, not {size:,}", "Write it again")
        if wanted == self._start and len(self) > MAX_EMPTY_ROWS:  # the size of its file does not bound the work
            problem = f"it has the shape {self.shape} and no data, and the limit is {MAX_EMPTY_ROWS:,} empty rows"
            raise self.error(problem, "Write it again")
        stream.seek(0)
        self._hasher = xxhash.xxh3_128(stream.read(self._start))

    def __len__(self) -> int:
        return int(self.shape[0]) if self.shape else 1

    def error(self, problem: str, way_out: str) -> DataError:
        return DataError(f"{shown(self.place)}: {problem}. {way_out}.")

    def expect(self, kinds: str, what: str, *, dimensions: tuple[int, ...]) -> "NpyArray":
        if (
            self.dtype.kind not in (kinds if math.prod(self.shape) else "biuf")
            or len(self.shape) not in dimensions
            or self.dtype.itemsize > 8
        ):
            raise self.error(
                f"it should hold {what}, and has type {self.dtype} and shape {self.shape}", "Write it again"
            )
        return self

    def take(self, count: int) -> NDArray[Any]:
        count = min(count, len(self) - self._taken)
        rows = self.rows(self._taken, count)
        if not self._is_fortran:
            self._hasher.update(rows.reshape(-1).view(np.uint8).data)
        self._taken += count
        return rows

    def rows(self, first: int, count: int) -> NDArray[Any]:
        """Returns any run of rows. Unlike `take`, it leaves `digest` alone."""
        if self._is_fortran:
            return self._by_columns(first, count)
        self._stream.seek(self._start + first * math.prod(self.shape[1:]) * self.dtype.itemsize)
        self._fill(out := np.empty((count, *self.shape[1:]), self.dtype))
        return out

    def _by_columns(self, first: int, count: int) -> NDArray[Any]:
        """In Fortran order, the file has a run of all rows for each place within a row."""
        out, size = np.empty((math.prod(self.shape[1:]), count), self.dtype), self.dtype.itemsize
        if (len(self) - count) * size > _GAP_BYTES:
            for place, run in enumerate(out):
                self._stream.seek(self._start + (place * len(self) + first) * size)
                self._fill(run)
        else:
            self._stream.seek(self._start)
            for at in range(0, len(out), step := max(_READ_BYTES // (len(self) * size), 1)):
                self._fill(runs := np.empty((len(out[at : at + step]), len(self)), self.dtype))
                out[at : at + step] = runs[:, first : first + count]
        return out.reshape(*self.shape[:0:-1], count).T

    def verify(self, report: Callable[[int], None]) -> None:
        """Checks the CRC of an array that is stored in an `.npz` as it is. Decompressing checks that of any other."""
        if isinstance(self._stream, _StoredMember):
            self._stream.seek(self._start)
            buffer = memoryview(bytearray(min(_READ_BYTES, math.prod(self.shape) * self.dtype.itemsize)))
            while count := self._stream.readinto(buffer):
                report(count)

    def peek(self) -> NDArray[Any]:
        """Returns all of a small array, any number of times."""
        if math.prod(self.shape) * self.dtype.itemsize > 1024:
            raise self.error(f"it should be small, and has shape {self.shape}", "Write it again")
        self._stream.seek(self._start)
        self._fill(out := np.empty(self.shape or 1, self.dtype))
        return out

    def _fill(self, array: NDArray[Any]) -> None:
        if text.fill(self._stream, array.reshape(-1).view(np.uint8).data) < array.nbytes:  # type: ignore[arg-type]
            raise self.error("it is cut short", "Write it again")

    def digest(self) -> bytes:
        """Returns the digest of an array that is a file of its own, for `files.combine_digests`."""
        return files.digest_of(self.place) if self._is_fortran or self._taken < len(self) else self._hasher.digest()


def _header(stream: IO[bytes]) -> tuple[Any, bool, np.dtype[Any]]:
    """Returns the shape, whether the order is Fortran's, and the dtype."""
    version = np.lib.format.read_magic(stream)
    if version == (1, 0):
        return np.lib.format.read_array_header_1_0(stream)
    if version == (3, 0):  # which is version 2 in UTF-8, and for which NumPy has no public function
        size = int.from_bytes(stream.read(4), "little")
        escaped = stream.read(min(size, _MAX_HEADER)).decode().encode("ascii", "backslashreplace")
        stream = io.BytesIO(len(escaped).to_bytes(4, "little") + escaped)
    return np.lib.format.read_array_header_2_0(stream)


def check_count(place: str, count: int) -> None:
    if count > _MAX_ARRAYS:
        raise DataError(
            f"{shown(place)} has {count:,} arrays, and the limit is {_MAX_ARRAYS:,}, because each array is a feature. "
            "If each is a record, stack them into one array, or read a file for each record with shardsmith.Files."
        )


@contextlib.contextmanager
def opened(path: str) -> Iterator[NpyArray]:
    with filesystems.open(path) as stream:
        yield NpyArray(stream, path, stream.size)


@contextlib.contextmanager
def archive(path: str) -> Iterator[dict[str, Callable[[], NpyArray]]]:
    """Gives a function that opens each array of an `.npz`, so that those which are not needed may hold anything."""

    def open_member(member: zipfile.ZipInfo) -> NpyArray:
        try:
            stream: Any = stack.enter_context(zipped.open(member))  # which checks the member's header
        except RuntimeError:
            raise zipfile.BadZipFile("it is encrypted, or compressed by a method that Python lacks") from None
        is_stored = member.compress_type == zipfile.ZIP_STORED
        stream = _StoredMember(file, member) if is_stored else stream
        array = NpyArray(stream, f"{path}, {member.filename}", member.file_size)
        array.is_compressed = not is_stored
        return array

    try:
        with filesystems.open(path) as file, zipfile.ZipFile(file) as zipped, contextlib.ExitStack() as stack:
            members = compression.zip_members(zipped)
            check_count(path, len(members))
            openers = {each.filename.removesuffix(".npy"): functools.partial(open_member, each) for each in members}
            if len(openers) < len(members):
                raise zipfile.BadZipFile("two of its arrays have the same name")
            yield dict(openers)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        if not compression.detect(path) and (contents := known_formats.examine(path)).format:
            raise contents.error() from None
        raise DataError(f"{shown(path)} is not a complete .npz file ({error}). Copy or write it again.") from None


class _StoredMember(io.RawIOBase):
    """The bytes of an uncompressed member of a zip file. Before Python 3.12, `zipfile` seeks in one by reading it.

    As in `zipfile`, the checksum is verified when all of its bytes have been read in order.
    """

    def __init__(self, file: Any, member: zipfile.ZipInfo) -> None:
        file.seek(member.header_offset + 26)  # the sizes of the name and of the extra field, which end the header
        self._first = member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
        self._file, self._member, self._at = file, member, 0
        self._crc = self._checked = 0  # the checksum of the first bytes, and their number

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._at = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._at, os.SEEK_END: self._member.file_size}[whence]
        return self._at

    def readinto(self, buffer: Any, /) -> int:
        self._file.seek(self._first + self._at)
        count: int = self._file.readinto(memoryview(buffer)[: max(self._member.file_size - self._at, 0)])
        if self._at <= self._checked < self._at + count:
            self._crc = isal_zlib.crc32(memoryview(buffer)[self._checked - self._at : count], self._crc)
            self._checked = self._at + count
            if self._checked == self._member.file_size and self._crc != self._member.CRC:
                raise zipfile.BadZipFile(f"{wording.printable(self._member.filename)} fails its checksum")
        self._at += count
        return count


def integers(array: NDArray[Any]) -> NDArray[np.int64]:
    """An unsigned value past int64 becomes negative, and so is out of every range."""
    return np.ascontiguousarray(array, np.int64)
