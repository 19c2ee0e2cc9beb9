"""Finds the arrays that a loader's `map` function returns, for frameworks that must know them in advance."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardsmith.options.errors import OptionError
from shardsmith.reader import nesting
from shardsmith.reader.stream import BatchStream
from shardsmith.reader.views.base import ArraySpec
from shardsmith.reader.views.sparse import SparseBatch

_TRIAL_BATCHES = 16

Shape = tuple[int | None, ...]


@dataclass(frozen=True)
class MappedArray:
    """The type and the shape of an array. Its shapes include the batch's axis, and have None where a size can vary."""

    dtype: np.dtype[Any]
    is_sparse: bool
    shape: Shape  # in this loader's batches
    input_shape: Shape  # for a model, which must also take other splits and later versions

    @classmethod
    def of(cls, array: Any) -> "MappedArray":
        is_sparse = isinstance(array, SparseBatch)
        shape = tuple(map(int, array.dense_shape)) if is_sparse else array.shape
        return cls(array.values.dtype if is_sparse else array.dtype, is_sparse, shape, shape)

    @property
    def type_name(self) -> str:
        return "string" if self.dtype.hasobject else self.dtype.name

    def __str__(self) -> str:
        return f"{'sparse ' if self.is_sparse else ''}{self.type_name} {list(self.shape)}"

    def is_like(self, other: "MappedArray") -> bool:
        return (self.dtype, self.is_sparse, len(self.shape)) == (other.dtype, other.is_sparse, len(other.shape))

    def admits(self, other: "MappedArray") -> bool:
        return self.is_like(other) and all(a in (None, b) for a, b in zip(self.shape, other.shape, strict=True))


class MappedArrays:
    """Runs the function on some batches of the first epoch, and describes what it returns.

    `batch` has the structure of a batch, with a `MappedArray` for each array.
    """

    def __init__(self, stream: BatchStream) -> None:
        assert stream.function
        given, returned = [], []
        for step, batch in _trial_batches(stream):
            given.append(_shapes(stream, batch))
            _refuse_lists(mapped := stream.function(batch, 0, step))
            returned.append(nesting.converted(mapped, lambda _, array: MappedArray.of(array)))
        trials = [nesting.by_place(batch) for batch in returned]
        for trial in trials:
            _require_same_places(trials[0], trial)
        self.by_place = {place: _merged(place, [each[place] for each in trials], given, stream) for place in trials[0]}
        self.batch = nesting.converted(returned[0], lambda place, _: self.by_place[place])

    def checked(self, batch: Any) -> list[Any]:
        """Returns the arrays of a batch in the order of `by_place`, provided that they are as described."""
        arrays = nesting.by_place(batch)
        _require_same_places(self.by_place, arrays)
        for place, expected in self.by_place.items():
            if not expected.admits(found := MappedArray.of(arrays[place])):
                raise _changed(place, expected, found)
        return [arrays[place] for place in self.by_place]


def _trial_batches(stream: BatchStream) -> Iterator[tuple[int, Any]]:
    """Yields the first batches, and the last one if it may be short."""
    last = stream.order.steps - 1
    with contextlib.closing(stream.unmapped_batches(0, 0)) as batches:
        yield from enumerate(itertools.islice(batches, _TRIAL_BATCHES))
    if last >= _TRIAL_BATCHES and not stream.order.drop_remainder:
        yield from enumerate(stream.unmapped_batches(0, last), last)


def _shapes(stream: BatchStream, batch: Any) -> list[tuple[ArraySpec, Shape]]:
    """Returns each field of a batch that the function has not seen yet, with its shape."""
    fields = nesting.by_place(stream.spec.nest(stream.spec.fields))
    return [(fields[place], MappedArray.of(array).shape) for place, array in nesting.by_place(batch).items()]


def _merged(
    place: nesting.Place,
    trials: Sequence[MappedArray],
    given: Sequence[Sequence[tuple[ArraySpec, Shape]]],
    stream: BatchStream,
) -> MappedArray:
    """An axis can vary if it did in the trials, or if it has the size of an axis of the function's input that can."""
    first = trials[0]
    if other := next((each for each in trials if not first.is_like(each)), None):
        raise _changed(place, first, other)
    shape, input_shape = list(first.shape), list(first.shape)
    for axis, size in enumerate(first.shape):
        is_even = all(each.shape[axis] == size for each in trials)
        sources = [field for field, sizes in given[0] if axis and sizes[axis : axis + 1] == (size,)]
        if not is_even or not (axis or stream.order.drop_remainder):
            shape[axis] = input_shape[axis] = None
        elif sources and all(field.input_shape[axis - 1] is None for field in sources):
            input_shape[axis] = None
            shape[axis] = None if any(field.varies for field in sources) else size
    return MappedArray(first.dtype, first.is_sparse, tuple(shape), tuple(input_shape))


def _refuse_lists(batch: Any) -> None:
    """A list may hold several inputs or the samples of one, and `tf.data` takes neither."""
    if isinstance(batch, list):
        raise OptionError(
            "map", "the function returns a list of arrays. Join samples with np.stack, and put inputs into a dict."
        )
    if nesting.has_parts(batch):
        for part in batch.values() if isinstance(batch, dict) else batch:
            _refuse_lists(part)


def _require_same_places(expected: dict[nesting.Place, Any], found: dict[nesting.Place, Any]) -> None:
    if odd := expected.keys() ^ found.keys():
        raise OptionError(
            "map",
            f"the function returns {min(map(nesting.shown, odd))} for some batches only. TensorFlow and Keras need "
            "the same arrays in every batch.",
        )


def _changed(place: nesting.Place, expected: MappedArray, found: MappedArray) -> OptionError:
    return OptionError(
        "map",
        f"the function returned {nesting.shown(place)} as {expected} at first, and now as {found}. TensorFlow and "
        "Keras need one type, and a size that is the same in the first batches must stay so. Cast or pad the array.",
    )
