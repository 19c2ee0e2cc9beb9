"""What every feature type provides, so that the writer and the reader cannot drift apart."""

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

    @property
    def key(self) -> wire.Key:
        return wire.Key(self.name, self.kind)

    @property
    def element(self) -> "Feature":
        """The type of one item: for all but lists, the feature itself."""
        return self

    @property
    def stored_type(self) -> pa.DataType:
        return self.arrow_type

    def describe(self) -> str:
        return self.type

    def to_wire(self, array: pa.Array) -> pa.Array:
        """Turns stored values into int64, float32 or binary."""
        return array.view({wire.INT: pa.int64(), wire.FLOAT: pa.float32(), wire.BYTES: pa.binary()}[self.kind])

    def from_wire(self, array: pa.Array) -> pa.Array:
        return array.view(self.arrow_type)

    def to_batch(self, items: Items) -> Items:
        """Turns decoded items into those of a batch. Text stays as spans until a framework takes it."""
        return items if isinstance(items, Spans) else items.view(self.dtype)

    def from_tensor(self, tf: Any, parsed: Any) -> Any:
        """Does with TensorFlow's operations what `to_batch` does."""
        return parsed

    def wire_value(self, value: float) -> float | bytes:
        """Returns the item in an Example that stands for this number."""
        return value
