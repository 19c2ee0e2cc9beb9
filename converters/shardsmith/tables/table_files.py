"""The one way in for a file that holds a table: picks its format, and cuts it into pieces that yield blocks."""

import functools
import re
from collections.abc import Callable, Collection, Iterator, Sequence

from shardsmith.discovery import mixed_folders
from shardsmith.discovery.files import Input, InputFinder
from shardsmith.discovery.pieces import Scan
from shardsmith.options.table_source import TableSource
from shardsmith.parsing import json_documents, known_formats, text
from shardsmith.parsing.known_formats import FileContents
from shardsmith.parsing.rows import Syntax
from shardsmith.tables import arrow_ipc, block, delimited, json_arrays, json_lines, parquet, workbooks
from shardsmith.tables.block import ColumnPiece

PIECE_CLASSES = (
    *(delimited.DelimitedPiece, json_lines.JsonPiece, json_arrays.JsonArrayPiece, text.TextFile, Syntax),
    *(parquet.ParquetPiece, arrow_ipc.ArrowPiece, workbooks.SheetPiece),
)

_FORMATS = {  # by extension
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv"), "csv"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "arrow"),
    ".json": "json",
}
# These extensions only pick the files in a folder, because many programs give them to files that are text.
_WORKBOOK_EXTENSIONS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_BINARY_FORMATS = {known_formats.PARQUET: "parquet", known_formats.ARROW: "arrow", known_formats.WORKBOOK: "excel"}
_BINARY_READERS: dict[str, Callable[[Input, TableSource, Scan], Sequence[ColumnPiece]]] = {
    "parquet": parquet.pieces,
    "arrow": arrow_ipc.pieces,
    "excel": workbooks.pieces,
}
_FORMATS_OF_OPTIONS = {  # the formats that an option applies to
    **dict.fromkeys(("columns", "header", "skip_rows"), ("csv", "excel")),
    **dict.fromkeys(("delimiter", "quotes", "backslash_escapes", "row_names"), ("csv",)),
    "sheet": ("excel",),
}
_FORMAT_NAMES = {"csv": "delimited text", "jsonl": "JSON Lines", "json": "JSON", "excel": "workbooks"}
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
    return _FORMATS.get(text.ending(path)) in ("csv", "parquet", "jsonl")


def _is_arrow(path: str) -> bool:
    return _FORMATS.get(text.ending(path)) == "arrow" and not _HUGGING_FACE_CACHE.search(path)


def _is_workbook(path: str) -> bool:
    return text.ending(path) in _WORKBOOK_EXTENSIONS


def _is_json_array(path: str) -> bool:
    """Other `.json` files in a folder are nearly always settings or metadata."""
    return text.ending(path) == ".json" and json_arrays.has_objects(path)


def _column_names(spec: TableSource, path: str) -> Collection[str]:
    scan = Scan(1 << 30, lambda _: None, text_limit=1 << 20)
    for piece in cut(Input.of(path, None), spec, scan):
        return piece.names or next(piece.blocks(block.SAMPLE_BYTES)).columns.keys()
    return ()


def cut(input: Input, spec: TableSource, scan: Scan, *, implied: Collection[str] = ()) -> list[ColumnPiece]:
    """Returns the pieces of one file. `implied` names the options that the caller has set, and not the user."""
    contents = known_formats.examine(input.path)
    format = _format_of(contents, spec)
    if format in _BINARY_READERS:
        pieces = list(_BINARY_READERS[format](input, spec, scan))
    else:
        file = text.TextFile.of(contents, spec.encoding, scan.text_limit)
        head = b"" if format == "csv" else file.head(4096)
        if json_arrays.START.match(head):
            format, pieces = "json", json_arrays.pieces(input, file, spec, scan)
        elif format in ("json", "jsonl") or json_documents.looks_like_json(head):
            format, pieces = "jsonl", json_lines.pieces(input, file, spec, scan)
        else:
            format, pieces = "csv", delimited.pieces(input, file, spec, scan)
    given = (name for name in _FORMATS_OF_OPTIONS if getattr(spec, name) is not None and name not in implied)
    if unused := [f"--{name.replace('_', '-')}" for name in given if format not in _FORMATS_OF_OPTIONS[name]]:
        name = _FORMAT_NAMES.get(format, format.title())
        scan.notes.append(f"Ignored {', '.join(unused)} for {name}, where such options do not apply.")
    input.check_unchanged()
    return pieces


def _format_of(contents: FileContents, spec: TableSource) -> str | None:
    """A signature decides, then `--format`, and then the extension. Returns None for text that must be looked at."""
    if contents.format in _BINARY_FORMATS and not contents.compression:
        return _BINARY_FORMATS[contents.format]
    if contents.is_binary or (contents.format and not spec.format):
        raise contents.error()
    return spec.format or _FORMATS.get(text.ending(contents.path))
