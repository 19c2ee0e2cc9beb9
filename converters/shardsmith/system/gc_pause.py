"""Pauses Python's garbage collector during work that makes many objects and few reference cycles."""

import contextlib
import gc
from collections.abc import Iterator

_OBJECTS_PER_COLUMN = 64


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
def room_for_columns(count: int) -> Iterator[None]:
    """Keeps the objects of one block of a wide table from starting collections, which took a quarter of the time."""
    thresholds = gc.get_threshold()
    if thresholds[0]:  # 0 means that the collector is off
        gc.set_threshold(max(thresholds[0], _OBJECTS_PER_COLUMN * count), *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Pauses the collector during a command's large imports, and then exempts all objects so far from collection.

    That affects the whole process, so only the command line uses it.
    """
    with uncollected():
        yield
        gc.freeze()
