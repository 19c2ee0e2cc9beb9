"""One run, from a recipe to a published version."""

import contextlib
import errno
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shardsmith.build import assemble, previous, scanning, task, workers
from shardsmith.build.ledger import Ledger
from shardsmith.build.task import Result, Settings, Task
from shardsmith.sources.files import Input, shown
from shardsmith.sources.table import scan
from shardsmith.sources.table.block import TablePiece
from shardsmith.sources.table.inference import Rules
from shardsmith.sources.table.survey import Survey
from shardsmith.spec.errors import DataError, Error, UsageError
from shardsmith.spec.recipe import Recipe
from shardsmith.spec.table import Table
from shardsmith.store import publish
from shardsmith.store.folder import Folder
from shardsmith.store.manifest import Manifest
from shardsmith.store.staging import Staging

_ROUNDS = 8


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


def run(recipe: Recipe, *, rebuild: bool = False) -> tuple[Summary, Manifest]:
    folder = Folder(recipe.output)
    try:
        return _Run(recipe, folder, rebuild).convert()
    except OSError as error:
        place = shown(str(error.filename or folder.root))
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        way_out = "Make room" if is_full else "Mend that"
        raise Error(f"{place}: {error.strerror or error}. {way_out} and run again; finished tasks are kept.") from error


class _Run:
    def __init__(self, recipe: Recipe, folder: Folder, rebuild: bool) -> None:
        self._recipe, self._folder, self._rebuild = recipe, folder, rebuild
        # A task aims just under one shard, since its size is only estimated.
        self._weight = max(int(0.9 * recipe.shard_size), 1 << 16)
        self._notes: list[str] = []
        self._ran: set[str] = set()

    def convert(self) -> tuple[Summary, Manifest]:
        started = time.perf_counter()
        recipe, folder = self._recipe, self._folder
        publish.check_ownership(folder)
        inputs = scan.find(recipe.sources, self._notes)
        self._check_splits(inputs)
        with publish.writing(folder) as staging:
            published = previous.manifest(folder)
            if published and not self._rebuild:
                previous.check_options(folder, published, recipe.data_options())
            frozen = previous.schema(folder, published, self._rebuild, self._notes) if published else None
            pieces = self._scan(inputs, [feature.name for feature in frozen.features] if frozen else [])
            columns = {name for names in {piece.names for piece in pieces} for name in names or ()}
            rules = Rules.of(recipe, frozen, columns, rebuild=self._rebuild)
            if published and not self._rebuild:
                previous.check_inputs(folder, published, pieces)
            with Ledger(folder, staging, None if self._rebuild else published) as ledger:
                tasks, results = self._build(pieces, rules, ledger, staging)
            version = published.version + 1 if published else 1
            manifest = assemble.manifest(recipe, tasks, results, self._notes, version, staging)
            is_same = published and previous.is_same(folder, published, manifest, tasks)
            if published and is_same and all(map(staging.find, published.files())):
                manifest = published
            publish.publish(folder, staging, manifest, is_new=manifest is not published)
        ran = sum(result.key in self._ran for result in results)
        summary = Summary(
            path=folder.root,
            version=manifest.version,
            published=manifest is not published,
            records={name: split.records for name, split in manifest.splits.items()},
            rejected=manifest.rejected,
            skipped=manifest.skipped,
            tasks_run=ran,
            tasks_reused=len(results) - ran,
            seconds=time.perf_counter() - started,
            notes=(*manifest.notes, *(f"Rejected {cause}" for cause in assemble.first_causes(results))),
        )
        return summary, manifest

    def _check_splits(self, inputs: Sequence[tuple[Input, Table]]) -> None:
        recipe = self._recipe
        bound = [input.split for input, _ in inputs] + [s.split for s in recipe.sources if s.frame is not None]
        if len(recipe.split) > 1 and all(bound):
            raise UsageError(
                "--split has nothing to share out, since every source names its split. Drop one of the two."
            )
        if recipe.split_by and len(recipe.split) == 1:
            raise UsageError("--split-by needs the shares of the splits, such as --split train=0.9,val=0.1.")

    def _scan(self, inputs: Sequence[tuple[Input, Table]], known: list[str]) -> list[TablePiece]:
        pieces = scanning.pieces(inputs, self._recipe, self._weight, self._notes)
        if not pieces:
            place = shown(inputs[0][0].path) if len(inputs) == 1 else "the input"
            raise DataError(f"{place} is empty, so nothing was published.")
        return scan.align(pieces, known, self._recipe.shared("label"), self._notes)

    def _build(
        self, pieces: list[TablePiece], rules: Rules, ledger: Ledger, staging: Staging
    ) -> tuple[list[Task], list[Result]]:
        """Converts with the samples' schema, and again where the whole input shows it to be wrong."""
        recipe = self._recipe
        settings = Settings(recipe.split, recipe.split_by, recipe.seed, recipe.shard_size)
        groups = task.group(pieces, self._weight)
        survey = Survey.sample(pieces, rules)
        survey.check_names(recipe, pieces)
        title = "Converting"
        for _ in range(_ROUNDS):
            tasks = [Task(group, survey, settings) for group in groups]
            results = self._results(tasks, ledger, staging, title)
            revised = survey.revise([result.evidence for result in results])
            if revised.schema == survey.schema and not any(result.refuted for result in results):
                # Where every record is a reject, no column was seen, and the rejects tell the cause.
                if any(result.outputs for result in results) or not any(result.rejected for result in results):
                    revised.check_names(recipe, pieces)
                self._notes += revised.conclude(pieces)
                return tasks, results
            survey, title = revised, "Converting with corrected types"
        raise DataError("the columns' types do not settle. Give them with --type, and the decimal mark with --decimal.")

    def _results(self, tasks: list[Task], ledger: Ledger, staging: Staging, title: str) -> list[Result]:
        results = {found.key: found for each in tasks if (found := ledger.find(each))}
        if missing := [each for each in tasks if each.key not in results]:
            with contextlib.closing(workers.run(missing, staging, self._recipe.workers, title)) as finished:
                for result in finished:
                    ledger.keep(result)
                    results[result.key] = result
                    self._ran.add(result.key)
        return [results[each.key] for each in tasks]
