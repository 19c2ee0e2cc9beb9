"""Runs jobs on a Dask cluster, through its own futures. joblib's backend for it hangs if a task keeps killing workers.

Only jobs and their small results travel through the scheduler. Workers read inputs and write shards themselves.
"""

import contextlib
import functools
import importlib.metadata
import logging
import pickle
import queue
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import xxhash

from shardsmith import filesystems
from shardsmith.conversion.planning import function_digests
from shardsmith.conversion.workers import progress
from shardsmith.conversion.workers.job import Job, deadly, stalled, unsendable
from shardsmith.messages import wording
from shardsmith.options import extras
from shardsmith.options.errors import Error
from shardsmith.store.staging import Staging
from shardsmith.system import user_modules

R = TypeVar("R")

_TICK = 0.5
_SHARING = "Each worker must see the inputs and the output under the same paths as this host, or use an object store."

_importing = threading.Lock()


class DaskCluster:
    """A connection to a Dask scheduler, on whose workers the jobs of one run are done."""

    def __init__(self, client: Any, staging: Staging) -> None:
        self._client, self._staging = client, staging

    @classmethod
    @contextlib.contextmanager
    def connect(cls, address: str, staging: Staging) -> Iterator["DaskCluster"]:
        distributed = extras.library("dask", "--scheduler")
        try:
            client = distributed.Client(address, set_as_default=False)
        except (OSError, ValueError, RuntimeError) as error:
            raise Error(
                f"--scheduler: no Dask scheduler answers at {wording.quote(address, 200)} ({error}). Check the address."
            ) from None
        with client:
            try:
                yield cls(client, staging)
            finally:
                with contextlib.suppress(Exception):  # the cluster may be gone, and its files with it
                    if client.status == "running":
                        client.sync(client._run, staging.scratch.clear_host, on_error="ignore", callback_timeout=5)

    def run(
        self,
        jobs: Sequence[Job[R]],
        title: str,
        patience: float,
        most: int | None,
        functions: Sequence[Callable[..., Any]],
    ) -> Iterator[tuple[int, R]]:
        """`most` limits the jobs that run at once. `functions` are those of the user that the jobs call."""
        # Workers look for this file. One that wrote to a disk of its own would otherwise lose its shards.
        self._staging.filesystem.write(proof := f"{self._staging.path}/{self._staging.scratch.name()}", b"")
        with progress.bar(title, sum(job.group.input_bytes for job in jobs)) as bar:
            work = functools.partial(_work, self._staging, proof, _release())
            batch = _SubmittedJobs(self._client, jobs, work, bar, functions)
            self._client.subscribe_topic(proof, batch.hear)
            try:
                yield from batch.results(range(len(jobs)), patience, most)
                # Dask blames every task that a dead worker had, so each gets a turn alone.
                for suspect in sorted(batch.suspects):
                    batch.suspects.clear()
                    yield from batch.results([suspect], patience, 1)
                    if batch.suspects:
                        raise deadly(jobs[suspect])
            finally:
                batch.cancel()


class _SubmittedJobs:
    """Submits a list of jobs a few at a time, and follows their progress to find those that stall or kill workers."""

    def __init__(
        self,
        client: Any,
        jobs: Sequence[Job[Any]],
        work: Callable[..., Any],
        bar: Any,
        functions: Sequence[Callable[..., Any]],
    ) -> None:
        self.suspects: list[int] = []
        self._functions, self._digests = functions, _digests(functions)
        self._client, self._jobs, self._work, self._bar = client, jobs, work, bar
        self._futures: dict[int, Any] = {}
        self._finished: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._done = [0] * len(jobs)
        # Counting ticks, not seconds, keeps a suspended run from taking its workers for stalled when it goes on.
        self._ticks = self._last_sign = 0
        self._signs: dict[int, int] = {}  # by job that has begun

    def hear(self, event: tuple[float, Sequence[int]]) -> None:
        place, done = event[1]
        if place in self._futures:
            self._last_sign = self._signs[place] = self._ticks
            self._advance(place, done)

    def _advance(self, place: int, done: int) -> None:
        self._bar.update(done - self._done[place])
        self._done[place] = done

    def results(self, places: Sequence[int], patience: float, most: int | None) -> Iterator[tuple[int, Any]]:
        from distributed import KilledWorker

        waiting, threads = deque(places), self._threads()
        if not threads:
            logging.getLogger("shardsmith").warning("The cluster has no workers yet. Waiting for one.")
        while waiting or self._futures:
            # Enough for a cluster that scales with its queue to grow, and no more, since the scheduler holds them.
            while waiting and len(self._futures) < (most or 4 * threads + 64):
                self._submit(waiting.popleft())
            try:
                place = self._finished.get(timeout=_TICK)
            except queue.Empty:
                threads = self._watch(patience)
                continue
            future, self._last_sign = self._futures.pop(place), self._ticks
            try:
                result = future.result()
            except KilledWorker:
                self.suspects.append(place)
                continue
            except (Error, OSError):
                raise
            except Exception as error:
                if future.status != "error" or "deserializ" in str(error) or isinstance(error, ImportError):
                    raise _broken(error) from None
                raise
            self._advance(place, self._jobs[place].group.input_bytes)
            yield place, result

    def _submit(self, place: int) -> None:
        import cloudpickle

        try:
            # As bytes, which Dask does not search for tasks of its own.
            job = cloudpickle.dumps((self._functions, self._digests, self._jobs[place]))
        except (pickle.PicklingError, TypeError) as error:
            raise unsendable(error) from None
        self._signs.pop(place, None)
        self._futures[place] = self._client.submit(self._work, place, job, key=f"shardsmith-{uuid.uuid4().hex}")
        self._futures[place].add_done_callback(lambda _: self._finished.put(place))

    def _threads(self) -> int:
        try:
            return sum(self._client.nthreads().values())
        except Exception as error:  # Dask raises errors of many types once its scheduler is gone
            raise _broken(error) from None

    def _watch(self, patience: float) -> int:
        """A thread cannot be ended, so a stalled job fails the run at once. Returns the cluster's threads."""
        self._ticks += 1
        horizon, threads = self._ticks - patience / _TICK, self._threads()
        late = [place for place in self._futures if self._signs.get(place, self._ticks) < horizon]
        running = {key for keys in self._client.processing().values() for key in keys} if late else set()
        for place in late:
            if self._futures[place].key in running:
                raise stalled(self._jobs[place], patience)
            del self._signs[place]  # its worker died, and it waits for another
        if self._last_sign < horizon:
            raise Error(
                f"the cluster has {'begun no task' if threads else 'had no worker'} for {patience:g} s. "
                "Start workers, or raise --stall-timeout. Nothing was published, and finished work is kept."
            )
        return threads

    def cancel(self) -> None:
        with contextlib.suppress(Exception):
            self._client.cancel(list(self._futures.values()))


def _broken(error: Exception) -> Error:
    cause = wording.printable(str(error).strip().partition("\n")[0] or type(error).__name__)
    return Error(
        f"the cluster failed ({cause}). Check that its scheduler runs, and that it and all workers have the same "
        "packages as this host. Nothing was published, and finished work is kept."
    )


@functools.cache
def _release() -> str:
    """Returns the version with a digest of the code, because all commits between two releases have one version."""
    package, hasher = Path(__file__).parents[2], xxhash.xxh3_64()
    for path in sorted(package.rglob("*.py")):
        hasher.update(path.relative_to(package).as_posix().encode() + path.read_bytes())
    return f"{importlib.metadata.version('shardsmith')} (code {hasher.hexdigest()[:8]})"


def _digests(functions: Sequence[Callable[..., Any]]) -> list[str | None]:
    return [text.digest if text and text.is_loaded else None for text in map(function_digests.text_of, functions)]


@functools.lru_cache(64)
def _forget_edited_modules(_run: str) -> None:
    """Does its work once for each run, so that all tasks of a run have the same code."""
    import psutil  # type: ignore[import-untyped]  # it comes with Dask

    user_modules.forget_edited(process_start=psutil.Process().create_time())


def _received(job: bytes, run: str, worker: str) -> Job[Any]:
    """Unpickles a job, which imports its functions, and checks that they are those of the host that sent it."""
    with _importing:
        _forget_edited_modules(run)
        with user_modules.tracking():
            functions, sent, received = pickle.loads(job)
        digests = _digests(functions)
    if any(ours and theirs and ours != theirs for ours, theirs in zip(digests, sent, strict=True)):
        raise Error(f"worker {worker} has another text of the source's function than this host. Copy its module there.")
    return received  # type: ignore[no-any-return]


def _work(staging: Staging, proof: str, release: str, place: int, job: bytes) -> Any:
    """Runs in a thread of a worker."""
    import distributed

    worker = distributed.get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    if release != _release():
        raise Error(
            f"worker {worker.address} has Shardsmith {_release()}, and this host {release}. Install the same one on "
            "all hosts, and restart the workers."
        )
    if not filesystems.exists(proof):
        raise Error(f"worker {worker.address} does not see {staging.root}. {_SHARING}")
    done, told = 0, float("-inf")

    def report(work: int) -> None:
        nonlocal done, told
        done += work
        if task.state == "cancelled":
            raise Error("the run has ended.")
        if time.monotonic() > told + _TICK:
            told = time.monotonic()
            worker.log_event(proof, (place, done))

    report(0)
    try:
        received = _received(job, staging.scratch.run, worker.address)
        with user_modules.tracking():  # a function may import modules as it runs
            return received.run(staging, report)
    except FileNotFoundError as error:
        raise Error(wording.printable(f"worker {worker.address} does not see {error.filename}. {_SHARING}")) from None
