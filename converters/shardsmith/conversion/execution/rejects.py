"""Keeps a task's rejects, as Parquet files of bounded size."""

from collections.abc import Iterable

from shardsmith.kernels import arrays
from shardsmith.parsing.rejects import Reject
from shardsmith.store import parquet
from shardsmith.store.manifest import File
from shardsmith.store.staging import Staging

SHOWN = 5
_BUFFER_BYTES = 16 << 20


class RejectWriter:
    """Writes rejects to staging, counts them, and keeps the first few for messages."""

    def __init__(self, staging: Staging) -> None:
        self.count = 0
        self.first: list[Reject] = []
        self._staging = staging
        self._waiting: list[Reject] = []
        self._size = 0
        self._files: list[File] = []

    def add(self, rejects: Iterable[Reject]) -> None:
        for reject in rejects:
            self.count += 1
            if len(self.first) < SHOWN:
                self.first.append(reject.brief())
            self._waiting.append(reject)
            self._size += 200 + len(reject.record or "")
            if self._size > _BUFFER_BYTES:
                self._flush()

    def finish(self) -> list[File]:
        self._flush()
        return self._files

    def _flush(self) -> None:
        if self._waiting:
            values = {name: [getattr(reject, name) for reject in self._waiting] for name in parquet.REJECTS.names}
            columns = {n: arrays.from_ints(v) if n == "line" else arrays.from_strings(v) for n, v in values.items()}
            self._files.append(self._staging.add("rejects", parquet.to_bytes(columns)))
            self._waiting, self._size = [], 0
