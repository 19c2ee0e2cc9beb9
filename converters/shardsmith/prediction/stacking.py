"""Prepares a few table rows quickly, by treating similar columns as one long column.

For a single row, each call of a parser, a transform or a view costs far more than the cell that it handles.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from shardsmith.features.base import Feature
from shardsmith.options.errors import DataError
from shardsmith.prediction.cells import Cells, PartialColumn
from shardsmith.prediction.held_samples import MemorySamples, decoded
from shardsmith.prediction.records import IN_MEMORY, NewRecords
from shardsmith.prediction.row_parser import RowParser
from shardsmith.prediction.snapshot import Snapshot
from shardsmith.prediction.viewing import Features, RecordViewer
from shardsmith.reader.views.base import BoundView
from shardsmith.records import wire
from shardsmith.records.decode import Column
from shardsmith.transforms.plan import TransformPlan

_MOST_ROWS = 1024


@dataclass(frozen=True)
class _ViewGroup:
    """Neighbouring features to which one view is applied. Several of them are given to it as [row, feature]."""

    view: BoundView
    width: int
    field_names: list[tuple[str, ...]]  # for each field of the view, its name in each feature
    needs_values: bool  # whether nothing fills a missing value


# Neighbouring features that have the same transform: the first of them, its key, their number, and their views.
_TransformGroup = tuple[Feature, wire.Key, int, list[_ViewGroup]]


class ColumnStacker:
    """A faster way to the same features, for a table without lags, a function or `Windows`.

    It uses the parser, the transforms and the views of the general path. Threads may share one stacker.
    """

    def __init__(self, snapshot: Snapshot, parser: RowParser, plan: TransformPlan, viewer: RecordViewer) -> None:
        self._parser, self._plan, self._viewer = parser, plan, viewer
        self._required, self._unfilled = {*parser.needed.required}, {*snapshot.unfilled}
        alike: dict[object, list[Feature]] = {}
        for feature in sorted(snapshot.features, key=lambda each: (self._transform_key(each), self._view_key(each))):
            is_plain = feature.is_scalar and viewer.spec.bound[feature.name].matrix_key is not None
            if is_plain and feature.name in self._required and feature.role != "label":
                alike.setdefault(parser.way_of_parsing(feature.name), []).append(feature)
        # Each stack has the names of columns that are parsed together, and their features in groups.
        self.stacks = [([each.name for each in stack], self._transform_groups(stack)) for stack in alike.values()]
        self.others = {feature.name for feature in snapshot.features}.difference(*(names for names, _ in self.stacks))

    def _transform_key(self, feature: Feature) -> tuple[int, str, bool]:
        name, steps = feature.name, self._plan.steps
        return steps.hashed.get(name, 0), steps.counted.get(name, ""), name in steps.keeps_missing

    def _view_key(self, feature: Feature) -> tuple[str, bool]:
        return repr(self._viewer.spec.bound[feature.name].matrix_key), feature.name in self._unfilled

    def _transform_groups(self, stack: list[Feature]) -> list[_TransformGroup]:
        groups = []
        for features in (list(run) for _, run in itertools.groupby(stack, self._transform_key)):
            runs = (list(run) for _, run in itertools.groupby(features, self._view_key))
            view_groups = [group for run in runs for group in self._view_groups(run)]
            groups.append((features[0], features[0].keys[0], len(features), view_groups))
        return groups

    def _view_groups(self, run: list[Feature]) -> list[_ViewGroup]:
        """Returns one group if these features can be a matrix, and otherwise a group for each."""
        if len(run) > 1 and run[0].kind == wire.BYTES:
            return [group for feature in run for group in self._view_groups([feature])]
        views = [self._viewer.spec.bound[feature.name] for feature in run]
        names = zip(*([field.name for field in view.fields] for view in views), strict=True)
        return [_ViewGroup(views[0].joined(views), len(run), list(names), run[0].name in self._unfilled)]

    def arrays(self, given: dict[str, Cells], count: int) -> Features | None:
        """Returns the arrays of the stacked features, or None if the general path must make them or name a fault."""
        if count > _MOST_ROWS or not given.keys() >= self._required or PartialColumn in map(type, given.values()):
            return None
        found: Features = {}
        try:
            for names, groups in self.stacks:
                typed = self._typed(names, given)
                if typed is None or not self._add_arrays(groups, typed, count, found):
                    return None
        except DataError:  # its place is that in the long column
            return None
        return found

    def _typed(self, names: Sequence[str], given: Mapping[str, Cells]) -> pa.Array | None:
        """Returns the values of some columns end to end, or None if one of their cells does not fit."""
        columns: list[Any] = [*map(given.__getitem__, names)]
        if set(map(type, columns)) == {list}:
            return self._parser.parse_column(names[0], _joined(columns))
        runs = (list(run) for _, run in itertools.groupby(columns, _form))
        parts = [self._parser.parse_column(names[0], _joined(run)) for run in runs]
        return None if any(part is None for part in parts) else pa.concat_arrays(parts)

    def _add_arrays(self, groups: Sequence[_TransformGroup], typed: pa.Array, count: int, found: Features) -> bool:
        """Transforms a stack and applies its views. Returns False if a value is missing that nothing fills."""
        samples, offset = _samples(count), 0
        for first, key, width, view_groups in groups:
            stored = self._plan.store(first, typed.slice(offset, width * count) if len(groups) > 1 else typed)
            whole, start = decoded(key, first.to_wire(stored)), 0
            for each in view_groups:
                stop = start + each.width * count
                present, items = whole.present[start:stop], whole.items[start:stop]
                if each.needs_values and not present.all():
                    return False
                if each.width > 1:
                    present, items = present.reshape(-1, count).T, np.asarray(items).reshape(-1, count).T
                results = each.view.apply([Column(present, items)], samples)
                for names, values in zip(each.field_names, results, strict=True):
                    arrays = np.ascontiguousarray(values.T) if each.width > 1 else [values]
                    found.update(zip(names, arrays, strict=True))
                start = stop
            offset += start
        return True


def _form(column: Cells) -> object:
    """Returns a value that is equal for columns that can be joined. Together, categories may overflow their codes."""
    if isinstance(column, list):
        return list
    return id(column) if pa.types.is_dictionary(column.type) else column.type


def _joined(columns: list[Any]) -> Cells:
    """Takes lists, or Arrow arrays of one type."""
    return [*itertools.chain.from_iterable(columns)] if isinstance(columns[0], list) else pa.concat_arrays(columns)


@functools.lru_cache(16)
def _samples(count: int) -> MemorySamples:
    """Returns samples without their records, which the views of single values do not read."""
    rows = np.arange(count)
    return MemorySamples(rows, np.array([0, count]), map, NewRecords.of({}, IN_MEMORY, rows + 1), rows, ())
