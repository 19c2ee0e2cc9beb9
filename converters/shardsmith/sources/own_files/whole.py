"""The rules by which a file is stored whole or not at all, and its records name it."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from shardsmith.kernels import arrays, hashing
from shardsmith.options.columns import Spelling
from shardsmith.options.errors import DataError
from shardsmith.options.recipe import DataOptions
from shardsmith.parsing.rejects import Reject
from shardsmith.schema.batch import Batch
from shardsmith.schema.columns.column_reader import ColumnReader
from shardsmith.schema.columns.inferring_reader import InferringColumnReader
from shardsmith.schema.columns.rules import ColumnRules
from shardsmith.schema.inference import SchemaInference
from shardsmith.schema.summary import InputSummary
from shardsmith.sources.own_files.calling import SOURCE
from shardsmith.sources.own_files.piece import FunctionPiece
from shardsmith.store.manifest import CONTENTS
from shardsmith.store.schema import Schema
from shardsmith.tables.spool import BatchSpool

_JOINED_BYTES, _JOINED_FILES = 4 << 20, 1000


class WholeFileReader(ColumnReader):
    """Rejects a file for the first of its records that does not fit.

    The records of small files get their types together, since that costs far more for a batch than for a record.
    """

    def batches(self, pieces: Sequence[Any]) -> Generator[Batch, None, None]:
        held: dict[int, pa.RecordBatch] = {}  # by the place of its piece
        size, form = 0, None
        for place, piece in enumerate(pieces):
            with BatchSpool() as spool:
                failure = piece.call(spool, self)
                piece.check_unchanged()
                self.check_digest(piece)
                if spool.rows and not failure:
                    only = spool.only()
                    own = None if only is None else (only.schema, piece.input.split, piece.source_key)
                    if own != form or size + spool.bytes > _JOINED_BYTES or len(held) >= _JOINED_FILES:
                        yield from self._joined(pieces, held)
                        held, size, form = {}, 0, own
                    if only is None:
                        yield from self._whole(pieces, {place: spool.rows}, spool)
                    else:
                        held[place], size = only, size + spool.bytes
            is_skipped = not (failure or spool.rows)
            yield Batch({}, 0, [failure] if failure else [], int(is_skipped), piece.input_bytes, place)
        yield from self._joined(pieces, held)

    def _joined(self, pieces: Sequence[FunctionPiece], held: dict[int, pa.RecordBatch]) -> Iterator[Batch]:
        if held:
            counts = {place: len(records) for place, records in held.items()}
            yield from self._whole(pieces, counts, [pa.concat_batches(list(held.values()))])

    def _whole(
        self, pieces: Sequence[FunctionPiece], counts: dict[int, int], records: Iterable[pa.RecordBatch]
    ) -> Iterator[Batch]:
        """Takes all records of some files, and how many of them are from the piece at each place."""
        places, bounds = np.array(list(counts)), np.cumsum([0, *counts.values()])
        failures: dict[int, Reject] = {}
        with BatchSpool() as spool:
            owners = []
            for batch in super().batches([pieces[places[0]].replace(records=records)]):
                for reject in batch.rejects:
                    place = int(places[file := bounds.searchsorted(reject.line - 1, "right") - 1])
                    line = reject.line - int(bounds[file])
                    failures.setdefault(place, replace(reject, file=pieces[place].input.path, line=line))
                if batch.length and batch.line and batch.kept is not None:
                    rows = np.flatnonzero(batch.kept) + batch.line(0) - 1
                    owners.append(places[bounds.searchsorted(rows, "right") - 1])
                    spool.add(pa.RecordBatch.from_arrays(list(batch.columns.values()), list(batch.columns)))
            yield from (Batch({}, 0, [reject], piece=place) for place, reject in failures.items())
            hashes = np.array([self._key_hash(pieces[place], count) for place, count in counts.items()], np.uint64)
            for typed, own in zip(spool, owners, strict=True):
                kept = ~np.isin(own, list(failures))
                columns = dict(zip(typed.schema.names, typed.columns, strict=True))
                columns[CONTENTS] = arrays.from_values(pa.uint64(), hashes[places.searchsorted(own)])
                batch = Batch.of(columns, kept, [], 0)
                batch.piece, batch.pieces = int(places[0]), own[kept]
                yield batch

    def _key_hash(self, piece: FunctionPiece, records: int) -> int:
        """Copies of a sample stay together. A file of several records may grow, and must then keep its split."""
        is_sample = records == 1 and piece.input.size > 0  # an empty file only has its name
        digest = self.digests[piece.input.path] if is_sample else hashing.digest(piece.name)
        return int(digest[:16], 16)


def with_label(options: DataOptions, name: str) -> DataOptions:
    """Returns options in which `--label` is the name of the feature, whichever columns of a list it is made from."""
    sources = tuple(source.model_copy(update={"label": name or None}) for source in options.sources)
    return options.model_copy(update={"sources": sources})


class InferringFileReader(WholeFileReader, InferringColumnReader):
    """Reads whole files for a dataset, with the checks that its columns need."""


@dataclass(frozen=True, kw_only=True)
class WholeFileRules(ColumnRules):
    """Adds to the rules of named columns that `source` is no input, and that the function's version counts."""

    reader = InferringFileReader

    version: str
    listed: Schema  # the features that lists give, which have their types already

    def schema(self, summary: InputSummary, read_as: Spelling) -> Schema:
        found = super().schema(summary, read_as)
        features = [
            each.model_copy(update={"role": "meta"}) if (each.name, each.role) == (SOURCE, "input") else each
            for each in found.features
            if not self.listed.feature(each.name)
        ]
        classes = self.listed.classes if self.listed.label else found.classes
        return found.model_copy(update={"features": (*features, *self.listed.features), "classes": classes})

    def is_fixed(self, name: str) -> bool:
        return super().is_fixed(name) or bool(self.listed.feature(name))

    def check_names(self, inference: SchemaInference, options: DataOptions, pieces: Sequence[Any]) -> None:
        if inference.is_final and not (inference.schema.features or inference.prior.excluded):
            raise DataError("the function gave no record for any file, so nothing was published.")
        super().check_names(inference, with_label(options, self.labels.name), pieces)

    def basis(self) -> object:
        return [super().basis(), self.version]
