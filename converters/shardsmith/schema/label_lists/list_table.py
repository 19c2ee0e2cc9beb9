"""Reads a label list with the table reader.

A list may lack a header, and its lines may have any number of labels after a name that holds spaces. The table reader
cannot tell such things from the text alone, so the names of the samples decide.
"""

import contextlib
import functools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardsmith.discovery.files import Input
from shardsmith.kernels import arrays
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Note, doubts_in
from shardsmith.options.paths import shown
from shardsmith.options.table_source import TableSource
from shardsmith.parsing import names, typed
from shardsmith.parsing.rejects import Reject
from shardsmith.parsing.typed import RawColumn, UntypedText
from shardsmith.schema.columns import held_tables
from shardsmith.schema.sample_names import SampleNames
from shardsmith.tables.block import ColumnBlock, ColumnPiece

Cell = str | tuple[str, ...] | None  # a tuple holds values that were written apart from each other

# The usual names of columns, as `names.loose` spells them. Those of the label are ranked, the clearest first.
NAME_COLUMNS = re.compile(r"(file|image|img|photo|video|clip|sample|app|youtube|f)?(name|path|id|file)?s?")
LABEL_COLUMNS = ({"label", "labels"}, {"class"}, {"target", "category", "family", "y", "classname", "action"})

_NO_DELIMITER = "\x1f"
_GAP = re.compile(r"[\s,;|]+")
_NEXT_WORD = re.compile(r"[\s,;|]*[^\s,;|]*")
_DATA_CELL = re.compile(r"[-+]?[0-9][-+0-9.,eE ]*|.*\.[A-Za-z][A-Za-z0-9]{1,4}( .*)?")  # a number or a file name
_LAST_NUMBERS = re.compile(r"[\s,;|0-9]+")
_OPEN_QUOTE = re.compile(r'[\s,;|]"[^"]*$')
_COMMENT = re.compile(r"#(\s|[^.]*$)")
# Where the name ends in a line that names no sample: before its numbers, or else before a delimiter or its last word.
_UNKNOWN_NAME = re.compile(r'.+?(?=([\s,;|]+["\[]*[0-9]+["\]]*)+,?$)|[^\t,;]+(?=[\t,;])|.*\.\w{3,4}$|.*\S(?=\s)|.*')
_MAX_NAME_WORDS = 64


@dataclass
class ListTable:
    """All rows of a label list, before its columns have types."""

    path: str
    columns: tuple[str, ...]
    has_header: bool
    delimiter: str  # empty unless it is text
    lines: NDArray[np.int64]
    blocks: list[tuple[int, dict[str, RawColumn]]]  # each with its length; none if `is_ragged`
    is_ragged: bool = False  # whether its second and last column holds all that follows the name in a line
    _cells: dict[str, list[Cell]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lines)

    def place(self, row: int) -> str:
        return f"{shown(self.path)}:{self.lines[row]}"

    def parts(self, column: str) -> list[RawColumn]:
        return [columns.get(column, pa.nulls(length)) for length, columns in self.blocks]

    def cells(self, column: str) -> list[Cell]:
        """Returns the values of a column as they are written, without padding."""
        if column not in self._cells:
            self._cells[column] = [cell for part in self.parts(column) for cell in _as_cells(part)]
        return self._cells[column]

    def texts(self, column: str) -> list[str]:
        return [cell if isinstance(cell, str) else "" for cell in self.cells(column)]


def read(input: Input, spec: TableSource, samples: SampleNames, given: Collection[str], notes: list[Note]) -> ListTable:
    """`given` has the names of columns that options mention."""
    reader = _ListReader(input, spec, samples, {*map(names.loose, given)})
    table, own_notes = reader.table_with_header() or reader.table_without_header() or (reader.ragged_table(), [])
    notes += doubts_in(own_notes)  # the other notes advise options that a list does not have
    return table


@dataclass(frozen=True)
class _ListReader:
    """The three ways to read a list. The first two return None if the list is not of their form."""

    input: Input
    spec: TableSource
    samples: SampleNames
    given: set[str]

    def table_with_header(self) -> tuple[ListTable, list[Note]] | None:
        pieces, notes = list[ColumnPiece](), list[Note]()
        with contextlib.suppress(DataError):  # a row of data need not be a valid header; other faults show again
            pieces = self._cut(notes, header=True)
        if pieces and pieces[0].delimiter and len(header := _first_row(pieces[0])) == 1:
            if not self._is_header(words := header[0].split()) or not any(map(self._is_column_name, words)):
                return None
            if len(words) > 1:
                pieces = self._cut(notes := [], header=True, delimiter=" ")
        if not pieces or (pieces[0].names and not self._is_header(_first_row(pieces[0]))):
            return None
        table, rejects = _load(self.input, pieces, has_header=True)
        is_tabular = len(pieces[0].names or ()) > 2 and (table.delimiter != " " or len(rejects) < len(table))
        if rejects and (is_tabular or not table.delimiter):
            raise DataError(replace(rejects[0], remedy=None).message(is_allowed=True))
        return None if rejects else (table, notes)

    def table_without_header(self) -> tuple[ListTable, list[Note]] | None:
        pieces = self._cut(notes := list[Note](), header=False)
        if not pieces:
            raise DataError(f"{shown(self.input.path)} is empty. Check the path.")
        delimiter = pieces[0].delimiter
        if delimiter == " " or (delimiter and len(pieces[0].names or ()) == 1):
            return None
        table, rejects = _load(self.input, pieces, has_header=False)
        # In `a.mp4 0,3` the comma is not the delimiter, which shows in that it leaves no cell that names a sample.
        is_naming = (self._has_sample(table.texts(column)) for column in table.columns)
        return (table, notes) if not delimiter or (not rejects and any(is_naming)) else None

    def ragged_table(self) -> ListTable:
        """Reads whole lines, and divides each after the longest name of a sample."""
        pieces = self._cut([], header=False, delimiter=_NO_DELIMITER, quotes=False, skip_rows=0)
        whole, _ = _load(self.input, pieces, has_header=False)
        lines = [line.strip("\ufeff\x1a") for line in whole.texts("c0")]
        ends = self._name_ends(lines)
        rows = [row for row, line in enumerate(lines) if ends[row] or (line.strip(',;"') and not _COMMENT.match(line))]
        header = [word.strip('"') for word in _GAP.split(lines[rows[0]])] if rows and not ends[rows[0]] else []
        has_header = len(header) > 1 and self._is_header(header)
        rows, columns = rows[has_header:], tuple[str, ...](("c0", "c1"))
        if has_header and len(header) == 2:
            columns = names.unique(header, self.input.path, [])
        listed, labels, divide = list[Cell](), list[Cell](), functools.cache(_after_name)
        for row in rows:
            line = lines[row]
            end = ends[row] or _UNKNOWN_NAME.match(line).end()  # type: ignore[union-attr]
            if line.count('"', end) % 2 and _OPEN_QUOTE.search(line, end):
                raise DataError(f"{whole.place(row)}: a quote does not close in {wording.quote(line)}. Fix the line.")
            listed.append(line[:end].strip('"'))
            labels.append(divide(line[end:]))
        cells = dict(zip(columns, (listed, labels), strict=True))
        delimiter = ";" if rows and ";" in lines[rows[-1]] else " "
        return ListTable(self.input.path, columns, has_header, delimiter, whole.lines[rows], [], True, cells)

    def _name_ends(self, lines: list[str]) -> list[int]:
        """Returns where the name of a sample ends in each line, or 0."""
        ends, candidates = [0] * len(lines), dict.fromkeys(range(len(lines)), 0)
        may_be_longer = bool(_GAP.search("".join(self.samples.sources)))
        for _ in range(_MAX_NAME_WORDS):
            if not candidates:
                break
            for row, end in candidates.items():
                candidates[row] = _NEXT_WORD.match(lines[row], end).end()  # type: ignore[union-attr]
            found = self.samples.find([lines[row][:end].strip('"') for row, end in candidates.items()]).samples
            for (row, end), sample in zip(candidates.items(), found.tolist(), strict=True):
                # In `clip 2`, the number is a label if there is a sample `clip`.
                if sample >= 0 and not (
                    ends[row] and _LAST_NUMBERS.fullmatch(lines[row], ends[row]) and end == len(lines[row])
                ):
                    ends[row] = end
            candidates = {
                row: end
                for row, end in candidates.items()
                if end < len(lines[row]) and (may_be_longer or not ends[row])
            }
        return ends

    def _cut(self, notes: list[Note], **options: object) -> list[ColumnPiece]:
        return held_tables.cut([self.input], self.spec.model_copy(update=options), notes)

    def _has_sample(self, texts: Sequence[str]) -> bool:
        return any((self.samples.find(part).samples >= 0).any() for part in (texts[:1000], texts[1000:]))

    def _is_column_name(self, cell: str) -> bool:
        name = names.loose(cell.strip('"#'))
        is_label = any(name in usual for usual in LABEL_COLUMNS)
        return name in self.given or (len(name) > 1 and (is_label or bool(NAME_COLUMNS.fullmatch(name))))

    def _is_header(self, cells: Sequence[str]) -> bool:
        known = sum(map(self._is_column_name, cells))
        if known > 1:
            return True
        # A class may be called "action", and the columns of a matrix may be numbered as the samples are.
        if self._has_sample([*cells[:1], *cells[0].split()[:1], *(cell for cell in cells if not cell.isdigit())]):
            return False
        return bool(known) or not any(map(_DATA_CELL.fullmatch, cells))


def _first_row(piece: ColumnPiece) -> list[str]:
    return [cell.strip() for cell in getattr(piece, "header", None) or piece.names or ()]


def _load(input: Input, pieces: list[ColumnPiece], *, has_header: bool) -> tuple[ListTable, list[Reject]]:
    """Returns the rows up to the first block that has bad ones, and those."""
    blocks, lines, rejects = [], [np.zeros(0, np.int64)], list[Reject]()
    for found in held_tables.blocks(pieces):
        if found.length:
            kept = (name for name in found.columns if not names.is_excluded(name, pieces[0].exclude))
            blocks.append((found.length, {name: _copy(found.columns[name]) for name in kept}))
            lines.append(_lines(found))
        if rejects := [each for each in found.rejects if not (each.record or "").startswith("#")]:
            break
    every = dict.fromkeys([*(pieces[0].names or ()), *(name for _, columns in blocks for name in columns)])
    columns = [name for name in every if not names.is_excluded(name, pieces[0].exclude)]
    table = ListTable(input.path, (), has_header, pieces[0].delimiter, np.concatenate(lines), blocks)
    # A delimiter at the end of each line makes a column with neither a name nor a value.
    is_named = (has_header and not names.UNNAMED.fullmatch(name) for name in columns)
    table.columns = tuple(
        name for name, named in zip(columns, is_named, strict=True) if named or any(table.cells(name))
    )
    return table, rejects


def _copy(column: RawColumn) -> RawColumn:
    """The reader uses the buffers of a block again."""
    if isinstance(column, Spans):
        bounds, data = column.packed()
        return Spans(data.copy(), bounds[:-1].copy(), np.diff(bounds))
    if isinstance(column, UntypedText):
        return UntypedText(pa.concat_arrays([column.array]))
    return pa.concat_arrays([column])


def _lines(found: ColumnBlock) -> NDArray[np.int64]:
    first = found.line(0)
    if found.line(found.length - 1) == first + found.length - 1:
        return np.arange(first, first + found.length)
    return np.fromiter(map(found.line, range(found.length)), np.int64)


def _as_cells(column: RawColumn) -> list[Cell]:
    if isinstance(column, Spans):
        column = column.to_arrow(pa.string())
    elif not isinstance(column, UntypedText):
        column = typed.narrow(column)[0]
    array = column.array if isinstance(column, UntypedText) else column
    if array.type == pa.string():
        return [(text and text.strip()) or None for text in arrays.to_strings(array)]
    return [
        tuple(map(_text, value)) if isinstance(value, list) else _text(value) or None for value in array.to_pylist()
    ]


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    return "" if value is None or value != value else str(value).strip()


def _unquoted(cell: str) -> str:
    return cell[1:-1] if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def _after_name(rest: str) -> Cell:
    """Returns the cells in the rest of a line, which begins with the delimiter that separates them."""
    gap = _GAP.match(rest)
    delimiter = next((mark for mark in "\t,;|" if gap and mark in gap[0]), None)
    if delimiter or not re.search(r"[,;|\[]", rest):
        pattern = rf'\s*"[^"]*"|[^{delimiter}]+' if delimiter else r'"[^"]*"|\S+'
        cells = tuple(filter(None, (_unquoted(cell.strip()) for cell in re.findall(pattern, rest))))
    else:
        cells = (_unquoted(rest.strip()),)
    return cells if len(cells) > 1 else next(iter(cells), None)
