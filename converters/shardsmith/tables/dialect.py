"""Detects the delimiter, quoting and header from the start of a file. An option can override each of them."""

import functools
import itertools
import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from shardsmith.messages import wording
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.options.table_source import TableSource
from shardsmith.parsing import names
from shardsmith.parsing.text import TOP_BYTES, EncodingError, TextFile
from shardsmith.parsing.text_rows import Syntax, of_head
from shardsmith.parsing.tokenizer import MAX_ROW
from shardsmith.tables import top_rows

# If two delimiters fit equally well, the one that gives more cells wins. These are the weights of their cells.
_DELIMITERS = {"\t": 100.0, "::": 3.0, ";": 2.0, ",": 1.1, "|": 1.0}
_ROWS = 200
_PLAIN_ROWS = 20
_PLAIN_NAME = re.compile(rb'[A-Za-z_][^"\r]*')
_NUMBER = rb"-?[0-9]++(?:\.[0-9]++)?(?:e-[0-9]++)?"
_IS_NUMBER = re.compile(_NUMBER).fullmatch
_SYNTAX_OPTIONS = ("columns", "header", "delimiter", "quotes", "backslash_escapes", "row_names", "skip_rows")
_LINE = re.compile(rb"[^\r\n]*(?:\r\r\n|\r\n|\r|\n|\Z)")


@dataclass(frozen=True)
class Dialect:
    """How a delimited file is written, and where its records begin."""

    syntax: Syntax
    width: int  # cells in a row
    header: tuple[str, ...] | None
    lead: int  # rows before the first record: titles, blank lines and the header
    lead_lines: int  # lines before those, which are not even tokenized
    bytes_per_row: float


@dataclass(frozen=True)
class _DialectGuess:
    """The head of a file as one syntax reads it."""

    syntax: Syntax
    rows: list[list[bytes]]  # those with content; one with a bad quote has no cells
    numbers: list[int]  # of those rows among all
    first: int  # of the table proper, in `rows`
    width: int
    has_row_names: bool = False  # if so, the header has been given an empty first cell

    @property
    def share(self) -> float:
        """The part of the rows that have the table's width."""
        return sum(len(row) == self.width for row in self.rows) / len(self.rows)

    @property
    def score(self) -> tuple[float, float]:
        return (self.share if self.width > 1 else 0), self.width * _DELIMITERS.get(self.syntax.delimiter, 0)


def sniff(file: TextFile, spec: TableSource, notes: list[Note]) -> Dialect | None:
    """Returns None for a file without a row."""
    head, skipped = _head(file, spec)
    if plain := _plain_dialect(head, spec):
        return plain
    delimiter = spec.delimiter
    if separator := re.match(rb'"?sep=([^\r\n"\x80-\xff])"?[,;\t]*(\r\n|\r|\n)', head, re.IGNORECASE):  # Excel's
        head, skipped, delimiter = head[separator.end() :], skipped + 1, delimiter or separator[1].decode()
    if not head.strip():
        return None
    guess = _best_guess(head, file.path, spec, delimiter)
    if guess is None:
        return None
    if guess.has_row_names:
        notes.append(
            "The header has one cell fewer than the rows, so their first cell is read as a row name, as R writes it. "
            "To drop that column, use --exclude unnamed_0. If another name is missing, use --header and --columns."
        )
    has_header = guess.has_row_names or top_rows.has_header(
        guess.rows[guess.first :], guess.width, spec, file.path, notes
    )
    header = guess.rows[guess.first] + [b""] * (guess.width - len(guess.rows[guess.first]))
    for row in guess.rows[: guess.first][:5]:
        title = guess.syntax.delimiter.encode().join(row).decode("utf-8", "replace")
        notes.append(f"Skipped the title {wording.quote(title)}. To keep such lines, use --skip-rows 0.")
    # Without a header, the blank lines before the first record are left to be read like any others.
    lead = guess.numbers[guess.first] + 1 if has_header else guess.numbers[guess.first - 1] + 1 if guess.first else 0
    body = guess.rows[guess.first + has_header :] or guess.rows
    if guess.width == 1 and has_header:
        notes += _hidden_columns(header[0], [row[0] for row in body if row], file.path)
    size = sum(len(cell) + 1 for row in body for cell in row) / len(body)
    try:
        header_names = tuple(cell.decode() for cell in header) if has_header else None
    except UnicodeDecodeError as error:
        raise EncodingError(file.path, skipped + lead, file.encoding, error.object) from None
    return Dialect(guess.syntax, guess.width, header_names, lead, skipped, max(size, 1))


def _plain_dialect(head: bytes, spec: TableSource) -> Dialect | None:
    """Recognizes the usual table, with names above regular rows with a column of numbers, at a tenth of the cost."""
    if any(getattr(spec, name) is not None for name in _SYNTAX_OPTIONS):
        return None
    start = head.find(b"\n") + 1
    if b'\\"' in head or not (top := _plain_header(head[:start])):
        return None
    syntax, header = top
    cells = _LINE.match(head, start)[0].rstrip().split(syntax.delimiter.encode())[: len(header)]  # type: ignore[index]
    numbers = next((place for place, cell in enumerate(cells) if header[place] and _IS_NUMBER(cell)), None)
    body = None if numbers is None else _plain_rows(syntax.delimiter, len(header), numbers).match(head, start)
    lines = head.count(b"\n", start, body.end()) if body else 0
    if not body or (lines < _PLAIN_ROWS and body.end() < len(head)):
        return None
    return Dialect(syntax, len(header), header, 1, 0, (body.end() - start) / max(lines, 1))


@functools.lru_cache(64)
def _plain_header(line: bytes) -> tuple[Syntax, tuple[str, ...]] | None:
    """Returns the syntax and the names of a line that has only names. The first may be empty, as pandas writes it."""
    marks = [mark for mark in _DELIMITERS if mark.encode() in line]
    if len(marks) != 1 or marks == ["::"] or not line.isascii() or line.count(marks[0].encode()) >= names.MAX_COLUMNS:
        return None
    cells = line.removesuffix(b"\n").removesuffix(b"\r").split(marks[0].encode())
    cells = [cell[1:-1] if re.fullmatch(rb'"[^"]*"', cell) else cell for cell in cells]
    if not all(map(_PLAIN_NAME.fullmatch, cells[not cells[0] :])) or not top_rows.are_words(cells[not cells[0] :]):
        return None
    return Syntax(marks[0], quotes=True), tuple(cell.decode() for cell in cells)


@functools.lru_cache(64)
def _plain_rows(delimiter: str, width: int, numbers: int) -> re.Pattern[bytes]:
    """Returns a pattern for the first rows of a table without padding, which have numbers in one column."""
    mark = re.escape(delimiter.encode())
    cell = rb'(?:[^ "\r\n%s][^"\r\n%s]*+|"(?:[^"\r\n]++|"")*+"|)' % (mark, mark)
    row = rb"(?:%s%s){%d}%s(?:%s%s){%d}" % (cell, mark, numbers, _NUMBER, mark, cell, width - numbers - 1)
    return re.compile(rb"(?:%s(?:\r?\n|\Z)){1,%d}+" % (row, _PLAIN_ROWS))


def _hidden_columns(name: bytes, cells: list[bytes], path: str) -> list[Doubt]:
    """Doubts an only column whose name and cells all fall into the same number of parts. Two words are no sign."""
    for mark in (b",", b";", b"|", b"\t", None):
        parts = len(name.split(mark))
        if parts > (1 if mark else 2) and sum(len(cell.split(mark)) == parts for cell in cells) >= 0.9 * len(cells):
            cause = (
                f"{shown(path)} is read as only one column, {wording.quote(name.decode('utf-8', 'replace'))}, but its "
                f"rows seem to have {parts:,}."
            )
            return [Doubt("one-column", cause, "Give the --delimiter, or remove any quotes around whole lines.")]
    return []


def _after_lines(data: bytes, count: int) -> int:
    """Returns the offset of the line that follows the first `count`."""
    return max((line.end() for line in itertools.islice(_LINE.finditer(data), count)), default=0)


def _head(file: TextFile, spec: TableSource) -> tuple[bytes, int]:
    """Returns whole lines from the top of the file, after `skip_rows`, and the number of lines that it skipped."""
    size, skipped = TOP_BYTES, spec.skip_rows or 0
    while True:
        head = file.top if size == TOP_BYTES else file.head(size)
        is_all = len(head) < size
        head = head[_after_lines(head, skipped) :]
        lines = max(head.count(b"\n"), head.count(b"\r"))
        if is_all or lines >= (20 if size < 1 << 22 else 2) or size > MAX_ROW:
            return (head if is_all or not lines else head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1]), skipped
        size = min(8 * size, MAX_ROW + 1024)


def _best_guess(head: bytes, path: str, spec: TableSource, delimiter: str | None) -> _DialectGuess | None:
    quotes = spec.quotes is not False
    if delimiter:
        return _guess(head, path, Syntax(delimiter.strip(" ") or " ", quotes, trim=delimiter.endswith(" ")), spec)
    syntaxes = [Syntax(mark, quotes) for mark in _DELIMITERS if mark == "," or mark.encode() in head]
    if b' "' in head:  # a quote after padding opens a cell only where padding is trimmed
        syntaxes += [replace(syntax, trim=True) for syntax in syntaxes if f'{syntax.delimiter} "'.encode() in head]
    if b'"' in head and b"\t" in head and spec.quotes is None:
        syntaxes.append(Syntax("\t"))
    guesses = [guess for syntax in syntaxes if (guess := _guess(head, path, syntax, spec))]
    if not guesses:
        return None
    best = max(guesses, key=lambda guess: guess.score)
    if best.width == 1:
        spaced = _guess(head, path, Syntax(" ", quotes, trim=True), spec)
        if spaced and spaced.score[0] == 1 and spaced.rows[1:]:
            is_from_r = spaced.has_row_names or re.match(rb'"[^"]*" "', head)
            if is_from_r or not top_rows.has_words(spaced.rows[1:]):
                return spaced
        return _guess(head, path, Syntax("\t" if ".tsv" in path.lower() else ",", quotes), spec)
    if not best.syntax.trim and _is_padded(best, head):
        return _guess(head, path, replace(best.syntax, trim=True), spec)
    return best


def _is_padded(guess: _DialectGuess, head: bytes) -> bool:
    """Whether a space follows every delimiter, as in `39, State-gov, 77516`."""
    rows = [row for row in guess.rows[guess.first :] if len(row) == guess.width]
    later = [cell for row in (rows[1:] if len(rows) > 3 and guess.width > 2 else rows) for cell in row[1:] if cell]
    # Where a cell had to be quoted, its writer may have put the space inside the quotes or left it out.
    spaced, others = ([cell for cell in later if cell.startswith(b" ") == wanted] for wanted in (True, False))

    def is_quoted(cell: bytes) -> bool:
        return b'"' + cell.replace(b'"', b'""') + b'"' in head

    return not all(map(is_quoted, spaced[:50])) and all(map(is_quoted, others[:50]))


def _guess(head: bytes, path: str, syntax: Syntax, spec: TableSource) -> _DialectGuess | None:
    """Reads the head with a syntax. Backslashes are escapes only if more rows are well formed that way."""
    guess = _read(head, path, replace(syntax, escapes=syntax.quotes and bool(spec.backslash_escapes)), spec)
    if guess and syntax.quotes and spec.backslash_escapes is None and b'\\"' in head:
        escaped = _read(head, path, replace(syntax, escapes=True), spec)
        if escaped and escaped.share > guess.share:
            return escaped
    return guess


def _read(head: bytes, path: str, syntax: Syntax, spec: TableSource) -> _DialectGuess | None:
    widest = int(of_head(head, path, syntax, 0, _ROWS).cells.max())
    width = min(max(widest, 1), names.MAX_COLUMNS + 1)
    found = of_head(head, path, syntax, width, min(_ROWS, max(20, 4000 // width)))
    names.check_count(int(found.cells[0]), path)
    numbers = [row for row in np.flatnonzero(~found.empty).tolist() if found.raw(row).strip()]
    if not numbers:
        return None
    rows = [found.values(row) for row in numbers]
    usual = Counter(len(row) for row in rows if row).most_common(1)
    usual_width = usual[0][0] if usual else 1
    first = 0 if spec.skip_rows is not None else top_rows.count_titles(rows, numbers, usual_width, spec)
    width = len(rows[first]) or usual_width
    if top_rows.has_row_names(rows[first:], [found.raw(row) for row in numbers[first:]], spec):
        rows[first] = [b"", *rows[first]]
        return _DialectGuess(syntax, rows, numbers, first, len(rows[first]), has_row_names=True)
    if spec.header is False or spec.columns:
        width = usual_width
    elif usual_width == width + 1 and all(not row[-1].strip() for row in rows if len(row) == usual_width):
        width = usual_width  # every record ends in a delimiter, and the header does not
    return _DialectGuess(syntax, rows, numbers, first, width)
