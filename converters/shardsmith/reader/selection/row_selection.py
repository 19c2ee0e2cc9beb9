"""The selection that holds a set of rows. Every other selection is built from selections of this class."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from shardsmith.features.base import Feature
from shardsmith.messages import wording
from shardsmith.options.errors import OptionError
from shardsmith.reader.arguments import factor, integer
from shardsmith.reader.selection import rowset, subsets
from shardsmith.reader.selection.balanced import BalancedSelection
from shardsmith.reader.selection.classes import RowClasses
from shardsmith.reader.selection.folding import Fold, FoldDraw
from shardsmith.reader.selection.grouped import GroupSelection
from shardsmith.reader.selection.keys import By
from shardsmith.reader.selection.populations import Population
from shardsmith.reader.selection.rowset import RowSet
from shardsmith.reader.selection.scanning import SelectedSplits
from shardsmith.reader.selection.selections import Selection, SourcePlaces

if TYPE_CHECKING:
    import pyarrow.compute


class RowSelection(Selection):
    """Some rows of some splits, each of them once. If `rows` is None, it has all rows and takes no memory."""

    def __init__(
        self, source: SelectedSplits, rows: RowSet | None, training: bool, outer_folds: tuple[FoldDraw, ...] = ()
    ) -> None:
        self._source, self._sources, self._chosen, self._training = source, [source], rows, training
        self._outer_folds = outer_folds

    def __len__(self) -> int:
        return self._source.size if self._chosen is None else len(self._chosen)

    @property
    def _rows(self) -> RowSet:
        return rowset.all_rows(self._source.size) if self._chosen is None else self._chosen

    def where(self, expression: "pyarrow.compute.Expression") -> Selection:
        from shardsmith.reader.selection import filtering  # pyarrow.dataset is slow to import

        return self._only(filtering.matching(self._source, self._rows, expression))

    def sample(self, share: float, *, seed: int = 0, by: By = None) -> Selection:
        if not 0 < factor("sample: the share", share) <= 1:
            raise OptionError("sample", f"the share must be above 0 and at most 1, got {share!r}.")
        return self._only(subsets.sample(self._source, self._rows, float(share), by, integer("seed", seed, 0)))

    def distinct(self, by: By = None) -> Selection:
        return self._only(subsets.distinct(self._source, self._rows, by))

    def balance(self, weights: Mapping[Any, float] | None = None, *, by: str | None = None) -> Selection:
        return BalancedSelection(self, weights, by)

    def groups(self, by: str | Sequence[str], size: int | None = None, positives: int | None = None) -> Selection:
        return GroupSelection(self, by, size, positives)

    def _trained_on(self, fold: Fold) -> Selection:
        rows = self._rows.without(fold.held_out[self._source.key])
        return RowSelection(self._source, rows, True, (*self._outer_folds, fold.draw))

    def _held_out(self, fold: Fold) -> Selection | None:
        rows = self._rows.intersection(fold.held_out[self._source.key])
        return RowSelection(self._source, rows, False, (*self._outer_folds, fold.draw)) if len(rows) else None

    def _only(self, rows: RowSet) -> "RowSelection":
        return RowSelection(self._source, rows, self._training, self._outer_folds)

    def _map(self, step: Callable[[Selection], Selection]) -> Selection:
        return step(self)

    def _row_sets(self) -> list[tuple[SelectedSplits, RowSet]]:
        return [(self._source, self._rows)]

    def _population(self, places: SourcePlaces) -> Population:
        return places.population(self._source, self._rows)

    def _class_counts(self, feature: Feature) -> Mapping[Any, float]:
        found = RowClasses(self._source, self._rows, feature, "weight")
        return dict(zip(found.values, found.counts.tolist(), strict=True))

    def _describe(self, *, with_digests: bool) -> str:
        digest = f" ({self._rows.digest()})" if with_digests else ""
        return f"{wording.count(len(self), 'row')} of {' + '.join(self._source.names)}{digest}"

    @property
    def _is_whole(self) -> bool:
        return len(self) == self._source.size
