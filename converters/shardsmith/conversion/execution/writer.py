"""Writes everything that one task produces: records for the shards of each split, their statistics, and the rejects."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.conversion.execution.rejects import RejectWriter
from shardsmith.conversion.execution.shards import ShardOptions, ShardWriter
from shardsmith.conversion.results import ResultConditions, SplitOutput, TaskResult
from shardsmith.features import gathering
from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.layouts.catalog import LAYOUTS
from shardsmith.layouts.packed import estimate
from shardsmith.parsing.rejects import Reject
from shardsmith.store.staging import Staging
from shardsmith.transforms.counting import UNKNOWN


class TaskWriter:
    """Encodes one task's rows into the shards of each split, and collects their statistics and the rejects."""

    def __init__(
        self, staging: Staging, features: Sequence[Feature], counted: Collection[str], shards: ShardOptions, pieces: int
    ) -> None:
        """`counted` names the features in which 1 stands for an unknown value."""
        self.features = features
        self._staging, self._counted, self._options = staging, counted, shards
        self._long = [feature.name for feature in features if feature.can_be_long]
        self._layout = LAYOUTS[shards.layout](features)
        self._splits: dict[str, tuple[ShardWriter, gathering.GathererGroup, NDArray[np.int64]]] = {}
        self._packed_row_bytes: float | None = None
        self._rejects = RejectWriter(staging)
        self._rejected, self._skipped = [0] * pieces, [0] * pieces

    def leave_out(self, piece: int, rejects: Iterable[Reject], skipped: int) -> None:
        before = self._rejects.count
        self._rejects.add(rejects)
        self._rejected[piece] += self._rejects.count - before
        self._skipped[piece] += skipped

    def add(
        self,
        columns: Sequence[pa.Array],
        splits: Mapping[str, arrays.Mask],
        pieces: NDArray[np.int64],
        key_hashes: NDArray[np.int64] | None = None,
    ) -> None:
        """Takes a column for each feature, the rows of each split, and each row's piece and perhaps its key's hash.

        A record that is too long to hold comes alone, with `Items` for a column.
        """
        lengths = {f.name: gathering.lengths(c) for f, c in zip(self.features, columns, strict=True) if f.can_be_long}
        self._layout.bind(columns, len(pieces))
        if self._packed_row_bytes is None and self._layout.has_row_records:
            self._packed_row_bytes = estimate.row_bytes(self.features, columns, len(pieces))

        is_one_piece = len(pieces) > 0 and pieces.min() == pieces.max()
        for name, chosen in splits.items():
            shards, gatherers, records = self._split(name)
            rows = np.arange(len(chosen)) if chosen.all() else np.flatnonzero(chosen)
            if is_one_piece:
                records[pieces[0]] += len(rows)
            else:
                records += np.bincount(pieces[rows], minlength=len(records))
            gatherers.add(columns, chosen)
            shards.expect({feature: each[rows] for feature, each in lengths.items()})
            shards.expect_keys(None if key_hashes is None else key_hashes[rows])
            for part in self._layout.encode(rows, name):
                shards.put(part)

    def _split(self, name: str) -> tuple[ShardWriter, gathering.GathererGroup, NDArray[np.int64]]:
        if name not in self._splits:
            gatherers = [f.gatherer(UNKNOWN if f.name in self._counted else None) for f in self.features]
            self._splits[name] = (
                ShardWriter(self._staging, self._options, self._long),
                gathering.GathererGroup(gatherers),
                np.zeros(len(self._skipped), np.int64),
            )
        return self._splits[name]

    def finish(self, key: str, conditions: ResultConditions, digests: dict[str, str]) -> TaskResult:
        for name, (shards, _, _) in self._splits.items():
            for part in self._layout.flush(name):
                shards.put(part)
        outputs = {
            name: SplitOutput(
                shards=tuple(shards.finish()),
                statistics={f.name: each.result() for f, each in zip(self.features, group.gatherers, strict=True)},
                records=records.tolist(),
            )
            for name, (shards, group, records) in self._splits.items()
        }
        return TaskResult(
            key=key,
            conditions=conditions,
            digests=digests,
            outputs=outputs,
            rejected=self._rejected,
            skipped=self._skipped,
            rejects=tuple(self._rejects.finish()),
            packed_row_bytes=self._packed_row_bytes,
            first_rejects=tuple(self._rejects.first),
        )

    def close(self) -> None:
        """Deletes any shard that is unfinished."""
        for shards, _, _ in self._splits.values():
            shards.discard()
