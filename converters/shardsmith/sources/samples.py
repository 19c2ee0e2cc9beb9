"""Sources in which a file or folder is a record: finds them, and gives each its name, label and extracted features."""

import abc
import os
import re
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from shardsmith.features.base import Feature
from shardsmith.features.classes import ClassId
from shardsmith.features.text import Text
from shardsmith.records import arrays
from shardsmith.sources import facts, files, lists
from shardsmith.sources.base import Batch, Freedom, Kind, Piece, Rejected
from shardsmith.sources.classing import Classing, Placed
from shardsmith.sources.facts import Facts, Reading
from shardsmith.sources.files import Finder, Input, Match, shown
from shardsmith.spec import wording
from shardsmith.spec.errors import UsageError
from shardsmith.spec.samples import Samples
from shardsmith.store.schema import Schema

_BATCH_ROWS = 2048
_BATCH_ITEMS = 1 << 20


@dataclass(frozen=True, kw_only=True)
class SamplePiece(Piece):
    options: tuple[Any, ...] = ()  # those of its source that decide how it is read
    source: str = ""
    label: str | int | float | None = None
    extracted: tuple[str, ...] = ()
    problem: tuple[str, str | None, str | None] | None = None  # why it is a reject, with a value and a remedy

    def identity(self) -> list[Any]:
        return [self.input.path, self.input.split, self.options, self.source, self.label, self.extracted, self.problem]

    @property
    def effort(self) -> int:
        return self.weight + (16 << 10)


@dataclass(frozen=True, kw_only=True)
class SampleRules(facts.Rules):
    common: Schema  # all but the feature that the sample's contents fill

    @property
    def split_key(self) -> str:
        return "source"

    def with_contents(self, feature: Feature, **more: Any) -> Schema:
        return self.common.model_copy(update={"features": (feature, *self.common.features), **more})

    @abc.abstractmethod
    def reader(self, reading: Reading) -> Any:
        """Returns a function that gives a piece's contents and its digest, or raises `Rejected`."""

    @abc.abstractmethod
    def column(self, values: list[Any], reading: Reading) -> pa.Array: ...

    def batches(self, pieces: Sequence[SamplePiece], reading: Reading) -> Generator[Batch, None, None]:
        read = self.reader(reading)
        waiting: dict[int, Any] = {}
        items = 0
        for place, piece in enumerate(pieces):
            try:
                if piece.problem:
                    raise Rejected(piece.input.path, *piece.problem)
                waiting[place], digest = read(piece)
                items += len(waiting[place]) if hasattr(waiting[place], "__len__") else _BATCH_ITEMS
            except Rejected as rejected:
                digest = piece.read_digest()
                yield Batch({}, 0, [rejected.reject], work=piece.work, piece=place)
            if piece.digest not in ("", digest):
                raise piece.input.changed()
            reading.digests[piece.input.path] = digest
            is_last = place + 1 == len(pieces) or pieces[place + 1].input.split != piece.input.split
            if waiting and (is_last or items >= _BATCH_ITEMS or len(waiting) >= _BATCH_ROWS):
                yield self._batch(pieces, waiting, reading)
                waiting, items = {}, 0

    def _batch(self, pieces: Sequence[SamplePiece], values: dict[int, Any], reading: Reading) -> Batch:
        own = [pieces[place] for place in values]
        work = sum(piece.work for piece in own)
        if not reading.holds():
            return Batch({}, 0, work=work)
        contents, *others = reading.schema.features
        columns = {contents.name: self.column(list(values.values()), reading)}
        extracted = iter(zip(*(piece.extracted for piece in own), strict=True))
        for feature in others:
            if feature.role != "label":
                texts = [piece.source for piece in own] if feature.name == "source" else next(extracted)
                columns[feature.name] = arrays.from_strings(texts)
            elif isinstance(feature, ClassId):
                columns[feature.name] = arrays.from_strings([p.label if p.label is None else str(p.label) for p in own])
            else:
                numbers = np.array([piece.label or 0 for piece in own], feature.dtype)
                columns[feature.name] = arrays.from_values(
                    feature.arrow_type, numbers, np.array([p.label is not None for p in own])
                )
        return Batch(columns, len(own), work=work, piece=next(iter(values)), pieces=np.array(list(values)))


class SampleKind(Kind):
    is_ordered = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.placed: dict[str, Placed] = {}

    @abc.abstractmethod
    def discover(self, match: Match, spec: Any, finder: Finder, passed_over: list[str]) -> Iterable[Input]:
        """Yields the samples at or below a match."""

    @abc.abstractmethod
    def rules(self, pieces: list[SamplePiece], freedom: Freedom, common: Schema) -> SampleRules: ...

    def find(self, finder: Finder) -> list[tuple[Input, Any]]:
        found: list[tuple[Input, Any]] = []
        for spec in self.options.of_kind(Samples):
            self.find_in(spec, finder, found)
        return found

    def find_in(self, spec: Any, finder: Finder, found: list[tuple[Input, Any]]) -> None:
        own = {lists.locate(entry) for entry in (*spec.labels, *spec.classes)}
        for match in finder.matches(spec):
            passed_over: list[str] = []
            inputs = [input for input in self.discover(match, spec, finder, passed_over) if input.path not in own]
            self.pass_over(sorted(set(passed_over) - own))
            if not inputs and match.base is None:
                finder.nothing_in(shown(match.path), f"it holds no samples of kind {spec.kind}. Check the path.")
            for input in inputs:
                self.place(found, input, Placed(self.root(match, input.path), input.split, spec))

    @staticmethod
    def root(match: Match, path: str) -> str:
        return match.base or (os.path.dirname(path) if path == match.path else match.path)

    def place(self, found: list[tuple[Input, Any]], input: Input, placed: Placed) -> None:
        earlier = self.placed.setdefault(input.path, placed)
        if earlier is placed:
            found.append((input, placed.spec))
        elif earlier.split != placed.split or earlier.spec is not placed.spec:
            raise files.named_twice(input.path)

    def pass_over(self, paths: Sequence[str]) -> None:
        if paths:
            self.skipped += len(paths)
            self.notes.append(f"Passed over {wording.listing(map(shown, paths), 3)}, taken for no samples.")

    def patterns(self, freedom: Freedom) -> dict[str, str]:
        return dict(self.options.shared("extract") or {})

    def survey(self, pieces: list[SamplePiece], freedom: Freedom) -> tuple[list[SamplePiece], facts.Survey]:
        patterns = {name: re.compile(pattern) for name, pattern in self.patterns(freedom).items()}
        placed = {piece.input.path: self.placed[piece.input.path] for piece in pieces}
        classing = Classing(self.options, placed, patterns, freedom, self.notes)
        self.skipped += classing.unused_entries
        metas = [Text(name=name, role="meta") for name in ("source", *patterns) if name != classing.name]
        features = (*filter(None, [classing.feature]), *metas)
        if freedom.frozen and not freedom.rebuild and features != freedom.frozen.features[1:]:
            was, now = (
                wording.listing(f"{f.name}: {f.type}" for f in each) for each in (freedom.frozen.features[1:], features)
            )
            raise UsageError(f"the samples had the features {was}, and now have {now}. Use --rebuild to accept that.")
        named = [piece.but(**classing.describe(piece.input.path, piece.problem)) for piece in pieces]
        # An order by hash mixes the classes in every shard, and does not change when samples are added.
        splits = list(Counter(piece.input.split for piece in named))
        named.sort(
            key=lambda p: (splits.index(p.input.split), xxhash.xxh3_64_intdigest(os.fsencode(p.source)), p.input.path)
        )
        common = Schema(features=features, classes=classing.classes, unlabelled=classing.unlabelled)
        rules = self.rules(named, freedom, common)
        return named, facts.Survey.sample(named, rules, self.samples_for(rules), Facts())

    def samples_for(self, rules: SampleRules) -> int:
        """Returns how many pieces the first guess at the schema should read."""
        return 0
