"""Reads the file of `--classes`, which lists the classes in the order of their ids."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from shardsmith import filesystems
from shardsmith.messages import wording
from shardsmith.options import paths
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.options.recipe import DataOptions
from shardsmith.options.sample_source import ListedSource
from shardsmith.parsing import text

_NUMBER = re.compile(r"[0-9]{1,9}")
_NUMBERED_LINES = (r"(?P<number>\d{1,9})[\s,;:]+(?P<name>.+)", r"(?P<name>.+?)[\s,;:]+(?P<number>\d{1,9})")
_JSON_START = re.compile(r"""[\[{]\s*($|[\[{"']|[0-9]+\s*:)""")


@dataclass(frozen=True)
class ClassFile:
    """The classes that a file lists, in the order of their ids."""

    names: tuple[str, ...]
    first: int | None = None  # the number that the file gives its first class
    path: str = ""

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {key: i for spell in (str.casefold, str) for i, key in enumerate(map(spell, self.names))}

    def find(self, label: str, first: int = 0) -> int | None:
        """Returns the id of a class's name or number. Numbers start at `first` if the file has none."""
        if _NUMBER.fullmatch(label) and label not in self._ids:
            place = int(label) - (first if self.first is None else self.first)
            return place if 0 <= place < len(self.names) else None
        return self._ids.get(label, self._ids.get(label.casefold()))

    def name_of(self, class_id: int) -> str:
        """Returns the class with an id that counts from 0, whatever numbers the file has."""
        return self.names[class_id] if 0 <= class_id < len(self.names) else f"id {class_id}"


def of(options: DataOptions) -> ClassFile | None:
    for spec in options.of_kind(ListedSource):
        for entry in spec.classes:
            if not (found := filesystems.entry(path := paths.absolute(entry))) or found.kind != "file":
                raise DataError(f"{wording.printable(entry)}: no such file. Check the path.")
            return _parse(path, [line for _, line in text.lines(path, spec.encoding)])
    return None


def _parse(path: str, lines: list[str]) -> ClassFile:
    """Each line has a name, optionally with its number before or after it."""
    if not lines:
        raise DataError(f"{shown(path)} lists no class. Write one class name on each line.")
    if _JSON_START.match(lines[0]):
        numbered, found = _from_json(path, "\n".join(lines))
    else:
        numbered, found = _numbered_lines(lines), [_unquoted(line) for line in lines]
    first = None
    if numbered:
        first, found = numbered[0][0], [name for _, name in numbered]
        if [number for number, _ in numbered] != list(range(first, first + len(numbered))):
            raise DataError(f"{shown(path)}: a class number is missing or repeated. Number the classes consecutively.")
    if twice := [name for name, count in Counter(found).items() if count > 1]:
        raise DataError(f"{shown(path)} lists the class {wording.quote(twice[0])} twice. Remove one of them.")
    return ClassFile(tuple(found), first, path)


def _numbered_lines(lines: list[str]) -> list[tuple[int, str]]:
    for pattern in _NUMBERED_LINES:
        matches = [re.fullmatch(pattern, line) for line in lines]
        body = matches if matches[0] or len(matches) < 3 else matches[1:]  # after a header
        numbered = sorted((int(match["number"]), _unquoted(match["name"])) for match in body if match)
        if len(numbered) == len(body) and numbered[0][0] in (0, 1):
            return numbered
    return []


def _unquoted(name: str) -> str:
    return name[1:-1] if name[0] == name[-1] == '"' else name


def _from_json(path: str, document: str) -> tuple[list[tuple[int, str]], list[str]]:
    """Returns the numbered classes of an object, or the classes of an array."""
    try:
        found = json.loads(document, object_pairs_hook=tuple)
    except (ValueError, RecursionError):
        found = None
    if found and isinstance(found, list) and all(isinstance(name, str) and name for name in found):
        return [], found
    if found and isinstance(found, tuple):
        for pairs in (found, [(value, key) for key, value in found]):
            if all(_NUMBER.fullmatch(str(number)) and isinstance(name, str) and name for number, name in pairs):
                return sorted((int(number), name) for number, name in pairs), []
    raise DataError(
        f'{shown(path)} holds JSON or the like, but not in the form ["cat", "dog"], {{"0": "cat"}} or {{"cat": 0}}. '
        "Write it in one of those forms, or write one class name on each line."
    )
