"""Arrow arrays to NumPy buffers and back, without copies.

`pyarrow.array`, `pyarrow.scalar` and `to_numpy` each import pandas, which costs every worker half a second
and tens of megabytes. These functions are the way around them.
"""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

Mask = NDArray[np.bool_]


def _bits(buffer: pa.Buffer, offset: int, length: int) -> Mask:
    packed, skip = np.frombuffer(buffer, np.uint8, offset=offset // 8), offset % 8
    return np.unpackbits(packed, count=skip + length, bitorder="little")[skip:].view(np.bool_)


def _bitmap(mask: Mask | None) -> pa.Buffer | None:
    return None if mask is None else pa.py_buffer(np.packbits(mask, bitorder="little"))


def pooled(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Is like `np.empty`, in Arrow's pool. That keeps freed pages, which malloc would fault in again for each block."""
    return np.ndarray(shape, dtype, pa.allocate_buffer(math.prod(shape) * np.dtype(dtype).itemsize))


def present(array: pa.Array) -> Mask:
    if array.null_count in (0, len(array)):
        return np.full(len(array), array.null_count == 0)
    return _bits(array.buffers()[0], array.offset, len(array))


def values(array: pa.Array, dtype: DTypeLike) -> NDArray[Any]:
    """Returns the values of a fixed-width array, as `dtype` of the same width. Those of nulls are junk."""
    if len(array) == 0:
        return np.zeros(0, dtype)
    if pa.types.is_boolean(array.type):
        return _bits(array.buffers()[1], array.offset, len(array))
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * np.dtype(dtype).itemsize)


def offsets(array: pa.Array) -> NDArray[np.int32]:
    """Returns the n + 1 bounds of the items of a string, binary or list array."""
    if len(array) == 0:
        return np.zeros(1, np.int32)
    return np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, array.offset * 4)


def heap(array: pa.Array) -> NDArray[np.uint8]:
    """Returns the bytes that the offsets of a string or binary array point into."""
    return np.frombuffer(array.buffers()[2] or b"", np.uint8)


def from_values(kind: pa.DataType, data: NDArray[Any], mask: Mask | None = None) -> pa.Array:
    buffer = _bitmap(data) if pa.types.is_boolean(kind) else pa.py_buffer(np.ascontiguousarray(data))
    return pa.Array.from_buffers(kind, len(data), [_bitmap(mask), buffer])


def from_heap(
    kind: pa.DataType, bounds: NDArray[np.int32], data: NDArray[np.uint8], mask: Mask | None = None
) -> pa.Array:
    return pa.Array.from_buffers(kind, len(bounds) - 1, [_bitmap(mask), pa.py_buffer(bounds), pa.py_buffer(data)])


def from_items(bounds: NDArray[np.int32], items: pa.Array, mask: Mask | None = None) -> pa.Array:
    buffers = [_bitmap(mask), pa.py_buffer(bounds)]
    return pa.Array.from_buffers(pa.list_(items.type), len(bounds) - 1, buffers, children=[items])


def bounds_of(sizes: NDArray[Any]) -> NDArray[np.int32]:
    """Returns the n + 1 bounds of items of these sizes, laid end to end."""
    bounds = np.zeros(len(sizes) + 1, np.int32)
    np.add.accumulate(sizes, out=bounds[1:], dtype=np.int32)
    return bounds


def from_bytes(items: Sequence[bytes], kind: pa.DataType, mask: Mask | None = None) -> pa.Array:
    bounds = bounds_of(np.array([len(item) for item in items], np.int32))
    return from_heap(kind, bounds, np.frombuffer(b"".join(items), np.uint8), mask)


def from_strings(texts: Sequence[str | None], errors: str = "backslashreplace") -> pa.Array:
    mask, filled = None, cast(Sequence[str], texts)
    try:
        whole = "".join(filled)
    except TypeError:  # some are None
        mask, filled = is_not_none(texts), [text or "" for text in texts]
        whole = "".join(filled)
    if not whole.isascii():
        return from_bytes([text.encode("utf-8", errors) for text in filled], pa.string(), mask)
    bounds = bounds_of(np.fromiter(map(len, filled), np.int32, len(filled)))
    return from_heap(pa.string(), bounds, np.frombuffer(whole.encode(), np.uint8), mask)


def is_not_none(objects: Sequence[object]) -> Mask:
    return np.frombuffer(bytearray([each is not None for each in objects]), np.bool_)


def to_strings(array: pa.Array) -> list[str | None]:
    """Does what `to_pylist` does, several times as fast."""
    data, bounds = heap(array).tobytes(), offsets(array).tolist()
    spans = zip(bounds, bounds[1:], present(array).tolist(), strict=False)
    if data.isascii():
        text = data.decode()
        return [text[start:end] if is_there else None for start, end, is_there in spans]
    return [data[start:end].decode() if is_there else None for start, end, is_there in spans]


def from_ints(numbers: Sequence[int] | NDArray[Any]) -> pa.Array:
    return from_values(pa.int64(), np.asarray(numbers, np.int64))


def joined_ranges(starts: NDArray[np.int64], counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Returns `counts[i]` consecutive numbers from each `starts[i]`, end to end."""
    shifts = np.repeat(starts - (np.cumsum(counts) - counts), counts)
    numbers: NDArray[np.int64] = shifts + np.arange(len(shifts))
    return numbers
