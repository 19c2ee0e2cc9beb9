"""The cores and memory that this process may use, also in a container, and work in threads."""

import contextlib
import functools
import itertools
import math
import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_KEPT_BYTES = 48 << 20
_WORKER_BYTES = 512 << 20  # the memory that is set aside for each worker process


def cpu_count() -> int:
    """Returns the number of usable cores, by the CPU affinity and the CPU quota of cgroup v1 or v2."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([cores, *(math.ceil(quota / period) for quota, period in quotas)])


def memory_bytes() -> int:
    """Returns the size of the machine's memory, or the memory limit of cgroup v1 or v2 if that is lower."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else sys.maxsize
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([total, *(limit for [limit] in limits)])


def worker_count() -> int:
    """Returns the default number of worker processes: one for each core, if the memory has room for that many."""
    return max(min(cpu_count(), memory_bytes() // _WORKER_BYTES), 1)


def keep_freed_memory() -> None:
    """Keeps glibc from returning each block's arrays to the system, whose fresh pages cost as much as filling them.

    It keeps twice the size of the largest allocation that has been freed. This one is never touched.
    """
    import numpy as np

    np.empty(_KEPT_BYTES // 2, np.uint8)


def map_in_threads(job: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Maps in order. Unlike `Executor.map`, it runs only `threads` items ahead, which bounds the memory."""
    pool = ThreadPoolExecutor(threads, thread_name_prefix="shardsmith")
    try:
        submitted = (pool.submit(job, item) for item in items)
        waiting = deque(itertools.islice(submitted, threads))
        while waiting:
            waiting.extend(itertools.islice(submitted, 1))
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def read_ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """Yields the items, and takes each next one in a thread while the caller works. None of them may be None."""
    with ThreadPoolExecutor(1, thread_name_prefix="shardsmith") as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


@functools.cache
def _limits(controller: str, *files: str) -> list[list[int]]:
    """Returns the numbers in `files` for this process's control group and each one above it that sets a limit.

    `controller` is "" for cgroup v2. A container often sees its own group at the root, which is always tried.
    """
    group, limits = PurePosixPath("/"), []
    with contextlib.suppress(OSError, ValueError):
        for _, controllers, name in (line.split(":", 2) for line in _MEMBERSHIP.read_text().splitlines()):
            if controller in controllers.split(","):
                group = PurePosixPath(name)
    for level in (group, *group.parents):
        folder = _CGROUPS / controller / str(level).lstrip("/")
        with contextlib.suppress(OSError, ValueError):  # no limit is written as "max" in v2, and as -1 in v1
            numbers = [int(word) for file in files for word in (folder / file).read_text().split()]
            if min(numbers) > 0:
                limits.append(numbers)
    return limits
