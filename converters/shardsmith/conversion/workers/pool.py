"""Runs jobs in joblib's worker processes or on a cluster. Small jobs and data in memory stay in this process."""

import gc
import itertools
import logging
import os
import signal
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pickle import PicklingError
from typing import Any, TypeVar

from shardsmith.conversion.workers.cluster import DaskCluster
from shardsmith.conversion.workers.job import Job, deadly, stalled, unsendable
from shardsmith.conversion.workers.progress import ProgressReporter, ProgressTracker
from shardsmith.filesystems import object_store
from shardsmith.store.staging import Staging
from shardsmith.system import resources

T = TypeVar("T")
R = TypeVar("R")

_STALL_TIMEOUT = 900  # seconds
_TRIES = 3
_START_SECONDS = 3  # of work, from which starting workers pays
_MAX_THREADS = 8  # more would mostly wait for the GIL
_MIN_THREAD_COST = 16 << 20  # of an average job. A smaller one is mostly Python, which threads only slow down.
_MIN_PARALLEL_COST = 256 << 20  # as `estimated_cost`. Starting workers takes longer than that much work.
_MIN_ONLY_RUN_COST = 2 << 30  # the same where no later run would use the workers, which are a tenth faster than threads

_is_only_run = threading.Event()


def expect_one_run() -> None:
    """Says that the process ends after its conversion, as a command does."""
    _is_only_run.set()


@dataclass(frozen=True)
class WorkerPool:
    """Runs jobs on `count` workers, and ends one that makes no progress for `stall_timeout` seconds.

    Workers outlive a run, and keep the modules that they have imported. A run with a user's function gets new ones.
    """

    staging: Staging
    count: int | None = None
    stall_timeout: float | None = None
    cluster: DaskCluster | None = None
    functions: Sequence[Callable[..., Any]] = ()  # of the user, which the jobs call
    is_thread_safe: bool = False  # whether the jobs run no code but Shardsmith's
    has_data_in_memory: bool = False  # which threads share, while a process would need a copy

    def with_spare_core(self, jobs: Sequence[Job[R]]) -> list[int]:
        """Returns the places of the jobs that gain from a second thread: the last, if too few for all workers."""
        count = self.count or resources.worker_count()
        if count == 1 or self.cluster or not self.is_thread_safe:
            return []
        large = [i for i, job in enumerate(jobs) if job.group.estimated_cost >= _MIN_THREAD_COST]
        return large[len(large) - len(large) % count :]

    def run(self, jobs: Sequence[Job[R]], title: str) -> Generator[tuple[int, R], None, None]:
        """Yields results with their jobs' places, as they are ready. Closing the iterator ends the busy workers."""
        if self.cluster:
            yield from self.cluster.run(jobs, title, self.stall_timeout or _STALL_TIMEOUT, self.count, self.functions)
            return
        tracker = ProgressTracker(self.staging.scratch(), len(jobs))
        with tracker.watching(title, sum(job.group.input_bytes for job in jobs), self.stall_timeout or _STALL_TIMEOUT):
            if (threads := self._threads_for(jobs)) is None:
                yield from self._with_retries(jobs, tracker)
            elif threads == 1:
                yield from (_run(job, self.staging, ProgressReporter(tracker.path, i)) for i, job in enumerate(jobs))
            else:
                yield from self._in_threads(jobs, tracker, threads)

    def _threads_for(self, jobs: Sequence[Job[R]]) -> int | None:
        """Returns the number of threads of this process to run the jobs in, or None if they need worker processes."""
        if self.stall_timeout is not None:  # only a process can be stopped
            return None
        if self.count == 1 or len(jobs) < 2:
            return 1
        cost = sum(job.group.estimated_cost for job in jobs)
        is_small = self.count is None and cost < _MIN_PARALLEL_COST
        is_short = _is_only_run.is_set() and self.count is None and cost < _MIN_ONLY_RUN_COST
        suits_threads = is_small or is_short or self.has_data_in_memory
        if self.is_thread_safe and suits_threads and cost >= _MIN_THREAD_COST * len(jobs):
            return min(self.count or resources.worker_count(), len(jobs), _MAX_THREADS)
        return 1 if is_small else None

    def _in_threads(self, jobs: Sequence[Job[R]], tracker: ProgressTracker, threads: int) -> Iterator[tuple[int, R]]:
        stop = threading.Event()
        with ThreadPoolExecutor(threads, thread_name_prefix="shardsmith") as pool:
            try:
                slots = (ProgressReporter(tracker.path, i, stop) for i in range(len(jobs)))
                yield from pool.map(_run, jobs, itertools.repeat(self.staging), slots)
            finally:
                stop.set()

    def map(self, jobs: Sequence[Job[R]], title: str) -> list[R]:
        """Returns the results in the order of the jobs."""
        return [result for _, result in sorted(self.run(jobs, title), key=lambda pair: pair[0])]

    def _with_retries(self, jobs: Sequence[Job[R]], tracker: ProgressTracker) -> Iterator[tuple[int, R]]:
        """One dead worker takes all others with it, so the jobs that were running go on one at a time."""
        import joblib
        from joblib.externals.loky.process_executor import TerminatedWorkerError

        count = min(self.count or resources.worker_count(), len(jobs))
        left = dict(enumerate(jobs))
        failures: Counter[int] = Counter()
        owner = self.staging.scratch.run if self.functions else None
        while left:
            suspects = [i for i in left if failures[i]]
            chosen = (suspects or list(left))[: 1 if suspects or count == 1 else None]
            pool = _pool(max(count, 2), "generator_unordered", owner)  # with 1, joblib would run the job right here
            try:
                for i, result in pool(
                    joblib.delayed(_run)(jobs[i], self.staging, ProgressReporter(tracker.path, i)) for i in chosen
                ):
                    del left[i]
                    yield i, result
            except (BrokenProcessPool, PicklingError) as error:
                if not isinstance(error, TerminatedWorkerError):
                    raise unsendable(error.__cause__ or error) from error
                busy, quiet = tracker.take_busy(), tracker.stalled
                tracker.stalled = set()
                for i in quiet or busy or [i for i in chosen if i in left][:1]:
                    failures[i] += 1
                    if failures[i] == _TRIES:
                        raise (
                            stalled(jobs[i], self.stall_timeout or _STALL_TIMEOUT) if quiet else deadly(jobs[i])
                        ) from None
                logging.getLogger("shardsmith").warning(
                    "A worker %s. Trying its task again.", "stalled" if quiet else "was killed"
                )


def spread(count: int | None, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Maps a function over items, in order. It starts workers if the first items are slow enough to justify that."""
    found, began = [], time.perf_counter()
    least = _START_SECONDS if count is None else _START_SECONDS / 10  # those asked for will start in any case
    for done, item in enumerate(items, 1):
        found.append(function(item))
        spent = time.perf_counter() - began
        if count != 1 and spent > least / 10 and spent / done * (len(items) - done) > least:
            break
    else:
        return found
    import joblib

    rest, count = items[len(found) :], count or resources.worker_count()
    size = -(-len(rest) // (8 * count))
    calls = (joblib.delayed(_map)(function, rest[at : at + size]) for at in range(0, len(rest), size))
    try:
        return found + [each for part in _pool(count, "list")(calls) for each in part]
    except BrokenProcessPool:  # a worker was killed
        return found + _map(function, rest)


def _map(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    return [function(item) for item in items]


def _pool(count: int, return_as: str, owner: str | None = None) -> Any:
    """joblib reuses its workers only while their initializer has the same arguments.

    So a new `owner` gets new workers. So do new settings of the object stores, which a worker inherits when it starts.
    """
    import joblib

    # Between two jobs, loky replaces a worker that has grown by 300 MB. That loses nothing.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs", UserWarning)
    start = {"initializer": _start_worker, "initargs": (os.getpid(), owner, object_store.settings())}
    return joblib.Parallel(count, backend="loky", batch_size=1, max_nbytes=None, return_as=return_as, **start)


def _run(job: Job[R], staging: Staging, slot: ProgressReporter) -> tuple[int, R]:
    resources.keep_freed_memory()
    slot(0)
    result = job.run(staging, slot)
    slot(0, is_busy=False)
    return slot.number, result


def _start_worker(parent: int, _owner: str | None, _settings: dict[str, str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends the workers
    logging.getLogger("shardsmith").setLevel(logging.ERROR)
    gc.freeze()  # without psutil, joblib collects every second, which would scan all imported objects

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)  # an orphan would go on writing into a folder whose lock is gone

    threading.Thread(target=watch, daemon=True).start()
