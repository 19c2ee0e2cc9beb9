"""Writes shardsmith/__init__.pyi, which tells type checkers the public names and the arguments of each source.

A source's fields have the types that are stored, such as a tuple of strings. Its arguments also take lists, paths and
text, so this script derives the wider types. With --check, it only compares.
"""

import subprocess
import sys
import types
import typing
from collections import abc
from pathlib import Path
from typing import Annotated, Any, Literal, Union

from pydantic import BeforeValidator
from pydantic.fields import FieldInfo

import shardsmith
from shardsmith.options.model import public_options
from shardsmith.options.sample_source import ListedSource
from shardsmith.options.source import Source

PATH = Path(__file__).resolve().parents[1] / "converters" / "shardsmith" / "__init__.pyi"

START = """\
# Written by scripts/write_stub.py. Do not edit it.

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias

"""
ALIASES = """
_Path: TypeAlias = str | os.PathLike[str]
_Paths: TypeAlias = _Path | Sequence[_Path] | Mapping[str, _Path | Sequence[_Path]]

class _ArrowStream(Protocol):
    def __arrow_c_stream__(self, *args: Any, **kwargs: Any) -> Any: ...
"""

# The options that accept more than the rules in `spell` can tell from their fields.
WIDER = {
    "Table.label_map": "Mapping[Any, object] | Sequence[tuple[object, object]]",
    "Table.join": "Sequence[str] | Mapping[Any, str | Sequence[str]]",
    "Tokens.drop": "int | Sequence[int | str]",
    "Sparse.labels": "_Paths | Iterable[Any]",
}


def spell(annotation: Any, metadata: abc.Sequence[object] = ()) -> str:
    """Returns the type of the arguments that a field with this annotation accepts."""
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    takes_text = any(isinstance(item, BeforeValidator) for item in metadata)
    if origin is Annotated:
        return spell(parts[0], [*metadata, *parts[1:]])
    if origin in (Union, types.UnionType):
        return " | ".join(dict.fromkeys(spell(part, metadata) for part in parts))
    if origin is Literal:
        return "str" if takes_text else f"Literal[{', '.join(map(repr, parts))}]"
    if origin is tuple:
        return f"Sequence[{spell(parts[0])}]"
    if origin is dict:
        return f"Mapping[{spell(parts[0])}, {spell(parts[1])}]" + " | Sequence[str]" * takes_text
    if origin is abc.Callable:
        inputs = "..." if parts[0] is ... else f"[{', '.join(map(spell, parts[0]))}]"
        return f"Callable[{inputs}, {spell(parts[1])}]" + " | str" * takes_text
    if annotation is types.NoneType:
        return "None"
    if annotation in (int, float) and takes_text:
        return f"{annotation.__name__} | str"
    return annotation.__name__ if annotation in (str, int, float, bool) else "Any"


def argument(model: type[Source], name: str, field: FieldInfo) -> str:
    if name == "paths":
        takes_data = model.in_memory is not Source.in_memory
        return "paths: _Paths" + " | Iterable[Any] | _ArrowStream" * takes_data + ", *"
    if name == "label" and issubclass(model, ListedSource):
        return "label: str | Sequence[str] | None = ..."
    if name == "encoding":
        return "encoding: str | Sequence[str] | Mapping[Any, str] | None = ..."
    kind = "_Paths" if name in model.path_options else spell(field.annotation, field.metadata)
    return f"{name}: {WIDER.get(f'{model.__name__}.{name}', kind)}" + " = ..." * (not field.is_required())


def stub() -> str:
    imports, classes = [], []
    for name in sorted(dir(shardsmith)):
        value = getattr(shardsmith, name)
        if isinstance(value, types.ModuleType):
            imports.append(f"from shardsmith import {name} as {name}")
        elif isinstance(value, type) and issubclass(value, Source) and hasattr(value, "implementation"):
            arguments = ", ".join(argument(value, *option) for option in public_options(value).items())
            imports.append(f"from {value.__module__} import {name} as _{name}")
            classes.append(f"class {name}(_{name}):\n    def __init__(self, {arguments}) -> None: ...")
        else:
            imports.append(f"from {value.__module__} import {name} as {name}")
    text = "\n".join([START, *imports, f"__all__ = {shardsmith.__all__}", ALIASES, *classes])
    for step in (["check", "--select", "I,F401", "--fix", "--quiet"], ["format"]):
        command = [sys.executable, "-m", "ruff", *step, "--stdin-filename", PATH, "-"]
        text = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout
    return text


def main() -> None:
    if "--check" not in sys.argv:
        PATH.write_text(stub())
    elif PATH.read_text() != stub():
        sys.exit(f"{PATH} is out of date. Run: python scripts/write_stub.py")


if __name__ == "__main__":
    main()
