"""Tells JSON Lines from a file that is one JSON document, which would otherwise be read as a single wide record."""

import json
import re
from typing import Any

from shardsmith.options.errors import DataError
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.parsing import text
from shardsmith.parsing.text import TextFile

_MAX_PARSED = 1 << 20  # a longer document is judged by its start
_KEY = rb'\s*"(?:[^"\\]|\\.)*"\s*:\s*'
_SPLIT_OR_TABLE = re.compile(
    rb'\{\s*"(?:(columns|index)"\s*:\s*\[|name"[^\[]*"index"\s*:\s*\[|(schema)"\s*:\s*\{\s*"fields")'
)


def looks_like_json(head: bytes) -> bool:
    """Whether a file whose name shows no format starts as an object."""
    return head.lstrip().startswith(b"{")


def check_lines(head: bytes, path: str) -> None:
    """Refuses an array of other things than objects, and an object that is spread over several lines."""
    first = (head.strip().splitlines() or [b""])[0].strip()
    if first.startswith(b"["):
        raise _refusal(path, "an array whose items are not objects", "")
    if re.fullmatch(rb"\{(?:" + _KEY + rb"[\[{])?", first):
        raise _refusal(path, "an object that spans several lines", ", orient=...")


def check_only_line(file: TextFile, notes: list[Note]) -> None:
    """Refuses a file whose only line holds a whole table, and doubts one that may be a table or a record."""
    line = file.head(_MAX_PARSED)
    # A file that is named as JSON Lines is believed, unless its keys are row numbers.
    is_named_lines = text.ending(file.path) in (".jsonl", ".ndjson")
    if len(line) == _MAX_PARSED:
        has_objects = bool(re.match(rb"\s*\{" + _KEY + rb"\{", line))
        is_numbered = bool(re.match(rb"\s*\{(?:" + _KEY + rb'\{)?\s*"\d+"\s*:', line))
        has_parts, is_doubtful = True, bool(re.match(rb"\s*\{" + _KEY + rb"[\[{]", line))
    else:
        try:
            document = json.loads(line.decode("utf-8", "replace"))
        except (ValueError, RecursionError):
            return  # it is rejected when its piece is read
        if not isinstance(document, dict) or not document:
            return
        values = list(document.values())
        has_objects = all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values)
        is_numbered = _is_numbered(document) or (has_objects and _is_numbered(values[0]))
        has_parts = "data" in document and document.keys() <= {"name", "columns", "index", "schema", "data"}
        is_doubtful = all(isinstance(value, dict | list) for value in values)
    if has_parts and (parts := _SPLIT_OR_TABLE.match(line.lstrip())):
        raise _refusal(
            file.path,
            "a table whose column names are stored apart from its data",
            f', orient="{"table" if parts[2] else "split"}"',
            is_one_line=True,
        )
    if is_numbered or (has_objects and not is_named_lines):
        shape = "an object with an entry for each column or row"
        raise _refusal(file.path, shape, ', orient="columns" or "index"', is_one_line=True)
    if is_doubtful and not is_named_lines:
        cause = f"{shown(file.path)} has only one line, which is read as one record but may hold a whole table."
        fix = "Write a table as JSON Lines, with one object a line. If it is one record, use --format jsonl."
        notes.append(Doubt("json-document", cause, fix))


def _is_numbered(document: dict[str, Any]) -> bool:
    return bool(document) and all(key.isdigit() for key in document)


def _refusal(path: str, shape: str, arguments: str, *, is_one_line: bool = False) -> DataError:
    message = (
        f"{shown(path)} is one JSON document ({shape}), not JSON Lines. Write one object a line, for example with "
        f'pandas.read_json(PATH{arguments}).to_json(NEW_PATH, orient="records", lines=True), or pass it as a DataFrame.'
    )
    return DataError(f"{message} If the file really is one record, use --format jsonl." if is_one_line else message)
