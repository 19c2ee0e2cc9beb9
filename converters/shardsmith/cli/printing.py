"""All printing goes through here, so that no value from a file can act on the terminal."""

import dataclasses
import json
import logging
import math
import os
import sys
from collections.abc import Sequence
from typing import Any

import click

from shardsmith.messages import text_layout


def silence() -> None:
    """Leaves only errors and JSON. Notices and progress bars follow the level of the package's logger."""
    logging.getLogger("shardsmith").setLevel(logging.ERROR)


def _is_silenced() -> bool:
    return not logging.getLogger("shardsmith").isEnabledFor(logging.WARNING)


def say(*lines: object, err: bool = False) -> None:
    if lines and not _is_silenced():
        click.echo(text_layout.joined(map(str, lines)), err=err)


def say_path(path: str) -> None:
    """Prints a path, which is escaped only for a terminal, because another program needs the name as it is."""
    if sys.stdout.isatty():
        say(path)
    elif not _is_silenced():
        click.echo(os.fsencode(path))


def say_error(*lines: object) -> None:
    click.echo(text_layout.joined(map(str, lines)), err=True)


def say_result(result: Any, as_json: bool) -> None:
    """Prints the dataclass that a command returns."""
    if as_json:
        say_json(fields_of(result))
    else:
        say(result)


def fields_of(result: Any) -> dict[str, Any]:
    """Returns a result's fields with absolute paths, because the program that reads them may run in another folder."""
    from shardsmith.options import paths  # which imports pydantic, and `--help` must start quickly

    fields = dataclasses.asdict(result)
    return fields | {name: paths.absolute(os.fspath(fields[name])) for name in ("path", "dataset") if name in fields}


def failure(message: str, checks: Sequence[str] = ()) -> dict[str, Any]:
    """Returns what `--json` prints when a command fails. `check` is the first of the named checks that failed."""
    return {"error": message, "check": checks[0] if checks else None, "checks": list(checks)}


def say_json(value: Any, indent: int | None = None) -> None:
    click.echo(json.dumps(_strict(value), indent=indent))


def _strict(value: Any) -> Any:
    """JSON has no NaN, no infinity and no bytes. They become "nan", "inf" and hexadecimal text."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, bytes):
        return value.hex()
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
