"""Reads SciPy matrices as new sparse rows."""

import sys
from collections.abc import Mapping
from typing import Any

from shardsmith.messages import wording
from shardsmith.options.errors import DataError, UsageError
from shardsmith.prediction.needed_columns import NeededColumns
from shardsmith.prediction.records import NewRecords
from shardsmith.prediction.snapshot import Snapshot
from shardsmith.prediction.source_reading import SourceReading
from shardsmith.store.schema import Schema
from shardsmith.store.scratch import Scratch


def by_feature(inputs: Any, snapshot: Snapshot) -> Mapping[str, Any] | None:
    """Returns a SciPy matrix for each feature, or None if the inputs are something else."""
    if not (scipy := sys.modules.get("scipy.sparse")):
        return None
    if isinstance(inputs, Mapping):
        given = list(inputs.values())
    else:
        given = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    if not given or not all(map(scipy.issparse, given)):
        return None
    if "matrix" not in snapshot.source_class.model_fields:
        raise UsageError(f"SciPy matrices are only for sparse rows, but the kind is {snapshot.source['kind']}.")
    if others := [feature.name for feature in snapshot.features if not feature.takes_view("Padded")]:
        raise UsageError(f"the model also takes {wording.listing(others)}, which no matrix has. Pass a libsvm file.")
    if isinstance(inputs, Mapping):
        return inputs
    names = [feature.name for feature in snapshot.features]
    if len(names) == 1:
        return {names[0]: given[0] if len(given) == 1 else scipy.vstack(given)}
    if len(given) > len(names):
        raise UsageError(f"the model takes {wording.listing(names)}, but {len(given)} matrices were given.")
    return dict(zip(names, given, strict=False))


def parse(matrices: Mapping[str, Any], snapshot: Snapshot) -> NewRecords:
    """A matrix in memory is a source with one feature, so each matrix is read with a schema of its own."""
    if lacking := [feature.name for feature in snapshot.features if feature.name not in matrices]:
        raise DataError(f"the input lacks a matrix for {wording.listing(lacking)}. Give a dict of them by name.")
    if len(counts := {matrix.shape[0] for matrix in matrices.values()}) > 1 or 0 in counts:
        raise DataError(f"the matrices must have the same number of rows, and at least one, got {sorted(counts)}.")
    columns = {}
    for feature in snapshot.features:
        schema = Schema(features=(feature.model_copy(update={"name": "features"}),))
        reading = SourceReading(NeededColumns.all_of(schema), snapshot.allowed, Scratch("", ""), lambda part: part)
        source = snapshot.new_source(matrices[feature.name])
        try:
            found = NewRecords.joined([part for job in reading.jobs(reading.kind_of(source), source) for part in job])
        except DataError as error:
            raise DataError(f"the matrix {wording.quote(feature.name)}, {error}") from None
        columns[feature.name] = found.columns["features"]
    return NewRecords(columns, found.sources, found.lines)
