"""Adds the results of all tasks up to a manifest, unless they must not be published."""

import functools
from collections.abc import Sequence

from shardsmith.build import ledger, previous
from shardsmith.build.rejects import SHOWN
from shardsmith.build.task import Result, Task
from shardsmith.records import arrays
from shardsmith.spec import wording
from shardsmith.spec.errors import DataError
from shardsmith.spec.recipe import Recipe
from shardsmith.store import parquet
from shardsmith.store.manifest import Manifest, Split
from shardsmith.store.staging import Staging
from shardsmith.store.statistics import Statistics


def manifest(
    recipe: Recipe, tasks: Sequence[Task], results: list[Result], notes: list[str], version: int, staging: Staging
) -> Manifest:
    schema, rules = tasks[0].survey.schema, tasks[0].survey.rules
    pieces = [piece for task in tasks for piece in task.pieces]
    names = [] if all(piece.input.split for piece in pieces) else list(recipe.split)
    names += [piece.input.split for piece in pieces if piece.input.split]
    splits = {name: _split(name, results, rules.label) for name in dict.fromkeys(names)}
    records = sum(split.records for split in splits.values() if split)
    _check_rejects(recipe, results, records)
    if not records:
        raise DataError(
            "the input has no records, so nothing was published. Check the paths, the header and the encoding."
        )
    if empty := [name for name, split in splits.items() if split is None]:
        by = f"values of {wording.quote(recipe.split_by)}" if recipe.split_by else "distinct records"
        why = f"There are too few {by} for its share: raise that, or try another --seed."
        raise DataError(
            f"split {wording.quote(empty[0])} would be empty, so nothing was published. "
            + (why if empty[0] in recipe.split and len(recipe.split) > 1 else "Its files hold no records.")
        )

    whole = {name: split for name, split in splits.items() if split}
    if unused := [f.name for f in schema.features if not any(s.statistics[f.name].present for s in whole.values())]:
        notes = [*notes, f"No record has a value in {wording.listing(unused)}."]
    vocabularies = {}
    if schema.label and schema.label.type == "class":
        classes = parquet.to_bytes({"value": arrays.from_strings(schema.classes)})
        vocabularies[schema.label.name] = staging.add("vocab", classes)
    keys = [task.key for task in tasks for _ in task.pieces]
    return Manifest(
        version=version,
        recipe=previous.recipe(recipe.data_options()),
        features=schema.features,
        vocabularies=vocabularies,
        spelling=schema.spelling,
        splits=whole,
        rejected=sum(result.rejected for result in results),
        rejects=tuple(file for result in results for file in result.rejects),
        skipped=sum(result.skipped for result in results),
        notes=_few(notes),
        inputs=staging.add("inputs", previous.fingerprints(pieces, keys)),
        tasks=staging.add("inputs", ledger.to_json(results), "json"),
    )


def _few(notes: list[str], most: int = 40) -> tuple[str, ...]:
    distinct = list(dict.fromkeys(notes))
    if len(distinct) > most:  # those about the columns come last, and matter most
        distinct[most // 2 : -most // 2] = [f"({len(distinct) - most:,} more notes are left out.)"]
    return tuple(distinct)


def _split(name: str, results: list[Result], label: str | None) -> Split | None:
    outputs = [result.outputs[name] for result in results if name in result.outputs]
    if not outputs:
        return None
    statistics = {
        feature: functools.reduce(Statistics.merge, (output.statistics[feature] for output in outputs))
        for feature in outputs[0].statistics
    }
    shards = tuple(shard for output in outputs for shard in output.shards)
    labelled = label is not None and statistics[label].present > 0
    return Split(
        records=sum(shard.records for shard in shards), labelled=labelled, shards=shards, statistics=statistics
    )


def first_causes(results: Sequence[Result]) -> list[str]:
    return [reject.message() for result in results for reject in result.first_rejects][:SHOWN]


def _check_rejects(recipe: Recipe, results: list[Result], records: int) -> None:
    rejected = sum(result.rejected for result in results)
    if rejected and not (records and recipe.allows(rejected, records + rejected)):
        allowed = f"--max-bad allows {recipe.max_bad}" if records or not recipe.max_bad else "none is left"
        were = "was" if rejected == 1 else "were"
        summary = f"{rejected:,} of {wording.count(records + rejected, 'record')} {were} rejected and {allowed}"
        raise DataError("\n".join([f"{summary}, so nothing was published.", *first_causes(results)]))
