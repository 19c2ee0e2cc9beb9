"""The fourth stage: runs the tasks whose results are missing, and repeats them if the guessed schema was wrong."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from shardsmith import filesystems
from shardsmith.conversion.context import RunContext
from shardsmith.conversion.execution import key_choice, moving_split, vocabularies
from shardsmith.conversion.execution.saved_batches import SavedBatches
from shardsmith.conversion.execution.shards import ShardOptions
from shardsmith.conversion.execution.task import LogJob, Task, TaskSettings
from shardsmith.conversion.execution.task_results import ResultStore
from shardsmith.conversion.groups import KeptPiece, NeedsAllInputs
from shardsmith.conversion.planning import missing_inputs
from shardsmith.conversion.planning.planner import TaskPlan
from shardsmith.conversion.provenance import stored_path
from shardsmith.conversion.published import stored_options
from shardsmith.conversion.results import StoredLog, TaskResult
from shardsmith.layouts.catalog import DEFAULT_LAYOUT, LAYOUTS
from shardsmith.messages import wording
from shardsmith.options.errors import DataError, UsageError
from shardsmith.options.notes import Note, enforce
from shardsmith.schema.inference import SchemaInference
from shardsmith.schema.summary import Report
from shardsmith.store.manifest import CONTENTS, SOURCE
from shardsmith.store.source_names import UNSTORED_SOURCE, SourceNames
from shardsmith.system import resources
from shardsmith.transforms import tokenizer_files
from shardsmith.transforms.plan import TransformPlan
from shardsmith.transforms.split import Splitter

_MAX_ROUNDS = 8
_LAST_TASKS = 8  # of a run, which would leave cores idle if each tokenized on one
_NO_RESULTS: Mapping[str, TaskResult] = {}
_CUT_OPTIONS = {"min_count", "top_k", "vocab_size"}


@dataclass(frozen=True)
class Results:
    """The result of every task, all under one schema."""

    settings: TaskSettings
    results: Sequence[TaskResult]  # in the order of the plan's groups
    notes: Sequence[Note]  # about the schema and the starts of splits


def with_starts(context: RunContext, plan: TaskPlan, inference: SchemaInference) -> TaskPlan:
    """Returns the plan with a first guess at the starts of `--split-last`. It refuses starts that move back."""
    if not context.recipe.time_splits:
        return plan
    settings = _settings(context, plan, inference)
    moving_split.require_forward(context, settings.splitter)
    return moving_split.guess(context, plan, settings) if settings.splitter.periods else plan


def require_same_sources(context: RunContext, plan: TaskPlan, inference: SchemaInference) -> None:
    """Refuses source paths that would give a published input another name, if its name decides its split."""
    if context.recipe.split_by != SOURCE or not context.published or context.rebuild:
        return
    if names := _settings(context, plan, inference).source_names:
        earlier = SourceNames(context.published.manifest.recipe)
        for path in (stored_path(piece.input.path) for piece in plan.pieces):
            if path in plan.known and earlier.of(path) != names.of(path):
                raise UsageError(
                    f"--split-by source: these paths would rename {wording.quote(earlier.of(path))} to "
                    f"{wording.quote(names.of(path))}, which can change its split. Give the same folders as before, "
                    "or use --rebuild and train again."
                )


def execute(context: RunContext, plan: TaskPlan, inference: SchemaInference, store: ResultStore) -> Results:
    """`inference` is the plan's first guess at the schema."""
    title, finished = "Converting", dict[str, TaskResult]()
    for _ in range(_MAX_ROUNDS):
        used, saved = count(context, plan, inference, finished)
        every = [replace(task, saved=saved.get(place)) for place, task in enumerate(tasks(plan, used))]
        results = _run(context, every, store, title)
        finished = {result.key: result for result in results if not result.refuted}
        inference = used.inference.revise([report for result in results for report in result.conditions.reports])
        settings, start_notes = _settings(context, plan, inference), list[Note]()
        if settings.splitter.periods:
            is_complete = not any(result.refuted for result in results)
            if is_complete:
                starts, start_notes = moving_split.settle(context, settings, moving_split.clusters_of(results))
                enforce(start_notes, context.recipe.allow)
                plan = replace(plan, starts=starts)
            elif settings.splitter.key_type != used.splitter.key_type:
                plan = replace(plan, starts=context.recipe.split_from)
            settings = _settings(context, plan, inference)
        transforms = replace(settings.plan, vocabularies=used.plan.vocabularies, tokenizer=used.plan.tokenizer)
        settings = replace(settings, plan=transforms, logs=[each.logs for each in results] if used.logs else ())
        if settings.plan.counted == used.plan.counted and all(
            task.key == result.key and not task.validation_error(result)
            for task, result in zip(tasks(plan, settings), results, strict=True)
        ):
            # Where every record is a reject, no column was seen, and the rejects tell the cause.
            has_records = any(each.outputs for each in results) or not any(any(each.rejected) for each in results)
            notes = inference.conclude(context.recipe, plan.pieces, has_records)
            if has_records:
                _check_options(settings)
            return Results(settings, results, [*notes, *start_notes])
        title = "Converting with corrected types" if settings.basis != used.basis else "Converting again"
    raise _types_not_inferred()


def _types_not_inferred() -> DataError:
    return DataError(
        "the columns' types could not be inferred. Set them with --type, and --decimal for the decimal mark."
    )


def _run(context: RunContext, every: Sequence[Task], store: ResultStore, title: str) -> list[TaskResult]:
    results = store.find(every)
    if places := [i for i, result in enumerate(results) if result is None]:
        context.kind.prepare()
        jobs = [every[i] for i in places]
        if context.kind.can_read_ahead:
            for i in context.workers.with_spare_core(jobs):
                jobs[i] = replace(jobs[i], reads_ahead=True)
        if not context.workers.cluster and (context.workers.count or math.inf) >= resources.cpu_count():
            jobs[-_LAST_TASKS:] = map(_tokenizing_on_all_cores, jobs[-_LAST_TASKS:])
        with contextlib.closing(context.workers.run(jobs, title)) as finished:
            for i, result in finished:
                store.keep(result)
                results[places[i]] = result
    return [result for result in results if result]


def _tokenizing_on_all_cores(task: Task) -> Task:
    plan = task.settings.plan
    if not plan.tokenizer:
        return task
    plan = replace(plan, tokenizer=replace(plan.tokenizer, uses_all_cores=True))
    return replace(task, settings=replace(task.settings, plan=plan))


def tasks(plan: TaskPlan, settings: TaskSettings) -> list[Task]:
    pieces = (piece for group in plan.groups for piece in group.pieces if isinstance(piece, KeptPiece))
    for piece in {piece.result.key: piece for piece in pieces}.values():
        if not settings.fits(piece):
            raise missing_inputs.cannot_keep(piece)
    return [Task(group, settings, place) for place, group in enumerate(plan.groups)]


def _settings(context: RunContext, plan: TaskPlan, inference: SchemaInference) -> TaskSettings:
    """Returns settings that have no vocabularies yet."""
    recipe = context.recipe
    transforms = TransformPlan.of(recipe, inference.schema, plan.policy.frozen)
    key = key_choice.choose(context, transforms, inference.rules.split_key)
    by = next((each for each in (*transforms.steps.features, UNSTORED_SOURCE) if each.name == key.feature), None)
    key_type = by.as_read.stored_type if by else None
    return TaskSettings(
        inference,
        transforms,
        Splitter(recipe.split, key, recipe.seed, recipe.split_values, plan.starts, recipe.split_last, key_type),
        recipe.destinations,
        ShardOptions(recipe.shard_size, recipe.compression, recipe.layout or DEFAULT_LAYOUT),
        SourceNames(stored_options(recipe.data_options())) if by is UNSTORED_SOURCE else None,
    )


def _check_options(settings: TaskSettings) -> None:
    """Refuses options that do not fit the schema."""
    LAYOUTS[settings.shard_options.layout].check_features(settings.plan.steps.features)
    known = [feature.name for feature in settings.plan.steps.features if not feature.can_be_long]
    if (by := settings.splitter.key.feature) is not None and by not in (CONTENTS, SOURCE, *known):
        raise UsageError(f"--split-by: there is no feature {wording.quote(by)}. {wording.choices(by, known)}")
    if settings.plan.steps.problem:
        raise UsageError(settings.plan.steps.problem)


def renumbers(context: RunContext) -> bool:
    """Whether the user has changed the limits of the vocabularies, which is the only way to ask for new ids."""
    return bool(context.published and _CUT_OPTIONS & context.published.changes(context.recipe.data_options()).keys())


def known_settings(
    context: RunContext, plan: TaskPlan, inference: SchemaInference, finished: Mapping[str, TaskResult] = _NO_RESULTS
) -> tuple[TaskSettings, set[str]]:
    """Returns settings with the known vocabularies and logs, and the names of the vocabularies that must be counted."""
    settings = _settings(context, plan, inference)
    if all(piece.declares_features for piece in plan.pieces):  # otherwise a later record may bring the missing one
        _check_options(settings)
    if context.donor and not context.published:
        known = vocabularies.copied(vocabularies.from_published(settings.plan, context.donor), context.workers.staging)
    else:
        published = None if renumbers(context) else context.published
        known = vocabularies.from_published(settings.plan, published, may_recount=context.may_recount)
    names = {name for name in settings.plan.counted.values() if context.recipe.grow_vocab or name not in known}
    if context.rebuild:
        names |= vocabularies.newly_shared(settings.plan, context.published)
    if names and any(group.settled for group in plan.groups):
        raise NeedsAllInputs
    tokenizer = tokenizer_files.choose(
        context.recipe.transform("tokenizer"),
        context.workers.staging,
        context.published,
        context.donor,
        rebuild=context.rebuild,
        may_restore=context.may_recount,
    )
    settings = replace(settings, plan=replace(settings.plan, vocabularies=known, tokenizer=tokenizer))
    return replace(settings, logs=_known_logs(context, plan, settings, finished)), names


def _known_logs(
    context: RunContext, plan: TaskPlan, settings: TaskSettings, finished: Mapping[str, TaskResult]
) -> list[Sequence[StoredLog] | None]:
    """Returns the logs of each task that is published, or was `finished` in an earlier round."""
    if not settings.inference.rules.lags:
        return []
    if not settings.plan.vocabularies.keys() >= set(settings.plan.counted.values()):  # which a task's key needs
        return [None] * len(plan.groups)
    results = {
        **(context.published.provenance.results if context.published and not context.rebuild else {}),
        **finished,
    }
    found = (results.get(group.key(settings.basis)) for group in plan.groups)
    return [each.logs if each and each.conditions.history else None for each in found]


def _with_all_logs(context: RunContext, plan: TaskPlan, settings: TaskSettings) -> tuple[TaskSettings, list[Report]]:
    """Writes the logs that later tasks need and nobody has. Also returns the reports that refute the schema."""
    staging, logs = context.workers.staging, list(settings.logs)

    def is_lost(log: StoredLog) -> bool:
        path = staging.find(log.file)
        return path is None or (context.may_recount and filesystems.hash_of(path) != log.file.hash)

    places = [i for i, own in enumerate(logs[:-1]) if own is None or any(map(is_lost, own))]
    if not places:
        return settings, []
    if any(plan.groups[i].settled for i in places):
        raise NeedsAllInputs
    context.kind.prepare()
    done = context.workers.map([LogJob(Task(plan.groups[i], settings, i)) for i in places], "Reading the series")
    for place, (written, _) in zip(places, done, strict=True):
        logs[place] = written
    return replace(settings, logs=logs), [report for _, report in done if report is not None]


def count(
    context: RunContext, plan: TaskPlan, inference: SchemaInference, finished: Mapping[str, TaskResult] = _NO_RESULTS
) -> tuple[TaskSettings, dict[int, SavedBatches | None]]:
    """Counts the vocabularies that are new or may grow. Returns settings with all, and the batches saved by group."""
    bound = {piece.input.split for group in plan.groups for piece in group.pieces}
    has_train = vocabularies.TRAIN in context.recipe.destinations(*bound)
    for _ in range(_MAX_ROUNDS):
        settings, names = known_settings(context, plan, inference, finished)
        settings, refuting = _with_all_logs(context, plan, settings)
        if refuting:
            inference = inference.revise(refuting, is_all=False)
            continue
        if not names:
            return settings, {}
        if not has_train and not names <= settings.plan.vocabularies.keys():
            raise UsageError(
                f"vocabularies are counted on the split {vocabularies.TRAIN}, and there is none. "
                "Add that split, or take the vocabularies from another dataset with --schema-from."
            )
        context.kind.prepare()
        jobs = vocabularies.counts(plan.groups, settings, names)
        if context.published and not context.rebuild and names <= settings.plan.vocabularies.keys():
            results = context.published.provenance.results
            jobs = {
                i: job for i, job in jobs.items() if job.may_add_words(results.get(plan.groups[i].key(settings.basis)))
            }
        counted = context.workers.map(list(jobs.values()), "Counting")
        if not any(result.refuted for result in counted):
            transforms = vocabularies.cut(settings.plan, names, counted, context.workers.staging)
            saved = {place: result.saved for place, result in zip(jobs, counted, strict=True)}
            return replace(settings, plan=transforms), saved
        inference = inference.revise([result.report for result in counted], is_all=False)
    raise _types_not_inferred()
