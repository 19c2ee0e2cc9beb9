"""Finds out which published row each row of the next version is, if any. `since` follows from that.

The rows of an input that is unchanged, has grown or has moved keep their order. So the counts of each piece usually
tell which are old. Only where rows may have come in between, as in an unsorted file that a start has crossed, are the
records compared.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from shardsmith.conversion.context import RunContext
from shardsmith.conversion.execution.rounds import Results
from shardsmith.conversion.groups import KeptPiece
from shardsmith.conversion.input_records import PieceResult, by_split
from shardsmith.conversion.planning import missing_inputs
from shardsmith.conversion.planning.listing import Listing
from shardsmith.conversion.planning.planner import TaskPlan
from shardsmith.conversion.provenance import InputRow, TaskRecord
from shardsmith.conversion.published import PublishedVersion
from shardsmith.conversion.record_hashes import RecordHasher
from shardsmith.conversion.record_matching import in_both
from shardsmith.conversion.results import TaskResult
from shardsmith.kernels import arrays
from shardsmith.options.errors import DatasetError
from shardsmith.store import arrivals
from shardsmith.store.arrivals import NEW, Runs
from shardsmith.store.blocks import Ints
from shardsmith.store.manifest import Arrivals, Split
from shardsmith.store.staging import Staging

_SPLIT_OPTIONS = {"split", "split_by", "split_values", "seed"}

_Pieces = list[tuple[InputRow, PieceResult]]
_Link = tuple[int, int, int]  # rows in both versions: the first one's number now, its published number, their count


def of_conversion(
    context: RunContext, listing: Listing, plan: TaskPlan, done: Results, tasks: Sequence[TaskRecord]
) -> Arrivals | None:
    """Returns None, so that the arrivals begin again, if the published rows cannot be told apart."""
    published = context.published
    if not (published and published.provenance.results and published.provenance.has_all_results()):
        return None
    try:
        origins = _RowMatcher(context, published, listing, plan, done).origins(tasks)
    except DatasetError:
        return None
    return arrivals.follow(published.folder, published.manifest, origins, context.workers.staging)


def of_adoption(published: PublishedVersion | None, splits: Mapping[str, Split], staging: Staging) -> Arrivals | None:
    """Adopted rows are old if their shard is."""
    if not published:
        return None
    origins = {}
    for name, split in splits.items():
        old = published.manifest.splits[name].shards if name in published.manifest.splits else ()
        firsts = dict(
            zip((s.hash for s in old), itertools.accumulate((s.records for s in old), initial=0), strict=False)
        )
        found = [(firsts.pop(shard.hash, NEW), shard.records) for shard in split.shards]
        origins[name] = Runs(*np.array(found).T)
    return arrivals.follow(published.folder, published.manifest, origins, staging)


class _RowNumbers:
    """The number that the first row of each piece has in each split of a version."""

    def __init__(self, results: Sequence[TaskResult]) -> None:
        self.totals: dict[str, int] = defaultdict(int)
        self._firsts: dict[tuple[str, str], list[int]] = {}
        for result in results:
            for split, output in result.outputs.items():
                firsts = list(itertools.accumulate(output.records, initial=self.totals[split]))
                self._firsts[result.key, split], self.totals[split] = firsts, firsts[-1]

    def first(self, key: str, split: str) -> int:
        return self._firsts[key, split][0]

    def ranges(self, pieces: Sequence[PieceResult], split: str) -> list[range]:
        found = ((self._firsts.get((piece.result.key, split)), piece.place) for piece in pieces)
        return [range(*firsts[place : place + 2]) for firsts, place in found if firsts]


class _RowMatcher:
    """Links the rows of a run's results to the published rows."""

    def __init__(
        self, context: RunContext, published: PublishedVersion, listing: Listing, plan: TaskPlan, done: Results
    ) -> None:
        recipe, transforms = context.recipe, done.settings.plan
        self._plan, self._published = plan, published.provenance.results
        self._hasher = RecordHasher(context, published, transforms)
        key = done.settings.splitter.key.feature if done.settings.stores_key else None
        self._key_hasher = RecordHasher(context, published, transforms, key)
        self._has_same_rules = _SPLIT_OPTIONS.isdisjoint(published.changes(recipe.data_options()))
        self._only_appends = done.settings.splitter.starts == published.starts and not (
            context.rebuild or recipe.transform("lags") or transforms.schema.joins
        )
        self._may_accept_rejects = recipe.grow_vocab or recipe.add_columns or not listing.is_self_contained
        self._first_split = next(iter(recipe.split)) if len(recipe.split) == 1 and not recipe.split_values else None
        self._links: dict[str, list[_Link]] = defaultdict(list)

    def origins(self, tasks: Sequence[TaskRecord]) -> dict[str, Runs]:
        results = [task.result for task in tasks if task.result]
        self._before, self._now = _RowNumbers(list(self._published.values())), _RowNumbers(results)
        unchanged = {task.key for task, result in zip(tasks, results, strict=True) if self._is_unchanged(task, result)}
        for key in unchanged:
            for split, output in self._published[key].outputs.items():
                link = self._now.first(key, split), self._before.first(key, split), sum(output.records)
                self._links[split].append(link)
        for before, now in self._counterparts(tasks, results, unchanged):
            self._link(before, now)
        return {split: _with_new_rows(self._links[split], total) for split, total in self._now.totals.items()}

    def _is_unchanged(self, task: TaskRecord, result: TaskResult) -> bool:
        if task.rows is None:
            return True
        old, rewritten = self._published.get(task.key), self._plan.statuses.rewritten
        if not old or old.outputs != result.outputs:
            return False
        return not rewritten or all(missing_inputs.input_name(row.path) not in rewritten for row in task.rows)

    def _counterparts(
        self, tasks: Sequence[TaskRecord], results: Sequence[TaskResult], unchanged: set[str]
    ) -> Iterator[tuple[list[PieceResult], list[PieceResult]]]:
        """Yields published pieces of the other tasks, with the pieces that now begin with the same input."""
        before: dict[str, _Pieces] = defaultdict(list)
        now: dict[str, _Pieces] = defaultdict(list)
        for key, rows in itertools.groupby(self._plan.rows, lambda row: row.task):
            if key in self._published and key not in unchanged:
                for place, row in enumerate(rows):
                    before[row.path].append((row, PieceResult(self._published[key], place, row.path, row.split)))
        for group, task, result in zip(self._plan.groups, tasks, results, strict=True):
            if task.rows is not None and task.key not in unchanged:
                for place, (piece, row) in enumerate(zip(group.pieces, task.rows, strict=True)):
                    own = PieceResult(result, place, row.path, row.split)
                    if isinstance(piece, KeptPiece):
                        yield [PieceResult(piece.result, piece.place, row.path, row.split)], [own]
                    else:
                        now[row.path].append((row, own))
        statuses = self._plan.statuses
        earlier_paths = {path: path for path in statuses.intact} | {new: old for old, new in statuses.moved.items()}
        for path, new in now.items():
            old = before[earlier_paths.get(path, path)]
            pairs = list(
                itertools.takewhile(lambda pair: _is_same(pair[0][0], pair[1][0]), zip(old, new, strict=False))
            )
            if path in earlier_paths or len(pairs) == len(old) == len(new):  # a rebuild takes nothing for intact
                yield from (([first], [second]) for (_, first), (_, second) in pairs)
                yield [piece for _, piece in old[len(pairs) :]], [piece for _, piece in new[len(pairs) :]]

    def _link(self, before: Sequence[PieceResult], now: Sequence[PieceResult]) -> None:
        old_counts, new_counts = by_split(before), by_split(now)
        had_rejects = any(piece.result.rejected[piece.place] for piece in before)
        has_grown = self._only_appends and not (had_rejects and self._may_accept_rejects) and old_counts <= new_counts
        begins_alike = self._has_same_rules and (old_counts == new_counts or has_grown)
        # Where only a start has moved, rows with equal keys have stayed together.
        has_same_rows = self._has_same_rules and old_counts.total() == new_counts.total()
        hasher = self._key_hasher if has_same_rows else self._hasher
        old_starts, new_starts = self._starts_in(before), self._starts_in(now)
        for split in old_counts & new_counts:
            old, new = self._before.ranges(before, split), self._now.ranges(now, split)
            if begins_alike:
                self._links[split] += _first_rows(old, new)
            elif has_same_rows and split in old_starts and split in new_starts:
                shift = new_starts[split] - old_starts[split]
                self._links[split] += _first_rows([old[0][max(shift, 0) :]], [new[0][max(-shift, 0) :]])
            else:
                old_mask, new_mask = in_both(hasher.published(before, split), hasher.converted(now, split))
                self._links[split] += _runs(_numbers(old)[old_mask], _numbers(new)[new_mask])

    def _starts_in(self, pieces: Sequence[PieceResult]) -> dict[str, int]:
        """If this is one piece that is sorted by time, returns how many of its rows come before each split."""
        times = pieces[0].result.conditions.times if len(pieces) == 1 else None
        if not (times and times.rising and self._first_split) or self._first_split in times.around:
            return {}
        splits, counts = [self._first_split, *times.around], by_split(pieces)
        return dict(zip(splits, itertools.accumulate((counts[split] for split in splits), initial=0), strict=False))


def _is_same(first: InputRow, second: InputRow) -> bool:
    return (first.start, first.end, first.hash) == (second.start, second.end, second.hash)


def _numbers(ranges: Sequence[range]) -> Ints:
    return arrays.joined_ranges(np.array([each.start for each in ranges]), np.array([len(each) for each in ranges]))


def _runs(old: Ints, new: Ints) -> Iterator[_Link]:
    """Links rows pair by pair."""
    firsts = np.flatnonzero((np.diff(old, prepend=-2) != 1) | (np.diff(new, prepend=-2) != 1))
    return zip(new[firsts].tolist(), old[firsts].tolist(), np.diff(firsts, append=len(new)).tolist(), strict=True)


def _first_rows(old: list[range], new: list[range]) -> Iterator[_Link]:
    """Links all old rows to as many of the first new ones."""
    while old and new:
        count = min(len(old[0]), len(new[0]))
        yield new[0].start, old[0].start, count
        old, new = ([ranges[0][count:], *ranges[1:]] if count < len(ranges[0]) else ranges[1:] for ranges in (old, new))


def _with_new_rows(links: Sequence[_Link], total: int) -> Runs:
    """Puts links in order, with runs of new rows in the gaps between them."""
    table = np.array([*links, (total, NEW, 0)], np.int64)
    table = table[table[:, 2] > 0]
    firsts, origins, counts = np.vstack([table[np.argsort(table[:, 0])], (total, NEW, 0)]).T
    gaps = firsts - np.append(0, (firsts + counts)[:-1])
    return Runs(np.column_stack([np.full(len(gaps), NEW), origins]).ravel(), np.column_stack([gaps, counts]).ravel())
