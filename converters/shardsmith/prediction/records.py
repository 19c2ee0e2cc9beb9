"""New records with the places that they came from, and the errors for new input."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Note, doubts_in
from shardsmith.options.paths import shown
from shardsmith.parsing.rejects import Reject
from shardsmith.prediction import kept_columns

IN_MEMORY = ""  # the source of rows that came from no file

# Listing files also checks how they would be divided into splits, which does not matter for new input.
_ABOUT_SPLITS = ("mixed-splits", "beside-splits")


@dataclass(frozen=True)
class NewRecords:
    """Columns of new records, with the file and the line of each record."""

    columns: dict[str, pa.Array]
    sources: NDArray[np.object_]
    lines: NDArray[np.int64]  # from 1; the row, where there are no lines; 0 for a whole file or folder
    kept: dict[str, NDArray[Any]] = field(default_factory=dict)  # the columns that go into the origin

    @classmethod
    def of(cls, columns: dict[str, pa.Array], source: str, lines: NDArray[np.int64]) -> "NewRecords":
        (sources := np.empty(len(lines), object)).fill(source)
        return cls(columns, sources, lines)

    @classmethod
    def joined(cls, parts: Sequence["NewRecords"]) -> "NewRecords":
        """Always copies, so that the result does not depend on a buffer that a source reuses."""
        columns = {name: pa.concat_arrays([part.columns[name] for part in parts]) for name in parts[0].columns}
        sources, lines = np.concatenate([p.sources for p in parts]), np.concatenate([p.lines for p in parts])
        kept = {name: kept_columns.joined([part.kept[name] for part in parts]) for name in parts[0].kept}
        return cls(columns, sources, lines, kept)

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice) -> "NewRecords":
        columns = {name: column[rows] for name, column in self.columns.items()}
        kept = {name: values[rows] for name, values in self.kept.items()}
        return NewRecords(columns, self.sources[rows], self.lines[rows], kept)

    def origins(self, rows: NDArray[np.int64]) -> "NewRecords":
        """Returns where some of the records came from, without their values."""
        kept = {name: values[rows] for name, values in self.kept.items()}
        return NewRecords({}, self.sources[rows], self.lines[rows], kept)

    def place(self, row: int) -> str:
        return place(self.sources[row], int(self.lines[row]))


def place(source: str, line: int) -> str:
    if source == IN_MEMORY:
        return f"row {line} (index {line - 1})"
    return f"{shown(source)}:{line}" if line else shown(source)


def bad_value(where: str, column: str | None, reason: str, value: Any, way_out: str = "Fix the input.") -> DataError:
    subject = "" if column is None else f"column {wording.quote(column)} "
    got = "" if value is None else f", got {wording.quote(value)}"
    return DataError(wording.printable(f"{where}: {subject}{reason}{got}. {way_out}"))


def bad_cell(index: int, column: str, reason: str, value: Any, way_out: str = "Fix the input.") -> DataError:
    """Returns the error for a value in a row that was given in Python. `index` counts from 0."""
    return bad_value(place(IN_MEMORY, index + 1), column, reason, value, way_out)


def rejected(reject: Reject) -> DataError:
    """Turns a reject into an error. Its advice is left out, because that names options of a conversion."""
    return bad_value(place(reject.file, reject.line), reject.column, reject.reason, reject.value)


def missing_columns(where: str, names: Sequence[str]) -> DataError:
    columns = f"the column {wording.listing(names)}" if len(names) == 1 else f"the columns {wording.listing(names)}"
    return DataError(
        f"{where} lacks {columns}, which the model needs. A value may be missing, but its column must be there."
    )


def enforce(notes: Iterable[Note], allowed: Collection[str]) -> None:
    """Raises an error for the first named check that has failed and is not allowed."""
    for doubt in doubts_in(notes):
        if doubt.check not in allowed and doubt.check not in _ABOUT_SPLITS:
            way_out = f'To accept it as it is, pass allow=["{doubt.check}"] to Preprocessor or Preprocessor.load.'
            raise DataError(wording.printable(f"{doubt.cause} {doubt.fix} {way_out}"))
