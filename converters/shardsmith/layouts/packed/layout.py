"""`PackedLayout`, which joins the encoder, the unpacker and the gatherer to the features of a dataset."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.features.statistics import Statistics
from shardsmith.layouts.base import Encoded, Layout, keys_of
from shardsmith.layouts.packed import encode, gather
from shardsmith.layouts.packed.cutting import BlockCutter
from shardsmith.layouts.packed.row_format import MAX_SIZE, KeyLimits, RowFormat
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.records import wire
from shardsmith.records.decode import Column
from shardsmith.records.streaming import Items

MAX_ROW_BYTES = 64_000_000  # of strings and lists. A block is held in memory whole, several times over.
USE_ROWS = "Use --layout rows, which reads long records in parts."


class RecordTooLong(DataError):
    """A row has more than the packed layout holds in one."""


class PackedLayout(Layout):
    """Writes one record for each block of rows. Blocks are unpacked to rows in memory before they are decoded.

    A row's address is its offset in that buffer or, where all rows have one size, its number there.

    `statistics` are those of each split. They make rows narrower in memory, and a block that contradicts them is
    damaged.
    """

    table_bytes = 1

    # Each is built on first use, because a reader never encodes and a writer never decodes.
    _encoder: encode.BlockEncoder | None = None
    _row_format: RowFormat | None = None

    def __init__(
        self,
        features: Sequence[Feature],
        wanted: Sequence[Feature] | None = None,
        statistics: Sequence[Mapping[str, Statistics]] = (),
    ) -> None:
        super().__init__(features, wanted)
        self._statistics, self._cutters = statistics, dict[str, BlockCutter]()
        places = {key: place for place, key in enumerate(keys_of(features))}
        self.key_count = len(places)
        self.wanted_keys = tuple(sorted(places[key] for key in keys_of(self.wanted)))  # their places in a block

    def bind(self, columns: Sequence[pa.Array | Items], count: int) -> None:
        if not self._encoder:
            orders = [_order(feature) for feature in self.features for _ in feature.keys]
            self._encoder = encode.BlockEncoder(keys_of(self.features), orders)
        wired = [each for f, column in zip(self.features, columns, strict=True) for each in f.to_columns(column)]
        self._batch = encode.ColumnBatch(self._encoder, wired, count)
        self._columns = pa.RecordBatch.from_arrays(wired, names=[key.name for key in self._encoder.keys])
        if (size := int(self._batch.variable_bytes.max(initial=0))) > MAX_ROW_BYTES:
            raise RecordTooLong(
                f"a record takes {wording.size(size)}, and the packed layout holds at most "
                f"{wording.size(MAX_ROW_BYTES)} in one. {USE_ROWS}"
            )

    def encode(self, rows: NDArray[np.int64], split: str = "") -> Iterator[Encoded]:
        assert self._encoder
        if split not in self._cutters:
            self._cutters[split] = BlockCutter(self._encoder)
        return self._cutters[split].add(self._columns, self._batch, rows)

    def flush(self, split: str = "") -> Iterator[Encoded]:
        return self._cutters[split].flush() if split in self._cutters else iter(())

    @property
    def row_format(self) -> RowFormat:
        if not self._row_format:
            self._row_format = RowFormat([each for feature in self.wanted for each in self.limits(feature)])
        return self._row_format

    @property
    def address_bytes(self) -> int:
        return 1 if self.row_format.variable else 8 * self.row_format.words

    def decode(self, data: NDArray[np.uint8], addresses: NDArray[np.int64]) -> list[list[Column]]:
        columns = iter(gather.gather(self.row_format, data, addresses))
        return [[next(columns) for _ in feature.keys] for feature in self.wanted]

    def fixed_row_bytes(self) -> int:
        """Returns about what a row with all features takes in memory, without its strings and lists.

        The order of an epoch depends on this number, so saved states resume only as long as it stays the same.
        """
        limits = (each for feature in self.features for each in self.limits(feature))
        return 8 + sum(each.field_bits + each.may_miss for each in limits) // 8

    def limits(self, feature: Feature) -> Iterator[KeyLimits]:
        """Yields what the values under each of a feature's keys can be."""
        found, element = [split[feature.name] for split in self._statistics], feature.element
        may_miss = not found or any(each.missing for each in found)
        unit, longest = 1, max((each.max_length or 0 for each in found), default=MAX_SIZE)
        if feature.is_sequence:
            unit = feature.step_bytes
            longest *= unit
        elif size := element.fixed_bytes:
            unit, longest = -size, longest if feature.is_list else size
        longest = min(max(longest, 0), MAX_SIZE)  # the kernels rely on this, whatever the manifest says
        for place, key in enumerate(feature.keys):
            low, high = (0, (1 << 32) - 1) if key.kind == wire.FLOAT else (-(1 << 63), (1 << 63) - 1)
            if found and key.kind == wire.INT:
                ends = [int(end) for each in found for end in (each.min, each.max) if end is not None]
                ends += [0] * (not ends or (may_miss and not key.many))  # a missing number is delivered as 0
                low, high = (min(ends), max(ends)) if max(ends) - min(ends) < 1 << 64 else (low, high)
            yield KeyLimits(key, low, high, may_miss, longest, unit, element.is_text, is_paired=place > 0)


def _order(feature: Feature) -> int:
    if feature.is_sequence or feature.is_tensor or feature.keys[0].many:
        return encode.UNORDERED
    if feature.dtype.kind == "f":
        return encode.FLOAT32 if feature.dtype.itemsize == 4 else encode.FLOAT64
    return {"O": encode.PREFIX, "u": encode.UNSIGNED}.get(feature.dtype.kind, encode.SIGNED)
