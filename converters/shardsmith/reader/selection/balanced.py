"""The result of `Selection.balance`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.kernels import hashing
from shardsmith.messages import wording
from shardsmith.options.errors import OptionError, UsageError
from shardsmith.reader.selection import classes, populations
from shardsmith.reader.selection.classes import RowClasses
from shardsmith.reader.selection.folding import Fold
from shardsmith.reader.selection.populations import MixedPopulation, Population
from shardsmith.reader.selection.selections import MAX_SAMPLES, DerivedSelection, Selection, SourcePlaces


class BalancedSelection(DerivedSelection):
    """Has a fixed number of rows of each class in each epoch."""

    def __init__(self, base: Selection, weights: Mapping[Any, float] | None, by: str | None) -> None:
        super().__init__(base)
        source = self._source
        feature = classes.class_feature(source, by, "balance")
        base._require_rows("balance")
        self._classes = found = RowClasses(source, self._rows, feature, "balance")
        self._factors = None if weights is None else classes.by_class(source, feature, weights, found.values, "weights")
        targets = self._balanced(found.counts)
        if targets.sum() > MAX_SAMPLES:
            raise OptionError("weights", f"an epoch would have more than {MAX_SAMPLES:,} samples. Lower the weights.")
        self._targets = targets.astype(np.int64)
        self._weights, self._by = None if weights is None else dict(weights), by

    def _balanced(self, sizes: NDArray[np.int64]) -> NDArray[np.float64]:
        """Returns the samples that each class has in an epoch, given those that it has in all."""
        if self._factors is None:
            return np.full(len(sizes), float(sizes.min()))
        exact: NDArray[np.float64] = sizes * np.array(self._factors)
        return np.maximum(exact.round(), exact > 0)  # so that no class vanishes

    def __len__(self) -> int:
        return int(self._targets.sum())

    def balance(self, weights: Mapping[Any, float] | None = None, *, by: str | None = None) -> Selection:
        return self._base.balance(weights, by=by)

    def groups(self, by: str | Sequence[str], size: int | None = None, positives: int | None = None) -> Selection:
        raise UsageError(
            "groups cannot follow balance, because the groups would change from epoch to epoch. "
            'Use weight="balanced" in the loader instead of balance.'
        )

    def _held_out(self, fold: Fold) -> Selection | None:
        return self._base._held_out(fold)

    def _map(self, step: Callable[[Selection], Selection]) -> Selection:
        return step(self._base).balance(self._weights, by=self._by)

    def _population(self, places: SourcePlaces) -> Population:
        found = self._classes
        if not places.expand:
            return populations.BalancedPopulation(places.tables[found.source.key], found, self._targets)
        # Rows give different numbers of samples, so only balancing those samples keeps the epoch's length.
        parts = [places.population(self._source, found.only(code)) for code in range(len(found.counts))]
        counts = self._balanced(np.array([part.size for part in parts]))
        return MixedPopulation(parts, [int(count) for count in counts])

    def _class_counts(self, feature: Feature) -> Mapping[Any, float]:
        if feature.name != self._classes.feature.name:
            raise OptionError(
                "weight",
                f"class weights use the label {wording.quote(feature.name)}, but the selection is balanced by "
                f"{wording.quote(self._classes.feature.name)}. Balance by the label, or take weights from a feature.",
            )
        return dict(zip(self._classes.values, self._targets.tolist(), strict=True))

    def _describe(self, *, with_digests: bool) -> str:
        digest = f" ({hashing.digest(self._targets.tolist())[:16]})" if with_digests else ""
        base = self._base._describe(with_digests=with_digests)
        return f"{base}, balanced by {self._classes.feature.name} to {len(self):,}{digest}"
