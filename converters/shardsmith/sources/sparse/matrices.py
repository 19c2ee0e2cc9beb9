"""SciPy matrices, in `.npz` files or in memory, and `.npy` matrices of padded indices."""

import contextlib
import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from shardsmith.discovery import files
from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Scan
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options.encodings import codec_for
from shardsmith.options.errors import DataError, OptionError, UsageError
from shardsmith.options.paths import shown
from shardsmith.parsing import text
from shardsmith.schema.inference import InputReader
from shardsmith.sources.sparse import block, entries
from shardsmith.sources.sparse.block import FEATURES, SparseBlock, SparsePiece
from shardsmith.sources.sparse.entries import STEP, SparseEntries
from shardsmith.sources.sparse.options import Sparse
from shardsmith.sources.sparse.sparse_rows import CsrRows
from shardsmith.store.scratch import Scratch
from shardsmith.tables import npy
from shardsmith.tables.npy import NpyArray

_MAX_ROW = 1 << 24
_LABEL_MEMBERS = ("y", "label", "labels", "outputs")


@dataclass(frozen=True, kw_only=True)
class MatrixFilePiece(SparsePiece):
    """A whole `.npz` or `.npy` file, with its label file if it has one."""

    labels: str | None
    padding: int | None
    codec: str | None  # of the label file

    def member_files(self) -> list[str]:
        return [self.input.path, *filter(None, [self.labels])]

    def identity(self) -> list[Any]:
        return [*super().identity(), self.labels, self.padding, self.codec]

    def blocks(self, reader: InputReader) -> Iterator[SparseBlock]:
        path = self.input.path
        with contextlib.ExitStack() as stack:
            targets = stack.enter_context(_targets(self.labels, self.codec)) if self.labels else None
            if self.width:
                parts = stack.enter_context(_matrix_parts(path))
                total, found = _shape(path, parts)[0], _from_archive(path, parts, reader.rules.scratch)
                targets = next((parts[n] for n in _LABEL_MEMBERS if n in parts), None) if targets is None else targets
            else:
                matrix = stack.enter_context(npy.opened(path))
                total, found = len(matrix), _unpadded(matrix, self.padding)
            if targets is not None:
                targets.expect("biuf", "labels that are numbers", dimensions=(1, 2))
                if len(targets) != total:
                    problem = f"it has {len(targets):,} labels, but {shown(path)} has {total:,} rows"
                    raise targets.error(problem, "Give one label for each row, and check --labels")
            blocks, take = ({FEATURES: rows} for rows in found), None if targets is None else targets.take
            yield from self.numbered(blocks, take, total, reader, label=self.labels or path)
        reader.digests[path] = self.read_digest()
        self.input.check_unchanged(self.member_files())


@contextlib.contextmanager
def _matrix_parts(path: str) -> Iterator[dict[str, NpyArray]]:
    with npy.archive(path) as openers:
        yield {name: open_array() for name, open_array in openers.items()}


@contextlib.contextmanager
def _targets(path: str, codec: str | None) -> Iterator[NpyArray]:
    if path.lower().endswith(".npy"):
        with npy.opened(path) as found:
            yield found
        return
    values: list[float] = []
    for i, (number, line) in enumerate(text.lines(path, codec)):
        try:
            values.append(int(line) if len(line) < 19 and line.lstrip("+-").isdigit() else float(line))
        except ValueError:
            if i or not line.strip('"')[:1].isalpha():  # a header
                raise DataError(
                    f"{shown(path)}:{number}: a label must be a number, got {wording.quote(line)}. Fix the line."
                ) from None
    np.save(stream := io.BytesIO(), np.array(values))
    yield NpyArray(io.BytesIO(stream.getvalue()), path, stream.tell())


def _unpadded(matrix: NpyArray, padding: int | None) -> Iterator[CsrRows]:
    matrix.expect("iu", "integers with a row of indices for each record", dimensions=(2,))
    step = max(4 * STEP // max(matrix.shape[1], 1), 1)
    for start in range(0, len(matrix), step):
        part = npy.integers(matrix.take(step))
        if padding is None and part.shape[1] > 1:
            ends = np.flatnonzero((part[:, -1] == part[:, -2]) & (part[:, -1] != -1))
            if len(ends) > max(len(part) // 20, 1) and len(np.unique(part[ends, -1])) <= max(len(ends) // 20, 1):
                raise matrix.error(
                    f"row {start + ends[0] + 1:,} and others end in repeats of {part[ends[0], -1]}, "
                    "which may be padding",
                    f"Use --padding {part[ends[0], -1]} if it is, or --padding=-1 to sum the repeated indices",
                )
        real = part != (-1 if padding is None else padding)
        yield CsrRows(arrays.bounds_of(real.sum(axis=1)), part[real], None)


def _shape(path: str, parts: dict[str, NpyArray]) -> tuple[int, int]:
    if not {"format", "shape", "data"} <= parts.keys():
        raise DataError(
            f"{shown(path)} is not a SciPy sparse matrix: it holds {wording.listing(parts, 4)}. "
            "Save it with scipy.sparse.save_npz."
        )
    shape = parts["shape"].expect("iu", "the numbers of rows and columns", dimensions=(1,)).peek().tolist()
    if len(shape) != 2 or min(shape) < 0 or shape[1] < 1:
        raise DataError(f"{shown(path)} has shape {tuple(shape)}. Save a 2-D matrix with at least one column.")
    return shape[0], shape[1]


def _from_archive(path: str, parts: dict[str, NpyArray], scratch: Scratch) -> Iterator[CsrRows]:
    (total, width), named = _shape(path, parts), parts["format"].peek().ravel()[0]
    form = named.decode("ascii", "replace") if isinstance(named, bytes) else str(named)
    wanted = {"csr": ("indptr", "indices"), "csc": ("indptr", "indices"), "coo": ("row", "col")}.get(form, ())
    if not wanted or not parts.keys() >= set(wanted):
        raise DataError(f"{shown(path)} has the unsupported format {wording.quote(form)}. Save matrix.tocsr() instead.")
    first, second = (parts[name].expect("iu", "integers", dimensions=(1,)) for name in wanted)
    data = parts["data"].expect("biuf", "real numbers", dimensions=(1,))
    if len(second) != len(data) or len(first) != {"csr": total + 1, "csc": width + 1, "coo": len(data)}[form]:
        raise DataError(f"{shown(path)} is damaged: the lengths of its arrays disagree. Write it again.")
    if form == "csr":
        for bounds in _runs(first, len(data)):
            yield CsrRows(bounds, npy.integers(second.take(bounds[-1])), data.take(bounds[-1]).astype(np.float64))
        return
    triples = ((first.take(STEP), second.take(STEP), data.take(STEP)) for _ in range(0, len(data), STEP))
    steps = triples if form == "coo" else _by_column(first, second, data)
    found = SparseEntries(first if form == "coo" else second, len(data), True, steps)
    yield from (each[FEATURES] for each in entries.by_rows({FEATURES: found}, total, scratch))


def _runs(pointers: NpyArray, count: int, longest: int = _MAX_ROW) -> Iterator[NDArray[np.int32]]:
    """Yields the bounds of a few rows or columns at a time, shifted so that each part starts at 0."""
    last = npy.integers(pointers.take(1))
    for start in range(1, len(pointers), 16 * STEP):
        ends = np.concatenate([last, npy.integers(pointers.take(16 * STEP))])
        sizes, is_last = np.diff(ends), start + 16 * STEP >= len(pointers)
        if sizes.min() < 0 or ends[-1] > count or (start == 1 and ends[0]) or (is_last and ends[-1] != count):
            raise pointers.error("its values must increase from 0 to the number of entries", "Write the matrix again")
        if sizes.max() > longest:
            raise pointers.error(
                f"a row has {sizes.max():,} entries, which exceeds the limit of {longest:,}", "Check the matrix"
            )
        yield from ((ends[cut.start : cut.stop + 1] - ends[cut.start]).astype(np.int32) for cut in block.cuts(ends))
        last = ends[-1:]


def _by_column(
    pointers: NpyArray, rows: NpyArray, data: NpyArray
) -> Iterator[tuple[NDArray[Any], NDArray[Any], NDArray[Any]]]:
    first = 0
    for bounds in _runs(pointers, len(data), (1 << 31) - 1):
        for start in range(0, int(bounds[-1]), 4 * STEP):
            places = np.arange(start, min(start + 4 * STEP, bounds[-1]))
            yield rows.take(len(places)), first + bounds.searchsorted(places, "right") - 1, data.take(len(places))
        first += len(bounds) - 1


def file_piece(input: Input, spec: Sparse, labels: str | None) -> MatrixFilePiece:
    width, size = 0, input.size // 3
    if input.path.lower().endswith(".npz"):
        with _matrix_parts(input.path) as parts:
            rows, width = _shape(input.path, parts)
            size = 7 * len(parts["data"]) + 70 * rows
    return MatrixFilePiece(
        input=input,
        estimated_bytes=size,
        input_bytes=input.size,
        width=width,
        labels=labels,
        padding=spec.padding,
        codec=codec_for(spec.encoding, labels) if labels else None,
    )


@dataclass(frozen=True, kw_only=True)
class MatrixPiece(SparsePiece):
    """Some rows of a matrix in memory. `start` and `end` are row numbers."""

    parts: tuple[NDArray[Any], ...] = field(repr=False, compare=False)  # CSR's three arrays, and perhaps the labels

    def blocks(self, reader: InputReader) -> Iterator[SparseBlock]:
        ends, indices, data, *targets = self.parts
        whole, labels = CsrRows(ends, indices, data), (own[cut] for own in targets for cut in block.cuts(ends))
        parts = ({FEATURES: whole[cut].widened()} for cut in block.cuts(ends))
        yield from self.numbered(parts, targets and (lambda _: next(labels)), len(whole), reader)


def _checked(labels: Any, total: int) -> NDArray[Any]:
    try:
        found = np.asarray(labels)
    except ValueError:
        raise OptionError(
            "labels", "every row must have the same number of labels. If the number varies, use a libsvm file."
        ) from None
    if found.ndim not in (1, 2) or len(found) != total or found.dtype.kind not in "biuf" or found.itemsize > 8:
        raise OptionError("labels", f"expected a number for each of {total:,} rows, got {found.dtype} {found.shape}.")
    return found


def memory_pieces(spec: Sparse, scan: Scan) -> list[MatrixPiece]:
    matrix = spec.matrix
    if len(matrix.shape) != 2 or matrix.dtype.kind not in "biuf":
        raise UsageError(f"the matrix must be 2-D and hold real numbers, got {matrix.dtype} {matrix.shape}.")
    matrix, (total, width) = matrix.tocsr(), matrix.shape
    targets = [] if spec.targets is None else [_checked(spec.targets, total)]
    weights = 7 * matrix.indptr.astype(np.int64) + 70 * np.arange(total + 1)
    stops = np.unique(
        [*weights.searchsorted(np.arange(scan.estimated_bytes, weights[-1], scan.estimated_bytes)), total]
    ).tolist()
    pieces = []
    for start, stop in zip([0, *stops], stops if total else [], strict=False):
        ends = matrix.indptr[start : stop + 1]
        own = slice(ends[0], ends[-1])
        labels = (each[start:stop].reshape(stop - start, -1) for each in targets)
        parts = (ends - ends[0], matrix.indices[own], matrix.data[own], *labels)
        digests = (xxhash.xxh3_128_digest(f"{part.dtype}{part.shape}".encode() + part.tobytes()) for part in parts)
        size, input = int(weights[stop] - weights[start]), Input("matrix", spec.split, 0)
        piece = MatrixPiece(input=input, estimated_bytes=size, input_bytes=size, width=width, parts=parts)
        pieces.append(piece.replace(start=start, end=stop, digest=files.combine_digests(digests)))
    return pieces
