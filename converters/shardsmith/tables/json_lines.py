"""JSON Lines: one object a line, with nested objects' fields named `parent.field`.

A kernel parses a block where it can do so without loss. A block with a bad line, a column of mixed types or a number
that does not fit 64 bits goes line by line through Python's parser, which also words the rejects.
"""

import contextlib
import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Scan
from shardsmith.messages import wording
from shardsmith.options.columns import clean
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Note
from shardsmith.options.paths import shown
from shardsmith.options.table_source import TableSource
from shardsmith.parsing import json_documents, json_values, names
from shardsmith.parsing.json_columns import ScannedLines
from shardsmith.parsing.json_values import BadLine
from shardsmith.parsing.rejects import Reject
from shardsmith.parsing.text import TOP_BYTES, TextFile
from shardsmith.parsing.text_rows import LONE_RETURN, Syntax, TextRows, of_file
from shardsmith.parsing.typed import RawColumn
from shardsmith.tables import block, cutting
from shardsmith.tables.block import ColumnBlock, ColumnPiece
from shardsmith.tables.cutting import TextPiece

_LINES = Syntax(trim=True)

_GROWTH = 1.7
_MAX_CELLS = 1 << 23  # in a block, counting every key in every line


class _TooSparse(Exception):
    """Some lines have too many different keys to be one block, in which each key takes memory in every row."""


def _check_cells(keys: int, rows: int) -> None:
    if keys * rows > _MAX_CELLS:
        raise _TooSparse


@dataclass(frozen=True, kw_only=True)
class JsonPiece(TextPiece, ColumnPiece):
    """Lines that each hold one JSON object."""

    def blocks(self, size: int) -> Iterator[ColumnBlock]:
        for rows, input_bytes in self.rows(1, block.BLOCK_ROWS, min(size, 4 << 20)):
            for found in self._blocks_of(rows):
                found.input_bytes, input_bytes = input_bytes, 0
                yield found

    def _blocks_of(self, all_rows: TextRows) -> Iterator[ColumnBlock]:
        rows, rejects = all_rows[~all_rows.empty] if all_rows.empty.any() else all_rows, list[Reject]()
        scanned = ScannedLines.of(rows.column(0))
        columns: dict[str, RawColumn] | None = None
        try:
            if scanned:
                _check_cells(len(scanned.keys), len(rows))
                columns = scanned.columns(self.exclude)
            if columns is None:
                columns, rows = self._by_python(rows, rejects)
        except _TooSparse:
            yield from self._blocks_of(all_rows[: len(all_rows) // 2])
            yield from self._blocks_of(all_rows[len(all_rows) // 2 :])
            return
        skipped = len(all_rows) - len(rows) - len(rejects)
        yield ColumnBlock(columns, len(rows), line=rows.line, record=rows.text, rejects=rejects, skipped=skipped)

    def _by_python(self, rows: TextRows, rejects: list[Reject]) -> tuple[dict[str, RawColumn], TextRows]:
        def reject(row: int, bad: BadLine) -> None:
            record, line = rows.text(row), None if bad.column else rows.cut_line(row)
            reason, value = (f"{LONE_RETURN}, so {bad.reason}", line) if line else (bad.reason, record)
            rejects.append(Reject(self.input.path, rows.line(row), reason, bad.column, value, record, bad.remedy))
            records.pop(row, None)

        records: dict[int, dict[str, Any]] = {}
        keys: dict[str, Any] = {}  # in the order that they were met
        for row in range(len(rows)):
            try:
                if line := rows.raw(row).strip():
                    records[row] = json_values.fields(line, self.exclude)
                    keys |= records[row]
                    names.check_count(len(keys), self.input.path, may_be_more=True)
                    _check_cells(len(keys), len(rows))
            except BadLine as bad:
                reject(row, bad)
        for key in keys.keys() & {name[:at] for name in keys for at in range(len(name)) if name[at] == "."}:
            if all(record.get(key) is None for record in records.values()):  # null in place of an object
                del keys[key]
        for key in keys:
            shapes = {
                row: json_values.is_list(record[key]) for row, record in records.items() if record.get(key) is not None
            }
            usual = 2 * sum(shapes.values()) >= len(shapes)
            for row in (row for row, is_list in shapes.items() if is_list != usual):
                reject(row, BadLine("expects a list" if usual else "expects a single value", key))
        columns = {key: json_values.column([record.get(key) for record in records.values()]) for key in keys}
        return columns, rows[np.isin(np.arange(len(rows)), list(records))]


def pieces(input: Input, file: TextFile, spec: TableSource, scan: Scan) -> list[ColumnPiece]:
    head = file.top
    if not head.strip() and len(head) < TOP_BYTES:
        return []
    json_documents.check_lines(head, input.path)
    _check_head(head, input.path, spec, scan.notes)
    cuts = cutting.cut(input, file, _LINES, scan, _GROWTH)
    file = cuts[0].file
    if spec.format is None and _is_one_line(file, head):
        json_documents.check_only_line(file, scan.notes)
    return block.marking_last([JsonPiece(**vars(cut), nulls=spec.null, exclude=spec.exclude) for cut in cuts])


def _is_one_line(file: TextFile, head: bytes) -> bool:
    if len(head.strip().splitlines()) > 1:
        return False
    filled = (int(np.count_nonzero(~rows.empty)) for rows in of_file(file, _LINES, 0, 64))
    return all(count <= 1 for count in itertools.accumulate(filled))


def _check_head(head: bytes, path: str, spec: TableSource, notes: list[Note]) -> None:
    lines = head.strip().splitlines() or [b""]
    keys: list[str] = []
    for line in lines[:2000]:
        with contextlib.suppress(BadLine):  # it is rejected when its piece is read
            keys += json_values.fields(line, spec.exclude)
    if len(set(keys)) > 500 and 2 * len(set(keys)) > len(keys) and len(lines) > 100:
        raise DataError(
            f"{shown(path)}: nearly every line has keys of its own, such as {wording.quote(keys[-1])}, and each key "
            "would be a column. Store them as a list, or leave their object out with --exclude."
        )
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        renamed = {key for key in json.loads(lines[0]) if isinstance(key, str)}
        names.report(((key, clean(key)) for key in sorted(renamed)), notes)
