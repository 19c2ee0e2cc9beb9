"""Follows work inside other processes: for a progress bar, and to tell which task a dead or stalled worker had."""

import contextlib
import importlib.util
import logging
import os
import signal
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

_DONE, _BEATS, _PROCESS = range(3)
_TICK_SECONDS = 0.2


def bar(title: str, total: int) -> tqdm:
    """Returns a progress bar. It is silent unless it has a title, and this is a notebook or stderr is a terminal."""
    in_notebook = bool(title) and _in_notebook()
    is_wanted = in_notebook or bool(title and sys.stderr and sys.stderr.isatty())
    is_wanted = is_wanted and logging.getLogger("shardsmith").isEnabledFor(logging.WARNING)  # as --quiet sets it
    kind = _widget_bar() if in_notebook and importlib.util.find_spec("ipywidgets") else tqdm
    return kind(desc=title, total=total, unit="B", unit_scale=True, leave=False, disable=not is_wanted)


def _in_notebook() -> bool:
    """A Jupyter kernel has imported IPython already, so this never has to."""
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


def _widget_bar() -> type[tqdm]:
    from tqdm import notebook

    class WidgetBar(notebook.tqdm):  # type: ignore[misc]
        """Disappears when it is closed. tqdm leaves a red bar behind if the last update falls short."""

        def close(self) -> None:
            self.n = self.total
            super().close()

    return WidgetBar


@dataclass
class ProgressReporter:
    """Writes one task's progress to its slot in a small file of counters, from any process."""

    path: Path
    number: int
    stop: threading.Event | None = None  # for a task in a thread, which cannot be killed and must end by itself
    done: int = 0
    beats: int = 0

    def __call__(self, input_bytes: int, *, is_busy: bool = True) -> None:
        if self.stop and self.stop.is_set():
            raise CancelledError
        self.done, self.beats = self.done + input_bytes, self.beats + 1
        with self.path.open("r+b", buffering=0) as file:
            file.seek(24 * self.number)
            file.write(np.array([self.done, self.beats, os.getpid() * is_busy], np.int64).data)


class ProgressTracker:
    """Reads the file of counters that the tasks of a run write, one slot for each."""

    def __init__(self, path: Path, slots: int) -> None:
        self.path, self._slots = path, slots
        self.stalled: set[int] = set()
        path.write_bytes(bytes(24 * slots))

    def _read(self) -> NDArray[np.int64]:
        return np.fromfile(self.path, np.int64).reshape(self._slots, 3)

    def take_busy(self) -> list[int]:
        """Returns the slots whose workers did not finish, and clears them."""
        busy: list[int] = np.flatnonzero(self._read()[:, _PROCESS]).tolist()
        for number in busy:
            ProgressReporter(self.path, number)(0, is_busy=False)
        return busy

    @contextlib.contextmanager
    def watching(self, title: str, total: int, stall_timeout: float) -> Iterator[None]:
        """Shows the work done, and ends a worker of ours that has given no sign for `stall_timeout` seconds."""
        stop = threading.Event()

        def watch(shown: tqdm) -> None:
            # Counting ticks, not seconds, keeps a suspended job from looking stalled when it goes on.
            quiet: Counter[tuple[int, ...]] = Counter()
            while not stop.wait(_TICK_SECONDS):
                slots = self._read()
                shown.update(int(slots[:, _DONE].sum()) - shown.n)
                busy = [
                    (int(number), *slots[number, _BEATS:].tolist()) for number in np.flatnonzero(slots[:, _PROCESS])
                ]
                quiet = Counter({state: quiet[state] + 1 for state in busy})
                for (number, _, process), ticks in quiet.items():
                    if ticks * _TICK_SECONDS > stall_timeout and _is_our_child(process):
                        self.stalled.add(int(number))
                        os.kill(process, signal.SIGKILL)

        with bar(title, total) as shown:
            thread = threading.Thread(target=watch, args=(shown,), daemon=True)
            thread.start()
            try:
                yield
            finally:
                stop.set()
                thread.join()


def _is_our_child(process: int) -> bool:
    import multiprocessing

    return any(child.pid == process for child in multiprocessing.active_children())
