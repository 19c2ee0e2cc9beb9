"""Delivers batches as a `tf.data.Dataset`, epoch by epoch."""

import atexit
import itertools
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from shardsmith.reader.adapters.cursor import EpochCursor
from shardsmith.reader.adapters.tf_fork import ForkGuardedDataset
from shardsmith.reader.adapters.tf_mapped import MappedPacker
from shardsmith.reader.adapters.tf_packing import ChunkPacker
from shardsmith.reader.stream import BatchChunk, BatchStream

_Chunks = Iterator[BatchChunk[list[NDArray[Any]]]]


def epochs(stream: BatchStream, cursor: EpochCursor, *, may_be_short: bool = False) -> tf.data.Dataset:
    """With `may_be_short`, an iterator can begin in mid-epoch. The cardinality is still that of a whole one."""
    steps = stream.order.steps

    def begin() -> list[np.int64]:
        return [np.int64(number) for number in divmod(cursor.take().start, steps)]

    # Keras opens iterators that it never reads, so an epoch is counted at its first batch.
    batches = _batches(stream, tf.data.Dataset.range(1).map(lambda _: tuple(_python(begin, [], [tf.int64] * 2))))
    if not may_be_short:
        return ForkGuardedDataset(batches.apply(tf.data.experimental.assert_cardinality(steps)))
    # Keras would take a short first epoch for the length of all, and `assert_cardinality` would raise at its end.
    # An empty dataset with `repeat()` reports infinite cardinality but yields no elements.
    return ForkGuardedDataset(batches.concatenate(batches.take(0).filter(lambda *_: False).repeat()).take(steps))


def endless(stream: BatchStream, start_step: int) -> tf.data.Dataset:
    first, step = divmod(start_step, stream.order.steps)
    starts = tf.data.Dataset.counter(first).map(lambda epoch: (epoch, tf.cast(epoch == first, tf.int64) * step))
    infinite = tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY)
    return ForkGuardedDataset(_batches(stream, starts).apply(infinite))


def _batches(stream: BatchStream, starts: tf.data.Dataset) -> tf.data.Dataset:
    """`starts` has an epoch and its first step for each epoch to deliver."""
    packer = MappedPacker(stream) if stream.function else ChunkPacker(stream)
    running = _RunningEpochs(packer, stream.order.steps)

    def one_epoch(epoch: tf.Tensor, start_step: tf.Tensor) -> tf.data.Dataset:
        [first_steps] = _python(running.begin, [epoch, start_step], [tf.int64])
        first_steps.set_shape([None])
        steps = tf.data.Dataset.from_tensor_slices(first_steps)
        return packer.batches(steps, lambda step: _python(running.chunk, [epoch, step], packer.types))

    options = tf.data.Options()
    # Threads already work ahead, a chunk at a time. Handing each batch over once more would only cost.
    options.experimental_optimization.inject_prefetch = False
    # There is nothing to tune, and the tuner measures every string and can hold an epoch's end for seconds.
    options.autotune.enabled = False
    if stream.order.world_size > 1:  # the data is sharded already, and `tf.distribute` would shard it again
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    batches = starts.flat_map(one_epoch).with_options(options)
    # TensorFlow's graphs refer to `running` from reference cycles, which only the garbage collector frees.
    weakref.finalize(batches, running.release).atexit = False
    return batches


class _RunningEpochs:
    """Returns the chunk at any step of any epoch. It continues a running stream if it can, or else starts one.

    TensorFlow does not say when an iterator is dropped, so the streams that it left behind are closed as new
    ones begin. If such a stream is still in use, it is started again, which only costs time.
    """

    def __init__(self, packer: ChunkPacker | MappedPacker, steps: int) -> None:
        self._packer, self._steps = packer, steps
        self._lock = threading.Lock()
        self._waiting: list[tuple[int, int, _Chunks]] = []  # least recently used first

    def release(self) -> None:
        """Drops the running epochs with their windows, including those that a thread is reading from now."""
        self._waiting = []

    def begin(self, epoch: np.int64, start_step: np.int64) -> list[NDArray[np.int64]]:
        with self._lock:
            del self._waiting[:-1]
        return [np.array(self._packer.first_steps(int(epoch), int(start_step)), np.int64)]

    def chunk(self, epoch: np.int64, step: np.int64) -> list[NDArray[Any]]:
        waiting = self._waiting
        with self._lock:
            places = [i for i, each in enumerate(waiting) if each[:2] == (int(epoch), int(step))]
            chunks = waiting.pop(places[-1])[2] if places else self._packer.chunks(int(epoch), int(step))
        # TensorFlow takes StopIteration for the end of the data, so none may escape from here.
        [chunk] = itertools.islice(chunks, 1)
        if chunk.steps.stop < self._steps:
            with self._lock:
                waiting.append((int(epoch), chunk.steps.stop, chunks))
        return chunk.values


class _ExitGuard:
    """Lets Python exit while an iterator is open.

    A TensorFlow thread that enters Python while Python shuts down aborts the process. Such threads only work
    a bounded way ahead, so at exit it is enough to wait until they are idle.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0
        self._last = 0.0
        atexit.register(self._wait)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self._count(1)
        try:
            return function(*arguments)
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        with self._lock:
            self._inside += change
            self._last = time.monotonic()

    def _wait(self) -> None:
        began = time.monotonic()
        while self._last and time.monotonic() < began + 10:
            if not self._inside and time.monotonic() > max(self._last, began) + 0.2:
                return
            time.sleep(0.02)


_exit_guard = _ExitGuard()


def _python(function: Callable[..., Any], arguments: list[tf.Tensor], types: list[tf.DType]) -> list[tf.Tensor]:
    results = tf.numpy_function(lambda *values: _exit_guard.call(function, *values), arguments, types, stateful=True)
    return results if isinstance(results, list) else [results]
