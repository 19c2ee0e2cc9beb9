"""Runs tasks in joblib's worker processes, or in this one where that is all that there is to use."""

import logging
import os
import signal
import threading
import time
from collections.abc import Generator, Sequence
from concurrent.futures.process import BrokenProcessPool

from shardsmith.build import progress
from shardsmith.build.task import Result, Task
from shardsmith.spec.errors import Error
from shardsmith.store.staging import Staging


def run(tasks: Sequence[Task], staging: Staging, workers: int | None, title: str) -> Generator[Result, None, None]:
    """Yields results as they are ready. Closing the iterator ends the workers that are busy."""
    with progress.following(staging.scratch(), title, sum(task.work for task in tasks)) as counters:
        calls = [(task, staging, progress.Counter(counters, slot)) for slot, task in enumerate(tasks)]
        if (
            workers == 1
            or len(tasks) == 1
            or sum(piece.weight for task in tasks for piece in task.pieces) < _least(workers)
        ):
            yield from (Task.run(*call) for call in calls)
            return
        import joblib

        pool = joblib.Parallel(
            n_jobs=min(workers or joblib.cpu_count(), len(tasks)),
            backend="loky",
            batch_size=1,
            max_nbytes=None,
            return_as="generator_unordered",
            initializer=_start_worker,
            initargs=(os.getpid(),),
        )
        try:
            yield from pool(joblib.delayed(Task.run)(*call) for call in calls)
        except BrokenProcessPool:
            raise Error(
                "a worker process was killed, most often for lack of memory. Nothing was published. "
                "Finished tasks are kept: run the same command again, perhaps with fewer --workers."
            ) from None


def _least(workers: int | None) -> int:
    """Starting workers takes longer than writing this much, so only an explicit number starts them for less."""
    return 0 if workers else 256 << 20


def _start_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends the workers
    logging.getLogger("shardsmith").setLevel(logging.ERROR)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)  # an orphan would go on writing into a folder whose lock is gone

    threading.Thread(target=watch, daemon=True).start()
