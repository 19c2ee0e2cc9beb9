"""The one way in for a file that holds a table: picks its format, and cuts it into pieces that yield blocks."""

from collections.abc import Collection

from shardsmith import filesystems
from shardsmith.discovery.files import Input
from shardsmith.discovery.pieces import Scan
from shardsmith.options.table_source import TableSource
from shardsmith.parsing import json_documents, text
from shardsmith.parsing.rows import Syntax
from shardsmith.tables import delimited, json_lines, parquet
from shardsmith.tables.block import ColumnPiece

_ENDINGS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv"), "csv"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
}
_FOR_DELIMITED = ("columns", "header", "delimiter", "quotes", "backslash_escapes", "row_names", "skip_rows")

EXTENSIONS = tuple(_ENDINGS)
PIECE_CLASSES = (delimited.DelimitedPiece, json_lines.JsonPiece, parquet.ParquetPiece, text.TextFile, Syntax)


def is_table(path: str) -> bool:
    """Whether a file in a folder is taken for a table."""
    return text.ending(path) in EXTENSIONS


def cut(input: Input, spec: TableSource, scan: Scan, *, implied: Collection[str] = ()) -> list[ColumnPiece]:
    """Returns the pieces of one file. `implied` names the options that the caller has set, and not the user."""
    with filesystems.open(input.path) as raw:
        is_parquet = raw.read(5) == b"PAR1\x15"
    kind = spec.format or ("parquet" if is_parquet else _ENDINGS.get(text.ending(input.path)))
    if kind == "parquet":
        pieces = parquet.pieces(input, spec, scan)
    else:
        file = text.TextFile.detect(input.path, spec.encoding, scan.text_limit)
        if kind is None and (text.ending(input.path) == ".json" or json_documents.looks_like_json(file.head(256))):
            kind = "jsonl"
        pieces = (json_lines if kind == "jsonl" else delimited).pieces(input, file, spec, scan)
    unused = [name for name in _FOR_DELIMITED if getattr(spec, name) is not None and name not in implied]
    if kind in ("parquet", "jsonl") and unused:
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in unused)
        scan.notes.append(f"Ignored {flags} for Parquet and JSON Lines. Such options apply only to delimited text.")
    input.check_unchanged()
    return pieces
