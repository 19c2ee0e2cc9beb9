"""The result of `Selection.groups`."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from shardsmith.features.base import Feature
from shardsmith.messages import wording
from shardsmith.options.errors import OptionError, UsageError
from shardsmith.reader.arguments import integer
from shardsmith.reader.selection import keys, populations
from shardsmith.reader.selection.folding import Fold
from shardsmith.reader.selection.keys import By
from shardsmith.reader.selection.populations import Population
from shardsmith.reader.selection.selections import DerivedSelection, Selection, SourcePlaces


class GroupSelection(DerivedSelection):
    """Has one sample for each value of a key, made of the rows that have that value."""

    _width: int

    def __init__(self, base: Selection, by: str | Sequence[str], size: int | None) -> None:
        super().__init__(base)
        self._by = tuple(feature.name for feature in self._source.features(by, "by"))
        self._groupings = (self._by,)
        size = None if size is None else integer("size", size, 1, 1 << 24)
        base._require_rows("groups")
        key = keys.named(self._sources, self._by)
        key.require_unhashed(self._source, "groups")
        key.require_known(self._source, self._rows, "groups")
        groups = keys.group_numbers(key.all_hashes(self._source, self._rows, "groups"))
        sizes = np.bincount(groups)
        self._members = self._rows.members(np.argsort(groups, kind="stable"))
        self._bounds, self._width = np.concatenate([[0], np.cumsum(sizes)]), size or int(sizes.max())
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

    def _held_out(self, fold: Fold) -> Selection | None:
        rows = self._base._held_out(fold)
        return None if rows is None else rows.groups(self._by, self._width)

    def _map(self, step: Callable[[Selection], Selection]) -> Selection:
        return step(self._base).groups(self._by, self._width)

    def _population(self, places: SourcePlaces) -> Population:
        if places.times:
            raise OptionError(
                "views", "Windows cannot be used with groups. Use Window, which gives one window for each row."
            )
        table = places.tables[self._source.key]
        return populations.GroupPopulation(table, self._members, self._bounds, self._width)

    def _class_counts(self, feature: Feature) -> Mapping[Any, float]:
        return self._base._class_counts(feature)

    def _describe(self, *, with_digests: bool) -> str:
        base = self._base._describe(with_digests=with_digests)
        return f"{base}, in groups of {self._width:,} by {', '.join(self._by)}"
