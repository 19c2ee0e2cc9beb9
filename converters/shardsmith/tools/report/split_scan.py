"""The one pass over each split: rows to chart, and a fingerprint of each record's inputs and label."""

import numpy as np
import pyarrow as pa

from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.kernels.spans import Spans
from shardsmith.reader import Dataset
from shardsmith.records.encode import Encoder
from shardsmith.store.blocks import Blocks, Ints
from shardsmith.tools.block_sample import BlockSample
from shardsmith.transforms.split import row_hashes

NO_LABEL = np.iinfo(np.int64).min  # in place of the fingerprint of a missing label

_CHART_BYTES = 16 << 20
_CHART_ROWS = 100_000
_CHART_CELLS = 4_000_000


class SplitSample(BlockSample):
    """What was read of one split: `fingerprints` of the sampled records, and `columns` of `rows` drawn from them."""

    def __init__(self, data: Dataset, split: str, budget: int) -> None:
        super().__init__(data, split, budget)
        features, blocks, done = data._manifest.features, self.blocks, 0
        rate = min(_CHART_BYTES / self.bytes, min(_CHART_ROWS, _CHART_CELLS / len(features)) / self.records, 1)
        self.rows, self.fingerprints = max(round(rate * self.records), 1), np.empty(self.records, np.int64)
        label, self.label_fingerprints = data._manifest.label, np.full(self.records, NO_LABEL)
        is_kept, kept = np.zeros(self.records, np.bool_), []
        is_kept[np.random.default_rng(0).choice(self.records, self.rows, replace=False)] = True
        for columns, owners in self.batches(features, f"Reading {split}"):
            own = slice(done, done := done + len(owners))
            inputs = {each.name: columns[each.name] for each in features if each.role == "input"}
            inputs |= {f"{name}/crcs": _crcs(blocks, name, owners) for name in blocks.segments if name in inputs}
            self.fingerprints[own] = row_hashes(inputs, len(owners))
            if label:
                hashes = row_hashes({label.name: columns[label.name]}, len(owners))
                self.label_fingerprints[own] = np.where(arrays.present(columns[label.name]), hashes, NO_LABEL)
            mask = arrays.from_values(pa.bool_(), is_kept[own])
            kept.append([column.filter(mask) for column in columns.values()])
        self.columns = {each.name: pa.concat_arrays(parts) for each, *parts in zip(features, *kept, strict=True)}

    def feature_bytes(self) -> dict[str, float]:
        """Returns what the entries of each feature take in the split's records."""
        features = self.data._manifest.features
        if (by_shard := self.data._manifest.decoder().column_entries(self.blocks)) is None:
            return {feature.name: self._encoded_bytes(feature) for feature in features}
        totals = sum(entries["size"].sum(axis=0, dtype=np.int64) for entries in by_shard)
        by_key = iter(np.asarray(totals).tolist())
        return {feature.name: sum(next(by_key) for _ in feature.keys) for feature in features}

    def _encoded_bytes(self, feature: Feature) -> float:
        """The index of the `rows` layout does not tell, so it writes the entries of the rows again."""
        long = int(self.blocks.segments[feature.name].sizes.sum()) if feature.can_be_long else 0
        if feature.is_always_long:
            return long
        encoder, size = Encoder(feature.keys), 0
        encoder.bind(feature.to_columns(self.columns[feature.name]), self.rows)
        for _, ends in encoder.encode(np.arange(self.rows)):
            sizes = np.diff(ends, prepend=0) - 17  # the framing, and the tag of the Example's one field
            size += int(np.maximum(sizes - 1 - (sizes > 1 << 7) - (sizes > 1 << 14), 0).sum())
        return size * self.split.records / self.rows + long


def _crcs(blocks: Blocks, name: str, owners: Ints) -> pa.Array:
    """The checksums of a long value's segments stand for it, so that it need not be read."""
    segments = blocks.segments[name]
    first, last = segments.bounds[owners], segments.bounds[owners + 1]
    data = segments.crcs[first[0] : last[-1]].view(np.uint8)
    starts, sizes = (4 * np.array([first - first[0], last - first])).astype(np.int32)
    return Spans(data, starts, sizes).to_arrow(pa.binary())
