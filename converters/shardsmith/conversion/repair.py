"""Writes damaged files again, with the bytes that they had. No new version is made."""

import glob
import os
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from shardsmith import filesystems
from shardsmith.conversion.commit import assemble
from shardsmith.conversion.context import RunContext, explaining
from shardsmith.conversion.execution import rounds
from shardsmith.conversion.planning import planner
from shardsmith.conversion.planning.changes import Changes, positions
from shardsmith.conversion.planning.grouping import by_name, piece_name
from shardsmith.conversion.planning.growing import WAITING
from shardsmith.conversion.planning.listing import list_inputs
from shardsmith.conversion.provenance import InputRow, to_rows, to_table
from shardsmith.conversion.published import PublishedVersion
from shardsmith.conversion.workers.pool import WorkerPool
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options import paths
from shardsmith.options.adoption import ADOPTED
from shardsmith.options.errors import DamagedFile, DataError, DatasetError, UsageError
from shardsmith.options.kinds import BUILT_IN
from shardsmith.options.recipe import DataOptions, Recipe
from shardsmith.sources import kinds
from shardsmith.store import publish
from shardsmith.store.folder import MANIFEST, DatasetFolder
from shardsmith.store.manifest import File, Manifest, Shard
from shardsmith.store.staging import Staging


class CannotRepair(DatasetError):
    """The dataset's inputs cannot be converted as they once were. The message says why."""


def restore_manifests(folder: DatasetFolder) -> list[str]:
    """Restores manifest.json from its copy in `versions/`, or the copy from it. Returns the paths written."""
    manifest, restored = folder.latest(), []
    if not folder.has_manifest():
        with publish.writing(folder):
            restored.append(MANIFEST)
    elif not filesystems.exists(folder.version_path(manifest.version)):
        with publish.writing(folder) as staging:
            manifest = folder.manifest()
            staging.replace(folder.version_path(manifest.version), filesystems.read(f"{folder.root}/{MANIFEST}"))
            restored.append(f"versions/{manifest.version}.json")
    return restored


def repair(folder: DatasetFolder, damaged: Collection[File], workers: int | None = None) -> list[File]:
    """Returns the files that it has restored, which excludes those whose inputs have changed or are gone.

    Files are named by their contents, so whatever this guesses about the inputs, it cannot restore wrong bytes.
    """
    with explaining(folder), publish.writing(folder) as staging:
        published = PublishedVersion(folder, folder.manifest())
        try:
            made = _write_again(published, set(damaged), staging, workers)
        except DamagedFile as error:
            raise CannotRepair(error.finding) from None
        except (DataError, DatasetError, UsageError) as error:
            raise CannotRepair(str(error)) from None
        restored = {file.path for file in made} & {file.path for file in damaged}
        for file in (file for file in made if file.path not in restored):
            staging.filesystem.delete(staging.staged(file))
        publish.refresh(folder, staging, published.manifest, keep_staging=True)
    return [file for file in published.manifest.files() if file.path in restored]


def advice(folder: DatasetFolder, manifest: Manifest, damaged: Collection[File]) -> str:
    """Returns the cheapest way to replace damaged files that `repair` could not restore."""
    if (published := PublishedVersion(folder, manifest)).kind == ADOPTED:
        return "To repair it, run `shardsmith adopt` on its files again."
    backup = "If their inputs are gone, restore the files from a backup."
    # An ordinary run checks these files itself. It needs all others, such as vocabularies, to find its work.
    rewritable = {
        *manifest.shards,
        *(file for shard in manifest.shards for file in shard.index_files),
        *manifest.rejects,
        *manifest.join_files,
        *(manifest.history_logs or ()),
    }
    if not rewritable.issuperset(damaged):
        return f"Run the conversion again with --rebuild, or with rebuild=True in Python. {backup}"
    if published.is_outdated:
        return (
            "Another release converted this dataset, and this one may read its inputs differently. Run the conversion "
            f"again. It converts all inputs, and keeps every id, class and split. {backup}"
        )
    # A run checks only the size of a shard or a log.
    large = (file for file in damaged if isinstance(file, Shard) or file in (manifest.history_logs or ()))
    unnoticed = [file.path for file in large if Staging(folder.root).find(file)]
    first = f"Move {wording.listing(unnoticed, len(unnoticed))} out of the dataset, and run" if unnoticed else "Run"
    return f"{first} the conversion again. It converts only the inputs that are affected. {backup}"


def _write_again(published: PublishedVersion, damaged: set[File], staging: Staging, workers: int | None) -> set[File]:
    """Stages the files of the tasks that wrote a damaged one, and the files that belong to no task. Returns them."""
    manifest, provenance = published.manifest, published.provenance
    if published.kind == ADOPTED:
        raise DatasetError(f"{published.folder.root} was adopted from files that another program wrote.")
    if published.kind not in BUILT_IN:
        raise DatasetError(
            f"The kind {wording.quote(published.kind)} comes from another package, and "
            "a repair never runs code that a dataset names."
        )
    wanted = {key for key, each in provenance.results.items() if damaged & {*each.shards(), *each.small_files()}}
    if not wanted and damaged.isdisjoint([*manifest.vocabularies.values(), manifest.tokenizer, *manifest.join_files]):
        raise DatasetError("Only a conversion can write the list of inputs and tasks.")
    rows = to_rows(provenance.all_rows())
    # A file whose last row waits is cut in the same way again if it seems to have just grown.
    rows = [row._replace(size=0) if row.ctime_ns == WAITING else row for row in rows]
    old, new = _moved_folder(rows, published.folder.root)
    if old != new:
        rows = [
            row._replace(path=new + row.path[len(old) :], scan=None) if row.path.startswith(old) else row
            for row in rows
        ]
    recipe, known = _recipe(published, old, new), to_table(rows)
    kind = kinds.of(recipe, staging.scratch, [])
    listing = list_inputs(recipe, kind, is_update=True)
    # Inputs that have arrived since would change the tasks, or fail them.
    own = listing.table.take(arrays.from_ints(np.flatnonzero(positions(listing.table["path"], known["path"]) >= 0)))
    if not len(own):
        return set()
    context = RunContext(recipe, kind, WorkerPool(staging, workers), published, may_recount=True)
    plan = planner.plan(context, listing, Changes(own, known, known.slice(0, 0)))
    assert plan.inference is not None
    settings, _ = rounds.count(context, plan, plan.inference)
    homes = by_name([row for row in rows if row.task in wanted])
    made = set(assemble.vocabularies(settings.plan, staging).values())
    made |= {settings.plan.tokenizer.file} if settings.plan.tokenizer else set()
    made.update(join.file for join in assemble.joins(settings.inference, staging) or () if join.file)
    tasks = []
    for task in rounds.tasks(plan, settings):
        if row := next(filter(None, (homes.get(piece_name(piece)) for piece in task.group.pieces)), None):
            absent = next((shard.absent for shard in provenance.results[row.task].shards()), None)
            tasks.append(replace(task, absent=absent or ()))
    kind.prepare()
    for result in context.workers.map(tasks, "Repairing"):
        made.update(result.shards(), result.small_files())
    return made


def _recipe(published: PublishedVersion, old: str, new: str) -> Recipe:
    """Returns the recipe that made a version, with its paths moved from the folder `old` to `new`."""

    def moved(entry: str) -> str:
        split, path = paths.split_prefix(entry)
        if path.startswith(old):
            path = (glob.escape(new) if glob.has_magic(path) else new) + path[len(old) :]
        return path if split is None else f"{split}={path}"

    options = {name: value for name, value in published.manifest.recipe.items() if name in DataOptions.model_fields}
    options["sources"] = [BUILT_IN[published.kind].change_paths(each, moved) for each in options["sources"]]
    try:
        return Recipe(**options, output=published.folder.root, on_missing="drop")
    except UsageError:
        raise DatasetError(
            f"{published.folder.root} was converted from data in memory or with a function, and a dataset stores "
            "neither."
        ) from None


def _moved_folder(rows: Sequence[InputRow], root: str) -> tuple[str, str]:
    """Returns the folder that held the inputs, and the folder above the dataset that holds them now."""
    sample = [row.path for row in rows[:: len(rows) // 16 + 1]]
    if not any(map(filesystems.exists, sample)):
        for path in sample:
            for old in reversed(_folders_above(path)):
                for new in _folders_above(root):
                    if filesystems.exists(new + path[len(old) :]):
                        return old, new
    return "", ""


def _folders_above(path: str) -> list[str]:
    """The nearest comes first, and each ends in a slash."""
    return [os.path.join(folder, "") for folder in paths.ancestors(os.path.dirname(path))]
