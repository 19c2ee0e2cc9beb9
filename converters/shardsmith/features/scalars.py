"""The scalar types, by the names that options use."""

from collections.abc import Callable

from shardsmith.features.base import Feature
from shardsmith.features.boolean import Bool
from shardsmith.features.floating import Float32, Float64
from shardsmith.features.integer import Int64, UInt64
from shardsmith.features.text import Binary, Text
from shardsmith.features.timestamp import Timestamp

Scalar = Int64 | UInt64 | Float32 | Float64 | Bool | Timestamp | Text | Binary

SCALARS: dict[str, Callable[..., Feature]] = {kind.model_fields["type"].default: kind for kind in Scalar.__args__}
