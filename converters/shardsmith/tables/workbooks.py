"""Reads a sheet of an Excel or OpenDocument workbook, with python-calamine, as the CSV file that has the same cells."""

import contextlib
import csv
import functools
import io
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardsmith import filesystems
from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Scan
from shardsmith.kernels import arrays
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options import extras
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Doubt
from shardsmith.options.paths import shown
from shardsmith.options.table_source import TableSource
from shardsmith.parsing.text import ByteStream, TextFile
from shardsmith.parsing.text_rows import TextRows
from shardsmith.parsing.tokenizer import LINE
from shardsmith.parsing.typed import UntypedText
from shardsmith.tables import delimited, xlsx_markup
from shardsmith.tables.block import ColumnBlock, ColumnPiece

MAX_BYTES = 256 << 20

_CSV = {"delimiter": ",", "quotes": True, "backslash_escapes": False, "row_names": False}


class _SheetText(NamedTuple):
    csv: bytes
    width: int
    decimal_columns: tuple[int, ...]  # those that have numbers with a fraction
    uncalculated: str | None  # a cell whose formula has no result


@dataclass(frozen=True)
class SheetFile(TextFile):
    """A workbook that reads as the CSV text of one of its sheets."""

    sheet: str | None = None
    skip_rows: int | None = None

    @property
    def can_seek(self) -> bool:
        return False

    def load(self) -> _SheetText:
        return _load(Input.of(self.path, None), self.sheet, self.skip_rows)

    @contextlib.contextmanager
    def undecoded(self, start: int = 0) -> Iterator[ByteStream]:
        yield io.BytesIO(self.load().csv)


@dataclass(frozen=True, kw_only=True)
class SheetPiece(delimited.DelimitedPiece):
    """Differs from rows of a CSV file in that a line break in a cell starts no line, and numbers ignore `--decimal`."""

    is_text = False

    decimal_columns: tuple[int, ...]

    @property
    def delimiter(self) -> str:
        return ""

    def rows(self, width: int, most: int, size: int) -> Iterator[tuple[TextRows, int]]:
        line = 1 + self.lead_lines
        for rows, input_bytes in super().rows(width, most, size):
            rows.notes[LINE] = np.arange(len(rows))
            yield replace(rows, first_line=line), input_bytes
            line += len(rows)

    def _columns(self, rows: TextRows) -> ColumnBlock:
        found = super()._columns(rows)
        for place, (name, cells) in enumerate(found.columns.items()):
            if place in self.decimal_columns and isinstance(cells, Spans):
                found.columns[name] = UntypedText(arrays.from_heap(pa.string(), *cells.packed(), cells.sizes > 0))
        return found


def pieces(input: Input, spec: TableSource, scan: Scan) -> list[ColumnPiece]:
    if input.size > MAX_BYTES:
        raise DataError(f"{shown(input.path)} is past the limit for a workbook, {MAX_BYTES >> 20} MiB. Save it as CSV.")
    file = SheetFile(input.path, None, "utf-8", 0, sheet=spec.sheet, skip_rows=spec.skip_rows)
    sheet = file.load()
    if sheet.uncalculated:
        cause = f"{shown(input.path)}: formulas such as that in {sheet.uncalculated} were saved without their results."
        scan.notes.append(Doubt("uncalculated-formulas", cause, "Open the file in a spreadsheet program, and save it."))
    found = delimited.pieces(input, file, spec.model_copy(update=_CSV), scan)
    if found and len(found[0].column_names) < sheet.width:
        raise DataError(f"{shown(input.path)}: the first row may be a title. If so, use --skip-rows N, or else 0.")
    return [SheetPiece(**vars(piece), decimal_columns=sheet.decimal_columns) for piece in found]


@functools.lru_cache(maxsize=2)  # a file is scanned, sampled and converted, and calamine parses all of it each time
def _load(input: Input, name: str | None, skip_rows: int | None) -> _SheetText:
    calamine = extras.library("excel", f"{shown(input.path)} is a spreadsheet workbook, which")
    with filesystems.open(input.path) as file:
        try:
            sheet = _chosen_sheet(calamine, calamine.CalamineWorkbook.from_filelike(file), name, input.path)
            uncalculated, code_formats = xlsx_markup.read(file, sheet.name)
        except (calamine.CalamineError, LookupError, ValueError) as error:
            raise DataError(
                f"{shown(input.path)} cannot be read as a spreadsheet workbook ({wording.printable(str(error))}). "
                "It may be damaged, too large, or protected by a password. Save its sheet as CSV."
            ) from None
    text, decimal_columns = io.StringIO(), set[int]()
    rows = _rows(calamine, sheet, code_formats, decimal_columns)
    top = list(itertools.islice(rows, skip_rows or 8))
    top = _with_plain_titles(top, sheet.width) if skip_rows is None else [[]] * skip_rows + top[skip_rows:]
    csv.writer(text).writerows(itertools.chain(top, rows))
    return _SheetText(text.getvalue().encode(), sheet.width, tuple(sorted(decimal_columns)), uncalculated)


def _chosen_sheet(calamine: Any, workbook: Any, name: str | None, path: str) -> Any:
    """Returns the sheet with this name, or else the only visible one that is not empty."""

    def load(name: str) -> Any:
        with contextlib.suppress(calamine.MergedCellsNotSupported):  # in OpenDocument files
            return workbook.get_sheet_by_name(name, load_merged_cells=True)
        return workbook.get_sheet_by_name(name, load_merged_cells=False)

    names = workbook.sheet_names
    if name is not None:
        if name not in names:
            raise DataError(f"{shown(path)} has no sheet {wording.quote(name)}. {wording.choices(name, names)}")
        return load(name)
    visible = [each.name for each in workbook.sheets_metadata if each.visible == calamine.SheetVisibleEnum.Visible]
    filled = list(itertools.islice((sheet for sheet in map(load, visible) if sheet.height), 2))
    if len(filled) > 1:
        raise DataError(
            f"{shown(path)} has several sheets: {wording.listing(visible)}. Choose one with --sheet NAME. For a label "
            "list or a side table, hide the others, or save its sheet by itself."
        )
    return filled[0] if filled else load(names[0])


def _rows(calamine: Any, sheet: Any, code_formats: dict[int, str], decimal_columns: set[int]) -> Iterator[list[Any]]:
    """Yields the rows from the sheet's first on, without empty columns at the left, and fills `decimal_columns`."""
    if not sheet.height:
        return
    merged: dict[int, list[int]] = {}  # by row, the columns whose cells are merged with the one above
    with contextlib.suppress(calamine.MergedCellsNotLoaded, calamine.MergedCellsNotSupported):
        for (top, left), (bottom, _) in sheet.merged_cell_ranges:
            for number in range(top + 1, min(bottom, sheet.end[0]) + 1):
                merged.setdefault(number, []).append(left - sheet.start[1])
    formats = [code_formats.get(column) for column in range(sheet.start[1], sheet.end[1] + 1)]
    above: list[Any] = []
    for number, row in enumerate(sheet.iter_rows(preserve_errors=True)):
        for column, cell in enumerate(row):
            if type(cell) is float and not cell.is_integer():
                decimal_columns.add(column)
            elif type(cell) in (float, int) and abs(cell) < 2**53:  # a larger one has lost digits, so it stays a float
                row[column] = xlsx_markup.as_code(int(cell), code) if (code := formats[column]) else int(cell)
            elif type(cell) is calamine.CellError:
                row[column] = cell.value
            elif cell == "" and column in merged.get(number, ()):
                row[column] = above[column]
        yield (above := row)


def _with_plain_titles(rows: list[list[Any]], width: int) -> list[list[Any]]:
    """Drops the empty cells of the rows above the table, so that a title in any column is one as in a CSV file."""
    filled = [[cell for cell in row if cell != ""] for row in rows]
    first = next((number for number, row in enumerate(filled) if 2 * len(row) > width), 0)
    is_set_apart = first and (not filled[first - 1] or all(len(row) <= 1 for row in filled[:first]))
    is_header = width == 2 and rows[first - 1] == ["", *filled[first - 1]]  # that of an unnamed index and one column
    return filled[:first] + rows[first:] if is_set_apart and not is_header else rows
