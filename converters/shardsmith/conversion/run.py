"""One run, from a recipe to a published version: list, compare, plan, execute and commit."""

import contextlib
import os
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from shardsmith.conversion import disk_space, input_records, kept_records
from shardsmith.conversion import dry_run as previews
from shardsmith.conversion.commit import assemble, scaling, version
from shardsmith.conversion.commit.drift import Drift
from shardsmith.conversion.context import RunContext, explaining
from shardsmith.conversion.execution import rounds, widening
from shardsmith.conversion.execution.task_results import ResultStore
from shardsmith.conversion.groups import NeedsAllInputs
from shardsmith.conversion.planning import changes, planner, schema_from
from shardsmith.conversion.planning.function_check import SourceFunctions
from shardsmith.conversion.planning.listing import Listing, list_inputs
from shardsmith.conversion.provenance import Provenance
from shardsmith.conversion.published import PublishedVersion, stored_options
from shardsmith.conversion.results import TaskResult
from shardsmith.conversion.summary import Summary, layout_notes, summarize
from shardsmith.conversion.workers.cluster import DaskCluster
from shardsmith.conversion.workers.pool import WorkerPool
from shardsmith.filesystems.object_store import MAX_BYTES
from shardsmith.layouts.catalog import DEFAULT_LAYOUT, expect_encoding
from shardsmith.messages import wording
from shardsmith.options.errors import DatasetError, UsageError
from shardsmith.options.kinds import BUILT_IN
from shardsmith.options.notes import Doubt, Note, enforce, worded
from shardsmith.options.recipe import Recipe
from shardsmith.sources import kinds
from shardsmith.store import publish
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.staging import Staging
from shardsmith.system import user_modules
from shardsmith.system.gc_pause import room_for_columns, uncollected


@dataclass(frozen=True)
class _Outcome:
    version: PublishedVersion | None  # that is published afterwards
    results: Sequence[TaskResult]
    tasks: int
    tasks_run: int = 0
    run_notes: Sequence[Note] = ()
    drift: Drift | None = None
    would_run: list[str] = field(default_factory=list)


def run(recipe: Recipe, *, rebuild: bool = False, dry_run: bool = False) -> Summary:
    """Publishes the next version unless nothing has changed, and returns what was done."""
    started, folder, run_notes = time.perf_counter(), DatasetFolder(recipe.output), list[Note]()
    with explaining(folder), contextlib.ExitStack() as stack:
        publish.check_ownership(folder)
        if donor := schema_from.donor(recipe):
            recipe = schema_from.with_options(recipe, donor, run_notes)
        if not folder.filesystem.is_local and recipe.shard_size > MAX_BYTES:
            raise UsageError(f"--shard-size: an object store takes at most {wording.size(MAX_BYTES)}. Lower it.")
        scheduler = None if dry_run else recipe.scheduler
        root = stack.enter_context(tempfile.TemporaryDirectory()) if dry_run else folder.root
        functions = SourceFunctions(recipe)
        staging = Staging(root, is_spread=scheduler is not None, function_digests=functions.digests)
        if functions.functions:
            stack.enter_context(user_modules.tracking())  # a function may import modules as it runs
        with uncollected():
            kind = kinds.of(recipe, staging.scratch, [])
            listing = list_inputs(recipe, kind, is_update=folder.is_published())
        enforce(listing.notes, recipe.allow)
        cluster = stack.enter_context(DaskCluster.connect(scheduler, staging)) if scheduler else None
        if dry_run:
            os.mkdir(staging.path)
        else:
            stack.enter_context(publish.writing(folder, staging))
        if published := PublishedVersion.find(folder):
            published.check_options(recipe.data_options(), rebuild=rebuild, adds_columns=recipe.add_columns)
            recipe = recipe.model_copy(update={"layout": recipe.layout or published.manifest.layout})
            if rebuild:
                run_notes += _damaged_input_list(published, listing, recipe)
        has_old_records = not rebuild or recipe.on_missing == "keep"
        run_notes += functions.doubts([donor, published] if has_old_records else [donor])
        enforce(run_notes, recipe.allow)
        if recipe.workers != 1 and not (cluster or dry_run):
            expect_encoding(recipe.layout or DEFAULT_LAYOUT)
        workers = WorkerPool(
            staging,
            recipe.workers,
            recipe.stall_timeout,
            cluster,
            functions.functions,
            is_thread_safe=recipe.sources[0].kind in BUILT_IN and not functions.functions,
            has_data_in_memory=all(source.in_memory for source in recipe.sources),
        )
        digests = functions.to_record(published)
        context = RunContext(
            recipe, kind, workers, published, donor, rebuild, may_recount=rebuild, function_digests=digests
        )
        saved_results = Staging(folder.root, function_digests=functions.digests) if dry_run else staging
        done = _update(context, listing, saved_results, dry_run)
        # The manifest has the notes of its own listing, which may differ from those of this run's.
        notes = kind.notes if dry_run or not done.version else [*done.version.manifest.notes, *listing.notes[:20]]
    rejects = [f"Rejected {cause}" for cause in assemble.first_causes([] if dry_run else done.results, is_allowed=True)]
    if done.version and not dry_run:
        run_notes += layout_notes(folder, done.version.manifest, done.results)
    return summarize(
        recipe.output,
        (published, done.version),
        started,
        worded([*notes, *run_notes, *done.run_notes, *rejects]),
        tasks=done.tasks,
        tasks_run=done.tasks_run,
        drift=done.drift,
        would_run=done.would_run if dry_run else None,
        in_order=recipe.schema_from is not None,
    )


def _damaged_input_list(published: PublishedVersion, listing: Listing, recipe: Recipe) -> list[Note]:
    """Lets a rebuild go on without the list of the published inputs, which is harmless if none of them has changed."""
    try:
        _ = published.provenance
    except DatasetError:
        published.provenance = Provenance()
    else:
        return []
    cause = f"The list of the inputs of {published.folder.root} is damaged"
    if recipe.on_missing == "drop" or (listing.stamp and listing.stamp == published.manifest.stamp):
        return [f"{cause}, and was written again."]
    fix = "Restore it from a copy, or make sure that the sources are complete."
    return [Doubt("damaged-input-list", f"{cause}, so this run cannot tell whether any are gone or have shrunk.", fix)]


def _update(context: RunContext, listing: Listing, staging: Staging, dry_run: bool) -> _Outcome:
    """Looks at as few inputs as it can: at none, at those near the changes, or at all."""
    recipe, published = context.recipe, context.published
    provenance = published.provenance if published else Provenance()
    reusable = None if context.rebuild or (published and published.is_outdated) else published
    with contextlib.closing(ResultStore(staging, provenance.results if reusable else {})) as store:
        if published and reusable:
            keeps_scaling = scaling.is_current(published, context.donor, refit=recipe.refit)
            keeps_functions = context.function_digests == published.manifest.function_digests
            if keeps_scaling and keeps_functions and published.is_up_to_date(listing.stamp, recipe):
                return _unchanged(context, published, (), dry_run)
            is_same_recipe = published.manifest.recipe == stored_options(recipe.data_options())
            if is_same_recipe and listing.is_self_contained and not recipe.grow_vocab:
                with contextlib.suppress(NeedsAllInputs):
                    found = changes.compare(listing.table, provenance, is_ordered=context.kind.is_ordered)
                    return _convert(context, listing, found, store, dry_run)
        return _convert(context, listing, changes.everything(listing.table, provenance), store, dry_run)


def _convert(
    context: RunContext, listing: Listing, found: changes.Changes, store: ResultStore, dry_run: bool
) -> _Outcome:
    with uncollected():
        plan = planner.plan(context, listing, found)
    enforce([*context.kind.notes, *plan.run_notes], context.recipe.allow)  # before the work that a fix would undo
    if plan.inference is None:
        assert context.published
        outcome = _unchanged(context, context.published, plan.run_notes, dry_run)
        if plan.statuses.emptied and not dry_run:
            return replace(outcome, version=kept_records.publish_renamed(context, context.published, plan))
        return outcome
    inference = plan.inference
    rounds.require_same_sources(context, plan, inference)
    plan = rounds.with_starts(context, plan, inference)
    space = disk_space.notes(context, plan, inference, store)
    enforce(space, context.recipe.allow)
    if dry_run:
        lines, notes = previews.reasons(context, plan, inference, store)
        said = [*plan.run_notes, *notes, *space]
        return _Outcome(context.published, (), len(plan.groups), len(lines), said, would_run=lines)
    with room_for_columns(len(inference.schema.features)):  # which also undoes what tasks in threads have set
        done = rounds.execute(context, plan, inference, store)
        if with_kept := kept_records.replan(context, plan, done):
            done, plan = rounds.execute(context, with_kept, inference, store), with_kept
    store.wait()
    doubts = input_records.doubts(context, plan, done.results, done.settings.splitter.starts)
    if _allows_rejects(context.recipe, done.results):  # otherwise the commit names them, as the likelier cause
        enforce(doubts, context.recipe.allow)
    context.kind.skipped += plan.waiting_rows
    with uncollected():
        new, drift = version.commit(context, listing, plan, done)
    added = widening.notes(done.settings.plan, plan.policy.frozen) if plan.policy.frozen and not context.rebuild else []
    ran = sum(result.key in store.ran for result in done.results)
    return _Outcome(new, done.results, len(plan.groups), ran, [*plan.run_notes, *doubts, *added], drift)


def _allows_rejects(recipe: Recipe, results: Sequence[TaskResult]) -> bool:
    rejected = sum(sum(result.rejected) for result in results)
    return recipe.allows(rejected, rejected + sum(shard.records for result in results for shard in result.shards()))


def _unchanged(context: RunContext, published: PublishedVersion, run_notes: Sequence[Note], dry_run: bool) -> _Outcome:
    if not dry_run:
        version.keep_version(context, published)
    results = list(published.provenance.results.values())
    return _Outcome(published, results, len(results), run_notes=run_notes)
