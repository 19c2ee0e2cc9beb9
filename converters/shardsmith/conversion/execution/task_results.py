"""Remembers what tasks have produced, so that a run does only the tasks whose results are missing."""

import contextlib
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from shardsmith import filesystems
from shardsmith.conversion.execution.task import Task
from shardsmith.conversion.groups import NeedsAllInputs
from shardsmith.conversion.results import TaskResult, from_json, to_json
from shardsmith.store.manifest import File, LargeFile
from shardsmith.store.staging import Staging


class ResultStore:
    """Finds the results that need no work: published ones, and those that a run left in staging."""

    def __init__(self, staging: Staging, published: Mapping[str, TaskResult]) -> None:
        self._staging, self._published = staging, published
        self._syncing = ThreadPoolExecutor(2)
        self._pending: list[Future[None]] = []
        self.ran: set[str] = set()  # the keys of the tasks that this run has done
        self._fresh: dict[str, TaskResult] = {}

    def find(self, tasks: Sequence[Task]) -> list[TaskResult | None]:
        """Raises `NeedsAllInputs` if a task must run whose pieces were not planned."""
        found = list(self._staging.filesystem.map(self._find, tasks))
        if any(task.group.settled and not result for task, result in zip(tasks, found, strict=True)):
            raise NeedsAllInputs
        return found

    def _find(self, task: Task) -> TaskResult | None:
        found = [self._fresh.get(task.key), self._published.get(task.key), self._widened(task)]
        with contextlib.suppress(FileNotFoundError, ValueError):
            found += from_json(filesystems.read(self._staging.result_path(task.key)))
        return next(
            (result for result in found if result and not task.validation_error(result) and self.has(result)), None
        )

    def _widened(self, task: Task) -> TaskResult | None:
        """Returns the result that the task had before the dataset gained columns, if its inputs lack them all."""
        widening, first = task.settings.widening, next(iter(self._published.values()), None)
        if not (widening and first) or task.group.settled:
            return None
        earlier = self._published.get(task.group.key(first.conditions.basis))
        return widening.apply(earlier, task.key, task.settings.basis) if earlier and widening.covers(earlier) else None

    def has(self, result: TaskResult) -> bool:
        return all(map(self._staging.find, result.shards())) and all(map(self._is_intact, result.small_files()))

    def _is_intact(self, file: File) -> bool:
        if (path := self._staging.find(file)) is None:
            return False
        is_published = path != self._staging.staged(file)
        return (is_published and isinstance(file, LargeFile)) or filesystems.hash_of(path) == file.hash

    def keep(self, result: TaskResult) -> None:
        """Saves a result in staging once its shards are durable, so that an interrupted run can resume.

        That waits for the disk and holds up the workers' writes, so nothing else is made durable yet. After a power
        cut, an incomplete result or small file only means that its task runs again.
        """
        self.ran.add(result.key)
        if not result.refuted:
            self._fresh[result.key] = result
            self._pending.append(self._syncing.submit(self._save, result))

    def _save(self, result: TaskResult) -> None:
        for shard in result.shards():
            self._staging.filesystem.sync(self._staging.staged(shard))
        self._staging.filesystem.write(self._staging.result_path(result.key), to_json([result]))

    def wait(self) -> None:
        """Returns once every result is saved."""
        for pending in self._pending:
            pending.result()

    def close(self) -> None:
        self._syncing.shutdown()
