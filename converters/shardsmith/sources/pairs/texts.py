"""Reads a collection of texts: a folder with a file for each id, or files with an id and a text in each line."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from shardsmith.discovery import files
from shardsmith.kernels import arrays
from shardsmith.kernels.jit import Bytes, Int32s, OutInt32Table, kernel
from shardsmith.kernels.machine import load8, widen
from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.encodings import Encodings
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.parsing import text, words
from shardsmith.parsing.numbers import is_blank_byte
from shardsmith.parsing.rows import LONE_RETURN, Syntax, TextRows, of_file, of_head
from shardsmith.parsing.tokenizer import MAX_ROW
from shardsmith.sources.pairs import quoted

LINE_ENDINGS = (".tsv", ".jsonl", ".ndjson", ".json", ".csv")

_ID_KEYS = ("_id", "id", "qid", "query_id", "docid", "doc_id", "pid")
_TEXT_KEYS = ("text", "contents", "query", "body", "passage")
_ID_START, _ID_SIZE, _TEXT_START, _TEXT_SIZE = range(4)
_BLOCK = 2 << 20
_TOP = 1 << 16

Part = tuple[Spans, Spans]  # ids and texts


@dataclass(frozen=True)
class TextCollection:
    """The files that hold the queries or the documents."""

    line_files: tuple[str, ...]
    text_files: tuple[str, ...]  # each is named by its id
    encoding: Encodings = field(hash=False)
    quotes: bool | None = None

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
                yield Spans.of_bytes(ids), Spans.of_bytes(texts)
                ids, texts, size = [], [], 0


def _whole(path: str, top: bytes, encoding: Encodings) -> bytes:
    """Returns the text of a file that begins with `top`."""
    if len(top) < _TOP and encoding is None and top.isascii() and text.is_plain(top):
        return top
    if len(data := text.TextFile.detect(path, encoding).whole(MAX_ROW)) > MAX_ROW:
        raise DataError(f"{shown(path)} is past the limit of {MAX_ROW >> 20} MiB for one text. Split it into several.")
    return data


def _from_lines(path: str, encoding: Encodings, quotes: bool | None, notes: list[Note]) -> Iterator[Part]:
    file = text.TextFile.detect(path, encoding)
    head = [line for line in file.head(1 << 18).splitlines()[:200] if line.strip()]
    if not head:
        return
    has_tabs = 2 * sum(bool(re.match(rb"[^\t]{1,200}\t", line)) for line in head) > len(head)
    if head[0].lstrip().startswith(b"["):
        raise DataError(f"{shown(path)} is not a list of texts. Each line needs an id and a text, or an object.")
    if len(head) > 1 and not any(re.search(rb"\S[\s,;]+[^\s,;]|[{]", line) for line in head):
        cause = f"{shown(path)} begins with lines that have an id and no text, so those texts would be empty."
        notes.append(Doubt("empty-texts", cause, "Give the file that has the texts."))
    is_json = head[0].lstrip().startswith(b"{") or text.ending(path) in (".jsonl", ".ndjson")
    # Between tabs, quotes are plain characters unless even the ids have them, or the file cannot be read so.
    are_ids_quoted = quotes is not False and all(line.startswith(b'"') for line in head)
    is_csv = not is_json and (are_ids_quoted if has_tabs else text.ending(path) == ".csv")
    may_be_quoted = quotes is not False and not is_json and not (is_csv and has_tabs) and b"\t" in head[0]
    if may_be_quoted and quotes and not is_csv:
        yield from _from_quoted(file, 1)
        return
    delimiter = "\t" if has_tabs else ";" if b";" in head[0].partition(b",")[0] else ","
    syntax, width, has_lengths = Syntax(delimiter, True) if is_csv else Syntax(), 1, None
    if is_csv:
        width = min(max(int(of_head(file.head(1 << 18).lstrip(), path, syntax, 0, 1).cells[0]), 2), 16)
    for rows in of_file(file, syntax, width, 1 << 15):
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
        if is_json:
            yield _from_json(path, rows)
        elif is_csv:
            yield _from_cells(path, rows, width)
        elif len(rows):
            ids, texts, rows = _cut(path, rows, has_tabs)
            counted, rest, is_right = _without_lengths(texts) if has_lengths is not False else (False, texts, None)
            if has_lengths is None and (has_lengths := counted):
                notes.append(f"{shown(path)}: the number after each id is read as the text's length, not a token.")
            if has_lengths and is_right is not None and not is_right.all():
                raise _bad_line(path, rows, int(is_right.argmin()), "the number after the id must be the token count")
            yield ids, rest if has_lengths else texts


def _bad_line(path: str, rows: TextRows, row: int, reason: str) -> DataError:
    line = rows.cut_line(row)
    reason, value = (f"{LONE_RETURN}, and {reason}", line) if line else (reason, rows.text(row))
    return DataError(f"{shown(path)}:{rows.line(row)}: {reason}, got {wording.quote(value)}. Fix the line.")


def _from_cells(path: str, rows: TextRows, width: int) -> Part:
    """The cells after the id, such as a title and a body, are joined by spaces."""
    if (is_wrong := rows.cells != width).any():
        raise _bad_line(
            path, rows, int(is_wrong.argmax()), f"a row must have {width} cells, of which the first is its id"
        )
    ids, *cells = rows.columns()
    joined = (b" ".join(filter(None, (cell.item(row) for cell in cells))) for row in range(len(rows)))
    return ids, cells[0] if width == 2 else Spans.of_bytes(list(joined))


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
            yield ids, texts


def _from_json(path: str, rows: TextRows) -> Part:
    ids, texts = [], []
    for row in range(len(rows)):
        if not (line := rows.raw(row).strip()):
            continue
        try:
            record = json.loads(line.decode(), parse_int=str, parse_float=str)
            name, body = (next(record[key] for key in keys if key in record) for keys in (_ID_KEYS, _TEXT_KEYS))
            ids.append(name.encode())
            texts.append(" ".join(filter(None, (record.get("title"), body))).encode("utf-8", "surrogatepass"))
        except (ValueError, StopIteration, RuntimeError, TypeError, AttributeError):
            raise _bad_line(path, rows, row, 'a line must be a JSON object with the strings "_id" and "text"') from None
    return Spans.of_bytes(ids), Spans.of_bytes(texts)


def _cut(path: str, rows: TextRows, has_tabs: bool) -> tuple[Spans, Spans, TextRows]:
    """Blank lines are dropped."""
    ids, texts = _first_word(rows.whole, has_tabs)
    is_blank = (ids.sizes == 0) & (texts.sizes == 0)
    if has_tabs and (is_wrong := ~is_blank & (texts.starts == ids.starts + ids.sizes)).any():
        raise _bad_line(
            path, rows, int(is_wrong.argmax()), "a line must have an id, a tab and a text without line ends"
        )
    return ids[~is_blank], texts[~is_blank], rows[~is_blank]


def _first_word(lines: Spans, by_tab: bool) -> Part:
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
