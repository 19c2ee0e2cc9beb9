"""Runs one contender in a process of its own, and measures that process with its workers."""

import contextlib
import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil


def measure(contender: str, *arguments: object, python: str = sys.executable, cores: int = 0) -> dict[str, Any]:
    """`contender` is `module.function`, and returns a dict of figures. `cores` confines it to that many."""
    os.sync()  # so that nobody pays for what the one before left to write
    environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": "-1"}
    command, given = [python, "-m", "benchmarks.meter", contender], json.dumps(arguments, default=str)
    if cores:
        command = ["taskset", "--cpu-list", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores])), *command]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[1], env=environment, input=given, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{contender} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def cache(path: str) -> None:
    """Brings a file into the page cache."""
    with open(path, "rb") as file:
        while file.read(1 << 20):
            pass


def _family() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def peak_bytes(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


@contextlib.contextmanager
def timed(figures: dict[str, Any]) -> Iterator[None]:
    """Notes wall and CPU seconds, the highest peak of memory in any process, and the start-up before it."""

    def cpu() -> float:
        return sum(sum(process.cpu_times()[:4]) for process in _family())

    figures["startup"] = time.clock_gettime(time.CLOCK_BOOTTIME) - (psutil.Process().create_time() - psutil.boot_time())
    read, used, began = psutil.Process().io_counters().read_chars, cpu(), time.perf_counter()
    yield
    figures.update(wall=time.perf_counter() - began, cpu=cpu() - used, peak=max(map(peak_bytes, _family())))
    figures["read"] = psutil.Process().io_counters().read_chars - read


def repeated(repeats: int, work: Callable[[], int], before: Callable[[], object] = lambda: None) -> dict[str, Any]:
    """Returns the medians of several runs of `work`, which returns how many items it did."""
    runs = []
    for _ in range(repeats):
        before()
        os.sync()
        with timed(figures := {}):
            figures["items"] = work()
        runs.append(figures)
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]} | {
        "peak": runs[-1]["peak"],
        "startup": runs[0]["startup"],
    }


if __name__ == "__main__":
    module, name = sys.argv[1].split(".")
    print(json.dumps(getattr(importlib.import_module(f"benchmarks.{module}"), name)(*json.load(sys.stdin))))
