"""Small lists that people keep beside their samples: of classes, and of names with labels."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

from shardsmith.sources import chunks
from shardsmith.sources.files import shown
from shardsmith.sources.table import names
from shardsmith.spec import paths, wording
from shardsmith.spec.errors import DataError
from shardsmith.store import locations

_LABEL_COLUMNS = {"label", "labels", "class", "target", "category", "family", "y", "classname", "action"}


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    first: int | None  # the number that the file gives its first class


def locate(entry: str) -> str:
    path = paths.absolute(entry)
    if not (found := locations.entry(path)) or found.kind != "file":
        raise DataError(f"{wording.printable(entry)}: no such file. Check the path.")
    return path


def classes(path: str) -> Classes:
    """Reads names alone, or each with its number before or after it."""
    lines = [line for _, line in chunks.lines(path)]
    found, first = lines, None
    for pattern in (r"(?P<number>\d{1,9})[\s,;:]+(?P<name>.+)", r"(?P<name>.+?)[\s,;:]+(?P<number>\d{1,9})"):
        matches = [re.fullmatch(pattern, line) for line in lines]
        body = matches if not matches or matches[0] or len(matches) < 3 else matches[1:]  # after a header
        numbered = sorted((int(match["number"]), match["name"]) for match in body if match)
        if numbered and len(numbered) == len(body) and numbered[0][0] in (0, 1):
            first = numbered[0][0]
            if [number for number, _ in numbered] != list(range(first, first + len(body))):
                raise DataError(f"{shown(path)}: its numbers have a gap or a repeat. Number the classes in a row.")
            found = [name for _, name in numbered]
            break
    found = [name[1:-1] if name[0] == name[-1] == '"' else name for name in found]
    if not found:
        raise DataError(f"{shown(path)} lists no class. Write one name a line.")
    if twice := [name for name, count in Counter(found).items() if count > 1]:
        raise DataError(f"{shown(path)} lists the class {wording.quote(twice[0])} twice. Keep one.")
    return Classes(tuple(found), first)


def labels(path: str) -> list[tuple[int, str, str]]:
    """Returns the line, name and label of each entry. With more than two columns, a header must name the label's."""
    lines = [(number, line) for number, line in chunks.lines(path) if not re.match(r'#|"?sep=."?$', line)]
    head = [line for _, line in lines[:50]]
    delimiter = next((mark for mark in "\t,;" if 2 * sum(mark in line for line in head) > len(head)), None)
    try:
        rows = [
            [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
            if delimiter
            else line.rsplit(None, 1)
            for _, line in lines
        ]
    except csv.Error as error:
        raise DataError(f"{shown(path)} is no list of names and labels: {error}. Check the path.") from None
    header = [names.loose(cell) for cell in rows[0]] if rows else []
    column = next((i for i, cell in enumerate(header) if cell in _LABEL_COLUMNS and cell != "y"), None)
    name = next((i for i, cell in enumerate(header) if i != column and cell), 0)
    if column is None and len(header) > 2:
        raise DataError(
            f"{shown(path)} has {len(header)} columns, and no header names one label or class. "
            "Keep only the name and the label, or add such a header."
        )
    place = 1 if column is None else column
    # A class can be called "action" or "family" too, and then other entries have it.
    has_header = column is not None and not any(
        row[place : place + 1] == [rows[0][place]] and row != rows[0] for row in rows
    )
    return [
        (number, row[name] if name < len(row) else "", row[place] if place < len(row) else "")
        for (number, _), row in list(zip(lines, rows, strict=True))[has_header:]
    ]
