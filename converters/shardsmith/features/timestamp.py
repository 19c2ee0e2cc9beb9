"""Times, as microseconds since 1970 in `int64_list`. One that came with a zone is in UTC."""

from typing import Any, Literal

import pyarrow as pa

from shardsmith.features.base import Feature


class Timestamp(Feature):
    """A time, to the microsecond."""

    type: Literal["timestamp"] = "timestamp"

    arrow_type = pa.timestamp("us")
    is_quantity = is_time = True
    expected_cell = "a date or time"
    views = ("Fill", "Standardize", "Quantiles")

    def preview(self, column: pa.Array, names: pa.Array | None = None, limit: int | None = None) -> list[Any]:
        return [time and time.removesuffix(".000000") for time in column.cast(pa.string()).to_pylist()]
