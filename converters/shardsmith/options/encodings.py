"""How `--encoding` is written: `CODEC` for all text files of a source, or `GLOB=CODEC` for some of them."""

import codecs
import fnmatch
import functools
import os
import re
from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema

from shardsmith.messages import wording
from shardsmith.options.model import Flag, path_as_text

ALL_FILES = "*"

Encodings = str | dict[str, str] | None  # one codec for all files, or a codec for each glob


def codec_for(encodings: Encodings, path: str) -> str | None:
    """Returns the codec that the option names for a file. Where several globs match, the last one wins."""
    if not isinstance(encodings, dict):
        return encodings
    names = path.split("/")
    matching = (glob for glob in reversed(encodings) if glob != ALL_FILES and _ends_with(names, _steps(glob)))
    return next((encodings[glob] for glob in matching), encodings.get(ALL_FILES))


@functools.lru_cache(1024)
def _steps(glob: str) -> tuple[str, ...]:
    """A glob matches the end of a path, so it means the same from any folder, and `..` at its start says nothing."""
    glob = re.sub(r"^(\.\.?/)+", "", os.path.expanduser(glob))
    return tuple((glob + "**" if glob.endswith("/") else glob).split("/"))


def _ends_with(names: Sequence[str], steps: Sequence[str]) -> bool:
    if not steps:
        return True
    if steps[-1] == "**":
        return any(_ends_with(names[:count], steps[:-1]) for count in range(len(names) + 1))
    if not names or not (names[-1] == steps[-1] or fnmatch.fnmatchcase(names[-1], steps[-1])):
        return False
    return _ends_with(names[:-1], steps[:-1])


def _codec(name: object) -> str:
    """Returns the standard name of a codec that can decode a stream of text and mark the bytes that do not fit."""
    try:
        codec = codecs.lookup(str(name).strip())
        codec.incrementaldecoder("backslashreplace").decode("text".encode(codec.name))
    except (LookupError, ValueError, TypeError):
        raise ValueError(f"{wording.quote(name)} is unknown. Try utf-8, cp1252 or utf-16.") from None
    return "utf-8" if codec.name == "utf-8-sig" else codec.name


def _parse(value: object) -> object:
    """Takes `CODEC`, `GLOB=CODEC`, a list of those, or a mapping from glob to codec."""
    if isinstance(value, Mapping):
        pairs = [(path_as_text(glob), name) for glob, name in value.items()]
    elif isinstance(value, str | list | tuple):
        entries = [value] if isinstance(value, str) else map(str, value)
        pairs = [entry.rsplit("=", 1) if "=" in entry else (ALL_FILES, entry) for entry in entries]  # type: ignore[misc]
    else:
        return value
    by_glob: dict[str, str] = {}
    for glob, name in pairs:
        if not (isinstance(glob, str) and glob):
            raise ValueError(f"expected a file name or a glob for {wording.quote(name)}, as in users.csv=cp1252.")
        if by_glob.setdefault(glob, _codec(name)) != _codec(name):
            files = "all files" if glob == ALL_FILES else wording.quote(glob)
            raise ValueError(f"two codecs are given for {files}. Keep one, or write GLOB=CODEC for some files only.")
    return by_glob if by_glob.keys() - {ALL_FILES} else by_glob.get(ALL_FILES)


Encoding = Annotated[
    Encodings,
    BeforeValidator(_parse),
    WithJsonSchema({"type": ["string", "array", "object", "null"], "items": {"type": "string"}}),
    Flag("[GLOB=]CODEC", repeats=True),
]
