"""Makes meta features of the other columns of label lists, as a side table with one row for each sample."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.features.base import Feature
from shardsmith.features.lists import List
from shardsmith.features.scalars import SCALARS
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options.columns import Spelling
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Note
from shardsmith.options.paths import shown
from shardsmith.parsing import names
from shardsmith.parsing.tally import CellTally
from shardsmith.schema import precision
from shardsmith.schema.columns import joins, rules
from shardsmith.schema.columns.joins import SideTable
from shardsmith.schema.label_lists import column_types, joining
from shardsmith.schema.label_lists.joining import LabelList
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.schema.sample_problems import SampleProblem
from shardsmith.store.manifest import StoredJoin
from shardsmith.store.scratch import Scratch
from shardsmith.transforms.split import row_hashes


class ListedRow(NamedTuple):
    """The values that lists give one sample. Only the digest counts for its task, so other rows can change freely."""

    table: SideTable
    row: int
    digest: int


def share(columns: Mapping[str, pa.Array], scratch: Scratch) -> list[ListedRow]:
    """Writes columns with a row for each sample where the workers find them. They last only for the run."""
    table = pa.Table.from_arrays(list(columns.values()), names=list(columns))
    side = SideTable(StoredJoin(keys=(), columns=tuple(columns), digest=""), table, shared=joins.share(table, scratch))
    return [ListedRow(side, row, digest) for row, digest in enumerate(row_hashes(columns, len(table)).tolist())]


@dataclass
class MetaColumns:
    """The meta features that lists give some samples."""

    features: list[Feature] = field(default_factory=list)
    values: dict[str, pa.Array] = field(default_factory=dict)  # with a row for each sample
    problems: dict[str, SampleProblem] = field(default_factory=dict)  # by path


class _ListColumn(NamedTuple):
    """A column of one list."""

    listed: LabelList
    name: str
    spelling: Spelling
    tally: CellTally
    samples: NDArray[np.int64]  # of each row, or -1


def read(
    lists: Sequence[tuple[LabelList, Collection[str]]],
    paths: Sequence[str],
    taken: Collection[str],
    policy: SchemaPolicy,
    notes: list[Note],
    *,
    may_lack: bool,
) -> MetaColumns:
    """Takes each list with its label columns. `taken` has the names of the other features.

    An existing dataset keeps the columns that it has. With `may_lack`, the lists need not have them.
    """
    published = {f.name: f for f in policy.frozen.features if f.role == "meta"} if policy.frozen else {}
    published = {name: feature for name, feature in published.items() if name not in taken}
    by_feature: dict[str, list[_ListColumn]] = {} if policy.is_open else {name: [] for name in published}
    left_out: list[str] = []
    for listed, labels in lists:
        own = _feature_names([name for name in listed.columns if name not in labels], taken, [*published, *by_feature])
        left_out += [name for name in own if not policy.is_open and name not in published]
        if own := {feature: name for feature, name in own.items() if policy.is_open or feature in published}:
            voters = [*own.values(), *(labels if listed.table.delimiter == ";" else ())]
            spelling, tallies = column_types.survey(listed.table, voters)
            numbers = {path: number for number, path in enumerate(paths)}
            samples = np.array([numbers.get(path or "", -1) for path in listed.paths], np.int64)
            for feature, name in own.items():
                notes += column_types.unclear_marks(listed.table, spelling, tallies[name])
                by_feature.setdefault(feature, []).append(_ListColumn(listed, name, spelling, tallies[name], samples))
    if left_out:
        columns = wording.listing(dict.fromkeys(left_out))
        notes.append(f"The dataset does not have the listed columns {columns}. To add them, use --rebuild.")
    if lists and not may_lack and (lost := [name for name, own in by_feature.items() if not own]):
        raise DataError(
            f"{shown(lists[0][0].table.path)} no longer has {wording.listing(lost)}, which the dataset took from a "
            "list. Restore the list, or use --rebuild to drop such columns."
        )
    found = MetaColumns()
    for name, own_columns in by_feature.items() if lists or may_lack else []:
        _add(found, name, own_columns, published.get(name), paths, policy, notes)
    if found.features and policy.is_open:
        notes.append(f"The listed columns {wording.listing(found.values)} are stored as meta features.")
    return found


def _feature_names(columns: Sequence[str], taken: Collection[str], known: Collection[str]) -> dict[str, str]:
    """Returns the column of each feature. One that differs from a `known` name only in case or spacing gets that."""
    spellings = {names.loose(name): name for name in known if name not in columns}
    found: dict[str, str] = {}
    for column in columns:
        name, count = column if column in known else spellings.pop(names.loose(column), column), 1
        while name in taken or (count > 1 and name in columns):
            name = f"{column}_{(count := count + 1)}"
        found[name] = column
    return found


def _add(
    found: MetaColumns,
    name: str,
    own: list[_ListColumn],
    published: Feature | None,
    paths: Sequence[str],
    policy: SchemaPolicy,
    notes: list[Note],
) -> None:
    """Gives each sample the first value that a list has for it."""
    tally = CellTally()
    for column in own:
        tally.update(column.tally)
    # Nobody has asked for this column, so a cell that fits no other type makes it text, and rejects no sample.
    choices = [_feature(name, kind, tally) for kind in (rules.scalar_type(tally), "text")] if policy.is_open else []
    for feature in filter(None, [published, *choices]):
        values, misfits = _typed(own, feature)
        if not misfits.any():
            break
    notes += precision.doubts(feature, tally.spread, policy, "To keep their digits, convert into a new folder.")
    samples = np.concatenate([np.zeros(0, np.int64), *(column.samples for column in own)])
    rows = np.flatnonzero((samples >= 0) & arrays.present(values))
    chosen = np.full(len(paths), -1)
    chosen[samples[rows[::-1]]] = rows[::-1]

    def report(cause: str, faulty: NDArray[np.int64]) -> None:
        places = [(column, row) for column in own for row in range(len(column.samples))] if len(faulty) else []
        for column, row in (places[each] for each in faulty.tolist()):
            table = column.listed.table
            problem = SampleProblem(cause, table.place(row), f"{column.name}={table.cells(column.name)[row]}")
            found.problems.setdefault(paths[column.samples[row]], problem)

    report("column misfit", np.flatnonzero(misfits & (samples >= 0)))
    if len(rows) > np.count_nonzero(chosen >= 0) and not joining.is_row_number(name):
        hashes = row_hashes({name: values}, len(values))
        report("second value", rows[hashes[rows] != hashes[chosen[samples[rows]]]])
    found.features.append(feature)
    found.values[name] = values.take(arrays.from_values(pa.int64(), np.maximum(chosen, 0), chosen >= 0))


def _feature(name: str, kind: str, tally: CellTally) -> Feature:
    if tally.counts["list"] > tally.counts["single"]:
        return List(name=name, role="meta", item=kind)
    return SCALARS[kind](name=name, role="meta")


def _typed(own: list[_ListColumn], feature: Feature) -> tuple[pa.Array, arrays.Mask]:
    """Returns the values of all rows of some lists, and the rows whose cells do not fit."""
    values, misfits = [pa.nulls(0, feature.stored_type)], [np.zeros(0, np.bool_)]
    for column in own:
        table = column.listed.table
        fitted, unfit = column_types.convert(table.parts(column.name), feature, column.spelling, CellTally(), str)
        values.append(fitted)
        misfits.append(unfit)
    return pa.concat_arrays(values), np.concatenate(misfits)
