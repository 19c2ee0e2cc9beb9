"""Runs the jobs of a stream in threads, and cuts their records into batches."""

import itertools
import os
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import TypeVar

import numpy as np

from shardsmith.options.errors import UsageError
from shardsmith.prediction.records import NewRecords
from shardsmith.prediction.viewing import Features, RecordViewer
from shardsmith.system import resources

T = TypeVar("T")
Job = Iterator[NewRecords]  # which reads nothing until it is iterated

_AHEAD = 4  # the parts that a job reads before it waits for the consumer
_CHUNK_BYTES = 8 << 20
_MOST_THREADS = 16


def thread_count() -> int:
    return min(resources.cpu_count(), _MOST_THREADS)


def in_order(jobs: Iterator[Job], *, reads_ahead: bool) -> Generator[NewRecords, None, None]:
    """Yields the records of all jobs in order, while several run. A single job gets a thread only to read ahead."""
    first = list(itertools.islice(jobs, 2))
    if len(first) == 1 and not reads_ahead:
        yield from first[0]
        return
    waiting, threads = itertools.chain(first, jobs), thread_count()
    with ThreadPoolExecutor(threads, "shardsmith") as pool:

        def advance(job: Job) -> tuple[Job, Future[list[NewRecords]]]:
            return job, pool.submit(list, itertools.islice(job, _AHEAD))

        running = deque(map(advance, itertools.islice(waiting, threads)))
        while running:
            job, future = running.popleft()
            if len(parts := future.result()) == _AHEAD:
                running.appendleft(advance(job))
            else:
                running.extend(map(advance, itertools.islice(waiting, 1)))
            yield from parts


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


def batches(parts: Iterable[NewRecords], viewer: RecordViewer, size: int) -> Iterator[tuple[Features, NewRecords]]:
    """Yields batches of `size` samples with their origins. Small batches go through the views together."""
    spec = viewer.spec
    step = size if spec.buckets else size * max(1, _CHUNK_BYTES // (size * sum(f.bytes for f in spec.fields) + 1))
    held: list[NewRecords] = []
    waiting = done = 0  # of the held records' samples, how many are yet to be delivered, and how many have been
    with ThreadPoolExecutor(thread_count(), "shardsmith") as pool:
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
                    yield features, records.origins(rows[a:b])
            waiting -= ready
            held, done = ([records[rows[end] :]], int(numbers[end])) if waiting else ([], 0)
