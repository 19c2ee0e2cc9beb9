"""`PackedLayout`, which joins the parts of this folder to the features of a dataset."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.features.statistics import Statistics
from shardsmith.layouts.base import (
    COLUMN_ENTRY,
    ROW_OVERHEAD,
    Buffer,
    Encoded,
    FetchedBlocks,
    Layout,
    RecordTooLong,
    keys_of,
)
from shardsmith.layouts.blocks import IndexedBlocks, Ints
from shardsmith.layouts.index import Index, IndexFile
from shardsmith.layouts.packed import column_index, encode, gather
from shardsmith.layouts.packed.cutting import BlockCutter
from shardsmith.layouts.packed.fetching import FetchedColumns
from shardsmith.layouts.packed.row_format import MAX_SIZE, KeyLimits, RowFormat
from shardsmith.messages import wording
from shardsmith.options.errors import UsageError
from shardsmith.records import wire
from shardsmith.records.decode import Column
from shardsmith.records.streaming import Items

MAX_ROW_BYTES = 64_000_000  # of strings and lists. A block is held in memory whole, several times over.

_USE_ROWS = "Use --layout rows, which reads long records in parts."
_SMALL_WINDOW_BYTES = 32 << 20


class PackedLayout(Layout):
    """Writes one record for each block of rows. Blocks are unpacked to rows in memory before they are decoded.

    A row's address is its offset in that buffer or, where all rows have one size, its number there.

    The statistics make rows narrower in memory, and a block that contradicts them is damaged.
    """

    index_extension = "columns"
    encoder_module = "shardsmith.layouts.packed.encode"
    has_row_records = False
    table_bytes = 1
    task_growth = 8
    counted_row_overhead = ROW_OVERHEAD

    # Each is built on first use, because a reader never encodes and a writer never decodes.
    _encoder: encode.BlockEncoder | None = None
    _row_format: RowFormat | None = None

    def __init__(
        self,
        features: Sequence[Feature],
        wanted: Sequence[Feature] | None = None,
        statistics: Sequence[Mapping[str, Statistics]] = (),
    ) -> None:
        super().__init__(features, wanted, statistics)
        self._cutters: dict[str, BlockCutter] = {}
        places = {key: place for place, key in enumerate(keys_of(features))}
        self._key_count = len(places)
        self._wanted_keys = tuple(sorted(places[key] for key in keys_of(self.wanted)))  # their places in a block

    @staticmethod
    def check_features(features: Sequence[Feature]) -> None:
        for feature in features:
            if feature.is_always_long:
                raise UsageError(
                    f"the packed layout is for short records, and cannot store {wording.quote(feature.name)}, which "
                    f"is {feature.describe()}. {_USE_ROWS}"
                )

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
                f"{wording.size(MAX_ROW_BYTES)} in one. {_USE_ROWS}"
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
            limits = [each for feature in self.wanted for each in self.limits(feature)]
            self._row_format = RowFormat(limits, self.matrix_widths)
        return self._row_format

    @property
    def address_bytes(self) -> int:
        return 1 if self.row_format.variable else 8 * self.row_format.words

    def decode(self, data: NDArray[np.uint8], addresses: NDArray[np.int64]) -> list[list[Column]]:
        return self._by_feature(gather.gather(self.row_format, data, addresses))

    @staticmethod
    def encode_index(index: Index, columns: Sequence[Ints]) -> bytes:
        return column_index.to_bytes(index, np.stack(columns))

    @staticmethod
    def read_index(file: IndexFile) -> Index:
        return column_index.read_blocks(file)

    @staticmethod
    def held_bytes(blocks: IndexedBlocks) -> Ints:
        return blocks.records * (8 * max(blocks.key_counts) + ROW_OVERHEAD) + blocks.variable

    def memory_sizes(self, blocks: IndexedBlocks) -> Ints:
        return blocks.records * (self._fixed_row_bytes() + ROW_OVERHEAD) + blocks.variable

    def window_sizes(self, blocks: IndexedBlocks, window_bytes: int) -> Ints:
        """A block counts with its unpacked size, which bounds the memory.

        In a small window, where memory is no concern, blocks count with less, down to their size in the shards, so that
        it still has enough of them to mix.
        """
        sizes = self.memory_sizes(blocks)
        share = max(min(window_bytes / _SMALL_WINDOW_BYTES, 1), int(blocks.size.sum()) / int(sizes.sum()))
        return np.asarray(np.ceil(sizes * share), np.int64)

    def mean_row_bytes(self, blocks: IndexedBlocks) -> int:
        return int(blocks.variable.sum() // blocks.first[-1]) if self.row_format.variable else 0

    def reserve(self, blocks: IndexedBlocks, chosen: Ints, spare: Buffer | None, *, whole: bool) -> FetchedBlocks:
        """If only some columns are wanted, only those are fetched and checked. A compressed block is fetched whole."""
        is_partial = 0 < len(self._wanted_keys) < self._key_count and not blocks.is_compressed
        columns = self._column_places(blocks)[chosen] if is_partial else None
        return FetchedColumns(blocks, chosen, self, self.row_format, columns, spare)

    def column_entries(self, blocks: IndexedBlocks) -> Iterator[NDArray[Any]]:
        counts, wanted = np.bincount(blocks.shard).tolist(), list(self._wanted_keys)

        def read(shard: int, file: IndexFile) -> NDArray[Any]:
            is_stored = np.array([f.name not in blocks.absent[shard] for f in self.features for _ in f.keys])
            if (key_count := blocks.key_counts[shard]) != is_stored.sum():
                raise file.damaged("it does not have the manifest's columns")
            if not blocks.absent[shard]:
                return column_index.read_columns(file, counts[shard], key_count, wanted)
            entries = np.zeros((counts[shard], len(wanted)), COLUMN_ENTRY)
            entries["missing"] = blocks.records[blocks.shard == shard, None]
            if places := (np.cumsum(is_stored) - 1)[wanted][is_stored[wanted]].tolist():
                entries[:, is_stored[wanted]] = column_index.read_columns(file, counts[shard], key_count, places)
            return entries

        return blocks.map_indexes(read)

    def _column_places(self, blocks: IndexedBlocks) -> NDArray[np.uint32]:
        """Returns the start, the size and the CRC of each wanted column, as [block, key, 3]."""
        if (places := blocks.column_places.get(self._wanted_keys)) is None:
            parts = [np.stack([each["start"], each["size"], each["crc"]], 2) for each in self.column_entries(blocks)]
            places = np.concatenate(parts)
            starts, sizes = places[..., 0], places[..., 1]
            ends = np.add(starts, sizes, dtype=np.int64).max(axis=1)
            if (is_wrong := np.maximum(ends, sizes.sum(axis=1, dtype=np.int64)) > blocks.size).any():
                raise blocks.damaged(int(is_wrong.argmax()), 0, "is in a block that its index does not describe")
            blocks.column_places[self._wanted_keys] = places
        return places

    def tf_parse(self, tf: Any, records: Any, specs: Mapping[str, Any], absent: Collection[str]) -> Any:
        from shardsmith.layouts.packed import tf_decode  # which imports TensorFlow

        limits = [each for feature in self.wanted for each in self.limits(feature)]
        added = keys_of(feature for feature in self.wanted if feature.name in absent)
        return tf_decode.parse_blocks(records, limits, specs, set(added))

    def _fixed_row_bytes(self) -> int:
        """Returns about what a row with all features takes in memory, without its strings and lists.

        The order of an epoch depends on this number, so saved states resume only as long as it stays the same.
        """
        limits = (each for feature in self.features for each in self.limits(feature))
        return 8 + sum(each.field_bits + each.may_miss for each in limits) // 8

    def limits(self, feature: Feature) -> Iterator[KeyLimits]:
        """Yields what the values under each of a feature's keys can be."""
        found, element = [split[feature.name] for split in self.statistics], feature.element
        may_miss = not found or any(each.missing for each in found)
        max_length = max((each.max_length or 0 for each in found), default=MAX_SIZE)
        unit = -element.fixed_bytes if element.fixed_bytes else feature.length_unit_bytes
        longest = feature.fixed_bytes or max_length * feature.length_unit_bytes
        longest = min(max(longest, 0), MAX_SIZE)  # the kernels rely on this, whatever the manifest says
        is_sparse = feature.takes_view("Padded")
        for place, key in enumerate(measured := feature.measured_keys):
            low, high = (0, (1 << 32) - 1) if key.kind == wire.FLOAT else (-(1 << 63), (1 << 63) - 1)
            if found and key.kind == wire.INT:
                ends = [int(end) for each in found for end in (each.min, each.max) if end is not None]
                if feature.gap_item is not None and any(each.has_item_gaps for each in found):
                    ends.append(int(feature.gap_item))
                if not ends or (may_miss and not key.many):
                    ends.append(0)  # a missing number is delivered as 0
                low, high = (min(ends), max(ends)) if max(ends) - min(ends) < 1 << 64 else (low, high)
            yield KeyLimits(key, low, high, may_miss, longest, unit, element.is_text, place > 0, is_sparse)
        for key in feature.keys[len(measured) :]:  # a height and a width
            yield KeyLimits(key, 0, MAX_SIZE, may_miss, 2, unit, is_text=False, is_paired=False, is_sparse=False)


def _order(feature: Feature) -> int:
    if not feature.is_scalar:
        return encode.UNORDERED
    if feature.dtype.kind == "f":
        return encode.FLOAT32 if feature.dtype.itemsize == 4 else encode.FLOAT64
    return {"O": encode.PREFIX, "u": encode.UNSIGNED}.get(feature.dtype.kind, encode.SIGNED)
