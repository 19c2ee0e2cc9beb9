"""Reads the text files that come with samples: lists of classes, and lists of sample names with their labels."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from shardsmith import filesystems
from shardsmith.discovery import split_names
from shardsmith.messages import wording
from shardsmith.options import paths
from shardsmith.options.encodings import Encodings
from shardsmith.options.errors import DataError
from shardsmith.options.notes import Doubt, Note
from shardsmith.options.paths import shown
from shardsmith.parsing import names, text
from shardsmith.schema import annotations

Label = str | tuple[str, ...] | None

_ID = re.compile(r"0|[1-9][0-9]{0,8}")
_LABEL_COLUMNS = {"label", "labels", "class", "target", "category", "family", "y", "classname", "action"}
_SPLIT_COLUMNS = {"split", "set", "subset", "dataset", "partition", "usage", "isvalid", "istest", "istrain"}
_SEPARATOR = re.compile(r"[,;|]")
_COMMENT = re.compile(r'#|"?sep=."?$')
_MAX_NAME_WORDS = 64

AMBIGUOUS_LIST = "ambiguous-list"


class LabelEntry(NamedTuple):
    line: int
    name: str
    cells: tuple[str, ...]  # with its labels; one cell may hold several
    delimiter: str | None  # of the list, or None for white space


@dataclass(frozen=True)
class ClassFile:
    """The classes that a file lists, in the order of their ids."""

    names: tuple[str, ...]
    first: int | None  # the number that the file gives its first class

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {key: i for spell in (str.casefold, str) for i, key in enumerate(map(spell, self.names))}

    def find(self, label: str, is_id: bool = False, first: int = 0) -> int | None:
        """Returns the id of a class's name or number. Numbers start at `first` if the file has none.

        `is_id` says that a number counts from 0, whatever the file's numbers and names are.
        """
        if re.fullmatch(r"[0-9]{1,9}", label) and (is_id or label not in self._ids):
            place = int(label) - (0 if is_id else first if self.first is None else self.first)
            return place if 0 <= place < len(self.names) else None
        return self._ids.get(label, self._ids.get(label.casefold()))


def locate(entry: str) -> str:
    path = paths.absolute(entry)
    if not (found := filesystems.entry(path)) or found.kind != "file":
        raise DataError(f"{wording.printable(entry)}: no such file. Check the path.")
    return path


def classes(path: str, encodings: Encodings = None) -> ClassFile:
    """Reads a class file. Each line has a name, optionally with its number before or after it."""
    lines = [line for _, line in text.lines(path, encodings)]
    found, first = lines, None
    for pattern in (r"(?P<number>\d{1,9})[\s,;:]+(?P<name>.+)", r"(?P<name>.+?)[\s,;:]+(?P<number>\d{1,9})"):
        matches = [re.fullmatch(pattern, line) for line in lines]
        body = matches if not matches or matches[0] or len(matches) < 3 else matches[1:]  # after a header
        numbered = sorted((int(match["number"]), match["name"]) for match in body if match)
        if numbered and len(numbered) == len(body) and numbered[0][0] in (0, 1):
            first = numbered[0][0]
            if [number for number, _ in numbered] != list(range(first, first + len(body))):
                raise DataError(
                    f"{shown(path)}: a class number is missing or repeated. Number the classes consecutively."
                )
            found = [name for _, name in numbered]
            break
    found = [name[1:-1] if name[0] == name[-1] == '"' else name for name in found]
    if not found:
        raise DataError(f"{shown(path)} lists no class. Write one class name on each line.")
    if twice := [name for name, count in Counter(found).items() if count > 1]:
        raise DataError(f"{shown(path)} lists the class {wording.quote(twice[0])} twice. Remove one of the lines.")
    return ClassFile(tuple(found), first)


def labels(path: str, is_sample: Callable[[str], bool]) -> list[LabelEntry]:
    """Reads a list of names and labels. Where its rows all have more than two columns, a header must name the label's.

    Names can contain spaces and numbers, so `is_sample` shows where a name ends.
    """
    lines = [(number, line) for number, line in annotations.lines(path) if not _COMMENT.match(line)]
    if (clips := annotations.kinetics(path, lines, is_sample)) is not None:
        return [
            LabelEntry(
                row.line, next(filter(is_sample, row.names), row.names[0]), (row.label,) if row.label else (), ","
            )
            for row in clips
        ]
    head = [line for _, line in lines[:50]]
    marks: list[str | None] = [mark for mark in "\t,;" if 2 * sum(mark in line for line in head) > len(head)]
    marks.append(None)

    def cut(line: str, mark: str | None) -> list[str]:
        return _cells(line, mark) if mark else _words(line, is_sample)

    try:
        # In `a.mp4 0,3` the comma is not the delimiter, which shows in that it leaves no cell that names a sample.
        naming = (mark for mark in marks if any(is_sample(cell) for line in head for cell in cut(line, mark) if cell))
        delimiter = next(naming, marks[0])
        rows = [cut(line, delimiter) for _, line in lines]
    except csv.Error as error:
        raise DataError(f"{shown(path)} is not a list of names and labels: {error}. Check the path.") from None
    header = [names.loose(cell) for cell in rows[0]] if rows else []
    column = next((i for i, cell in enumerate(header) if cell in _LABEL_COLUMNS and cell != "y"), None)
    others = [i for i, cell in enumerate(header) if i != column and cell] or [0]
    # The names are in the first column that names any sample, which may follow a column of row ids.
    name = next((i for i in others if any(is_sample(row[i]) for row in rows[:50] if i < len(row))), others[0])
    name = others[0] if column is None else name
    is_ragged = len({sum(map(bool, row)) for row in rows}) > 1 and any(is_sample(cell) for cell in rows[0][:1])
    if column is None and len(header) > 2 and delimiter and not is_ragged:
        raise DataError(
            f"{shown(path)} has {len(header)} columns, and no header names one label or class. "
            'Keep only the name and the label, or add such a header. Write several labels as one cell, such as "0 3".'
        )
    place = 1 if column is None else column
    # A class can be called "action" or "family" too, and then other entries have it.
    has_header = column is not None and not any(
        row[place : place + 1] == [rows[0][place]] and row != rows[0] for row in rows
    )
    end = None if column is None or column == len(header) - 1 else place + 1  # further cells are further labels
    return [
        LabelEntry(number, row[name] if name < len(row) else "", tuple(filter(None, row[place:end])), delimiter)
        for (number, _), row in list(zip(lines, rows, strict=True))[has_header:]
    ]


def split_column(path: str) -> str | None:
    """Returns the column of a list that says which samples are held out, if there is one."""
    lines = (line for _, line in text.lines(path) if not _COMMENT.match(line))
    rows = ([cell.strip('" ') for cell in re.split(r"[\t,;]", line)] for line in lines)
    header = next(rows, [])
    column = next((cell for cell in header if len(header) > 2 and names.loose(cell) in _SPLIT_COLUMNS), None)
    if column is None:
        return None
    values = {row[header.index(column)] for row in rows if len(row) == len(header)}
    may_be_origins = names.loose(column) in ("set", "subset", "dataset")  # as in a list that merges several datasets
    return column if len(values) > 1 and (not may_be_origins or any(map(split_names.read, values))) else None


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _words(line: str, is_sample: Callable[[str], bool]) -> list[str]:
    """Splits a line after the longest name of a sample. If it starts with none, it is split before its last word."""
    for gap in reversed(list(itertools.islice(re.finditer(r"\s+", line), _MAX_NAME_WORDS))):
        if is_sample(line[: gap.start()]):
            rest = line[gap.end() :]
            return [line[: gap.start()], *([rest] if _SEPARATOR.search(rest) else rest.split())]
    return line.rsplit(None, 1)


def split_labels(cell: str) -> tuple[str, ...]:
    """Returns the items of a cell such as `0,3`, `0 3`, `run|jump` or `[0, 3]`."""
    items = _SEPARATOR.split(cell) if re.search(r"[^\W\d]", cell) else re.split(r"[\s,;|]", cell)
    return tuple(filter(None, (item.strip("[]\"' ") for item in items)))


def labels_of(
    file: str, entries: Sequence[LabelEntry], classes: ClassFile | None, has_classes: bool, notes: list[Note]
) -> list[Label]:
    """Returns the label of each entry. `has_classes` says that a published dataset has one class for each sample."""
    labels = [_label(entry.cells, classes) for entry in entries]
    # These have all their labels in one cell, which could also be one label.
    packed = {i: e.cells[0] for i, e in enumerate(entries) if len(e.cells) == 1 and isinstance(labels[i], tuple)}
    if not packed:
        return labels
    reading = f"{shown(file)}: {wording.quote(next(iter(packed.values())))} is read as one class"
    if has_classes:
        notes.append(f"{reading}, as in the published dataset. If such cells hold several labels, use --rebuild.")
    elif entries[0].delimiter == ";" and all(re.fullmatch(r"[0-9]+,[0-9]+", cell) for cell in packed.values()):
        cause = f"{reading}, but it could be a number with a decimal comma, or two labels."
        notes.append(Doubt(AMBIGUOUS_LIST, cause, "Put spaces between several labels, and a point in a number."))
    else:
        return labels
    return [packed.get(i, label) for i, label in enumerate(labels)]


def _label(cells: tuple[str, ...], classes: ClassFile | None) -> Label:
    """Returns one label, or a tuple if the cells hold several numbers or known classes."""
    whole = " ".join(cells)
    if not cells or (classes and classes.find(whole) is not None):
        return whole or None
    if len(cells) > 1:
        return cells
    items = split_labels(whole)
    if classes and len(items) == 1 and " " in items[0]:  # names with spaces between them, as in `cat dog`
        items = tuple(items[0].split())
    is_list = len(items) > 1 or (whole[0], whole[-1]) == ("[", "]")
    are_known = all(_ID.fullmatch(item) or (classes and classes.find(item) is not None) for item in items)
    return items if is_list and are_known else whole


def id_of(item: str, classes: ClassFile | None, is_id: bool) -> int | None:
    if classes:
        return classes.find(item, is_id)
    return int(item) if re.fullmatch(r"[0-9]{1,18}", item) else None


def joined_classes(classes: tuple[str, ...]) -> list[Note]:
    """Finds a class such as `run,jump` or `run jump` that is made of other classes, or of a few shared words."""
    known = set(classes)
    has_few_words = 2 * len({word for name in classes for word in name.split()}) < len(classes)
    has_few_words = has_few_words and len({len(name.split()) for name in classes}) > 1  # unlike `ace of spades`
    for name in classes:
        items, words = split_labels(name), name.split()
        is_of_words = len(words) > 1 and (has_few_words or known.issuperset(words))
        if is_of_words or (len(items) > 1 and known.intersection(items)):
            cause = f"{wording.quote(name)} is read as one class, but seems to hold several labels."
            return [Doubt(AMBIGUOUS_LIST, cause, "List the single classes in a file, and give it with --classes.")]
    return []
