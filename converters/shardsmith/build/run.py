"""One run, from a recipe to a published version."""

import contextlib
import errno
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from shardsmith.build import assemble
from shardsmith.build.ledger import Ledger
from shardsmith.build.planning import Planner
from shardsmith.build.previous import Published
from shardsmith.build.result import Result
from shardsmith.build.rounds import Rounds
from shardsmith.build.task import Group
from shardsmith.build.workers import Workers
from shardsmith.sources.base import Survey
from shardsmith.sources.files import shown
from shardsmith.spec.errors import Error
from shardsmith.spec.recipe import Recipe
from shardsmith.store import publish
from shardsmith.store.folder import MANIFEST, Folder
from shardsmith.store.manifest import Manifest
from shardsmith.store.staging import Staging
from shardsmith.transforms import plan as plans


@dataclass(frozen=True)
class Summary:
    """What a conversion did."""

    path: Path
    version: int
    published: bool  # False where nothing had changed
    records: dict[str, int]
    rejected: int
    skipped: int
    tasks_run: int
    tasks_reused: int
    seconds: float
    notes: tuple[str, ...]


@contextlib.contextmanager
def explaining(folder: Folder) -> Iterator[None]:
    """Gives the system's errors a place and a way out."""
    try:
        yield
    except OSError as error:
        place = shown(str(error.filename or folder.root))
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        way_out = "Make room" if is_full else "Mend that"
        raise Error(f"{place}: {error.strerror or error}. {way_out} and run again; finished tasks are kept.") from error
    finally:
        plans.forget()


def run(recipe: Recipe, *, rebuild: bool = False) -> tuple[Summary, Manifest]:
    started, folder = time.perf_counter(), Folder(recipe.output)
    with explaining(folder):
        publish.check_ownership(folder)
        planner = Planner(recipe, Staging(folder.root).scratch, is_update=os.path.lexists(folder.root / MANIFEST))
        with publish.writing(folder) as staging:
            published = Published.find(folder)
            if planned := planner.plan(published, rebuild=rebuild):
                manifest, results, ran = _build(planner, published, staging, *planned)
            else:
                assert published is not None
                manifest, results, ran = published.manifest, list(published.results.values()), 0
            is_new = not published or manifest is not published.manifest
            publish.publish(folder, staging, manifest, is_new=is_new)
    causes = (f"Rejected {cause}" for cause in assemble.first_causes(results))
    summary = Summary(
        path=folder.root,
        version=manifest.version,
        published=is_new,
        records={name: split.records for name, split in manifest.splits.items()},
        rejected=manifest.rejected,
        skipped=manifest.skipped,
        tasks_run=ran,
        tasks_reused=len(results) - ran,
        seconds=time.perf_counter() - started,
        notes=(*manifest.notes, *planner.remarks, *causes),
    )
    return summary, manifest


def _build(
    planner: Planner, published: Published | None, staging: Staging, groups: Sequence[Group], survey: Survey
) -> tuple[Manifest, list[Result], int]:
    recipe = planner.recipe
    with Ledger(staging, published.results if published and not planner.freedom.rebuild else {}) as ledger:
        rounds = Rounds(planner, published, ledger, Workers(staging, recipe.workers, recipe.stall_timeout))
        tasks, results = rounds.settle(groups, survey)
    ran, setup = sum(result.key in rounds.ran for result in results), tasks[0].setup
    # Where every record is a reject, no column was seen, and the rejects tell the cause.
    has_records = any(result.outputs for result in results) or not any(any(result.rejected) for result in results)
    planner.notes += setup.survey.conclude(recipe, planner.pieces, has_records)
    splits = assemble.checked_splits(recipe, setup.plan, groups, results)
    done = [assemble.sealed(task, result) for task, result in zip(tasks, results, strict=True)]
    if published and not published.changes(recipe.data_options()):
        old = published.manifest
        is_same = [result.key for _, result in done] == list(published.results) and splits == old.splits
        is_same = is_same and (old.features, old.vocabularies) == (
            setup.plan.features,
            assemble.vocabularies(setup.plan, staging),
        )
        if is_same and published.rows and all(map(staging.find, old.files())):
            return old, results, ran
    version = published.manifest.version + 1 if published else 1
    return assemble.manifest(planner, setup.plan, splits, done, version, staging), results, ran
