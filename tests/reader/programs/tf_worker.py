"""One of two workers, with two devices each, that fit a linear model to sparse rows: tf_worker.py DATASET RANK"""

import json
import os
import sys

import tensorflow as tf

from shardsmith import UsageError, reader

tf.config.set_visible_devices([], "GPU")
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
strategy = tf.distribute.MultiWorkerMirroredStrategy()
rank = int(sys.argv[2])
del os.environ["TF_CONFIG"]  # so that only the running strategy shows the cluster
refusals = []
for options in ({}, {"rank": 0}):
    try:
        reader.Loader(sys.argv[1], **options).tf_distribute(strategy)
    except UsageError as error:
        refusals.append(str(error))
loader = reader.Loader(sys.argv[1], batch_size=4, rank=rank, world_size=2)
with strategy.scope():
    weights = tf.Variable(tf.zeros([50, 1]), aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA)


def on_device(features, label):
    with tf.GradientTape() as tape:
        errors = tf.sparse.sparse_dense_matmul(features["features"], weights)[:, 0] - tf.cast(label, tf.float32)
        loss = tf.reduce_sum(errors**2)
    weights.assign_sub(1e-4 * tf.distribute.get_replica_context().all_reduce("SUM", tape.gradient(loss, weights)))
    return label


@tf.function
def train(batches):
    return tf.concat(strategy.experimental_local_results(strategy.run(on_device, next(batches))), 0)


batches = iter(loader.tf_distribute(strategy, start_step=1))
labels = [train(batches).numpy().tolist() for _ in range(2 * len(loader) - 1)]
print(json.dumps({"labels": labels, "weights": weights.numpy()[:, 0].tolist(), "refusals": refusals}))
