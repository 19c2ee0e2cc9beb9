"""Gives each worker of a `tf.distribute` strategy its rank's batches, divided among its devices."""

from typing import Any

import tensorflow as tf

from shardsmith.options.errors import UsageError
from shardsmith.reader.adapters import tf_data
from shardsmith.reader.stream import BatchStream


def endless(stream: BatchStream, strategy: tf.distribute.Strategy, start_step: int) -> tf.distribute.DistributedDataset:
    if not isinstance(strategy, tf.distribute.Strategy):
        raise UsageError(f"tf_distribute needs a tf.distribute.Strategy, got {type(strategy).__name__}.")
    order = stream.order

    def for_worker(context: tf.distribute.InputContext) -> tf.data.Dataset:
        rank, workers = context.input_pipeline_id, context.num_input_pipelines
        if (rank, workers) != (order.rank, order.world_size):
            raise UsageError(
                f"the loader has rank={order.rank}, world_size={order.world_size}, but under this strategy this "
                f"process needs rank={rank}, world_size={workers}."
            )
        devices = context.num_replicas_in_sync // workers
        if (size := order.batch_size) % devices:
            raise UsageError(f"batch_size must be a multiple of this worker's {devices} devices, got {size}.")
        batches = tf_data.endless(stream, start_step)
        return batches if devices == 1 else _cut(batches, devices)

    # Unlike `experimental_distribute_dataset`, this neither shards the data again nor changes the batch size.
    return strategy.distribute_datasets_from_function(for_worker)


def _cut(batches: tf.data.Dataset, parts: int) -> tf.data.Dataset:
    """Each device takes one element in a step, so even a short batch becomes `parts` of them."""

    def part_of(values: Any, number: tf.Tensor) -> Any:
        shape = tf.shape(values, tf.int64)
        start, stop = shape[0] * number // parts, shape[0] * (number + 1) // parts
        rows = None if values.shape[0] is None or values.shape[0] % parts else values.shape[0] // parts
        if isinstance(values, tf.SparseTensor):
            own = tf.sparse.slice(values, [start, 0], [stop - start, shape[1]])
            return tf.SparseTensor(own.indices, own.values, tf.stack([rows or stop - start, values.shape[1]]))
        return tf.ensure_shape(values[start:stop], [rows, *values.shape[1:]])

    def cut(*batch: Any) -> tf.data.Dataset:
        whole = batch if len(batch) > 1 else batch[0]
        return tf.data.Dataset.range(parts).map(lambda i: tf.nest.map_structure(lambda each: part_of(each, i), whole))

    return batches.flat_map(cut).apply(tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY))
