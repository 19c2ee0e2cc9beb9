"""The index of a packed shard: a TFRecord file, so that each part can be read and checked without the rest.

Its first record is the `Index` of the blocks. Each further one is for a key, and has a COLUMN_ENTRY for each block.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels.spans import Spans
from shardsmith.layouts.base import COLUMN_ENTRY
from shardsmith.layouts.index import Index, IndexFile
from shardsmith.layouts.packed.row_format import MAX_BLOCK_BYTES, MAX_ROWS, MAX_VARIABLE_BYTES
from shardsmith.records import checksum, framing
from shardsmith.records.framing import FOOTER, HEADER

_WHOLE_BYTES = 64 << 10  # an index up to this size is read in one request


def to_bytes(index: Index, columns: NDArray[np.int64]) -> bytes:
    """`columns` has the words of a COLUMN_ENTRY for each block and key."""
    payloads = [index.to_bytes(), *(entries.tobytes() for entries in columns.swapaxes(0, 1))]
    crcs = (checksum.masked(checksum.extend(np.frombuffer(payload, np.uint8), 0)) for payload in payloads)
    return b"".join(checksum.header(len(payload)) + payload + crc for payload, crc in zip(payloads, crcs, strict=True))


def read_blocks(file: IndexFile) -> Index:
    """Returns the index of the blocks, without reading the entries of the columns."""
    start = file.read() if file.size <= _WHOLE_BYTES else file.read_parts(np.array([0]), HEADER).tobytes()
    size = HEADER + int.from_bytes(start[:8], "little") + FOOTER
    if size > file.size:
        raise file.damaged("it fails its checksum")
    record = np.frombuffer(start, np.uint8)[:size] if size <= len(start) else file.read_parts(np.array([0]), size)
    try:
        index = Index.from_bytes(_payloads(file, record, 1).tobytes())
    except (ValueError, KeyError, TypeError, AttributeError, OSError):
        raise file.damaged("it is not the index of a packed shard") from None
    keys, rest = divmod(file.size - size, _record_bytes(len(index.size)))
    if rest or not _is_possible(index):
        raise file.damaged("it is not the index of a packed shard")
    return replace(index, key_count=keys)


def read_columns(file: IndexFile, blocks: int, key_count: int, keys: Sequence[int]) -> NDArray[Any]:
    """Returns a COLUMN_ENTRY for each block and each of the keys, which are given by their places."""
    size = _record_bytes(blocks)
    records = file.read_parts(file.size - (key_count - np.array(keys, np.int64)) * size, size)
    return _payloads(file, records, len(keys)).view(COLUMN_ENTRY).T


def _record_bytes(blocks: int) -> int:
    return HEADER + blocks * COLUMN_ENTRY.itemsize + FOOTER


def _is_possible(index: Index) -> bool:
    """Buffers are sized by these numbers."""
    if index.variable is None or not len(index.size):
        return False
    ranges = (index.size, 1, MAX_BLOCK_BYTES), (index.records, 1, MAX_ROWS), (index.variable, 0, MAX_VARIABLE_BYTES)
    return bool(
        all(low <= values.min() and values.max() <= high for values, low, high in ranges)
        and (index.offset == np.cumsum(index.size) - index.size).all()
        and all(len(lengths) == index.records.sum() for lengths in index.lengths.values())
        and not any(len(segments.sizes) for segments in index.segments.values())
        and (index.stubs is None or not Spans.of(index.stubs).sizes.any())
    )


def _payloads(file: IndexFile, data: NDArray[np.uint8], count: int) -> NDArray[np.uint8]:
    """Checks records of equal size, and returns their payloads as rows."""
    sound, end, _ = framing.verify(data, 0, len(data), starts := np.empty(count, np.int64), 0)
    if sound < count or end != len(data) or (starts != np.arange(count) * (end // count)).any():
        raise file.damaged("it fails its checksum")
    return data.reshape(count, -1)[:, HEADER:-FOOTER].copy()
