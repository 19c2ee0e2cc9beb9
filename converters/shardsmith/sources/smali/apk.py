"""Takes the dex files out of an APK, which is a zip archive.

Python's zipfile is not used, because it parses a directory of any size, and because it refuses archives that Android
installs. Malware sets the flag for encryption or damages fields that Android ignores, in order to stop such tools.
"""

import io
import re
import struct
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

from isal import isal_zlib

from shardsmith import filesystems
from shardsmith.parsing import compression, text
from shardsmith.sources.smali import dex
from shardsmith.sources.smali.dex import DexError

MAGIC = b"PK\x03\x04"
DEX_NAME = re.compile(r"classes[0-9]*\.dex")

MAX_DEX_BYTES = 128 << 20
MAX_APP_BYTES = 512 << 20  # of all its dex files
MAX_ENTRIES = 65_535
_MAX_DIRECTORY_BYTES = 32 << 20

_END_MAGIC, _ENTRY_MAGIC, _ZIP64_MAGIC = b"PK\x05\x06", b"PK\x01\x02", b"PK\x06\x07"
_END = struct.Struct("<10xHII2x")
_ENTRY = struct.Struct("<4s6xH4xIIIHHH8xI")
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_STORED, _DEFLATED = 0, 8
_DEX_NAME_LENGTHS = range(len("classes.dex"), len("classes9999.dex") + 1)


class _Entry(NamedTuple):
    offset: int
    name: str
    method: int
    crc: int
    packed_size: int
    size: int


def dex_files(path: str) -> Iterator[tuple[str, bytes]]:
    """Yields the name and the contents of each dex file of an APK, in order. A dex file yields itself, with no name."""
    with filesystems.open(path) as raw:
        file: IO[bytes] = io.BufferedReader(raw, 1 << 16)
        if (packing := compression.detect(path)) not in (None, "zip"):
            with compression.decompressed(path, packing) as stream:
                file = io.BytesIO(_whole(io.BufferedReader(stream)))
        if packing != "zip" and (dex.MAGIC.match(file.read(8)) or text.ending(path) == ".dex"):
            file.seek(0)
            yield "", _whole(file)
        else:
            for entry in _dex_entries(file):
                yield entry.name, _unpacked(file, entry)


def in_order(names: Iterable[str]) -> list[str]:
    """Sorts the names or paths of an app's dex files, so that `classes10.dex` follows `classes9.dex`."""
    return sorted(names, key=lambda name: (len(name), name))


def has_no_code(path: str) -> bool:
    """Whether a zip archive is intact and has no dex file, so that it is no app."""
    try:
        with filesystems.open(path) as file:
            return not any(DEX_NAME.fullmatch(entry.name) for entry in _directory(file))
    except DexError:
        return False


def _whole(file: IO[bytes]) -> bytes:
    if len(data := file.read(MAX_DEX_BYTES + 1)) > MAX_DEX_BYTES:
        raise DexError(f"it is larger than the limit of {MAX_DEX_BYTES >> 20} MiB")
    return data


def _directory(file: IO[bytes]) -> list[_Entry]:
    """Returns the entries whose names are as long as that of a dex file."""
    size = file.seek(0, io.SEEK_END)
    file.seek(tail_start := max(size - _END.size - (1 << 16), 0))
    tail = file.read(size - tail_start)
    if (end := tail.rfind(_END_MAGIC, 0, max(len(tail) - _END.size + len(_END_MAGIC), 0))) < 0:
        problem = "it is not an APK or a dex file, or it is cut short: it has no zip directory"
        raise DexError(problem if size else "it is empty")
    count, length, start = _END.unpack_from(tail, end)
    is_zip64 = tail[max(end - 20, 0) :].startswith(_ZIP64_MAGIC)
    if is_zip64 and (count == MAX_ENTRIES or start == 0xFFFFFFFF):
        raise DexError(f"it is a Zip64 archive, and the limits are {MAX_ENTRIES:,} entries and 4 GiB")
    if start + length > tail_start + end:
        raise DexError("its zip directory lies outside the file")
    if length > _MAX_DIRECTORY_BYTES:
        raise DexError(f"its zip directory is larger than the limit of {_MAX_DIRECTORY_BYTES >> 20} MiB")
    file.seek(start)
    directory, at, entries = file.read(length), 0, []
    while count and directory.startswith(_ENTRY_MAGIC, at) and at + _ENTRY.size <= length:
        _, *fields, name_length, extra_length, comment_length, offset = _ENTRY.unpack_from(directory, at)
        at += _ENTRY.size
        if name_length in _DEX_NAME_LENGTHS:
            entries.append(_Entry(offset, directory[at : at + name_length].decode("latin-1"), *fields))
        at, count = at + name_length + extra_length + comment_length, count - 1
    if count or at != length:
        raise DexError("its zip directory is damaged")
    return entries


def _dex_entries(file: IO[bytes]) -> list[_Entry]:
    """Returns `classes.dex`, `classes2.dex` and so on, each with the offset of its data in place of its header's."""
    found = {}
    for entry in sorted(_directory(file)):
        # The directory has no checksum. Only the second copy of a name shows that damage has hidden a dex file.
        file.seek(entry.offset)
        header = file.read(_LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size)
        magic, name_length, extra_length = _LOCAL_HEADER.unpack(header)
        name = file.read(len(entry.name)).decode("latin-1")
        is_dex = DEX_NAME.fullmatch(name) or DEX_NAME.fullmatch(entry.name)
        if magic != MAGIC or (is_dex and (name != entry.name or name_length != len(name))):
            raise DexError("its zip directory does not match the headers of its files")
        if not is_dex:
            continue
        if name in found:
            raise DexError(f"it has two files named {name}")
        if max(entry.size, entry.packed_size) > MAX_DEX_BYTES:
            raise DexError(f"its {name} is larger than the limit of {MAX_DEX_BYTES >> 20} MiB")
        found[name] = entry._replace(offset=entry.offset + _LOCAL_HEADER.size + name_length + extra_length)
    if "classes.dex" not in found:
        raise DexError("it is a zip archive without a classes.dex, such as a bundle or a split APK of resources")
    if sum(max(each.size, each.packed_size) for each in found.values()) > MAX_APP_BYTES:
        raise DexError(f"its dex files together are larger than the limit of {MAX_APP_BYTES >> 20} MiB")
    return [found[name] for name in in_order(found)]


def _unpacked(file: IO[bytes], entry: _Entry) -> bytes:
    if entry.method not in (_STORED, _DEFLATED):
        raise DexError(f"its {entry.name} has the compression method {entry.method}, which Android does not use")
    file.seek(entry.offset)
    data = file.read(entry.packed_size)
    try:
        if entry.method == _DEFLATED:
            data = isal_zlib.decompressobj(-15).decompress(data, entry.size + 1)
    except isal_zlib.error:  # type: ignore[misc]  # its stubs call the class an instance
        raise DexError(f"its {entry.name} is damaged: it cannot be decompressed") from None
    if len(data) != entry.size or isal_zlib.crc32(data) != entry.crc:
        raise DexError(f"its {entry.name} is damaged: its size or its checksum differs from that in the zip directory")
    return data
