"""A progress bar that follows work inside other processes, and is silent unless stderr is a terminal."""

import contextlib
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm


def is_wanted() -> bool:
    return bool(sys.stderr and sys.stderr.isatty())


def bar(title: str, total: int) -> tqdm:
    return tqdm(desc=title, total=total, unit="B", unit_scale=True, leave=False, disable=not is_wanted())


@dataclass
class Counter:
    """One task's place in a small file of counters, which works the same in any process."""

    path: Path | None
    slot: int
    done: int = 0

    def __call__(self, work: int) -> None:
        self.done += work
        if self.path:
            with self.path.open("r+b") as file:
                file.seek(8 * self.slot)
                file.write(self.done.to_bytes(8, sys.byteorder))


@contextlib.contextmanager
def following(path: Path, title: str, total: int) -> Iterator[Path | None]:
    """Shows the sum of the counters in `path`. Yields it, or None where nobody is watching."""
    if not is_wanted():
        yield None
        return
    path.touch()
    stop = threading.Event()

    def follow(shown: tqdm) -> None:
        while not stop.wait(0.2):
            shown.update(sum(memoryview(path.read_bytes()).cast("q")) - shown.n)

    with bar(title, total) as shown:
        thread = threading.Thread(target=follow, args=(shown,), daemon=True)
        thread.start()
        try:
            yield path
        finally:
            stop.set()
            thread.join()
