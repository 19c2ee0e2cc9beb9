"""Prepares a few table rows quickly, by treating columns of one type as one long column.

For a single row, each call of a parser or a transform costs far more than the cell that it handles.
"""

import itertools

import numpy as np

from shardsmith.features.base import Feature
from shardsmith.options.errors import DataError
from shardsmith.options.recipe import DataOptions
from shardsmith.prediction import id_texts
from shardsmith.prediction.cells import Cells
from shardsmith.prediction.held_samples import MemorySamples, decoded
from shardsmith.prediction.records import IN_MEMORY, NewRecords
from shardsmith.prediction.snapshot import Snapshot
from shardsmith.prediction.tables import RowParser
from shardsmith.prediction.transforming import FeatureTransformer, TextLookups
from shardsmith.prediction.viewing import Features, RecordViewer
from shardsmith.reader import Fill
from shardsmith.reader.views.numbers import NumberView
from shardsmith.records.decode import Column

_MOST_ROWS = 256


class ColumnStacker:
    """A faster way to the same features, for a table without lags, joins, a function or `Windows`.

    Threads may share one stacker.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        lookups: TextLookups,
        options: DataOptions,
        parser: RowParser,
        viewer: RecordViewer,
    ) -> None:
        """`parser` and `viewer` are those of the general path."""

        def stages(names: set[str]) -> tuple[RowParser, FeatureTransformer]:
            transformer = FeatureTransformer(snapshot.only(names), lookups, options)
            return RowParser(snapshot, options, transformer, has_history=False), transformer

        self._required, self._order = {*parser.needed.required}, [field.name for field in viewer.spec.fields]
        self._unfilled = {*snapshot.unfilled}
        self._plan = FeatureTransformer(snapshot, lookups, options).plan
        alike: dict[object, list[Feature]] = {}
        for feature in sorted(snapshot.features, key=self._transform):
            is_plain = isinstance(viewer.views[feature.name], Fill | NumberView) and feature.is_scalar
            if is_plain and feature.name in self._required and not feature.has_classes:
                alike.setdefault(parser.way_of_parsing(feature.name), []).append(feature)
        # Each stack has the parser of its first column, and its features in runs that share a transform.
        self._stacks = [
            (stages({stack[0].name})[0], [list(run) for _, run in itertools.groupby(stack, self._transform)])
            for stack in alike.values()
        ]
        stacked = {feature.name for stack in alike.values() for feature in stack}
        others = {feature.name for feature in snapshot.features} - stacked
        self._viewer = RecordViewer(snapshot.only(stacked)) if stacked else None
        self._others = (*stages(others), RecordViewer(snapshot.only(others))) if others else None

    def _transform(self, feature: Feature) -> tuple[int, str, bool]:
        name, steps = feature.name, self._plan.steps
        return steps.hashed.get(name, 0), steps.counted.get(name, ""), name in steps.keeps_missing

    def features(self, given: dict[str, Cells], count: int) -> Features | None:
        """Returns the features, or None if the general path must handle these rows or report an invalid value."""
        are_lists = set(map(type, given.values())) == {list}
        if not (self._viewer and count <= _MOST_ROWS and are_lists and given.keys() >= self._required):
            return None
        try:
            columns, spec = self._decode(given, count), self._viewer.spec
            if columns is None:
                return None
            rows, features = np.arange(count), self._viewer.features
            samples = MemorySamples(rows, np.array([0, count]), map, NewRecords.of({}, IN_MEMORY, rows + 1), rows, ())
            values = spec.to_numpy(spec.apply_views([[columns[each.name]] for each in features], samples))
            found = {field.name: array for field, array in zip(spec.fields, values, strict=True)}
            if self._others:
                parser, transformer, viewer = self._others
                viewer.check(stored := transformer.apply(parser.parse(given, count), may_drop=False))
                found |= viewer.batch(stored)
        except DataError:
            return None
        return {name: found[name] for name in self._order}

    def _decode(self, given: dict[str, Cells], count: int) -> dict[str, Column] | None:
        """Returns None if a value is missing that nothing fills, or needs the vocabulary of its own column."""
        columns = {}
        for parser, runs in self._stacks:
            name, start = runs[0][0].name, 0
            cells = [cell for run in runs for feature in run for cell in given[feature.name]]
            if parser.schema.has_old_rules and id_texts.had_two_texts(cells):
                return None
            parsed = parser.parse({name: cells}, len(cells)).columns[name]
            for run in runs:
                first, size = run[0], len(run) * count
                whole = decoded(first.keys[0], first.to_wire(self._plan.store(first, parsed.slice(start, size))))
                for feature, at in zip(run, range(0, size, count), strict=True):
                    columns[feature.name] = Column(whole.present[at : at + count], whole.items[at : at + count])
                unfilled = (columns[feature.name] for feature in run if feature.name in self._unfilled)
                if not (whole.present.all() or all(column.present.all() for column in unfilled)):
                    return None
                start += size
        return columns
