"""The one way in for a file that holds a table: picks its format, and cuts it into pieces that yield blocks."""

import contextlib
import functools
import re
from collections.abc import Collection, Iterator, Sequence

from shardsmith.discovery import mixed_folders
from shardsmith.discovery.files import Input, InputFinder
from shardsmith.discovery.pieces import Scan
from shardsmith.options.errors import Error
from shardsmith.options.table_source import TableSource
from shardsmith.parsing import json_documents, known_formats, text
from shardsmith.parsing.text_rows import Syntax
from shardsmith.tables import arrow_ipc, block, delimited, json_arrays, json_lines, parquet, workbooks
from shardsmith.tables.block import ColumnPiece

PIECE_CLASSES = (
    *(delimited.DelimitedPiece, json_lines.JsonPiece, parquet.ParquetPiece, arrow_ipc.ArrowPiece, workbooks.SheetPiece),
    *(text.TextFile, json_arrays.JsonArrayFile, workbooks.SheetFile, Syntax),
)

_DELIMITED, _PARQUET, _JSON_LINES = (".csv", ".tsv", ".tab", ".psv"), (".parquet", ".pq"), (".jsonl", ".ndjson")
_ARROW, _WORKBOOKS = (".arrow", ".arrows", ".feather", ".ipc"), (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_FOR_TEXT = ("delimiter", "quotes", "backslash_escapes", "row_names")
_FOR_ROWS = ("columns", "header", "skip_rows")
_JSON_OBJECTS = re.compile(rb"(\xef\xbb\xbf)?\s*\[\s*\{")
_HUGGING_FACE_CACHE = re.compile(r"/cache-[0-9a-f]{16}[^/]*$")  # the results of `map`, beside the data that it read


def inputs(
    finder: InputFinder, spec: TableSource, side_files: Collection[str] = (), *, has_old_rules: bool
) -> Iterator[Input]:
    """Yields the files of a table, apart from the real paths in `side_files`.

    A dataset with `has_old_rules` takes only CSV, JSON Lines and Parquet from a folder, so that it gains no file that
    its earlier runs skipped.
    """
    formats = [is_table] if has_old_rules else [is_table, _is_arrow, _is_workbook, _is_json_array]
    return mixed_folders.inputs(finder, spec, formats, functools.partial(_column_names, spec), side_files)


def is_table(path: str) -> bool:
    """Whether a file in a folder is taken for a table whatever else the folder holds."""
    return text.ending(path) in _DELIMITED + _PARQUET + _JSON_LINES


def _is_arrow(path: str) -> bool:
    return text.ending(path) in _ARROW and not _HUGGING_FACE_CACHE.search(path)


def _is_workbook(path: str) -> bool:
    return text.ending(path) in _WORKBOOKS


def _is_json_array(path: str) -> bool:
    """Other `.json` files in a folder are nearly always settings or metadata."""
    with contextlib.suppress(Error, OSError):  # a file that is skipped may be unreadable
        return text.ending(path) == ".json" and bool(_JSON_OBJECTS.match(known_formats.examine(path).head))
    return False


def _column_names(spec: TableSource, path: str) -> Collection[str]:
    scan = Scan(1 << 30, lambda _: None, text_limit=1 << 20)
    for piece in cut(Input.of(path, None), spec, scan):
        return piece.names or next(piece.blocks(block.SAMPLE_BYTES)).columns.keys()
    return ()


def cut(input: Input, spec: TableSource, scan: Scan, *, implied: Collection[str] = ()) -> list[ColumnPiece]:
    """Returns the pieces of one file. `implied` names the options that the caller has set, and not the user."""
    pieces, used = _pieces(input, spec, scan)
    given = (name for name in (*_FOR_ROWS, *_FOR_TEXT, "sheet") if getattr(spec, name) is not None)
    if unused := [f"--{name.replace('_', '-')}" for name in given if name not in (*used, *implied)]:
        scan.notes.append(f"Ignored {', '.join(unused)} for files in a format that has no such options.")
    input.check_unchanged()
    return list(pieces)


def _pieces(input: Input, spec: TableSource, scan: Scan) -> tuple[Sequence[ColumnPiece], Sequence[str]]:
    """Returns the pieces, and the options that their format has. A signature counts more than `--format` or a name."""
    contents, ending = known_formats.examine(input.path), text.ending(input.path)
    if contents.holds(known_formats.WORKBOOK):
        return workbooks.pieces(input, spec, scan), (*_FOR_ROWS, "sheet")
    if contents.holds(known_formats.ARROW) or (not contents.format and ending in _ARROW):
        return arrow_ipc.pieces(input, spec, scan), ()
    named = "csv" if ending in _DELIMITED else "parquet" if ending in _PARQUET else None
    format = spec.format or ("jsonl" if ending in (*_JSON_LINES, ".json") else named)
    if contents.holds(known_formats.PARQUET) or (not contents.format and format == "parquet"):
        return parquet.pieces(input, spec, scan), ()
    if contents.format and not spec.format:  # even markup, which could be read as text
        raise contents.error()
    file = text.TextFile.of(contents, spec.encoding, scan.text_limit)
    head = b"" if format == "csv" else file.head(4096)
    if json_arrays.START.match(head):
        lines = json_arrays.JsonArrayFile(file.path, file.compression, file.encoding, file.mark)
        return json_lines.pieces(input, lines, spec.model_copy(update={"format": "jsonl"}), scan), ()
    if format == "jsonl" or json_documents.looks_like_json(head):
        return json_lines.pieces(input, file, spec, scan), ()
    return delimited.pieces(input, file, spec, scan), (*_FOR_ROWS, *_FOR_TEXT)
