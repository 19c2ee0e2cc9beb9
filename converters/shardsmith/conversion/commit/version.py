"""The last stage: publishes the results of a run as a new version, unless nothing has changed."""

from collections.abc import Sequence
from typing import Any

from shardsmith.conversion.commit import assemble, drift, row_origins, scaling, split_checks
from shardsmith.conversion.context import RunContext
from shardsmith.conversion.execution import key_choice
from shardsmith.conversion.execution.rounds import Results, renumbers
from shardsmith.conversion.groups import REVISION
from shardsmith.conversion.planning.listing import Listing
from shardsmith.conversion.planning.planner import TaskPlan
from shardsmith.conversion.provenance import Provenance, TaskRecord
from shardsmith.conversion.published import PublishedVersion, stored_options
from shardsmith.conversion.results import TaskResult
from shardsmith.options.notes import enforce, worded
from shardsmith.schema.class_checks import class_notes
from shardsmith.store import publish
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import LargeFile, Manifest
from shardsmith.store.staging import Staging


def publish_version(
    staging: Staging, published: PublishedVersion | None, tasks: Sequence[TaskRecord], /, **fields: Any
) -> PublishedVersion:
    """Publishes the next version. `fields` are those of its manifest that do not follow from the tasks."""
    folder, results = DatasetFolder(staging.root), [task.result for task in tasks if task.result]
    files = (published.provenance if published else Provenance()).write(tasks, staging)
    fields |= {
        "version": 1,  # until the commit gives it its number
        "restored_version": None,
        "rejected": sum(sum(result.rejected) for result in results),
        "rejects": tuple(file for result in results for file in result.rejects),
        "history_logs": _history_logs(results),
        "notes": assemble.limited_notes(worded(fields["notes"])),
    }
    manifest = Manifest(**fields | dict(files))
    return PublishedVersion(folder, publish.commit(folder, staging, manifest))


def _history_logs(results: Sequence[TaskResult]) -> tuple[LargeFile, ...] | None:
    return tuple(dict.fromkeys(log.file for result in results for log in result.logs)) or None


def keep_version(context: RunContext, published: PublishedVersion) -> None:
    """Ends a run that has nothing new, unless a check asks for new records."""
    old = published.manifest
    unchanged = drift.compare(published, old.features, (), old.splits, list(published.provenance.results.values()))
    drift.check(unchanged, context.recipe.checks)
    publish.refresh(published.folder, context.workers.staging, old)


def commit(
    context: RunContext, listing: Listing, plan: TaskPlan, done: Results
) -> tuple[PublishedVersion, drift.Drift | None]:
    """Returns the version that is published afterwards, and how it differs from the one before."""
    recipe, published, staging = context.recipe, context.published, context.workers.staging
    transforms, schema = done.settings.plan, done.settings.plan.schema
    vocabularies = assemble.vocabularies(transforms, staging)
    if published and context.may_recount:
        chosen = transforms.counted if renumbers(context) else ()
        published.check_ids({name: file for name, file in vocabularies.items() if name not in chosen})
    splits = assemble.checked_splits(context, plan, done)
    tasks = [assemble.task_record(plan, done.settings, *pair) for pair in zip(plan.groups, done.results, strict=True)]
    results = [task.result for task in tasks if task.result]
    notes = [*context.kind.notes, *done.notes, *assemble.feature_notes(transforms, splits)]
    key = key_choice.with_id_limits(done.settings.splitter.key, transforms, has_new_ids=renumbers(context))
    notes += split_checks.doubts(context, key, done.settings.inference.rules.split_key, splits, tasks)
    notes += class_notes(recipe, schema, splits)
    enforce(notes, recipe.allow)
    compared = None
    if published or recipe.checks.model_dump(exclude_none=True):
        compared = drift.compare(published, transforms.features, schema.classes, splits, results)
        drift.check(compared, recipe.checks)
    contents: dict[str, Any] = {"features": transforms.features, "vocabularies": vocabularies, "splits": splits}
    contents["split_starts"] = done.settings.splitter.starts if recipe.split_last else None
    contents["history_logs"] = _history_logs(results)
    contents["joins"] = assemble.joins(done.settings.inference, staging)
    if published and not plan.must_publish and _is_same(context, published, tasks, contents):
        publish.refresh(published.folder, staging, published.manifest)
        return published, None
    new = publish_version(
        staging,
        published,
        tasks,
        **contents,
        recipe=stored_options(recipe.data_options()),
        frozen_scaling=scaling.frozen(
            None if recipe.refit else published,
            transforms.features,
            splits,
            staging,
            scaling.inherited(context.donor, published),
        ),
        source_features=None if transforms.features == schema.features else schema.features,
        counted=tuple(transforms.counted),
        tokenizer=transforms.tokenizer and transforms.tokenizer.file,
        optional_columns=schema.optional or None,
        split_key=key,
        arrivals=row_origins.of_conversion(context, listing, plan, done, tasks),
        is_derived=_is_derived(context),
        function_digests=context.function_digests,
        has_old_rules=plan.policy.has_old_rules,
        spelling=schema.spelling,
        id_spellings=schema.id_spellings,
        skipped=context.kind.skipped + sum(sum(result.skipped) for result in results),
        notes=notes,
        doubts=assemble.limited_doubts(notes),
        revision=REVISION,
        stamp=None if plan.is_provisional else listing.stamp,
    )
    return new, compared if published else None


def _is_derived(context: RunContext) -> bool:
    published, donor = context.published, context.donor
    if published and published.manifest.is_derived:
        return True
    return donor is not None and (published is None or donor.folder.root != published.folder.root)


def _is_same(
    context: RunContext, published: PublishedVersion, tasks: Sequence[TaskRecord], contents: dict[str, Any]
) -> bool:
    """Whether a new version would differ only in the modification times of some inputs."""
    old, folder = published.manifest, published.folder
    return (
        [task.key for task in tasks] == list(published.provenance.results)
        and all(getattr(old, name) == value for name, value in contents.items())
        # A rejects file that was written again has another name if the wording of a reason has changed.
        and old.rejects == tuple(file for task in tasks if task.result for file in task.result.rejects)
        and not published.changes(context.recipe.data_options())
        and scaling.is_current(published, context.donor, refit=context.recipe.refit)
        and all(folder.filesystem.map(context.workers.staging.find, old.files()))
    )
