"""Makes blocks of the Arrow batches that a kind yields, so that they get their types as Parquet columns do.

Unlike in Parquet files, a column of `fixed_shape_tensor`s, or of lists of them, becomes a tensor feature.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from shardsmith.messages import wording
from shardsmith.options.errors import DataError, Error
from shardsmith.options.notes import Note
from shardsmith.options.paths import shown
from shardsmith.parsing import names, typed
from shardsmith.schema.inference import InputReader
from shardsmith.tables import block
from shardsmith.tables.block import ColumnBlock, ColumnPiece
from shardsmith.values import tensors

Read = Callable[[Any, InputReader], Iterable[Any]]


@dataclass(frozen=True, kw_only=True)
class FilePiece(ColumnPiece):
    """A file, or a part of one, whose columns show only when it is read."""

    keeps_float64: ClassVar[bool] = False  # whether such a column stays float64 even if float32 has its range

    source_key: str  # a digest of the options of its source

    def identity(self) -> list[object]:
        return [*super().identity(), self.source_key]

    @property
    def first_row(self) -> int:
        """The number by which rejects name its first record."""
        return self.start + 1

    def check_unchanged(self) -> None:
        self.input.check_unchanged()


def blocks(read: Read, sources: Mapping[str, Any], piece: FilePiece, reader: InputReader) -> Iterator[ColumnBlock]:
    """Yields the blocks of a piece. Their progress in bytes is an estimate, which the last block corrects."""
    reader.source, reader.rejects = sources[piece.source_key], []
    row, left = piece.first_row, piece.input_bytes
    for batch in _batches(read, piece, reader):
        columns = _columns(batch, piece, reader)
        found = block.of_arrays(columns, len(batch), row, max(min(batch.nbytes, left // 2), 1))
        found.rejects, reader.rejects, row, left = reader.rejects, [], row + len(batch), left - found.input_bytes
        yield found
    if not piece.digest and piece.input.path not in reader.digests:
        reader.digests[piece.input.path] = piece.read_digest()
    piece.check_unchanged()
    yield ColumnBlock({}, 0, line=int, rejects=reader.rejects, input_bytes=max(left, 0))


def _columns(batch: pa.RecordBatch, piece: FilePiece, reader: InputReader) -> dict[str, Any]:
    leaves, notes, path = typed.flatten(batch, piece.exclude), list[Note](), piece.input.path
    columns = dict(zip(names.unique([name for name, _ in leaves], path, notes), (a for _, a in leaves), strict=True))
    kept = [name for name in columns if not names.is_excluded(name, piece.exclude)]
    for name in kept:
        try:
            columns[name] = tensors.from_arrow(columns[name])
        except ValueError as error:
            raise DataError(f"{shown(path)}: column {wording.quote(name)} {error}. Fix it, or exclude it.") from None
    typed.check_types({n: columns[n].type for n in kept if not tensors.is_raw(columns[n])}, (), path)
    reader.summary.add_notes(notes)
    if piece.keeps_float64:
        for name in kept:  # all of them, since the summary keeps the order in which it meets columns
            kind = getattr(columns[name].type, "value_type", columns[name].type)
            reader.summary.column(name).counts["wide"] += kind == pa.float64()
    return columns


def _batches(read: Read, piece: FilePiece, reader: InputReader) -> Iterator[pa.RecordBatch]:
    """Cuts large batches, and names the file if the kind's code fails."""
    try:
        for batch in read(piece, reader):
            if not isinstance(batch, pa.RecordBatch) or (len(batch) and not batch.num_columns):
                raise TypeError(f"read must yield a pyarrow.RecordBatch with columns, got {type(batch).__name__}")
            fitting = 2 * block.BLOCK_BYTES * len(batch) // max(batch.nbytes, 1)
            step = max(min(block.rows_per_block(batch.num_columns), fitting), 1)
            yield from (batch.slice(start, step) for start in range(0, len(batch), step))
    except Error:
        raise
    except Exception as error:
        raise DataError(
            f"{shown(piece.input.path)}: the kind {wording.quote(reader.source.kind)} failed to read it "
            f"({type(error).__name__}: {wording.printable(str(error))}). Fix the file or the kind, and run again."
        ) from error
