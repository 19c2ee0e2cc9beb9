"""Finds `.npz` files, HDF5 files and folders of `.npy` files, and cuts them and arrays in memory into runs of rows."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.discovery import mixed_folders, split_names, table_formats
from shardsmith.discovery.files import Input, InputFinder
from shardsmith.discovery.pieces import Scan
from shardsmith.discovery.split_folders import MIXED_SPLITS
from shardsmith.messages import wording
from shardsmith.options.columns import clean
from shardsmith.options.errors import DataError, UsageError
from shardsmith.options.notes import Doubt, Note
from shardsmith.schema.columns import agreement, arrow, rules
from shardsmith.schema.inference import InputReader, SchemaInference
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.sources.arrays import naming, pieces
from shardsmith.sources.arrays.options import Arrays
from shardsmith.sources.arrays.pieces import ArraysPiece, MemoryArraysPiece
from shardsmith.sources.kinds import Kind
from shardsmith.tables import block
from shardsmith.tables.npy import NpyArray
from shardsmith.values import convert, python_values
from shardsmith.values.python_values import ValueRules

_IN_MEMORY = "arrays"  # stands for the path of a dict of arrays
_CHUNK_NAME = re.compile(r"(?i)(part|chunk|batch|shard|block|data|day|sample)[-_.]?\d|(?<!\d)0\d\d|^\d+$")


class ArraysKind(Kind):
    """An input is an `.npz` or HDF5 file, or the `.npy` files of one folder that go to one split."""

    remembered = (ArraysPiece,)
    _stored: Collection[str] = ()  # the names of the published features

    def list_inputs(self, finder: InputFinder) -> list[tuple[Input, Any]]:
        self._members: dict[str, tuple[str, ...]] = {}
        if earlier := finder.split_context.earlier:
            self._stored = earlier.feature_names()
        found, formats = [], [_is_numpy] if finder.has_old_rules else [_is_numpy, _is_hdf5]
        for source in self.options.sources:
            together = defaultdict[tuple[str, str | None], dict[str, None]](dict)
            for input in mixed_folders.inputs(finder, source, formats, _feature_names):
                if input.path.lower().endswith(".npy"):
                    together[os.path.dirname(input.path), input.split][input.path] = None
                else:
                    found.append((input, source))
            for (_, split), own in together.items():
                members = self._members[min(own)] = tuple(sorted(own))  # the first file stands for all
                found.append((Input.of_all(members[0], split, members), source))
        partitions = table_formats.partition_folders(input.path for input, _ in found)
        self.notes += table_formats.partition_notes(partitions, "To store such a value, save it as an array.")
        return finder.in_order(found)

    def cut(self, input: Input, source: Arrays, scan: Scan) -> Sequence[ArraysPiece]:
        whole = ArraysPiece(input=input, members=self._members.get(input.path, ()), **self._fields(source))
        with whole.arrays() as openers:
            found = list(self._cut(whole, openers, whole.place, scan))
            for array in {array for piece in found for array, _ in piece.features}:
                if isinstance(opened := openers[array](), NpyArray):  # HDF5 checks its checksums as it reads
                    opened.verify(scan.report)
        digest = whole.read_digest()
        whole.check_unchanged()
        return [piece.replace(digest=digest) for piece in found]

    def in_memory(self, source: Arrays, scan: Scan) -> Sequence[ArraysPiece]:
        given = {str(name): values for name, values in source.arrays.items()}
        how = ValueRules(has_tensors=True, has_old_rules=scan.has_old_rules)
        openers = {name: functools.cache(functools.partial(_as_array, name, each, how)) for name, each in given.items()}
        whole = MemoryArraysPiece(
            input=Input(_IN_MEMORY, source.split, 0), values={}, rules=how, **self._fields(source)
        )
        found = []
        for piece in self._cut(whole, openers, "the dict of arrays", scan):
            rows = slice(piece.start - piece.earlier, piece.end - piece.earlier)
            piece = piece.replace(values={name: _part(openers[array](), rows) for array, name in piece.features})
            found.append(piece.replace(digest=piece.read_digest()))
        return found

    def _fields(self, source: Arrays) -> dict[str, Any]:
        return {"exclude": source.exclude, "source_key": self.source_key(source)}

    def _cut(
        self, whole: ArraysPiece, openers: Mapping[str, Callable[[], Any]], place: str, scan: Scan
    ) -> Iterator[ArraysPiece]:
        label, path, earlier = self.options.shared("label"), whole.input.path, 0
        left_out = naming.excluded(openers, whole.exclude)
        if not (kept := [name for name in openers if name not in left_out]):
            raise DataError(f"{place} has no array to convert. Check the input and --exclude.")
        groups = naming.groups(kept, label, place, self._stored)
        if (bound := whole.input.split) and len(groups) > 1:
            raise UsageError(
                f"{place} is given for the split {bound}, but its arrays are named for "
                f"{wording.listing(group.split for group in groups)}. Give no split, or --exclude the other arrays."
            )
        scan.notes.extend(_notes(groups, bound, label, place))
        for group in groups:
            arrays = {array: openers[array]() for array in group.features}
            count = naming.count_rows({name: pieces.shape_of(array) for name, array in arrays.items()}, place)
            columns = [
                each for a, name in group.features.items() for each in pieces.column_names(name, arrays[a], path)
            ]
            if len(set(columns)) < len(columns):
                raise DataError(f"{place}: two of {wording.listing(arrays)} give the same feature. Rename one.")
            if any(
                name == label and pieces.shape_of(arrays[array])[1:] == (1,) for array, name in group.features.items()
            ):
                scan.notes.append(f"The label {wording.quote(label)} has the shape (N, 1), and is stored as a scalar.")
            size = pieces.row_bytes(arrays.values())
            stored = size + block.overhead(tuple(columns))
            # A compressed array is read from its start, so every piece would decompress all rows before its own.
            is_compressed = any(getattr(array, "is_compressed", False) for array in arrays.values())
            step = max(count if is_compressed else scan.estimated_bytes // stored, 1)
            for start in range(0, count, step):
                rows = min(step, count - start)
                yield whole.replace(
                    start=earlier + start,
                    end=earlier + start + rows,
                    earlier=earlier,
                    named_split=group.split,
                    features=tuple(group.features.items()),
                    names=(*columns, *dict.fromkeys(left_out.values())),
                    estimated_bytes=rows * stored,
                    input_bytes=rows * size,
                )
            earlier += count

    @staticmethod
    def read(piece: ArraysPiece, reader: InputReader) -> Iterable[Any]:
        return piece.batches(reader.rules.labels.name)

    def infer_schema(self, found: list[ArraysPiece], policy: SchemaPolicy) -> tuple[list[Any], SchemaInference]:
        """Arrays that are named for train follow `--split`, so that it can set a part of them aside."""
        for place, piece in enumerate(found):
            if not piece.input.split and piece.named_split not in (None, "train"):
                found[place] = piece.replace(input=piece.input._replace(split=piece.named_split))
        label, may_add = clean(self.options.shared("label") or ""), self.options.adds_columns
        optional = agreement.optional_columns(found, label, policy, may_add=may_add)
        # Every task carries the sources, so they must not carry all rows of a dict.
        sources = {self.source_key(each): each.model_copy(update={"arrays": None}) for each in self.options.sources}
        read = functools.partial(arrow.blocks, self.read, sources)
        return found, rules.infer(self.options, policy, found, read, optional=optional)


def _is_numpy(path: str) -> bool:
    return path.lower().endswith((".npy", ".npz"))


def _is_hdf5(path: str) -> bool:
    return path.lower().endswith((".h5", ".hdf5"))


def _feature_names(path: str) -> list[str]:
    return [naming.without_split(name) for name in pieces.array_names(path)]


def _as_array(name: str, values: Any, how: ValueRules) -> NDArray[Any] | pa.Array:
    """Returns something that can be cut into runs of rows. Arrow holds what NumPy would change, such as a gap."""
    if isinstance(values, Mapping) or hasattr(values, "tocsr"):
        raise UsageError(
            f"{wording.quote(name)} is a {type(values).__name__}, and must be an array. Give each split as a source "
            "of its own, and sparse matrices to Sparse."
        )
    if isinstance(values, list | tuple):
        if values and all(isinstance(row, list | tuple) and len(row) == len(values[0]) for row in values):
            with pieces.explained(name, _IN_MEMORY):
                if python_values.holds_numbers((whole := python_values.as_ndarray(values)).dtype):
                    return whole
        return np.fromiter(values, object, len(values))
    if isinstance(values, np.ndarray):
        return values if isinstance(values, np.ma.MaskedArray) else np.asarray(values)
    is_column = convert.is_polars_column(values) or isinstance(values, pa.Array | pa.ChunkedArray)
    is_column |= convert.is_pandas_column(values) and not isinstance(values.dtype, np.dtype)
    with pieces.explained(name, _IN_MEMORY):
        if how.has_old_rules:  # a gap among numbers has been stored as NaN, and the split of its row depends on that
            return np.asarray(values)
        return convert.to_arrow(values, how) if is_column else python_values.as_ndarray(values)


def _part(array: NDArray[Any] | pa.Array, rows: slice) -> NDArray[Any] | pa.Array:
    """A slice of an Arrow array would take all of its rows along to a worker."""
    return pa.concat_arrays([array[rows]]) if isinstance(array, pa.Array) else array[rows]


def _notes(groups: Sequence[naming.ArrayGroup], bound: str | None, label: str | None, place: str) -> Iterator[Note]:
    """Says how the names of the arrays were understood, where a user could have meant something else."""
    first = groups[0]
    if first.split:
        array, name = next(iter(first.features.items()))
        noun = "splits" if len(groups) > 1 else "split"
        splits = "" if bound else f" in the {noun} {wording.listing(group.split for group in groups)}"
        yield f"Arrays such as {wording.quote(array)} are read as the feature {wording.quote(name)}{splits}."
        return
    cause = f"{place}: the arrays {wording.listing(first.features, 4)} would be separate features of the same records"
    if split_names.read_all(first.features).splits:
        fix = "Name all of them like x_train and x_test, and give --label without the split, as in --label y."
        yield Doubt(MIXED_SPLITS, f"{cause}, but they are named like splits.", fix)
    elif label not in first.features and _look_like_chunks(first.features):
        fix = "If they are chunks of one array, give each a folder or an .npz file of its own."
        yield Doubt("array-chunks", f"{cause}, but they are numbered like chunks.", fix)


def _look_like_chunks(arrays: Collection[str]) -> bool:
    """`part1` and `part2` do, and so do `x_000` and `x_001`. `x1` and `x2` are features."""
    is_series = len(arrays) > 1 and len({re.sub(r"\d+", "0", name) for name in arrays}) == 1
    return is_series and any(map(_CHUNK_NAME.search, arrays))
