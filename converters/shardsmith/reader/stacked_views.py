"""Applies the views of a batch that has matrices, without a Python call for each column where it can.

Single numbers of one type that have the same kind of view and go to the same matrix are a run. The layout decodes a
run as one array [row, feature], and the view is applied to that array as it would be to one column.
"""

import collections
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.reader.stacks import ColumnStack
from shardsmith.reader.views.base import BoundView
from shardsmith.reader.views.samples import ViewSamples
from shardsmith.records import wire
from shardsmith.records.decode import Column

_TILE_VALUES = 1 << 15  # that a view works on at a time, so that its temporary arrays stay in the CPU's cache


@dataclass(frozen=True)
class _RunTarget:
    """Where one of the arrays that a run's view makes goes: its values, or its mask."""

    stack: ColumnStack
    names: list[str]
    columns: slice | NDArray[np.int64]

    @classmethod
    def of(cls, stack: ColumnStack, names: list[str]) -> "_RunTarget":
        places = np.array([stack.first_columns[name] for name in names])
        return cls(stack, names, slice(places[0], places[-1] + 1) if (np.diff(places) == 1).all() else places)


@dataclass(frozen=True)
class _FeatureRun:
    features: list[Feature]
    view: BoundView
    targets: list[_RunTarget]  # for each field of the view

    @property
    def is_whole_matrix(self) -> bool:
        """Whether its decoded numbers are all of a matrix as they are."""
        target, dtype = self.targets[0], self.features[0].dtype
        is_all = isinstance(target.columns, slice) and len(self.features) == len(target.stack.members)
        return is_all and self.view.keeps_values and dtype == target.stack.field.dtype and dtype.kind != "b"


class StackedViews:
    """Makes the matrices of a batch, and the arrays that are in none of them.

    The layout must decode `singles`, any other features, and then `runs`.
    """

    def __init__(
        self,
        stacks: Sequence[ColumnStack],
        features: Sequence[Feature],
        bound: Mapping[str, BoundView],
        needed_alone: Collection[Feature],
    ) -> None:
        self._stacks = stacks
        self._stacks_of: dict[str, list[ColumnStack]] = collections.defaultdict(list)
        for stack in stacks:
            for name in stack.first_columns:
                self._stacks_of[name].append(stack)
        alike: dict[object, list[Feature]] = collections.defaultdict(list)
        for feature in features:
            view = bound[feature.name]
            targets = [self._stacks_of.get(field.name, []) for field in view.fields]
            is_stacked_once = all(len(each) == 1 for each in targets) and feature not in needed_alone
            if is_stacked_once and view.matrix_key and feature.is_scalar and feature.kind != wire.BYTES:
                alike[view.matrix_key, *(each[0] for each in targets)].append(feature)
        self._runs = [self._run(each, bound) for each in alike.values() if len(each) > 1]
        self.runs = [run.features for run in self._runs]
        in_runs = {feature.name for run in self.runs for feature in run}
        self.singles = [feature for feature in features if feature.name not in in_runs]
        self._single_views = [bound[feature.name] for feature in self.singles]

    def _run(self, features: list[Feature], bound: Mapping[str, BoundView]) -> _FeatureRun:
        columns = self._stacks_of[features[0].name][0].first_columns
        features = sorted(features, key=lambda feature: columns[feature.name])
        views = [bound[feature.name] for feature in features]
        by_field = zip(*(view.fields for view in views), strict=True)
        targets = [_RunTarget.of(self._stacks_of[each[0].name][0], [f.name for f in each]) for each in by_field]
        return _FeatureRun(features, views[0].joined(views), targets)

    def apply(self, columns: Sequence[Sequence[Column]], samples: ViewSamples) -> list[Any]:
        """Takes what the layout decoded. Returns the matrices, and then the other arrays in the order of the views."""
        matrices, waiting = {}, []
        for run, [decoded] in zip(self._runs, columns[len(columns) - len(self._runs) :], strict=True):
            if run.is_whole_matrix and np.asarray(decoded.items).flags.c_contiguous:
                matrices[run.targets[0].stack] = np.asarray(decoded.items)
            else:
                waiting.append((run, decoded))
        matrices |= {stack: stack.empty(len(samples)) for stack in self._stacks if stack not in matrices}
        for run, decoded in waiting:
            _write_run(run, decoded, samples, matrices)
        others = []
        for view, own in zip(self._single_views, columns, strict=False):
            for field, values in zip(view.fields, view.apply(own, samples), strict=True):
                if field.name not in self._stacks_of:
                    others.append(values)
                for stack in self._stacks_of.get(field.name, ()):
                    stack.write(matrices[stack], field.name, values)
        return [*(matrices[stack] for stack in self._stacks), *others]


def _write_run(
    run: _FeatureRun, decoded: Column, samples: ViewSamples, matrices: Mapping[ColumnStack, NDArray[Any]]
) -> None:
    step = max(_TILE_VALUES // len(run.features), 16)
    for start in range(0, len(samples), step):
        rows = slice(start, start + step)
        results = run.view.apply([Column(decoded.present[rows], decoded.items[rows])], samples)
        for target, values in zip(run.targets, results, strict=True):
            target.stack.require_exact(target.names, values)
            matrices[target.stack][rows, target.columns] = values
