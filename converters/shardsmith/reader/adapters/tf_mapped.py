"""Passes the batches of a loader with `map` to TensorFlow. They go one at a time, since their shapes can differ."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from shardsmith.reader import nesting
from shardsmith.reader.adapters.mapped_arrays import MappedArray, MappedArrays
from shardsmith.reader.adapters.tf_packing import map_inline
from shardsmith.reader.stream import BatchChunk, BatchStream
from shardsmith.reader.views.sparse import SparseBatch


class MappedPacker:
    """Does the work of `ChunkPacker` for chunks that hold one batch of the user's own arrays."""

    def __init__(self, stream: BatchStream) -> None:
        self._stream, self._arrays = stream, MappedArrays(stream)
        self.types = [kind for array in self._arrays.by_place.values() for kind in _types(array)]

    def first_steps(self, epoch: int, start_step: int) -> range:
        return range(start_step, self._stream.order.steps)

    def chunks(self, epoch: int, start_step: int) -> Iterator[BatchChunk[list[NDArray[Any]]]]:
        for step, batch in enumerate(self._stream.batches(epoch, start_step), start_step):
            arrays = self._arrays.checked(batch)
            packed = [part for each in arrays for part in (each if isinstance(each, SparseBatch) else [each])]
            yield BatchChunk(range(step, step + 1), [], packed)

    def batches(self, steps: tf.data.Dataset, fetch: Callable[[tf.Tensor], list[tf.Tensor]]) -> tf.data.Dataset:
        def batch_at(step: tf.Tensor) -> Any:
            packed = iter(fetch(step))
            return nesting.converted(self._arrays.batch, lambda _, array: _tensor(array, packed))

        return map_inline(steps, batch_at)


def _types(array: MappedArray) -> list[tf.DType]:
    own = tf.as_dtype(array.type_name)
    return [tf.int64, own, tf.int64] if array.is_sparse else [own]


def _tensor(array: MappedArray, packed: Iterator[tf.Tensor]) -> Any:
    if not array.is_sparse:
        (values := next(packed)).set_shape(array.shape)
        return values
    indices, values, sizes = next(packed), next(packed), next(packed)
    indices.set_shape([None, len(array.shape)])
    values.set_shape([None])
    shape = [sizes[axis] if size is None else np.int64(size) for axis, size in enumerate(array.shape)]
    return tf.SparseTensor(indices, values, tf.stack(shape))
