"""Reads the file of `--classes`, which lists the classes in the order of their ids."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from shardsmith import filesystems
from shardsmith.messages import wording
from shardsmith.options import paths
from shardsmith.options.encodings import Encodings
from shardsmith.options.errors import DataError
from shardsmith.options.paths import shown
from shardsmith.options.recipe import DataOptions
from shardsmith.options.sample_source import ListedSource
from shardsmith.parsing import text

YAML = (".yaml", ".yml")

_MAX_YAML_BYTES = 4 << 20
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

    def extending(self, known: tuple[str, ...]) -> tuple[str, ...]:
        """Returns its names, provided that they keep the ids of the known classes."""
        if self.names[: len(known)] != known:
            raise DataError(
                f"{shown(self.path)} does not begin with the dataset's classes, so their ids would change. Add new "
                "classes at its end, or use --rebuild to renumber them."
            )
        return self.names

    def name_of(self, class_id: int) -> str:
        """Returns the class with an id that counts from 0, whatever numbers the file has."""
        return self.names[class_id] if 0 <= class_id < len(self.names) else f"id {class_id}"


def of(options: DataOptions) -> ClassFile | None:
    for spec in options.of_kind(ListedSource):
        for entry in spec.classes:
            if not (found := filesystems.entry(path := paths.absolute(entry))) or found.kind != "file":
                raise DataError(f"{wording.printable(entry)}: no such file. Check the path.")
            return read(path, spec.encoding)
    return None


def read(path: str, encodings: Encodings) -> ClassFile:
    """Each line has a name, optionally with its number before or after it. The file can also be JSON or YAML."""
    if not (lines := [line for _, line in text.lines(path, encodings)]):
        raise DataError(f"{shown(path)} lists no class. Write one class name on each line.")
    if path.lower().endswith(YAML):
        numbered, found = _from_yaml(path, encodings)
    elif _JSON_START.match(lines[0]):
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
        is_series = len(numbered) > 1 and len({name for _, name in numbered}) == 1  # as in "grade 1" and "grade 2"
        if len(numbered) == len(body) and numbered[0][0] in (0, 1) and not is_series:
            return numbered
    return []


def _unquoted(name: str) -> str:
    return name[1:-1] if name[0] == name[-1] == '"' else name


def yaml_entries(path: str, encodings: Encodings) -> dict[str, Any]:
    """Returns nothing if the file is not valid YAML with keys."""
    import yaml

    try:  # this loader leaves names such as "no" and "1" as text
        document = yaml.load(text.TextFile.detect(path, encodings).whole(_MAX_YAML_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        return {}
    return document if isinstance(document, dict) else {}


def _from_yaml(path: str, encodings: Encodings) -> tuple[list[tuple[int, str]], list[str]]:
    """Returns the `names` of a YOLO dataset, as `_from_json` does."""
    names = yaml_entries(path, encodings).get("names")
    if names and all(isinstance(name, str) for name in (names.values() if isinstance(names, dict) else names)):
        if isinstance(names, list):
            return [], names
        if isinstance(names, dict) and all(map(_NUMBER.fullmatch, names)):
            return sorted((int(number), name) for number, name in names.items()), []
    raise DataError(f"{shown(path)} must be YAML with an entry such as names: [cat, dog] or names: {{0: cat, 1: dog}}.")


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
