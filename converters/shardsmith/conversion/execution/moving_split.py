"""`--split-last`: guesses the starts from the newest pieces, and settles them from the results of all tasks.

A guess that turns out wrong costs only a second round for the tasks that the right starts cross.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from shardsmith.conversion.context import RunContext
from shardsmith.conversion.execution.task import TaskSettings
from shardsmith.conversion.groups import KeptPiece, PieceGroup, fill
from shardsmith.conversion.planning.grouping import PieceName, piece_name
from shardsmith.conversion.planning.planner import TaskPlan
from shardsmith.conversion.results import TaskResult
from shardsmith.discovery.pieces import Piece
from shardsmith.options.errors import UsageError
from shardsmith.options.notes import Note
from shardsmith.store.staging import Staging
from shardsmith.transforms.split import Splitter
from shardsmith.transforms.split_rules import Number
from shardsmith.transforms.time_ranges import Cluster, TimeRanges

_JOB_BYTES = 32 << 20
_TASKS_PER_PERIOD = 8  # at most, so that a night converts only a small part of the held-out rows again


@dataclass(frozen=True)
class _SurveyJob:
    """Reads the times of some pieces."""

    group: PieceGroup
    settings: TaskSettings

    def run(self, staging: Staging, report: Callable[[int], None]) -> list[TimeRanges]:
        settings, found = self.settings, []
        reading = settings.inference.reading_column(settings.splitter.key.feature or "")
        for piece in self.group.pieces:
            times = TimeRanges()
            history = settings.history(staging, 0) if settings.plan.steps.function else None
            with contextlib.closing(settings.batches(reading, [piece], history)) as batches:
                for batch, _splits in batches:
                    times = times.merge(settings.splitter.times(batch.columns, None)) if batch.length else times
                    report(batch.input_bytes)
            found.append(times)
        return found


def settle(
    context: RunContext, settings: TaskSettings, clusters: Iterable[Cluster]
) -> tuple[dict[str, str], list[Note]]:
    """Returns the starts that follow from the times in the data, and what to tell about them."""
    recipe, published, periods = context.recipe, context.published, settings.splitter.periods
    assert periods
    starts, notes = periods.starts(clusters, published.starts if published and not context.rebuild else {})
    return recipe.split_from | starts, notes


def require_forward(context: RunContext, splitter: Splitter) -> None:
    if context.published and not context.rebuild:
        earlier = replace(splitter, starts=context.published.starts)
        for name, position in splitter.positions.items():
            if position < earlier.positions[name]:
                raise UsageError(
                    f"--split-from: {name} began at {earlier.starts[name]}, and would now begin at "
                    f"{splitter.starts[name]}. That would hold out records that were trained on. To move it back all "
                    "the same, use --rebuild, and train again."
                )


def clusters_of(results: Iterable[TaskResult]) -> list[Cluster]:
    return [cluster for result in results if (times := result.conditions.times) for cluster in times.clusters]


def guess(context: RunContext, plan: TaskPlan, settings: TaskSettings) -> TaskPlan:
    """Returns the plan with guessed starts, and with small tasks for the new pieces that have held-out rows.

    It reads the changed pieces from the last one back, until it meets one that has no held-out row.
    """
    published, known, clusters = context.published, set[str](), list[Cluster]()
    if published and not context.rebuild:
        results = published.provenance.results
        clusters = clusters_of(results.values())
        known = {row.identity for row in plan.rows if row.task in results and clusters_of([results[row.task]])}
    waiting = [
        piece
        for group in plan.groups
        if not group.settled
        for piece, identity in zip(group.pieces, group.identities, strict=True)
        if identity not in known and not piece.input.split and not isinstance(piece, KeptPiece)
    ]
    latest: dict[PieceName, Number] = {}
    while True:
        splitter = replace(settings.splitter, starts=settle(context, settings, clusters)[0])
        first_start = min(splitter.positions.values(), default=(-np.inf,))[0]
        if not waiting or min(latest.values(), default=np.inf) < first_start:
            break
        count = len(latest) + 1
        waiting, pieces = waiting[:-count], waiting[-count:]
        for piece, times in zip(pieces, _survey(context, settings, pieces), strict=True):
            clusters += times.clusters
            if times.clusters:
                latest[piece_name(piece)] = times.clusters[-1][1]
    assert splitter.periods
    step = min(splitter.periods.lengths.values()) / _TASKS_PER_PERIOD
    turns = {name: 1 + (time - first_start) // step for name, time in latest.items() if time >= first_start}
    homes = set() if context.rebuild else {(row.path, row.split, row.start) for row in plan.rows}
    groups = [part for group in plan.groups for part in _divided(group, turns, homes)]
    return replace(plan, groups=groups, starts=splitter.starts)


def _survey(context: RunContext, settings: TaskSettings, pieces: Sequence[Piece]) -> Iterator[TimeRanges]:
    context.kind.prepare()
    unsplit = replace(settings, splitter=replace(settings.splitter, starts={}))
    runs = fill(pieces, lambda piece: (piece.estimated_bytes, 1), _JOB_BYTES)
    jobs = [_SurveyJob(PieceGroup(tuple(run)), unsplit) for run in runs]
    return itertools.chain.from_iterable(context.workers.map(jobs, "Finding the latest period"))


def _divided(group: PieceGroup, turns: Mapping[PieceName, float], published: set[PieceName]) -> list[PieceGroup]:
    """Divides a new group wherever its pieces reach a later part of the held-out period than all before them."""
    names = [piece_name(piece) for piece in group.pieces]
    if not published.isdisjoint(names):
        return [group]
    reached = itertools.accumulate((turns.get(name, 0) for name in names), max)
    runs = itertools.groupby(zip(reached, group.pieces, strict=True), lambda pair: pair[0])
    return [PieceGroup(tuple(piece for _, piece in run)) for _, run in runs]
