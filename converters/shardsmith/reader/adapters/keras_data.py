"""Delivers batches to Keras on any backend. It imports TensorFlow only if that is the backend."""

import functools
import math
import numbers
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from shardsmith.features.statistics import Statistics
from shardsmith.messages import wording
from shardsmith.options.errors import OptionError, UsageError
from shardsmith.parsing.spread import Spread
from shardsmith.reader import nesting
from shardsmith.reader.adapters import input_names
from shardsmith.reader.adapters.cursor import EpochCursor, StepReader
from shardsmith.reader.adapters.mapped_arrays import MappedArray, MappedArrays
from shardsmith.reader.batch_spec import BatchSpec
from shardsmith.reader.stream import BatchStream
from shardsmith.reader.views.base import ArraySpec
from shardsmith.reader.views.numbers import Quantiles
from shardsmith.reader.views.sparse import SparseBatch


def inputs(stream: BatchStream) -> Any:
    if stream.function:
        return _mapped_inputs(stream)
    names = input_names.for_dict(field.name for field in stream.spec.inputs)
    found = {
        field.name: keras.Input(
            field.input_shape,
            dtype=_dtype(field, stream.spec),
            sparse=field.entries is not None,
            name=names[field.name],
        )
        for field in stream.spec.inputs
    }
    return found if stream.spec.parts.as_dict else found.popitem()[1]


def _mapped_inputs(stream: BatchStream) -> Any:
    """As in Keras, a batch that is a tuple begins with the inputs."""
    batch = MappedArrays(stream).batch
    arrays = batch[0] if isinstance(batch, tuple) else batch
    own_names = {place: "_".join(map(str, place)) or "input" for place in nesting.by_place(arrays)}
    names = input_names.for_dict(own_names.values())

    def input_at(place: nesting.Place, array: MappedArray) -> keras.KerasTensor:
        name = own_names[place]
        _require_supported(name, array.dtype, array.is_sparse)
        is_whole = array.dtype.hasobject or array.dtype.itemsize < 8 or _keeps_64_bits()
        dtype = array.type_name if is_whole else np.dtype(f"{array.dtype.kind}4").name
        return keras.Input(array.input_shape[1:], dtype=dtype, sparse=array.is_sparse, name=names[name])

    return nesting.converted(arrays, input_at)


def epochs(stream: BatchStream, cursor: EpochCursor, *, may_be_short: bool = False) -> Any:
    if keras.config.backend() == "tensorflow":
        from shardsmith.reader.adapters import tf_data

        return tf_data.epochs(stream, cursor, may_be_short=may_be_short)
    if stream.function:
        return _KerasEpochs(stream, cursor, functools.partial(_checked_for_backend, _keeps_64_bits()))
    for field in stream.spec.fields:
        _dtype(field, stream.spec)
    return _KerasEpochs(stream, cursor, _for_backend)


def _require_supported(name: str, dtype: np.dtype[Any], is_sparse: bool) -> None:
    backend = keras.config.backend()
    if dtype.hasobject and backend != "tensorflow":
        raise UsageError(
            f"{wording.quote(name)} is text, which Keras on {backend} cannot take. "
            "Leave it out with features=, or convert it with --vocab or --hash."
        )
    if is_sparse and backend not in ("tensorflow", "jax"):
        raise UsageError(
            f"{wording.quote(name)} is sparse, which Keras on {backend} cannot take. "
            f"Use views={{{name!r}: reader.Padded()}}."
        )


def _dtype(field: ArraySpec, spec: BatchSpec) -> str:
    """Returns the type in which the backend holds a field, or raises an error if it cannot hold the values."""
    _require_supported(field.name, field.dtype, field.entries is not None)
    if field.dtype.itemsize < 8 or _keeps_64_bits():
        return field.type_name
    narrow = np.dtype(f"{field.dtype.kind}4")
    members = next((stack.members for stack in spec.stacks if stack.name == field.name), [field])
    for member in members:
        _require_narrow(member, narrow, spec)
    return narrow.name


def _require_narrow(field: ArraySpec, narrow: np.dtype[Any], spec: BatchSpec) -> None:
    """Refuses a feature whose values would change if an array, or the matrix that it is in, had only 32 bits."""
    view = spec.views.get(field.name)
    if field.name not in spec.bound or field.dtype == narrow or isinstance(view, Quantiles):
        return
    if field.dtype.kind == "f" and field.dtype.itemsize < 8:
        return
    backend, name = keras.config.backend(), wording.quote(field.name)
    found, remedy = spec.manifest.overall(field.name), "or set KERAS_X64_MODE=explicit_x64."
    if not _fits(found, field.dtype, narrow):
        raise UsageError(
            f"{name} runs from {found.min:,} to {found.max:,}, but Keras on {backend} would cut it to 32 bits. "
            f"Leave it out with features=, scale it with reader.Standardize(), {remedy}"
        )
    filler = view._filler if view else None
    if isinstance(filler, numbers.Real) and math.isfinite(filler) and not _holds(narrow, field.dtype, float(filler)):
        raise UsageError(
            f"{name} is filled with {filler!r}, but Keras on {backend} would cut it to 32 bits. "
            f"Choose a smaller value, {remedy}"
        )


def _fits(found: Statistics, wide: np.dtype[Any], narrow: np.dtype[Any]) -> bool:
    """Whether 32 bits hold these numbers. Floats may be rounded as far as a conversion to float32 would allow."""
    if not all(_holds(narrow, wide, end) for end in (found.min or 0, found.max or 0)):
        return False
    error = np.spacing(np.float32(max(abs(found.min or 0), abs(found.max or 0)))) / 2
    return wide.kind != "f" or not found.std or Spread(size=1, squares=found.std**2).hides(float(error))


def _holds(narrow: np.dtype[Any], wide: np.dtype[Any], value: float) -> bool:
    if narrow.kind == "f" and wide.kind != "f":  # an integer in a matrix of decimals
        return abs(value) <= 1 << 24
    limits = np.finfo(narrow) if narrow.kind == "f" else np.iinfo(narrow)
    return float(limits.min) <= value <= float(limits.max)


def _keeps_64_bits() -> bool:
    if keras.config.backend() == "tensorflow":
        return True
    if hasattr(keras.config, "x64_mode") and keras.config.x64_mode() != "off":
        return True
    # Without that setting, it depends on the backend, on its own flags and on the release of Keras.
    return bool(keras.ops.convert_to_numpy(keras.ops.convert_to_tensor(np.array([1 << 40])))[0] == 1 << 40)


class _KerasEpochs(keras.utils.PyDataset):  # type: ignore[misc]
    """Each pass from batch 0 is the next epoch."""

    def __init__(self, stream: BatchStream, cursor: EpochCursor, convert: Callable[[nesting.Place, Any], Any]) -> None:
        super().__init__()
        self._steps, self._cursor = StepReader(stream, convert), cursor
        self._pass, self._delivered = range(0), 0

    def __len__(self) -> int:
        # Keras asks before `fit` for the length of all epochs, and as each begins for the length of that one.
        cursor = self._cursor
        return cursor.steps - (cursor.step % cursor.steps if cursor.is_awaited else 0)

    def __getitem__(self, index: int) -> Any:
        if index == 0:
            if self._delivered == 1 < len(self._pass):  # Keras only looked, to build the model
                self._cursor.give_back(self._pass)
            self._pass = self._cursor.take()
        elif index != self._delivered or index >= len(self._pass):
            raise UsageError(
                f"batches must be read in order, but Keras asked for number {index:,}. Pass shuffle=False to fit, "
                "because the reader shuffles already. On several hosts, give the Loader rank and world_size, and turn "
                "off the distribution's auto_shard_dataset."
            )
        self._delivered = index + 1
        batch = self._steps.batch(self._pass[index])
        return batch if isinstance(batch, tuple) else (batch,)


def _checked_for_backend(keeps_64_bits: bool, place: nesting.Place, values: Any) -> Any:
    """The dataset's statistics say nothing about the arrays of a `map` function, so each one is checked."""
    array = MappedArray.of(values)
    name = next((key for key in reversed(place) if isinstance(key, str)), nesting.shown(place))
    _require_supported(name, array.dtype, array.is_sparse)
    if not (keeps_64_bits or array.is_sparse) and array.dtype.kind in "iu" and array.dtype.itemsize == 8:
        changed = values[values != values.astype(f"{array.dtype.kind}4")]
        if changed.size:
            raise OptionError(
                "map",
                f"{wording.quote(name)} holds {changed[0]:,}, but Keras on {keras.config.backend()} would cut it to "
                "32 bits. Scale it in the function, or set KERAS_X64_MODE=explicit_x64.",
            )
    return _for_backend(place, values)


def _for_backend(_: nesting.Place, values: Any) -> Any:
    if not isinstance(values, SparseBatch):
        return values
    from jax.experimental import sparse

    # JAX recompiles for each number of entries, so that is rounded up. Entries outside the shape are ignored.
    count = len(values.values)
    room = 1 << count.bit_length()
    indices, weights = np.tile(values.dense_shape, (room, 1)), np.zeros(room, np.float32)
    indices[:count], weights[:count] = values.indices, values.values
    return sparse.BCOO((weights, indices), shape=tuple(values.dense_shape.tolist()))
