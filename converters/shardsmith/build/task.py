"""A task: some pieces of input that one worker turns into shards, and the key that stands for its result."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xxhash

from shardsmith.build.rejects import RejectWriter
from shardsmith.build.shards import ShardWriter
from shardsmith.build.statistics import Gatherer
from shardsmith.features.classes import ClassId
from shardsmith.records import arrays
from shardsmith.records.encode import Encoder
from shardsmith.sources.base import Batch, Reject
from shardsmith.sources.table import names
from shardsmith.sources.table.block import TablePiece
from shardsmith.sources.table.evidence import Evidence
from shardsmith.sources.table.survey import Survey
from shardsmith.store.manifest import File, Shard, Stored
from shardsmith.store.staging import Staging
from shardsmith.store.statistics import Statistics
from shardsmith.transforms import split
from shardsmith.transforms.labels import ClassIds

# Raise it when the same input and schema would give other records, so that old results are not reused.
REVISION = 1


class Output(Stored):
    """What a task made of one split."""

    shards: tuple[Shard, ...]
    statistics: dict[str, Statistics]


class Result(Stored):
    key: str
    evidence: Evidence
    plain_text: tuple[str, ...]  # the columns that its evidence leaves out
    refuted: bool = False  # it found the schema wrong, and kept only the evidence
    outputs: dict[str, Output] = {}  # noqa: RUF012
    rejected: int = 0
    rejects: tuple[File, ...] = ()
    first_rejects: tuple[Reject, ...] = ()
    skipped: int = 0

    def shards(self) -> list[Shard]:
        return [shard for output in self.outputs.values() for shard in output.shards]

    def small_files(self) -> list[File]:
        return [*(shard.index for shard in self.shards()), *self.rejects]


@dataclass(frozen=True)
class Settings:
    """The data options that a worker needs."""

    shares: dict[str, float]
    split_by: str | None
    seed: int
    shard_size: int


@dataclass(frozen=True)
class Task:
    pieces: tuple[TablePiece, ...]
    survey: Survey
    settings: Settings

    @cached_property
    def key(self) -> str:
        schema, rules = self.survey.schema, self.survey.rules
        splits = {name for piece in self.pieces for name in rules.destinations(piece.input.split)}
        basis = [
            REVISION,
            [piece.identity() for piece in self.pieces],
            schema.model_dump(mode="json", exclude={"unlabelled"}),
            sorted(splits.intersection(schema.unlabelled)),
            rules.types,
            vars(self.settings),
        ]
        return xxhash.xxh3_128_hexdigest(json.dumps(basis, sort_keys=True).encode())

    @property
    def work(self) -> int:
        return sum(piece.work for piece in self.pieces)

    def run(self, staging: Staging, report: Callable[[int], None]) -> Result:
        """Writes the task's files to staging. `report` hears of each bit of work that is done."""
        reading = self.survey.reading()
        rejects = RejectWriter(staging)
        sink = _Sink(self, staging)
        skipped = 0
        try:
            for piece in self.pieces:
                for batch in reading.batches(piece):
                    rejects.add(batch.rejects)
                    skipped += batch.skipped
                    if batch.length:
                        sink.add(batch, piece.input.split)
                    report(batch.work)
            known = {"key": self.key, "evidence": reading.evidence, "plain_text": sorted(self.survey.plain_text)}
            if reading.refuted:
                return Result.model_validate(known | {"refuted": True})
            made = {"outputs": sink.finish(), "rejects": rejects.finish(), "first_rejects": rejects.first}
            return Result.model_validate(known | made | {"rejected": rejects.count, "skipped": skipped})
        finally:
            sink.discard()


class _Sink:
    """Splits batches, and encodes each part into the shards of its split."""

    def __init__(self, task: Task, staging: Staging) -> None:
        self._schema, self._settings, self._staging = task.survey.schema, task.settings, staging
        self._encoder = Encoder([feature.key for feature in self._schema.features])
        self._class_ids = ClassIds(self._schema.classes)
        self._splits: dict[str, tuple[ShardWriter, list[Gatherer]]] = {}

    def add(self, batch: Batch, bound_to: str | None) -> None:
        features = self._schema.features
        columns = [batch.columns[feature.name] for feature in features]
        columns = [self._class_ids(c) if isinstance(f, ClassId) else c for f, c in zip(features, columns, strict=True)]
        self._encoder.bind([f.to_wire(c) for f, c in zip(features, columns, strict=True)], batch.length)
        present = [arrays.present(column) for column in columns]
        for name, rows in self._assign(batch, bound_to).items():
            if name not in self._splits:
                gatherers = [Gatherer(feature, len(self._schema.classes)) for feature in features]
                self._splits[name] = ShardWriter(self._staging, self._settings.shard_size), gatherers
            writer, gatherers = self._splits[name]
            count = int(np.count_nonzero(rows))
            for gatherer, column, mask in zip(gatherers, columns, present, strict=True):
                gatherer.add(column, mask & rows, count)
            for data, ends in self._encoder.encode(np.flatnonzero(rows)):
                writer.write(data, ends)

    def _assign(self, batch: Batch, bound_to: str | None) -> dict[str, arrays.Mask]:
        shares, by = self._settings.shares, self._settings.split_by
        if bound_to or len(shares) == 1:
            return {bound_to or next(iter(shares)): np.ones(batch.length, np.bool_)}
        key = {name: column for name, column in batch.columns.items() if by is None or name == names.clean(by)}
        places = split.assign(key, batch.length, shares, self._settings.seed)
        parts = {name: places == place for place, name in enumerate(sorted(shares))}
        return {name: rows for name, rows in parts.items() if rows.any()}

    def finish(self) -> dict[str, Output]:
        features = self._schema.features
        return {
            name: Output(
                shards=tuple(writer.finish()),
                statistics={f.name: gatherer.result() for f, gatherer in zip(features, gatherers, strict=True)},
            )
            for name, (writer, gatherers) in self._splits.items()
        }

    def discard(self) -> None:
        for writer, _ in self._splits.values():
            writer.discard()


def group(pieces: Sequence[TablePiece], weight: int) -> list[tuple[TablePiece, ...]]:
    """Joins neighbouring small pieces, up to `weight`. The number of workers plays no part."""
    groups: list[list[TablePiece]] = []
    total = 0
    for piece in pieces:
        if not groups or total + piece.weight > weight:
            groups.append([])
            total = 0
        groups[-1].append(piece)
        total += piece.weight
    return [tuple(members) for members in groups]
