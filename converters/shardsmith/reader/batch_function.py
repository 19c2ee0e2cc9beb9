"""Runs the function of `Loader(map=...)` on a batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardsmith.options.errors import OptionError
from shardsmith.reader import nesting
from shardsmith.reader.views.sparse import SparseBatch

Function = Callable[[Any, np.random.Generator], Any]


@dataclass(frozen=True)
class BatchFunction:
    """The user's function, which gets random numbers of its own for each step of each rank."""

    function: Function
    seed: int
    rank: int

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise OptionError("map", f"expected a function that takes (batch, rng), got {self.function!r}.")

    def __call__(self, batch: Any, epoch: int, step: int) -> Any:
        rng = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(epoch, step, self.rank)))
        return nesting.converted(self.function(batch, rng), _as_array)


def _as_array(place: nesting.Place, value: Any) -> Any:
    """Returns an array that every framework takes. PyTorch refuses one that is flipped or read-only."""
    if value is None:
        raise OptionError("map", f"the function returned None as {nesting.shown(place)}. It must return the new batch.")
    if isinstance(value, SparseBatch):
        return value
    array = np.asarray(value)
    if array.dtype.kind in "SUT":
        return array.astype(object)
    is_plain = array.flags.c_contiguous and array.flags.writeable and min(array.strides, default=0) >= 0
    return array if is_plain else array.copy()
