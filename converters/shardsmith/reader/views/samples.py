"""What a view can know about the samples that it works on, apart from their decoded columns."""

import abc
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from shardsmith.layouts.index import Segments

JobMap = Callable[[Callable[[Any], None], Iterable[Any]], Iterable[None]]  # like `map`, but it may use threads


class BlockStore(Protocol):
    """The blocks that samples come from. A view reads the segments of long records from it."""

    @property
    def segments(self) -> Mapping[str, Segments]: ...

    def read_segments(self, name: str, numbers: NDArray[np.int64]) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """Returns some segments of a feature end to end, and their bounds."""

    def damaged(self, block: int, record: int, problem: str) -> Exception:
        """Returns the error to raise for a record that cannot be decoded."""


class ViewSamples(abc.ABC):
    """The samples of some consecutive batches. They come from a dataset or, in a preprocessor, from new input."""

    places: NDArray[np.int64]  # modulo a view's `repeats`, this says which of its record's samples each one is
    bounds: NDArray[np.int64]  # of the batches
    map: JobMap

    def __len__(self) -> int:
        return len(self.places)

    @property
    @abc.abstractmethod
    def store(self) -> BlockStore: ...

    @property
    @abc.abstractmethod
    def blocks(self) -> NDArray[np.int64]:
        """The block of `store` that holds each sample."""

    @abc.abstractmethod
    def draws(self, feature: str, count: int) -> NDArray[np.int64]:
        """Returns `[count, sample]` random numbers of 63 bits, which depend only on the seed, epoch and sample."""
