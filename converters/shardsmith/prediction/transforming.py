"""Applies a dataset's transforms to new records: the user's function, vocabularies, hashes and crosses."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.kernels.lexicon import Lexicon
from shardsmith.options.errors import DataError
from shardsmith.options.recipe import DataOptions
from shardsmith.prediction import concealing
from shardsmith.prediction.concealing import ConcealedSideTable, TextUse
from shardsmith.prediction.records import NewRecords
from shardsmith.prediction.snapshot import Snapshot
from shardsmith.schema.columns.joins import SideTable
from shardsmith.store import parquet
from shardsmith.transforms import fingerprint
from shardsmith.transforms.plan import TransformPlan, Vocabulary
from shardsmith.transforms.pretrained import PretrainedTokenizer


@dataclass(frozen=True)
class TextLookups:
    """The data in which new values are looked up: the vocabularies by path, the tokenizer and the side tables."""

    lexicons: Mapping[str, Lexicon]
    tokenizer: PretrainedTokenizer | None
    side_tables: tuple[SideTable, ...]

    @classmethod
    def of(cls, snapshot: Snapshot, contents: Mapping[str, bytes]) -> "TextLookups":
        paths, file = {each.path for each in snapshot.vocabularies.values()}, snapshot.tokenizer
        lexicons = {path: Lexicon.of(parquet.words(contents[path])) for path in paths}
        joins = snapshot.source_schema.joins
        sides = tuple(ConcealedSideTable.from_bytes(join, contents[join.file.path]) for join in joins if join.file)
        return cls(lexicons, PretrainedTokenizer.in_memory(file, contents[file.path]) if file else None, sides)


class FeatureTransformer:
    """Turns the columns that a source yields into the stored values of the features that the model takes."""

    def __init__(self, snapshot: Snapshot, lookups: TextLookups, options: DataOptions) -> None:
        lexicons, self.side_tables = lookups.lexicons, lookups.side_tables
        self._whole = TransformPlan.of(options, snapshot.source_schema, None)
        steps, wanted = self._whole.steps, {feature.name for feature in snapshot.features}
        self.steps = replace(
            steps,
            features=tuple(feature for feature in steps.features if feature.name in wanted),
            crosses={name: cross for name, cross in steps.crosses.items() if name in wanted},
        )
        self.vocabularies = {
            steps.counted[name]: Vocabulary(file, len(lexicons[file.path]), "", lexicon=lexicons[file.path])
            for name, file in snapshot.vocabularies.items()
        }
        self.plan = replace(self._whole, steps=self.steps, vocabularies=self.vocabularies, tokenizer=lookups.tokenizer)
        self.crossed = {name for parts, _ in self.steps.crosses.values() for name in parts}
        # The columns that the features are made from. With a function, these are among the columns that it returns.
        self.parts = [feature for feature in steps.features if feature.name in wanted | self.crossed]
        # The texts of joined columns may be stand-ins, which the plan would hash a second time.
        joined = {name for join in snapshot.source_schema.joins for name in join.columns}
        crosses = {name: cross for name, cross in self.steps.crosses.items() if joined.isdisjoint(cross[0])}
        features = tuple(f for f in self.steps.features if f.name not in joined or f.name not in steps.hashed)
        self._direct = replace(self.plan, steps=replace(self.steps, features=features, crosses=crosses))
        direct = {feature.name for feature in self._direct.features}
        self._concealed = [feature for feature in self.plan.features if feature.name not in direct]

    def text_uses(self) -> dict[str, TextUse]:
        """Returns the use of each column that goes only into hashes, crosses and vocabularies."""
        found, steps = dict.fromkeys(self.crossed, TextUse()), self.steps
        for name in (feature.name for feature in steps.features):
            if name in steps.counted:
                vocabulary = self.vocabularies[steps.counted[name]].lexicon
                found[name] = TextUse(0 if name in self.crossed else 1, vocabulary)
            elif name in steps.hashed:
                found[name] = TextUse(0 if name in self.crossed else steps.hashed[name])
            else:
                found.pop(name, None)
        return found

    def apply(self, records: NewRecords, *, may_drop: bool) -> NewRecords:
        if self.steps.function:
            records = self._through_function(records, may_drop)
        columns = records.columns
        stored = {f.name: column for f, column in zip(self._direct.features, self._direct.apply(columns), strict=True)}
        for feature in self._concealed:
            stored[feature.name] = self._from_stand_ins(feature, columns)
        return NewRecords(stored, records.sources, records.lines)

    def _from_stand_ins(self, feature: Feature, columns: Mapping[str, pa.Array]) -> pa.Array:
        if feature.name in self.steps.crosses:
            parts, count = self.steps.crosses[feature.name]
            return arrays.from_ints(fingerprint.crossed([concealing.as_codes(columns[name]) for name in parts], count))
        column = columns[feature.name]
        texts = column.values if isinstance(column, pa.ListArray) else column
        return feature.store_ids(column, concealing.buckets(texts, self.steps.hashed[feature.name]))

    def _through_function(self, records: NewRecords, may_drop: bool) -> NewRecords:
        """If the function drops some rows, it is run on each half again, to find out which rows those are."""
        columns: dict[str, pa.Array] = self._whole.prepare(records.columns, f"from {records.place(0)} on")
        length = len(next(iter(columns.values())))
        if length == len(records):
            return replace(records, columns=columns)
        if length:
            halves = records[: len(records) // 2], records[len(records) // 2 :]
            return NewRecords.joined([self._through_function(half, may_drop) for half in halves])
        if not may_drop:
            raise DataError(
                f"{records.place(0)}: the function drops this row, so the predictions would not line up with the "
                "rows. Leave it out, or use batches, which says where each row came from."
            )
        return NewRecords(columns, records.sources[:0], np.zeros(0, np.int64))
