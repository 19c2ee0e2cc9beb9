"""The result of `Selection.groups`."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options.errors import OptionError, UsageError
from shardsmith.reader.arguments import integer, require_scalar
from shardsmith.reader.selection import keys, rowset
from shardsmith.reader.selection.classes import RowClasses
from shardsmith.reader.selection.folding import Fold
from shardsmith.reader.selection.group_population import GroupPopulation, PositiveGroupPopulation
from shardsmith.reader.selection.keys import By
from shardsmith.reader.selection.populations import BlockTable, EpochKey, Population
from shardsmith.reader.selection.selections import DerivedSelection, Selection, SourcePlaces


class GroupSelection(DerivedSelection):
    """Has one sample for each value of a key, made of the rows that have that value."""

    _width: int

    def __init__(self, base: Selection, by: str | Sequence[str], size: int | None, positives: int | None) -> None:
        super().__init__(base)
        self._by = tuple(feature.name for feature in self._source.features(by, "by"))
        self._groupings = (self._by,)
        size = None if size is None else integer("size", size, 1, 1 << 24)
        self._positives = None if positives is None else integer("positives", positives, 1, size or 1 << 24)
        base._require_rows("groups")
        key = keys.named(self._sources, self._by)
        key.require_unhashed(self._source, "groups")
        key.require_known(self._source, self._rows, "groups")
        groups = keys.group_numbers(key.all_hashes(self._source, self._rows, "groups"))
        ranks, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
        surplus: Any = 0  # the positive rows of each group that no sample has room for
        if self._positives:
            is_positive = self._positive_rows()
            counts = np.bincount(groups[is_positive], minlength=len(sizes))
            _report_left_out(len(counts), int(np.count_nonzero(counts)))
            ranks, sizes = ranks[(counts > 0).repeat(sizes)], sizes[counts > 0]
            self._is_positive, surplus = is_positive[ranks], np.maximum(counts[counts > 0] - self._positives, 0)
        self._members, self._bounds = self._rows.members(ranks), np.concatenate([[0], np.cumsum(sizes)])
        sizes -= surplus
        self._width = size or max(int(sizes.max()), self._positives or 1)
        if not self._training and (larger := int((sizes > self._width).sum())):
            logging.getLogger("shardsmith").warning(
                "Found %s with more than %s. Outside training, only the first rows of such a group are read. "
                "Use size=%d to read every row.",
                *(wording.count(larger, "group"), wording.count(self._width, "row"), sizes.max()),
            )

    def _positive_rows(self) -> NDArray[np.bool_]:
        manifest = self._source.manifest
        label = manifest.label
        if not label or not all(manifest.splits[name].labelled for name in self._source.names):
            raise UsageError("positives needs rows that have a label. Leave it out, or select a split with labels.")
        if require_scalar(label, "positives").dtype.hasobject:
            raise UsageError(f"positives needs a label of numbers, but it is {label.describe()}.")
        scanned = self._source.scan(self._rows, [label], "groups")
        return np.concatenate([(label.flat_numbers(own) > 0) & arrays.present(own) for _, [own] in scanned])

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def sample(self, share: float, *, seed: int = 0, by: By = None) -> Selection:
        return super().sample(share, seed=seed, by=self._by if by is None else by)

    def balance(self, weights: Mapping[Any, float] | None = None, *, by: str | None = None) -> Selection:
        raise UsageError('balance cannot follow groups, because a group has no single class. Use weight="balanced".')

    def groups(self, by: str | Sequence[str], size: int | None = None, positives: int | None = None) -> Selection:
        return self._base.groups(by, size, positives)

    def _held_out(self, fold: Fold) -> Selection | None:
        rows = self._base._held_out(fold)
        return None if rows is None else rows.groups(self._by, self._width, self._positives)

    def _map(self, step: Callable[[Selection], Selection]) -> Selection:
        return step(self._base).groups(self._by, self._width, self._positives)

    def _population(self, places: SourcePlaces) -> Population:
        if places.expand:
            raise OptionError(
                "views", "Windows and Pack cannot be used with groups. Use Window, which gives one window for each row."
            )
        return self._population_in(places.tables[self._source.key])

    def _population_in(self, table: BlockTable) -> Population:
        groups = table, self._members, self._bounds, self._width
        if self._positives:
            return PositiveGroupPopulation(*groups, self._is_positive, self._positives)
        return GroupPopulation(*groups)

    def _class_counts(self, feature: Feature) -> Mapping[Any, float]:
        if not self._positives:
            return self._base._class_counts(feature)
        # The samples have another share of positives than the rows, so one draw of them gives the counts.
        blocks, words = self._source.blocks, rowset.no_rows(self._source.size)
        pick = self._population_in(BlockTable(blocks.first, blocks.held, 0)).epoch(EpochKey(training=self._training))
        rows = pick(np.arange(len(self))).rows
        rowset.add_rows(words, rows[rows >= 0])
        drawn = RowClasses(self._source, rowset.RowSet(words), feature, "weight")
        # A class that this draw has missed still needs a weight.
        return dict.fromkeys(self._base._class_counts(feature), 1) | dict(
            zip(drawn.values, drawn.counts.tolist(), strict=True)
        )

    def _describe(self, *, with_digests: bool) -> str:
        base = self._base._describe(with_digests=with_digests)
        positives = f" with {wording.count(self._positives, 'positive')}" if self._positives else ""
        return f"{base}, in groups of {self._width:,} by {', '.join(self._by)}{positives}"


def _report_left_out(groups: int, kept: int) -> None:
    if not kept:
        raise OptionError("positives", "no selected row has a label above 0. Select other rows, or leave it out.")
    if kept < groups:
        logging.getLogger("shardsmith").warning(
            "Left out %s of %s, because no row there has a label above 0.",
            *(f"{groups - kept:,}", wording.count(groups, "group")),
        )
