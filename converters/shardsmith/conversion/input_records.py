"""Compares the number of records that each input has now with the published one, which only converting it shows."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shardsmith.conversion.context import RunContext
from shardsmith.conversion.groups import KeptPiece
from shardsmith.conversion.planning import missing_inputs
from shardsmith.conversion.planning.planner import TaskPlan
from shardsmith.conversion.provenance import stored_path
from shardsmith.conversion.published import PublishedVersion
from shardsmith.conversion.results import TaskResult
from shardsmith.messages import wording
from shardsmith.options.notes import Doubt
from shardsmith.options.paths import shown


class PieceResult(NamedTuple):
    """The part of a task's result that came from one piece."""

    result: TaskResult
    place: int  # among the task's pieces
    path: str
    split: str | None  # that its input is bound to


def by_split(pieces: Sequence[PieceResult]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for piece in pieces:
        counts.update({name: output.records[piece.place] for name, output in piece.result.outputs.items()})
    return counts


def _total(pieces: Sequence[PieceResult]) -> int:
    """A rejected record is still in its input."""
    return by_split(pieces).total() + sum(piece.result.rejected[piece.place] for piece in pieces)


@dataclass(frozen=True)
class InputUpdate:
    """What an input gave the published version, and what it gives now. Either may be nothing."""

    name: str  # as `missing_inputs.input_name` gives it
    before: Sequence[PieceResult]
    now: Sequence[PieceResult]

    @property
    def has_shrunk(self) -> bool:
        return 2 * _total(self.now) < _total(self.before)


class InputRecords:
    """Finds the published and the new records of the inputs that a run has looked at."""

    def __init__(self, published: PublishedVersion, plan: TaskPlan, results: Sequence[TaskResult]) -> None:
        self._published, self._plan, self._results = published, plan, results

    def updates(self, pairs: Collection[tuple[str | None, str]]) -> list[InputUpdate]:
        """Takes the published name of some inputs, which a new one lacks, with the name that they have now."""
        if not pairs:
            return []
        before, now = self._before({old for old, _ in pairs}), self._now({new for _, new in pairs})
        return [InputUpdate(old or new, before[old] if old else [], now[new]) for old, new in pairs]

    def rewritten(self) -> list[InputUpdate]:
        """Data in memory has no paths, so its splits count as its inputs, unless it has a new one."""
        found = []
        for update in self.updates(self._plan.statuses.rewritten.items()):
            splits = dict.fromkeys(piece.split for piece in update.before)
            if splits.keys() >= {piece.split for piece in update.now}:
                for split in splits:
                    before, now = ([p for p in each if p.split == split] for each in (update.before, update.now))
                    found.append(InputUpdate(update.name, before, now))
            else:
                found.append(update)
        return found

    def _before(self, names: Collection[str | None]) -> defaultdict[str, list[PieceResult]]:
        found, results = defaultdict(list), self._published.provenance.results
        for key, rows in itertools.groupby(self._plan.rows, lambda row: row.task):
            places = range(len(results[key].skipped) if key in results else 0)
            for place, row in zip(places, rows, strict=False):
                if (name := missing_inputs.input_name(row.path)) in names:
                    found[name].append(PieceResult(results[key], place, row.path, row.split))
        return found

    def _now(self, names: Collection[str]) -> defaultdict[str, list[PieceResult]]:
        found = defaultdict(list)
        for group, result in zip(self._plan.groups, self._results, strict=True):
            for place, piece in enumerate(group.pieces):
                path = stored_path(piece.input.path)
                if (name := missing_inputs.input_name(path)) in names and not isinstance(piece, KeptPiece):
                    found[name].append(PieceResult(result, place, path, piece.input.split))
        return found


def doubts(context: RunContext, plan: TaskPlan, results: Sequence[TaskResult], starts: dict[str, str]) -> list[Doubt]:
    """Returns the doubts about inputs that have lost most of their records, or whose records have changed splits."""
    recipe, published = context.recipe, context.published
    if not published:
        return []
    records, found = InputRecords(published, plan, results), []
    if recipe.on_missing == "fail":
        shrunk = (update for update in records.rewritten() if update.has_shrunk)
        found += [missing_inputs.shrunk(each.name, published, _total(each.now), _total(each.before)) for each in shrunk]
    # These hold the published records, so only a path or another revision of the converter can have moved one.
    same = dict(plan.statuses.moved)
    if published.is_outdated and len(published.manifest.splits) > 1:
        same |= {name: name for name in map(missing_inputs.input_name, plan.statuses.intact)}
    is_moved_by_time = starts != published.starts
    if same and not is_moved_by_time and not published.changes(recipe.data_options()):
        found += filter(None, (_changed_split(each, same[each.name]) for each in records.updates(same.items())))
    return found


def _changed_split(update: InputUpdate, name_now: str) -> Doubt | None:
    if {piece.split for piece in update.before} != {piece.split for piece in update.now}:
        return None  # the user has given it another split
    before, now = by_split(update.before), by_split(update.now)
    left, entered = before - now, now - before
    if not (left and entered):
        return None
    move = f"from {wording.listing(left)} to {wording.listing(entered)}"
    if name_now == update.name:
        cause = f"This release reads {shown(name_now)} differently, which would move records {move}."
        fix = "Convert into a new folder, and train again."
    else:
        cause = f"{shown(update.name)} is now {shown(name_now)}, which would move records {move}."
        fix = "Their split depends on the path, so give it its earlier name."
    return Doubt("split-changed", cause, fix)
