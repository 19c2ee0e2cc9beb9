"""Lists of scalars, as the scalars' own list. An empty one keeps its kind, so it differs from a missing one."""

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import PositiveInt

from shardsmith.features import tfds
from shardsmith.features.base import DefaultPart, Feature
from shardsmith.features.ids import HashedId, Id
from shardsmith.features.scalars import SCALARS
from shardsmith.kernels import arrays
from shardsmith.options.columns import ScalarType
from shardsmith.records import wire

# An Example's list cannot hold a missing item. In a list of lags, these stand for one.
NO_BUCKET = -1
_GAPS = {
    "float32": math.nan,
    "float64": math.nan,
    "id": 0,
    "hashed": NO_BUCKET,
    "int64": -(1 << 63),
    "uint64": (1 << 64) - 1,
}


class List(Feature):
    """A list of any length, whose items are of one scalar type."""

    type: Literal["list"] = "list"
    item: ScalarType | Literal["id", "hashed"]

    size: PositiveInt | None = None
    """Where the items are ids, or the classes of a multi-hot label, each is below this."""

    lags: Literal[True] | None = None
    """Whether it holds the earlier values of a series, the oldest first, among which some may be missing."""

    is_list, axes = True, 1
    padded_view, cropping_view = "Fill", "Fill(length=256)"

    @property
    def keys(self) -> list[wire.Key]:
        return [wire.Key(self.name, self.element.kind, many=True)]

    @property
    def padding(self) -> int:
        """Among labels, 0 would pass for a class."""
        return -1 if self.role == "label" and self.item == "int64" else 0

    @property
    def is_lags(self) -> bool:
        return bool(self.lags)

    @property
    def default_keep(self) -> DefaultPart:
        return "tail" if self.lags else "head"

    @property
    def gap_item(self) -> float | None:
        return _GAPS.get(self.item) if self.lags else None

    def items(self, column: pa.Array) -> pa.Array:
        items = column.flatten()
        return items.drop_null() if items.null_count else items

    def _with_nulls(self, items: pa.Array) -> pa.Array:
        """Makes the integers that stand for missing values null, so that nothing takes them for values."""
        if not self.lags or self.item not in ("hashed", "int64", "uint64"):
            return items
        values = arrays.values(items, self.element.dtype)
        return arrays.from_values(items.type, values, values != self.gap_item)

    def _without_nulls(self, items: pa.Array) -> pa.Array:
        return items.fill_null(self.gap_item) if self.lags and items.null_count else items

    def takes_view(self, name: str) -> bool:
        return not self.element.is_string if name == "Window" else super().takes_view(name)

    def takes_fill(self, *, has_vocabulary: bool) -> bool:
        return not self.padding and self.element.takes_fill(has_vocabulary=has_vocabulary)

    @property
    def element(self) -> Feature:
        if self.size and self.item in ("id", "hashed"):
            return (Id if self.item == "id" else HashedId)(name=self.name, size=self.size)
        return SCALARS[self.item](name=self.name)

    @property
    def id_count(self) -> int | None:
        return self.size if self.role == "label" else None

    @property
    def default_view(self) -> tuple[str, dict[str, Any]]:  # type: ignore[override]
        """A label that was given as a column for each class is delivered that way."""
        return "OneHot" if self.id_count else "Fill", {}

    @property
    def expected_cell(self) -> str:  # type: ignore[override]
        return f"a list in which every item is {self.element.expected_cell}"

    @property
    def stored_type(self) -> pa.DataType:
        return pa.list_(self.element.arrow_type)

    def describe(self) -> str:
        return f"list of {self.element.describe()}"

    def as_ids(self, size: int, is_hashed: bool) -> Feature:
        return self.model_copy(update={"item": "hashed" if is_hashed else "id", "size": size})

    def store_ids(self, texts: pa.Array, ids: NDArray[np.int64]) -> pa.Array:
        return arrays.from_items(arrays.offsets(texts), self._with_nulls(arrays.from_ints(ids)), arrays.present(texts))

    def form(self) -> dict[str, Any]:
        return {**self.model_dump(exclude={"size", "lags"}), "item": self.element.form()}

    def to_wire(self, array: pa.Array) -> pa.Array:
        return _map_items(array, lambda items: self.element.to_wire(self._without_nulls(items)))

    def from_wire(self, array: pa.Array) -> pa.Array:
        return _map_items(array, lambda items: self._with_nulls(self.element.from_wire(items)))

    def tf_specs(self, tf: Any, fill: float) -> list[Any]:
        return [tf.io.RaggedFeature(self.element.tf_type(tf))]

    def tf_batch(self, tf: Any, parsed: list[Any], longest: int, fill: float) -> Any:
        padded = parsed[0].to_tensor(self.element.wire_value(fill), shape=[None, longest])
        batch = self.element.from_tensor(tf, padded)
        if self.gap_item is not None:
            is_gap = tf.math.is_nan(batch) if batch.dtype.is_floating else batch == self.gap_item
            batch = tf.where(is_gap, tf.cast(fill, batch.dtype), batch)
        return tf.ensure_shape(batch, [None, longest])

    def tfds_form(self) -> tfds.Json:
        return tfds.sequence(self.element.tfds_form())


def _map_items(array: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    return arrays.from_items(arrays.offsets(array), change(array.values), arrays.present(array))
