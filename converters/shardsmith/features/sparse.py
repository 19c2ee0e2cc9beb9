"""A sparse row: `NAME/indices` in `int64_list`, sorted and distinct, and `NAME/values` in `float_list`."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import PositiveInt

from shardsmith.features import tfds
from shardsmith.features.base import Feature
from shardsmith.features.gathering import Gatherer, SequenceGatherer
from shardsmith.features.lists import List
from shardsmith.kernels import arrays
from shardsmith.records import wire


class SparseFeature(Feature):
    """Stored values are structs of `indices` and `values`. On their way in, those of a binary one may lack `values`."""

    type: Literal["sparse"] = "sparse"

    width: PositiveInt
    """Every index is below this."""

    binary: bool
    """Whether every value is 1, so that no record has them."""

    arrow_type = pa.struct([("indices", pa.list_(pa.int64())), ("values", pa.list_(pa.float32()))])
    dtype = np.dtype(np.float32)
    views, default_view = ("Padded", "AsSparseTensor"), ("AsSparseTensor", {})
    padded_view = "Padded"
    length_unit, values_noun, range_prefix = "value", "indices", "indices "

    @property
    def id_count(self) -> int:
        return self.width

    @property
    def keys(self) -> list[wire.Key]:
        both = [wire.Key(f"{self.name}/indices", wire.INT, True), wire.Key(f"{self.name}/values", wire.FLOAT, True)]
        return both[: 1 if self.binary else 2]

    def gatherer(self, unknown_id: int | None = None) -> Gatherer:
        return SequenceGatherer(unknown_id, is_sorted=True)

    def measured(self, column: pa.Array) -> pa.Array:
        return column.field(0)

    def preview(self, column: pa.Array, names: pa.Array | None = None, limit: int | None = None) -> list[Any]:
        if not pa.types.is_struct(column.type):  # indices alone
            return super().preview(column, None, limit)
        indices = super().preview(column.field(0), None, limit)
        values = List(name=self.name, item="float32").preview(column.field(1), None, limit)
        return [{"indices": own, "values": weights} for own, weights in zip(indices, values, strict=True)]

    def describe(self) -> str:
        return f"{'binary ' if self.binary else ''}sparse of width {self.width:,}"

    def form(self) -> dict[str, Any]:
        return self.model_dump(exclude={"width"})

    def to_columns(self, array: pa.Array) -> list[pa.Array]:
        return [array.field(i) for i in range(len(self.keys))]

    def from_columns(self, columns: Sequence[pa.Array]) -> pa.Array:
        if self.binary:
            ones = arrays.from_values(pa.float32(), np.ones(len(columns[0].values), np.float32))
            columns = [columns[0], arrays.from_items(arrays.offsets(columns[0]), ones)]
        return pa.StructArray.from_arrays(columns, ["indices", "values"])

    def tf_specs(self, tf: Any, fill: float) -> list[Any]:
        kinds = (tf.int64, tf.float32)[: len(self.keys)]
        return [tf.io.RaggedFeature(kind, row_splits_dtype=tf.int64) for kind in kinds]

    def tf_batch(self, tf: Any, parsed: list[Any], longest: int, fill: float) -> Any:
        columns = parsed[0]
        values = tf.ones_like(columns.values, tf.float32) if self.binary else parsed[1].values
        shape = tf.stack([columns.nrows(), tf.constant(self.width, tf.int64)])
        return tf.SparseTensor(tf.stack([columns.value_rowids(), columns.values], axis=1), values, shape)

    def tfds_form(self) -> tfds.Json:
        values = {} if self.binary else {"values": tfds.tensor("float32", "-1")}
        return tfds.dictionary({"indices": tfds.tensor("int64", "-1"), **values})
