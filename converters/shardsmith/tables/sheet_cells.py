"""Loads one sheet of a workbook with python-calamine, and turns its cells into the text of a CSV export."""

import contextlib
import datetime
import functools
import itertools
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa

from shardsmith import filesystems
from shardsmith.discovery.files import Input
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options import extras
from shardsmith.options.errors import DataError, Error
from shardsmith.options.paths import shown

MAX_BYTES = 2_000_000_000  # of a workbook once it is unzipped

_CHUNK_CELLS = 1 << 17  # that are Python objects at the same time
# openpyxl leaves the result of a formula empty, and XlsxWriter writes 0.
_UNCALCULATED = re.compile(rb'<c r="(\w+)"[^<]*<f[^<]*</f>(?:<v>0?</v>|<v ?/>)?</c>')


@dataclass(frozen=True)
class Sheet:
    """The cells of a sheet from its first row on, without any empty columns at its left."""

    name: str
    cells: pa.Table  # of strings, which are empty for empty cells
    decimal_columns: frozenset[int]  # those with numbers that were written here, and therefore with a decimal point
    uncalculated: str | None  # a cell whose formula has no result


@functools.lru_cache(maxsize=2)  # a file is scanned, sampled and converted, and calamine parses all of it each time
def load(input: Input, name: str | None) -> Sheet:
    """Returns the sheet with this name, or else the only visible one that is not empty."""
    calamine = extras.library("excel", f"{shown(input.path)} is a spreadsheet workbook, which")
    with filesystems.open(input.path) as file, _naming_damage(calamine, input.path):
        _check_size(file, input)
        file.seek(0)
        with calamine.CalamineWorkbook.from_filelike(file) as workbook:
            sheet = _chosen_sheet(calamine, workbook, name, input.path)
            uncalculated = _uncalculated_cell(file, workbook.sheet_names.index(sheet.name))
        chunks, decimal_columns = [], set()
        rows = _rows(calamine, sheet)
        while chunk := list(itertools.islice(rows, _CHUNK_CELLS // max(sheet.width, 1) + 1)):
            columns = list(zip(*chunk, strict=True))
            decimal_columns |= {i for i, column in enumerate(columns) if any(map(_has_fraction, column))}
            texts = [[cell if type(cell) is str else _TEXTS[type(cell)](cell) for cell in each] for each in columns]
            chunks.append(pa.record_batch([*map(arrays.from_strings, texts)], [*map(str, range(len(texts)))]))
    input.check_unchanged()
    cells = pa.Table.from_batches(chunks) if chunks else pa.table({})
    return Sheet(sheet.name, cells, frozenset(decimal_columns), uncalculated)


@contextlib.contextmanager
def _naming_damage(calamine: Any, path: str) -> Iterator[None]:
    try:
        yield
    except calamine.PasswordError:
        raise DataError(f"{shown(path)} is protected by a password. Save it without one.") from None
    except (Error, KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # a panic in Rust is no `Exception`
        raise DataError(
            f"{shown(path)} cannot be read as a spreadsheet workbook ({wording.printable(str(error))}). "
            "Save it again, or save its sheet as CSV."
        ) from None


def _check_size(file: IO[bytes], input: Input) -> None:
    size = input.size
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            size = sum(member.file_size for member in archive.infolist())
    if size > MAX_BYTES:
        raise DataError(
            f"{shown(input.path)} holds {wording.size(size)}, and the limit for a workbook is "
            f"{wording.size(MAX_BYTES)}, because a sheet is read into memory. Save the sheet as CSV."
        )


def _chosen_sheet(calamine: Any, workbook: Any, name: str | None, path: str) -> Any:
    listed = [each for each in workbook.sheets_metadata if each.typ == calamine.SheetTypeEnum.WorkSheet]
    names = [each.name for each in listed]

    def load_sheet(name: str) -> Any:
        try:
            return workbook.get_sheet_by_name(name, load_merged_cells=True)
        except calamine.MergedCellsNotSupported:  # in OpenDocument files
            return workbook.get_sheet_by_name(name, load_merged_cells=False)

    if name is not None:
        if not (alike := [each for each in names if each.casefold() == name.casefold()]):
            raise DataError(f"{shown(path)} has no sheet {wording.quote(name)}. {wording.choices(name, names)}")
        return load_sheet(alike[0])
    visible = [each.name for each in listed if each.visible == calamine.SheetVisibleEnum.Visible] or names
    filled = list(itertools.islice((sheet for sheet in map(load_sheet, visible) if sheet.height), 2))
    if len(filled) > 1:
        raise DataError(
            f"{shown(path)} has several sheets: {wording.listing(visible, 12)}. Choose one with --sheet NAME."
        )
    return filled[0] if filled else load_sheet(visible[0])


def _rows(calamine: Any, sheet: Any) -> Iterator[list[Any]]:
    """Yields the rows. A cell that is merged with those below it gives its value to each of their rows."""
    if not sheet.height:
        return
    merged = defaultdict(list)  # by row, the columns that continue the cell above
    with contextlib.suppress(calamine.MergedCellsNotSupported):
        for (top, left), (bottom, _) in sheet.merged_cell_ranges:
            if 0 <= (column := left - sheet.start[1]) < sheet.width:
                for row in range(top + 1, min(bottom, sheet.end[0]) + 1):
                    merged[row].append(column)
    above: list[Any] = []
    for number, row in enumerate(sheet.iter_rows(preserve_errors=True)):
        for column in merged.get(number, ()):
            row[column] = above[column]
        yield (above := row)


def _uncalculated_cell(file: IO[bytes], number: int) -> str | None:
    """Libraries write formulas without calculating them, and ask the program that opens the file to do it."""
    with contextlib.suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(file) as archive:
        if b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml"):
            with archive.open(f"xl/worksheets/sheet{number + 1}.xml") as xml:
                tail = b""
                while data := xml.read(1 << 20):
                    if b"</f>" in (data := tail + data) and (found := _UNCALCULATED.search(data)):
                        return found[1].decode()
                    tail = data[-(1 << 14) :]
    return None


def _has_fraction(cell: object) -> bool:
    return type(cell) is float and not cell.is_integer()


def _number_text(number: float) -> str:
    """A workbook has only floats. Beyond 2^53 they have lost digits, and must not pass for exact integers."""
    return str(int(number)) if number.is_integer() and abs(number) < 2**53 else repr(number)


def _duration_text(duration: datetime.timedelta) -> str:
    hours, rest = divmod(abs(duration), datetime.timedelta(hours=1))
    sign = "-" if duration < datetime.timedelta(0) else ""
    return f"{sign}{hours}:{str(rest).removeprefix('0:')}"


_TEXTS: dict[type, Callable[[Any], str]] = defaultdict(
    lambda: lambda error: error.value,  # an error cell, such as #DIV/0!
    {
        float: _number_text,
        bool: lambda value: "TRUE" if value else "FALSE",
        datetime.timedelta: _duration_text,
        **dict.fromkeys((int, datetime.date, datetime.datetime, datetime.time), str),
    },
)
