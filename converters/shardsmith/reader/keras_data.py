"""Describes batches to Keras, on whichever backend it runs."""

import keras

from shardsmith.reader.layout import Layout


def inputs(layout: Layout) -> dict[str, keras.KerasTensor]:
    fields = layout.nest(layout.fields)
    return {
        name: keras.Input(
            (None,) if field.varies else field.shape,
            dtype="string" if field.dtype.hasobject else field.dtype.name,
            sparse=field.entries is not None,
            name=name,
        )
        for name, field in (fields[0] if isinstance(fields, tuple) else fields).items()
    }
