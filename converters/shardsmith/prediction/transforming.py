"""Applies a dataset's transforms to new records: the user's function, vocabularies, hashes and crosses."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import pyarrow as pa

from shardsmith.kernels.lexicon import Lexicon
from shardsmith.options.errors import DataError
from shardsmith.options.recipe import DataOptions
from shardsmith.prediction.concealing import ConcealedPlan, ConcealedSideTable, TextUse
from shardsmith.prediction.records import NewRecords, bad_value
from shardsmith.prediction.snapshot import Snapshot
from shardsmith.schema.columns.joins import SideTable
from shardsmith.store import parquet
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
        self.side_tables = lookups.side_tables
        self._whole = TransformPlan.of(options, snapshot.source_schema, None)
        steps, wanted = self._whole.steps, {feature.name for feature in snapshot.features}
        self.steps = replace(
            steps,
            features=tuple(feature for feature in steps.features if feature.name in wanted),
            crosses={name: cross for name, cross in steps.crosses.items() if name in wanted},
        )
        self.lexicons = {name: lookups.lexicons[file.path] for name, file in snapshot.vocabularies.items()}
        vocabularies = {
            steps.counted[name]: Vocabulary(file, len(self.lexicons[name]), "", lexicon=self.lexicons[name])
            for name, file in snapshot.vocabularies.items()
        }
        self.plan = ConcealedPlan(snapshot.source_schema, self.steps, (), vocabularies, lookups.tokenizer)
        self.crossed = {name for parts, _ in self.steps.crosses.values() for name in parts}
        # The columns that the features are made from. With a function, these are among the columns that it returns.
        self.parts = [feature for feature in steps.features if feature.name in wanted | self.crossed]
        self._class_inputs = [feature for feature in self.steps.features if feature.has_classes]

    def text_uses(self) -> dict[str, TextUse]:
        """Returns the use of each column that goes only into hashes, crosses and vocabularies."""
        found, steps = dict.fromkeys(self.crossed, TextUse()), self.steps
        for name in (feature.name for feature in steps.features):
            if name in steps.counted:
                found[name] = TextUse(0 if name in self.crossed else 1, self.lexicons[name])
            elif name in steps.hashed:
                found[name] = TextUse(0 if name in self.crossed else steps.hashed[name])
            else:
                found.pop(name, None)
        return found

    def apply(self, records: NewRecords, *, may_drop: bool) -> NewRecords:
        if self.steps.function:
            records = self._through_function(records, may_drop)
        for feature in self._class_inputs:
            self._require_classes(feature.name, records)
        stored = zip(self.plan.features, self.plan.apply(records.columns), strict=True)
        return replace(records, columns={feature.name: column for feature, column in stored})

    def _require_classes(self, name: str, records: NewRecords) -> None:
        """The dataset's label is an input of a model that has another label. No id is set aside for other values."""
        classes, column = frozenset(self.plan.schema.classes), records.columns[name]
        if unknown := [text for text in column.unique().to_pylist() if text not in classes]:
            row = column.to_pylist().index(unknown[0])
            raise bad_value(records.place(row), name, "expects one of the dataset's classes", unknown[0] or "")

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
        return replace(records[:0], columns=columns)
