"""Pauses Python's garbage collector during work that makes many objects and few reference cycles."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """Disables the collector, which would otherwise spend a fifth of the time scanning the new objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Pauses the collector during a command's large imports, and then exempts all objects so far from collection.

    That affects the whole process, so only the command line uses it.
    """
    with uncollected():
        yield
        gc.freeze()
