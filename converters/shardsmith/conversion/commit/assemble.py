"""Combines the results of all tasks into the parts of a manifest, and refuses those that must not be published."""

import functools
import itertools
from collections.abc import Sequence

from shardsmith.conversion.commit import annotation_changes
from shardsmith.conversion.context import RunContext
from shardsmith.conversion.execution.rejects import SHOWN
from shardsmith.conversion.execution.rounds import Results
from shardsmith.conversion.execution.task import TaskSettings
from shardsmith.conversion.groups import PieceGroup
from shardsmith.conversion.planning.planner import TaskPlan
from shardsmith.conversion.planning.scanning import InputScan
from shardsmith.conversion.provenance import InputRow, TaskRecord, stored_path
from shardsmith.conversion.results import SplitOutput, TaskResult, merged_statistics
from shardsmith.features.base import Feature
from shardsmith.features.statistics import Statistics
from shardsmith.kernels import arrays, hashing
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Doubt, Note, doubts_in
from shardsmith.options.recipe import Recipe
from shardsmith.schema.inference import SchemaInference
from shardsmith.store import parquet
from shardsmith.store.manifest import CONTENTS, File, Split, StoredJoin
from shardsmith.store.staging import Staging
from shardsmith.transforms.plan import TransformPlan

_MAX_NOTES = 40
_NO_SCAN = InputScan(None, "")


def checked_splits(context: RunContext, plan: TaskPlan, done: Results) -> dict[str, Split]:
    """Returns the splits, unless one would be empty or there are too many rejects."""
    recipe, results, transforms = context.recipe, done.results, done.settings.plan
    pieces = itertools.chain(*(group.pieces for group in plan.groups), plan.pieces)
    bound = dict.fromkeys(piece.input.split for piece in pieces)
    names = list(recipe.destinations(*bound))
    order = ["train", *(context.published.manifest.splits if context.published and not context.rebuild else ()), *names]
    names.sort(key=order.index)
    found = splits(names, results, transforms.label, len(transforms.schema.classes))
    records = sum(split.records for split in found.values())
    _check_rejects(recipe, results, records)
    if not records:
        skipped, why = sum(sum(each.skipped) for each in results), context.kind.why_skipped()
        problem = "the input has no records, so nothing was published"
        if skipped and why:
            raise DataError(f"{problem}: {wording.count(skipped, 'row')} skipped. {why}")
        raise DataError(f"{problem}. Check the paths, the header and the encoding.")
    if empty := [name for name in names if name not in found]:
        key = done.settings.splitter.key.feature
        by = "distinct records" if key in (None, CONTENTS) else f"values of {wording.quote(key)}"
        why = f"There are too few {by} for its share. Raise the share, or try another --seed."
        if None not in bound or empty[0] not in (free := recipe.destinations(None)) or len(free) == 1:
            why = "Its files hold no records."
        elif (lags := done.settings.inference.rules.lags) and lags.split_key:
            why = f"All steps of a label must lie in one split, so give it at least {lags.horizon:,} rows of a series."
        elif start := done.settings.splitter.starts.get(empty[0]) if empty[0] in recipe.split_last else None:
            why = f"It begins at {start}, which cannot move back without --rebuild, and has no record from then on."
        elif recipe.split_last:
            why = f"All {by} lie within --split-last. Add earlier data, or shorten the period."
        elif recipe.split_values or recipe.split_from:
            why = f"Check the {by} against --split-values and --split-from."
        raise DataError(f"split {wording.quote(empty[0])} would be empty, so nothing was published. {why}")
    if context.published and not context.rebuild and transforms.label and transforms.label.is_annotation:
        annotation_changes.check(context.published.manifest, found, may_shrink=recipe.on_missing == "drop")
    return found


def splits(
    names: Sequence[str], results: Sequence[TaskResult], label: Feature | None, classes: int
) -> dict[str, Split]:
    """Returns those of the splits that have records."""
    outputs = {name: [each.outputs[name] for each in results if name in each.outputs] for name in names}
    return {name: split(own, label, classes) for name, own in outputs.items() if own}


def split(outputs: Sequence[SplitOutput], label: Feature | None, classes: int) -> Split:
    statistics = merged_statistics(outputs)
    if label and (label.has_classes or label.is_annotation):
        statistics[label.name] = statistics[label.name].merge(Statistics(classes=(0,) * classes))
    shards = tuple(shard for output in outputs for shard in output.shards)
    labelled = label is not None and statistics[label.name].present > 0
    records = sum(shard.records for shard in shards)
    return Split(records=records, labelled=labelled, shards=shards, statistics=statistics)


def task_record(plan: TaskPlan, settings: TaskSettings, group: PieceGroup, found: TaskResult) -> TaskRecord:
    """Returns a task as it is published: known by its inputs' contents, and under the current vocabularies."""
    if group.settled:
        return TaskRecord(found.key, found)
    if found.digests:
        pieces = (p if p.digest else p.replace(digest=found.digests.get(p.input.path, "")) for p in group.pieces)
        group = PieceGroup(tuple(pieces))
    key, rows = group.key(settings.basis), []
    for piece, identity in zip(group.pieces, group.identities, strict=True):
        path, scan = stored_path(piece.input.path), plan.scans.get(piece.input.path, _NO_SCAN)
        saved = None if piece.start else scan.saved
        variant = _variant(scan.variant, ascii(piece.variant()))
        rows.append(
            InputRow(path, *piece.input[1:], piece.start, piece.end, piece.digest, identity, key, saved, variant)
        )
    vocabularies = {name: now for name, (now, _) in settings.plan.lineages.items()}
    conditions = found.conditions.model_copy(update={"vocabularies": vocabularies})
    return TaskRecord(key, found.model_copy(update={"key": key, "digests": {}, "conditions": conditions}), rows)


@functools.lru_cache(1024)
def _variant(*parts: object) -> str:
    return hashing.digest(parts)[:16]


def feature_notes(plan: TransformPlan, parts: dict[str, Split]) -> list[Note]:
    """Points out features that have no values, or many unknown ones."""
    notes: list[Note] = [*plan.notes()]
    if unused := [f.name for f in plan.features if not any(s.statistics[f.name].present for s in parts.values())]:
        notes.append(f"No record has a value in {wording.listing(unused)}.")
    shares = {(name, key): part.statistics[name].unknown_rate for name in plan.counted for key, part in parts.items()}
    high = [
        f"{share:.0%} of {wording.quote(name)} in {split}" for (name, split), share in shares.items() if share > 0.2
    ]
    if high:
        more = f", and {len(high) - 4:,} more" if len(high) > 4 else ""
        notes.append(
            f"Many values are not in the vocabulary and are stored as unknown: {', '.join(high[:4])}{more}. A "
            "vocabulary is built from the train split and then frozen. To keep more values, use --grow-vocab, or relax "
            "--min-count or the limit on its size."
        )
    return notes


def vocabularies(plan: TransformPlan, staging: Staging) -> dict[str, File]:
    listed, label = dict(plan.schema.names), plan.label
    if label and plan.schema.classes:  # also where a function has made numbers of them, so that they stay frozen
        listed[label.name] = plan.schema.classes
    values = {name: arrays.from_strings(listed[name]) for name in listed} | plan.tokens
    files = {name: staging.add("vocab", parquet.to_bytes({"value": values[name]})) for name in values}
    return files | {feature: plan.vocabularies[name].file for feature, name in plan.counted.items()}


def joins(inference: SchemaInference, staging: Staging) -> tuple[StoredJoin, ...] | None:
    """Stages the side tables, so that a preprocessor can join new rows without the original files."""
    sides = inference.rules.side_tables()
    return tuple(join.model_copy(update={"file": staging.add("inputs", data)}) for join, data in sides) or None


def limited_notes(notes: Sequence[str]) -> tuple[str, ...]:
    """Returns the distinct notes. If there are too many, those in the middle are left out."""
    distinct = list(dict.fromkeys(notes))
    if len(distinct) > _MAX_NOTES:  # those about the columns come last, and matter most
        distinct[_MAX_NOTES // 2 : -_MAX_NOTES // 2] = [f"({len(distinct) - _MAX_NOTES:,} more notes are left out.)"]
    return tuple(distinct)


def limited_doubts(notes: Sequence[Note]) -> tuple[Doubt, ...]:
    """Returns one doubt for each check."""
    return tuple({doubt.check: doubt for doubt in reversed(doubts_in(notes))}.values())


def first_causes(results: Sequence[TaskResult], *, is_allowed: bool = False) -> list[str]:
    """Returns the messages of the first few rejects."""
    return [reject.message(is_allowed=is_allowed) for found in results for reject in found.first_rejects][:SHOWN]


def _check_rejects(recipe: Recipe, results: Sequence[TaskResult], records: int) -> None:
    rejected = sum(sum(found.rejected) for found in results)
    if rejected and not (records and recipe.allows(rejected, records + rejected)):
        allowed = f"--max-bad allows {recipe.max_bad}" if records or not recipe.max_bad else "none is left"
        were = "was" if rejected == 1 else "were"
        summary = f"{rejected:,} of {wording.count(records + rejected, 'record')} {were} rejected and {allowed}"
        raise DataError("\n".join([f"{summary}, so nothing was published.", *first_causes(results)]))
