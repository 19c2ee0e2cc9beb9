"""Classifies the first rows of a delimited file: which are titles, and whether the next one is a header."""

import codecs
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.columns import Spelling
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.options.table_source import TableSource
from shardsmith.parsing import cells, codes, names

Row = list[bytes]

_MOST_TITLES = 5
_MANY_ROWS = 20
_PLAIN_NUMBER = re.compile(rb"-?\d+(\.\d+)?|")
_DIGITS = re.compile(rb"\d+")
# Lookup tables by the kind of a cell. `np.isin` on each file would dominate the detection of many tiny files.
_IS_WORD = np.isin(np.arange(256), [codes.WORD, codes.YES_NO])
_IS_VALUE = ~_IS_WORD & ~np.isin(np.arange(256), [codes.EMPTY, codes.MARKER])
_COUNTER = re.compile(rb"(?i).*id|i|n|no\.?|nr|num|number|idx|index|row|rank|#|")  # names of a column that counts rows
# A sentence, an address or a file name, none of which is likely to name a column.
_PROSE = re.compile(r"(\S+\s+){4}\S|\s\S+[.!?]$|@\w+\.|://|\.(jpe?g|png|wav|mp[34]|txt)$")


def kinds(rows: list[Row]) -> NDArray[np.uint8]:
    """Returns the kind of each cell as [row, cell]. The rows must have the same width."""
    spans = Spans.of_bytes([cell for row in rows for cell in row])
    return (cells.classify(spans, Spelling()).codes & np.uint8(codes.KIND)).reshape(len(rows), -1)


def has_words(rows: list[Row]) -> bool:
    return bool(_IS_WORD[kinds(rows)].any())


def are_words(row: Row) -> bool:
    return bool(_IS_WORD[kinds([row])].all())


def count_titles(rows: list[Row], numbers: list[int], width: int, spec: TableSource) -> int:
    """Returns how many rows at the top are clearly titles. A doubtful row is kept, and becomes a reject.

    `numbers` has the position of each row in the file, counting blank rows too.
    """
    filled = [[cell for cell in row if cell.strip()] for row in rows]
    first = next((i for i, row in enumerate(rows) if len(row) == width and (width == 1 or filled[i] != row[:1])), 0)
    titles = filled[:first]
    if not titles or not all(titles) or not _IS_WORD[kinds([row[:1] for row in titles])].all():
        return 0
    if all(row[0].startswith(b"#") and len(row) != width for row in rows[:first]):
        return first
    has_gap = numbers[first] > first
    is_prose = all(len(title) == 1 and b" " in title[0].strip() for title in titles)
    if first > _MOST_TITLES or not (has_gap or all(len(title) == 1 for title in titles) or _is_sentence(titles)):
        return 0
    verdict = "values" if spec.header is False or spec.columns else _first_row(rows[first:], width)
    if verdict == "values":
        return first if width > 2 and is_prose and all(len(row) == 1 for row in rows[:first]) else 0
    is_regular = width > 2 and all(len(row) == width for row in rows[first:])
    return first if verdict == "names" or has_gap or (is_prose and is_regular) else 0


def _is_sentence(titles: list[Row]) -> bool:
    """Whether the delimiters in these rows are punctuation, as in `Sales, by region`."""
    return all(cell.startswith(b" ") for title in titles for cell in title[1:])


def _first_row(rows: list[Row], width: int) -> Literal["names", "values"] | None:
    """Judges the first row by its cells in the columns of numbers, dates or booleans. Returns None if unsure."""
    found = kinds([rows[0] + [b""] * (width - len(rows[0])), *(row for row in rows[1:] if len(row) == width)])
    is_word, is_value = _IS_WORD[found], _IS_VALUE[found]
    has_values = is_value[1:].sum(axis=0) > 9 * is_word[1:].sum(axis=0)
    words, values = (has_values & is_word[0]).sum(), (is_value[0] & (has_values | (len(found) == 1))).sum()
    if words > values:
        return "names"
    if values:
        return "names" if _is_numbered(rows[0], has_word=words > 0) else "values"
    return "values" if (has_values & (found[0] == codes.MARKER)).any() else None


def _is_numbered(row: Row, *, has_word: bool) -> bool:
    """Whether a row is pandas' header for an unnamed frame, or that of a pivot table."""
    counted = [str(i).encode() for i in range(len(row))]
    if len(row) > 2 and row in (counted, [b"", *counted[:-1]]):
        return True
    numbers = [cell.strip() for cell in row if re.match(rb"\s*[-+.0-9]", cell)]
    if not 1 < len(numbers) < len(row):
        return False
    if has_word:
        return all((len(a), a) < (len(b), b) for a, b in itertools.pairwise(numbers))
    are_years = all(re.fullmatch(rb"(19|20)[0-9]{2}", number) for number in numbers)
    return are_years and all(int(b) - int(a) == 1 for a, b in itertools.pairwise(numbers))


def has_row_names(rows: list[Row], lines: list[bytes], spec: TableSource) -> bool:
    """Whether the header lacks a cell because the rows start with names. `lines` are the rows as they are written.

    Any other name could be the missing one, so the file must look as R writes it: the names differ from each other,
    and they are quoted as the header is, or count from 1.
    """
    header, body = rows[0], [row for row in rows[1:] if len(row) == len(rows[0]) + 1]
    if spec.row_names is False or spec.header is False or not header or 2 * len(body) < len(rows):
        return False
    if spec.row_names:
        return True
    firsts = [row[0] for row in body]
    if spec.columns or len(set(firsts)) < len(firsts) or not any(row[-1].strip() for row in body):
        return False
    if all(line.startswith(b'"') for line in lines):
        return True
    is_counted = firsts == [b"%d" % number for number in range(1, len(firsts) + 1)]
    return is_counted and len(firsts) > 2 and not _COUNTER.fullmatch(header[0].strip())


def has_header(rows: list[Row], width: int, spec: TableSource, path: str, notes: list[Note]) -> bool:
    """Whether the first of `rows`, which begin below the titles, is a header. Raises if that is too doubtful."""
    if not rows[0] and spec.header is not False and not spec.columns:
        raise DataError(
            f"{shown(path)}: a quote in the header does not close properly. Fix it, or use --delimiter or --no-quotes."
        )
    if spec.header is not None:
        return spec.header
    texts = _texts(rows[0])
    verdict = _first_row(rows, width) if 0 < len(texts) <= width else None
    if spec.columns:
        if list(map(names.loose, texts)) == list(map(names.loose, spec.columns)):
            return True
        # Numbers can be names, but with --columns nothing is lost by keeping them.
        if verdict == "names" and len(texts) == width and has_words(rows[:1]):
            notes.append(
                f"Took {wording.listing(texts, 3)} as a header that --columns replaces. "
                "To keep that row as a record, use --no-header."
            )
            return True
        return False
    if verdict == "values":
        raise DataError(
            f"{shown(path)}: the first row looks like data, not like names: {wording.listing(texts, 4)}. "
            "Use --no-header or --columns NAMES to keep it as a record, or --header to take it as the names."
        )
    if _is_second_header(body := [row for row in rows[1:] if len(row) == width]):
        raise DataError(
            f"{shown(path)}: the next row looks like units or a second header: {wording.listing(_texts(body[0]), 4)}. "
            "Start below it with --skip-rows and --columns, or use --header to keep it as a record."
        )
    if verdict is None:
        _check_text_header(rows[0], body, path, notes)
    return True


def _check_text_header(first: Row, body: list[Row], path: str, notes: list[Note]) -> None:
    """Stops where the first row of a table without numbers resembles the rows below it."""
    # Files that were joined end to end repeat their header, perhaps after a byte-order mark.
    body = [row for row in body if [row[0].removeprefix(codecs.BOM_UTF8).strip(b'"'), *row[1:]] != first]
    shown_row, is_doubtful, has_name = wording.listing(_texts(first), 4), False, False
    for cell, text, column in zip(first, _texts(first), zip(*body, strict=True), strict=False):
        repeats = column.count(cell) if text else 0
        if repeats > 1 and 2 * len(set(column)) <= len(column) <= 20 * repeats:
            raise DataError(
                f"{shown(path)}: the first row looks like data, since {wording.quote(text)} recurs in its column: "
                f"{shown_row}. Use --no-header or --columns NAMES to keep it as a record, or --header to take it as "
                "the names."
            )
        is_doubtful = is_doubtful or _resembles(cell, column)
        has_name = has_name or (bool(text) and not repeats and _MANY_ROWS <= len(column) >= 10 * len(set(column)))
    if is_doubtful and not has_name:  # above a few classes, a value that never comes again is their name
        cause = f"{shown(path)}: the first row is read as the header, but it resembles data: {shown_row}."
        fix = "Use --no-header or --columns NAMES to keep it as a record, or --header to confirm it."
        notes.append(Doubt("header-row", cause, fix))


def _resembles(cell: bytes, column: Sequence[bytes]) -> bool:
    """Whether a cell is like those below. A long list of words may hold its own name, and a name may be a question."""

    def most_are(test: Callable[[bytes], object]) -> bool:
        return 2 * sum(map(bool, map(test, column))) > len(column)

    if cell.strip() and cell in column and (len(column) < _MANY_ROWS or 2 * len(set(column)) <= len(column)):
        return True
    pattern = _DIGITS.sub(b"0", cell)  # such as u17 above u4 and u230
    if b"0" in pattern and most_are(lambda each: _DIGITS.sub(b"0", each) == pattern):
        return True
    if cell.rstrip().endswith((b"?", b":")):
        return most_are(lambda each: each.rstrip()[-1:] == cell.rstrip()[-1:])
    return _is_prose(cell) and most_are(lambda each: _is_prose(each) or b" " in each.strip())


def _is_prose(cell: bytes) -> bool:
    return bool(_PROSE.search(cell[:200].decode("utf-8", "replace").strip()))


def _texts(row: Row) -> list[str]:
    return [cell.decode("utf-8", "replace").strip() for cell in row]


def _is_second_header(body: list[Row]) -> bool:
    """Finds a row of units in a short table, where it would make every column text. In a long one it is a reject."""
    if not 4 <= len(body) < 100 or sum(not _PLAIN_NUMBER.fullmatch(cell) for cell in body[0]) < 2:
        return False
    found = kinds(body)
    above_values = _IS_WORD[found[0, _IS_VALUE[found[1:]].all(axis=0)]]
    return bool(above_values.sum() >= max(2, len(above_values) / 2))
