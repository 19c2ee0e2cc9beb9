"""The objects in an image: `NAME/classes` in `int64_list`, and their corners in four `float_list`s.

The corners are in pixels of the stored image, whose height and width are under `NAME/size`.
"""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from shardsmith.features import tfds
from shardsmith.features.base import Feature
from shardsmith.features.gathering import Gatherer, ValueGatherer
from shardsmith.features.statistics import Statistics
from shardsmith.kernels import arrays
from shardsmith.records import wire

CORNERS = ("xmin", "ymin", "xmax", "ymax")
NO_OBJECT = -1  # the padding of boxes and of their classes

_KINDS = {"classes": wire.INT, **dict.fromkeys(CORNERS, wire.FLOAT), "size": wire.INT}


class BoxesFeature(Feature):
    """Bounding boxes with their class ids. Stored values are structs with a list for each key."""

    type: Literal["boxes"] = "boxes"

    original_ids: tuple[int | str | None, ...] | None = None
    """By class id, the id that the annotation files give the class."""

    arrow_type = pa.struct(
        [(name, pa.list_(pa.int64() if kind == wire.INT else pa.float32())) for name, kind in _KINDS.items()]
    )
    is_annotation, parts = True, ("boxes", "labels")
    views, default_view = (), ("Image", {})
    length_unit, values_noun, range_prefix = "box", "classes", None

    @property
    def keys(self) -> list[wire.Key]:
        return [wire.Key(f"{self.name}/{name}", kind, many=True) for name, kind in _KINDS.items()]

    @property
    def measured_keys(self) -> list[wire.Key]:
        return self.keys[:-1]

    @property
    def source_ids(self) -> tuple[int | str | None, ...]:
        return self.original_ids or ()

    def gatherer(self, unknown_id: int | None = None) -> Gatherer:
        return _BoxGatherer()

    def measured(self, column: pa.Array) -> pa.Array:
        return column.flatten()[0]

    def preview(self, column: pa.Array, names: pa.Array | None = None, limit: int | None = None) -> list[Any]:
        """Shows the classes of the objects."""
        return super().preview(self.measured(column) if pa.types.is_struct(column.type) else column, names, limit)

    def form(self) -> dict[str, Any]:
        return self.model_dump(exclude={"original_ids"})

    def to_columns(self, array: pa.Array) -> list[pa.Array]:
        return list(array.flatten())

    def from_columns(self, columns: Sequence[pa.Array]) -> pa.Array:
        is_missing = arrays.from_values(pa.bool_(), ~arrays.present(columns[0]))
        return pa.StructArray.from_arrays(columns, list(_KINDS), mask=is_missing)

    def tf_specs(self, tf: Any, fill: float) -> list[Any]:
        return [tf.io.RaggedFeature(tf.int64 if kind == wire.INT else tf.float32) for kind in _KINDS.values()]

    def tf_batch(self, tf: Any, parsed: list[Any], longest: int, fill: float) -> Any:
        padded = (each.to_tensor(NO_OBJECT, shape=[None, longest]) for each in parsed[:-1])
        classes, *corners = (tf.ensure_shape(each, [None, longest]) for each in padded)
        return {"boxes": tf.stack(corners, -1), "labels": classes}

    def tfds_form(self) -> tfds.Json:
        types = {name: "int64" if kind == wire.INT else "float32" for name, kind in _KINDS.items()}
        return tfds.dictionary({name: tfds.tensor(dtype, "-1") for name, dtype in types.items()})


class _BoxGatherer(ValueGatherer):
    """Counts the boxes of each image and of each class."""

    def __init__(self) -> None:
        super().__init__(np.dtype(np.int64), is_list=True, has_classes=False, unknown_id=None)
        self._counts = Statistics(classes=())

    def add(self, column: pa.Array, chosen: arrays.Mask, rows: int) -> None:
        classes = column.flatten()[0]
        super().add(classes, chosen, rows)
        ids = arrays.values(classes.filter(arrays.from_values(pa.bool_(), chosen)).flatten(), np.int64)
        self._counts = self._counts.merge(Statistics(classes=np.bincount(ids).tolist()))

    def result(self) -> Statistics:
        return super().result().merge(self._counts)
