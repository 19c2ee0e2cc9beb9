"""Gives the cells of label lists their types, by the rules for any table, and joins them to the samples."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import pyarrow as pa

from shardsmith.features.base import Feature
from shardsmith.features.scalars import SCALARS
from shardsmith.kernels import arrays
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.columns import Spelling
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.parsing import columns, names
from shardsmith.parsing.columns import ColumnTarget
from shardsmith.parsing.fitting import FittedColumn
from shardsmith.parsing.tally import CellTally
from shardsmith.schema import precision
from shardsmith.schema.columns import cell_checks, rules
from shardsmith.schema.label_lists.label_list import LabelList, is_row_number
from shardsmith.schema.policy import SchemaPolicy
from shardsmith.schema.sample_problems import SampleProblem

T = TypeVar("T")

AMBIGUOUS_LIST = "ambiguous-list"
_STANDARD = Spelling(decimal=".")


def convert(
    cells: Sequence[str | None], kind: str, spelling: Spelling = _STANDARD, places: Sequence[object] = ()
) -> tuple[FittedColumn, CellTally]:
    """Gives cells a type, and counts what they hold. `places` says where each is, for the examples in the counts."""
    target, tally = ColumnTarget(SCALARS[kind](name="cells"), spelling, False, (), "", False), CellTally()
    raw = Spans.of(arrays.from_strings(cells))
    return columns.convert(raw, target, tally, lambda row: str(places[row]) if places else ""), tally


def standardized(listed: LabelList, wanted: Collection[str], notes: list[Note]) -> dict[str, list[str]]:
    """Returns some columns with decimal points and ISO dates. Each list has its own formats, which these show."""
    found = {name: listed.columns[name] for name in wanted}
    tallies = {name: convert(cells, "text", Spelling(), listed.lines)[1] for name, cells in found.items()}
    if (decimal := rules.decimal_mark(list(tallies.values()))) == ",":
        tallies = {name: convert(cells, "text", Spelling(decimal=","))[1] for name, cells in found.items()}
    spelling = Spelling(decimal=decimal, date_order=rules.date_order(list(tallies.values())))
    for name, tally in tallies.items():
        kind = rules.scalar_type(tally).replace("float32", "float64")
        if kind != "text" and listed.delimiter and cell_checks.has_open_mark(tally, spelling, [listed.delimiter]):
            line, value = cell_checks.example(tally, "either_mark")
            cause = f"{shown(listed.path)}:{line}: the separator in {value} could mark decimals or thousands."
            fix = "A point would be read as the decimal mark. If that is wrong, write the numbers as in 1234.5."
            notes.append(Doubt(AMBIGUOUS_LIST, cause, fix))
        elif kind != "text" and (spelling.date_order if kind == "timestamp" else decimal == ","):
            values = zip(convert(found[name], kind, spelling)[0].array.to_pylist(), found[name], strict=True)
            found[name] = [cell if value is None else str(value) for value, cell in values]
    return found


def by_sample(
    parts: Iterable[tuple[LabelList, Sequence[T | None]]], noun: str, problems: dict[str, SampleProblem]
) -> dict[str, T]:
    """Returns by path the value that the rows of some lists give each sample. They must not give it two."""
    found: dict[str, T] = {}
    for listed, values in parts:
        for row, path in listed.samples.items():
            if (value := values[row]) is not None and value != "" and found.setdefault(path, value) != value:
                problems[path] = SampleProblem("two values", (listed.place(row), noun))
    return found


@dataclass
class ListedColumns:
    """The features that lists give some samples."""

    features: list[Feature] = field(default_factory=list)
    values: dict[str, pa.Array] = field(default_factory=dict)  # with a row for each sample
    problems: dict[str, SampleProblem] = field(default_factory=dict)  # by path


def meta_columns(
    lists: Sequence[tuple[LabelList, Collection[str]]],
    paths: Sequence[str],
    taken: Collection[str],
    policy: SchemaPolicy,
    notes: list[Note],
    *,
    may_lack: bool,
    may_add: bool = False,
) -> ListedColumns:
    """Makes meta features of the columns of each list, apart from the given ones, which hold its labels.

    `taken` has the names of the other features. A dataset keeps its columns, so lists need them unless `may_lack`.
    """
    old = policy.frozen.features if policy.frozen else ()
    published = {f.name: f for f in old if f.role == "meta" and f.is_scalar and f.name not in taken}
    parts: dict[str, list[tuple[LabelList, list[str]]]] = {} if policy.is_open else {name: [] for name in published}
    for listed, labels in lists:
        own = _feature_names([name for name in listed.columns if name not in labels], taken, [*published, *parts])
        wanted = [name for name in own if policy.is_open or may_add or own[name] in published]
        if new := [name for name in own if name not in wanted]:
            notes.append(f"Left out {wording.listing(new)} of {shown(listed.path)}. To add columns, use --add-columns.")
        for name, cells in standardized(listed, wanted, notes).items():
            parts.setdefault(own[name], []).append((listed, cells))
    if not may_lack and (lost := [name for name in parts if not parts[name]]):
        raise DataError(
            f"the dataset has taken {wording.listing(lost)} from a label list, and now no list has that. Restore the "
            "list, or use --rebuild to drop such columns."
        )
    found = ListedColumns()
    for name, own_parts in parts.items():
        feature = published.get(name)
        texts = by_sample(own_parts, f"values in {wording.quote(name)}", {} if is_row_number(name) else found.problems)
        if policy.is_open or not feature:
            feature = _feature_for(name, [cell for _, cells in own_parts for cell in cells], feature)
        fitted, tally = convert([texts.get(path) for path in paths], feature.type)
        if fitted.misfits is not None:
            for path in itertools.compress(paths, fitted.misfits):
                found.problems[path] = SampleProblem("new type", (name, feature.type), texts[path])
        notes += precision.doubts(feature, tally.spread, policy, "To keep their digits, convert into a new folder.")
        found.features.append(feature)
        found.values[name] = fitted.array
    return found


def _feature_for(name: str, cells: Sequence[str], published: Feature | None) -> Feature:
    """Nobody has asked for this column, so a cell that fits no other type makes it text, and rejects no sample."""
    kinds = (*([published.type] if published else []), rules.scalar_type(convert(cells, "text")[1]), "text")
    return SCALARS[next(kind for kind in kinds if convert(cells, kind)[0].misfits is None)](name=name, role="meta")


def _feature_names(given: Sequence[str], taken: Collection[str], known: Collection[str]) -> Mapping[str, str]:
    """Names the feature of each column. One that differs from a `known` name only in case or spacing gets that."""
    spellings = {names.loose(name): name for name in known if name not in given}
    respelt = [name if name in known else spellings.get(names.loose(name), name) for name in given]
    return dict(zip(given, names.unique([*taken, *respelt], "", [])[len(taken) :], strict=True))
