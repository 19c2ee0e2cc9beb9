"""Reads samples, each a file or a folder, into batches with their labels and meta features."""

import abc
import os
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from shardsmith.discovery.pieces import Piece
from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.parsing.rejects import Rejected
from shardsmith.schema import sample_labels
from shardsmith.schema.batch import Batch
from shardsmith.schema.columns.joins import SideTable
from shardsmith.schema.inference import InputReader, SchemaRules
from shardsmith.schema.sample_problems import SampleProblem
from shardsmith.sources import sample_lists
from shardsmith.store.manifest import CONTENTS
from shardsmith.store.schema import Schema

_BATCH_ROWS = 2048
_BATCH_ITEMS = 1 << 20


@dataclass(frozen=True, kw_only=True)
class SamplePiece(Piece):
    """One sample, with the name, the label and the meta features that its path or a list gives it."""

    options: tuple[Any, ...] = ()  # the options of its source that affect how it is read
    source: str = ""
    label: str | int | float | None = None
    extracted: tuple[str, ...] = ()
    side: SideTable | None = None  # with the meta features that lists give the samples
    side_digest: int = 0  # of its own row in that
    problem: SampleProblem | None = None  # why it is rejected, if its path or a list already shows that

    def identity(self) -> list[Any]:
        described = self.source, self.label, self.extracted, self.side_digest, self.problem
        return [self.input.path, self.input.split, self.options, *described]

    def variant(self) -> object:
        root = self.input.path.removesuffix(self.source) if self.source else ""
        return root, os.sep in self.source, self.label is None, self.problem is None

    @property
    def estimated_cost(self) -> int:
        return self.estimated_bytes + (16 << 10)


class SampleReader(InputReader):
    """Gathers samples into batches.

    The kind's `read` yields a sample's contents with the digest of its piece, or raises `Rejected`. For a text it may
    yield several samples, and add others to `rejects`. A piece that gives neither is counted as skipped.
    """

    def batches(self, pieces: Sequence[SamplePiece]) -> Generator[Batch, None, None]:
        places, values = list[int](), list[Any]()
        items = done_bytes = 0
        for place, piece in enumerate(pieces):
            is_empty = True
            try:
                if piece.problem:
                    raise piece.problem.rejected(piece.input.path)
                for value, digest in self.rules.read(piece, self):
                    self.digests[piece.input.path], is_empty = digest, False
                    places.append(place)
                    values.append(value)
                    items += len(value) if hasattr(value, "__len__") else _BATCH_ITEMS
                    if items >= _BATCH_ITEMS or len(values) >= _BATCH_ROWS:
                        yield self._batch(pieces, places, values, done_bytes)
                        places, values, items, done_bytes = [], [], 0, 0
            except Rejected as rejected:
                self.rejects.append(rejected.reject)
            if is_empty:
                self.digests[piece.input.path] = piece.digest if piece.end else piece.read_digest()
            if is_empty or self.rejects:
                yield Batch({}, 0, self.rejects, skipped=int(not self.rejects), piece=place)
                self.rejects = []
            self.check_digest(piece)
            done_bytes += piece.input_bytes
            if place + 1 == len(pieces) or pieces[place + 1].input.split != piece.input.split:
                yield self._batch(pieces, places, values, done_bytes)
                places, values, items, done_bytes = [], [], 0, 0

    def _batch(self, every: Sequence[SamplePiece], places: list[int], values: list[Any], input_bytes: int) -> Batch:
        """`places` has the place of each value's piece among `every` piece."""
        pieces = [every[place] for place in places]
        if not values or not self.holds():
            return Batch({}, 0, input_bytes=input_bytes)
        columns, others = self.rules.columns(values, self.schema), path_features(self.schema)
        extracted = iter(zip(*(piece.extracted for piece in pieces), strict=True))
        if side := pieces[0].side:
            columns |= sample_lists.joined_columns(side, [piece.input.path for piece in pieces])
        for feature in (feature for feature in others if feature.name not in columns):
            if feature.role == "label":
                columns[feature.name] = sample_labels.column([piece.label for piece in pieces], feature)
            else:
                texts = [piece.source for piece in pieces] if feature.name == "source" else next(extracted)
                columns[feature.name] = arrays.from_strings(texts)
        digests = (self.digests[piece.input.path] for piece in pieces)
        hashes = np.fromiter(map(self.rules.content_hash, values, digests), np.uint64, len(pieces))
        columns[CONTENTS] = arrays.from_values(pa.uint64(), hashes)
        return Batch(columns, len(pieces), input_bytes=input_bytes, piece=places[0], pieces=np.array(places))


@dataclass(frozen=True, kw_only=True)
class SampleRules(SchemaRules):
    """The schema of samples. A subclass defines the features for their contents, and their paths give the others."""

    reader = SampleReader

    common: Schema  # the label and the meta features
    split_key: str | None = CONTENTS

    def content_hash(self, value: Any, digest: str) -> int:
        """Returns 64 bits that are equal for copies of a sample. `digest` is that of its files."""
        return int(digest[:16], 16)

    def with_contents(self, *features: Feature, **more: Any) -> Schema:
        return self.common.model_copy(update={"features": (*features, *self.common.features), **more})

    def columns(self, values: list[Any], schema: Schema) -> dict[str, pa.Array]:
        """Returns the contents of some samples as columns. A kind with several input features overrides this."""
        return {schema.features[0].name: self.column(values, schema.features[0])}

    @abc.abstractmethod
    def column(self, values: list[Any], feature: Any) -> pa.Array:
        """Returns the contents of some samples as one column of this feature."""


def path_features(schema: Schema) -> tuple[Feature, ...]:
    """Returns the label and the meta features. The inputs are what a sample's contents fill."""
    return tuple(feature for feature in schema.features if feature.role != "input")
