"""Writes one long record without holding it, and notes the segments by which a reader can take parts of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardsmith.records import checksum
from shardsmith.records.framing import FOOTER, HEADER
from shardsmith.records.wire import BYTES, FIELD_1, FIELD_2

MAX_RECORD = (2 << 30) - (1 << 20)  # TensorFlow parses a record of 2 GiB as if it were empty


@dataclass(frozen=True)
class Items:
    """The values of a `bytes_list`. Their sizes are known ahead, and their bytes are read once."""

    sizes: Sequence[int]
    data: Iterable[NDArray[np.uint8]]
    segment: int = 0  # the size of a segment; 0 makes each value one


def _field(tag: int, size: int) -> bytes:
    head = bytearray([tag])
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size])


def _entry(name: str, items: Items) -> tuple[bytes, int]:
    """Returns an entry up to its first value's tag, and the size of the rest."""
    key = name.encode()
    rest = sum(len(_field(FIELD_1, size)) + size for size in items.sizes)
    inner = _field(BYTES, rest)
    head = _field(FIELD_1, len(key)) + key + _field(FIELD_2, len(inner) + rest) + inner
    return _field(FIELD_1, len(head) + rest) + head, rest


class LongRecord:
    """The entries of `stub`, a framed Example, and then those of `values`."""

    def __init__(self, stub: bytes, values: Mapping[str, Items]) -> None:
        self.stub, payload = stub, stub[HEADER:-FOOTER]
        entries = payload[next(i for i in range(1, len(payload)) if payload[i] < 0x80) + 1 :]
        self._values = [(name, items, *_entry(name, items)) for name, items in values.items()]
        rest = sum(len(head) + size for _, _, head, size in self._values)
        self._start = _field(FIELD_1, len(entries) + rest) + entries
        self.size = HEADER + len(self._start) + rest + FOOTER

    def write(self, put: Callable[[bytes | memoryview], object]) -> tuple[bytes, dict[str, NDArray[np.int64]]]:
        """Returns the footer, and by key three rows: its segments' offsets in the record, sizes and CRCs."""
        put(checksum.header(self.size - HEADER - FOOTER))
        at, crc, waiting = HEADER, 0, self._start
        segments = {}
        for name, items, head, _ in self._values:
            waiting += head
            found = []
            for size, data in zip(items.sizes, items.data, strict=True):
                if len(data) != size:
                    raise ValueError(f"a value of {name!r} has {len(data)} bytes, and was to have {size}")
                waiting += _field(FIELD_1, size)
                for part in (np.frombuffer(waiting, np.uint8), data):
                    crc = checksum.extend(part, crc)
                    put(part.data)
                at, waiting = at + len(waiting), b""
                bounds = np.array([*range(0, size, items.segment or size + 1), size])
                crcs = np.empty(len(bounds) - 1, np.int64)
                checksum.of_runs(data, bounds, crcs)
                found.append((at + bounds[:-1], bounds[1:] - bounds[:-1], crcs))
                at += size
            segments[name] = np.concatenate(found, axis=1)
        footer = checksum.masked(crc)
        put(footer)
        return footer, segments
