"""Reads a sheet of an Excel or OpenDocument workbook by the rules for a CSV file with the same cells."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardsmith.discovery import files
from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Scan
from shardsmith.kernels import arrays
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.options.table_source import TableSource
from shardsmith.parsing import names
from shardsmith.parsing.typed import RawColumn, UntypedText
from shardsmith.tables import block, delimited, sheet_cells, top_rows
from shardsmith.tables.block import ColumnBlock, ColumnPiece

_TOP_ROWS = 200  # in which titles and the header are looked for


@dataclass(frozen=True, kw_only=True)
class SheetPiece(ColumnPiece):
    """All records of a sheet. `start` and `end` count the sheet's rows."""

    names: tuple[str, ...]
    sheet: str | None  # as the user has named it
    header: tuple[str, ...] | None

    def identity(self) -> list[object]:
        return [*super().identity(), self.sheet, self.header]

    def blocks(self, size: int) -> Iterator[ColumnBlock]:
        sheet = sheet_cells.load(self.input._replace(split=None), self.sheet)
        first, skipped = self.start + 1, self.start - (self.header is not None)
        for batch in sheet.cells.slice(self.start, self.end - self.start).to_batches():
            # In a sheet of one column, an empty cell is a missing value.
            is_empty = ~_filled_rows(batch) & (batch.num_columns > 1)
            kept = np.flatnonzero(~is_empty & ~self._header_repeats(batch))
            columns: dict[str, RawColumn] = {}
            for place, (name, texts) in enumerate(zip(self.names, batch.columns, strict=True)):
                cells = Spans.of(texts)[kept]
                columns[name] = _with_decimal_point(cells) if place in sheet.decimal_columns else cells
            found = block.of_arrays(columns, len(kept), first, self.input_bytes * len(batch) // self.end)
            found.line, found.gaps = (kept + first).item, (np.flatnonzero(is_empty) + first).tolist()
            found.skipped, skipped = skipped + len(batch) - len(kept), 0
            first += len(batch)
            yield found
        yield ColumnBlock({}, 0, line=int, skipped=skipped)

    def _header_repeats(self, batch: pa.RecordBatch) -> arrays.Mask:
        import pyarrow.compute as pc

        repeats = np.full(len(batch), self.header is not None and batch.num_columns > 1)
        for name, texts in zip(arrays.from_strings(self.header or ()), batch.columns, strict=False):
            if repeats.any():
                repeats &= arrays.values(pc.equal(texts, name), np.bool_)
        return repeats


def _with_decimal_point(cells: Spans) -> UntypedText:
    """Returns a column that `--decimal` does not apply to."""
    return UntypedText(arrays.from_heap(pa.string(), *cells.packed(), cells.sizes > 0))


def _filled_rows(batch: pa.RecordBatch) -> arrays.Mask:
    filled: arrays.Mask = np.logical_or.reduce([np.diff(arrays.offsets(texts)) > 0 for texts in batch.columns])
    return filled


def pieces(input: Input, spec: TableSource, scan: Scan) -> list[ColumnPiece]:
    sheet = sheet_cells.load(input._replace(split=None), spec.sheet)
    if sheet.uncalculated:
        cause = f"{shown(input.path)}: formulas such as that in {sheet.uncalculated} were saved without their results."
        scan.notes.append(Doubt("uncalculated-formulas", cause, "Open the file in a spreadsheet program, and save it."))
    filled = np.flatnonzero(np.concatenate([[], *map(_filled_rows, sheet.cells.to_batches())]))
    if not len(filled := filled[filled >= (spec.skip_rows or 0)]):
        return []
    start, header = _start_of_records(sheet.cells, filled[:_TOP_ROWS].tolist(), spec, input.path, scan.notes)
    given = delimited.given_names(input, spec, sheet.cells.num_columns, header)
    columns = names.unique(given, input.path, scan.notes)
    piece = SheetPiece(
        input=input,
        start=start,
        end=int(filled[-1]) + 1,
        digest=files.scanned_digest(input.path, scan.report),
        estimated_bytes=sheet.cells.nbytes + len(filled) * block.overhead(columns),
        input_bytes=input.size,
        names=columns,
        exclude=names.patterns(spec.exclude, columns),
        nulls=spec.null,
        sheet=spec.sheet,
        header=header,
    )
    return [piece]


def _start_of_records(
    cells: pa.Table, numbers: list[int], spec: TableSource, path: str, notes: list[Note]
) -> tuple[int, tuple[str, ...] | None]:
    """Returns the first row after the titles and the header, and the header. `numbers` are the first filled rows."""
    top, width = cells.take(arrays.from_ints(numbers)), cells.num_columns
    rows = [[cell.encode() for cell in row] for row in zip(*(each.to_pylist() for each in top.columns), strict=True)]
    titles = 0
    if spec.skip_rows is None:
        # A title can stand in any column, so the rows above the first full one are judged without their empty cells.
        filled = [[cell for cell in row if cell] for row in rows]
        full = next((i for i, row in enumerate(filled) if 2 * len(row) > width), 0)
        offsets = [number - numbers[0] for number in numbers]
        titles = top_rows.count_titles(filled[:full] + rows[full:], offsets, width, spec)
        for row in filled[:titles][:5]:
            title = wording.quote(b" ".join(row).decode())
            notes.append(f"Skipped the title {title}. To keep such rows, use --skip-rows 0.")
    if not top_rows.has_header(rows[titles:], width, spec, path, notes):
        return numbers[titles], None
    return numbers[titles] + 1, tuple(cell.decode() for cell in rows[titles])
