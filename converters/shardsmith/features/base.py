"""What every feature type provides, so that the writer and the reader cannot drift apart."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
import pydantic
from numpy.typing import NDArray

from shardsmith.records import wire
from shardsmith.records.spans import Spans

Role = Literal["input", "label", "meta"]
Items = NDArray[Any] | Spans


class Feature(pydantic.BaseModel):
    """A named, typed value of a record. The fields are its JSON form."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")

    name: str
    role: Role = "input"
    type: str

    arrow_type: ClassVar[pa.DataType]
    dtype: ClassVar[np.dtype[Any]]  # of one item in a batch
    kind: ClassVar[int]
    is_always_long: ClassVar[bool] = False
    can_be_long: ClassVar[bool] = False  # whether the index has its lengths, and the segments of long values

    @property
    def keys(self) -> list[wire.Key]:
        return [wire.Key(self.name, self.kind)]

    @property
    def is_list(self) -> bool:
        return False

    @property
    def element(self) -> "Feature":
        """The type of one item: for all but lists, the feature itself."""
        return self

    @property
    def stored_type(self) -> pa.DataType:
        return self.arrow_type

    def describe(self) -> str:
        return self.type

    def form(self) -> dict[str, Any]:
        """Returns the fields that decide the bytes of a record."""
        return self.model_dump()

    def to_columns(self, array: pa.Array) -> list[pa.Array]:
        """Turns stored values into one column for each of `keys`."""
        return [self.to_wire(array)]

    def from_columns(self, columns: Sequence[pa.Array]) -> pa.Array:
        return self.from_wire(columns[0])

    def to_wire(self, array: pa.Array) -> pa.Array:
        """Turns stored values into int64, float32 or binary."""
        return array.view({wire.INT: pa.int64(), wire.FLOAT: pa.float32(), wire.BYTES: pa.binary()}[self.kind])

    def from_wire(self, array: pa.Array) -> pa.Array:
        return array.view(self.arrow_type)

    def to_batch(self, items: Items) -> Items:
        """Turns decoded items into those of a batch. Text stays as spans until a framework takes it."""
        return items if isinstance(items, Spans) else items.view(self.dtype)

    def tf_specs(self, tf: Any) -> list[Any]:
        """Returns how TensorFlow is to parse each of `keys`."""
        # A record of a split without labels must not pass for one of class 0.
        absent = 0 if self.role != "label" else math.nan if self.dtype.kind == "f" else -1
        return [tf.io.FixedLenFeature([], self.tf_type(tf), default_value=self.wire_value(absent))]

    def tf_type(self, tf: Any) -> Any:
        return {wire.INT: tf.int64, wire.FLOAT: tf.float32, wire.BYTES: tf.string}[self.kind]

    def tf_batch(self, tf: Any, parsed: list[Any], longest: int) -> Any:
        """Makes a batch of what `tf_specs` gave. No value in the dataset is longer than `longest`."""
        return self.from_tensor(tf, parsed[0])

    def from_tensor(self, tf: Any, parsed: Any) -> Any:
        """Does with TensorFlow's operations what `to_batch` does."""
        return parsed

    def wire_value(self, value: float) -> float | bytes:
        """Returns the item in an Example that stands for this number."""
        return value
