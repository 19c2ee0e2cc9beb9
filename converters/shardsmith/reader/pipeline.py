"""Runs an epoch in threads: one window is decoded, several batches at a time, while the next is fetched."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from shardsmith.features.base import Items
from shardsmith.reader.fetch import Blocks, Fetched
from shardsmith.reader.layout import Layout
from shardsmith.reader.order import Order, Window

T = TypeVar("T")

_CHUNK_BYTES = 8 << 20
_FETCH_BYTES = 4 << 20


@dataclass(frozen=True)
class Chunk(Generic[T]):
    """Some batches in a row."""

    steps: range
    bounds: list[int]  # of the batches, among the samples
    values: T


class Pipeline:
    def __init__(self, blocks: Blocks, order: Order, layout: Layout) -> None:
        self.order, self.layout, self._blocks = order, layout, blocks
        sample_bytes = max(int(blocks.size.sum() // blocks.records.sum()), layout.sample_bytes)
        # Work in Python is per chunk, so small batches go together. TensorFlow can only cut equal ones apart again.
        self._steps_per_chunk = max(1, _CHUNK_BYTES // (sample_bytes * order.batch_size)) if order.is_regular else 1

    def _plan(self, epoch: int, start_step: int) -> list[tuple[Window, list[range]]]:
        return [
            (window, [range(a, b) for a, b in itertools.pairwise(self._cuts(window, start_step))])
            for window in self.order.windows(epoch)
            if window.end_step > start_step
        ]

    def _cuts(self, window: Window, start_step: int) -> list[int]:
        cuts = [*range(window.first_step, window.end_step, self._steps_per_chunk), window.end_step]
        return sorted({max(cut, start_step) for cut in cuts})

    def first_steps(self, epoch: int, start_step: int) -> list[int]:
        """Returns where each of `chunks` begins. Starting at any of these gives the same chunks from there on."""
        return [steps.start for _, chunks in self._plan(epoch, start_step) for steps in chunks]

    def chunks(
        self, epoch: int, start_step: int, finish: Callable[[list[Items]], T]
    ) -> Generator[Chunk[T], None, None]:
        """`finish` gives the values their framework's form, in the threads."""
        plan = self._plan(epoch, start_step)
        if not plan:
            return
        pool = _Pool()
        try:
            upcoming = _Loading(self._blocks, plan[0][0], None)
            spare = None
            for number, (_, chunks) in enumerate(plan):
                current = upcoming
                starts = current.finish(pool)
                if number + 1 < len(plan):
                    upcoming = _Loading(self._blocks, plan[number + 1][0], spare)
                ahead: deque[Future[Chunk[T]]] = deque()
                for done, steps in enumerate(chunks, 1):
                    ahead.append(pool.submit(self._decode, current, starts, steps, finish))
                    upcoming.start(pool, done / len(chunks))
                    if len(ahead) > pool.threads:
                        yield ahead.popleft().result()
                while ahead:
                    yield ahead.popleft().result()
                spare = current.fetched.data
        finally:
            pool.close()

    def _decode(
        self, loaded: "_Loading", starts: NDArray[np.int64], steps: range, finish: Callable[[list[Items]], T]
    ) -> Chunk[T]:
        first = steps.start - loaded.window.first_step
        bounds = loaded.window.bounds[first : first + len(steps) + 1]
        columns = loaded.fetched.decode(self.layout.decoder, starts[bounds[0] : bounds[-1]])
        return Chunk(steps, (bounds - bounds[0]).tolist(), finish(self.layout.apply(columns)))


class _Pool:
    def __init__(self) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.threads = min(cores, 8)
        self._executor = ThreadPoolExecutor(self.threads, thread_name_prefix="shardsmith")

    def submit(self, job: Callable[..., T], *arguments: Any) -> Future[T]:
        try:
            return self._executor.submit(job, *arguments)
        except RuntimeError:  # the main thread has ended, and with it every executor, but someone still reads
            done: Future[T] = Future()
            done.set_result(job(*arguments))
            return done

    def close(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)


class _Loading:
    """A window on its way into memory."""

    def __init__(self, blocks: Blocks, window: Window, spare: NDArray[np.uint8] | None) -> None:
        self.window = window
        self.fetched = Fetched(blocks, window.blocks, spare)
        self._parts = self.fetched.parts(_FETCH_BYTES)
        self._jobs: list[Future[None]] = []

    def start(self, pool: _Pool, share: float) -> None:
        """Sees to it that this share of the window has been asked for."""
        for part in self._parts[len(self._jobs) : round(share * len(self._parts))]:
            self._jobs.append(pool.submit(self.fetched.read, part))

    def finish(self, pool: _Pool) -> NDArray[np.int64]:
        """Returns where the window's records start, in the order that they are delivered."""
        self.start(pool, 1)
        for job in self._jobs:
            job.result()
        return self.window.arrange(self.fetched.starts)


def batches(chunks: Iterator[Chunk[list[NDArray[Any]]]], layout: Layout) -> Iterator[Any]:
    for chunk in chunks:
        for start, stop in itertools.pairwise(chunk.bounds):
            yield layout.nest([array[start:stop] for array in chunk.values])
