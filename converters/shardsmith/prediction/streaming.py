"""Runs the jobs of a stream in threads, and cuts their records into batches."""

import itertools
import os
import queue
import shutil
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any, TypeVar

import numpy as np

from shardsmith.options.errors import UsageError
from shardsmith.prediction.records import NewRecords
from shardsmith.prediction.viewing import Features, RecordViewer

T = TypeVar("T")
Job = Callable[[], Generator[NewRecords, None, None]]

_AHEAD = 3  # the parts that a job may have ready before it waits for the consumer
_CHUNK_BYTES = 8 << 20


class _JobThread:
    """Runs one job a few parts ahead of its consumer."""

    def __init__(self, job: Job) -> None:
        self._parts: queue.Queue[NewRecords | BaseException | None] = queue.Queue(_AHEAD)
        self._is_stopped, self._process = False, os.getpid()
        self._thread = threading.Thread(target=self._run, args=(job,), name="shardsmith", daemon=True)
        self._thread.start()

    def _run(self, job: Job) -> None:
        ending = None
        try:
            with closing(job()) as parts:
                for part in parts:
                    self._parts.put(part)
                    if self._is_stopped:
                        return
        except BaseException as error:
            ending = error
        self._parts.put(ending)

    def __iter__(self) -> Iterator[NewRecords]:
        while (part := self._parts.get()) is not None:
            if isinstance(part, BaseException):
                raise part
            yield part

    def stop(self) -> None:
        if self._process != os.getpid():  # a forked child lacks the thread, which may have held the queue's lock
            return
        self._is_stopped = True
        while not self._parts.empty():  # which makes room for the last things that the job may put
            self._parts.get()
        if not sys.is_finalizing() and threading.current_thread() is not self._thread:
            self._thread.join()


def in_order(jobs: Iterable[Job], threads: int) -> Generator[NewRecords, None, None]:
    """Yields the records of all jobs in order, while up to `threads` of them run."""
    waiting = iter(jobs)
    running = deque(map(_JobThread, itertools.islice(waiting, threads)))
    try:
        while running:
            yield from running[0]
            running.popleft()
            running.extend(map(_JobThread, itertools.islice(waiting, 1)))
    finally:
        for each in running:
            each.stop()


@contextmanager
def scratch_folder() -> Iterator[str]:
    """Yields a temporary folder, which a forked child leaves to its parent."""
    folder, process = tempfile.mkdtemp(prefix="shardsmith-"), os.getpid()
    try:
        yield folder
    finally:
        if process == os.getpid():
            shutil.rmtree(folder, ignore_errors=True)


def across_forks(start: Callable[[], Generator[T, None, None]], *, can_repeat: bool) -> Iterator[T]:
    """Yields what `start` gives. A forked child has none of its threads, so it starts again and skips to its place."""
    process, done = os.getpid(), 0
    while True:
        with closing(start()) as items:
            for item in itertools.islice(items, done, None):
                done += 1
                yield item
                if process != os.getpid():
                    break
            else:
                return
        if not can_repeat:
            raise UsageError(
                "these batches come from rows in memory, and were begun before the process forked. Call batches in "
                "the child process."
            )
        process = os.getpid()


def batches(
    parts: Iterable[NewRecords], viewer: RecordViewer, size: int, threads: int
) -> Iterator[tuple[Features, dict[str, Any]]]:
    """Yields batches of `size` samples with their origins. Small batches go through the views together."""
    spec = viewer.spec
    step = size if spec.buckets else size * max(1, _CHUNK_BYTES // (size * sum(f.bytes for f in spec.fields) + 1))
    held: list[NewRecords] = []
    waiting = done = 0  # of the held records' samples, how many are yet to be delivered, and how many have been
    with ThreadPoolExecutor(threads, "shardsmith") as pool:
        for part in itertools.chain(parts, [None]):
            if part is not None:
                held.append(part)
                waiting += len(viewer.samples(part)[0])
            if not (ready := waiting if part is None else waiting - waiting % size):
                continue
            records, end = held[0] if len(held) == 1 else NewRecords.joined(held), done + ready
            rows, numbers = viewer.samples(records)
            for start in range(done, end, step):
                own = slice(start, min(start + step, end))
                bounds = np.r_[start : own.stop : size, own.stop]
                found = viewer.batches(records, rows[own], numbers[own], bounds - start, pool.map)
                for features, (a, b) in zip(found, itertools.pairwise(bounds), strict=True):
                    yield features, {"source": records.sources[rows[a:b]], "line": records.lines[rows[a:b]]}
            waiting -= ready
            held, done = ([records[rows[end] :]], int(numbers[end])) if waiting else ([], 0)
