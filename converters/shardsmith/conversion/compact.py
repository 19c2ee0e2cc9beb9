"""Merges small shards, or rewrites all in another layout. It reads only the dataset, and publishes a new version."""

import contextlib
import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shardsmith.conversion.commit import assemble, scaling
from shardsmith.conversion.commit.version import publish_version
from shardsmith.conversion.context import explaining
from shardsmith.conversion.execution import reuse
from shardsmith.conversion.execution.shards import ShardOptions
from shardsmith.conversion.execution.writer import TaskWriter
from shardsmith.conversion.groups import PieceGroup, fill
from shardsmith.conversion.planning import missing_inputs
from shardsmith.conversion.provenance import TaskRecord, to_rows
from shardsmith.conversion.published import PublishedVersion, with_layout
from shardsmith.conversion.results import ResultConditions, TaskResult
from shardsmith.conversion.workers.pool import WorkerPool
from shardsmith.features.base import Feature
from shardsmith.layouts.base import encoded_bytes
from shardsmith.layouts.catalog import LAYOUTS
from shardsmith.options.adoption import ADOPTED
from shardsmith.options.errors import DatasetError, UsageError
from shardsmith.options.model import LayoutName
from shardsmith.store import publish
from shardsmith.store.blocks import Blocks
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import Manifest
from shardsmith.store.staging import Staging
from shardsmith.transforms.time_ranges import TimeRanges


@dataclass(frozen=True)
class _MergeJob:
    """Copies the records of some neighbouring tasks into the shards of one."""

    group: PieceGroup
    parts: tuple[TaskResult, ...]
    features: tuple[Feature, ...]
    counted: tuple[str, ...]
    shard_options: ShardOptions

    def run(self, staging: Staging, report: Callable[[int], None]) -> TaskResult:
        pieces, first, reports = self.group.pieces, self.parts[0].conditions, []
        with contextlib.closing(
            TaskWriter(staging, self.features, self.counted, self.shard_options, len(pieces))
        ) as writer:
            for _, places in itertools.groupby(range(len(pieces)), lambda i: reuse.origin(pieces[i])):
                reports += reuse.copy({i: pieces[i] for i in places}, staging, writer, report)
            unlabelled = {name: state for part in self.parts for name, state in part.conditions.unlabelled.items()}
            times = [part.conditions.times for part in self.parts if part.conditions.times]
            conditions = ResultConditions(
                basis=first.basis,
                reports=reports,
                unlabelled=unlabelled,
                vocabularies=first.vocabularies,
                times=functools.reduce(TimeRanges.merge, times) if times else None,
                history=first.history,
            )
            merged = writer.finish(self.group.key(first.basis), conditions, {})
        # The rejects files have no remedies, so the first rejects are taken from the earlier results.
        first_rejects = tuple(reject for part in self.parts for reject in part.first_rejects)
        starts = itertools.accumulate((len(part.skipped) for part in self.parts), initial=0)
        logs = tuple(
            log.model_copy(update={"piece": start + log.piece})
            for start, part in zip(starts, self.parts, strict=False)
            for log in part.logs
        )
        return merged.model_copy(update={"first_rejects": first_rejects[: len(merged.first_rejects)], "logs": logs})


def compact(
    folder: DatasetFolder, workers: int | None = None, layout: LayoutName | None = None
) -> tuple[Manifest, Manifest]:
    """Returns the manifests before and after, which are the same if there is nothing to merge or rewrite."""
    if PublishedVersion(folder, folder.manifest()).kind == ADOPTED:
        raise UsageError(f"{folder.root} is adopted, so its shards follow the original files and cannot be rewritten.")
    with explaining(folder), publish.writing(folder) as staging:
        published = PublishedVersion(folder, old := folder.manifest())
        provenance, is_new_layout = published.provenance, layout not in (None, old.layout)
        shard_options = ShardOptions(old.recipe["shard_size"], old.recipe.get("compression"), layout or old.layout)
        LAYOUTS[shard_options.layout].check_features(old.features)
        if not provenance.has_all_results():
            raise DatasetError(
                f"{folder.root}: its list of tasks does not match its list of inputs. Convert it once more, and then "
                "compact it."
            )
        # Only neighbours are merged, so the records keep their order.
        room = (
            int(shard_options.shard_size / _growth(folder, old, shard_options.layout))
            if is_new_layout
            else shard_options.shard_size
        )
        runs: list[list[TaskResult]] = []
        for will_move, own in itertools.groupby(provenance.results.values(), lambda result: result.will_move):
            runs += fill(own, _size, 0 if will_move else room)  # so that a night converts few rows again
        rows = {
            i: [row for part in run for row in to_rows(provenance.of_task(part.key))]
            for i, run in enumerate(runs)
            if len(run) > 1 or is_new_layout
        }
        if not rows:
            publish.refresh(folder, staging, old)  # an earlier compaction may have died just after its commit
            return old, old
        groups = {
            i: PieceGroup(tuple(missing_inputs.kept(published, own, [row.path for row in own])))
            for i, own in rows.items()
        }
        jobs = [
            _MergeJob(group, tuple(runs[i]), old.features, old.counted, shard_options) for i, group in groups.items()
        ]
        tasks, places = [TaskRecord(run[0].key, run[0]) for run in runs], list(rows)
        with contextlib.closing(WorkerPool(staging, workers).run(jobs, "Compacting")) as finished:
            for job, merged in finished:
                tasks[places[job]] = TaskRecord(
                    merged.key, merged, [row._replace(task=merged.key) for row in rows[places[job]]]
                )
        classes = len(old.overall(old.label.name).classes or ()) if old.label else 0
        splits = assemble.splits(list(old.splits), [task.result for task in tasks if task.result], old.label, classes)
        fields = dict(old) | {"origin": f"compaction of version {old.version}", "splits": splits}
        fields["frozen_scaling"] = scaling.frozen(published, old.features, splits, staging)
        fields["arrivals"] = old.row_arrivals
        fields["recipe"] = with_layout(old.recipe, shard_options.layout)
        return old, publish_version(staging, published, tasks, **fields).manifest


def _growth(folder: DatasetFolder, manifest: Manifest, name: LayoutName) -> float:
    """Returns about how many bytes this layout takes for each byte of the present one, and errs on the high side."""
    if not manifest.shards:
        return 1
    blocks = Blocks(folder, [max(manifest.shards, key=lambda shard: shard.plain_bytes)])
    sample, layout = next(blocks.scan(manifest.decoder(), whole=True)), LAYOUTS[name](manifest.features)
    layout.bind(sample.stored(), count := len(sample.starts))
    size = sum(map(encoded_bytes, layout.encode(np.arange(count)))) + sum(map(encoded_bytes, layout.flush()))
    return 1.1 * size / int(blocks.size[sample.chosen].sum())


def _size(result: TaskResult) -> tuple[int, int]:
    return sum(shard.plain_bytes for shard in result.shards()), len(result.skipped)
