"""A task: some pieces of input that one worker turns into shards."""

import contextlib
import functools
import itertools
import json
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.conversion.execution import history_logs, reuse
from shardsmith.conversion.execution.history_logs import StoredHistory
from shardsmith.conversion.execution.saved_batches import SavedBatches, SplitBatch
from shardsmith.conversion.execution.shards import ShardOptions
from shardsmith.conversion.execution.widening import SchemaWidening
from shardsmith.conversion.execution.writer import TaskWriter
from shardsmith.conversion.groups import REVISION, KeptPiece, PieceGroup
from shardsmith.conversion.planning.missing_inputs import cannot_keep
from shardsmith.conversion.provenance import stored_path
from shardsmith.conversion.results import ResultConditions, StoredLog, TaskResult
from shardsmith.discovery.pieces import Piece
from shardsmith.features.base import Feature
from shardsmith.kernels import arrays, hashing
from shardsmith.layouts.base import RecordTooLong
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.options.recipe import SplitDestinations
from shardsmith.schema.columns.lagging import LagHistory
from shardsmith.schema.inference import InputReader, SchemaInference
from shardsmith.schema.summary import Report
from shardsmith.store.manifest import CONTENTS, SOURCE
from shardsmith.store.source_names import SourceNames
from shardsmith.store.staging import Staging
from shardsmith.system import resources
from shardsmith.system.gc_pause import room_for_columns
from shardsmith.transforms.plan import TransformPlan, keep_only
from shardsmith.transforms.split import Splitter, column_length, row_hashes
from shardsmith.transforms.time_ranges import TimeRanges


@dataclass(frozen=True)
class TaskSettings:
    """What all tasks of a round share."""

    inference: SchemaInference
    plan: TransformPlan
    splitter: Splitter
    destinations: SplitDestinations
    shard_options: ShardOptions
    source_names: SourceNames | None  # if the split key is a `source` that is not stored
    logs: Sequence[Sequence[StoredLog] | None] = ()  # with --lags, those of each task, as far as they are known

    @cached_property
    def basis(self) -> str:
        """A digest of everything but the inputs that decides the records."""
        return self.basis_before(())

    @cached_property
    def widening(self) -> SchemaWidening | None:
        return SchemaWidening.of(self.plan, self.inference.rules.policy)

    def logs_before(self, place: int) -> list[StoredLog]:
        return [log for logs in self.logs[:place] for log in logs or ()]

    def history(self, staging: Staging, place: int) -> StoredHistory | None:
        """With `--lags`, returns what the task at this place begins with."""
        lags = self.inference.rules.lags
        return StoredHistory(lags, self.inference.schema, staging, self.logs_before(place)) if lags else None

    def batches(
        self, reading: InputReader, pieces: Sequence[Piece], history: LagHistory | None = None
    ) -> Generator[SplitBatch, None, None]:
        """Reads pieces, adds lags, applies the user's function, and divides the rows that are left among the splits.

        Without a `history`, the rows have no lists of lags, and none is skipped for lack of them.
        """
        batches = reading.batches(pieces)
        for batch in history.add_lists(batches, pieces) if history else batches:
            splits = {}
            if batch.length:
                input = pieces[batch.piece].input
                batch.columns = self.plan.prepare(batch.columns, shown(input.path))
                owners = batch.piece if batch.pieces is None else batch.pieces
                batch.columns |= self.source_column(batch.columns, pieces, owners)
                splits = self.splitter.rows(batch.columns, input.split, reading.summary.counts)
                batch.skipped += batch.length - sum(int(np.count_nonzero(rows)) for rows in splits.values())
                batch.length = column_length(batch.columns)
            yield batch, splits

    def source_column(
        self, columns: Mapping[str, pa.Array], pieces: Sequence[Piece], owners: int | NDArray[np.int64]
    ) -> dict[str, pa.Array]:
        """Returns `source` if only the splitter needs it. `owners` is the piece of all rows, or of each."""
        if not self.source_names:
            return {}
        places, codes = np.unique(owners, return_inverse=True)
        names = arrays.from_strings([self.source_names.of(stored_path(pieces[i].input.path)) for i in places])
        return {SOURCE: names.take(arrays.from_ints(np.broadcast_to(codes.ravel(), column_length(columns))))}

    @property
    def stores_key(self) -> bool:
        """Whether the records have the values of the split key as they were read."""
        by = self.splitter.key.feature
        return all(each.stored_type == self.splitter.key_type for each in self.plan.features if each.name == by)

    def key_hashes(self, columns: Mapping[str, pa.Array], length: int) -> NDArray[np.int64] | None:
        """Returns the hash of each row's split key, if the stored features will not give that key."""
        steps, by = self.plan.steps, self.splitter.key.feature
        if by == CONTENTS or by in steps.counted or by in steps.hashed or by in steps.tokenized:
            return row_hashes(self.splitter.key_columns(columns), length)
        return None

    def basis_before(self, earlier: Sequence[Feature]) -> str:
        """Returns the basis as it was when the features were stored as `earlier`, if they have only grown wider.

        The layout is no part of it, so that a task keeps its key when `compact` rewrites it in another layout.
        """
        inference = self.inference
        narrower = [
            (new.form(), old.form())
            for new, old in zip(self.plan.features, earlier, strict=False)
            if new.is_wider_than(old)
        ]
        forms = inference.schema.form(), self.plan.form()
        for features, *_ in forms:
            features[:] = [next((old for new, old in narrower if new == form), form) for form in features]
        shard_options = {"shard_size": self.shard_options.shard_size, "compression": self.shard_options.compression}
        parts = [REVISION, forms[0], inference.rules.basis(), forms[1], self.splitter.form(), shard_options]
        return hashing.digest(json.dumps(parts, sort_keys=True))

    def fits(self, piece: KeptPiece) -> bool:
        """Whether a piece's published records are what this schema and these options would make of its input."""
        conditions, lineages = piece.result.conditions, self.plan.lineages.items()
        added = self.widening.added if self.widening else ()
        is_same = bool(added) or conditions.basis == self.basis_before(piece.features)
        if piece.is_outdated and len(piece.features) == len(self.plan.features):  # its basis was computed otherwise
            pairs = zip(self.plan.features, piece.features, strict=True)
            is_same = all(new.form() == old.form() or new.is_wider_than(old) for new, old in pairs)
        return is_same and all(
            conditions.vocabularies.get(name) in pair for name, pair in lineages if name not in added
        )


@dataclass(frozen=True)
class Task:
    """A group of pieces with the settings to convert it, as a job for a worker."""

    group: PieceGroup
    settings: TaskSettings
    place: int  # among all tasks
    absent: tuple[str, ...] = ()  # the features to leave out, when a repair writes shards from before they were added
    saved: SavedBatches | None = None  # from counting its vocabularies
    reads_ahead: bool = False  # whether a thread reads the next batch while this one is written

    @cached_property
    def key(self) -> str:
        return self.group.key(self.settings.basis)

    def _unlabelled(self) -> dict[str, bool]:
        bound = {piece.input.split for piece in self.group.pieces if not isinstance(piece, KeptPiece)}
        reached = self.group.settled.conditions.unlabelled if self.group.settled else self.settings.destinations(*bound)
        return {name: name in self.settings.inference.schema.unlabelled for name in sorted(reached)}

    @property
    def _history_digest(self) -> str | None:
        return (
            history_logs.digest(self.settings.logs_before(self.place)) if self.settings.inference.rules.lags else None
        )

    def runs(self) -> Iterator[tuple[list[int], dict[int, KeptPiece]]]:
        """Yields the places of consecutive pieces to read, or of kept ones from one task, together with those."""
        pieces = self.group.pieces
        for _, run in itertools.groupby(range(len(pieces)), lambda i: reuse.origin(pieces[i])):
            places = list(run)
            yield places, {i: piece for i in places if isinstance(piece := pieces[i], KeptPiece)}

    def validation_error(self, result: TaskResult) -> str | None:
        """Returns why a result with this task's key no longer holds."""
        conditions = result.conditions
        is_accepted = all(map(self.settings.inference.rules.accepts, conditions.reports))
        if result.refuted or conditions.basis != self.settings.basis or not is_accepted:
            return "the schema has changed"
        if any(shard.layout != self.settings.shard_options.layout for shard in result.shards()):
            return "the layout has changed"
        if any(conditions.unlabelled.get(name, state) != state for name, state in self._unlabelled().items()):
            return "its split has gained or lost labels"
        if not self.settings.splitter.fits(conditions.times):
            return "the start of a split has moved across it"
        if conditions.history != self._history_digest:
            return "an earlier input has changed, and its lags may depend on that"
        for name, (now, ancestor) in self.settings.plan.lineages.items():
            used = conditions.vocabularies.get(name)
            if used != now and (used != ancestor or result.could_gain(name)):
                return f"the vocabulary of {wording.quote(name)} has grown"
        return None

    def run(self, staging: Staging, report: Callable[[int], None]) -> TaskResult:
        """Writes the task's files to staging. `report` is called with the bytes of input as they are done."""
        settings, pieces = self.settings, self.group.pieces
        keep_only(settings.plan.vocabularies)
        reading, reports = settings.inference.reading(), []
        times, history = TimeRanges(), settings.history(staging, self.place)
        saved = self.saved if self.saved and self.saved.path.exists() else None  # it may be on another host
        features = [feature for feature in settings.plan.features if feature.name not in self.absent]
        writer = TaskWriter(staging, features, set(settings.plan.counted), settings.shard_options, len(pieces))
        with contextlib.closing(writer), room_for_columns(len(features)):
            for places, kept in self.runs():
                if history:
                    history.begin(places[0], kept)
                if not kept:
                    own = [pieces[i] for i in places]
                    batches = saved.take() if saved else settings.batches(reading, own, history)
                    with contextlib.closing(resources.read_ahead(batches) if self.reads_ahead else batches) as each:
                        times = times.merge(self._write(each, places, writer, report))
                else:
                    times = times.merge(self._copy(kept, staging, writer, report))
                    reports += kept[places[0]].result.conditions.reports
            if not all(isinstance(piece, KeptPiece) for piece in pieces):
                reports.append(saved.report if saved else reading.report())
            conditions = ResultConditions(
                basis=settings.basis,
                reports=[each for i, each in enumerate(reports) if each not in reports[:i]],
                unlabelled=self._unlabelled(),
                vocabularies={name: now for name, (now, _) in settings.plan.lineages.items()},
                times=times if settings.splitter.can_move else None,
                history=self._history_digest,
            )
            if reading.refuted:
                return TaskResult(key=self.key, conditions=conditions, refuted=True)
            result = writer.finish(self.key, conditions, saved.digests if saved else reading.digests)
        return result.model_copy(update={"logs": tuple(history.written)}) if history else result

    def _copy(
        self, kept: Mapping[int, KeptPiece], staging: Staging, writer: TaskWriter, report: Callable[[int], None]
    ) -> TimeRanges:
        """Copies the records of pieces of one published task. If a start has crossed that, it divides them anew."""
        settings, splitter, first = self.settings, self.settings.splitter, next(iter(kept.values()))
        times = first.result.conditions.times
        if splitter.fits(times) or not settings.stores_key:
            if times and not splitter.fits(times):
                raise cannot_keep(first)
            reuse.copy(kept, staging, writer, report)
            return times or TimeRanges.unknown(splitter.positions)
        found = TimeRanges()

        def divide(place: int, stored: Sequence[pa.Array]) -> dict[str, arrays.Mask]:
            nonlocal found
            columns = {feature.name: column for feature, column in zip(writer.features, stored, strict=True)}
            columns |= settings.source_column(columns, self.group.pieces, place)
            found = found.merge(splitter.times(columns, kept[place].input.split))
            return splitter.rows(columns, kept[place].input.split, Counter())

        for place, piece in kept.items():  # one by one, because a split must have the rows of each piece together
            reuse.copy({place: piece}, staging, writer, report, functools.partial(divide, place))
        return found

    def _write(
        self, batches: Iterable[SplitBatch], places: Sequence[int], writer: TaskWriter, report: Callable[[int], None]
    ) -> TimeRanges:
        """`places` are those of the batches' pieces in the group."""
        plan, times = self.settings.plan, TimeRanges()
        for batch, splits in batches:
            writer.leave_out(place := places[batch.piece], batch.rejects, batch.skipped)
            if batch.length:
                times = times.merge(self.settings.splitter.times(batch.columns, self.group.pieces[place].input.split))
                owners = np.full(batch.length, batch.piece) if batch.pieces is None else batch.pieces
                stored = zip(plan.features, plan.apply(batch.columns), strict=True)
                kept = [column for f, column in stored if f.name not in self.absent]
                try:
                    writer.add(kept, splits, places[0] + owners, self.settings.key_hashes(batch.columns, batch.length))
                except RecordTooLong as error:
                    where = shown(self.group.pieces[place].input.path) if batch.pieces is None else self.group.name
                    raise DataError(f"{where}: {error}") from None
            report(batch.input_bytes)
        return times


@dataclass(frozen=True)
class LogJob:
    """Writes only the logs that a task would, so that the tasks after it can start at the same time."""

    task: Task

    @property
    def group(self) -> PieceGroup:
        return self.task.group

    def run(self, staging: Staging, report: Callable[[int], None]) -> tuple[list[StoredLog], Report | None]:
        """Also returns its reader's report, if that has found the schema wrong."""
        reading, history = self.task.settings.inference.reading(), self.task.settings.history(staging, 0)
        assert history
        for places, kept in self.task.runs():
            history.begin(places[0], kept)
            if not kept:
                pieces = [self.group.pieces[i] for i in places]
                history.pass_over(reading.batches(pieces), pieces, report)
        return history.written, reading.report() if reading.refuted else None
