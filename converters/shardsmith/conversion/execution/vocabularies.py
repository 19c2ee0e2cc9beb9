"""Gives a plan its vocabularies: the published ones, or ones that workers count on the training split."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from shardsmith import filesystems
from shardsmith.conversion.execution.saved_batches import SavedBatches
from shardsmith.conversion.execution.task import TaskSettings
from shardsmith.conversion.groups import KeptPiece, PieceGroup
from shardsmith.conversion.published import PublishedVersion
from shardsmith.conversion.results import TaskResult
from shardsmith.kernels import arrays
from shardsmith.schema.summary import Report
from shardsmith.store import parquet
from shardsmith.store.staging import Staging
from shardsmith.transforms import counting
from shardsmith.transforms.counting import SpilledCounts, WordCounter
from shardsmith.transforms.plan import TransformPlan, Vocabulary

TRAIN = "train"

_TABLE_BYTES = 96 << 20  # of all counters together, before the fullest is written to disk
_STEP_WORDS = 1 << 19
_MAX_SAVED_BYTES = 2 << 30  # of input, whose typed batches take about as much disk space until their tasks have run


@dataclass(frozen=True)
class CountResult:
    """The counts of one job, in files by vocabulary. It is `refuted` if it found the schema wrong."""

    report: Report
    refuted: bool
    spills: dict[str, list[SpilledCounts]]
    saved: SavedBatches | None


@dataclass(frozen=True)
class CountJob:
    """The counting of one group's training rows."""

    group: PieceGroup
    settings: TaskSettings
    names: set[str]
    saves_batches: bool
    place: int  # among all tasks

    def may_add_words(self, published: TaskResult | None) -> bool:
        """A group need not be read if its published task has the same training rows, and knew all their words."""
        if not published or not self.settings.splitter.fits(published.conditions.times):
            return True
        train, counted = published.outputs.get(TRAIN), self.settings.plan.counted
        # A row that was rejected for a new class may now be kept.
        return any(published.rejected) or bool(train and any(train.statistics[name].unknown for name in counted))

    def run(self, staging: Staging, report: Callable[[int], None]) -> CountResult:
        reading, plan = self.settings.inference.reading(), self.settings.plan
        tables = {name: WordCounter() for name in self.names}
        spills: dict[str, list[SpilledCounts]] = {name: [] for name in self.names}
        # The words of rows that are skipped for lack of lags count too, since they are in the lists of later rows.
        history = self.settings.history(staging, self.place) if plan.steps.function else None
        batches = self.settings.batches(reading, self.group.pieces, history)
        saved = SavedBatches(staging.scratch()) if self.saves_batches else None
        for batch, splits in saved.saving(batches) if saved else batches:
            if (rows := splits.get(TRAIN)) is not None:
                for name, words in plan.words(batch.columns, rows):
                    if name not in tables:
                        continue
                    for start in range(0, len(words), _STEP_WORDS):
                        tables[name].add(words[start : start + _STEP_WORDS])
                        while sum(table.bytes for table in tables.values()) > _TABLE_BYTES:
                            fullest = max(tables, key=lambda each: tables[each].bytes)
                            spills[fullest].append(tables[fullest].spill(staging.scratch))
                            tables[fullest] = WordCounter()
            report(batch.input_bytes)
        for name, table in tables.items():
            if table.bytes:
                spills[name].append(table.spill(staging.scratch))
        if saved:
            saved.report, saved.digests = reading.report(), reading.digests
        return CountResult(reading.report(), reading.refuted, spills, saved)


def from_published(
    plan: TransformPlan, published: PublishedVersion | None, *, may_recount: bool = False
) -> dict[str, Vocabulary]:
    """With `may_recount`, one that is damaged is left to be counted again."""
    found, lost = {}, published.lost_vocabularies if published and may_recount else {}
    for feature, name in plan.counted.items():
        if published and feature in published.manifest.counted and name not in found and feature not in lost:
            file, folder = published.manifest.vocabularies[feature], published.folder
            found[name] = Vocabulary(file, parquet.length(folder.read(file)), folder.locate(file))
    return found


def newly_shared(plan: TransformPlan, published: PublishedVersion | None) -> set[str]:
    """Returns the vocabularies that must grow, because features that had another one now share them."""
    files = published.manifest.vocabularies if published else {}
    return {name for feature, name in plan.counted.items() if name in files and files.get(feature) != files[name]}


def copied(vocabularies: dict[str, Vocabulary], staging: Staging) -> dict[str, Vocabulary]:
    files = {name: staging.add("vocab", filesystems.read(each.path)) for name, each in vocabularies.items()}
    return {name: replace(each, path=staging.staged(files[name])) for name, each in vocabularies.items()}


def counts(groups: Sequence[PieceGroup], settings: TaskSettings, names: set[str]) -> dict[int, CountJob]:
    """Returns a job for each group that can have training rows, by the group's place."""
    # Where vocabularies only grow, few tasks run again. A value that can be long may not be an Arrow array.
    may_save = not settings.plan.vocabularies and not any(f.can_be_long for f in settings.plan.steps.features)
    may_save = may_save and not settings.inference.rules.lags
    jobs, read_bytes = {}, 0
    for place, group in enumerate(groups):
        if trained := tuple(p for p in group.pieces if not isinstance(p, KeptPiece) and p.input.split in (None, TRAIN)):
            read_bytes += group.input_bytes
            saves = may_save and len(trained) == len(group.pieces) and read_bytes <= _MAX_SAVED_BYTES
            jobs[place] = CountJob(PieceGroup(trained), settings, names, saves, place)
    return jobs


def cut(plan: TransformPlan, names: set[str], results: Sequence[CountResult], staging: Staging) -> TransformPlan:
    """Returns the plan with the named vocabularies made or grown."""
    found = dict(plan.vocabularies)
    for name in sorted(names):
        old = found.get(name)
        known = parquet.words(filesystems.read(old.path)) if old else arrays.from_strings(counting.RESERVED)
        spills = [spill for result in results for spill in result.spills[name]]
        words = counting.vocabulary(name, spills, known, plan.steps.limits)
        for spill in spills:
            spill.path.unlink()
        if old is None or len(words) > len(known):
            file = staging.add("vocab", parquet.to_bytes({"value": words}))
            found[name] = Vocabulary(file, len(words), staging.staged(file), old.file.hash if old else None)
    return replace(plan, vocabularies=found)
