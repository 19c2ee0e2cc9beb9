"""Finds the instructions in a dex file, in the order that its smali has them.

A dex file is a header and tables of little-endian numbers. Each class definition leads through the tables of types
and strings to the class's name, and to its class data. That is a run of LEB128 numbers: four counts, two numbers for
each field, and three for each method, of which the last is the offset of its code or 0. Code is 16 bytes, which end
with its length in 16-bit units, and then the instructions. The payloads of switches and arrays lie among those.

From version 041 on, a file is a container of such files end to end. Their offsets all count from its start.
"""

import re
import struct
from collections.abc import Iterator

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from shardsmith.kernels.jit import Bytes, Ints, OutBytes, OutInts, inline, kernel, outline
from shardsmith.kernels.machine import load8, load16, load32, store16
from shardsmith.messages import wording
from shardsmith.parsing import opcodes
from shardsmith.sources.sequences import MAX_TOKENS

MAGIC = re.compile(rb"dex\n(\d{3})\0")

_HEADER = struct.Struct("<8xI20x3I12x12I8x")
_HEADER_BYTES = _HEADER.size
_LITTLE_ENDIAN = 0x12345678
_VERSIONS = range(35, 42)
_CONTAINER_VERSION = 41
_CONTAINER_FIELDS = struct.Struct("<II")  # at the end of each header: the container's size and the header's offset
_MAX_CONTAINED = 32
_MAX_CLASSES = 1 << 16  # the format's own limit on types
_STRING = re.compile(rb"[\x80-\xff]{0,4}[\0-\x7f]L([^\0]+);\0")  # a class's name, after its length
_MAX_FILE_NAME = 249  # baksmali shortens longer ones

_CONST_STRING_JUMBO, _FILL_ARRAY_DATA, _PACKED_SWITCH, _SPARSE_SWITCH, _INVOKE_VIRTUAL = 0x1B, 0x26, 0x2B, 0x2C, 0x6E
_PACKED_PAYLOAD, _SPARSE_PAYLOAD, _ARRAY_PAYLOAD = 0x100, 0x200, 0x300

# The kernel returns a count of ids, or one of these.
_BAD_CLASS_DATA, _BAD_CODE, _BAD_OPCODE, _BAD_INDEX, _BAD_PAYLOAD, _TOO_LONG = range(-1, -7, -1)
_REASONS = {
    _BAD_CLASS_DATA: "has a damaged list of fields and methods",
    _BAD_CODE: "has a method whose code is cut short or lies outside the file",
    _BAD_OPCODE: "has an instruction whose opcode is not in use",
    _BAD_INDEX: "has an instruction that refers to a string, type, field or method that does not exist",
    _BAD_PAYLOAD: "has a switch or an array whose data is missing",
}
# The kernel's state: the class that it is in, and how many more instructions and payloads it may pass.
_CLASS, _STEPS = range(2)

_Tables = dict[str, tuple[int, int]]  # the length and the offset of each


class DexError(Exception):
    """A dex file or its archive cannot be read. The text is the reason for rejecting the app."""


class DexScanner:
    """Turns the dex files of one app after another into ids, through one buffer."""

    def __init__(self) -> None:
        self._out = np.empty(MAX_TOKENS, np.uint16)  # only the part that gets used takes memory
        self._widths, self._state = np.array(opcodes.WIDTHS), np.zeros(2, np.int64)
        self.start_app(None)

    def start_app(self, excluded: re.Pattern[bytes] | None) -> None:
        """`excluded` matches the names of the classes to leave out."""
        self._excluded, self._count, self._state[_STEPS] = excluded, 0, MAX_TOKENS

    def add(self, data: bytes, name: str) -> bool:
        """Adds the ids of a dex file, which has a `name` if it is in an APK. Returns False past `MAX_TOKENS`."""
        try:
            return all(self._add(*each) for each in _contained(data))
        except DexError as error:
            raise DexError(f"in {name}, {error}" if name else str(error)) from None

    def _add(self, data: bytes, tables: _Tables) -> bool:
        names, offsets = _classes(data, tables)
        order = sorted(range(len(names)), key=lambda number: _file_path(names[number]))
        if self._excluded:
            order = [number for number in order if not self._excluded.match(names[number])]
        index_limits = np.full(256, 1 << 16)
        for table, users in opcodes.TABLE_USERS.items():
            index_limits[users] = tables[table][0]
        out = self._out[self._count :].view(np.uint8)
        found = _scan(np.frombuffer(data, np.uint8), offsets[order], self._widths, index_limits, self._state, out)
        if found in _REASONS:
            name = names[order[self._state[_CLASS]]].decode()
            raise DexError(f"the class {wording.quote(name, 200)} {_REASONS[found]}")
        self._count += max(found, 0)
        return found != _TOO_LONG

    def ids(self) -> NDArray[np.uint16]:
        return self._out[: self._count].copy()


def _contained(data: bytes) -> Iterator[tuple[bytes, _Tables]]:
    """Yields the file without any bytes after its end, with the tables of each dex file that it contains."""
    start = 0
    for _ in range(_MAX_CONTAINED):
        start, end, tables = _checked(data, start)
        yield (data := data[:end]), tables
        if start == end:
            return
    raise DexError(f"the dex file is a container of more than {_MAX_CONTAINED} dex files")


def _checked(data: bytes, start: int) -> tuple[int, int, _Tables]:
    """Returns the end of the dex file whose header is at `start`, the end of its container, and its tables."""
    if not (magic := MAGIC.match(data, start)):
        raise DexError("the dex header is missing")
    if int(magic[1]) not in _VERSIONS:
        raise DexError(f"the dex version is {magic[1].decode()}, and only 035 to 041 can be read")
    is_container = int(magic[1]) >= _CONTAINER_VERSION
    header_bytes = _HEADER_BYTES + (_CONTAINER_FIELDS.size if is_container else 0)
    if len(data) < start + header_bytes:
        raise DexError("the dex header is cut short")
    checksum, own_size, header_size, byte_order, *numbers = _HEADER.unpack_from(data, start)
    size, place = _CONTAINER_FIELDS.unpack_from(data, start + _HEADER_BYTES) if is_container else (own_size, 0)
    is_in_place = place == start and header_size <= own_size <= size - start and (not start or size == len(data))
    if header_size != header_bytes or byte_order != _LITTLE_ENDIAN or not is_in_place:
        raise DexError("the dex header is damaged")
    if size > len(data):
        raise DexError(f"the dex file is cut short: it has {len(data):,} of its {size:,} bytes")
    if isal_zlib.adler32(memoryview(data)[start + 12 : start + own_size]) != checksum:
        raise DexError("the dex file is damaged: its checksum does not match")
    tables = {}
    item_sizes = {"string": 4, "type": 4, "prototype": 12, "field": 8, "method": 8, "class": 32}
    for (name, item_size), length, offset in zip(item_sizes.items(), numbers[::2], numbers[1::2], strict=True):
        if offset + length * item_size > size or (length and offset < header_size):
            raise DexError(f"the {name} table lies outside the dex file")
        tables[name] = length, offset
    if tables["class"][0] > _MAX_CLASSES:
        raise DexError(f"the dex file has more than {_MAX_CLASSES:,} classes")
    return start + own_size, size, tables


def _classes(data: bytes, tables: _Tables) -> tuple[list[bytes], NDArray[np.int64]]:
    """Returns each class's name in UTF-8, such as `com/app/Main`, and the offset of its class data."""
    strings, types = (np.frombuffer(data, "<u4", *tables[name]) for name in ("string", "type"))
    definitions = np.frombuffer(data, ("<u4", 8), *tables["class"])
    names, spare_bytes = [], len(data)
    try:
        for offset in strings[types[definitions[:, 0]]].tolist():
            # Names do not overlap, so together they fit in the file. That bounds the work for any file.
            if not (found := _STRING.match(data, offset, offset + spare_bytes)):
                raise DexError(f"there is no class name at byte {offset:,} of the dex file")
            names.append(name if (name := found[1]).isascii() else _as_utf8(name))
            spare_bytes -= len(name)
    except (IndexError, UnicodeError):
        raise DexError("a class has no valid name") from None
    return names, definitions[:, 6].astype(np.int64)


def _as_utf8(name: bytes) -> bytes:
    """A dex file encodes the two halves of a surrogate pair separately."""
    return name.decode("utf-8", "surrogatepass").encode("utf-16", "surrogatepass").decode("utf-16").encode()


def _file_path(name: bytes) -> bytes:
    """Returns the path that baksmali gives a class. It replaces the middle of a very long name with `#`."""
    path = name + b".smali"
    if len(path) <= _MAX_FILE_NAME:
        return path
    steps = path.split(b"/")
    for place, step in enumerate(steps):
        if (excess := len(step) - _MAX_FILE_NAME) > 0:
            start = len(step) // 2 - excess // 2
            steps[place] = step[:start] + b"#" + step[start + excess + 1 :]
    return b"/".join(steps)


@inline
def _number(data: Bytes, at: int) -> tuple[int, int]:
    """Returns a LEB128 number and the place after it. For a damaged one, that place is beyond the end of the file."""
    value = 0
    for size in range(min(5, len(data) - at)):
        byte = load8(data, at + size)
        value |= (byte & 127) << (7 * size)
        if byte < 128:
            return value, at + size + 1
    return 0, len(data) + 1


@outline
def _payload_size(data: Bytes, at: int, end: int) -> int:
    """Returns the bytes of a payload, or more than are left if its header is cut short."""
    kind = load16(data, at)
    if at + (4 if kind == _SPARSE_PAYLOAD else 8) > end:
        return 8
    length = load16(data, at + 2)
    if kind == _ARRAY_PAYLOAD:
        return 8 + (length * load32(data, at + 4) + 1) // 2 * 2
    return 8 + 4 * length if kind == _PACKED_PAYLOAD else 4 + 8 * length


@outline
def _has_payload(data: Bytes, at: int, start: int, end: int) -> bool:
    """Whether the instruction's signed offset leads to a payload of its kind, within its method."""
    opcode, target = load8(data, at), at + 2 * ((load32(data, at + 2) ^ (1 << 31)) - (1 << 31))
    if start <= target < end and load16(data, target) == 0:  # some tools point at the nop that aligns the payload
        target += 2
    kind = _ARRAY_PAYLOAD if opcode == _FILL_ARRAY_DATA else (opcode - _PACKED_SWITCH + 1) * _PACKED_PAYLOAD
    return start <= target < end and load16(data, target) == kind


@inline
def _scan_code(
    data: Bytes, code: int, widths: Ints, index_limits: Ints, state: OutInts, out: OutBytes, count: int
) -> int:
    """Stores the ids of one method after the first `count` in `out`, and returns the new count."""
    start, steps = code + 16, state[_STEPS]
    if code < _HEADER_BYTES or start > len(data) or start + 2 * load32(data, code + 12) > len(data):
        return _BAD_CODE
    at, end = start, start + 2 * load32(data, code + 12)
    while at < end:
        steps -= 1
        if steps < 0:
            return _TOO_LONG
        opcode = load8(data, at)
        if opcode == 0 and _PACKED_PAYLOAD <= load16(data, at) <= _ARRAY_PAYLOAD:
            at += _payload_size(data, at, end)
            continue
        size = 2 * widths[opcode]
        if size == 0:
            return _BAD_OPCODE
        if at + size > end:
            return _BAD_CODE
        index = load32(data, at + 2) if opcode == _CONST_STRING_JUMBO else load16(data, min(at + 2, end - 2))
        if index >= index_limits[opcode]:
            return _BAD_INDEX
        needs_payload = opcode == _FILL_ARRAY_DATA or opcode == _PACKED_SWITCH or opcode == _SPARSE_SWITCH
        if needs_payload and not _has_payload(data, at, start, end):
            return _BAD_PAYLOAD
        store16(out, 2 * count, opcode + 1)
        count += 1
        at += size
    state[_STEPS] = steps
    return count if at == end else _BAD_CODE


@kernel
def _scan(data: Bytes, classes: Ints, widths: Ints, index_limits: Ints, state: OutInts, out: OutBytes) -> int:
    """Stores the ids of the classes whose data is at these offsets. `out` has room for `state[_STEPS]` ids.

    `widths` has the 16-bit units of each opcode, and `index_limits` a bound on its instruction's second unit.
    """
    count, spare_bytes = 0, len(data)
    for number in range(len(classes)):
        state[_CLASS] = number
        if classes[number] == 0:
            continue
        static_fields, at = _number(data, classes[number])
        instance_fields, at = _number(data, at)
        direct, at = _number(data, at)
        virtual, at = _number(data, at)
        fields = static_fields + instance_fields
        if classes[number] < _HEADER_BYTES or 2 * fields + 3 * (direct + virtual) > len(data) - at:
            return _BAD_CLASS_DATA
        for _ in range(2 * fields):
            at = _number(data, at)[1]
        index = 0
        for method in range(direct + virtual):
            step, at = _number(data, at)
            code, at = _number(data, _number(data, at)[1])
            is_first = method == 0 or method == direct
            index = step if is_first else index + step
            if at > len(data) or index >= index_limits[_INVOKE_VIRTUAL]:
                return _BAD_CLASS_DATA
            if code and (step or is_first):  # baksmali writes a repeated method as a comment
                count = _scan_code(data, code, widths, index_limits, state, out, count)
                if count < 0:
                    return count
        # Classes do not share their data, so together it fits in the file. That bounds the work for any file.
        spare_bytes -= at - classes[number]
        if at > len(data) or spare_bytes < 0:
            return _BAD_CLASS_DATA
    return count
