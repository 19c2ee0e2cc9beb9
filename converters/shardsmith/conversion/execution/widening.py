"""`--add-columns`: carries published results over to a schema that has gained columns, without touching a shard."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardsmith.conversion.results import SplitOutput, TaskResult
from shardsmith.features.base import Feature
from shardsmith.features.statistics import Statistics
from shardsmith.messages import wording
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.schema.summary import Report
from shardsmith.store.schema import Schema
from shardsmith.transforms.counting import UNKNOWN
from shardsmith.transforms.plan import TransformPlan


@dataclass(frozen=True)
class SchemaWidening:
    """A schema that differs from the published one only by new columns, which the published records do not have."""

    plan: TransformPlan
    published: Schema
    added: tuple[str, ...]

    @classmethod
    def of(cls, plan: TransformPlan, policy: SchemaPolicy) -> "SchemaWidening | None":
        old, new = policy.frozen, plan.schema
        if old is None or policy.is_open or not (added := _added(old, new)) or _why_convert_again(plan, added):
            return None
        # A new column may be the first to show how numbers or dates are written, but must not change that.
        is_compatible = all(mark in (None, getattr(new.spelling, name)) for name, mark in old.spelling)
        kept = tuple(feature for feature in new.features if feature.name not in added)
        narrowed = new.model_copy(update={"features": kept, "spelling": old.spelling})
        return cls(plan, old, added) if is_compatible and narrowed.form() == old.form() else None

    def covers(self, result: TaskResult) -> bool:
        """Whether converting the result's inputs again would only add missing values to its records."""
        return all(map(self._is_unaffected, result.conditions.reports))

    def _is_unaffected(self, report: Report) -> bool:
        counts = {name: tally.get("counts", {}) for name, tally in report.get("columns", {}).items()}
        if any(counts.get(name, {}).get(shape) for name in self.added for shape in ("single", "list", "tensors")):
            return False  # those rows were rejected
        if self.plan.schema.spelling.decimal != "," or self.published.spelling.decimal == ",":
            return True
        numbers = (counts.get(feature.name, {}) for feature in self.published.features if feature.element.is_number)
        return not any(own.get(mark) for own in numbers for mark in ("either_mark", "other_mark", "grouped"))

    def apply(self, result: TaskResult, key: str, basis: str) -> TaskResult:
        """Returns the result as that of the task with this key, in which the new features are always missing."""
        features = [feature for feature in self.plan.features if feature.name in self.added]
        lineages = {name: now for name, (now, _) in self.plan.lineages.items() if name in self.added}
        changes = {"basis": basis, "vocabularies": result.conditions.vocabularies | lineages}
        outputs = {name: self._output(output, features) for name, output in result.outputs.items()}
        return result.model_copy(
            update={"key": key, "conditions": result.conditions.model_copy(update=changes), "outputs": outputs}
        )

    def _output(self, output: SplitOutput, features: Sequence[Feature]) -> SplitOutput:
        shards = tuple(
            each.model_copy(update={"absent": (*(each.absent or ()), *self.added)}) for each in output.shards
        )
        missing = {f.name: _all_missing(f, sum(output.records), f.name in self.plan.counted) for f in features}
        return SplitOutput(shards=shards, statistics={**output.statistics, **missing}, records=output.records)


def _all_missing(feature: Feature, records: int, is_counted: bool) -> Statistics:
    """Returns the statistics of a feature that none of so many records has."""
    gatherer = feature.gatherer(UNKNOWN if is_counted else None)
    gatherer.add(pa.nulls(1, feature.stored_type), np.zeros(1, np.bool_), 1)
    return gatherer.result().model_copy(update={"missing": records})


def notes(plan: TransformPlan, published: Schema) -> list[str]:
    """Tells which columns a run without `--rebuild` has added, and what became of the earlier records."""
    if not (added := _added(published, plan.schema)):
        return []
    columns = f"the {'columns' if len(added) > 1 else 'column'} {wording.listing(added)}"
    reason = _why_convert_again(plan, added)
    again = f" All inputs were converted again, because {reason}." if reason else ""
    return [f"Added {columns}. Records from files that lack a column have a missing value in it.{again}"]


def _added(old: Schema, new: Schema) -> tuple[str, ...]:
    known = {feature.name for feature in old.features}
    return tuple(feature.name for feature in new.features if feature.name not in known)


def _why_convert_again(plan: TransformPlan, added: Sequence[str]) -> str | None:
    """Returns why a record without the new columns would not be stored as it was before."""
    if {name for join in plan.schema.joins for name in join.columns}.intersection(added):
        return "a side table has changed"
    if plan.steps.function:
        return "the function may use the new columns"
    if tokenized := [name for name in added if name in plan.steps.tokenized]:
        return f"{wording.listing(tokenized)} is tokenized"
    if long := [name for name in added if (feature := plan.schema.feature(name)) and feature.can_be_long]:
        return f"the index of each shard must have the lengths of {wording.listing(long)}"
    return None
