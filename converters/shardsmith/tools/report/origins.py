"""Finds the input file that a stored record came from, in what a version remembers of its inputs."""

import itertools
from collections import deque
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from shardsmith.conversion.provenance import Provenance, to_rows
from shardsmith.options import paths
from shardsmith.options.errors import DatasetError
from shardsmith.store.blocks import Ints
from shardsmith.store.folder import DatasetFolder
from shardsmith.store.manifest import Manifest


class RecordOrigins:
    """Maps record numbers to input files. A split holds its tasks' records in order, and each task its pieces'."""

    def __init__(self, folder: DatasetFolder, manifest: Manifest) -> None:
        self._folder, self._manifest = folder, manifest

    def files(self, split: str, numbers: Ints) -> list[str | None]:
        """Returns the path of each record's input, or None if the version's list of inputs cannot tell."""
        try:
            runs = list(self._converted(split) if self._provenance.results else self._adopted(split))
        except DatasetError:  # `verify` reports a damaged list of inputs, and a report does not need one
            runs = []
        ends = np.cumsum([records for _, records in runs], dtype=np.int64)
        if not runs or ends[-1] != self._manifest.splits[split].records:
            return [None] * len(numbers)
        rows = self._provenance.states["path"]
        return [paths.shown(rows[runs[place][0]].as_py()) for place in ends.searchsorted(numbers, "right")]

    @cached_property
    def _provenance(self) -> Provenance:
        return Provenance.read(self._folder, self._manifest)

    def _converted(self, split: str) -> Iterator[tuple[int, int]]:
        """Yields the row of each piece in the list of inputs, and the number of records that it gave this split."""
        provenance = self._provenance
        for key, (start, end) in zip(provenance.keys, itertools.pairwise(provenance.bounds.tolist()), strict=True):
            output = provenance.results[key].outputs.get(split) if key in provenance.results else None
            if output and len(output.records) == end - start:
                yield from enumerate(output.records, start)

    def _adopted(self, split: str) -> Iterator[tuple[int, int]]:
        """An adopted file has no task. Its row has the hash of its first shard."""
        rows = to_rows(self._provenance.all_rows())
        waiting = deque(number for number, row in enumerate(rows) if row.split == split and row.hash)
        current = 0
        for shard in self._manifest.splits[split].shards:
            if waiting and rows[waiting[0]].hash == shard.hash:
                current = waiting.popleft()
            yield current, shard.records
