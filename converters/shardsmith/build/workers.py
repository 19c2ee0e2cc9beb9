"""Runs jobs in joblib's worker processes, or in this one where that is all that there is to use."""

import logging
import os
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pickle import PicklingError
from typing import Protocol, TypeVar

from shardsmith.build.progress import Board, Slot
from shardsmith.build.task import Group
from shardsmith.spec.errors import Error
from shardsmith.store.staging import Staging

R_co = TypeVar("R_co", covariant=True)
R = TypeVar("R")

_PATIENCE = 900
_TRIES = 3
_LEAST_EFFORT = 256 << 20  # starting workers takes longer than this much work


class Job(Protocol[R_co]):
    @property
    def group(self) -> Group: ...

    def run(self, staging: Staging, report: Callable[[int], None]) -> R_co: ...


@dataclass(frozen=True)
class Workers:
    staging: Staging
    count: int | None = None
    patience: float | None = None

    def run(self, jobs: Sequence[Job[R]], title: str) -> Generator[tuple[int, R], None, None]:
        """Yields results with their jobs' places, as they are ready. Closing the iterator ends the busy workers."""
        board = Board(self.staging.scratch(), len(jobs))
        with board.watching(title, sum(job.group.work for job in jobs), self.patience or _PATIENCE):
            is_small = self.count is None and sum(job.group.effort for job in jobs) < _LEAST_EFFORT
            if self.patience is None and (self.count == 1 or len(jobs) < 2 or is_small):
                yield from (_run(job, self.staging, Slot(board.path, i)) for i, job in enumerate(jobs))
            else:
                yield from self._with_retries(jobs, board)

    def _with_retries(self, jobs: Sequence[Job[R]], board: Board) -> Iterator[tuple[int, R]]:
        """One dead worker takes all others with it, so the jobs that were running go on one at a time."""
        import joblib
        from joblib.externals.loky.process_executor import TerminatedWorkerError

        count = min(self.count or joblib.cpu_count(), len(jobs))
        left = dict(enumerate(jobs))
        strikes: Counter[int] = Counter()
        while left:
            suspects = [i for i in left if strikes[i]]
            chosen = (suspects or list(left))[: 1 if suspects or count == 1 else None]
            pool = joblib.Parallel(
                n_jobs=max(count, 2),  # with 1, joblib would run the job in this process
                backend="loky",
                batch_size=1,
                max_nbytes=None,
                return_as="generator_unordered",
                initializer=_start_worker,
                initargs=(os.getpid(),),
            )
            try:
                for i, result in pool(joblib.delayed(_run)(jobs[i], self.staging, Slot(board.path, i)) for i in chosen):
                    del left[i]
                    yield i, result
            except (BrokenProcessPool, PicklingError) as error:
                if not isinstance(error, TerminatedWorkerError):
                    cause = str(error.__cause__ or error).strip(" \"'\n").splitlines()[-1]
                    raise Error(
                        f"a task could not be sent to a worker ({cause}). Put the source's function into a module "
                        "that workers can import, or use one worker."
                    ) from error
                busy, stalled = board.take_busy(), board.stalled
                board.stalled = set()
                for i in stalled or busy or [i for i in chosen if i in left][:1]:
                    strikes[i] += 1
                    if strikes[i] == _TRIES:
                        raise self._failure(jobs[i], bool(stalled)) from None
                logging.getLogger("shardsmith").warning(
                    "A worker %s. Trying its task again.", "stalled" if stalled else "was killed"
                )

    def _failure(self, job: Job[R], stalled: bool) -> Error:
        what, way_out = "killed its worker", "That is most often a lack of memory: free some, or leave the input out"
        if stalled:
            what = f"made no progress for {self.patience or _PATIENCE:g} s"
            way_out = "Check that the input can be read, or raise --stall-timeout"
        return Error(
            f"the task for {job.group.name} {what}, {_TRIES} times over. {way_out}. "
            "Nothing was published, and finished tasks are kept."
        )


def _run(job: Job[R], staging: Staging, slot: Slot) -> tuple[int, R]:
    slot(0)
    result = job.run(staging, slot)
    slot(0, is_busy=False)
    return slot.number, result


def _start_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends the workers
    logging.getLogger("shardsmith").setLevel(logging.ERROR)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)  # an orphan would go on writing into a folder whose lock is gone

    threading.Thread(target=watch, daemon=True).start()
