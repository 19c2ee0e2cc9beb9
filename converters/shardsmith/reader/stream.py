"""Fetches and decodes the batches of an epoch in threads.

One window is decoded, several batches at a time, while the next is fetched.
"""

import functools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from shardsmith.reader import nesting
from shardsmith.reader.batch_function import BatchFunction
from shardsmith.reader.batch_spec import BatchSpec
from shardsmith.reader.chunk_samples import ChunkSamples, Fetched
from shardsmith.reader.order import ShuffleWindow
from shardsmith.reader.sampler import Sampler, steps_by_window
from shardsmith.reader.selection.fetching import FetchedRows, JoinedBlocks
from shardsmith.reader.selection.packing import FetchedRuns
from shardsmith.reader.selection.sampling import DrawnWindow, SelectionSampler
from shardsmith.system import resources

T = TypeVar("T")

_CHUNK_BYTES = 8 << 20
_MAPPED_STEPS = 8  # in a chunk, because a function can be slow, and can make its batches much larger
_FETCH_BYTES = 8 << 20
# The limit on chunks that are being decoded or wait to be taken. There is always room for one.
_AHEAD_BYTES = min(256 << 20, resources.memory_bytes() // 8)
_PRELOADED_BYTES = min(1 << 30, resources.memory_bytes() // 8)  # of shards. More would delay the first batch.


@dataclass(frozen=True)
class BatchChunk(Generic[T]):
    """Consecutive batches that were decoded together."""

    steps: range
    bounds: list[int]  # of the batches, among the samples
    values: T


Finish = Callable[[BatchChunk[list[Any]]], T]


class BatchStream:
    """Fetches, checks and decodes the rows that a sampler chooses, and applies the views to them."""

    def __init__(
        self, joined: JoinedBlocks, sampler: Sampler | SelectionSampler, spec: BatchSpec, function: BatchFunction | None
    ) -> None:
        self.joined, self.blocks, self.function = joined, joined.sources[0], function
        self.sampler, self.order, self.spec = sampler, sampler.order, spec
        # After a resume with another number of ranks: an epoch, and the sampler that finishes it.
        self.resumed: tuple[int, SelectionSampler] | None = None
        row_bytes = 0 if spec.pack else joined.mean_row_bytes() * (spec.width or 1)
        batch_bytes = self.order.batch_size * max(row_bytes, spec.decoded_bytes)
        # Python's overhead is per chunk, so small batches share one. TensorFlow can only split equal batches again.
        is_even = self.order.is_regular and not spec.buckets
        self.steps_per_chunk = max(1, _CHUNK_BYTES // batch_bytes) if is_even else 1
        if function:
            self.steps_per_chunk = min(self.steps_per_chunk, _MAPPED_STEPS)
        self._most_ahead = max(1, _AHEAD_BYTES // (batch_bytes * self.steps_per_chunk))

    def first_steps(self, epoch: int, start_step: int) -> list[int]:
        """Returns the first step of each chunk. Starting at any of these steps gives the same chunks from there on."""
        return [n for _, own in self.schedule(epoch, start_step) for n in own[:: self.steps_per_chunk]]

    def schedule(self, epoch: int, start_step: int, stride: int = 1) -> list[tuple[ShuffleWindow, range]]:
        plan = self.sampler.schedule(epoch, start_step, stride)
        if not self.resumed or self.resumed[0] != epoch:
            return plan
        rest = self.resumed[1]
        before = steps_by_window([window for window, _ in plan], range(start_step, rest.first_step, stride))
        return [*before, *rest.schedule(epoch, start_step, stride)]

    def batches(self, epoch: int, start_step: int, stride: int = 1) -> Iterator[Any]:
        """Yields NumPy batches. Those that `stride` skips are not decoded."""
        if not self.function:
            return self.unmapped_batches(epoch, start_step, stride)
        chunks = self.chunks(epoch, start_step, functools.partial(self._mapped, self.function, epoch), stride)
        return (batch for chunk in chunks for batch in chunk.values)

    def unmapped_batches(self, epoch: int, start_step: int, stride: int = 1) -> Generator[Any, None, None]:
        for chunk in self.chunks(epoch, start_step, lambda chunk: self.spec.to_numpy(chunk.values), stride):
            yield from self._cut(chunk.values, chunk.bounds)

    def _cut(self, arrays: list[Any], bounds: list[int]) -> Iterator[Any]:
        batches = [*map(slice, bounds, bounds[1:])]
        return nesting.zipped(self.spec.nest([map(array.__getitem__, batches) for array in arrays]))

    def _mapped(self, function: BatchFunction, epoch: int, chunk: BatchChunk[list[Any]]) -> list[Any]:
        batches = self._cut(self.spec.to_numpy(chunk.values), chunk.bounds)
        return [function(batch, epoch, step) for step, batch in zip(chunk.steps, batches, strict=True)]

    def chunks(self, epoch: int, start_step: int, finish: Finish[T], stride: int = 1) -> Iterator[BatchChunk[T]]:
        """Yields chunks of batches. `finish` runs in the threads, and converts the values for the framework."""
        process = None
        while process != os.getpid():  # a forked child has none of its parent's threads, so it starts its own
            process = os.getpid()
            for chunk in self._run(epoch, start_step, finish, stride):
                start_step = chunk.steps[-1] + stride
                yield chunk
                if process != os.getpid():
                    break

    def _run(self, epoch: int, start_step: int, finish: Finish[T], stride: int) -> Iterator[BatchChunk[T]]:
        plan, size = self.schedule(epoch, start_step, stride), self.steps_per_chunk
        if not plan:
            return
        if self._shuffles_every_byte() and sum(shard.bytes for shard in self.blocks.shards) <= _PRELOADED_BYTES:
            self.blocks.folder.preload(self.blocks.shards)
        # The jobs of views need their own pool, or they would queue behind the chunks that wait for them. They often
        # wait for the GIL, so that pool has more threads than there are cores.
        pool, helpers = _ThreadPool(1), _ThreadPool(2)
        try:
            upcoming, spare = self._fetch(plan[0][0], None), None
            for number, (_, wanted) in enumerate(plan):
                (current := upcoming).finish(pool)
                if number + 1 < len(plan):
                    upcoming = self._fetch(plan[number + 1][0], spare)
                ahead: deque[Future[BatchChunk[T]]] = deque()
                for first in range(0, len(wanted), size):
                    steps = wanted[first : first + size]
                    ahead.append(pool.submit(self._decode, current, steps, epoch, helpers, finish))
                    # The next window is complete a little early, so that no thread waits for its last part.
                    upcoming.start(pool, min(1.25 * (first + size) / len(wanted), 1))
                    if len(ahead) > min(pool.threads, self._most_ahead):
                        yield ahead.popleft().result()
                while ahead:
                    yield ahead.popleft().result()
                spare = current.fetched.data
        finally:
            pool.close()
            helpers.close()

    def _shuffles_every_byte(self) -> bool:
        """Whether an epoch reads all of the shards, in a shuffled order."""
        layout = self.spec.layout
        has_all_rows = isinstance(self.sampler, Sampler) and self.order.world_size == 1
        has_all_keys = layout.has_row_records or len(layout.wanted) == len(layout.features)
        return self.order.shuffle and has_all_rows and has_all_keys and not self.blocks.is_long.any()

    def _fetch(self, window: ShuffleWindow, spare: NDArray[np.uint8] | None) -> "_WindowFetch":
        if isinstance(window, DrawnWindow):
            return _DrawnFetch(self, window, spare)
        fetched = self.blocks.reserve(window.blocks, self.spec.layout, spare)
        return _WindowFetch(window, fetched, functools.partial(self.sampler.places, window))

    def _decode(
        self, window: "_WindowFetch", steps: range, epoch: int, helpers: "_ThreadPool", finish: Finish[T]
    ) -> BatchChunk[T]:
        places, bounds, members = window.select(steps)
        samples = ChunkSamples(window.fetched, places, bounds, self.sampler, epoch, helpers.map, members)
        values = self.spec.apply(samples.fetched.decode(samples.records), samples)
        chunk = BatchChunk(steps, samples.bounds.tolist(), values)
        return BatchChunk(steps, chunk.bounds, finish(chunk))


class _ThreadPool:
    """A thread pool that is sized by the usable cores, and that still runs jobs while Python shuts down."""

    def __init__(self, per_core: int) -> None:
        cores, self._process = resources.cpu_count(), os.getpid()
        self.threads = min(cores, 8)
        self._executor = ThreadPoolExecutor(min(per_core * cores, 32), thread_name_prefix="shardsmith")

    def submit(self, job: Callable[..., T], *arguments: Any) -> Future[T]:
        try:
            return self._executor.submit(job, *arguments)
        except RuntimeError:  # the main thread has ended, and with it every executor, but someone still reads
            done: Future[T] = Future()
            done.set_result(job(*arguments))
            return done

    def map(self, job: Callable[[Any], None], items: Iterable[Any]) -> list[None]:
        return [future.result() for future in [self.submit(job, item) for item in items]]

    def close(self) -> None:
        if self._process == os.getpid():  # after a fork, a thread that no longer exists may hold its locks
            self._executor.shutdown(wait=False, cancel_futures=True)


class _WindowFetch:
    """Fetches the blocks of one shuffle window in the background."""

    def __init__(self, window: ShuffleWindow, fetched: Fetched, arrange: Callable[[], NDArray[np.int64]]) -> None:
        """`arrange` returns the places of the window's samples in the order of delivery."""
        self._window, self.fetched, self._arrange = window, fetched, arrange
        self._places: Future[NDArray[np.int64]] | None = None
        self._parts: list[Any] = self.fetched.parts(_FETCH_BYTES)
        self._jobs: list[Future[None]] = []

    def start(self, pool: _ThreadPool, share: float) -> None:
        """Submits fetch jobs until this fraction of the window has been requested."""
        self._places = self._places or pool.submit(self._arrange)
        for part in self._parts[len(self._jobs) : round(share * len(self._parts))]:
            self._jobs.append(pool.submit(self.fetched.read, part))

    def finish(self, pool: _ThreadPool) -> None:
        self.start(pool, 1)
        for job in self._jobs:
            job.result()
        assert self._places
        self._arranged = self._places.result()

    def select(self, steps: range) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.bool_] | None]:
        """Returns the `places`, the `bounds` and the `members` of the samples of some steps."""
        return *self._window.select(self._arranged, steps), None


class _DrawnFetch(_WindowFetch):
    """Fetches one window of a selection. Each fetched row has a slot, and each slot has `repeats` places."""

    fetched: FetchedRows | FetchedRuns

    def __init__(self, stream: BatchStream, window: DrawnWindow, spare: NDArray[np.uint8] | None) -> None:
        self._picked, self._repeats = (picked := window.pick()), stream.sampler.repeats
        fetched: Fetched
        if stream.spec.pack and picked.runs:
            fetched = FetchedRuns(stream.joined, stream.spec.pack, picked.runs, spare)
        else:
            copies = None if picked.copies is None else picked.copies.repeat(stream.spec.width or 1)
            fetched = FetchedRows(stream.joined, picked.rows.ravel(), copies, spare)
        super().__init__(window, fetched, functools.partial(window.places, picked))

    def finish(self, pool: _ThreadPool) -> None:
        super().finish(pool)
        self.fetched.seal()

    def select(self, steps: range) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.bool_] | None]:
        samples, bounds, _ = super().select(steps)
        rows, parts = self._picked.rows, 0 if self._picked.parts is None else self._picked.parts[samples]
        if rows.ndim == 1:
            return samples * self._repeats + parts, bounds, None
        slots, members = samples[:, None] * rows.shape[1] + np.arange(rows.shape[1]), rows[samples] >= 0
        return (slots * self._repeats + np.reshape(parts, (-1, 1)))[members], bounds, members
