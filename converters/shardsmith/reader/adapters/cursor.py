"""Adapts the stateless order to frameworks that open iterators, or ask for batches by number.

Steps here count across all epochs: step `s` is step `s % steps` of epoch `s // steps`.
"""

import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

from shardsmith.reader import nesting
from shardsmith.reader.stream import BatchStream

_lock = threading.Lock()  # not one for each cursor, which could then not be pickled
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class EpochCursor:
    """Where the next pass over the data begins. A pass runs to the end of its epoch."""

    def __init__(self, steps: int, step: int = 0) -> None:
        self.steps, self.step = steps, step
        self.is_awaited = False  # whether the pass that `hold` prepared has yet to begin
        self._is_held = False

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[int]:
        """Yields the steps of a pass, which makes the cursor a sampler for PyTorch."""
        yield from self.take()  # not before the first step: a DataLoader opens iterators that it never reads

    def take(self) -> range:
        """Returns the steps of a pass, and moves to the next epoch."""
        with _lock:
            taken = range(self.step, self.step - self.step % self.steps + self.steps)
            self.step, self.is_awaited = taken.start if self._is_held else taken.stop, False
        return taken

    def give_back(self, taken: range) -> None:
        if not self._is_held:
            self.step = taken.start

    def hold(self, step: int) -> None:
        """Makes every pass begin at this step, however many iterators a framework opens and drops."""
        with _lock:
            self.step, self.is_awaited, self._is_held = step, True, True


class StepReader:
    """Returns the batch of any step. That is fast if the step comes `stride` steps after the previous one."""

    def __init__(self, stream: BatchStream, convert: Callable[[nesting.Place, Any], Any]) -> None:
        """`convert` gives each NumPy array the framework's form."""
        self._stream, self._convert = stream, convert
        self._running: tuple[int, Iterator[Any]] | None = None  # with the step that it gives next

    def batch(self, step: int, stride: int = 1) -> Any:
        running, self._running = self._running, None
        epoch, within = divmod(step, self._stream.order.steps)
        batches = running[1] if running and running[0] == step else self._stream.batches(epoch, within, stride)
        batch = next(batches)
        if within + stride < self._stream.order.steps:
            self._running = step + stride, batches
        return nesting.converted(batch, self._convert)
