"""Times the real loader for a few seconds, and then each of its stages alone."""

import functools
import itertools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from shardsmith.reader import Loader
from shardsmith.reader.chunk_samples import ChunkSamples, Fetched
from shardsmith.reader.selection.sampling import DrawnWindow
from shardsmith.reader.stream import BatchStream
from shardsmith.store.blocks import Blocks, Ints

T = TypeVar("T")

SECONDS = 3.0


@dataclass(frozen=True)
class Measurement:
    first_batch_seconds: float
    batches: int  # that were timed
    batches_per_second: float
    stages: dict[str, float]  # seconds of one thread for a batch
    slowest: str
    needs_raw_pixels: bool  # whether most of the time goes into decoding images


def measure(loader: Loader) -> Measurement:
    began = time.perf_counter()
    batches = itertools.chain.from_iterable(map(loader.epoch, itertools.count()))
    next(batches)
    start, count = time.perf_counter(), 0
    # A batch that was decoded ahead costs nothing, so slow ones are timed for longer.
    while (taken := time.perf_counter() - start) < (SECONDS if count >= 32 else 5 * SECONDS) or not count:
        next(batches)
        count += 1
    del batches
    stages = _stages(loader._stream)
    slowest, spec = max(stages, key=stages.__getitem__), loader._stream.spec
    decodes_images = any(
        (feature.takes_view("Image") or feature.takes_view("Clip"))
        and not (feature.has_raw_pixels or field.dtype.hasobject)
        for field, feature in zip(spec.fields, spec.owners, strict=True)
    )
    return Measurement(start - began, count, count / taken, stages, slowest, decodes_images and slowest == "views")


class _TimedBlocks(Blocks):
    """Views fetch the parts of long records themselves, which must not count as their own work."""

    seconds = 0.0

    def read_segments(self, name: str, numbers: Ints) -> tuple[NDArray[np.uint8], Ints]:
        found, seconds = _timed(super().read_segments, name, numbers)
        self.seconds += seconds
        return found


def _timed(job: Callable[..., T], *arguments: object) -> tuple[T, float]:
    start = time.perf_counter()
    return job(*arguments), time.perf_counter() - start


def _stages(stream: BatchStream) -> dict[str, float]:
    spec = stream.spec
    blocks = _TimedBlocks(stream.blocks.folder, stream.blocks.shards)
    window, _ = stream.schedule(0, 0)[-1]  # the least likely to be in a cache by now
    fetched: Fetched
    select: Callable[[range], tuple[Any, ...]]
    if isinstance(window, DrawnWindow):  # as with Windows or Pack
        drawn, shuffling = _timed(stream._fetch, window, None)
        with ThreadPoolExecutor(1) as thread:
            fetched, fetching, select = drawn.fetched, _timed(drawn.finish, thread)[1], drawn.select
    else:
        fetched, fetching = _timed(blocks.fetch, window.blocks, spec.layout)
        places, shuffling = _timed(stream.sampler.places, window)
        select = functools.partial(window.select, places)
    spent, done = dict.fromkeys(("decode", "views", "text"), 0.0), 0
    while done < len(window.bounds) - 1 and (not done or sum(spent.values()) < SECONDS / 3):
        steps = range(window.first_step + done, window.end_step)[: stream.steps_per_chunk]
        places, bounds, *_ = select(steps)
        samples = ChunkSamples(fetched, places, bounds, stream.sampler, 0, map)
        columns, decoding = _timed(fetched.decode, samples.records)
        values, viewing = _timed(spec.apply, columns, samples)
        for stage, seconds in zip(spent, (decoding, viewing, _timed(spec.to_numpy, values)[1]), strict=True):
            spent[stage] += seconds
        done += len(steps)
    spent["views"] -= blocks.seconds
    if not any(field.dtype.hasobject for field in spec.fields):
        del spent["text"]
    count = len(window.bounds) - 1
    first = {"fetch": fetching / count + blocks.seconds / done, "shuffle": shuffling / count}
    return first | {stage: seconds / done for stage, seconds in spent.items()}
