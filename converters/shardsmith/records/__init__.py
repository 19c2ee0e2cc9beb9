"""TFRecord framing, CRC-32C and the `tf.train.Example` kernels. Knows three kinds of list and no more."""
