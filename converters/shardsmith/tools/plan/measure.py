"""Times the real loader for a few seconds, and then each of its stages alone."""

import itertools
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from shardsmith.reader import Loader
from shardsmith.reader.pipeline import Pipeline
from shardsmith.reader.samples import Samples
from shardsmith.store.blocks import Blocks, Fetched, Ints

T = TypeVar("T")

SECONDS = 3.0


@dataclass(frozen=True)
class Measured:
    first_batch_seconds: float
    batches: int  # that were timed
    batches_per_second: float
    stages: dict[str, float]  # seconds of one thread for a batch
    slowest: str


def measure(loader: Loader) -> Measured:
    began = time.perf_counter()
    batches = itertools.chain.from_iterable(map(loader.epoch, itertools.count()))
    next(batches)
    start, count = time.perf_counter(), 0
    # A batch that was decoded ahead costs nothing, so slow ones are timed for longer.
    while (taken := time.perf_counter() - start) < (SECONDS if count >= 32 else 5 * SECONDS) or not count:
        next(batches)
        count += 1
    del batches
    stages = _stages(loader._pipeline)
    return Measured(start - began, count, count / taken, stages, max(stages, key=stages.__getitem__))


class _TimedBlocks(Blocks):
    """Views fetch the parts of long records themselves, which must not count as their own work."""

    seconds = 0.0

    def read_segments(self, name: str, numbers: Ints) -> tuple[NDArray[np.uint8], Ints]:
        found, seconds = _timed(super().read_segments, name, numbers)
        self.seconds += seconds
        return found


def _timed(job: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    start = time.perf_counter()
    return job(*arguments), time.perf_counter() - start


def _stages(pipeline: Pipeline) -> dict[str, float]:
    order, layout = pipeline.order, pipeline.layout
    blocks = _TimedBlocks(pipeline.blocks.folder, pipeline.blocks.shards)
    window = order.windows(0)[-1]  # the least likely to be in a cache by now
    fetched, fetching = _timed(Fetched(blocks, window.blocks, whole=False).read_all)
    places, shuffling = _timed(pipeline._arrange, fetched, window)
    spent, done = dict.fromkeys(("decode", "views", "text"), 0.0), 0
    while done < len(window.bounds) - 1 and (not done or sum(spent.values()) < SECONDS / 3):
        bounds = window.bounds[done:][: pipeline.steps_per_chunk + 1]
        own, one_by_one = places[bounds[0] : bounds[-1]], lambda job, items: deque(map(job, items), 0).clear()
        samples = Samples(fetched, own, layout.repeats, bounds - bounds[0], order.seed, 0, one_by_one)
        columns, decoding = _timed(fetched.decode, layout.decoder, fetched.starts[samples.records])
        values, viewing = _timed(layout.apply, columns, samples)
        for stage, seconds in zip(spent, (decoding, viewing, _timed(layout.to_numpy, values)[1]), strict=True):
            spent[stage] += seconds
        done += len(bounds) - 1
    spent["views"] -= blocks.seconds
    if not any(field.dtype.hasobject for field in layout.fields):
        del spent["text"]
    steps = len(window.bounds) - 1
    first = {"fetch": fetching / steps + blocks.seconds / done, "shuffle": shuffling / steps}
    return first | {stage: seconds / done for stage, seconds in spent.items()}
