"""Reads CSV, TSV and other delimited text."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Scan
from shardsmith.messages import wording
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Doubt, Note, doubts_in
from shardsmith.options.paths import shown
from shardsmith.options.table_source import TableSource
from shardsmith.parsing import names
from shardsmith.parsing.rejects import Reject
from shardsmith.parsing.text import TextFile
from shardsmith.parsing.text_rows import LONE_RETURN, Syntax, TextRows
from shardsmith.parsing.tokenizer import BAD_QUOTE, FILLED, LINE
from shardsmith.tables import block, cutting, dialect
from shardsmith.tables.block import ColumnBlock, ColumnPiece
from shardsmith.tables.cutting import TextPiece
from shardsmith.tables.dialect import Dialect
from shardsmith.tables.quoting import QuoteCounter

_RETURN_CHECK = "carriage-return"


@dataclass(frozen=True, kw_only=True)
class DelimitedPiece(TextPiece, ColumnPiece):
    """Rows of a CSV file or a similar one."""

    names: tuple[str, ...]
    lead_rows: int  # the rows to skip after the lead lines, of which the last is the header if there is one
    header: tuple[str, ...] | None

    @property
    def delimiter(self) -> str:
        return self.syntax.delimiter

    def identity(self) -> list[object]:
        return [*super().identity(), self.lead_rows, self.header, self.is_last and len(self.names) == 1]

    def blocks(self, size: int) -> Iterator[ColumnBlock]:
        width = len(self.names)
        # A cell takes a few bytes here, so a wide block can have more of them, which spreads the cost of each column.
        most = min(block.rows_per_block(width // 2), size // width + 1, self.input_bytes + 1)
        lead, blanks = self.lead_rows, 0
        skipped = self.lead_lines + lead - (lead > 0 and self.header is not None)
        blank_line = self.line  # the first of the blank lines that have not been yielded yet
        for rows, input_bytes in self.rows(width, most, size):
            rows, lead = rows[lead:], max(lead - len(rows), 0)
            if width == 1:
                # A blank line is a missing value here, unless only blank lines follow it.
                kept = int(np.flatnonzero(rows.whole.sizes).max(initial=-1)) + 1
                if kept:
                    yield from self._missing(blanks, blank_line)
                    blanks = 0
                if not blanks and kept < len(rows):
                    blank_line = rows.line(kept)
                rows, blanks = rows[:kept], blanks + len(rows) - kept
            found = self.block_of(rows)
            found.skipped += skipped
            found.input_bytes, skipped = input_bytes, 0
            yield found
        if not self.is_last:
            yield from self._missing(blanks, blank_line)
        yield ColumnBlock({}, 0, line=int, skipped=skipped + blanks * self.is_last)

    def _missing(self, count: int, line: int) -> Iterator[ColumnBlock]:
        for start in range(0, count, block.BLOCK_ROWS):
            notes = np.zeros((FILLED + 1, min(block.BLOCK_ROWS, count - start)), np.int32)
            notes[LINE] = np.arange(notes.shape[1])
            nothing = np.zeros((notes.shape[1], 1), np.int32)
            yield self._columns(TextRows(np.zeros(16, np.uint8), notes, nothing, nothing, line + start))

    def block_of(self, rows: TextRows) -> ColumnBlock:
        width = len(self.names)
        is_sound = rows.cells == width
        is_junk = rows.empty & (width > 1)
        if self.header and len(self.header) == width > 1:  # one that --columns replaces can be longer
            excess = rows.notes[FILLED] - len("".join(self.header).encode())  # a byte-order mark, and quotes after it
            alike = np.flatnonzero(is_sound & (excess >= 0) & (excess <= 5))
            is_junk[cutting.header_repeats(self.header, alike, rows.column)] = True
        rejects = []
        is_usual = 2 * int(np.count_nonzero(is_sound | is_junk)) < len(rows)
        for row in np.flatnonzero(~is_sound & ~is_junk).tolist():
            if rows.raw(row).strip(b" \t\x1a"):  # DOS ends a file with 1A
                rejects.append(self._reject(rows, row, is_usual))
                if (first := rows.cut_at(row)) is not None:  # the other part of its line lacks the rest of a cell
                    is_junk[first : first + 2] = True
        keep = is_sound & ~is_junk
        found = self._columns(rows if keep.all() else rows[keep])
        found.rejects, found.skipped = rejects, len(rows) - found.length - len(rejects)
        found.gaps = (rows.line(row) for row in np.flatnonzero(is_sound & rows.empty).tolist())
        return found

    def _columns(self, rows: TextRows) -> ColumnBlock:
        return ColumnBlock(
            dict(zip(self.names, rows.columns(), strict=True)), len(rows), line=rows.line, record=rows.text
        )

    def _reject(self, rows: TextRows, row: int, is_usual: bool) -> Reject:
        """`is_usual` says that most rows are rejects, which suggests that the header is wrong."""
        record = rows.text(row)
        remedy: str | None
        if (cells := int(rows.cells[row])) == BAD_QUOTE:
            reason, remedy = "a quoted cell must end with its closing quote", "--no-quotes"
        else:
            reason = f"the row has {wording.count(cells, 'cell')} and should have {len(self.names):,}"
            remedy = "--skip-rows or --columns if the header is wrong" if is_usual else None
            remedy = "--delimiter" if len(self.names) == 1 else remedy
            if is_usual and self.header and cells == len(self.names) + 1:
                remedy = f"{remedy}, or --row-names if each row starts with its name, as R writes it"
        if self.syntax.quotes and not self.syntax.escapes and '\\"' in record:
            remedy = "--backslash-escapes if a backslash escapes a quote, as in files from Spark"
        if (first := rows.cut_at(row)) is not None:
            record = "\r".join(map(rows.text, range(first, min(first + 2, len(rows)))))
            reason = f"{LONE_RETURN}, so {reason}"
            remedy = "quotes around the cell that holds the carriage return" if self.syntax.quotes else None
        return Reject(self.input.path, rows.line(row), reason, None, rows.cut_line(row) or record, record, remedy)


def pieces(input: Input, file: TextFile, spec: TableSource, scan: Scan) -> list[ColumnPiece]:
    found = dialect.sniff(file, spec, scan.notes)
    if found is None:
        return []
    given = spec.columns or found.header or [f"c{i}" for i in range(found.width)]
    found, cuts = _cut(input, file, found, spec, 1 + block.overhead(tuple(given)) / found.bytes_per_row, scan)
    columns = names.unique(_given_names(input, spec, found.width, found.header), input.path, scan.notes)
    _report(found.syntax, spec, scan.notes)
    return [
        DelimitedPiece(
            **vars(cut),
            nulls=spec.null,
            names=columns,
            exclude=names.patterns(spec.exclude, columns),
            lead_rows=found.lead if cut is cuts[0] else 0,
            header=found.header,
            is_last=cut is cuts[-1],
        )
        for cut in cuts
    ]


def _cut(
    input: Input, file: TextFile, found: Dialect, spec: TableSource, growth: float, scan: Scan
) -> tuple[Dialect, list[TextPiece]]:
    """Cuts the file again if its later rows show that its quotes do not work as its first rows suggested."""

    def cut(found: Dialect, see_rows: Callable[[TextRows], None] | None = None) -> tuple[Dialect, list[TextPiece]]:
        return found, cutting.cut(input, file, found.syntax, scan, growth, (found.lead_lines, found.lead), see_rows)

    if found.width == 1:
        return cut(found, functools.partial(_check_returns, file.path, scan.notes))
    if found.syntax.quotes and found.syntax.delimiter == "\t" and spec.quotes is None and not spec.backslash_escapes:
        result = cut(found, (quoting := QuoteCounter(found.width)).see)
        if quoting.are_plain and quoting.has_backslash and spec.backslash_escapes is None:
            escaped = replace(found, syntax=replace(found.syntax, escapes=True))
            result = cut(escaped, (quoting := QuoteCounter(found.width)).see)
        if not quoting.are_plain:
            scan.notes.extend(quoting.doubts(file.path))
            return result
        found = dialect.sniff(file, spec.model_copy(update={"quotes": False, "delimiter": "\t"}), []) or found
    return cut(found)


def _check_returns(path: str, notes: list[Note], rows: TextRows) -> None:
    """In a file with one column, both parts of a value that a carriage return has cut look like whole rows."""
    if len(rows) and rows.lone_returns.any() and not any(each.check == _RETURN_CHECK for each in doubts_in(notes)):
        line = rows.line(int(rows.lone_returns.argmax()))
        cause = f"{shown(path)}:{line}: {LONE_RETURN}, although other lines end in a line feed."
        notes.append(Doubt(_RETURN_CHECK, cause, "If it belongs to a value, remove it or put the cell in quotes."))


def _given_names(input: Input, spec: TableSource, width: int, header: tuple[str, ...] | None) -> list[str]:
    if not spec.columns:
        return list(header or (f"c{i}" for i in range(width)))
    given = list(spec.columns)
    if len(given) == width + 1 and input.split and spec.label in given:  # a test file without its label
        given.remove(spec.label)
    if len(given) != width:
        raise DataError(
            f"{shown(input.path)}: its rows have {wording.count(width, 'cell')}, and --columns has "
            f"{wording.count(len(given), 'name')}. Name every column. To drop some, use --exclude."
        )
    return given


def _report(syntax: Syntax, spec: TableSource, notes: list[Note]) -> None:
    if spec.delimiter is None and (syntax.delimiter != "," or syntax.trim):
        shown_as = f"{syntax.delimiter} " if syntax.trim and syntax.delimiter != " " else syntax.delimiter
        notes.append(f"Cells are separated by {'tabs' if shown_as == chr(9) else wording.quote(shown_as)}.")
    if spec.quotes is None and not syntax.quotes:
        notes.append("Quotes are read as plain characters, because they do not pair up. To change that, use --quotes.")
    if spec.backslash_escapes is None and syntax.escapes:
        notes.append("In quoted cells, a backslash escapes a quote. To change that, use --no-backslash-escapes.")
