"""Passes a chunk of batches from Python to TensorFlow.

Each call into Python costs far more than a small batch does, so one call returns several batches, which TensorFlow
splits. Each array that it returns has a cost too, so all text is passed as one buffer, which TensorFlow also splits.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.python.data.ops import map_op

from shardsmith.kernels.spans import Spans
from shardsmith.reader.stream import BatchChunk, BatchStream
from shardsmith.reader.views.base import ArraySpec
from shardsmith.reader.views.sparse import SparseRows


def map_inline(dataset: tf.data.Dataset, function: Callable[..., Any]) -> tf.data.Dataset:
    """Maps in the thread that asks for an element. `Dataset.map` hands each one to another thread and back."""
    return map_op._MapDataset(dataset, function, use_inter_op_parallelism=False)


class ChunkPacker:
    """Packs a chunk into arrays, and turns those back into batches with TensorFlow's operations.

    The arrays are the text if there is any, the bounds of the batches, and then those of each field.
    """

    def __init__(self, stream: BatchStream) -> None:
        spec, order = stream.spec, stream.order
        self._stream, self._spec = stream, spec
        self._rows = order.batch_size if order.drop_remainder else None  # of every batch, where all have the same
        self._batch_size = order.batch_size if stream.steps_per_chunk > 1 else None  # None if a chunk is one batch
        self._has_text = any(field.dtype.hasobject for field in spec.fields)
        types = [tf.int64, *(kind for field in spec.fields for kind in self._types(field))]
        self.types = [tf.string, *types] if self._has_text else types

    def _types(self, field: ArraySpec) -> list[tf.DType]:
        if field.entries is not None:
            return [tf.int64, tf.float32, tf.int32] if self._batch_size else [tf.int64, tf.float32]
        return [tf.int32, tf.int32] if field.dtype.hasobject else [tf.as_dtype(field.dtype)]

    def first_steps(self, epoch: int, start_step: int) -> list[int]:
        return self._stream.first_steps(epoch, start_step)

    def chunks(self, epoch: int, start_step: int) -> Iterator[BatchChunk[list[NDArray[Any]]]]:
        return self._stream.chunks(epoch, start_step, self._pack)

    def _pack(self, chunk: BatchChunk[list[Any]]) -> list[NDArray[Any]]:
        bounds = np.array(chunk.bounds, np.int64)
        heaps: dict[int, tuple[int, NDArray[np.uint8]]] = {}
        packed: list[NDArray[Any]] = [bounds]
        for items in chunk.values:
            if isinstance(items, Spans):
                if id(items.data) not in heaps:
                    heaps[id(items.data)] = sum(len(data) for _, data in heaps.values()), items.data
                offset = heaps[id(items.data)][0]
                packed += [items.starts.ravel() + offset if offset else items.starts.ravel(), items.sizes.ravel()]
            elif isinstance(items, SparseRows):
                packed += [items.indices, items.shared_values()]
                if self._batch_size:
                    packed.append(items.bounds[bounds])
            else:
                packed.append(items)
        if self._has_text:
            packed.insert(0, np.array(b"".join(data.data for _, data in heaps.values()), object))
        return packed

    def batches(self, steps: tf.data.Dataset, fetch: Callable[[tf.Tensor], list[tf.Tensor]]) -> tf.data.Dataset:
        """`fetch` returns the arrays of the chunk that begins at one of the `steps`."""

        def chunks(finish: Callable[[tf.Tensor, list[Any]], Any]) -> tf.data.Dataset:
            if self._has_text:  # making strings is slow, so it gets threads of its own
                fetched = map_inline(steps, lambda step: tuple(fetch(step)))
                return fetched.map(lambda *packed: finish(*self._unpack(*packed)), 2)
            return map_inline(steps, lambda step: finish(*self._unpack(*fetch(step))))

        if self._batch_size is None:
            return chunks(lambda bounds, values: self._batch(bounds, values, None))
        if all(field.entries is None for field in self._spec.fields):
            # `rebatch` does not copy, and takes nothing sparse.
            return chunks(lambda _, values: self._spec.nest(values)).rebatch(self._batch_size, self._rows is not None)

        def cut(*packed: tf.Tensor) -> tf.data.Dataset:
            bounds, values = self._unpack(*packed)
            numbers = tf.data.Dataset.range(tf.size(bounds, tf.int64) - 1)
            return map_inline(numbers, lambda number: self._batch(bounds, values, number))

        return map_inline(steps, lambda step: tuple(fetch(step))).flat_map(cut)

    def _unpack(self, *packed: tf.Tensor) -> tuple[tf.Tensor, list[Any]]:
        rest, values = iter(packed), []
        if self._has_text:
            (heap := next(rest)).set_shape([])
        (bounds := next(rest)).set_shape([None])
        for field in self._spec.fields:
            parts = [next(rest) for _ in self._types(field)]
            if field.entries is not None:
                for part, shape in zip(parts, ([None, 2], [None], [None]), strict=False):
                    part.set_shape(shape)
                values.append(parts)
                continue
            value = parts[0]
            if field.dtype.hasobject:
                for part in parts:
                    part.set_shape([None])
                value = tf.strings.substr(heap, *parts)
                value = tf.reshape(value, [-1, *field.shape]) if field.shape else value
            value.set_shape([None, *field.static_shape])
            values.append(value)
        return bounds, values

    def _batch(self, bounds: tf.Tensor, values: list[Any], number: tf.Tensor | None) -> Any:
        """Returns one batch of a chunk, or with None its only one."""
        rows = bounds[1] if number is None else bounds[number + 1] - bounds[number]
        batch = []
        for field, value in zip(self._spec.fields, values, strict=True):
            if field.entries is None:
                own = value if number is None else value[bounds[number] : bounds[number + 1]]
                own.set_shape([self._rows, *own.shape[1:]])
            else:
                indices, weights = value[:2]
                if number is not None:
                    ends = value[2]
                    indices, weights = (part[ends[number] : ends[number + 1]] for part in (indices, weights))
                height = rows if self._rows is None else tf.constant(self._rows, tf.int64)
                own = tf.SparseTensor(indices, weights, tf.stack([height, tf.constant(field.shape[0], tf.int64)]))
            batch.append(own)
        return self._spec.nest(batch)
