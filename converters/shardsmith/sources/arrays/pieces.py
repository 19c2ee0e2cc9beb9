"""Runs of rows of some arrays, in files or in memory, and how they become Arrow batches."""

import contextlib
import functools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from shardsmith import filesystems
from shardsmith.options.columns import clean
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.parsing import known_formats
from shardsmith.schema.columns.arrow import FilePiece
from shardsmith.tables import block, hdf5, npy
from shardsmith.tables.hdf5 import Hdf5Array
from shardsmith.tables.npy import NpyArray
from shardsmith.values import convert, python_values
from shardsmith.values.python_values import UnstorableValue, ValueRules

_SLAB_BYTES = 128 << 20  # of the rows that are read at once where a row does not lie in one place in the file

Openers = Mapping[str, Callable[[], NpyArray | Hdf5Array]]


@dataclass(frozen=True, kw_only=True)
class ArraysPiece(FilePiece):
    """Some rows of an `.npz` or HDF5 file, or of `.npy` files. `start` and `end` count on through all its splits."""

    keeps_float64 = True

    members: tuple[str, ...] = ()  # the `.npy` files
    features: tuple[tuple[str, str], ...] = ()  # the name of each array, and that of its feature
    named_split: str | None = None  # that the names of its arrays give
    earlier: int = 0  # the rows of the splits before its own

    def identity(self) -> list[object]:
        return [*super().identity(), self.features]

    @property
    def first_row(self) -> int:
        return self.start - self.earlier + 1

    @property
    def place(self) -> str:
        path = shown(os.path.dirname(self.input.path) if len(self.members) > 1 else self.input.path)
        return f"{path} ({self.named_split})" if self.named_split else path

    def member_files(self) -> Sequence[str]:
        return self.members or [self.input.path]

    def check_unchanged(self) -> None:
        self.input.check_unchanged(self.members or None)

    @contextlib.contextmanager
    def arrays(self) -> Iterator[Openers]:
        """Gives a function that opens each array of its input, so that those which are left out may hold anything."""
        with contextlib.ExitStack() as stack:
            if not self.members:
                yield stack.enter_context(_archive(self.input.path))
                return
            npy.check_count(os.path.dirname(self.input.path), len(self.members))
            opened = lambda path: stack.enter_context(npy.opened(path))  # noqa: E731
            yield {os.path.basename(path)[:-4]: functools.partial(opened, path) for path in self.members}

    def batches(self, label: str | None) -> Iterator[pa.RecordBatch]:
        with self.arrays() as openers:
            found = {name: openers[array]() for array, name in self.features}
            step, first = _rows_per_batch(found.values()), self.start - self.earlier
            blocks = (_blocks(array, first, self.end - self.earlier, step) for array in found.values())
            for parts in zip(*blocks, strict=True):
                yield to_batch(
                    dict(zip(found, parts, strict=True)), label, self.input.path, ValueRules(has_tensors=True)
                )


def _blocks(array: NpyArray | Hdf5Array, start: int, stop: int, count: int) -> Iterator[NDArray[Any]]:
    """Yields the rows from `start` to `stop`, `count` at a time."""
    slab_rows = max(min(array.rows_together, _SLAB_BYTES // row_bytes([array])) // count, 1) * count
    for first in range(start, stop, slab_rows):
        slab = array.rows(first, min(slab_rows, stop - first))
        yield from (slab[at : at + count] for at in range(0, len(slab), count))


def _archive(path: str) -> contextlib.AbstractContextManager[Openers]:
    """Opens a file of named arrays. Its extension decides only if its contents do not, as in a damaged file."""
    with filesystems.open(path) as file:
        if path.lower().endswith(".npz") and file.read(2) == b"PK":
            return npy.archive(path)
    contents = known_formats.examine(path)
    if contents.holds(known_formats.NPZ):
        return npy.archive(path)
    if contents.holds(known_formats.HDF5):
        return hdf5.archive(path)
    if contents.format and not contents.holds(known_formats.NPY):
        raise contents.error()
    raise DataError(
        f"{shown(path)} is not an .npz or HDF5 file. A single array must have the extension .npy, and text such as "
        "CSV is converted as a table."
    )


def array_names(path: str) -> list[str]:
    if path.lower().endswith(".npy"):
        return [os.path.basename(path)[:-4]]
    with _archive(path) as openers:
        return list(openers)


@dataclass(frozen=True, kw_only=True)
class MemoryArraysPiece(ArraysPiece):
    """Holds views of its own rows, so that only those travel to a worker."""

    values: Mapping[str, NDArray[Any] | pa.Array] = field(repr=False, compare=False)  # by feature
    rules: ValueRules

    def check_unchanged(self) -> None:
        pass

    def batches(self, label: str | None) -> Iterator[pa.RecordBatch]:
        step = _rows_per_batch(self.values.values())
        for at in range(0, self.end - self.start, step):
            parts = {name: each[at : at + step] for name, each in self.values.items()}
            yield to_batch(parts, label, self.input.path, self.rules)

    def read_digest(self) -> str:
        hasher = xxhash.xxh3_128()
        for batch in self.batches(None):
            hasher.update(batch.schema.serialize())
            hasher.update(batch.serialize())
            for categories in (each.dictionary for each in batch.columns if isinstance(each, pa.DictionaryArray)):
                hasher.update(pa.RecordBatch.from_arrays([categories], [""]).serialize())
        return hasher.hexdigest()


def shape_of(array: Any) -> tuple[int, ...]:
    return (len(array),) if isinstance(array, pa.Array) else tuple(array.shape)


def row_bytes(arrays: Iterable[Any]) -> int:
    """Returns about what one row of all arrays takes. Objects in memory are judged by the first thousand."""
    total = 0
    for array in arrays:
        if isinstance(array, pa.Array):
            total += array.nbytes // max(len(array), 1)
            continue
        total += array.dtype.itemsize * math.prod(array.shape[1:])
        if array.dtype.hasobject and len(array):
            total += sum(getattr(each, "nbytes", 32) for each in array[:1000]) // min(len(array), 1000)
    return max(total, 1)


def _rows_per_batch(arrays: Iterable[Any]) -> int:
    return min(max(block.BLOCK_BYTES // row_bytes(arrays), 1), block.BLOCK_ROWS)


def to_batch(arrays: Mapping[str, Any], label: str | None, path: str, rules: ValueRules) -> pa.RecordBatch:
    """A label of shape (N, 1) is one value for each row, and a label of bytes is text."""
    columns = []
    for name, values in (leaf for pair in arrays.items() for leaf in convert.fields(*pair)):
        is_label = clean(name) == label
        with explained(name, path):
            column = convert.to_arrow(values[:, 0] if is_label and shape_of(values)[1:] == (1,) else values, rules)
        columns.append((name, column.view(pa.string()) if is_label and column.type == pa.binary() else column))
    return pa.RecordBatch.from_arrays([column for _, column in columns], [name for name, _ in columns])


def column_names(name: str, array: Any, path: str) -> list[str]:
    """Returns the columns that an array makes, and refuses it if they cannot be stored."""
    if isinstance(array, pa.Array):
        return [clean(name)]
    leaves = dict(convert.fields(name, np.empty((0, *array.shape[1:]), array.dtype)))
    for leaf, values in leaves.items():
        with explained(leaf, path):
            python_values.check_array(values.dtype, values.shape[1:])
    return [*map(clean, leaves)]


@contextlib.contextmanager
def explained(name: str, path: str) -> Iterator[None]:
    try:
        yield
    except UnstorableValue as error:
        raise DataError(f"{shown(path)}: the array {error.within(name).explain()}.") from None
