"""What relations and texts both need in order to be read by the table reader."""

import pyarrow as pa

from shardsmith.kernels.spans import Spans
from shardsmith.messages import wording
from shardsmith.options.encodings import Encodings
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.options.table_source import TableSource
from shardsmith.parsing import json_documents, known_formats, text, typed
from shardsmith.parsing.text import TextFile
from shardsmith.parsing.typed import UntypedText
from shardsmith.tables import json_arrays
from shardsmith.tables.block import ColumnBlock


def open_lines(path: str, encodings: Encodings, limit: int | None = None) -> TextFile | None:
    """Returns None for a format that names its own columns, such as JSON Lines or Parquet."""
    if (contents := known_formats.examine(path)).is_binary or text.ending(path) in (".jsonl", ".ndjson"):
        return None
    file = TextFile.of(contents, encodings, limit)
    head = file.head(4096)
    return None if json_documents.looks_like_json(head) or json_arrays.START.match(head) else file


def named_table(path: str, encodings: Encodings) -> TableSource:
    """Returns the options for such a file. Nested fields are left out, since BEIR's differ from line to line."""
    return TableSource(paths=(path,), encoding=encodings, format="jsonl", exclude=["metadata", "*.*"])


def cells(block: ColumnBlock, name: str, path: str) -> Spans:
    """Returns a column as text. A missing value is empty, and so is a column that the block lacks."""
    column = block.columns.get(name, pa.nulls(0))
    if isinstance(column, Spans):
        return column
    if isinstance(column, pa.Array) and typed.target(column.type) is not None:
        column = typed.narrow(column)[0]
    array = column.array if isinstance(column, UntypedText) else column
    if pa.types.is_nested(array.type):
        raise DataError(f"{shown(path)}: column {wording.quote(name)} must hold single values, not lists or objects.")
    if pa.types.is_null(array.type):
        array = pa.nulls(block.length, pa.string())
    return Spans.of(array if pa.types.is_binary(array.type) else array.cast(pa.string()))
