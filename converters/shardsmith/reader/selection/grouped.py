"""The result of `Selection.groups`."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from shardsmith.features.base import Feature
from shardsmith.options import wording
from shardsmith.options.errors import UsageError
from shardsmith.reader.selection import keys, populations
from shardsmith.reader.selection.populations import Population
from shardsmith.reader.selection.rowset import RowSet
from shardsmith.reader.selection.scanning import SelectedSplits
from shardsmith.reader.selection.selections import By, Folds, Selection, SourcePlaces
from shardsmith.reader.views.base import integer

if TYPE_CHECKING:
    from shardsmith.reader.selection.rows import RowSelection


class GroupSelection(Selection):
    """Has one sample for each value of a key, made of the rows that have that value."""

    _width: int

    def __init__(self, base: "RowSelection", by: str | Sequence[str], size: int | None) -> None:
        self._base, self._sources, self._training = base, base._sources, base._training
        key = base._source.features(by, "by")
        self._by, self._size = [f.name for f in key], None if size is None else integer("size", size, 1, 1 << 24)
        base._require_rows("groups")
        groups = keys.group_numbers(base._source, base._rows, key, "groups")
        sizes = np.bincount(groups)
        self._rows = base._rows.members(np.argsort(groups, kind="stable"))
        self._bounds, self._width = np.concatenate([[0], np.cumsum(sizes)]), self._size or int(sizes.max())
        if not self._training and (larger := int((sizes > self._width).sum())):
            logging.getLogger("shardsmith").warning(
                "Found %s with more than %s. Outside training, only the first rows of such a group are read. "
                "Use size=%d to read every row.",
                *(wording.count(larger, "group"), wording.count(self._width, "row"), sizes.max()),
            )

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def sample(self, share: float, *, seed: int = 0, by: By = None) -> Selection:
        return super().sample(share, seed=seed, by=self._by if by is None else by)

    def balance(self, weights: Mapping[Any, float] | None = None, *, by: str | None = None) -> Selection:
        raise UsageError('balance cannot follow groups, because a group has no single class. Use weight="balanced".')

    def groups(self, by: str | Sequence[str], size: int | None = None) -> Selection:
        return self._base.groups(by, size)

    def folds(self, k: int, *, by: By = None, stratify: bool | str = False, seed: int = 0) -> Folds:
        pairs = self._base.folds(k, by=self._by if by is None else by, stratify=stratify, seed=seed)
        return [(train.groups(self._by, self._width), val.groups(self._by, self._width)) for train, val in pairs]

    def _map(self, step: Callable[[Selection], Selection]) -> Selection:
        return step(self._base).groups(self._by, self._width)

    def _row_sets(self) -> list[tuple[SelectedSplits, RowSet]]:
        return self._base._row_sets()

    def _population(self, places: SourcePlaces) -> Population:
        if places.times:
            raise UsageError(
                "views: Windows cannot be used with groups. Use Window, which gives one window for each row."
            )
        table = places.tables[self._base._source.key]
        return populations.GroupPopulation(table, self._rows, self._bounds, self._width)

    def _class_counts(self, feature: Feature) -> Mapping[Any, float]:
        return self._base._class_counts(feature)

    def _spell(self) -> str:
        return f"{self._base._spell()}, in groups of {self._width:,} by {', '.join(self._by)}"
