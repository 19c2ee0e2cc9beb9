"""Hashes stored records, so that a published record and the same one converted now can be recognized."""

from collections.abc import Sequence

import numpy as np

from shardsmith.conversion.context import RunContext
from shardsmith.conversion.execution import reuse
from shardsmith.conversion.groups import KeptPiece
from shardsmith.conversion.input_records import PieceResult
from shardsmith.conversion.published import PublishedVersion
from shardsmith.conversion.record_matching import Hashes
from shardsmith.conversion.results import SplitOutput
from shardsmith.conversion.staged_folder import StagedFolder
from shardsmith.features.base import Feature
from shardsmith.store.blocks import Ints
from shardsmith.transforms.plan import TransformPlan
from shardsmith.transforms.split import row_hashes

_CACHED_OUTPUTS = 6  # the splits of one task in two versions, so that its many pieces share one reading


class RecordHasher:
    """Hashes the records of pieces by the features that come from their own input and are stored as before."""

    def __init__(
        self, context: RunContext, published: PublishedVersion, transforms: TransformPlan, only: str | None = None
    ) -> None:
        """`only` names a feature that is enough to compare, if it is among those."""
        manifest, schema = published.manifest, transforms.schema
        self._folder = StagedFolder(context.workers.staging)
        self._old, self._new = manifest.features, transforms.features
        old = {feature.name: feature for feature in self._old if not feature.is_always_long}
        names = {
            feature.name for feature in (transforms.steps.features if transforms.steps.function else schema.features)
        }
        names -= {name for join in schema.joins for name in join.columns}
        if context.recipe.grow_vocab:  # a word that was unknown may have an id now
            names -= {name for name in manifest.counted if manifest.overall(name).unknown}
        self._compared = [
            new
            for new in self._new
            if new.name in names and new.name in old
            if new.form() == old[new.name].form() or new.is_wider_than(old[new.name])
        ]
        self._compared = [feature for feature in self._compared if feature.name == only] or self._compared
        self._cache: dict[tuple[str, ...], tuple[Hashes, Ints]] = {}

    def published(self, pieces: Sequence[PieceResult | KeptPiece], split: str) -> Hashes:
        return self._hashes(pieces, split, self._old)

    def converted(self, pieces: Sequence[PieceResult | KeptPiece], split: str) -> Hashes:
        return self._hashes(pieces, split, self._new)

    def _hashes(self, pieces: Sequence[PieceResult | KeptPiece], split: str, stored_as: Sequence[Feature]) -> Hashes:
        parts = [np.zeros(0, np.int64)]
        for piece in pieces:
            if (output := piece.result.outputs.get(split)) and output.records[piece.place]:
                key = (piece.result.key, *(shard.hash for shard in output.shards))
                hashes, bounds = self._cache.pop(key) if key in self._cache else self._read(output, stored_as)
                self._cache[key] = hashes, bounds
                parts.append(hashes[bounds[piece.place] : bounds[piece.place + 1]])
                if len(self._cache) > _CACHED_OUTPUTS:
                    del self._cache[next(iter(self._cache))]
        return np.concatenate(parts)

    def _read(self, output: SplitOutput, stored_as: Sequence[Feature]) -> tuple[Hashes, Ints]:
        """Returns the hashes of all records, and the bounds of each piece's."""
        bounds, names = np.cumsum([0, *output.records]), [feature.name for feature in self._compared]
        found = reuse.records(self._folder, output, stored_as, self._compared, np.ones(bounds[-1], np.bool_))
        parts = [row_hashes(dict(zip(names, columns, strict=True)), len(numbers)) for columns, numbers in found]
        return np.concatenate(parts), bounds

    def rejected(self, pieces: Sequence[PieceResult]) -> frozenset[str]:
        """Returns the texts of the rejected records."""
        rejects = (each for piece in pieces for each in reuse.rejects(self._folder, piece.result)[piece.place])
        return frozenset(reject.record for reject in rejects if reject.record)
