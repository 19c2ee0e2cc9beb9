"""Remembers what tasks have produced, so that a run does only those whose results are not there."""

import contextlib
import json
from concurrent.futures import Future, ThreadPoolExecutor
from types import TracebackType

import pydantic
import xxhash

from shardsmith.build.task import Result, Task
from shardsmith.spec.errors import DatasetError
from shardsmith.store import staging as staging_files
from shardsmith.store.folder import Folder
from shardsmith.store.manifest import File, Manifest
from shardsmith.store.staging import Staging

_RESULTS = pydantic.TypeAdapter(list[Result])


def to_json(results: list[Result]) -> bytes:
    # The standard library can write a path that is not valid UTF-8.
    return json.dumps(_RESULTS.dump_python(results, exclude_defaults=True), default=sorted).encode()


def _from_json(data: bytes) -> list[Result]:
    return _RESULTS.validate_python(json.loads(data))


class Ledger:
    def __init__(self, folder: Folder, staging: Staging, published: Manifest | None) -> None:
        self._staging = staging
        self._published: dict[str, Result] = {}
        if published:
            with contextlib.suppress(DatasetError, ValueError):  # what cannot be read is done again
                self._published = {result.key: result for result in _from_json(folder.read(published.tasks))}
        self._syncing = ThreadPoolExecutor(2)
        self._pending: list[Future[None]] = []

    def find(self, task: Task) -> Result | None:
        result = self._published.get(task.key)
        with contextlib.suppress(FileNotFoundError, ValueError):
            [result] = _from_json(self._staging.receipt(task.key).read_bytes())
        if result is None or not task.survey.plain_text.issuperset(result.plain_text):
            return None
        is_there = all(map(self._staging.find, result.shards())) and all(map(self._is_sound, result.small_files()))
        return result if is_there else None

    def _is_sound(self, file: File) -> bool:
        path = self._staging.find(file)
        return path is not None and xxhash.xxh3_128_hexdigest(path.read_bytes()) == file.hash

    def keep(self, result: Result) -> None:
        """Writes a receipt once the result's shards are durable. That waits for the disk, so workers do not.

        Each such wait also holds up the workers' writes, so nothing else is made durable yet. After a power
        cut, a receipt or a small file that is not whole only means that its task runs again.
        """
        if not result.refuted:
            self._pending.append(self._syncing.submit(self._write_receipt, result))

    def _write_receipt(self, result: Result) -> None:
        for shard in result.shards():
            staging_files.sync(self._staging.staged(shard))
        self._staging.receipt(result.key).write_bytes(to_json([result]))

    def __enter__(self) -> "Ledger":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._syncing.shutdown()
        if error is None:
            for pending in self._pending:
                pending.result()
