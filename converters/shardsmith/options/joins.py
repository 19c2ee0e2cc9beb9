"""How `--join` is written: `FILE=KEY`, or `FILE=A,B` for a key of several columns."""

import os
from collections.abc import Callable, Mapping
from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema

from shardsmith.messages import wording
from shardsmith.options.columns import clean
from shardsmith.options.model import Flag


def join_parts(entry: str) -> tuple[str, tuple[str, ...]]:
    """Returns the path and the key columns. The path may itself contain `=`, as a partition folder does."""
    path, _, keys = entry.rpartition("=")
    return path, tuple(map(clean, keys.split(",")))


def with_path(entry: str, change: Callable[[str], str]) -> str:
    """Returns the entry with its path changed."""
    path, keys = join_parts(entry)
    return f"{change(path)}={','.join(keys)}"


def _as_entry(value: object) -> object:
    """Writes a pair of a path and its key columns as `FILE=KEY`. Anything else is returned as it is."""
    if not (isinstance(value, list | tuple) and len(value) == 2):
        return value
    path, keys = value[0], value[1] if isinstance(value[1], list | tuple) else [value[1]]
    if not isinstance(path, str | os.PathLike) or not all(isinstance(key, str) for key in keys):
        raise ValueError(
            'expected the path of a side table and the name of its key, such as {"users.csv": "user_id"}. A side '
            "table in memory must be written to a file first."
        )
    return f"{os.fspath(path)}={','.join(keys)}"


def _as_entries(value: object) -> object:
    """Takes `FILE=KEY`, a pair `(FILE, KEY)`, a list of either, or a dict from file to key."""
    if isinstance(value, Mapping):
        value = list(value.items())
    elif isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str | os.PathLike):
        is_pair = not (isinstance(value[1], str) and "=" in value[1])
        value = [value] if is_pair else value
    entries = [*map(_as_entry, value)] if isinstance(value, list | tuple) else [] if value is None else [value]
    for entry in entries:
        path, keys = join_parts(entry) if isinstance(entry, str) else ("", ())
        if not path or not all(keys) or len(set(keys)) < len(keys):
            raise ValueError(f"expected FILE=KEY, such as users.csv=user_id, got {wording.quote(entry)}.")
    return list(dict.fromkeys(entries))


Joins = Annotated[
    tuple[str, ...],
    BeforeValidator(_as_entries),
    WithJsonSchema({"type": ["string", "array", "object"], "items": {"type": "string"}}),
    Flag("FILE=KEY", repeats=True),
]
