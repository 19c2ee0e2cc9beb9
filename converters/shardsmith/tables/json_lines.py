"""JSON Lines: one object a line, with nested objects' fields named `parent.field`.

Arrow parses a block where it can do so without loss. It fails a whole block for one bad line or mixed column,
and turns integers past 64 bits into doubles, so such blocks go line by line through Python's parser.
"""

import contextlib
import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Scan
from shardsmith.kernels import arrays
from shardsmith.messages import wording
from shardsmith.options.columns import clean
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Note
from shardsmith.options.paths import shown
from shardsmith.options.table_source import TableSource
from shardsmith.parsing import json_documents, json_keys, json_values, names, typed
from shardsmith.parsing.json_values import BadLine
from shardsmith.parsing.rejects import Reject
from shardsmith.parsing.rows import LONE_RETURN, Syntax, TextRows, of_file
from shardsmith.parsing.text import TextFile
from shardsmith.parsing.typed import RawColumn
from shardsmith.tables import block, cutting
from shardsmith.tables.block import ColumnBlock, ColumnPiece
from shardsmith.tables.cutting import TextPiece

LINES = Syntax(trim=True)

_GROWTH = 1.7
_MAX_ARROW_LINE = 1 << 20  # some versions of Arrow refuse longer lines, and others take much memory for them
_MAX_CELLS = 1 << 23  # in a block, counting every key in every line
_SAMPLING = 8
_MAX_BRACKETS = 1000  # in a line that Arrow gets: its parser recurses, and has no limit of its own


@dataclass(frozen=True, kw_only=True)
class JsonObjectsPiece(ColumnPiece):
    """Records that are JSON objects. A subclass supplies them as one line each."""

    def rows(self, width: int, most: int, size: int) -> Iterator[tuple[TextRows, int]]:
        raise NotImplementedError

    def blocks(self, size: int) -> Iterator[ColumnBlock]:
        for rows, input_bytes in self.rows(1, block.BLOCK_ROWS, min(size, 2 << 20)):
            keys = _distinct_keys(rows)
            step = len(rows) if keys > names.MAX_COLUMNS else _MAX_CELLS // max(keys, 1)
            for start in range(0, len(rows), step):
                found = self._block(rows[start : start + step], is_wide=keys > names.MAX_COLUMNS)
                found.input_bytes = 0 if start else input_bytes
                yield found

    def _block(self, all_rows: TextRows, *, is_wide: bool) -> ColumnBlock:
        """Of more keys than can be columns, most must be excluded, and only Python's parser can pass those over."""
        rows, rejects = all_rows[~all_rows.empty], list[Reject]()
        if is_wide or (columns := self._by_arrow(rows)) is None:
            columns, rows = self._by_python(rows, rejects)
        skipped = len(all_rows) - len(rows) - len(rejects)
        return ColumnBlock(columns, len(rows), line=rows.line, record=rows.text, rejects=rejects, skipped=skipped)

    def _by_arrow(self, rows: TextRows) -> dict[str, RawColumn] | None:
        lines = rows.column(0)
        if not len(rows) or (lines.data[lines.starts] != ord("{")).any() or lines.sizes.max() > _MAX_ARROW_LINE:
            return None
        for row in np.flatnonzero(lines.sizes > 2 * _MAX_BRACKETS).tolist():
            if (line := lines.item(row)).count(b"[") + line.count(b"{") > _MAX_BRACKETS:
                return None
        try:
            table = _parse(pa.py_buffer(lines.data[lines.starts[0] : lines.starts[-1] + lines.sizes[-1]]))
        except (pa.ArrowException, UnicodeError):
            return None
        leaves = typed.flatten(table, self.exclude)
        columns = {clean(name): array for name, array in leaves}
        if table.num_rows != len(rows) or len(columns) < len(leaves) or "" in columns:
            return None
        kept = [array for name, array in columns.items() if not names.is_excluded(name, self.exclude)]
        return columns if all(map(_is_faithful, kept)) else None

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
            except BadLine as bad:
                reject(row, bad)
        for key in keys:
            shapes = {
                row: json_values.is_list(record[key]) for row, record in records.items() if record.get(key) is not None
            }
            usual = 2 * sum(shapes.values()) >= len(shapes)
            for row in (row for row, is_list in shapes.items() if is_list != usual):
                reject(row, BadLine("expects a list" if usual else "expects a single value", key))
        columns = {key: json_values.column([record.get(key) for record in records.values()]) for key in keys}
        return columns, rows[np.isin(np.arange(len(rows)), list(records))]


@dataclass(frozen=True, kw_only=True)
class JsonPiece(TextPiece, JsonObjectsPiece):
    """Lines of a JSON Lines file."""


def _distinct_keys(rows: TextRows) -> int:
    """Returns an estimate, for which a sample is enough where that shows few keys."""
    lines = rows.whole
    start, end = int(lines.starts[0]), int(lines.starts[-1] + lines.sizes[-1])
    most = _SAMPLING * json_keys.distinct(rows.data, start, end, _SAMPLING)
    are_few = most <= min(names.MAX_COLUMNS, _MAX_CELLS // len(rows))
    return most if are_few else json_keys.distinct(rows.data, start, end)


def _parse(data: pa.Buffer) -> pa.Table:
    import pyarrow.json as pj

    reading = pj.ReadOptions(use_threads=False, block_size=len(data) + 1)
    table = pj.read_json(pa.BufferReader(data), reading)
    # Arrow takes a string that looks like a date for one, and cannot be told not to.
    schema = pa.schema(_as_written(pa.struct(table.schema)))
    if schema != table.schema:
        table = pj.read_json(pa.BufferReader(data), reading, pj.ParseOptions(explicit_schema=schema))
    table.validate(full=True)
    return table


def _as_written(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _as_written(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_as_written(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _is_faithful(array: pa.Array) -> bool:
    if typed.target(array.type) is None:
        return False
    items = array.flatten() if pa.types.is_list(array.type) else array
    if not pa.types.is_floating(items.type):
        return True
    return not (np.abs(arrays.values(items, np.float64)[arrays.present(items)]) >= 2.0**53).any()


def pieces(input: Input, file: TextFile, spec: TableSource, scan: Scan) -> list[ColumnPiece]:
    head = file.head(1 << 16)
    if not head.strip() and len(head) < 1 << 16:
        return []
    json_documents.check_lines(head, input.path)
    check_head(head, input.path, spec, scan.notes)
    cuts = cutting.cut(input, file, LINES, scan, _GROWTH)
    file = cuts[0].file
    if spec.format is None and _is_one_line(file, head):
        json_documents.check_only_line(file, scan.notes)
    return block.marking_last([JsonPiece(**vars(cut), nulls=spec.null, exclude=spec.exclude) for cut in cuts])


def _is_one_line(file: TextFile, head: bytes) -> bool:
    if len(head.strip().splitlines()) > 1:
        return False
    filled = (int(np.count_nonzero(~rows.empty)) for rows in of_file(file, LINES, 0, 64))
    return all(count <= 1 for count in itertools.accumulate(filled))


def check_head(head: bytes, path: str, spec: TableSource, notes: list[Note]) -> None:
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
