"""A random sample of a split's blocks, so that analyzing a split of any size takes bounded time."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.conversion.workers import progress
from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.layouts.rows import SEGMENT_BYTES, RowsLayout
from shardsmith.reader import Dataset
from shardsmith.store.blocks import Blocks, Ints

_STEP_BYTES = 8 << 20


class BlockSample:
    """Blocks of up to `max_bytes`, drawn from all over a split, and the same each time.

    A long record counts, and comes, as its stub.
    """

    def __init__(self, data: Dataset, split: str, max_bytes: int, blocks: Blocks | None = None) -> None:
        """`blocks` saves reading the split's indexes again. They have the lengths of all features that can be long."""
        self.data, self.name, self.split, self._max_bytes = data, split, data._manifest.split(split), max_bytes
        measured = [name for name, feature in data.features.items() if feature.can_be_long]
        self.blocks = blocks = blocks or Blocks(data._folder, self.split.shards, measured)
        drawn = np.random.default_rng(0).permutation(len(blocks))
        self.chosen = np.sort(drawn[: max(np.cumsum(blocks.held[drawn]).searchsorted(max_bytes, "right"), 1)])
        self.records = int(blocks.records[self.chosen].sum())
        self.share = self.records / self.split.records
        self.bytes = int(blocks.held[self.chosen].sum())

    def resized(self, max_bytes: int) -> "BlockSample":
        return BlockSample(self.data, self.name, max_bytes, self.blocks)

    def batches(self, features: Sequence[Feature], title: str = "") -> Iterator[tuple[dict[str, pa.Array], Ints]]:
        """Yields stored values, and the block of each row. With a title, it shows a progress bar."""
        layout = self.data._manifest.decoder(features)
        # Decoding takes some memory for each key of a row, whether or not the row has it.
        row_bytes = RowsLayout.table_bytes * len(features)
        costs = np.maximum(self.blocks.held[self.chosen], row_bytes * self.blocks.records[self.chosen])
        with progress.bar(title, self.bytes) as bar:
            for run in np.split(self.chosen, np.flatnonzero(np.diff(np.cumsum(costs) // _STEP_BYTES)) + 1):
                columns = zip(features, self.blocks.fetch(run, layout).stored(), strict=True)
                yield {feature.name: column for feature, column in columns}, np.repeat(run, self.blocks.records[run])
                bar.update(int(self.blocks.held[run].sum()))

    def numbers(self, places: Ints) -> Ints:
        """Returns the numbers in the split of the records that `batches` yields at these places."""
        ends = np.cumsum(self.blocks.records[self.chosen])
        blocks = ends.searchsorted(places, "right")
        numbers: Ints = self.blocks.first[self.chosen[blocks] + 1] - ends[blocks] + places
        return numbers

    def token_share(self, feature: Feature) -> float:
        """Returns how much of the feature `tokens` yields."""
        return self.share * self._thinning(feature)

    def tokens(self, feature: Feature) -> Iterator[NDArray[np.unsignedinteger]]:
        """Yields ids. Where the long sequences exceed `max_bytes`, short ones and segments are thinned alike."""
        random, rate = np.random.default_rng(0), self._thinning(feature)
        item = feature.item_dtype
        for columns, blocks in self.batches([feature]):
            kept = columns[feature.name].filter(arrays.from_values(pa.bool_(), random.random(len(blocks)) < rate))
            yield arrays.values(feature.items(kept), item)
        numbers = self._segments(feature)
        numbers = np.sort(random.choice(numbers, int(np.ceil(rate * len(numbers))), replace=False))
        for start in range(0, len(numbers), _STEP_BYTES // SEGMENT_BYTES):
            yield self.blocks.read_segments(feature.name, numbers[start:][: _STEP_BYTES // SEGMENT_BYTES])[0].view(item)

    def _segments(self, feature: Feature) -> Ints:
        is_chosen = np.isin(np.arange(len(self.blocks)), self.chosen)
        return np.flatnonzero(np.repeat(is_chosen, np.diff(self.blocks.segments[feature.name].bounds)))

    def _thinning(self, feature: Feature) -> float:
        size = int(self.blocks.segments[feature.name].sizes[self._segments(feature)].sum())
        return min(self._max_bytes / max(size, 1), 1.0)
