"""Reads some columns of some rows, in bounded memory, to compute a selection from them."""

import sys
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from tqdm import tqdm

from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options.errors import OptionError, UsageError
from shardsmith.reader.arguments import choose
from shardsmith.reader.selection import rowset
from shardsmith.reader.selection.rowset import RowSet
from shardsmith.store import arrivals
from shardsmith.store.blocks import Blocks
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import SOURCE, Manifest
from shardsmith.store.source_names import UNSTORED_SOURCE, RowSources

SourceKey = tuple[str, int, tuple[str, ...], tuple[str, ...]]  # the folder, the version, the splits and their shards

_RUN_BYTES = 8 << 20
_PROGRESS_DELAY = 2.0  # seconds


class SelectedSplits:
    """Some splits of one version of a dataset, whose rows are numbered end to end."""

    def __init__(self, folder: DatasetFolder, manifest: Manifest, names: Sequence[str]) -> None:
        self.folder, self.manifest = folder, manifest
        self.shards = [shard for name in names for shard in manifest.split(name).shards]
        if len(set(names)) < len(names):
            raise OptionError("select", f"a split is named twice in {wording.listing(names)}. To repeat rows, use mix.")
        self.names, self.size = tuple(names), sum(shard.records for shard in self.shards)
        self.key = (folder.root, manifest.version, self.names, tuple(shard.hash for shard in self.shards))
        self._blocks: Blocks | None = None
        self._sources: RowSources | None = None

    @property
    def blocks(self) -> Blocks:
        if self._blocks is None:
            self._blocks = Blocks(self.folder, self.shards)
        return self._blocks

    @property
    def sources(self) -> RowSources:
        if self._sources is None:
            self._sources = RowSources.of(self.folder, self.manifest, self.names)
        return self._sources

    def since(self, version: int) -> RowSet:
        """Returns the rows that an earlier version did not have in their splits."""
        firsts, counts, offset = [], [], 0
        for name in self.names:
            runs = arrivals.rows_since(self.folder, self.manifest, name, version)
            firsts.append(runs.firsts + offset)
            counts.append(runs.counts)
            offset += self.manifest.splits[name].records
        return rowset.in_runs(self.size, np.concatenate(firsts), np.concatenate(counts))

    def features(self, names: str | Sequence[str] | None, option: str) -> list[Feature]:
        names = [names] if isinstance(names, str) else names
        if not isinstance(names, Sequence) or not names or not all(isinstance(name, str) for name in names):
            raise UsageError(f"{option} must be the name of a feature or a list of names, got {names!r}.")
        known = {SOURCE: UNSTORED_SOURCE} if SOURCE in names and not self.manifest.stores_source else {}
        stored = choose(self.manifest, [name for name in names if name not in known], option)
        by_name = known | {feature.name: feature for feature in stored}
        return [by_name[name] for name in dict.fromkeys(names)]

    def scan(
        self, rows: RowSet, features: Sequence[Feature], title: str, blocks: NDArray[np.int64] | None = None
    ) -> Iterator[tuple[NDArray[np.int64], pa.RecordBatch]]:
        """Yields the numbers of these rows in order, with their stored values. `blocks` limits it to those blocks."""
        decoded = [feature for feature in features if feature is not UNSTORED_SOURCE]
        stored, layout = self.blocks, self.manifest.decoder(decoded) if decoded else None
        sources = self.sources if len(decoded) < len(features) else None
        ranks, whole = rows.ranks(stored.first), any(feature.can_be_long for feature in features)
        counts = np.diff(ranks)
        blocks = np.flatnonzero(counts) if blocks is None else blocks[counts[blocks] > 0]

        def read(run: NDArray[np.int64]) -> tuple[NDArray[np.int64], pa.RecordBatch]:
            numbers = rows.members(arrays.joined_ranges(ranks[run], counts[run]))
            shifts = np.cumsum(stored.records[run]) - stored.first[run + 1]
            places = numbers + np.repeat(shifts, counts[run])
            values = stored.fetch(run, layout, whole=whole).stored(places) if layout else []
            if sources:
                values.insert(features.index(UNSTORED_SOURCE), sources.names(numbers))
            return numbers, pa.RecordBatch.from_arrays(values, names=[feature.name for feature in features])

        is_shown = bool(sys.stderr and sys.stderr.isatty())
        options = {"unit": " rows", "unit_scale": True, "leave": False, "delay": _PROGRESS_DELAY}
        progress = tqdm(desc=title, total=int(counts[blocks].sum()), disable=not is_shown, **options)
        with progress:
            for numbers, values in stored.map_runs(read, blocks, _RUN_BYTES):
                progress.update(len(numbers))
                yield numbers, values

    def read(self, rows: RowSet, features: Sequence[Feature]) -> pa.Table:
        batches = [values for _, values in self.scan(rows, features, "read")]
        schema = pa.schema({feature.name: feature.stored_type for feature in features})
        return pa.Table.from_batches(batches, None if batches else schema)
