"""Lists of scalars, as the scalars' own list. An empty one keeps its kind, so it differs from a missing one."""

from collections.abc import Callable
from typing import Literal

import pyarrow as pa

from shardsmith.features.base import Feature
from shardsmith.features.scalars import SCALARS
from shardsmith.records import arrays, wire
from shardsmith.spec.table import ScalarType


class List(Feature):
    type: Literal["list"] = "list"
    item: ScalarType

    @property
    def key(self) -> wire.Key:
        return wire.Key(self.name, self.element.kind, many=True)

    @property
    def element(self) -> Feature:
        return SCALARS[self.item](name=self.name)

    @property
    def stored_type(self) -> pa.DataType:
        return pa.list_(self.element.arrow_type)

    def describe(self) -> str:
        return f"list of {self.item}"

    def to_wire(self, array: pa.Array) -> pa.Array:
        return _map_items(array, self.element.to_wire)

    def from_wire(self, array: pa.Array) -> pa.Array:
        return _map_items(array, self.element.from_wire)


def _map_items(array: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    return arrays.from_items(arrays.offsets(array), change(array.values), arrays.present(array))
