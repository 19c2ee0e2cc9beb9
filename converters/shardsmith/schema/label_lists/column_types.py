"""Gives the columns of a label list their types, by the rules for the columns of any table."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from shardsmith.features.base import Feature
from shardsmith.features.text import Text
from shardsmith.kernels import arrays
from shardsmith.options.columns import Spelling
from shardsmith.options.notes import Doubt, Note
from shardsmith.parsing import columns
from shardsmith.parsing.columns import ColumnTarget
from shardsmith.parsing.tally import CellTally
from shardsmith.parsing.typed import RawColumn
from shardsmith.schema.columns import cell_checks, rules
from shardsmith.schema.label_lists.list_table import ListTable

AMBIGUOUS_LIST = "ambiguous-list"


def convert(
    parts: Sequence[RawColumn], feature: Feature, spelling: Spelling, tally: CellTally, place: Callable[[int], str]
) -> tuple[pa.Array, arrays.Mask]:
    """Gives the blocks of a column a feature's type. Returns the values, and the rows whose cells do not fit."""
    target, start = ColumnTarget(feature, spelling, False, (), "", False), 0
    values, misfits = [pa.nulls(0, feature.stored_type)], [np.zeros(0, np.bool_)]
    for part in parts:
        fitted = columns.convert(part, target, tally, lambda row, start=start: place(start + row))  # type: ignore[misc]
        values.append(fitted.array)
        misfits.append(np.zeros(len(fitted.array), np.bool_) if fitted.misfits is None else fitted.misfits)
        start += len(fitted.array)
    return pa.concat_arrays(values), np.concatenate(misfits)


def tally_of(parts: Sequence[RawColumn], spelling: Spelling, place: Callable[[int], str]) -> CellTally:
    convert(parts, Text(name="cells"), spelling, tally := CellTally(), place)
    return tally


def survey(table: ListTable, names: Sequence[str]) -> tuple[Spelling, dict[str, CellTally]]:
    """Returns how some columns of a list write numbers and dates, and what their cells hold if they are read so."""
    tallies = {name: tally_of(table.parts(name), Spelling(), table.place) for name in names}
    if (decimal := rules.decimal_mark(list(tallies.values()))) == ",":
        tallies = {name: tally_of(table.parts(name), Spelling(decimal=","), table.place) for name in names}
    return Spelling(decimal=decimal, date_order=rules.date_order(list(tallies.values()))), tallies


def unclear_marks(table: ListTable, spelling: Spelling, tally: CellTally) -> list[Note]:
    """Raises a doubt about a column of numbers such as 1.250, where nothing shows what the separator marks."""
    if table.delimiter != ";" or not (
        tally.is_mostly(tally.numbers) and cell_checks.has_open_mark(tally, spelling, ";")
    ):
        return []
    place, value = cell_checks.example(tally, "either_mark")
    cause = f"{place}: the separator in {value} would be read as the decimal mark, but it could mark thousands."
    return [Doubt(AMBIGUOUS_LIST, cause, "If it does, write the numbers without it.")]
