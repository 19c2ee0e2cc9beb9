"""Reads a collection of texts: a folder with a file for each id, or files with an id and a text in each line."""

import functools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardsmith.discovery import files
from shardsmith.discovery.chunks import PADDING
from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Scan
from shardsmith.kernels import arrays, spans
from shardsmith.kernels.jit import Bytes, Int32s, OutInt32Table, kernel
from shardsmith.kernels.machine import load8, widen
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.encodings import Encodings
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Doubt, Note, doubts_in
from shardsmith.options.paths import shown
from shardsmith.options.table_source import TableSource
from shardsmith.parsing import names, text, words
from shardsmith.parsing.numbers import is_blank_byte
from shardsmith.parsing.text_rows import LONE_RETURN, Syntax, TextRows, of_file
from shardsmith.parsing.tokenizer import MAX_ROW
from shardsmith.sources.pairs import quoted, tables
from shardsmith.tables import table_files
from shardsmith.tables.block import ColumnBlock

LINE_ENDINGS = (".tsv", ".jsonl", ".ndjson", ".json", ".csv", ".parquet", ".arrow", ".feather", ".xlsx", ".xls", ".ods")
TEXT_KEYS = ("text", "contents", "query", "body", "passage")
HEADER_ROWS = 5  # among which a header is looked for

_ID_KEYS = ("_id", "id", "qid", "query_id", "docid", "doc_id", "pid")
_ID_START, _ID_SIZE, _TEXT_START, _TEXT_SIZE = range(4)
_BLOCK = 2 << 20
_TOP = 1 << 16


class Part(NamedTuple):
    """Some texts of a collection, with their ids and places."""

    ids: Spans
    texts: Spans
    line: Callable[[int], int]  # of a text, or 0 for a whole file
    path: Callable[[int], str] | None = None  # of a text that is a whole file


@dataclass(frozen=True)
class TextCollection:
    """The files that hold the queries or the documents."""

    line_files: tuple[str, ...]
    text_files: tuple[str, ...]  # each is named by its id
    encoding: Encodings = field(hash=False)
    quotes: bool | None = None

    @property
    def paths(self) -> tuple[str, ...]:
        return *self.line_files, *self.text_files

    def parts(self, notes: list[Note]) -> Iterator[Part]:
        for path in self.line_files:
            yield from _from_lines(path, self.encoding, self.quotes, notes)
        ids: list[bytes] = []
        texts: list[bytes] = []
        size = 0
        tops = files.read_heads(self.text_files, _TOP)
        for number, (path, top) in enumerate(zip(self.text_files, tops, strict=True), 1):
            ids.append(os.fsencode(os.path.basename(path)).removesuffix(b".txt"))
            texts.append(_whole(path, top, self.encoding).rstrip(b"\r\n"))
            size += 100 + len(texts[-1])
            if size > _BLOCK or number == len(self.text_files):
                paths = self.text_files[number - len(ids) : number]
                yield Part(Spans.of_bytes(ids), Spans.of_bytes(texts), lambda _: 0, paths.__getitem__)
                ids, texts, size = [], [], 0


def _whole(path: str, top: bytes, encoding: Encodings) -> bytes:
    """Returns the text of a file that begins with `top`."""
    if len(top) < _TOP and encoding is None and top.isascii() and text.is_plain(top):
        return top
    if len(data := text.TextFile.detect(path, encoding).whole(MAX_ROW)) > MAX_ROW:
        raise DataError(f"{shown(path)} is past the limit of {MAX_ROW >> 20} MiB for one text. Split it into several.")
    return data


def _from_lines(path: str, encoding: Encodings, quotes: bool | None, notes: list[Note]) -> Iterator[Part]:
    if (file := tables.open_lines(path, encoding)) is None:
        yield from (_named_texts(path, found) for found in _blocks(tables.named_table(path, encoding), notes))
        return
    head = [line for line in file.head(1 << 18).splitlines()[:200] if line.strip()]
    if not head:
        return
    has_tabs = 2 * sum(bool(re.match(rb"[^\t]{1,200}\t", line)) for line in head) > len(head)
    if head[0].lstrip().startswith(b"["):
        raise DataError(f"{shown(path)} is not a list of texts. Each line needs an id and a text, or an object.")
    if len(head) > 1 and not any(re.search(rb"\S[\s,;]+[^\s,;]", line) for line in head):
        cause = f"{shown(path)} begins with lines that have an id and no text, so those texts would be empty."
        notes.append(Doubt("empty-texts", cause, "Give the file that has the texts."))
    # Between tabs, quotes are plain characters unless even the ids have them, or the file cannot be read so.
    are_ids_quoted = quotes is not False and all(line.startswith(b'"') for line in head)
    has_commas = text.ending(path) == ".csv" or all(re.match(rb"[^\s,;]+[,;](\S|$)", line) for line in head)
    if are_ids_quoted if has_tabs else has_commas:
        # The mark after the id is the delimiter, however regular other marks in the texts are.
        marks = Counter(mark[0].decode() for line in head if (mark := re.search(rb"[,;] ?", line)))
        delimiter = "\t" if has_tabs else max(marks, key=marks.__getitem__, default=",")
        spec = TableSource(paths=(path,), encoding=encoding, header=False, quotes=True, delimiter=delimiter)
        yield from _from_cells(spec, notes)
        return
    may_be_quoted, has_lengths = quotes is not False and b"\t" in head[0], None
    if may_be_quoted and quotes:
        yield from _from_quoted(file, 1)
        return
    for rows in of_file(file, Syntax(), 1, 1 << 15):
        rows = rows[~rows.empty]
        # Up to the first quote both readings agree, so a file without one is read only once.
        if may_be_quoted and quoted.opens_a_cell(rows):
            may_be_quoted, use = False, quoted.use_in(file)
            if use == "quoting":
                notes.append(f"{shown(path)} has texts that are quoted as in CSV. To keep the quotes, use --no-quotes.")
                yield from _from_quoted(file, rows.first_line)
                return
            if use == "unclear":
                cause = f"{shown(path)}: every text is in quotes, which would be kept as part of it."
                notes.append(Doubt("quoted-texts", cause, "Use --quotes to remove them, or --no-quotes to keep them."))
        if len(rows):
            ids, texts, rows = _cut(path, rows, has_tabs)
            counted, rest, is_right = _without_lengths(texts) if has_lengths is not False else (False, texts, None)
            if has_lengths is None and (has_lengths := counted):
                notes.append(f"{shown(path)}: the number after each id is read as the text's length, not a token.")
            if has_lengths and is_right is not None and not is_right.all():
                raise _bad_line(path, rows, int(is_right.argmin()), "the number after the id must be the token count")
            yield Part(ids, rest if has_lengths else texts, rows.line)


def _bad_line(path: str, rows: TextRows, row: int, reason: str) -> DataError:
    line = rows.cut_line(row)
    reason, value = (f"{LONE_RETURN}, and {reason}", line) if line else (reason, rows.text(row))
    return _line_error(path, rows.line(row), reason, value)


def _line_error(path: str, line: int, reason: str, value: str | None) -> DataError:
    return DataError(f"{shown(path)}:{line}: {reason}, got {wording.quote(value)}. Fix the line.")


def _blocks(spec: TableSource, notes: list[Note]) -> Iterator[ColumnBlock]:
    """Yields the rows of a table. Lines above the first row are titles, and any other line that is no row raises."""
    scan, has_rows = Scan(1 << 50, lambda _: None), spec.header is not False
    pieces = table_files.cut(Input.of(spec.paths[0], None), spec, scan, implied=spec.model_fields_set)
    notes += doubts_in(scan.notes)
    for found in (found for piece in pieces for found in piece.blocks(_BLOCK)):
        for bad in found.rejects:
            if has_rows or not found.length or bad.line > found.line(0):
                subject = "" if bad.column is None else f"column {wording.quote(bad.column)} "
                raise _line_error(bad.file, bad.line, subject + bad.reason, bad.value)
        if found.length:
            has_rows = True
            yield found


def first_named(wanted: Sequence[str], columns: Iterable[str]) -> str | None:
    by_key = {names.loose(name): name for name in columns}
    return next((by_key[key] for key in map(names.loose, wanted) if key in by_key), None)


def _named_texts(path: str, found: ColumnBlock) -> Part:
    """Takes the id, the title and the text by their names."""
    id_name, text_name = (first_named(keys, found.columns) or keys[0] for keys in (_ID_KEYS, TEXT_KEYS))
    title_name = first_named(["title"], found.columns) or "title"
    ids, titles, texts = (tables.cells(found, name, path) for name in (id_name, title_name, text_name))
    keys = [name for name in (id_name, text_name) if not isinstance(found.columns.get(name), Spans)]  # not of a sheet
    for row in np.flatnonzero((ids.sizes == 0) | (texts.sizes == 0)).tolist():
        if not all(name in found.record(row) for name in keys):  # in JSON, a line may lack a key
            raise _line_error(path, found.line(row), 'a record must have an "_id" and a "text"', found.record(row))
    return Part(ids, _joined(titles, texts), found.line)


def _from_cells(spec: TableSource, notes: list[Note]) -> Iterator[Part]:
    """The id is in the first column, unless a header names another. The other cells are joined by spaces."""
    places = None
    for found in _blocks(spec, notes):
        columns = [tables.cells(found, name, spec.paths[0]) for name in found.columns]
        if len(columns) < 2:
            raise _line_error(spec.paths[0], found.line(0), "a row must have an id and a text", found.record(0))
        places = places or _id_and_text_columns(columns)
        texts = functools.reduce(_joined, (columns[place] for place in places[1:]))
        yield Part(columns[places[0]], texts, found.line)


def _id_and_text_columns(columns: list[Spans]) -> list[int]:
    """Looks for a header in the first rows. Its row stays in the table, as a text that no relation names."""
    for row in range(min(len(columns[0]), HEADER_ROWS)):
        header = [column.item(row).decode("utf-8", "replace") for column in columns]
        if (id_name := first_named(_ID_KEYS, header)) and first_named(TEXT_KEYS, header):
            first = 0 if first_named(_ID_KEYS, header[:1]) else header.index(id_name)
            is_unnamed = not header[0] or names.ROW_NUMBERS.fullmatch(header[0])  # as pandas writes its index
            return [first, *(place for place in range(1 if is_unnamed else 0, len(columns)) if place != first)]
    return list(range(len(columns)))


def _joined(left: Spans, right: Spans) -> Spans:
    """Joins two texts in each row, with a space if neither is empty."""
    if not left.sizes.any():
        return right
    before = left.sizes + ((left.sizes > 0) & (right.sizes > 0))
    bounds = arrays.bounds_of(before + right.sizes)
    data, starts = np.full(bounds[-1] + PADDING, ord(" "), np.uint8), bounds[:-1].astype(np.int64)
    spans.scatter(left, data, starts)
    spans.scatter(right, data, starts + before)
    return Spans(data, bounds[:-1], np.diff(bounds), bounds)


def _from_quoted(file: text.TextFile, first_line: int) -> Iterator[Part]:
    """Further cells stay in the text with their tabs, as they do without quoting."""
    for rows in quoted.rows_of(file, first_line):
        if (is_wrong := (rows.cells < 2) | (rows.cells > quoted.MAX_CELLS)).any():
            reason = f"a row must have an id and up to {quoted.MAX_CELLS - 1} cells of text, whose quotes pair up"
            raise _bad_line(file.path, rows, int(is_wrong.argmax()), reason)
        ids, texts = (Spans(rows.data, rows.starts[:, i].copy(), rows.sizes[:, i].copy()) for i in range(2))
        if (rows.cells > 2).any():
            texts = Spans.of_bytes([b"\t".join(rows.values(row)[1:]).rstrip(b"\t") for row in range(len(rows))])
        if len(rows):
            yield Part(ids, texts, rows.line)


def _cut(path: str, rows: TextRows, has_tabs: bool) -> tuple[Spans, Spans, TextRows]:
    """Blank lines are dropped."""
    ids, texts = _first_word(rows.whole, has_tabs)
    is_blank = (ids.sizes == 0) & (texts.sizes == 0)
    if has_tabs and (is_wrong := ~is_blank & (texts.starts == ids.starts + ids.sizes)).any():
        raise _bad_line(
            path, rows, int(is_wrong.argmax()), "a line must have an id, a tab and a text without line ends"
        )
    return ids[~is_blank], texts[~is_blank], rows[~is_blank]


def _first_word(lines: Spans, by_tab: bool) -> tuple[Spans, Spans]:
    found = np.empty((4, len(lines)), np.int32)
    _split_once(lines.data, lines.starts.copy(), lines.sizes, by_tab, found)
    return Spans(lines.data, *found[:2]), Spans(lines.data, *found[2:])


def _without_lengths(texts: Spans) -> tuple[bool, Spans, arrays.Mask]:
    """Returns whether most texts begin with the count of their other words, those words, and which texts do."""
    first, rest = _first_word(texts, False)
    counts = arrays.from_ints(np.diff(arrays.offsets(words.split(rest, words.SPACED)))).cast(pa.string())
    import pyarrow.compute as pc

    is_right = arrays.values(pc.equal(first.to_arrow(pa.binary()), counts.view(pa.binary())), np.bool_)
    return bool(len(is_right) and is_right.mean() >= 0.75), rest, is_right


@kernel
def _split_once(data: Bytes, starts: Int32s, sizes: Int32s, by_tab: bool, out: OutInt32Table) -> None:
    for row in range(len(starts)):
        at, end = widen(starts[row]), widen(starts[row]) + sizes[row]
        while at < end and load8(data, at) == 32:
            at += 1
        cut = at
        while cut < end and not (load8(data, cut) == 9 if by_tab else is_blank_byte(load8(data, cut))):
            cut += 1
        rest = min(cut + 1, end)
        while end > rest and load8(data, end - 1) == 9:
            end -= 1
        while cut > at and rest > cut and load8(data, cut - 1) == 32:
            cut -= 1
        out[_ID_START, row], out[_ID_SIZE, row] = at, cut - at
        out[_TEXT_START, row], out[_TEXT_SIZE, row] = rest, end - rest
